"""The atlas's report. It holds statistics only, and no architecture's accuracy."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.atlas import advice, epochs, learning, published, selection
from benchmarks.atlas.claims import claims
from benchmarks.atlas.results import SEED, TUNED, Atlas, SpaceStudy
from benchmarks.atlas.studies import study_file, tuned_rwe
from harness.analyse.fidelity import difference
from harness.analyse.verdict import judge
from harness.render.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Figure,
    Fold,
    Heading,
    Notes,
    Overview,
    Paragraph,
    TableBlock,
    Verdict,
    write_csv,
    write_report,
)
from harness.render.style import canvas, styled
from harness.reporting import tables
from harness.reporting.figures import cost, draw_grid
from harness.reporting.method import STATISTICS
from harness.reporting.verdict import conclusions
from harness.settings.values import format_keys
from proxies.rwe import RWE

NOTES = (
    "A proxy that leads on one space may not lead on another, so measure on yours. An average's "
    "interval holds only for these spaces, and the best of many proxies is flattered by luck.",
    "To save time, the proxies saw smaller networks than those that were trained, except on nb201 "
    "and torchvision. Each space's section gives the sizes.",
    "The same images scored every table, even where its networks were trained on other data.",
)


def write(atlas: Atlas, out: Path) -> Path:
    """Write the reports and their tables, and return the page's path."""
    blocks = [
        Verdict(list(advice.answers(atlas))),
        advice.glance(atlas),
        Notes([*NOTES, *published.on_proxy(advice.by_mean(atlas)[0])]),
        Heading("How few epochs are enough"),
        epochs.glance(epochs.stopping_points()),
        Heading("What select finds"),
        selection.glance(atlas.selections),
        *selection.blocks(atlas.selections),
        Heading("Which proxy with no trained networks"),
        _heat_map(atlas),
        *(block for study in atlas.studies for block in _space(study, atlas)),
        Heading("What 20, 50 and 100 trainings buy"),
        *learning.blocks(atlas.curve),
        Heading("Beside published figures"),
        *published.blocks(atlas),
        Heading("What tuning does for RWE"),
        _tuning(atlas),
        Heading("The papers' claims"),
        claims(),
        *_method(atlas),
    ]
    write_csv(atlas.fidelity, out / "fidelity.csv")
    write_csv(atlas.curve, out / "curve.csv")
    write_csv(atlas.selections, out / "select.csv")
    hardware = "; ".join(dict.fromkeys(atlas.fidelity.hardware))
    setting = f"Images: {atlas.studies[0].facts['Images']}. Costs measured on: {hardware}."
    return write_report(Document("The fidelity atlas", blocks, setting), out)


@styled()
def _heat_map(atlas: Atlas) -> Figure:
    fidelity = atlas.fidelity
    proxies = list(dict.fromkeys([*advice.by_mean(atlas), *fidelity.proxy]))
    n = fidelity.groupby("space", sort=False).n.max()
    cells = {(row.proxy, row.space): Cell.number(row.spearman) for _, row in fidelity.iterrows()}
    plot = canvas(1.0 + 0.19 * len(proxies))
    axes = plot.subplots()
    draw_grid(axes, proxies, list(n.index), cells, "Spearman", 7.5)
    labels = [f"{table}/n = {count}".replace("/", "\n") for table, count in n.items()]
    axes.set_xticks([place + 0.5 for place in range(len(labels))], labels, size=6.5)
    axes.set_yticks([place + 0.5 for place in range(len(proxies))], proxies, size=8)
    caption = (
        "Spearman correlation with published accuracy, in the order of the mean over the search "
        "spaces. An empty cell was not run, to save time. The tables below give the intervals."
    )
    return Figure("Heat map", plot, caption)


def _space(study: SpaceStudy, atlas: Atlas) -> Iterator[Block]:
    found = judge(study.rows(study.main_table))
    not_run = sorted({*atlas.fidelity.proxy} - {*study.fidelity.proxy})
    facts = study.facts | {"Ground truth": study.truths[study.main_table]}
    if not_run:
        facts["Not run, to save time"] = ", ".join(not_run)
    yield Heading(study.name, 3)
    yield Overview([Verdict(conclusions(found)), cost(found, study.name)])
    yield from (Facts(facts), Notes(study.notes))
    for table, truth in study.truths.items():
        rows = study.rows(table)
        hardware = rows.hardware.iloc[0]
        caption = f"Ground truth: {truth}. Intervals are 95%. Costs are from {hardware}."
        views = [tables.ranking(rows, caption), tables.details(rows, "points of accuracy")]
        yield Fold(f"Every proxy on {table}", views)
    if (study.scores.status != "ok").any():
        scores = study.scores[study.scores.space == study.main_table]
        yield Fold("Evaluations that gave no score", [tables.failures(scores)])


def _tuning(atlas: Atlas) -> TableBlock:
    rows: list[list[str | Cell]] = []
    for table, scores in pd.concat(own.scores for own in atlas.studies).groupby("space"):
        pair = [atlas.row(str(table), proxy) for proxy in ("rwe", TUNED)]
        cells = [
            cell
            for row in pair
            if row is not None
            for cell in (Cell.estimate(row, "spearman"), Cell.duration(row.seconds))
        ]
        if cells:
            gain = difference(scores, TUNED, "rwe", SEED).columns("gain")
            n = Cell.number(scores.architecture.nunique(), ",")
            rows.append([str(table), n, *cells, Cell.estimate(gain, "gain", "+z.2f")])
    return TableBlock(
        ["Table", "n", "The paper's method", "Its cost", "Tuned", "Its cost", "Difference"],
        rows,
        "Spearman correlations and their paired difference, with 95% intervals. The tuning is that "
        "of reports/tune-nb201, on another sample of nb201.",
    )


def _method(atlas: Atlas) -> Iterator[Block]:
    settings = {
        "rwe": format_keys(RWE().identity()),
        TUNED: format_keys(tuned_rwe()),
        "The rest": "The quick preset, except for what the study files say",
    }
    yield Heading("Method")
    yield Paragraph(
        f"Each proxy scored each architecture once, with seed {SEED}. The samples and sizes were "
        "fixed from timings, before any correlation was computed. A cost is the mean time to build "
        "and score one network at the size that the proxy saw. params and flops are counted at "
        "full size. In a mean over the search spaces, nb201 counts once, by its CIFAR-10 table, "
        "and torchvision is left out. Its models come in families, but its intervals treat them as "
        "independent, and so may be too narrow."
    )
    yield Paragraph(
        "meco gets nothing from a layer that has more channels than positions. On mnasnet and "
        "torchvision the images are far smaller than ImageNet's, so it sees only the early layers."
    )
    yield Fold("Statistics", [Facts(STATISTICS)])
    yield Fold("Proxy settings", [Facts(settings)])
    for path in (study_file(study.name) for study in atlas.studies):
        yield Fold(path.name, [Code(path.read_text().strip())])

"""The protocol's report. It holds statistics and plots, and lists no architecture's accuracy."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from benchmarks.protocol import figures
from benchmarks.protocol.figures import PUBLISHED
from benchmarks.protocol.searches import RECIPE, SEARCHED, SEARCHES, SHORT, Findings
from benchmarks.protocol.statistics import FINAL, PROXIES, RANDOM, samples, tabulate
from harness.commands.settings import PAPER_SEARCH
from harness.render.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Figure,
    Heading,
    Notes,
    Paragraph,
    TableBlock,
    Verdict,
    write_csv,
    write_report,
)
from harness.settings.values import format_keys
from harness.support.text import count, estimate, listed

TITLE = "The RWE paper's own test"
SUBTITLE = (
    "Hu, Cheng, He and Lu (2021) judge random-weight evaluation (RWE) on the final generation of "
    "a search. This is that test on four spaces, at a reduced size. Intervals are 95%."
)
RIVALS = PROXIES[1:]
NOTES = (
    "On digits, the full-size networks are narrower than those that RWE scores. On nasnet, "
    "low-fidelity training trains the full-size network itself, for fewer steps.",
    "macro and nbmacro have a fixed depth, so layers has no effect there.",
)


def write(findings: Sequence[Findings], out: Path) -> Path:
    """Write the reports and statistics.csv, and return the page's path."""
    statistics = tabulate(findings)
    write_csv(statistics.round(4), out / "statistics.csv")
    return write_report(Document(TITLE, list(_blocks(findings, statistics)), SUBTITLE), out)


def conclusions(statistics: pd.DataFrame) -> list[str]:
    """What the numbers say, most important first."""
    final, random = (statistics[statistics["sample"] == name] for name in (FINAL, RANDOM))
    rwe = final[final.proxy == "rwe"]
    leads = statistics[(statistics.searches == 1) & (statistics.proxy == "flops")].rwe_lead
    return [
        f"On final generations, RWE's Spearman with the true accuracy is {_by_space(rwe)}. Each "
        f"is the mean of {SEARCHES} searches. The paper has {PUBLISHED['rwe']}, from one search.",
        f"Low-fidelity training gets {_by_space(final[final.proxy == 'low-fidelity'])}. The "
        f"paper has {PUBLISHED['low-fidelity']}.",
        f"{_against_rivals(final)} In {(leads < 0).sum()} of the {len(leads)} searches, flops "
        "alone ranks the final generation better than RWE does.",
        f"On random samples, RWE gets {_by_space(random[random.proxy == 'rwe'])}. "
        f"{_against_rivals(random)}",
        "A search keeps a large network only if RWE scores it above the smaller ones. So in a "
        "final generation RWE ranks much as the search's cost does: their Spearman is "
        f"{_range(rwe.rwe_with_cost)}, against {_range(random.rwe_with_cost)} in the random "
        "samples. The paper's test can therefore credit a proxy with what size alone predicts.",
        f"RWE saw {SEARCHED.images:,} images here, and 50,000 in the paper. Low-fidelity training "
        f"had at most {SHORT.epochs} epochs of {SHORT.images:,} images, and not 20 of CIFAR-10. "
        "At this size both are noisy, so we can neither confirm nor refute the paper.",
    ]


def _by_space(rows: pd.DataFrame) -> str:
    return listed(
        f"{estimate(row.spearman, row.spearman_low, row.spearman_high)} on {row.space}"
        for _, row in rows.iterrows()
    )


def _range(values: pd.Series) -> str:
    return f"{values.min():z.2f} to {values.max():z.2f}"


def _against_rivals(rows: pd.DataFrame) -> str:
    return " ".join(_against(rows[rows.proxy == rival], rival) for rival in RIVALS)


def _against(rows: pd.DataFrame, rival: str) -> str:
    is_ahead, is_behind = rows.rwe_lead_low > 0, rows.rwe_lead_high < 0
    outcomes = {
        "RWE is ahead on": is_ahead,
        "RWE is behind on": is_behind,
        "no difference is shown on": ~(is_ahead | is_behind),
    }
    parts = (f"{words} {listed(rows.space[has])}" for words, has in outcomes.items() if has.any())
    return f"Against {rival}, {'; '.join(parts)}."


def _blocks(findings: Sequence[Findings], statistics: pd.DataFrame) -> Iterator[Block]:
    is_overall = statistics["sample"].isin([FINAL, RANDOM])
    yield Verdict(conclusions(statistics))
    yield Figure(
        "correlations",
        figures.correlations(statistics),
        "Each proxy's Spearman with the true accuracy, and its interval.",
    )
    yield Heading("Final generations beside a random sample")
    yield _table(
        [_papers_line(), *_lines(statistics[is_overall])],
        "Spearman with the true accuracy, and RWE's paired lead over each rival. The members of a "
        f"final generation are relatives, so only the {SEARCHES} searches count as independent. "
        "Their rows give the mean over the searches, with Student's interval, which is widened "
        "wherever the intervals within the searches imply a wider one. The paper gives no "
        "interval, and its n is taken to be its population.",
    )
    yield Figure("scores", figures.scatter(findings), "The paper's Figure 2, for each space.")
    yield Heading("Each search")
    yield _table(
        list(_lines(statistics[~is_overall])),
        "Each row is one repeat of the paper's test. These intervals treat relatives as "
        "independent, and so may be too narrow. Searches of one space can end with some of the "
        "same networks, which then have the same ground truth.",
    )
    yield Heading("The ground truth")
    yield _truth(findings, statistics)
    yield Heading("Method")
    yield from _method(findings)


def _table(lines: Sequence[Sequence[str | Cell]], caption: str) -> TableBlock:
    leads = [f"rwe minus {rival}" for rival in RIVALS]
    return TableBlock(["space", "sample", "n", *PROXIES, *leads], lines, caption)


def _papers_line() -> list[str | Cell]:
    published = [PUBLISHED.get(proxy, math.nan) for proxy in PROXIES]
    return [
        "the paper's NASNet",
        "one final generation",
        Cell.number(PAPER_SEARCH["population"], "d"),
        *(Cell.number(value, ".3f") for value in published),
        *(Cell.number(published[0] - value, "+.3f") for value in published[1:]),
    ]


def _lines(statistics: pd.DataFrame) -> Iterator[list[str | Cell]]:
    for _, own in statistics.groupby(["space", "sample"], sort=False):
        rows = {row.proxy: row for _, row in own.iterrows()}
        first = rows["rwe"]
        yield [
            first.space,
            first["sample"],
            Cell.number(first.n, "d"),
            *(Cell.estimate(rows[proxy], "spearman") for proxy in PROXIES),
            *(Cell.estimate(rows[rival], "rwe_lead", "+z.2f") for rival in RIVALS),
        ]


def _truth(findings: Sequence[Findings], statistics: pd.DataFrame) -> TableBlock:
    facts, lines = statistics[statistics.proxy == "rwe"].set_index(["space", "sample"]), []
    for each in findings:
        for name in (FINAL, RANDOM):
            rows, row = pd.concat(samples(each)[name]), facts.loc[each.trial.name, name]
            lines.append(
                [
                    each.trial.name,
                    name,
                    Cell.number(row.distinct, "d"),
                    Cell.number(rows.runs.map(len).mean(), ".1f"),
                    Cell(f"{rows.truth.min():.1f} to {rows.truth.max():.1f}", rows.truth.min()),
                    Cell.number(row.reliability),
                    Cell.number(row.rwe_with_cost),
                ]
            )
    columns = [
        "distinct networks",
        "accuracies each",
        "accuracy (%)",
        "reliability",
        "rwe with cost",
    ]
    return TableBlock(
        ["space", "sample", *columns],
        lines,
        "Reliability is a rough estimate of the share of the truth's variance that is not the "
        "noise of training. A perfect proxy would reach about its square root. Where each network "
        "was trained once, the noise is taken from the space's table, and a table with one "
        "accuracy for each network gives none. The last column is RWE's Spearman with the "
        "multiply-adds of the scored network.",
    )


def _method(findings: Sequence[Findings]) -> Iterator[Block]:
    yield Paragraph(
        f"Each space is searched {SEARCHES} times by NSGA-II, with a population of "
        f"{PAPER_SEARCH['population']} for {PAPER_SEARCH['generations']} generations, as in the "
        "paper. A search "
        "maximises RWE and minimises the multiply-adds of the network that RWE scores. The "
        "searches share their images, and each has its own seed for breeding and for the random "
        "weights. A final generation keeps the RWE scores by which it was selected. The flops "
        "baseline counts the full-size network. The random sample is drawn from the space's table."
    )
    yield Paragraph(
        "The paper runs RWE at 5 layers and 10 channels, and low-fidelity training at 8 layers "
        "and 16 channels for 20 epochs, on all of CIFAR-10. Its truth takes 600 epochs at 20 "
        "layers and 34 channels. The smaller sizes below were fixed from timings, before any "
        "correlation was computed. No costs are given, since the machine had other work."
    )
    settings = {"layers", "channels", "images"}
    scored = format_keys(SEARCHED.model_dump(include=settings))
    method = {"RWE": f"{scored}. A fifth of the images are kept for validation."}
    for each in findings:
        trial, truth = each.trial, each.table.credit
        if trial.trainings:
            truth = (
                f"{count(trial.trainings, 'training')} of {RECIPE.epochs} epochs at "
                f"{format_keys(trial.space.identity())}, with the recipe of the shipped table"
            )
        short = trial.low_fidelity.model_dump(include={*settings, "valid_images", "epochs"})
        method[trial.name] = (
            f"Images: {each.data}. Low-fidelity: {format_keys(short)}. Truth: {truth}."
        )
    yield Facts(method)
    yield Notes([*NOTES, *(note for each in findings for note in each.notes)])
    yield Paragraph(
        "The published store holds every score and training under its key, so with the same "
        "images this rebuilds the report without computing them again:"
    )
    yield Code(
        "xz -dc reports/protocol/store.sqlite.xz > protocol.sqlite\n"
        "python -m benchmarks.protocol data=cifar10-sample store=protocol.sqlite"
    )

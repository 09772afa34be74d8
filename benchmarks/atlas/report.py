"""The atlas's report. It holds statistics only, and no architecture's accuracy."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.atlas.claims import claims, spearman
from benchmarks.atlas.studies import HERE, SPACES, TUNED
from harness.analyse.evidence import Evidence
from harness.analyse.fidelity import analyse, difference
from harness.registry import COMBINED
from harness.render import study_figures, study_tables, text
from harness.render.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Heading,
    Notes,
    Table,
    Verdict,
    write_csv,
    write_report,
)
from harness.render.study import STATISTICS
from harness.render.study_verdict import conclusions

METRIC = "published CIFAR-10 accuracy (%)"
CREDITS = {
    "nb201": "NAS-Bench-201: Dong and Yang (2020)",
    "nbmacro": "NAS-Bench-Macro: Su et al. (2021)",
    "darts": "Random DARTS cells: Yang, Esperança and Carlucci (2020)",
}
NOTES = (
    "RWE was tuned on other cells of nb201, and has those settings on every space. The combination "
    "needs 50 fully trained architectures of its own space, which its cost leaves out.",
    "On darts, the zero-cost proxies see 8 cells and 16 channels, and not the full 20 and 36.",
    "Proxies that train are not covered, nor five gradient scores on nbmacro and darts.",
)


def write(evidence: Evidence, out: Path) -> Path:
    """Write the reports and fidelity.csv, and return the page's path."""
    fidelity = analyse(evidence)
    write_csv(fidelity, out / "fidelity.csv")
    blocks = list(_blocks(evidence, fidelity))
    return write_report(Document(evidence.title, blocks, evidence.setting), out)


def advice(fidelity: pd.DataFrame) -> Iterator[str]:
    """Which proxy to use, without trained architectures and with them."""
    grid = fidelity.pivot(index="proxy", columns="space", values="spearman").drop(COMBINED)
    safest = grid.mean(axis="columns", skipna=False).idxmax()
    yield (
        f"With no trained architectures, start with {safest}, which has the highest mean Spearman "
        f"correlation: {spearman(fidelity, safest)}."
    )
    leaders = ", ".join(f"{grid[space].idxmax()} on {space}" for space in SPACES)
    yield f"The highest single estimates are for {leaders}. Picking the best flatters each."
    yield f"With 50 trained architectures, a combination reaches {spearman(fidelity, COMBINED)}."


def _blocks(evidence: Evidence, fidelity: pd.DataFrame) -> Iterator[Block]:
    yield from (Verdict(list(advice(fidelity))), Notes([*NOTES, *evidence.notes]))
    yield from (Heading("Across spaces"), study_figures.heat_map(fidelity))
    for space in SPACES:
        rows = fidelity[fidelity.space == space]
        caption = f"Rank correlation with {METRIC}, with 95% intervals. {CREDITS[space]}."
        yield from (Heading(space), Verdict(conclusions(rows)))
        yield study_tables.ranking(rows, caption)
        yield study_figures.cost(rows.dropna(subset="spearman"), space)
        yield study_tables.details(rows, METRIC)
    yield from (Heading("Does RWE's tuning carry over?"), _carry_over(evidence, fidelity))
    yield from (Heading("The papers' claims"), claims(fidelity), Heading("Method"))
    for title, facts in [*evidence.method.items(), ("Statistics", STATISTICS)]:
        yield from (Heading(title, 3), Facts(facts))
    for space in SPACES:
        yield from (Heading(f"The study of {space}", 3), Code((HERE / f"{space}.toml").read_text()))


def _carry_over(evidence: Evidence, fidelity: pd.DataFrame) -> Table:
    rows: list[list[str | Cell]] = []
    for space in SPACES:
        own = fidelity[fidelity.space == space].set_index("proxy")
        cells = [Cell(f"{own.n[TUNED]:,}", own.n[TUNED])]
        for row in own.loc[["rwe", TUNED]].itertuples():
            interval = text.span(row.spearman_low, row.spearman_high)
            cells.append(Cell(text.number(row.spearman), row.spearman, interval))
            cells.append(Cell(text.duration(row.seconds), row.seconds))
        scores = evidence.scores[evidence.scores.space == space]
        gain, low, high = difference(scores, TUNED, "rwe", evidence.seed)
        rows.append([space, *cells, Cell(f"{gain:+z.2f}", gain, text.span(low, high, "+z.2f"))])
    columns = ["Space", "n", "The paper's method", "Its cost", "Tuned", "Its cost", "Difference"]
    return Table(columns, rows, "Spearman, and the paired difference, with 95% intervals.")

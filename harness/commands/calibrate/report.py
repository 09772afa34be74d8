"""What a calibration adds to the report of its held-out study."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.ticker import NullLocator

from harness.analyse.evidence import Evidence
from harness.analyse.fidelity import analyse, difference
from harness.calibration.learning import TellingFeature, expected_spearman
from harness.registry import COMBINED
from harness.render.document import Block, Cell, Figure, Heading, Paragraph, TableBlock
from harness.render.style import BLUE, GREY, ORANGE, canvas, styled
from harness.reporting.tables import what_matters
from harness.support import text


def lead(evidence: Evidence, trained: int, seconds: float | None) -> list[str]:
    """How good the combination is, and what its trainings took if they were run here."""
    rows = analyse(evidence).set_index("proxy")
    own, singles = rows.to_dict("index")[COMBINED], rows.spearman.drop(COMBINED).dropna()
    rho = Cell.estimate(own, "spearman")
    lines = [
        f"Calibrated on {trained:,} architectures, the combination reaches "
        f"Spearman {rho} on {own['n']:,} others, at {text.duration(own['seconds'])} each."
    ]
    if len(singles):
        best = str(singles.idxmax())
        gain = text.estimate(*difference(evidence.scores, COMBINED, best, evidence.seed), "+z.2f")
        lines.append(
            f"Its paired difference from {best}, the best single proxy in hindsight, is {gain}."
        )
    took = "taken from the table" if seconds is None else f"which took {text.duration(seconds)}"
    lines.append(
        f"It also needed {trained:,} fully trained architectures, {took}. "
        "The costs below leave those out."
    )
    return lines


def blocks(
    parts: list[str], trained: int, telling: list[TellingFeature], curve: pd.DataFrame
) -> Iterator[Block]:
    """The parts and the learning curve."""
    yield Heading("The combination")
    yield Paragraph(
        f"It keeps {', '.join(parts)}. Any other candidate changed the predictions "
        "too little for its cost. The model is kernel ridge regression from the ranks of the "
        "parts' features to the rank of the ground truth."
    )
    yield from what_matters(telling, trained)
    yield from (Heading("Learning curve"), _plot(curve), _table(curve))


def _table(curve: pd.DataFrame) -> TableBlock:
    def spread(values: "pd.Series[float]") -> Cell:
        mean = values.mean()
        return Cell(text.number(mean, "z.3f"), mean, text.span(values.min(), values.max(), "z.3f"))

    rows = [
        [
            Cell(f"{size:,}", float(str(size))),
            Cell(str(len(own)), len(own)),
            Cell(f"{own.n.min():,}", own.n.min()),
            spread(own.spearman),
            Cell(text.span(*expected_spearman(own, int(str(size)))[1:]) or text.DASH),
            spread(own.top_spearman),
            Cell.duration(own.seconds.mean()),
        ]
        for size, own in curve.groupby("calibration")
    ]
    columns = ["Calibration", "Splits", "Held out", "Spearman", "95%", "In the top", "Cost"]
    caption = (
        "Means over the splits, with the lowest and highest split. Each split chooses its own "
        "parts. The mean's 95% interval includes the luck of the calibration architectures, and "
        "takes two splits. The top is the true top tenth, or the best ten."
    )
    return TableBlock(columns, rows, caption)


@styled()
def _plot(curve: pd.DataFrame) -> Figure:
    plot = canvas(2.7)
    sizes = sorted(set(curve.calibration))
    panels = {"spearman": ("All held out", BLUE), "top_spearman": ("The true top", ORANGE)}
    shown = [column for column in panels if column == "spearman" or curve[column].notna().any()]
    for axes, column in zip(plot.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        title, colour = panels[column]
        axes.scatter(curve.calibration, curve[column], s=10, color=GREY, alpha=0.6, linewidths=0)
        axes.plot(curve.groupby("calibration")[column].mean(), "o-", color=colour, ms=4)
        axes.set(title=title, xscale="log", xlabel="Calibration architectures", ylabel="Spearman")
        axes.set_xticks(sizes, list(map(str, sizes)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(axis="y")
    return Figure("Learning curve", plot, "Each dot is one split, and the line is their mean.")

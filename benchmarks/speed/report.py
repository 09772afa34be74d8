"""The speed benchmarks' figures, as a report."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from joblib import cpu_count

from harness.evaluate.devices import hardware, software
from harness.render.document import (
    Block,
    Cell,
    Document,
    Heading,
    Paragraph,
    TableBlock,
    write_csv,
    write_report,
)

PLAIN, GROWTH = "Against plain PyTorch", "Overhead and growth"
INTRODUCTIONS = {
    PLAIN: "Each time is the median of 3 rounds on 6 architectures, with their range in brackets. "
    "It leaves out starting the processes and compiling.",
    GROWTH: "A command is timed from its start to its report, with an empty store. Each figure is "
    "one run unless it says otherwise, and so has no interval.",
}


class Reading(NamedTuple):
    """One measurement, with the least or the most that it should be."""

    section: str
    work: str
    value: float
    unit: str
    detail: str = ""
    least: float | None = None
    most: float | None = None

    @property
    def is_met(self) -> bool:
        """Whether it is within its target."""
        too_low = self.least is not None and self.value < self.least
        return not (too_low or (self.most is not None and self.value > self.most))

    def row(self) -> list[str | Cell]:
        """Its cells in the report."""
        target = f"At most {self.most:g}" if self.least is None else f"At least {self.least:g}"
        measured = Cell(f"{self.value:.3g}{self.unit}", self.value)
        outcome = "Met" if self.is_met else "Missed"
        return [self.work, measured, target + self.unit, outcome, self.detail]


def write(readings: Sequence[Reading], out: Path) -> Path:
    """Write the report and its table, and return the page's path."""
    out.mkdir(parents=True, exist_ok=True)
    write_csv(pd.DataFrame(readings), out / "speed.csv")
    setting = f"Measured on {cpu_count()} cores, each an {hardware('cpu')}, with {software()}."
    return write_report(Document("Speed", list(_blocks(readings)), setting), out)


def _blocks(readings: Sequence[Reading]) -> Iterator[Block]:
    ordered = sorted(readings, key=lambda each: list(INTRODUCTIONS).index(each.section))
    for section, own in groupby(ordered, lambda each: each.section):
        columns = ["Work", "Measured", "Target", "Outcome", "Detail"]
        yield from (Heading(section), Paragraph(INTRODUCTIONS[section]))
        yield TableBlock(columns, [each.row() for each in own])

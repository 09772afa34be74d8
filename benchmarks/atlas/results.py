"""What the atlas covers, and its measurements as plain tables."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
REPORTS = HERE.parent.parent / "reports"

SEARCH_SPACES = ("nb201", "nbmacro", "darts", "nb101", "mnasnet")
SPACES = (*SEARCH_SPACES, "torchvision")
SEED = 2026
"""Nothing was tuned on this seed's samples."""
TUNED = "rwe (tuned)"


@dataclass(frozen=True)
class SpaceStudy:
    """One space's proxies, scored on one sample.

    The `space` column of both frames names a table of ground truth, such as `nb201/cifar100`.
    """

    name: str
    scores: pd.DataFrame
    fidelity: pd.DataFrame
    truths: dict[str, str]
    """The source of each table, with the space's main one first."""
    facts: dict[str, str]
    notes: list[str]

    @property
    def main_table(self) -> str:
        """The table by which the space counts in a mean over spaces."""
        return next(iter(self.truths))

    def rows(self, table: str) -> pd.DataFrame:
        """One table's rows of the fidelity table."""
        return self.fidelity[self.fidelity.space == table]


@dataclass(frozen=True)
class Atlas:
    """The measurements behind the answers."""

    studies: list[SpaceStudy]
    curve: pd.DataFrame
    selections: pd.DataFrame

    @cached_property
    def fidelity(self) -> pd.DataFrame:
        """The rows of every table, in the atlas's order."""
        tables = (study.rows(table) for study in self.studies for table in study.truths)
        return pd.concat(tables, ignore_index=True)

    @property
    def search_studies(self) -> list[SpaceStudy]:
        """Those of spaces that one would search, which a list of finished models is not."""
        return [study for study in self.studies if study.name in SEARCH_SPACES]

    def row(self, table: str, proxy: str) -> "pd.Series[float] | None":
        """One proxy's figures on one table, if it was run there."""
        rows = self.fidelity[(self.fidelity.space == table) & (self.fidelity.proxy == proxy)]
        return None if rows.empty else rows.iloc[0]

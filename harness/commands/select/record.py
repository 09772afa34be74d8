"""`selection.json`: what has been picked so far, and the results that the user has given."""

import hashlib
import math
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from harness.commands.settings import MAX_TRAININGS
from harness.contracts import InputError, Space, Table
from harness.experiment.truth import Figures, Truth
from harness.migrations.folders import upgrade_selection
from harness.support.files import load_json, save_json
from harness.support.text import count
from harness.tables.cells import quote
from harness.tables.truth import read_results

FILE_NAME = "selection.json"


class Pick(BaseModel):
    """One architecture that has been paid for."""

    architecture: str
    batch: int | None
    """Counted from 1. The user's own choices have none."""
    predicted: float | None = None
    """Its ground truth as predicted when it was picked, once there was a model."""


class SelectionRecord(BaseModel):
    """The file's contents."""

    format: Literal[2] = 2
    picks: list[Pick] = []
    table: str = ""
    """A hash of the table that is replayed, if one is."""
    on_validation: bool | None = None
    """Whether the picks are made on validation data. It is settled before the first."""
    results: dict[str, float | None] = {}
    """Those that the user's file has had, with None for a failure."""
    in_file: list[str] = []
    """Those of the results that the file had when it was last read."""
    metric: str | None = None

    @classmethod
    def of(cls, out: Path) -> "SelectionRecord":
        """The folder's, or an empty one."""
        file = out / FILE_NAME
        if not file.exists():
            return cls()
        return load_json(cls, file, "a record that `select` wrote", partial(upgrade_selection, out))

    def go_on_with(self, truth: Truth, space: Space[Any], out: Path) -> None:
        """Refuse picks that were made from other accuracies, or from other models."""
        if self.on_validation is None:
            self.on_validation = truth.has_validation
        rows = sorted(truth.table.accuracy.items()) if truth.table else []
        if truth.table and self.on_validation:
            rows += sorted(truth.table.validation.items())
        digest = hashlib.sha256(repr(rows).encode()).hexdigest()[:16] if rows else ""
        problem = "its ground truth has changed since" if self.table not in ("", digest) else ""
        for pick in self.picks:
            try:
                space.parse(pick.architecture)
            except ValueError:
                problem = f"its pick {quote(pick.architecture)} is not in this space"
        if problem:
            raise InputError(
                f"{out} holds another selection: {problem}. "
                "Choose another out=, or delete that folder."
            )
        self.table = digest

    def add_batch(self, predicted: Mapping[str, float | None]) -> None:
        """Append the next architectures, with their predictions."""
        batch = 1 + max((pick.batch or 0 for pick in self.picks), default=0)
        self.picks += [
            Pick(architecture=text, batch=batch, predicted=value)
            for text, value in predicted.items()
        ]

    def take_results(self, given: Figures) -> None:
        """Add what the user's file has now. A result that has left the file is kept.

        The exception is a file that has just lost a few of the user's own choices, which were
        removed on purpose. One that is emptied or overwritten has lost most of its rows.
        """
        gone = {*self.in_file} - given.keys()
        asked = {pick.architecture for pick in self.picks if pick.batch}
        if gone.isdisjoint(asked) and len(gone) <= len(self.in_file) / 2:
            self.results = {text: value for text, value in self.results.items() if text not in gone}
        self.in_file = list(given)
        self.results |= {
            text: None if math.isnan(value) else value for text, value in given.items()
        }
        kept = [pick for pick in self.picks if pick.batch or pick.architecture in self.results]
        known = {pick.architecture for pick in kept}
        own = [Pick(architecture=text, batch=None) for text in self.results if text not in known]
        self.picks = kept + own

    def within(self, budget: int, trained: Collection[str]) -> list[Pick]:
        """The picks that the user has trained, and the first others that the budget allows."""
        others = [pick.architecture for pick in self.picks if pick.architecture not in trained]
        wanted = {*trained, *others[: max(budget - len(trained), 0)]}
        return [pick for pick in self.picks if pick.architecture in wanted]

    def save(self, out: Path) -> None:
        """Write the file whole or not at all."""
        save_json(self, out / FILE_NAME)


class UsersResults(Truth):
    """A file to which the user adds a row for each training, with the record as its backup."""

    def __init__(self, path: Path, space: Space[Any], record: SelectionRecord) -> None:
        given, metric, notes = read_results(path, space)
        if len(given) > MAX_TRAININGS:
            raise InputError(
                f"{path.name} has results for {len(given):,} architectures, and select learns from "
                f"at most {MAX_TRAININGS:,}. Every row counts as paid for. To replay a finished "
                "table, give it as a JSON table or, in Python, as a dictionary."
            )
        record.take_results(given)
        kept = len(record.results) - len(given)
        if any(map(math.isfinite, given.values())):
            if kept and record.metric not in (None, metric):
                raise InputError(
                    f"{path.name} now measures {metric}, and the earlier results that it no longer "
                    f"has measure {record.metric}. Give all of the results in one measure."
                )
            record.metric = metric
        super().__init__(record.metric or metric, notes if given or not kept else ())
        if kept:
            self.notes.append(
                f"{path.name} no longer has {count(kept, 'result')}, which {FILE_NAME} has kept."
            )
        self.results, self.source = record.results, f"{self.metric}, from {path.name}"
        self.ceiling = Table(accuracy={}, metric=self.metric).ceiling

    def known(self, architectures: Iterable[str]) -> Figures:
        results = {text: self.results[text] for text in architectures if text in self.results}
        return {text: math.nan if value is None else value for text, value in results.items()}

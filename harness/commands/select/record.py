"""`selection.json`: what has been picked so far, and the results that the user has given."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from harness.commands.select.budget import Budget, Plan, Run
from harness.contracts import InputError, Space
from harness.experiment.truth import Truth
from harness.migrations.selection import upgrade_record
from harness.support.files import load_json, save_json
from harness.tables.cells import quote

FILE_NAME = "selection.json"


class Result(BaseModel):
    """What the user's file has said of a run."""

    value: float | None
    """None for a failure."""
    pruned: bool = False
    """Whether it was stopped well before its end, so that its figure compares with no other."""
    stopped_at: int | None = None
    """The epochs in a row that is marked as pruned."""
    in_file: bool = True
    """Whether the file had it when it was last read."""


class Pick(BaseModel):
    """One run that has been asked for or paid for."""

    architecture: str
    epochs: int | None = None
    """None for a full training."""
    batch: int | None
    """Counted from 1. The user's own choices have none."""
    trainings: int = 0
    """The budget under which it was picked."""
    predicted: float | None = None
    """Its ground truth as predicted when it was picked, once there was a model."""
    result: Result | None = None
    """Only the user's results are kept here. Others are in their table or in the store."""

    @property
    def run(self) -> Run:
        """What was asked for."""
        return Run(self.architecture, self.epochs)

    @property
    def paid(self) -> Run:
        """What it is charged as."""
        stopped_at = self.result.stopped_at if self.result else None
        return self.run if stopped_at is None else Run(self.architecture, stopped_at)

    @property
    def is_pruned(self) -> bool:
        """Whether it ended early, with neither a result nor a failure."""
        return bool(self.result and self.result.pruned)


class SelectionRecord(BaseModel):
    """The file's contents."""

    format: Literal[3] = 3
    picks: list[Pick] = []
    table: str = ""
    """A hash of the table that is replayed, if one is."""
    on_validation: bool | None = None
    """Whether the picks are made on validation data. It is settled before the first."""
    metric: str | None = None

    @classmethod
    def of(cls, out: Path) -> "SelectionRecord":
        """The folder's, or an empty one."""
        file = out / FILE_NAME
        if not file.exists():
            return cls()
        return load_json(cls, file, "a record that `select` wrote", partial(upgrade_record, out))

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

    def add_batch(
        self, kept: Sequence[Pick], predicted: Mapping[Run, float | None], trainings: int
    ) -> None:
        """Go on from these picks with the next runs. Picks beyond a lowered budget are dropped."""
        batch = 1 + max((pick.batch or 0 for pick in kept), default=0)
        self.picks = [*kept] + [
            Pick(**run._asdict(), batch=batch, trainings=trainings, predicted=value)
            for run, value in predicted.items()
        ]

    def take_results(self, given: Mapping[Run, Result]) -> None:
        """Add what the user's file has now. A result that has left the file is kept.

        The exception is a file that has just lost a few of the user's own choices, which were
        removed on purpose. One that is emptied or overwritten has lost most of its rows.
        """
        before = [pick for pick in self.picks if pick.result and pick.result.in_file]
        gone = [pick for pick in before if pick.run not in given]
        if not any(pick.batch for pick in gone) and len(gone) <= len(before) / 2:
            self.picks = [pick for pick in self.picks if pick not in gone]
        known = {pick.run for pick in self.picks}
        self.picks += [Pick(**run._asdict(), batch=None) for run in given if run not in known]
        for pick in self.picks:
            if pick.result:
                pick.result.in_file = False
            pick.result = given.get(pick.run, pick.result)

    def within(self, budget: Budget, plan: Plan) -> list[Pick]:
        """The runs that the user has made, and the first others that a lowered budget allows.

        Every later pick rests on those before it, so none is kept after the first that goes over.
        """
        made = [pick for pick in self.picks if pick.result]
        others = [pick for pick in self.picks if not pick.result]
        charges = budget.charges(pick.paid for pick in made + others)
        spent, counts = sum(charges[: len(made)]), Counter(pick.epochs for pick in made)
        wanted = {pick.run for pick in made}
        for pick, charge in zip(others, charges[len(made) :], strict=True):
            spent += charge
            counts[pick.epochs] += 1
            is_spare = pick.epochs and counts[pick.epochs] > plan.get(pick.epochs, 0)
            if spent > budget.total or (is_spare and pick.trainings > budget.trainings):
                break
            wanted.add(pick.run)
        return [pick for pick in self.picks if pick.run in wanted]

    def save(self, out: Path) -> None:
        """Write the file whole or not at all."""
        save_json(self, out / FILE_NAME)

"""Where the accuracy of a picked architecture comes from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.commands.select.settings import MAX_TRAININGS, SelectSettings
from harness.contracts import InputError, Space, Table
from harness.evaluate.runner import Runner
from harness.evaluate.scores import Row, accuracies, count_crashes
from harness.experiment.study import reference_request
from harness.plan.model import DataFacts
from harness.plan.truth import find_tables, source_of
from harness.settings.config import Config
from harness.settings.truth import TruthSource
from harness.settings.values import format_keys
from harness.support.text import count
from harness.tables.architectures import read_results


class Trainer(ABC):
    """It answers only for the architectures that it is asked about."""

    table: Table | None = None
    """The table that is replayed, if one is. Only its architectures can be picked."""

    def __init__(self, metric: str, source: str, notes: Sequence[str] = ()) -> None:
        self.metric, self.source, self.notes = metric, source, list(notes)
        self.ceiling = 100 if metric.endswith("(%)") else math.inf
        """The most that the ground truth can be."""

    @abstractmethod
    def train(self, architectures: Sequence[str]) -> dict[str, float]:
        """The ground truth of those that are finished, with NaN where the training failed."""

    def unasked(self) -> list[str]:
        """The architectures that the user has trained, whether or not they were picked."""
        return []

    def seconds_each(self) -> float:
        """What one architecture has taken to train on one worker, or 0 if none is trained here."""
        return 0

    def caveats(self) -> list[str]:
        """How the truth was read, and what went wrong."""
        return self.notes

    def crashes(self) -> int:
        """How many trainings the same command tries again."""
        return 0


class Replay(Trainer):
    """A table of finished trainings."""

    table: Table

    def __init__(self, table: Table, notes: Sequence[str]) -> None:
        super().__init__(table.metric, source_of(table), notes)
        self.table = table

    def train(self, architectures: Sequence[str]) -> dict[str, float]:
        return {text: fmean(self.table.accuracy.get(text) or [math.nan]) for text in architectures}


class ThisMachine(Trainer):
    """The reference, trained through the runner."""

    def __init__(self, study: Config[SelectSettings], runner: Runner) -> None:
        self.study, self.runner = study, runner
        self.rows: list[Row] = []
        metric, seeds = DataFacts.of(runner.dataset).metric, study.settings.truth_repeats
        recipe = format_keys(study.reference.identity())
        super().__init__(metric, f"{metric}, from {count(seeds, 'training')} with {recipe}")

    def train(self, architectures: Sequence[str]) -> dict[str, float]:
        request = reference_request(self.study, self.study.only_space(), architectures)
        # A trial before every pick would add up, and `seconds_each` soon tells more.
        rows = list(self.runner.evaluate([request], estimate=False))
        self.rows += rows
        runs = accuracies(rows)
        return {text: fmean(runs.get(text, [math.nan])) for text in architectures}

    def seconds_each(self) -> float:
        return self.study.settings.truth_repeats * fmean(row["seconds"] or 0 for row in self.rows)

    def caveats(self) -> list[str]:
        causes = (row["cause"] for row in self.rows if row["status"] != "ok")
        return [f"A training failed: {cause}" for cause in dict.fromkeys(causes)]

    def crashes(self) -> int:
        return count_crashes(self.rows)


class UsersResults(Trainer):
    """A file to which the user adds a row for each training."""

    def __init__(self, path: Path, space: Space[Any]) -> None:
        self.results, metric, notes = read_results(path, space)
        if len(self.results) > MAX_TRAININGS:
            raise InputError(
                f"{path.name} has results for {len(self.results):,} architectures, and select "
                f"learns from at most {MAX_TRAININGS:,}. Every row counts as paid for. To replay "
                "a finished table, give it as a JSON table or, in Python, as a dictionary."
            )
        super().__init__(metric, f"{metric}, from {path.name}", notes)

    def train(self, architectures: Sequence[str]) -> dict[str, float]:
        return {text: self.results[text] for text in architectures if text in self.results}

    def unasked(self) -> list[str]:
        return list(self.results)


def is_users_file(truth: str) -> bool:
    """Whether `truth=` names a file of results that may grow. A JSON table is complete."""
    return TruthSource.parse(truth).can_grow


def trainer_of(study: Config[SelectSettings], runner: Runner) -> Trainer:
    """The one that `truth=` means."""
    truth, ((name, space),) = study.settings.truth, study.spaces.items()
    if is_users_file(truth):
        return UsersResults(Path(truth).expanduser(), space)
    tables, notes = find_tables(study.truth, name, space, DataFacts.of(runner.dataset))
    return Replay(tables[0], notes) if tables else ThisMachine(study, runner)

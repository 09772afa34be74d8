"""The ground truth of one space: none, a table, or trainings on this machine."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean

from harness.adapters.training import at_epochs, epochs_of
from harness.contracts import InputError, Table
from harness.evaluate.runner import Runner
from harness.evaluate.scores import Row, accuracies, count_crashes, finals
from harness.evaluate.tasks import Request
from harness.plan.truth import check_direction, source_of
from harness.settings.values import format_keys
from harness.support.text import count

VALIDATION = "reference-validation"
"""The name under which the reference is stored when it is judged on the validation data."""

Figures = dict[str, float]
"""By architecture. A failed training has NaN, and one that is unknown or unfinished is absent."""


class Truth:
    """No ground truth, and the base of the other kinds. Each answers only for what it is asked."""

    table: Table | None = None
    source = "none"
    """Where it comes from, for a report's method."""
    ceiling = math.inf
    """The most that a figure can be."""
    has_validation = False
    """Whether `validation` comes from other data than the reported figure does."""
    epochs: int | None = None
    """The length of a full training, if it is known."""
    continues = False
    """Whether a short run is the start of the full one, and not a run of its own."""

    def __init__(self, metric: str, notes: Iterable[str] = ()) -> None:
        self.metric, self.notes = metric, list(notes)

    def of(self, architectures: Sequence[str]) -> Figures:
        """The figures to report, after any training that they need."""
        return self.known(architectures)

    def validation(self, architectures: Sequence[str]) -> Figures:
        """The figures to choose on."""
        return self.of(architectures)

    def short(self, architectures: Sequence[str], epochs: int) -> Figures:
        """The figures to choose on, from runs of fewer epochs."""
        return {}

    def known(self, architectures: Iterable[str]) -> Figures:
        """The figures to report, as far as they take no more training."""
        return {}

    def covers(self, architectures: Collection[str]) -> bool:
        """Whether each has a figure, or would be trained."""
        return False

    def seconds_each(self) -> float:
        """What one architecture has taken to train on one worker, or 0 if none is trained here."""
        return 0

    def caveats(self) -> list[str]:
        """How it was read, and what went wrong."""
        return self.notes

    def crashes(self) -> int:
        """How many trainings the same command tries again."""
        return 0


class TableTruth(Truth):
    """A table of finished trainings."""

    table: Table

    def __init__(self, table: Table, notes: Iterable[str] = ()) -> None:
        super().__init__(table.metric, notes)
        self.table, self.source, self.ceiling = table, source_of(table), table.ceiling
        self.has_validation = bool(table.validation)
        lacking = (text for text in table.accuracy if not table.validation.get(text))
        if self.has_validation and (text := next(lacking, None)):
            raise InputError(
                f"the table has no validation figure for {text}. Give one for every "
                "architecture, or for none."
            )

    def validation(self, architectures: Sequence[str]) -> Figures:
        return _means(self.table.validation or self.table.accuracy, architectures)

    def known(self, architectures: Iterable[str]) -> Figures:
        return _means(self.table.accuracy, architectures)

    def covers(self, architectures: Collection[str]) -> bool:
        return all(text in self.table.accuracy for text in architectures)


class TrainedTruth(Truth):
    """The reference or the user's function, trained through the runner."""

    def __init__(self, runner: Runner, training: Request, metric: str) -> None:
        """`training` is the request for any architectures' references."""
        super().__init__(metric)
        self.runner, self.training, self.epochs = runner, training, epochs_of(training.proxy[1])
        # The user's function gives one figure, and never sees the test data.
        self.has_validation = training.is_reference
        self.ceiling = Table(accuracy={}, metric=metric).ceiling
        seeds, recipe = count(len(training.seeds), "training"), training.proxy[1].identity()
        self.source = f"{metric}, from {seeds} with {format_keys(recipe)}"
        self._reported: list[Row] = []
        self._others: dict[int | None, list[Row]] = {}
        """Trainings that were only chosen on, by their epochs if they are short."""
        self._checkpoints: list[Row] = []

    def of(self, architectures: Sequence[str]) -> Figures:
        known = self.known(architectures)
        new = [text for text in dict.fromkeys(architectures) if text not in known]
        self._train(replace(self.training, architectures=new), self._reported)
        return self.known(architectures)

    def validation(self, architectures: Sequence[str]) -> Figures:
        return self.short(architectures, None) if self.has_validation else self.of(architectures)

    def short(self, architectures: Sequence[str], epochs: int | None) -> Figures:
        name, proxy = self.training.proxy
        proxy = at_epochs(proxy, epochs) if epochs else proxy
        named = VALIDATION if self.has_validation else name, proxy
        # As a proxy, it trains without the validation data, and never sees the test data.
        request = Request(self.training.space, named, architectures, self.training.seeds)
        self._train(request, rows := self._others.setdefault(epochs, []))
        return _figures(rows, architectures)

    def known(self, architectures: Iterable[str]) -> Figures:
        return _figures(self._reported, architectures)

    def covers(self, architectures: Collection[str]) -> bool:
        return True

    def seconds_each(self) -> float:
        lengths = (*self._others.items(), (None, self._reported))
        rows = [(epochs, row) for epochs, own in lengths for row in own]
        worth = sum(epochs / self.epochs if epochs and self.epochs else 1 for epochs, _ in rows)
        return len(self.training.seeds) * float(sum(row["seconds"] or 0 for _, row in rows)) / worth

    def caveats(self) -> list[str]:
        rows = list(chain(*self._others.values(), self._reported))
        causes = Counter(row["cause"] or "not run yet" for row in rows if row["status"] != "ok")
        return self.notes + [
            f"{times} of {len(rows)} reference trainings are left out of the truth: {cause}."
            for cause, times in causes.items()
        ]

    def crashes(self) -> int:
        return sum(map(count_crashes, (*self._others.values(), self._reported)))

    def _train(self, request: Request, finished: list[Row]) -> None:
        try:
            # Timing a trial before each single training would add up.
            self.runner.evaluate([request], estimate=len(request.architectures) > 1)
        finally:  # a partial report has those that finished
            finished += finals(rows := self.runner.rows(request))
        self._checkpoints += rows
        check_direction(request.proxy[1], self._checkpoints)


def _figures(rows: list[Row], architectures: Iterable[str]) -> Figures:
    failed = {row["architecture"]: [math.nan] for row in rows if row["status"] != "missing"}
    return _means(failed | accuracies(rows), architectures)


def _means(runs: Mapping[str, Sequence[float]], architectures: Iterable[str]) -> Figures:
    return {text: fmean(runs[text] or [math.nan]) for text in architectures if text in runs}

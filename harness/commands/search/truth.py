"""Ground truth for judging a finished search, from a table or from training."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from statistics import fmean
from typing import Any

from harness.commands.search.settings import SearchSettings
from harness.contracts import InputError, Space
from harness.data.downloads import Unavailable
from harness.evaluate.runner import Runner
from harness.evaluate.scores import Row, accuracies
from harness.experiment.study import reference_request
from harness.plan import sample, truth
from harness.plan.model import DataFacts
from harness.settings.config import Config
from harness.settings.values import format_keys


class Truth:
    """Nothing here reaches the search: not even the size that a table was trained at."""

    def __init__(self, study: Config[SearchSettings], runner: Runner) -> None:
        self.study, self.runner, self.trains = study, runner, study.settings.truth == "train"
        study.check_sizes()
        ((self.name, self.space),) = study.spaces.items()
        self.data = DataFacts.of(runner.dataset)
        self.references: list[Row] = []
        try:
            tables, self.notes = truth.find_tables(study.truth, self.name, self.space, self.data)
            self.table = next(iter(tables), None)
        except truth.NoTable:
            self.table, self.notes = None, []
        except Unavailable as error:
            self.table, self.notes = None, [f"The search goes without ground truth. {error}"]

    def covers(self, architectures: Iterable[str]) -> bool:
        """Whether each has ground truth, or will be trained."""
        table = self.table
        return self.trains or (
            table is not None and all(text in table.accuracy for text in architectures)
        )

    def sample(self, size: int, without: Collection[str]) -> list[str]:
        """Architectures drawn from the table, in the order that `run` draws them."""
        if self.table is None:
            return []
        order = sample.table_order(self.table, self.study.settings.seed)
        drawn = [text for text in order if text not in without][:size]
        return drawn if all(_fits(self.space, text) for text in drawn) else []

    def train(self, architectures: Iterable[str]) -> None:
        """Train the references that the store lacks, after saying how long that will take."""
        request = reference_request(self.study, self.name, list(dict.fromkeys(architectures)))
        try:
            self.runner.evaluate([request])
        finally:  # an interrupted search reports those that finished
            self.references = self.runner.rows(request)

    def of(self, architectures: Iterable[str]) -> list[float]:
        """The mean over seeds for each, or NaN where there is none."""
        runs = self.table.accuracy if self.table else accuracies(self.references)
        return [fmean(runs[text]) if runs.get(text) else math.nan for text in architectures]

    def caveats(self) -> list[str]:
        """Where the table describes something else, and which trainings gave nothing."""
        if self.table:
            return [*truth.mismatches(self.name, self.space, self.table, self.data), *self.notes]
        unfinished = (row for row in self.references if row["status"] != "ok")
        causes = Counter(row["cause"] or "not run yet" for row in unfinished)
        return self.notes + [
            f"{count} of {len(self.references)} reference trainings are left "
            f"out of the truth: {cause}."
            for cause, count in causes.items()
        ]

    def metric(self) -> str:
        """What the truth measures."""
        return self.table.metric if self.table else self.data.metric

    def source(self) -> str:
        """Where it comes from."""
        if self.table:
            return truth.source_of(self.table)
        seeds, recipe = self.study.settings.truth_repeats, self.study.reference.identity()
        trained = f"{self.metric()}, the mean of {seeds} trained with {format_keys(recipe)}"
        return trained if self.trains else "none"


def _fits(space: Space[Any], text: str) -> bool:
    try:
        space.parse(text)
    except InputError:
        return False
    return True

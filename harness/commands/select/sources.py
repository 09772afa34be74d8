"""Who answers `select`: a table with its short runs, trainings here, or the user's file."""

import math
from collections.abc import Iterable, Mapping, Sequence

from harness.commands.select.budget import Run
from harness.commands.select.record import FILE_NAME, Pick, Result, SelectionRecord
from harness.commands.settings import MAX_TRAININGS, SelectSettings
from harness.contracts import InputError, PublishedRuns, Table
from harness.data.downloads import fetch
from harness.experiment.lifecycle import Experiment
from harness.experiment.truth import Figures, TableTruth, Truth
from harness.support.text import count, listed
from harness.tables.repeats import SAME_BUDGET
from harness.tables.results import Ending, read_results


def truth_of(experiment: Experiment[SelectSettings], record: SelectionRecord) -> Truth:
    """The ground truth, able to give every length that `screen=` asks for."""
    settings, source = experiment.settings, experiment.config.truth
    screen = settings.screen or ()
    if source.can_grow:
        _check_shorter(screen, settings.epochs, "Say how long a full training is, as in epochs=200")
        return UsersResults(experiment, record)
    truth = experiment.truth
    if screen and truth.table:
        truth = _with_short_runs(experiment, truth.table, screen)
    _check_shorter(screen, truth.epochs, "Give your function a keyword such as epochs=30")
    if settings.epochs not in (None, truth.epochs):
        advice = f" Set reference.epochs={settings.epochs}." if source.trains else ""
        raise InputError(f"epochs= describes your own file of results, so leave it out.{advice}")
    return truth


def _check_shorter(screen: Sequence[int], full: int | None, how_to_say: str) -> None:
    if screen and full is None:
        raise InputError(f"screen= counts the budget in epochs. {how_to_say}.")
    if screen and full is not None and screen[-1] >= full:
        raise InputError(
            f"screen={screen[-1]} has to be shorter than a full training, which has "
            f"{count(full, 'epoch')}"
        )


def _with_short_runs(
    experiment: Experiment[SelectSettings], table: Table, screen: Sequence[int]
) -> Truth:
    name, space = experiment.space
    is_first = table.data == next(iter(space.published_data), table.data)
    is_published = experiment.config.truth.kind == "table" and not table.data_fingerprint
    published = space.published_runs(fetch) if is_published and is_first else ()
    if not published:
        raise InputError(
            f"this table of {name} has no short runs, so leave out screen=. To make them, use "
            "truth=train, your training function or a CSV file of your own results."
        )
    _check_shorter(screen, published[0].epochs[-1], "")
    for runs in published:
        if {*screen} <= {*runs.epochs}:
            return PublishedTruth(table, runs)
    known = listed(map(str, published[0].epochs[:-1]))
    raise InputError(f"{name} has published short runs of {known} epochs. Give those as screen=.")


class PublishedTruth(TableTruth):
    """The rows of a published table that have short runs too."""

    def __init__(self, table: Table, runs: PublishedRuns) -> None:
        metric, values = next(iter(runs.metrics.items()))
        self.curves = dict(zip(runs.architectures, values.tolist(), strict=True))
        self.lengths, self.epochs = runs.epochs, runs.epochs[-1]
        self.continues = not runs.separate
        rows = {"accuracy": {text: table.accuracy[text] for text in self.curves}}
        if runs.has_validation:
            rows["validation"] = {text: curve[-1:] for text, curve in self.curves.items()}
        super().__init__(table.model_copy(update=rows))
        kind = "epochs of the full run" if self.continues else "separate runs, each to its own end"
        self.source += f". The short runs are {kind}, and give {metric}; {runs.credit}"
        if len(self.curves) < len(table.accuracy):
            self.notes.append(
                f"Only {len(self.curves):,} of the table's {len(table.accuracy):,} architectures "
                "have these short runs, and so can be picked."
            )

    def short(self, architectures: Sequence[str], epochs: int) -> Figures:
        return {text: self.curves[text][self.lengths.index(epochs)] for text in architectures}


class UsersResults(Truth):
    """A file to which the user adds a row for each run, with the record as its backup."""

    def __init__(self, experiment: Experiment[SelectSettings], record: SelectionRecord) -> None:
        source, settings = experiment.config.truth, experiment.settings
        path, self.epochs = source.path, settings.epochs
        self.lengths = (*(settings.screen or ()), self.epochs) if self.epochs else ()
        classes = len(experiment.data.class_names)
        endings, metric, notes = read_results(
            path, experiment.space[1], self.lengths, classes, source.lower_is_better
        )
        if (rows := len({ending.architecture for ending in endings})) > MAX_TRAININGS:
            raise InputError(
                f"{path.name} has results for {rows:,} architectures, and select learns from "
                f"at most {MAX_TRAININGS:,}. Every row counts as paid for. To replay a finished "
                "table, give it as a JSON table or, in Python, as a dictionary."
            )
        record.take_results(given := self._by_run(endings, record.picks))
        self.results = {pick.run: pick.result for pick in record.picks if pick.result}
        kept = len(self.results) - len(given)
        if any(map(math.isfinite, endings.values())):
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
        self.source = f"{self.metric}, from {path.name}"
        self.ceiling = Table(accuracy={}, metric=self.metric).ceiling

    def short(self, architectures: Iterable[str], epochs: int | None) -> Figures:
        found = {text: self.results.get(Run(text, epochs)) for text in architectures}
        return {
            text: math.nan if result.value is None else result.value
            for text, result in found.items()
            if result and not result.pruned
        }

    def known(self, architectures: Iterable[str]) -> Figures:
        return self.short(architectures, None)

    def _by_run(self, endings: Mapping[Ending, float], picks: Sequence[Pick]) -> dict[Run, Result]:
        whole = {self._run(text, epochs) for text, epochs, pruned in endings if not pruned}
        asked = {pick.run for pick in picks if pick.batch}
        # By run, the epochs of the pruned row that ended it, if one did.
        ended = {p.run: p.result.stopped_at for p in picks if p.result and p.run not in whole}
        given: dict[Run, Result] = {}
        for (text, epochs, pruned), value in endings.items():
            run = self._run(text, epochs)
            result = Result(value=None if math.isnan(value) else value)
            if pruned and epochs is not None:
                # Such a row doesn't say what was asked for, so it ends the shortest open run.
                longer = [self._run(text, each) for each in self.lengths if each >= epochs]
                runs = [each for each in longer if each in asked] or longer
                run = next((each for each in runs if ended.get(each, epochs) == epochs), runs[-1])
                result.stopped_at = epochs
                result.pruned = math.isnan(value) or epochs < SAME_BUDGET * (run.epochs or math.inf)
            elif pruned:
                result.pruned = True
            ended[run] = result.stopped_at
            if not (pruned and run in whole):
                given[run] = result
        return given

    def _run(self, architecture: str, epochs: int | None) -> Run:
        return Run(architecture, None if epochs == self.epochs else epochs)

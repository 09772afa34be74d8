"""The user's ground truth: its column, which direction is better, and its scale."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.contracts import InputError, Space, Table
from harness.support.text import plain, shorten
from harness.tables import repeats, trials
from harness.tables.architectures import (
    Canonical,
    architecture_column,
    canonicaliser,
    keep_architectures,
    read_table,
)
from harness.tables.cells import quote
from harness.tables.formats import cell_text, from_frame
from harness.tables.names import (
    SEED,
    Measure,
    has_word,
    is_a_merit,
    is_cheap_result,
    key,
    measure_of,
    words,
)
from harness.tables.rows import drop_unfinished, state_columns
from harness.tables.sheet import Sheet

ACCURACY = "accuracy (%)"
UNNAMED = "the given truth"


@dataclass(frozen=True)
class Metric:
    """A column of ground truth, as it was read."""

    values: list[float]
    """By row, with higher as better and NaN for unknown."""
    name: str
    reading: str


@dataclass(frozen=True)
class Trainings:
    """A table of trainings, in any form, once it has been checked."""

    sheet: Sheet
    column: int
    architectures: list[str]
    metric: Metric
    runs: dict[str, list[float]]

    def table(self, credit: str) -> tuple[Table, list[str]]:
        """The ground truth, and notes for the report."""
        if not self.runs:
            column = self.sheet.names([self.column])
            raise self.sheet.error(
                f"no row has both an architecture and a finished value in {column}"
            )
        lineage: dict[str, tuple[int, int]] = {}
        for text, family in zip(self.architectures, repeats.read_lineage(self.sheet), strict=True):
            if family and text in self.runs:
                lineage.setdefault(text, family)
        table = Table(accuracy=self.runs, lineage=lineage, metric=self.metric.name, credit=credit)
        return table, self.sheet.notes


@dataclass(frozen=True)
class TruthSheet:
    """A table of trainings in any form, with its column of ground truth, before it is checked."""

    sheet: Sheet
    column: int
    canonical: Canonical
    spare: set[str]
    """The parameters that `canonical` has met, and that no network asked for."""
    lower_is_better: bool | None


def open_truth(
    given: Any, space: Space[Any], classes: int, lower_is_better: bool | None
) -> TruthSheet:
    """From a file's path, a dictionary, a Series, a DataFrame or an Optuna study.

    Unnamed values from 0 to 100 are accuracies if the data has `classes`.
    """
    spare: set[str] = set()
    canonical, column = canonicaliser(space, spare), None
    if isinstance(given, Path):
        sheet = read_table(given, canonical)
    elif hasattr(given, "trials_dataframe"):
        sheet = trials.sheet_of_study(given)
        lower_is_better = trials.direction_of(given, sheet, lower_is_better)
    elif hasattr(given, "columns"):
        sheet = from_frame(given, "truth")
    else:
        sheet, column = _sheet_of(given, canonical), 2
        if sheet.header[column] == UNNAMED and classes and not lower_is_better:
            known = [value for value in sheet.numbers(column) if value and math.isfinite(value)]
            sheet.header[column] = "accuracy" if all(0 < x <= 100 for x in known) else UNNAMED
    if trials.is_trials(sheet):
        objective, column = trials.objective_of(sheet), 1
        if lower_is_better is None:
            lower_is_better = trials.is_minimised(sheet, objective, classes)
        trials.as_trainings(sheet, objective, lower_is_better, space)
    column = _truth_of_trainings(sheet) if column is None else column
    return TruthSheet(sheet, column, canonical, spare, lower_is_better)


def read_truth(
    path: Path, space: Space[Any], classes: int = 0, lower_is_better: bool | None = None
) -> tuple[Table, list[str]]:
    """The ground truth in a file, and notes for the report."""
    found = read_trainings(open_truth(path, space, classes, lower_is_better))
    return found.table(found.sheet.source)


def table_of(
    given: Any,
    space: Space[Any],
    data_name: str,
    classes: int,
    lower_is_better: bool | None = None,
) -> tuple[Table, list[str]]:
    """The ground truth that was given in Python, and notes for the report."""
    opened = open_truth(given, space, classes, lower_is_better)
    opened.sheet.notes.append(
        f"The given truth is taken to describe these networks on {data_name}, which the proxies "
        "saw. If it doesn't, set data=."
    )
    kind = "An Optuna study" if hasattr(given, "trials_dataframe") else "A dictionary"
    return read_trainings(opened).table(f"{kind}, given in Python")


def _sheet_of(given: Any, canonical: Canonical) -> Sheet:
    """A row for each value. An entry holds a number, or one for each seed."""
    name = getattr(given, "name", None)
    name = plain(name) if name and isinstance(name, str) else UNNAMED
    sheet = Sheet("truth", ["architecture", "seed", name], [], unit="item")
    strangers: dict[str, InputError] = {}
    for number, (text, value) in enumerate(given.items(), 1):
        try:
            canonical(str(text))
        except InputError as error:
            strangers[str(text)] = error
            continue
        value = value.tolist() if hasattr(value, "tolist") else value
        seeds = enumerate(value) if isinstance(value, list | tuple) else [("", value)]
        for seed, each in seeds:
            sheet.rows.append((number, [str(text), f"{seed:>6}".rstrip(), cell_text(each)]))
    if not sheet.rows:
        cause = next(iter(strangers.values()), "It is empty")
        raise InputError(f"truth has no value for any of the architectures. {cause}")
    if strangers:
        names = shorten(", ".join(strangers), 200)
        sheet.note(f"these entries name no architecture, and were left out: {names}")
    return sheet


def read_trainings(
    opened: TruthSheet, is_growing: bool = False, kinds: Mapping[int, Hashable] | None = None
) -> Trainings:
    """The rules that every form of ground truth goes through.

    Rows of one architecture are not its seeds where their lines have different `kinds`.
    """
    sheet, column, canonical = opened.sheet, opened.column, opened.canonical
    drop_unfinished(sheet, is_growing)
    named = architecture_column(sheet, canonical)
    architectures = keep_architectures(sheet, named, canonical)
    if opened.spare:
        sheet.note(trials.blur_note(opened.spare))
    one_part = [""] * len(architectures)
    for group in repeats.group_columns(sheet):
        labels = [label.lower() or None for label in sheet.text(group)]
        repeats.check_constant(sheet, group, one_part, "keep the rows of one", labels)
    results = {column, named, *state_columns(sheet)}
    metric = read_metric(sheet, column, opened.lower_is_better, is_growing)
    rows = zip(architectures, sheet.rows, strict=True)
    alike = [f"{text} {kinds[line]}" if kinds else text for text, (line, _) in rows]
    repeats.check_repeats_are_seeds(sheet, alike, metric.values, results)
    repeats.check_one_budget(sheet, one_part, architectures, metric.values, results)
    runs = repeats.distinct_runs(sheet, alike, sheet.labels(*SEED), metric.values)
    return Trainings(sheet, column, architectures, metric, runs)


def _truth_of_trainings(sheet: Sheet) -> int:
    """In a table of ground truth: the column named "accuracy", or else the only measure."""
    if sheet.has_a_row_per_proxy():
        raise sheet.error(
            "this is a study's table of scores, whose rows are proxies and not trainings. "
            "Pass it to `correlate`, or save the columns architecture,accuracy on their own"
        )
    found = (
        _named_accuracy(sheet)
        or _measuring(sheet, "accuracy", "error", "loss")
        or _measuring(sheet, "higher", "lower")
    )
    if not found:
        raise sheet.error(
            f"no column is an accuracy, error or loss; found {sheet.names()}. Put one of those "
            "words in the name of the ground truth, so that its direction is known"
        )
    if len(found) > 1:
        raise sheet.error(
            f"the ground truth could be any of {sheet.names(found)}: remove all but one, or "
            'name the accuracy that you mean "accuracy"'
        )
    return found[0]


def truth_of_scores(sheet: Sheet, name: str) -> int:
    """In a table of scores: the named column. "accuracy" also stands for its other spellings."""
    if name != "accuracy":
        return sheet.named(name, "truth")
    truths = sheet.where(lambda other: key(other) == "truth")
    if truths and sheet.has_a_row_per_proxy():
        found = truths  # An accuracy beside it is a proxy's own.
    elif sheet.header.count(name) == 1:
        found = [sheet.header.index(name)]
    else:
        found = _named_accuracy(sheet) or truths or _measuring(sheet, "accuracy")
    if not found:
        raise sheet.error(
            f"no column is an accuracy; found {sheet.names()}. Name the ground truth with truth="
        )
    first = sheet.header[found[0]]
    if is_cheap_result(first) or has_word(first, "train(ing|acc)?"):
        # Such an accuracy is as likely to be a proxy for one of the other measures.
        found = _measuring(sheet, "accuracy", "error", "loss", "higher", "lower")
    if len(found) > 1:
        raise sheet.error(
            f"the ground truth could be any of {sheet.names(found)}: choose one with truth="
        )
    return found[0]


def read_metric(
    sheet: Sheet, column: int, lower_is_better: bool | None = None, with_failures: bool = False
) -> Metric:
    """A column of ground truth, turned so that higher is better, with an accuracy in percent.

    `with_failures` takes a value that is not finite for a failure, which the caller reports.
    """
    name, measure = sheet.header[column], _measure(sheet, column, lower_is_better)
    cells = sheet.numbers(column, small=measure in ("accuracy", "error"))
    values = [math.nan if cell is None or math.isinf(cell) else cell for cell in cells]
    unknown = [row for row, value in enumerate(values) if math.isnan(value)]
    sheet.note(f"{quote(name)} is missing", [row for row in unknown if cells[row] is None])
    if not with_failures:
        not_finite = [row for row in unknown if cells[row] is not None]
        sheet.note(f"{quote(name)} is not finite", not_finite)
    if measure == "higher":
        _check_no_stray_fractions(sheet, column, values)
        metric = Metric(values, name, "as it is, with higher as better")
    elif measure in ("loss", "lower"):
        reading = "with its sign changed, so that higher is better"
        metric = Metric([-value for value in values], f"negative {name}", reading)
    else:
        reading = f"as an {measure} in percent"
        if _are_fractions(sheet, column, values):
            values = [round(100 * value, 12) for value in values]
            reading = f"as an {measure} in fractions"
        if measure == "error":
            values = [round(100 - value, 12) for value in values]
            reading += ", and turned into 100% minus the error"
        metric = Metric(values, ACCURACY, reading)
    sheet.note(f"the ground truth is {quote(name)}, read {metric.reading}")
    return metric


def _named_accuracy(sheet: Sheet) -> list[int]:
    return sheet.where(lambda name: words(name) == ["accuracy"])


def _measuring(sheet: Sheet, *measures: Measure) -> list[int]:
    return sheet.where(lambda name: measure_of(name) in measures)


def _measure(sheet: Sheet, column: int, lower_is_better: bool | None) -> Measure:
    """The key's direction, or else the name's. An error or a loss is always turned round."""
    name = sheet.header[column]
    measure = measure_of(name)
    if measure in ("error", "loss") or (measure == "accuracy" and not lower_is_better):
        return measure
    if lower_is_better is not None:
        return "lower" if lower_is_better else "higher"
    if measure is None and not is_a_merit(name) and name != UNNAMED:
        fix = "add lower_is_better=true or lower_is_better=false"
        if not sheet.has_keys:
            fix = 'rename it to "loss" if lower is better, or to "score" if higher is'
        raise sheet.error(f"{quote(name)} does not say whether higher or lower is better: {fix}")
    return measure or "higher"


def _are_fractions(sheet: Sheet, column: int, values: Sequence[float]) -> bool:
    """Whether a column of accuracies or errors holds fractions, and not percentages."""
    name, cells = sheet.header[column], sheet.text(column)
    for row, value in enumerate(values):
        if value < 0 or value > 100:
            raise sheet.error(f"{quote(cells[row])} in {quote(name)} is not from 0 to 100%", row)
    if any("%" in cell for cell in cells):
        return False
    low, high = _either_side_of_one(values)
    if low and high:
        _check_declared(sheet, column, low, high)
        sheet.note(f"{quote(name)} is 1 or less, and was read as a percentage", low)
    # Errors can all be under 1%, but accuracies that are must be fractions under a wrong label.
    return not high and not (_says_percent(name) and measure_of(name) == "error")


def _check_no_stray_fractions(sheet: Sheet, column: int, values: Sequence[float]) -> None:
    """A measure such as F1 has no fixed scale, so only a wide gap at 1 shows that two are mixed."""
    low, high = _either_side_of_one(values)
    if low and high and not any("%" in cell for cell in sheet.text(column)):
        fraction, percentages = max(values[row] for row in low), [values[row] for row in high]
        if 10 * fraction <= min(percentages) <= 200 * fraction and max(percentages) <= 100:
            _check_declared(sheet, column, low, high)


def _either_side_of_one(values: Sequence[float]) -> tuple[list[int], list[int]]:
    low = [row for row, value in enumerate(values) if 0 < value <= 1]
    return low, [row for row, value in enumerate(values) if value > 1]


def _says_percent(name: str) -> bool:
    return "%" in name or has_word(name, "percent|pct")


def _check_declared(sheet: Sheet, column: int, low: list[int], high: list[int]) -> None:
    name, odd = sheet.header[column], min(low, high, key=len)[0]
    if not _says_percent(name):
        raise sheet.error(
            f"{quote(name)} mixes values up to 1 with larger ones, such as "
            f"{quote(sheet.text(column)[odd])} here. Write them all one way or, if all are "
            f"percentages, give them in a column or Series called {quote(f'{name} (%)')}",
            odd,
        )

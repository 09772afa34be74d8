"""The user's ground truth: its column, which direction is better, and its scale."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from harness.contracts import Space, Table
from harness.tables import repeats
from harness.tables.architectures import (
    architecture_column,
    canonicaliser,
    keep_architectures,
    read_table,
)
from harness.tables.cells import BLANKS, quote
from harness.tables.formats import READERS, UNREAD_FORMATS, read_lines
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
from harness.tables.rows import drop_unfinished, spell_failures, state_columns
from harness.tables.sheet import Sheet


def read_truth(path: Path, space: Space[Any]) -> tuple[Table, list[str]]:
    """Read a table of architectures and accuracies. Also return notes for the report."""
    sheet, column, architectures = _read_trainings(path, space)
    values, metric, _ = read_metric(sheet, column)
    runs = repeats.distinct_runs(sheet, architectures, sheet.labels(*SEED), values)
    if not runs:
        raise sheet.error(
            f"no row has both an architecture and a finished value in {sheet.names([column])}"
        )
    lineage: dict[str, tuple[int, int]] = {}
    for architecture, family in zip(architectures, repeats.read_lineage(sheet), strict=True):
        if family and architecture in runs:
            lineage.setdefault(architecture, family)
    table = Table(accuracy=runs, lineage=lineage, metric=metric, credit=sheet.source)
    return table, sheet.notes


def read_results(path: Path, space: Space[Any]) -> tuple[dict[str, float], str, list[str]]:
    """A file that grows: each architecture's mean so far, what that measures, and notes.

    A failed training gives NaN, and an unfinished one is left out.
    """
    if path.suffix.lower() not in UNREAD_FORMATS and _is_blank(path):
        return {}, "accuracy (%)", [f"{path} is absent or empty, so there are no results yet."]
    sheet, column, architectures = _read_trainings(path, space, with_failures=True)
    values, metric, _ = read_metric(sheet, column, with_failures=True)
    runs = repeats.distinct_runs(sheet, architectures, sheet.labels(*SEED), values)
    ended = [row for row, cell in enumerate(sheet.text(column)) if cell.lower() not in BLANKS]
    # The other failures show in the results.
    replaced = [row for row in ended if math.isnan(values[row]) and architectures[row] in runs]
    sheet.note("failed, and left out because the architecture has another result", replaced)
    texts = (architectures[row] for row in ended)
    return {text: fmean(runs.get(text, [math.nan])) for text in texts}, metric, sheet.notes


def _is_blank(path: Path) -> bool:
    """A file that was made by `echo` or by an editor holds a line break, or a byte order mark."""
    if not path.exists() or not path.stat().st_size:
        return True
    return path.suffix.lower() not in READERS and not any(map(str.strip, read_lines(path)))


def _read_trainings(
    path: Path, space: Space[Any], with_failures: bool = False
) -> tuple[Sheet, int, list[str]]:
    """The rows that are trainings, their column of ground truth, and their architectures."""
    canonical = canonicaliser(space)
    sheet = read_table(path, canonical)
    if sheet.has_a_row_per_proxy():
        raise sheet.error(
            "this is a study's table of scores, whose rows are proxies and not trainings. "
            "Pass it to `correlate`, or save the columns architecture,accuracy on their own"
        )
    column = _truth_of_trainings(sheet)
    if with_failures:
        spell_failures(sheet, column)
    drop_unfinished(sheet)
    named = architecture_column(sheet, canonical)
    architectures = keep_architectures(sheet, named, canonical)
    for group in repeats.group_columns(sheet):
        labels = [label.lower() or None for label in sheet.text(group)]
        repeats.check_constant(sheet, group, [""] * len(labels), "keep the rows of one", labels)
    results = {column, named, *state_columns(sheet)}
    repeats.check_repeats_are_seeds(sheet, architectures, results)
    return sheet, column, architectures


def _truth_of_trainings(sheet: Sheet) -> int:
    """In a file of ground truth: the column named "accuracy", or else the only measure."""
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
) -> tuple[list[float], str, str]:
    """Ground truth by row, with higher better and NaN for unknown; its name; how it was read.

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
        reading, metric = "as it is, with higher as better", name
    elif measure in ("loss", "lower"):
        values = [-value for value in values]
        reading, metric = "with its sign changed, so that higher is better", f"negative {name}"
    else:
        scale = _percent_scale(sheet, column, values)
        values = [round(value * scale, 12) for value in values]
        metric = "accuracy (%)"
        reading = f"as an {measure} in {'fractions' if scale > 1 else 'percent'}"
        if measure == "error":
            values = [round(100 - value, 12) for value in values]
            reading += ", and turned into 100% minus the error"
    sheet.note(f"the ground truth is {quote(name)}, read {reading}")
    return values, metric, reading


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
    if measure is None and not is_a_merit(name):
        # Released commands rely on this default, so it is pointed out and not refused.
        sheet.notes.append(
            f"{sheet.source}: the name {quote(name)} does not say whether higher or lower is "
            "better, so higher is assumed. If that is wrong, every correlation has the wrong "
            "sign: add lower_is_better=true."
        )
    return measure or "higher"


def _percent_scale(sheet: Sheet, column: int, values: Sequence[float]) -> int:
    """100 for a column of fractions, and 1 for percentages."""
    name, cells = sheet.header[column], sheet.text(column)
    for row, value in enumerate(values):
        if value < 0 or value > 100:
            raise sheet.error(f"{quote(cells[row])} in {quote(name)} is not from 0 to 100%", row)
    if any("%" in cell for cell in cells):
        return 1
    declared = "%" in name or not {"percent", "pct"}.isdisjoint(words(name))
    low = [row for row, value in enumerate(values) if 0 < value <= 1]
    high = [row for row, value in enumerate(values) if value > 1]
    if low and high and not declared:
        odd = min(low, high, key=len)[0]
        raise sheet.error(
            f"{quote(name)} mixes values up to 1 with larger ones, such as {quote(cells[odd])} "
            'here. Write them all one way, or add "(%)" to the name if all are percentages',
            odd,
        )
    if low and high:
        sheet.note(f"{quote(name)} is 1 or less, and was read as a percentage", low)
    # Errors can all be under 1%, but accuracies that are must be fractions under a wrong label.
    return 1 if high or (declared and measure_of(name) == "error") else 100

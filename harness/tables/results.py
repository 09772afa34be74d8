"""The file of results that grows while `select` waits for the user's trainings."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from harness.contracts import Space
from harness.tables.cells import BLANKS
from harness.tables.formats import READERS, UNREAD_FORMATS, read_lines
from harness.tables.names import has_word, role_of, words
from harness.tables.repeats import SAME_BUDGET
from harness.tables.rows import spell_failures, state_columns
from harness.tables.sheet import Sheet
from harness.tables.truth import ACCURACY, open_truth, read_trainings


class Ending(NamedTuple):
    """How a run ended."""

    architecture: str
    epochs: int | None = None
    """Those that it was asked for, or those after which it was pruned. None if none are read."""
    pruned: bool = False


def read_results(
    path: Path,
    space: Space[Any],
    lengths: Sequence[int] = (),
    classes: int = 0,
    lower_is_better: bool | None = None,
) -> tuple[dict[Ending, float], str, list[str]]:
    """Each run's mean so far in the file's order, what that measures, and notes.

    A failed run gives NaN, and an unfinished one is left out. The file may be absent. `lengths`
    are the epochs that a run can be asked for, shortest first, if the budget is counted in those.
    """
    if path.suffix.lower() not in UNREAD_FORMATS and _is_blank(path):
        return {}, ACCURACY, [f"{path} is absent or empty, so there are no results yet."]
    opened = open_truth(path, space, classes, lower_is_better)
    sheet, column = opened.sheet, opened.column
    pruned = _end_pruned(sheet, column, keeps_figures=bool(lengths))
    spell_failures(sheet, column)
    counted = _epochs_by_line(sheet, lengths)
    if counted:  # the lengths, which may differ, are accounted for
        unwanted = {*sheet.where(lambda name: role_of(name) == "length")} - {column}
        sheet.remove_columns(unwanted)
        column -= sum(each < column for each in unwanted)
    kinds = {line: (counted.get(line), line in pruned) for line, _ in sheet.rows}
    found = read_trainings(replace(opened, column=column), is_growing=True, kinds=kinds)

    values, rows = found.metric.values, dict[Ending, list[int]]()
    for row, (line, cells) in enumerate(sheet.rows):
        if cells[column].lower() not in BLANKS:
            (given, is_pruned), failed = kinds[line], math.isnan(values[row])
            epochs = _length(sheet, row, given, lengths, is_pruned, failed) if counted else None
            rows.setdefault(Ending(found.architectures[row], epochs, is_pruned), []).append(row)
    means, replaced = {}, []
    for ending, own in rows.items():
        figures = [values[row] for row in own if not math.isnan(values[row])]
        replaced += [row for row in own if figures and math.isnan(values[row])]
        means[ending] = fmean(figures or [math.nan])
    # The other failures show in the results.
    sheet.note("failed, and left out because the architecture has another result", sorted(replaced))
    return means, found.metric.name, sheet.notes


def _is_blank(path: Path) -> bool:
    """A file that was made by `echo` or by an editor holds a line break, or a byte order mark."""
    if not path.exists() or not path.stat().st_size:
        return True
    return path.suffix.lower() not in READERS and not any(map(str.strip, read_lines(path)))


def _end_pruned(sheet: Sheet, truth: int, keeps_figures: bool) -> set[int]:
    """Make each pruned run a finished one, with nan if it has no figure, and give their lines."""
    lines, states = set(), state_columns(sheet)
    for line, cells in sheet.rows:
        marked = [at for at in (truth, *states) if words(cells[at])[-1:] == ["pruned"]]
        if marked:
            lines.add(line)
            if truth in marked or cells[truth].lower() in BLANKS or not keeps_figures:
                cells[truth] = "nan"
            for column in states:
                cells[column] = "finished"
    return lines


def _epochs_by_line(sheet: Sheet, lengths: Sequence[int]) -> dict[int, float | None]:
    if not lengths:
        return {}
    named = sheet.find("epochs")
    others = sheet.where(lambda name: role_of(name) == "length" and has_word(name, "epochs?"))
    if len(found := others if named is None else [named]) == 1:
        return dict(zip((line for line, _ in sheet.rows), sheet.numbers(found[0]), strict=True))
    if len(lengths) > 1 and sheet.rows:
        raise sheet.error(
            f'with screen=, a column called "epochs" has to say how long each run was; found '
            f"{sheet.names()}"
        )
    return {}


def _length(
    sheet: Sheet, row: int, epochs: float | None, lengths: Sequence[int], pruned: bool, failed: bool
) -> int:
    """A run that is a little short of a length, as when epochs count from 0, has that length."""
    if epochs is None or not 0 <= epochs <= lengths[-1]:
        raise sheet.error(f"a run that has ended needs its epochs, from 0 to {lengths[-1]}", row)
    if pruned:
        return math.ceil(epochs)
    asked = min(length for length in lengths if length >= epochs)
    if not failed and epochs < SAME_BUDGET * asked:
        choices = " or ".join(map(str, lengths))
        raise sheet.error(
            f"this run has {epochs:g} epochs, and select asks for {choices}. Write those if it ran "
            'to its end, or else write "pruned" in a column called "status"',
            row,
        )
    return asked

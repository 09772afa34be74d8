"""An Optuna study's `trials_dataframe()`, rewritten as a table of trainings."""

import math
from collections.abc import Iterable
from dataclasses import replace
from statistics import median
from typing import Any

from harness.adapters.parameters import format_values
from harness.adapters.trial_space import TrialSpace
from harness.contracts import InputError, Space
from harness.support.text import listed
from harness.tables.architectures import canonicaliser, names_architecture, parses
from harness.tables.formats import from_frame
from harness.tables.names import PARAMETER, is_objective, measure_of
from harness.tables.rows import drop_unfinished, state_columns
from harness.tables.sheet import Sheet

ATTRIBUTE = "user_attrs_"


def is_trials(sheet: Sheet) -> bool:
    """Whether the table has Optuna's columns, and none of its own for the architecture."""
    has_parts = any(name.startswith((PARAMETER, ATTRIBUTE)) for name in sheet.header)
    has_results = "state" in sheet.header or bool(sheet.where(is_objective))
    return has_parts and has_results and not sheet.where(names_architecture)


def sheet_of_study(study: Any) -> Sheet:
    """Its trials."""
    if not study.trials:
        raise InputError("truth is an Optuna study without trials")
    attributes = "number", "value", "params", "user_attrs", "state"
    return from_frame(study.trials_dataframe(attributes), "the Optuna study")


def direction_of(study: Any, sheet: Sheet, lower_is_better: bool | None) -> bool:
    """Whether the study minimises the ground truth. A key may only agree."""
    direction = study.directions[sheet.where(is_objective).index(objective_of(sheet))]
    if lower_is_better not in (None, is_lower := bool(direction.name == "MINIMIZE")):
        raise sheet.error(f"its direction is {direction.name.lower()}: leave out lower_is_better=")
    return is_lower


def objective_of(sheet: Sheet) -> int:
    """The column of the trials' values. Of several, it is the one that is named as a measure."""
    objectives = sheet.where(is_objective)
    others = sheet.where(lambda name: not name.startswith(PARAMETER))
    named = [column for column in objectives or others if measure_of(sheet.header[column])]
    if len(found := objectives if len(objectives) == 1 else named) != 1:
        raise sheet.error(
            f"the ground truth could be any of {sheet.names(objectives or others)}. Keep one of "
            'those columns of trials_dataframe(), and call it "value"'
        )
    return found[0]


def is_minimised(sheet: Sheet, column: int, classes: int) -> bool:
    """The direction, which only the study itself holds. This refuses any doubt."""
    if measure := measure_of(sheet.header[column]):
        return measure in ("error", "loss", "lower")
    finished = replace(sheet, notes=[])
    drop_unfinished(finished)
    values = [value for value in finished.numbers(column) if value and math.isfinite(value)]
    # As errors, most would be clearly worse than guessing. No classifier's loss is so large.
    if classes and values and 100 - 90 / classes < median(values) <= max(values) <= 100:
        sheet.note(
            "its values are too high for errors, so they are taken as accuracies in percent. If "
            "the study minimised them, add lower_is_better=true"
        )
        return False
    raise sheet.error(
        "a table of trials doesn't say which way its study went. Add lower_is_better=true if it "
        "minimised, as Optuna does by default, or lower_is_better=false. In Python, you can also "
        "give the study itself"
    )


def as_trainings(sheet: Sheet, column: int, lower_is_better: bool, space: Space[Any]) -> None:
    """Leave only the architecture, the value and the state, in that order."""
    name, states = sheet.header[column].removeprefix("value_"), state_columns(sheet)
    # A study that maximises minus a loss may still call it a loss.
    if (measure_of(name) in ("error", "loss", "lower")) != lower_is_better:
        name = "value"
    states = [at for at in states if not sheet.header[at].startswith((PARAMETER, ATTRIBUTE))]
    texts = _from_parameters(sheet) if isinstance(space, TrialSpace) else _named(sheet, space)
    sheet.header = ["architecture", name, *(sheet.header[at] for at in states)]
    sheet.rows = [
        (line, [text, cells[column], *(cells[at] for at in states)])
        for text, (line, cells) in zip(texts, sheet.rows, strict=True)
    ]


def blur_note(names: Iterable[str]) -> str:
    """What parameters that are no part of an architecture do to the ground truth."""
    return (
        f"the trials also set {listed(sorted(names), 6)}, which the network doesn't depend on. "
        "Such parameters blur the ground truth, since a good network may have had poor ones, and "
        "so every proxy seems weaker. Trials of one architecture count as its seeds"
    )


def _parameters(sheet: Sheet) -> dict[str, int]:
    columns = sheet.where(lambda name: name.startswith(PARAMETER))
    return {sheet.header[at].removeprefix(PARAMETER): at for at in columns}


def _from_parameters(sheet: Sheet) -> list[str]:
    """An empty cell is a parameter that the trial didn't have, or the choice None."""
    columns = _parameters(sheet).items()
    return [
        format_values({name: cells[at] or "None" for name, at in columns})
        for _, cells in sheet.rows
    ]


def _named(sheet: Sheet, space: Space[Any]) -> list[str]:
    """Any other space needs a parameter or an attribute that holds the architecture."""
    canonical, parameters = canonicaliser(space), _parameters(sheet)
    for column in [*parameters.values(), *sheet.where(lambda name: name.startswith(ATTRIBUTE))]:
        texts = sheet.text(column)
        if any(texts) and all(parses(canonical, text) for text in texts if text):
            if others := [name for name, at in parameters.items() if at != column]:
                sheet.note(blur_note(others))
            return texts
    raise sheet.error(
        "no parameter or user attribute holds this space's architectures. Give the function that "
        "makes a network from a trial as spaces="
    )

"""Ground truth that is given in Python, as a dictionary."""

import math
from collections.abc import Mapping
from typing import Any

from harness.contracts import InputError, Space, Table
from harness.support.text import shorten


def table_of(
    given: Mapping[Any, Any], space: Space[Any], data_name: str, has_classes: bool
) -> tuple[Table, list[str]]:
    """The table, with notes on how it was read. A value is a number, or one for each seed."""
    runs: dict[str, list[float]] = {}
    strangers: dict[str, str] = {}
    for name, value in given.items():
        try:
            text = space.format(space.parse(str(name)))
        except ValueError as error:
            strangers[str(name)] = str(error)
            continue
        if numbers := _numbers(name, value):
            runs.setdefault(text, []).extend(numbers)
    first = next(iter(strangers.values()), "")
    if not runs:
        raise InputError(f"truth has no value for any of the architectures. {first}".strip())
    notes = [
        f"The given truth is taken to describe these networks on {data_name}, which the proxies "
        "saw. If it doesn't, set data=."
    ]
    if strangers:
        names = shorten(", ".join(strangers), 200)
        notes.append(f"These entries of truth name no architecture, and were left out: {names}.")
    values = [value for numbers in runs.values() for value in numbers]
    metric = "accuracy (%)"
    if not has_classes or min(values) < 0 or max(values) > 100:
        metric = "the given truth"
        notes.append("The values of truth are taken as they are, with higher as better.")
    elif max(values) <= 1:
        runs = {text: [round(100 * value, 12) for value in own] for text, own in runs.items()}
        notes.append("The values of truth are taken to be accuracies, in fractions.")
    return Table(accuracy=runs, metric=metric, credit="A dictionary, given in Python"), notes


def _numbers(name: Any, value: Any) -> list[float]:
    """None and NaN mean that it is unknown."""
    value = value.tolist() if hasattr(value, "tolist") else value
    seeds = value if isinstance(value, list | tuple) else [value]
    try:
        numbers = [float(each) for each in seeds if each is not None]
    except (TypeError, ValueError):
        shown = shorten(repr(value), 60)
        raise InputError(f"the truth of {name!r} is {shown}, and not a number") from None
    return list(filter(math.isfinite, numbers))

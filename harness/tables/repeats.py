"""Rows that belong together: the seeds of one architecture, and the relatives of a lineage."""

import math
import random
import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from itertools import combinations
from statistics import fmean
from typing import TypeVar

from harness.tables.cells import BLANKS, quote, readings
from harness.tables.names import GROUPS, SEED, bare_key, has_word, role_of
from harness.tables.sheet import Sheet

MAX_LEVELS = 10
"""A numeric column with no more values than this, each used twice on average, may be a setting."""
SAME_BUDGET = 0.9
"""A training that has this share of the longest one's length is as good as complete."""
RISING = 0.85
"""In a learning curve, the later of two rows is the better at least this often."""
MIN_PAIRS = 30
CURVE_POINTS = 10
_LABELS_OF_RUNS = "name|id|path|file|filename|dir|logdir|url|log|checkpoint|ckpt"

Key = TypeVar("Key", bound=Hashable)


def group_columns(sheet: Sheet) -> list[int]:
    """The columns, such as the data set's, whose values are never pooled."""
    return [
        column
        for pattern in GROUPS
        for column, name in enumerate(sheet.header)
        if re.fullmatch(pattern, bare_key(name)) and any(sheet.text(column))
    ]


def check_repeats_are_seeds(
    sheet: Sheet,
    networks: Sequence[Hashable],
    truth: Sequence[float],
    measured: Collection[int | None],
) -> None:
    """Refuse repeated rows that differ in a condition, since their mean would measure nothing.

    The `measured` columns are known to hold results, which may differ from seed to seed.
    """
    if len(set(networks)) < len(networks):
        trainings = list(zip(networks, sheet.labels(*SEED), strict=True))
        for column in range(len(sheet.header)):
            if column not in measured:
                _check_column(sheet, column, networks, trainings)
                _check_no_curves(sheet, column, trainings, truth)


def check_one_budget(
    sheet: Sheet,
    parts: Sequence[Hashable],
    networks: Sequence[Hashable],
    truth: Sequence[float],
    measured: Collection[int | None],
) -> None:
    """Refuse networks that were trained for different lengths, since the length would rank them."""
    for column in sheet.where(lambda name: role_of(name) == "length"):
        if column in measured or not sheet.is_numeric(column):
            continue
        lengths: dict[Hashable, dict[Hashable, list[float]]] = {}
        for row, length in enumerate(sheet.numbers(column)):
            if length is not None and math.isfinite(length + truth[row]):
                lengths.setdefault(parts[row], {}).setdefault(networks[row], []).append(length)
        for part in lengths.values():
            means = sorted(map(fmean, part.values()))
            if means[0] < SAME_BUDGET * means[-1]:
                split = f"add {sheet.setting('by', column)} to report each value on its own"
                raise sheet.error(
                    f"{sheet.names([column])} goes from {means[0]:g} to {means[-1]:g}, so the "
                    "networks had different budgets and cannot be pooled: "
                    f"{split if sheet.has_keys else 'keep the rows of one value'} or, if every "
                    f"training ran to its end, {sheet.how_to_ignore(column)}"
                )


def check_constant(
    sheet: Sheet, column: int, groups: Sequence[Hashable], fix: str, values: Sequence[object]
) -> None:
    """Refuse rows of one group that disagree in this column. None agrees with any value."""
    first: dict[Hashable, int] = {}
    for row, (group, value) in enumerate(zip(groups, values, strict=True)):
        if value is None:
            continue
        earlier = first.setdefault(group, row)
        if values[earlier] != value:
            cells = sheet.text(column)
            raise sheet.error(
                f"{sheet.names([column])} is {quote(cells[row])} here but {quote(cells[earlier])} "
                f"on {sheet.unit} {sheet.rows[earlier][0]}, so they cannot be pooled: {fix}",
                row,
            )


def distinct_runs(
    sheet: Sheet, networks: Sequence[Key], seeds: Sequence[str], values: Sequence[float]
) -> dict[Key, list[float]]:
    """Each network's trainings. A copied value would make the reference look noiseless."""
    known = [row for row, value in enumerate(values) if not math.isnan(value)]
    runs: dict[Key, dict[Hashable, float]] = {networks[row]: {} for row in known}
    for row in sorted(known, key=lambda row: seeds[row]):
        training = (seeds[row], values[row]) if seeds[row] else row
        runs[networks[row]][training] = values[row]
    kept = {network: list(run.values()) for network, run in runs.items()}
    if all(len(set(run)) == 1 for run in kept.values()):
        kept = {network: run[:1] for network, run in kept.items()}
    elif not any(sheet.labels(*SEED)):
        kept = _in_random_order(kept)
    if repeated := sum(len(run) > 1 for run in kept.values()):
        among = f"{repeated:,} of {len(kept):,} architectures"
        sheet.note(f"repeated rows were read as seeds, for {among}")
    if copies := len(known) - sum(map(len, kept.values())):
        among = f"{copies:,} of {len(known):,} rows"
        sheet.note(f"copies of a ground-truth value were not counted as seeds: {among}")
    return kept


def read_lineage(sheet: Sheet) -> list[tuple[int, int] | None]:
    """Each row's lineage, numbered as first seen, and generation. None without a lineage column."""
    labels = sheet.labels("lineage")
    if not any(labels):
        return [None] * len(labels)
    column = sheet.find("generation", "gen")
    generations = [1.0] * len(labels) if column is None else sheet.numbers(column)
    numbers: dict[str | int, int] = {}
    families: list[tuple[int, int] | None] = []
    for row, (label, generation) in enumerate(zip(labels, generations, strict=True)):
        if not label:  # It has no relatives, so it is a lineage of its own.
            families.append((numbers.setdefault(row, len(numbers)), 1))
        elif generation is not None and generation.is_integer():
            families.append((numbers.setdefault(label.lower(), len(numbers)), int(generation)))
        else:
            raise sheet.error("a row with a lineage needs a whole number as its generation", row)
    return families


def _in_random_order(runs: dict[Key, list[float]]) -> dict[Key, list[float]]:
    """A sorted table lists each network's luckiest seed first, so its seeds would seem to agree."""
    rng = random.Random(0)
    shuffled = {
        network: sorted(sorted(runs[network]), key=lambda _: rng.random())
        for network in sorted(runs, key=str)
    }
    return {network: shuffled[network] for network in runs}


def _check_column(
    sheet: Sheet, column: int, networks: Sequence[Hashable], trainings: Sequence[Hashable]
) -> None:
    """`networks` groups the rows of an architecture, and `trainings` those of one of its seeds."""
    name = sheet.header[column]
    role = role_of(name)
    if role == "bookkeeping":
        return
    cells = [cell.lower() for cell in sheet.text(column)]
    filled = [None if cell in BLANKS else cell for cell in cells]
    blanks_included = [cell or "" for cell in filled]
    levels, filled_count = len(set(filled) - {None}), len(filled) - filled.count(None)
    fix = _how_to_settle(sheet, column)
    if role == "setting":
        check_constant(sheet, column, networks, fix, blanks_included)
    elif role == "length":  # Seeds may stop at different epochs, but one seed has one length.
        check_constant(sheet, column, trainings, fix, filled)
    elif sheet.is_numeric(column):
        # A counter has no more values than the longest training has rows.
        most = max(MAX_LEVELS, *Counter(trainings).values())
        if levels <= min(most, filled_count / 2):
            check_constant(sheet, column, trainings, fix, filled)
    elif levels < len(cells) or not has_word(name, _LABELS_OF_RUNS):
        check_constant(sheet, column, trainings, fix, blanks_included)
        if levels < filled_count:  # Text that rows share is a category, whatever their seeds.
            check_constant(sheet, column, networks, fix, filled)


def _check_no_curves(
    sheet: Sheet, column: int, trainings: Sequence[Hashable], truth: Sequence[float]
) -> None:
    """Seeds come in no order, while a learning curve rises with whatever counts its progress."""
    name, cells = sheet.header[column], sheet.text(column)
    # Row numbers follow the truth in any sorted table.
    is_numbering = len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))
    if is_numbering or role_of(name) == "result" or has_word(name, "rank(ing)?"):
        return
    curves: dict[Hashable, list[tuple[float, float]]] = {}
    for training, cell, value in zip(trainings, cells, truth, strict=True):
        if (place := readings(cell)) and not math.isnan(value):
            curves.setdefault(training, []).append((min(place.values()), value))
    rises = [
        later[1] > earlier[1]
        for curve in curves.values()
        for earlier, later in combinations(sorted(curve)[:: 1 + len(curve) // CURVE_POINTS], 2)
        if earlier[0] != later[0]
    ]
    if len(rises) >= MIN_PAIRS and fmean(rises) >= RISING:
        raise sheet.error(
            f"each network's ground truth rises with {sheet.names([column])}, as in a learning "
            f"curve, so its rows cannot be pooled: {_how_to_settle(sheet, column)}"
        )


def _how_to_settle(sheet: Sheet, column: int) -> str:
    if not sheet.has_keys:
        return "keep the rows of one value or, if these rows are seeds, remove the column"
    fix = (
        f"add {sheet.setting('by', column)} to report each value on its own, or "
        f"{sheet.setting('ignore', column)} if these rows are seeds"
    )
    if role_of(sheet.header[column]) is not None or sheet.has_a_row_per_proxy():
        return fix
    if sheet.is_numeric(column):
        return f"{fix}. If the column is a proxy, name it in proxies="
    return f'{fix}. If the column names proxies, call it "proxy" and their values "score"'

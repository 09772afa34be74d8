"""The user's own ground truth and lists of architectures."""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from difflib import get_close_matches
from functools import cache
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, Literal

import numpy as np

from harness.contracts import InputError, Space, Table
from harness.data.sheets import Sheet, key, quote, read_lines, read_sheet, unquote, words

ARCHITECTURE = (
    *("architecture", "architectures", "arch", "archs", "archstr", "archstring"),
    *("architecturestring", "genotype", "genotypes", "genome", "genomes", "encoding", "code"),
    *("cell", "network", "net", "model", "modelname", "name"),
)
"""Keys of the architecture's column, the likeliest first."""
SEED = ("seed", "randomseed", "repeat", "replicate")
LINEAGE = ("lineage",)
GENERATION = ("generation", "gen")
EPOCH = ("epoch", "epochs")
GROUPS = (("space", "searchspace"), ("dataset", "data"), ("task",), ("split",), ("recipe",))
"""Columns whose values must never be pooled."""
SPREADS = {"std", "sd", "stdev", "stddev", "se", "sem", "var", "variance", "ci", "standard"}

Kind = Literal["accuracy", "error", "loss"]
KINDS: dict[Kind, str] = {"loss": "loss", "error": "err(or)?", "accuracy": "acc(uracy)?|top"}


def read_truth(path: Path, space: Space[Any]) -> tuple[Table, list[str]]:
    """Read a table of architectures and accuracies. Also return notes for the report."""
    canonical = _canonicaliser(space)
    sheet = read_sheet(path, _role, lambda text: _parses(canonical, text))
    if has_a_row_per_proxy(sheet):
        raise sheet.error(
            "this is a study's table of scores, whose rows are proxies and not trainings. "
            "Pass it to `correlate`, or save the columns architecture,accuracy on their own"
        )
    column = truth_column(sheet)
    architectures = _architectures(sheet, canonical)
    for keys in GROUPS:
        if (group := sheet.find(*keys)) is not None:
            labels = [label.lower() for label in sheet.text(group)]
            check_constant(sheet, group, [""] * len(labels), "keep the rows of one", labels)
    check_one_epoch(sheet, architectures)
    values, metric = read_metric(sheet, column)
    runs = distinct_runs(sheet, architectures, values)
    if not runs:
        raise sheet.error(f"no row has both an architecture and a value in {sheet.names([column])}")
    families = read_lineage(sheet)
    lineage: dict[str, tuple[int, int]] = {}
    for architecture, family in zip(architectures, families, strict=True):
        if family and architecture in runs:
            lineage.setdefault(architecture, family)
    table = Table(accuracy=runs, lineage=lineage, metric=metric, credit=path.name)
    return table, sheet.notes


def read_architectures(path: Path, space: Space[Any]) -> list[str]:
    """Read one architecture a line: canonical, in the file's order, without duplicates."""
    canonical = _canonicaliser(space)
    lines = {
        number: text
        for number, line in enumerate(read_lines(path), start=1)
        if (text := unquote(re.split(r"(?:^|\s)#", line)[0].strip().strip(",;\t ")))
        and not text.startswith("# ")
    }
    rng = np.random.default_rng(0)
    examples = [space.format(space.sample(rng)) for _ in range(5)]
    examples += islice((text for text in lines.values() if _parses(canonical, text)), 1)

    def is_heading(text: str) -> bool:
        return not _parses(canonical, text) and _is_title(text, examples)

    headings = list(takewhile(is_heading, lines.values()))
    if headings and _is_header(headings[-1]):
        sheet = read_sheet(path, _role, lambda text: _parses(canonical, text))
        found = _architectures(sheet, canonical)
    else:
        found = []
        for number, text in islice(lines.items(), len(headings), None):
            try:
                found.append(canonical(text))
            except InputError as error:
                hint = "" if found else ". If this is a title, start it with #"
                raise InputError(f"{path.name}, line {number}: {error}{hint}") from None
    if not any(found):
        raise InputError(f"{path.name} holds no architecture")
    return list(dict.fromkeys(filter(None, found)))


def has_a_row_per_proxy(sheet: Sheet) -> bool:
    """Whether the table is laid out as a study's own scores.csv."""
    return sheet.find("proxy") is not None and sheet.find("score") is not None


def kind_of(name: str) -> Kind | None:
    """What a column of this name measures, if it is a usual measure of a trained network."""
    parts = words(name)
    if SPREADS.isdisjoint(parts):
        for kind, pattern in KINDS.items():
            if any(re.fullmatch(f"(val|valid|test|train)?({pattern})", part) for part in parts):
                return kind
    return None


def truth_column(sheet: Sheet) -> int:
    """The column named "accuracy", or else the only accuracy, error or loss."""
    found = [column for column, name in enumerate(sheet.header) if kind_of(name)]
    found = [column for column in found if words(sheet.header[column]) == ["accuracy"]] or found
    if not found:
        raise sheet.error(f"no column is an accuracy, error or loss; found {sheet.names()}")
    if len(found) > 1:
        raise sheet.error(
            f"the ground truth could be any of {sheet.names(found)}: "
            'name the one you mean "accuracy", or remove the others'
        )
    return found[0]


def read_metric(sheet: Sheet, column: int, *, negate: bool = False) -> tuple[list[float], str]:
    """Ground truth by row, with higher better and NaN for unknown, and what it measures."""
    name, kind = sheet.header[column], kind_of(sheet.header[column])
    if negate and kind != "error":
        kind = "loss"
    cells = sheet.numbers(column, small=kind in ("accuracy", "error"))
    values = [math.nan if cell is None or math.isinf(cell) else cell for cell in cells]
    unknown = [row for row, value in enumerate(values) if math.isnan(value)]
    sheet.note(f"{quote(name)} is missing", [row for row in unknown if cells[row] is None])
    sheet.note(f"{quote(name)} is not finite", [row for row in unknown if cells[row] is not None])
    if kind is None:
        reading, metric = "as it is, with higher as better", name
    elif kind == "loss":
        values = [-value for value in values]
        reading, metric = "with its sign changed, so that higher is better", f"negative {name}"
    else:
        scale = _percent_scale(sheet, column, values)
        values = [round(value * scale, 12) for value in values]
        reading, metric = (
            f"as an {kind} in {'fractions' if scale > 1 else 'percent'}",
            "accuracy (%)",
        )
        if kind == "error":
            values = [round(100 - value, 12) for value in values]
            reading += ", and turned into 100% minus the error"
    sheet.notes.append(f"{sheet.source}: the ground truth is {quote(name)}, read {reading}.")
    return values, metric


def distinct_runs(
    sheet: Sheet, architectures: Sequence[Any], values: Sequence[float]
) -> dict[Any, list[float]]:
    """Each architecture's trainings. A copied value would make the reference look noiseless."""
    seeds = sheet.labels(*SEED)
    known = [
        row for row, value in enumerate(values) if architectures[row] and not math.isnan(value)
    ]
    runs: dict[Any, dict[Hashable, float]] = {architectures[row]: {} for row in known}
    for row in sorted(known, key=seeds.__getitem__):
        runs[architectures[row]][(seeds[row], values[row]) if seeds[row] else row] = values[row]
    only_copies = all(len(set(run.values())) == 1 for run in runs.values())
    kept = {name: list(run.values())[: 1 if only_copies else None] for name, run in runs.items()}
    if repeated := sum(len(run) > 1 for run in kept.values()):
        sheet.notes.append(
            f"{sheet.source}: repeated rows were read as seeds, "
            f"for {repeated:,} of {len(kept):,} architectures."
        )
    if copies := len(known) - sum(map(len, kept.values())):
        sheet.notes.append(
            f"{sheet.source}: copies of a ground-truth value were not counted as seeds: "
            f"{copies:,} of {len(known):,} rows."
        )
    return kept


def read_lineage(sheet: Sheet) -> list[tuple[int, int] | None]:
    """Each row's lineage, numbered as first seen, and generation. None without a lineage column."""
    if (column := sheet.find(*LINEAGE)) is None:
        return [None] * len(sheet.rows)
    generation = sheet.find(*GENERATION)
    ages = [1.0] * len(sheet.rows) if generation is None else sheet.numbers(generation)
    numbers: dict[str, int] = {}
    families: list[tuple[int, int] | None] = []
    for row, (label, age) in enumerate(zip(sheet.text(column), ages, strict=True)):
        if label and (age is None or not age.is_integer()):
            raise sheet.error("a row with a lineage needs a whole number as its generation", row)
        number = numbers.setdefault(label.lower() or f"\n{row}", len(numbers))
        families.append((number, int(age) if label and age is not None else 1))
    return families if any(sheet.text(column)) else [None] * len(sheet.rows)


def check_one_epoch(sheet: Sheet, architectures: Sequence[Hashable]) -> None:
    """Refuse a learning curve, whose rows would pass for seeds."""
    if (column := sheet.find(*EPOCH)) is not None:
        runs = list(zip(architectures, sheet.labels(*SEED), strict=True))
        check_constant(sheet, column, runs, "keep one row for each training", sheet.text(column))
        if len(set(sheet.text(column)) - {""}) > 1:
            sheet.notes.append(
                f"{sheet.source}: {sheet.names([column])} varies. If it is the length of training, "
                "this report mixes budgets: keep the rows of one."
            )


def check_constant(
    sheet: Sheet, column: int, groups: Sequence[Hashable], fix: str, values: Sequence[object]
) -> None:
    """Refuse rows of one group that disagree in this column. Empty values agree with any."""
    first: dict[Hashable, int] = {}
    for row, (group, value) in enumerate(zip(groups, values, strict=True)):
        if value and values[earlier := first.setdefault(group, row)] != value:
            cells = sheet.text(column)
            raise sheet.error(
                f"{sheet.names([column])} is {quote(cells[row])} here but {quote(cells[earlier])} "
                f"on {sheet.unit} {sheet.rows[earlier][0]}, so they cannot be pooled: {fix}",
                row,
            )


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
    return 1 if high or (declared and kind_of(name) == "error") else 100


def _role(name: str) -> str | None:
    return "architecture" if key(name) in ARCHITECTURE else "truth" if kind_of(name) else None


def _canonicaliser(space: Space[Any]) -> Callable[[str], str]:
    @cache
    def canonical(text: str) -> str:
        try:
            return space.format(space.parse(text))
        except ValueError as error:  # A plug-in may well let int() fail.
            raise InputError(str(error)) from None

    return canonical


def _parses(canonical: Callable[[str], str], text: str) -> bool:
    try:
        canonical(text)
    except InputError:
        return False
    return True


def _architectures(sheet: Sheet, canonical: Callable[[str], str]) -> list[str]:
    """Each row's canonical architecture, or "" where the cell is empty."""
    if (column := sheet.find(*ARCHITECTURE)) is None:
        raise sheet.error(f'no column is named "architecture"; found {sheet.names()}')
    found = []
    for row, text in enumerate(sheet.text(column)):
        try:
            found.append(text and canonical(text))
        except InputError as error:
            raise sheet.error(str(error), row) from None
    sheet.note("the architecture is missing", [row for row, text in enumerate(found) if not text])
    return found


def _is_header(text: str) -> bool:
    """Whether a line names several columns, one of them the architecture's."""
    names = re.split("[,;\t]", text)
    return len(names) > 1 and any(key(name) in ARCHITECTURE for name in names)


def _is_title(text: str, examples: Sequence[str]) -> bool:
    """Whether a line is prose that has next to nothing in common with the space's notation."""
    if key(text) in ARCHITECTURE and not re.search(r"[(\[=]", text):
        return True
    if len(text) > 1000 or text.count("(") != text.count(")") or re.search(r"[~{>|]|\[[^%]", text):
        return False

    def shapes(line: str) -> list[str]:
        return re.findall(r"\w+", re.sub(r"\d", "0", line.lower()))

    vocabulary = sorted({shape for example in examples for shape in shapes(example)})
    undated = re.sub(r"\b20\d\d-\d\d-\d\d\b|\b\d\d?[./]\d\d?[./]20\d\d\b", "", text)
    shared = sum(bool(get_close_matches(shape, vocabulary, 1, 0.75)) for shape in shapes(undated))
    length = max(len(shapes(example)) for example in examples)
    prose = [word for word in re.split(r"[\W_]", text) if word.isalpha() and len(word) > 2]
    # Where an architecture is a single name, a word or two could be a mistyped one.
    is_name = length == 1 and any(map(str.isalpha, "".join(examples)))
    return len(prose) > (2 if is_name else 0) and shared < min(3, length / 2)

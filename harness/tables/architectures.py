"""The user's own ground truth and lists of architectures."""

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, partial
from itertools import islice, takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from harness import registry
from harness.contracts import InputError, Space, Table
from harness.settings.models import MAX_ARCHITECTURES
from harness.support.console import log
from harness.support.text import listed, shorten
from harness.tables import repeats
from harness.tables.cells import BLANKS, unquote
from harness.tables.formats import MAX_TITLE_LINES, READERS, UNREAD_FORMATS, read_lines, read_sheet
from harness.tables.names import ARCHITECTURE, SEED, key, measure_of
from harness.tables.rows import drop_summaries, drop_unfinished, spell_failures, state_columns
from harness.tables.sheet import Sheet
from harness.tables.truth import read_metric, truth_of_trainings

MAX_CHARACTERS = 5_000_000
"""A syntax tree takes some hundred times the memory of its text."""
NAMES_SHOWN = 10

_ONLY_IN_SOURCE = re.compile(
    r"from [\w.]+ import |import [\w.]+( as \w+)?\s*$|\w+ *=.*namedtuple\("
)


@dataclass(frozen=True)
class Value:
    """A value in the source, and what the space makes of it."""

    name: str
    line: int
    text: str
    form: str
    """The function that it calls, or else its syntax and the types of the constants in it."""
    error: InputError | None


def is_python(path: Path, lines: Sequence[str]) -> bool:
    """Whether a file is source code, by its name or by a line that no list would have."""
    return path.suffix.lower() == ".py" or any(map(_ONLY_IN_SOURCE.match, lines))


def listed_in_python(
    path: Path, lines: Sequence[str], canonical: Callable[[str], str]
) -> list[str]:
    """The canonical text of each architecture. A printed line names the values that are none."""
    try:
        values = [
            value
            for name, node in _assignments(_parse(path, "\n".join(lines)))
            for value in _values(name, node, canonical)
        ]
    except (RecursionError, MemoryError):
        raise InputError(f"{path.name} is nested too deeply to be read") from None
    read = [value for value in values if not value.error]
    if values and not read:
        raise _refusal(path, max(values, key=lambda value: len(value.text)))
    forms = {value.form for value in read}
    passed_over: dict[str, list[Value]] = {}
    for value in (value for value in values if value.error):
        if value.form not in forms:
            reason = "not in the space's notation"
        elif space := _space_that_reads(value.text):
            reason = f"for spaces={space}"
        else:  # It is written like the architectures, so it is probably a mistyped one.
            raise _refusal(path, value)
        passed_over.setdefault(reason, []).append(value)
    if passed_over:
        groups = "; ".join(f"{_names(group)} ({reason})" for reason, group in passed_over.items())
        log(f"{path.name}: read {_names(read)}. Passed over {groups}.")
    return [canonical(value.text) for value in read]


def _parse(path: Path, source: str) -> ast.Module:
    if len(source) > MAX_CHARACTERS:
        raise InputError(
            f"{path.name} is larger than the limit of {MAX_CHARACTERS // 10**6} MB for Python "
            "source. Write one architecture a line in a text file"
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise InputError(f"{path.name}, line {error.lineno}: not Python: {error.msg}") from None


def _assignments(parent: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Each named value outside functions, and each unnamed one but for docstrings."""
    for node in ast.iter_child_nodes(parent):
        match node:
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield ast.unparse(target), value
            case ast.AugAssign(target, _, value):
                yield ast.unparse(target), value
            case ast.Expr(value) if not isinstance(value, ast.Constant):
                yield f"line {value.lineno}", value
            case ast.ClassDef() | ast.If() | ast.Try():
                yield from _assignments(node)


def _values(name: str, node: ast.expr, canonical: Callable[[str], str]) -> list[Value]:
    """The value itself or, for a collection of architectures, its items."""
    match node:
        case ast.Name():  # a second name for a value
            return []
        case ast.Constant(str(text)):
            form = "str"
        case ast.Call(function):
            text, form = ast.unparse(node), ast.unparse(function)
        case _:
            leaves = (leaf for leaf in ast.walk(node) if isinstance(leaf, ast.Constant))
            types = sorted({type(leaf.value).__name__ for leaf in leaves})
            text, form = ast.unparse(node), " ".join([type(node).__name__, *types])
    try:
        canonical(text)
    except InputError as error:
        items = [value for item in _items(node) for value in _values(name, item, canonical)]
        is_plain = all(isinstance(item, ast.Constant) for item in _items(node))
        if not is_plain or any(not item.error for item in items):
            return items
        return [Value(name, node.lineno, text, form, error)]
    return [Value(name, node.lineno, text, form, None)]


def _items(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.Dict(_, items):
            return items
    return []


def _space_that_reads(text: str) -> str | None:
    spaces = registry.spaces()
    for name in spaces.targets:
        with suppress(Exception):  # another space's plug-in may fail in any way
            spaces.load(name)().parse(text)
            return name
    return None


def _refusal(path: Path, value: Value) -> InputError:
    return InputError(f"{path.name}, line {value.line}: {value.error}")


def _names(values: Sequence[Value]) -> str:
    return listed(dict.fromkeys(shorten(value.name, 40) for value in values), NAMES_SHOWN)


Canonical = Callable[[str], str]
"""An architecture's one spelling. It raises `InputError` for text that is no architecture."""

STRING_SUFFIX = re.compile("str(ing)?$")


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
    canonical = _canonicaliser(space)
    sheet = read_sheet(path, _role, partial(_parses, canonical))
    if sheet.has_a_row_per_proxy():
        raise sheet.error(
            "this is a study's table of scores, whose rows are proxies and not trainings. "
            "Pass it to `correlate`, or save the columns architecture,accuracy on their own"
        )
    column = truth_of_trainings(sheet)
    if with_failures:
        spell_failures(sheet, column)
    drop_unfinished(sheet)
    architecture_column = _architecture_column(sheet, canonical)
    architectures = _keep_architectures(sheet, architecture_column, canonical)
    for group in repeats.group_columns(sheet):
        labels = [label.lower() or None for label in sheet.text(group)]
        repeats.check_constant(sheet, group, [""] * len(labels), "keep the rows of one", labels)
    results = {column, architecture_column, *state_columns(sheet)}
    repeats.check_repeats_are_seeds(sheet, architectures, results)
    return sheet, column, architectures


def read_architectures(path: Path, space: Space[Any]) -> list[str]:
    """Read a list, a table or Python source: canonical, in the file's order, without duplicates."""
    canonical = _canonicaliser(space)
    if path.suffix.lower() in READERS:
        found = _listed_in_table(path, canonical)
    elif is_python(path, source := read_lines(path)):
        found = listed_in_python(path, source, canonical)
        _check_length(path, len(found))
    else:
        lines = _entries(source, canonical)
        titles = _titles(list(islice(lines.values(), MAX_TITLE_LINES + 1)), space, canonical)
        _check_length(path, len(lines) - len(titles))
        if titles and _is_header(titles[-1]):
            found = _listed_in_table(path, canonical)
        else:
            found = _listed_in_lines(path, islice(lines.items(), len(titles), None), canonical)
    if not found:
        raise InputError(f"{path.name} holds no architecture")
    return list(dict.fromkeys(found))


def _check_length(path: Path, length: int) -> None:
    if length > MAX_ARCHITECTURES:
        raise InputError(
            f"{path.name} lists {length:,} architectures, and a study takes at most "
            f"{MAX_ARCHITECTURES:,}. Split the list"
        )


def _entries(lines: Sequence[str], canonical: Canonical) -> dict[int, str]:
    """The entries that hold more than a comment, by the numbers of their first lines."""
    uncommented = (re.split(r"(?:^|\s)#", line)[0].strip() for line in lines)
    entries = {number: _bare(text) for number, text in _joined_in_brackets(uncommented, canonical)}
    return {
        number: text
        for number, text in entries.items()
        if text and not text.startswith(("# ", "```"))
    }


def _bare(text: str) -> str:
    return unquote(text.strip(",;\t "))


def _joined_in_brackets(lines: Iterable[str], canonical: Canonical) -> Iterator[tuple[int, str]]:
    """Numbered lines. As in Python, one that leaves a bracket open goes on until it closes."""
    pending: dict[int, str] = {}
    depth = 0
    for number, line in enumerate(lines, start=1):
        opened = sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
        if not pending and (opened <= 0 or _parses(canonical, _bare(line))):
            yield number, line
            continue
        pending[number] = line
        depth += opened
        if depth <= 0:
            yield min(pending), " ".join(pending.values())
            pending, depth = {}, 0
    yield from pending.items()


def _titles(lines: Sequence[str], space: Space[Any], canonical: Canonical) -> list[str]:
    """The lines of prose above the first architecture."""
    rng = np.random.default_rng(0)
    examples = [space.format(space.sample(rng)) for _ in range(5)]
    examples += islice((text for text in lines if _parses(canonical, text)), 1)

    def is_title(text: str) -> bool:
        return not _parses(canonical, text) and (_is_header(text) or _is_prose(text, examples))

    return list(takewhile(is_title, lines))


def _listed_in_lines(
    path: Path, lines: Iterable[tuple[int, str]], canonical: Canonical
) -> list[str]:
    found: list[str] = []
    for number, text in lines:
        try:
            found.append(canonical(text))
        except InputError as error:
            hint = "" if found else ". If this is a title, start it with #"
            raise InputError(f"{path.name}, line {number}: {error}{hint}") from None
    return found


def _listed_in_table(path: Path, canonical: Canonical) -> list[str]:
    sheet = read_sheet(path, _role, partial(_parses, canonical))
    _check_length(path, len(sheet.rows))
    return _keep_architectures(sheet, _architecture_column(sheet, canonical), canonical)


def _role(name: str) -> str | None:
    if _names_architecture(name):
        return "architecture"
    return "truth" if measure_of(name) else None


def _names_architecture(name: str) -> bool:
    return STRING_SUFFIX.sub("", key(name)) in ARCHITECTURE


def _architecture_columns(sheet: Sheet) -> list[int]:
    """The columns that may hold the architecture, the likeliest first."""

    def rank(column: int) -> tuple[bool, int]:
        # Beside `net`, whose numbers each tool reads in its own way, `net_str` spells it out.
        name, suffixes = STRING_SUFFIX.subn("", key(sheet.header[column]))
        return not suffixes, ARCHITECTURE.index(name)

    return sorted(
        (column for column, name in enumerate(sheet.header) if _names_architecture(name)), key=rank
    )


def _architecture_column(sheet: Sheet, canonical: Canonical) -> int:
    """The likeliest column that is in the space's notation, or else the likeliest."""
    columns = _architecture_columns(sheet)
    if not columns:
        raise sheet.error(f'no column is named "architecture"; found {sheet.names()}')
    usual = sheet.find(*ARCHITECTURE)
    if len(columns) == 1:
        return columns[0]
    for column in columns:
        if any(_parses(canonical, text) for text in islice(filter(None, sheet.text(column)), 20)):
            if column != usual:
                sheet.notes.append(
                    f"{sheet.source}: the architectures are read from {sheet.names([column])}."
                )
            return column
    return columns[0]


def _canonicaliser(space: Space[Any]) -> Canonical:
    @cache
    def canonical(text: str) -> str:
        try:
            return space.format(space.parse(text))
        except ValueError as error:  # A plug-in may well let int() fail.
            raise InputError(str(error)) from None

    return canonical


def _parses(canonical: Canonical, text: str) -> bool:
    try:
        canonical(text)
    except InputError:
        return False
    return True


def _keep_architectures(sheet: Sheet, column: int, canonical: Canonical) -> list[str]:
    """Leave out the rows that name no architecture, and give the others' canonical text."""
    drop_summaries(sheet, column, is_architecture=partial(_parses, canonical))
    unnamed = [row for row, text in enumerate(sheet.text(column)) if not text]
    sheet.leave_out("the architecture is missing", unnamed)
    found = []
    for row, text in enumerate(sheet.text(column)):
        try:
            found.append(canonical(text))
        except InputError as error:
            raise sheet.error(str(error), row) from None
    return found


def _is_header(text: str) -> bool:
    """Whether a line names several columns, one of them the architecture's."""
    names = re.split("[,;\t]", text)
    return len(names) > 1 and any(map(_names_architecture, names))


def _is_prose(text: str, examples: Sequence[str]) -> bool:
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
    fewest_words = 3 if is_name else 1
    return len(prose) >= fewest_words and shared < min(3, length / 2)

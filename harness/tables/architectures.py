"""Architectures in the user's files: a list, a column of a table, or Python source.

Source, such as DARTS's genotypes.py, is parsed and never run.
"""

import ast
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, partial
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from harness import registry
from harness.adapters.trial_space import TrialSpace
from harness.contracts import InputError, Space
from harness.settings.models import MAX_ARCHITECTURES
from harness.support.console import log
from harness.support.text import listed, shorten
from harness.tables.cells import unquote
from harness.tables.formats import (
    MAX_TITLE_LINES,
    READERS,
    open_brackets,
    read_lines,
    read_sheet,
)
from harness.tables.names import ARCHITECTURE, PARAMETER, key, measure_of
from harness.tables.rows import drop_summaries
from harness.tables.sheet import Sheet

Canonical = Callable[[str], str]
"""An architecture's one spelling. It raises `InputError` for text that is no architecture."""

STRING_SUFFIX = re.compile("str(ing)?$")
MAX_CHARACTERS = 5_000_000
"""A syntax tree takes some hundred times the memory of its text."""
NAMES_SHOWN = 10

_ONLY_IN_SOURCE = re.compile(
    r"from [\w.]+ import |import [\w.]+( as \w+)?\s*$|\w+ *=.*namedtuple\("
)


def read_architectures(path: Path, space: Space[Any]) -> list[str]:
    """Read a list, a table or Python source: canonical, in the file's order, without duplicates."""
    canonical = canonicaliser(space)
    if path.suffix.lower() in READERS:
        found = _listed_in_table(path, canonical)
    elif _is_python(path, source := read_lines(path)):
        found = _listed_in_python(path, source, canonical)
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
        opened = open_brackets(line)
        if not pending and (opened <= 0 or parses(canonical, _bare(line))):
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
    examples += islice((text for text in lines if parses(canonical, text)), 1)

    def is_title(text: str) -> bool:
        return not parses(canonical, text) and (_is_header(text) or _is_prose(text, examples))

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
    sheet = read_table(path, canonical)
    _check_length(path, len(sheet.rows))
    return keep_architectures(sheet, architecture_column(sheet, canonical), canonical)


def read_table(path: Path, canonical: Canonical) -> Sheet:
    """A table that has a column of a space's architectures."""
    return read_sheet(path, _role, partial(parses, canonical))


def _role(name: str) -> str | None:
    if names_architecture(name):
        return "architecture"
    if name.startswith(PARAMETER):
        return "parameter"
    return "truth" if measure_of(name) else None


def names_architecture(name: str) -> bool:
    """Whether a column of this name may hold architectures."""
    return STRING_SUFFIX.sub("", key(name)) in ARCHITECTURE


def architecture_column(sheet: Sheet, canonical: Canonical) -> int:
    """The likeliest column that is in the space's notation, or else the likeliest."""

    def rank(column: int) -> tuple[bool, int]:
        # Beside `net`, whose numbers each tool reads in its own way, `net_str` spells it out.
        name, suffixes = STRING_SUFFIX.subn("", key(sheet.header[column]))
        return not suffixes, ARCHITECTURE.index(name)

    columns = sorted(sheet.where(names_architecture), key=rank)
    if not columns:
        raise sheet.error(f'no column is named "architecture"; found {sheet.names()}')
    usual = sheet.find(*ARCHITECTURE)
    for column in columns if len(columns) > 1 else ():
        if any(parses(canonical, text) for text in islice(filter(None, sheet.text(column)), 20)):
            if column != usual:
                sheet.note(f"the architectures are read from {sheet.names([column])}")
            return column
    return columns[0]


def canonicaliser(space: Space[Any], spare: set[str] | None = None) -> Canonical:
    """The space's spelling of any text, worked out once for each.

    With `spare`, a trial may have parameters that its network doesn't ask for. They go in there.
    """

    @cache
    def canonical(text: str) -> str:
        try:
            if spare is not None and isinstance(space, TrialSpace):
                genome, unused = space.split(text)
                spare.update(name for name, value in unused.items() if value != "None")
                return space.format(genome)
            return space.format(space.parse(text))
        except ValueError as error:  # A plug-in may well let int() fail.
            raise InputError(str(error)) from None

    return canonical


def parses(canonical: Canonical, text: str) -> bool:
    """Whether the text is an architecture."""
    try:
        canonical(text)
    except InputError:
        return False
    return True


def keep_architectures(sheet: Sheet, column: int, canonical: Canonical) -> list[str]:
    """Leave out the rows that name no architecture, and give the others' canonical text."""
    drop_summaries(sheet, column, is_architecture=partial(parses, canonical))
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
    return len(names) > 1 and any(map(names_architecture, names))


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


@dataclass(frozen=True)
class SourceValue:
    """A value in the source, and what the space makes of it."""

    name: str
    line: int
    text: str
    form: str
    """The function that it calls, or else its syntax and the types of the constants in it."""
    error: InputError | None


def _is_python(path: Path, lines: Sequence[str]) -> bool:
    """Whether a file is source code, by its name or by a line that no list would have."""
    return path.suffix.lower() == ".py" or any(map(_ONLY_IN_SOURCE.match, lines))


def _listed_in_python(path: Path, lines: Sequence[str], canonical: Canonical) -> list[str]:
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
    passed_over: dict[str, list[SourceValue]] = {}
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


def _values(name: str, node: ast.expr, canonical: Canonical) -> list[SourceValue]:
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
        return [SourceValue(name, node.lineno, text, form, error)]
    return [SourceValue(name, node.lineno, text, form, None)]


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


def _refusal(path: Path, value: SourceValue) -> InputError:
    return InputError(f"{path.name}, line {value.line}: {value.error}")


def _names(values: Sequence[SourceValue]) -> str:
    return listed(dict.fromkeys(shorten(value.name, 40) for value in values), NAMES_SHOWN)

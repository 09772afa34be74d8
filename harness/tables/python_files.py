"""The architectures in Python source, such as DARTS's genotypes.py. It is parsed, and never run."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import registry
from harness.contracts import InputError
from harness.support.console import log
from harness.support.text import listed, shorten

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

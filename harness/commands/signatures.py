"""Each command's keys as keywords that editors complete and `help()` describes.

Editors read files and run nothing, so `python -m harness.commands.signatures` writes the same
signatures into `harness/__init__.pyi`.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from inspect import Parameter
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from harness.commands.index import COMMANDS
from harness.settings.sources import DICTIONARY_KEYS
from harness.settings.values import alternatives

STUB = Path(__file__).parent.parent / "__init__.pyi"
STUB_HEADER = """\
# Written by `python -m harness.commands.signatures`, from each command's keys. Don't edit it.
# fmt: off
# ruff: noqa
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from pandas import DataFrame
"""
WIDTH = 96
TYPES: dict[type, str] = {bool: "bool", int: "int", str: "str", NoneType: "None"}
TYPES |= {float: "float | str", Path: "str | Path"}  # as in budget="10min"


class _Source(str):
    """An annotation that is shown as it is written."""

    __slots__ = ()
    __repr__ = str.__str__


def described(name: str) -> Callable[..., Any]:
    """A command's function, with its keys in its signature and its docstring."""
    command = COMMANDS[name]
    function = command.function()
    if not hasattr(function, "__signature__"):
        signature, fields = inspect.signature(function, eval_str=True), dict(command.fields())
        *first, others = signature.parameters.values()
        keys = (_keyword(*each) for each in fields.items() if each[0] not in signature.parameters)
        vars(function)["__signature__"] = signature.replace(parameters=[*first, *keys, others])
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Args:", *_lines(fields)])
    return function


def _keyword(key: str, field: FieldInfo) -> Parameter:
    default = Parameter.empty if field.is_required() else field.default
    return Parameter(
        key,
        Parameter.KEYWORD_ONLY,
        default=default.as_posix() if isinstance(default, Path) else default,
        annotation=_Source("Any" if key in DICTIONARY_KEYS else _type(key, field.annotation)),
    )


def _type(key: str, annotation: Any) -> str:
    names = ["Path"] if key == "architectures" else []
    for kind in alternatives(annotation):
        if get_origin(kind) is Literal:
            names.append(f"Literal{list(get_args(kind))}")
        elif get_origin(kind) is Callable:
            names.append("Callable[..., Any]")
        elif get_origin(kind) in (tuple, list):
            names += ["Sequence[Any]", "float", "str"]
        elif get_origin(kind) is dict:
            return "dict[str, str]"
        elif isinstance(kind, type) and kind in TYPES:
            names += TYPES[kind].split(" | ")
    return " | ".join(dict.fromkeys(names)) or "Any"


def _lines(fields: Mapping[str, FieldInfo]) -> Iterator[str]:
    for key, field in fields.items():
        line = f"    {key}: {field.description}"
        yield textwrap.fill(line, WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)


def stub() -> str:
    """The text of `harness/__init__.pyi`."""
    package = import_module("harness")
    names, homes = package.__all__, package._HOMES
    imports = [f"from {home} import {name} as {name}" for name, home in homes.items()]
    definitions = []
    for name in (name for name in names if name not in homes):
        function = described(name)
        signature = inspect.signature(function)
        result = signature.return_annotation
        if result.__module__.startswith("harness.") and result.__name__ not in homes:
            imports.append(f"from {result.__module__} import {result.__name__}")
        text = re.sub(r"\b(harness|pandas|pathlib|typing)\.(\w+\.)*", "", str(signature))
        # Lines break only after a comma.
        unbreakable = re.sub("(?<!,) ", "\0", f"def {name}{text}:")
        head = textwrap.fill(unbreakable, WIDTH, subsequent_indent=" " * 8, break_on_hyphens=False)
        head = head.replace("\0", " ")
        body = textwrap.indent(f'r"""{function.__doc__}\n"""', " " * 4)
        definitions.append(f"{head}\n{body}\n")
    return "\n".join([STUB_HEADER, *sorted(set(imports)), f"\n__all__ = {names}\n", *definitions])


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")

"""Checking values, as typed on a command line or written in a file, against a model."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from harness.contracts import InputError
from harness.support.text import suggestion

M = TypeVar("M", bound=BaseModel)


def validate(model: type[M], values: Mapping[str, Any], prefix: str = "") -> M:
    """Build the model, or raise one `InputError` that names the key as `prefix + key`."""
    fields = model.model_fields
    check_keys(model, values, prefix)
    try:
        return model(**{key: _read(value, fields[key].annotation) for key, value in values.items()})
    except ValidationError as error:
        problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        raise InputError(f"{prefix.rstrip('.') or 'settings'}: {message}")
    key = str(problem["loc"][0])
    if key not in values:
        raise InputError(f"{prefix}{key}: {message}")
    if problem["type"] == "literal_error":
        message = suggestion(str(problem["input"]), _choices(fields[key].annotation))
    raise InputError(f"{prefix}{key}={format_value(values[key])} is not valid. {message}")


def check_keys(model: type[BaseModel], keys: Iterable[str], prefix: str = "") -> None:
    """Refuse a key that the model lacks, and suggest the nearest."""
    for key in keys:
        if key not in model.model_fields:
            hint = suggestion(prefix + key, [prefix + name for name in model.model_fields])
            raise InputError(f"unknown key {prefix + key!r}. {hint}")


def revise(settings: M, **changes: Any) -> M:
    """A changed copy. Unlike `model_copy`, it is checked."""
    return validate(type(settings), {**dict(settings), **changes})


def format_value(value: Any) -> str:
    """A value as it is typed after `key=`."""
    if isinstance(value, list | tuple) or value == {}:
        return ",".join(map(format_value, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def format_keys(settings: Mapping[str, Any]) -> str:
    """Settings as they are typed on a command line."""
    return " ".join(f"{key}={format_value(value)}" for key, value in settings.items())


def format_command(start: str, keys: Mapping[str, Any], file: str | PurePath = "") -> str:
    """A command line, such as `python -m harness run` with a study file and keys."""
    pairs = [f"{key}={format_value(value)}" for key, value in keys.items()]
    return f"{start} {shlex.join([str(file), *pairs] if file else pairs)}"


def _read(value: Any, annotation: Any) -> Any:
    kinds = list(alternatives(annotation))
    if isinstance(value, PurePath):
        value = str(value)
    if isinstance(value, str):
        value = value.strip()
        if value.lower() == "none" and type(None) in kinds:
            return None
        if value.lower() in _choices(annotation):
            return value.lower()
    if any(get_origin(kind) in (tuple, list) for kind in kinds):
        if isinstance(value, str):
            return [item.strip() for item in value.split(",") if item.strip()]
        if isinstance(value, int | float):
            return [value]
    return value


def alternatives(annotation: Any) -> Iterator[Any]:
    """The annotation, and each member of any union in it."""
    yield annotation
    if get_origin(annotation) not in (Literal, tuple, list):
        for argument in get_args(annotation):
            yield from alternatives(argument)


def _choices(annotation: Any) -> list[str]:
    literals = (kind for kind in alternatives(annotation) if get_origin(kind) is Literal)
    return [str(choice) for literal in literals for choice in get_args(literal)]

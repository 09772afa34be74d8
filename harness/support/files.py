"""Files that are written whole or not at all, and read only at a version that is known."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from harness.contracts import InputError

M = TypeVar("M", bound=BaseModel)

Stamps = dict[str, tuple[int, ...]]
"""By path, what changes whenever a file is replaced or written to."""
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]

MAX_BYTES = 200_000_000


def write_whole(path: Path, contents: bytes) -> None:
    """Replace the file only once its new contents are on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
    finally:
        if partial.exists():
            partial.unlink()


def save_json(model: BaseModel, path: Path) -> None:
    """Write a model's fields."""
    write_whole(path, f"{model.model_dump_json(indent=1)}\n".encode())


def load_json(model: type[M], path: Path, kind: str, upgrade: Upgrade | None = None) -> M:
    """Read a file at its model's `format`. One at an earlier format goes through `upgrade`."""
    newest = max(get_args(model.model_fields["format"].annotation))
    contents = read_versioned(path, kind, json.loads, newest)
    try:
        is_old = contents.get("format", newest) < newest
        return model.model_validate(upgrade(contents) if upgrade and is_old else contents)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = f"{'.'.join(map(str, problem['loc']))} {problem['msg']}"
    except (KeyError, TypeError, AttributeError) as error:  # from an upgrade
        cause = repr(error)
    raise InputError(f"{path} is damaged, or is not {kind}: {cause}")


def read_versioned(
    path: Path, kind: str, parse: Callable[[str], Any], newest: int
) -> dict[str, Any]:
    """The contents of a file, unless its `format` is from a newer release."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6} MB")
        contents = parse(path.read_text(encoding="utf-8-sig"))
        if not isinstance(contents, dict):
            raise ValueError("it holds no keys")
    except OSError as error:
        raise InputError(f"can't read {path} as {kind}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not {kind} in UTF-8: {error}") from None
    if (version := contents.get("format", newest)) not in range(1, newest + 1):
        raise InputError(f"{path} has format {version}, which needs a newer release")
    return contents


def relative(path: Path, folder: Path) -> str:
    """The way from a folder to a file, which still leads there after both have moved."""
    path, folder = path.resolve(), folder.resolve()
    return os.path.relpath(path, folder) if path.drive == folder.drive else str(path)


def stamps(paths: Iterable[str]) -> Stamps:
    """The stamps of these files. A folder's changes when it gains or loses an entry."""
    return {path: _stamp(path) for path in paths}


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116, as pathlib takes several times as long
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

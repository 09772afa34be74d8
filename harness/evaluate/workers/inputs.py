"""Noticing the files and environment variables that a user's proxy reads.

Only running it shows which they are, so they are stored with its result, and not in its key.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from importlib.util import source_from_cache
from pathlib import Path
from traceback import walk_stack
from typing import Any

from harness.evaluate.tasks import Task
from harness.plan.code.describer import digest_of
from harness.plan.code.modules import file_hash, is_installed, is_users
from harness.support.context import holding

VARIABLE = "$"
"""Starts the name of an environment variable among the inputs."""
NO_INPUTS = ("/proc/", "/sys/", "/dev/")
EVENTS = ("open", "os.listdir", "os.scandir")
GO_BETWEENS = ("os", "collections.abc", "glob", "pathlib", "pathlib._local", "pathlib._abc")
NOT_THE_USER = ("harness.", "importlib.", "_frozen_importlib")

_reads: ContextVar[dict[str, bool] | None] = ContextVar("reads", default=None)
"""What has been opened, and whether only to be read."""
_read_here: dict[tuple[str, str], dict[str, str]] = {}


def read_here(task: Task) -> dict[str, str]:
    """What its proxy has read in this process, and may have kept for later evaluations."""
    return _read_here.setdefault((task.proxy_code, repr(task.proxy)), {}) if task.proxy_code else {}


@contextmanager
def recording(inputs: dict[str, str]) -> Iterator[None]:
    """Add what the `with` block reads to `inputs`, each with a hash of its contents."""
    _watch_files()
    _watch_environment()
    opened: dict[str, bool] = {}
    start = time.time()
    try:
        with holding(_reads, opened):
            yield
    finally:
        read = (name for name, only_read in opened.items() if only_read)
        inputs |= {name: _state(name) for name in read if not _is_written_since(name, start)}


def _is_written_since(name: str, start: float) -> bool:
    """As a training's own checkpoint is, which `torch.save` writes without Python's `open`."""
    return Path(name).exists() and start < Path(name).stat().st_mtime <= time.time()


def unrecorded(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with what it reads left out of the inputs."""

    def call(**keywords: Any) -> Any:
        with holding(_reads, None):
            return function(**keywords)

    return call


def note_import(name: str) -> None:
    """Count a module that was imported by a computed name."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if file and _reads.get() is not None and is_users(name):
        _note(file)


def changed(inputs: Mapping[str, str]) -> list[str]:
    """Those that no longer have these contents."""
    return [name for name, digest in inputs.items() if _state(name) != digest]


def as_set_here(inputs: Mapping[str, str]) -> dict[str, str]:
    """With this process's values of the variables. A worker and a training set some themselves."""
    return {name: _state(name) if name.startswith(VARIABLE) else inputs[name] for name in inputs}


def _note(name: str, only_read: bool = True) -> None:
    if (opened := _reads.get()) is not None:
        opened[name] = opened.get(name, True) and only_read


@cache
def _watch_environment() -> None:
    """Once and for good: Python 3.13 ignores a special method that is set a thousand times."""
    kind: Any = type(os.environ)
    lookup = kind.__getitem__

    def noting(environment: Any, name: str) -> Any:
        if _reads.get() is not None and environment is os.environ and _is_called_by_the_user():
            _note(VARIABLE + name)
        return lookup(environment, name)

    kind.__getitem__ = noting


@cache
def _watch_files() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in EVENTS or _reads.get() is None or isinstance(arguments[0], int):
            return
        name = os.fsdecode(arguments[0] or ".")
        if event == "open":
            _note_file(name, only_read=not arguments[2] & (os.O_WRONLY | os.O_RDWR))
        elif _is_called_by_the_user():
            _note(name)

    sys.addaudithook(hook)  # which can't be removed


def _note_file(name: str, only_read: bool) -> None:
    with suppress(ValueError):
        name = source_from_cache(name)
    if name.startswith(NO_INPUTS) or is_installed(name) or "__pycache__" in name:
        return
    if not (name.endswith(".py") and _is_imported_or_quoted()):
        _note(name, only_read)


def _is_imported_or_quoted() -> bool:
    """Whether code is being read for an import, which a key covers, or for a message."""
    callers = (frame.f_code.co_name for frame, _ in walk_stack(sys._getframe()))
    return any(name in ("_find_and_load", "updatecache") for name in callers)


def _is_called_by_the_user() -> bool:
    """Libraries read many variables, such as PATH, and list folders, which changes no score."""
    frame: Any = sys._getframe(2)
    while frame.f_globals.get("__name__") in GO_BETWEENS:
        frame = frame.f_back
    name, file = (frame.f_globals.get(key) or "" for key in ("__name__", "__file__"))
    return not (name.startswith(NOT_THE_USER) or is_installed(file))


def _state(name: str) -> str:
    if name.startswith(VARIABLE):
        return digest_of(os.environ.get(name.removeprefix(VARIABLE)))  # it may be a secret
    try:
        if (path := Path(name)).is_dir():
            return digest_of(sorted(each.name for each in path.iterdir()))
        status = path.stat()
    except OSError:
        return ""
    return _file_hash(name, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(4096)
def _file_hash(name: str, *unchanged_while: int) -> str:
    return file_hash(name)

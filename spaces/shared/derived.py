"""Contents that are slow to compute and always the same, kept in the user's cache folder."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def location() -> Path:
    """Apart from `HARNESS_DATA`, which may be shared or read-only."""
    import pooch

    return Path(pooch.os_cache("proxy-harness")).expanduser() / "derived"


def cached(name: str, sha256: str, compute: Callable[[], bytes]) -> bytes:
    """The contents with this hash, which is also their version.

    A missing or damaged file is computed again. If it can't be saved, that happens each time.
    """
    path = location() / f"{name}-{sha256[:12]}.zlib"
    with suppress(OSError, zlib.error):
        contents = zlib.decompress(path.read_bytes())
        if hashlib.sha256(contents).hexdigest() == sha256:
            return contents
    contents = compute()
    if (found := hashlib.sha256(contents).hexdigest()) != sha256:
        raise RuntimeError(f"{name} was computed with the hash {found}, and not {sha256}")
    with suppress(OSError):
        _write_whole(path, zlib.compress(contents, level=1))
    return contents


def with_progress(items: Sequence[T], description: str) -> Iterable[T]:
    """The items, with a bar on a terminal, and otherwise with one line for the log."""
    console = Console(stderr=True)
    if console.is_terminal:
        return track(items, description, console=console, transient=True)
    console.print(f"{description}.", markup=False, highlight=False, soft_wrap=True)
    return items


def _write_whole(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

"""Telling the user's modules from libraries, and reading both."""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from harness import registry

ROOT = Path(registry.__file__).parent.parent
PLUG_IN_PACKAGES = ("proxies", "spaces")
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


class Source(NamedTuple):
    """A module's file and its contents. Both are empty for a folder without `__init__.py`."""

    path: str
    text: bytes


Sources = dict[str, Source]


def is_users(name: str) -> bool:
    """Whether a module belongs neither to Python, an installed library nor the harness."""
    package = name.partition(".")[0]
    if package in PLUG_IN_PACKAGES:
        return name not in built_in_files()
    if package in ("harness", "__main__"):
        return False
    return any(not (is_installed(place) or _releases(place)) for place in _places(package))


def is_installed(path: str | Path) -> bool:
    """Whether the file is where Python keeps libraries."""
    text = str(path)  # which is quicker for the thousands of loaded modules
    return "site-packages" in text or "dist-packages" in text or text.startswith(STANDARD_LIBRARY)


def library_version(name: str) -> str:
    """Text that changes when a library's module is upgraded. Python's and our own have none."""
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names or package in ("harness", *PLUG_IN_PACKAGES):
        return ""
    places = _places(package)
    releases = [release for place in places for release in _releases(place)]
    if places and not releases:  # as for sklearn, whose distribution has another name
        releases = [metadata.version(each) for each in _distributions().get(package, ())]
    files = [getattr(sys.modules.get(name), "__file__", None)] if name != package else places
    paths = (Path(file, "__init__.py") if Path(file).is_dir() else file for file in files if file)
    return " ".join([*releases, *map(file_hash, paths)])


def file_hash(path: str | Path) -> str:
    """A hash of the file's contents, or nothing if it can't be read."""
    with suppress(OSError), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return ""


def loaded_sources() -> Sources:
    """The files of those of the user's modules that Python has imported."""
    sources = {}
    for name, module in sys.modules.copy().items():
        spec = getattr(module, "__spec__", None)
        if (
            spec is None
            or spec.name != name
            or is_installed(spec.origin or "")
            or not is_users(name)
        ):
            continue
        if spec.has_location and spec.origin.endswith(".py"):
            with suppress(OSError):
                sources[name] = Source(spec.origin, Path(spec.origin).read_bytes())
        elif spec.submodule_search_locations is not None:
            sources[name] = Source("", b"")
    return sources


@cache
def built_in_files() -> dict[str, Path]:
    """What the built-in plug-ins import. Any other file beside them is the user's."""
    found: dict[str, Path] = {}
    waiting = [target.partition(":")[0] for target in registry.BUILT_IN_TARGETS]
    while waiting:
        name = waiting.pop()
        if name in found or name.partition(".")[0] not in PLUG_IN_PACKAGES:
            continue
        stem = ROOT.joinpath(*name.split("."))
        for file in filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))):
            found[name] = file
            waiting += [name.rpartition(".")[0], *_imports(file)]
    return found


def _imports(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}", *(f"{node.module}.{each.name}" for each in node.names))


def _places(package: str) -> list[Path]:
    """A top-level package's folders, or a module's file. This imports nothing."""
    loaded = sys.modules.get(package)
    spec = getattr(loaded, "__spec__", None) if package in sys.modules else find_spec(package)
    if spec is None:
        return []
    folders = spec.submodule_search_locations
    return [Path(str(place)) for place in folders or [spec.origin] * spec.has_location]


def _releases(place: Path) -> list[str]:
    """The records that pip leaves beside a package, wherever `--target` has put it."""
    return sorted(each.name for each in place.parent.glob(f"{place.stem}-*.dist-info"))


_distributions = cache(metadata.packages_distributions)

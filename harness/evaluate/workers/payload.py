"""A task packed for another process, with the user's code that it needs."""

import hashlib
import io
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import psutil

from harness.contracts import InputError
from harness.evaluate.tasks import Task, score_count
from harness.plan.code.modules import Source, Sources, is_users
from harness.plan.code.whole_modules import pickling_by_value

_late_imports: dict[str, str] = {}
"""For the whole process, since a module that one evaluation imported stays loaded for the next."""


@contextmanager
def importing(sources: Sources) -> Iterator[dict[str, str]]:
    """Import these modules from memory. The dictionary gains the user's other files that load."""
    finder, before = _Finder(sources), sys.modules.copy()
    sys.meta_path.insert(0, finder)
    try:
        yield _late_imports
    finally:
        sys.meta_path.remove(finder)
        if sys.modules != before:
            _note_late(sys.modules.keys() - before.keys() - sources.keys())


def _note_late(names: Iterable[str]) -> None:
    for name in names:
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec and spec.has_location and is_users(name):
            _late_imports[spec.origin] = _file_hash(spec.origin)


def edited(late_imports: Mapping[str, str]) -> list[str]:
    """Those of the files that have changed since they had these hashes."""
    return [path for path, digest in late_imports.items() if _file_hash(path) not in ("", digest)]


def _file_hash(path: str) -> str:
    """A hash of the file, or nothing if it is absent, as it is on a colleague's machine."""
    with suppress(OSError):
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    return ""


class _Finder(MetaPathFinder):
    def __init__(self, sources: Sources) -> None:
        self.sources = sources

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        source = self.sources.get(name)
        if source and not source.path:  # a cluster's worker may lack the folder
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        if source and source.path.endswith(".py"):
            return spec_from_file_location(name, source.path, loader=_Loader(name, source))
        return None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, source.path)
        self.text = source.text

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.text, self.path, "exec", dont_inherit=True)


_first_seen: dict[int, tuple[ModuleSpec | None, bytes]] = {}
"""By the id of a module's spec, which reloading replaces. Holding the spec keeps its id unique."""


def check_not_edited(sources: Sources) -> None:
    """Refuse a module that is known to have been edited since it was imported."""
    for name in sources.keys() & sys.modules.keys():
        spec, source = sys.modules[name].__spec__, sources[name]
        if _first_seen.setdefault(id(spec), (spec, source.text))[1] != source.text:
            raise InputError(
                f"{source.path} was edited after Python imported it, and workers=0 would run the "
                "old code. Restart Python, or leave workers=0 out."
            )


def may_differ(sources: Sources) -> bool:
    """Whether the loaded code could be other than these files, or could have loaded others."""
    return any(
        _is_newer_than_the_process(source) or re.search(rb"import_module|__import__", source.text)
        for source in sources.values()
    )


def loaded_state(sources: Sources) -> str:
    """Text that stays the same until this process ends or one of these modules is reloaded."""
    process = psutil.Process()
    specs = [id(sys.modules[name].__spec__) for name in sorted(sources) if name in sys.modules]
    return f"{process.pid} {process.create_time()} {specs}"


def _is_newer_than_the_process(source: Source) -> bool:
    if not source.path:
        return False
    file = Path(source.path)
    return not file.exists() or file.stat().st_mtime > psutil.Process().create_time()


@dataclass(frozen=True)
class Parcel:
    """Only a worker opens `task`, so nothing on the way has to import a plug-in."""

    task: bytes
    sources: Sources
    code: str
    proxy: str
    scores: int


def pack(task: Task) -> Parcel:
    """Pickle the task, with any class that a script or a notebook defines."""
    buffer = io.BytesIO()
    # A module that the proxy imports is in the key as a file, and its classes must not exist twice.
    with pickling_by_value(task.space_code.by_value - task.sources.keys()):
        _Pickler(buffer).dump(task)
    return Parcel(buffer.getvalue(), task.sources, task.code, task.label, score_count(task.proxy))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle sends `torch.classes` along with any code that says both `torch` and `classes`,
    and then can't pickle it, as it is a subclass of the module type. Several of torch's are."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            for name, module in list(sys.modules.items()):
                if module is value:
                    return import_module, (name,)
        return super().reducer_override(value)

"""A task packed for another process, with the user's code that it needs.

A worker imports the user's modules from the command's copy of their files. It then gives their
variables the values that they have in the user's process, which a script may have changed.
"""

import io
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from harness.evaluate.tasks import Task, score_count
from harness.plan.code.describer import CachedFunction, Describer, Variable
from harness.plan.code.modules import Source, Sources
from harness.plan.code.snapshot import UserCode

MAX_VARIABLE_BYTES = 2**24
"""A larger value, such as a data set, has to be what importing its module gives."""

_cached_functions: dict[int, Any] = {}


class NotReproduced(Exception):
    """A worker can't be given what the user's process has."""


@dataclass(frozen=True)
class Modules:
    """The user's code, and the pickled value of each of its variables that has one."""

    code: UserCode
    values: dict[Variable, bytes]

    @classmethod
    def of(cls, code: UserCode) -> "Modules":
        """With the values that the variables have now."""
        values = {}
        for variable in code.variables:
            with suppress(Exception):  # which matters only if the worker's own value differs
                if len(pickled := _dumps(variable.read())) <= MAX_VARIABLE_BYTES:
                    values[variable] = pickled
        return cls(code, values)


@dataclass(frozen=True)
class Payload:
    """Only a worker opens `task`, so nothing on the way has to import a plug-in."""

    task: bytes
    code: str
    proxy: str
    network: str
    scores: int
    modules: Modules | None
    """A worker needs them only once."""

    @classmethod
    def of(cls, task: Task, modules: Modules) -> "Payload":
        """Pickle the task, with any class that a script or a notebook defines."""
        pickled = _dumps(replace(task, code=UserCode(task.code.digest)))
        network = task.fingerprint.digest if task.fingerprint else ""
        return cls(pickled, task.code.digest, task.label, network, score_count(task.proxy), modules)


class Unpacker(MetaPathFinder):
    """Opens payloads in a worker, and from then on imports the modules that came with them."""

    def __init__(self) -> None:
        self.sources: Sources = {}
        self.unset: dict[str, Modules] = {}
        """For each digest of code, the variables of modules that no task has needed yet."""
        sys.meta_path.insert(0, self)

    def open(self, payload: Payload) -> Task:
        """The task, with the user's modules as the user has them."""
        try:
            if modules := payload.modules:
                self.sources |= modules.code.sources
                self.unset[payload.code] = modules
                for name in modules.code.imports:
                    import_module(name)
            task: Task = pickle.loads(payload.task)
            _set_variables(self.unset[payload.code])
        except (Exception, SystemExit) as error:
            raise NotReproduced(f"loading it there raises {error!r}") from None
        return task

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None:
            return None
        if not source.path:  # a cluster's worker may lack the folder
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        return spec_from_file_location(name, source.path, loader=_Loader(name, source))


def _set_variables(modules: Modules) -> None:
    describer, unset = Describer(), modules.code.variables
    # A value may bring another module with it.
    while due := [variable for variable in unset if variable.module in sys.modules]:
        for variable in due:
            # An equal value stays, since other objects may refer to that very one.
            if describer.digest(variable.read()) != unset[variable]:
                if variable not in modules.values:
                    raise pickle.PicklingError(f"{variable.name} can't be sent")
                variable.write(pickle.loads(modules.values[variable]))
            del unset[variable]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, source: Source) -> None:
        super().__init__(name, source.path)
        self.text = source.text

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.text, self.path, "exec", dont_inherit=True)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle sends `torch.classes` along with any code that says both `torch` and
        # `classes`, and then can't pickle it, as it is a subclass of the module type.
        if isinstance(value, ModuleType) and type(value) is not ModuleType:
            for name, module in list(sys.modules.items()):
                if module is value:
                    return import_module, (name,)
        if isinstance(value, CachedFunction):  # which pickle would only name
            return _cached, (id(value), value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(number: int, function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """The same wrapper for each task, so that its one-off work is done once."""
    return _cached_functions.setdefault(number, lru_cache(**parameters)(function))


def _dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()

"""Hashing code and values as Python has loaded them, with all that they refer to."""

import dis
import hashlib
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import resolve_name
from itertools import islice, takewhile
from operator import attrgetter
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

from harness.plan.code.modules import is_users

CachedFunction: Any = type(cache(len))


class Variable(NamedTuple):
    """An attribute of one of the user's modules, or of a class or function in it."""

    module: str
    owner: str
    name: str

    def read(self) -> Any:
        """Its value in this process."""
        holder = self._holder()
        if self.name == "__closure__":
            return list(_enclosed(holder))
        if self.name == "__dict__":
            return sorted(_members(holder))
        own = vars(holder)
        return own[self.name] if self.name in own else getattr(holder, self.name, Variable)

    def write(self, value: Any) -> None:
        """Raises `AttributeError` for what Python can't change, such as a closure."""
        setattr(self._holder(), self.name, value)

    def _holder(self) -> Any:
        module = sys.modules[self.module]
        return attrgetter(self.owner)(module) if self.owner else module


class Describer:
    """Gives equal code and values the same digest in every process.

    What another process can import is described by its name. The variables and libraries that
    such names lead to are listed, and `closure` describes those too.
    """

    def __init__(self, is_own: Callable[[str], bool] = is_users) -> None:
        self.is_own = cache(is_own)
        self.variables: dict[Variable, str] = {}
        """In the order in which they were met."""
        self.libraries: set[str] = set()
        self.imports: set[str] = set()
        """The user's modules that are imported inside functions."""
        self.caches: list[Any] = []
        """The functions under `functools.cache`, whose contents no digest shows."""
        self._waiting: list[Variable] = []
        self._opened: set[Any] = set()
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each, so that its id stays its own

    def digest(self, value: Any) -> str:
        """Of one value, whatever has been described before."""
        self._seen = {}
        try:
            return digest_of(self._describe(value))
        except RecursionError:  # a graph of objects that no pickle could hold either
            return digest_of(type(value).__name__)

    def closure(self, value: Any) -> str:
        """Of the value, and of every variable that its code reads, at any depth."""
        own = self.digest(value)
        while self._waiting:
            variable = self._waiting.pop()
            self.variables[variable] = self.digest(variable.read())
        return digest_of(own, sorted(self.variables.items()))

    def _describe(self, value: Any) -> str:
        if value is None or isinstance(value, int | float | complex | str):
            return repr(value)
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if type(value) is Variable:
            return self._noted(value)
        if value is os.environ:  # an evaluation records the entries that it reads
            return "os.environ"
        if isinstance(value, ModuleType):
            return self._named(value, value.__name__, "")
        if isinstance(value, type | FunctionType) and self._is_known_by_name(value):
            return self._named(value, value.__module__, value.__qualname__)
        if type(value) in (set, frozenset):
            return repr(sorted(map(self._describe, value)))
        if type(value) is not tuple:
            if id(value) in self._seen:
                return f"object {self._seen[id(value)][0]}"
            self._seen[id(value)] = len(self._seen), value
        return digest_of(type(value).__name__, *map(self._describe, self._parts(value)))

    def _noted(self, variable: Variable) -> str:
        if variable not in self.variables:
            self.variables[variable] = ""
            self._waiting.append(variable)
        return ":".join(variable)

    def _named(self, value: Any, module: str, owner: str) -> str:
        if not (self.is_own(module) and module in sys.modules):
            self.libraries.add(module)
        elif (module, owner) not in self._opened:
            self._opened.add((module, owner))
            names = list(_members(value))
            if isinstance(value, FunctionType):
                names += ["__code__", "__defaults__", "__kwdefaults__", "__closure__"]
                for used in self._uses(value):
                    if isinstance(used, Variable | ModuleType):
                        self._describe(used)
            elif isinstance(value, type):
                names += ["__bases__", "__dict__"]
            for name in names:
                self._noted(Variable(module, owner, name))
        return f"{module}:{owner}"

    def _is_known_by_name(self, definition: Any) -> bool:
        name = definition.__module__
        module = sys.modules.get(name)
        if name == "__main__" or getattr(module, "__spec__", None) is None:
            return False
        with suppress(AttributeError):
            if attrgetter(definition.__qualname__)(module) is definition:
                return True
        # A library's wrapper may hold one of the user's functions.
        is_plain = isinstance(definition, FunctionType) and not definition.__closure__
        return is_plain and hasattr(module, "__file__") and not self.is_own(name)

    def _parts(self, value: Any) -> list[Any]:
        match value:
            case list() | tuple():
                return list(value)
            case dict():  # a lazy registry's own `items` would import all that it lists
                return list(dict.items(value))
            case MappingProxyType():
                return list(value.items())
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
            case FunctionType():
                defaults = value.__defaults__, value.__kwdefaults__
                uses = *_enclosed(value), *self._uses(value)
                return [value.__code__, *defaults, *uses, *vars(value).items()]
            case type():
                return [value.__name__, value.__bases__, _members(value)]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case cached_property():
                return [value.func]
            case CachedFunction():
                self.caches.append(value)
                return [value.__wrapped__]
        return _state(value)

    def _uses(self, function: FunctionType) -> Iterator[Any]:
        """The globals and imports that a function reads, unless it is a library's."""
        namespace = function.__globals__
        name = namespace.get("__name__", "__main__")
        module = sys.modules.get(name)
        is_module = name != "__main__" and getattr(module, "__dict__", None) is namespace
        if is_module and not self.is_own(name):
            self.libraries.add(name)
            return
        steps = list(_instructions(function.__code__))
        for index, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, names = (each.argval for each in steps[index - 2 : index])
                yield from self._imported("." * level + step.argval, names or (), namespace)
            elif step.opname not in ("LOAD_GLOBAL", "LOAD_NAME"):
                continue
            elif step.argval in namespace:
                after = takewhile(_reads_attribute, islice(steps, index + 1, None))
                start = Variable(name, "", step.argval) if is_module else namespace[step.argval]
                yield self._followed(start, [each.argval for each in after])
            elif step.argval in ("globals", "eval") and is_module:
                yield module

    def _followed(self, start: Any, attributes: list[str]) -> Any:
        """`config.WIDTH` reads one variable, and not the whole module."""
        value = start.read() if type(start) is Variable else start
        is_own = isinstance(value, ModuleType) and self.is_own(value.__name__)
        if is_own and attributes and attributes[0] in vars(value) and value.__name__ in sys.modules:
            return self._followed(Variable(value.__name__, "", attributes[0]), attributes[1:])
        return start

    def _imported(
        self, name: str, names: tuple[str, ...], namespace: dict[str, Any]
    ) -> Iterator[Any]:
        """The user's modules are imported now, since their variables count. A library is not."""
        with suppress(Exception, SystemExit):  # running the function reports that, if it gets there
            name = resolve_name(name, namespace.get("__package__"))
            if not self.is_own(name):
                self.libraries.add(name.partition(".")[0])
                return
            __import__(name, fromlist=names)
            self.imports |= {name, *({f"{name}.{each}" for each in names} & {*sys.modules})}
            yield from (Variable(name, "", each) for each in names)
            if not names:
                yield sys.modules[name]


def digest_of(*parts: object) -> str:
    """A short hash of plain values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def checksum(tensor: Any) -> str:
    """Of a tensor's values, quickly enough for a large network's weights."""
    import torch

    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return repr(tensor)
    plain = tensor.detach().cpu().to_dense()
    plain = plain.dequantize() if plain.is_quantized else plain
    flat = plain.resolve_conj().contiguous().as_strided([plain.numel()], [1])
    return f"{tensor.dtype} {list(tensor.shape)} {zlib.crc32(flat.view(torch.uint8).numpy().data)}"


def _state(value: Any) -> list[Any]:
    """What a pickle of the object would hold."""
    if (torch := sys.modules.get("torch")) and torch.is_tensor(value):
        return [checksum(value)]  # a tensor's own pickle holds its address
    if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):  # as with numba's functions
        return [wrapped]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        if torch and isinstance(value, torch.nn.Module):  # one that is scripted or parametrised
            return [type(value), vars(value), value.state_dict(), getattr(value, "code", "")]
        return []  # a lock or an open file has no contents that could change a score
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _members(holder: Any) -> dict[str, Any]:
    """Its attributes, without what Python and pydantic derive from them."""
    return {
        name: member
        for name, member in sorted(vars(holder).items())
        if isinstance(member, FunctionType)
        or name == "__private_attributes__"
        or not name.startswith(("__", "_abc_"))
    }


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            yield cell.cell_contents


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _reads_attribute(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD")

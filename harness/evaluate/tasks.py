"""One evaluation: what it is, the key that identifies it, and what comes back."""

import hashlib
import inspect
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from harness import registry
from harness.contracts import Plugin, Proxy, Space


class Identity(BaseModel):
    """Everything about a plug-in that a score depends on."""

    name: str
    version: int
    settings: dict[str, Any]
    source: str = ""
    """A hash of an outside plug-in's file, so that editing it never brings back old scores."""

    @classmethod
    def of(cls, name: str, plugin: Plugin) -> "Identity":
        """The identity of a plug-in under its name."""
        source = "" if registry.is_built_in(type(plugin)) else _source_hash(type(plugin))
        return cls(name=name, version=plugin.version, settings=plugin.identity(), source=source)

    @cached_property
    def text(self) -> str:
        """The name, version and settings, always spelt the same way."""
        return json.dumps([self.name, self.version, self.settings], sort_keys=True)


def _source_hash(plugin: type) -> str:
    digest = hashlib.sha256()
    for cls in plugin.__mro__:
        if not issubclass(cls, Plugin) or registry.is_built_in(cls):
            continue
        if cls.__module__ == Plugin.__module__:
            continue
        # A class from a notebook has no file, so its methods' code stands in.
        with suppress(OSError, TypeError):
            digest.update(Path(inspect.getfile(cls)).read_bytes())
            continue
        for method in filter(inspect.isfunction, vars(cls).values()):
            digest.update(method.__code__.co_code + repr(method.__code__.co_consts).encode())
            digest.update(repr(method.__code__.co_names).encode())
    return digest.hexdigest()[:16]


def result_key(space: Identity, architecture: str, proxy: Identity, data: str, seed: int) -> str:
    """The store's key. Its first 16 digits, which seed the evaluation, ignore source hashes."""
    what = json.dumps([space.text, architecture, proxy.text, data, seed])
    exact = what + space.source + proxy.source
    return "".join(hashlib.sha256(text.encode()).hexdigest()[:16] for text in (what, exact))


@dataclass(frozen=True, slots=True)
class Task:
    """One proxy on one architecture with one seed."""

    key: str
    space_name: str
    space: Space[Any]
    architecture: str
    proxy_name: str
    proxy: Proxy
    seed: int

    @property
    def random_seed(self) -> int:
        """What torch is seeded with. It comes from the key, so order plays no part."""
        return int(self.key[:8], 16)


class Measurement(BaseModel):
    """One score with its cost, or the reason that there is none."""

    status: Literal["ok", "failed", "unsupported", "missing"]
    score: float | None = None
    cause: str = ""
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    images: int | None = None
    extras: dict[str, float] = {}


class Outcome(BaseModel):
    """A task's measurements, one for each checkpoint, and where they were made."""

    measurements: list[Measurement]
    crashed: bool = False
    """The cause was an error, a time limit or a lack of memory, so a later run tries again."""
    hardware: str = ""
    software: str = ""

    @property
    def score(self) -> float | None:
        """The last checkpoint's score, if there is one."""
        return self.measurements[-1].score


def crash(task: Task, cause: str) -> Outcome:
    """The outcome of a task whose worker gave no answer."""
    failed = Measurement(status="failed", cause=cause)
    return Outcome(measurements=[failed] * (len(task.proxy.checkpoints()) or 1), crashed=True)

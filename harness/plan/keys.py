"""The key that identifies a result."""

import hashlib
import inspect
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from harness import registry
from harness.contracts import Plugin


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

"""The user's code as a command found it. Keys hash this, and workers are given it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from harness import registry
from harness.adapters.functions import FromFunction, name_of
from harness.adapters.models import Models
from harness.contracts import Plugin
from harness.plan.code.describer import Describer, Variable, digest_of
from harness.plan.code.modules import (
    PLUG_IN_PACKAGES,
    Sources,
    is_users,
    library_version,
    loaded_sources,
)

_before_running: dict[str, str] = {}
"""The digest that code had, by the one that it has since it filled its own caches and logs."""


@dataclass(frozen=True)
class UserCode:
    """What plug-ins run beyond the harness. Built-in ones have none."""

    digest: str = ""
    sources: Sources = field(default_factory=dict)
    variables: dict[Variable, str] = field(default_factory=dict)
    """Each that the code reads, with the digest of its value."""
    imports: frozenset[str] = frozenset()
    """The modules that it imports only when it runs."""

    def __or__(self, other: "UserCode") -> "UserCode":
        return UserCode(
            self.digest + other.digest,
            self.sources | other.sources,
            self.variables | other.variables,
            self.imports | other.imports,
        )


class Snapshot:
    """Reads each plug-in once, so that a later edit changes neither a key nor what runs."""

    def __init__(self) -> None:
        self._is_users, self._version = cache(is_users), cache(library_version)
        self._read: dict[tuple[type, ...], tuple[list[Plugin], UserCode]] = {}

    def code_of(self, plugin: Plugin) -> UserCode:
        """The code of a plug-in, and of those that it holds."""
        own = [each for each in with_parts(plugin) if not registry.is_built_in(type(each))]
        if (kinds := tuple(map(type, own))) not in self._read:
            self._read[kinds] = own, self._code_of(own) if own else UserCode()
        return self._read[kinds][1]

    def digest(self, value: Any, describer: Describer | None = None) -> str:
        """Of any value, with the code, the variables and the libraries that it leads to."""
        describer = describer or Describer(self._is_users)
        own = describer.closure(value)
        return digest_of(own, sorted(set(map(self._version, describer.libraries))))

    def overlook_side_effects(self) -> None:
        """Call it after running the code here. What that did to its variables is no edit."""
        for plugins, code in self._read.values():
            if plugins and not isinstance(plugins[0], Models):
                _before_running[self._code_of(plugins).digest] = code.digest

    def _code_of(self, plugins: list[Plugin]) -> UserCode:
        # An installed plug-in's package is its own code, though other libraries are not.
        homes = {name_of(_definition(each))[0].partition(".")[0] for each in plugins}
        homes -= {"__main__", "harness", *PLUG_IN_PACKAGES}
        describer = Describer(lambda name: name.partition(".")[0] in homes or self._is_users(name))
        roots = [each.models if isinstance(each, Models) else _definition(each) for each in plugins]
        digest = self.digest(roots, describer)
        sources = loaded_sources() if describer.variables or describer.imports else {}
        digest = _before_running.get(digest, digest)
        return UserCode(digest, sources, describer.variables, frozenset(describer.imports))


def caches_of(plugin: Plugin) -> list[Any]:
    """The functions under `functools.cache` that its code may call."""
    describer = Describer()
    describer.closure([_definition(each) for each in with_parts(plugin)])
    return describer.caches


def with_parts(plugin: Plugin) -> Iterator[Plugin]:
    """The plug-in, and those among its settings and private attributes at any depth."""
    yield plugin
    for value in (*vars(plugin).values(), *(plugin.__pydantic_private__ or {}).values()):
        for item in value if isinstance(value, list | tuple) else [value]:
            if isinstance(item, Plugin):
                yield from with_parts(item)


def _definition(plugin: Plugin) -> Any:
    if isinstance(plugin, Models):
        return Models
    return type(plugin).function if isinstance(plugin, FromFunction) else type(plugin)

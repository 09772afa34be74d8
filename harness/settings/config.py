"""A command's checked settings, with the plug-ins that they name."""

import hashlib
import json
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

from harness.adapters.functions import DIRECTION, FromFunction
from harness.adapters.models import Models
from harness.contracts import InputError, Neutral, Plugin, Proxy, Space
from harness.registry import BASELINES, MODELS, REFERENCE
from harness.settings.models import RunnerSettings, StudySettings
from harness.settings.sources import EACH, VARY, flatten
from harness.settings.truth import TruthSource
from harness.settings.values import format_value
from harness.support.names import NAMES


def default_folder(command: str, definition: str, *spaces: str) -> Path:
    """Each definition has its own, so that none overwrites another."""
    names = [name.rpartition(":")[2].lower() for name in spaces]
    label = names if len(names) < 2 else [f"{len(names)}-spaces"]
    digest = hashlib.sha256(definition.encode()).hexdigest()[:6]
    return Path("runs") / "-".join([command, *label, digest])


S = TypeVar("S", bound=RunnerSettings, covariant=True)
NamedProxy = tuple[str, Proxy]
NamedSpace = tuple[str, Space[Any]]

PLACEMENT_KEYS = {"workers", "cluster", "device", "timeout", "out", "store"}
"""Keys that say where a study runs, and not what it is."""
COMMAND_KEYS = {*StudySettings.model_fields} - {"architectures", "out"}
SIZE = ("layers", "channels")
RUN = "python -m harness run"


@dataclass(frozen=True)
class Config(Generic[S]):
    """A command's settings, and the plug-ins that they name. The baselines are always there."""

    settings: S
    proxies: dict[str, Proxy]
    """By label, which is the name unless the proxy has variants."""
    spaces: dict[str, Space[Any]]
    reference: Proxy
    asked: dict[str, dict[str, Any]]
    """For each plug-in, the settings that the user gave."""
    names: dict[str, str]
    """The name of the proxy under each label."""
    varied: dict[str, list[str]]
    """For each proxy with variants, the settings that tell them apart."""
    requested: list[str]
    """The proxies that were asked for. The baselines count only if they were named."""
    truth: TruthSource

    def as_settings(self) -> dict[str, Any]:
        """Every setting that defines the study, in the form that `resolve` reads."""
        left_out = PLACEMENT_KEYS | Neutral.settings_of(self.settings)
        settings = self.settings.model_dump(mode="json", exclude=left_out)
        for label, proxy in self.proxies.items():
            name = self.names[label]
            settings.setdefault(name, proxy.model_dump(mode="json"))
            if name in self.varied:
                listed = settings.setdefault(VARY, {}).setdefault(name, {EACH: []})[EACH]
                listed.append(proxy.model_dump(mode="json", include=set(self.varied[name])))
        for name, space in self.spaces.items():
            settings[name] = space.model_dump(
                mode="json", exclude=None if space.resizable else set(SIZE)
            )
        return settings | {REFERENCE: self.reference.model_dump(mode="json")}

    def given(self) -> dict[str, list[str]]:
        """Each proxy's settings that the user chose."""
        return {name: list(self.asked.get(name, {})) for name in self.names.values()}

    def as_keys(self, wanted: set[str] = COMMAND_KEYS) -> dict[str, str]:
        """The keys to type, without defaults. There are none if only Python can give some part."""
        plugins = list(self._plugins().items())
        if self.truth.kind == "function":
            plugins.append((self.truth.text, self.reference))
        if self.truth.kind == "given" or not all(starmap(_has_name, plugins)):
            return {}
        keys = self.settings.model_dump(mode="json", exclude_defaults=True, include=wanted)
        if any(keys.get(key, "").startswith("__main__:") for key in ("loss", "metric")):
            return {}
        keys = {key: getattr(self.settings, key) for key in ("proxies", "spaces")} | flatten(keys)
        saved = self.as_settings()
        for name, plugin in self._plugins().items():
            changed = plugin.model_dump(exclude_defaults=True).keys() | plugin.paper.keys()
            chosen = [key for key in self.asked.get(name, {}) if key in changed]
            keys |= {f"{name}.{key}": saved[name][key] for key in chosen}
            for key in self.varied.get(name, ()):
                keys.pop(f"{name}.{key}", None)
                values = (format_value(each[key]) for each in saved[VARY][name][EACH])
                keys[f"{VARY}.{name}.{key}"] = list(dict.fromkeys(values))
        for name in (REFERENCE, self.truth.text):
            if keys.get(f"{name}.{DIRECTION}") == "auto" or "lower_is_better" in keys:
                keys.pop(f"{name}.{DIRECTION}", None)  # which truth= implies
        return {key: format_value(value) for key, value in keys.items()}

    def _plugins(self) -> dict[str, Plugin]:
        """By name. A proxy's last variant stands for all of them."""
        proxies = {self.names[label]: proxy for label, proxy in self.proxies.items()}
        return {**proxies, **self.spaces, REFERENCE: self.reference}

    def with_proxy(self, label: str, name: str, proxy: Proxy) -> "Config[S]":
        """The study with one more variant, or another under this label."""
        return replace(
            self, proxies=self.proxies | {label: proxy}, names=self.names | {label: name}
        )

    def only_proxy(self) -> str:
        """The name of the one proxy that was asked for."""
        if len(self.requested) != 1:
            count = len(self.requested)
            raise InputError(f"this command takes one name in proxies=, but has {count}")
        if self.varied:
            raise InputError("this command takes one proxy, and no variants of it")
        return self.requested[0]

    def only_space(self) -> str:
        """The name of the one space that was asked for."""
        if len(self.spaces) != 1:
            raise InputError(f"this command takes one name in spaces=, but has {len(self.spaces)}")
        return next(iter(self.spaces))

    def check_sizes(self) -> None:
        """The baselines and the reference must describe one network: the space's full size."""
        sized = {REFERENCE: self.reference} | {name: self.proxies[name] for name in BASELINES}
        for name, proxy in sized.items():
            if proxy.layers or proxy.channels:
                where, space = next(iter(self.spaces.items()))
                advice = f" Set that instead, as in {where}.layers=8 {where}.channels=16."
                raise InputError(
                    f"{name} always has the space's full size.{advice if space.resizable else ''}"
                )

    def listed_models(self) -> list[str]:
        """The names in its dictionaries of models."""
        return [name for s in self.spaces.values() if isinstance(s, Models) for name in s.models]

    def named(self, label: str) -> NamedProxy:
        """The proxy under this label, with its name."""
        return self.names[label], self.proxies[label]

    def out(self) -> Path:
        """The output folder. By default, studies that differ only in flexible keys share one."""
        command, ignoring = self.settings.command, {NAMES, *self.settings.flexible_keys()}
        settings = {key: value for key, value in self.as_settings().items() if key not in ignoring}
        # As in a key, a setting that was added later doesn't count while it changes nothing.
        for name, plugin in self._plugins().items():
            neutral = Neutral.settings_of(plugin)
            settings[name] = {k: v for k, v in settings[name].items() if k not in neutral}
        definition = json.dumps(settings, sort_keys=True)
        if models := self.listed_models():
            definition += repr(sorted(models))
        if self.truth.kind == "given" and (given := self.truth.given) is not None:
            given = given.trials_dataframe() if hasattr(given, "trials_dataframe") else given
            # A DataFrame's items are its columns, whose reprs leave out most rows.
            rows = given.to_dict() if hasattr(given, "columns") else given
            definition += repr(sorted(map(repr, rows.items())))
        return self.settings.out or default_folder(command, definition, *self.spaces)


def _has_name(name: str, plugin: Plugin) -> bool:
    """Whether its name leads another process to it. A partial function's leads to the whole one."""
    module, _, attribute = name.partition(":")
    if isinstance(plugin, Models):
        return name != MODELS
    if not attribute:
        return True
    origin = type(plugin).function if isinstance(plugin, FromFunction) else type(plugin)
    with suppress(AttributeError, KeyError):
        return module != "__main__" and attrgetter(attribute)(sys.modules[module]) == origin
    return False

"""Turning raw settings into checked ones, with their plug-ins."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from harness import registry
from harness.adapters.functions import DIRECTION, FunctionProxy, name_of, own_function
from harness.contracts import InputError, Plugin, Proxy, Space
from harness.registry import BASELINES, COMBINED, MODELS, REFERENCE, P, Registry
from harness.settings.config import SIZE, Config, S
from harness.settings.models import RunnerSettings
from harness.settings.sources import EACH, VARY, flatten, gather
from harness.settings.truth import TruthSource
from harness.settings.values import format_value, validate
from harness.support.text import unknown

MAX_VARIANTS = 200

Changes = dict[str, Any]


def resolve(model: type[S], file: str | Path | None, overrides: Mapping[str, Any]) -> Config[S]:
    """Check every setting. `model` has `proxies` and `spaces` if the command uses them."""
    raw = gather(file, overrides)
    prefix = f"{VARY}."
    to_vary = {
        key[len(prefix) :]: raw.pop(key) for key in list(raw) if key.lower().startswith(prefix)
    }
    objects: dict[str, list[Any]] = {}
    plain, given_truth = _plain_keys(raw, objects)
    settings = validate(model, plain)

    requested, saved = _proxy_names(getattr(settings, "proxies", ()))
    raw |= saved
    rival = _rival(getattr(settings, "versus", None))
    proxy_names = list(dict.fromkeys([*BASELINES, *requested, *rival]))
    space_names = _space_names(getattr(settings, "spaces", ()), objects)
    truth = _truth_source(settings, given_truth, len(space_names))
    if truth.kind == "function" and truth.text not in proxy_names:
        raw = {_for_reference(key, truth.text): value for key, value in raw.items()}
    asked = plugin_settings(raw, [*proxy_names, *space_names])
    if truth.kind == "function":
        _add_training(truth, proxy_names, objects, asked)
    grids = _grids(to_vary, proxy_names)

    def make(kind: Registry[P], name: str) -> P:
        given, *others = objects.get(name) or [kind.load(name)]
        if others:
            raise InputError(f"{name} is given twice; give each variant a subclass of its own")
        asked[name] = _chosen(given) | asked.get(name, {})
        plugin: P = configure(given, settings.preset, asked[name], f"{name}.")
        return plugin

    proxies, names, varied = {}, {}, {}
    for name in proxy_names:
        given = objects.get(name) or [registry.proxies().load(name)]
        changes = changes_of(name, grids[name]) if name in grids else [{}]
        own, keys = _variants(name, given, settings.preset, asked.get(name, {}), changes)
        if keys:
            varied[name] = keys
        for each in given:
            asked[name] = _chosen(each) | asked.get(name, {})
        for proxy in own:
            label = variant_label(name, proxy, keys)
            proxies[label], names[label] = proxy, name
    if not model.learns:
        check_all_score(proxies)

    # Settings of plug-ins outside this study have no effect, but a mistake in them is reported.
    for name in asked.keys() - {*proxy_names, *space_names, REFERENCE}:
        owner: Registry[Any] = registry.spaces()
        if ":" not in name:
            make(owner if owner.known(name) else registry.proxies(), name)
    spaces = {name: make(registry.spaces(), name) for name in space_names}
    for name, space in spaces.items():
        _check_resizable(name, space)
    reference = make(registry.references(), REFERENCE)
    return Config(settings, proxies, spaces, reference, asked, names, varied, requested, truth)


def check_all_score(proxies: Mapping[str, Proxy]) -> None:
    """Refuse a proxy that has no score of its own."""
    for label, proxy in proxies.items():
        if proxy.features:
            raise InputError(
                f"{label} has no score of its own, but gives features to learn from. Use it in "
                f"`select`, or run `calibrate proxies={label}` and use the file that it writes."
            )


def configure(given: type[P] | P, preset: str, asked: Mapping[str, Any], prefix: str = "") -> P:
    """A plug-in with the preset's settings, under an instance's own, under those asked for."""
    cls = _class_of(given)
    preset_settings = cls.paper if preset == "paper" else {}
    return validate(cls, {**preset_settings, **_chosen(given), **asked}, prefix)


def _plain_keys(
    raw: Mapping[str, Any], objects: dict[str, list[Any]]
) -> tuple[dict[str, Any], Any]:
    """The command's own keys, with words in place of Python's objects, and any given truth."""
    plain = {key: value for key, value in raw.items() if "." not in key}
    for key, kind in (("proxies", registry.proxies()), ("spaces", registry.spaces())):
        if key in plain and not isinstance(plain[key], str):
            items = plain[key] if isinstance(plain[key], list | tuple) else [plain[key]]
            plain[key] = named(items, kind, objects)
    if callable(plain.get(REFERENCE)):
        raise InputError("give your training function as truth=, and leave out reference=")
    truth = TruthSource.of(plain.get("truth"))
    return plain if truth.given is None else plain | {"truth": truth.text}, truth.given


def _truth_source(settings: RunnerSettings, given: Any, spaces: int) -> TruthSource:
    truth = TruthSource.parse(getattr(settings, "truth", "none"))
    lower_is_better = getattr(settings, "lower_is_better", None)
    is_directed = truth.kind in ("table", "train") or (truth.kind == "file" and not truth.can_grow)
    if is_directed and lower_is_better:
        raise InputError(f"higher is better in truth={truth.text}, so leave out lower_is_better=")
    if truth.kind == "none" and lower_is_better:
        raise InputError(
            "lower_is_better= describes the ground truth, and there is none. For a proxy that is "
            f"your training function, write NAME.{DIRECTION}=minimize."
        )
    if truth.kind == "given" and spaces > 1:
        raise InputError(f"truth describes one space, but this study has {spaces}")
    return replace(truth, given=given, lower_is_better=lower_is_better)


def _add_training(
    truth: TruthSource, proxies: list[str], objects: dict[str, list[Any]], asked: dict[str, Changes]
) -> None:
    """Make the user's function the reference. Among the proxies, it is a short run of that.

    The direction becomes a setting of both, and so goes along into a predictor or a baseline.
    """
    kind = registry.proxies()
    found = kind.load(truth.text) if truth.given is None else kind.checked(truth.given)
    if not issubclass(found, FunctionProxy):
        raise InputError(f"truth={truth.text} has to be a function of a network and the data")
    objects[REFERENCE], owners = [found], [asked.setdefault(REFERENCE, {})]
    if truth.text in proxies:
        short, *_ = objects.get(truth.text) or [kind.load(truth.text)]
        if own_function(getattr(short, "function", short)) == own_function(found.function):
            owners.append(asked.setdefault(truth.text, {}))
    said = [own[DIRECTION] for own in owners if own.get(DIRECTION) not in (None, "auto")]
    if truth.lower_is_better is not None:
        said.append("minimize" if truth.lower_is_better else "maximize")
    elif isinstance(found.function, partial) and hasattr(found.function, "lower_is_better"):
        said.append("minimize" if found.lower_is_better else "maximize")
    for own in owners:
        own[DIRECTION] = said[-1] if said else "auto"


def _for_reference(key: str, function: str) -> str:
    """`train.epochs` is the ground truth's, unless the function is also a proxy."""
    owner, _, field = key.rpartition(".")
    return f"{REFERENCE}.{field}" if owner in (function, function.partition(":")[2]) else key


def _variants(
    name: str, given: list[Any], preset: str, asked: dict[str, Any], changes: list[Changes]
) -> tuple[list[Proxy], list[str]]:
    """Each class or instance with each change, and the settings that tell them apart."""
    proxies = [
        configure(each, preset, asked | change, f"{name}.") for each in given for change in changes
    ]
    keys = [key for change in changes for key in change] + differing(proxies)
    if keys and name in BASELINES:
        raise InputError(f"{name} is a baseline, and has no variants")
    return proxies, sorted(set(keys))


def _class_of(given: type[P] | P) -> type[P]:
    return given if isinstance(given, type) else type(given)


def _chosen(plugin: type[Plugin] | Plugin) -> dict[str, Any]:
    if isinstance(plugin, type):
        return {}
    return {key: value for key, value in plugin if key in plugin.model_fields_set}


def _grids(to_vary: Mapping[str, Any], chosen: list[str]) -> dict[str, dict[str, Any]]:
    """The keys under `vary.`, by proxy."""
    for key, values in to_vary.items():
        owners = plugin_settings({key: values}, chosen)
        # A saved study's variants are simply dropped with their proxy.
        if owners.keys().isdisjoint(chosen) and not key.endswith(f".{EACH}"):
            raise InputError(
                f"{VARY}.{key} is not a setting of one of this study's proxies. Write, for "
                f"example: proxies=rwe {VARY}.rwe.images=256,1024"
            )
    return plugin_settings(to_vary, chosen)


def _rival(versus: str | None) -> list[str]:
    """A rival that is named as a proxy joins the study. Other labels are checked in the plan."""
    name = (versus or "").rsplit("@", 1)[0]
    known = registry.proxies().known(name)
    return [known] if known and known in registry.proxies().targets else []


def _proxy_names(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The proxies that the words stand for, and the setting that a predictor's path stands for."""
    saved = [word for word in words if word.lower().endswith(".json")]
    if len(saved) > 1:
        raise InputError(f"give one saved combination at a time, not {' and '.join(saved)}")
    kind = registry.proxies()
    names = [name for word in words for name in kind.expand(COMBINED if word in saved else word)]
    return list(dict.fromkeys(names)), {f"{COMBINED}.file": path for path in saved}


def named(items: Iterable[Any], kind: Registry[Any], objects: dict[str, list[Any]]) -> list[str]:
    """A word for each item. Classes, instances, functions and models also go into `objects`."""
    words: list[str] = []
    origins: dict[str, Any] = {}
    for item in items:
        if isinstance(item, str | PurePath):
            words.append(str(item))
            continue
        origin = type(item) if isinstance(item, Plugin) else item
        cls = kind.checked(origin)
        name = MODELS if isinstance(item, Mapping) else kind.expand(":".join(name_of(origin)))[0]
        if origins.setdefault(name, origin) is not origin and not isinstance(origin, type):
            raise InputError(
                f"two different {kind.kind} objects are both called {name}. "
                "Give each function a name of its own, and put all models in one dictionary."
            )
        objects.setdefault(name, []).append(item if isinstance(item, Plugin) else cls)
        words.append(name)
    return words


def _space_names(words: Iterable[str], objects: Mapping[str, Any]) -> list[str]:
    kind, names = registry.spaces(), []
    for word in words:
        if word == MODELS and word not in objects and not kind.known(word):
            raise InputError(
                "this study's models were given in Python. Give them again there, as in "
                'spaces={"small": network}, or name a dictionary as spaces=module:name.'
            )
        names += [word] if word in objects else kind.expand(word)
    return list(dict.fromkeys(names))


def _check_resizable(name: str, space: Space[Any]) -> None:
    for key in SIZE:
        if not space.resizable and getattr(space, key) != type(space).model_fields[key].default:
            raise InputError(f"{name} has no depth or width to change, so leave out {name}.{key}")


def plugin_settings(raw: Mapping[str, Any], chosen: list[str]) -> dict[str, dict[str, Any]]:
    """The dotted keys, by the plug-in that each is for."""
    asked: dict[str, dict[str, Any]] = {}
    for key, value in raw.items():
        owner, dot, field = key.rpartition(".")
        names = _owners(owner, chosen) if dot else []
        if len(names) > 1:  # a family's key goes to the members that have it
            members = [name for name in names if name not in BASELINES]
            load = registry.proxies().load
            names = [name for name in members if field in load(name).model_fields] or members
        for name in names:
            asked.setdefault(name, {})[field] = value
    return asked


def _owners(word: str, chosen: list[str]) -> list[str]:
    """The plug-ins that a key's prefix means: a name, a family, or a plug-in's class name."""
    own = [name for name in chosen if word in (name, name.rpartition(":")[2])]
    if len(own) > 1:
        raise InputError(f"{word} could be {' or '.join(own)}: write its whole name")
    if own:
        return own
    kinds: list[Registry[Any]] = [registry.proxies(), registry.spaces(), registry.references()]
    for kind in kinds:
        if kind.known(word) not in (None, "all"):
            return kind.expand(word)
    if ":" in word:
        return [word]
    known = [name for kind in kinds for name in (*kind.targets, *kind.families) if name != "all"]
    raise unknown("proxy or space", word, dict.fromkeys([*known, *chosen]))


def changes_of(name: str, varied: Mapping[str, Any]) -> list[Changes]:
    """Each variant's settings, from the keys under `vary.NAME`."""
    grid = {key: _values(value) for key, value in varied.items() if key != EACH}
    listed = _values(varied.get(EACH, [])) if not grid else []
    count = math.prod(map(len, grid.values())) if grid else len(listed)
    if not 0 < count <= MAX_VARIANTS:
        raise InputError(f"vary.{name} gives {count:,} variants, and takes 1 to {MAX_VARIANTS}")
    if not all(isinstance(each, Mapping) for each in listed):
        raise InputError(f"vary.{name}.{EACH} takes a list of tables of settings")
    return listed or [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def differing(proxies: Sequence[Proxy]) -> list[str]:
    """The settings in which these variants are not all alike."""
    first, *others = (dict(proxy) for proxy in proxies)
    return [key for key, value in first.items() if any(other[key] != value for other in others)]


def variant_label(name: str, proxy: Proxy, varied: Iterable[str]) -> str:
    """The name of a variant's rows, such as `rwe(images=256)`."""
    settings = ", ".join(f"{key}={format_value(getattr(proxy, key))}" for key in varied)
    return f"{name}({settings})" if settings else name


def _values(given: Any) -> list[Any]:
    if isinstance(given, str):
        return [value for value in given.split(",") if value.strip()]
    return list(given) if isinstance(given, Iterable) else [given]


def proxies_of(
    items: Sequence[Any], preset: str, keys: Mapping[str, Any], optional: Iterable[str]
) -> tuple[dict[str, Proxy], dict[str, Any]]:
    """The proxies by label, and those of the `optional` keys that none of them takes.

    A dictionary holds one proxy's settings, and a plain key goes to all that have it.
    """
    kind = registry.proxies()
    objects: dict[str, list[Any]] = {}
    names, saved = _proxy_names(named(items, kind, objects))
    if not names:
        raise InputError("the list of proxies is empty")
    given = {name: objects.get(name) or [kind.load(name)] for name in names}
    fields = {name: _class_of(own[0]).model_fields for name, own in given.items()}
    known = set().union(*fields.values())
    left = {k: v for k, v in keys.items() if k in {*optional} - known and not _has_owner(k, v)}
    keys = {k: v for k, v in keys.items() if k not in left} | saved
    plain = {k: v for k, v in keys.items() if k in known or not _has_owner(k, v)}
    asked = plugin_settings(flatten({k: v for k, v in keys.items() if k not in plain}), list(given))
    if strangers := asked.keys() - given.keys():
        raise InputError(f"{min(strangers)} has settings here, but is not one of the proxies")
    proxies: dict[str, Proxy] = {}
    for name, own in given.items():
        # A key that none has goes to each, for its error.
        settings = {k: v for k, v in plain.items() if k in fields[name] or k not in known}
        settings |= asked.get(name, {})
        if size := settings.keys() & SIZE:
            raise InputError(f"{min(size)} can't be set: a network is scored at the size it has")
        made = [configure(each, preset, settings) for each in own]
        proxies |= {variant_label(name, each, differing(made)): each for each in made}
    check_all_score(proxies)
    return proxies, left


def _has_owner(key: str, value: Any) -> bool:
    return isinstance(value, Mapping) or "." in key

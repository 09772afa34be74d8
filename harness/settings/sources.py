"""Settings from a study file, the command line and Python keywords, as one flat mapping."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.adapters.functions import DIRECTION
from harness.contracts import InputError
from harness.settings.truth import TruthSource
from harness.support.files import read_versioned
from harness.support.names import NAMES, as_key

STUDY_FORMAT, PLAN_FORMAT = 1, 2
"""The versions of a TOML study file and of `study.json`."""
VARY = "vary"
EACH = "each"
"""`vary.NAME.each` lists the variants one by one, where a grid would give too many."""
DICTIONARY_KEYS = ("spaces", "proxies", "truth", "data")
"""A dictionary under one of these is its value, and not a plug-in's settings."""


def split_arguments(words: Iterable[str]) -> tuple[str | None, dict[str, str]]:
    """The leading file or folder, if there is one, and the `key=value` pairs."""
    file, pairs = None, {}
    for position, word in enumerate(words):
        key, equals, value = word.partition("=")
        if equals and key and not (position == 0 and Path(word).exists()):
            pairs[key.lstrip("-")] = value
        elif position == 0:
            file = word
        else:
            raise InputError(
                f"expected key=value, but found {word!r}. Lists have commas and no spaces, "
                "as in proxies=rwe,flops."
            )
    return file, pairs


def gather(file: str | Path | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The file's settings, then the overrides, with a plug-in's keys dotted."""
    stored = {} if file is None else read_study(file)
    resolved = Path(file or "").suffix.lower() == ".json"
    settings, later = flatten(stored["settings"] if resolved else stored), flatten(overrides)
    preset = settings.get("preset")
    if resolved and str(later.get("preset", preset)).lower() != str(preset):
        raise InputError(
            f"{file} fixes every setting at its {preset} value, so preset= would change nothing. "
            "Give the study's keys without the file."
        )
    is_reseeded = str(later.get("seed", "")) not in ("", str(settings.get("seed", 0)))
    if settings.get("skip") and is_reseeded and "skip" not in later:
        raise InputError(
            f"{file} skips architectures that were used before, and another seed= would draw some "
            "of them again. For more seeds of the proxies, use repeats=. To go ahead, add skip=0."
        )
    if "truth" in later and (resolved or f"reference.{DIRECTION}" in settings):
        settings = _for_another_truth(settings, TruthSource.of(later["truth"]))
    # An override goes to the end, so that `reduced.epochs` wins over a file's `reduced-adam`.
    return _join_names({key: value for key, value in settings.items() if key not in later} | later)


def _join_names(settings: dict[str, Any]) -> dict[str, Any]:
    """`names.rwe` and its like are parts of one key, and no plug-in's settings."""
    parts = [key for key in settings if key.lower().startswith(f"{NAMES}.")]
    names = {as_key(key.partition(".")[2]): settings.pop(key) for key in parts}
    return ({NAMES: names} if names else {}) | settings


def _for_another_truth(saved: dict[str, Any], truth: TruthSource) -> dict[str, Any]:
    """A saved study's settings, without those that only its own ground truth has."""
    if (own := TruthSource.of(saved.get("truth"))) == truth:
        return saved
    is_function = "function" in (own.kind, truth.kind)
    left_out = ("lower_is_better", "reference.") if is_function else ("lower_is_better",)
    return {key: value for key, value in saved.items() if not key.startswith(left_out)}


def read_study(file: str | Path) -> dict[str, Any]:
    """The contents of a TOML study file, or of the `study.json` that a run wrote."""
    path = Path(file).expanduser()
    is_json = path.suffix.lower() == ".json"
    if not path.suffix and not path.exists():
        raise InputError(f"can't read the study file {path}. Settings are written key=value.")
    parse = json.loads if is_json else tomllib.loads
    study = read_versioned(path, "a study file", parse, PLAN_FORMAT if is_json else STUDY_FORMAT)
    if is_json and "settings" not in study:
        raise InputError(f"{path} is not a study file")
    return {key: value for key, value in study.items() if key != "format"}


def write_study(settings: Mapping[str, Any], path: Path) -> None:
    """Write a TOML study file, with a plug-in's settings as dotted keys."""

    def toml(value: Any) -> str:
        # These JSON values are TOML too, which only lacks a null.
        return json.dumps("none" if value is None else value, ensure_ascii=False)

    lines = [f"format = {STUDY_FORMAT}"]
    for key, value in flatten(settings).items():
        owner, dot, field = key.rpartition(".")
        bare = re.fullmatch(r"[\w-]*", owner, re.ASCII)
        lines.append(f"{owner if bare else toml(owner)}{dot}{field} = {toml(value)}")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings as dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_nested = isinstance(value, Mapping) and key.lower() not in DICTIONARY_KEYS
        for name, inner in value.items() if is_nested else [("", value)]:
            if key.lower() == VARY and isinstance(inner, Mapping):
                flat |= flatten({f"{VARY}.{name}": inner})
                continue
            owner, dot, field = (f"{key}.{name}" if name else key).strip().rpartition(".")
            flat[owner + dot + field.lower().replace("-", "_")] = inner
    return flat

"""What makes a study the same as an earlier one, or a larger version of it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from harness.adapters.functions import DIRECTION
from harness.contracts import Neutral
from harness.plan.model import Plan
from harness.plan.sample import is_file
from harness.settings.models import RunnerSettings
from harness.settings.sources import VARY, flatten
from harness.settings.values import format_value
from harness.support.names import NAMES
from harness.support.text import shorten

GROWING_COUNTS = ("repeats", "truth_repeats", "generations", "splits", "budget")
GROWING_LISTS = ("proxies", "spaces", "taus", "generations", "listed_models")


class Definition(BaseModel):
    """The settings that decide a command's results, as dotted keys."""

    settings: dict[str, Any] = {}
    defaults: list[str] = []
    """The proxies' settings that the user didn't choose. Their values may follow the code."""
    fingerprint: str = ""
    counts: dict[str, int] = {}
    """Each proxy's architectures."""

    @classmethod
    def of(
        cls,
        settings: Mapping[str, Any],
        given: Mapping[str, Sequence[str]],
        fingerprint: str,
        ignoring: Collection[str] = (),
    ) -> Self:
        """From a study's nested settings, and the settings of each proxy that were chosen."""
        left_out = VARY, NAMES, "versus", *ignoring
        kept = {key: value for key, value in settings.items() if key not in left_out}
        defaults = [
            f"{name}.{key}" for name in given for key in settings[name] if key not in given[name]
        ]
        flat = flatten(Neutral.values_of(RunnerSettings()) | kept)
        return cls(settings=flat, defaults=defaults, fingerprint=fingerprint)

    @classmethod
    def of_plan(cls, plan: Plan, ignoring: Collection[str] = ()) -> Self:
        """With families and the default sample spelt out, so that growth can be seen."""
        settings: dict[str, Any] = dict(plan.settings)
        settings |= {"proxies": list(plan.proxies), "spaces": list(plan.spaces)}
        if not is_file(settings["architectures"]):
            settings["architectures"] = "a sample"
        definition = cls.of(settings, plan.given, plan.data.fingerprint, ignoring)
        for label in plan.proxies:
            definition.counts[label] = max(
                space.counts.get(label, len(space.architectures)) for space in plan.spaces.values()
            )
        return definition

    def conflict_with(self, earlier: "Definition") -> str:
        """How this differs from the earlier study, or nothing if it includes all of that."""
        unimportant = set(self.defaults) & set(earlier.defaults)
        if self.fingerprint and self.fingerprint == earlier.fingerprint:
            unimportant.add("data")
        for key, before in earlier.settings.items():
            now = self.settings.get(key, before)
            if key not in unimportant and not _includes(key, now, before):
                old, new = (shorten(format_value(value), 80) for value in (before, now))
                return f"it has {key}={old}, and this one has {key}={new}"
        # Equal budgets may give other sizes with other workers, and have been compared above.
        if earlier.counts and not ("budget" in earlier.settings and "budget" in self.settings):
            least, fewest = (
                min(each.counts[p] for p in earlier.counts) for each in (earlier, self)
            )
            if fewest < least:
                return f"it has {least:,} architectures or more for each proxy, and this {fewest:,}"
        return ""


def _includes(key: str, now: Any, before: Any) -> bool:
    match now, before:
        case _, (None | "auto") if key.endswith(f".{DIRECTION}"):
            return True
        case ((int() | float()), (int() | float())) if key in GROWING_COUNTS:
            return now >= before
        case list(), list() if key in GROWING_LISTS:
            return set(now) >= set(before)
        case str(), "none" if key == "truth":
            return True
        case str(), str() if key in ("data", "truth", "architectures"):
            return Path(now).expanduser().resolve() == Path(before).expanduser().resolve()
    return bool(now == before)

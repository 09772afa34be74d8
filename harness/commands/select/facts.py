"""What can be known of an architecture without training it: its size, speed and features."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from harness.analyse.resampling import Floats
from harness.calibration.learning import in_words
from harness.calibration.model import SCORE
from harness.commands.select.settings import SelectSettings
from harness.contracts import InputError, PopulationProxy, Space
from harness.data.downloads import fetch
from harness.evaluate.runner import Runner
from harness.evaluate.scores import Row
from harness.evaluate.tasks import Request
from harness.experiment.study import TIMER, one_at_a_time, timer
from harness.settings.config import Config
from harness.support.text import count, unknown

PARAMS, MACS, LATENCY = "params", "flops", TIMER


class Facts:
    """Measures each through the runner, once, and only when it is asked for."""

    def __init__(self, study: Config[SelectSettings], runner: Runner) -> None:
        self.runner, self.settings = runner, study.settings
        (self.space,) = study.spaces.items()
        self.parts = [label for label in study.proxies if study.names[label] in study.requested]
        self.proxies = {label: (study.names[label], own) for label, own in study.proxies.items()}
        self.proxies[LATENCY] = timer()
        self.published = _published_latency(*self.space, study.settings.latency_device)
        self.rows: dict[str, dict[str, Row]] = defaultdict(dict)
        """For each proxy and architecture, the row of its last checkpoint."""

    def amounts(self, label: str, architectures: Sequence[str]) -> Floats:
        """Parameters, multiply-adds or milliseconds, with NaN where they are unknown."""
        if label == LATENCY and self.published:
            return np.array([self.published.get(text, math.nan) for text in architectures])
        scores = np.array([row["score"] for row in self._measured(label, architectures)], float)
        return -scores if label == LATENCY else scores  # as a proxy, it scores the faster higher

    def features(self, architectures: Sequence[str]) -> Floats:
        """Architectures x features, in which NaN marks a failure."""
        columns = []
        for label in self.parts:
            rows = self._measured(label, architectures)
            values = [row["extras"] | {SCORE: row["score"]} for row in rows]
            columns += [[own.get(name) for own in values] for name in self._feature_names(label)]
        return np.array(columns, float).T

    def with_features(self, architectures: Sequence[str]) -> list[str]:
        """Those for which some part gave a result."""
        parts = [self._measured(label, architectures) for label in self.parts]
        return [
            text
            for text, *rows in zip(architectures, *parts, strict=True)
            if any(row["status"] == "ok" for row in rows)
        ]

    def feature_words(self) -> list[str]:
        """What each column of `features` is."""
        return [
            in_words(label, self.proxies[label][1], name)
            for label in self.parts
            for name in self._feature_names(label)
        ]

    def failures(self) -> list[str]:
        """A sentence for each cause of a missing figure."""
        return [
            f"{label} gave nothing for {count(times, 'architecture')}: {cause}"
            for label, rows in self.rows.items()
            for cause, times in Counter(row["cause"] for row in rows.values()).items()
            if cause
        ]

    def crashes(self) -> int:
        """How many evaluations the same command tries again."""
        return sum(row["crashed"] for rows in self.rows.values() for row in rows.values())

    def _feature_names(self, label: str) -> Iterable[str]:
        proxy = self.proxies[label][1]
        if isinstance(proxy, PopulationProxy):  # whose own score depends on the others
            return next(filter(None, (row["extras"] for row in self.rows[label].values())), [SCORE])
        return proxy.features or [SCORE]

    def _measured(self, label: str, architectures: Sequence[str]) -> list[Row]:
        known = self.rows[label]
        if new := [text for text in dict.fromkeys(architectures) if text not in known]:
            # The first seed serves every selection, so that they share their stored results.
            whole = Request(self.space, self.proxies[label], new, [0], label)
            for request in one_at_a_time(whole) if label == LATENCY else [whole]:
                known |= {row["architecture"]: row for row in self.runner.evaluate([request])}
        return [known[text] for text in architectures]


def _published_latency(name: str, space: Space[Any], device: str | None) -> dict[str, float]:
    if device is None:
        return {}
    devices = {each.lower(): times for each, times in space.published_latency(fetch).items()}
    if not devices:
        raise InputError(f"{name} has no published speeds. Drop latency_device= to measure them.")
    if device.lower() not in devices:
        raise unknown("latency_device", device, devices)
    return devices[device.lower()]

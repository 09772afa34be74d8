"""What is known of an architecture before any training: its sizes, and its features."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from harness.analyse.resampling import Floats
from harness.calibration.learning import in_words
from harness.calibration.model import SCORE
from harness.commands.settings import SelectSettings
from harness.contracts import InputError, PopulationProxy, Space
from harness.data.downloads import fetch
from harness.evaluate.scores import Row
from harness.experiment.scoring import latency_proxy
from harness.settings.config import Config, NamedProxy
from harness.support.text import count, unknown

PARAMS, MACS, LATENCY = "params", "flops", "latency"

Measure = Callable[[Sequence[str], str], Iterable[Row]]
"""A row for each architecture, from the proxy with this label."""


def proxies_of(config: Config[SelectSettings]) -> dict[str, NamedProxy]:
    """Every proxy that may be measured, by label."""
    return {label: config.named(label) for label in config.proxies} | {LATENCY: latency_proxy()}


class Features:
    """Measures each once, and only when it is asked for."""

    def __init__(self, config: Config[SelectSettings], space: Space[Any], measure: Measure) -> None:
        self.parts = [label for label in config.proxies if config.names[label] in config.requested]
        self.proxies, self.measure = config.proxies, measure
        device = config.settings.latency_device
        self.published = _published_latency(config.only_space(), space, device) if device else {}
        self._rows: dict[str, dict[str, Row]] = {}
        self._values: dict[tuple[str, str], Floats] = {}

    def costs(self, label: str, architectures: Sequence[str]) -> Floats:
        """Parameters, multiply-adds or milliseconds, with NaN where they are unknown."""
        if label == LATENCY and self.published:
            return np.array([self.published.get(text, math.nan) for text in architectures])
        scores = np.array([row["score"] for row in self._measured(label, architectures)], float)
        return -scores if label == LATENCY else scores  # as a proxy, it scores the faster higher

    def of(self, architectures: Sequence[str]) -> Floats:
        """Architectures x features, in which NaN marks a failure."""
        blocks = []
        for label in self.parts:
            rows = self._measured(label, architectures)
            blank = np.full(len(names := self._names(label)), np.nan)
            for text, row in zip(architectures, rows, strict=True):
                if (row["extras"] or row["status"] == "ok") and (label, text) not in self._values:
                    own = row["extras"] | {SCORE: row["score"]}
                    self._values[label, text] = np.array([own.get(name) for name in names], float)
            values = [self._values.get((label, text), blank) for text in architectures]
            blocks.append(np.reshape(values, (-1, len(names))))
        return np.hstack(blocks)

    def having_some(self, architectures: Sequence[str]) -> list[str]:
        """Those for which some part gave a result."""
        has_some = np.isfinite(self.of(architectures)).any(axis=1)
        return [architectures[index] for index in np.flatnonzero(has_some).tolist()]

    def words(self) -> list[str]:
        """What each feature is."""
        return [
            in_words(label, self.proxies[label], name)
            for label in self.parts
            for name in self._names(label)
        ]

    def so_far(self) -> pd.DataFrame:
        """Every measurement."""
        return pd.DataFrame(row for own in self._rows.values() for row in own.values())

    def failures(self) -> list[str]:
        """A sentence for each cause of a missing figure."""
        sentences = []
        for label, rows in self._rows.items():
            causes = [row["cause"] for row in rows.values() if row["cause"]]
            sentences += [
                f"{label} gave nothing for {count(causes.count(cause), 'architecture')}: {cause}"
                for cause in dict.fromkeys(causes)
            ]
        return sentences

    def _measured(self, label: str, architectures: Sequence[str]) -> list[Row]:
        known = self._rows.setdefault(label, {})
        if new := [text for text in dict.fromkeys(architectures) if text not in known]:
            known |= zip(new, self.measure(new, label), strict=True)
        return [known[text] for text in architectures]

    def _names(self, label: str) -> list[str]:
        proxy = self.proxies[label]
        if isinstance(proxy, PopulationProxy):  # whose own score depends on the others
            extras = (row["extras"] for row in self._rows[label].values())
            return list(next(filter(None, extras), [SCORE]))
        return list(proxy.features or [SCORE])


def _published_latency(name: str, space: Space[Any], device: str) -> Mapping[str, float]:
    devices = {each.lower(): times for each, times in space.published_latency(fetch).items()}
    if not devices:
        raise InputError(f"{name} has no published speeds. Drop latency_device= to measure them.")
    if device.lower() not in devices:
        raise unknown("latency_device", device, devices)
    return devices[device.lower()]

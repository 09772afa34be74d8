"""The candidates: their sizes and features, the limits, and mutations of the best so far."""

import math
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from harness.analyse.resampling import Floats
from harness.calibration.learning import in_words
from harness.calibration.model import SCORE
from harness.commands.settings import SelectSettings
from harness.contracts import InputError, PopulationProxy, Space, Table
from harness.data.downloads import fetch
from harness.experiment.lifecycle import Experiment
from harness.experiment.scoring import Scorer, latency_proxy
from harness.plan import sample
from harness.support.text import count, unknown
from harness.tables.architectures import read_architectures

PARAMS, MACS, LATENCY = "params", "flops", "latency"
MUTATIONS = 40
"""Tries for each parent."""


class Features:
    """Measures each through the runner, once, and only when it is asked for."""

    def __init__(self, experiment: Experiment[SelectSettings], space: Space[Any]) -> None:
        config, named = experiment.config, (experiment.space[0], space)
        self.parts = [label for label in config.proxies if config.names[label] in config.requested]
        self.proxies = {label: config.named(label) for label in config.proxies}
        self.proxies[LATENCY] = latency_proxy()
        self.published = _published_latency(*named, config.settings.latency_device)
        # The first seed serves every selection, so that they share their stored results.
        self.scorer = Scorer(experiment.runner, named, self.proxies, [0])

    def costs(self, label: str, architectures: Sequence[str]) -> Floats:
        """Parameters, multiply-adds or milliseconds, with NaN where they are unknown."""
        if label == LATENCY and self.published:
            return np.array([self.published.get(text, math.nan) for text in architectures])
        scores = self.scorer.score(architectures, label).score.to_numpy()
        return -scores if label == LATENCY else scores  # as a proxy, it scores the faster higher

    def of(self, architectures: Sequence[str]) -> Floats:
        """Architectures x features, in which NaN marks a failure."""
        columns = []
        for label in self.parts:
            rows = self.scorer.score(architectures, label)
            pairs = zip(rows.extras, rows.score, strict=True)
            values = [extras | {SCORE: score} for extras, score in pairs]
            columns += [[own.get(name) for own in values] for name in self._names(label)]
        return np.array(columns, float).T

    def having_some(self, architectures: Sequence[str]) -> list[str]:
        """Those for which some part gave a result."""
        rows = self.scorer.score(architectures, *self.parts)
        measured = set(rows.architecture[rows.status == "ok"])
        return [text for text in architectures if text in measured]

    def words(self) -> list[str]:
        """What each feature is."""
        return [
            in_words(label, self.proxies[label][1], name)
            for label in self.parts
            for name in self._names(label)
        ]

    def failures(self) -> list[str]:
        """A sentence for each cause of a missing figure."""
        causes = self.scorer.so_far().query("cause != ''").groupby(["proxy", "cause"], sort=False)
        return [
            f"{label} gave nothing for {count(len(rows), 'architecture')}: {cause}"
            for (label, cause), rows in causes
        ]

    def _names(self, label: str) -> Iterable[str]:
        proxy = self.proxies[label][1]
        if isinstance(proxy, PopulationProxy):  # whose own score depends on the others
            rows = self.scorer.so_far()
            return next(filter(None, rows.extras[rows.proxy == label]), [SCORE])
        return proxy.features or [SCORE]


def _published_latency(name: str, space: Space[Any], device: str | None) -> dict[str, float]:
    if device is None:
        return {}
    devices = {each.lower(): times for each, times in space.published_latency(fetch).items()}
    if not devices:
        raise InputError(f"{name} has no published speeds. Drop latency_device= to measure them.")
    if device.lower() not in devices:
        raise unknown("latency_device", device, devices)
    return devices[device.lower()]


class Limit(NamedTuple):
    """The most that an architecture may have of something."""

    key: str
    label: str
    most: float
    unit: str

    def words(self, amount: float) -> str:
        """An amount with its unit."""
        return f"{amount:{',.0f' if amount >= 1000 else '.4g'}} {self.unit}"


class Candidates:
    """It reads no accuracy. A table only says which architectures can be picked."""

    def __init__(
        self, experiment: Experiment[SelectSettings], space: Space[Any], table: Table | None
    ) -> None:
        self.settings, self.space, self.table = experiment.settings, space, table
        self.features = Features(experiment, space)
        self._distinct = partial(experiment.runner.distinct, (experiment.space[0], space))
        self.limits = [
            Limit(key, label, most, unit)
            for key, label, unit in (
                ("max_params", PARAMS, "parameters"),
                ("max_macs", MACS, "multiply-adds"),
                ("max_latency", LATENCY, "ms"),
            )
            if (most := getattr(self.settings, key))
        ]
        self.drawn = self._distinct(self._draw())
        self._children: dict[str, list[str]] = {}

    @cached_property
    def start(self) -> list[str]:
        """The drawn architectures that keep to the limits, in random order."""
        kept = self.drawn
        for limit in self.limits:
            amounts = self.features.costs(limit.label, kept)
            if not (amounts <= limit.most).any():
                raise self._unmet(limit, len(kept), amounts[np.isfinite(amounts)].tolist())
            kept = list(compress(kept, amounts <= limit.most))
        return kept

    def largest_first(self) -> list[str]:
        """The starting pool by its parameters."""
        order = np.argsort(-self.features.costs(PARAMS, self.start), kind="stable")
        return [self.start[index] for index in order]

    def within_limits(self, architectures: Sequence[str]) -> list[str]:
        """Those that keep to every limit."""
        kept = list(architectures)
        for limit in self.limits:
            kept = list(compress(kept, self.features.costs(limit.label, kept) <= limit.most))
        return kept

    def around(self, parents: Iterable[str], picked: Iterable[str]) -> list[str]:
        """The starting pool and the parents' mutations within the limits, less picked networks."""
        parents = [] if self.settings.architectures else parents
        children = (child for parent in parents for child in self._mutations(parent))
        return self._distinct([*self.start, *children], picked)

    def _mutations(self, parent: str) -> list[str]:
        if parent not in self._children:
            rng = np.random.default_rng([self.settings.seed, zlib.crc32(parent.encode())])
            space, genome = self.space, self.space.parse(parent)
            texts = (space.format(space.mutate(genome, rng)) for _ in range(MUTATIONS))
            self._children[parent] = self.within_limits(self._distinct(self._trainable(texts)))
        return self._children[parent]

    def _trainable(self, architectures: Iterable[str]) -> list[str]:
        distinct = dict.fromkeys(architectures)
        return [text for text in distinct if not self.table or text in self.table.accuracy]

    def _draw(self) -> list[str]:
        size, seed, file = self.settings.pool, self.settings.seed, self.settings.architectures
        if file:
            if listed := self._trainable(read_architectures(file, self.space)):
                return sample.shuffled(listed, {}, seed)
            raise InputError(f"the table has none of the architectures in {file}")
        if self.table:
            drawn = sample.from_table(self.table, size, seed)
        elif self.features.published and self.settings.max_latency:
            return sample.shuffled(self.features.published, {}, seed)[:size]  # no other has a speed
        else:
            drawn = sample.from_space(self.space, size, seed, exactly=False)
        # A sample keeps relatives together, and the first picks should not be one family.
        texts = drawn.architectures
        return sample.shuffled(texts, {}, seed) if drawn.lineage else texts

    def _unmet(self, limit: Limit, candidates: int, amounts: list[float]) -> InputError:
        others = "" if candidates == len(self.drawn) else " that meet the other limits"
        opening = (
            f"none of the {candidates:,} candidates{others} is within {limit.words(limit.most)}"
        )
        if not amounts:
            return InputError(
                " ".join([f"{opening}, since none has a figure.", *self.features.failures()])
            )
        return InputError(
            f"{opening}. The least is {limit.words(min(amounts))}. Raise {limit.key}=, or give "
            "more candidates with pool= or architectures=."
        )

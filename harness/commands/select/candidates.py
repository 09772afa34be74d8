"""The candidates: a pool within the limits, and mutations of the best so far."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from harness.analyse.resampling import Floats
from harness.commands.select.features import LATENCY, MACS, PARAMS, Features
from harness.commands.settings import SelectSettings
from harness.contracts import InputError, Space, Table
from harness.plan import sample
from harness.tables.architectures import read_architectures

MUTATIONS = 40
"""Tries for each parent."""
LEAST_SPREAD = 0.5
"""Of log parameters, so that slight differences in a pool of nearly equal sizes stay slight."""


class Amount(NamedTuple):
    """Something that can be limited."""

    key: str
    label: str
    column: str
    unit: str

    def words(self, amount: float) -> str:
        """An amount with its unit."""
        return f"{amount:{',.0f' if amount >= 1000 else '.4g'}} {self.unit}"


AMOUNTS = (
    Amount("max_params", PARAMS, "params", "parameters"),
    Amount("max_macs", MACS, "macs", "multiply-adds"),
    Amount("max_latency", LATENCY, "latency_ms", "ms"),
)


class Candidates:
    """It reads no accuracy. A table only says which architectures can be picked."""

    def __init__(
        self,
        settings: SelectSettings,
        space: Space[Any],
        features: Features,
        table: Table | None = None,
        network: Callable[[str], str] = str,
        tries: int = MUTATIONS,
    ) -> None:
        """`network` gives the same text for all the architectures that build one network."""
        self.settings, self.space, self.features, self.table = settings, space, features, table
        self.network, self.tries = cache(network), tries
        self.limits: dict[Amount, float] = {
            amount: most for amount in AMOUNTS if (most := getattr(settings, amount.key))
        }
        self.drawn = self.distinct(self._draw())
        self._children: dict[str, list[str]] = {}

    @cached_property
    def start(self) -> list[str]:
        """The drawn architectures that keep to the limits, in random order."""
        kept = self.drawn
        for limit, most in self.limits.items():
            amounts = self.features.costs(limit.label, kept)
            if not (amounts <= most).any():
                raise self._unmet(limit, len(kept), amounts[np.isfinite(amounts)].tolist())
            kept = list(compress(kept, amounts <= most))
        return kept

    @cached_property
    def by_size(self) -> list[str]:
        """The starting pool, with the most parameters first."""
        order = np.argsort(-self.features.costs(PARAMS, self.start), kind="stable")
        return [self.start[index] for index in order]

    def check(self) -> None:
        """Refuse limits that nothing meets, and features that say nothing, before any training."""
        if not self.features.having_some(self.largest(1)):
            raise InputError(
                " ".join(["there is nothing to learn from.", *self.features.failures()])
            )

    def largest(self, size: int) -> list[str]:
        """So many of the starting pool. Those without features come last, as they may not run."""
        end = size = min(size, len(self.by_size))
        while len(seen := self.features.having_some(self.by_size[:end])) < size:
            if end >= len(self.by_size):
                return list(dict.fromkeys([*seen, *self.by_size]))[:size]
            end *= 2
        return seen[:size]

    def relative_size(self, architectures: Sequence[str]) -> Floats:
        """Log parameters, in standard deviations of the starting pool's."""
        pool = np.log1p(self.features.costs(PARAMS, self.start))
        spread = max(LEAST_SPREAD, np.nanstd(pool))
        return np.asarray(
            np.nan_to_num(np.log1p(self.features.costs(PARAMS, architectures))) / spread
        )

    def within_limits(self, architectures: Sequence[str]) -> list[str]:
        """Those that keep to every limit."""
        kept = list(architectures)
        for limit, most in self.limits.items():
            kept = list(compress(kept, self.features.costs(limit.label, kept) <= most))
        return kept

    def distinct(self, architectures: Iterable[str], known: Iterable[str] = ()) -> list[str]:
        """The first architecture of each network, except the networks of the `known` ones."""
        first = dict.fromkeys(map(self.network, known), "")
        for text in architectures:
            first.setdefault(self.network(text), text)
        return list(filter(None, first.values()))

    def mutations(self, parent: str) -> list[str]:
        """Its children within the limits. A list of candidates doesn't grow."""
        if parent not in self._children and not self.settings.architectures:
            rng = np.random.default_rng([self.settings.seed, zlib.crc32(parent.encode())])
            space, genome = self.space, self.space.parse(parent)
            texts = (space.format(space.mutate(genome, rng)) for _ in range(self.tries))
            self._children[parent] = self.within_limits(self.distinct(self._trainable(texts)))
        return self._children.get(parent, [])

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

    def _unmet(self, limit: Amount, candidates: int, amounts: list[float]) -> InputError:
        others = "" if candidates == len(self.drawn) else " that meet the other limits"
        most = limit.words(self.limits[limit])
        opening = f"none of the {candidates:,} candidates{others} is within {most}"
        if not amounts:
            return InputError(
                " ".join([f"{opening}, since none has a figure.", *self.features.failures()])
            )
        return InputError(
            f"{opening}. The least is {limit.words(min(amounts))}. Raise {limit.key}=, or give "
            "more candidates with pool= or architectures=."
        )

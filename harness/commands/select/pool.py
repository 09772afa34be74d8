"""The candidates: a sample that keeps to the limits, and mutations of the best so far."""

import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from harness.commands.select.facts import LATENCY, MACS, PARAMS, Facts
from harness.contracts import InputError, Table
from harness.plan import sample
from harness.tables.architectures import read_architectures

MUTATIONS = 40
"""Tries for each parent."""


class Limit(NamedTuple):
    """The most that an architecture may have of something."""

    key: str
    label: str
    most: float
    unit: str

    def words(self, amount: float) -> str:
        """An amount with its unit."""
        return f"{amount:{',.0f' if amount >= 1000 else '.4g'}} {self.unit}"


class Pool:
    """It reads no accuracy. A table only says which architectures can be picked."""

    def __init__(self, facts: Facts, table: Table | None) -> None:
        self.facts, self.table, self.settings = facts, table, facts.settings
        self.space = facts.space[1]
        self.limits = [
            Limit(key, label, most, unit)
            for key, label, unit in (
                ("max_params", PARAMS, "parameters"),
                ("max_macs", MACS, "multiply-adds"),
                ("max_latency", LATENCY, "ms"),
            )
            if (most := getattr(self.settings, key))
        ]
        self.drawn = self._draw()
        self._children: dict[str, list[str]] = {}

    @cached_property
    def start(self) -> list[str]:
        """The drawn architectures that keep to the limits, in random order."""
        kept = self.drawn
        for limit in self.limits:
            amounts = self.facts.amounts(limit.label, kept)
            if not (amounts <= limit.most).any():
                raise self._unmet(limit, len(kept), amounts[np.isfinite(amounts)].tolist())
            kept = list(compress(kept, amounts <= limit.most))
        return kept

    def largest_first(self) -> list[str]:
        """The starting pool by its parameters."""
        order = np.argsort(-self.facts.amounts(PARAMS, self.start), kind="stable")
        return [self.start[index] for index in order]

    def within_limits(self, architectures: Sequence[str]) -> list[str]:
        """Those that keep to every limit."""
        kept = list(architectures)
        for limit in self.limits:
            kept = list(compress(kept, self.facts.amounts(limit.label, kept) <= limit.most))
        return kept

    def around(self, parents: Iterable[str]) -> list[str]:
        """The starting pool, and the mutations of these that keep to the limits."""
        parents = [] if self.settings.architectures else parents
        children = (child for parent in parents for child in self._mutations(parent))
        return list(dict.fromkeys([*self.start, *children]))

    def _mutations(self, parent: str) -> list[str]:
        if parent not in self._children:
            rng = np.random.default_rng([self.settings.seed, zlib.crc32(parent.encode())])
            space, genome = self.space, self.space.parse(parent)
            texts = (space.format(space.mutate(genome, rng)) for _ in range(MUTATIONS))
            self._children[parent] = self.within_limits(self._trainable(texts))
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
        elif self.facts.published and self.settings.max_latency:
            return sample.shuffled(self.facts.published, {}, seed)[:size]  # no other has a speed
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
                " ".join([f"{opening}, since none has a figure.", *self.facts.failures()])
            )
        return InputError(
            f"{opening}. The least is {limit.words(min(amounts))}. Raise {limit.key}=, or give "
            "more candidates with pool= or architectures=."
        )

"""NSGA-II (Deb et al., 2002) and random search over any space. Neither evaluates anything."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from harness.analyse.resampling import Floats
from harness.contracts import Space
from harness.support.optional import pygmo

CROSSOVER_RATE = 0.9
BREEDING_TRIES = 200
"""Duplicate children in a row, after which a random architecture takes the place."""
SAMPLING_TRIES = 5000
"""Duplicate samples in a row, after which the space counts as exhausted."""
TWIN_TRIES = 2 * BREEDING_TRIES
"""The same for new architectures of known networks. It is fewer, since each has to be built."""


class Point(NamedTuple):
    """An architecture's objectives: a higher score and a lower cost are better."""

    score: float
    cost: float


class NSGA2:
    """Call `ask`, evaluate, and `tell`. The same seed and answers give the same questions."""

    def __init__(
        self,
        space: Space[Any],
        size: int,
        seed: int,
        excluded: Iterable[str] = (),
        network: Callable[[str], str] = str,
    ) -> None:
        """`network` gives the same text for architectures that build one network."""
        self.space, self.size, self.rng = space, size, np.random.default_rng(seed)
        self.network = network
        self.seen = set(excluded)
        self.networks: set[str] = set()
        self.offspring: list[str] = []
        self.population: list[str] = []
        """The survivors, by front and then by crowding distance."""

    def ask(self) -> list[str]:
        """The next generation, all of it new. It is short or empty if the space has run out."""
        self.offspring = []
        while len(self.offspring) < self.size and (text := self._newcomer()):
            self.seen.add(text)
            self.networks.add(self.network(text))
            self.offspring.append(text)
        return self.offspring

    def tell(self, points: Mapping[str, Point]) -> None:
        """Choose survivors from parents and offspring. One that has no point has failed."""
        viable = [text for text in (*self.population, *self.offspring) if text in points]
        losses = np.array([(-points[text].score, points[text].cost) for text in viable], float)
        self.population, self.offspring = [], []
        if viable:
            best = pygmo().select_best_N_mo(losses, self.size)
            self.population = [viable[best[i]] for i in pygmo().sort_population_mo(losses[best])]

    def _newcomer(self) -> str | None:
        breeding = repeat(self._child, BREEDING_TRIES if self.population else 0)
        draws = chain(breeding, repeat(self.space.sample, SAMPLING_TRIES))
        texts = (self.space.format(draw(self.rng)) for draw in draws)
        unseen = islice((text for text in texts if text not in self.seen), TWIN_TRIES)
        return next((text for text in unseen if self.network(text) not in self.networks), None)

    def _child(self, rng: Generator) -> Any:
        genome = self._tournament_winner(rng)
        if rng.random() < CROSSOVER_RATE:
            genome = self.space.crossover(genome, self._tournament_winner(rng), rng)
        return self.space.mutate(genome, rng)

    def _tournament_winner(self, rng: Generator) -> Any:
        count = len(self.population)
        text = self.population[min(rng.choice(count, min(2, count), replace=False))]
        # Parsed afresh, so that a plug-in that mutates in place can't alter a parent.
        return self.space.parse(text)


def random_search(
    space: Space[Any], count: int, seed: int, network: Callable[[str], str] = str
) -> list[str]:
    """Distinct samples. They start with NSGA-II's first generation, which pairs the two."""
    return NSGA2(space, count, seed, network=network).ask()


REFERENCE = 1.1
"""A tenth beyond the worst corner, so that the two ends of a front count too."""


@dataclass(frozen=True)
class Box:
    """The best and worst of each objective. Hypervolumes compare only within one box."""

    best: Floats
    worst: Floats

    @classmethod
    def around(cls, points: ArrayLike) -> Self:
        """The smallest box that holds these rows of (score, cost)."""
        losses = _losses(points)
        return cls(losses.min(axis=0), losses.max(axis=0))

    def hypervolume(self, points: ArrayLike) -> float:
        """The dominated share of the box with its margin: 1 for a point at the best corner."""
        span = self.worst - self.best
        scaled = (_losses(points) - self.best) / np.where(span > 0, span, 1)
        inside = scaled[(scaled < REFERENCE).all(axis=1)]
        if not len(inside):
            return 0.0
        return float(pygmo().hypervolume(inside).compute([REFERENCE] * 2)) / REFERENCE**2


def _losses(points: ArrayLike) -> Floats:
    losses: Floats = np.asarray(points, float).reshape(-1, 2) * (-1, 1)
    return losses[np.isfinite(losses).all(axis=1)]

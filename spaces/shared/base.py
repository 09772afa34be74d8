"""The bases of the built-in spaces, with the variation of genomes that are vectors of integers."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from harness.contracts import Genome, Space

Genes = tuple[int, ...]

MUTATION_ETA = 3  # NSGA-Net's distribution index


class ImageSpace(Space[Genome]):
    """A space of convolutional networks."""

    needs_images = True

    unscored: ClassVar[tuple[str, ...]] = ()
    """Settings that change no network, and so stay out of the result keys."""

    def identity(self) -> dict[str, Any]:
        return {key: value for key, value in super().identity().items() if key not in self.unscored}


class IntegerSpace(ImageSpace[Genes]):
    """A space in which gene i is any of `range(choices()[i])`."""

    @abstractmethod
    def choices(self) -> Genes:
        """The number of values that each gene can take."""

    def sample(self, rng: Generator) -> Genes:
        return tuple(rng.integers(self.choices()).tolist())

    def crossover(self, first: Genes, second: Genes, rng: Generator) -> Genes:
        """Two-point crossover."""
        start, stop = sorted(rng.choice(np.arange(1, len(first)), size=2, replace=False))
        return first[:start] + second[start:stop] + first[stop:]

    def mutate(self, genome: Genes, rng: Generator) -> Genes:
        """Deb's bounded polynomial mutation, rounded, on each gene with probability 1/genes."""
        genes, span = np.array(genome), np.array(self.choices())
        # Bounds half a step outside the end values give every integer an equal share.
        position = (genes + 0.5) / span
        draw, power = rng.random(len(genes)), MUTATION_ETA + 1
        down = (2 * draw + (1 - 2 * draw) * (1 - position) ** power) ** (1 / power) - 1
        up = 1 - (2 * (1 - draw) + (2 * draw - 1) * position**power) ** (1 / power)
        moved = np.rint(genes + np.where(draw < 0.5, down, up) * span).clip(0, span - 1)
        chosen = rng.random(len(genes)) < 1 / len(genes)
        return tuple(np.where(chosen, moved, genes).astype(int).tolist())


class CategoricalSpace(IntegerSpace):
    """A space whose gene values have no order, so that none is nearer than another."""

    def mutate(self, genome: Genes, rng: Generator) -> Genes:
        """Give one gene another value."""
        position = int(rng.integers(len(genome)))
        count = self.choices()[position]
        gene = (genome[position] + int(rng.integers(1, count))) % count
        return (*genome[:position], gene, *genome[position + 1 :])


def tables_of(space: str) -> tuple[Path, ...]:
    """The space's files in `tables/`."""
    return tuple(sorted(Path(__file__).parents[1].glob(f"tables/{space}-*.json")))

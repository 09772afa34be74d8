"""How alike two architectures are, from the ranks of their features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # It loads each submodule at its first use, and `curves` needs neither.

from harness.analyse.resampling import Floats

# Chosen on Suite-Zero's published scores, where they beat extra trees with 20 to 100 examples.
# A saved model's predictions depend on the first two, so changing them changes its format.
DECAY = 3.0
LINEAR_WEIGHT = 3.0
PENALTY = 0.1
FOCUSES = (0, 1, 2)
"""How strongly a kernel favours the features that follow the truth by themselves."""


@dataclass(frozen=True)
class Kernel:
    """Laplacian, for local detail, plus linear, so that trends continue between the examples."""

    examples: Floats
    """Architectures x features, in which NaN marks a failure. They set the scale of the ranks."""
    relevance: Floats
    """Each feature's share of the distance."""

    @classmethod
    def chosen_for(cls, examples: Floats, target: Floats) -> "Kernel":
        """Of a few kernels, the one with the least leave-one-out error."""
        ranks = quantiles(examples, examples)
        varies, unexplained = np.ptp(ranks, axis=0) > 0, 1 - correlations(ranks, target) ** 2
        shares = (varies / np.maximum(unexplained, 0.01) ** focus for focus in FOCUSES)
        kernels = (cls(examples, share / (share.sum() or 1)) for share in shares)
        return min(kernels, key=lambda kernel: np.mean(kernel.left_out_errors(target) ** 2))

    @cached_property
    def ranks(self) -> Floats:
        """The examples' own."""
        return quantiles(self.examples, self.examples)

    @cached_property
    def inverse(self) -> Floats:
        """Turns the examples' targets into their weights."""
        noise = PENALTY * np.eye(len(self.examples))
        return np.asarray(np.linalg.inv(self.between(self.ranks, self.ranks) + noise))

    def between(self, first: Floats, second: Floats) -> Floats:
        """The likeness of each row of ranks to each other."""
        weighted = first * self.relevance, second * self.relevance
        near = np.exp(-DECAY * scipy.spatial.distance.cdist(*weighted, "cityblock"))
        return np.asarray(near + LINEAR_WEIGHT * (first * self.relevance) @ second.T)

    def of_each(self, ranks: Floats) -> Floats:
        """Each row's likeness to itself."""
        return np.asarray(1 + LINEAR_WEIGHT * ranks**2 @ self.relevance)

    def left_out_errors(self, target: Floats) -> Floats:
        """Each example's, without refitting (Rasmussen and Williams, 2006, equation 5.12)."""
        return np.asarray(self.inverse @ target / self.inverse.diagonal())


def percentiles(truth: Floats) -> Floats:
    """The truth's ranks, from -0.5 to 0.5."""
    return np.asarray((scipy.stats.rankdata(truth) - 0.5) / len(truth) - 0.5)


def correlations(ranks: Floats, target: Floats) -> Floats:
    """Each column's with the target, which is 0 where either is constant."""
    ranks, target = ranks - ranks.mean(axis=0), target - target.mean()
    lengths = np.linalg.norm(ranks, axis=0) * np.linalg.norm(target)
    return np.asarray(target @ ranks / np.maximum(lengths, 1e-12))


def quantiles(values: Floats, examples: Floats) -> Floats:
    """Each value's centred quantile among the examples. A failure is below them all."""
    columns = []
    for column, known in zip(values.T, examples.T, strict=True):
        levels, counts = np.unique(known[np.isfinite(known)], return_counts=True)
        shares = (counts.cumsum() - counts / 2) / max(counts.sum(), 1)
        ranks = np.interp(column, levels, shares, 0, 1) if len(levels) else 0.5
        columns.append(np.where(np.isfinite(column), ranks, 0) - 0.5)
    return np.column_stack(columns)

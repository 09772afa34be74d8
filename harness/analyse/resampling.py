"""Rank statistics of many resamples at once.

A resample is a column of weights: how often it drew each architecture. Column 0 is all ones, so
every function returns the sample's own statistic first, then one for each resample.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Weights = NDArray[np.uint8]

EXACT_KENDALL_LIMIT = 500
"""Above this n, resamples of Kendall's tau use its first-order expansion, not all n² pairs."""

CHUNK_CELLS = 1_000_000
CHUNK_RESAMPLES = 128
"""With a usual sample, this many stay in the processor's cache."""


def resample_count(n: int) -> int:
    """How many resamples n architectures get. A standard error needs only a few hundred."""
    return int(np.clip(1_000_000 // max(n, 1), 200, 2000))


def draw_weights(groups: Integers, seed: int) -> Weights:
    """Draw whole groups, numbered from 0, with replacement."""
    rng, size = np.random.default_rng(seed), groups.max(initial=-1) + 1
    counts = np.ones((1 + resample_count(len(groups)), size), np.uint8)
    for resample in counts[1:]:
        resample[:] = np.bincount(rng.integers(size, size=size), minlength=size)
    return counts.T[groups]


def spearman_draws(a: Floats, b: Floats, weights: Weights) -> Floats:
    """Spearman's correlation, NaN where either variable is constant."""
    first, second, parts = _Levels(a), _Levels(b), []
    for chunk in _chunks(weights):
        x, y = first.centred_ranks(chunk), second.centred_ranks(chunk)
        weighted = x * chunk
        pairs = (weighted, y), (weighted, x), (y * chunk, y)
        parts.append([np.einsum("nb,nb->b", *pair) for pair in pairs])
    return _normalise(*np.hstack(parts))


def residual_draws(a: Floats, b: Floats, weights: Weights) -> Floats:
    """Pearson's correlation of two residuals, whose means are 0."""
    products = np.array([a * b, a * a, b * b])
    return _normalise(*np.hstack([products @ chunk for chunk in _chunks(weights)]))


def kendall_draws(a: Floats, b: Floats, weights: Weights) -> Floats:
    """Kendall's tau-b."""
    first, second = _Levels(a), _Levels(b)
    if len(a) <= EXACT_KENDALL_LIMIT:
        w = weights.astype(float)
        x, y = (np.sign(np.subtract.outer(v.codes, v.codes), dtype=float) for v in (first, second))
        return _normalise(*(np.einsum("nb,nb->b", w, signs @ w) for signs in (x * y, x * x, y * y)))
    # A sum over pairs, w'Sw, is (2w - 1)'S1 to first order around w = 1.
    row_sums = np.array([_concordance(first.codes, second.codes), first.untied, second.untied])
    return _normalise(*np.hstack([row_sums @ (2 * chunk - 1) for chunk in _chunks(weights)]))


DRAWS = {"spearman": spearman_draws, "kendall": kendall_draws}


def selection_draws(score: Floats, truth: Floats, k: int, weights: Weights) -> list[Floats]:
    """Precision and mean regret of the k best scores, expected over random tie-breaks."""
    by_score, by_truth, parts = _Levels(score), _Levels(truth), []
    shortfall = truth.max() - truth
    for chunk in _chunks(weights):
        places = k * chunk.sum(axis=0) / len(score)  # resamples of lineages differ in size
        picked, best = by_score.chance(chunk, places), by_truth.chance(chunk, places)
        hits = np.einsum("nb,nb,nb->b", chunk, picked, best)
        loss = np.maximum(shortfall @ (chunk * (picked - best)), 0)
        parts.append(np.array([hits, loss]) / np.where(places > 0, places, np.nan))
    return list(np.hstack(parts))


class _Levels:
    """A variable's distinct values in rising order. One sort serves every resample."""

    def __init__(self, values: Floats) -> None:
        _, self.codes, self._ties = np.unique(values, return_inverse=True, return_counts=True)
        self.untied = len(values) - self._ties[self.codes]

    @cached_property
    def _members(self) -> sparse.csr_array:
        n, starts = len(self.codes), np.append(0, self._ties.cumsum())
        return sparse.csr_array((np.ones(n), self.codes.argsort(), starts), (len(self._ties), n))

    def centred_ranks(self, weights: Floats) -> Floats:
        tied = self._members @ weights
        ranks: Floats = tied.cumsum(axis=0)
        tied += ranks[-1:]
        tied /= 2
        ranks -= tied
        return ranks.take(self.codes, axis=0)

    def chance(self, weights: Floats, places: Floats) -> Floats:
        """Each architecture's chance of taking one of the top places."""
        tied = self._members @ weights
        left = places - tied.sum(axis=0) + tied.cumsum(axis=0)
        chance: Floats = np.clip(left / np.maximum(tied, 1), 0, 1)
        return chance.take(self.codes, axis=0)


def _concordance(a: Integers, b: Integers) -> Floats:
    """For each point, concordant minus discordant partners, in O(n log² n)."""
    total, stride = np.zeros(len(a)), b.max() + 1
    # Each pair that differs in `a` is counted once: at the highest bit where it differs.
    for bit in range(int(a.max()).bit_length()):
        keys = (a >> bit) * stride + b
        order = keys.argsort()
        keys = keys[order]
        block = keys // stride
        start = (block ^ 1) * stride
        level = start + b[order]
        below = keys.searchsorted(level) - keys.searchsorted(start)
        above = keys.searchsorted(start + stride) - keys.searchsorted(level, "right")
        total[order] += np.where(block & 1, below - above, above - below)
    return total


def _normalise(product: Floats, first: Floats, second: Floats) -> Floats:
    scale = np.where((first > 0) & (second > 0), first * second, np.nan)
    return np.clip(product / np.sqrt(scale), -1, 1)


def _chunks(weights: Weights) -> Iterator[Floats]:
    """A few resamples at a time, so that memory stays small at any n."""
    step = min(max(1, CHUNK_CELLS // max(len(weights), 1)), CHUNK_RESAMPLES)
    for start in range(0, weights.shape[1], step):
        yield np.ascontiguousarray(weights[:, start : start + step], dtype=float)

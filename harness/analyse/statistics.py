"""Rank statistics of plain arrays. Pairs that hold a NaN or an infinity are left out."""

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd
import scipy  # It loads scipy.stats, which takes a second, only once that is used.
from numpy.typing import ArrayLike
from scipy import sparse

from harness.analyse import resampling
from harness.analyse.intervals import ALPHA, Correlation, Estimate, Method, SampleSize
from harness.analyse.resampling import Floats, Integers

MIN_ARCHITECTURES = 3
MIN_TOP = 10
_EXACT_P_LIMIT = 8
_MAX_PIECES = 40
_MIN_FREEDOM = 4
_NEGLIGIBLE = 1e-10


def spearman(a: ArrayLike, b: ArrayLike) -> float:
    """Spearman's correlation, or NaN if it is undefined."""
    a, b = _finite_pairs(a, b)
    return math.nan if why_undefined(a, b) else float(scipy.stats.spearmanr(a, b).statistic)


def spearman_with_failures_last(score: ArrayLike, truth: ArrayLike) -> float:
    """Spearman's correlation, where an architecture without a score ranks below all others."""
    score = np.asarray(score, float)
    return spearman(scipy.stats.rankdata(np.where(np.isfinite(score), score, -np.inf)), truth)


def kendall(a: ArrayLike, b: ArrayLike) -> float:
    """Kendall's tau-b, or NaN if it is undefined."""
    a, b = _finite_pairs(a, b)
    return math.nan if why_undefined(a, b) else float(scipy.stats.kendalltau(a, b).statistic)


def rank_correlation(
    a: ArrayLike,
    b: ArrayLike,
    method: Method = "spearman",
    groups: ArrayLike | None = None,
    seed: int = 0,
    alpha: float = ALPHA,
) -> Estimate:
    """A correlation with its bootstrap interval. Rows that share a group are drawn together."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    labels = np.full(len(a), np.nan) if groups is None else np.asarray(groups)
    order = np.lexsort((b, a))  # so that the order of rows cannot change the resamples
    order = order[np.isfinite(a[order]) & np.isfinite(b[order])]
    a, b, codes = a[order], b[order], group_codes(labels[order])
    if why_undefined(a, b):
        return Estimate()
    draws = resampling.DRAWS[method](a, b, resampling.draw_weights(codes, seed))
    return Correlation(draws, SampleSize.of(codes), method).estimate(alpha)


def p_value(a: ArrayLike, b: ArrayLike, method: Method = "spearman") -> float:
    """The two-sided p-value against no association, for independent rows."""
    a, b = _finite_pairs(a, b)
    if why_undefined(a, b):
        return math.nan
    if len(a) <= _EXACT_P_LIMIT:
        return _exact_p_value(a, b, method)
    test = {"spearman": scipy.stats.spearmanr, "kendall": scipy.stats.kendalltau}[method]
    # The approximation gives 0 for a perfect ranking, which chance gives once in n! orders.
    return max(float(test(a, b).pvalue), math.exp(math.log(2) - math.lgamma(len(a) + 1)))


def why_undefined(score: Floats, truth: Floats) -> str:
    """The reason that finite pairs have no correlation, or an empty string."""
    if len(score) < MIN_ARCHITECTURES:
        return f"fewer than {MIN_ARCHITECTURES} architectures have a score and ground truth"
    if truth.min() == truth.max():
        return "the ground truth is constant"
    return "the score is constant" if score.min() == score.max() else ""


def tied_pairs(values: Floats) -> float:
    """The share of all pairs whose values are equal."""
    ties, n = np.unique(values, return_counts=True)[1], len(values)
    return float(ties @ (ties - 1) / (n * (n - 1)))


def group_codes(labels: ArrayLike) -> Integers:
    """Number the groups from 0. A row whose label is NaN is a group of its own."""
    codes, named = pd.factorize(np.asarray(labels))
    alone = codes < 0
    codes[alone] = len(named) + np.arange(alone.sum())
    return codes


def pareto_front(cost: ArrayLike, quality: ArrayLike) -> Integers:
    """Positions of the points that are better than every cheaper one, cheapest first."""
    cost, quality = np.asarray(cost, float), np.asarray(quality, float)
    order = np.lexsort((-quality, cost))
    order = order[np.isfinite(cost[order]) & np.isfinite(quality[order])]
    best_before = np.maximum.accumulate(np.append(-np.inf, quality[order]))[:-1]
    return np.asarray(order[quality[order] > best_before])


def _finite_pairs(a: ArrayLike, b: ArrayLike) -> tuple[Floats, Floats]:
    a, b = np.asarray(a, float), np.asarray(b, float)
    known = np.isfinite(a) & np.isfinite(b)
    return a[known], b[known]


def _exact_p_value(a: Floats, b: Floats, method: Method) -> float:
    """The share of all orders of `b` that agree or disagree with `a` as much as its own."""
    a, b = (scipy.stats.rankdata(values) - (len(values) + 1) / 2 for values in (a, b))
    shuffled = b[_permutations(len(b))]
    if method == "kendall":
        i, j = np.triu_indices(len(a), 1)
        a, shuffled = np.sign(a[i] - a[j]), np.sign(shuffled[:, i] - shuffled[:, j])
    strength = abs(shuffled @ a)
    return float(np.mean(strength >= strength[0]))


@cache
def _permutations(n: int) -> Integers:
    return np.array(list(itertools.permutations(range(n))))


def beyond_size(score: Floats, truth: Floats, sizes: Sequence[Floats]) -> tuple[Floats, int]:
    """The residual ranks of score and truth as two rows, and the degrees of freedom spent.

    Networks of equal size are compared only with each other. A piecewise linear curve in each
    size takes care of the rest, since a straight line leaves in whatever bends.
    """
    ranks = scipy.stats.rankdata([score, truth], axis=1).T
    strata = _strata(sizes)
    means = sparse.diags_array(1 / strata.sum(axis=1)) @ strata
    left, curves = (each - strata.T @ (means @ each) for each in (ranks, _curves(sizes)))
    strengths, directions = np.linalg.eigh(curves.T @ curves)
    # The curves overlap each other and the strata, so some directions are empty.
    kept = strengths > _NEGLIGIBLE * len(score)
    basis = curves @ (directions[:, kept] / np.sqrt(strengths[kept]))
    left -= basis @ (basis.T @ left)
    spent = strata.shape[0] - 1 + int(kept.sum())
    # Rounding error must not pass for a correlation where size explains everything.
    explained = left.var(axis=0) <= _NEGLIGIBLE * ranks.var(axis=0)
    left[:, explained | (len(score) - spent < _MIN_FREEDOM)] = 0
    return left.T, spent


def _strata(sizes: Sequence[Floats]) -> sparse.csr_array:
    """A row for each set of networks that agree in every size, or else in one. Then the rest."""
    n = len(sizes[0])
    labels = np.full(n, -1)
    for keys in (np.column_stack(sizes), *sizes):
        alone = np.flatnonzero(labels < 0)
        _, codes, ties = np.unique(keys[alone], axis=0, return_inverse=True, return_counts=True)
        labels[alone] = np.where(ties[codes] > 1, labels.max() + 1 + codes, -1)
    codes = np.unique(labels, return_inverse=True)[1]
    return sparse.csr_array((np.ones(n), (codes, np.arange(n))))


def _curves(sizes: Sequence[Floats]) -> Floats:
    """A linear spline's basis in the rank of each size, and the product of those ranks."""
    n = len(sizes[0])
    pieces = min(math.ceil(math.sqrt(n)), math.ceil(n / 2 / len(sizes)), _MAX_PIECES)
    places = (scipy.stats.rankdata(sizes, axis=1) - 1) / (n - 1)
    hats = [1 - abs(pieces * place[:, None] - np.arange(pieces + 1)) for place in places]
    return np.column_stack([*np.maximum(hats, 0), places.prod(axis=0)])


def top_of(results: Floats) -> Floats:
    """The best tenth and any that tie with its last, with NaN for the rest. A few have no top."""
    known = np.sort(results[~np.isnan(results)])
    if len(known) < 2 * MIN_TOP:
        return np.full(len(results), math.nan)
    least = known[-max(MIN_TOP, math.ceil(len(known) / 10))]
    return np.where(results >= least, results, math.nan)

"""Which proxies rank better or worse than chance, allowing for how many were tried.

This is Westfall and Young's (1993) step-down max-T test. Every proxy meets the same random
rearrangements of the truth, so near copies of one proxy cost little more than one.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from harness.analyse.intervals import SampleSize
from harness.analyse.population import Mask
from harness.analyse.resampling import CHUNK_CELLS, Floats, Integers

_ROUNDING = 1e-9


def adjusted_p_values(
    scores: Mapping[str, Floats], truth: Floats, groups: Integers, seed: int
) -> dict[str, float]:
    """Two-sided p-values that hold for all proxies at once.

    Each proxy has repeats x architectures, with NaN where there is no score, and must have a
    correlation. One whose architectures come from too few lineages gets no p-value.
    """
    scored = {name: np.isfinite(repeats).any(axis=0) for name, repeats in scores.items()}
    names = [name for name in scores if SampleSize.of(groups[scored[name]]).gives_interval]
    if not names:
        return {}
    # A mean of Spearman correlations is linear in the repeats' standardised ranks.
    ranks = np.array([np.mean([_ranks(row) for row in scores[name]], axis=0) for name in names])
    masks, rng = np.array([scored[name] for name in names]), np.random.default_rng(seed)
    if SampleSize.of(groups).related:
        draws = _flip_lineages(ranks, masks, truth, groups, rng)
    else:
        draws = _shuffle_truth(ranks, masks, truth, rng)
    return dict(zip(names, _step_down(np.abs(np.vstack(list(draws)))).tolist(), strict=True))


def _shuffle_truth(
    ranks: Floats, masks: Mask, truth: Floats, rng: np.random.Generator
) -> Iterator[Floats]:
    """The sample's statistics, then each shuffle's. Their null variance is 1 at any n."""
    members, truth = masks.T.astype(float), _ranks(truth)
    n, squares = masks.sum(axis=1), np.square(ranks).sum(axis=1)

    def statistics(orders: Floats) -> Floats:
        # Each proxy's own architectures set the scale, since its failures may follow the truth.
        spread = np.square(orders) @ members - np.square(orders @ members) / n
        return _ratio(orders @ ranks.T, squares * spread / (n - 1))

    yield statistics(truth[None])
    for count in _batches(len(truth)):
        yield statistics(rng.permuted(np.tile(truth, (count, 1)), axis=1))


def _flip_lineages(
    ranks: Floats, masks: Mask, truth: Floats, groups: Integers, rng: np.random.Generator
) -> Iterator[Floats]:
    """The same for relatives, which can't be shuffled: each lineage's share takes a random sign."""
    products = [
        own * _ranks(np.where(mask, truth, np.nan)) for own, mask in zip(ranks, masks, strict=True)
    ]
    sums = np.column_stack([np.bincount(groups, each) for each in products]).astype(float)
    shares = _ratio(sums, np.square(sums).sum(axis=0))
    # Ranking centres both variables, which hides one lineage's worth of the sum's variance.
    units = np.array([SampleSize.of(groups[mask]).units for mask in masks])
    yield shares.sum(axis=0, keepdims=True) * np.sqrt(1 - 1 / units)
    for count in _batches(len(shares)):
        yield rng.choice([-1.0, 1.0], (count, len(shares))) @ shares


def _step_down(strengths: Floats) -> Floats:
    """Row 0 is the sample. Each proxy faces the luckiest of those no stronger than itself."""
    order = np.argsort(strengths[0])
    luckiest = np.maximum.accumulate(strengths[:, order], axis=1)
    shares = np.mean(luckiest >= strengths[0, order] - _ROUNDING, axis=0)
    p = np.empty(len(order))
    p[order] = np.maximum.accumulate(shares[::-1])[::-1]
    return p


def _ranks(values: Floats) -> Floats:
    """Midranks with mean 0 and length 1, and 0 where there is no value."""
    known, ranks = np.isfinite(values), np.zeros(len(values))
    _, codes, ties = np.unique(values[known], return_inverse=True, return_counts=True)
    ranks[known] = (ties.cumsum() - (ties + known.sum()) / 2)[codes]
    return ranks / np.linalg.norm(ranks)


def _ratio(value: Floats, variance: Floats) -> Floats:
    """Standardise a value. Without variance there is no evidence, which is 0."""
    return value / np.sqrt(np.where(variance > _ROUNDING**2, variance, np.inf))


def _batches(width: int) -> Iterator[int]:
    """How many draws to make at a time, so that memory stays small at any n."""
    total, step = int(np.clip(2_000_000 // width, 999, 1999)), max(1, CHUNK_CELLS // width)
    for start in range(0, total, step):
        yield min(step, total - start)

"""Whether one space's ground truth is worth ranking against: its range, and its noise."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from harness.analyse import resampling, statistics
from harness.analyse.intervals import Correlation, Estimate, SampleSize
from harness.analyse.population import Population, by_repeat

MAX_REFERENCE_SEEDS = 5
MAX_SPLITS = 10

Pair = tuple[resampling.Floats, resampling.Floats]


def spread(truth: resampling.Floats, chance: float) -> dict[str, Any]:
    """The truth's range, and whether most networks do little better than guessing."""
    if not len(truth):
        return {}
    median = float(np.median(truth))
    perfect = 100 if chance >= 0 else 0  # a percentage, or else a negated loss
    learned = chance + (perfect - chance) / 10
    if chance > 0:  # with many classes, a tenth of the way to 100% is already far above chance
        learned = min(learned, 3 * chance)
    return {
        "truth_min": truth.min(),
        "truth_median": median,
        "truth_max": truth.max(),
        "chance_accuracy": chance,
        "near_chance": median < learned,
    }


def noise(
    references: pd.DataFrame, population: Population, weights: resampling.Weights
) -> dict[str, Any]:
    """The mean Spearman between pairs of the reference's seeds, and the ceiling of their mean."""
    position = population.architectures.get_indexer(pd.Index(references["architecture"]))
    rows = references.assign(position=position)[position >= 0]
    seeds = by_repeat(rows, "truth", len(population.truth))
    pairs = list(itertools.combinations(seeds[:MAX_REFERENCE_SEEDS], 2))
    if (agreement := _agreement(pairs, population, weights)) is None:
        return {}
    if (between_halves := _agreement(_halves(seeds), population, weights)) is None:
        return {}
    # The noise of a mean goes as one over its seeds, so uneven counts take their harmonic mean.
    counts = rows.dropna(subset="truth")["position"].value_counts()
    halves_in_truth = 1 / (1 / counts).mean() / (len(seeds) // 2)
    limit = Estimate(*(ceiling(value, halves_in_truth) for value in between_halves.estimate()))
    return (
        {"reference_n": agreement.sample.n}
        | agreement.estimate().columns("reference_spearman")
        | limit.columns("ceiling")
    )


def ceiling(agreement: float, seeds: float) -> float:
    """What a perfect proxy reaches against a mean of seeds: the root of its reliability."""
    if agreement <= 0:
        return 0
    return math.sqrt(seeds * agreement / (1 + (seeds - 1) * agreement))  # Spearman and Brown


def _halves(seeds: resampling.Floats) -> list[Pair]:
    """The means of two separate halves of the seeds, for several ways to split them.

    One diverged run moves a mean a long way, which the ranks of single seeds do not show.
    """
    half = len(seeds) // 2
    distinct = len(seeds) if len(seeds) % 2 else half
    orders = (np.roll(seeds, turn, axis=0) for turn in range(min(distinct, MAX_SPLITS)))
    return [(order[:half].mean(axis=0), order[half : 2 * half].mean(axis=0)) for order in orders]


def _agreement(
    pairs: list[Pair], population: Population, weights: resampling.Weights
) -> Correlation | None:
    """The pairs' mean Spearman on the architectures that all of them have, if it is defined."""
    if not pairs:
        return None
    known = np.isfinite(pairs).all(axis=(0, 1))
    if any(statistics.why_undefined(a[known], b[known]) for a, b in pairs):
        return None
    draws = [resampling.spearman_draws(a[known], b[known], weights[known]) for a, b in pairs]
    return Correlation(np.mean(draws, axis=0), SampleSize.of(population.groups[known]))

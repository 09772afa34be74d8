"""Many short runs, and then longer ones for the best of them."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from harness.analyse.resampling import Floats
from harness.commands.select import strategy
from harness.commands.select.budget import Plan, Run
from harness.commands.select.candidates import Candidates
from harness.commands.select.strategy import Results

ROUNDS, OPENING_ROUNDS = 5, 2
"""The shortest runs come in five rounds. The first two need no results, and so run as one."""
PARENTS = 10
SIZE_WEIGHT = 2.0
"""Short runs favour networks that start fast. So a standard deviation of the pool's log
parameters is worth this many standard deviations of their results."""


def next_runs(
    pool: Candidates, plan: Plan, results: Mapping[Run, float], tried: Collection[Run]
) -> Iterator[list[Run]]:
    """The next round at each length that lacks runs, from the shortest.

    The last has a full training for every screened architecture that is left, best first.
    """
    ranking: list[str] = []
    for epochs, wanted in plan.items():
        done = [run.architecture for run in tried if run.epochs == epochs]
        own, left = at_length(results, epochs), max(wanted - len(done), 0) if epochs else None
        if left and epochs == next(iter(plan)):
            everything = list(dict.fromkeys(run.architecture for run in tried))
            texts = _explore(pool, own, everything, wanted, len(done))
        else:
            texts = pool.distinct(ranking, done)
        yield [Run(text, epochs) for text in texts[:left]]
        if epochs:  # those that had a longer run come first, unless it failed
            ranking = [*_ranked(pool, own), *(text for text in ranking if text not in done)]


def plain_screening(
    by_size: Sequence[str], plan: Plan, figures: Callable[[Sequence[str], int | None], Results]
) -> list[Run]:
    """The rival: the largest get the shortest runs, and the best at each length go on."""
    runs, texts = [], list(by_size)
    for epochs, wanted in plan.items():
        runs += [Run(text, epochs) for text in texts[:wanted]]
        own = strategy.finished(figures(texts[:wanted], epochs))
        texts = sorted(own, key=own.__getitem__, reverse=True)
    return runs


def at_length(results: Mapping[Run, float], epochs: int | None) -> dict[str, float]:
    """The figures of the runs that have this length, by architecture."""
    return {run.architecture: value for run, value in results.items() if run.epochs == epochs}


def _explore(
    pool: Candidates, results: Results, tried: list[str], wanted: int, done: int
) -> list[str]:
    """The candidates are as many of the largest as will be screened, and mutations of the best."""
    each_round = math.ceil(wanted / ROUNDS)
    largest = pool.largest(wanted + len(tried) - done)  # some have had only longer runs
    if (opening := max(OPENING_ROUNDS * each_round, strategy.OPENING) - done) > 0:
        return strategy.unlike(pool, largest, tried, opening)
    if (forecast := strategy.forecast_of(pool, results)) is None:
        return list(strategy.next_batch(pool, results, tried, each_round))
    children = chain(*map(pool.mutations, _ranked(pool, results)[:PARENTS]))
    texts = pool.distinct([*largest, *children], tried)
    if not texts:
        return []
    mean, spread = forecast.predict(pool.features.of(texts))
    relatives = strategy.twins(pool, texts, tried)
    bonus = SIZE_WEIGHT * pool.relative_size(texts) - strategy.CROWDING * relatives
    merits = mean + strategy.OPTIMISM * spread + forecast.scale * bonus
    return strategy.best_first(pool, texts, merits)[:each_round]


def _ranked(pool: Candidates, results: Results) -> list[str]:
    """By their figures and their sizes. A short run is noisy, so its like's figures count too."""
    texts, forecast = strategy.leaders(pool, results), strategy.forecast_of(pool, results)
    if forecast is None or not texts:
        return texts
    own: Floats = np.array([results[text] for text in texts])
    smoothed = (own + forecast.predict(pool.features.of(texts))[0]) / 2
    merits = smoothed + SIZE_WEIGHT * forecast.scale * pool.relative_size(texts)
    return [texts[index] for index in np.argsort(-merits.round(9), kind="stable")]

"""Choosing the next architectures, from the accuracies that have been paid for and no others."""

import math
from collections.abc import Mapping

import numpy as np

from harness.analyse.intervals import Estimate
from harness.calibration.model import Forecast
from harness.commands.select.pool import Pool

LARGEST, OPENING = 3, 5
"""A model is fitted once five are trained: the three largest, and the others at random."""
PARENTS = 5
OPTIMISM = 0.5
"""Standard deviations that are added to a prediction, so that the unknown gets tried."""
OUTLOOK = 10
"""The further trainings whose gain a report predicts."""

Results = Mapping[str, float]
"""Each trained architecture's ground truth, or NaN where its training failed."""


def next_batch(
    pool: Pool, results: Results, size: int, ceiling: float = math.inf
) -> dict[str, float | None]:
    """At most so many new architectures, each with its predicted ground truth."""
    forecast = _forecast(pool, results)
    if forecast is None:
        seen = pool.facts.with_features(pool.largest_first())
        opening = dict.fromkeys(
            [*seen[:LARGEST], *pool.facts.with_features(pool.start), *pool.start]
        )
        return dict.fromkeys([text for text in opening if text not in results][:size])
    chosen = _most_promising(pool, results, forecast, size)
    predicted = np.minimum(forecast.predict(pool.facts.features(chosen))[0], ceiling).tolist()
    return dict(zip(chosen, predicted, strict=True))


def predicted_gain(
    pool: Pool, results: Results, best: float, ceiling: float = math.inf
) -> Estimate:
    """By how much the next few picks may beat `best`, with the range of 9 in 10 outcomes."""
    forecast = _forecast(pool, results)
    if forecast is None or not (chosen := _most_promising(pool, results, forecast, OUTLOOK)):
        return Estimate()
    outcomes = forecast.draw(pool.facts.features(chosen), np.random.default_rng(0))
    gains = np.maximum(np.minimum(outcomes.max(axis=1), ceiling) - best, 0)
    return Estimate(float(gains.mean()), *np.quantile(gains, [0.05, 0.95]).tolist())


def finished(results: Results) -> dict[str, float]:
    """The trainings that gave a result."""
    return {text: value for text, value in results.items() if not math.isnan(value)}


def _forecast(pool: Pool, results: Results) -> Forecast | None:
    known = finished(results)
    if len(known) < OPENING or len(set(known.values())) < 2:
        return None
    # A network that can't be trained is as bad as the worst, so that its like are avoided.
    truth = np.nan_to_num(list(results.values()), nan=min(known.values()))
    return Forecast(pool.facts.features(list(results)), truth)


def _most_promising(pool: Pool, results: Results, forecast: Forecast, size: int) -> list[str]:
    known = finished(results)
    parents = sorted(pool.within_limits(list(known)), key=lambda text: -known[text])[:PARENTS]
    candidates = [text for text in pool.around(parents) if text not in results]
    features = pool.facts.features(candidates)
    mean, spread = forecast.predict(features)
    # Rounded, so that ties keep the pool's order on every machine.
    order = np.argsort(-(mean + OPTIMISM * spread).round(9), kind="stable")
    # Candidates that the model can't tell apart would waste a batch, so all but one come last.
    _, firsts = np.unique(np.nan_to_num(features[order]), axis=0, return_index=True)
    places = dict.fromkeys([*sorted(firsts), *range(len(order))])
    ranked = [candidates[order[place]] for place in places]
    # A network without features may well not run, and its prediction means nothing.
    return list(dict.fromkeys([*pool.facts.with_features(ranked), *ranked]))[:size]

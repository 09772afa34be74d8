"""Choosing the next architectures, from the accuracies that have been paid for and no others."""

import math
from collections.abc import Mapping

import numpy as np

from harness.analyse.intervals import Estimate
from harness.calibration.model import Forecast
from harness.commands.select.candidates import Candidates

LARGEST, OPENING = 3, 5
"""A model is fitted once five are trained: the three largest, and the others at random."""
PARENTS = 5
OPTIMISM = 0.5
"""Standard deviations that are added to a prediction, so that the unknown gets tried."""
OUTLOOK = 10
"""The further trainings whose gain a report predicts."""

Results = Mapping[str, float]
"""The figure that each trained architecture is chosen on, or NaN where its training failed."""


def next_batch(
    pool: Candidates, results: Results, size: int, ceiling: float = math.inf
) -> dict[str, float | None]:
    """At most so many new architectures, each with its predicted ground truth."""
    forecast = _forecast(pool, results)
    if forecast is None:
        seen = pool.features.having_some(pool.largest_first())
        opening = dict.fromkeys(
            [*seen[:LARGEST], *pool.features.having_some(pool.start), *pool.start]
        )
        return dict.fromkeys([text for text in opening if text not in results][:size])
    chosen = _most_promising(pool, results, forecast, size)
    predicted = np.minimum(forecast.predict(pool.features.of(chosen))[0], ceiling).tolist()
    return dict(zip(chosen, predicted, strict=True))


def predicted_gain(
    pool: Candidates, results: Results, best: float, ceiling: float = math.inf
) -> Estimate:
    """By how much the next few picks may beat `best`, with the range of 9 in 10 outcomes."""
    forecast = _forecast(pool, results)
    if forecast is None or not (chosen := _most_promising(pool, results, forecast, OUTLOOK)):
        return Estimate()
    outcomes = forecast.draw(pool.features.of(chosen), np.random.default_rng(0))
    gains = np.maximum(np.minimum(outcomes.max(axis=1), ceiling) - best, 0)
    return Estimate(float(gains.mean()), *np.quantile(gains, [0.05, 0.95]).tolist())


def finished(results: Results) -> dict[str, float]:
    """The trainings that gave a result."""
    return {text: value for text, value in results.items() if not math.isnan(value)}


def _forecast(pool: Candidates, results: Results) -> Forecast | None:
    known = finished(results)
    if len(known) < OPENING or len(set(known.values())) < 2:
        return None
    # A network that can't be trained is as bad as the worst, so that its like are avoided.
    truth = np.nan_to_num(list(results.values()), nan=min(known.values()))
    return Forecast(pool.features.of(list(results)), truth)


def _most_promising(pool: Candidates, results: Results, forecast: Forecast, size: int) -> list[str]:
    known = finished(results)
    parents = sorted(pool.within_limits(list(known)), key=lambda text: -known[text])[:PARENTS]
    candidates = pool.around(parents, results)
    features = pool.features.of(candidates)
    mean, spread = forecast.predict(features)
    # Rounded, so that ties keep the pool's order on every machine.
    order = np.argsort(-(mean + OPTIMISM * spread).round(9), kind="stable")
    # Candidates that the model can't tell apart would waste a batch, so all but one come last.
    _, firsts = np.unique(np.nan_to_num(features[order]), axis=0, return_index=True)
    places = dict.fromkeys([*sorted(firsts), *range(len(order))])
    ranked = [candidates[order[place]] for place in places]
    # A network without features may well not run, and its prediction means nothing.
    return list(dict.fromkeys([*pool.features.having_some(ranked), *ranked]))[:size]

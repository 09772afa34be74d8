"""Choosing the next architectures, from the figures that have been paid for and no others."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import chain

import numpy as np
from scipy.spatial.distance import cdist

from harness.analyse.intervals import Estimate
from harness.analyse.resampling import Floats
from harness.calibration.model import Forecast
from harness.commands.select.candidates import Candidates
from harness.commands.select.features import PARAMS

OPENING, LARGEST = 5, 25
"""A model is fitted once five have results. They are the least alike of the 25 largest."""
PARENTS = 30
OPTIMISM = 0.5
"""Standard deviations that are added to a prediction, so that the unknown gets tried."""
CROWDING = 0.7
"""What a candidate loses for each tried relative, in standard deviations of the results. The
features can't show everything, so a family that looks best may still be a plateau."""
OUTLOOK = 10
"""The further trainings whose gain a report predicts."""

Results = Mapping[str, float]
"""The figure that each trained architecture is chosen on, or NaN where its training failed."""


def next_batch(
    pool: Candidates, results: Results, tried: Collection[str], size: int, ceiling: float = math.inf
) -> dict[str, float | None]:
    """At most so many architectures that are not among the `tried`, each with its prediction."""
    if (forecast := forecast_of(pool, results)) is None:
        # If the largest networks fail, or all give the same, smaller ones get their turn.
        setbacks = len(results) - min(len(finished(results)), OPENING - 1)
        shortlist = pool.largest(max(LARGEST, len(tried) + size) * 2**setbacks)
        return dict.fromkeys(unlike(pool, shortlist, tried, size))
    chosen = _most_promising(pool, results, tried, forecast, size)
    predicted = np.minimum(forecast.predict(pool.features.of(chosen))[0], ceiling).tolist()
    return dict(zip(chosen, predicted, strict=True))


def predicted_gain(
    pool: Candidates, results: Results, tried: Collection[str], best: float, ceiling: float
) -> Estimate:
    """By how much the next few picks may beat `best`, with the range of 9 in 10 outcomes."""
    forecast = forecast_of(pool, results)
    if not forecast or not (chosen := _most_promising(pool, results, tried, forecast, OUTLOOK)):
        return Estimate()
    outcomes = forecast.draw(pool.features.of(chosen), np.random.default_rng(0))
    gains = np.maximum(np.minimum(outcomes.max(axis=1), ceiling) - best, 0)
    return Estimate(float(gains.mean()), *np.quantile(gains, [0.05, 0.95]).tolist())


def finished(results: Results) -> dict[str, float]:
    """The trainings that gave a result."""
    return {text: value for text, value in results.items() if not math.isnan(value)}


def leaders(pool: Candidates, results: Results) -> list[str]:
    """Those with a result that keep to the limits, best first. A tie goes to the smaller."""
    texts = pool.within_limits(list(finished(results)))
    # Means of equal seeds may differ in their last bits.
    figures = [-float(f"{results[text]:.12g}") for text in texts]
    labels = [*(limit.label for limit in pool.limits), PARAMS]
    sizes = [pool.features.costs(label, texts) for label in labels]
    order = np.lexsort(np.array([figures, *sizes])[::-1])
    return [texts[index] for index in np.ravel(order)]


def forecast_of(pool: Candidates, results: Results) -> Forecast | None:
    """The model, once there is enough to learn from."""
    known = finished(results)
    if len(known) < OPENING or len(set(known.values())) < 2:
        return None
    # A network that can't be trained is as bad as the worst, so that its like are avoided.
    truth = np.nan_to_num(list(results.values()), nan=min(known.values()))
    return Forecast(pool.features.of(list(results)), truth)


def unlike(pool: Candidates, shortlist: list[str], tried: Collection[str], size: int) -> list[str]:
    """Each is as far as it can be from the tried ones and from those before it."""
    fresh = pool.distinct(shortlist, tried)
    if not (texts := pool.features.having_some(fresh)):
        return fresh[:size]
    features = np.nan_to_num(pool.features.of([*texts, *tried]))
    spans = np.ptp(features, axis=0)
    scaled, earlier = np.split(features / np.where(spans, spans, 1), [len(texts)])
    gaps = cdist(scaled, earlier, "cityblock").min(axis=1, initial=np.inf)
    chosen = []
    for _ in range(min(size, len(texts))):
        chosen.append(index := int(gaps.round(9).argmax()))
        gaps = np.minimum(gaps, np.abs(scaled - scaled[index]).sum(axis=1))
        gaps[index] = -1
    return [texts[index] for index in chosen]


def best_first(pool: Candidates, texts: Sequence[str], merits: Floats) -> list[str]:
    """In the order of their merits, as far as each adds something to a batch."""
    # Rounded, so that ties keep their order on every machine.
    order = np.argsort(-merits.round(9), kind="stable")
    # Candidates that the model can't tell apart would waste a batch, so all but one come last.
    _, firsts = np.unique(np.nan_to_num(pool.features.of(texts)[order]), axis=0, return_index=True)
    ranked = [texts[order[place]] for place in dict.fromkeys([*sorted(firsts), *range(len(order))])]
    # A network without features may well not run, and its prediction means nothing.
    return list(dict.fromkeys([*pool.features.having_some(ranked), *ranked]))


def twins(pool: Candidates, texts: Sequence[str], tried: Collection[str]) -> Floats:
    """For each, how many of the tried ones have the very same features."""
    seen = Counter(row.tobytes() for row in pool.features.of(list(tried)))
    return np.array([seen[row.tobytes()] for row in pool.features.of(texts)], float)


def _most_promising(
    pool: Candidates, results: Results, tried: Collection[str], forecast: Forecast, size: int
) -> list[str]:
    parents = Counter(chain(*map(pool.mutations, leaders(pool, results)[:PARENTS])))
    if not (texts := pool.distinct([*pool.start, *parents], tried)):
        return []
    mean, spread = forecast.predict(pool.features.of(texts))
    relatives = twins(pool, texts, tried) + [parents[text] for text in texts]
    merits = mean + OPTIMISM * spread - CROWDING * forecast.scale * relatives
    return best_first(pool, texts, merits)[:size]

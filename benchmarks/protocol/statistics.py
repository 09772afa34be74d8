"""Correlations on final generations, whose members are relatives, and on a random sample."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.protocol.searches import Findings
from harness.analyse.intervals import ALPHA, Correlation, Estimate, SampleSize
from harness.analyse.resampling import draw_weights, spearman_draws
from harness.analyse.statistics import spearman
from harness.commands.search.objectives import SCORED_MACS

PROXIES = ("rwe", "low-fidelity", "flops")
FINAL, RANDOM = "final generations", "random sample"


def samples(findings: Findings) -> dict[str, list[pd.DataFrame]]:
    """What each row of the results describes: all the searches, one of them, or the sample."""
    each = {f"search {number}": [final] for number, final in enumerate(findings.finals, 1)}
    return {FINAL: findings.finals, **each, RANDOM: [findings.sample]}


def tabulate(findings: Iterable[Findings]) -> pd.DataFrame:
    """A row for each space, sample and proxy."""
    return pd.DataFrame(row for each in findings for row in _rows(each))


def across_searches(estimates: Sequence[Estimate], limit: float) -> Estimate:
    """The mean, with Student's interval over the searches, which alone are independent.

    A few searches can agree by luck, so it is never narrower than their own intervals imply.
    """
    if len(estimates) == 1:
        return estimates[0]
    values, lows, highs = np.array(estimates).T
    mean, count = float(values.mean()), len(values)
    between = stats.t.ppf(1 - ALPHA / 2, count - 1) * stats.sem(values)
    below, above = (max(between, math.dist(values, ends) / count) for ends in (lows, highs))
    return Estimate(mean, max(mean - below, -limit), min(mean + above, limit))


def reliability(runs: Sequence[Sequence[float]], others: Iterable[Sequence[float]]) -> float:
    """The share of the variance of the runs' means that is not the noise of training.

    If no architecture was trained twice, that noise is taken from the `others`, if any was.
    """
    repeated = [own for own in runs if len(own) > 1] or [own for own in others if len(own) > 1]
    if not repeated:
        return math.nan
    noise = np.mean([np.var(own, ddof=1) for own in repeated])
    noise_of_means = noise * np.mean([1 / len(own) for own in runs])
    return max(float(1 - noise_of_means / np.var([np.mean(own) for own in runs], ddof=1)), 0)


def _rows(findings: Findings) -> Iterator[dict[str, Any]]:
    table = findings.table.accuracy.values()
    for name, frames in samples(findings).items():
        shared = {
            "searches": 0 if name == RANDOM else len(frames),
            "n": sum(map(len, frames)),
            "distinct": pd.concat(frames).index.nunique(),
            "reliability": np.mean([reliability(list(frame.runs), table) for frame in frames]),
            "rwe_with_cost": np.mean([spearman(frame.rwe, frame[SCORED_MACS]) for frame in frames]),
        }
        found = [_correlations(frame) for frame in frames]
        for proxy in PROXIES:
            own = across_searches([each[proxy].estimate() for each in found], limit=1)
            lead = Estimate()
            if proxy != "rwe":
                lead = across_searches([each["rwe"].minus(each[proxy]) for each in found], limit=2)
            names = {"space": findings.trial.name, "data": findings.data, "sample": name}
            estimates = own.columns("spearman") | lead.columns("rwe_lead")
            yield names | {"proxy": proxy} | estimates | shared


def _correlations(frame: pd.DataFrame) -> dict[str, Correlation]:
    """Each proxy's Spearman, on the same resamples of architectures."""
    groups = np.arange(len(frame))
    weights, truth = draw_weights(groups, seed=0), frame.truth.to_numpy()
    draws = {proxy: spearman_draws(frame[proxy].to_numpy(), truth, weights) for proxy in PROXIES}
    return {proxy: Correlation(own, SampleSize.of(groups)) for proxy, own in draws.items()}

"""How well each epoch of a learning curve ranks the runs, and the first epoch that is enough."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from harness.analyse import resampling
from harness.analyse.intervals import (
    ALPHA,
    Correlation,
    Estimate,
    Method,
    SampleSize,
    percentile,
    with_interval,
)
from harness.analyse.resampling import Floats, Integers
from harness.analyse.statistics import top_of

TARGET = 0.9
MIN_RUNS = 10
"""Fewer finished runs give no verdict."""
RESAMPLES = 200
LARGE = 2000
"""A sample of more runs gets half of the resamples."""
FEWEST_EPOCHS = 20
MAX_ROWS = 1200
MAX_CELLS = 2_000_000
"""Metrics times epochs, and that times runs. Past either, only some epochs are judged."""
COLUMNS = (
    *("metric", "epoch", "n", *with_interval("spearman"), *with_interval("kendall")),
    *("early", "enough", "top_n", *with_interval("top_spearman"), *with_interval("regret")),
)


@dataclass(frozen=True)
class Curve:
    """One metric of the finished runs. Higher is better, and a diverged run has minus infinity."""

    name: str
    values: pd.DataFrame
    """Runs by epochs. NaN is unknown."""
    final: Floats
    """The results that it should rank."""
    full: float = math.nan
    """The epoch at which its own runs give those results. NaN if other trainings gave them."""

    @property
    def steps(self) -> Integers:
        """What Optuna is told. It takes whole numbers, so other epochs are counted from 1."""
        epochs = self.values.columns.to_numpy(float)
        is_whole = (epochs % 1 == 0).all() and epochs[0] >= 0
        return epochs.astype(int) if is_whole else np.arange(1, len(epochs) + 1)


@dataclass(frozen=True)
class Curves:
    """Several metrics of the same runs. The first is the one to stop on, unless they are rivals."""

    metrics: Sequence[Curve]
    groups: Integers
    """Relatives share a number, and are resampled together."""
    result: str = "the final result"
    size: Floats | None = None
    ends: Floats | None = None
    """The last epoch of each run, where some ended before the full training."""
    from_zero: bool = False
    """Whether the first epoch is numbered 0, so that each number is one short of its cost."""
    unit: str = "epoch"
    noun: str = "run"
    separate: bool = False
    """Whether each epoch is the end of a run of its own, which can't go on."""
    rivals: bool = False
    """Whether each metric is another way to train, as with several optimizers."""


class Answer(NamedTuple):
    """What one metric shows. The row is of the first epoch that holds, or else of the best."""

    outcome: Literal["enough", "unsure", "none", "too few"]
    row: Any


class Ranker:
    """Rank statistics of one set of runs, all on the same resamples."""

    def __init__(self, groups: Integers, seed: int) -> None:
        self.groups = groups
        count = RESAMPLES if len(groups) <= LARGE else RESAMPLES // 2
        self.weights = resampling.draw_weights(groups, seed)[:, : 1 + count]

    def correlation(self, score: Floats, final: Floats, method: Method = "spearman") -> Correlation:
        """The correlation among the runs that have both figures."""
        known = ~np.isnan(score) & ~np.isnan(final)
        weights = self.weights[known]
        if method == "kendall":  # It costs the most, and no verdict rests on it.
            weights = weights[:, : 1 + RESAMPLES // 3]
        if known.sum() > 2:
            draws = resampling.DRAWS[method](score[known], final[known], weights)
        else:
            draws = np.full(weights.shape[1], np.nan)
        return Correlation(draws, SampleSize.of(self.groups[known]), method)

    def regret(self, score: Floats, final: Floats) -> Estimate:
        """How far the final result of the leader by `score` falls short of the best."""
        known = ~np.isnan(score) & ~np.isnan(final)
        if known.sum() < 2:
            return Estimate()
        sample, results = SampleSize.of(self.groups[known]), floored(final[known])
        draws = resampling.selection_draws(score[known], results, 1, self.weights[known])[1]
        return percentile(draws, sample, sample.n)


def by_epoch(curves: Curves, ranker: Ranker, target: float) -> pd.DataFrame:
    """A row for each metric and epoch. Only the metrics to stop on get the top and the regret."""
    count = len(curves.metrics)
    most = max(min(MAX_ROWS, MAX_CELLS // max(len(curves.groups), 1)) // count, FEWEST_EPOCHS)
    rows = []
    for position, curve in enumerate(curves.metrics):
        if np.isfinite(curve.final).sum() < MIN_RUNS:
            continue
        epochs, top = spread(curve.values.columns.to_numpy(), most), top_of(curve.final)
        scores = curve.values[epochs].to_numpy(float).T
        found = [ranker.correlation(score, curve.final) for score in scores]
        early = [not epoch >= curve.full for epoch in epochs]
        # The soonest of several owes something to luck, unless it was named beforehand.
        alpha = ALPHA / count if curves.rivals or position else ALPHA
        first = first_safe(found[: sum(early)], target, alpha)
        for at, (epoch, score, spearman) in enumerate(zip(epochs, scores, found, strict=True)):
            row = {"metric": curve.name, "epoch": epoch, "early": early[at]}
            row |= {"enough": early[at] and at >= first, "n": spearman.sample.n}
            row |= spearman.estimate().columns("spearman")
            row |= ranker.correlation(score, curve.final, "kendall").estimate().columns("kendall")
            if curves.rivals or not position:
                within = ranker.correlation(score, top)
                row |= {"top_n": within.sample.n, **within.estimate().columns("top_spearman")}
                row |= ranker.regret(score, curve.final).columns("regret")
            rows.append(row)
    return pd.DataFrame(rows, columns=list(COLUMNS))


def first_safe(epochs: Sequence[Correlation], target: float, alpha: float = ALPHA) -> int:
    """The position from which the ranking is shown to hold, or the number of epochs if none.

    That epoch's interval lies above the target, and no later estimate is below it. The mean from
    there on, which no lucky epoch can lift, is above it by a one-sided test. To ask that of every
    later interval would let one unlucky epoch among many undo a sound answer.
    """
    holds = [epoch.draws[0] >= target and epoch.sample.n >= MIN_RUNS for epoch in epochs]
    for first, epoch in enumerate(epochs):
        if all(holds[first:]) and epoch.estimate(alpha).low >= target:
            onward = np.mean([later.draws for later in epochs[first:]], axis=0)
            if Correlation(onward, epoch.sample).estimate(2 * alpha).low >= target:
                return first
    return len(epochs)


def answer(rows: pd.DataFrame, target: float) -> Answer:
    """The conclusion from one metric's rows."""
    early = rows[rows["early"].astype(bool) & (rows["n"] >= MIN_RUNS)]
    if early.empty:
        return Answer("too few", pd.Series(math.nan, COLUMNS))
    if early["enough"].any():
        return Answer("enough", early[early["enough"]].iloc[0])
    if (holds := (early["spearman"] >= target)[::-1].cummin()[::-1]).any():
        return Answer("unsure", early[holds].iloc[0])
    return Answer("none", early.sort_values("spearman", ascending=False, kind="stable").iloc[0])


def floored(final: Floats) -> Floats:
    """The results, where that of a diverged run counts as the worst of the others."""
    finite = final[np.isfinite(final)]
    return final.clip(min=finite.min() if finite.size else 0)


def spread(epochs: Floats, most: int) -> Floats:
    """At most so many of the epochs, with the first and the last, and closest at the start."""
    if len(epochs) <= most:
        return epochs
    steps = np.arange(most)
    skipped: Integers = np.rint((len(epochs) - most) * (steps / (most - 1)) ** 2).astype(int)
    return np.asarray(epochs[steps + skipped])

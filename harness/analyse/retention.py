"""How well short training runs keep the ranking of long ones. It needs no ground truth."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from harness.analyse import resampling, statistics
from harness.analyse.curves import Curve, Curves
from harness.analyse.evidence import checkpoint_of, on_one_hardware, run_of
from harness.analyse.intervals import ALPHA, Correlation, SampleSize
from harness.analyse.population import usable_scores
from harness.analyse.resampling import Floats, Integers, Weights

ALL, LATER = "all", "later half"
LEARNING_SHARE = 2 / 3
"""The share of networks that a run has to improve, for its own last epoch to be worth ranking."""
COLUMNS = (
    *("subset", "run", "epochs", "against", "against_epochs", "n", "lineages"),
    *("kendall", "kendall_low", "kendall_high", "joint_low", "joint_high", "p", "p_holm"),
    "tried",
)


@dataclass(frozen=True)
class Runs:
    """One space's proxies that have a score after each of several epochs, in their first repeat."""

    scores: pd.DataFrame
    """Architectures by (run, epochs). NaN where there is no score."""
    tried: pd.DataFrame
    """The same table, true where the run was made, whether or not it gave a score."""
    diverged: pd.DataFrame
    """The same table, true where the training had diverged."""
    seconds: pd.DataFrame
    """Mean cost, runs by epochs."""
    facts: pd.DataFrame
    """Each architecture's lineage, parameter count and ground truth."""
    complexity: "pd.Series[float]"
    """Each architecture's generation or, where there are none, its parameter count."""
    has_generations: bool

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Runs | None":
        """The runs among one space's scores, or None if there is nothing to compare."""
        rows = on_one_hardware(rows)[rows["proxy"].str.fullmatch(r".+@[0-9]{1,9}")]
        if rows["proxy"].nunique() < 2:
            return None
        rows = rows.sort_values("seed", kind="stable").drop_duplicates(["proxy", "architecture"])
        run, epochs = rows["proxy"].map(run_of), rows["proxy"].map(checkpoint_of).astype(int)
        rows = rows.assign(run=run, epochs=epochs, score=usable_scores(rows))
        columns = rows.groupby("architecture")[["lineage", "generation", "params", "truth"]]
        facts = columns.first().astype(float)
        tried, diverged = (
            rows.assign(flag=flag).pivot_table("flag", "architecture", ["run", "epochs"]) > 0
            for flag in (
                rows["status"] != "missing",
                rows["cause"].astype(str).str.contains("diverged"),
            )
        )
        rows = rows.dropna(subset="score")
        if rows["architecture"].nunique() < statistics.MIN_ARCHITECTURES:
            return None
        has_generations = bool(facts["generation"].notna().all())
        return cls(
            rows.pivot_table("score", "architecture", ["run", "epochs"]).reindex(facts.index),
            tried,
            diverged,
            rows.groupby(["run", "epochs"])["seconds"].mean().unstack(),
            facts,
            facts["generation" if has_generations else "params"],
            has_generations,
        )

    def longest(self) -> dict[str, int]:
        """Each run's last epoch."""
        checkpoints: list[Any] = sorted(self.scores.columns)
        return dict(checkpoints)

    def curves(self, against_truth: bool) -> Curves:
        """Each run's curve, against the ground truth or else against its own last epoch."""
        metrics = []
        for run, last in self.longest().items():
            diverged = self.diverged[run]
            values = pd.DataFrame(self.scores[run]).mask(diverged, -math.inf)
            first, final = values.iloc[:, 0], values[last]
            if against_truth:
                metrics.append(Curve(run, values, self.facts["truth"].to_numpy()))
            # A run that stays at chance keeps its ranking, and that is worth nothing.
            elif (final > first)[np.isfinite(final)].mean() >= LEARNING_SHARE:
                metrics.append(Curve(run, values, final.to_numpy(), last))
        return Curves(
            metrics,
            statistics.group_codes(self.facts["lineage"]),
            result="the ground truth" if against_truth else "the last epoch",
            size=None
            if len(metrics) > 1 and not against_truth
            else self.facts["params"].to_numpy(),
            noun="network",
            rivals=len(metrics) > 1,
        )

    def subsets(self) -> "dict[str, pd.Series[bool]]":
        """Every architecture, and the more complex half."""
        levels = self.complexity.drop_duplicates() if self.has_generations else self.complexity
        later = self.complexity > levels.median()
        everything = pd.Series(True, later.index)
        return {ALL: everything} | ({LATER: later} if later.any() else {})


def retention(runs: Runs, seed: int) -> pd.DataFrame:
    """Kendall's tau between each checkpoint and each run's longest, in each subset."""
    checkpoints: list[Any] = list(runs.scores.columns)
    pairs = [pair for pair in product(checkpoints, runs.longest().items()) if pair[0] != pair[1]]
    # Two longest runs meet twice, but that is one comparison.
    family = {tuple(sorted(pair)) for pair in pairs}
    rows = []
    for subset, kept in runs.subsets().items():
        scores = dict(zip(checkpoints, runs.scores[kept].to_numpy().T, strict=True))
        tried = dict(zip(checkpoints, runs.tried.loc[kept, checkpoints].to_numpy().T, strict=True))
        groups = statistics.group_codes(runs.facts["lineage"][kept])
        weights = resampling.draw_weights(groups, seed)
        found = {
            (a, b): _compare(scores[a], scores[b], groups, weights, ALPHA / len(family))
            for a, b in sorted(family)
        }
        corrected = dict(zip(found, holm([row["p"] for row in found.values()]), strict=True))
        for a, b in pairs:
            key, both = (min(a, b), max(a, b)), int((tried[a] & tried[b]).sum())
            row = dict(zip(COLUMNS, (subset, *a, *b), strict=False))
            rows.append(row | found[key] | {"p_holm": corrected[key], "tried": both})
    return pd.DataFrame(rows, columns=list(COLUMNS))


def holm(p_values: list[float]) -> Floats:
    """Holm's (1979) correction. A comparison without a p-value still counts."""
    p = np.array(p_values)
    order = np.argsort(p)
    corrected = np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return corrected


def _compare(
    first: Floats, second: Floats, groups: Integers, weights: Weights, alpha: float
) -> dict[str, float]:
    known = np.isfinite(first) & np.isfinite(second)
    first, second, sample = first[known], second[known], SampleSize.of(groups[known])
    row = {"n": sample.n, "lineages": sample.groups if sample.related else 0, "p": math.nan}
    if statistics.why_undefined(first, second):
        return row
    tau = Correlation(resampling.kendall_draws(first, second, weights[known]), sample, "kendall")
    row |= tau.estimate().columns("kendall")
    row |= zip(("joint_low", "joint_high"), tau.estimate(alpha)[1:], strict=True)
    row["p"] = tau.p_value() if sample.related else statistics.p_value(first, second, "kendall")
    return row

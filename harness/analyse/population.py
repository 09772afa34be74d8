"""One space's evidence as aligned arrays, in an order that the rows' order cannot change."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.analyse.evidence import SIZE_COLUMNS
from harness.analyse.resampling import Floats, Integers
from harness.analyse.statistics import group_codes, why_undefined

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Population:
    """The architectures of one space that have ground truth, sorted by name."""

    architectures: pd.Index[str]
    truth: Floats
    groups: Integers
    scores: dict[str, Floats]
    """For each proxy, repeats x architectures. NaN where there is no score."""
    tried: dict[str, Mask]
    """For each proxy, the architectures that it was run on, whether or not it gave a score."""
    sizes: dict[str, Floats]
    """The size baselines that vary, and are known for at least half of the architectures."""

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Population:
        """Arrange one space's rows of `Evidence.scores`."""
        rows = rows[np.isfinite(rows["truth"].astype(float))]
        position, architectures = pd.factorize(rows["architecture"], sort=True)
        rows = rows.assign(position=position, score=usable_scores(rows))
        facts = rows.reindex(columns=["position", "truth", "lineage", *SIZE_COLUMNS.values()])
        facts = facts.groupby("position").first()
        truth = np.asarray(facts["truth"], np.float64)
        scores = {
            str(proxy): by_repeat(part, "score", len(truth))
            for proxy, part in rows[["proxy", "position", "seed", "score"]].groupby("proxy")
        }
        tried = {proxy: np.zeros(len(truth), bool) for proxy in scores}
        for proxy, positions in rows[rows["status"] != "missing"].groupby("proxy")["position"]:
            tried[str(proxy)][positions] = True
        sizes: dict[str, Floats] = {}
        for name, column in SIZE_COLUMNS.items():
            measured = [scores[name][0]] if name in scores else []
            for size in (*measured, np.asarray(facts[column], np.float64)):
                known = np.isfinite(size)
                if 2 * known.sum() >= len(size) and not why_undefined(size[known], truth[known]):
                    sizes.setdefault(name, size)
        groups = group_codes(facts["lineage"])
        return cls(pd.Index(architectures), truth, groups, scores, tried, sizes)


def usable_scores(rows: pd.DataFrame) -> pd.Series[float]:
    """The scores, with NaN for any that is not finite or whose status is not "ok"."""
    score = rows["score"].astype(float)
    return score.where((rows["status"] == "ok") & np.isfinite(score))


def by_repeat(rows: pd.DataFrame, column: str, size: int) -> Floats:
    """Repeats x architectures, where repeat r holds each architecture's r-th lowest seed."""
    rows = rows.sort_values(["position", "seed", column])
    repeat = rows.groupby("position").cumcount().to_numpy()
    values = np.full((repeat.max(initial=0) + 1, size), np.nan)
    values[repeat, rows["position"].to_numpy()] = rows[column].astype(float).to_numpy()
    # A repeat that has barely begun would add more noise than evidence.
    known = np.isfinite(values).sum(axis=1)
    return np.asarray(values[2 * known >= known.max()])

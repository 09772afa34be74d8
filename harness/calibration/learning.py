"""Fitting a combination on some architectures of a study, and testing it on the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from harness.analyse.evidence import SCORE_COLUMNS, Evidence, on_one_hardware
from harness.analyse.fidelity import analyse
from harness.analyse.intervals import ALPHA, Estimate, with_interval
from harness.analyse.resampling import Floats
from harness.analyse.statistics import rank_correlation
from harness.calibration.kernel import correlations, percentiles, quantiles
from harness.calibration.model import SCORE, Model, choose_parts
from harness.contracts import InputError, Proxy
from harness.plan.model import ProxyPlan
from harness.registry import COMBINED

FIGURES = ("n", *with_interval("spearman"), "kendall", "top_n", "top_spearman", "seconds")
MOST_NAMED = 5
NEAR_COPY = 0.85
"""The correlation above which a second feature tells nothing new."""


@dataclass(frozen=True)
class Fit:
    """The parts that were kept, and the model on their features."""

    parts: list[str]
    model: Model
    truth: Floats
    """That of the model's examples."""
    lineages: Floats
    """Those of the examples, with NaN for one that has no relatives."""

    @property
    def examples(self) -> Floats:
        """Architectures x features, in which NaN marks a failure."""
        return np.array(self.model.examples, float)


class Learner:
    """Holds a one-space study's scores as features. Each proxy gives its last checkpoint."""

    def __init__(self, evidence: Evidence, proxies: dict[str, ProxyPlan], price: float) -> None:
        self.evidence, self.price = evidence, price
        scores = on_one_hardware(evidence.scores)
        self.truth = scores.groupby("architecture").truth.first()
        self.rows = {
            name: scores[scores.proxy == proxy.labels()[-1]].set_index(["seed", "architecture"])
            for name, proxy in proxies.items()
        }
        self.seeds = sorted(set(scores.seed))
        # A population's score can't be had for one architecture, but its measurements can.
        self.features = {
            name: proxy.features or (self._measurements(name) if proxy.population else [SCORE])
            for name, proxy in proxies.items()
        }

    def fit(self, architectures: Sequence[str]) -> Fit:
        """Learn from these architectures' first seed, and nothing else."""
        known = [text for text in architectures if math.isfinite(self.truth[text])]
        truth, seed = self.truth[known].to_numpy(), self.seeds[0]
        features = {name: self._values(name, seed, known) for name in self.rows}
        usable = {name: values for name, values in features.items() if _varies(values)}
        if not usable or len(set(truth)) < 2:
            what = "the ground truth" if usable else "every proxy"
            raise InputError(f"{what} is constant or missing on the calibration architectures")
        seconds = {name: self._at(name, seed, known).seconds.mean() for name in usable}
        # A part that only other hardware has timed can't be weighed against the rest.
        price = self.price if all(map(math.isfinite, seconds.values())) else 0
        parts = choose_parts(usable, truth, seconds, price)
        model = Model.fit(np.hstack([usable[part] for part in parts]), truth)
        return Fit(parts, model, truth, self._at(parts[0], seed, known).lineage.to_numpy(float))

    def scores(self, fit: Fit, architectures: Sequence[str]) -> pd.DataFrame:
        """The combination's rows of `scores.csv`. Its cost is the sum of its parts'."""
        frames = []
        for seed in self.seeds:
            values = np.hstack([self._values(part, seed, architectures) for part in fit.parts])
            parts = [self._at(part, seed, architectures) for part in fit.parts]
            ok = np.isfinite(values).any(axis=1)
            shared = ["space", "truth", "params", "macs", "lineage", "generation", "hardware"]
            frame = parts[0][shared].assign(
                proxy=COMBINED,
                seed=seed,
                score=np.where(ok, fit.model.predict(values), np.nan),
                status=np.where(ok, "ok", "failed"),
                cause=np.where(ok, "", "every part of the combination failed"),
            )
            for cost in ("seconds", "cpu_seconds", "images"):
                frame[cost] = np.nansum([part[cost] for part in parts], axis=0)
            untimed = [(part.status == "ok") & part.seconds.isna() for part in parts]
            frame["seconds"] = frame.seconds.mask(np.any(untimed, axis=0))
            frames.append(frame.reset_index())
        return pd.concat(frames, ignore_index=True)

    def test(self, seen: Sequence[str], unseen: Sequence[str]) -> dict[str, object]:
        """A row of the learning curve: how well a combination ranks, and what it costs."""
        fit = self.fit(seen)
        (row,) = analyse(replace(self.evidence, scores=self.scores(fit, unseen))).to_dict("records")
        return {name: row[name] for name in FIGURES} | {"parts": " ".join(fit.parts)}

    def _at(self, name: str, seed: int, architectures: Sequence[str]) -> pd.DataFrame:
        rows = self.rows[name]
        own = rows[rows.index.get_level_values("seed") == seed].droplevel("seed")
        return own.loc[list(architectures)]

    def _values(self, name: str, seed: int, architectures: Sequence[str]) -> Floats:
        rows = self._at(name, seed, architectures)
        columns = [_column(feature, rows) for feature in self.features[name]]
        return np.asarray(rows[columns].where(rows.status == "ok", axis=0), float)

    def _measurements(self, name: str) -> list[str]:
        rows = self.rows[name]
        extras = rows.columns.difference(list(SCORE_COLUMNS), sort=False)
        return [each.removeprefix("extra_") for each in extras if rows[each].notna().any()]


def split(
    families: Sequence[Sequence[str]], count: int, start: float = 0
) -> tuple[list[str], list[str]]:
    """At least `count` architectures in whole lineages, from the share `start` on, and the rest."""
    offset = int(start * len(families))
    first: list[str] = []
    rest: list[str] = []
    for relatives in (*families[offset:], *families[:offset]):
        (first if len(first) < count else rest).extend(relatives)
    return first, rest


def expected_spearman(splits: pd.DataFrame, trained: int) -> Estimate:
    """What so many random trainings buy, from `Learner.test` on evenly spaced splits of a sample.

    The interval covers the luck of the tested architectures, and that of the trained ones, which
    only the differences between splits can show.
    """
    splits = splits.dropna(subset="spearman")
    value, low, high = splits[with_interval("spearman")].mean()
    if len(splits) < 2:
        return Estimate(value)
    seen = trained / (trained + splits["n"].mean())
    # Splits that share trained architectures differ less, and their mean is less sure.
    overlap = max(seen, 1 / len(splits))
    error = splits["spearman"].std(ddof=0) * math.sqrt(overlap / (1 - overlap))
    luck = special.stdtrit(len(splits) - 1, 1 - ALPHA / 2) * error
    # Together the splits test the whole sample, and each of them only a part.
    below, above = np.hypot(luck, math.sqrt(1 - seen) * np.array([value - low, high - value]))
    return Estimate(value, max(value - below, -1), min(value + above, 1))


def _column(feature: str, rows: pd.DataFrame) -> str:
    renamed = f"extra_{feature}"
    return renamed if feature != SCORE and renamed in rows else feature


def _varies(values: Floats) -> bool:
    return len(np.unique(values[np.isfinite(values).all(axis=1)], axis=0)) > 1


class TellingFeature(NamedTuple):
    """A feature in words, and its correlation with the truth."""

    words: str
    spearman: float
    spearman_low: float
    spearman_high: float


def in_words(label: str, proxy: Proxy, feature: str) -> str:
    """What a report calls one feature of a proxy."""
    own = f"the score of {label}" if feature == SCORE else f"the {feature} of {label}"
    return proxy.features.get(feature, own)


def telling_features(
    examples: Floats, truth: Floats, words: Sequence[str], lineages: Floats | None = None
) -> list[TellingFeature]:
    """The few that follow the truth most closely, without near copies of each other."""
    if not np.ptp(truth):
        return []
    ranks = quantiles(examples, examples)
    strengths = np.abs(correlations(ranks, percentiles(truth)))
    chosen: list[int] = []
    for column in np.argsort(-strengths.round(9), kind="stable").tolist():
        is_new = all(np.abs(correlations(ranks[:, chosen], ranks[:, column])) < NEAR_COPY)
        if is_new and np.ptp(ranks[:, column]) and len(chosen) < MOST_NAMED:
            chosen.append(column)
    # Any feature might have been the strongest, so the intervals hold for all at once.
    alpha = ALPHA / max(int(np.count_nonzero(np.ptp(ranks, axis=0))), 1)
    found = (rank_correlation(ranks[:, at], truth, groups=lineages, alpha=alpha) for at in chosen)
    return [TellingFeature(words[column], *own) for column, own in zip(chosen, found, strict=True)]

"""How well each proxy ranks each space's architectures."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from harness.analyse import chance, intervals, resampling, statistics, verdict
from harness.analyse import truth as ground_truth
from harness.analyse.evidence import (
    OTHER,
    PUBLISHED,
    SIZE_COLUMNS,
    Evidence,
    checkpoint_of,
    cost_hardware,
    on_one_hardware,
)
from harness.analyse.intervals import (
    ALPHA,
    Correlation,
    Estimate,
    Method,
    SampleSize,
    with_interval,
)
from harness.analyse.population import Mask, Population, usable_scores
from harness.analyse.resampling import Floats
from harness.analyse.statistics import beyond_size

Row = dict[str, Any]

MIN_PICKS = 3

COLUMNS = (
    *("space", "proxy", "checkpoint", "family", "n"),
    *(*with_interval("spearman"), *with_interval("kendall")),
    *("seconds", "hardware", "spearman_p", "kendall_p", "spearman_sd", "score_mean", "score_sd"),
    *("spearman_joint_low", "spearman_joint_high", "beats_chance", "chance_p"),
    *("best_bet", "behind_best", *with_interval("best_gap"), "best_gap_se", "best_gap_n"),
    *("baseline", "baseline_spearman", *with_interval("difference"), "difference_joint_low"),
    *("beats_size", *with_interval("partial"), "top_n", *with_interval("top_spearman")),
    *("k", *with_interval("precision"), *with_interval("regret")),
    *("repeats", "lineages", "distinct", "tied_pairs", "truth_tied_pairs"),
    *("evaluations", "failed", "unsupported", "missing", "undefined", "no_interval"),
    *("truth_min", "truth_median", "truth_max", "chance_accuracy", "near_chance"),
    *("reference_n", *with_interval("reference_spearman"), *with_interval("ceiling")),
    "published_seconds",
)
VERSUS_COLUMNS = (*with_interval("versus_difference"), "versus_difference_p", "versus_n")

_COUNTS = ("n", "top_n", "k", "repeats", "lineages", "distinct", "reference_n")
_FLAGS = ("behind_best", "beats_size", "beats_chance", "best_bet", "near_chance")
_DEFAULTS: Row = (
    dict.fromkeys((*COLUMNS, *VERSUS_COLUMNS), math.nan)
    | dict.fromkeys((*_COUNTS, "best_gap_n", "versus_n"), 0)
    | dict.fromkeys(("baseline", "undefined", "no_interval"), "")
    | dict.fromkeys(_FLAGS, False)
)


def analyse(evidence: Evidence) -> pd.DataFrame:
    """One row for each space and proxy, highest first. docs/statistics.md defines the columns."""
    rows: list[Row] = []
    with threadpool_limits(1):  # The products are small, and idle threads would spin.
        for space, scores in evidence.scores.groupby("space"):
            rows += _space_rows(evidence, str(space), on_one_hardware(scores))
    columns = [*COLUMNS, *VERSUS_COLUMNS] if evidence.versus else list(COLUMNS)
    keys, rising = ["space", "spearman", "proxy"], [True, False, True]
    return pd.DataFrame(rows, columns=columns).sort_values(
        keys, ascending=rising, ignore_index=True
    )


def difference(scores: pd.DataFrame, first: str, second: str, seed: int) -> Estimate:
    """One proxy's Spearman minus another's in one space, with its paired interval."""
    study = _SpaceStudy(Population.of(scores[scores["proxy"].isin([first, second])]), seed)
    pair = study.paired(first, second)
    return pair[0].minus(pair[1]) if pair else Estimate()


def _space_rows(evidence: Evidence, space: str, scores: pd.DataFrame) -> list[Row]:
    population = Population.of(scores)
    study = _SpaceStudy(population, evidence.seed)
    references = evidence.references[evidence.references["space"] == space]
    shared = _DEFAULTS | {"space": space, "hardware": cost_hardware(scores)}
    shared |= ground_truth.spread(population.truth, evidence.chance.get(space, math.nan))
    shared |= ground_truth.noise(references, population, study.weights)
    rows = {}
    for label, part in scores.groupby("proxy"):
        proxy = str(label)
        names = {"proxy": proxy, "family": evidence.families.get(proxy, OTHER)}
        names["checkpoint"] = checkpoint_of(proxy)
        rows[proxy] = shared | names | study.measure(proxy) | _outcomes(part)
        if names["family"] == PUBLISHED:
            cost = part["published_seconds"].mean()
            rows[proxy] |= {"published_seconds": cost, "hardware": part["hardware"].iloc[0]}
    if ranked := {proxy: row for proxy, row in rows.items() if not row["undefined"]}:
        _add_chance(ranked, population, evidence.seed)
        _add_best_bet(ranked, study)
        _add_versus(ranked, study, evidence.versus)
    return list(rows.values())


def _add_chance(ranked: dict[str, Row], population: Population, seed: int) -> None:
    scores = {proxy: population.scores[proxy] for proxy in ranked}
    found = chance.adjusted_p_values(scores, population.truth, population.groups, seed)
    for proxy, p in found.items():
        row = ranked[proxy]
        row |= {"chance_p": p, "beats_chance": p <= ALPHA and row["spearman"] > 0}
        # Where size ranks backwards, even a random score is ahead of it.
        row["beats_size"] = row["beats_chance"] and row["difference_joint_low"] > 0


def _add_best_bet(ranked: dict[str, Row], study: "_SpaceStudy") -> None:
    best = verdict.best_bet(pd.DataFrame(list(ranked.values())), study.ahead)
    for proxy, row in ranked.items():
        row["best_bet"] = proxy == best
        if best and proxy != best and (pair := study.paired(best, proxy)):
            gap = pair[0].minus(pair[1], verdict.pair_alpha(len(ranked)))
            row |= gap.columns("best_gap") | {"best_gap_se": pair[0].error_against(pair[1])}
            row |= {"best_gap_n": pair[0].sample.n, "behind_best": gap.low > 0}


def _add_versus(ranked: dict[str, Row], study: "_SpaceStudy", rival: str) -> None:
    for proxy, row in ranked.items():
        if rival in ranked and proxy != rival and (pair := study.paired(proxy, rival)):
            own, theirs = pair
            row |= own.minus(theirs).columns("versus_difference")
            row |= {"versus_difference_p": own.p_value_against(theirs), "versus_n": own.sample.n}


def _outcomes(rows: pd.DataFrame) -> Row:
    """Count a proxy's evaluations by status, and average the cost of those that gave a score."""
    scored, status = usable_scores(rows).notna(), rows["status"]
    counts = {name: int((status == name).sum()) for name in ("unsupported", "missing")}
    return counts | {
        "evaluations": len(rows),
        "failed": int((~scored).sum()) - sum(counts.values()),
        "seconds": rows["seconds"].astype(float)[scored].sort_values().mean(),
    }


class _SpaceStudy:
    """Every statistic of one space, on one set of resamples so that comparisons are paired."""

    def __init__(self, population: Population, seed: int) -> None:
        self.population = population
        self.weights = resampling.draw_weights(population.groups, seed)
        self.joint_alpha = ALPHA / max(len(population.scores), 1)
        self._correlations: dict[tuple[bytes, bytes, Method], Correlation] = {}

    def measure(self, proxy: str) -> Row:
        """The statistics of one proxy that need no other, apart from the size baselines."""
        if proxy not in self.population.scores:
            return {"undefined": "there is no ground truth"}
        repeats = self.population.scores[proxy]
        row = self._describe(repeats)
        if not row["undefined"]:
            row |= self._ranking(repeats) | self._top(repeats, self.population.tried[proxy])
            row |= self._selection(repeats) | self._against_size(proxy, repeats)
        return row

    def paired(self, first: str, second: str) -> tuple[Correlation, Correlation] | None:
        """Two proxies' Spearman on the architectures that both scored, if both have one there."""
        a, b = self.population.scores[first], self.population.scores[second]
        shared = np.isfinite(np.concatenate([a, b])).all(axis=0)
        of_a, of_b = np.broadcast_to(shared, a.shape), np.broadcast_to(shared, b.shape)
        if self._why_undefined(a, of_a) or self._why_undefined(b, of_b):
            return None
        return self._correlate(a, of_a), self._correlate(b, of_b)

    def ahead(self, first: str, second: str) -> bool:
        """Whether the first has the higher estimate on what they share, or they share nothing."""
        pair = self.paired(first, second)
        return pair is None or bool(pair[0].draws[0] > pair[1].draws[0])

    def _describe(self, repeats: Floats) -> Row:
        """Sample size and ties, and what they rule out."""
        masks = np.isfinite(repeats)
        sample = self._sample(masks)
        row: Row = {"n": sample.n, "repeats": len(repeats)}
        row["undefined"] = self._why_undefined(repeats, masks)
        if sample.n > 1:
            scores = [score[np.isfinite(score)] for score in repeats]
            truths = [self.population.truth[known] for known in masks]
            with np.errstate(over="ignore", invalid="ignore"):
                row |= {"score_mean": repeats[masks].mean(), "score_sd": repeats[masks].std()}
            row["distinct"] = min(len(np.unique(score)) for score in scores)
            row["tied_pairs"] = np.mean([statistics.tied_pairs(score) for score in scores])
            row["truth_tied_pairs"] = np.mean([statistics.tied_pairs(truth) for truth in truths])
        if sample.related:
            row["lineages"] = sample.groups
        if not sample.gives_interval:
            lineages = "one lineage" if sample.groups == 1 else f"{sample.groups} lineages"
            row["no_interval"] = (
                f"{lineages} cannot give an interval, which needs {intervals.MIN_LINEAGES}"
            )
        return row

    def _ranking(self, repeats: Floats) -> Row:
        """Both correlations over the whole ranking."""
        spearman = self._correlate(repeats, np.isfinite(repeats))
        kendall = self._correlate(repeats, np.isfinite(repeats), "kendall")
        row: Row = spearman.estimate().columns("spearman") | kendall.estimate().columns("kendall")
        joint = spearman.estimate(self.joint_alpha)
        row |= {"spearman_joint_low": joint.low, "spearman_joint_high": joint.high}
        if len(repeats) > 1:
            each = [statistics.spearman(score, self.population.truth) for score in repeats]
            row["spearman_sd"] = np.std(each, ddof=1)
        if not spearman.sample.related:
            for method in (spearman.method, kendall.method):
                p = [statistics.p_value(score, self.population.truth, method) for score in repeats]
                # Twice the mean of dependent p-values is a p-value (Rüschendorf, 1982).
                row[f"{method}_p"] = p[0] if len(set(p)) == 1 else min(1, 2 * sum(p) / len(p))
        return row

    def _top(self, repeats: Floats, tried: Mask) -> Row:
        """Spearman within the true top of those tried."""
        best = statistics.top_of(np.where(tried, self.population.truth, math.nan))
        masks = np.isfinite(repeats) & ~np.isnan(best)
        if self._why_undefined(repeats, masks):
            return {}
        top = self._correlate(repeats, masks)
        return {"top_n": top.sample.n} | top.estimate().columns("top_spearman")

    def _selection(self, repeats: Floats) -> Row:
        """Precision and regret of picking the best-scored tenth."""
        masks = np.isfinite(repeats)
        sample = self._sample(masks)
        k = max(MIN_PICKS, math.ceil(sample.n / 10))
        if sample.n < 2 * k:
            return {}
        precision, regret = self._mean(
            lambda score, truth, weights: resampling.selection_draws(score, truth, k, weights),
            repeats,
            masks,
        )
        return (
            {"k": k}
            | intervals.proportion(precision, sample, k).columns("precision")
            | intervals.percentile(regret, sample, 2 * k).columns("regret")
        )

    def _against_size(self, proxy: str, repeats: Floats) -> Row:
        """The gain over the better baseline, and the correlation that size does not explain."""
        sizes = self.population.sizes
        if not sizes or proxy in SIZE_COLUMNS:
            return {}
        masks = np.isfinite(repeats) & np.isfinite(list(sizes.values())).all(axis=0)
        if self._why_undefined(repeats, masks):
            return {}
        row: Row = self._beyond_size(repeats, masks).estimate().columns("partial")
        baselines = {
            name: self._correlate(np.broadcast_to(size, masks.shape), masks)
            for name, size in sizes.items()
        }
        baselines = {name: each for name, each in baselines.items() if np.isfinite(each.draws[0])}
        if not baselines:
            return row
        better = max(baselines, key=lambda name: baselines[name].draws[0])
        spearman = self._correlate(repeats, masks)

        def low(alpha: float) -> float:
            # Either baseline may be the better in truth, so the bound has to hold against both.
            return min(spearman.minus(baseline, alpha).low for baseline in baselines.values())

        difference = spearman.minus(baselines[better])._replace(low=low(ALPHA))
        row |= {"baseline": better, "baseline_spearman": baselines[better].draws[0]}
        row["difference_joint_low"] = low(self.joint_alpha)
        return row | difference.columns("difference")

    def _beyond_size(self, repeats: Floats, masks: Mask) -> Correlation:
        draws, controls = [], 0
        for score, known in zip(repeats, masks, strict=True):
            sizes = [size[known] for size in self.population.sizes.values()]
            (own, truth), spent = beyond_size(score[known], self.population.truth[known], sizes)
            # An error in one fitted curve leaves the correlation alone to first order, so the
            # resamples need not fit them again.
            draws.append(resampling.residual_draws(own, truth, self.weights[known]))
            controls = max(controls, spent)
        return Correlation(np.mean(draws, axis=0), self._sample(masks), controls=controls)

    def _correlate(self, repeats: Floats, masks: Mask, method: Method = "spearman") -> Correlation:
        """Remembered, since the baselines and the best bet meet every proxy."""
        key = repeats.tobytes(), masks.tobytes(), method
        if key not in self._correlations:
            draws = self._mean(resampling.DRAWS[method], repeats, masks)
            self._correlations[key] = Correlation(draws, self._sample(masks), method)
        return self._correlations[key]

    def _mean(
        self,
        statistic: Callable[[Floats, Floats, resampling.Weights], Floats | list[Floats]],
        repeats: Floats,
        masks: Mask,
    ) -> Floats:
        """Average a statistic over repeats. Averaging the scores first would flatter a proxy."""
        draws = [
            statistic(score[known], self.population.truth[known], self.weights[known])
            for score, known in zip(repeats, masks, strict=True)
        ]
        return np.asarray(np.mean(draws, axis=0))

    def _why_undefined(self, repeats: Floats, masks: Mask) -> str:
        reasons = (
            statistics.why_undefined(score[known], self.population.truth[known])
            for score, known in zip(repeats, masks, strict=True)
        )
        return next(filter(None, reasons), "")

    def _sample(self, masks: Mask) -> SampleSize:
        """The smallest of the repeats' samples."""
        return SampleSize.of(self.population.groups[min(masks, key=np.count_nonzero)])

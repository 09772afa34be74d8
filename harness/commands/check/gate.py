"""Whether each proxy has kept the fidelity of a baseline study. See docs/recipes/gate.md."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from harness.analyse.population import Population
from harness.analyse.resampling import Floats
from harness.registry import BASELINES
from harness.support import text

MIN_TOLERANCE = 0.02
"""Allows for other hardware's rounding, which can reorder near ties."""
SAME_RANKS = 0.002
"""A correlation that moves by less has come from the same ranking."""
FALSE_ALARMS = 0.01
"""The aim for unchanged code, over all of a study's proxies."""
SEEDS = 3
"""A proxy fails only after so many, which show how much it varies."""
DRAWS = 200
MIN_SCORED_SHARE = 0.9
COLUMNS = [
    "space",
    "proxy",
    "n",
    "repeats",
    "baseline",
    "spearman",
    "tolerance",
    "seconds",
    "passed",
    "reason",
]

Row = Mapping[Any, Any]


def compare(
    baseline: pd.DataFrame,
    now: pd.DataFrame,
    scores: pd.DataFrame,
    pairs: Mapping[str, str],
    tolerance: float | None,
) -> pd.DataFrame:
    """Judge two fidelity tables. `pairs` maps each row of `now` to its row in `baseline`."""
    before = {(row["space"], row["proxy"]): row for row in baseline.to_dict("records")}
    populations = {space: Population.of(own) for space, own in scores.groupby("space")}
    gated = baseline.proxy.isin({*pairs.values()} - {*BASELINES}).sum()
    rows: list[Row] = []
    for row in now.to_dict("records"):
        old = before.get((row["space"], pairs.get(row["proxy"])))
        if not (old and math.isfinite(old["spearman"])):
            continue
        population, allowed = populations[row["space"]], tolerance
        repeats = population.scores[row["proxy"]]
        if allowed is None:
            allowed = tolerance_of(old, repeats, population.truth, FALSE_ALARMS / max(gated, 1))
        reason = _failure(old, row, np.isfinite(repeats).sum(axis=1).mean(), allowed)
        judged: dict[Any, Any] = {"baseline": old["spearman"], "tolerance": allowed}
        rows.append(row | judged | {"passed": not reason, "reason": reason})
    return pd.DataFrame(rows, columns=COLUMNS)


def tolerance_of(old: Row, repeats: Floats, truth: Floats, alpha: float) -> float:
    """The drop that other seeds would exceed with this chance. Another CPU acts as a seed does."""
    seeds, architectures = repeats.shape
    error = math.sqrt(1 / old["repeats"] + 1 / seeds)
    usual = max(MIN_TOLERANCE, 2 * np.nan_to_num(old["spearman_sd"]) * error)
    if seeds < 2:
        return float(usual)
    centre, noise = _fisher_z(old["spearman"]), _seed_noise(repeats, truth)
    if (freedom := old["repeats"] - 1) > 0:
        # The most that the baseline's spread allows, or a noisier proxy would excuse itself.
        most = old["spearman_sd"] * math.sqrt(freedom / stats.chi2.ppf(0.05, freedom))
        noise = min(noise, most * math.cosh(centre) ** 2)
    margin = stats.t.isf(alpha, architectures) * noise * error
    return float(max(usual, old["spearman"] - math.tanh(centre - margin)))


def _fisher_z(correlation: Any) -> Any:
    """On this scale, noise doesn't shrink as a correlation nears 1."""
    return np.arctanh(np.clip(correlation, -0.999, 0.999))


def _seed_noise(repeats: Floats, truth: Floats) -> float:
    """The standard deviation of one seed's Fisher z.

    Each architecture has its own random numbers, so any choice of a seed for each is another run.
    """
    known = np.isfinite(repeats).all(axis=0)
    seeds, architectures = len(repeats), np.flatnonzero(known)
    choices = np.random.default_rng(0).integers(seeds, size=(DRAWS, len(architectures)))
    ranks = stats.rankdata([truth[known], *repeats[choices, architectures]], axis=1)
    with warnings.catch_warnings(action="ignore"):  # a constant run counts as 0
        runs = np.nan_to_num(np.corrcoef(ranks)[0, 1:])
    return float(np.std(_fisher_z(runs)) * math.sqrt(seeds / (seeds - 1)))


def _failure(old: Row, new: Row, scored: float, tolerance: float) -> str:
    if scored < MIN_SCORED_SHARE * old["n"]:
        return f"scores {scored:.0f} of {old['n']}"
    if math.isnan(drop := old["spearman"] - new["spearman"]):
        return str(new["undefined"])
    # Few architectures can't tell a training from chance by its ranking, but its scores can.
    error = math.hypot(old["score_sd"], new["score_sd"]) / math.sqrt(old["n"])
    has_fallen = old["score_mean"] - new["score_mean"] > 3 * error
    if has_fallen and not (new["spearman_low"] > 0 or abs(drop) < SAME_RANKS):
        return f"mean score fell from {old['score_mean']:.3g} to {new['score_mean']:.3g}"
    # The margin covers the rounding of a number that went through a file.
    return "fidelity dropped" if drop > tolerance + 1e-9 else ""


TITLE = "### Fidelity gate:"
HEADER = ("Space", "Proxy", "n", "Seeds", "Baseline", "Now", "Change", "Allowed", "Cost", "Result")


def markdown(passed: bool, table: pd.DataFrame, setting: str, notes: Sequence[str]) -> str:
    """A heading, a row for each proxy with the failures first, and the notes."""
    rows = [
        (
            text.markdown(row["space"]),
            text.markdown(row["proxy"]),
            f"{row['n']:,}",
            str(row["repeats"]),
            text.number(row["baseline"], "z.3f"),
            text.number(row["spearman"], "z.3f"),
            text.number(row["spearman"] - row["baseline"], "+z.3f"),
            text.number(-row["tolerance"], "z.3f"),
            text.duration(row["seconds"]),
            "pass" if row["passed"] else f"FAIL: {text.markdown(row['reason'])}",
        )
        for row in table.sort_values("passed", kind="stable").to_dict("records")
    ]
    widths = [max(3, *map(len, column)) for column in zip(HEADER, *rows, strict=True)]
    cells = [HEADER, ["-" * width for width in widths], *rows]
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
    title = f"{TITLE} {'passed' if passed else 'failed'}"
    caption = (
        "Spearman on the baseline's architectures. Unless tolerance= is set, the allowed change "
        f"follows from a proxy's noise, and a larger drop first brings {SEEDS} seeds. {setting}"
    )
    return "\n\n".join([title, "\n".join(lines), *map(text.markdown, [caption, *notes])]) + "\n"

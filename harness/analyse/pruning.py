"""Optuna's pruners, replayed on finished learning curves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
import pandas as pd

from harness.analyse.curves import MIN_RUNS, Curve, Curves, floored
from harness.analyse.intervals import with_interval
from harness.analyse.resampling import Floats, Integers

ORDERS = 10
ORDERS_OF_ALL = 40
MAX_TRIALS = 100
TOLERANCE = 0.05
"""The regret that a rule may have, as a share of the best run's lead over the median."""
FACTOR = 3
COLUMNS = (
    *("rule", *with_interval("saved"), *with_interval("regret"), "n", "trials", "orders"),
    *("chosen", "saved_when_choosing", "regret_when_choosing", "tolerance"),
)
OF_ALL = ["regret_of_all", "worst_regret_of_all"]


@dataclass(frozen=True)
class Rule:
    """A pruner, with the steps at which it decides."""

    name: str
    settings: dict[str, Any]
    decisions: Sequence[int]

    def __str__(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.settings.items())
        return f"optuna.pruners.{self.name}({settings})"


def rules(last: int) -> Iterator[Rule]:
    """The pruners that are tried, on runs that end at this step."""
    early, tenth, fifth, third = (max(1, round(last / parts)) for parts in (30, 10, 5, 3))
    for name, share, start in (
        ("MedianPruner", {}, fifth),
        ("PercentilePruner", {"percentile": 25.0}, tenth),
    ):
        timing = {"n_warmup_steps": start, "interval_steps": third}
        yield Rule(name, share | timing, range(start, last + 1, third))
    for name, limit, start in (
        *(("SuccessiveHalvingPruner", {}, start) for start in sorted({early, tenth, third})),
        ("HyperbandPruner", {"max_resource": last}, tenth),
    ):
        rungs = [start * FACTOR**rung for rung in range(last.bit_length())]
        yield Rule(name, {"min_resource": start, **limit, "reduction_factor": FACTOR}, rungs)


def stopping(curves: Curves, curve: Curve, seed: int) -> pd.DataFrame:
    """Each rule's saving and regret on half of the runs, after the other half has chosen one.

    It has no rows unless there are enough runs, each of which goes on to its final result.
    """
    known = np.flatnonzero(curve.values.notna().all(axis="columns") & ~np.isnan(curve.final))
    epochs = curve.values.columns.to_numpy(float)
    rng = np.random.default_rng(seed)
    families = rng.permutation(np.unique(curves.groups[known]))
    chooses = np.isin(curves.groups[known], families[::2])
    halves = known[chooses], known[~chooses]
    can_stop = not curves.separate and not math.isnan(curve.full) and len(epochs) > 2
    if not can_stop or min(map(len, halves)) < MIN_RUNS:
        return pd.DataFrame(columns=[*COLUMNS, *OF_ALL])

    values, final, steps = curve.values.to_numpy(float), floored(curve.final), curve.steps
    ends = np.full(len(final), curve.full) if curves.ends is None else curves.ends
    costs = np.minimum.outer(ends, epochs) + curves.from_zero

    def replay(rule: Rule, order: Integers, name: int) -> tuple[float, float]:
        stops = stops_of(rule, values[order], steps, str(name))
        last = values[order, -1]
        winner = np.where(stops < 0, np.maximum(last, np.finfo(float).min), -np.inf).argmax()
        saved = 1 - costs[order, stops].sum() / costs[order, -1].sum()
        return saved, max(final[order[last.argmax()]] - final[order[winner]], 0)

    # Each study lacks some runs, or the luck of the one best run would decide every regret.
    orders = [
        [rng.permutation(half)[: min(2 * len(half) // 3, MAX_TRIALS)] for _ in range(ORDERS)]
        for half in halves
    ]
    rows, tried, trials = [], list(rules(int(steps[-1]))), len(orders[1][0])
    for rule in tried:
        choosing, measured = (
            np.array([replay(rule, order, name) for name, order in enumerate(each)])
            for each in orders
        )
        figures = np.array([measured.mean(axis=0), measured.min(axis=0), measured.max(axis=0)])
        sizes = len(halves[1]), trials, ORDERS
        saved, regret = choosing.mean(axis=0)
        cautious = regret + choosing[:, 1].std() / math.sqrt(ORDERS)
        rows.append([str(rule), *figures.T.ravel(), *sizes, False, saved, cautious])
    table = pd.DataFrame(rows, columns=list(COLUMNS[:-1]))
    table["tolerance"] = TOLERANCE * (final[halves[0]].max() - np.median(final[halves[0]]))
    savings = table["saved_when_choosing"].where(
        table["regret_when_choosing"] <= table["tolerance"]
    )
    table[OF_ALL] = math.nan
    if savings.max() > 0:
        table["chosen"] = table.index == (best := int(savings.argmax()))
        # A loss takes a slow starter among strong rivals, which neither half may hold.
        studies = (rng.permutation(known)[:trials] for _ in range(ORDERS_OF_ALL))
        regrets = [replay(tried[best], order, name)[1] for name, order in enumerate(studies)]
        table.loc[best, OF_ALL] = np.array([np.mean(regrets), max(regrets)])
    return table


def stops_of(rule: Rule, values: Floats, steps: Integers, name: str) -> Integers:
    """The column at which an Optuna study of this name prunes each row, or -1 if it doesn't."""
    decisions = np.unique(steps.searchsorted(rule.decisions))
    decisions = decisions[decisions < len(steps)].tolist()
    stops, told = np.full(len(values), -1), np.where(np.isfinite(values), values, math.nan)

    def objective(trial: optuna.Trial) -> float:
        run, start = trial.number, 0
        for column in decisions:
            # Between two decisions a pruner reads only the best value, so the rest can be spared.
            for each in sorted({start + int(values[run, start : column + 1].argmax()), column}):
                trial.report(told[run, each], int(steps[each]))
            start = column + 1
            if trial.should_prune():
                stops[run] = column
                raise optuna.TrialPruned
        return float(told[run, -1])

    pruner, sampler = getattr(optuna.pruners, rule.name), optuna.samplers.RandomSampler(0)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        optuna.create_study(
            study_name=name, direction="maximize", sampler=sampler, pruner=pruner(**rule.settings)
        ).optimize(objective, len(values))
    finally:
        optuna.logging.set_verbosity(verbosity)
    return stops

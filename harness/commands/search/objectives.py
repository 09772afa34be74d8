"""A search's objectives, and the fronts that they give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from harness.analyse.statistics import pareto_front
from harness.commands.search.nsga2 import Box, Point
from harness.commands.settings import SearchSettings
from harness.contracts import InputError, Proxy, Space
from harness.evaluate.devices import distinct, mixed_hardware_notes
from harness.experiment.lifecycle import Experiment
from harness.experiment.scoring import Scorer, latency_proxy
from harness.plan.networks import GivesNetworks
from harness.settings.values import revise

LATENCY = "latency_ms"
SCORED_MACS = "scored_macs"
COST_COLUMNS = {
    "flops": "macs",
    "scored-flops": SCORED_MACS,
    "params": "params",
    "latency": LATENCY,
}
COLUMNS = ["architecture", "score", "macs", "params", "cost", "seconds", "status", "cause"]


def at_scored_size(counter: Proxy, proxy: Proxy, space: Space[Any]) -> Proxy:
    """A size proxy that counts the network which `proxy` scores."""
    layers, channels = proxy.scored_size(space.layers, space.channels)
    if not space.resizable or (layers, channels) == (space.layers, space.channels):
        return counter  # the same network under the same key, so it is counted once
    return revise(counter, layers=layers, channels=channels)


class Objectives:
    """A search's view of the scores: a row for each architecture, with one seed."""

    def __init__(self, scorer: Scorer, cost: str) -> None:
        """The scorer's labels are the columns: "score", `cost`, and any others."""
        self.scorer, self.cost = scorer, cost

    def frame(self, architectures: Sequence[str]) -> pd.DataFrame:
        """A row for each. A population proxy ranks exactly these against each other."""
        scores = self.scorer.score(architectures)
        if notes := mixed_hardware_notes(scores.hardware[scores.proxy == LATENCY], "The latencies"):
            raise InputError(notes[0])
        parts = {c: scores[scores.proxy == c].reset_index(drop=True) for c in self.scorer.proxies}
        rows = pd.DataFrame({column: part.score for column, part in parts.items()})
        if LATENCY in rows:
            rows[LATENCY] *= -1  # as a proxy, it scores the faster network higher
        own = parts["score"]
        rows = rows.assign(architecture=own.architecture, seconds=own.seconds, cost=rows[self.cost])
        rows = rows.assign(status="ok", cause="")
        for column in (self.cost, "score"):
            failed = parts[column].query("status != 'ok'")
            rows.loc[failed.index, "score"] = math.nan
            rows.loc[failed.index, "status"] = failed.status
            rows.loc[failed.index, "cause"] = f"{self.scorer.proxies[column][0]}: " + failed.cause
        return rows.reindex(columns=list(dict.fromkeys([*COLUMNS, *parts])))

    def points(self, architectures: Sequence[str]) -> dict[str, Point]:
        """The objectives of those that did not fail."""
        rows = self.frame(architectures).query("status == 'ok'")
        return dict(zip(rows.architecture, map(Point, rows.score, rows.cost), strict=True))

    def hardware(self, column: str) -> list[str]:
        """Where a column was measured."""
        rows = self.scorer.so_far()
        return distinct(rows.hardware[rows.proxy == column])


def objectives_of(experiment: Experiment[SearchSettings]) -> Objectives:
    """The proxy's score, both sizes, and the cost that `objective=` names."""
    config, settings = experiment.config, experiment.settings
    labels = {"score": config.only_proxy(), "macs": "flops", "params": "params"}
    proxies = {column: config.named(label) for column, label in labels.items()}
    cost = COST_COLUMNS[settings.objective]
    if cost == LATENCY:
        proxies[cost] = latency_proxy(settings.latency_batch)
    elif cost == SCORED_MACS:
        scored = at_scored_size(config.proxies["flops"], proxies["score"][1], experiment.space[1])
        proxies[cost] = "flops", scored
    return Objectives(experiment.scorer(proxies, [settings.seed], retry=True), cost)


OBJECTIVES = ["score", "cost"]


@dataclass(frozen=True)
class SearchResult(GivesNetworks):
    """Each table but the last two has a row for each architecture, as `history.csv` does."""

    out: Path
    history: pd.DataFrame
    front: pd.DataFrame
    """The architectures that no other in the history dominates, cheapest first."""
    final: pd.DataFrame
    """The population after the last generation."""
    random: pd.DataFrame
    """Random search's history. Empty if it was not run."""
    sample: pd.DataFrame
    """The random sample on which the proxy's fidelity is measured."""
    hypervolume: pd.DataFrame
    """Columns method, generation, evaluations, seconds and hypervolume."""
    fidelity: pd.DataFrame
    """Columns sample, n, spearman, spearman_low, spearman_high and kendall."""
    notes: list[str]
    crashed: int = 0
    """Architectures that the same command tries again."""
    verdict: list[str] = field(default_factory=list)


def front_of(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that no other dominates, cheapest first. Of exact ties, the first found."""
    return rows.iloc[pareto_front(rows.cost, rows.score)]


def hypervolume_curves(histories: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Each method's hypervolume after each generation, in the box around all that they saw."""
    columns = ["method", "generation", "evaluations", "seconds", "hypervolume"]
    points = pd.concat(rows[OBJECTIVES] for rows in histories.values()).dropna()
    if points.empty:
        return pd.DataFrame(columns=columns)
    box, curve = Box.around(points), []
    for method, rows in histories.items():
        for generation in rows.generation.unique():
            seen = rows[rows.generation <= generation]
            volume = box.hypervolume(front_of(seen)[OBJECTIVES])
            curve.append((method, generation, len(seen), seen.seconds.sum(), volume))
    return pd.DataFrame(curve, columns=columns)

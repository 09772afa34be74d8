"""Stored results as rows, one for each score."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from harness.contracts import PopulationProxy
from harness.evaluate.store import Store
from harness.evaluate.tasks import Measurement, Outcome
from harness.plan.keys import Identity, result_key
from harness.plan.model import ProxyPlan

Row = dict[str, Any]


def score_rows(
    store: Store,
    data: str,
    space: Identity,
    proxy: ProxyPlan,
    architectures: Sequence[str],
    seeds: Sequence[int],
) -> list[Row]:
    """A row for each architecture, seed and checkpoint. What was never run is "missing"."""
    absent = Outcome(measurements=[Measurement(status="missing")] * len(proxy.labels()))
    rows = []
    for text in architectures:
        for seed in seeds:
            key = result_key(space, text, proxy.identity, data, seed)
            outcome = store.get(key) or absent
            names = {"space": space.name, "architecture": text, "seed": seed}
            facts = outcome.model_dump(include={"hardware", "software", "crashed"})
            for label, measurement in zip(proxy.labels(), outcome.measurements, strict=True):
                rows.append({**names, "proxy": label, **dict(measurement), **facts})
                if proxy.negated and measurement.score:
                    rows[-1]["score"] = -measurement.score
    return rows


def finals(rows: Iterable[Row]) -> list[Row]:
    """Of one proxy's rows, the last checkpoint of each evaluation."""
    return list({(row["architecture"], row["seed"]): row for row in rows}.values())


def accuracies(references: Iterable[Row]) -> dict[str, list[float]]:
    """Each architecture's finished trainings."""
    runs: dict[str, list[float]] = {}
    for row in finals(references):
        if row["status"] == "ok":
            runs.setdefault(row["architecture"], []).append(row["score"])
    return runs


def count_crashes(rows: Iterable[Row]) -> int:
    """How many evaluations crashed. One with several checkpoints counts once."""
    crashed = (row for row in rows if row["crashed"])
    return len({(row["architecture"], row["seed"]) for row in crashed})


def rank_together(proxy: PopulationProxy, rows: list[Row]) -> None:
    """Give each measured row its score among those of the same seed and checkpoint."""
    populations: dict[object, list[Row]] = {}
    for row in rows:
        if row["status"] == "ok":
            populations.setdefault((row.get("proxy"), row.get("seed")), []).append(row)
    for members in populations.values():
        _aggregate(proxy, members)


def _aggregate(proxy: PopulationProxy, rows: list[Row]) -> None:
    try:
        scores = [float(each) for each in proxy.aggregate([row["extras"] for row in rows])]
        if len(scores) != len(rows):
            raise ValueError(f"it gave {len(scores)} scores for {len(rows)} architectures")
    except (Exception, SystemExit) as error:
        cause = f"aggregate failed with {type(error).__name__}: {error}"
        for row in rows:
            row |= {"score": None, "status": "failed", "cause": cause, "crashed": True}
        return
    for row, score in zip(rows, scores, strict=True):
        failed = {"score": None, "status": "failed", "cause": f"the score is {score}"}
        score = -score if proxy.lower_is_better else score
        row |= {"score": score} if math.isfinite(score) else failed

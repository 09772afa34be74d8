"""Gathering a plan's results from the store into tables."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from harness.analyse.evidence import SCORE_COLUMNS
from harness.contracts import PopulationProxy, Table
from harness.evaluate.store import Store
from harness.evaluate.tasks import Measurement, Outcome
from harness.plan.keys import Identity, result_key
from harness.plan.model import Plan, ProxyPlan, SpacePlan
from harness.registry import BASELINES, REFERENCE
from harness.settings.config import RUN
from harness.settings.values import format_command, format_keys

NUMBERS = ["score", "seconds", "truth", "params", "macs", "lineage", "generation"]
NUMBERS += ["cpu_seconds", "peak_memory_mb", "images"]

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
    return rows


def reference_rows(plan: Plan, store: Store, space: SpacePlan) -> list[Row]:
    """The rows of the space's reference trainings, if the plan has any."""
    if plan.reference is None:
        return []
    data, texts, seeds = plan.data.fingerprint, space.architectures, plan.reference_seeds
    return score_rows(store, data, space.identity, plan.reference, texts, seeds)


def accuracies(references: Iterable[Row]) -> dict[str, list[float]]:
    """Each architecture's finished trainings."""
    runs: dict[str, list[float]] = {}
    for row in references:
        if row["status"] == "ok":
            runs.setdefault(row["architecture"], []).append(row["score"])
    return runs


def count_crashes(rows: Iterable[Row]) -> int:
    """How many evaluations crashed. One with several checkpoints counts once."""
    crashed = (row for row in rows if row["crashed"])
    return len({(row["architecture"], row["seed"]) for row in crashed})


def trained_table(plan: Plan, space: SpacePlan, rows: list[Row]) -> Table:
    """The table made by the references that have finished."""
    assert plan.reference is not None
    finished = [row for row in rows if row["status"] == "ok"]
    accuracy = accuracies(finished)
    recipe = f"Trained with {format_keys(plan.reference.identity.settings)}"
    seconds = fmean(row["seconds"] for row in finished) if finished else None
    if finished:
        places = sorted({f"{row['hardware']} ({row['software']})" for row in finished})
        recipe += f". Each run took {seconds:.3g} s on average, on {' and '.join(places)}"
    return Table(
        accuracy=accuracy,
        lineage={text: space.lineage[text] for text in accuracy if text in space.lineage},
        metric=plan.data.metric,
        data=plan.data.name,
        data_fingerprint=plan.data.fingerprint,
        class_names=plan.data.class_names,
        space=space.identity.name,
        space_version=space.identity.version,
        space_settings=space.identity.settings,
        recipe=recipe,
        seconds=seconds,
        reference=plan.settings[REFERENCE],
        command=_rebuilding_command(plan, space),
    )


def proxy_rows(
    plan: Plan, store: Store, space: SpacePlan, label: str, population: PopulationProxy | None
) -> list[Row]:
    """One proxy's rows. For a population proxy, each seed's architectures are one population."""
    data, proxy = plan.data.fingerprint, plan.proxies[label]
    rows = score_rows(store, data, space.identity, proxy, space.scored_by(label), plan.seeds)
    if population:
        rank_together(population, rows)
    return rows


def scores_frame(rows: list[Row], space: SpacePlan, table: Table | None) -> pd.DataFrame:
    """One space's part of `scores.csv`."""
    truth = {text: fmean(seeds) for text, seeds in (table.accuracy if table else {}).items()}
    params, macs = (
        {r["architecture"]: r["score"] for r in rows if r["proxy"] == name and r["status"] == "ok"}
        for name in BASELINES
    )
    for row in rows:
        text = row["architecture"]
        del row["crashed"], row["warning"]
        row["lineage"], row["generation"] = space.lineage.get(text, (None, None))
        row |= {"truth": truth.get(text), "params": params.get(text), "macs": macs.get(text)}
        row |= {(f"extra_{k}" if k in row else k): v for k, v in row.pop("extras").items()}
    frame = pd.DataFrame(rows).astype(dict.fromkeys(NUMBERS, float))
    return frame[[*SCORE_COLUMNS, *(name for name in frame if name not in SCORE_COLUMNS)]]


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


def _rebuilding_command(plan: Plan, space: SpacePlan) -> str:
    name, settings = space.identity.name, plan.settings
    keys = {
        "proxies": "params",
        "spaces": name,
        "truth": "train",
        "data": f"PATH/TO/{plan.data.name}" if plan.data.is_users else plan.data.name,
        "architectures": (not settings.get("budget") and settings["architectures"])
        or len(space.architectures),
    }
    keys |= {key: settings[key] for key in ("seed", "truth_repeats")}
    optional = "skip", "image_size", "mirror", "trained_weights"
    keys |= {key: settings[key] for key in optional if settings.get(key)}
    for owner in (name, REFERENCE):
        keys |= {f"{owner}.{key}": value for key, value in settings[owner].items()}
    return format_command(RUN, keys)

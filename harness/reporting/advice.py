"""The larger study that would settle what this one leaves open, and the time that it takes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from harness.analyse.evidence import PUBLISHED, Growth, run_of
from harness.analyse.verdict import Judgement
from harness.contracts import Table
from harness.plan.model import Plan, SpacePlan
from harness.plan.sample import is_file
from harness.registry import REFERENCE
from harness.render.document import Code
from harness.settings.config import RUN, SIZE
from harness.settings.models import MAX_ARCHITECTURES
from harness.settings.values import format_command
from harness.support import text

Words = Iterator[str | Code]


class NextStudy(NamedTuple):
    """A study to run next, with what it adds to the store."""

    command: str
    architectures: int
    trainings: int
    seconds: float
    """One worker's time for the scores and the trainings."""


def growth_of(plan: Plan, space: SpacePlan, table: Table | None) -> Growth:
    """How one of the plan's spaces can be studied on more architectures."""
    name, others = space.identity.name, plan.spaces.keys() - {space.identity.name}
    keys = {key: value for key, value in plan.keys.items() if key.rpartition(".")[0] not in others}
    has_command = keys and not is_file(plan.settings["architectures"])
    return Growth(
        space=name,
        keys=keys | {"spaces": name} if has_command else None,
        most=(space.fixed_count or MAX_ARCHITECTURES) - plan.settings.get("skip", 0),
        rows=space.available or 0,
        training=_training_keys(plan, space, table) if table else {},
        training_seconds=(table and table.seconds) or 0,
    )


def next_step(found: Judgement, growth: Growth | None, needed: int) -> NextStudy | None:
    """The study of so many architectures, if a command can run it and its time is known."""
    if growth is None or growth.keys is None or needed > growth.most:
        return None
    trains, rows = needed > growth.rows, found.rows
    computed = found.ranked[found.ranked["family"] != PUBLISHED]
    if (trains and not growth.training) or computed["seconds"].isna().any():
        return None
    repeats, is_new_sample = int(rows["repeats"].max()), trains and growth.rows
    rows = rows.assign(stored=0 if is_new_sample else rows["evaluations"] - rows["missing"])
    # A checkpoint's cost includes the earlier ones'.
    runs = rows.groupby(rows["proxy"].map(run_of))[["seconds", "stored"]].max()
    scoring = (runs["seconds"] * (needed * repeats - runs["stored"]).clip(lower=0)).sum()
    keys = {**growth.keys, "architectures": needed, **(growth.training if trains else {})}
    networks = max(needed - int(runs["stored"].max()) // repeats, 0)
    trainings = networks * growth.training["truth_repeats"] if trains else 0
    seconds = float(scoring + trainings * growth.training_seconds)
    return NextStudy(format_command(RUN, keys, growth.file), needed, trainings, seconds)


def steps_to(found: Judgement, growth: Growth, needed: int) -> list[NextStudy]:
    """The studies that lead to so many architectures. A table's unused rows come first."""
    free = next_step(found, growth, growth.rows) if 0 < growth.rows < needed else None
    steps = [free if free and free.seconds else None, next_step(found, growth, needed)]
    return list(filter(None, steps))


def advice(claim: str, found: Judgement, growth: Growth | None, needed: int) -> Words:
    """A claim that so many architectures would settle something, and the way to get them."""
    if growth is None:
        yield f"{claim} Add rows to the table, with a score from each proxy."
        return
    steps = steps_to(found, growth, needed)
    if 0 < growth.rows < needed:
        claim += f" The table of ground truth has only {growth.rows:,}."
    if steps and steps[0].architectures < needed:
        yield from _run(f"{claim} Try all of those first.", steps.pop(0))
        claim = "If all of the table's architectures leave it open, you will need new ones."
    if steps:
        yield from _run(claim, steps[0])
    elif needed > growth.most:
        yield f"{claim} This study can have at most {growth.most:,}."
    elif needed > growth.rows:
        yield f"{claim} Each new one needs full training, as well as its scores."
    else:
        yield f"{claim} Run the study again with more in architectures=."


def _run(claim: str, step: NextStudy) -> Words:
    trainings = f", with {text.count(step.trainings, 'full training')}" if step.trainings else ""
    yield f"{claim} That takes about {text.duration(step.seconds)} on one worker{trainings}. Run:"
    yield Code(step.command)


def _training_keys(plan: Plan, space: SpacePlan, table: Table) -> dict[str, Any]:
    """The keys that train new architectures as the table's were, and so in its time."""
    if plan.reference:
        return {"truth_repeats": len(plan.reference_seeds)}
    # A table doesn't say how its relatives were drawn.
    is_alike = not (plan.truth.is_users or space.mismatches or space.lineage)
    if not (is_alike and table.reference and table.seconds and space.available):
        return {}
    name, reference = space.identity.name, plan.settings[REFERENCE]
    return {
        "truth": "train",
        "skip": plan.settings.get("skip", 0) + space.available,
        "truth_repeats": max(map(len, table.accuracy.values()), default=1),
        **{f"{name}.{key}": value for key, value in table.space_settings.items() if key in SIZE},
        **{f"{REFERENCE}.{k}": v for k, v in table.reference.items() if v != reference.get(k)},
    }

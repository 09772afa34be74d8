"""The row of a study's report that shows what a few full trainings would buy."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from harness import registry
from harness.analyse.evidence import Evidence
from harness.calibration.learning import Learner, expected_spearman, split
from harness.contracts import InputError
from harness.evaluate.store import Store
from harness.evaluate.tasks import Request
from harness.experiment.stored import StoredSpace
from harness.plan.keys import Identify
from harness.plan.model import MAX_LEARNT, Plan, ProxyPlan
from harness.plan.sample import families, is_file, shuffled
from harness.registry import COMBINED, STRUCTURE
from harness.render import document
from harness.render.document import Block, Cell, Heading
from harness.settings.config import Config
from harness.settings.models import RunSettings
from harness.support import text

TRAININGS = 50
SPLITS = 5


def add_to_plan(plan: Plan, config: Config[RunSettings], identify: Identify) -> list[Request]:
    """Plan the row for each space with enough ground truth, and ask for its features."""
    structure, requests = registry.proxies().load(STRUCTURE)(), []
    for name, space in plan.spaces.items():
        if is_file(config.settings.architectures) and len(space.architectures) > MAX_LEARNT:
            # The start of a list that is sorted by accuracy would have a narrow range.
            space.learnt_order = shuffled(space.architectures, space.lineage, config.settings.seed)
        sample, space.structure = space.learnt_sample(), None
        has_truth = space.table or plan.reference
        if has_truth and len(sample) >= 2 * TRAININGS and not config.settings.budget:
            space.structure = ProxyPlan.of(identify(STRUCTURE, structure), structure)
            plugins = (name, config.spaces[name]), (STRUCTURE, structure)
            requests.append(Request(*plugins, sample, plan.seeds))
    return requests


def rows(plan: Plan, store: Store, evidence: Evidence) -> pd.DataFrame:
    """The contents of `learnt.csv`. An unfinished study has no rows."""
    found = []
    for space in plan.spaces.values():
        stored = StoredSpace(plan, store, space)
        for heading in stored.tables if space.structure else ():
            if figures := _figures(stored, evidence, heading):
                found.append({"space": heading} | figures)
    return pd.DataFrame(found)


def blocks(found: pd.DataFrame) -> Iterator[Block]:
    """The row of each space, apart from the proxies that need no training."""
    if found.empty:
        return
    cells: list[list[str | Cell]] = [
        [
            row["space"],
            Cell.estimate(row, "spearman"),
            Cell.number(row["n"], ","),
            Cell.duration(row["seconds"]),
            _training_cost(row["trainings"], row["training_seconds"]),
        ]
        for row in found.to_dict("records")
    ]
    yield Heading(f"What {TRAININGS} trained architectures would buy")
    yield document.TableBlock(
        ["Space", "Spearman", "n", "Cost", "Trained first"],
        cells,
        "A predictor learns from the networks' wiring and the scores of the proxies that cover "
        f"this sample. The figure is the mean of {SPLITS} predictors, each tested on the rest of "
        f"the sample, and its interval includes the luck of the {TRAININGS} that are trained. "
        "To make your own, use the calibrate command. To spend trainings on finding the best "
        "network, use the select command. A time for training comes from the ground truth's own "
        "hardware.",
    )


def _training_cost(trainings: int, seconds: float | None) -> str:
    runs = text.count(trainings, "full training")
    return runs if pd.isna(seconds) else f"{runs}, {text.duration(seconds)}"


def _figures(stored: StoredSpace, evidence: Evidence, heading: str) -> dict[str, object]:
    plan, space, table = stored.plan, stored.space, stored.tables[heading]
    sample = [each for each in space.learnt_sample() if each in table.accuracy]
    order = families(shuffled(sample, space.lineage, evidence.seed), space.lineage)
    splits = [split(order, TRAININGS, turn / SPLITS) for turn in range(SPLITS)]
    if space.structure is None or any(len(unseen) < TRAININGS / 2 for _, unseen in splits):
        return {}
    own = evidence.scores[evidence.scores.space == heading]
    wiring = stored.frame(stored.rows(space.structure, sample, plan.seeds), heading)
    scores = pd.concat([own, wiring], ignore_index=True)
    if (scores.status == "missing").any():
        return {}
    parts = {STRUCTURE: space.structure} | {
        label: proxy
        for label, proxy in plan.proxies.items()
        if {*space.scored_by(label)} >= {*sample} and proxy.identity.name != COMBINED
    }
    # With no price no part is dropped, so measured times can't change the figure.
    learner = Learner(replace(evidence, scores=scores, versus=""), parts, price=0)
    try:
        tests = pd.DataFrame(learner.test(seen[:TRAININGS], unseen) for seen, unseen in splits)
    except InputError:  # the truth or every feature is constant
        return {}
    runs = round(TRAININGS * sum(len(table.accuracy[each]) for each in sample) / len(sample))
    return {
        **tests.mean(numeric_only=True),
        **expected_spearman(tests, TRAININGS).columns("spearman"),
        "n": len(sample),
        "top_n": tests["top_n"].min(),
        "trainings": runs,
        "training_seconds": None if table.seconds is None else runs * table.seconds,
    }

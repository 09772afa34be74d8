"""What a study's report has to warn of, from its plan and its stored results."""

from collections.abc import Iterable, Iterator
from itertools import islice, product

import pandas as pd

from harness.analyse.evidence import Evidence, cost_hardware, hardware_of
from harness.evaluate.scores import Row
from harness.evaluate.store import Store
from harness.plan.keys import result_key
from harness.plan.model import Plan, SpacePlan
from harness.registry import BASELINES
from harness.support.names import NAMES
from harness.support.text import count, listed, shorten

WAITING_RATIO, WAITING_SECONDS = 1.3, 0.005
MAX_WARNINGS = 5
"""A plug-in may word each of its warnings differently."""
AUGMENTATION = ("shift", "flip", "cutout")


def on_study(plan: Plan, scores: pd.DataFrame) -> Iterator[str]:
    """The notes that hold for every space. `scores` has each evaluation once."""
    if missing := int((scores.status == "missing").sum()):
        yield (
            f"This report is partial: {missing:,} of {len(scores):,} scores are missing. "
            "Run the same command again to finish it."
        )
    yield from _waiting_notes(scores)
    yield from _quick_preset(plan)
    yield from (*plan.notes, *plan.data.notes, *_unused_augmentation(plan))


def on_references(space_name: str, rows: pd.DataFrame) -> Iterator[str]:
    """Which of a space's reference trainings are missing from its ground truth."""
    what = f"{space_name} reference trainings"
    if missing := int((rows.status == "missing").sum()):
        yield f"This report is partial: {missing} of {len(rows)} {what} have not been run."
    for cause, failed in rows[rows.status == "failed"].cause.value_counts().items():
        yield f"{failed} of {len(rows)} {what} failed, and are left out of the truth: {cause}."


def on_scores(space_name: str, rows: Iterable[Row]) -> Iterator[str]:
    """The warnings that proxies gave with their scores."""
    doubted: dict[str, dict[str, set[str]]] = {}
    for row in rows:
        if warning := row["warning"]:
            doubted.setdefault(warning, {}).setdefault(row["proxy"], set()).add(row["architecture"])
    for warning, by_proxy in islice(doubted.items(), MAX_WARNINGS):
        shares = (
            f"{proxy} on {count(len(own), 'architecture')}" for proxy, own in by_proxy.items()
        )
        yield f"Doubt the scores of {listed(shares)} of {space_name}: {shorten(warning, 300)}."


def on_space(plan: Plan, store: Store, space: SpacePlan, headings: list[str]) -> Iterator[str]:
    """The notes on one space, which is reported under these headings."""
    yield from (*_other_outputs(plan, store, space), *space.mismatches, *space.notes)
    if len(headings) > 1:
        yield (
            f"{listed(headings)} are the same scores of the same architectures against "
            "different tables, so their agreement is not independent evidence."
        )


def on_names(evidence: Evidence) -> Iterator[str]:
    """Those that are of no use, which may be typos."""
    labels = {*evidence.scores["space"], *evidence.scores["proxy"]}
    if unused := evidence.names.unused(labels):
        keys = listed([f"{NAMES}.{key}" for key in unused], 6)
        yield f"This study has no space or proxy for {keys}."


def on_hardware(scores: pd.DataFrame) -> Iterator[str]:
    """Which costs are left out, as they can't be compared with the others."""
    for space, rows in scores.dropna(subset="seconds").groupby("space"):
        kept, kinds = cost_hardware(rows), hardware_of(rows)
        if others := sorted(set(kinds) - {kept}):
            yield (
                f"The scores for {space} come from different hardware. Its costs are those from "
                f"{kept or 'the rows that name none'}, and leave out {(kinds != kept).sum():,} "
                f"from {'; '.join(other or 'unnamed hardware' for other in others)}."
            )


def _other_outputs(plan: Plan, store: Store, space: SpacePlan) -> Iterator[str]:
    """A warning about the user's networks whose heads were made for other data."""
    if not space.identity.source:
        return
    counts, data = {}, plan.data.fingerprint
    baselines = [proxy.identity for label, proxy in plan.proxies.items() if label in BASELINES]
    for text, baseline in product(space.architectures, baselines):
        key = result_key(space.identity, text, baseline, data, plan.seeds[0])
        if (outcome := store.get(key)) and outcome.other_outputs:
            counts[text] = outcome.other_outputs
    if counts:
        first, classes = next(iter(counts)), len(plan.data.class_names)
        yield (
            f"Warning: in {len(counts):,} of the {len(space.architectures):,} networks, the "
            "outputs are not one for each of the data's "
            f"{f'{classes:,} classes' if classes else 'targets'}. For example, "
            f"{shorten(first, 60)} has {counts[first]:,}. They are scored as they are, and the "
            "size of a head changes most scores."
        )


def _unused_augmentation(plan: Plan) -> Iterator[str]:
    recipes = [*plan.proxies.values(), *filter(None, [plan.reference])]
    asks = any(each.identity.settings.get(key) for each in recipes for key in AUGMENTATION)
    if asks and not plan.data.augmentable:
        yield "shift, flip and cutout are not applied, since they suit only images with classes."


def _quick_preset(plan: Plan) -> Iterator[str]:
    own_space = any(space.identity.source or space.fixed_count for space in plan.spaces.values())
    own_truth = plan.truth.is_users or plan.truth.names or plan.truth.kind == "function"
    if plan.settings["preset"] == "quick" and not (own_space or own_truth or plan.data.is_users):
        yield (
            "This is the quick preset, sized for a laptop. The papers' own settings are "
            "preset=paper with data=cifar10, and need a GPU."
        )


def _waiting_notes(scores: pd.DataFrame) -> Iterator[str]:
    """Only Linux lets a cost leave out other programs' time."""
    times = scores.groupby("proxy", sort=False)[["seconds", "cpu_seconds"]].mean()
    slowed = times.index[times.seconds > WAITING_RATIO * times.cpu_seconds + WAITING_SECONDS]
    if len(slowed):
        yield (
            f"The cost of {', '.join(slowed)} is well above its CPU time. Unless it waits for "
            "something, the machine was busy, and the cost is too high. Compare cpu_seconds in "
            "scores.csv, or measure it again with a new store=."
        )

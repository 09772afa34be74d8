"""Published short runs, as rows beside a study's proxies."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from harness import registry
from harness.analyse.evidence import PUBLISHED, Evidence
from harness.contracts import InputError, PublishedRuns, Space, Table
from harness.data.downloads import fetch
from harness.plan.model import Plan
from harness.support.text import listed

_FACTS = ["space", "architecture", "truth", "params", "macs", "lineage", "generation"]


def with_short_runs(
    name: str, space: Space[Any], table: Table | None, epochs: Sequence[int]
) -> Table:
    """The table's rows that have them all, so that every row of the study has the same sample."""
    chosen = _chosen(name, space, epochs)
    data = next(iter(space.published_data), "")
    if table is None or not table.credit or table.data != data:
        raise InputError(f"published= needs {name}'s own table on {data}, so leave out truth=")
    known = set.intersection(*(set(runs.architectures) for runs in chosen.values()))
    accuracy = {text: runs for text, runs in table.accuracy.items() if text in known}
    return table.model_copy(update={"accuracy": accuracy})


def with_published_rows(evidence: Evidence, plan: Plan) -> Evidence:
    """The evidence with the rows that `published=` asks for, and a note on each one's source."""
    if not (epochs := plan.settings.get("published")):
        return evidence
    scores = evidence.scores
    frames, notes, families = [scores], list(evidence.notes), dict(evidence.families)
    for name, space in plan.spaces.items():
        facts = scores.loc[scores["space"] == next(iter(space.tables_by_heading())), _FACTS]
        facts = facts.groupby("architecture").first()
        for count, runs in _chosen(name, registry.spaces().load(name)(), epochs).items():
            label = f"{PUBLISHED}-{'separate' if runs.separate else 'epoch'}@{count}"
            pace = np.nan if runs.seconds_per_epoch is None else runs.seconds_per_epoch
            values = next(iter(runs.metrics.values()))[:, runs.epochs.index(count)]
            own = pd.DataFrame({"score": values, "published_seconds": count * pace})
            own = own.assign(architecture=runs.architectures, proxy=label, hardware=runs.timing)
            frames.append(own.join(facts, "architecture", "inner").assign(seed=0, status="ok"))
            notes.append(f"{label} on {name} is {_description(runs, count)}")
            families[label] = PUBLISHED
    scores = pd.concat(frames, ignore_index=True)
    return replace(evidence, scores=scores, notes=notes, families=families)


def _description(runs: PublishedRuns, epochs: int) -> str:
    kind = f"epoch {epochs} of the {runs.epochs[-1]}-epoch run, whose luck it shares"
    if runs.separate:
        kind = f"a separate run of {epochs} epochs, annealed to its end"
    cost = "No time is published for it."
    if runs.timing:
        cost = f"Its cost is at the pace of {runs.timing}, and is not ranked with the others."
    return f"the {next(iter(runs.metrics))} after {kind}. {cost} Source: {runs.credit}."


def _chosen(name: str, space: Space[Any], epochs: Sequence[int]) -> dict[int, PublishedRuns]:
    """For each number of epochs, the widest runs that have it."""
    found, chosen = space.published_runs(fetch), {}
    if not found:
        raise InputError(f"{name} has no published short runs, so leave out published=")
    for count in epochs:
        if not (fitting := [runs for runs in found if count in runs.epochs[:-1]]):
            known = [
                f"separate runs of {listed(map(str, runs.epochs[:-1]))} epochs"
                if runs.separate
                else f"epochs {runs.epochs[0]} to {runs.epochs[-2]} of a long run"
                for runs in found
            ]
            raise InputError(f"published={count} is not among those of {name}: {listed(known)}")
        chosen[count] = fitting[0]
    return chosen

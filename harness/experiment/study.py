"""A planned study: what it asks of the runner, and its stored results as evidence."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from harness import registry
from harness.analyse.evidence import Evidence
from harness.contracts import PopulationProxy, Proxy, Table
from harness.evaluate import scores as collect
from harness.evaluate.devices import distinct
from harness.evaluate.store import Store
from harness.evaluate.tasks import Request
from harness.plan.model import R_SQUARED, Plan, SpacePlan
from harness.plan.truth import trained_table_name
from harness.registry import REFERENCE
from harness.reporting import caveats
from harness.reporting.advice import growth_of
from harness.reporting.method import method_of
from harness.settings.config import Config
from harness.settings.models import SampleSettings, StudySettings
from harness.settings.values import validate
from harness.support.files import save_json


def requests_of(plan: Plan, config: Config[StudySettings]) -> list[Request]:
    """Every score and reference training that the plan needs."""
    requests = []
    for name, own in plan.spaces.items():
        space = name, config.spaces[name]
        for label, proxy in plan.proxies.items():
            named = proxy.identity.name, config.proxies[label]
            requests.append(Request(space, named, own.scored_by(label), plan.seeds, label))
        requests.append(reference_request(config, name, own.architectures))
    return requests


def reference_request(
    config: Config[SampleSettings], space_name: str, architectures: Sequence[str]
) -> Request:
    """The full trainings of these architectures. There are none without `truth=train`."""
    space, reference = (space_name, config.spaces[space_name]), (REFERENCE, config.reference)
    seeds = range(config.settings.truth_repeats if config.truth.trains else 0)
    return Request(space, reference, architectures, seeds, is_reference=True)


def gather_evidence(
    plan: Plan, store: Store, proxies: dict[str, Proxy] | None = None, out: Path | None = None
) -> Evidence:
    """Read everything that is stored for the plan. Trained tables are also saved in `out`."""
    populations = population_proxies(plan, proxies or {})
    frames, measured, crashed = [], [], 0
    notes: list[str] = []
    spaces: dict[str, SpacePlan] = {}
    tables: dict[str, Table] = {}
    for name, space in plan.spaces.items():
        references = collect.reference_rows(plan, store, space)
        by_proxy = [
            collect.proxy_rows(plan, store, space, label, populations.get(label))
            for label in plan.proxies
        ]
        crashed += sum(map(collect.count_crashes, [references, *by_proxy]))
        own_tables = ground_truth(plan, name, references)
        headings = list(own_tables) or [name]
        for heading in headings:
            copies = [row | {"space": heading} for rows in by_proxy for row in rows]
            frames.append(collect.scores_frame(copies, space, own_tables.get(heading)))
        measured.append(frames[-1])
        spaces |= dict.fromkeys(headings, space)
        tables |= own_tables
        if plan.reference:
            notes += caveats.on_references(name, pd.DataFrame(references))
            if out and tables[name].accuracy:
                save_json(tables[name], out / trained_table_name(name))
        notes += caveats.on_scores(name, [row for rows in by_proxy for row in rows])
        notes += caveats.on_space(plan, store, space, headings)
    notes = [*caveats.on_study(plan, pd.concat(measured)), *notes]
    return _evidence(plan, pd.concat(frames, ignore_index=True), spaces, tables, notes, crashed)


def ground_truth(plan: Plan, space_name: str, references: list[collect.Row]) -> dict[str, Table]:
    """A space's tables by their headings: the one that its references make, or those planned."""
    space = plan.spaces[space_name]
    table = collect.trained_table(plan, space, references) if plan.reference else space.table
    return tables_by_heading(space) or ({space_name: table} if table else {})


def tables_by_heading(space: SpacePlan) -> dict[str, Table]:
    """With several tables, each is reported as a space of its own, such as `nb201/cifar100`."""
    several = space.tables() if space.other_tables else []
    return {f"{space.identity.name}/{table.data}": table for table in several}


def population_proxies(plan: Plan, loaded: dict[str, Proxy]) -> dict[str, PopulationProxy]:
    """The only plug-ins that a report needs, since their scores are made from the stored parts."""
    found = {
        label: loaded.get(label)
        or validate(registry.proxies().load(proxy.identity.name), plan.settings_of(label))
        for label, proxy in plan.proxies.items()
        if proxy.population
    }
    return {name: proxy for name, proxy in found.items() if isinstance(proxy, PopulationProxy)}


def _evidence(
    plan: Plan,
    scores: pd.DataFrame,
    spaces: dict[str, SpacePlan],
    tables: dict[str, Table],
    notes: list[str],
    crashed: int,
) -> Evidence:
    """`spaces` and `tables` go by the report's headings."""
    references = [
        (heading, text, seed, value)
        for heading, table in tables.items()
        for text, values in table.accuracy.items()
        for seed, value in enumerate(values)
    ]
    chances = {name: _chance(plan, table) for name, table in tables.items()}
    return Evidence(
        title=f"Proxy fidelity on {', '.join(plan.spaces)}",
        scores=scores,
        references=pd.DataFrame(references, columns=["space", "architecture", "seed", "truth"]),
        metric={name: table.metric for name, table in tables.items()},
        setting=(
            f"Data: {plan.data.name}. Preset: {plan.settings['preset']}. "
            f"Costs measured on: {'; '.join(distinct(scores.hardware)) or 'nothing yet'}."
        ),
        notes=notes,
        method=method_of(plan, scores, spaces, tables),
        seed=plan.settings["seed"],
        crashed=crashed,
        versus=plan.versus,
        chance={name: chance for name, chance in chances.items() if chance is not None},
        growth={name: growth_of(plan, space, tables.get(name)) for name, space in spaces.items()},
        families={
            label: registry.KINDS[proxy.identity.name]
            for proxy in plan.proxies.values()
            if proxy.identity.name in registry.KINDS
            for label in proxy.labels()
        },
    )


def _chance(plan: Plan, table: Table) -> float | None:
    """What guessing gets. A table that names no data is taken to describe the study's."""
    if table.metric == R_SQUARED:
        return 0
    classes = table.class_names if table.data else plan.data.class_names
    if not classes or "accuracy (%)" not in table.metric:
        return None
    is_same_data = not table.data or table.data_fingerprint == plan.data.fingerprint
    majority = plan.data.majority if is_same_data else None
    return max(100 / len(classes), majority or 0)

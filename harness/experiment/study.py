"""A planned study: what it asks of the runner, and its stored results as evidence."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pandas as pd

from harness import registry
from harness.analyse.evidence import NON_EMBEDDING, Evidence, cost_hardware, with_non_embedding
from harness.contracts import Proxy, Table
from harness.evaluate.scores import count_crashes
from harness.evaluate.store import Store
from harness.evaluate.tasks import Request
from harness.experiment.stored import StoredSpace
from harness.plan.model import R_SQUARED, Plan, SpacePlan
from harness.plan.published import with_published_rows
from harness.plan.truth import check_rises, trained_table_name
from harness.registry import REFERENCE
from harness.reporting import caveats
from harness.reporting.advice import growth_of
from harness.reporting.method import method_of
from harness.settings.config import Config
from harness.settings.models import SampleSettings, StudySettings
from harness.support.files import save_json
from harness.support.names import DATA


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
    """The full trainings of these architectures. There are none unless the truth trains."""
    space, reference = (space_name, config.spaces[space_name]), (REFERENCE, config.reference)
    seeds = range(config.settings.truth_repeats if config.truth.trains else 0)
    # The user's function gives the figure that choices are made on, so it never sees test data.
    is_tested = config.truth.kind == "train"
    return Request(space, reference, architectures, seeds, is_reference=is_tested)


def gather_evidence(
    plan: Plan, store: Store, proxies: dict[str, Proxy] | None = None, out: Path | None = None
) -> Evidence:
    """Read everything that is stored for the plan. Trained tables are also saved in `out`."""
    frames, measured, curves, crashed = [], [], [], 0
    notes: list[str] = []
    spaces: dict[str, SpacePlan] = {}
    tables: dict[str, Table] = {}
    for name, space in plan.spaces.items():
        stored = StoredSpace(plan, store, space, proxies or {})
        by_proxy = [stored.scores(label) for label in plan.proxies]
        rows, headings = list(chain(*by_proxy)), list(stored.tables) or [name]
        crashed += sum(map(count_crashes, [stored.references, *by_proxy]))
        frames += [stored.frame(rows, heading) for heading in headings]
        measured.append(frames[-1])
        if stored.epochs:
            curves.append(stored.frame([*rows, *stored.epochs], name)[len(rows) :])
        spaces |= dict.fromkeys(headings, space)
        tables |= stored.tables
        if plan.reference:
            check_rises(stored.epochs if plan.reference.undirected else ())
            notes += caveats.on_references(name, pd.DataFrame(stored.references))
            if out and tables[name].accuracy:
                save_json(tables[name], out / trained_table_name(name))
        notes += caveats.on_scores(name, rows)
        notes += caveats.on_space(plan, store, space, headings)
    notes = [*caveats.on_study(plan, pd.concat(measured)), *notes]
    evidence = _evidence(plan, pd.concat(frames, ignore_index=True), spaces, tables, notes, crashed)
    evidence = with_published_rows(evidence, plan)
    return replace(evidence, curves=pd.concat(curves)) if curves else evidence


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
        scores=with_non_embedding(scores),
        references=pd.DataFrame(references, columns=["space", "architecture", "seed", "truth"]),
        metric={name: table.metric for name, table in tables.items()},
        setting=(
            f"Data: {plan.names.given.get(DATA, plan.data.title)}. "
            f"Preset: {plan.settings['preset']}. "
            f"Costs measured on: {cost_hardware(scores) or 'nothing yet'}."
        ),
        notes=notes,
        method=method_of(plan, scores, spaces, tables),
        seed=plan.settings["seed"],
        crashed=crashed,
        versus=plan.versus,
        chance={name: chance for name, chance in chances.items() if chance is not None},
        growth={name: growth_of(plan, space, tables.get(name)) for name, space in spaces.items()},
        families=_families(plan),
        names=plan.names,
    )


def _families(plan: Plan) -> dict[str, str]:
    """The sort of each row that has one. A short run of the user's function is a training."""
    kinds = {plan.truth.text: registry.KINDS["low-fidelity"]} | registry.KINDS
    return {NON_EMBEDDING: kinds["params"]} | {
        label: kinds[proxy.identity.name]
        for proxy in plan.proxies.values()
        if proxy.identity.name in kinds
        for label in proxy.labels()
    }


def _chance(plan: Plan, table: Table) -> float | None:
    """What guessing gets. A table that names no data is taken to describe the study's."""
    if table.metric == R_SQUARED:
        return 0
    classes = table.class_names if table.data else plan.data.class_names
    is_same_data = not table.data or table.data_fingerprint == plan.data.fingerprint
    majority = plan.data.majority if is_same_data else None
    if not classes or "accuracy (%)" not in table.metric:
        return majority if table.metric == plan.data.metric else None
    return max(100 / len(classes), majority or 0)

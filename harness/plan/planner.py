"""From settings to a plan, with every check made before any evaluation starts."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, TypeVar

import numpy as np

from harness import registry
from harness.contracts import InputError, Proxy, Space, Table
from harness.data.downloads import Unavailable
from harness.plan import notes as fitting
from harness.plan import sample, truth
from harness.plan.checks import check_evaluations, has_budget
from harness.plan.keys import Identify, Identity
from harness.plan.model import DataFacts, Plan, ProxyPlan, SpacePlan
from harness.plan.notes import on_proxies, on_space
from harness.plan.sizes import Counts, default_counts
from harness.registry import REFERENCE
from harness.settings.config import Config
from harness.settings.models import RunSettings, StudySettings
from harness.support.text import unknown

S = TypeVar("S", bound=StudySettings)


def make_plan(
    study: Config[S],
    data: DataFacts,
    pinned: dict[str, SpacePlan],
    identify: Identify = Identity.of,
    counts: Mapping[str, Counts] | None = None,
) -> tuple[Plan, Config[S]]:
    """The plan, and the study with each space at its references' size.

    `pinned` holds samples and tables to take as they are, from an earlier `study.json`.
    `counts` holds each space's sizes under a budget. Without them, its plan is the largest one.
    """
    settings = study.settings
    study.check_sizes()
    spaces, plans, notes = {}, {}, []
    for name, space in study.spaces.items():
        try:
            if name in pinned:
                plans[name] = _repinned(pinned[name], name, space, data, identify)
                spaces[name] = space
            else:
                sizes = counts[name] if counts else _default_counts(study, data)
                spaces[name], plans[name] = _plan_space(study, name, space, data, identify, sizes)
        except (Unavailable, truth.NoTable) as error:
            if "all" not in map(str.lower, settings.spaces):
                raise
            notes.append(f"{name} was left out. {error}")
    if not plans:
        raise InputError(" ".join(notes))
    if counts or not has_budget(settings):  # a budget's largest plan is never run
        check_evaluations(study, sum(len(plan.architectures) for plan in plans.values()))
    for (name, proxy), (where, own) in product(study.proxies.items(), plans.items()):
        notes += fitting.caveats(name, proxy, where, data, own.scored_by(name))
    notes += on_proxies(study.proxies)
    for name, own in plans.items():
        notes += on_space(spaces[name], own.identity, study.proxies)
    study, trains = replace(study, spaces=spaces), study.truth.trains
    reference = ProxyPlan.of(identify(REFERENCE, study.reference), study.reference)
    plan = Plan(
        settings=study.as_settings(),
        given=study.given(),
        data=data,
        spaces=plans,
        proxies=proxy_plans(study, identify),
        seeds=list(range(settings.seed, settings.seed + settings.repeats)),
        reference=reference if trains else None,
        reference_seeds=list(range(settings.truth_repeats)) if trains else [],
        notes=notes,
        keys=study.as_keys(),
    )
    plan.versus = _rival_row(settings.versus, plan.proxies) if settings.versus else ""
    return plan, study


def proxy_plans(study: Config[S], identify: Identify) -> dict[str, ProxyPlan]:
    """The plan of each of the study's proxies, by label."""
    return {
        label: ProxyPlan.of(identify(study.names[label], proxy), proxy, label)
        for label, proxy in study.proxies.items()
    }


def _rival_row(versus: str, proxies: dict[str, ProxyPlan]) -> str:
    """The row that `versus=` means. A proxy with checkpoints stands for its last."""
    proxies = {label: proxy for label, proxy in proxies.items() if not proxy.features}
    rows = {label: label for proxy in proxies.values() for label in proxy.labels()}
    rows |= {label: proxy.labels()[-1] for label, proxy in proxies.items()}
    if (row := rows.get(versus) or rows.get(registry.proxies().known(versus) or "")) is None:
        raise unknown("proxy for versus=", versus, rows)
    return row


def _default_counts(study: Config[StudySettings], data: DataFacts) -> Counts:
    """Only `run` gives proxies different samples, and only where their truth costs nothing."""
    settings = study.settings
    is_free = (
        isinstance(settings, RunSettings) and not settings.budget and study.truth.kind == "table"
    )
    if is_free and settings.architectures is None:
        return default_counts(study.proxies, data.train, settings.default_count)
    return {}


def _plan_space(
    study: Config[StudySettings],
    name: str,
    space: Space[Any],
    data: DataFacts,
    identify: Identify,
    counts: Counts,
) -> tuple[Space[Any], SpacePlan]:
    settings = study.settings
    found, notes = truth.find_tables(study.truth, name, space, data)
    table, other_tables = next(iter(found), None), found[1:]
    space = truth.at_table_size(space, table, study.asked.get(name, {}))
    chosen = _sample(settings, name, space, table, max(counts.values(), default=None))
    texts = chosen.architectures
    available = len(table.accuracy) - settings.skip if table else None
    if table:
        surely_fits = study.truth.kind == "table" and table.space_settings == space.identity()
        if not surely_fits:  # reading a budget's 100,000 rows takes seconds
            _check_table_fits(name, space, texts)
        table = _restricted(table, texts)
        notes += _table_notes(settings, name, space, table, len(texts))
    notes += _lineage_notes(name, space, chosen)
    other_tables = [_restricted(each, texts) for each in other_tables]
    tables = [table, *other_tables] if table else []
    return space, SpacePlan(
        identity=identify(name, space),
        architectures=texts,
        lineage=chosen.lineage,
        table=table,
        other_tables=other_tables,
        sample=chosen.method,
        counts={label: count for label, count in counts.items() if count < len(texts)},
        available=available,
        fixed_count=space.fixed_count(),
        notes=notes,
        mismatches=_mismatches(name, space, tables, data, study.proxies.values()),
    )


def _sample(
    settings: StudySettings, name: str, space: Space[Any], table: Table | None, most: int | None
) -> sample.Sample:
    """The study's architectures, cut to the `most` that any proxy scores."""
    default = None if has_budget(settings) else most or settings.default_count
    chosen = sample.choose(settings, name, space, table, default)
    texts, method = chosen.architectures, chosen.method
    if default is None and sample.is_file(settings.architectures):
        # A budget takes the first ones, and a list may be sorted by size or accuracy.
        texts, method = sample.shuffled(texts, chosen.lineage, settings.seed), f"{method}, shuffled"
    texts = texts[:most]
    if len(texts) < len(chosen.architectures):
        method = f"the first {len(texts):,} of these: {method}"
    lineage = {text: chosen.lineage[text] for text in texts if text in chosen.lineage}
    return sample.Sample(texts, lineage, method)


def _table_notes(
    settings: StudySettings, name: str, space: Space[Any], table: Table, sampled: int
) -> Iterator[str]:
    """The table holds only the sample's rows."""
    if settings.preset == "paper" and settings.truth == "table" and not table.credit:
        size = f" at layers={space.layers} channels={space.channels}" if space.resizable else ""
        yield (
            f"The shipped ground truth for {name} is short training{size}, not the paper's, "
            "and some of this preset's proxies train for longer. Add truth=train for "
            "references at the paper's size."
        )
    if absent := sampled - len(table.accuracy):
        yield f"{absent} of the {sampled} {name} architectures have no ground truth."


def _lineage_notes(name: str, space: Space[Any], chosen: sample.Sample) -> Iterator[str]:
    if not chosen.lineage and len(space.lineage(np.random.default_rng(0))) > 1:
        yield (
            f"The {name} architectures came without lineages, and count as independent. "
            "If some are relatives, the intervals are too narrow."
        )


def _repinned(
    plan: SpacePlan, name: str, space: Space[Any], data: DataFacts, identify: Identify
) -> SpacePlan:
    _check_table_fits(name, space, plan.architectures)
    tables = [_with_rows(table, name, space, data, plan.architectures) for table in plan.tables()]
    changes = {
        "identity": identify(name, space),
        "table": tables[0] if tables else None,
        "other_tables": tables[1:],
        "mismatches": _mismatches(name, space, tables, data),
    }
    return plan.model_copy(update=changes)


def _with_rows(
    table: Table, name: str, space: Space[Any], data: DataFacts, architectures: list[str]
) -> Table:
    """A study that is shared may leave out the rows of a published table."""
    if table.accuracy or not table.credit:
        return table
    if table.data in space.published_data:
        return _restricted(truth.named_table(name, space, table.data), architectures)
    return _restricted(truth.own_table(name, space, data), architectures)


def _mismatches(
    name: str,
    space: Space[Any],
    tables: list[Table],
    data: DataFacts,
    proxies: Collection[Proxy] = (),
) -> list[str]:
    notes = (note for each in tables for note in truth.mismatches(name, space, each, data, proxies))
    return list(dict.fromkeys(notes))


def _restricted(table: Table, architectures: list[str]) -> Table:
    known = {text: table.accuracy[text] for text in architectures if text in table.accuracy}
    return table.model_copy(
        update={"accuracy": known, "lineage": {}, "editions": (), "validation": {}}
    )


def _check_table_fits(name: str, space: Space[Any], architectures: list[str]) -> None:
    try:
        for text in architectures:
            space.parse(text)
    except InputError as error:
        raise truth.NoTable(
            f"the table's architectures don't fit these settings of {name} ({error}). "
            "Use truth=train or truth=none."
        ) from None

"""From settings to a plan, with every check made before any evaluation starts."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, TypeVar

import numpy as np

from harness import registry
from harness.adapters.training import metric_of
from harness.contracts import InputError, Proxy, Space, Table
from harness.data.downloads import Unavailable
from harness.plan import published, sample, truth
from harness.plan.checks import check_evaluations, has_budget
from harness.plan.keys import Identify, Identity
from harness.plan.model import DataFacts, Plan, ProxyPlan, SpacePlan
from harness.plan.notes import on_calibration, on_proxies, on_space, on_training
from harness.plan.sizes import Counts, default_counts, past_fitted
from harness.registry import REFERENCE
from harness.settings.config import Config, NamedSpace
from harness.settings.models import RunSettings, StudySettings
from harness.support.text import unknown

S = TypeVar("S", bound=StudySettings)
Network = Callable[[NamedSpace, str], str]


def _by_text(space: NamedSpace, architecture: str) -> str:
    return architecture


def make_plan(
    config: Config[S],
    data: DataFacts,
    pinned: dict[str, SpacePlan],
    identify: Identify = Identity.of,
    counts: Mapping[str, Counts] | None = None,
    network: Network = _by_text,
) -> tuple[Plan, Config[S]]:
    """The plan, and the study with each space at its references' size.

    `pinned` holds samples and tables to take as they are, from an earlier `study.json`.
    `counts` holds each space's sizes under a budget. Without them, its plan is the largest one.
    `network` gives the same text for architectures that build one network.
    """
    settings = config.settings
    # A budget's largest plan is never run, so its networks are not built.
    is_largest = has_budget(settings) and not (counts or pinned)
    network = _by_text if is_largest else network
    spaces, plans, notes = {}, {}, []
    for name, space in config.spaces.items():
        try:
            if name in pinned:
                plans[name] = _repinned(pinned[name], name, space, data, identify)
                spaces[name] = space
            else:
                sizes = counts[name] if counts else _default_counts(config, data)
                planned = _plan_space(config, name, space, data, identify, sizes, network)
                spaces[name], plans[name] = planned
        except (Unavailable, truth.NoTable) as error:
            if "all" not in map(str.lower, settings.spaces):
                raise
            notes.append(f"{name} was left out. {error}")
    if not plans:
        raise InputError(" ".join(notes))
    if not is_largest:
        check_evaluations(config, sum(len(plan.architectures) for plan in plans.values()))
    for (label, proxy), (name, own) in product(config.proxies.items(), plans.items()):
        notes += on_calibration(label, proxy, name, data)
        if own.table or config.truth.trains:
            notes += _leave_out_fitted(label, proxy, own, partial(network, (name, spaces[name])))
    notes += [*on_proxies(config.proxies), *on_training(config.reference, data)]
    for name, space in spaces.items():
        notes += on_space(name, space, config.proxies)
    config, trains = replace(config, spaces=spaces), config.truth.trains
    reference = ProxyPlan.of(identify(REFERENCE, config.reference), config.reference)
    plan = Plan(
        settings=config.as_settings(),
        given=config.given(),
        data=data,
        spaces=plans,
        proxies=proxy_plans(config, identify),
        seeds=settings.seeds,
        reference=reference if trains else None,
        reference_seeds=list(range(settings.truth_repeats)) if trains else [],
        reference_metric=metric_of(config.reference),
        notes=notes,
        keys=config.as_keys(),
    )
    plan.versus = _rival_row(settings.versus, plan.proxies) if settings.versus else ""
    return plan, config


def proxy_plans(config: Config[S], identify: Identify) -> dict[str, ProxyPlan]:
    """The plan of each of the study's proxies, by label."""
    return {
        label: ProxyPlan.of(identify(config.names[label], proxy), proxy, label)
        for label, proxy in config.proxies.items()
    }


def _leave_out_fitted(
    label: str, proxy: Proxy, space: SpacePlan, network: Callable[[str], str]
) -> Iterator[str]:
    if not proxy.fitted_on():
        return
    sample = {text: network(text) for text in space.architectures[: space.counts.get(label)]}
    known = set(map(network, proxy.fitted_on()))
    space.fitted = space.fitted | {label: [text for text in sample if sample[text] in known]}
    if not space.scored_by(label):
        raise InputError(
            f"{label} has learnt from all {len(sample):,} of these architectures, so none can "
            "test it. Choose others with skip= or architectures=."
        )
    if fitted := len(space.fitted[label]):
        yield f"{label} has learnt from {fitted:,} of the architectures, and is judged on the rest."


def _rival_row(versus: str, proxies: dict[str, ProxyPlan]) -> str:
    """The row that `versus=` means. A proxy with checkpoints stands for its last."""
    proxies = {label: proxy for label, proxy in proxies.items() if not proxy.features}
    rows = {label: label for proxy in proxies.values() for label in proxy.labels()}
    rows |= {label: proxy.labels()[-1] for label, proxy in proxies.items()}
    if (row := rows.get(versus) or rows.get(registry.proxies().known(versus) or "")) is None:
        raise unknown("proxy for versus=", versus, rows)
    return row


def _default_counts(config: Config[StudySettings], data: DataFacts) -> Counts:
    """Only `run` gives proxies different samples, and only where their truth costs nothing."""
    settings = config.settings
    is_free = (
        isinstance(settings, RunSettings) and not settings.budget and config.truth.kind == "table"
    )
    if is_free and settings.architectures is None:
        return default_counts(config.proxies, data.train, settings.default_count)
    return {}


def _plan_space(
    config: Config[StudySettings],
    name: str,
    space: Space[Any],
    data: DataFacts,
    identify: Identify,
    counts: Counts,
    network: Network,
) -> tuple[Space[Any], SpacePlan]:
    settings = config.settings
    found, notes = truth.find_tables(config.truth, name, space, data)
    table, other_tables = next(iter(found), None), found[1:]
    if isinstance(settings, RunSettings) and settings.published:
        table = published.with_short_runs(name, space, table, settings.published)
    space = truth.at_table_size(space, table, config.asked.get(name, {}))
    fitted = {label: set(proxy.fitted_on()) for label, proxy in config.proxies.items()}
    if counts and any(fitted.values()) and (table or config.truth.trains):
        most = max(counts[label] + len(fitted[label]) for label in counts)
        order = _sample(settings, name, space, table, most).architectures
        counts = past_fitted(counts, fitted, order)
    chosen = _sample(settings, name, space, table, max(counts.values(), default=None))
    available = len(table.accuracy) - settings.skip if table else None
    if table and not (config.truth.kind == "table" and table.space_settings == space.identity()):
        _check_table_fits(name, space, chosen.architectures)  # seconds for a budget's 100,000 rows
    chosen, table = sample.distinct(chosen, table, partial(network, (name, space)))
    texts, notes = chosen.architectures, [*notes, *chosen.notes]
    if table:
        table = _restricted(table, texts)
        notes += _table_notes(config, name, space, table, len(texts))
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
        fixed_count=space.fixed_count() or chosen.whole,
        notes=notes,
        mismatches=_mismatches(name, space, tables, data, config.proxies.values()),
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
    return replace(chosen, architectures=texts, lineage=lineage, method=method)


def _table_notes(
    config: Config[StudySettings], name: str, space: Space[Any], table: Table, sampled: int
) -> Iterator[str]:
    """The table holds only the sample's rows."""
    if config.settings.preset == "paper" and config.truth.kind == "table" and not table.credit:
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
        "fitted": {},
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

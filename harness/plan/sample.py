"""Choosing the architectures. A larger sample with the same seed starts with the smaller one."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from harness.adapters.models import Models
from harness.contracts import InputError, Space, Table
from harness.plan.sizes import MAX_UNDER_BUDGET
from harness.settings.models import MAX_ARCHITECTURES, StudySettings
from harness.settings.truth import TruthSource
from harness.support.heartbeat import Heartbeat
from harness.support.text import listed, shorten
from harness.tables.architectures import read_architectures

PATIENCE = 5000
"""Draws in a row that bring nothing new, after which a space counts as exhausted."""


@dataclass(frozen=True)
class Sample:
    """Canonical architectures, their (lineage, generation) if related, and how they were chosen."""

    architectures: list[str]
    lineage: dict[str, tuple[int, int]]
    method: str
    skipped: Sequence[str] = ()
    """Those that `skip=` has left out."""
    notes: Sequence[str] = ()
    whole: int | None = None
    """The space's architectures, if the draws have run out of them."""


def choose(
    settings: StudySettings, name: str, space: Space[Any], table: Table | None, default: int | None
) -> Sample:
    """The sample that `architectures=` and `skip=` mean.

    Without a count it has up to `default` architectures, or for None as many as can be had.
    """
    whole, skip = _with_skipped(settings, name, space, table, default), settings.skip
    if skip >= len(whole.architectures):
        raise InputError(f"skip={skip} leaves none of the {len(whole.architectures):,} of {name}")
    method = f"{whole.method}, less the first {skip:,}" if skip else whole.method
    texts = whole.architectures
    return replace(whole, architectures=texts[skip:], method=method, skipped=texts[:skip])


def distinct(
    sample: Sample, table: Table | None, network: Callable[[str], str]
) -> tuple[Sample, Table | None]:
    """The sample with one architecture for each network, and none for a network that it skips.

    In the table, the results of a network's other architectures become further seeds of that one.
    """
    twins: dict[str, list[str]] = {}
    for text in sample.architectures:
        twins.setdefault(network(text), []).append(text)
    for text in sample.skipped:
        twins.pop(network(text), None)
    if len(twins) == len(sample.architectures):
        return sample, table
    if not twins:
        raise InputError("skip= leaves only architectures that build the skipped ones' networks")
    if table:
        runs = table.accuracy
        pooled = {own[0]: [x for text in own for x in runs.get(text, ())] for own in twins.values()}
        known = {text: own for text, own in pooled.items() if own}
        table = table.model_copy(update={"accuracy": runs | known})
    kept, total = [own[0] for own in twins.values()], len(sample.architectures)
    networks = f"{len(kept):,} {'new ' * bool(sample.skipped)}network{'s' * (len(kept) > 1)}"
    note = f"The {total:,} architectures build {networks}, and each counts once, as its first."
    if len(largest := max(twins.values(), key=len)) > 1:
        note += f" For example, {listed([shorten(text, 60) for text in largest], 3)} are the same."
    lineage = {text: sample.lineage[text] for text in kept if text in sample.lineage}
    method = f"{sample.method}, which build {networks}"
    return Sample(kept, lineage, method, sample.skipped, [note], sample.whole), table


def _with_skipped(
    settings: StudySettings, name: str, space: Space[Any], table: Table | None, default: int | None
) -> Sample:
    wanted, skip = settings.architectures, settings.skip
    if wanted is None and TruthSource.parse(settings.truth).is_users:
        wanted = "all"
    if is_file(wanted):
        return _from_file(Path(str(wanted)).expanduser(), space, table)
    if isinstance(space, Models):
        size = skip + wanted if isinstance(wanted, int) else len(space.models)
        return _from_models(space, table, size, settings.seed)
    if table is None:
        if isinstance(wanted, str):
            raise InputError("architectures=all means every row of a table; give a count instead")
        size = skip + (wanted or default or MAX_UNDER_BUDGET)
        return from_space(space, size, settings.seed, exactly=bool(wanted))
    rows = len(table.accuracy)
    size = rows if isinstance(wanted, str) else skip + (wanted or default or MAX_ARCHITECTURES)
    if wanted is None:
        size = min(size, rows, MAX_ARCHITECTURES)
    if size > min(rows, MAX_ARCHITECTURES):
        raise InputError(
            f"architectures={wanted}{f' after skip={skip}' if skip else ''}, but the ground truth "
            f"for {name} has {rows:,}, and a study takes at most {MAX_ARCHITECTURES:,}. "
            "Ask for fewer, or add truth=train or truth=none."
        )
    return from_table(table, size, settings.seed)


def shuffled(texts: Iterable[str], lineage: Mapping[str, tuple[int, int]], seed: int) -> list[str]:
    """A random order that depends on neither the given one nor NumPy's version."""

    def digest(name: object) -> bytes:
        return hashlib.sha256(f"{seed} {name}".encode()).digest()

    def place(text: str) -> bytes:
        # Relatives stay together, so that a split of the sample can keep them on one side.
        return digest(lineage[text][0]) + digest(text) if text in lineage else digest(text)

    return sorted(texts, key=place)


def families(texts: Iterable[str], lineage: Mapping[str, tuple[int, int]]) -> list[list[str]]:
    """The architectures in groups of relatives, in the order of each group's first."""
    groups: dict[object, list[str]] = {}
    for text in texts:
        groups.setdefault(lineage.get(text, (text,))[0], []).append(text)
    return list(groups.values())


def table_order(table: Table, seed: int) -> list[str]:
    """Its rows in random order. Those added later come later, so no earlier sample changes."""
    rows = list(table.accuracy)
    editions = (rows[start:end] for start, end in pairwise([0, *table.editions, len(rows)]))
    return [text for edition in editions for text in shuffled(edition, table.lineage, seed)]


def is_file(architectures: int | str | None) -> bool:
    """Whether this value of `architectures=` names a file."""
    return isinstance(architectures, str) and architectures.lower() != "all"


def from_table(table: Table, size: int, seed: int) -> Sample:
    """A random subset of its rows."""
    order = table_order(table, seed)
    method = f"{size:,} of the table's {len(order):,}, drawn at random with seed {seed}"
    if table.editions:
        method += f", starting with its first {table.editions[0]:,} rows"
    every = f"all {size:,} in the table"
    return Sample(order[:size], table.lineage, method if size < len(order) else every)


def from_space(space: Space[Any], size: int, seed: int, exactly: bool = True) -> Sample:
    """Distinct architectures from the space's own generator: this many, or at most so many."""
    rng, last_new = np.random.default_rng(seed), 0
    found: dict[str, tuple[int, int]] = {}
    related = False
    with Heartbeat().during(lambda: f"Drawing architectures: {len(found):,} so far."):
        for number in count():
            exhausted = number - last_new > PATIENCE
            if exhausted and exactly:
                raise InputError(f"architectures={size}, but the space gives only {len(found):,}")
            if exhausted or len(found) >= size:
                break
            members = space.lineage(rng)
            related |= len(members) > 1
            for generation, genome in members.items():
                if (text := space.format(genome)) not in found:
                    found[text], last_new = (number, generation), number
    lineage = found if related else {}
    if len(found) < size:
        return Sample(list(found), lineage, f"all {len(found):,} of the space", whole=len(found))
    return Sample(list(found)[:size], lineage, f"{size:,} drawn from the space with seed {seed}")


def _from_models(space: Models, table: Table | None, size: int, seed: int) -> Sample:
    """Those without ground truth come last, and are scored all the same."""
    total = len(space.models)
    if size > total:
        raise InputError(f"this study asks for {size:,} architectures, but has {total:,} models")
    known = table_order(table, seed) if table else []
    order = list(dict.fromkeys([*known, *shuffled(space.models, {}, seed)]))
    some = f"{size:,} of the {total:,} models, drawn at random with seed {seed}"
    lineage = table.lineage if table else {}
    return Sample(order[:size], lineage, some if size < total else f"all {total:,} models")


def _from_file(path: Path, space: Space[Any], table: Table | None) -> Sample:
    texts = read_architectures(path, space)
    if table and not any(text in table.accuracy for text in texts):
        raise InputError(
            f"none of the architectures in {path} has a ground truth. Use truth=train to train "
            "them, truth=<file.csv> for your own, or truth=none for scores alone."
        )
    return Sample(texts, table.lineage if table else {}, f"{len(texts):,} listed in {path.name}")

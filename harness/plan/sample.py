"""Choosing the architectures. A larger sample with the same seed starts with the smaller one."""

import hashlib
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from harness.contracts import InputError, Space, Table
from harness.plan.user_files import read_architectures
from harness.settings.models import MAX_ARCHITECTURES

DEFAULT_COUNT = 24
PATIENCE = 5000
"""Draws in a row that bring nothing new, after which a space counts as exhausted."""


@dataclass(frozen=True)
class Sample:
    """Canonical architectures, their (lineage, generation) if related, and how they were chosen."""

    architectures: list[str]
    lineage: dict[str, tuple[int, int]]
    method: str


def choose(
    wanted: int | str | None, name: str, space: Space[Any], table: Table | None, seed: int
) -> Sample:
    """The sample that `architectures=` means."""
    if isinstance(wanted, str) and wanted.lower() != "all":
        return _from_file(Path(wanted).expanduser(), space, table)
    if table is None:
        if isinstance(wanted, str):
            raise InputError("architectures=all means every row of a table; give a count instead")
        return from_space(space, wanted or DEFAULT_COUNT, seed)
    rows = len(table.accuracy)
    size = rows if isinstance(wanted, str) else wanted or min(rows, DEFAULT_COUNT)
    if size > min(rows, MAX_ARCHITECTURES):
        raise InputError(
            f"architectures={wanted}, but the ground truth for {name} has {rows:,}, and a study "
            f"takes at most {MAX_ARCHITECTURES:,}. Ask for fewer, or add truth=train or truth=none."
        )
    return from_table(table, size, seed)


def from_table(table: Table, size: int, seed: int) -> Sample:
    """A random subset that depends on neither the table's order nor NumPy's version."""
    order = sorted(table.accuracy, key=lambda a: hashlib.sha256(f"{seed} {a}".encode()).digest())
    method = f"{size:,} of the table's {len(order):,}, drawn at random with seed {seed}"
    every = f"all {size:,} in the table"
    return Sample(order[:size], table.lineage, method if size < len(order) else every)


def from_space(space: Space[Any], size: int, seed: int) -> Sample:
    """Distinct architectures from the space's own generator."""
    rng, last_new = np.random.default_rng(seed), 0
    found: dict[str, tuple[int, int]] = {}
    related = False
    for number in count():
        if len(found) >= size:
            break
        if number - last_new > PATIENCE:
            raise InputError(f"architectures={size}, but the space gives only {len(found):,}")
        members = space.lineage(rng)
        related |= len(members) > 1
        for generation, genome in members.items():
            if (text := space.format(genome)) not in found:
                found[text], last_new = (number, generation), number
    method = f"{size:,} drawn from the space with seed {seed}"
    return Sample(list(found)[:size], found if related else {}, method)


def _from_file(path: Path, space: Space[Any], table: Table | None) -> Sample:
    if not path.is_file():
        raise InputError(f"architectures={path} is not a count, `all`, or a file that exists")
    listed = read_architectures(path, space)
    if table and not any(text in table.accuracy for text in listed):
        raise InputError(
            f"none of the architectures in {path} has a ground truth. Use truth=train to train "
            "them, truth=<file.csv> for your own, or truth=none for scores alone."
        )
    return Sample(listed, table.lineage if table else {}, f"{len(listed):,} listed in {path.name}")

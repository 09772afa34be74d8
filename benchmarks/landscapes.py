"""The spaces in which every architecture's accuracy and multiply-adds can be known."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from harness import registry
from harness.commands.search.nsga2 import Point
from harness.contracts import Blueprint, InputError, Space
from harness.data.downloads import fetch
from harness.support.text import listed
from spaces import nbmacro
from spaces.shared import nb101_graph

CHECKED_CELLS = 8

Scores = Callable[[Sequence[str]], Mapping[str, float]]
"""The scores of one search's architectures, less those that failed."""


@dataclass(frozen=True)
class Landscape:
    """A space with the true accuracy and multiply-adds of every architecture in play."""

    space: Space[Any]
    truth: dict[str, Point]
    excluded: frozenset[str] = frozenset()

    def restricted(self, kept: Collection[str]) -> "Landscape":
        """The same, but a search never proposes the others, and pays nothing for them."""
        truth = {text: point for text, point in self.truth.items() if text in kept}
        return Landscape(self.space, truth, frozenset(self.truth.keys() - truth.keys()))

    def points(self, scores: Scores, seen: Sequence[str]) -> dict[str, Point]:
        """What a search is told."""
        return {text: Point(score, self.truth[text].cost) for text, score in scores(seen).items()}


def nb201_macs(space: Space[Any]) -> dict[str, float]:
    """Multiply-adds add up over edges, so 25 cells give them all. Random cells check that."""
    edges, operations = range(6), range(5)
    base = _counted(space, (0,) * len(edges))
    extra = {
        (edge, op): _counted(space, tuple(op * (other == edge) for other in edges)) - base
        for edge, op in product(edges, operations)
    }
    macs = {
        genes: base + sum(extra[pair] for pair in enumerate(genes))
        for genes in product(operations, repeat=len(edges))
    }
    rng = np.random.default_rng(0)
    for genes in (space.sample(rng) for _ in range(CHECKED_CELLS)):
        assert _counted(space, genes) == macs[genes], f"multiply-adds are not additive in {genes}"
    return {space.format(genes): value for genes, value in macs.items()}


def nbmacro_macs(space: Space[Any]) -> dict[str, float]:
    """The benchmark's own counts."""
    rows = json.loads(fetch(nbmacro.RESULTS).read_bytes())
    return {space.format(space.parse(code)): row["flops"] for code, row in rows.items()}


def nb101_macs(space: Space[Any]) -> dict[str, float]:
    """A vertex's width follows from the edges alone, so each wiring's sum has one term for each."""
    from spaces.networks.nb101 import STACKS, vertex_widths

    @cache
    def terms(wiring: str) -> tuple[int, list[int]]:
        """What every cell of this wiring costs, and what a 1x1 convolution adds at each vertex."""
        cell = nb101_graph.read(wiring.replace("*", "conv1x1"))
        inputs, fixed, each = space.channels, 0, np.zeros(cell.output - 1, int)
        for stack, _ in product(range(STACKS), range(space.layers // STACKS)):
            outputs, pixels = space.channels * 2**stack, (32 // 2**stack) ** 2
            widths = [*vertex_widths(cell, inputs, outputs), outputs]
            fixed += pixels * inputs * sum(widths[target] for target in cell.targets(0))
            each, inputs = each + pixels * np.array(widths[1:-1], int) ** 2, outputs
        return fixed + 32 * 32 * 27 * space.channels + 10 * inputs, each.tolist()

    areas = {"conv3x3": 9, "conv1x1": 1, "maxpool3x3": 0}
    operation, table, macs = re.compile("|".join(areas)), space.published_table(fetch), {}
    assert table is not None
    for text in table.accuracy:
        fixed, each = terms(operation.sub("*", text))
        pairs = zip(operation.findall(text), each, strict=True)
        macs[text] = float(fixed + sum(areas[name] * cost for name, cost in pairs))
    rng = np.random.default_rng(0)
    for cell in (space.sample(rng) for _ in range(CHECKED_CELLS)):
        assert _counted(space, cell) == macs[space.format(cell)], f"the sum is wrong for {cell}"
    return macs


def _counted(space: Space[Any], genome: Any) -> int:
    import torch

    from proxies.shared.anatomy import count_macs

    blueprint = Blueprint((3, 32, 32), 10, space.layers, space.channels)
    return count_macs(space.build(genome, blueprint), torch.zeros(1, *blueprint.shape))


SIZES = {"nb201": nb201_macs, "nbmacro": nbmacro_macs, "nb101": nb101_macs}


def landscape(name: str) -> Landscape:
    """The published table, at the published size."""
    if name not in SIZES:
        raise InputError(f"every architecture is known only in {listed(SIZES)}, not {name}")
    space = registry.spaces().load(name)()
    table, macs = space.published_table(fetch), SIZES[name](space)
    assert table is not None
    return Landscape(space, {t: Point(fmean(runs), macs[t]) for t, runs in table.accuracy.items()})

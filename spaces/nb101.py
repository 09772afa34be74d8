"""NAS-Bench-101 (Ying et al., 2019)."""

from __future__ import annotations

import gzip
import json
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.random import Generator
from pydantic import Field

from harness.contracts import MAX_CHANNELS, MAX_LAYERS, Blueprint, Edge, PublishedRuns, Table
from spaces.shared.base import ImageSpace
from spaces.shared.derived import cached
from spaces.shared.graphs import Link
from spaces.shared.nb101_graph import (
    MAX_VERTICES,
    OPERATIONS,
    CellGraph,
    canonical,
    pruned,
    read,
    wirings,
    write,
)
from spaces.shared.published import (
    ON_CIFAR10,
    VALIDATION,
    Fetch,
    accuracy_table,
    github_file,
    unpickle,
)

if TYPE_CHECKING:
    from torch import nn

T = TypeVar("T")

CROSSOVER_TRIES = 20

ACCURACIES = github_file(
    "NiccoloCavagnero/FreeREA",
    "9c2a726cd3adf526c43ae52a515a8fc5ea927fe7",
    "cached_metrics/nasbench101/cifar10/accuracies.pkl.gz",
    "84bcca117040f6f499e81743baee1ffaa3865f014bc7489fb1833dc06905f55e",
    name="nasbench101-accuracies.pkl.gz",
)
SHORT_RUNS = github_file(
    "tiga1231/nasbench-vis",
    "7aec0e76fbcd963371799af25f78223069897b58",
    "static/data/data-20k.json",
    "7eaca9658aebf16443d3df5b38e61fe75d85787abc485cfc9a2088328443c3e9",
)
BENCHMARK = "Ying et al. (2019), NAS-Bench-101"
ROWS_SHA256 = "c46cf5596fbf5833aad2911d170dcfb091e54717c1a54ca11f3ba55062079351"
"""The hash of every row's text, one a line. It changes if the canonical text does."""
PICKLED_NAMES = (
    "builtins.slice",
    "functools.partial",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "pandas.core.frame.DataFrame",
    "pandas.core.indexes.base.Index",
    "pandas.core.indexes.base._new_Index",
    "pandas.core.indexes.range.RangeIndex",
    "pandas.core.internals.blocks.new_block",
    "pandas.core.internals.managers.BlockManager",
)


class NB101(ImageSpace[CellGraph]):
    """NAS-Bench-101: 423,624 cells of up to 7 vertices, as conv3x3:0 ... output:1+2 text."""

    published_input = (3, 32, 32), 10
    published_data = ON_CIFAR10

    layers: int = Field(9, ge=1, le=MAX_LAYERS, description="Cells in the 3 stacks, at full size")
    channels: int = Field(128, ge=1, le=MAX_CHANNELS, description="Width of the full-size stem")

    def sample(self, rng: Generator) -> CellGraph:
        """Each of the 423,624 networks is equally likely."""
        sizes = range(2, MAX_VERTICES + 1)
        counts = [len(wirings(size)) * len(OPERATIONS) ** (size - 2) for size in sizes]
        while True:
            size = int(rng.choice(sizes, p=[count / sum(counts) for count in counts]))
            labels = tuple(rng.integers(len(OPERATIONS), size=size - 2).tolist())
            cell = CellGraph(labels, _pick(wirings(size), rng))
            # Otherwise a network with many numberings would be drawn more often.
            if cell == canonical(cell):
                return cell

    def mutate(self, genome: CellGraph, rng: Generator) -> CellGraph:
        """Another network, which one change makes."""
        parent = canonical(genome)
        while True:
            change = _pick((_relabel, _toggle_edge, _move_edge, _split_edge), rng)
            child = pruned(change(parent, rng))
            if child.fits() and canonical(child) != parent:
                return canonical(child)

    def crossover(self, first: CellGraph, second: CellGraph, rng: Generator) -> CellGraph:
        """Each inner vertex that both have takes its operation and inputs from either parent."""
        shared = min(len(first.labels), len(second.labels))
        for _ in range(CROSSOVER_TRIES):
            labels, edges = list(first.labels), set(first.edges)
            for vertex in range(1, shared + 1):
                if rng.random() < 0.5:
                    labels[vertex - 1] = second.labels[vertex - 1]
                if rng.random() < 0.5:
                    edges -= {(source, vertex) for source in first.sources(vertex)}
                    edges |= {(source, vertex) for source in second.sources(vertex)}
            # A vertex that has lost its last reader feeds the output, or children would shrink.
            unread = set(range(first.output)) - {source for source, _ in edges}
            child = CellGraph(
                tuple(labels), frozenset(edges | {(each, first.output) for each in unread})
            )
            if child.fits():
                return canonical(child)
        return first

    def format(self, genome: CellGraph) -> str:
        return write(canonical(genome))

    def parse(self, text: str) -> CellGraph:
        return canonical(read(text))

    def build(self, genome: CellGraph, blueprint: Blueprint) -> nn.Module:
        from spaces.networks.nb101 import network

        return network(canonical(genome), blueprint)

    def diagram(self, genome: CellGraph) -> dict[str, list[Edge]]:
        names = ["in", *map(str, range(1, genome.output)), "out"]
        operations = ["", *(OPERATIONS[label] for label in genome.labels), ""]
        return {"Cell": [(names[s], names[t], operations[t]) for s, t in sorted(genome.edges)]}

    def published_table(self, fetch: Fetch) -> Table:
        percents = _percents(fetch(ACCURACIES))
        accuracy = {text: [percent] for text, percent in zip(_texts(), percents, strict=True)}
        table = accuracy_table(
            "nb101",
            NB101(),
            {},
            recipe="9 cells, 128 channels, 108 epochs, one value for each network",
            credit=f"{BENCHMARK}; accuracies from github.com/NiccoloCavagnero/FreeREA (MIT)",
        )
        # Both files are pinned by their hashes, and checking each row would double the time.
        return table.model_copy(update={"accuracy": accuracy})

    def published_runs(self, fetch: Fetch) -> list[PublishedRuns]:
        """The table's first 20,001 rows. Their order is by hash, so they are a fair sample."""
        columns, epochs = json.loads(fetch(SHORT_RUNS).read_bytes()), (4, 12, 36, 108)
        fractions = np.array([columns[f"{each}_final_validation_accuracy"] for each in epochs]).T
        runs = PublishedRuns(
            _texts()[: len(fractions)],
            epochs,
            {VALIDATION: 100 * fractions},
            separate=True,
            credit=f"{BENCHMARK} (Apache-2.0); short runs from github.com/tiga1231/nasbench-vis",
            seconds_per_epoch=np.array(columns["final_training_time"]) / epochs[-1],
            timing="the benchmark's 108-epoch runs, on a TPU v2",
            parameters=np.array(columns["trainable_parameters"]),
        )
        return [runs]


def _texts() -> list[str]:
    return cached("nb101-rows", ROWS_SHA256, _rows).decode().splitlines()


def _rows() -> bytes:
    from spaces.shared.nb101_order import ordered_texts  # it loads Numba

    return "\n".join(ordered_texts()).encode()


def _percents(path: Path) -> list[float]:
    """Each row's test accuracy, from a pickled pandas frame."""
    frame = unpickle(gzip.decompress(path.read_bytes()), dict.fromkeys(PICKLED_NAMES, _StandIn))
    blocks, _ = frame.state["_mgr"].arguments
    # An array's state ends with its bytes.
    rows, fractions = (block.arguments[0].state[-1] for block in blocks)
    order = np.frombuffer(rows, "<i8").argsort()
    percents: list[float] = (100 * np.frombuffer(fractions, "<f8")[order]).tolist()
    return percents


class _StandIn:
    """Only keeps what it is given, so the file reads the same under any version of pandas."""

    state: Any

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> _StandIn:
        return _StandIn(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _relabel(cell: CellGraph, rng: Generator) -> CellGraph:
    labels = list(cell.labels)
    if labels:
        vertex = int(rng.integers(len(labels)))
        labels[vertex] = _pick([n for n in range(len(OPERATIONS)) if n != labels[vertex]], rng)
    return CellGraph(tuple(labels), cell.edges)


def _toggle_edge(cell: CellGraph, rng: Generator) -> CellGraph:
    return CellGraph(cell.labels, cell.edges ^ {_any_pair(cell, rng)})


def _move_edge(cell: CellGraph, rng: Generator) -> CellGraph:
    """Most cells have all the edges that they may, and can gain one only by losing another."""
    return CellGraph(
        cell.labels, cell.edges - {_pick(sorted(cell.edges), rng)} | {_any_pair(cell, rng)}
    )


def _split_edge(cell: CellGraph, rng: Generator) -> CellGraph:
    """Put a new vertex on an edge. It takes the number of the edge's target."""
    source, new = _pick(sorted(cell.edges), rng)
    moved = [vertex + 1 if vertex >= new else vertex for vertex in range(cell.output + 1)]
    kept = {(moved[s], moved[t]) for s, t in cell.edges - {(source, new)}}
    labels = (*cell.labels[: new - 1], int(rng.integers(len(OPERATIONS))), *cell.labels[new - 1 :])
    return CellGraph(labels, frozenset({*kept, (source, new), (new, new + 1)}))


def _any_pair(cell: CellGraph, rng: Generator) -> Link:
    return _pick(list(combinations(range(cell.output + 1), 2)), rng)


def _pick(items: Sequence[T], rng: Generator) -> T:
    return items[int(rng.integers(len(items)))]

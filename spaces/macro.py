"""The Genetic CNN space (Xie and Yuille, 2017), with NSGA-Net's skip bit (Lu et al., 2019)."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import permutations
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from harness.contracts import MAX_CHANNELS, MAX_LAYERS, Blueprint, Edge, InputError, Neutral
from spaces.shared.base import CategoricalSpace, Genes, tables_of
from spaces.shared.graphs import Link, complete_graph
from spaces.shared.text import clean

if TYPE_CHECKING:
    from torch import nn

PHASES = 3
MAX_NODES = 8  # The canonical form tries every numbering of a phase's nodes.


class Macro(CategoricalSpace):
    """Genetic CNN: three phases of freely wired 3x3 convolutions, as bits such as 1-01-001-0."""

    paper = {"channels": 64}
    shipped_tables = tables_of("macro")
    unscored = ("layers",)

    layers: int = Field(PHASES, ge=1, le=MAX_LAYERS, description="Unused: the depth is fixed")
    nodes: int = Field(4, ge=2, le=MAX_NODES, description="Nodes in each phase")
    increment: Annotated[int | None, Neutral(None)] = Field(
        None,
        ge=0,
        le=MAX_CHANNELS,
        description="Channels added after each phase (none: double them)",
    )
    padding: Annotated[int, Neutral(1)] = Field(
        1, ge=0, le=1, description="Padding of the first convolution (NSGA-Net: 0)"
    )

    def choices(self) -> Genes:
        return (2,) * PHASES * (len(complete_graph(self.nodes)) + 1)

    def format(self, genome: Genes) -> str:
        notation = "-".join("{}" * count for count in (*range(1, self.nodes), 1))
        return " ".join(
            notation.format(*_canonical(phase, self.nodes)) for phase in _phases(genome)
        )

    def parse(self, text: str) -> Genes:
        bits, count = re.sub(r"[\s,|\[\]()-]", "", clean(text)), len(self.choices())
        if stray := re.search("[^01]", bits):
            raise InputError(f"expected bits such as 1-01-001-0, but found {stray[0]!r}")
        if len(bits) != count:
            raise InputError(
                f"expected {count} bits for {PHASES} phases with nodes={self.nodes}, "
                f"but found {len(bits)}"
            )
        return tuple(map(int, bits))

    def build(self, genome: Genes, blueprint: Blueprint) -> nn.Module:
        from spaces.networks.macro import network

        wirings = [_wiring(phase, self.nodes) for phase in _phases(genome)]
        return network(wirings, blueprint, self.increment, self.padding)

    def diagram(self, genome: Genes) -> dict[str, list[Edge]]:
        graphs = {}
        for number, phase in enumerate(_phases(genome), start=1):
            wiring = _wiring(phase, self.nodes)
            names = ["in", *map(str, range(1, len(wiring))), "out"]
            graphs[f"Phase {number}"] = [
                (names[source], names[node], "")
                for node, sources in enumerate(wiring, start=1)
                for source in sources
            ]
        return graphs


def _phases(genome: Genes) -> list[Genes]:
    size = len(genome) // PHASES
    return [genome[start : start + size] for start in range(0, len(genome), size)]


def _links(phase: Genes, nodes: int) -> list[Link]:
    return [pair for pair, bit in zip(complete_graph(nodes), phase[:-1], strict=True) if bit]


def _wiring(phase: Genes, nodes: int) -> list[Genes]:
    """The sources of each linked node, then of the output. Source 0 is the phase's input."""
    links = _links(phase, nodes)
    linked = sorted({node for link in links for node in link})
    number = {node: position for position, node in enumerate(linked, start=1)}
    inner = [tuple(number[s] for s, target in links if target == node) or (0,) for node in linked]
    unread = tuple(number[node] for node in linked if all(s != node for s, _ in links))
    return [*inner, (0, *unread) if phase[-1] or not links else unread]


@lru_cache(maxsize=4096)
def _canonical(phase: Genes, nodes: int) -> Genes:
    """One spelling for all phases that differ only in the numbering of nodes."""
    links, pairs = _links(phase, nodes), complete_graph(nodes)
    if not links:
        return (0,) * len(phase)
    renumbered = (
        {(number[source], number[target]) for source, target in links}
        for number in permutations(range(nodes))
        if all(number[source] < number[target] for source, target in links)
    )
    return (*max(tuple(int(pair in graph) for pair in pairs) for graph in renumbered), phase[-1])

"""DeepNEAT (Miikkulainen et al., 2017), by mutation alone, as in the ranking-retention paper."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from numpy.random import Generator
from pydantic import Field

from harness.contracts import MAX_CHANNELS, MAX_LAYERS, Blueprint, Edge, InputError
from spaces.shared import neat
from spaces.shared.base import ImageSpace, tables_of
from spaces.shared.neat import Gene, Graph
from spaces.shared.text import clean

if TYPE_CHECKING:
    from torch import nn

MAX_GENERATIONS = 200
NODE = re.compile(r"(\d{1,3}(?:\+\d{1,3})*)>(.+)")
GENE = re.compile(r"f(\d{1,4})k(\d)d(\d(?:\.\d\d?)?)s(\d(?:\.\d\d?)?)(p?)")


class DeepNEAT(ImageSpace[Graph]):
    """DeepNEAT: lineages of growing graphs of modules, as in 0>f64k3d0.25s1.10p 0+1>out."""

    paper = {"channels": 32}
    shipped_tables = tables_of("deepneat")
    unscored = ("layers", "generations", "stride")

    layers: int = Field(1, ge=1, le=MAX_LAYERS, description="Unused: the genome sets the depth")
    channels: int = Field(
        8, ge=1, le=MAX_CHANNELS, description="Full-size filters are scaled by channels/32"
    )
    generations: int = Field(20, ge=1, le=MAX_GENERATIONS, description="Length of a lineage")
    stride: int = Field(
        1, ge=1, le=MAX_GENERATIONS, description="Keep every k-th generation, back from the last"
    )

    def lineage(self, rng: Generator) -> dict[int, Graph]:
        graphs = [Graph()]
        while len(graphs) < self.generations:
            graphs.append(self.mutate(graphs[-1], rng))
        return {
            generation: graph
            for generation, graph in enumerate(graphs, start=1)
            if (self.generations - generation) % self.stride == 0
        }

    def sample(self, rng: Generator) -> Graph:
        """A random generation of a new lineage."""
        graphs = list(self.lineage(rng).values())
        return graphs[rng.integers(len(graphs))]

    def mutate(self, genome: Graph, rng: Generator) -> Graph:
        return neat.mutated(genome, rng)

    def format(self, genome: Graph) -> str:
        graph = genome.canonical()
        labels = (*map(_write_gene, graph.genes), "out")
        return " ".join(
            f"{'+'.join(map(str, sources))}>{label}"
            for sources, label in zip(graph.sources, labels, strict=True)
        )

    def parse(self, text: str) -> Graph:
        words = re.sub(r" ?([+>]) ?", r"\1", " ".join(clean(text).split())).split()
        if len(words) > neat.MAX_MODULES + 1:
            raise InputError(f"a network may have at most {neat.MAX_MODULES} modules")
        nodes = [_read_node(word, node) for node, word in enumerate(words, start=1)]
        if not nodes or nodes[-1][1] != "out":
            raise InputError("expected modules and then the output, as in 0>f64k3d0.25s1.10p 1>out")
        graph = Graph(
            tuple(_read_gene(label) for _, label in nodes[:-1]),
            tuple(sources for sources, _ in nodes),
        )
        connections = graph.connections()
        if len(connections) > neat.MAX_CONNECTIONS:
            raise InputError(f"a network may have at most {neat.MAX_CONNECTIONS} connections")
        if unread := set(range(len(nodes))) - {source for source, _ in connections}:
            raise InputError(f"module {min(unread)} does not lead to the output")
        return graph

    def build(self, genome: Graph, blueprint: Blueprint) -> nn.Module:
        from spaces.networks.deepneat import GraphNetwork

        return GraphNetwork(genome, blueprint)

    def diagram(self, genome: Graph) -> dict[str, list[Edge]]:
        names = {0: "in", neat.OUTPUT: "out"}
        for node, gene in enumerate(genome.genes, start=1):
            pool = " pool" if gene.pool else ""
            names[node] = f"{node}: {gene.filters} {gene.kernel}x{gene.kernel}{pool}"
        return {"Network": [(names[s], names[t], "") for s, t in sorted(genome.connections())]}


def _write_gene(gene: Gene) -> str:
    pool = "p" if gene.pool else ""
    return f"f{gene.filters}k{gene.kernel}d{gene.dropout:.2f}s{gene.scale:.2f}{pool}"


def _read_node(word: str, node: int) -> tuple[tuple[int, ...], str]:
    match = NODE.fullmatch(word)
    if not match:
        raise InputError(f"expected a node such as 0+1>f64k3d0.25s1.10p, but found {word!r}")
    sources = sorted(map(int, match[1].split("+")))
    if sources[-1] >= node or len(set(sources)) < len(sources):
        raise InputError(
            f"node {node} has inputs {match[1]}, but can only read nodes 0 to {node - 1}, once each"
        )
    return tuple(sources), match[2]


def _read_gene(label: str) -> Gene:
    match = GENE.fullmatch(label)
    if not match:
        raise InputError(f"expected a module such as f64k3d0.25s1.10p, but found {label!r}")
    gene = Gene(int(match[1]), int(match[2]), float(match[3]), float(match[4]), bool(match[5]))
    if not (
        neat.MIN_FILTERS <= gene.filters <= neat.MAX_FILTERS
        and gene.kernel in neat.KERNELS
        and gene.dropout <= neat.MAX_DROPOUT
        and gene.scale <= neat.MAX_SCALE
    ):
        raise InputError(
            f"{label} is out of range: a module has {neat.MIN_FILTERS} to {neat.MAX_FILTERS} "
            f"filters, kernel 1 or 3, dropout up to {neat.MAX_DROPOUT} "
            f"and scale up to {neat.MAX_SCALE}"
        )
    return gene

"""What NASNet and DARTS share: `Genotype(...)` text, and the genes of their two cells."""

import ast
import operator
import re
import sys
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Annotated, Any, ClassVar, NamedTuple

from numpy.random import Generator
from pydantic import Field

from harness.contracts import MAX_CHANNELS, Edge, InputError, Neutral
from spaces.shared.base import Genes, IntegerSpace
from spaces.shared.text import clean, operation_number

NO_OPERATION = "none"
ALIASES = {"zero": NO_OPERATION}  # NASLib's name
FIELDS = ("normal", "normal_concat", "reduce", "reduce_concat")
ERRORS = ValueError, SyntaxError, TypeError, LookupError, OverflowError, RecursionError, MemoryError
"""What Python's parser and `literal_eval` raise, and what a literal of the wrong shape does."""

NamedEdges = tuple[tuple[str, int], ...]
CellGenes = tuple[Genes, Genes]
"""The genes of a cell's edges, and the nodes that it concatenates."""


@dataclass(frozen=True)
class CellSpec:
    """Two (operation, input) edges for each node. Nodes 0 and 1 are the cell's inputs."""

    edges: NamedEdges
    outputs: tuple[int, ...]


class Genotype(NamedTuple):
    """The two cells of a network."""

    normal: CellSpec
    reduce: CellSpec

    def __str__(self) -> str:
        cells = (
            f"{name}={list(cell.edges)}, {name}_concat={list(cell.outputs)}"
            for name, cell in self._asdict().items()
        )
        return f"Genotype({', '.join(cells)})"


class CellSpace(IntegerSpace):
    """A normal cell's genes, then a reduction cell's: (operation, input) for each edge.

    Text can describe more than is ever sampled. The operation after the space's last is `none`.
    If a cell has its own concat list, the genome ends with one more gene for each cell: a bit
    for each listed node, or 0 for the space's rule.
    """

    operations: ClassVar[tuple[str, ...]]
    nodes: ClassVar[int]

    channels: int = Field(16, ge=2, le=MAX_CHANNELS, description="Width of the full-size network")
    increment: Annotated[int | None, Neutral(None)] = Field(
        None,
        ge=0,
        le=MAX_CHANNELS,
        description="Channels added after each cell (none: double them at each reduction)",
    )
    squeeze_excite: Annotated[bool, Neutral(False)] = Field(
        False, description="Gate each cell's output by squeeze and excitation"
    )

    @abstractmethod
    def outputs(self, inputs: Genes) -> Genes:
        """The nodes that a sampled cell concatenates, given the inputs of its edges."""

    def choices(self) -> Genes:
        edges = [(len(self.operations), 2 + edge // 2) for edge in range(2 * self.nodes)]
        cell = tuple(count for edge in edges for count in edge)
        return cell + cell

    def is_sampled(self, genome: Genes) -> bool:
        """Whether the genome is one of those that `choices` describes."""
        edges, concats = self._split(genome)
        return not any(concats) and len(self.operations) not in edges[::2]

    def mutate(self, genome: Genes, rng: Generator) -> Genes:
        """A `none` edge stays until its gene mutates, and concat lists are inherited."""
        edges, concats = self._split(genome)
        bounded = tuple(
            min(gene, count - 1) for gene, count in zip(edges, self.choices(), strict=True)
        )
        mutated = zip(edges, bounded, super().mutate(bounded, rng), strict=True)
        return _join(tuple(gene if new == old else new for gene, old, new in mutated), concats)

    def crossover(self, first: Genes, second: Genes, rng: Generator) -> Genes:
        """The child has its first parent's concat lists."""
        edges, concats = self._split(first)
        return _join(super().crossover(edges, self._split(second)[0], rng), concats)

    def genotype(self, genome: Genes) -> Genotype:
        """The architecture by operation name. Its `str` is DARTS-style text."""
        names = (*self.operations, NO_OPERATION)
        cells = []
        for genes, outputs in self._cells(genome):
            operations = (names[gene] for gene in genes[::2])
            cells.append(CellSpec(tuple(zip(operations, genes[1::2], strict=True)), outputs))
        return Genotype(*cells)

    def genes(self, genotype: Genotype) -> Genes:
        """The genome of a genotype, which must have this space's nodes and operations."""
        cells = []
        for title, cell in genotype._asdict().items():
            cells.append((self._edge_genes(title, cell), cell.outputs))
            _check_concat(title, cell)
        return self._genome(cells)

    def canonical(self, genome: Genes) -> Genes:
        """One genome for all that differ only in the order of edges and the numbering of nodes."""
        return self._genome([_canonical_cell(*cell) for cell in self._cells(genome)])

    def diagram(self, genome: Genes) -> dict[str, list[Edge]]:
        genotype, names = self.genotype(genome), {0: "h[i-2]", 1: "h[i-1]"}
        return {
            title: [
                (names.get(source, str(source)), str(edge // 2 + 2), operation)
                for edge, (operation, source) in enumerate(cell.edges)
            ]
            + [(str(node), "concat", "") for node in cell.outputs]
            for title, cell in zip(("Normal cell", "Reduction cell"), genotype, strict=True)
        }

    def _edge_genes(self, title: str, cell: CellSpec) -> Genes:
        if len(cell.edges) != 2 * self.nodes:
            raise InputError(
                f"the {title} cell has {len(cell.edges)} edges, "
                f"but this space has {self.nodes} nodes of two edges each"
            )
        names = (*self.operations, NO_OPERATION)
        genes: list[int] = []
        for edge, (spelling, source) in enumerate(cell.edges):
            operation = operation_number(ALIASES.get(spelling, spelling), names)
            node = edge // 2 + 2
            if not 0 <= source < node:
                raise InputError(
                    f"node {node} of the {title} cell has input {source}, "
                    f"but can only read nodes 0 to {node - 1}"
                )
            genes += [operation, source]
        return tuple(genes)

    def _split(self, genome: Genes) -> tuple[Genes, Genes]:
        """The genes of the edges, and those of the two concat lists."""
        length = 8 * self.nodes
        return genome[:length], genome[length:] or (0, 0)

    def _cells(self, genome: Genes) -> list[CellGenes]:
        edges, concats = self._split(genome)
        halves = edges[: len(edges) // 2], edges[len(edges) // 2 :]
        cells = []
        for genes, concat in zip(halves, concats, strict=True):
            inputs = genes[1::2]
            listed = {node for node in range(self.nodes + 2) if concat >> node & 1}
            # A mutation may have taken a node's last reader away.
            outputs = sorted(listed | _unread(inputs)) if listed else self.outputs(inputs)
            cells.append((genes, tuple(outputs)))
        return cells

    def _genome(self, cells: list[CellGenes]) -> Genes:
        concats = tuple(
            0 if outputs == self.outputs(genes[1::2]) else sum(1 << node for node in outputs)
            for genes, outputs in cells
        )
        return _join(tuple(gene for genes, _ in cells for gene in genes), concats)


def _join(edges: Genes, concats: Genes) -> Genes:
    return edges + concats if any(concats) else edges


def _unread(inputs: Genes) -> set[int]:
    return set(range(2, len(inputs) // 2 + 2)) - set(inputs)


def _check_concat(title: str, cell: CellSpec) -> None:
    listed, last = set(cell.outputs), len(cell.edges) // 2 + 1
    # The inputs of a reduction cell are twice the size of its other nodes.
    first = 2 if title == "reduce" else 0
    stated = f"{title}_concat is {list(cell.outputs)}"
    if len(listed) < len(cell.outputs) or not listed <= set(range(first, last + 1)):
        raise InputError(f"{stated}, but can only list nodes {first} to {last}, once each")
    if unused := _unread(tuple(source for _, source in cell.edges)) - listed:
        raise InputError(f"{stated}, and no edge reads node {min(unused)}, so it would go unused")


def _canonical_cell(genes: Genes, outputs: Genes) -> CellGenes:
    nodes = {start // 4 + 2: genes[start : start + 4] for start in range(0, len(genes), 4)}
    spellings = []
    for order in permutations(nodes):
        number, spelling = {0: 0, 1: 1}, []
        for node in order:
            first, first_input, second, second_input = nodes[node]
            if first_input not in number or second_input not in number:
                break
            spelling += sorted([(number[first_input], first), (number[second_input], second)])
            number[node] = len(number)
        else:
            spellings.append((spelling, sorted(number[node] for node in outputs)))
    edges, concat = min(spellings)
    return tuple(gene for source, operation in edges for gene in (operation, source)), tuple(concat)


def read_genotype(text: str) -> Genotype:
    """Read the text without running it. Anything up to `Genotype(`, such as a name, is skipped."""
    text = clean(text)
    try:
        call = ast.parse(
            "genotype(" + re.split(r"genotype\s*\(", text, maxsplit=1)[1], mode="eval"
        ).body
        if not isinstance(call, ast.Call):
            raise ValueError
        given: dict[str | None, ast.expr] = dict(zip(FIELDS, call.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in call.keywords}
        return Genotype(
            *(
                CellSpec(_edges(ast.literal_eval(given[cell])), _nodes(given[f"{cell}_concat"]))
                for cell in Genotype._fields
            )
        )
    except ERRORS:
        raise InputError(
            "expected Genotype(normal=[('sep_conv_3x3', 0), ...], normal_concat=[...], "
            "reduce=[...], reduce_concat=[...]), with literal values"
        ) from None


def _edges(items: Sequence[Any]) -> NamedEdges:
    """Some tools list the edges flat, and others group them by node."""
    flat = [edge for item in items for edge in ([item] if isinstance(item[0], str) else item)]
    if not all(isinstance(name, str) and type(source) is int for name, source in flat):
        raise TypeError
    return tuple((name.strip(), _node(source)) for name, source in flat)


def _nodes(expression: ast.expr) -> tuple[int, ...]:
    """Their order only permutes the cell's output channels, and so makes no other network."""
    return tuple(sorted(map(_node, _numbers(expression))))


def _numbers(expression: ast.expr) -> Iterable[Any]:
    match expression:
        case ast.Call(ast.Name("range") | ast.Attribute(attr="arange"), bounds, []):
            return range(*map(ast.literal_eval, bounds))[:100]
        case ast.Call(ast.Name("list" | "tuple"), [inner], []) | ast.List([ast.Starred(inner)]):
            return _numbers(inner)
    return list(ast.literal_eval(expression))


def _node(value: Any) -> int:
    """A message may have to show the number, and Python refuses to print a huge one."""
    number = operator.index(value)
    if abs(number) > sys.maxsize:
        raise OverflowError
    return number

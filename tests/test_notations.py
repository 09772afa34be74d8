"""Properties of every space's notation, on examples that are the same in each run."""

import re
from graphlib import TopologicalSorter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import InputError, registry
from spaces.darts import DARTS
from spaces.deepneat import DeepNEAT
from spaces.macro import Macro
from spaces.mnasnet import KEYS, MnasNet, stages_of
from spaces.nasnet import NASNet
from spaces.nb101 import NB101
from spaces.nb201 import NB201
from spaces.nbmacro import STAGES, NBMacro
from spaces.shared import neat
from spaces.shared.cells import CellSpace
from spaces.shared.nb101_graph import OPERATIONS, CellGraph

SPACES = {name: registry.spaces().load(name)() for name in registry.spaces().targets}
pytestmark = pytest.mark.filterwarnings("ignore:invalid (escape sequence|decimal literal)")
each_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
generators = st.integers(0, 2**32).map(np.random.default_rng)


def genomes(space):
    """Sampled genomes and, where genes are integers, the extremes that sampling seldom gives."""
    sampled = generators.map(space.sample)
    if isinstance(space, DeepNEAT | NB101):
        return sampled
    return sampled | st.tuples(*(st.integers(0, count - 1) for count in space.choices()))


def spellings(space, genome):
    """Other ways to write this very genome."""
    match space:
        case NASNet():
            return [str(list(genome)), ";".join(map(str, genome)), str(space.genotype(genome))]
        case DARTS():
            cells = space.genotype(genome)
            tokens = [f"{name}:{node}" for name, node in cells.normal.edges + cells.reduce.edges]
            return [" ".join(tokens), ", ".join(tokens), f"best = {cells}"]
        case Macro() | NBMacro():
            return [str(list(genome)), "".join(map(str, genome)), " ".join(map(str, genome))]
        case NB201():
            return [space.format(genome).replace("+", " + ")]
        case DeepNEAT():
            text = space.format(genome)
            return [re.sub("([+>])", r" \1 ", text), text.replace(" ", "\n")]
        case NB101():
            vertices = range(genome.output + 1)
            matrix = [[int((s, t) in genome.edges) for t in vertices] for s in vertices]
            names = ["input", *(OPERATIONS[label] for label in genome.labels), "output"]
            naslib = (*np.ravel(matrix).tolist(), 0, *(4 - label for label in genome.labels), 1)
            return [
                "input;" + space.format(genome).replace(" ", ";").replace("+", ","),
                f"ModelSpec(matrix={matrix}, ops={names})",
                str({"ops": names, "matrix": np.array(matrix)}),
                str([matrix, [-1, *genome.labels, -2]]),
                str(naslib),
            ]
        case MnasNet():
            stages = stages_of(genome)
            settings = {
                f"block{number}_{key}": bool(value) if key == "se" else value
                for number, stage in enumerate(stages)
                for key, value in zip(KEYS, stage, strict=True)
            }
            lists = [list(values) for values in zip(*stages, strict=True)]
            return [str(settings), str(lists), space.format(genome).replace(" ", "-")]


def shuffled_order(reads, rng):
    """A random order of the nodes in which each comes after those that it reads."""
    sorter, ready, order = TopologicalSorter(reads), [], []
    sorter.prepare()
    while sorter.is_active():
        ready += sorter.get_ready()
        order.append(ready.pop(rng.integers(len(ready))))
        sorter.done(order[-1])
    return [node for node in order if node in reads]


def renumbered_cell(genes, rng):
    edges = {2 + node: pairs for node, pairs in enumerate(np.reshape(genes, (-1, 2, 2)).tolist())}
    order = shuffled_order({node: [s for _, s in pairs] for node, pairs in edges.items()}, rng)
    number = [0, 1, *order].index
    shuffled = [edge for node in order for edge in rng.permutation(edges[node]).tolist()]
    return tuple(gene for operation, source in shuffled for gene in (operation, number(source)))


def renumbered_phase(bits, rng):
    pairs = [(source, target) for target in range(4) for source in range(target)]
    links = {pair for pair, bit in zip(pairs, bits[:-1], strict=True) if bit}
    order = shuffled_order({node: [s for s, t in links if t == node] for node in range(4)}, rng)
    return (*(int((order[s], order[t]) in links) for s, t in pairs), bits[-1])


def renumbered_graph(graph, rng):
    order = shuffled_order(dict(enumerate(graph.sources[:-1], start=1)), rng)
    number = [0, *order].index
    sources = [graph.sources[node - 1] for node in order] + [graph.sources[-1]]
    genes = tuple(graph.genes[node - 1] for node in order)
    return neat.Graph(genes, tuple(tuple(sorted(map(number, each))) for each in sources))


def renumbered_vertices(cell, rng):
    inner = shuffled_order({vertex: cell.sources(vertex) for vertex in range(1, cell.output)}, rng)
    number = [0, *inner, cell.output].index
    edges = frozenset((number(source), number(target)) for source, target in cell.edges)
    return CellGraph(tuple(cell.labels[vertex - 1] for vertex in inner), edges)


def with_identities_moved(genes, rng):
    first, *rest = genes
    blocks = [gene for gene in rest if gene != 0]
    while len(blocks) < len(rest):
        blocks.insert(rng.integers(len(blocks) + 1), 0)
    return first, *blocks


def equivalent(space, genome, rng):
    """Another genome of the same network."""
    match space:
        case CellSpace():
            parts = [renumbered_cell(cell, rng) for cell in np.reshape(genome, (2, -1))]
        case Macro():
            parts = [renumbered_phase(bits, rng) for bits in np.reshape(genome, (3, -1)).tolist()]
        case NBMacro():
            parts = [with_identities_moved(genome[stage], rng) for stage in STAGES]
        case DeepNEAT():
            return renumbered_graph(genome, rng)
        case NB101():
            return renumbered_vertices(genome, rng)
    return tuple(gene for part in parts for gene in part)


def labels(space, genome):
    return [sorted(label for *_, label in edges) for edges in space.diagram(genome).values()]


@each_space
@seeded
@given(data=st.data())
def test_text_is_one_line_that_round_trips(space, data):
    genome = data.draw(genomes(space))
    text = space.format(genome)
    assert text.isascii() and text == text.strip() and not set(text) & set(";\t\n")
    assert space.format(space.parse(text)) == text
    assert labels(space, space.parse(text)) == labels(space, genome)


# NAS-Bench-201 trained each of its isomorphic cells, so they keep their own texts.
# No two genomes of mnasnet are equivalent.
@pytest.mark.parametrize("name", [name for name in SPACES if name not in ("nb201", "mnasnet")])
@seeded
@given(data=st.data(), rng=generators)
def test_equivalent_genomes_share_a_text(name, data, rng):
    space = SPACES[name]
    genome = data.draw(genomes(space))
    assert space.format(equivalent(space, genome, rng)) == space.format(genome)


@each_space
@seeded
@given(
    data=st.data(),
    case=st.sampled_from([str, str.upper, str.lower]),
    quotes=st.sampled_from(["{}", '"{}"', "'{}'", "`{}`", "“{}”", "‘ {} ’"]),
    margin=st.text(" \t\r\n\N{NO-BREAK SPACE}", max_size=3),
)
def test_a_respelling_is_the_same_architecture(space, data, case, quotes, margin):
    genome = data.draw(genomes(space))
    text = space.format(genome)
    for spelling in (text, *spellings(space, genome)):
        assert space.format(space.parse(margin + quotes.format(case(spelling)) + margin)) == text


def assert_refused_or_valid(space, text):
    try:
        genome = space.parse(text)
    except InputError as error:
        assert str(error)
        return
    assert space.format(space.parse(space.format(genome))) == space.format(genome)
    assert space.diagram(genome)


ODD_VALUES = [
    *("", "-1", "9", "99999", "1.5", "1e999", "1j", "²", "٣", "\0", "\ud800", "None", "True", "x"),
    *(
        "[]",
        "()",
        "{}",
        "''",
        "b'a'",
        "[[]]",
        "{0: 1}",
        "{[]}",
        "*a",
        "...",
        "'\\q'",
        "1if 1else 1",
    ),
    *("range()", "range(0, 5, 0)", "range(2.5)", "(" * 300, "-" * 3000 + "1", "9" * 5000),
    *("0x" + "f" * 4000, "9" * 400 + "+1j"),
]
scraps = st.sampled_from(ODD_VALUES) | st.text("0129-.,()[]'|~+>:= ", max_size=3) | st.text()


@each_space
@settings(seeded, max_examples=100)
@given(data=st.data(), scrap=scraps)
def test_garbage_and_damaged_text_are_refused_or_valid(space, data, scrap):
    assert_refused_or_valid(space, scrap)
    genome = space.sample(data.draw(generators))
    text = data.draw(st.sampled_from([space.format(genome), *spellings(space, genome)]))
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.integers(0, 20))
    assert_refused_or_valid(space, text[:start] + scrap + text[end:])


@each_space
def test_an_odd_value_in_any_place_is_refused_or_valid(space):
    """Random damage seldom leaves valid Python, and so seldom gets past the first check."""
    genome = space.sample(np.random.default_rng(0))
    for text in (space.format(genome), *spellings(space, genome)):
        for part in (r"\b\d+\b", r"'\w+'", r"\([^()]*\)", r"\[[^\[\]]*\]"):
            places = list(re.finditer(part, text))
            for place in places[:1] + places[-1:]:
                for value in ODD_VALUES:
                    damaged = text[: place.start()] + value + text[place.end() :]
                    assert_refused_or_valid(space, damaged)

"""NAS-Bench-101's cells: which graphs count, their canonical numbering, and their notations."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import permutations
from typing import NamedTuple

from harness.contracts import InputError
from spaces.shared.graphs import Link, live_links
from spaces.shared.text import clean, operation_number

OPERATIONS = ("conv3x3", "conv1x1", "maxpool3x3")
"""In the order of the benchmark's labels."""
MAX_VERTICES = 7
MAX_EDGES = 9

EXPECTED = (
    "expected vertices and their inputs, such as conv3x3:0 maxpool3x3:0+1 output:1+2, "
    "or an adjacency matrix and a list of operations"
)
BENCHMARK_LABELS = {"-1": "input", "-2": "output"} | {str(n): x for n, x in enumerate(OPERATIONS)}
NASLIB_LABELS = {"0": "input", "1": "output", "2": "maxpool3x3", "3": "conv1x1", "4": "conv3x3"}

_VERTEX = re.compile(r"([\w-]+):([0-9](?:[+,][0-9])*)")
_INNERMOST_LIST = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_AROUND_LISTS = re.compile(r"(?:[a-z_.]|int8|int32|int64|[\s,:=()\[\]{}'\"])*")

Wiring = frozenset[Link]


class CellGraph(NamedTuple):
    """A graph from the input, vertex 0, through the inner vertices to the output, which is last."""

    labels: tuple[int, ...]
    """Each inner vertex's operation."""
    edges: Wiring

    @property
    def output(self) -> int:
        """The last vertex."""
        return len(self.labels) + 1

    def sources(self, vertex: int) -> list[int]:
        """The vertices that it reads."""
        return sorted(source for source, target in self.edges if target == vertex)

    def targets(self, vertex: int) -> list[int]:
        """The vertices that read it."""
        return sorted(target for source, target in self.edges if source == vertex)

    def fits(self) -> bool:
        """Whether a pruned cell is connected and within the benchmark's limits."""
        return self.output < MAX_VERTICES and 0 < len(self.edges) <= MAX_EDGES


def pruned(cell: CellGraph) -> CellGraph:
    """Without the vertices that lie on no path from the input to the output."""
    inner = sorted({source for source, _ in live_links(cell.edges, cell.output)} - {0})
    labels = tuple(cell.labels[vertex - 1] for vertex in inner)
    return CellGraph(labels, _renumbered(cell.edges, [0, *inner, cell.output]))


def canonical(cell: CellGraph) -> CellGraph:
    """The numbering that the benchmark trained: the lowest edge mask, then the lowest labels.

    It decides which vertices take the spare channels, and so the number of parameters.
    """
    edges, orders = lowest_numberings(cell.edges)
    return CellGraph(
        min(tuple(cell.labels[vertex - 1] for vertex in order) for order in orders), edges
    )


@cache
def lowest_numberings(edges: Wiring) -> tuple[Wiring, list[tuple[int, ...]]]:
    """The renumbered edges with the lowest mask, and each order of inner vertices that gives it."""
    output = max(target for _, target in edges)
    inner = [(source, target) for source, target in edges if source > 0 and target < output]
    forms = {
        order: _renumbered(edges, [0, *order, output])
        for order in permutations(range(1, output))
        if all(order.index(source) < order.index(target) for source, target in inner)
    }
    lowest = min(forms.values(), key=_mask)
    return lowest, [order for order, form in forms.items() if form == lowest]


@cache
def wirings(vertices: int) -> list[Wiring]:
    """Every set of edges, within the limit, that puts each vertex on a path to the output."""
    return sorted(map(frozenset, _completions([], 1, vertices - 1)), key=_mask)


def _completions(edges: list[Link], target: int, output: int) -> Iterator[list[Link]]:
    """Give `target` and each later vertex some sources. The output reads all that nothing does."""
    unread = set(range(target)) - {source for source, _ in edges} if target == output else set()
    spare = MAX_EDGES - len(edges) - (output - target)
    for sources in _subsets(target):
        if len(sources) <= spare and unread <= sources:
            longer = [*edges, *((source, target) for source in sources)]
            yield from [longer] if target == output else _completions(longer, target + 1, output)


@cache
def _subsets(count: int) -> list[set[int]]:
    return [{item for item in range(count) if bits >> item & 1} for bits in range(1, 2**count)]


def _mask(edges: Iterable[Link]) -> int:
    return sum(1 << (source + target * (target - 1) // 2) for source, target in edges)


def _renumbered(edges: Wiring, order: Sequence[int]) -> Wiring:
    """The edges among the vertices in `order`, numbered by their places in it."""
    place = {vertex: number for number, vertex in enumerate(order)}
    return frozenset((place[s], place[t]) for s, t in edges if s in place and t in place)


def template(edges: Wiring) -> str:
    """The text of a cell with these edges, with `{}` for each operation."""
    output = max(target for _, target in edges)
    return " ".join(
        f"{'output' if vertex == output else '{}'}:"
        + "+".join(str(source) for source, target in sorted(edges) if target == vertex)
        for vertex in range(1, output + 1)
    )


def write(cell: CellGraph) -> str:
    """One word for each vertex after the input."""
    return template(cell.edges).format(*(OPERATIONS[label] for label in cell.labels))


def read(text: str) -> CellGraph:
    """The cell of any notation, or `InputError`."""
    text = clean(text)
    if re.fullmatch("[0-9a-f]{32}", text):
        raise InputError("a hash doesn't describe its cell; give its matrix and operations")
    cell = _from_lists(text) if re.search(r"[(\[]", text) else _from_words(text)
    if not cell.edges:
        raise InputError("no path leads from the input to the output")
    if not cell.fits():
        raise InputError(
            f"a cell has at most {MAX_VERTICES} vertices and {MAX_EDGES} edges, "
            f"and this one has {cell.output + 1} and {len(cell.edges)}"
        )
    return cell


def _from_words(text: str) -> CellGraph:
    words = re.sub(r" ?([:+,]) ?", r"\1", " ".join(text.replace(";", " ").split())).split()
    if words[:1] == ["input"]:
        del words[0]
    matches = [match for word in words if (match := _VERTEX.fullmatch(word))]
    if not matches or len(matches) < len(words):
        raise InputError(EXPECTED)
    edges = [
        (int(source), vertex)
        for vertex, match in enumerate(matches, start=1)
        for source in match[2][::2]
    ]
    if len(set(edges)) < len(edges):
        raise InputError("a vertex lists one of its inputs twice")
    cell = _cell(["input", *(match[1] for match in matches)], frozenset(edges))
    if pruned(cell) != cell:
        raise InputError("every vertex but the output has to be read by a later one")
    return cell


def _from_lists(text: str) -> CellGraph:
    """A matrix and its operations. As in the benchmark, vertices that are cut off are dropped."""
    lists = [re.findall(r"[^\s,'\"]+", items) for items in _INNERMOST_LIST.findall(text)]
    if not _AROUND_LISTS.fullmatch(_INNERMOST_LIST.sub("", text)):
        raise InputError(EXPECTED)
    rows, names = _naslib_parts(lists[0]) if len(lists) == 1 else _matrix_and_names(lists)
    if {len(rows), *map(len, rows)} != {len(names)}:
        raise InputError(f"{len(names)} operations need a matrix of {len(names)} by {len(names)}")
    edges = frozenset(
        (source, target)
        for source, row in enumerate(rows)
        for target, entry in enumerate(row)
        if float(entry)
    )
    return pruned(_cell(names, edges))


def _matrix_and_names(lists: list[list[str]]) -> tuple[list[list[str]], list[str]]:
    others = [items for items in lists if not _is_binary(items)]
    if len(others) != 1:
        raise InputError(EXPECTED)
    (names,) = others
    if names[0] == "-1":
        names = [BENCHMARK_LABELS.get(name, name) for name in names]
    return [items for items in lists if _is_binary(items)], names


def _naslib_parts(numbers: list[str]) -> tuple[list[list[str]], list[str]]:
    """NASLib's tuple holds the rows of the matrix, and then a number for each operation."""
    size = int(len(numbers) ** 0.5)
    if size < 2 or len(numbers) != size * (size + 1) or not _is_binary(numbers[:-size]):
        raise InputError(EXPECTED)
    *rows, labels = (numbers[start : start + size] for start in range(0, len(numbers), size))
    return rows, [NASLIB_LABELS.get(label, label) for label in labels]


def _is_binary(items: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[01](\.0?)?", item) for item in items)


def _cell(names: Sequence[str], edges: Wiring) -> CellGraph:
    if (names[0], names[-1]) != ("input", "output"):
        raise InputError("the first vertex has to be the input, and the last the output")
    if any(source >= target for source, target in edges):
        raise InputError("a vertex can read only earlier ones, so a matrix is upper triangular")
    operations = [re.sub("[-_]bn[-_]relu$", "", name) for name in names[1:-1]]
    return CellGraph(tuple(operation_number(name, OPERATIONS) for name in operations), edges)

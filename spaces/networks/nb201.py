"""NAS-Bench-201's network: three stages of cells, with a residual block between them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor, nn

from harness.contracts import Blueprint
from spaces.networks.base import SequentialNetwork
from spaces.networks.copies import copied
from spaces.networks.operations import Zero, relu_conv_bn, stem, total
from spaces.shared.graphs import Link, complete_graph, live_links

OPERATIONS: dict[str, Callable[[int], nn.Module]] = {
    "none": lambda _: Zero(),
    "skip_connect": lambda _: nn.Identity(),
    "nor_conv_1x1": lambda channels: relu_conv_bn(channels, channels, 1),
    "nor_conv_3x3": lambda channels: relu_conv_bn(channels, channels, 3),
    "avg_pool_3x3": lambda _: nn.AvgPool2d(3, 1, 1, count_include_pad=False),
}

EDGES = complete_graph(4)
"""Each one's source and target node, in the order of an architecture's operations."""


class NB201Cell(nn.Module):
    """Each of three nodes sums one operation on every earlier node."""

    def __init__(self, operations: Sequence[str], channels: int) -> None:
        super().__init__()
        self.edges = nn.ModuleList(OPERATIONS[name](channels) for name in operations)
        self.running: Collection[Link] = EDGES

    def forward(self, x: Tensor) -> Tensor:
        nodes, edges = {0: x}, dict(zip(EDGES, self.edges, strict=True))
        for node in (1, 2, 3):
            if inputs := [edges[a, b](nodes[a]) for a, b in self.running if b == node]:
                nodes[node] = total(inputs)
        return nodes[3] if self.running else x * 0.0

    @contextmanager
    def skipping_dead_branches(self) -> Iterator[None]:
        """Run only the edges on a path from the input to the output."""
        pairs = zip(EDGES, self.edges, strict=True)
        uncut = [edge for edge, operation in pairs if not isinstance(operation, Zero)]
        self.running = live_links(uncut, output=3)
        try:
            yield
        finally:
            self.running = EDGES


class Reduction(nn.Module):
    """A residual basic block that halves the map and doubles the width."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        outputs = 2 * inputs
        self.body = nn.Sequential(
            *relu_conv_bn(inputs, outputs, 3, 2), *relu_conv_bn(outputs, outputs, 3)
        )
        self.shortcut = nn.Sequential(
            nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(inputs, outputs, 1, bias=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        return total([self.body(x), self.shortcut(x)])


_reduction = copied(Reduction)


def network(operations: Sequence[str], blueprint: Blueprint) -> SequentialNetwork:
    """The network of the cell whose six edges are `operations`."""
    cells, width = max((blueprint.layers - 2) // 3, 1), blueprint.channels
    first = stem(blueprint)
    stages: list[nn.Module] = []
    for stage in range(3):
        if stage > 0:
            stages.append(_reduction(width))
            width *= 2
        stages += [NB201Cell(operations, width) for _ in range(cells)]
    tail = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU())
    return SequentialNetwork(first, stages, tail, width, blueprint.classes)

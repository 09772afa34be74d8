"""NAS-Bench-101's network: three stacks of cells, with max pooling between them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from harness.contracts import Blueprint
from spaces.networks.base import SequentialNetwork
from spaces.networks.operations import conv_bn_relu, stem, total
from spaces.shared.nb101_graph import OPERATIONS, CellGraph

STACKS = 3
LAYERS: dict[str, Callable[[int], nn.Module]] = {
    "conv3x3": lambda width: conv_bn_relu(width, width, 3),
    "conv1x1": lambda width: conv_bn_relu(width, width, 1),
    "maxpool3x3": lambda _: nn.MaxPool2d(3, 1, 1),
}


class Vertex(nn.Module):
    """Sums its inputs and applies its operation. The cell's input is projected, and others cut."""

    def __init__(self, cell: CellGraph, vertex: int, widths: list[int]) -> None:
        super().__init__()
        sources, self.width = cell.sources(vertex), widths[vertex]
        self.is_wider = {source: widths[source] > self.width for source in sources if source}
        self.projection = conv_bn_relu(widths[0], self.width, 1) if 0 in sources else None
        self.operation = LAYERS[OPERATIONS[cell.labels[vertex - 1]]](self.width)

    def forward(self, maps: list[Tensor]) -> Tensor:
        inputs = [
            maps[source][:, : self.width] if is_wider else maps[source]
            for source, is_wider in self.is_wider.items()
        ]
        if self.projection is not None:
            inputs.append(self.projection(maps[0]))
        output: Tensor = self.operation(total(inputs))
        return output


class NB101Cell(nn.Module):
    """Concatenates the vertices that feed the output, and adds the projected input if it does."""

    def __init__(self, cell: CellGraph, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = vertex_widths(cell, inputs, outputs)
        self.vertices = nn.ModuleList(Vertex(cell, each, widths) for each in range(1, cell.output))
        self.concatenated = [source for source in cell.sources(cell.output) if source]
        has_shortcut = (0, cell.output) in cell.edges
        self.shortcut = conv_bn_relu(inputs, outputs, 1) if has_shortcut else None

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for vertex in self.vertices:
            maps.append(vertex(maps))
        parts = [maps[source] for source in self.concatenated]
        terms = [torch.cat(parts, dim=1)] if len(parts) > 1 else parts
        if self.shortcut is not None:
            terms.append(self.shortcut(x))
        return total(terms)


def network(cell: CellGraph, blueprint: Blueprint) -> SequentialNetwork:
    """The network of a cell in its canonical numbering."""
    first, width = stem(blueprint).append(nn.ReLU()), blueprint.channels
    # Every vertex that is concatenated needs a channel.
    narrowest = len(set(cell.sources(cell.output)) - {0})
    blocks: list[nn.Module] = []
    for stack in range(STACKS):
        outputs = max(blueprint.channels * 2**stack, narrowest)
        for index in range(max(blueprint.layers // STACKS, 1)):
            block: nn.Module = NB101Cell(cell, width, outputs)
            if stack > 0 and index == 0:
                block = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), block)
            blocks.append(block)
            width = outputs
    return SequentialNetwork(first, blocks, nn.Identity(), width, blueprint.classes)


def vertex_widths(cell: CellGraph, inputs: int, outputs: int) -> list[int]:
    """Those that feed the output share its channels. Others match their widest reader."""
    widths = [inputs] + [0] * len(cell.labels)
    sharing = [source for source in cell.sources(cell.output) if source]
    for place, vertex in enumerate(sharing):
        share, remainder = divmod(outputs, len(sharing))
        widths[vertex] = share + 1 if place < remainder else share
    for vertex in reversed(range(1, cell.output)):
        if vertex not in sharing:
            widths[vertex] = max(widths[target] for target in cell.targets(vertex))
    return widths

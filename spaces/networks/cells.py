"""The stack of normal and reduction cells that NASNet and DARTS share."""

import math

import torch
from torch import Tensor, nn

from harness.contracts import Blueprint
from spaces.networks.base import Network
from spaces.networks.operations import (
    CELL_OPERATIONS,
    channel_gate,
    conv_bn,
    factorised_reduction,
    imagenet_stem,
    relu_conv_bn,
)
from spaces.shared.cells import CellSpec, Genotype

SQUEEZE = 16


class NASNetCell(nn.Module):
    """Each node adds two operations on earlier nodes; the output nodes are concatenated."""

    def __init__(
        self,
        spec: CellSpec,
        widths: tuple[int, int],
        channels: int,
        reduces: bool,
        follows_reduction: bool,
        gated: bool,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.width = channels * len(spec.outputs)
        self.from_older: nn.Module = (
            factorised_reduction(widths[0], channels)
            if follows_reduction
            else relu_conv_bn(widths[0], channels, 1)
        )
        self.from_newer = relu_conv_bn(widths[1], channels, 1)
        self.operations = nn.ModuleList(
            CELL_OPERATIONS[name](channels, 2 if reduces and source < 2 else 1)
            for name, source in spec.edges
        )
        squeezed = max(self.width // SQUEEZE, 1)  # as in NSGA-Net, whose gate has no bias
        self.gate = channel_gate(self.width, squeezed, nn.Sigmoid(), bias=False) if gated else None

    def forward(self, older: Tensor, newer: Tensor, drop_rate: Tensor | None = None) -> Tensor:
        nodes = [self.from_older(older), self.from_newer(newer)]
        for edge in range(0, len(self.operations), 2):
            nodes.append(
                self._path(edge, nodes, drop_rate) + self._path(edge + 1, nodes, drop_rate)
            )
        output = torch.cat([nodes[node] for node in self.spec.outputs], dim=1)
        return output if self.gate is None else output * self.gate(output)

    def _path(self, edge: int, nodes: list[Tensor], drop_rate: Tensor | None) -> Tensor:
        operation = self.operations[edge]
        path: Tensor = operation(nodes[self.spec.edges[edge][1]])
        if drop_rate is None or isinstance(operation, nn.Identity):
            return path
        kept = torch.rand_like(path[:, :1, :1, :1], dtype=torch.float32) >= drop_rate
        return path * (kept / (1 - drop_rate)).to(path.dtype)


def _auxiliary_head(inputs: int, classes: int, stride: int, side: int) -> nn.Sequential:
    # DARTS pools 5x5 down to a 2x2 map; on other map sizes, adaptive pooling gets there.
    exact = side >= 5 and (side - 5) // stride == 1
    return nn.Sequential(
        nn.ReLU(),
        nn.AvgPool2d(5, stride) if exact else nn.AdaptiveAvgPool2d(2),
        *conv_bn(inputs, 128, 1),
        nn.ReLU(),
        nn.Conv2d(128, 768, 2, bias=False),
        nn.BatchNorm2d(768),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(768, classes),
    )


class CellNetwork(Network):
    """A stem, then cells that reduce at one third and two thirds of the depth.

    Each reduction doubles the width. With an `increment`, as in NSGA-Net's final networks, each
    cell is that much wider than the one before instead.
    """

    second_stem: nn.Module
    drop_path_rate: Tensor | None

    def __init__(
        self, genotype: Genotype, blueprint: Blueprint, increment: int | None, gated: bool
    ) -> None:
        super().__init__()
        colours, rows, columns = blueprint.shape
        # A factorised reduction needs a channel for each of its halves.
        channels, imagenet = max(blueprint.channels, 2), blueprint.imagenet_stem
        stem_width = channels if imagenet else 3 * channels
        self.stem, self.second_stem = (
            imagenet_stem(colours, channels)
            if imagenet
            else (conv_bn(colours, stem_width, 3), nn.Identity())
        )
        self.register_buffer("drop_path_rate", torch.zeros(()) if blueprint.drop_path else None)
        self.last_reduction = 2 * blueprint.layers // 3
        reductions = {blueprint.layers // 3, self.last_reduction}
        self.cells = nn.ModuleList()
        widths, follows_reduction = [stem_width, stem_width], imagenet
        for index in range(blueprint.layers):
            reduces = index in reductions
            if reduces and increment is None:
                channels *= 2
            spec = genotype.reduce if reduces else genotype.normal
            cell = NASNetCell(
                spec, (widths[-2], widths[-1]), channels, reduces, follows_reduction, gated
            )
            self.cells.append(cell)
            widths.append(cell.width)
            follows_reduction = reduces
            channels += increment or 0
        self.auxiliary = None
        if blueprint.auxiliary:
            shrink = (8 if imagenet else 1) * 2 ** len(reductions)
            side = math.ceil(rows / shrink) if rows == columns else 0
            width = widths[self.last_reduction + 2]
            self.auxiliary = _auxiliary_head(width, blueprint.classes, 2 if imagenet else 3, side)
        self.head = nn.Linear(widths[-1], blueprint.classes)

    def blocks(self) -> list[nn.Module]:
        return list(self.cells)

    def features(self, images: Tensor) -> Tensor:
        return self._maps(images)[0]

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        last, reduced = self._maps(images)
        logits: Tensor = self.head(last.mean((2, 3)))
        if self.auxiliary is not None and self.training:
            return logits, self.auxiliary(reduced)
        return logits

    def _maps(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs of the last cell and of the last reduction cell."""
        older = self.stem(images)
        newer = reduced = self.second_stem(older)
        drop_rate = self.drop_path_rate if self.training else None
        for index, cell in enumerate(self.cells):
            older, newer = newer, cell(older, newer, drop_rate)
            if index == self.last_reduction:
                reduced = newer
        return newer, reduced

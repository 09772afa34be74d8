"""The Genetic CNN network, as NSGA-Net decodes it: three phases with max pooling between them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from harness.contracts import Blueprint
from spaces.networks.base import SequentialNetwork
from spaces.networks.operations import conv_bn, stem

PhaseSources = Sequence[Sequence[int]]
"""The sources of each node, then of the output. Source 0 is the phase's input."""


class Phase(nn.Module):
    """Nodes of 3x3 convolution, BatchNorm and ReLU. Several sources meet in a 1x1 convolution."""

    def __init__(self, wiring: PhaseSources, entry: nn.Module, width: int) -> None:
        super().__init__()
        self.wiring = wiring
        self.entry = entry
        self.nodes = nn.ModuleList()
        for node, sources in enumerate(wiring, start=1):
            layers = nn.Sequential()
            if len(sources) > 1:
                layers.append(nn.Conv2d(len(sources) * width, width, 1, bias=False))
            layers.extend(
                conv_bn(width, width, 3) if node < len(wiring) else [nn.BatchNorm2d(width)]
            )
            self.nodes.append(layers.append(nn.ReLU()))

    def forward(self, x: Tensor) -> Tensor:
        maps: list[Tensor] = [self.entry(x)]
        for node, sources in zip(self.nodes, self.wiring, strict=True):
            read = [maps[source] for source in sources]
            maps.append(node(torch.cat(read, dim=1) if len(read) > 1 else read[0]))
        return maps[-1]


def network(
    phases: Sequence[PhaseSources], blueprint: Blueprint, increment: int | None, padding: int
) -> SequentialNetwork:
    """The network whose phases have these wirings. Each adds `increment` channels, or doubles."""
    width = blueprint.channels
    first = (
        stem(blueprint)
        if blueprint.imagenet_stem
        else nn.Conv2d(blueprint.shape[0], width, 3, padding=padding, bias=False)
    )
    stages = [Phase(phases[0], nn.Identity(), width)]
    for wiring in phases[1:]:
        entry = nn.Sequential(nn.MaxPool2d(2, ceil_mode=True))
        added = width if increment is None else increment
        if added:
            entry.append(nn.Conv2d(width, width + added, 1, bias=False))
        width += added
        stages.append(Phase(wiring, entry, width))
    return SequentialNetwork(first, stages, nn.Identity(), width, blueprint.classes)

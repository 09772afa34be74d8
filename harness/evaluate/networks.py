"""Making the networks that proxies ask for."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from harness.contracts import Blueprint, Builder, Data, Proxy, Space


def placed(network: nn.Module, device: torch.device) -> nn.Module:
    """The network on the device, with its 2-D convolutions in channels-last memory."""
    for parameter in network.to(device).parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    return network


def builder(space: Space[Any], architecture: str, proxy: Proxy, data: Data) -> Builder:
    """Builds the architecture at the proxy's size, or else at the space's full size."""
    genome = space.parse(architecture)
    layers, channels = proxy.layers or space.layers, proxy.channels or space.channels
    blueprint = Blueprint(data.shape, data.classes, layers, channels)
    return lambda **changes: placed(space.build(genome, replace(blueprint, **changes)), data.device)

"""Drawing a network's weights afresh."""

import torch
from torch import nn

from proxies.anatomy import BatchNorm, Weighted


@torch.no_grad()
def initialise(network: nn.Module, init: str) -> nn.Module:
    """Keep the "network"'s own weights, or draw "gaussian" or "kaiming" (fan-in) ones."""
    for module in network.modules() if init != "network" else ():
        if isinstance(module, Weighted):
            deviation = (2 / module.weight[0].numel()) ** 0.5 if init == "kaiming" else 1
            module.weight.copy_(deviation * torch.randn(module.weight.shape))
            if module.bias is not None:
                module.bias.zero_()
        elif isinstance(module, BatchNorm | nn.GroupNorm):
            module.reset_parameters()
    return network

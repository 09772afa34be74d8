"""Faster versions of any network, for feature extraction and for training."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from proxies.fast.network import Accelerated, suits_kernels
from proxies.fast.vectors import LANES

__all__ = ["accelerated", "frozen", "trainable", "warm_up"]

PIXELS_AT_ONCE = 64 * 32 * 32
"""Fewer would spend the time in Python, and more would push feature maps out of the cache."""


def frozen(network: nn.Module, example: Tensor) -> Callable[[Tensor], Tensor]:
    """The outputs of a network in eval mode, for batches of images like `example`."""
    if not example.is_cpu:
        return torch.no_grad()(trainable(network))
    model = Accelerated(network, fold=True) if suits_kernels(network) else trainable(network)
    piece = LANES * max(1, PIXELS_AT_ONCE // (LANES * example.shape[2] * example.shape[3]))

    @torch.no_grad()
    def outputs(images: Tensor) -> Tensor:
        count = len(images)
        # Whole vectors only, so that an image's outputs do not depend on the batch it came in.
        if spare := -count % LANES:
            images = torch.cat([images, images.new_zeros(spare, *images.shape[1:])])
        return torch.cat([model(part).contiguous() for part in images.split(piece)])[:count]

    return outputs


def accelerated(network: nn.Module) -> nn.Module:
    """The network on the compiled kernels if they suit it, and otherwise untouched."""
    return Accelerated(network) if suits_kernels(network) else network


def trainable(network: nn.Module) -> nn.Module:
    """A module that shares the network's parameters and buffers, and computes the same."""
    if suits_kernels(network):
        return Accelerated(network)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    return network


def warm_up(device: torch.device) -> None:
    """Compile the kernels, or load them from Numba's cache, and start torch's own."""
    with torch.random.fork_rng(devices=[]):
        network = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(2, 2, 3),
            nn.Conv2d(2, 2, 1),
            nn.Conv2d(2, 2, 1, groups=2),
            nn.BatchNorm2d(2),
            nn.AvgPool2d(1),
            nn.MaxPool2d(2),
        )
    with torch.enable_grad():
        trainable(network.to(device))(torch.ones(LANES, 2, 4, 4, device=device)).sum().backward()

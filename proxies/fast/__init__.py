"""Faster versions of any network, for feature extraction and for training."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

__all__ = ["frozen", "trainable", "warm_up"]


def frozen(network: nn.Module, example: Tensor) -> Callable[[Tensor], Tensor]:
    """The outputs of a network in eval mode, without gradients."""
    return torch.no_grad()(trainable(network))


def trainable(network: nn.Module) -> nn.Module:
    """A module that shares the network's parameters and buffers, and computes the same."""
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def warm_up(device: torch.device) -> None:
    """Import and compile what the fast paths need."""

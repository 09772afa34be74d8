"""Faster versions of a network, for feature extraction and for training.

While `harness.contracts.cpu_kernels` is False, they all compute with plain torch.
"""

import torch
from torch import nn

from proxies.fast.inference import frozen
from proxies.fast.network import (
    Accelerated,
    accelerated,
    accelerated_if_narrow,
    quicken_pooling,
    trainable,
    try_channels_last,
    watching,
)
from proxies.fast.replay import ReplayedStep, suits_replay
from proxies.fast.vectors import LANES

__all__ = [
    "Accelerated",
    "ReplayedStep",
    "accelerated",
    "accelerated_if_narrow",
    "frozen",
    "quicken_pooling",
    "suits_replay",
    "trainable",
    "try_channels_last",
    "warm_up",
    "watching",
]


def warm_up(device: torch.device) -> None:
    """Start torch's kernels. If ours are on, compile them or load them from Numba's cache."""
    with torch.random.fork_rng(devices=[]):
        network = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(2, 2, 3),
            nn.Conv2d(2, 2, 1, groups=2),
            nn.Conv2d(2, 2, 1, bias=False),
            nn.BatchNorm2d(2),
            nn.AvgPool2d(1),
            nn.MaxPool2d(2),
        )
    images = torch.ones(LANES, 2, 4, 4, device=device)
    with torch.enable_grad():
        accelerated(network.to(device), images)(images).sum().backward()

"""The size baselines, which every other proxy has to beat."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness.contracts import Builder, Data, Proxy, Score

if TYPE_CHECKING:
    import torch


class Params(Proxy):
    """The number of parameters."""

    counts_size = True

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        return Score(sum(parameter.numel() for parameter in build().parameters()))

    def effort(self, train_images: int) -> float:
        return 1


class Flops(Proxy):
    """Multiply-adds of convolutions and matrix products for one input."""

    revision = 2
    counts_size = True

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.shared.anatomy import count_macs

        return Score(count_macs(build(), data.train.images(slice(1))), images=1)

    def effort(self, train_images: int) -> float:
        return 2

    def warm_up(self, device: torch.device) -> None:
        import torch

        from proxies.shared.anatomy import count_macs

        count_macs(torch.nn.Linear(1, 1), torch.zeros(1, 1))

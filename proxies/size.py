"""The size baselines, which every other proxy has to beat."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness.contracts import Builder, Data, Proxy, Score, sharing

if TYPE_CHECKING:
    import torch


def _network(build: Builder) -> torch.nn.Module:
    """Counting changes no built-in network, so one serves both baselines."""
    from proxies.shortcuts import is_built_in

    network: torch.nn.Module = sharing.get()("counted", build, is_built_in)
    return network


class Params(Proxy):
    """The number of parameters."""

    counts_size = True
    shares_weights = True

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        network = _network(build)
        total = sum(parameter.numel() for parameter in network.parameters())
        if data.vocabulary is None:
            return Score(total)
        # A tied table is one parameter, and so is left out once.
        tables = {each for layer in _tables(network, data) for each in layer.parameters()}
        return Score(total, extras={"non_embedding": total - sum(each.numel() for each in tables)})

    def effort(self, train_images: int) -> float:
        return 1


def _tables(network: torch.nn.Module, data: Data) -> list[torch.nn.Module]:
    """The embeddings, and a head with an output for each token that one of them holds."""
    from torch import nn

    layers = list(network.modules())
    tables = [each for each in layers if isinstance(each, nn.Embedding | nn.EmbeddingBag)]
    rows = {each.num_embeddings for each in tables if each.num_embeddings >= (data.vocabulary or 0)}
    last = [each for each in layers if isinstance(each, nn.Linear | nn.Conv1d)][-1:]
    heads = [each for each in last if data.kind == "positions" and len(each.weight) in rows]
    return [*tables, *heads]


class Flops(Proxy):
    """Multiply-adds of convolutions and matrix products for one input."""

    revision = 2
    counts_size = True
    shares_weights = True

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.shared.anatomy import count_macs

        return Score(count_macs(_network(build), data.train.images(slice(1))), images=1)

    def effort(self, train_images: int) -> float:
        return 2

    def warm_up(self, device: torch.device) -> None:
        import torch

        from proxies.shared.anatomy import count_macs

        count_macs(torch.nn.Linear(1, 1), torch.zeros(1, 1))

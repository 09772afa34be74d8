"""A training step that is replayed, on the CPU or as a CUDA graph, trains as plain torch does."""

import random
from copy import deepcopy
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch import nn

from harness import Blueprint, registry
from harness.evaluate.workers.evaluator import using_kernels
from harness.evaluate.workers.torch_faults import lay_out
from proxies import fast
from proxies.reference import Reference
from proxies.shared.cuda import EAGER_STEPS, GraphedStep
from proxies.shared.training import Trainer
from proxies.shortcuts import has_static_graph

pytestmark = pytest.mark.usefixtures("no_gc")
SHAPE = (3, 12, 12)


def network_of(name, seed=0, channels=4, **fields):
    space = registry.spaces().load(name)()
    torch.manual_seed(seed)
    genome = space.sample(np.random.default_rng(seed))
    network = space.build(genome, Blueprint(SHAPE, 4, 3, channels, **fields))
    lay_out(network, torch.device("cpu"))  # as a worker does, which avoids a crash in torch
    return network


def random_batches(size, count=3):
    return [(torch.randn(size, *SHAPE), torch.randint(4, (size,))) for _ in range(count)]


def trained(network, recipe, batches, replayed):
    """The loss, and how far each parameter and buffer moved."""
    network, before = deepcopy(network), network.state_dict()
    trainer = Trainer(network, recipe, 2, replayed=replayed)
    torch.manual_seed(0)
    loss = trainer.run_epoch(0, batches[:2], 2)
    trainer.predict(batches[0][0])  # a checkpoint between epochs must change nothing
    loss += trainer.run_epoch(1, batches[2:], 1)
    moves = {name: after - before[name] for name, after in network.state_dict().items()}
    return loss, moves


def assert_same_training(ours, theirs):
    assert ours[0] == pytest.approx(theirs[0], rel=1e-4)
    for kind in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
        got, expected = (
            torch.cat([move.flatten().float() for name, move in moves.items() if kind in name])
            for _, moves in (ours, theirs)
        )
        assert (got - expected).norm() < 0.02 * expected.norm(), kind


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        *(("nasnet", 32), ("nasnet", 4), ("darts", 20), ("macro", 32)),
        *(("nb201", 20), ("nb201", 4), ("nbmacro", 20), ("nb101", 32)),
    ],
)
def test_a_replay_trains_as_plain_torch_does(name, batch):
    network, batches = network_of(name, seed=batch), random_batches(batch)
    recipe = Reference(rate=0.01, weight_decay=0, label_smoothing=0.1)
    assert fast.suits_replay(network, batch * 144)
    with using_kernels(False):
        plain = trained(network, recipe, batches, replayed=False)
    assert_same_training(trained(network, recipe, batches, replayed=True), plain)


def test_a_replay_draws_new_paths_at_the_rate_of_the_epoch():
    network = network_of("nasnet", auxiliary=True, drop_path=True)
    recipe = Reference(rate=0.01, weight_decay=0, drop_path=0.8, auxiliary=0.4)
    batches = random_batches(16)
    assert_same_training(*(trained(network, recipe, batches, each) for each in (True, False)))


def test_only_small_networks_that_declare_a_static_graph_are_replayed():
    assert not fast.suits_replay(nn.Sequential(nn.Conv2d(3, 3, 3, groups=3)), 144)
    assert not fast.suits_replay(network_of("nasnet"), 96 * 32 * 32)
    assert not fast.suits_replay(network_of("macro", channels=16), 144)
    with using_kernels(False):
        assert not fast.suits_replay(network_of("nasnet"), 144)


def test_a_network_that_branches_on_its_data_is_refused():
    network = network_of("macro")
    network.head.register_forward_hook(lambda _, __, logits: logits if logits.sum() else -logits)
    with pytest.raises(RuntimeError, match="static_graph"):
        trained(network, Reference(), random_batches(16), replayed=True)


class LayerDrop(nn.Linear):
    def forward(self, x):
        return super().forward(x) if random.random() < 0.5 else x + self.bias


def test_a_built_in_networks_declaration_does_not_cover_a_users_layer():
    network = network_of("nasnet")
    assert has_static_graph(network)
    network.head = nn.Sequential(network.head, LayerDrop(4, 4))
    assert not has_static_graph(network)
    assert not fast.suits_replay(network, 144)


@pytest.mark.parametrize("declares", [True, False])
def test_only_a_network_that_declares_a_static_graph_is_captured(declares, monkeypatch):
    class OnGPU(nn.Parameter):
        device = torch.device("cuda")

    monkeypatch.setattr(torch, "cuda", MagicMock())
    network = nn.Linear(4, 4, bias=False)
    network.weight = OnGPU(network.weight.data)
    if declares:
        network.static_graph = True
    assert isinstance(Trainer(network, Reference(), 1).gradients, GraphedStep) == declares


@pytest.mark.parametrize(
    "draw",
    [None, random.random, np.random.rand, lambda: torch.rand(())],
)
def test_a_step_that_draws_on_the_host_is_never_captured(draw, monkeypatch):
    monkeypatch.setattr(torch, "cuda", cuda := MagicMock())
    monkeypatch.setattr("gc.collect", cuda.collect_garbage)
    step, count = MagicMock(side_effect=lambda *_: draw and draw()), EAGER_STEPS + 3
    graphed = GraphedStep(step)
    for _ in range(count):
        graphed(torch.ones(1), torch.ones(1))
    capture = [name for name, *_ in cuda.mock_calls if name in ("collect_garbage", "graph")]
    assert capture == ([] if draw else ["collect_garbage", "graph"])
    assert step.call_count == (count if draw else EAGER_STEPS + 1)

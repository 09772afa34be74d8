"""What every built-in space must do."""

from graphlib import TopologicalSorter

import numpy as np
import pytest
import torch
from torch import nn

from harness.contracts import Blueprint, InputError
from spaces.darts import DARTS
from spaces.deepneat import DeepNEAT
from spaces.macro import Macro
from spaces.mnasnet import MnasNet
from spaces.nasnet import NASNet
from spaces.nb101 import NB101
from spaces.nb201 import NB201
from spaces.nbmacro import NBMacro

SPACES = [NASNet(), Macro(), DeepNEAT(), DARTS(), NB201(), NBMacro(), NB101(), MnasNet()]
SMALL = Blueprint((3, 12, 12), classes=7, layers=3, channels=4)
pytestmark = pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)


@pytest.fixture
def rng():
    torch.manual_seed(0)
    return np.random.default_rng(0)


def parameters(network):
    return sum(weight.numel() for weight in network.parameters())


def test_the_text_names_the_same_network(space, rng):
    for _ in range(3):
        genome = space.sample(rng)
        again = space.build(space.parse(space.format(genome)), SMALL)
        assert parameters(again) == parameters(space.build(genome, SMALL))


def test_bad_text_is_an_input_error(space, rng):
    good = space.format(space.sample(rng))
    for text in ["", " ", "resnet", "²", "\0", good[:-2], good + " 9", "0" * 100_000]:
        with pytest.raises(InputError):
            space.parse(text)


@pytest.mark.parametrize(
    "blueprint",
    [
        Blueprint((1, 8, 8), 2, layers=1, channels=1),
        Blueprint((3, 9, 13), 5, layers=2, channels=3),
        Blueprint((4, 15, 15), 5, layers=8, channels=5, drop_path=True),
        Blueprint((1, 8, 8), 3, layers=3, channels=1, imagenet_stem=True),
        Blueprint((3, 67, 50), 3, layers=5, channels=6, imagenet_stem=True),
    ],
    ids=str,
)
def test_any_blueprint_trains(space, blueprint, rng):
    for _ in range(2):
        network = space.build(space.sample(rng), blueprint)
        logits = network(torch.randn(3, *blueprint.shape))
        assert logits.shape == (3, blueprint.classes)
        logits.square().sum().backward()
        assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_the_imagenet_stem_shrinks_eightfold(space, rng):
    if isinstance(space, MnasNet):
        pytest.skip("it is an ImageNet network already, and keeps its own stem")
    blueprint = Blueprint((3, 64, 64), 3, layers=3, channels=4, imagenet_stem=True)
    network, seen = space.build(space.sample(rng), blueprint), []
    network.blocks()[0].register_forward_hook(lambda _, inputs, __: seen.extend(inputs))
    network(torch.randn(2, 3, 64, 64))
    assert min(x.shape[2:] for x in seen if x is not None) == (8, 8)


def test_networks_expose_features_head_and_blocks(space, rng):
    network, images, ran = (
        space.build(space.sample(rng), SMALL).eval(),
        torch.randn(2, 3, 12, 12),
        [],
    )
    for block in network.blocks():
        block.register_forward_hook(lambda block, _, output: ran.append((block, output.dim())))
    features = network.features(images)
    assert ran == [(block, 4) for block in network.blocks()]
    assert torch.equal(network.head(features.mean((2, 3))), network(images))
    assert [m for m in network.modules() if isinstance(m, nn.Linear)][-1] is network.head


def test_networks_trace_and_call_each_relu_once(space, rng):
    network, images = space.build(space.sample(rng), SMALL).eval(), torch.randn(2, 3, 12, 12)
    traced = torch.fx.symbolic_trace(network)
    assert torch.equal(traced(images), network(images))
    calls = [node.target for node in traced.graph.nodes if node.op == "call_module"]
    relus = {name: m for name, m in network.named_modules() if isinstance(m, nn.ReLU)}
    assert relus
    assert all(calls.count(name) == 1 and not relu.inplace for name, relu in relus.items())


@pytest.mark.slow
def test_children_are_valid_and_a_sample_of_them_runs(space, rng):
    population, seen = [space.sample(rng) for _ in range(15)], set()
    for step in range(300):
        first, second = rng.choice(len(population), size=2, replace=False)
        child = space.mutate(space.crossover(population[first], population[second], rng), rng)
        population[first] = child
        text = space.format(child)
        assert space.format(space.parse(text)) == text
        seen.add(text)
        if step % 25 == 0:
            with torch.no_grad():
                assert space.build(child, SMALL)(torch.randn(2, 3, 12, 12)).isfinite().all()
    assert len(seen) > 150


def test_diagrams_are_acyclic(space, rng):
    for _ in range(20):
        graphs = space.diagram(space.sample(rng))
        assert graphs
        for edges in graphs.values():
            sorter = TopologicalSorter()
            for source, target, _ in edges:
                sorter.add(target, source)
            assert len(list(sorter.static_order())) >= 2

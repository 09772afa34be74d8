"""The shortcuts for built-in networks give what plain torch gives."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness import Proxy, registry
from harness.contracts import Blueprint, layer_copies
from harness.evaluate.workers.evaluator import using_kernels
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import builder
from harness.support.context import holding
from proxies import fast
from proxies.shared.anatomy import count_macs, describe
from proxies.zero_cost import SNIP, GraSP, Zen
from proxies.zero_cost.gradients import grasp
from proxies.zero_cost.probing import STACK_VALUES, prepare, stacks
from spaces.nasnet import NASNet
from spaces.nb201 import NB201

SPACES = ["nasnet", "darts", "macro", "deepneat", "nb101", "nb201", "nbmacro", "mnasnet"]
BLUEPRINT = Blueprint((3, 9, 12), 4, 5, 6)


def built(name, copies, seed=0):
    space = registry.spaces().load(name)()
    torch.manual_seed(seed)
    with holding(layer_copies, copies):
        return space.build(space.sample(np.random.default_rng(1)), BLUEPRINT)


@pytest.mark.parametrize("name", SPACES)
def test_a_network_of_copies_is_the_one_that_torch_builds(name):
    earlier = built(name, "drawn", seed=1).eval()
    for tensor in earlier.state_dict().values():
        tensor.fill_(7)
    for layer in earlier.modules():
        layer.register_forward_hook(print)
    ours, draw = built(name, "drawn"), torch.rand(())
    plain = built(name, "never")
    assert torch.rand(()) == draw
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=0)

    def settings(layer):
        held = ("_parameters", "_buffers", "_modules")
        return type(layer), {k: list(v) if k in held else v for k, v in vars(layer).items()}

    assert list(map(settings, ours.modules())) == list(map(settings, plain.modules()))


@pytest.mark.parametrize("name", SPACES)
def test_counting_without_computing_matches_a_trace(name):
    image = torch.ones(1, *BLUEPRINT.shape)
    built(name, "zeros")
    assert count_macs(built(name, "zeros"), image) == describe(built(name, "never"), image).macs


def test_skipping_dead_edges_changes_no_cell():
    x, skipped, kind = torch.randn(2, 2, 3, 3), 0, type(built("nb201", "never").blocks()[0])
    for operations in itertools.product(["none", "nor_conv_1x1"], repeat=6):
        cell = kind(operations, 2)
        expected = cell(x)
        with cell.skipping_dead_branches():
            assert torch.equal(cell(x), expected)
            skipped += operations.count("nor_conv_1x1") - len(cell.running)
    assert skipped > 0


def test_a_branch_with_a_bias_is_not_dead(tiny_data):
    space, scores = NB201(layers=5, channels=4), []
    text = "|none~0|+|none~0|nor_conv_1x1~1|+|skip_connect~0|none~1|nor_conv_3x3~2|"
    network = builder(space, text, SNIP(), tiny_data)()
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            nn.init.constant_(parameter, 0.5)
    for kernels in (True, False):
        with using_kernels(kernels):
            scores.append(SNIP().evaluate(lambda: copy.deepcopy(network), tiny_data, 0).value)
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)


@pytest.mark.parametrize("name", registry.proxies().families["zero-cost"])
def test_a_cell_with_dead_edges_and_pooling_scores_as_in_plain_torch(name, tiny_data, no_gc):
    text = "|nor_conv_3x3~0|+|avg_pool_3x3~0|none~1|+|nor_conv_1x1~0|none~1|nor_conv_3x3~2|"
    proxy, scores = registry.proxies().load(name)(layers=5), []
    for kernels in (True, False):
        with using_kernels(kernels):
            build = builder(NB201(), text, proxy, tiny_data)
            scores.append(measure(proxy, build, tiny_data, 0).score)
    assert scores[0] == pytest.approx(scores[1], rel=1e-3)


@pytest.mark.parametrize("space", [NASNet(layers=3), NB201(layers=5)], ids=["kernels", "torch"])
@pytest.mark.parametrize("batch", [16, 21])
def test_grasp_is_its_formula_in_double_precision(space, batch, tiny_data):
    text = space.format(space.sample(np.random.default_rng(4)))
    torch.manual_seed(0)
    network = builder(space, text, GraSP(), tiny_data)()
    images, labels = tiny_data.train.images(slice(batch)), tiny_data.train.labels[:batch]

    exact = copy.deepcopy(network).double()
    weights = [each for each in exact.parameters() if each.dim() > 1]
    loss = nn.functional.cross_entropy(exact(images.double()), labels)
    slopes = torch.autograd.grad(loss, weights, create_graph=True)
    products = torch.autograd.grad(slopes, weights, [each.detach() for each in slopes])
    expected = -sum(
        (w * product).sum().item() for w, product in zip(weights, products, strict=True)
    )

    ours = grasp(prepare(network, images), images, lambda y: nn.functional.cross_entropy(y, labels))
    assert ours == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("padding_counts", [True, False])
def test_the_pooling_kernel_has_torchs_first_two_derivatives(padding_counts):
    plain = nn.AvgPool2d(3, (1, 2), 1, count_include_pad=padding_counts)
    ours, results = copy.deepcopy(plain), []
    fast.quicken_pooling(ours)
    x = torch.randn(3, 16, 5, 7).contiguous(memory_format=torch.channels_last).requires_grad_()
    for pool in (ours, plain):
        (slope,) = torch.autograd.grad(pool(x).pow(3).sum(), x, create_graph=True)
        results.append((pool(x), slope, torch.autograd.grad(slope.square().sum(), x)))
    torch.testing.assert_close(*results)
    assert type(results[0][0].grad_fn) is not type(results[1][0].grad_fn)


class Redrawn(NB201):
    def build(self, genome, blueprint):
        network = super().build(genome, blueprint)
        for weight in network.parameters():
            nn.init.normal_(weight)
        return network


def test_a_users_space_that_redraws_its_weights_gets_the_same_ones_every_time(tiny_data):
    space, weights = Redrawn(layers=5, channels=7), []
    text = space.format(space.sample(np.random.default_rng(0)))
    for may_copy in (bool, lambda: True, lambda: True):
        torch.manual_seed(0)
        weights.append(builder(space, text, SNIP(), tiny_data, may_copy)().state_dict())
    torch.testing.assert_close(weights[1:], weights[:2], rtol=0, atol=0)


@pytest.mark.parametrize("name", ["snip", "grasp", "jacov", "epe_nas", "zico", "az_nas"])
def test_a_score_leaves_a_network_that_a_users_proxy_can_go_on_with(name, tiny_data):
    text = "|nor_conv_3x3~0|+|nor_conv_1x1~0|none~1|+|none~0|none~1|nor_conv_3x3~2|"
    proxy, images = registry.proxies().load(name)(layers=5, init="network"), torch.randn(2, 3, 8, 8)
    used = builder(NB201(channels=4), text, proxy, tiny_data)()
    fresh, results = copy.deepcopy(used), []
    proxy.evaluate(lambda: used, tiny_data, 0)
    for network in (used, fresh):
        slopes = torch.autograd.grad(network.train()(images).sum(), list(network.parameters()))
        results.append((slopes, count_macs(network, images[:1])))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("has_buffers", [True, False])
def test_zen_needs_no_norm_to_track_its_statistics(has_buffers, tiny_data):
    def score(network):
        torch.manual_seed(0)
        return Zen().evaluate(lambda: network, tiny_data, 0).value

    untracked = built("nb201", "never")
    for layer in untracked.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.track_running_stats = False
            if not has_buffers:
                layer.running_mean = layer.running_var = layer.num_batches_tracked = None
    assert score(untracked) == score(built("nb201", "never"))


def test_a_large_matrix_is_stacked_before_the_next_is_made():
    sizes = iter([3, STACK_VALUES, 3, STACK_VALUES])
    stacked = stacks(map(torch.zeros, sizes))
    assert next(stacked).shape == (1, STACK_VALUES)
    assert list(sizes) == [3, STACK_VALUES]
    assert [each.shape for each in stacked] == [(1, 3)]


class Constant(Proxy):
    def evaluate(self, build, data, seed):
        build()
        nn.Conv2d.reset_parameters = lambda layer: nn.init.constant_(layer.weight, 3)
        return float(build().stem[0].weight.detach().mean())


def test_a_proxy_that_changes_how_torch_makes_layers_gets_them_its_way(tmp_path, pool):
    keys = {"architectures": 4, "out": tmp_path / "out", "store": tmp_path / "store"}
    scores = harness.run(proxies=[Constant], spaces="nasnet", **keys).scores
    assert set(scores[~scores.proxy.isin(["params", "flops"])].score) == {3}


@pytest.mark.parametrize("once", [True, False])
def test_a_network_lists_its_modules_as_torch_does(once):
    network = built("nasnet", "never")
    network.again = network.cells[1]
    network.add_module("absent", None)
    theirs = [module for _, module in network.named_modules(remove_duplicate=once)]
    assert list(network.modules(remove_duplicate=once)) == theirs

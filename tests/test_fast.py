import copy
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from harness.contracts import Blueprint
from proxies import fast
from proxies.fast.hvp import batch_norm_hvp
from proxies.fast.inference import traced
from proxies.fast.network import Accelerated, using_forwards
from spaces.nasnet import NASNet


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def nasnet(seed, **changes):
    space = NASNet()
    blueprint = Blueprint((3, 9, 12), 10, 3, 5, **changes)
    return space.build(space.sample(np.random.default_rng(seed)), blueprint)


def assert_near(ours, plain, tolerance=1e-4):
    assert ours.shape == plain.shape
    assert (ours - plain).double().norm() <= tolerance * plain.double().norm() + 1e-5


def assert_trains_alike(network, images, tolerance=1e-4, is_fixed=True):
    results = []
    for model in (Accelerated(copy.deepcopy(network), is_fixed), network):
        torch.manual_seed(1)
        x = images.clone().requires_grad_()
        outputs = model(x)
        y = torch.cat(outputs) if isinstance(outputs, tuple) else outputs
        (y * torch.randn(y.shape)).sum().backward()
        gradients = torch.cat([each.grad.flatten() for each in (x, *model.parameters())])
        results.append([y, gradients, *model.buffers()])
    for ours, plain in zip(*results, strict=True):
        assert_near(ours, plain, tolerance)


LAYERS = {
    "dense": lambda: [nn.ReLU(), nn.Conv2d(3, 5, (3, 2), (2, 1), (1, 0), (1, 2))],
    "pointwise": lambda: [
        nn.Conv2d(3, 7, 1, bias=False),
        nn.ReLU(),
        nn.Conv2d(7, 2, 1, bias=False),
    ],
    "depthwise": lambda: [nn.ReLU(), nn.Conv2d(3, 3, 5, 2, 4, 2, groups=3)],
    "uneven strips": lambda: [nn.Conv2d(3, 3, (2, 3), (1, 3), (0, 2), groups=3)],
    "padding wider than the map": lambda: [nn.Conv2d(3, 3, 3, 1, 9, groups=3)],
    "not covered": lambda: [nn.Conv2d(3, 6, 3, groups=3), nn.Conv2d(6, 2, 3, padding="same")],
    "norm": lambda: [nn.BatchNorm2d(3), nn.Tanh(), nn.BatchNorm2d(3, momentum=None, affine=False)],
    "untracked norm": lambda: [nn.BatchNorm2d(3, track_running_stats=False)],
    "tied maxima": lambda: [nn.MaxPool2d(3, 1, 1), nn.MaxPool2d(3, 2, 1), nn.ReLU(inplace=True)],
    "average": lambda: [nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.AvgPool2d(3, 1, 1)],
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("batch", [3, 21, 32])
@pytest.mark.parametrize("training", [True, False])
def test_layers_match_torch(name, batch, training):
    network = nn.Sequential(*LAYERS[name]()).train(training)
    assert_trains_alike(network, torch.randn(batch, 3, 7, 6) + 0.5, is_fixed=batch != 21)


def test_random_depthwise_windows_match_torch():
    rng = np.random.default_rng(0)
    for _ in range(200):
        kernel, stride, padding, dilation = map(tuple, rng.integers(1, 4, (4, 2)).tolist())
        padding = padding[0] - 1, 2 * padding[1] - 2
        layer = nn.Conv2d(2, 2, kernel, stride, padding, dilation, groups=2)
        images = torch.randn(16, 2, *rng.integers(7, 19, 2).tolist())
        assert_near(Accelerated(layer)(images), layer(images))


@pytest.mark.parametrize("seed", range(3))
def test_cells_train_alike_with_drop_path_and_an_auxiliary_head(seed):
    network = nasnet(seed, auxiliary=True, drop_path=True)
    network.drop_path_rate.fill_(0.3)
    # Rounding flips a few ReLUs, which moves a deep network's gradients more than its outputs.
    assert_trains_alike(network, torch.randn(16, 3, 9, 12), tolerance=1e-2)


@pytest.mark.parametrize(
    "make",
    [lambda: nasnet(0), torchvision.models.resnet18, torchvision.models.shufflenet_v2_x0_5],
)
def test_frozen_outputs_match(make):
    network, images = make(), torch.randn(19, 3, 9, 12)
    with torch.no_grad():
        network(images)
        assert_near(fast.frozen(network.eval(), images)(images), network(images))


class Written(nn.Module):
    """A few layers, joined by any function."""

    def __init__(self, function):
        super().__init__()
        self.function, self.gain = function, nn.Parameter(torch.randn(1, 3, 1, 1))
        self.conv, self.norm, self.relu = nn.Conv2d(3, 3, 3, 1, 1), nn.BatchNorm2d(3), nn.ReLU()
        nn.init.normal_(self.norm.running_mean)

    def forward(self, x):
        return self.function(self, x)


def pad(x, *margins, **options):
    return nn.functional.pad(x, margins, **options)


def change_a_view(m, x):
    y = m.conv(x)
    y[:, :1].mul_(2)
    return y


TRACEABLE = {
    "a convolution read twice": lambda m, x: m.norm(y := m.conv(x)) + y,
    "a ReLU read twice": lambda m, x: m.conv(y := m.relu(x)) + y + x,
    "a layer used twice": lambda m, x: m.norm(m.norm(m.conv(m.norm(m.conv(x))))),
    "a sum with itself": lambda m, x: (y := m.conv(x)) + y,
    "sums that broadcast": lambda m, x: m.conv(x.mean((2, 3), keepdim=True) + x + m.gain + 1),
    "uneven padding": lambda m, x: m.conv(pad(m.relu(x), -1, 2, 3, 0)),
    "other padding": lambda m, x: m.conv(pad(m.conv(pad(x, 1, 1, value=2.0)), 0, 0, 0, 0, 1, -1)),
    "joined maps": lambda m, x: torch.cat([torch.cat([x, m.conv(x)], 1)] * 2, dim=2),
    "a view": lambda m, x: m.conv(x).view(x.size(0), -1),
}
UNTRACEABLE = {
    "a branch on the data": lambda m, x: m.conv(x) if x.dim() == 4 else x,
    "a change through a view": change_a_view,
    "several results": lambda m, x: m.conv(x).chunk(3, 1)[0],
}


@pytest.mark.parametrize("name", TRACEABLE | UNTRACEABLE)
def test_a_frozen_network_is_traced_or_runs_as_written(name):
    network, images = Written((TRACEABLE | UNTRACEABLE)[name]).eval(), torch.randn(300, 3, 9, 7)
    assert (traced(network, images[:2]) is not None) == (name in TRACEABLE)
    assert_near(fast.frozen(network, images[:2])(images), network(images))


@pytest.mark.parametrize("seed", range(5))
def test_cells_are_traced(seed):
    assert traced(nasnet(seed).eval(), torch.randn(2, 3, 9, 12)) is not None


def test_random_dense_windows_match_torch():
    rng = np.random.default_rng(0)
    for _ in range(100):
        kernel, stride, padding, dilation = map(tuple, rng.integers(1, 4, (4, 2)).tolist())
        inputs, outputs, *size = rng.integers((1, 1, 7, 7), 13).tolist()
        layer = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation)
        assert_trains_alike(layer, torch.randn(16 * rng.integers(1, 6), inputs, *size))


@pytest.mark.parametrize("affine", [True, False])
def test_short_second_derivatives_match_torch(affine):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, affine=affine), nn.Tanh(), nn.Conv2d(4, 2, 1)
    plain = nn.Sequential(*layers).double()
    for parameter in plain[1].parameters():
        nn.init.normal_(parameter)
    ours = copy.deepcopy(plain)
    images = torch.randn(5, 3, 6, 7).double().contiguous(memory_format=torch.channels_last)
    products = []
    with using_forwards({ours[1]: partial(batch_norm_hvp, ours[1])}):
        for network in (ours, plain):
            weights = network[0].weight, network[3].weight
            slopes = torch.autograd.grad(network(images).square().sum(), weights, create_graph=True)
            products.append(torch.autograd.grad(sum(g.square().sum() for g in slopes), weights))
    torch.testing.assert_close(*products)
    assert ours[1].num_batches_tracked == 0, "torch's own BatchNorm ran"


def test_features_do_not_depend_on_the_batch():
    network, images = nasnet(1).eval(), torch.randn(400, 3, 9, 12)
    network.head = nn.Identity()
    features = fast.frozen(network, images)
    torch.testing.assert_close(features(images)[5:8], features(images[5:8]))


def test_the_network_is_shared_and_stays_plain():
    network = nn.Sequential(nn.Conv2d(3, 3, 3, groups=3), nn.BatchNorm2d(3), nn.Dropout(0.7))
    model, images = Accelerated(network), torch.randn(16, 3, 5, 5)
    model(images).square().sum().backward()
    assert network[0].weight.grad is not None
    assert network[1].num_batches_tracked == 1
    assert not any("forward" in vars(layer) for layer in network.modules())
    assert_near(model.eval()(images), network(images))


def test_hooks_still_run():
    network, seen = nn.Sequential(nn.ReLU(), nn.Conv2d(3, 4, 1)), []
    for layer in network:
        layer.register_forward_hook(lambda module, *_: seen.append(module))
    Accelerated(network)(torch.randn(16, 3, 2, 2))
    assert seen == list(network)


def test_nan_reaches_the_output():
    network = nn.Sequential(nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(1, 1, 1))
    images = torch.randn(16, 1, 2, 2)
    images[3, 0, 0, 1] = torch.nan
    assert Accelerated(network)(images).isnan().flatten().nonzero().tolist() == [[3]]


def test_wrong_channels_are_refused():
    with pytest.raises(RuntimeError, match="4 input channels"):
        Accelerated(nn.Conv2d(4, 4, 1))(torch.randn(16, 3, 2, 2))


def separable(groups):
    body = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=groups)
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout())


def test_an_ordinary_network_of_a_users_passes_the_check_and_is_left_as_it_was():
    depthwise, dense, images = separable(8), separable(1), torch.randn(4, 3, 9, 9)
    generator = torch.get_rng_state()
    assert fast.trainable(depthwise) is depthwise, "it was taken on trust"
    assert isinstance(fast.trainable(depthwise, images), Accelerated)
    fast.try_channels_last(dense, images)
    assert dense[3].weight.is_contiguous(memory_format=torch.channels_last)
    assert depthwise[1].num_batches_tracked == dense[1].num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), generator)


def test_a_branch_that_starts_at_zero_is_checked_too():
    def hidden_write(m, x):
        y = m.conv(x)
        y.flatten(0, 1)[:, 0] = 0
        return x + m.gain * m.relu(y)

    network = nn.Sequential(nn.Conv2d(3, 3, 1, groups=3), Written(hidden_write))
    nn.init.zeros_(network[1].gain)
    with torch.no_grad():
        assert fast.trainable(network, torch.randn(16, 3, 5, 5)) is network

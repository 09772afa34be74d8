import math

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torchvision import models

from benchmarks import validate_zero_cost
from harness.contracts import Blueprint, Data, Split, Unsupported
from proxies import zero_cost as zc
from proxies.zero_cost import activations, az_nas, zen
from proxies.zero_cost.probing import prepare
from spaces.deepneat import DeepNEAT
from spaces.macro import Macro
from spaces.nasnet import NASNet
from spaces.nb201 import NB201, NOTATION
from spaces.nbmacro import NBMacro

ALL = [
    *(zc.SynFlow, zc.NWOT, zc.SNIP, zc.GraSP, zc.Fisher, zc.JacobCov, zc.GradNorm, zc.L2Norm),
    *(zc.Plain, zc.EPENAS, zc.Zen, zc.ZiCo, zc.MeCo, zc.SWAP, zc.AZNAS, zc.NEAR),
]
SHAPE = (3, 12, 12)


def evaluate(proxy, build, data, seed=0):
    torch.manual_seed(seed)
    return proxy.evaluate(build, data, seed)


def score(proxy, build, data, seed=0):
    return evaluate(proxy, build, data, seed).value


def small(dropout=0.0, inplace=False, classes=4):
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace),
        nn.Dropout(dropout),
        nn.Conv2d(4, 6, 3, stride=2, padding=1),
        nn.ReLU(inplace),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6, classes),
    )


def twin(data, count, **options):
    """The network that `score` builds from `small`, its weights, and the batch, as doubles."""
    torch.manual_seed(0)
    network = small(**options).double()
    weights = [network[i].weight for i in (0, 4, 8)]
    return network, weights, data.train.images(slice(count)).double(), data.train.labels[:count]


def cell(*operations):
    space = NB201()
    genome = space.parse(NOTATION.format(*operations))
    return lambda: space.build(genome, Blueprint(SHAPE, 4, layers=5, channels=4))


def filled(network, value):
    for parameter in network.parameters():
        nn.init.constant_(parameter, value)
    return network


@pytest.mark.parametrize("kind", ALL)
def test_mode_dropout_and_inplace_do_not_matter_but_the_seed_does(kind, tiny_data):
    proxy = kind(**kind.paper)
    proxy.warm_up(tiny_data.device)
    expected = evaluate(proxy, small, tiny_data)
    assert math.isfinite(expected.value) and proxy.effort(128) > 0
    assert evaluate(proxy, lambda: small(0.7, True).train(), tiny_data) == expected
    assert evaluate(proxy, lambda: small(0.7, True).eval(), tiny_data) == expected
    assert score(proxy, small, tiny_data, seed=1) != expected.value


def sampled(space):
    genome = space.sample(np.random.default_rng(0))
    return lambda: space.build(genome, Blueprint(SHAPE, 4, layers=3, channels=4))


def narrow_resnet():
    network = models.resnet18()
    network.layer3 = network.layer4 = nn.Identity()
    network.fc = nn.Linear(128, 4)
    return network


@pytest.mark.parametrize(
    "build",
    [
        cell(*["none"] * 6),
        cell("nor_conv_3x3", "nor_conv_1x1", "none", "skip_connect", "none", "none"),
        narrow_resnet,
    ],
    ids=["disconnected", "dead-branches", "torchvision"],
)
@pytest.mark.slow
def test_every_proxy_is_finite_on_unusual_networks(build, tiny_data):
    data = Data(tiny_data.train.first(8), tiny_data.valid, 4, False)
    for kind in ALL:
        proxy = kind(noise_side=32) if kind is zc.MeCo else kind()
        result = evaluate(proxy, build, data)
        assert np.isfinite([result.value, *result.extras.values()]).all(), kind


@pytest.mark.parametrize(
    "kind", [zc.SynFlow, zc.NWOT, zc.JacobCov, zc.EPENAS, zc.Zen, zc.ZiCo, zc.MeCo, zc.SWAP]
)
def test_a_disconnected_cell_scores_below_a_working_one(kind, tiny_data):
    cut, working = cell(*["none"] * 6), cell(*["nor_conv_1x1"] * 6)
    assert score(kind(), cut, tiny_data) < score(kind(), working, tiny_data)


def test_a_linear_classifier_is_scored_or_refused_with_a_reason(tiny_data):
    def build():
        return nn.Sequential(nn.Flatten(), nn.Linear(432, 4))

    reasons = {zc.NWOT: "ReLU", zc.SWAP: "ReLU", zc.MeCo: "feature map", zc.AZNAS: "feature map"}
    for kind in ALL:
        if kind in reasons:
            with pytest.raises(Unsupported, match=reasons[kind]):
                score(kind(), build, tiny_data)
        else:
            assert math.isfinite(score(kind(), build, tiny_data))


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("build", [small, cell(*["nor_conv_3x3"] * 6)], ids=["own", "built-in"])
def test_nan_weights_never_give_a_finite_score(kind, build, tiny_data):
    def run():
        return score(kind(init="network"), lambda: filled(build(), math.nan), tiny_data)

    if kind in (zc.NWOT, zc.SWAP):
        with pytest.raises(FloatingPointError):
            run()
    else:
        assert not math.isfinite(run())


def test_too_few_images_are_refused(tiny_data):
    data = Data(tiny_data.train.first(1), tiny_data.valid, 4, False)
    for proxy in (zc.SNIP(), zc.ZiCo()):
        with pytest.raises(Unsupported, match="training images"):
            score(proxy, small, data)


def test_first_order_scores_match_a_plain_backward_pass(tiny_data):
    network, weights, images, labels = twin(tiny_data, 16)
    cross_entropy(network(images), labels).backward()
    expected = {
        zc.L2Norm: sum(w.square().sum().sqrt() for w in weights),
        zc.GradNorm: sum(w.grad.square().sum().sqrt() for w in weights),
        zc.SNIP: sum((w * w.grad).abs().sum() for w in weights),
        zc.Plain: sum((w * w.grad).sum() for w in weights),
    }
    for kind, value in expected.items():
        assert score(kind(), small, tiny_data) == pytest.approx(value.item(), rel=1e-4)


def test_grasp_matches_finite_differences(tiny_data):
    network, weights, images, labels = twin(tiny_data, 16)

    def gradient():
        return torch.autograd.grad(cross_entropy(network(images), labels), weights)

    before, step = gradient(), 1e-7
    for weight, slope in zip(weights, before, strict=True):
        weight.data += step * slope
    parts = zip(weights, before, gradient(), strict=True)
    expected = -sum((w * (after - g) / step).sum().item() for w, g, after in parts)
    assert score(zc.GraSP(), small, tiny_data) == pytest.approx(expected, rel=1e-3)


def test_grasp_refuses_a_layer_without_a_second_derivative(tiny_data):
    class Bag(nn.Module):
        def forward(self, x):
            return x + nn.functional.embedding_bag(torch.tensor([[0, 1]]), x.flatten(1)).mean()

    with pytest.raises(Unsupported, match="embedding_bag"):
        score(zc.GraSP(), lambda: small().insert(1, Bag()), tiny_data)


def test_fisher_matches_gradients_of_channel_masks(tiny_data):
    network, _, x, labels = twin(tiny_data, 16)
    masks = {0: torch.ones(16, 4, 1, 1), 4: torch.ones(16, 6, 1, 1), 8: torch.ones(16, 4)}
    for index, layer in enumerate(network):
        x = layer(x) * masks[index].requires_grad_() if index in masks else layer(x)
    cross_entropy(x, labels).backward()
    by_layer = np.array([mask.grad.square().sum().item() / 32 for mask in masks.values()])
    assert score(zc.Fisher(per="channel"), small, tiny_data) == pytest.approx(by_layer.sum(), 1e-4)
    assert score(zc.Fisher(), small, tiny_data) == pytest.approx(by_layer @ [27, 36, 6], 1e-4)


def test_zico_matches_its_closed_form_for_two_batches(tiny_data):
    network, weights, images, labels = twin(tiny_data, 32)
    first, second = (
        torch.autograd.grad(cross_entropy(network(images[part]), labels[part]), weights)
        for part in (slice(16), slice(16, 32))
    )
    ratios = [(a.abs() + b.abs()) / (a - b).abs() for a, b in zip(first, second, strict=True)]
    expected = sum(ratio.nansum().log().item() for ratio in ratios)
    assert score(zc.ZiCo(), small, tiny_data) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("classes", [4, 101])
def test_jacobian_scores_match_numpy(classes, tiny_data):
    network, _, images, labels = twin(tiny_data, 16, classes=classes)
    network(images.requires_grad_()).sum().backward()
    rows = images.grad.reshape(16, -1).numpy()
    shifted = np.corrcoef(rows) + 1e-5 * np.eye(16)
    jacov = -np.linalg.slogdet(shifted)[1] - np.trace(np.linalg.inv(shifted))
    sums = np.array([np.log(abs(np.corrcoef(rows[labels == c])) + 1e-5).sum() for c in range(4)])
    epe = abs(sums).sum() if classes == 4 else sum(abs(a - b) for a in sums for b in sums) / 16
    for kind, expected in ((zc.JacobCov, jacov), (zc.EPENAS, epe)):
        found = score(kind(batch=16), lambda: small(classes=classes), tiny_data)
        assert found == pytest.approx(expected, rel=1e-3)


def test_nwot_and_swap_by_hand():
    # The units' patterns over the three images are 110, 110, 010 and 001.
    images = torch.tensor([[1.0, 2, -1, 0], [3, 1, 1, -2], [-1, 0, -1, 5]])
    agreements = np.array([[4, 3, 1], [3, 4, 0], [1, 0, 4]])
    expected = math.log(np.linalg.det(np.eye(3) + agreements))
    assert activations.nwot(prepare(nn.ReLU(), images), images) == pytest.approx(expected)
    assert activations.swap(prepare(nn.ReLU(), images), images) == 3
    assert activations.swap(prepare(nn.ReLU(), images), torch.eye(64)) == 64


def test_a_shared_relu_counts_at_every_call():
    images, relu = torch.tensor([[1.0, -1], [1, 1]]), nn.ReLU()
    expected = math.log(np.linalg.det([[5, 2], [2, 5]]))
    specimen = prepare(nn.Sequential(relu, relu), images)
    assert activations.nwot(specimen, images) == pytest.approx(expected)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.ReLU(), nn.Linear(2, 2, bias=False), nn.BatchNorm1d(2))

    def forward(self, x):
        out = self.body(x)
        out += x
        return out


@pytest.mark.parametrize("depth", [2, pytest.param(1000, marks=pytest.mark.slow)])
def test_synflow_by_hand_even_past_the_largest_double(depth, tiny_data):
    def build():
        blocks = (Residual() for _ in range(depth))
        first = nn.Linear(432, 2, bias=False)
        return filled(nn.Sequential(nn.Flatten(), first, *blocks, nn.Linear(2, 4)), -5)

    # Each block multiplies the flow by 1 + 10, and 10/11 of it passes through the block's weights.
    log_output = math.log(432 * 5 * 2 * 5 * 4) + depth * math.log(11)
    expected = log_output + math.log(2 + depth * 10 / 11)
    assert score(zc.SynFlow(), build, tiny_data) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        *(sampled(space()) for space in (NASNet, DeepNEAT, Macro, NBMacro)),
        cell("nor_conv_3x3", "none", "avg_pool_3x3", "skip_connect", "none", "nor_conv_1x1"),
        narrow_resnet,
    ],
)
def test_rescaling_leaves_synflow_unchanged(build, tiny_data, monkeypatch):
    expected = score(zc.SynFlow(), build, tiny_data)
    monkeypatch.setattr("proxies.zero_cost.synflow.CEILING", 1.5)
    flow = math.exp(score(zc.SynFlow(), build, tiny_data))  # Once rescaled, the 1 is dropped.
    assert flow == pytest.approx(math.expm1(expected), rel=1e-9)


def test_synflow_refuses_to_rescale_through_a_nonlinear_function(tiny_data):
    def build():
        layers = (nn.Linear(2, 2) for _ in range(10))
        return filled(nn.Sequential(nn.Flatten(), nn.Linear(432, 2), *layers, nn.Tanh()), 1e30)

    with pytest.raises(Unsupported, match="tanh"):
        score(zc.SynFlow(), build, tiny_data)


@pytest.mark.parametrize(("momentum", "variance"), [(1, 8), (0.1, 0.81 + 0.09 * 2 + 0.1 * 8)])
def test_zen_by_hand(momentum, variance):
    # The inputs normalise to (-1, 1) and (1, -1), with unbiased variances 2 and 8.
    images, other = torch.tensor([[0.0, 2], [4, 0]]).view(2, 2, 1, 1, 1)
    network = nn.Sequential(nn.BatchNorm2d(1, track_running_stats=False), nn.AdaptiveAvgPool2d(1))
    expected = math.log(2) + math.log(variance) / 2
    found = zen.zen(prepare(network, images), [images], [other], momentum)
    assert found == pytest.approx(expected, abs=1e-4)


def test_meco_by_hand():
    # Two channels that correlate at 0.8 have eigenvalues 1.8 and 0.2.
    image = torch.tensor([[1.0, 2, 3, 4], [1, 3, 2, 4]]).view(1, 2, 2, 2)
    for leaves_only, modules in ((True, 1), (False, 3)):
        specimen = prepare(nn.Sequential(nn.Identity(), nn.ReLU()), image)
        assert activations.meco(specimen, image, leaves_only) == pytest.approx(0.2 * modules)


def test_effective_rank_by_hand():
    expected = math.exp(-(0.75 * math.log(0.75) + 0.25 * math.log(0.25)))
    assert activations.effective_rank(torch.diag(torch.tensor([3.0, -1]))) == pytest.approx(
        expected
    )
    assert activations.effective_rank(torch.ones(5, 5)) == pytest.approx(1, abs=1e-5)
    assert activations.effective_rank(torch.zeros(3, 3)) == 0


def test_near_reads_batches_until_each_layer_has_a_square_sample(tiny_data):
    def build():
        return nn.Sequential(nn.Flatten(), nn.Linear(432, 48), nn.Tanh(), nn.Linear(48, 16))

    torch.manual_seed(0)
    x, expected = tiny_data.train.images(slice(48)).flatten(1), 0
    for layer in build()[1:]:
        x = layer(x).detach()
        shares = np.linalg.svdvals(x[: x.shape[1]].numpy())
        shares /= shares.sum()
        expected += math.exp(-(shares * np.log(shares)).sum())
    result = evaluate(zc.NEAR(), build, tiny_data)
    assert (result.value, result.images) == (pytest.approx(expected, rel=1e-4), 48)
    assert evaluate(zc.NEAR(images=32), build, tiny_data).images == 32


def test_az_nas_measures_a_known_linear_map():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(2, 2, 1, bias=False), nn.Flatten(), nn.Linear(512, 1))
    network[0].weight.data = torch.diag(torch.tensor([2.0, 1])).view(2, 2, 1, 1)
    before, after = math.log(2), -(0.8 * math.log(0.8) + 0.2 * math.log(0.2))
    images = torch.randn(256, 2, 16, 16)
    assert az_nas.measurements(prepare(network, images), [images]) == pytest.approx(
        {
            "expressivity": before + after,
            "progressivity": after - before,
            "trainability": 2 - 2 - 1 / 2,
            "complexity": 4 * 16 * 16 + 512,
        },
        abs=0.01,
    )


def test_az_nas_ranks_copying_cells_as_untrainable(tiny_data):
    copying = cell("none", "none", "none", "skip_connect", "none", "none")
    assert evaluate(zc.AZNAS(), copying, tiny_data).extras["trainability"] < -1e5


def test_az_nas_sums_log_ranks_and_averages_ties():
    names = ("expressivity", "progressivity", "trainability", "complexity")
    extras = [dict(zip(names, row, strict=True)) for row in ([1, 9, -1, 5], [2, 3, 0, 5])]
    expected = np.log([0.5 * 1 * 0.5 * 0.75, 1 * 0.5 * 1 * 0.75])
    assert zc.AZNAS().aggregate(extras) == pytest.approx(expected)


def test_validation_compares_the_same_cells_and_counts_failures(tmp_path, capsys):
    published, scores = tmp_path / "published.csv", tmp_path / "scores.csv"
    cells = list("abcdef")
    columns = {"architecture": cells, "accuracy": range(6), "snip": [1, 3, 2, 4, 0, 0]}
    pd.DataFrame(columns).to_csv(published, index=False)
    rows = {"architecture": cells[:5], "truth": range(5), "score": [4, 3, 2, 1, None]}
    rows |= {"status": ["ok"] * 4 + ["failed"]}
    run = pd.concat(pd.DataFrame(rows).assign(proxy=name) for name in ("snip", "zico"))
    run.assign(space="nb201", seed=0).to_csv(scores, index=False)

    validate_zero_cost.main([str(scores), str(published)])
    snip, zico = (
        [text.split()[0] for text in line.split("|")[1:-1]]
        for line in capsys.readouterr().out.splitlines()[2:]
    )
    assert snip == ["`snip`", "4", "1", "-1.00", "4", "-1.00", "0.80", "-0.80"]
    assert zico == ["`zico`", "4", "1", "-1.00", "0", "–", "–", "–"]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ALL)
def test_cuda_agrees_with_the_cpu(kind, tiny_data, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    split = Split(*(tensor.cuda() for tensor in vars(tiny_data.train).values()))
    found = score(kind(), lambda: small().cuda(), Data(split, split, 4, False))
    assert found == pytest.approx(score(kind(), small, tiny_data), rel=0.01)

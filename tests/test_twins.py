"""A network that is written or started in an unusual way gets the scores of its plain twin."""

import random
from functools import partial
from itertools import chain

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import harness
from harness.adapters.models import fresh_network
from harness.evaluate.workers.evaluator import using_kernels
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import place
from proxies import zero_cost as zc
from proxies.low_fidelity import LowFidelity
from proxies.rwe import RWE
from proxies.size import Flops
from tests.test_anatomy import Calling

pytestmark = pytest.mark.usefixtures("no_gc")

FIT = RWE(images=40, head="fit")
TRAINED = LowFidelity(epochs=1, images=64, valid_images=16, batch=16, score="validation-loss")
UNTRAINED = [zc.SNIP(), zc.ZiCo(), zc.SynFlow(), zc.NWOT(), zc.Zen(), zc.JacobCov(batch=8), FIT]


def outcome(proxy, network, data):
    random.seed(0)
    built = place(fresh_network(network), data)
    return measure(proxy, lambda **_: built, data, 0, gauged=False).measurements[-1]


def scores(network, proxies, data):
    results = [outcome(proxy, network, data) for proxy in proxies]
    assert [each.cause for each in results] == [""] * len(results)
    return [each.score for each in results]


def assert_twins(network, twin, proxies, data):
    assert scores(network, proxies, data) == pytest.approx(scores(twin, proxies, data), rel=1e-4)


def around(make_middle, last=nn.Identity):
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU()
    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 4), last()
    return nn.Sequential(*stem, make_middle(), *head)


def branch(*last):
    return nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 1), *last)


def residual(body):
    return Calling(lambda x, body: (x + body(x)).relu(), body)


def ending_in(norm, gain):
    nn.init.constant_(norm.weight, gain)
    return residual(branch(norm))


def scaled(function, shape, gain):
    return Calling(lambda x, m, g: function(x, m(x), g), branch(), torch.full(shape, float(gain)))


def normed_weight(gain):
    body = branch()
    parametrizations.weight_norm(body[-1]).parametrizations.weight.original0.data.fill_(gain)
    return residual(body)


GAINS = {
    "BatchNorm": lambda gain: ending_in(nn.BatchNorm2d(8), gain),
    "GroupNorm": lambda gain: ending_in(nn.GroupNorm(2, 8), gain),
    "LayerScale": partial(scaled, lambda x, y, g: x + y.mul_(g.view(1, -1, 1, 1)), (8,)),
    "ReZero": partial(scaled, lambda x, y, g: x + g * y, ()),
    "a gate": partial(scaled, lambda x, y, g: x + y * g.tanh(), (1,)),
    "addcmul": partial(scaled, torch.addcmul, (8, 1, 1)),
    "a computed weight": normed_weight,
}


@pytest.mark.parametrize(("name", "start"), list(zip(GAINS, [0, 1e-6] * 4, strict=False)))
def test_a_branch_whose_gain_starts_at_zero_is_seen(name, start, tiny_data):
    faint, twin = (around(partial(GAINS[name], gain)) for gain in (start, 1))
    assert_twins(faint, twin, UNTRAINED, tiny_data)


def test_an_einsum_may_take_a_gain_without_axes(tiny_data):
    def network(term, shape):
        product = partial(torch.einsum, f"nchw,{term}->nchw")
        return around(partial(scaled, lambda x, y, g: x + product(y, g), shape, 1))

    assert_twins(network("", ()), network("i", (1,)), UNTRAINED, tiny_data)


def test_timms_resnet_is_scored_as_without_its_zeros(tiny_data):
    def resnet(zeros):
        torch.manual_seed(0)
        return timm.create_model("test_resnet", num_classes=4, zero_init_last=zeros)

    assert_twins(resnet(True), resnet(False), [zc.ZiCo(), zc.Fisher()], tiny_data)


def test_a_branch_whose_last_weights_are_zero_is_seen(tiny_data):
    usual, zeroed = (around(lambda: residual(branch())) for _ in range(2))
    nn.init.zeros_(zeroed[3].parts[0][-1].weight)
    # ZiCo has a term of about 6 for each layer with a gradient, whatever the weights.
    assert scores(zeroed, [zc.ZiCo()], tiny_data) == pytest.approx(
        scores(usual, [zc.ZiCo()], tiny_data), abs=3
    )


def pruned_away():
    body = branch()
    prune.custom_from_mask(body[-1], "weight", torch.zeros_like(body[-1].weight))
    nn.init.zeros_(body[-1].bias)
    return Calling(lambda x, m: x + m(x), body)


@pytest.mark.parametrize(
    "make",
    [
        pruned_away,
        lambda: Calling(lambda x, m, g: g[0] * x + g[1] * m(x), branch(), torch.tensor([1.0, 0])),
        lambda: Calling(lambda x, g: x * (1 + g), torch.zeros(8, 1, 1)),
        lambda: Calling(lambda x, g: x + g * x.square(), torch.zeros(8, 1, 1)),
    ],
    ids=["pruned", "switched off", "one plus a gain", "no layer behind it"],
)
def test_a_zero_that_is_meant_or_hides_nothing_stays(make, tiny_data):
    assert_twins(around(make), around(nn.Identity), [zc.JacobCov(batch=8), FIT], tiny_data)


class FunctionalNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(8))
        self.register_buffer("variance", torch.ones(8))

    def forward(self, x):
        return functional.batch_norm(x, self.mean, self.variance, None, None, self.training, 0.01)


@pytest.mark.parametrize(
    "norm",
    [
        partial(nn.BatchNorm2d, 8, momentum=0.0003, affine=False),
        partial(nn.BatchNorm2d, 8, momentum=None, affine=False),
        FunctionalNorm,
    ],
)
def test_training_does_not_depend_on_a_norms_momentum(norm, tiny_data):
    twin = around(partial(nn.BatchNorm2d, 8, affine=False))
    assert_twins(around(norm), twin, [TRAINED], tiny_data)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_norm_with_stale_statistics_is_declined(tiny_data):
    stale, usual = (around(partial(nn.BatchNorm2d, 8, momentum=m)) for m in (0.01, 0.1))
    assert outcome(TRAINED, torch.jit.script(stale), tiny_data).status == "unsupported"
    assert outcome(TRAINED, torch.jit.script(usual), tiny_data).status == "ok"


@pytest.mark.parametrize(
    "last",
    [
        nn.Tanh,
        nn.Sigmoid,
        nn.Hardtanh,
        lambda: nn.Sequential(nn.Tanh(), nn.Unflatten(1, (2, 2)), nn.Flatten(), nn.Softmax(1)),
        lambda: Calling(lambda x: 30 * (x / 30).tanh()),
        lambda: Calling(lambda x: 1 / (1 + (-x).exp())),
        lambda: Calling(lambda x: x / (1 + x.abs())),
        lambda: Calling(lambda x: torch.cat([x[:, :2].sigmoid(), x[:, 2:].erf()], 1)),
    ],
)
def test_synflow_takes_the_logits_before_they_are_squashed(last, tiny_data):
    assert_twins(around(branch, last), around(branch), [zc.SynFlow()], tiny_data)


def under_autocast(x, body):
    with torch.autocast("cpu"):
        return body(x).float()


COMPILE = partial(torch.compile, backend="eager")  # the default takes seconds to import
WRAPPERS = {
    "checkpoint": lambda m: Calling(lambda x, m: checkpoint(m, x, use_reentrant=False), m),
    "reentrant": lambda m: Calling(lambda x, m: checkpoint(m, x, use_reentrant=True), m),
    "compiled block": COMPILE,
    "compiled function": lambda m: Calling(COMPILE(lambda x, m: m(x)), m),
    "autocast": lambda m: Calling(under_autocast, m),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_way_of_running_a_block_changes_no_score(name, tiny_data):
    def body():
        return branch(nn.BatchNorm2d(8), nn.ReLU())

    proxies = [*UNTRAINED, Flops(), zc.GraSP(batch=4), zc.Fisher(), TRAINED]
    assert_twins(around(lambda: WRAPPERS[name](body())), around(body), proxies, tiny_data)


def test_the_callers_autocast_changes_no_score():
    data = np.random.default_rng(0).random((80, 3, 12, 12)), np.arange(80) % 4
    score = partial(harness.score, [around(branch)], ["zen", "nwot", "snip"], data=data)
    with torch.autocast("cpu"):
        found = score()
    assert found.notna().all(axis=None) and found.equals(score())


@pytest.mark.parametrize("shape", [(1, 4), (4, 1, 1)])
def test_logits_may_have_axes_of_length_one(shape, tiny_data):
    network = around(branch, partial(nn.Unflatten, 1, shape))
    assert_twins(network, around(branch), [*UNTRAINED, zc.Fisher(), TRAINED], tiny_data)


def test_other_shapes_of_logits_are_declined(tiny_data):
    declined = outcome(zc.SNIP(), around(branch, partial(nn.Unflatten, 1, (2, 2))), tiny_data)
    assert declined.status == "unsupported" and "(16, 2, 2)" in declined.cause


def gated(x):
    values, gates = x.chunk(2, -1)
    return values * gates.relu()


def in_a_loop(rows, choices, inward, outward):
    result = torch.zeros_like(rows)
    for expert in choices.unique():
        (own,) = torch.where(choices == expert)
        result.index_add_(0, own, gated(rows[own] @ inward[expert]) @ outward[expert])
    return result


def grouped(rows, choices, inward, outward):
    order, ends = choices.argsort(), choices.bincount(minlength=len(inward)).cumsum(0).int()
    hidden = gated(functional.grouped_mm(rows[order], inward, offs=ends))
    return torch.empty_like(rows).index_copy_(
        0, order, functional.grouped_mm(hidden, outward, offs=ends)
    )


def mixture(experts):
    def mix(x, router, *weights):
        rows = x.permute(0, 2, 3, 1).flatten(0, 2)
        shares, choices = router(rows).softmax(1).max(1)
        mixed = shares[:, None] * experts(rows, choices, *weights)
        return x + mixed.view(len(x), 5, 5, 8).permute(0, 3, 1, 2)

    # No input chooses the fourth expert.
    return Calling(mix, nn.Linear(8, 3), torch.randn(4, 8, 8), torch.randn(4, 4, 8))


def test_grouped_experts_are_layers_as_in_a_loop(tiny_data):
    network, twin = (around(partial(mixture, each)) for each in (grouped, in_a_loop))
    proxies = [Flops(), zc.L2Norm(), zc.GradNorm(), zc.SNIP(), zc.ZiCo(), zc.GraSP(), FIT]
    assert_twins(network, twin, [*proxies, zc.SynFlow(), zc.JacobCov(batch=8)], tiny_data)
    router, inward, outward = network[3].parts
    others = network[0].weight, network[6].weight, router.weight
    layers = [*others, *outward, *(half for each in inward for half in each.chunk(2, 1))]
    expected = sum(each.norm().item() for each in layers)
    assert scores(network, [zc.L2Norm()], tiny_data) == pytest.approx([expected])
    assert outcome(zc.NWOT(), network, tiny_data).status == "unsupported"


ANGLES = torch.outer(torch.arange(25.0), 0.5 ** torch.arange(4))


def turned_in_pairs(pairs):
    (a, b), cos, sin = pairs.unbind(-1), ANGLES.cos(), ANGLES.sin()
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1)


def turned_as_complex(pairs):
    return torch.view_as_real(torch.view_as_complex(pairs) * (1j * ANGLES).exp())


def turned_by_parts(pairs):
    turned = torch.complex(*pairs.unbind(-1)) * (1j * ANGLES).exp()
    return torch.stack([turned.real, turned.imag], -1)


@pytest.mark.parametrize("turn", [turned_as_complex, turned_by_parts])
def test_rotary_positions_may_be_complex_numbers(turn, tiny_data):
    def attend(turn, x, *layers):
        q, k, v = (layer(x.flatten(2).mT) for layer in layers[:3])
        q, k = (turn(each.unflatten(-1, (4, 2))).flatten(-2) for each in (q, k))
        return x + layers[3](functional.scaled_dot_product_attention(q, k, v)).mT.reshape(x.shape)

    def attention(turn):
        return Calling(partial(attend, turn), *(nn.Linear(8, 8) for _ in range(4)))

    network, twin = (around(partial(attention, each)) for each in (turn, turned_in_pairs))
    assert_twins(network, twin, [*UNTRAINED, zc.Fisher(), zc.NEAR()], tiny_data)


def at_three_dilations(x, layer):
    for step in (1, 2, 3):
        layer.dilation = layer.padding = step, step
        x = x + layer(x)
    return x


def at_any_dilation(x, layer):
    layer.dilation = layer.padding = (random.choice([1, 1, 1, 2]),) * 2
    return layer(x)


def with_a_smaller_window(x, layer):
    weight = layer.weight[..., :1, :1]
    return torch.func.functional_call(layer, {"weight": weight}, (x,))


def written_through(view, x, layer):
    y = layer(x)
    view(y)[..., :10] = 0
    return y


CHANGES = {
    "dilations": at_three_dilations,
    "a drawn dilation": at_any_dilation,
    "another weight": lambda x, m: torch.func.functional_call(m, {"weight": 3 * m.weight}, (x,)),
    "another window": with_a_smaller_window,
    "view": partial(written_through, lambda y: y.view(len(y), -1)),
    "flatten": partial(written_through, lambda y: y.flatten(1)),
    "rows": partial(written_through, lambda y: y.flatten(0, 1).flatten(1)),
}


@pytest.mark.parametrize("groups", [8, 1], ids=["kernels", "channels last"])
@pytest.mark.parametrize("name", CHANGES)
def test_no_shortcut_computes_another_network(name, groups, tiny_data):
    network = around(lambda: Calling(CHANGES[name], nn.Conv2d(8, 8, 3, padding=1, groups=groups)))
    expected = []
    for proxy in (proxies := [FIT, zc.SNIP(), TRAINED]):
        random.seed(0)
        with using_kernels(False):
            plain = fresh_network(network)
            plain.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
            expected.append(measure(proxy, lambda m=plain, **_: m, tiny_data, 0, False).score)
    assert scores(network, proxies, tiny_data) == pytest.approx(expected, rel=1e-4)


def normed_layers(depth):
    layers = ((nn.ReLU(), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)) for _ in range(depth))
    return nn.Sequential(*chain.from_iterable(layers))


@pytest.mark.parametrize(("proxy", "depth"), [(zc.JacobCov(), 40), (zc.EPENAS(), 1)])
def test_a_gradient_that_cancels_scores_as_none_at_all(proxy, depth, tiny_data):
    cancelled = around(partial(normed_layers, depth))
    cancelled[4], cancelled[6] = nn.AdaptiveAvgPool2d(1), nn.Linear(8, 4)
    found = outcome(proxy, cancelled, tiny_data)
    assert [found.score] == scores(around(lambda: Calling(lambda x: 0 * x)), [proxy], tiny_data)
    assert not found.warning
    faint = around(nn.Identity, lambda: Calling(lambda x: 1e-6 * x))
    assert_twins(faint, around(nn.Identity), [proxy], tiny_data)


def test_swap_leaves_out_a_classifiers_activations(tiny_data):
    network = around(branch)
    longer = nn.Sequential(network, nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 4))
    assert_twins(longer, network, [zc.SWAP()], tiny_data)

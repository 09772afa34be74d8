"""What is found in a network, and that every proxy works on, or declines, any kind of one."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

from benchmarks import torchvision_flops
from harness import registry
from harness.adapters.models import fresh_network
from harness.contracts import Blueprint, Data, Proxy, Split, Unsupported
from harness.data.tasks import Regression
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import place
from harness.plan.keys import UNREVISED_SPACES, Identity, result_key
from proxies import zero_cost as zc
from proxies.low_fidelity import LowFidelity
from proxies.rwe import RWE
from proxies.shared.anatomy import Kind, Specimen, count_macs, describe
from proxies.size import Flops, Params
from spaces.nasnet import NASNet

pytestmark = pytest.mark.usefixtures("no_gc")

ZERO_COST = [
    *(zc.L2Norm(), zc.SynFlow(), zc.GradNorm(), zc.SNIP(), zc.Plain(), zc.GraSP(), zc.Fisher()),
    *(zc.JacobCov(), zc.EPENAS(), zc.NWOT(), zc.SWAP(), zc.Zen(), zc.ZiCo(), zc.MeCo()),
    *(zc.AZNAS(), zc.NEAR()),
]


def result(proxy, network, data):
    build = lambda **changes: place(fresh_network(network), data, changes.get("auxiliary"))  # noqa: E731
    return measure(proxy, build, data, 0).measurements[-1]


def score(proxy, network, data):
    found = result(proxy, network, data)
    assert found.status == "ok", found.cause
    return found.score


def refusals(network, data):
    """The reason of each proxy that declines. None may fail."""
    proxies = (*ZERO_COST, Flops(), RWE(images=20, head="fit"))
    results = {type(proxy).__name__: result(proxy, network, data) for proxy in proxies}
    assert not {name: each.cause for name, each in results.items() if each.status == "failed"}
    return {name: each.cause for name, each in results.items() if each.status != "ok"}


class Calling(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ParameterList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def convolutional(*middle):
    torch.manual_seed(0)
    first = nn.Conv2d(3, 8, 3, bias=False), *middle, nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU()
    return nn.Sequential(*first, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


@pytest.mark.parametrize(
    ("make", "macs"),
    [
        (lambda: nn.ConvTranspose1d(5, 6, 3, stride=2), 8 * 5 * 6 * 3),
        (lambda: nn.LSTM(8, 3, batch_first=True, bidirectional=True), 5 * 2 * 4 * 3 * (8 + 3)),
        (lambda: nn.GRU(8, 3, num_layers=2, batch_first=True), 5 * 3 * 3 * (8 + 3 + 3 + 3)),
        (lambda: Calling(lambda x, m: m(x, x), nn.Bilinear(8, 8, 2)), 5 * 2 * 8 * 8),
        (lambda: Calling(lambda x, w: x @ w, torch.ones(8)), 5 * 8),
        (lambda: Calling(lambda x, w: torch.tensordot(x, w, 1), torch.ones(8, 3)), 5 * 8 * 3),
        (lambda: Calling(lambda x: torch.einsum("nic,njc->nij", x, x)), 5 * 5 * 8),
        (lambda: Calling(lambda x: functional.scaled_dot_product_attention(x, x, x)), 2 * 200),
        (
            lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
            5 * 8 * (24 + 8 + 2 * 16) + 2 * 5 * 5 * 8,
        ),
    ],
)
def test_macs_of_every_kind_of_product(make, macs, tiny_data):
    network = nn.Sequential(make(), Calling(lambda y: y[0] if isinstance(y, tuple) else y))
    assert count_macs(network, torch.ones(1, 5, 8)) == macs


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "convnext_tiny", "vit_b_32", "swin_t"])
def test_flops_match_torchvisions_own_count(name):
    assert torchvision_flops.count(name).agrees


def test_the_description_is_a_graph_with_each_layers_settings():
    block = nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2)
    network = nn.Sequential(Calling(lambda x, m: x + m(x * x.sigmoid()), block), nn.MaxPool2d(2))
    first, activation, convolution, added, pool = describe(network, torch.ones(2, 4, 6, 6)).whole()
    assert (activation.kind, activation.start) == (Kind.ACTIVATION, first)
    assert added.sources == [first, convolution]
    assert convolution.settings == {
        "kernel_size": (3, 3),
        "stride": (1, 1),
        "dilation": (2, 2),
        "groups": 2,
    }
    assert (pool.kind, pool.settings["stride"], pool.positions) == (Kind.POOL, 2, 9)


def test_each_input_is_followed_through_windows_and_steps():
    def windows(x):
        return x.reshape(4, 4, 2, 2, 4).permute(3, 0, 2, 4, 1).reshape(2, 8, 4, 4).relu()

    inputs = torch.arange(16.0).view(4, 4, 1, 1).expand(4, 4, 4, 4)
    last = describe(Calling(windows), inputs).operations[-1]
    assert torch.equal(last.as_rows(windows(inputs)), inputs.flatten(2).mT)


@pytest.mark.parametrize("name", UNREVISED_SPACES)
def test_the_shortcut_for_built_in_networks_finds_what_a_trace_does(name, tiny_data):
    space = registry.spaces().load(name)()
    *_, genome = space.lineage(np.random.default_rng(0)).values()
    torch.manual_seed(0)
    network = space.build(genome, Blueprint(tiny_data.shape, 4, 3, 4))
    wrapped, example = nn.Sequential(network), tiny_data.train.images(slice(2))
    listed, traced = Specimen(network, example), Specimen(wrapped, example)
    assert listed.is_plain and not traced.is_plain
    assert list(map(id, listed.weights())) == list(map(id, traced.weights()))
    for proxy in (zc.SWAP(batch=8), zc.Zen(batch=4), zc.NEAR(), zc.L2Norm()):
        assert score(proxy, wrapped, tiny_data) == pytest.approx(
            score(proxy, network, tiny_data), rel=1e-4
        )  # the kernels round otherwise
    network.stem = nn.Sequential(network.stem, Calling(torch.relu))
    assert not Specimen(network, example).is_plain


@dataclass(frozen=True)
class Raw(Split):
    def images(self, index):
        return self.pixels[index]

    def first(self, count):
        return Raw(self.pixels[:count], self.labels[:count], self.mean, self.std)


def task(inputs, regression=False):
    labels = torch.randn(len(inputs), 4) if regression else torch.arange(len(inputs)) % 4
    split = Raw(inputs, labels, torch.zeros(()), torch.ones(()))
    return (Regression if regression else Data)(split, split, 4, mirror=False)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, 4)
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, ids):
        tokens = self.encoder(self.embedding(ids), src_key_padding_mask=ids == 0)
        return self.head(tokens.mean(1))


def test_every_proxy_scores_a_transformer_on_token_ids():
    torch.manual_seed(0)
    network, data = Transformer(), task(torch.randint(20, (32, 12)))
    assert refusals(network, data) == {}
    matrices = [each for each in network.parameters() if each.dim() == 2]
    slopes = torch.autograd.grad(
        functional.cross_entropy(network.eval()(data.train.pixels[:16]), data.train.labels[:16]),
        matrices,
    )
    expected = sum((w * g).abs().sum().item() for w, g in zip(matrices, slopes, strict=True))
    assert score(zc.SNIP(), network, data) == pytest.approx(expected, rel=1e-4)


def test_q_k_and_v_are_three_layers_even_if_q_is_read_in_halves(tiny_data):
    def attend(x, packed):
        q, k, v = packed(x).chunk(3, dim=1)
        q = torch.stack([-q[:, 1::2], q[:, ::2]], dim=2).flatten(1, 2)  # as rotary positions do
        return functional.scaled_dot_product_attention(q, k, v)

    packed = nn.Conv2d(8, 24, 1)
    network = convolutional(Calling(attend, packed))
    matrices = [network[index].weight for index in (0, 3, 7)] + [*packed.weight.chunk(3)]
    expected = sum(each.norm().item() for each in matrices)
    assert score(zc.L2Norm(), network, tiny_data) == pytest.approx(expected)


def test_a_transposed_convolutions_channel_has_a_weight_for_each_of_its_inputs():
    layer = nn.ConvTranspose1d(4, 10, 3, groups=2)
    (weight,) = describe(layer, torch.ones(2, 4, 5)).operations[-1].weights
    assert weight.fan_in == 2 * 3


def test_a_linear_layer_by_broadcasting_is_declined_and_a_scale_is_not(tiny_data):
    summed = Calling(lambda x, w: x + (x * w).sum(1, keepdim=True), torch.ones(8, 1, 1))
    scaled = Calling(lambda x, w: x + (x * w).sum(2, keepdim=True), torch.ones(8, 1, 1))
    assert "by broadcasting" in result(zc.SNIP(), convolutional(summed), tiny_data).cause
    assert result(zc.SNIP(), convolutional(scaled), tiny_data).status == "ok"


def test_layers_without_gradients_are_not_left_out(tiny_data):
    network = convolutional(Calling(torch.no_grad()(lambda x, m: m(x)), nn.Conv2d(8, 8, 1)))
    declined = refusals(network, tiny_data)
    assert all("needs gradients" in cause for cause in declined.values())
    scored = {type(proxy).__name__ for proxy in ZERO_COST} - declined.keys()
    assert scored == {"L2Norm", "NWOT", "SWAP", "Zen", "MeCo", "NEAR"}


def test_a_head_that_is_tied_to_the_embedding_counts_once():
    def tied(ids, table, layer):
        return functional.linear(layer(table[ids]).relu().mean(1), table)

    torch.manual_seed(0)
    table, layer = torch.randn(4, 6), nn.Linear(6, 6)
    network, data = Calling(tied, table, layer), task(torch.randint(4, (32, 12)))
    assert refusals(network, data) == {}
    expected = table.norm() + layer.weight.norm()
    assert score(zc.L2Norm(), network, data) == pytest.approx(expected.item())


def test_signals_with_a_regression_target_use_the_tasks_loss():
    torch.manual_seed(0)
    layers = nn.Conv1d(2, 4, 3), nn.SiLU(), nn.Conv1d(4, 4, 3, 2), nn.GroupNorm(2, 4), nn.ELU()
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(4, 4))
    data = task(torch.randn(32, 2, 24), regression=True)
    declined = [p for p in ZERO_COST if result(p, network, data).status != "ok"]
    assert declined == [zc.EPENAS()]
    (network(data.train.pixels[:16]) - data.train.labels[:16]).square().mean().backward()
    expected = sum(network[index].weight.grad.norm().item() for index in (0, 2, 7))
    assert score(zc.GradNorm(), network, data) == pytest.approx(expected, rel=1e-4)


def test_vectors_have_no_feature_maps():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(8, 4))
    assert refusals(network, task(torch.randn(32, 5))).keys() == {"MeCo", "AZNAS"}


def test_a_recurrent_layers_weights_count_but_its_inside_is_declined():
    torch.manual_seed(0)
    recurrent = Calling(lambda x, m: m(x)[0][:, -1], nn.GRU(3, 6, batch_first=True))
    network = nn.Sequential(recurrent, nn.ReLU(), nn.Linear(6, 4))
    data = task(torch.randn(32, 9, 3))
    declined = refusals(network, data)
    assert all("inside gru" in declined[name] for name in ("NWOT", "SWAP", "Fisher", "NEAR"))
    assert "AZNAS" not in declined
    expected = sum(each.norm().item() for each in network.parameters() if each.dim() == 2)
    assert score(zc.L2Norm(), network, data) == pytest.approx(expected)


def swish(x):
    return x * x.sigmoid()


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_compiled_code_is_declined_and_never_skipped(tiny_data):
    compiled = torch.jit.trace(swish, torch.ones(1))
    partly = convolutional(Calling(lambda x: compiled(x)))
    scripted = torch.jit.script(convolutional())
    for network in (partly, scripted):
        for proxy in ZERO_COST:
            assert "can't see all" in result(proxy, network, tiny_data).cause
    for proxy in (Params(), Flops()):
        assert score(proxy, scripted, tiny_data) == score(proxy, convolutional(), tiny_data)


def test_an_expert_that_only_some_inputs_reach_is_not_left_out(tiny_data):
    experts = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1)
    network = convolutional(Calling(lambda x, a, b: a(x) if x.sum() > 0 else b(x), *experts))
    assert "some inputs don't reach" in result(zc.SNIP(), network, tiny_data).cause


def root_mean_square(x):
    return x * torch.rsqrt(x.float().pow(2).mean((2, 3), keepdim=True) + 1e-6)


@pytest.mark.parametrize(
    "norm",
    [
        *(nn.BatchNorm2d(8), nn.GroupNorm(2, 8), nn.InstanceNorm2d(8), nn.LayerNorm([10, 10])),
        *(nn.RMSNorm(10), nn.LocalResponseNorm(2), Calling(root_mean_square)),
        Calling(lambda x: x - x.mean()),
    ],
)
def test_synflow_takes_out_every_norm(norm, tiny_data):
    expected = score(zc.SynFlow(), convolutional(), tiny_data)
    assert score(zc.SynFlow(), convolutional(norm), tiny_data) == pytest.approx(expected)


def test_a_cut_path_scores_alike_as_zeros_and_as_a_product(tiny_data):
    zeros, product = (convolutional(Calling(cut)) for cut in (torch.zeros_like, lambda x: 0 * x))
    for proxy in (Flops(), zc.SynFlow(), zc.NWOT(), zc.SNIP(), zc.Zen(), zc.JacobCov()):
        assert score(proxy, zeros, tiny_data) == pytest.approx(score(proxy, product, tiny_data))


def test_an_activation_inside_a_norms_formula_counts():
    network = Calling(lambda x: x * x.sigmoid() / x.std((2, 3), keepdim=True))
    found = describe(network, torch.ones(2, 3, 4, 4)).layers(Kind.ACTIVATION, Kind.NORM)
    assert [layer.kind for layer in found] == [Kind.ACTIVATION, Kind.NORM]


def test_a_head_of_zeros_does_not_hide_the_network(tiny_data):
    network = convolutional()
    nn.init.zeros_(network[-1].weight)
    assert score(zc.SynFlow(), network, tiny_data) > 1
    assert score(zc.SNIP(), network, tiny_data) > 0
    expected = network[0].weight.norm() + network[2].weight.norm()
    assert score(zc.L2Norm(), network, tiny_data) == pytest.approx(expected.item())


def test_the_last_map_is_not_a_gates_and_the_head_is_the_one_that_runs():
    gate = Calling(lambda x, m: x * m(x.mean((2, 3), keepdim=True)).sigmoid(), nn.Conv2d(8, 8, 1))
    network = convolutional().insert(4, gate)
    description = describe(
        Calling(lambda x, main, _: main(x), network, nn.Linear(8, 4)), torch.ones(2, 3, 12, 12)
    )
    assert (description.last_map().name, description.last_map().positions) == ("mul", 64)
    assert [head.weights[0].tensor is network[-1].weight for head in description.heads()] == [True]


def test_lazy_pruned_and_half_networks_count_and_train(tiny_data):
    lazy, pruned = convolutional(), convolutional()
    lazy[-1] = nn.LazyLinear(4)
    prune.random_unstructured(pruned[2], "weight", 0.5)
    in_a_tuple = Calling(lambda x, m: (m(x), None), convolutional())
    for network in (lazy, pruned, convolutional().half(), in_a_tuple):
        assert score(Params(), network, tiny_data) == 216 + 584 + 36
        assert score(Flops(), network, tiny_data) == 100 * 216 + 64 * 576 + 32
        assert math.isfinite(score(LowFidelity(epochs=1), network, tiny_data))


def test_outputs_without_clear_logits_are_declined(tiny_data):
    network = place(Calling(lambda x: (x, x.mean(1))), tiny_data)
    with pytest.raises(Unsupported, match="under `logits`"):
        network(torch.ones(2, 3, 5, 5))


class Holder(Proxy):
    parts: tuple[zc.NWOT, ...] = (zc.NWOT(),)

    def evaluate(self, build, data, seed):
        return 0


class Mine(NASNet):
    pass


@pytest.mark.parametrize("proxy", [zc.NWOT(), Holder()])
def test_a_revision_changes_keys_only_on_other_spaces_and_never_a_seed(proxy, monkeypatch):
    def keys():
        # As a saved study holds it.
        identity = Identity.model_validate_json(Identity.of("p", proxy).model_dump_json())
        spaces = (Identity.of("nasnet", space) for space in (NASNet(), Mine()))
        return [result_key(space, "a", identity, "data", 0) for space in spaces]

    built_in, own = keys()
    monkeypatch.setattr(zc.NWOT, "revision", 0)
    built_in_before, own_before = keys()
    assert built_in == built_in_before
    assert own[:16] == own_before[:16] and own[16:] != own_before[16:]

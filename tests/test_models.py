"""A dictionary of models as a space, and torchvision's."""

import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import harness
from harness import registry
from harness.contracts import Blueprint, InputError, Table
from harness.data import digits
from harness.data.parts import Keyword
from harness.evaluate.runner import Runner
from harness.evaluate.workers.size_limit import check_size
from harness.plan import sample
from harness.settings.models import RunnerSettings
from proxies.size import Params
from spaces.torchvision_models import IMAGENET, Torchvision
from tests.plugins import Widths
from tests.running import scores
from tests.studies import skip_figures


@pytest.fixture(autouse=True)
def folder(tmp_path, pool, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)
    return tmp_path


def mlp(width, *middle):
    layers = nn.Flatten(), nn.Linear(432, width), *(middle or [nn.ReLU()])
    return nn.Sequential(*layers, nn.Linear(width, 10))


def runner(**settings):
    return Runner(digits.load(), RunnerSettings(**settings))


def space_of(given):
    return "mine", registry.spaces().checked(given)()


def test_only_a_new_or_changed_model_is_computed(pool):
    models = {"a": mlp(2), "b": partial(mlp, 3), "c": lambda: mlp(4)}
    truth = {"a": 0.5, "b": [0.6, 0.7], "c": 0.8, "d": 0.9}

    def computed():
        pool.ran.clear()
        result = harness.run(spaces=models, truth=truth, proxies="params", out="out", workers=0)
        return {name for _, name in pool.ran}, result

    names, first = computed()
    assert names == {"a", "b", "c"}
    rows = first.scores.query("proxy == 'params'").set_index("architecture")
    assert rows.score.to_dict() == {"a": 443 * 2 + 10, "b": 443 * 3 + 10, "c": 443 * 4 + 10}
    assert rows.truth.to_dict() == {"a": 50, "b": 65, "c": 80}
    assert any("left out: d." in note for note in first.notes)
    models |= {"a": mlp(2), "b": partial(mlp, 3, nn.Tanh()), "d": mlp(5)}
    names, last = computed()
    assert names == {"b", "d"}
    pd.testing.assert_frame_equal(harness.report("out").scores, last.scores)
    report = (last.out / "report.md").read_text()
    assert "layers=1" not in report and "python -m harness" not in report
    with pytest.raises(harness.InputError, match="given in Python"):
        harness.check("out")
    with pytest.raises(harness.InputError, match="holds another"):
        harness.run(spaces={"a": mlp(1)}, truth=truth, proxies="params", out="out")


class Skipping(nn.Module):
    """Draws in Python, as LayerDrop does."""

    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def forward(self, x):
        return x if random.random() < self.rate else x.relu()


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def with_gradient(factor):
    class Scaled(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: factor * gradient)

    return Calling(Scaled.apply)


def changed(change, *arguments):
    network = mlp(4)
    change(network[1], *arguments)
    return network


class Warming(Skipping):
    """Drops nothing in its first steps."""

    steps = 0

    def forward(self, x):
        self.steps += 1
        return nn.functional.dropout(x, self.rate, self.training) if self.steps > 9 else x


class Drawing(Skipping):
    def __init__(self, rate):
        super().__init__(rate)
        self.generator = np.random.default_rng(0)

    def forward(self, x):
        return x if self.generator.random() < self.rate else x.relu()


def reseeded(deviation, own_generator=False, seed=0):
    network = mlp(4)
    generator = torch.Generator().manual_seed(seed) if own_generator else None
    torch.manual_seed(seed)
    nn.init.normal_(network[1].weight, std=deviation, generator=generator)
    return network


def randomly_wide(seed):
    torch.manual_seed(seed)
    first = nn.Linear(432, 4)
    return nn.Sequential(nn.Flatten(), first, nn.Linear(4, int(torch.randint(1, 999, ()))))


def test_networks_that_differ_in_any_way_are_told_apart():
    middles = [
        *(nn.Tanh(), nn.LeakyReLU(0.1), nn.LeakyReLU(0.2), nn.Dropout(0.1), nn.Dropout(0.2)),
        *(nn.BatchNorm1d(4), nn.BatchNorm1d(4, momentum=0.2), Skipping(0.01), Skipping(0.02)),
        *(Calling(lambda x: x.relu() + x), Calling(lambda x: (y := x.relu()) + y)),
        *(with_gradient(1), with_gradient(2)),
        *(kind(rate) for kind in (Warming, Drawing) for rate in (0.01, 0.02)),
        *(Calling(torch.tensor([1, 1, 1, last]).mul) for last in (1.0, 1.0001)),
    ]
    makers = [partial(mlp, 4, middle) for middle in middles] + [partial(mlp, 4), partial(mlp, 5)]
    makers += [
        partial(changed, lambda layer: nn.init.kaiming_normal_(layer.weight)),
        partial(changed, prune.custom_from_mask, "bias", torch.tensor([1, 0, 1, 1])),
        partial(changed, prune.custom_from_mask, "bias", torch.tensor([1, 1, 0, 1])),
        partial(changed, parametrizations.weight_norm),
        *(partial(reseeded, deviation, deviation > 2) for deviation in (1, 2, 3, 4)),
        *(partial(randomly_wide, seed) for seed in (0, 1)),
        *(partial(nn.LazyLinear, 2), partial(nn.LazyLinear, 3), partial(nn.Linear, 1, 1)),
    ]
    models = {str(index): each for index, each in enumerate(makers)}
    space = space_of(models)
    with runner() as first, runner() as second:
        for each in (first, second):
            assert len({each.network(space, text) for text in models}) == len(models)
        assert first.identify(*space) == second.identify(*space)


def spare_parts(trial):
    trial.suggest_float("lr", 1e-5, 1e-1, log=True)
    widths = [trial.suggest_categorical(f"w{index}", [4, 8, 16]) for index in range(2)]
    used, _ = (nn.Linear(432, width) for width in widths)
    return nn.Sequential(nn.Flatten(), used, nn.ReLU(), nn.Linear(widths[0], 10))


def test_architectures_that_build_one_network_count_once():
    space = space_of(spare_parts)
    drawn = sample.from_space(space[1], 30, seed=0)
    width = {text: int(space[1].parse(text)["w0"]) for text in drawn.architectures}
    table = Table(accuracy={text: [own] for text, own in width.items()})
    with runner() as each:
        network = partial(each.network, space)
        kept, pooled = sample.distinct(drawn, table, network)
        first, *others = drawn.architectures
        held_out, _ = sample.distinct(sample.Sample(others, {}, "", [first]), None, network)
    assert [width[text] for text in kept.architectures] == list(dict.fromkeys(width.values()))
    runs = [run for text in kept.architectures for run in pooled.accuracy[text]]
    assert sorted(runs) == sorted(width.values())
    assert "30 architectures build 3 networks" in kept.notes[0]
    assert held_out.architectures == kept.architectures[1:]


def test_the_size_limit_sees_a_network_that_is_built_from_several_inputs():
    class Joined(Widths):
        def build(self, genome, blueprint):
            return nn.Linear(*blueprint.inputs["table"], 10**8)

    keywords = Keyword("image", (3,), "float32"), Keyword("table", (6,), "float32")
    with pytest.raises(InputError, match="over 500,000,000 parameters"):
        check_size("joined", Joined(), "w1", replace(digits.load(), keywords=keywords), (1, 1))


def test_a_seed_or_an_idle_layer_makes_no_other_network():
    def normed():
        return mlp(4, parametrizations.spectral_norm(nn.Linear(4, 4)))

    pairs = [
        (mlp(4), mlp(4, nn.ReLU(), nn.Dropout(0))),
        (partial(reseeded, 1), partial(reseeded, 1, seed=1)),
        (normed(), normed()),
    ]
    for pair in pairs:
        space = space_of(dict(zip("ab", pair, strict=True)))
        with runner() as each:
            assert each.network(space, "a") == each.network(space, "b")


class Raw(nn.Module):
    """Has no `reset_parameters`."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, 4))

    def forward(self, x):
        return x @ self.weight


def largest(network, data):
    return torch.stack([each.abs().max() for each in network.state_dict().values()]).max()


@pytest.mark.parametrize("keeps", [False, True])
def test_trained_weights_are_replaced_unless_the_user_keeps_them(keeps):
    def make():
        return mlp(4, nn.BatchNorm1d(4), Raw(), parametrizations.spectral_norm(nn.Linear(4, 4)))

    def loaded():
        network = make()
        network.load_state_dict(torch.load("trained.pt"))
        return network

    def self_seeded():
        torch.manual_seed(0)
        return changed(lambda layer: nn.init.normal_(layer.weight, 100))

    def with_large_head():
        network = mlp(4, nn.Linear(4, 4), nn.Linear(4, 4))
        for layer in network[2:4]:
            layer.weight.data.copy_(trained[3].weight)
        return network

    def training():
        network = mlp(4)
        network[1].weight.grad = torch.ones(4, 432)
        torch.optim.SGD(network.parameters(), lr=100).step()
        return network

    def with_table():
        network = mlp(4)
        network[2].positions = nn.Embedding.from_pretrained(torch.arange(800.0).view(-1, 4))
        return network

    trained = make()
    for index in (1, 3):
        trained[index].weight.data += 100
    trained[2].running_mean += 100
    torch.save(trained.state_dict(), "trained.pt")
    given = {"given": trained, "loaded": loaded, "kept": lambda: trained, "drawn": self_seeded}
    given |= {"backbone": with_large_head, "training": training, "table": with_table}
    proxy = "largest", registry.proxies().checked(largest)()
    with runner(trained_weights=keeps) as each:
        found = scores(each, space_of(given), proxy, list(given))
        shared = space_of(lambda trial: trial.suggest_int("a", 1, 1) and trained)
        found += scores(each, shared, proxy, ["a=1"])
    assert [score > 50 for score in found] == [keeps, keeps, keeps, True, keeps, keeps, True, keeps]
    assert trained[1].weight.min() > 50 and trained[2].num_batches_tracked == 0


def test_kept_weights_are_in_the_key(pool):
    network = mlp(2)
    for change in (0, 0, 1e-6):
        network[1].weight.data[0, 1] += change
        with runner(trained_weights=True) as each:
            scores(each, space_of({"a": network}), ("params", Params()), ["a"])
    assert len(pool.ran) == 2


def test_checkpoints_of_one_architecture_do_not_leak_their_accuracies():
    x = np.random.default_rng(0).normal(size=(120, 4))
    models = {f"m{index}": nn.Linear(4, 2) for index in range(10)}
    for index, model in enumerate(models.values()):
        model.weight.data *= 3**index
    truth = {name: 50 + index for index, name in enumerate(models)}
    result = harness.run(spaces=models, truth=truth, proxies=largest, data=(x, x[:, 0] > 0))
    assert result.scores.architecture.nunique() == 1 and result.fidelity.spearman.isna().all()
    assert "fresh weights" in (result.out / "report.md").read_text()


def huge(width=30_000):
    return nn.Sequential(nn.Linear(width, width), nn.Linear(width, 10))


@pytest.mark.parametrize(
    "space", [lambda trial: huge(trial.suggest_int("a", 29_000, 30_000)), {"a": huge}]
)
def test_a_space_whose_first_network_is_too_large_is_refused(space, pool):
    with pytest.raises(harness.InputError, match="500,000,000 parameters"):
        harness.run(spaces=space, truth="none", proxies="params", architectures=1)
    assert not pool.ran


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"spaces": {}}, "is empty"),
        ({"spaces": {"a": "resnet18"}}, "'a' is a str"),
        ({"spaces": {"a": mlp}}, "needs arguments"),
        ({"spaces": {"a\nb": mlp(1)}}, "can't name a model"),
        ({"spaces": [mlp(1), mlp(2)]}, "a dictionary of models"),
        ({"truth": {"b": 1}}, "unknown model 'b'"),
        ({"truth": {"a": "high"}}, "not a number"),
        ({"truth": "dictionary"}, "given in Python"),
        ({"architectures": 2}, "has 1 models"),
        ({"models": {"channels": 8}}, "no depth or width"),
    ],
)
def test_mistakes_are_refused(keys, message):
    with pytest.raises(harness.InputError, match=message):
        harness.run(**{"spaces": {"a": mlp(1)}, "truth": {"a": 1}, "proxies": "params"} | keys)


@pytest.mark.slow
def test_timm():
    timm = pytest.importorskip("timm")
    make = partial(timm.create_model, "test_resnet", num_classes=10)
    result = harness.run(spaces={"made": make, "given": make()}, truth="none", proxies="params")
    assert set(result.scores.status) == {"ok"}
    assert set(result.scores.params) == {sum(map(torch.numel, make().parameters()))}


@pytest.mark.slow
def test_torchvision_has_its_published_accuracies_and_sizes(folder):
    (folder / "two.txt").write_text("SqueezeNet1_1\nshufflenet_v2_x0_5\n")
    result = harness.run(spaces="torchvision", architectures="two.txt", proxies="nwot")
    assert set(result.scores.status) == {"ok"}
    rows = result.scores.query("proxy == 'nwot'")
    assert list(rows.truth) == [58.178, 60.552]
    assert list(rows.params) == [1_235_496, 1_366_792]
    assert list(rows.macs / 1e9) == pytest.approx([0.349, 0.04], abs=0.001)
    assert any("different recipes" in note for note in result.notes)
    assert not any("cifar10" in note for note in result.notes)
    assert "torchvision" not in registry.spaces().expand("all")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "classes", "seen"),
    [
        ("alexnet", (1, 28, 28), 10, 64),
        ("vit_b_32", (3, 70, 70), 10, 96),
        ("inception_v3", (3, 12, 12), 10, 75),
        ("efficientnet_b1", *IMAGENET, 240),
    ],
)
def test_torchvisions_models_take_any_images(name, shape, classes, seen):
    with torch.device("meta"):
        network = Torchvision().build(name, Blueprint(shape, classes, 1, 16))
        assert network(torch.zeros(2, *shape)).shape == (2, classes)
    assert network.size == (seen, seen)


@pytest.mark.slow
def test_no_command_spends_twice_on_one_network(monkeypatch):
    monkeypatch.setattr("harness.commands.search.nsga2.TWIN_TRIES", 20)
    keys = {"spaces": spare_parts, "proxies": largest}
    result = harness.run(architectures=12, truth="none", **keys)
    assert result.scores.architecture.nunique() == 3
    picks = harness.select(trainings=6, pool=12, truth="results.csv", **keys).picks
    assert picks.params.nunique() == len(picks) == 3
    history = harness.search(population=4, generations=2, truth="none", **keys).history
    assert history.params.nunique() == len(history) == 3


def test_a_study_keeps_its_scores_when_a_later_one_reads_another_file(folder):
    def signed(network, data):
        return int(Path("sign").read_text()) * network[1].out_features

    widths = {f"w{n}": n for n in range(1, 5)}
    keys = {"spaces": {name: partial(mlp, n) for name, n in widths.items()}, "truth": "none"}
    for sign in ("1", "-1"):
        (folder / "sign").write_text(sign)
        harness.run(proxies=signed, out=f"out{sign}", **keys)
    for sign in (1, -1):
        rows = harness.report(f"out{sign}").scores
        assert set(rows.score[rows.proxy.str.endswith("signed")] / sign) == {1, 2, 3, 4}

"""The structure features, against paths that are counted by hand or one by one."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import harness
from harness import InputError, registry
from harness.calibration.learning import telling_features
from harness.contracts import Blueprint
from harness.data.catalogue import load_dataset
from harness.evaluate.runner import Runner
from harness.evaluate.tasks import Request
from harness.experiment import learnt
from harness.settings.models import RunnerSettings
from proxies.shared.anatomy import Kind, describe
from proxies.structure import Structure
from proxies.structure.features import features_of, live_graph
from tests.plugins import STACKS, Stacks

IMAGES = torch.zeros(2, 4, 8, 8)


class Wired(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.wiring = wiring
        self.dense = nn.Conv2d(4, 4, 3, padding=1)
        self.depthwise = nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=4)
        self.pool = nn.MaxPool2d(3, 1, 1)
        self.gain = nn.Parameter(torch.zeros(1))
        self.register_buffer("off", torch.zeros(1))
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.wiring(self, x).mean((2, 3)))


def features(wiring):
    return features_of(live_graph(describe(Wired(wiring), IMAGES)))


def test_each_statistic_of_a_small_network():
    def wiring(net, x):
        inner = x + net.dense(x).relu()
        return torch.maximum(net.depthwise(inner), net.pool(x))

    # The paths are the depthwise layer alone, both convolutions, and the pooling.
    found = features(wiring)
    assert found.keys() == Structure.features.keys()
    reach = [found[f"reach_{kind}"] for kind in ("least", "most", "walk", "mean", "total")]
    assert reach == [2, 6, 4 / 4 + 6 / 4 + 2 / 2, (4 + 6 + 2) / 3, 8]
    assert (found["spatial_total"], found["dense_total"], found["weighted_most"]) == (2, 1, 3)
    assert found["paths"] == pytest.approx(math.log2(3))
    assert found["weights"] == 144 + 36 + 12
    assert found["multiply_adds"] == 64 * (144 + 36) + 12


@pytest.mark.parametrize(
    "cut",
    [
        lambda net, x: x * 0,
        lambda net, x: 0.0 * x,
        lambda net, x: x.mul_(0.0),
        lambda net, x: torch.zeros_like(x),
        lambda net, x: x.new_zeros(x.shape),
        lambda net, x: net.off * x,
        lambda net, x: net.pool(x) * (x * 0),
    ],
)
def test_a_branch_that_is_multiplied_by_zero_is_cut(cut):
    with_cut = features(lambda net, x: net.depthwise(cut(net, net.dense(x))) + net.pool(x))
    assert with_cut == features(lambda net, x: net.pool(x))
    assert not any(features(lambda net, x: cut(net, net.dense(x))).values())


def test_a_learnt_gain_that_starts_at_zero_cuts_nothing():
    gated = features(lambda net, x: x + net.gain * net.dense(x))
    assert gated == features(lambda net, x: x + net.dense(x))


def test_spelling_changes_nothing():
    first = features(lambda net, x: nn.functional.silu(x + net.dense(x) + net.pool(x)))

    def reordered(net, x):
        total = sum([net.pool(x), net.dense(x), x])
        return total * total.sigmoid()

    assert features(reordered) == first
    assert first["weighted_walk"] == pytest.approx(1 + 1 / 3)


@pytest.mark.parametrize(
    "step", [lambda x: torch.fft.ifft2(torch.fft.fft2(x)).real, lambda x: (x > 0).float()]
)
def test_a_path_goes_on_through_complex_and_binary_values(step):
    assert features(lambda net, x: step(net.dense(x))) == features(lambda net, x: net.dense(x))


def test_a_formula_that_ends_in_a_sum_is_still_an_activation():
    written = features(lambda net, x: 0.99 * x.relu() + 0.01 * x + net.dense(x))
    assert written == features(lambda net, x: nn.functional.leaky_relu(x) + net.dense(x))


def test_a_fixed_filter_is_not_attention():
    blur = torch.ones(4, 1, 3, 3)
    assert features(lambda net, x: nn.functional.conv2d(x, blur, groups=4))["attention_total"] == 0


def test_attention_and_tokens():
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(9, 8), nn.Embedding(6, 8)
            layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.encoder, self.head = nn.TransformerEncoder(layer, 3), nn.Linear(8, 3)

        def forward(self, ids):
            x = self.words(ids) + self.places(torch.arange(6))
            return self.head(self.encoder(x, src_key_padding_mask=ids == 0).mean(1))

    found = features_of(live_graph(describe(Tokens(), torch.ones(2, 6, dtype=torch.long))))
    assert (found["attention_least"], found["attention_most"], found["weighted_least"]) == (0, 3, 2)
    assert found["width_bottleneck"] == 8


@pytest.mark.parametrize("seed", range(4))
def test_one_pass_agrees_with_listing_every_path(seed):
    space = registry.spaces().load("nb101")()
    genome = space.sample(np.random.default_rng(seed))
    network = space.build(genome, Blueprint((4, 8, 8), 3, layers=3, channels=8))
    graph = live_graph(describe(network, IMAGES))

    def depths(layer):
        before = [depth for source in graph[layer] for depth in depths(source)] or [0]
        return [depth + (layer.kind is Kind.WEIGHTED) for depth in before]

    every, found = depths(list(graph)[-1]), features_of(graph)
    assert [found[f"weighted_{kind}"] for kind in ("least", "most", "mean")] == pytest.approx(
        [min(every), max(every), np.mean(every)]
    )
    assert 2 ** found["paths"] == pytest.approx(len(every))


def test_a_network_is_never_traced_above_its_full_size():
    assert Structure().scored_size(20, 4) == (5, 4)


def test_commands_that_need_a_score_refuse_it():
    for command in (harness.run, harness.search, harness.tune):
        with pytest.raises(InputError, match="no score of its own"):
            command(proxies="structure")
    with pytest.raises(InputError, match="no score of its own"):
        harness.score(nn.Linear(1, 1), "structure")


@pytest.mark.slow
def test_calibrate_learns_from_it_alone_and_says_what_matters(widths):
    keys = {"spaces": Stacks, "truth": STACKS, "proxies": "structure"}
    result = harness.calibrate(**keys, architectures=80, calibration=40, splits=1)
    rows = result.fidelity.set_index("proxy").spearman
    assert set(rows.index) == {"combined", "params", "flops"}
    assert rows["combined"] > 0.9 > rows["params"]
    assert set(result.curve.parts) == {"structure"}
    assert (
        "weighted layers along any path: the lower, the better"
        in (result.out / "report.md").read_text()
    )

    again = harness.run(**keys | {"proxies": str(result.file)}, architectures=40, skip=40)
    first, second = (
        each.scores.query("proxy == 'combined'").set_index("architecture").score.to_dict()
        for each in (result, again)
    )
    assert second == pytest.approx(first)


@pytest.mark.slow
def test_a_run_with_enough_truth_shows_what_50_trainings_buy(widths):
    def run(truth, **keys):
        return harness.run(spaces=Stacks, proxies="params", truth=truth, **keys)

    result = run(STACKS)
    (row,) = pd.read_csv(result.out / "learnt.csv").to_dict("records")
    assert (row["n"], row["trainings"]) == (144, learnt.TRAININGS)
    assert row["spearman_low"] > 0.9
    assert set(result.fidelity.proxy) == {"params", "flops"}
    assert "50 full trainings" in (harness.report(result.out).out / "report.md").read_text()
    assert not (run(STACKS, architectures=99).out / "learnt.csv").exists()

    # A predictor that had seen the architectures that it is tested on would fit noise too.
    noise = dict(zip(STACKS, np.random.default_rng(0).uniform(50, 90, 144), strict=True))
    assert pd.read_csv(run(noise).out / "learnt.csv").spearman_low[0] < 0


def test_relatives_widen_a_features_interval_and_a_constant_truth_has_no_features():
    rng, lineages = np.random.default_rng(0), np.repeat(np.arange(8.0), 6)
    feature, noise = (np.repeat(rng.normal(size=8), 6) for _ in range(2))
    (alone,), (related,) = (
        telling_features(feature[:, None], feature + noise, ["depth"], groups)
        for groups in (None, lineages)
    )
    assert related.spearman == pytest.approx(alone.spearman)
    assert related.spearman_low < alone.spearman_low - 0.2
    assert telling_features(feature[:, None], np.full(48, 80.0), ["depth"]) == []


@pytest.mark.slow
def test_the_row_takes_a_random_part_of_a_sorted_list(widths, pool, monkeypatch):
    monkeypatch.setattr(learnt, "TRAININGS", 5)
    for module in ("experiment.learnt", "plan.model"):
        monkeypatch.setattr(f"harness.{module}.MAX_LEARNT", 10)
    Path("sorted.txt").write_text("".join(f"w{width}\n" for width in range(1, 31)))
    result = harness.run(**widths, proxies="params", architectures="sorted.txt")
    traced = [int(text[1:]) for proxy, text in pool.ran if proxy == "structure"]
    assert len(traced) == pd.read_csv(harness.report(result.out).out / "learnt.csv").n[0] == 10
    assert max(traced) - min(traced) > 15


def test_one_hot_tokens_enter_as_an_embedding_does():
    class OneHot(nn.Linear):
        def forward(self, ids):
            return super().forward(nn.functional.one_hot(ids, 9).float())

    networks = (
        nn.Sequential(first, nn.ReLU(), nn.Flatten(), nn.Linear(48, 3))
        for first in (OneHot(9, 8), nn.Embedding(9, 8))
    )
    ids = torch.ones(2, 6, dtype=torch.long)
    for found in (features_of(live_graph(describe(network, ids))) for network in networks):
        assert (found["weighted_most"], found["weights"]) == (2, 72 + 144)


def test_a_ceiling_above_the_spaces_size_is_not_taken_for_a_huge_network(tmp_path):
    space = registry.spaces().load("nasnet")()
    text = space.format(space.sample(np.random.default_rng(0)))
    structure = "structure", Structure(layers=100, channels=4096)
    request = Request(("nasnet", space), structure, [text], [0])
    settings = RunnerSettings(workers=0, store=tmp_path / "store.sqlite")
    with Runner(load_dataset("digits"), settings) as runner:
        (row,) = runner.evaluate([request])
    assert row["status"] == "ok"

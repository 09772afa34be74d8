"""A plug-in whose behaviour changes needs a new version, or stores would serve stale scores."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import Blueprint, registry
from harness.calibration.model import Model
from harness.calibration.proxy import Combined
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import builder
from proxies.rwe import RWE
from spaces.nb201 import NB201

pytestmark = pytest.mark.usefixtures("no_gc")

FILE = Path(__file__).with_name("golden.json")
CELL = (
    "|nor_conv_3x3~0|+|nor_conv_1x1~0|avg_pool_3x3~1|"
    "+|skip_connect~0|nor_conv_3x3~1|nor_conv_1x1~2|"
)
PROXIES = [
    (kind, name) for kind in (registry.proxies(), registry.references()) for name in kind.targets
]


def compare(name, plugin, numbers, rel=2e-3, slack=0):
    golden = json.loads(FILE.read_text())
    if os.environ.get("HARNESS_RECORD") and golden.get(name, {}).get("version") != plugin.version:
        golden[name] = {"version": plugin.version, "numbers": numbers}
        FILE.write_text(json.dumps(golden, indent=1, sort_keys=True) + "\n")
    assert golden[name]["version"] == plugin.version, "Record the new version: HARNESS_RECORD=1"
    assert numbers.keys() == golden[name]["numbers"].keys()
    for key, expected in golden[name]["numbers"].items():
        # The tolerance allows for other processors' rounding.
        close = pytest.approx(expected, rel=rel, abs=slack if key == "score" else 0)
        assert numbers[key] == close, f"{key} changed: raise the plug-in's `version`"


@pytest.mark.parametrize(("kind", "name"), PROXIES, ids=[name for _, name in PROXIES])
def test_a_proxy_scores_as_its_version_did(kind, name, tiny_data):
    cls = kind.load(name)
    proxy = cls(layers=5, channels=8)
    outcome = measure(proxy, builder(NB201(), CELL, proxy, tiny_data), tiny_data, 0)
    last = outcome.measurements[-1]
    assert last.status == "ok"
    # Training amplifies rounding, and an accuracy jumps when one image changes sides.
    trained = {"rel": 0.02, "slack": 200 / len(tiny_data.valid)}
    margins = trained if "training_loss_sum" in last.extras else {}
    compare(name, proxy, {"score": last.score, **last.extras}, **margins)


def test_the_tuned_rwe_scores_as_its_version_did(tiny_data):
    proxy = RWE(layers=5, channels=8, head="fit", ridge=0.1, gain=2)
    outcome = measure(proxy, builder(NB201(), CELL, proxy, tiny_data), tiny_data, 0)
    compare("rwe head=fit", proxy, {"score": outcome.score})


def test_a_saved_combination_predicts_as_its_format_did():
    model = Model(
        examples=[[1, 30], [2, None], [4, 10]], weights=[-0.5, 0.1, 0.3], relevance=[0.5, 0.5]
    )
    low, high = model.predict([[1.5, 25], [9, np.nan]])
    compare("combined", Combined, {"low": low, "high": high})


@pytest.mark.parametrize("name", registry.spaces().targets)
def test_a_space_builds_as_its_version_did(name, tiny_data):
    space = registry.spaces().load(name)()
    *_, genome = space.lineage(np.random.default_rng(0)).values()
    torch.manual_seed(0)
    network = space.build(genome, Blueprint(tiny_data.shape, 4, 5, 8))
    logits = network(tiny_data.train.images(slice(8)).contiguous()).detach()
    params = sum(parameter.numel() for parameter in network.parameters())
    numbers = {"params": params, "size": float(logits.norm()), "spread": float(logits.std(0).sum())}
    compare(name, space, numbers)

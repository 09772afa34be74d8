"""Scores that share a network and a pass are what they would be alone, and cost as much."""

from unittest.mock import Mock

import pytest
import torch
from joblib.externals.loky import BrokenProcessPool
from torch import nn

from harness import registry
from harness.contracts import Space
from harness.data import digits
from harness.evaluate.runner import Runner
from harness.evaluate.tasks import Measurement, Outcome, Request, crash
from harness.evaluate.workers import measure as measuring
from harness.evaluate.workers import process
from harness.evaluate.workers.measure import Times, measure
from harness.evaluate.workers.networks import builder
from harness.evaluate.workers.payload import Payload
from harness.evaluate.workers.pool import Slot
from harness.settings.models import RunnerSettings
from proxies import zero_cost as zc
from proxies.zero_cost import gradients
from spaces.nasnet import NASNet
from spaces.nb201 import NB201

CELL = "|nor_conv_3x3~0|+|avg_pool_3x3~0|none~1|+|nor_conv_1x1~0|none~1|nor_conv_3x3~2|"
CELLS = " ".join(["3 0 5 1 1 0 8 1"] * 5)


class Restless(nn.Module):
    """Each pass changes it, and draws random numbers."""

    def __init__(self, classes):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.ReLU())
        self.head, self.passes = nn.Linear(4, classes), 0

    def forward(self, x):
        self.passes += 1
        return self.head(self.body(x * (self.passes + torch.rand(()))).mean((2, 3)))


class Own(Space):
    def sample(self, rng):
        return "restless"

    parse = format = staticmethod(str)

    def build(self, genome, blueprint):
        return Restless(blueprint.classes)


def evaluate(space, text, proxies, seeds=(0,)):
    with Runner(digits.load(), RunnerSettings(store=":memory:")) as runner:
        named = [(type(proxy).__name__, proxy) for proxy in proxies]
        rows = runner.evaluate([Request(("space", space), each, [text], seeds) for each in named])
        return [(row["score"], row["extras"], row["images"], row["cause"]) for row in rows]


@pytest.fixture
def passes(monkeypatch):
    """A clock that only a backward pass and the test move, by a second each."""
    ticks, differentiate = [], gradients.gradients
    monkeypatch.setattr(measuring, "now", lambda _: Times(len(ticks), len(ticks), 0))
    monkeypatch.setattr(gradients, "gradients", lambda *a: ticks.append(1) or differentiate(*a))
    return ticks


@pytest.mark.parametrize(
    ("space", "text"),
    [(NASNet(layers=2), CELLS), (NB201(layers=5, channels=4), CELL), (Own(), "restless")],
    ids=["kernels", "torch", "own"],
)
def test_a_score_has_the_same_bits_alone_and_in_any_order(space, text, pool, monkeypatch):
    catalogue = registry.proxies()
    proxies = [catalogue.load(name)() for name in catalogue.families["zero-cost"]]
    proxies += [zc.SNIP(batch=8), zc.SNIP(init="gaussian"), zc.SNIP(channels=3), zc.Zen(momentum=1)]
    proxies += [zc.Zen(init="network"), zc.Fisher(per="channel")]
    forwards, backwards = evaluate(space, text, proxies), evaluate(space, text, proxies[::-1])
    monkeypatch.setattr(measuring.Meter, "share", lambda _, name, compute, may_keep: compute())
    assert forwards == backwards[::-1] == evaluate(space, text, proxies)
    assert [cause for *_, cause in forwards] == [""] * len(proxies)


def test_each_seed_has_one_pass_and_its_own_weights(pool, passes):
    proxies = [zc.GradNorm(), zc.SNIP(), zc.Plain(), zc.Fisher()]
    scores = evaluate(NB201(layers=5, channels=4), CELL, proxies, seeds=(0, 1))
    assert len(passes) == 2
    assert len({score for score, *_ in scores}) == 8


def test_each_score_is_charged_for_the_work_that_it_takes_over(tiny_data, passes, no_gc):
    def costs(proxy, kept):
        def build():
            passes.append(1)
            return builder(NB201(layers=5), CELL, proxy, tiny_data)()

        return measure(proxy, build, tiny_data, 0, kept=kept).measurements[0]

    kept = {}
    found = [costs(proxy, kept) for proxy in (zc.SNIP(), zc.L2Norm(), zc.ZiCo(), zc.Fisher())]
    assert len(passes) == 3
    assert [each.seconds for each in found] == [each.cpu_seconds for each in found] == [2, 1, 3, 2]
    assert found[3].peak_memory_mb == pytest.approx(found[0].peak_memory_mb, abs=0.1)


@pytest.mark.parametrize("fault", ["dies", "spoils"])
def test_a_lost_worker_costs_a_bundle_only_the_task_that_lost_it(fault, monkeypatch):
    starts = []

    def answer(payload):
        if payload.proxy != "b":
            return Outcome(measurements=[Measurement(status="ok", score=1)])
        if fault == "dies":
            raise BrokenProcessPool
        return crash(1, "CUDA error").model_copy(update={"spoils_worker": True})

    def call(slot, function, *arguments, timeout=None):
        if function is process.prepare:
            return starts.append(1)
        return function(*arguments) if function is process.evaluate else (None, False)

    monkeypatch.setattr(Slot, "call", call)
    monkeypatch.setattr(process, "_opened", lambda payload, _: answer(payload))
    monkeypatch.setattr(process, "_evaluator", Mock(), raising=False)
    slot = Slot({""})
    slot.setup, slot.warm = (), {(name, "") for name in "abc"}
    outcomes = slot.run([Payload(b"", "", name, "", 1, None) for name in "abc"], None)
    assert [each.score for each in outcomes] == [1, None, 1]
    assert len(starts) == {"dies": 2, "spoils": 1}[fault]

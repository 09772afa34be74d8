"""The product's runner against plain PyTorch, on the same architectures. See docs/speed.md."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import numpy as np
import pytest
import torch
from joblib import cpu_count

from benchmarks import plain
from benchmarks.inputs import genomes, large_digits
from benchmarks.speed.report import PLAIN
from harness import Proxy, Space, registry
from harness.contracts import Blueprint
from harness.data.catalogue import load_dataset
from harness.evaluate.runner import Runner
from harness.evaluate.tasks import Request
from harness.settings.models import RunnerSettings
from proxies.low_fidelity import LowFidelity
from proxies.rwe import RWE
from proxies.shared import random_features
from spaces.nasnet import NASNet
from spaces.nb201 import NB201

CHANCE, TINY_IMAGES = 10, 160
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
CLASSIC = ("grad_norm", "snip", "grasp", "fisher", "jacov", "plain", "synflow")


def assert_same_accuracies(ours, theirs):
    """The classifiers start from other weights, and leave out other folds."""
    assert np.mean([each.value for each in theirs]) > 2 * CHANCE
    assert [each.score for each in ours] == pytest.approx([each.value for each in theirs], abs=5)


def assert_same_losses(tolerance, ours, theirs):
    """Both sides have the same weights and batches, but training amplifies rounding."""
    ours, theirs = ([each.extras["training_loss_sum"] for each in side] for side in (ours, theirs))
    assert ours == pytest.approx(theirs, rel=tolerance)


def assert_same_training(ours, theirs):
    assert_same_losses(0.15, ours, theirs)
    expected = np.mean([each.value for each in theirs])
    assert expected > 2 * CHANCE
    assert np.mean([each.score for each in ours]) == pytest.approx(expected, abs=5)


def assert_same_scores(ours, theirs):
    """Rounding flips a few ReLUs, and ZiCo divides by the differences between two gradients."""
    assert [each.score for each in ours] == pytest.approx([each.value for each in theirs], rel=0.02)


def zero_cost(names, preset):
    kinds = map(registry.proxies().load, names)
    return [kind(**kind.paper) if preset == "paper" else kind() for kind in kinds]


@dataclass
class Work:
    title: str
    target: float
    """How many times faster than plain PyTorch the harness should be on a CPU."""
    proxies: Sequence[Proxy]
    baseline: Callable
    assert_same: Callable
    images: int | None
    """Enlarged to 32x32, or None for `digits` as it is."""
    space: Space = field(default_factory=NASNet)


WORKS = {
    "rwe": Work(
        "RWE at the paper's settings, on 5,000 images of 32x32",
        8,
        [RWE(**RWE.paper)],
        plain.rwe,
        assert_same_accuracies,
        5000,
    ),
    "small-training": Work(
        "Training 5 cells of 8 channels on 4,096 images of digits",
        2,
        [LowFidelity(channels=8, epochs=1, images=4096, valid_images=256, shift=0)],
        plain.train,
        assert_same_training,
        None,
    ),
    "large-training": Work(
        "Training 8 cells of 16 channels on 320 images of 32x32",
        3,
        [LowFidelity(layers=8, channels=16, epochs=1, shift=0)],
        plain.train,
        partial(assert_same_losses, 0.05),
        320,
    ),
    "zero-cost": Work(
        "Every zero-cost score on full-size nb201 networks",
        2,
        zero_cost(registry.proxies().families["zero-cost"], "quick"),
        plain.zero_cost,
        assert_same_scores,
        400,
        NB201(),
    ),
    "classic": Work(
        "The seven classic scores on full-size nb201 networks, at batch 64",
        2,
        zero_cost(CLASSIC, "paper"),
        plain.zero_cost,
        assert_same_scores,
        400,
        NB201(),
    ),
}


def build(space, genome, data, proxy, seed=0):
    torch.manual_seed(seed)
    size = proxy.scored_size(space.layers, space.channels)
    return space.build(genome, Blueprint(data.shape, data.classes, *size)).to(data.device)


class Race:
    """Both sides of one piece of work. Each round has its own seed, so nothing is found stored."""

    def __init__(self, work, runner, architectures):
        self.work, self.runner = work, runner
        self.texts = list(map(work.space.format, genomes(work.space, architectures)))
        self.data = runner.dataset.on(torch.device(runner.settings.device))
        self.baseline = None
        """Plain PyTorch's times and its last round's scores, once it has run."""

    def requests(self, texts, seeds):
        named = ((type(proxy).__name__, proxy) for proxy in self.work.proxies)
        return [Request(("space", self.work.space), proxy, texts, seeds) for proxy in named]

    def tasks(self, texts, seed):
        return [task for each in self.requests(texts, [seed]) for task in self.runner.tasks(each)]

    def in_plain_torch(self, texts, seed, most=None):
        return [self._plain_score(task, most) for task in self.tasks(texts, seed)]

    def _plain_score(self, task, most):
        data, proxy = self.data, task.proxy
        if isinstance(proxy, LowFidelity):
            train, valid = data.train.first(proxy.images), data.valid.first(proxy.valid_images)
            data = replace(data, train=train, valid=valid)
        data = replace(data, train=data.train.first(most), valid=data.valid.first(most))
        genome = task.space.parse(task.architecture)
        network = build(task.space, genome, data, proxy, task.random_seed)
        return self.work.baseline(network, data, proxy)


@pytest.fixture(scope="module", params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module", params=WORKS)
def race(request, device, tiny, tmp_path_factory):
    work = WORKS[request.param]
    images = TINY_IMAGES if tiny else work.images
    dataset = large_digits(images) if images else load_dataset("digits")
    if tiny:
        work = replace(work, space=type(work.space)(layers=5, channels=4))
    store, workers = tmp_path_factory.mktemp("race") / "store", 0 if tiny else None
    with Runner(dataset, RunnerSettings(device=device, store=store, workers=workers)) as runner:
        yield Race(work, runner, architectures=1 if tiny else 6)


@pytest.fixture
def timed(benchmark, race, device, tiny):
    """Times a function of the seed, and gives its last result."""

    def run(function):
        benchmark.group, seeds = f"{race.work.title} ({device})", count()
        return benchmark.pedantic(lambda: function(next(seeds)), rounds=2 if tiny else 3)

    return run


def test_plain_pytorch(race, timed, benchmark, tiny):
    torch.set_num_threads(1 if tiny else cpu_count())
    race.in_plain_torch(race.texts[:1], 0, most=32)  # takes start-up off the clock
    scores = timed(partial(race.in_plain_torch, race.texts))
    race.baseline = benchmark.stats.stats, scores


def test_harness(race, timed, benchmark, record, device, tiny):
    runner, work = race.runner, race.work
    # As for plain PyTorch, starting and compiling are off the clock.
    runner.evaluate(race.requests(race.texts[:1], range(100, 100 + runner.pool.size)))

    def evaluate(seed):
        runner.evaluate(race.requests(race.texts, [seed]))
        return seed

    outcomes = [runner.store.get(task.key) for task in race.tasks(race.texts, timed(evaluate))]
    ours = [outcome.measurements[-1] for outcome in outcomes]
    assert [each.cause for each in ours] == [""] * len(ours)
    if race.baseline is None:
        pytest.skip("timed, but plain PyTorch has not run, so there is nothing to compare with")
    (theirs, scores), times = race.baseline, benchmark.stats.stats
    spans = (f"{each.median:.1f} s ({each.min:.1f} to {each.max:.1f})" for each in (times, theirs))
    detail = "{}, and {} in plain PyTorch.".format(*spans)
    if device == "cuda":
        detail += f" On one {outcomes[0].hardware}."
    target = 0 if tiny else work.target if device == "cpu" else 1
    record(PLAIN, work.title, theirs.median / times.median, "x", detail, least=target)
    # At the tiny size nothing learns, and one image is 3 points of accuracy.
    if not (tiny and work.assert_same in (assert_same_accuracies, assert_same_training)):
        work.assert_same(ours, scores)


def test_features_match(device, tiny):
    data, space = large_digits(80).on(torch.device(device)), NASNet()
    for genome in genomes(space, 1 if tiny else 8):
        network, expected = (build(space, genome, data, RWE()) for _ in range(2))
        expected.head = torch.nn.Identity()
        ours, _ = random_features.extract(network, data.train, data.valid, calibrate=False)
        theirs = plain.outputs(expected, data.train)
        # cuDNN convolves in TF32, which has 10 bits of precision.
        assert (ours - theirs).norm() < (1e-5 if device == "cpu" else 1e-2) * theirs.norm()

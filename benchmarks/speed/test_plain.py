"""The product's runner against plain PyTorch, on the same architectures. See docs/speed.md."""

import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from joblib import cpu_count

from benchmarks import plain
from benchmarks.inputs import genomes, large_digits
from benchmarks.speed.report import PLAIN
from harness import registry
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

NASNET, CORES, CPU = NASNet(), cpu_count(), torch.device("cpu")
CHANCE = 10


def build(space, genome, data, proxy, seed=0):
    torch.manual_seed(seed)
    size = proxy.layers or space.layers, proxy.channels or space.channels
    return space.build(genome, Blueprint(data.shape, data.classes, *size)).to(data.device)


@pytest.fixture
def race(tmp_path, record):
    """Time both sides and record their ratio. Returns our measurements and their scores."""

    def measure(work, target, dataset, data, proxies, baseline, space=NASNET):
        settings = RunnerSettings(device=data.device.type, store=tmp_path / "store.sqlite")
        texts = [space.format(genome) for genome in genomes(space)]

        def theirs(task, data):
            genome, seed = space.parse(task.architecture), task.random_seed
            return baseline(build(space, genome, data, task.proxy, seed), data, task.proxy)

        with Runner(dataset, settings) as runner:

            def requests(texts, seeds):
                return [Request(("s", space), (type(p).__name__, p), texts, seeds) for p in proxies]

            def tasks(texts, seeds):
                return [task for each in requests(texts, seeds) for task in runner.tasks(each)]

            # Trial runs take start-up and compilation off the clock, on both sides.
            torch.set_num_threads(CORES)
            for task in tasks(texts[:1], [1]):
                theirs(task, replace(data, train=data.train.first(32), valid=data.valid.first(32)))
            runner.evaluate(requests(texts[:1], range(1, 1 + runner.pool.size)))

            timed, start = tasks(texts, [0]), time.perf_counter()
            expected = [theirs(task, data) for task in timed]
            plain_seconds, start = time.perf_counter() - start, time.perf_counter()
            runner.evaluate(requests(texts, [0]))
            seconds = time.perf_counter() - start
            outcomes = [runner.store.get(task.key) for task in timed]
        assert [each.measurements[-1].cause for each in outcomes] == [""] * len(timed)

        detail = f"{seconds:.1f} s, and {plain_seconds:.1f} s in plain PyTorch."
        if data.device.type == "cuda":
            detail += f" On one {outcomes[0].hardware}."
        record(PLAIN, work, plain_seconds / seconds, "x", detail, least=target)
        return [each.measurements[-1] for each in outcomes], expected

    return measure


def values(ours, theirs):
    return np.array([each.score for each in ours]), np.array([each.value for each in theirs])


def assert_same_losses(ours, theirs, tolerance):
    """Both sides have the same weights and batches, but training amplifies rounding."""
    ours, theirs = ([each.extras["training_loss_sum"] for each in side] for side in (ours, theirs))
    assert ours == pytest.approx(theirs, rel=tolerance)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_features_match(device):
    data = large_digits(80).on(torch.device(device))
    for genome in genomes(NASNET):
        network, expected = (build(NASNET, genome, data, RWE()) for _ in range(2))
        expected.head = torch.nn.Identity()
        ours, _ = random_features.extract(network, data.train, data.valid, calibrate=False)
        theirs = plain.outputs(expected, data.train)
        # cuDNN convolves in TF32, which has 10 bits of precision.
        assert (ours - theirs).norm() < (1e-5 if device == "cpu" else 1e-2) * theirs.norm()


@pytest.mark.parametrize(
    ("device", "images", "target"),
    [("cpu", 5000, 8), pytest.param("cuda", 10_000, 1, marks=pytest.mark.gpu)],
)
def test_rwe(race, device, images, target):
    dataset = large_digits(images)
    work = f"RWE at the paper's settings, on {images:,} images of 32x32"
    data = dataset.on(torch.device(device))
    ours, theirs = values(*race(work, target, dataset, data, [RWE(**RWE.paper)], plain.rwe))
    assert theirs.mean() > 2 * CHANCE
    # The classifiers start from other weights, and leave out other folds.
    assert ours == pytest.approx(theirs, abs=5)


@pytest.mark.parametrize(
    ("device", "images", "target"),
    [("cpu", 4096, 2), pytest.param("cuda", 4096, 1, marks=pytest.mark.gpu)],
)
def test_training_on_digits(race, device, images, target):
    dataset = load_dataset("digits")
    proxy = LowFidelity(channels=8, epochs=1, images=images, valid_images=256, shift=0)
    data = dataset.on(torch.device(device))
    data = replace(data, train=data.train.first(images), valid=data.valid.first(256))
    work = f"Training 5 cells of 8 channels on {images:,} images of digits"
    results = race(work, target, dataset, data, [proxy], plain.train)
    assert_same_losses(*results, tolerance=0.15)
    ours, theirs = values(*results)
    assert theirs.mean() > 2 * CHANCE
    assert ours.mean() == pytest.approx(theirs.mean(), abs=5)


def test_training_at_32x32(race):
    dataset = large_digits(320)
    proxy = LowFidelity(layers=8, channels=16, epochs=1, shift=0)
    work = "Training 8 cells of 16 channels on 320 images of 32x32"
    assert_same_losses(*race(work, 3, dataset, dataset.on(CPU), [proxy], plain.train), 0.05)


def test_zero_cost(race):
    dataset, names = large_digits(400), registry.proxies().families["zero-cost"]
    proxies = [registry.proxies().load(name)() for name in names]
    work = "Every zero-cost score on full-size nb201 networks"
    results = race(work, 2, dataset, dataset.on(CPU), proxies, plain.zero_cost, NB201())
    ours, theirs = values(*results)
    errors = np.abs(ours - theirs) / (np.abs(theirs) + 1e-9)
    print({name: f"{max(row):.0e}" for name, row in zip(names, errors.reshape(-1, 8), strict=True)})
    # Rounding flips a few ReLUs, and ZiCo divides by the small differences between two gradients.
    assert errors.max() < 0.02

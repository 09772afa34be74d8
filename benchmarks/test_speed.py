"""The product's runner against plain PyTorch, on the same architectures. See docs/speed.md."""

import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from joblib import cpu_count

from benchmarks import plain
from harness.contracts import Blueprint
from harness.data.catalogue import load_dataset
from harness.data.dataset import Dataset, Images, fingerprint
from harness.evaluate.runner import Runner
from harness.settings.models import RunnerSettings
from proxies import random_features
from proxies.low_fidelity import LowFidelity
from proxies.rwe import RWE
from spaces.nasnet import NASNet

SPACE, CORES = NASNet(), cpu_count()
GENOMES = [SPACE.sample(np.random.default_rng(seed)) for seed in range(8)]
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")]


def noise(count):
    """32x32 images of noise: the work does not depend on what they show."""
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    images = Images(pixels, np.arange(count) % 10)
    return Dataset("noise", "noise", images, images[:10], tuple("0123456789"), fingerprint(images))


def build(genome, data, proxy):
    torch.manual_seed(0)
    blueprint = Blueprint(data.shape, data.classes, proxy.layers, proxy.channels)
    return SPACE.build(genome, blueprint).to(data.device)


@pytest.fixture
def speed_up(benchmark, tmp_path, capsys, request):
    """Time both sides, print the figures, and return their ratio."""

    def measure(dataset, data, proxy, baseline):
        torch.set_num_threads(CORES)
        few = replace(data, train=data.train.first(32), valid=data.valid.first(32))
        baseline(build(GENOMES[0], few, proxy), few, proxy.model_copy(update={"batch": 32}))
        start = time.perf_counter()
        for genome in GENOMES:
            baseline(build(genome, data, proxy), data, proxy)
        plain_seconds = time.perf_counter() - start

        settings = RunnerSettings(device=data.device.type, store=tmp_path / "store.sqlite")
        with Runner(dataset, settings) as runner:
            space, named = ("nasnet", SPACE), ("timed", proxy)
            texts = [SPACE.format(genome) for genome in GENOMES]
            # Other seeds, one for each worker, take start-up and compilation off the clock.
            runner.evaluate(runner.tasks(space, named, texts[:1], range(1, 1 + CORES)))
            tasks = runner.tasks(space, named, texts, [0])
            start = time.perf_counter()
            outcomes = benchmark.pedantic(runner.evaluate, (tasks,), rounds=1)
            seconds = time.perf_counter() - start
        assert [each.measurements[-1].cause for each in outcomes] == [""] * len(GENOMES)

        ratio = plain_seconds / seconds
        benchmark.extra_info.update(plain_seconds=plain_seconds, ratio=ratio)
        with capsys.disabled():
            print(
                f"\n{request.node.name}: {ratio:.1f}x. {len(GENOMES)} architectures took "
                f"{seconds:.1f} s, and {plain_seconds:.1f} s in plain PyTorch, "
                f"on {outcomes[0].hardware} with {CORES} cores"
            )
        return ratio

    return measure


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def test_features_match(device):
    data = noise(80).on(torch.device(device))
    for genome in GENOMES:
        network, expected = build(genome, data, RWE()), build(genome, data, RWE())
        expected.head = torch.nn.Identity()
        ours, _ = random_features.extract(network, data.train, data.valid, calibrate=False)
        theirs = plain.outputs(expected, data.train)
        # cuDNN convolves in TF32, which has 10 bits of precision.
        assert (ours - theirs).norm() < (1e-5 if device == "cpu" else 1e-2) * theirs.norm()


@pytest.mark.parametrize(
    ("device", "images", "target"),
    [("cpu", 1280, 4), pytest.param("cuda", 50_000, 1, marks=NEEDS_GPU)],
)
def test_rwe(speed_up, device, images, target):
    dataset = noise(images)
    data = dataset.on(torch.device(device))
    assert speed_up(dataset, data, RWE(images=None), plain.rwe) >= target


@pytest.mark.parametrize(
    ("device", "images", "target"),
    [("cpu", 1024, 2), pytest.param("cuda", 2048, 1, marks=NEEDS_GPU)],
)
def test_training_on_digits(speed_up, device, images, target):
    dataset = load_dataset("digits")
    proxy = LowFidelity(layers=5, epochs=1, images=images, valid_images=256, shift=0)
    data = dataset.on(torch.device(device))
    data = replace(data, train=data.train.first(images), valid=data.valid.first(256))
    assert speed_up(dataset, data, proxy, plain.train) >= target


def test_training_at_32x32(speed_up):
    dataset = noise(120)
    proxy = LowFidelity(layers=8, channels=16, epochs=1, shift=0)
    assert speed_up(dataset, dataset.on(torch.device("cpu")), proxy, plain.train) >= 2

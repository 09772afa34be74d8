import math
import os
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from torch import nn

from harness import Proxy
from harness.data import digits
from harness.evaluate.workers.evaluator import using_kernels
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.torch_faults import lay_out
from proxies import latency
from proxies.low_fidelity import LowFidelity
from proxies.reduced import SGD, Adam
from proxies.rwe import RWE
from proxies.shared import random_features
from proxies.shared.anatomy import count_macs
from proxies.shared.initialisation import initialised
from proxies.shared.training import augment, learning_rate

pytestmark = pytest.mark.usefixtures("no_gc")


@pytest.fixture(scope="module")
def data():
    return digits.load().on(torch.device("cpu"))


def small_network(**_):
    layers = [nn.Conv2d(3, 32, 5), nn.BatchNorm2d(32), nn.ReLU(), nn.AdaptiveMaxPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 10))


@pytest.mark.parametrize(
    ("layer", "macs"),
    [
        (nn.Conv2d(4, 4, 3, padding=1, groups=4), 8 * 8 * 4 * 9),
        (nn.Conv2d(4, 6, 3, dilation=2), 4 * 4 * 6 * 4 * 9),
        (nn.Conv2d(4, 6, 1, stride=2), 4 * 4 * 6 * 4),
        (nn.Sequential(nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(256, 5)), 256 * 5),
    ],
)
def test_macs_by_hand(layer, macs):
    assert count_macs(layer, torch.ones(1, 4, 8, 8)) == macs


def test_each_classifier_leaves_out_its_own_fold():
    rows = random_features.training_rows(23, 5)
    for own, seen in enumerate(rows.tolist()):
        assert sorted(seen) == [row for row in range(20) if row // 4 != own]


def test_batched_classifiers_equal_five_trained_by_torch():
    torch.manual_seed(0)
    features, labels, settings = torch.randn(50, 6), torch.randint(3, (50,)), RWE(epochs=8)
    torch.manual_seed(1)
    ours = random_features.fit(features, labels, 3, settings)
    torch.manual_seed(1)
    initial = torch.empty_like(ours).uniform_(-(6**-0.5), 6**-0.5)
    for start, rows, result in zip(
        initial, random_features.training_rows(50, 5), ours, strict=True
    ):
        weights = nn.Parameter(start.clone())
        optimizer = torch.optim.SGD([weights], lr=0.25, momentum=0.9)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
        for _ in range(8):
            optimizer.zero_grad()
            logits = features[rows] @ weights[:-1] + weights[-1]
            nn.functional.cross_entropy(logits, labels[rows]).backward()
            optimizer.step()
            schedule.step()
        torch.testing.assert_close(result, weights.data)


def test_a_majority_beats_a_confident_minority(monkeypatch):
    biases = torch.tensor([[0.1, 0.0]] * 3 + [[0.0, 50.0]] * 2)
    weights = torch.stack([torch.zeros_like(biases), biases], dim=1)
    monkeypatch.setattr(random_features, "fit", lambda *_: weights)
    assert random_features.vote(None, None, torch.zeros(1, 1), 2, RWE()).argmax(1).tolist() == [0]


def test_ridge_matches_scikit_learn():
    torch.manual_seed(0)
    seen, unseen, labels = torch.randn(80, 5) + 3, torch.randn(200, 5) + 3, torch.randint(4, (80,))
    theirs = Ridge(alpha=8).fit(seen.numpy(), nn.functional.one_hot(labels).numpy())
    ours = random_features.ridge(seen, labels, unseen, 4, 0.1)
    assert ours.numpy() == pytest.approx(theirs.predict(unseen.numpy()), abs=1e-5)


def test_standardising_keeps_tiny_features_and_drops_constant_ones():
    features = torch.tensor([[1e-30, 0.3], [3e-30, 0.3], [5e-30, 0.3]])
    scaled, _ = random_features.standardise(features, features)
    torch.testing.assert_close(scaled, torch.tensor([[-1.0, 0], [0, 0], [1, 0]]))


@pytest.mark.parametrize(
    "proxy", [RWE(), RWE(head="ridge", batchnorm="calibrated"), LowFidelity(), Adam()]
)
@pytest.mark.slow
def test_proxies_learn_the_embedded_task_and_not_shuffled_labels(proxy, data):
    assert measure(proxy, small_network, data, 0).score > 30
    shuffled = replace(data, train=replace(data.train, labels=data.train.labels.roll(1)))
    assert measure(proxy, small_network, shuffled, 0).score < 20


def test_a_checkpoint_equals_a_run_of_its_length(data):
    first, second = measure(Adam(epochs=(1, 3), images=128), small_network, data, 0).measurements
    for epochs, checkpoint in ((1, first), (3, second)):
        (alone,) = measure(Adam(epochs=(epochs,), images=128), small_network, data, 0).measurements
        assert (alone.score, alone.extras) == (checkpoint.score, checkpoint.extras)
        assert checkpoint.images == 128 * epochs + Adam().valid_images
    assert second.extras["training_loss_sum"] > first.extras["training_loss_sum"] > 1


def test_a_checkpoint_pays_for_training_so_far_and_its_own_validation(data, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr("harness.evaluate.workers.measure._queued_seconds", lambda: 0)

    def spend(seconds):
        clock[0] += seconds
        return 1.0

    class Stages(Proxy):
        def checkpoints(self):
            return ["a", "b", "c"]

        def evaluate(self, build, data, seed):
            for _ in range(2):
                spend(10)
                yield lambda: spend(1)
            raise FloatingPointError("diverged")

    results = measure(Stages(), None, data, 0).measurements
    assert [(r.status, r.seconds) for r in results] == [("ok", 11), ("ok", 21), ("failed", 20)]


def test_divergence_is_a_recorded_failure_and_no_crash(data):
    def linear(**_):
        return nn.Sequential(nn.Flatten(), nn.Linear(432, 9), nn.Linear(9, 9), nn.Linear(9, 10))

    outcome = measure(SGD(rate=1e9, clip=None), linear, data, 0)
    assert outcome.score is None
    assert "diverged" in outcome.measurements[-1].cause
    assert not outcome.crashed


def test_a_networks_own_drop_path_rate_is_left_alone(tiny_data):
    def trained(**attributes):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, 4))
        vars(network).update(attributes)
        score = LowFidelity(drop_path=0.3).evaluate(lambda **_: network, tiny_data, 0)
        assert attributes.items() <= vars(network).items()
        return score

    assert trained(drop_path_rate=0.1) == trained()


def test_schedules():
    cosine = LowFidelity(rate=1)
    assert learning_rate(cosine, 1, 4) == pytest.approx((1 + math.cos(math.pi / 4)) / 2)
    linear = LowFidelity(rate=0.5, schedule="linear", warmup_epochs=5, final_rate=1e-5)
    rates = [learning_rate(linear, epoch, 250) for epoch in (0, 1, 5, 250)]
    assert rates == pytest.approx([0, 0.1, 0.5, 1e-5])


def test_augmentation_treats_each_image_on_its_own():
    torch.manual_seed(0)
    images = torch.zeros(500, 1, 8, 8)
    images[:, 0, 3, 1] = 1
    moved = augment(images, LowFidelity(shift=0.125), mirror=True).nonzero()[:, 2:]
    assert set(map(tuple, moved.tolist())) == {(y, x) for y in (2, 3, 4) for x in (0, 1, 2)}
    for mirror, columns in ((True, {1, 6}), (False, {1})):
        flipped = augment(images, LowFidelity(flip=True), mirror)
        assert set(flipped.nonzero()[:, 3].tolist()) == columns
    erased = (augment(images + 1, LowFidelity(cutout=0.5), True) == 0).sum((1, 2, 3))
    assert (erased.min(), erased.max()) == (4, 16)


@pytest.mark.parametrize("channels", [3, 4, 6])
def test_narrow_strided_pointwise_gradients_are_right(channels):
    """Left to torch's own channels-last kernel, these abort the process."""
    for seed in range(6):
        torch.manual_seed(seed)
        layer, x = nn.Conv2d(channels, 4, 1, 2), torch.randn(16, channels, 12, 11)
        exact = torch.conv2d(x.double(), layer.weight.double(), layer.bias.double(), 2)
        (expected,) = torch.autograd.grad(exact.square().sum(), layer.weight)
        lay_out(layer, x.device)
        output = layer(x.contiguous(memory_format=torch.channels_last))
        (found,) = torch.autograd.grad(output.square().sum(), layer.weight)
        assert (found - expected).norm() < 1e-5 * expected.norm()


def test_the_smooth_scores_equal_scikit_learns_fits():
    torch.manual_seed(0)
    labels = torch.arange(24) % 3
    features = torch.randn(24, 5) + labels[:, None]
    x, y = features.double().numpy(), nn.functional.one_hot(labels).double().numpy()
    errors = 0
    for row in range(24):
        others = [each for each in range(24) if each != row]
        guess = Ridge(alpha=0.1 * 24).fit(x[others], y[others]).predict(x[row : row + 1])
        errors += ((guess - y[row]) ** 2).sum()
    expected = 1 - errors / ((y - y.mean(0)) ** 2).sum()
    assert random_features.explained_variance(features, labels, 3, 0.1, True) == pytest.approx(
        expected
    )
    seen = r2_score(y, Ridge(alpha=0.1 * 24).fit(x, y).predict(x), multioutput="variance_weighted")
    assert random_features.explained_variance(features, labels, 3, 0.1, False) == pytest.approx(
        seen
    )


def test_a_gain_scales_the_weights_and_the_default_leaves_stored_keys_alone():
    layer = nn.Conv2d(2, 2, 1)
    before = layer.weight.clone()
    torch.testing.assert_close(
        initialised(layer, torch.ones(2, 2, 1, 1), "network", 1.5).weight, 1.5 * before
    )
    assert "gain" not in RWE().identity()
    assert RWE(gain=1.5).identity()["gain"] == 1.5


@pytest.mark.parametrize(
    ("platform", "counts_waiting"),
    [
        pytest.param(
            "linux", False, marks=pytest.mark.skipif(os.name == "nt", reason="a coarse clock")
        ),
        ("win32", True),
    ],
)
def test_latency_counts_work_and_not_waiting(platform, counts_waiting, tiny_data, monkeypatch):
    class Interrupted(nn.Module):
        def forward(self, images):
            end = time.thread_time() + 0.002
            while time.thread_time() < end:
                pass
            time.sleep(0.02)

    monkeypatch.setattr(latency, "sys", SimpleNamespace(platform=platform))
    milliseconds = -latency.Latency(passes=3).evaluate(Interrupted, tiny_data, 0).value
    assert milliseconds >= 2
    assert (milliseconds > 15) == counts_waiting


def test_a_slow_burst_does_not_set_a_tiny_networks_latency(tiny_data, monkeypatch):
    durations, now = iter([3e-4] * 24 + [1e-4] * 1000), [0.0]

    class Disturbed(nn.Module):
        def forward(self, images):
            now[0] += next(durations)

    clock = SimpleNamespace(thread_time=lambda: now[0], perf_counter=lambda: now[0])
    monkeypatch.setattr(latency, "time", clock)
    assert latency.Latency().evaluate(Disturbed, tiny_data, 0).value == pytest.approx(-0.1)


def test_rwe_takes_fewer_images_at_once_if_the_network_enlarges_them(tiny_data, monkeypatch):
    monkeypatch.setattr(random_features, "MAP_VALUES", 16 * 3 * 48 * 48)
    sizes, enlarge = [], nn.Upsample(48)
    enlarge.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[0]))
    network = nn.Sequential(enlarge, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 4))
    with using_kernels(False):
        RWE(head="fit").evaluate(lambda: network, tiny_data, 0)
    assert max(sizes) == 16
    on_gpu = random_features.chunk_size(torch.Size([3, 12, 12]), torch.device("cuda"), 3 * 48 * 48)
    assert on_gpu == 16

"""Regression, signals and tokens, through the proxies, the report and `train`."""

import json
import re
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import Ridge
from torch import nn

import harness
from examples import signals
from harness import Blueprint, InputError, Unsupported, registry
from harness.analyse.truth import spread
from harness.data.arrays import from_arrays
from harness.evaluate.workers.evaluator import using_kernels
from proxies import fast
from proxies.reference import Reference
from proxies.rwe import RWE
from proxies.shared.training import Trainer
from tests.studies import skip_figures, without_figures

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
Y = X @ RNG.normal(size=(4, 2)) * [1, 1000] + RNG.normal(size=(300, 2)) * [1, 500] + 70
PIXELS = RNG.integers(256, size=(60, 8, 8, 3), dtype=np.uint8)
SHORT = {"optimizer": "adamw", "rate": 0.02, "epochs": 2, "batch": 32}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch, pool):
    monkeypatch.setenv("HARNESS_DATA", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)
    torch.manual_seed(0)


def data_of(x, y):
    return from_arrays({"x": x, "y": y}, "test", []).on(CPU)


def linear(**_):
    return nn.Sequential(nn.Linear(4, 2))


def halves(rows):
    """Two token ids, labelled by which is the larger."""
    x = np.random.default_rng(0).integers(6, size=(rows, 2))
    return x, np.where(x[:, 0] > x[:, 1], "falling", "rising")


def encoder(trial):
    width = trial.suggest_int("width", 2, 40)
    return nn.Sequential(nn.Embedding(6, width), nn.Flatten(), nn.Linear(2 * width, 2))


def r2_score(truth, predicted, **options):
    return metrics.r2_score(np.asarray(truth), np.asarray(predicted), **options)


def test_r_squared_matches_scikit_learn():
    data = data_of(X, Y)
    labels = data.valid.labels
    outputs = labels + torch.randn_like(labels) * torch.tensor([0.3, 2])
    assert data.metric(outputs, labels) == pytest.approx(100 * r2_score(labels, outputs), abs=1e-3)
    one = labels[:, :1]  # an output without its axis must not broadcast
    assert (data.metric(one[:, 0], one), data.loss(one[:, 0], one)) == (100, 0)
    with pytest.raises(Unsupported, match="no R²"):
        data.metric(outputs[:1], labels[:1])


@pytest.mark.parametrize("head", ["sgd", "ridge", "fit"])
def test_rwe_on_regression_is_the_r_squared_of_ridge(head):
    data = data_of(X, Y)
    seen, unseen = ((s.images(slice(None)), s.labels) for s in (data.train, data.valid))
    if head == "fit":
        seen = unseen = [torch.cat(pair) for pair in zip(seen, unseen, strict=True)]
    model = Ridge(alpha=0.1 * len(seen[0])).fit(*seen)
    ours = RWE(head=head, scaling="raw").evaluate(linear, data, 0).value
    weights = "variance_weighted" if head == "fit" else "uniform_average"
    theirs = r2_score(unseen[1], model.predict(unseen[0]), multioutput=weights)
    assert ours == pytest.approx(100 * theirs, abs=1e-3)


def test_training_on_regression_reaches_least_squares():
    data = data_of(X, Y)
    seen, unseen = ((s.images(slice(None)), s.labels) for s in (data.train, data.valid))
    best = 100 * r2_score(unseen[1], Ridge(alpha=0).fit(*seen).predict(unseen[0]))
    ours = Reference(epochs=20, batch=50, label_smoothing=0.1).evaluate(linear, data, 0).value
    assert ours == pytest.approx(best, abs=1)


def test_adamw_decays_weights_apart_from_the_gradient():
    network, batch = linear(), (torch.zeros(2, 4), torch.tensor([0, 1]))
    before = network[0].weight.clone()
    recipe = Reference(optimizer="adamw", rate=0.1, weight_decay=0.5, schedule="constant")
    Trainer(network, recipe, 1).run_epoch(0, [batch], 1)
    torch.testing.assert_close(network[0].weight, 0.95 * before)


@pytest.mark.slow
def test_a_replayed_step_follows_the_tasks_loss():
    data, space = data_of(PIXELS, PIXELS[:, 0, 0, :2] / 3), registry.spaces().load("nb201")()
    network = space.build(space.sample(np.random.default_rng(0)), Blueprint(data.shape, 2, 1, 4))
    assert fast.suits_replay(network, 16 * 64)
    scores = []
    for kernels in (True, False):
        torch.manual_seed(0)
        with using_kernels(kernels):
            recipe = Reference(epochs=2, batch=16, rate=0.01)
            scores.append(recipe.evaluate(lambda **_: deepcopy(network), data, 0))
    assert scores[0].value == pytest.approx(scores[1].value, abs=0.05)
    assert scores[0].extras == pytest.approx(scores[1].extras, rel=1e-3)


@pytest.mark.parametrize(
    ("x", "y", "applies"),
    [
        (PIXELS, np.arange(60) % 2, True),
        (PIXELS, Y[:60], False),
        (PIXELS / 255, np.arange(60) % 2, False),  # not images, as the channels aren't first
        (X[:60], np.arange(60) % 2, False),
    ],
)
def test_only_images_with_classes_are_augmented(x, y, applies):
    def loss(**augmentation):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.Linear(x[0].size, 2))
        recipe = Reference(epochs=1, rate=0.001, **augmentation)
        return recipe.evaluate(lambda **_: network, data_of(x, y), 0).extras

    assert (loss(shift=0.25, flip=True, cutout=0.5) != loss()) == applies


@pytest.mark.parametrize(("median", "near"), [(-20, True), (9, True), (11, False)])
def test_an_r_squared_under_ten_percent_is_near_chance(median, near):
    assert spread(np.array([median]), chance=0)["near_chance"] == near


@pytest.mark.parametrize("command", ["run", "search", "tune", "calibrate", "train"])
def test_an_image_space_refuses_other_data_before_any_work(command, pool):
    with pytest.raises(InputError, match=r"nasnet take images, and .* has rows of 4 floats"):
        getattr(harness, command)(data=(X, Y))
    assert not pool.ran


@pytest.mark.slow
def test_the_study_of_signals():
    changes = {"architectures": 5, "truth_repeats": 1, "reference": SHORT | {"shift": 0.1}}
    result = signals.study(data=signals.tones(600, 32), **changes)
    scores = result.scores.pivot(index="architecture", columns="proxy", values="score")
    assert (result.scores.status == "ok").all()
    assert scores["rwe"].max() > 20
    assert result.scores.truth.max() > 50
    assert (result.fidelity.chance_accuracy == 0).all()
    assert "test R² (%)" in " ".join(result.verdict)
    assert any("are not applied" in note for note in result.notes)
    again = harness.run(result.out / "study.json", out="again")
    assert again.scores.score.tolist() == result.scores.score.tolist()


@pytest.mark.slow
def test_guessing_the_commonest_class_is_chance():
    x, _ = halves(300)
    rare = np.arange(300) % 10 == 0
    changes = {"architectures": 3, "truth_repeats": 1, "reference": SHORT, "proxies": "params"}
    data = x, rare, x[:100], rare[:100]
    row = harness.run(spaces=encoder, data=data, truth="train", **changes).fidelity.iloc[0]
    assert (row.chance_accuracy, row.near_chance) == (90, True)


@pytest.mark.slow
def test_a_trained_regression_is_exported_in_the_datas_own_units():
    x, y = signals.tones(500, 32)
    x = 100 * x + 2000
    keys = {"spaces": signals.Filters, "architectures": "5-5-5", "out": "out", **SHORT}
    run = harness.train(data=(x[:400], y[:400], x[400:], y[400:]), **keys)
    model = torch.export.load("out/model.pt2").module()
    predicted = model(torch.tensor(x[400:], dtype=torch.float32)).detach()
    assert run.r2 == pytest.approx(100 * r2_score(y[400:], predicted), abs=0.01)
    saved = json.loads(Path("out/train.json").read_text())
    assert 30 < saved["r2_interval"][0] < saved["r2"] < saved["r2_interval"][1] < 100
    assert not re.search("accuracy|image ", Path("out/report.md").read_text())


@pytest.mark.slow
def test_a_trained_network_is_exported_for_token_ids(monkeypatch):
    monkeypatch.setattr("harness.commands.train.report.write_report", without_figures)
    x, y = halves(300)
    train = partial(harness.train, spaces=encoder, architectures="width=8", **SHORT)
    run = train(data=(x[:200], y[:200], x[200:], y[200:]))
    logits = torch.export.load(run.out / "model.pt2").module()(torch.tensor(x[200:]))
    assert run.top1 == (np.array(run.class_names)[logits.argmax(1)] == y[200:]).sum()

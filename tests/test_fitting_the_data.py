"""The user's networks on data that they may not fit, and the advice that their studies get."""

import json
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness import cli
from harness.evaluate.workers.networks import blank_data
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from tests.plugins import Widths
from tests.studies import skip_figures

X = np.random.default_rng(0).normal(size=(120, 4))
CLASSES, QUANTITY = (X, X[:, :3].argmax(1)), (X, X[:, 0])
WIDTHS = range(1, 9)
SCRAMBLED = dict(zip((f"w{n}" for n in WIDTHS), (51, 55, 50, 57, 52, 54, 58, 56), strict=True))


@pytest.fixture(autouse=True)
def folder(tmp_path, pool, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HARNESS_DATA", str(tmp_path))
    skip_figures(monkeypatch)


def mlp(outputs, width=4):
    return nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, outputs))


class Pair(nn.Sequential):
    def forward(self, x):
        return super().forward(x), None


def lazy(trial, outputs=3):
    width = trial.suggest_int("width", 2, 9)
    return Pair(nn.LazyLinear(width), nn.ReLU(), nn.Linear(width, outputs))


@pytest.mark.parametrize(("data", "right", "wrong"), [(CLASSES, 3, 2), (QUANTITY, 1, 2)])
def test_outputs_that_give_no_loss_are_declined(data, right, wrong):
    with pytest.warns(UserWarning, match=f"outputs number {wrong}, .* targets {right}"):
        table = harness.score([mlp(right), mlp(wrong)], "snip,nwot", data=data)
    assert table.isna().to_numpy().tolist() == [[False, False], [True, False]]
    assert f"so {right} for each input" in table.attrs["reasons"]["snip"][1]


def test_one_logit_for_two_classes_has_no_accuracy():
    data = blank_data((1, 1, 1), 2, torch.device("cpu"))
    with pytest.raises(harness.Unsupported, match="one output for each class"):
        data.metric(torch.ones(4, 1), torch.zeros(4))


def test_spare_outputs_are_scored_with_a_warning(recwarn):
    assert harness.score(partial(mlp, 3), "rwe", data=CLASSES) > 0
    assert not recwarn
    with pytest.warns(UserWarning, match="outputs number 1,000"):
        assert harness.score(partial(mlp, 1000), "snip", data=CLASSES) > 0
    models = {"fits": mlp(3), "imagenet": mlp(1000)}
    harness.run(spaces=models, truth="none", proxies="params", data=CLASSES, out="out")
    (warning,) = (note for note in harness.report("out").notes if "outputs" in note)
    assert "1 of the 2 networks" in warning and "3 classes" in warning
    assert "imagenet has 1,000" in warning


def test_score_seeds_every_generator_and_puts_it_back():
    def noise(network, data):
        return random.random() + np.random.rand() + torch.rand(1)  # noqa: NPY002

    before = random.getstate()
    first, again, other = (harness.score(nn.ReLU(), noise, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert random.getstate() == before


@pytest.mark.slow
def test_train_takes_what_run_takes(capsys):
    np.savez("data.npz", x=X, y=CLASSES[1])
    keys = {"architectures": "width=5", "data": "data.npz", "epochs": 1, "batch": 16}
    trained = harness.train(spaces=lazy, **keys)
    assert (trained.params, trained.export_failure) == (5 * 5 + 6 * 3, "")
    words = [f"{key}={value}" for key, value in keys.items()]
    assert cli.main(["train", f"spaces={__name__}:lazy", "lazy.outputs=2", *words]) == 2
    assert "one output for each class" in capsys.readouterr().err


def test_the_truth_of_a_regression_is_no_accuracy():
    models = {name: mlp(1, int(name[1:])) for name in SCRAMBLED}
    truth = {name: value / 100 for name, value in SCRAMBLED.items()}
    result = harness.run(spaces=models, truth=truth, proxies="params", data=QUANTITY)
    assert result.scores.truth.max() == 0.58
    said = " ".join(result.verdict)
    assert "accuracy" not in said
    assert "can have at most 8." in said


class Listed(Widths):
    def fixed_count(self):
        return 50


@pytest.mark.parametrize(
    ("space", "given", "advice"),
    [
        (Widths, False, "needs full training"),
        (Listed, False, "at most 50."),
        (Widths, True, "needs full training"),
    ],
)
def test_the_way_to_a_larger_study_is_one_that_works(tmp_path, space, given, advice):
    rows = "".join(f"{name},{value}\n" for name, value in SCRAMBLED.items())
    (tmp_path / "truth.csv").write_text("architecture,accuracy\n" + rows)
    result = harness.run(spaces=space, truth=SCRAMBLED if given else "truth.csv", proxies="params")
    assert advice in " ".join(result.verdict)
    (verdict,) = json.loads((result.out / "verdict.json").read_text()).values()
    assert verdict["command"] is None


@pytest.mark.parametrize(
    ("keys", "needs_python"),
    [
        ({"spaces": lazy}, False),
        ({"spaces": Widths(), "proxies": "nwot"}, False),
        ({"spaces": partial(lazy, outputs=5)}, True),
        ({"proxies": lambda network, data: 1}, True),
        ({"spaces": type("Mine", (Widths,), {"__module__": "__main__"})}, True),
    ],
)
def test_no_command_is_advised_for_what_it_cannot_name(keys, needs_python):
    assert (resolve(RunSettings, None, keys).as_keys() == {}) == needs_python

import json
import time
from pathlib import Path

import numpy as np
import pytest

import harness
from harness import InputError, Proxy
from harness.calibration.model import Model, choose_parts
from harness.calibration.proxy import Combined
from harness.plan.fitting import caveats
from harness.render import document, study
from tests.plugins import Rank, width


class Tens(Proxy):
    def evaluate(self, build, data, seed):
        return width(build) // 10


class Units(Proxy):
    def evaluate(self, build, data, seed):
        return width(build) % 10


class Dear(Proxy):
    def evaluate(self, build, data, seed):
        time.sleep(0.02)
        return width(build) * 7919 % 13


def write_truth(accuracy):
    rows = "".join(f"w{n},{accuracy(n)}\n" for n in range(1, 51))
    Path("truth.csv").write_text("architecture,accuracy\n" + rows)


@pytest.fixture
def calibrate(widths):
    # Neither part ranks this well alone, and size doesn't either.
    write_truth(lambda n: 50 + 2 * (n // 10) - n % 10)
    keys = {"proxies": [Tens, Units, Dear], "calibration": 20, "splits": 2, "out": "out"}
    return lambda **changes: harness.calibrate(**keys | widths | changes)


def test_the_combination_beats_its_parts_and_serves_as_a_proxy(calibrate, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(study, "write_report", document.write_report)
        result = calibrate()
    rows = result.fidelity.set_index("proxy")
    assert rows.spearman["combined"] > 0.9 > rows.spearman.drop("combined").abs().max()
    assert rows.n["combined"] == 30
    assert set(result.curve.calibration) == {10, 20}

    saved = json.loads(result.file.read_text())
    parts = [part["name"] for part in saved["parts"]]
    assert f"{__name__}:Dear" not in parts
    assert rows.seconds["combined"] == pytest.approx(rows.seconds[parts].sum())
    assert not set(saved["architectures"]) & set(result.scores.architecture)

    def combined(scores):
        return scores[scores.proxy == "combined"].set_index("architecture").score.to_dict()

    alone = harness.run(result.out / "combined.toml")
    assert combined(alone.scores) == pytest.approx(combined(result.scores))
    assert not any("fitted on" in note for note in alone.notes)
    everything = harness.run(result.out / "combined.toml", skip=0, architectures=50)
    assert any("fitted on 20 of these 50" in note for note in everything.notes)
    (note,) = caveats("combined", Combined(file=result.file), "nasnet", "digits")
    assert "calibrated on tests.plugins:Widths/digits, and this is nasnet/digits" in note


def test_a_search_takes_the_combination(calibrate, widths):
    pytest.importorskip("pygmo")
    file = str(calibrate(proxies=[Rank, Units]).file)
    found = harness.search(proxies=file, population=4, generations=2, **widths)
    assert found.history.score.notna().sum() == 8


def test_held_out_accuracies_play_no_part_in_the_model(calibrate):
    first = json.loads(calibrate(proxies=[Units], price=0).file.read_text())
    seen = first["architectures"]
    write_truth(lambda n: 50 + 2 * (n // 10) - n % 10 if f"w{n}" in seen else 99 - n)
    assert json.loads(calibrate(proxies=[Units], price=0).file.read_text()) == first


def test_a_score_depends_on_no_other_architecture_and_on_no_scale():
    features = np.random.default_rng(0).normal(size=(30, 3))
    features[3, 1] = features[25, 0] = np.nan
    truth = np.nansum(features, axis=1)
    model = Model.fit(features[:20], truth[:20])
    together = model.predict(features[20:])
    assert [model.predict([row])[0] for row in features[20:]] == pytest.approx(together)
    scaled = Model.fit(1e9 * features[:20], truth[:20] / 100)
    assert scaled.predict(1e9 * features[20:]) == pytest.approx(together)


def test_of_two_equal_parts_the_cheaper_stays():
    truth = np.random.default_rng(0).normal(size=30)
    features = dict.fromkeys(["dear", "cheap"], truth[:, None])
    assert choose_parts(features, truth, {"dear": 9, "cheap": 1}, 0.5) == ["cheap"]


@pytest.mark.parametrize(
    ("contents", "message"),
    [('{"format": 2}', "newer release"), ("[1, 2", "damaged"), (None, "can't read")],
)
def test_an_unusable_file_is_named(widths, contents, message):
    if contents:
        Path("combined.json").write_text(contents)
    with pytest.raises(InputError, match=message):
        harness.run(proxies="combined.json", **widths)

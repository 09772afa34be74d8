import json
import re
import time
from pathlib import Path

import numpy as np
import pytest

import harness
from harness import InputError, Proxy
from harness.calibration.model import Model, choose_parts
from harness.calibration.proxy import Combined
from harness.data import digits
from harness.plan.model import DataFacts
from harness.plan.notes import on_calibration
from harness.render import document
from harness.reporting import result as study
from tests.plugins import TRAINED, Rank, Widths, width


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


@pytest.mark.slow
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
    everything = harness.run(result.out / "combined.toml", skip=0, architectures=50)
    assert combined(everything.scores) == pytest.approx(combined(result.scores))
    sizes = everything.fidelity.set_index("proxy").n
    assert (sizes["combined"], sizes["params"]) == (30, 50)
    with pytest.raises(InputError, match="learnt from all 20"):
        harness.run(result.out / "combined.toml", skip=0, architectures=20)
    proxy, data = Combined(file=result.file), DataFacts.of(digits.load())
    (note,) = on_calibration("combined", proxy, "nasnet", data)
    assert "calibrated on tests.plugins:Widths/digits, and this is nasnet/digits" in note
    resized = data.model_copy(update={"fingerprint": "another"})
    (note,) = on_calibration("combined", proxy, "tests.plugins:Widths", resized)
    assert "other images" in note


@pytest.mark.slow
def test_a_search_takes_the_combination(calibrate, widths):
    pytest.importorskip("pygmo")
    file = calibrate(proxies=[Rank, Units]).file
    found = harness.search(proxies=str(file), population=8, generations=2, **widths)
    assert found.history.score.notna().sum() == 16
    unseen = set(found.sample.architecture) - set(Combined(file=file).fitted_on())
    assert found.fidelity.set_index("sample").n["random sample"] == len(unseen) < len(found.sample)
    assert any("correlations leave them out" in note for note in found.notes)


class Scaled(Widths):
    def build(self, genome, blueprint):
        return super().build(genome * blueprint.channels, blueprint)


@pytest.mark.slow
def test_a_combination_keeps_the_size_that_it_was_calibrated_at(calibrate):
    result = calibrate(spaces=Scaled(channels=1), proxies=[Tens, Units])
    own, wider = (
        harness.run(result.out / "combined.toml", Scaled={"channels": channels}).scores
        for channels in (1, 10)
    )
    own, wider = (rows.score[rows.proxy == "combined"].tolist() for rows in (own, wider))
    assert own == wider
    assert len(set(own)) > 20


@pytest.mark.slow
def test_a_sorted_file_is_split_at_random(calibrate):
    Path("sorted.txt").write_text("".join(f"w{n}\n" for n in range(1, 51)))
    result = calibrate(architectures="sorted.txt", proxies=[Tens, Units])
    seen = Combined(file=result.file).fitted_on()
    assert {int(text[1:]) // 10 for text in seen} >= {0, 1, 2, 3, 4}
    again = harness.run(result.out / "combined.toml")
    assert set(again.scores.architecture) == set(result.scores.architecture)


@pytest.mark.slow
def test_the_report_counts_the_trainings_and_names_mixed_hardware(calibrate, widths, pool):
    keys = TRAINED | {"proxies": [Tens, Units], "architectures": 16}
    harness.run(**widths | keys | {"architectures": 8})
    pool.hardware = "another processor"
    result = calibrate(**keys, calibration=8)
    assert set(result.fidelity.hardware) == {"another processor, 1 thread"}
    assert re.search(
        r"8 fully trained architectures, which took [1-9][\d.]* m?s", " ".join(result.verdict)
    )


@pytest.mark.slow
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
    [('{"format": 3}', "newer release"), ("[1, 2", "damaged"), (None, "can't read")],
)
def test_an_unusable_file_is_named(widths, contents, message):
    if contents:
        Path("combined.json").write_text(contents)
    with pytest.raises(InputError, match=message):
        harness.run(proxies="combined.json", **widths)

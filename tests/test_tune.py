import re
import time
from collections import OrderedDict
from pathlib import Path

import optuna
import pandas as pd
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from torch import nn

import harness
from harness import InputError, Proxy, Range, registry
from harness.cli import main
from harness.render import document
from harness.reporting import result as study
from tests.plugins import TRAINED, Noisy, Widths, width
from tests.studies import without_figures

NOISY = "tests.plugins:Noisy"


class Patient(Proxy):
    """Right only when it takes its time."""

    tunable = {"wait": (0.0, 0.2)}

    wait: float = 0.0

    def evaluate(self, build, data, seed):
        time.sleep(self.wait)
        return width(build) if self.wait else width(build) % 30


@pytest.fixture
def tune(widths):
    return lambda **changes: harness.tune(
        **{"proxies": NOISY, "tuning": 20, "trials": 14, "out": "out"} | widths | changes
    )


@pytest.mark.slow
def test_tuning_finds_the_setting_and_proves_it_on_unseen_architectures(tune, pool, monkeypatch):
    monkeypatch.setattr(study, "write_report", document.write_report)
    result = tune()
    assert result.best.sign == 1
    assert result.best.noise < 4
    rows = result.fidelity.set_index("proxy")
    assert rows.spearman[f"{NOISY} (tuned)"] > 0.9 > rows.spearman[NOISY]
    assert "rank better" in result.verdict[1]
    shares = result.importance.set_index("setting").importance
    assert shares.noise + shares.sign > shares.unused
    assert re.search(r"\| sign .*\| -1: [-+]\d\.\d\d ", (result.out / "report.md").read_text())
    assert (result.out / "figures" / "trials.pdf").exists()

    in_trials = {text for _, text in pool.ran[:20]}
    assert len(in_trials) == 20
    assert set(result.scores.architecture) == {f"w{n}" for n in range(1, 51)} - in_trials

    pool.ran.clear()
    again = harness.run(result.out / "best.toml").fidelity.set_index("proxy")
    assert again.spearman[NOISY] == rows.spearman[f"{NOISY} (tuned)"]
    assert not pool.ran
    with pytest.raises(InputError, match="would draw some of them again"):
        harness.run(result.out / "best.toml", seed=1)


@pytest.mark.slow
def test_an_interrupted_tuning_resumes_and_opens_in_optuna(tune, pool):
    def interrupt(task):
        if len(pool.ran) == 50:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pool, "crashes", interrupt)
        tune(trials=4)
    resumed = tune(trials=4)
    assert len(pool.ran) == 4 * 20 + 30 * (3 + (resumed.best != Noisy()))
    fresh = tune(trials=4, out="fresh")
    columns = ["spearman", *Noisy.tunable]
    pd.testing.assert_frame_equal(resumed.trials[columns], fresh.trials[columns])

    storage = JournalStorage(JournalFileBackend("out/optuna.journal"))
    opened = optuna.load_study(study_name=None, storage=storage)
    assert max(trial.values[0] for trial in opened.best_trials) == resumed.trials.spearman.max()


@pytest.mark.slow
def test_a_cost_limit_rules_out_the_better_setting(tune):
    small = {"proxies": Patient, "architectures": 16, "tuning": 12, "trials": 6}
    assert tune(**small).best.wait == 0.2
    limited = tune(**small, max_seconds=0.15, out="limited")
    assert limited.best.wait == 0
    assert limited.trials.wait.max() == 0.2


class Listed(Proxy):
    """Its choices are lists, and numbers beside None."""

    tunable = {"signs": [(1, -1), (1, 1)], "cap": (None, 1000)}

    signs: tuple[int, ...] = (1, -1)
    cap: int | None = None

    def evaluate(self, build, data, seed):
        return self.signs[-1] * width(build)


def test_lists_and_none_can_be_choices(tune, monkeypatch):
    monkeypatch.setattr(study, "write_report", without_figures)
    result = tune(proxies=Listed, trials=3)
    assert list(result.trials.signs) == ["1,-1", "1,1", "1,-1"]
    assert result.best == Listed(signs=(1, 1))
    report = (result.out / "report.md").read_text()
    assert f"| 1,1: {2 * result.trials.spearman[1]:+.2f} |" in report
    assert "| 1000: +0.00 |" in report
    assert "signs=1,1 cap=none" in report


def test_a_trial_with_crashes_cannot_win_until_it_is_tried_again(tune, pool, monkeypatch):
    monkeypatch.setattr(
        pool,
        "crashes",
        lambda task: getattr(task.proxy, "sign", 0) == 1 and task.architecture < "w3",
    )
    result = tune(trials=2)
    assert result.best.sign == -1
    assert "crashed" in result.trials.cause[0]
    monkeypatch.setattr(pool, "crashes", lambda task: False)
    healed = tune(trials=2)
    assert (healed.best.sign, list(healed.trials.cause)) == (1, ["", ""])


def test_a_crashed_reference_is_tried_once_and_spares_the_trials(tune, pool, monkeypatch):
    def first_reference(task):
        return task.proxy_name == "reference" and "reference" not in dict(pool.ran)

    monkeypatch.setattr(pool, "crashes", staticmethod(first_reference))
    monkeypatch.setattr("harness.evaluate.progress._training_seconds", lambda *_: 1)
    result = tune(**TRAINED, trials=2, architectures=16, tuning=8)
    assert result.trials.spearman.notna().all()
    assert [name for name, _ in pool.ran].count("reference") == 16


def test_a_setting_that_the_user_gives_stays_fixed(tune):
    result = tune(trials=3, Noisy={"sign": -1})
    assert result.best.sign == -1
    assert "sign" not in result.trials


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"proxies": "params"}, "nothing to tune"),
        ({"proxies": "zero-cost"}, "one name in proxies="),
        ({"tuning": 49}, "each side needs 4"),
        ({"truth": "none"}, "ground truth"),
    ],
)
def test_bad_input_is_refused_before_any_work(tune, pool, changes, message):
    with pytest.raises(InputError, match=message):
        tune(**changes)
    assert not pool.ran


@pytest.mark.parametrize("name", registry.proxies().targets)
def test_built_in_ranges_are_valid_settings(name):
    kind = registry.proxies().load(name)
    for key, tried in kind.tunable.items():
        for value in (tried.low, tried.high) if isinstance(tried, Range) else tried:
            assert getattr(kind(**{key: value}), key) == value


@pytest.mark.parametrize("change", ["removed", "truth"])
def test_a_resumed_tuning_has_the_values_of_today(tune, monkeypatch, change):
    keys = {"trials": 2, "tuning": 6, "architectures": 10}
    assert tune(**keys).best.sign == 1
    if change == "removed":
        monkeypatch.setattr(Noisy, "evaluate", lambda self, build, *_: -self.sign * width(build))
        assert main(["store", "remove", f"proxies={NOISY}", "confirm=true"]) == 0
    else:
        rows = "".join(f"w{n},{90 - n}\n" for n in range(1, 51))
        Path("truth.csv").write_text("architecture,accuracy\n" + rows)
    resumed, fresh = tune(**keys), tune(**keys, out="fresh")
    assert resumed.best == fresh.best
    assert resumed.best.sign == -1
    assert resumed.trials.spearman.tolist() == fresh.trials.spearman.tolist()


def test_the_saved_settings_name_the_held_out_side_though_networks_repeat(tune):
    class Twins(Widths):
        def build(self, genome, blueprint):
            layers = enumerate(super().build(1 + genome // 3, blueprint))
            return nn.Sequential(OrderedDict((f"w{genome}_{at}", each) for at, each in layers))

    result = tune(spaces=Twins, trials=1, tuning=6)
    again = harness.run(result.out / "best.toml", spaces=Twins)
    assert set(again.scores.architecture) == set(result.scores.architecture)


def test_trials_that_other_hardware_timed_are_not_on_the_front(tune, pool):
    keys = {"tuning": 6, "architectures": 10}
    tune(**keys, trials=2)
    pool.hardware = "another processor"
    trials = tune(**keys, trials=3).trials
    assert trials.seconds.notna().tolist() == [True, True, False]
    assert not trials.front[2]
    assert trials.spearman[trials.best].item() == trials.spearman.max()

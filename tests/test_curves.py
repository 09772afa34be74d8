"""`curves`: the safe epoch, the pruners' replay, and the files."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from scipy import stats

import harness
from harness.analyse import pruning
from harness.analyse.curves import Curve, Curves, Ranker, first_safe
from harness.cli import main
from harness.reporting.curves import Section
from spaces.nb201 import NB201
from tests.studies import without_figures


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pruning, "ORDERS", 1)
    monkeypatch.setattr("harness.commands.curves.command.write_report", without_figures)


def learning(noise, n=60, seed=0):
    """Runs by epochs. Each epoch has this much noise beside a run's quality, whose spread is 1."""
    rng, noise = np.random.default_rng(seed), np.array(noise)
    return (
        rng.normal(size=(n, 1)) + noise * rng.normal(size=(n, len(noise))) + np.arange(len(noise))
    )


def wide(values):
    return pd.DataFrame(values, columns=[f"val_acc_{e + 1}" for e in range(values.shape[1])])


def test_the_files_match_scipy_and_the_answer_is_not_the_first_crossing():
    values = learning([3, 0.01, 2, 0.05, 0.05, 0])
    wide(values).assign(params=np.arange(60)).to_csv("log.csv")
    assert main(["curves", "log.csv", "out=out"]) == 0
    table = pd.read_csv("out/curves.csv").set_index("epoch")
    for epoch, column in enumerate(values.T, 1):
        row, final = table.loc[epoch], values[:, -1]
        expected = stats.spearmanr(column, final)[0], stats.kendalltau(column, final)[0]
        assert (row.spearman, row.kendall) == pytest.approx(expected)
        assert row.spearman_low < row.spearman <= row.spearman_high
        assert row.regret == pytest.approx(final.max() - final[column.argmax()])
        top = final.argsort()[-10:]
        assert row.top_spearman == pytest.approx(stats.spearmanr(column[top], final[top])[0])
    assert json.loads(Path("out/verdict.json").read_text())["enough_epochs"] == 4
    assert {"rule", "saved", "regret"} <= set(pd.read_csv("out/stopping.csv"))


def test_no_epoch_is_enough_where_only_the_last_ranks_or_few_finished():
    assert harness.curves(wide(learning([2, 2, 0], n=15))).enough_epochs is None
    values = learning([0, 0, 0])
    values[5:, -1] = np.nan
    result = harness.curves(wide(values))
    assert result.enough_epochs is None and "Too few" in result.verdict[0]
    assert result.scores.ending.value_counts().to_dict() == {"unfinished": 55, "finished": 5}


@pytest.mark.slow
def test_a_stored_study_is_read_in_its_direction_and_correlate_sends_its_curves_here():
    study, values = optuna.create_study(storage="sqlite:///my study.db"), learning([1, 0], n=10)
    for row in values:
        study.add_trial(optuna.create_trial(value=row[1], intermediate_values=dict(enumerate(row))))
    assert harness.curves("my study.db").curves.regret[0] == pytest.approx(
        values[values[:, 0].argmin(), 1] - values[:, 1].min()
    )
    frame = study.trials_dataframe(attrs=("value", "intermediate_values"))
    log = wide(values).reset_index(names="run").melt("run", var_name="epoch", value_name="loss")
    log["epoch"] = log.epoch.str[-1]
    for table, keys in ((frame, {"truth": "value"}), (log, {"truth": "loss"})):
        with pytest.raises(harness.InputError, match="curves command"):
            harness.correlate(table, **keys)


def simulated(spearman, n, trials, resamples=200):
    """The safe epoch and the first crossing in logs whose true correlations are these."""
    rng, ranker = np.random.default_rng(0), Ranker(np.arange(n), 0)
    ranker.weights = ranker.weights[:, : 1 + resamples]
    pearson, found = 2 * np.sin(np.pi * np.array(spearman) / 6), []
    for final, *noise in rng.normal(size=(trials, 1 + len(spearman), n)):
        scores = np.outer(pearson, final) + np.sqrt(1 - pearson**2)[:, None] * noise
        epochs = [ranker.correlation(score, final) for score in scores]
        crossing = np.argmax([*(each.draws[0] >= 0.9 for each in epochs), True])
        found.append((first_safe(epochs, 0.9), crossing))
    return np.array(found).T


@pytest.mark.slow
def test_the_safe_epoch_is_rarely_too_early_and_is_found_when_there_is_one():
    safe, crossing = simulated([0.89] * 7 + [0.98] * 3, n=100, trials=60, resamples=30)
    assert np.mean(safe < 7) <= 0.05 < 0.5 < np.mean(crossing < 7)
    assert np.mean(safe == 7) > 0.9


@pytest.mark.parametrize("rule", list(pruning.rules(20)), ids=str)
def test_a_replay_stops_each_run_where_the_printed_line_does_in_a_plain_loop(rule):
    values, steps = learning([1] * 20, n=20) - np.arange(20), np.arange(1, 21)
    values[7, 2:] = -np.inf
    pruner = eval(str(rule))
    study, stops = optuna.create_study(study_name="a", direction="maximize", pruner=pruner), []
    for row in np.where(np.isfinite(values), values, np.nan):
        trial = study.ask()
        pruned = (at for at in range(20) if trial.report(row[at], at + 1) or trial.should_prune())
        stops.append(next(pruned, -1))
        state = "PRUNED" if stops[-1] >= 0 else "FAIL" if np.isnan(row[-1]) else "COMPLETE"
        study.tell(trial, row[-1] if state == "COMPLETE" else None, optuna.trial.TrialState[state])
    assert pruning.stops_of(rule, values, steps, "a").tolist() == stops
    assert max(stops) >= 0


def test_the_runs_that_measure_a_pruner_have_no_say_in_choosing_it():
    def replayed(values):
        curve = Curve("acc", pd.DataFrame(values, columns=range(1, 11)), values[:, -1], 10)
        return pruning.stopping(Curves([curve], np.arange(40)), curve, seed=0)

    values = learning([0.01] * 10, n=40)
    honest = replayed(values)
    chosen = honest[honest.chosen].iloc[0]
    assert chosen.saved > 0.3 and chosen.regret == 0
    held_out = np.random.default_rng(0).permutation(40)[1::2]
    values[held_out, :-1] *= -1
    misled = replayed(values)
    assert misled.chosen.tolist() == honest.chosen.tolist()
    assert misled[misled.chosen].regret.item() > 0


def test_a_loss_that_neither_half_shows_is_found_among_all_runs():
    # The best run starts slowly, but only behind runs of the other half.
    chooses = np.isin(np.arange(40), np.random.default_rng(0).permutation(40)[::2])
    values = np.repeat((np.arange(40.0) + 100 * chooses)[:, None], 10, axis=1)
    values[np.flatnonzero(~chooses)[-1], -1] = 200
    curve = Curve("acc", pd.DataFrame(values, columns=range(1, 11)), values[:, -1], 10)
    table = pruning.stopping(Curves([curve], np.arange(40)), curve, seed=0)
    chosen = table[table.chosen].iloc[0]
    assert chosen.regret == chosen.regret_when_choosing == 0
    assert 60 < chosen.worst_regret_of_all < 100
    assert chosen.regret_of_all > chosen.tolerance


@pytest.mark.parametrize("first", [0, 1])
def test_the_saving_counts_epochs_wherever_their_numbers_start(first):
    values = pd.DataFrame(np.outer(np.arange(50), [1, 2, 3, 4]), columns=np.arange(4) + first)
    curve = Curve("acc", values, values.iloc[:, -1].to_numpy(float), 3 + first)
    section = Section(Curves([curve], np.arange(50), from_zero=not first), "", 0)
    assert section.verdict()[1].startswith("Stopping there saves 75% of each training.")


@pytest.mark.slow
def test_it_draws_its_report_without_torch(tmp_path):
    wide(learning([1, 0.5, 0], n=12)).to_csv("log.csv")
    code = (
        "import sys, harness; harness.curves('log.csv', out='o'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(list(tmp_path.glob("o/figures/*.svg"))) == 2


@pytest.mark.slow
def test_published_runs_are_told_apart_and_only_one_run_is_pruned(shared_data, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA", str(shared_data / "upstream"))
    monkeypatch.setattr("harness.analyse.curves.MAX_ROWS", 20)
    monkeypatch.setattr("harness.analyse.curves.RESAMPLES", 20)
    result = harness.curves(spaces="nb201", target=0.7)
    separate = result.curves[result.curves.metric.str.contains("separate")]
    assert separate[["epoch", "n"]].to_numpy().tolist() == [[12, 15_625], [200, 15_625]]
    assert round(separate.spearman.iloc[0], 2) == 0.77
    assert result.enough_epochs < 100 and set(result.stopping.n) == {100}
    with pytest.raises(harness.InputError, match="nb101"):
        harness.curves(spaces="nasnet")


def rising(network, data, epochs=3):
    size = sum(weights.numel() for weights in network.parameters())
    yield from (size % 7, *(size + epoch for epoch in range(1, epochs)))


@pytest.mark.slow
def test_a_study_judges_the_epochs_of_a_training_function_that_yields(widths):
    keys = {"proxies": "params", "architectures": 12, "truth_repeats": 1, "lower_is_better": False}
    result = harness.run(**widths | keys | {"truth": rising})
    table = pd.read_csv(result.out / "curves.csv")
    assert (table.epoch.tolist(), set(table.n)) == ([1, 2, 3], {12})
    assert table.spearman[0] < 0.9 < table.spearman[1] == 1


@pytest.mark.slow
def test_a_study_shows_published_runs_with_their_own_cost(widths, shared_data, monkeypatch, fetch):
    monkeypatch.setenv("HARNESS_DATA", str(shared_data / "upstream"))
    keys = {"spaces": "nb201", "proxies": "params", "architectures": 4}
    result = harness.run(**keys, published=(12, 25))
    rows, scores = result.fidelity.set_index("proxy"), result.scores.set_index("architecture")
    for runs, label, epochs in zip(
        NB201().published_runs(fetch), ("separate@12", "epoch@25"), (12, 25), strict=True
    ):
        own, row = scores[scores.proxy == f"published-{label}"], rows.loc[f"published-{label}"]
        places = [runs.architectures.index(text) for text in own.index]
        expected = runs.metrics["validation accuracy (%)"][places, runs.epochs.index(epochs)]
        assert (own.score.tolist(), row.n, row.hardware) == (expected.tolist(), 4, runs.timing)
        assert row.published_seconds == pytest.approx(
            epochs * runs.seconds_per_epoch[places].mean()
        )
        assert np.isnan(row.seconds)
    with pytest.raises(harness.InputError, match="1 to 199"):
        harness.run(**keys, published=200)

"""`select`, on a space whose best network is known."""

import json
import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

import harness
from harness import InputError, Proxy, cli
from harness.calibration.model import Forecast
from harness.commands.select import report
from harness.commands.select.budget import Budget, Run
from harness.commands.select.selector import best_so_far, expected_best
from harness.commands.settings import SelectSettings
from harness.contracts import Table
from harness.experiment.truth import TableTruth
from harness.tables.results import Ending, read_results
from tests.plugins import STACKS, TRAINED, Stacks
from tests.studies import without_figures

SPACE = "tests.plugins:Stacks"


@pytest.fixture
def select(widths, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(report, "write_report", without_figures)
    keys = {"spaces": SPACE, "truth": STACKS, "pool": 30, "trainings": 8}
    keys["store"] = tmp_path_factory.getbasetemp() / "selections.sqlite"  # features are shared
    return lambda **changes: harness.select(**keys | changes)


def add_results(architectures, file="results.csv"):
    header = "" if Path(file).exists() else "architecture,accuracy\n"
    with Path(file).open("a") as results:
        results.write(header + "".join(f"{text},{STACKS[text]}\n" for text in architectures))


@pytest.mark.slow
def test_it_finds_the_best_by_growing_the_pool(widths):
    found = harness.select(spaces=SPACE, truth=STACKS, pool=20, trainings=20, max_params="9k")
    assert found.best == "4x12"
    last = found.curve.iloc[-1]
    assert last.best == STACKS["4x12"] > last.largest_first == pytest.approx(last.random)
    picks = pd.read_csv(found.out / "picks.csv")
    assert list(picks)[:6] == ["order", "architecture", "predicted", "truth", "params", "macs"]
    assert picks.architecture.is_unique
    assert picks.truth.tolist() == pytest.approx([STACKS[text] for text in picks.architecture])
    assert picks.predicted.isna().tolist() == [True] * 5 + [False] * 15
    assert picks.params[picks.architecture == "4x12"].item() == 48 + 3 * 156 + 130
    assert "Largest first" in (found.out / "figures" / "best-so-far.svg").read_text()
    assert "Parameters" in (found.out / "figures" / "front.svg").read_text()
    assert not (found.out / "next.txt").exists()


def test_accuracies_that_were_not_paid_for_change_nothing(select):
    picks = select().picks
    paid = set(picks.architecture)
    others = {text: value if text in paid else 140 - value for text, value in STACKS.items()}
    pd.testing.assert_frame_equal(select(truth=others).picks, picks)


@pytest.mark.parametrize(("key", "column"), [("max_params", "params"), ("max_macs", "macs")])
def test_every_pick_keeps_to_the_limit(select, key, column):
    found = select(**{key: 300}, trainings=12)
    assert len(found.picks) == 12
    assert found.picks[column].max() <= 300


def test_under_a_limit_a_tie_goes_to_the_smaller_and_the_front_is_marked(select):
    Path("results.csv").write_text("arch,acc\n3x3,80\n1x2,70\n2x3,80\n2x2,60\n1x1,50\n9x9,99\n")
    found = select(truth="results.csv", max_params=300, trainings=6)
    assert found.best == "2x3"
    assert found.picks.architecture[found.picks.winner].tolist() == ["2x3"]
    assert found.picks.architecture[found.picks.front].tolist() == ["1x2", "2x3", "1x1"]
    assert found.curve.best.tolist() == [80] * 6


def test_the_opening_starts_with_the_largest_and_spreads_out(select):
    Path("mine.txt").write_text("12x12\n11x12\n12x11\n11x11\n10x12\n2x12\n12x2\n")
    found = select(architectures="mine.txt", trainings=3)
    assert found.picks.architecture[0] == "12x12"
    assert {*found.picks.architecture[1:]} == {"2x12", "12x2"}


def test_a_limit_that_nothing_meets_is_an_error_that_leaves_no_folder(select):
    with pytest.raises(InputError, match=r"within 5 parameters. The least is \d+ parameters"):
        select(max_params=5, out="out")
    assert not Path("out").exists()


def test_latency_is_measured_or_published(select):
    class Timed(Stacks):
        def published_latency(self, fetch):
            return {"phone": {text: float(text.split("x")[0]) for text in STACKS if text != "3x12"}}

    picks = select(spaces=Timed, max_latency=3, latency_device="Phone").picks
    assert picks.latency_ms.tolist() == [int(text.split("x")[0]) for text in picks.architecture]
    assert picks.latency_ms.max() == 3
    assert "Latency (ms)" in next(Path("runs").glob("*/report.md")).read_text()
    keys = {"max_latency": 12, "latency_device": "phone", "truth": "results.csv", "pool": 144}
    assert "143 drawn" in (select(spaces=Timed, **keys).out / "report.md").read_text()
    with pytest.raises(InputError, match="phone"):
        select(spaces=Timed, max_latency=3, latency_device="fone")
    with pytest.raises(InputError, match="no published speeds"):
        select(max_latency=3, latency_device="phone")
    with pytest.raises(InputError, match=r"The least is [\d.e-]+ ms"):
        select(max_latency=1e-9, pool=3)


@pytest.mark.parametrize("typed", ["450000", "450,000", "450_000", "450k", "0.45M", "4.5e5"])
def test_a_limit_as_people_type_it(typed):
    assert SelectSettings(max_params=typed).max_params == 450_000


def test_it_goes_on_after_a_kill_and_with_a_larger_budget(select, monkeypatch):
    whole, train = select(trainings=9, out="whole").picks, TableTruth.of

    def killed_at_the_seventh(trainer, architectures):
        if whole.architecture[6] in architectures:
            raise KeyboardInterrupt
        return train(trainer, architectures)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TableTruth, "of", killed_at_the_seventh)
        select(out="parts")
    assert len(json.loads(Path("parts/selection.json").read_text())["picks"]) == 7
    for trainings in (8, 9, 6):
        picks = select(out="parts", trainings=trainings).picks
        assert picks.pop("winner").tolist() == (picks.truth == picks.truth.max()).tolist()
        pd.testing.assert_frame_equal(picks, whole[:trainings].drop(columns="winner"))
    with pytest.raises(InputError, match="another selection"):
        select(out="parts", max_params=400)


def test_the_users_cluster_trains_a_batch_at_a_time(select, capsys):
    command = ["select", f"spaces={SPACE}", "truth=results.csv", "pool=30", "trainings=12", "out=o"]
    asked, waiting = [], Path("o/next.txt")
    while cli.main(command) == 0 and waiting.exists():
        asked.append(waiting.read_text().split())
        add_results(asked[-1])
    assert list(map(len, asked)) == [5, 5, 2]
    picks = pd.read_csv("o/picks.csv")
    assert picks.architecture.tolist() == [text for batch in asked for text in batch]
    assert list(pd.read_csv("o/curve.csv")) == ["trainings", "best"]
    assert "The best after 12 trainings" in capsys.readouterr().out


def test_unfinished_rows_are_waited_for_and_failed_ones_are_spent(select):
    Path("results.csv").write_text("Architecture;Test accuracy\n")
    first, failed, running, *rest = select(truth="results.csv").waiting
    with Path("results.csv").open("a") as results:
        results.write(f"{first};80,5\n\n{failed};NaN\n{running};\n")
    found = select(truth="results.csv")
    assert (found.waiting, found.best) == ([running, *rest], first)
    assert found.curve.best.tolist() == [80.5, 80.5]
    assert "1 training failed, and used up part of the budget." in found.notes


@pytest.mark.parametrize(
    ("rows", "note"),
    [
        ("2x2,failed\n", "1 training failed, and used up part of the budget."),
        ("2x2,nan\n", "1 training failed, and used up part of the budget."),
        (
            "2x2,OOM\n2x2,70\n",
            "results.csv: failed, and left out because the architecture has another result: "
            "1 row (line 3).",
        ),
    ],
)
def test_a_failed_row_gives_one_note(select, rows, note):
    Path("results.csv").write_text(f"architecture,accuracy\n1x1,60\n{rows}")
    reading = "results.csv: the ground truth is 'accuracy', read as an accuracy in percent."
    assert select(truth="results.csv").notes == [reading, note]


def test_the_users_own_trainings_count_but_only_win_within_the_limits(select):
    add_results(["4x12", "1x1", "2x2", "3x3", "9x2"])
    found = select(truth="results.csv", max_params=300)
    assert len(found.waiting) == 3
    assert found.best == "3x3"
    assert found.picks.predicted[5:].notna().all()
    assert "The limits rule out 1 trained architecture as the winner." in found.notes


def test_a_list_is_the_only_pool(select):
    listed = ["1x5", "2x5", "5x5", "7x5", "8x5", "9x5", "12x5"]
    Path("mine.txt").write_text("\n".join(listed))
    found = select(architectures="mine.txt")
    assert sorted(found.picks.architecture) == sorted(listed)
    assert "The pool had nothing new after 7 trainings." in found.notes


def test_a_cheap_score_joins_the_features(select):
    class Oracle(Proxy):
        def evaluate(self, build, data, seed):
            layers = [layer for layer in build() if hasattr(layer, "weight")]
            return STACKS[f"{len(layers) - 1}x{layers[0].out_features}"]

    found = select(proxies=["structure", Oracle], trainings=10)
    written = (found.out / "report.md").read_text()
    assert "Oracle: the higher, the better" in written
    assert "| higher | 1.00 |" in written  # Picks are no random sample, so there is no interval.


@pytest.mark.slow
def test_it_trains_only_its_picks(select, pool):
    found = select(**TRAINED, trainings=6)
    trained = [text for proxy, text in pool.ran if proxy == "reference-validation"]
    assert trained == found.picks.architecture.tolist()
    assert found.picks.valid.between(0, 100).all()
    assert found.best == trained[found.picks.valid.argmax()]
    assert [text for proxy, text in pool.ran if proxy == "reference"] == [found.best]
    assert found.picks.dropna(subset="truth").architecture.tolist() == [found.best]
    assert found.curve.best.iloc[-1] == found.picks.truth.max()


def test_a_table_is_searched_on_validation_and_reported_on_test(select):
    def replay(test):
        table = Table(
            accuracy={text: [test(value)] for text, value in STACKS.items()},
            validation={text: [value] for text, value in STACKS.items()},
        )
        Path("table.json").write_text(table.model_dump_json())
        return select(truth="table.json", out=f"out{test(0)}")

    same, opposite = replay(lambda value: value), replay(lambda value: 100 - value)
    assert opposite.picks.architecture.tolist() == same.picks.architecture.tolist()
    assert opposite.best == same.best
    assert opposite.curve.valid.iloc[-1] == STACKS[same.best]
    columns = ["best", "largest_first", "random"]
    pd.testing.assert_frame_equal(opposite.curve[columns], 100 - same.curve[columns])


def test_random_picks_average_over_every_order():
    valid, test = {"a": 3, "b": 9, "c": 4, "d": 4, "e": 7}, {"a": 5, "b": 1, "c": 8, "d": 2, "e": 6}
    curves = [
        best_so_far([*map(Run, order)], sorted(order, key=lambda t: -valid[t]), test, Budget(7), 7)
        for order in permutations(valid)
    ]
    exact = expected_best([*valid.values()], [*test.values()], 7)
    assert exact == pytest.approx(np.mean(curves, axis=0))


def test_a_forecast_is_in_the_truths_units_and_less_sure_away_from_its_examples():
    features = np.random.default_rng(0).uniform(size=(40, 2))
    truth = 90 + 4 * features[:, 0]
    collapsed = np.where(truth == truth.min(), 10, truth)
    forecast = Forecast(features, collapsed)
    rows = np.array([features[truth.argmax()], [0.7, 5.0]])
    mean, spread = forecast.predict(rows)
    assert mean == pytest.approx([truth.max(), 92.8], abs=0.3)
    assert spread[0] < spread[1]
    outcomes = forecast.draw(rows, np.random.default_rng(0))
    assert outcomes.mean(axis=0) == pytest.approx(mean, abs=0.02)
    assert (outcomes.std(axis=0) > spread).all()


@pytest.mark.parametrize(
    "content",
    [
        "architecture,accuracy\n1x1,OOM\n1x1,0.8\n2x2,failed\n3x3,running\n",
        "arch,acc,status\n1x1,80,COMPLETED\n2x2,12,OUT_OF_MEMORY\n3x3,70,PREEMPTED\n",
        "arch,val_error,job_state\n1x1,,failed\n1x1,20,done\n2x2,,failed\n3x3,,queued\n",
    ],
)
def test_a_failure_may_be_a_word_or_a_status(tmp_path, content):
    (tmp_path / "results.csv").write_text(content)
    results, _, _ = read_results(tmp_path / "results.csv", Stacks())
    assert results == pytest.approx({Ending("1x1"): 80, Ending("2x2"): np.nan}, nan_ok=True)


def test_a_results_file_may_start_blank_but_must_be_readable_and_the_users_own(select):
    Path("results.csv").write_text("\ufeff\r\n", encoding="utf-8")
    assert read_results(Path("results.csv"), Stacks())[0] == {}
    with pytest.raises(InputError, match="is a pickle"):
        select(truth="results.pkl")
    with pytest.raises(InputError, match="a file of another name"):
        select(truth="o/next.txt", out="o")


def test_a_mistyped_row_is_forgotten_once_it_is_corrected(select):
    first, *others = select(truth="results.csv").waiting
    add_results([first, "1x1"])
    assert "1x1" in set(select(truth="results.csv").picks.architecture)
    Path("results.csv").unlink()
    add_results([first])
    found = select(truth="results.csv")
    assert (found.waiting, len(found.picks)) == (others, 5)


@pytest.mark.parametrize("left", [None, "", "architecture,accuracy\n"])
def test_results_outlast_a_file_that_is_lost_or_holds_only_the_newest_batch(select, left):
    keys = {"truth": "results.csv", "trainings": 12}
    add_results(["1x1", "2x2"])
    add_results(select(**keys).waiting)
    before = select(**keys)
    Path("results.csv").unlink()
    if left is not None:
        Path("results.csv").write_text(left)
    pd.testing.assert_frame_equal(select(**keys).picks, before.picks)
    Path("results.csv").write_text("architecture,val_loss\n" + f"{before.waiting[0]},0.3\n")
    with pytest.raises(InputError, match="in one measure"):
        select(**keys)
    Path("results.csv").unlink()
    add_results(before.waiting)
    picks = select(**keys).picks
    assert picks.truth.tolist() == pytest.approx([STACKS[text] for text in picks.architecture])
    assert len(picks) == 12


def test_the_user_is_never_asked_to_go_over_the_budget(select):
    asked = select(truth="results.csv").waiting
    add_results(["1x1", "1x2", asked[-1]])
    assert select(truth="results.csv", trainings=5).waiting == asked[:2]
    found = select(truth="results.csv", trainings=2)
    assert (found.waiting, len(found.picks)) == ([], 3)
    assert "more than trainings=2" in found.notes[-1]


def test_a_whole_benchmark_is_not_taken_for_the_results_so_far(select):
    rows = "".join(f"1x{units},80\n" for units in range(1, 2002))
    Path("results.csv").write_text("architecture,accuracy\n" + rows)
    with pytest.raises(InputError, match="results for 2,001 architectures"):
        select(truth="results.csv")


def test_a_folder_is_not_resumed_with_other_accuracies_or_models(select):
    select(out="o", trainings=2)
    with pytest.raises(InputError, match="its ground truth has changed"):
        select(out="o", truth={text: 100 - value for text, value in STACKS.items()})
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 10))
    select(spaces={"old": network}, truth="results.csv", out="m")
    with pytest.raises(InputError, match="another selection"):
        select(spaces={"new": network}, truth="results.csv", out="m")


def test_a_forecast_from_accuracies_that_nearly_all_tie_expects_the_same():
    features = np.arange(6.0)[:, None]
    forecast = Forecast(features, np.array([50.0, 100, 100, 100, 100, 100]))
    assert (forecast.draw(features + 0.5, np.random.default_rng(0)) == 100).all()


def test_no_prediction_goes_past_100_percent(select):
    sizes = {text: Stacks().parse(text) for text in STACKS}
    truth = {text: 99.9 - (12 - units) * depth / 3 for text, (depth, units) in sizes.items()}
    found = select(truth=truth, pool=20)
    assert found.gain.high == pytest.approx(0.1)
    assert found.picks.predicted.max() <= 100


def test_networks_that_do_not_run_are_not_picked(select):
    class Faulty(Stacks):
        def build(self, genome, blueprint):
            network = super().build(genome, blueprint)
            return network if genome[1] % 2 else network.append(nn.Linear(999, 10))

    picks = select(spaces=Faulty, trainings=12).picks
    assert [int(text.split("x")[1]) % 2 for text in picks.architecture] == [1] * 12


def test_rounding_hides_no_difference(select):
    found = select(truth={text: value / 10_000 - 1 for text, value in STACKS.items()})
    last, verdict = found.curve.iloc[-1], " ".join(found.verdict)
    best, largest = map(float, re.search(r" at (\S+) .* first gets (\S+),", verdict).groups())
    assert best - largest == pytest.approx(last.best - last.largest_first, rel=0.2)
    assert float(re.search(r"gain about (\S+)", verdict)[1]) > 0


def test_trainings_that_a_part_has_learnt_from_are_stated(select):
    class Fitted(Proxy):
        def evaluate(self, build, data, seed):
            return len(build())

        def fitted_on(self):
            return ["1x1", "2x2"]

    notes = select(proxies=Fitted, trainings=1).notes
    assert any("has already learnt from 2 trained architectures" in note for note in notes)


def test_a_colleague_carries_on_from_an_export_and_cannot_lose_its_results(select, capsys):
    keys = {"truth": "results.csv", "max_params": 900, "out": "mine"}
    add_results(select(**keys).waiting)
    waiting = select(**keys).waiting
    assert cli.main(["store", "export", "mine", "out=theirs"]) == 0
    assert "needs results.csv." in capsys.readouterr().out
    (command,) = re.findall("python -m harness (.*)", Path("theirs/report.md").read_text())
    again = [*command.split(), "out=theirs"]

    Path("results.csv").rename("unsent.csv")
    assert cli.main(again) == 0
    assert pd.read_csv("theirs/picks.csv").truth.count() == 5
    assert Path("theirs/next.txt").read_text().split() == waiting


@pytest.mark.parametrize("runs_in_between", [0, 1])
def test_the_users_own_results_outlast_their_file_in_every_later_round(select, runs_in_between):
    own = ["1x1", "2x2", "3x3", "5x5", "6x6", "7x7"]
    keys = {"truth": "results.csv", "trainings": 8}
    add_results(own)
    asked = select(**keys).waiting
    add_results(asked)
    for _ in range(runs_in_between):
        select(**keys)
    Path("results.csv").unlink()
    add_results(asked)
    for _ in range(2):
        assert select(**keys).picks.dropna(subset="truth").architecture.tolist() == own + asked


def test_validation_figures_must_be_complete_and_stay_as_they_were(select):
    def replay(validation):
        table = Table(accuracy={text: [80] for text in STACKS}, validation=validation)
        Path("table.json").write_text(table.model_dump_json())
        select(truth="table.json", trainings=1)

    with pytest.raises(InputError, match="no validation figure for 1x2"):
        replay({"1x1": [70]})
    replay({text: [70] for text in STACKS})
    with pytest.raises(InputError, match="ground truth has changed"):
        replay({text: [value] for text, value in STACKS.items()})

"""`select screen=`, with each kind of ground truth."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness import InputError
from harness.commands.select.budget import Budget
from harness.commands.select.sources import PublishedTruth
from harness.contracts import PublishedRuns, Table
from tests.plugins import STACKS, TRAINED, Stacks
from tests.test_select import select  # noqa: F401

# ruff: noqa: F811


def after(text, epochs):
    """Deep networks start slowly."""
    return STACKS[text] - int(text.split("x")[0]) * (1 - epochs / 20)


@pytest.fixture
def screen(select, monkeypatch):
    def published(curve=after, separate=True):
        values = np.array([[curve(text, epochs) for epochs in (2, 6, 20)] for text in STACKS])
        runs = PublishedRuns([*STACKS], (2, 6, 20), {"accuracy (%)": values}, separate, "made up")
        table = Table(accuracy={text: [100 - value] for text, value in STACKS.items()})
        monkeypatch.setattr(Stacks, "published_runs", lambda *_: [runs])
        monkeypatch.setattr(Stacks, "published_table", lambda *_: table)

    published()

    def run(**keys):
        return select(**{"truth": "table", "trainings": 3, "screen": 2, "pool": 12} | keys)

    run.publish = published
    return run


@pytest.mark.parametrize(
    ("budget", "candidates", "plan"),
    [
        (Budget(6, 200, (12,)), 1000, {12: 50, None: 3}),
        (Budget(6, 108, (12, 36)), 1000, {12: 18, 36: 6, None: 2}),
        (Budget(6, 600, (12,), continues=True), 214, {12: 55, None: 5}),
        (Budget(6, 200, (12,)), 10, {12: 10, None: 5}),
        (Budget(6, 200, (12,)), 6, {None: 6}),
    ],
)
def test_the_budget_is_shared_between_the_lengths(budget, candidates, plan):
    assert budget.plan(candidates) == plan


def test_a_replay_chooses_on_validation_and_sees_only_what_it_pays_for(screen):
    found = screen(screen="6,2", trainings=4)
    picks, full = found.picks, found.picks[found.picks.epochs == 20]
    assert picks.epochs.is_monotonic_increasing
    assert 60 < picks.epochs.sum() <= 80
    assert {*full.architecture} < {*picks.architecture[picks.epochs == 6]}
    assert picks.valid.tolist() == pytest.approx([*map(after, picks.architecture, picks.epochs)])
    assert picks.truth.notna().tolist() == (picks.epochs == 20).tolist()
    assert picks.index[picks.winner].tolist() == [full.valid.idxmax()]
    assert found.curve.best.iloc[-1] == 100 - STACKS[found.best]
    assert np.isnan(found.curve.best[0])

    paid = set(zip(picks.architecture, picks.epochs, strict=True))
    screen.publish(lambda *run: after(*run) if run in paid else 170 - after(*run))
    pd.testing.assert_frame_equal(screen(screen="2,6", trainings=4, out="other").picks, picks)


def test_plain_screening_stands_beside_it_and_a_run_that_goes_on_pays_the_rest(screen):
    listed = ["12x12", "9x12", "4x12", "2x12", "1x1"]
    Path("mine.txt").write_text("\n".join(listed))
    screen.publish(separate=False)
    found = screen(architectures="mine.txt", trainings=2, screen=6)
    assert found.picks.epochs.tolist() == [6] * 4 + [20]  # 44 epochs, if each started anew
    assert found.curve.plain_screening.iloc[-1] == 100 - STACKS["4x12"]
    assert found.curve.largest_first.iloc[-1] == 100 - STACKS["9x12"]


def test_it_resumes_after_a_kill_and_keeps_to_a_changed_budget(screen, monkeypatch):
    whole, short = screen(out="whole").picks, PublishedTruth.short

    def killed(truth, architectures, epochs):
        if whole.architecture[7] in architectures:
            raise KeyboardInterrupt
        return short(truth, architectures, epochs)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PublishedTruth, "short", killed)
        screen(out="parts")
    pd.testing.assert_frame_equal(screen(out="parts").picks, whole)
    more = screen(out="parts", trainings=5).picks
    assert more.architecture[: len(whole)].tolist() == whole.architecture.tolist()
    assert 80 < more.epochs.sum() <= 100
    screen(out="lowered", trainings=5)
    fewer = screen(out="lowered", trainings=2)
    assert fewer.picks.epochs.sum() <= 40
    assert fewer.best


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"screen": 3}, "of 2 and 6 epochs"),
        ({"screen": 20}, "shorter than a full training"),
        ({"trainings": 1}, "no room"),
        ({"truth": STACKS}, "no short runs"),
        ({"truth": "results.csv"}, "epochs=200"),
        ({"truth": lambda network, data: 1.0}, "keyword such as epochs"),
        ({"truth": "train", "epochs": 9}, "reference.epochs=9"),
    ],
)
def test_a_screen_that_cannot_work_is_refused_at_once(screen, pool, keys, message):
    with pytest.raises(InputError, match=message):
        screen(**keys)
    assert not pool.ran


def test_a_function_that_yields_is_called_with_fewer_epochs(screen):
    def train(network, data, max_epochs=8):
        for epoch in range(max_epochs):
            yield 100 * max_epochs + epoch + len(network) / 100

    picks = screen(truth=train, trainings=2).picks
    assert picks.epochs.tolist() == [2] * 4 + [8]
    assert picks.valid.astype(int).tolist() == [201] * 4 + [807]
    assert picks.architecture[4] == picks.architecture[picks.valid[:4].idxmax()]


@pytest.mark.slow
def test_the_reference_tests_only_the_winner(screen, pool):
    found = screen(**TRAINED | {"reference": {"epochs": 3, "images": 64}}, screen=1, trainings=2)
    assert found.picks.epochs.tolist() == [1, 1, 1, 3]
    trained = [text for proxy, text in pool.ran if proxy == "reference-validation"]
    assert trained == found.picks.architecture.tolist()
    assert [text for proxy, text in pool.ran if proxy == "reference"] == [found.best]


def write(rows, mode="a"):
    with Path("results.csv").open(mode) as file:
        file.write("architecture,epochs,accuracy,status\n" * (not file.tell()))
        file.writelines(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("mode", ["a", "w"], ids=["growing", "newest batch"])
def test_the_users_cluster_is_told_each_runs_epochs(screen, mode):
    keys = {"truth": "results.csv", "epochs": 20, "out": "o"}
    while len((found := screen(**keys)).awaited):
        if found.awaited.epochs[0] == 20 and "pruned" not in found.picks:
            pruned, *others = found.waiting
            write([(pruned, 1, 99, "PRUNED")], mode)
            assert screen(**keys).waiting == others
            continue
        runs = pd.read_csv("o/next.csv").itertuples(index=False)
        write([(text, epochs, after(text, epochs), "") for text, epochs in runs], mode)
    assert found.picks.epochs.tolist() == [2] * 10 + [1, 20]
    assert found.picks.pruned.sum() == 1
    assert found.best == found.picks.architecture[11] != pruned
    assert not any("failed" in note for note in found.notes)
    assert not Path("o/next.csv").exists()


def test_a_short_run_that_is_marked_as_pruned_has_its_result(screen):
    keys = {"truth": "results.csv", "epochs": 20, "trainings": 2, "screen": 6}
    first, best, last = screen(**keys).waiting
    write([(first, 6, 50, "pruned"), (best, 6, 70, "pruned"), (last, 3, 90, "pruned")])
    for _ in range(2):
        assert screen(**keys).awaited.to_numpy().tolist() == [[best, 20]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("architecture,accuracy\n1x1,60\n", 'column called "epochs"'),
        ("architecture,epochs,accuracy\n1x1,,60\n", "line 2: a run that has ended needs"),
        ("architecture,epoch,accuracy\n1x1,9,60\n", "has 9 epochs, and select asks for 2 or 20"),
    ],
)
def test_a_row_of_unclear_length_is_refused(screen, content, message):
    Path("results.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        screen(truth="results.csv", epochs=20)


def test_without_a_screen_a_pruned_row_is_spent_but_is_no_failure(select):
    write([("1x1", 20, 60, ""), ("2x2", 3, 99, "pruned")])
    found = select(truth="results.csv", trainings=2, pool=4)
    assert (found.best, found.waiting) == ("1x1", [])
    assert not any("failed" in note for note in found.notes)


def test_a_record_in_the_second_format_goes_on(select):
    select(truth="results.csv", out="o", pool=8)
    picks = [{"architecture": "1x1", "batch": 1}, {"architecture": "2x2", "batch": 1}]
    old = {"format": 2, "picks": picks, "results": {"1x1": 61.5}, "in_file": ["1x1"]}
    Path("o/selection.json").write_text(json.dumps(old))
    found = select(truth="results.csv", out="o", pool=8)
    assert (found.picks.truth[0], found.waiting) == (61.5, ["2x2"])

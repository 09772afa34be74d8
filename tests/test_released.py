"""What each release wrote and promised still holds.

`released/` has the releases' own output. Its `pins.json` files hold what 800d764 computed.
"""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import pandas as pd
import pytest
import torch
from pydantic import create_model

import harness
from harness import Neutral, registry
from harness.cli import main
from harness.plan.keys import Identity, result_key
from harness.settings.resolving import configure
from proxies.zero_cost import ZeroCost
from tests.studies import skip_figures

RELEASED = Path(__file__).parent / "released"
FIRST, LAST = RELEASES = "0640661", "800d764"
PINS = {name: json.loads((RELEASED / name / "pins.json").read_text()) for name in RELEASES}
COMMANDS = {
    (name, line.rpartition("out=")[2]): line
    for name in RELEASES
    for line in (RELEASED / name / "commands.txt").read_text().splitlines()
}
COMMANDS[FIRST, "study"] += " reduced.layers=3 reduced.channels=8"  # that release's defaults
for release in RELEASES:
    COMMANDS[release, "study"] += " reduced.batch=32 reduced-adam.rate=0.01"
KINDS = registry.proxies(), registry.references(), registry.spaces()
QUICK_RATES = dict(
    zip(registry.proxies().expand("reduced"), (1, 0.01, 0.02, 0.003, 0.2, 0.05, 0.05), strict=True)
)
"""Those of 800d764."""
CORRECTED = {"jacov"}
"""Some of its stored scores were rounding error, and are computed again."""
NEW_WEIGHTS = {"study", "trained", "own", "calibrated"}
"""These commands now take version 2 of their zero-cost scores. The others find their results."""


def load(name):
    return next(kind for kind in KINDS if kind.known(name)).load(name)


def key(name, plugin):
    space, proxy = (Identity.of(each, load(each)()) for each in ("nasnet", "nwot"))
    if isinstance(plugin, harness.Space):
        return result_key(Identity.of(name, plugin), "a", proxy, "digits-1", 0)
    return result_key(space, "a", Identity.of(name, plugin), "digits-1", 0)


@pytest.fixture
def enter(tmp_path, monkeypatch, pool):
    """Makes a copy of a release's files the current folder."""

    def copy(release):
        shutil.copytree(RELEASED / release, tmp_path, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(tmp_path)

    skip_figures(monkeypatch)
    yield copy
    sys.modules.pop("family", None)


@pytest.fixture
def own_weights(monkeypatch):
    """The zero-cost scores' released version, in which each drew its own random weights."""
    monkeypatch.setattr(ZeroCost, "version", 1)
    monkeypatch.setattr(ZeroCost, "shares_weights", False)


def run(line):
    store = [] if line.startswith("train") else ["store=store.sqlite"]
    assert main([*line.split(), *store]) == 0


def stored(table="results"):
    with closing(sqlite3.connect("store.sqlite")) as database:
        return {key for (key,) in database.execute(f"SELECT key FROM {table}")}


def test_the_keys_of_every_built_in_plug_in(own_weights):
    for label, pinned in PINS[LAST]["keys"].items():
        name, preset = label.split()
        then = {}
        if preset == "quick" and name in QUICK_RATES:
            then = {"batch": 32, "rate": QUICK_RATES[name]}
        if label == "jacov quick":
            then = {"batch": 32}
        assert key(name, configure(load(name), preset, then)) == pinned, label


@pytest.mark.parametrize("name", ["rwe", "nb201"])
def test_a_plug_in_can_gain_a_setting_and_keep_its_results(name, monkeypatch, own_weights):
    old = load(name)
    added = Annotated[float, Neutral(1)], 1.0
    grown = create_model(old.__name__, __base__=old, __module__=old.__module__, added=added)
    monkeypatch.setattr(sys.modules[old.__module__], old.__name__, grown)
    assert key(name, grown()) == PINS[LAST]["keys"][f"{name} quick"]
    assert key(name, grown(added=2))[:8] != PINS[LAST]["keys"][f"{name} quick"][:8]


def test_the_public_names():
    assert set(PINS[LAST]["public"]) <= set(harness.__all__)
    assert all(getattr(harness, name) for name in harness.__all__)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "folder"), COMMANDS)
def test_a_command_finds_its_results_and_keeps_its_columns(release, folder, enter, pool, request):
    enter(release)
    if folder in NEW_WEIGHTS:
        request.getfixturevalue("own_weights")
    before = stored()
    run(COMMANDS[release, folder])
    # A user's networks are now identified by what they are, so they are computed once more.
    assert {name for name, _ in pool.ran} <= CORRECTED or folder == "own"
    assert before <= stored() or before <= stored() | stored("withdrawn")
    for file in (RELEASED / release / folder).glob("*.csv"):
        old, new = pd.read_csv(file), pd.read_csv(Path(folder, file.name))
        assert set(old) <= set(new)
        # The first release fitted another kind of predictor. Its saved one is tested below.
        refitted = {"combined"} if (release, folder) == (FIRST, "calibrated") else set()
        if "proxy" in old:
            old, new = (rows[~rows.proxy.isin(CORRECTED | refitted)] for rows in (old, new))
        elif refitted:
            continue
        names = [name for name in ("proxy", "architecture", "seed") if name in old]
        figures = [name for name in ("score", "truth", "spearman", "top1", "best") if name in old]
        pd.testing.assert_frame_equal(
            *(rows[names + figures].sort_values(names, ignore_index=True) for rows in (old, new))
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "folder", "more", "table"),
    [
        *(
            (release, *case)
            for release in RELEASES
            for case in [
                ("study", "architectures=11", "scores.csv"),
                ("trained", "architectures=4", "scores.csv"),
                ("tuned", "trials=4", "trials.csv"),
                ("searched", "generations=3", "history.csv"),
            ]
        ),
        (LAST, "own", "architectures=7", "scores.csv"),
        (LAST, "replayed", "trainings=8", "picks.csv"),
    ],
)
def test_a_command_goes_on_from_its_folder(release, folder, more, table, enter):
    enter(release)
    before = pd.read_csv(Path(folder, table))
    run(f"{COMMANDS[release, folder]} {more}")
    after = pd.read_csv(Path(folder, table))
    assert len(after) > len(before)
    column = "spearman" if folder == "tuned" else "architecture"
    assert set(before[column].dropna()) <= set(after[column])


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_each_saved_file_opens_with_its_results(release, enter, pool):
    enter(release)
    for folder in ["study", "trained"] + ["own"] * (release == LAST):
        run(f"report {folder}")
        old, new = (
            pd.read_csv(root / folder / "scores.csv") for root in (RELEASED / release, Path())
        )
        kept = ~old.proxy.isin(CORRECTED)
        assert new.score[kept].tolist() == pytest.approx(old.score[kept].tolist())
        assert "missing" not in set(new.status)
    run("run tuned/best.toml")
    run("search searched/search.json")
    assert {name for name, _ in pool.ran} <= CORRECTED
    before, _ = stored(), pool.ran.clear()
    run("run study/study.json out=again")
    run("run proxies=nwot spaces=macro truth=trained/reference-macro.json")
    assert {name for name, _ in pool.ran} - CORRECTED <= {
        "nwot",
        "snip",
    }  # which have a new version
    assert before <= stored()
    assert main(["store", "export", "trained", "out=shared"]) == 0
    assert main(["report", "shared"]) == 0
    assert pd.read_csv("shared/scores.csv").score.equals(pd.read_csv("trained/scores.csv").score)


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_released_study_is_a_baseline(release, enter):
    enter(release)
    assert harness.check("study", proxies="nwot").passed


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_the_saved_combination_predicts_as_it_did(release, enter):
    enter(release)
    scores = harness.run("calibrated/combined.toml", store="store.sqlite").scores
    now = scores[scores.proxy == "combined"].set_index("architecture").score
    assert now.to_dict() == pytest.approx(PINS[release]["predictions"], rel=1e-4)


@pytest.mark.slow
def test_a_selection_keeps_the_results_that_only_its_picks_had(enter):
    enter(LAST)
    Path("results.csv").write_text("architecture,accuracy\n")
    run(COMMANDS[LAST, "waiting"])
    assert pd.read_csv("waiting/picks.csv").truth[:5].tolist() == [81.5, 82.5, 83.5, 84.5, 85.5]
    assert (
        Path("waiting/next.txt").read_text() == (RELEASED / LAST / "waiting/next.txt").read_text()
    )


@pytest.mark.parametrize(
    ("release", "folder"), [(FIRST, "network"), (LAST, "network"), (LAST, "regression")]
)
def test_the_weights_are_the_checkpoints(release, folder, enter):
    enter(release)
    run(COMMANDS[release, folder])
    old, new = (torch.load(root / folder / "weights.pt") for root in (RELEASED / release, Path()))
    torch.testing.assert_close(new, old, rtol=0, atol=0)


@pytest.mark.parametrize("release", RELEASES)
def test_another_study_is_kept_out_of_a_released_folder(release, enter, capsys):
    enter(release)
    for folder in ["study", "trained", "tuned", "calibrated", "searched"]:
        assert main(f"{COMMANDS[release, folder]} seed=1".split()) == 2
        assert "seed=0" in capsys.readouterr().err
    assert main(f"{COMMANDS[release, 'study']} nasnet.increment=4".split()) == 2
    assert "nasnet.increment=4" in capsys.readouterr().err

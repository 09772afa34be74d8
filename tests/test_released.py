"""What each release wrote and promised still holds. `released/` has the releases' own output."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

import pandas as pd
import pytest
import torch
from pydantic import create_model

import harness
from harness import Neutral, registry
from harness.cli import main
from harness.evaluate.tasks import Task
from harness.plan.code.snapshot import Code
from harness.plan.keys import Identity, result_key
from harness.settings.resolving import configure
from tests.studies import skip_figures

RELEASE = Path(__file__).parent / "released" / "0640661"
PINS = json.loads((RELEASE / "pins.json").read_text())
COMMANDS = {
    line.rpartition("out=")[2]: line for line in (RELEASE / "commands.txt").read_text().splitlines()
}
KINDS = registry.proxies(), registry.references(), registry.spaces()


def load(name):
    return next(kind for kind in KINDS if kind.known(name)).load(name)


def as_released(name, preset="quick", plugin=None):
    plugin = plugin or load(name)
    former = {}
    if preset == "quick" and name.startswith(("reduced", "low-fidelity")):
        former = {"layers": 3, "channels": 8, "images": 1280 if name == "low-fidelity" else 640}
    return configure(plugin, preset, former)


def key(name, plugin):
    space, proxy = (Identity.of(each, load(each)()) for each in ("nasnet", "nwot"))
    if isinstance(plugin, harness.Space):
        return result_key(Identity.of(name, plugin), "a", proxy, "digits-1", 0)
    return result_key(space, "a", Identity.of(name, plugin), "digits-1", 0)


@pytest.fixture
def copy(tmp_path, monkeypatch, pool):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)


def run(line):
    store = [] if line.startswith("train") else ["store=store.sqlite"]
    assert main([*line.split(), *store]) == 0


def stored():
    with closing(sqlite3.connect("store.sqlite")) as database:
        return set(database.execute("SELECT * FROM results"))


def test_the_keys_of_every_built_in_plug_in():
    pairs = [label.split() for label in PINS["keys"]]
    now = {f"{name} {preset}": key(name, as_released(name, preset)) for name, preset in pairs}
    assert now == PINS["keys"]


def test_a_seed_is_the_start_of_its_key():
    task = Task(PINS["keys"]["rwe quick"], "", None, "", "", None, 0, "", False, Code(), Code())
    assert task.random_seed == 1852374563


def test_the_key_of_a_users_plug_in_in_one_file(tmp_path, monkeypatch):
    (tmp_path / "standalone.py").write_bytes(
        b"import harness\nclass P(harness.Proxy):\n"
        b"    def evaluate(self, build, data, seed):\n        return 1\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert key("standalone:P", resolve_name("standalone:P")()) == "94a130038e53261433030f58ef9091f8"


@pytest.mark.parametrize("name", [name for name in PINS["targets"] if name != "combined"])
def test_a_plug_in_can_gain_a_setting_and_keep_its_results(name):
    old = load(name)
    added = Annotated[float, Neutral(1)], 1.0
    grown = create_model(old.__name__, __base__=old, __module__=old.__module__, added=added)
    plugin = as_released(name, plugin=grown)
    assert key(name, plugin) == PINS["keys"][f"{name} quick"]
    assert (
        key(name, plugin.model_copy(update={"added": 2}))[:8] != PINS["keys"][f"{name} quick"][:8]
    )


def test_the_public_names_and_the_plug_ins_paths():
    assert set(PINS["public"]) <= set(harness.__all__)
    assert all(getattr(harness, name) for name in harness.__all__)
    for name, target in PINS["targets"].items():
        assert resolve_name(target) is load(name)
        assert f"{load(name).__module__}:{load(name).__name__}" == target


@pytest.mark.slow
@pytest.mark.parametrize("folder", COMMANDS)
def test_a_command_finds_all_its_results_and_keeps_its_columns(folder, copy, pool):
    before = stored()
    run(COMMANDS[folder])
    assert not pool.ran
    assert stored() == before
    for file in (RELEASE / folder).glob("*.csv"):
        old, new = pd.read_csv(file), pd.read_csv(Path(folder, file.name))
        assert list(new)[: len(old.columns)] == list(old)
        if folder == "calibrated":
            # It fits today's predictor. The saved one keeps its predictions, as tested below.
            if "proxy" not in old:
                continue
            old, new = (rows[rows.proxy != "combined"] for rows in (old, new))
        names = [name for name in ("proxy", "architecture", "seed") if name in old]
        figures = [name for name in ("score", "truth", "spearman", "top1") if name in old]
        pd.testing.assert_frame_equal(
            *(rows[names + figures].sort_values(names, ignore_index=True) for rows in (old, new))
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "more", "table", "rows"),
    [
        ("study", "architectures=11", "scores.csv", 11 * 8),
        ("trained", "architectures=4", "scores.csv", 4 * 3),
        ("tuned", "trials=4", "trials.csv", 4),
        ("searched", "generations=3", "history.csv", 18),
    ],
)
def test_a_command_goes_on_from_its_folder(folder, more, table, rows, copy):
    before = stored()
    run(f"{COMMANDS[folder]} {more}")
    assert len(pd.read_csv(Path(folder, table))) == rows
    assert before < stored()


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "report study",
        "report trained",
        "run study/study.json out=again",
        "run tuned/best.toml",
        "search searched/search.json",
        "run proxies=nwot spaces=macro truth=trained/reference-macro.json",
    ],
)
def test_each_saved_file_opens_with_its_results(line, copy, pool):
    run(line)
    assert not pool.ran


@pytest.mark.slow
def test_the_saved_combination_predicts_as_it_did(copy):
    def combined(scores):
        return scores[scores.proxy == "combined"].set_index("architecture").score

    now = combined(harness.run("calibrated/combined.toml", store="store.sqlite").scores)
    then = combined(pd.read_csv(RELEASE / "calibrated" / "scores.csv"))
    assert set(now.index) == set(then.index)
    # Its parts draw other random weights inside it, so the scores are close and not equal.
    assert now.corr(then) > 0.8


def test_the_weights_are_the_checkpoints(copy):
    run(COMMANDS["network"])
    old, new = (torch.load(root / "network" / "weights.pt") for root in (RELEASE, Path()))
    torch.testing.assert_close(new, old, rtol=0, atol=0)


@pytest.mark.parametrize("folder", ["study", "trained", "tuned", "calibrated", "searched"])
def test_another_study_is_kept_out_of_a_released_folder(folder, copy, capsys):
    assert main(f"{COMMANDS[folder]} seed=1".split()) == 2
    assert "it has seed=0" in capsys.readouterr().err


def test_a_setting_that_the_release_lacked_makes_another_study(copy, capsys):
    assert main(f"{COMMANDS['study']} nasnet.increment=4".split()) == 2
    assert "it has no nasnet.increment" in capsys.readouterr().err

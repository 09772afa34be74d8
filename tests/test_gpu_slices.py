"""`python -m benchmarks.gpu`, on the CPU at toy size."""

import json
import signal
import time

import pandas as pd
import pytest

import harness
from benchmarks.gpu import checks, command, paper
from benchmarks.gpu.command import run_slice
from harness import InputError
from tests.studies import skip_figures

TESTS = """
import pathlib, pytest

@pytest.mark.gpu
def test_first():
    with open("ran", "a") as file:
        file.write("first ")

@pytest.mark.gpu
def test_second():
    assert pathlib.Path("mended").exists()
"""


@pytest.fixture
def keys(tmp_path, pool, monkeypatch):
    skip_figures(monkeypatch)
    return {"data": "digits", "device": "cpu", "toy": True, "out": tmp_path / "out"}


def progress(keys):
    return json.loads((keys["out"] / "progress.json").read_text())


@pytest.mark.slow
def test_slices_resume_and_their_stores_add_up_to_the_whole(keys, pool, tmp_path, monkeypatch):
    def ring_at_the_sixth(task):
        if len(pool.ran) == 5 and not rung:
            rung.append(True)
            signal.raise_signal(signal.SIGALRM)

    keys, rung = keys | {"steps": "search,figure2,references", "references": 3}, []
    monkeypatch.setattr(pool, "crashes", staticmethod(ring_at_the_sixth))
    assert not run_slice(**keys)
    assert "Not finished" in (keys["out"] / "results.md").read_text()
    assert run_slice(**keys)
    ran = len(pool.ran)
    assert run_slice(**keys) and len(pool.ran) == ran

    slices, merged = sorted(keys["out"].glob("slice-*")), tmp_path / "merged"
    assert [harness.merge(path, store=merged) for path in slices] == [5, ran - 5]
    assert harness.merge(keys["out"] / "store.sqlite", store=merged) == 0

    table = pd.read_csv(keys["out"] / "figure2.csv")
    history = pd.read_csv(keys["out"] / "search/history.csv").set_index("architecture")
    assert list(table.rwe) == list(history.score[table.architecture])
    for row in progress(keys)["correlations"]:
        expected = table[row["proxy"]].corr(table.reference, method="spearman")
        assert row["rho"][0] == (None if pd.isna(expected) else pytest.approx(expected))
    written = keys["out"] / "references-2-epochs/reference-nasnet.json"
    sample = json.loads(written.read_text())["accuracy"]
    assert len(sample) == 3
    trainings = sum(name == "reference" for name, _ in pool.ran)
    assert trainings == paper.TRIAL_ARCHITECTURES + len({*sample, *table.architecture})


@pytest.mark.slow
def test_each_way_is_timed_once(keys, pool):
    assert run_slice(**keys, steps="speed")
    timings = progress(keys)["timings"]
    assert [each["way"] for each in timings[:3]] == ["1 worker", "4 workers", "plain PyTorch"]
    assert len(timings) == 7
    assert run_slice(**keys, steps="speed")
    assert progress(keys)["timings"] == timings


@pytest.mark.slow
def test_a_failed_test_stops_the_work_and_only_it_runs_again(keys, tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_it.py").write_text(TESTS)
    monkeypatch.setattr(checks, "ROOT", tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    with pytest.raises(InputError, match="the GPU tests failed"):
        run_slice(**keys, steps="tests,speed")
    assert not progress(keys)["timings"]
    (tmp_path / "mended").touch()
    assert run_slice(**keys, steps="tests")
    assert (tmp_path / "ran").read_text() == "first "
    assert progress(keys)["tests"].startswith("2 passed and 0 skipped")
    monkeypatch.setattr("harness.evaluate.devices.software", lambda: "another torch")
    assert run_slice(**keys, steps="tests")
    assert (tmp_path / "ran").read_text() == "first first "


def test_the_clock_ends_a_slice_and_other_sizes_are_refused(keys, monkeypatch):
    monkeypatch.setitem(command.ACTIONS, "speed", lambda _: time.sleep(600))
    assert not run_slice(**keys, steps="speed", minutes=0.01)
    with pytest.raises(InputError, match="other data or toy="):
        run_slice(**keys | {"toy": False})

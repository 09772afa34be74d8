"""Shared, full and damaged stores, and input past the limits.

Dead and hung workers are in test_runner.py, a killed coordinator in test_run.py, and odd
images in test_data.py.
"""

import errno
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import torch
from PIL import Image
from torch import nn

import harness
from harness import InputError, Unsupported
from harness.cli import main
from harness.evaluate.store import Store
from harness.evaluate.workers import size_limit

ROOT = Path(__file__).parent.parent
MEMORY_CAP = 2 * 10**9


def keys(store):
    with closing(sqlite3.connect(store)) as database:
        return dict(database.execute("SELECT key, outcome FROM results"))


def run_line(settings):
    return ["run", *(f"{key}={value}" for key, value in settings.items())]


@pytest.mark.slow
def test_two_commands_share_one_store(tmp_path):
    line = "-m harness run proxies=params spaces=tests.plugins:Widths truth=none workers=0"
    commands = [
        f"{line} architectures={count} store={tmp_path}/store out={tmp_path}/{count}".split()
        for count in (40, 50)
    ]
    processes = [subprocess.Popen([sys.executable, *words], cwd=ROOT) for words in commands]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(keys(tmp_path / "store")) == 2 * 50


def test_a_full_disk_keeps_what_was_stored_and_the_same_command_resumes(widths, pool, capsys):
    def nearly_full(store, path, start=Store.__init__):
        start(store, path)
        store.database.execute("PRAGMA max_page_count = 12")  # SQLite then fails as on a full disk

    line = run_line({"proxies": "params", **widths})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "__init__", nearly_full)
        patch.setattr("harness.evaluate.runner.MAX_UNSAVED_SECONDS", 0)  # as for slow evaluations
        assert main(line) == 2
    assert "disk is full" in capsys.readouterr().err
    kept = len(keys("runs/store.sqlite"))
    assert 0 < kept == len(pool.ran) - 1
    assert main(line) == 0
    assert len(pool.ran) == 101


def test_a_full_disk_under_the_report_keeps_the_results(widths, pool, capsys, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("pandas.DataFrame.to_csv", full)
    assert main(run_line({"proxies": "params", **widths})) == 2
    assert "No space left" in capsys.readouterr().err
    assert len(keys("runs/store.sqlite")) == 100


@pytest.mark.parametrize("command", ["run", "tune", "calibrate", "search"])
def test_an_unwritable_folder_is_refused_before_any_work(command, widths, pool, capsys):
    # Permissions don't bind the superuser, but nobody can write below a file.
    settings = {"proxies": "tests.plugins:Noisy", "out": "truth.csv/out", **widths}
    assert main([command, *run_line(settings)[1:]]) == 2
    assert "truth.csv" in capsys.readouterr().err
    assert not pool.ran


@pytest.mark.slow
def test_merging_adds_what_is_new_and_the_report_names_both_machines(widths, pool):
    harness.run(proxies="params", architectures=10, store="here", **widths)
    pool.hardware = "another processor"
    harness.run(proxies="params", architectures=15, store="there", **widths)
    here, there = keys("here"), keys("there")
    assert [harness.merge("there", store="here") for _ in range(2)] == [10, 0]
    assert keys("here") == there | here
    assert keys("there") == there
    pool.ran.clear()
    notes = harness.run(proxies="params", architectures=15, store="here", **widths).notes
    assert any("different hardware" in note for note in notes)
    assert not pool.ran


def test_a_damaged_store_is_named_and_nothing_of_it_is_merged(widths):
    harness.run(proxies="params", architectures=10, store="there", **widths)
    with closing(sqlite3.connect("there")) as database, database:
        database.execute("UPDATE results SET outcome = '{' WHERE rowid = 15")
    before = Path("there").read_bytes()
    with pytest.raises(InputError, match="store there: a result in it is damaged"):
        harness.merge("there", store="here")
    with pytest.raises(InputError, match="damaged"):
        harness.run(proxies="params", architectures=10, store="there", **widths)
    assert not keys("here")
    assert Path("there").read_bytes() == before


def test_building_stops_at_the_limit_and_counts_shared_weights_once(monkeypatch):
    monkeypatch.setattr(size_limit, "MAX_PARAMETERS", 150)
    with size_limit.parameter_limit():
        first, twin = nn.Linear(10, 10), nn.LazyLinear(10)
        twin.weight = first.weight
        with pytest.raises(Unsupported, match="over 150 parameters"):
            nn.Linear(10, 10)
    assert nn.Linear(10, 100)(torch.ones(10)).shape == (100,)


@pytest.mark.slow
def test_input_past_the_limits_is_refused_under_a_memory_cap(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.write(b"w1,50\n" * 17_000_000)
        file.truncate(3 * MEMORY_CAP)
    (tmp_path / "long.txt").write_text("0 " * 10**6)
    Image.new("RGB", (1024, 1024)).save(photo := tmp_path / "photo.png")
    for index in range(int(psutil.virtual_memory().total / 4 / (3 * 1024**2))):
        (folder := tmp_path / "photos" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        (folder / f"{index}.png").symlink_to(photo)
    refusals = {
        "run architectures=100001": "100,000",
        "run architectures=long.txt truth=none": "long.txt",
        "run nasnet.layers=1000 nasnet.channels=4096": "500,000,000 parameters",
        "run truth=huge.csv": "MB",
        "correlate huge.csv": "MB",
        "run data=photos": "image_size",
    }
    code = f"from harness.cli import main\nfor line in {list(refusals)}: print(main(line.split()))"
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env={"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == ["2"] * len(refusals), done.stderr
    for error, expected in zip(done.stderr.splitlines(), refusals.values(), strict=True):
        assert expected in error

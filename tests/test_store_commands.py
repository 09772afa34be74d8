import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import harness
from harness.cli import main
from harness.evaluate.store import Store
from tests.plugins import Backwards, Noisy

RELEASED = Path(__file__).parent / "released"
GPU, OLD = "NVIDIA H200", "Python 3.12.3, torch 2.11.0+cu128, NumPy 2.3.1"


@pytest.fixture
def store(capsys):
    def command(line, status=0):
        capsys.readouterr()
        assert main(["store", *line.split()]) == status
        printed = capsys.readouterr()
        return printed.out + printed.err

    return command


@pytest.fixture
def study(widths, tmp_path_factory):
    """The folder `s`, beside another study in the same store. Only the first test runs them."""
    made = tmp_path_factory.getbasetemp() / "two-studies"
    if made.exists():
        shutil.copytree(made, ".", dirs_exist_ok=True)
    else:
        harness.run(proxies=Backwards, architectures=9, **widths)
        harness.run(proxies=[Noisy(noise=1), Noisy(noise=2)], architectures=5, out="s", **widths)
        shutil.copytree(".", made)
    return Path("s")


def test_the_list_tells_data_and_settings_apart(study, store):
    listed = store("list")
    assert re.search(r"Space tests.plugins:Widths \(.*channels=16.*\), data digits", listed)
    assert len(re.findall(r"Noisy +5 results .* noise=[12]\.0", listed)) == 2
    assert "37 results in all" in listed
    assert "18 results in all" in store("list proxies=Zero_Cost data=digits")
    assert "0 results in all" in store("list data=cifar10")


def test_the_list_names_the_studies_that_use_each_line(study, store):
    Path("damaged").mkdir()
    Path("damaged/study.json").write_text("{")
    (first,) = Path("runs").glob("run-*")
    listed = store("list")
    proxies = dict(re.findall(r"^  (\w{6})  (?:\S+:)?(\w+)", listed, re.MULTILINE))
    studies = [
        (folder, int(results), sorted(proxies[each] for each in ids.split(",")))
        for folder, results, ids in re.findall(r"(\S+)  \(run, (\d+) results\)  ids=(.+)", listed)
    ]
    assert studies == [
        ("s", 20, ["Noisy", "Noisy", "flops", "params"]),
        (str(first), 27, ["Backwards", "flops", "params"]),
    ]
    assert re.findall(r"(\S+)  \(run, (\d+) ", store("list proxies=Noisy")) == [("s", "10")]


def query(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


def test_damaged_results_can_be_removed(study, store):
    query("runs/store.sqlite", "UPDATE results SET outcome = '{' WHERE proxy = 'params'")
    with pytest.raises(harness.InputError, match="damaged"):
        harness.merge("runs/store.sqlite", store="other.sqlite")
    assert "Removed 9 results" in store("remove proxies=params confirm=true")


def test_removal_says_what_it_would_remove_and_needs_consent(study, store, widths, pool):
    refusal = store("remove proxies=Noisy", status=2)
    assert "This removes 10 results" in refusal
    assert "confirm=true" in refusal
    assert "37 results in all" in store("list")
    group = re.search(r"(\w+) +\S+Noisy.*noise=2", refusal)[1]
    assert "Removed 5 results" in store(f"remove ids={group} confirm=true")
    pool.ran.clear()
    harness.run(study / "study.json")
    assert [name for name, _ in pool.ran] == ["tests.plugins:Noisy"] * 5


@pytest.mark.slow
@pytest.mark.parametrize(("answer", "left"), [("y", 28), ("", 37)])
def test_a_terminal_is_asked(study, store, monkeypatch, answer, left):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: answer)
    store("remove proxies=tests.plugins:Backwards", status=0 if answer else 2)
    assert f"{left} results in all" in store("list")


MISTAKES = {
    "remove confirm=true": "say what to remove",
    "remove proxies=nwot confirm=true": "nothing in",
    "list store=absent": "not a store",
    "list rwe": "expected key=value",
    "lsit": "Did you mean store list",
    "export": "needs a DIR",
    "export runs": "names no stored results",
    "export s out=runs": "not empty",
}


def test_mistakes_are_named(study, store):
    for line, message in MISTAKES.items():
        assert message in store(line, status=2)


@pytest.mark.slow
def test_an_export_holds_one_study_and_opens_anywhere(study, store, pool):
    assert "its 20 results" in (printed := store("export s"))
    assert "lacks" not in printed
    shutil.rmtree("runs")
    Path("s-export").rename("theirs")
    pool.ran.clear()
    Path("theirs/scores.csv").unlink()
    harness.report("theirs")
    assert Path("theirs/scores.csv").read_text() == (study / "scores.csv").read_text()
    assert not pool.ran
    assert harness.merge("theirs/store.sqlite") == 20
    assert "noise=2" in store("list")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["search", "tune", "calibrate"])
def test_the_other_commands_can_be_exported_too(name, widths, store, pool):
    own = {"search": {"generations": 1}, "tune": {"trials": 2}, "calibrate": {"splits": 1}}[name]
    if name != "search":
        own["architectures"] = 12
    for _ in range(2):
        getattr(harness, name)(proxies=Noisy, out="s", **widths, **own)
    assert f"s  ({name}, {len(pool.ran)} results)" in store("list")
    assert f"its {len(pool.ran)} results" in store("export s out=theirs")
    pool.ran.clear()
    getattr(harness, name)(
        proxies=Noisy, out="theirs", store="theirs/store.sqlite", **widths, **own
    )
    assert not pool.ran


def test_a_store_in_memory_leaves_no_file(widths):
    study = harness.run(proxies="params", architectures=2, store=":memory:", out="s", **widths)
    assert set(study.scores.status) == {"ok"}
    assert {path.name for path in Path().iterdir()} == {"s", "truth.csv"}


def test_an_export_says_what_it_lacks(study, store):
    query("runs/store.sqlite", "DELETE FROM results WHERE proxy LIKE '%Noisy'")
    query("runs/store.sqlite", "UPDATE results SET crashed = 1 WHERE proxy = 'flops'")
    printed = store("export s")
    assert "lacks 10 of its 20 results" in printed
    assert "5 of the exported results crashed" in printed


@pytest.fixture(params=["0640661", "800d764"])
def released(request, tmp_path):
    return Path(shutil.copy(RELEASED / request.param / "store.sqlite", tmp_path / "old.sqlite"))


def test_a_released_store_is_upgraded_once_and_loses_nothing(released):
    before = set(query(released, "SELECT * FROM results"))
    for _ in range(2):
        with closing(Store(released)) as opened:
            assert sum(len(group.keys) for group in opened.groups()) >= len(before) - 10
    kept, aside = (set(query(released, f"SELECT * FROM {t}")) for t in ("results", "withdrawn"))
    assert kept | aside == before
    assert aside == {row for row in before if row[3] == "jacov"}


def test_listing_and_merging_leave_a_released_store_as_it_is(released, store, tmp_path):
    before = released.read_bytes()
    added = harness.merge(released, store=tmp_path / "new.sqlite")
    assert added in (205, 390 - 10)
    assert f"{added} results in all" in store(f"list store={released}")
    assert released.read_bytes() == before


def test_a_read_only_store_of_a_release_is_read_and_refuses_changes(released, monkeypatch):
    before = released.read_bytes()
    ((key,),) = query(released, "SELECT key FROM results WHERE rowid = 1")
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write to any file
    with closing(Store(released)) as opened:
        opened.describe([])
        assert opened.get(key).score == 34_170
        with pytest.raises(harness.InputError, match="readonly"):
            opened.remove([key])
    assert released.read_bytes() == before


def test_only_results_that_a_fault_can_reach_are_withdrawn(released, tmp_path):
    cases = [
        ("nb201", "snip", GPU, OLD, True),
        ("nasnet", "reference", f"{GPU}, shared by 6 workers", OLD, True),
        ("mine:Space", "mine:Proxy", GPU, "torch 2.13.1, NumPy 2.3.1", True),
        ("darts", "combined", GPU, "torch 2.14.0.dev20260620+cu130", True),
        ("nb201", "snip", GPU, "torch 2.14.1+cu130, NumPy 2.3.1", False),
        ("nb201", "snip", GPU, "torch 3.0.0a0+git1", False),
        ("nb201", "snip", GPU, f"{OLD}, pooling checked", False),
        ("nb201", "snip", "AMD EPYC 9B45, 1 thread with AVX512", OLD, False),
        ("nb201", "snip", "arm64, 8 threads", OLD, False),
        ("nb201", "rwe", GPU, OLD, False),
        ("macro", "reference", GPU, OLD, False),
        ("macro", "epe_nas", "arm64, 8 threads", OLD, True),  # nothing says that it is sound
    ]
    for key, (space, proxy, hardware, software, _) in enumerate(cases):
        outcome = {"measurements": [{"status": "ok"}], "hardware": hardware, "software": software}
        row = key, space, proxy, json.dumps(outcome)
        query(released, "INSERT INTO results VALUES (?, ?, 'a', ?, 0, 0, ?, '')", *row)
    harness.merge(released, store=tmp_path / "merged.sqlite")
    for path in (tmp_path / "merged.sqlite", released):
        with closing(Store(path)) as opened:
            withdrawn = [opened.get(str(key)) is None for key in range(len(cases))]
        assert withdrawn == [case[-1] for case in cases]


def test_a_store_without_setups_is_described_by_its_next_use(widths, store):
    shutil.copytree(RELEASED / "0640661", ".", dirs_exist_ok=True)
    assert "data not recorded" in store("list store=store.sqlite")
    assert "its 70 results" in store("export study store=store.sqlite")
    harness.run(proxies="nwot", architectures=10, store="store.sqlite", out="again")
    assert "10 results in all" in store("list store=store.sqlite proxies=nwot data=digits")

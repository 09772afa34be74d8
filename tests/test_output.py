"""No command overwrites the user's file or another study, and a folder holds one whole study."""

import json
import resource
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import harness
from harness import InputError
from harness.cli import main
from harness.plan import folder
from harness.plan.definition import Definition
from harness.reporting import result as study
from tests.plugins import Backwards, Noisy
from tests.running import start_python

NOISY = "tests.plugins:Noisy"
SMALL = {
    "run": {"proxies": NOISY, "architectures": 6},
    "search": {"proxies": NOISY, "population": 4, "generations": 2},
    "tune": {"proxies": NOISY, "architectures": 10, "trials": 2},
    "calibrate": {"proxies": NOISY, "architectures": 10, "splits": 1},
}


def files(path):
    return {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


@pytest.fixture
def command(widths):
    return lambda name, **keys: getattr(harness, name)(
        **widths | SMALL[name] | {"out": "out"} | keys
    )


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("run", "scores.csv"),
        ("run", "report.md"),
        ("search", "front.txt"),
        ("tune", "best.toml"),
        ("calibrate", "curve.csv"),
    ],
)
def test_the_users_file_is_kept(command, pool, name, file):
    Path(file).write_bytes(Path("truth.csv").read_bytes())
    before = files(".")
    with pytest.raises(InputError, match=f"{file} was not written by this command"):
        command(name, truth=file, out=".")
    assert files(".") == before
    assert not pool.ran


def test_a_report_is_never_replaced_by_a_poorer_one(command, pool):
    def interrupt(task):
        if len(pool.ran) > 3:
            raise KeyboardInterrupt

    command("run", store="lost.sqlite")
    command("search", out="searched", store="lost.sqlite")
    command("run", architectures=2, out="small")
    before = files("out") | files("searched")
    pool.crashes = interrupt
    for name, out in (("run", "out"), ("search", "searched")):
        pool.ran.clear()
        with pytest.raises(KeyboardInterrupt):
            command(name, out=out, store=f"{name}.sqlite")
    assert files("out") | files("searched") == before
    partial = harness.report("out", store="runs/store.sqlite", out="elsewhere")
    assert (partial.scores.status == "missing").sum() == 12
    pool.crashes = lambda task: True
    for _ in range(2):  # the second time, the store has the crashes
        with pytest.raises(InputError, match="has a fuller report"):
            harness.report("out", store="runs/store.sqlite")
    assert files("out") | files("searched") == before
    pool.crashes = lambda task: False
    assert harness.report("out", store="runs/store.sqlite").scores.score.count() == 18


def test_a_folder_with_other_files_can_be_used_again_and_again(command):
    Path("figures").mkdir()
    Path("figures/mine.svg").write_text("mine")
    for count in (6, 6, 8):
        assert command("run", out=".", architectures=count).fidelity.n.max() == count
    assert Path("figures/mine.svg").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("run", {"architectures": 5}),
        ("run", {"proxies": Backwards}),
        ("run", {"Noisy": {"noise": 1}}),
        ("run", {"Widths": {"channels": 3}}),
        ("run", {"truth": "none"}),
        ("run", {"kernels": False}),
        ("search", {"objective": "params"}),
        ("tune", {"proxies": "rwe"}),
        ("calibrate", {"price": 0}),
    ],
)
def test_another_study_is_refused_before_any_work(command, pool, name, change):
    command(name)
    before, _ = files("out"), pool.ran.clear()
    with pytest.raises(InputError, match="out holds another"):
        command(name, **change)
    assert files("out") == before
    assert not pool.ran


def test_a_larger_study_takes_its_smaller_ones_place(command):
    command("run", truth="none")
    result = command("run", proxies=[Noisy, Backwards], architectures=9, repeats=2)
    assert len(pd.read_csv(result.out / "scores.csv")) == 4 * 9 * 2


def test_another_reading_of_a_table_gets_its_own_folder(widths):
    table = pd.DataFrame({"accuracy": [5, 6, 7, 8], "loss": [4, 3, 1, 2], "nwot": [1, 2, 4, 3]})
    table.to_csv("t.csv", index=False)
    first, again, other = (harness.correlate("t.csv", t) for t in ("accuracy", "accuracy", "loss"))
    assert first.out == again.out == Path("runs/correlate-t") != other.out
    with pytest.raises(InputError, match="holds another"):
        harness.correlate("t.csv", "loss", out=first.out)


def test_check_keeps_a_file_that_it_did_not_write(command):
    command("run")
    Path("check.md").write_text("My checklist")
    with pytest.raises(InputError, match="was not written by `check`"):
        harness.check("out", out=".")


def test_a_second_command_on_one_folder_is_refused(command, monkeypatch, pool):
    monkeypatch.setattr(folder, "LOCK_SECONDS", 0)
    with (
        folder.Folder(Path("out"), "run").claimed(Definition()),
        pytest.raises(InputError, match="another command is writing"),
    ):
        command("run")
    assert not pool.ran


@pytest.mark.slow
@pytest.mark.parametrize("during", ["drawing", "moving"])
def test_an_interruption_leaves_one_whole_study(command, monkeypatch, during):
    def interrupt_once(*arguments, replace=Path.replace):
        if during == "drawing" or arguments[0].name == "scores.csv":
            patch.undo()
            raise KeyboardInterrupt
        return replace(*arguments)

    command("run")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        target = (study, "write_report") if during == "drawing" else (Path, "replace")
        patch.setattr(*target, interrupt_once)
        command("run", architectures=9)
    count = 6 if during == "drawing" else 9
    (space,) = json.loads(Path("out/study.json").read_text())["spaces"].values()
    assert len(space["architectures"]) == pd.read_csv("out/scores.csv").architecture.nunique()
    assert len(space["architectures"]) == pd.read_csv("out/fidelity.csv").n.max() == count
    assert f"{count} of the table" in Path("out/report.md").read_text()
    assert command("run", architectures=9).fidelity.n.max() == 9


def test_a_record_cannot_name_a_file_outside_its_folder(command):
    command("run")
    record = json.loads(Path("out/.contents.json").read_text())
    Path("out/.contents.json").write_text(json.dumps(record | {"files": ["../truth.csv"]}))
    with pytest.raises(InputError, match="outside the folder"):
        command("run")
    assert Path("truth.csv").exists()


@contextmanager
def full_disk(size):
    """A write past this size of file is cut short and fails, as on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        # A first import in here would leave a truncated cache file, which breaks later tests.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.slow
def test_a_tuning_resumes_after_a_full_disk(command):
    whole = command("tune", trials=3, out="whole")
    command("tune")
    size = Path("out/optuna.journal").stat().st_size
    with full_disk(size + 30), pytest.raises(OSError, match="too large"):
        command("tune", trials=3)
    assert not Path("out/optuna.journal").read_bytes().endswith(b"\n")
    assert list(command("tune", trials=3).trials.spearman) == list(whole.trials.spearman)


def test_a_training_resumes_after_a_full_disk(widths, capsys):
    line = f"train spaces={widths['spaces']} epochs=1 images=64 export=false out=out".split()
    with full_disk(5000):
        assert main(line) == 2
    assert "can't write out/checkpoint.pt" in capsys.readouterr().err
    assert main(line) == 0


@pytest.mark.slow
def test_a_report_is_written_though_nobody_reads_the_output(tmp_path):
    line = "-m harness run proxies=params spaces=tests.plugins:Widths truth=none architectures=3"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with start_python(*line.split(), "workers=0", "out=out", cwd=tmp_path, **pipes) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert (tmp_path / "out" / "report.html").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run truth=tabel", "Did you mean table"),
        ("search truth=tabel", "Did you mean table"),
        ("tune truth=tabel", "Did you mean table"),
        ("calibrate architectures=absent.txt", "a file that exists"),
        ("run architectures=100000 truth=none", "2,700,000 evaluations"),
        ("run architectures=many.txt truth=none", "2,700,000 evaluations"),
        ("run architectures=many.txt truth=none proxies=flops", "100,000"),
        ("run proxies=flops architectures=9999 truth=train truth_repeats=999", "the limit is"),
    ],
)
def test_mistakes_are_refused_before_the_images_are_read(line, message, widths, capsys):
    Path("many.txt").write_text(
        "".join(f"w{n}\n" for n in range(100_002 if "flops" in line else 100_000))
    )
    Path("no-images").mkdir()
    assert main([*line.split(), "data=no-images"]) == 2
    assert message in capsys.readouterr().err

"""The command line: help and typos need no large library, and output suits any encoding."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cli import BAD_INPUT, COMMANDS, main
from tests.studies import skip_figures

ROOT = Path(__file__).parent.parent
LARGE = {"matplotlib", "numba", "optuna", "pandas", "pygmo", "scipy", "sklearn", "torch"}
TYPOS = {
    "rnu": "run",
    "run proxys=rwe": "proxies",
    "run proxies=rwee": "rwe",
    "run spaces=nb210": "nb201",
    "run rwe.imagez=64": "rwe.images",
    "run preset=papre": "paper",
    "run data=digts": "digits",
    "run truth=tabel": "table",
    "search populaton=8": "population",
    "select spaces=nasnte": "nasnet",
    "tune trails=3": "trials",
    "correlate scores.csv truht=top1": "truth",
    "simulate repaets=9": "repeats",
}


def in_a_new_process(lines):
    """The commands' exit statuses, their errors, and the large libraries that they imported."""
    code = (
        "import json, sys; from harness.cli import main\n"
        f"statuses = [main(line.split()) for line in {lines}]\n"
        "print(json.dumps([statuses, list(sys.modules)]))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    statuses, modules = json.loads(done.stdout.splitlines()[-1])
    return statuses, done.stderr.splitlines(), LARGE.intersection(modules)


def test_help_imports_no_large_library():
    statuses, _, large = in_a_new_process(["--help", *(f"{name} --help" for name in COMMANDS)])
    assert set(statuses) == {0}
    assert not large


def test_a_typo_is_refused_without_importing_a_large_library():
    statuses, errors, large = in_a_new_process(list(TYPOS))
    assert set(statuses) == {BAD_INPUT}
    assert [line.rpartition("Did you mean ")[2] for line in errors] == [
        f"{meant}?" for meant in TYPOS.values()
    ]
    assert not large


@pytest.mark.slow
def test_a_worker_imports_nothing_of_the_reports():
    modules = "harness.evaluate.workers.process, harness.evaluate.workers.evaluator"
    code = f"import sys, {modules}; sys.exit(str({LARGE} & set(sys.modules)))"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stderr.strip() == "{'torch'}"


def test_redirected_output_takes_any_text_under_windows_encoding(tmp_path, monkeypatch):
    rows = "".join(f"{n},{n + n % 3},{60 + n}\n" for n in range(12))
    (tmp_path / "scores.csv").write_text(f"architecture,τ_score,accuracy\n{rows}", "utf-8")
    skip_figures(monkeypatch)
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["correlate", str(tmp_path / "scores.csv"), f"out={tmp_path / '結果'}"]) == 0
    output.flush()
    assert rb"\u03c4_score" in output.buffer.getvalue()

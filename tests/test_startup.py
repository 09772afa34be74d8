"""Help and typos are answered before any large library is imported."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cli import BAD_INPUT, COMMANDS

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

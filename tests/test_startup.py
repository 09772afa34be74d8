"""The command line: help and typos need no large library, and output suits any encoding."""

import inspect
import io
import json
import os
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness.cli import BAD_INPUT, COMMANDS, main
from harness.commands import signatures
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


@pytest.mark.parametrize("name", sorted({*COMMANDS} & {*harness.__all__}))
def test_a_commands_function_describes_the_keys_of_its_help(name, capsys):
    main([name, "--help"])
    listed = dict(re.findall(r"^  (\w+)=.*\n +(.*)", capsys.readouterr().out, re.MULTILINE))
    function = getattr(harness, name)
    assert listed
    assert listed.keys() <= inspect.signature(function).parameters.keys()
    described = " ".join(pydoc.render_doc(function).split())
    assert all(f"{key}: {text}" in described for key, text in listed.items())
    assert name in dir(harness)


def test_what_editors_read_is_in_step_with_the_keys():
    written = signatures.STUB.read_text(encoding="utf-8")
    assert written == signatures.stub(), "Run python -m harness.commands.signatures"
    compile(written, signatures.STUB, "exec")


@pytest.mark.parametrize("namesakes", [(), ("harness.py", "spaces.py")])
def test_the_console_script_finds_the_users_modules_and_is_not_shadowed(namesakes, tmp_path):
    for name in namesakes:
        (tmp_path / name).write_text("raise SystemExit('shadowed')")
    (tmp_path / "mine.py").write_text("def score(network, data, gain=1): ...")
    # Without the folder on its path, as a console script starts.
    script = [sys.executable, "-P", "-c", "from harness.cli import script; script()"]
    done = subprocess.run(
        [*script, "run", "proxies=mine:score", "spaces=nb201", "score.gian=2"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert "Did you mean mine:score.gain?" in done.stderr


def test_redirected_output_takes_any_text_under_windows_encoding(tmp_path, monkeypatch):
    rows = "".join(f"{n},{n + n % 3},{60 + n}\n" for n in range(12))
    (tmp_path / "scores.csv").write_text(f"architecture,τ_score,accuracy\n{rows}", "utf-8")
    skip_figures(monkeypatch)
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["correlate", str(tmp_path / "scores.csv"), f"out={tmp_path / '結果'}"]) == 0
    output.flush()
    assert rb"\u03c4_score" in output.buffer.getvalue()

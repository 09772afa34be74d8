"""A key describes the code that really ran, wherever the user keeps it."""

import shutil
import subprocess
import sys
from importlib import import_module, reload
from pathlib import Path

import pytest

from harness import InputError
from harness.data import digits
from harness.evaluate.runner import Runner
from harness.plan.keys import Identity
from harness.settings.models import RunnerSettings
from tests.plugins import Widths
from tests.running import ROOT, scores, start_python

WIDTHS = "widths", Widths()
PLUG_IN = """
import importlib
from harness import Proxy
{top}
class P(Proxy):
    def evaluate(self, build, data, seed):
        {inside}
        return VALUE
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules into an importable folder, and forgets them afterwards."""

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("harness.evaluate.workers.payload._late_imports", {})
    yield write
    for name in [name for name in sys.modules if name.startswith("own")]:
        del sys.modules[name]


def source(plugin):
    return Identity.of("p", plugin).source


def runner(**settings):
    return Runner(digits.load(), RunnerSettings(store="store", device="cpu", **settings))


@pytest.mark.parametrize(
    ("top", "inside", "edited"),
    [
        ("from own_model import VALUE", "", "own_model.py"),
        ("", "from own_model import VALUE", "own_model.py"),
        ("import own_model", "", "own_layers.py"),
        ("", "from own_package import nets", "own_package/parts/block.py"),
        ("", "import own_folder.inner.net", "own_folder/inner/net.py"),
    ],
)
def test_any_module_that_a_plug_in_imports_is_in_its_key(write, top, inside, edited):
    write("own_model.py", "from own_layers import VALUE")
    write("own_package/__init__.py", "")
    write("own_package/nets.py", "from .parts import block")
    for name in ("own_layers", "own_package/parts/block", "own_folder/inner/net", "own_other"):
        write(f"{name}.py", "VALUE = 1")
    write("own.py", PLUG_IN.format(top=top, inside=inside))
    proxy = import_module("own").P()
    before = source(proxy)
    write("own_other.py", "VALUE = 2")
    assert source(proxy) == before
    write(edited, "VALUE = 2")
    assert source(proxy) != before


@pytest.mark.slow
def test_workers_run_the_code_of_the_key_though_it_is_edited_meanwhile(write):
    write("own_model.py", "VALUE = 1")
    write("own.py", PLUG_IN.format(top="", inside="from own_model import VALUE"))
    proxy = "own", import_module("own").P()
    with runner(workers=1) as first:
        first.identify(*proxy)
        write("own_model.py", "VALUE = 2")
        assert scores(first, WIDTHS, proxy, ["w1"]) == [1]
    with runner(workers=0) as second:
        assert scores(second, WIDTHS, proxy, ["w1"]) == [2]


def test_a_module_that_is_imported_by_a_computed_name_is_noticed(write, pool, monkeypatch):
    write("own_model.py", "VALUE = 1")
    inside = "VALUE = importlib.import_module('own_' + 'model').VALUE"
    write("own.py", PLUG_IN.format(top="", inside=inside))
    proxy, results = ("own", import_module("own").P()), []
    for text in ("VALUE = 1", "VALUE = 1", "VALUE = 22"):
        write("own_model.py", text)
        # Each command is as in a new process.
        sys.modules.pop("own_model", None)
        monkeypatch.setattr("harness.evaluate.workers.payload._late_imports", {})
        with runner(workers=0) as each:
            results += scores(each, WIDTHS, proxy, ["w1"])
    assert results == [1, 1, 22]
    assert len(pool.ran) == 2


def test_this_process_refuses_a_module_that_it_knows_to_be_old(write):
    write("own.py", PLUG_IN.format(top="VALUE = 1", inside=""))
    module = import_module("own")
    with runner(workers=0) as first:
        assert scores(first, WIDTHS, ("own", module.P()), ["w1"]) == [1]
    write("own.py", PLUG_IN.format(top="VALUE = 22", inside=""))
    with runner(workers=0) as stale, pytest.raises(InputError, match=r"own\.py was edited"):
        scores(stale, WIDTHS, ("own", module.P()), ["w1"])


def test_what_old_code_gave_in_this_process_is_not_served_for_the_new(write, pool):
    write("own_model.py", "VALUE = 1")
    write("own.py", PLUG_IN.format(top="from own_model import VALUE", inside=""))
    module = import_module("own")
    write("own_model.py", "VALUE = 22")
    reload(sys.modules["own_model"])
    results = []
    for step in ("old", "again", "reloaded", "with workers"):
        if step == "reloaded":
            reload(module)
        with runner(workers=int(step == "with workers")) as each:
            results += [(*scores(each, WIDTHS, ("own", module.P()), ["w1"]), len(pool.ran))]
    assert results == [(1, 1), (1, 1), (22, 2), (22, 3)]


NOTEBOOK = """
import functools, torch
import own_model
from harness import Proxy
SCALE, WEIGHTS, UNUSED = 1, torch.ones(2), 0
class Helper:
    offset = 0
@functools.cache
def cached(): return 1
@torch.no_grad()
def wrapped(): return 1
def helper(x, power=1): return x * SCALE * own_model.VALUE + Helper.offset + helper.__name__
class P(Proxy):
    def evaluate(self, build, data, seed):
        return sum(helper(x) for x in WEIGHTS if x in {"a", "b"}) + cached() + wrapped()
"""


def notebook(text):
    cells = {"__name__": "__main__"}
    exec(text, cells)
    return cells["P"]()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x * SCALE", "x / SCALE"),
        ("= 1, torch", "= 2, torch"),
        ("torch.ones", "torch.zeros"),
        ("offset = 0", "offset = 1"),
        ("power=1", "power=2"),
        ("cached(): return 1", "cached(): return 2"),
        ("wrapped(): return 1", "wrapped(): return 2"),
        ('"b"', '"c"'),
    ],
)
def test_all_that_a_notebooks_plug_in_uses_is_in_its_key(write, old, new):
    write("own_model.py", "VALUE = 1")
    before = source(notebook(NOTEBOOK))
    assert source(notebook("\n\n" + NOTEBOOK.replace("(2), 0", "(2), 9"))) == before
    assert source(notebook(NOTEBOOK.replace(old, new))) != before
    write("own_model.py", "VALUE = 2")
    assert source(notebook(NOTEBOOK)) != before


CELLS = """
import torch
from harness import Proxy
from harness.data import digits
from harness.evaluate.runner import Runner
from harness.settings.models import RunnerSettings
from tests.plugins import Widths
from tests.running import rows
class P(Proxy):
    def evaluate(self, build, data, seed):
        known = sum(1 for name in "abc" if name in {"a", "b", "x", "y", "z"})
        return float(torch.tensor(data.classes)) + known + torch.backends.cudnn.enabled
with Runner(digits.load(), RunnerSettings(store="store", workers=1, device="cpu")) as runner:
    (row,) = rows(runner, ("widths", Widths()), ("p", P()), ["w1"])
    print(row["score"], row["cause"], row["seconds"], *runner.keys)
"""


@pytest.mark.slow
def test_a_notebooks_plug_in_runs_and_has_one_key_in_every_process(tmp_path):
    pipes = {"cwd": tmp_path, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    first, second = (start_python("-", **pipes).communicate(CELLS)[0] for _ in range(2))
    assert first.startswith("13.0 ")
    assert first == second


def test_a_plug_in_that_is_saved_in_a_clone_is_not_taken_for_a_built_in_one(tmp_path):
    for package in ("harness", "proxies", "spaces"):
        shutil.copytree(ROOT / package, tmp_path / package)
    top = "from proxies.shared.own import VALUE\nfrom proxies import rwe"
    Path(tmp_path, "proxies/own.py").write_text(PLUG_IN.format(top=top, inside=""))
    Path(tmp_path, "proxies/shared/own.py").write_text("VALUE = 1\n")
    code = """
from harness.plan.keys import Identity
from proxies.own import P
for name in ("rwe", "rwe", "own", "shared/own"):
    with open(f"proxies/{name}.py", "a") as file:
        file.write("# an edit")
    print(Identity.of("p", P()).source)
"""
    printed = start_python("-c", code, cwd=tmp_path, stdout=subprocess.PIPE).communicate()[0]
    first, *others = printed.split()
    assert others[0] == first
    assert len(set(others)) == 3

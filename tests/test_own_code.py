"""A result is of the code and the networks that the user has, whatever they depend on."""

import os
import shutil
import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import pytest

from harness import registry
from harness.data import digits
from harness.evaluate.runner import Runner
from harness.evaluate.tasks import Request
from harness.evaluate.workers.inputs import recording
from harness.plan.keys import Identity
from harness.settings.models import RunnerSettings
from proxies.size import Params
from tests.plugins import Widths
from tests.running import ROOT, rows, scores, start_python

WIDTHS, PARAMS = ("widths", Widths()), ("params", Params())
CONFIG = """
import dataclasses
VALUE, UNUSED, TABLE = 2, 0, {"value": 2}
class Settings:
    value = 2
@dataclasses.dataclass
class Record:
    value: int = 2
RECORD = Record()
def helper():
    return 2
"""
MODULE = """
import functools, importlib, json, os, pathlib, runpy, torch
import own_config, own_library
from own_config import RECORD, TABLE, Settings
from torch import nn
with open("imported.json") as file:
    IMPORTED = json.load(file)
def late():
    from own_package.parts import late
    return late.VALUE
@functools.cache
def cached():
    return int(pathlib.Path("cached.txt").read_text())
def mlp(width):
    return nn.Sequential(nn.Flatten(), nn.Linear(432, width, bias=False))
"""
SOURCES = {
    "variable": "own_config.VALUE",
    "dictionary": "TABLE['value']",
    "class": "Settings.value",
    "record": "RECORD.value",
    "replaced": "own_config.helper()",
    "late": "late()",
    "environment": "int(os.getenv('OWN_VALUE', 2))",
    "file": "int(pathlib.Path('read.txt').read_text())",
    "cached": "cached()",
    "imported": "IMPORTED",
    "checkpoint": "len(torch.load('own.pt'))",
    "computed": "importlib.import_module('own_' + 'computed').VALUE",
    "executed": "runpy.run_path('own_computed.py')['VALUE']",
    "listed": "len(list(pathlib.Path('listed').glob('*')))",
    "library": "own_library.value()",
}
"""Ways in which a network's width or a proxy's score can get its value."""
SET_BY_A_SCRIPT = ("variable", "dictionary", "class", "record", "replaced", "late", "environment")


def forget():
    for name in [name for name in sys.modules if name.startswith("own")]:
        del sys.modules[name]
    invalidate_caches()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules into an importable folder, and forgets them afterwards."""

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text(text)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # which misses edits within a second
    yield write
    forget()


def project(write, value, comment=""):
    """As a new process finds it, with `value` in every file."""
    import torch

    write("own_config.py", CONFIG.replace("2", str(value)) + comment)
    for name in ("own_package/parts/late.py", "own_computed.py"):
        write(name, f"VALUE = {value}")
    write("site-packages/own_library.py", f"def value(): return {value}")
    for name in ("read.txt", "cached.txt", "imported.json"):
        write(name, str(value))
    shutil.rmtree("listed", ignore_errors=True)
    for index in range(value):
        write(f"listed/{index}", "")
    torch.save(torch.zeros(value), "own.pt")
    functions = (
        f"def net_{name}(): return mlp({source})\n"
        f"def score_{name}(network, data): return {source}\n"
        for name, source in SOURCES.items()
    )
    write("own.py", MODULE + comment + "".join(functions))
    forget()
    return import_module("own")


def runner(**settings):
    return Runner(digits.load(), RunnerSettings(store="store", device="cpu", **settings))


def models(given):
    return "models", registry.spaces().checked(given)()


def function(given):
    return "function", registry.proxies().checked(given)()


def values(module, each):
    """The width of each source's network, and the score of its proxy."""
    space = models({name: getattr(module, f"net_{name}") for name in SOURCES})
    widths = [size / 432 for size in scores(each, space, PARAMS, list(SOURCES))]
    proxies = [function(getattr(module, f"score_{name}")) for name in SOURCES]
    scored = [scores(each, WIDTHS, proxy, ["w1"])[0] for proxy in proxies]
    return dict(zip(SOURCES, zip(widths, scored, strict=True), strict=True))


def test_a_change_is_computed_again_and_no_change_is_computed_twice(write, pool, monkeypatch):
    unrelated = "def unrelated(): pass  # new\n"
    for value, comment in ((2, ""), (3, ""), (2, unrelated)):
        pool.ran.clear()
        monkeypatch.setenv("OWN_VALUE", str(value))
        write(f"unrelated-{value}-{len(comment)}", "")
        with runner() as each:
            assert values(project(write, value, comment), each) == dict.fromkeys(
                SOURCES, (value, value)
            )
        assert len(pool.ran) == (0 if comment else 2 * len(SOURCES))


def test_a_variable_is_still_noticed_after_many_evaluations():
    for _ in range(1200):
        os.getenv("OWN_VALUE")
        with recording(inputs := {}):
            os.getenv("OWN_VALUE")
        assert list(inputs) == ["$OWN_VALUE"]


CELLS = """
import functools, torch
from harness import Proxy
@functools.cache
def width(depth=1):
    return width(depth - 1) if depth else 4
class P(Proxy):
    def evaluate(self, build, data, seed):
        known = sum(1 for name in "abc" if name in {"a", "b", "x", "y", "z"})
        return float(torch.tensor(data.classes)) + known + build().out_features
def make():
    return torch.nn.Linear(12, width())
def loaded():
    network = make()
    network.weight.data = torch.arange(48.0).view(4, 12)
    return network
"""


def notebook():
    exec(CELLS, cells := {"__name__": "__main__"})
    space = models({name: cells[name] for name in ("make", "loaded")})
    return Request(space, ("p", cells["P"]()), ["make", "loaded"], [0])


@pytest.mark.slow
def test_a_worker_runs_what_this_process_has_or_nothing(write, monkeypatch):
    module = project(write, 2)
    config = module.own_config
    config.VALUE = config.TABLE["value"] = config.Settings.value = config.RECORD.value = 5
    config.helper = lambda: 5
    import_module("own_package.parts.late").VALUE = 5
    monkeypatch.setenv("OWN_VALUE", "5")
    # Python has not loaded this edit.
    write("own.py", Path("own.py").read_text().replace("return own_config.VALUE", "return 9"))
    expected = {name: (5, 5) if name in SET_BY_A_SCRIPT else (2, 2) for name in SOURCES}
    with runner(workers=1, timeout=600) as each:  # under which nothing runs in this process
        assert values(module, each) == expected
        assert [row["score"] for row in each.evaluate([notebook()])] == [16, 16]
        module.own_library.value = lambda: 7  # a library's state is not sent
        request = Request(models({"patched": module.net_library}), PARAMS, ["patched"], [0])
        (row,) = each.evaluate([request])
        assert "another network" in row["cause"]
        each.settings = each.settings.model_copy(update={"timeout": None})
        (row,) = each.evaluate([request], retry=True)
        assert row["score"] == 7 * 432


@pytest.mark.slow
def test_a_notebooks_plug_ins_have_one_key_in_every_process(tmp_path):
    code = f"from {__name__} import *\nprint(*(task.key for task in runner().tasks(notebook())))"
    printed = start_python("-c", code, cwd=tmp_path, stdout=subprocess.PIPE).communicate()[0]
    assert printed.split() == [task.key for task in runner().tasks(notebook())]


def test_what_a_proxy_keeps_or_writes_is_no_edit(write, pool):
    log = "def logged(network, data):\n    print(1, file=open('log', 'a'))\n"
    write("own.py", f"CALLS = []\n{log}    CALLS.append(1)\n    return 1")
    for _ in range(3):
        with runner() as each:
            assert scores(each, WIDTHS, function(import_module("own").logged), ["w1"]) == [1]
        write("log", "emptied")
    assert len(pool.ran) == 1


def test_what_a_proxy_has_kept_of_a_file_is_not_served_once_it_is_forgotten(
    write, pool, monkeypatch
):
    keeping = "def kept(network, data):\n    KEPT[:] = KEPT or [Path('value').read_text()]\n"
    write("own.py", f"from pathlib import Path\nKEPT = []\n{keeping}    return int(KEPT[0])")

    def score(value):
        write("value", str(value))
        with runner() as each:
            return scores(each, WIDTHS, function(import_module("own").kept), ["w1"])

    assert score(1) == [1]
    with monkeypatch.context() as worker:  # which gets the variable, and has read nothing
        worker.setattr("harness.evaluate.workers.inputs.read_here", lambda task: {})
        assert score(2) == [1]
    forget()
    assert score(2) == [2]


def test_one_off_work_is_no_cost(write, pool, monkeypatch):
    write("own_clock.py", "now = 0")
    write("site-packages/own_slow.py", "import own_clock\nown_clock.now += 100")
    write("site-packages/own_slower.py", "import own_clock\nown_clock.now += 100")
    clock = import_module("own_clock")
    clock.perf_counter = clock.process_time = lambda: clock.now
    monkeypatch.setattr("harness.evaluate.workers.measure.time", clock)
    cells = {"__name__": "__main__"}
    exec(
        "import functools, torch\n"
        "@functools.cache\n"
        "def once():\n    import own_slow\n    own_slow.own_clock.now += 100\n"
        "def make():\n    once()\n    return torch.nn.Flatten()\n"
        "@functools.cache\n"
        "def teacher():\n    import own_slow\n    own_slow.own_clock.now += 20\n"
        "def cached(network, data):\n    teacher()\n    return lazy(network, data)\n"
        "def lazy(network, data):\n    import own_slower\n"
        "    own_slower.own_clock.now += 3\n    return 1\n",
        cells,
    )
    with runner() as each:
        space = models({"a": cells["make"]})
        for proxy in ("lazy", "cached"):
            (row,) = rows(each, space, (proxy, function(cells[proxy])[1]), ["a"])
            assert (row["seconds"], row["cpu_seconds"]) == pytest.approx((3, 3))
    assert clock.now > 320


def test_a_library_outside_site_packages_is_not_read_for_each_model(write, pool, monkeypatch):
    write("own_big/__init__.py", "if False:\n    from . import unused\n")
    write("own_big/unused.py", "raise SystemExit")
    make = "def make(width): return own_big and nn.Linear(12, width)"
    write("own.py", f"import own_big\nfrom torch import nn\n{make}")
    make, read, read_bytes = import_module("own").make, [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path) or read_bytes(path))
    space = models({f"w{n}": lambda n=n: make(n) for n in range(1, 13)})
    with runner() as each:
        assert len({each.network(space, text) for text in space[1].models}) == 12
    assert [path.name for path in read if path.parent.name == "own_big"] == ["__init__.py"]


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


@pytest.mark.parametrize("home", ["notebook", "module"])
def test_all_that_a_plug_in_uses_is_in_its_key_and_nothing_else(write, home):
    def source(text, value=1):
        write("own_model.py", f"VALUE, OTHER = {value}, {len(text)}")
        write("own.py", text)
        forget()
        cells = {"__name__": "__main__"} if home == "notebook" else vars(import_module("own"))
        if home == "notebook":
            exec(text, cells)
        return Identity.of("p", cells["P"]()).source

    edits = {
        "x * SCALE": "x / SCALE",
        "= 1, torch": "= 2, torch",
        "torch.ones": "torch.zeros",
        "offset = 0": "offset = 1",
        "power=1": "power=2",
        "cached(): return 1": "cached(): return 2",
        "wrapped(): return 1": "wrapped(): return 2",
        '"b"': '"c"',
    }
    before = source(NOTEBOOK)
    assert source("\n\n" + NOTEBOOK.replace("(2), 0", "(2), 9")) == before
    assert source(NOTEBOOK, value=2) != before
    assert [old for old in edits if source(NOTEBOOK.replace(old, edits[old])) == before] == []


def test_a_plug_in_that_is_saved_in_a_clone_is_not_taken_for_a_built_in_one(tmp_path):
    for package in ("harness", "proxies", "spaces"):
        shutil.copytree(ROOT / package, tmp_path / package)
    Path(tmp_path, "proxies/shared/own.py").write_text("VALUE = 1\n")
    Path(tmp_path, "proxies/own.py").write_text(
        "from proxies import size\nfrom proxies.shared import own\n"
        "class Params(size.Params):\n    def evaluate(self, *_): return own.VALUE + size.VALUE"
    )
    code = """
from harness.plan.keys import Identity
from proxies.own import Params, own, size
for size.VALUE, own.VALUE in ((1, 1), (2, 1), (2, 2)):
    print(Identity.of("p", Params()).source)
"""
    printed = start_python("-c", code, cwd=tmp_path, stdout=subprocess.PIPE).communicate()[0]
    first, second, third = printed.split()
    assert first == second != third

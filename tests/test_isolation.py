"""No evaluation affects another, and a plug-in that misbehaves costs only its own scores."""

import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from torch import nn

import harness
from harness import InputError, PopulationProxy, Proxy, Score
from harness.cli import main
from harness.contracts import cpu_kernels
from harness.data import digits
from harness.evaluate.runner import Runner
from harness.settings.models import RunnerSettings
from proxies.zero_cost import GraSP
from spaces.nasnet import NASNet
from tests.plugins import Widths, width
from tests.running import rows, scores, start_python

WIDTHS = "widths", Widths()
CELL = " ".join(["3 0 4 1"] * 10)
HARM = {
    "labels": lambda data: data.train.labels.zero_(),
    "pixels, through NumPy": lambda data: data.train.pixels.numpy().fill(7),
    "statistics": lambda data: data.train.std.data.mul_(2),
    "grad mode": lambda _: torch.set_grad_enabled(False),
    "default type": lambda _: torch.set_default_dtype(torch.float64),
    "default device": lambda _: torch.set_default_device("meta"),
    "autocast": lambda _: torch.set_autocast_enabled("cpu", True),
    "a replaced function": lambda _: setattr(nn.functional, "relu", nn.functional.dropout),
    "a replaced method": lambda _: setattr(nn.Linear, "reset_parameters", lambda self: None),
    "an overridden method": lambda _: setattr(nn.ReLU, "__call__", lambda self, x: x),
    "a global hook": lambda _: nn.modules.module.register_module_forward_hook(
        lambda module, inputs, output: 2 * output
    ),
}


class Harmful(Proxy):
    how: str

    def evaluate(self, build, data, seed):
        HARM[self.how](data)
        return 1


class Where(Proxy):
    def evaluate(self, build, data, seed):
        return Score(random.random(), extras={"pid": os.getpid(), "kernels": cpu_kernels.get()})


def runner(tmp_path, name="store", **settings):
    settings = {"workers": 0, "device": "cpu"} | settings
    return Runner(digits.load(), RunnerSettings(store=tmp_path / name, **settings))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with runner(tmp_path_factory.mktemp("alone")) as clean:
        return scores(clean, WIDTHS, ("grasp", GraSP()), ["w9"])


@pytest.mark.parametrize("how", HARM)
def test_what_a_plug_in_changes_does_not_reach_the_next(how, alone, tmp_path, pool):
    with runner(tmp_path) as shared:
        assert scores(shared, WIDTHS, ("harmful", Harmful(how=how)), ["w9"]) == [1]
        assert scores(shared, WIDTHS, ("grasp", GraSP()), ["w9"]) == alone != [None]


@pytest.mark.slow
def test_a_module_that_changes_torch_on_import_has_a_worker_to_itself(alone, tmp_path, monkeypatch):
    (tmp_path / "patching.py").write_text(
        "import multiprocessing, torch\nfrom harness import Proxy\n"
        "if multiprocessing.parent_process():\n"
        "    torch.set_grad_enabled(False)\n"
        "    torch.nn.ReLU.forward = lambda self, x: x\n"
        "class P(Proxy):\n    def evaluate(self, build, data, seed):\n"
        "        return float(torch.nn.ReLU()(torch.tensor(-3.0)))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with runner(tmp_path, workers=1) as shared:
        patching = "p", import_module("patching").P()
        assert scores(shared, ("nasnet", NASNet()), patching, [CELL]) == [-3]
        assert scores(shared, WIDTHS, ("grasp", GraSP()), ["w9"]) == alone


def test_what_a_patched_torch_gave_in_this_process_is_not_served_later(alone, tmp_path, pool):
    with pytest.MonkeyPatch.context() as patch, runner(tmp_path) as patched:
        patch.setattr(nn.functional, "relu", lambda x, inplace: x.abs())
        assert scores(patched, WIDTHS, ("grasp", GraSP()), ["w9"]) != alone
    with runner(tmp_path, workers=1) as later:
        assert scores(later, WIDTHS, ("grasp", GraSP()), ["w9"]) == alone


def test_workers_0_runs_here_and_leaves_the_caller_as_it_was(alone, tmp_path):
    def state():
        generators = random.getstate(), np.random.get_state()[1], torch.get_rng_state()  # noqa: NPY002
        return [*map(tuple, generators[:2]), generators[2].tolist(), sys.float_info.min / 2]

    before = state()
    with torch.no_grad(), runner(tmp_path) as here:
        (row,) = rows(here, WIDTHS, ("where", Where()), ["w1"])
        assert scores(here, WIDTHS, ("grasp", GraSP()), ["w9"]) == alone
        assert not torch.is_grad_enabled()
    assert row["extras"]["pid"] == os.getpid()
    assert state() == before
    with pytest.raises(InputError, match="workers=0 has none"):
        harness.run(workers=0, timeout=5)


def test_without_kernels_scores_are_computed_again_from_the_same_seeds(tmp_path, pool):
    results = []
    for kernels in (True, False):
        with runner(tmp_path, kernels=kernels) as each:
            results += rows(each, WIDTHS, ("where", Where()), ["w1"])
    assert [row["extras"]["kernels"] for row in results] == [1, 0]
    assert results[0]["score"] == results[1]["score"]


class Faulty(PopulationProxy):
    fault: str

    def warm_up(self, device):
        if self.fault == "exits early":
            sys.exit(3)

    def evaluate(self, build, data, seed):
        if self.fault == "exits":
            sys.exit()
        if self.fault == "raises at the end":
            return self._then_raise()
        answers = {"none": None, "list": [1, 2], "tensor": torch.ones(2, 3), "yields": iter([1])}
        answers["extra"] = Score(1, extras={"name": "text"})
        return answers.get(self.fault, Score(0, extras={"width": width(build)}))

    def aggregate(self, extras):
        return [1] if self.fault == "too few" else [each[self.fault] for each in extras]

    def _then_raise(self):
        yield lambda: 1
        raise KeyError("late")


FAULTS = {
    "exits": "it called sys.exit() (test_isolation.py",
    "exits early": "it called sys.exit(3)",
    "none": "the score must be one number, but the proxy gave None",
    "list": "gave a list",
    "tensor": "gave a Tensor of shape (2, 3)",
    "yields": "must yield functions",
    "extra": "the extra name must be one number",
    "raises at the end": "KeyError: 'late'",
    "absent": "aggregate failed with KeyError: 'absent'",
    "too few": "it gave 1 scores for 4 architectures",
}


def test_a_faulty_proxy_fails_with_its_cause_and_the_rest_go_on(widths):
    keys = {"proxies": f"{__name__}:Faulty", "architectures": 4} | widths
    keys |= {"vary.Faulty.fault": ",".join(FAULTS)}
    assert main(["run", "out=out", *(f"{key}={value}" for key, value in keys.items())]) == 1
    table = pd.read_csv("out/scores.csv")
    own = table.proxy.str.contains("Faulty")
    assert set(table.status[own]) == {"failed"} and set(table.status[~own]) == {"ok"}
    for (fault, cause), (label, found) in zip(
        FAULTS.items(), table[own].groupby("proxy", sort=False).cause, strict=True
    ):
        assert fault in label and all(cause in each for each in found)


def test_an_exit_while_a_plug_in_loads_is_bad_input(tmp_path, monkeypatch):
    (tmp_path / "leaving.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="can't load leaving:P: SystemExit"):
        harness.run(proxies="leaving:P")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["coordinator", "worker"])
def test_a_kill_leaves_no_orphan_even_in_native_code_or_with_a_child(victim, tmp_path):
    code = f"""
from harness.data import digits
from harness.evaluate.runner import Runner
from harness.settings.models import RunnerSettings
from spaces.nasnet import NASNet
from tests.plugins import Stuck
from tests.running import rows
runner = Runner(digits.load(), RunnerSettings(workers=1, device="cpu"))
rows(runner, ("nasnet", NASNet()), ("stuck", Stuck()), ["{CELL}"])
input()
"""
    with start_python("-c", code, cwd=tmp_path, stdin=subprocess.PIPE) as command:
        file = tmp_path / "pids"
        while command.poll() is None and not (file.exists() and file.read_text().endswith(".")):
            time.sleep(0.1)
        worker, child = (psutil.Process(int(pid)) for pid in file.read_text()[:-1].split())
        (command if victim == "coordinator" else worker).kill()
        _, left = psutil.wait_procs([worker, child], timeout=10)
        command.kill()
    alive = [each for each in left if each.status() != psutil.STATUS_ZOMBIE]
    for each in alive:
        each.kill()
    assert not alive


class Busy(Proxy):
    nap: float = 0

    def evaluate(self, build, data, seed):
        start, wall = time.thread_time(), time.perf_counter()
        while time.thread_time() - start < 0.1:
            pass
        time.sleep(self.nap)
        return time.perf_counter() - wall


@pytest.mark.skipif(not Path("/proc/thread-self/schedstat").exists(), reason="needs Linux")
def test_a_cost_leaves_out_the_time_that_other_programs_took(tmp_path, pool):
    cores = os.sched_getaffinity(0)
    with ExitStack() as stack, runner(tmp_path) as each:
        scores(each, WIDTHS, ("where", Where()), ["w1"])
        stack.callback(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {min(cores)})
        for _ in range(4):
            rival = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
            stack.callback(rival.kill)
        (row,) = rows(each, WIDTHS, ("busy", Busy()), ["w1"])
    assert row["cpu_seconds"] <= row["seconds"] < row["score"] * 0.7


def test_a_cost_far_above_the_cpu_time_is_pointed_out(widths):
    notes = harness.run(proxies=Busy(nap=0.1), architectures=3, **widths).notes
    (note,) = [note for note in notes if "CPU time" in note]
    assert "Busy" in note

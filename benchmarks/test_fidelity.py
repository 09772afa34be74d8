"""The fidelity gate on our own proxies. HARNESS_RECORD=1 records the baselines afresh."""

import os
from pathlib import Path

import pytest

import harness
from benchmarks.atlas.studies import tuned_rwe
from harness.plan.model import FILE_NAME, Plan

pytestmark = pytest.mark.slow

BASELINES = Path(__file__).with_name("baselines")
STUDIES = {
    "digits": {"proxies": "az_nas,nwot", "spaces": "nasnet", "architectures": 24},
    "learning": {
        "proxies": "rwe,low-fidelity,reduced-adam",
        "spaces": "nasnet",
        "architectures": 12,
    },
    # The default RWE is too weak here to gate. Tuning saw the first 50 cells.
    "nb201": {"proxies": "rwe,synflow", "spaces": "nb201", "architectures": 32}
    | {"rwe": tuned_rwe(), "skip": 50},
    "nb201-meco": {"proxies": "meco", "spaces": "nb201", "architectures": 24},
}
# One seed and no new process keep CI short: it runs another test on the other core.
BRIEF = {"repeats": 1, "workers": 0}


def baseline(name, tmp_path, **settings):
    folder = BASELINES / name
    if os.environ.get("HARNESS_RECORD"):
        harness.run(**STUDIES[name], **settings, repeats=3, out=tmp_path, store=tmp_path / "store")
        plan = Plan.load(tmp_path / FILE_NAME)
        plan.keys.pop("store", None)
        if plan.data.is_users:
            plan.settings["data"] = "cifar10"
        for space in plan.spaces.values():
            if space.table.credit:  # published rows are fetched again, and not passed on
                space.table = space.table.model_copy(update={"accuracy": {}})
        plan.save(folder, folder / "store.sqlite")
        (folder / "fidelity.csv").write_bytes((tmp_path / "fidelity.csv").read_bytes())
    return folder


def assert_kept(result):
    assert result.passed, result.markdown
    assert "Too weak" not in result.markdown


@pytest.fixture
def cifar(cifar_folder, shared_data, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA", str(shared_data / "upstream"))
    return str(cifar_folder)


def test_the_embedded_task(tmp_path):
    assert_kept(harness.check(baseline("digits", tmp_path), **BRIEF))


@pytest.mark.parametrize("name", ["nb201", "nb201-meco"])
def test_nas_bench_201(name, cifar, tmp_path):
    assert_kept(harness.check(baseline(name, tmp_path, data=cifar), data=cifar, **BRIEF))


def test_the_proxies_that_learn(tmp_path):
    result = harness.check(baseline("learning", tmp_path), **BRIEF)
    assert result.passed, result.markdown


def test_the_gate_fails_a_proxy_that_has_stopped_learning():
    stopped = {"rate": 1e-9, "images": 64, "valid_images": 128}  # few, since none of them helps
    keys = {"rwe": {"rate": 1e-9, "images": 320}, "low-fidelity": stopped, "reduced-adam": stopped}
    # Their scores alone must fail them. A set tolerance also spares the further seeds.
    table = harness.check(BASELINES / "learning", tolerance=1.5, **keys, **BRIEF).table
    assert {"rwe", "low-fidelity", "reduced-adam@2"} <= set(table.proxy[~table.passed])

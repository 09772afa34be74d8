import sqlite3
from functools import partial

import psutil
import pytest
import torch

from harness import InputError
from harness.data import digits
from harness.evaluate.runner import Runner
from harness.evaluate.store import Store
from harness.evaluate.tasks import Measurement, Outcome, Request
from harness.plan.keys import Identity, result_key
from harness.settings.models import RunnerSettings
from harness.settings.values import validate
from proxies.latency import Latency
from proxies.low_fidelity import LowFidelity
from proxies.reduced import Adam
from proxies.rwe import RWE
from proxies.zero_cost import SNIP, ZiCo
from spaces.nasnet import NASNet
from tests.plugins import Backwards, FirstWeight, Moody, Peek, Slow, Widths
from tests.running import rows, scores

WIDTHS = ("widths", Widths())
CELLS = [" ".join([f"{op} 0 {op + 1} 1"] * 10) for op in (3, 5, 0)]


@pytest.fixture(scope="module")
def dataset():
    return digits.load()


@pytest.fixture(scope="module")
def runner(dataset, tmp_path_factory):
    store = tmp_path_factory.mktemp("runner") / "store"
    with Runner(dataset, RunnerSettings(store=store, workers=2, device="cpu")) as runner:
        yield runner


@pytest.fixture
def local(dataset, tmp_path, pool):
    with Runner(dataset, RunnerSettings(store=tmp_path / "store")) as runner:
        yield runner


def key(proxy, data="d", seed=0, space=None):
    space = Identity.of("nasnet", space or NASNet())
    return result_key(space, "a", Identity.of("p", proxy), data, seed)


def test_spelling_does_not_change_a_key_but_everything_that_matters_does(monkeypatch):
    assert key(validate(RWE, {"rate": "1e-3"})) == key(validate(RWE, {"rate": "0.001"}))
    assert key(RWE(rate=0.25)) == key(RWE())
    assert key(LowFidelity(cuda_graph=False)) == key(LowFidelity())
    keys = [key(RWE()), key(RWE(rate=0.1)), key(RWE(), data="e"), key(RWE(), seed=1)]
    keys.append(key(RWE(), space=NASNet(channels=20)))
    monkeypatch.setattr(RWE, "version", 2)
    assert len({*keys, key(RWE())}) == 6


def test_a_changed_default_is_a_new_key():
    class Changed(RWE):
        epochs: int = 31

    assert key(Changed())[:16] != key(RWE())[:16]
    assert key(Changed(epochs=30))[:16] == key(RWE())[:16]


def test_a_short_schedule_is_not_a_checkpoint_of_a_long_one():
    assert len({key(LowFidelity(epochs=12)), key(LowFidelity(epochs=200))}) == 2
    assert Adam(epochs=(200, 12)).checkpoints() == ["12", "200"]
    with pytest.raises(InputError, match="constant"):
        validate(Adam, {"schedule": "cosine"})


@pytest.mark.slow
def test_scores_do_not_depend_on_order_company_or_workers(runner, dataset, tmp_path):
    proxies = {"rwe": RWE(images=200), "adam": Adam(images=64, valid_images=200)}
    proxies |= {"snip": SNIP(layers=3), "zico": ZiCo(layers=3)}
    space = ("nasnet", NASNet())
    together = list(runner.evaluate([Request(space, each, CELLS, [0]) for each in proxies.items()]))
    with Runner(dataset, RunnerSettings(store=tmp_path / "s", workers=0, device="cpu")) as other:
        alone = [
            row
            for each in reversed(proxies.items())
            for cell in reversed(CELLS)
            for row in reversed(rows(other, space, each, [cell]))
        ]
    assert None not in [row["score"] for row in together]
    for first, second in zip(together, reversed(alone), strict=True):
        assert (first["score"], first["extras"]) == (second["score"], second["extras"])


def test_seeds_differ_and_stored_results_keep_their_cost(local, pool):
    (old,) = rows(local, WIDTHS, ("first", FirstWeight()), ["w9"])
    again, new = rows(local, WIDTHS, ("first", FirstWeight()), ["w9"], [0, 1])
    assert len(pool.ran) == 2
    assert again == old
    assert new["score"] != old["score"]


def test_the_cheapest_runs_first(local, pool):
    proxies = ("slow", Slow(seconds=0)), ("first", FirstWeight())
    local.evaluate([Request(WIDTHS, proxy, ["w9"], [0]) for proxy in proxies])
    assert [name for name, _ in pool.ran] == ["first", "slow"]


@pytest.mark.slow
def test_every_cost_is_recorded(runner):
    (row,) = rows(runner, WIDTHS, ("rwe", RWE(images=100)), ["w9"])
    assert min(row["seconds"], row["cpu_seconds"], row["peak_memory_mb"]) > 0
    assert row["images"] == 100
    assert "1 thread" in row["hardware"]
    vectors = torch.backends.cpu.get_cpu_capability()
    assert row["hardware"].endswith(vectors) == vectors.startswith("AVX")


def test_only_the_reference_sees_the_test_images(local, dataset, monkeypatch):
    monkeypatch.setattr("harness.evaluate.progress._training_seconds", lambda *_: 1)
    (proxy,) = rows(local, WIDTHS, ("reference", Peek()), ["w9"])
    (reference,) = rows(local, WIDTHS, ("truth", Peek()), ["w9"], is_reference=True)
    size = len(dataset.train)
    assert proxy["extras"] == {"train": 0.8 * size, "valid": 0.2 * size}
    assert reference["extras"] == {"train": size, "valid": len(dataset.test)}


@pytest.mark.slow
def test_each_failure_is_recorded_and_the_rest_go_on(runner):
    runner.pool.timeout = 3
    results = rows(runner, WIDTHS, ("moody", Moody()), [f"w{n}" for n in range(1, 8)])
    runner.stop()
    assert [row["status"] for row in results] == ["failed", "unsupported", *["failed"] * 4, "ok"]
    causes = ["is nan", "too narrow", "plugins.py, line", "died", "time limit", "out of memory", ""]
    assert all(cause in row["cause"] for cause, row in zip(causes, results, strict=True))
    assert [row["score"] for row in results] == [None] * 6 + [7]
    assert [row["architecture"] for row in results if row["crashed"]] == ["w3", "w4", "w5", "w6"]
    left = psutil.Process().children()
    assert not [child for child in left if "popen_loky" in " ".join(child.cmdline())]


def test_a_crash_is_tried_again_by_the_next_command_and_a_divergence_is_not(local, pool):
    for runner in (local, local, Runner(local.dataset, local.settings)):
        scores(runner, WIDTHS, ("moody", Moody()), ["w1", "w2", "w3"])
    assert [text for _, text in pool.ran] == ["w1", "w2", "w3", "w3"]


def test_the_first_crash_is_told_before_the_next_evaluation(local, pool, monkeypatch):
    said = []
    monkeypatch.setattr(
        "harness.evaluate.runner.log", lambda text: said.append((text, len(pool.ran)))
    )
    scores(local, WIDTHS, ("moody", Moody()), ["w3", "w1", "w2"])
    ((text, done),) = said
    assert text.startswith("moody crashed: ")
    assert done < 3


def test_a_finished_result_is_never_replaced(local):
    name = "'; DROP TABLE results; --"
    (task,) = local.tasks(Request(WIDTHS, (name, Peek()), ["w1"], [0]))
    for score, crashed in ((None, True), (1, False), (2, False), (None, True)):
        measurement = Measurement(status="failed" if crashed else "ok", score=score)
        local.store.put(task, Outcome(measurements=[measurement], crashed=crashed))
    assert local.store.get(task.key).score == 1


def test_results_are_stored_if_ctrl_c_interrupts_their_write(local, monkeypatch):
    def interrupted(results):
        monkeypatch.setattr(local.store, "put_all", partial(Store.put_all, local.store))
        raise KeyboardInterrupt

    monkeypatch.setattr(local.store, "put_all", interrupted)
    request = Request(WIDTHS, ("backwards", Backwards()), ["w3"], [0])
    with pytest.raises(KeyboardInterrupt):
        local.evaluate([request])
    assert [row["score"] for row in local.rows(request)] == [-3]


def test_a_latency_from_other_hardware_or_another_machine_is_measured_again(
    local, pool, monkeypatch
):
    def computed():
        pool.ran.clear()
        proxies = ("latency", Latency(passes=1)), ("backwards", Backwards())
        with Runner(local.dataset, local.settings) as runner:
            found = list(runner.evaluate([Request(WIDTHS, each, ["w3"], [0]) for each in proxies]))
        assert found[0]["hardware"].startswith(pool.hardware)
        return sorted(name for name, _ in pool.ran)

    assert [computed(), computed()] == [["backwards", "latency"], []]
    pool.hardware = "another processor"
    assert [computed(), computed()] == [["latency"], []]
    pool.hardware = "a processor"
    assert computed() == []
    monkeypatch.setattr("platform.node", lambda: "its twin")
    assert [computed(), computed()] == [["latency"], []]


@pytest.mark.parametrize("kind", ["newer", "foreign", "garbage"])
def test_an_unusable_store_is_named_and_left_untouched(kind, tmp_path):
    path = tmp_path / "store"
    if kind == "newer":
        Store(path).close()
    if kind == "garbage":
        path.write_text("architecture,accuracy\n" * 100)
    else:
        database = sqlite3.connect(path)
        database.executescript("PRAGMA user_version = 99; CREATE TABLE other (x)")
        database.close()
    before = path.read_bytes()
    cause = {"newer": "newer release", "foreign": "another program", "garbage": "not a database"}
    with pytest.raises(InputError, match=cause[kind]):
        Store(path)
    assert path.read_bytes() == before

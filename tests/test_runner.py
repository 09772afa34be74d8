import sqlite3

import psutil
import pytest
import torch

from harness import InputError
from harness.data import digits
from harness.evaluate.runner import Runner
from harness.evaluate.store import Store
from harness.evaluate.tasks import Measurement, Outcome
from harness.plan.keys import Identity, result_key
from harness.settings.models import RunnerSettings
from harness.settings.values import validate
from proxies.low_fidelity import LowFidelity
from proxies.reduced import Adam
from proxies.rwe import RWE
from spaces.nasnet import NASNet
from tests.plugins import FirstWeight, Moody, Peek, Slow, Widths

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


def test_scores_do_not_depend_on_order_company_or_workers(runner, dataset, tmp_path):
    proxies = {"rwe": RWE(images=200), "adam": Adam(images=64, valid_images=200)}
    tasks = [
        task
        for proxy in proxies.items()
        for task in runner.tasks(("nasnet", NASNet()), proxy, CELLS, [0])
    ]
    together = runner.evaluate(tasks)
    with Runner(dataset, RunnerSettings(store=tmp_path / "s", workers=1, device="cpu")) as other:
        alone = [other.evaluate([task])[0] for task in reversed(tasks)][::-1]
    for first, second in zip(together, alone, strict=True):
        assert first.score is not None
        assert [(m.score, m.extras) for m in first.measurements] == [
            (m.score, m.extras) for m in second.measurements
        ]


def test_seeds_differ_and_stored_results_keep_their_cost(runner):
    proxy, heard = ("first", FirstWeight()), []
    (old,) = runner.evaluate(runner.tasks(WIDTHS, proxy, ["w9"], [0]))
    tasks = runner.tasks(WIDTHS, proxy, ["w9"], [0, 1])
    again, new = runner.evaluate(tasks, lambda task, _: heard.append(task.seed))
    assert heard == [1]
    assert again == old
    assert new.score != old.score


def test_cheapest_first_with_every_cost_recorded(runner):
    slow = runner.tasks(WIDTHS, ("slow", Slow(seconds=0)), ["w9"], [0])
    (cheap,) = runner.tasks(WIDTHS, ("rwe", RWE(images=100)), ["w9"], [0])
    assert runner.pending([*slow, cheap]) == [cheap, *slow]
    (outcome,) = runner.evaluate([cheap])
    (cost,) = outcome.measurements
    assert min(cost.seconds, cost.cpu_seconds, cost.peak_memory_mb) > 0
    assert cost.images == 100
    assert "1 thread" in outcome.hardware
    vectors = torch.backends.cpu.get_cpu_capability()
    assert outcome.hardware.endswith(vectors) == vectors.startswith("AVX")


def test_only_the_reference_sees_the_test_images(runner, dataset):
    proxy, reference = (
        runner.evaluate(runner.tasks(WIDTHS, (name, Peek()), ["w9"], [0]))[0].measurements[0].extras
        for name in ("peek", "reference")
    )
    assert proxy == {"train": 0.8 * len(dataset.train), "valid": 0.2 * len(dataset.train)}
    assert reference == {"train": len(dataset.train), "valid": len(dataset.test)}


def test_each_failure_is_recorded_and_the_rest_go_on(dataset, tmp_path):
    before = set(psutil.Process().children())
    settings = RunnerSettings(store=tmp_path / "s", workers=2, timeout=5, device="cpu")
    with Runner(dataset, settings) as runner:
        tasks = runner.tasks(WIDTHS, ("moody", Moody()), [f"w{n}" for n in range(1, 8)], [0])
        results = [outcome.measurements[0] for outcome in runner.evaluate(tasks)]
        retried = [task.architecture for task in runner.pending(tasks)]
    assert [r.status for r in results] == ["failed", "unsupported", *["failed"] * 4, "ok"]
    causes = ["is nan", "too narrow", "plugins.py, line", "died", "time limit", "out of memory", ""]
    assert all(cause in result.cause for cause, result in zip(causes, results, strict=True))
    assert [r.score for r in results] == [None] * 6 + [7]
    assert retried == ["w3", "w4", "w5", "w6"]
    left = set(psutil.Process().children()) - before
    assert not [child for child in left if "popen_loky" in " ".join(child.cmdline())]


def test_a_finished_result_is_never_replaced(runner):
    (task,) = runner.tasks(WIDTHS, ("'; DROP TABLE results; --", Peek()), ["w1"], [0])
    for score, crashed in ((None, True), (1, False), (2, False), (None, True)):
        measurement = Measurement(status="failed" if crashed else "ok", score=score)
        runner.store.put(task, Outcome(measurements=[measurement], crashed=crashed))
    assert runner.store.get(task.key).score == 1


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

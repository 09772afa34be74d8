"""The ETA, on runs that are replayed with a fake clock."""

import heapq
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from harness.evaluate import progress
from harness.evaluate.progress import UNREPORTED_SECONDS, Eta, with_pilot
from harness.support import heartbeat

# Effort, then mean seconds on nasnet with digits and on nb201 with CIFAR-10, as once measured.
CHEAP = {
    "params": (1, 0.034, 0.040),
    "l2_norm": (1, 0.045, 0.048),
    "flops": (2, 0.079, 0.112),
    "meco": (20, 0.113, 0.169),
    "synflow": (30, 0.102, 0.094),
    "nwot": (32, 0.084, 0.242),
    "zen": (32, 0.108, 0.200),
    "snip": (48, 0.086, 0.257),
    "jacov": (64, 0.093, 0.287),
    "az_nas": (64, 0.133, 0.674),
    "epe_nas": (128, 0.100, 0.587),
    "grasp": (192, 0.317, 0.719),
}
SLOW = {"rwe": (2560, 0.75, 1.55), "low-fidelity": (12288, 2.16, 20)}
SLOW |= {f"reduced-{index}": (9216, 1.4, 13) for index in range(7)}
REFERENCE = {"reference": (600_000, 25, 900)}
SPACES = ("nasnet", "nb201")
STARTING, OVERHEAD = 5, 0.02


def tasks_of(proxies, space, count):
    return [
        SimpleNamespace(
            group=(space, label),
            architecture=index,
            is_reference=label == "reference",
            effort=effort,
            seconds=seconds[SPACES.index(space)],
        )
        for label, (effort, *seconds) in proxies.items()
        for index in range(count)
    ]


def replay(tasks, workers, load):
    """Networks differ in size, and other programs stretch each task by the factor `load`."""
    tasks = with_pilot(sorted(tasks, key=lambda task: task.effort))
    # The trial of the references is taken to be 30% off.
    expected = {task.group: 1.3 * task.seconds for task in tasks if task.is_reference}
    eta = Eta(tasks, workers, expected)
    sizes = np.random.default_rng(0).lognormal(0, 0.4, 200).tolist()
    free, finished = [STARTING] * workers, []
    for task in tasks:
        cost = task.seconds * sizes[task.architecture]
        end = heapq.heappop(free) + load * (cost + OVERHEAD)
        heapq.heappush(free, end)
        finished.append((end, task.group, cost))
    readings = []
    for now, group, cost in sorted(finished, key=lambda each: each[0]):
        eta.advance(group, cost, now)
        readings.append((now, eta.end))
    return readings


RUNS = {
    "default": tasks_of(CHEAP, "nasnet", 150) + tasks_of(SLOW, "nasnet", 24),
    "zero-cost": tasks_of(CHEAP, "nb201", 150),
    "two spaces": [t for s in SPACES for t in tasks_of(CHEAP, s, 150) + tasks_of(SLOW, s, 24)],
    # Enough of them that the last round, whose length is luck, is in the last twentieth.
    "references": tasks_of(CHEAP | REFERENCE, "nasnet", 150),
}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(("workers", "load"), [(1, 1), (2, 1.5), (8, 1)])
def test_the_eta_is_within_a_factor_of_two_after_a_fifth(run, workers, load):
    readings = replay(RUNS[run], workers, load)
    end = readings[-1][0]
    # At the very end, one task's luck can give any ratio.
    judged = [(now, expected) for now, expected in readings if 0.2 <= now / end <= 0.95]
    ratios = [(expected - now) / (end - now) for now, expected in judged]
    assert 0.5 < min(ratios) <= max(ratios) < 2


def test_the_pilot_takes_the_first_architectures_of_all_but_the_references():
    tasks = tasks_of({"params": CHEAP["params"]}, "nasnet", 50)
    tasks += tasks_of({"rwe": SLOW["rwe"]} | REFERENCE, "nasnet", 5)
    pilot = [*tasks[:3], tasks[50]]
    assert with_pilot(tasks) == pilot + [task for task in tasks if task not in pilot]


def test_the_eta_waits_for_every_proxy_and_then_counts_down(monkeypatch):
    clock = SimpleNamespace(now=1)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    tasks = tasks_of({"params": CHEAP["params"]}, "nasnet", 1)
    tasks += tasks_of({"rwe": SLOW["rwe"]}, "nasnet", 4)
    eta = Eta(tasks, 1, {})
    eta.advance(tasks[0].group, 1, now=1)
    assert str(eta) == "no ETA yet"
    eta.advance(tasks[1].group, 10 - UNREPORTED_SECONDS, now=11)
    clock.now = 15
    assert str(eta) == "ETA 26 s"


def test_only_a_long_wait_is_logged(monkeypatch):
    logged = threading.Event()
    monkeypatch.setattr(heartbeat, "log", lambda line: logged.set())
    for first_line, is_long in ((3600, False), (0.01, True)):
        monkeypatch.setattr(heartbeat, "FIRST_LINE_SECONDS", first_line)
        with heartbeat.Heartbeat().during(lambda: "waiting"):
            assert logged.wait(60 * is_long) == is_long

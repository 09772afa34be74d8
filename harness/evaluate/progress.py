"""Telling the user how far the work is, and how long the rest will take."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from harness.data.dataset import Dataset
from harness.evaluate.tasks import Group, Outcome, Task
from harness.evaluate.workers.base import Workers
from harness.settings.values import revise
from harness.support.console import Console, log, say
from harness.support.heartbeat import Heartbeat
from harness.support.text import duration, plain

PILOT_SHARE, MAX_PILOT = 0.1, 3
UNREPORTED_SECONDS = 0.005
"""About what each task takes beside its cost."""
TRIAL_ARCHITECTURES = 4
CPU_STEPS = 4
GPU_STEPS = 128  # enough to outweigh capturing a CUDA graph

Summary = Callable[[str, str], str]
"""Gives a line about a space and a proxy's label, once that proxy has finished the space."""


class Eta:
    """Each group's mean cost times its tasks that are left, at the pace that the clock has shown.

    Costs leave out sending, storing and other programs' time, so they are only weights.
    """

    def __init__(self, tasks: Sequence[Task], workers: int, expected: Mapping[Group, float]):
        """`expected` has the cost of one task, for groups of which that is known beforehand."""
        self.workers, self.left = workers, Counter(task.group for task in tasks)
        self.costs, self.timed = defaultdict(float, expected), Counter(expected.keys())
        self.start: float | None = None
        """When the first task finished, and so the workers had started."""
        self.work = 0.0
        self.end: float | None = None
        """When the last task should finish, once every group has been timed."""

    def advance(self, group: Group, seconds: float, now: float) -> None:
        """Count a task that has reported this cost."""
        self.costs[group] += seconds + UNREPORTED_SECONDS
        self.timed[group] += 1
        self.left[group] -= 1
        self.work += seconds + UNREPORTED_SECONDS
        self.start = self.start or now
        if self.left.keys() <= self.timed.keys():
            work = sum(n * self.costs[each] / self.timed[each] for each, n in self.left.items())
            self.end = now + work * max((now - self.start) / self.work, 1 / self.workers)

    def __str__(self) -> str:
        if self.end is None:
            return "no ETA yet"
        return f"ETA {duration(max(1, math.ceil(self.end - time.monotonic())))}"


@contextmanager
def showing_progress(
    eta: Eta, summary: Summary | None, heartbeat: Heartbeat
) -> Iterator[Callable[[Task, Outcome], None]]:
    """A bar or, in a log file, a line now and then. It gives what counts a finished task."""
    console, total = Console(stderr=True), eta.left.total()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(
        *columns,
        TimeElapsedColumn(),
        TextColumn("{task.fields[eta]}"),
        console=console,
        transient=True,
        refresh_per_second=2,
    )
    row = bar.add_task("starting workers", total=total, eta=eta)

    def advance(task: Task, outcome: Outcome) -> None:
        eta.advance(task.group, outcome.measurements[-1].seconds or 0, time.monotonic())
        bar.update(row, advance=1, description=plain(" ".join(task.group)))
        if summary and not eta.left[task.group]:
            say(summary(*task.group), console)

    def line() -> str:
        return f"Evaluations: {total - eta.left.total():,} done, {eta.left.total():,} left, {eta}"

    with bar if console.is_terminal else heartbeat.during(line):
        yield advance


def with_pilot(tasks: Sequence[Task]) -> list[Task]:
    """The tasks, with each group's first few architectures in front, so that all are timed early.

    References stay last. One can take hours, and a short trial has timed them.
    """
    architectures: dict[Group, dict[str, None]] = {}
    for task in tasks:
        architectures.setdefault(task.group, {})[task.architecture] = None
    first = {
        group: list(own)[: min(math.ceil(PILOT_SHARE * len(own)), MAX_PILOT)]
        for group, own in architectures.items()
    }
    return sorted(tasks, key=lambda t: t.is_reference or t.architecture not in first[t.group])


def announce_references(
    pool: Workers, tasks: Sequence[Task], dataset: Dataset
) -> dict[Group, float]:
    """Say how long the references among these tasks will take, and return the time of each."""
    references, expected = [task for task in tasks if task.is_reference], {}
    for group in dict.fromkeys(task.group for task in references):
        own, whole = [task for task in references if task.group == group], ""
        if seconds := _training_seconds(pool, own, dataset):
            expected[group], whole = seconds, duration(seconds * math.ceil(len(own) / pool.size))
        whole = whole or "no estimate, as the trials failed"
        log(f"Estimated time to train {len(own)} references for {group[0]}: {whole}.")
    return expected


def _training_seconds(pool: Workers, references: list[Task], dataset: Dataset) -> float | None:
    """The mean time of one of these trainings, from a few steps, or None if no trial worked."""
    recipe = references[0].proxy
    batch = recipe.model_dump()["batch"]
    steps = GPU_STEPS if pool.on_gpu else CPU_STEPS
    images = min(steps * batch, dataset.search_images)
    epochs = max(1, steps * batch // images)
    trial = revise(recipe, epochs=epochs, images=images, valid_images=batch)
    distinct = list({task.architecture: task for task in references}.values())
    step = math.ceil(len(distinct) / TRIAL_ARCHITECTURES)
    # Not through the store, which may hold times from other hardware.
    done = pool.run(replace(task, proxy=trial) for task in distinct[::step])
    with Heartbeat().during(lambda: "Timing a few steps of the references."):
        first = [outcome.measurements[0] for _, outcome in done]
    seconds = [each.seconds for each in first if each.status == "ok" and each.seconds]
    scale = recipe.effort(len(dataset.train)) / trial.effort(len(dataset.train))
    return fmean(seconds) * scale if seconds else None

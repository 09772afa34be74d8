"""The runner: stored results first, and the rest on workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Self

from harness.adapters.models import Models
from harness.contracts import InputError, Plugin
from harness.data.dataset import Dataset
from harness.evaluate.devices import is_gpu
from harness.evaluate.estimate import announce_references
from harness.evaluate.eta import Group, with_pilot
from harness.evaluate.progress import ProgressBar, Summary
from harness.evaluate.saver import Saver
from harness.evaluate.scores import Row, score_rows
from harness.evaluate.store import Setup, Store
from harness.evaluate.tasks import Outcome, Request, Task
from harness.evaluate.withdrawn import explanation
from harness.evaluate.workers.base import Workers
from harness.evaluate.workers.payload import edited, loaded_state
from harness.evaluate.workers.pool import Pool
from harness.evaluate.workers.size_limit import check_sizes
from harness.plan.code.snapshot import Snapshot
from harness.plan.keys import Identity, result_key
from harness.plan.model import ProxyPlan
from harness.settings.models import RunnerSettings
from harness.support.console import log
from harness.support.text import count


class Runner:
    """Every command asks for scores and truth through `evaluate`. Use it in a `with` block."""

    def __init__(self, dataset: Dataset, settings: RunnerSettings) -> None:
        self.dataset, self.settings = dataset, settings
        self.snapshot = Snapshot()
        self.keys: set[str] = set()
        """Every result that this command has asked for."""
        self._pool: Workers | None = None
        self._crashed: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if "store" in vars(self):
            self.store.close()

    @cached_property
    def store(self) -> Store:
        """Opened at first use, so that bad input leaves no file behind."""
        return Store(self.settings.store)

    @property
    def pool(self) -> Workers:
        """Started at first use, so that a study that is all stored never loads torch."""
        if self._pool is None:
            self._pool = _start_workers(self.dataset, self.settings)
        return self._pool

    def stop(self) -> None:
        """Kill the workers."""
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def identify(self, name: str, plugin: Plugin) -> Identity:
        """The plug-in's identity, with its code as this command runs it."""
        return Identity.of(name, plugin, self.snapshot, self.settings.kernels)

    def evaluate(
        self,
        requests: Sequence[Request],
        *,
        on_start: Callable[[int, int], None] | None = None,
        summary: Summary | None = None,
        slowest_first: bool = False,
        retry: bool = False,
        estimate: bool = True,
    ) -> Iterator[Row]:
        """Compute what the store lacks, and return a row for each score, read as it is needed.

        `on_start` hears how many evaluations there are and how many are stored, once every check
        has passed. What crashed in this command is tried again only with `retry`. With
        `estimate`, a short trial tells the user how long the reference trainings will take.
        """
        by_setup = [(self._setup(request), list(self.tasks(request))) for request in requests]
        tasks = {task.key: task for _, own in by_setup for task in own}
        pending = [task for task in tasks.values() if self._is_pending(task, retry)]
        pending.sort(key=self._effort, reverse=slowest_first)
        if not slowest_first:
            pending = with_pilot(pending)
        check_sizes(pending, self.dataset)
        pool = self.pool if pending else None
        if on_start:
            on_start(len(tasks), len(tasks) - len(pending))
        if withdrawn := (self.store.withdrawn & tasks.keys()) - self.keys:
            log(explanation(len(withdrawn)))
        self.keys.update(tasks)
        self.store.describe((setup, [task.key for task in own]) for setup, own in by_setup if own)
        if pool:
            expected = announce_references(pool, pending, self.dataset) if estimate else {}
            self._compute(pool, pending, summary, expected)
        return (row for request in requests for row in self.rows(request))

    def rows(self, request: Request) -> list[Row]:
        """What is stored for a request, without computing anything."""
        space = self.identify(*request.space)
        proxy = ProxyPlan.of(self.identify(*request.proxy), request.proxy[1], request.label)
        data = self.dataset.fingerprint
        return score_rows(self.store, data, space, proxy, request.architectures, request.seeds)

    def tasks(self, request: Request) -> Iterator[Task]:
        """A task for each of the request's architectures and seeds."""
        space, proxy = self.identify(*request.space), self.identify(*request.proxy)
        label = request.label or proxy.name
        name, whole = request.space
        space_code, proxy_code = map(self.snapshot.code_of, (whole, request.proxy[1]))
        for text in request.architectures:
            own = whole.only(text) if isinstance(whole, Models) else whole
            code = space_code.members.get(text, space_code), proxy_code
            for seed in request.seeds:
                key = result_key(space, text, proxy, self.dataset.fingerprint, seed)
                plugins = name, own, text, *request.proxy
                yield Task(key, *plugins, seed, label, request.is_reference, *code)

    def _is_pending(self, task: Task, retry: bool) -> bool:
        if task.key in self._crashed:
            return retry
        stored = self.store.get(task.key)
        # An edit during this command must not undo its work, so each key is checked once.
        if stored and task.key not in self.keys and self._is_outdated(task, stored):
            self.store.remove([task.key])
            return True
        return stored is None or stored.crashed

    def _is_outdated(self, task: Task, stored: Outcome) -> bool:
        here = loaded_state(task.sources) if stored.only_for and self.settings.workers == 0 else ""
        changed = stored.only_for != here or bool(edited(stored.late_imports))
        return changed or self._lacks_bfloat16(task, stored)

    def _lacks_bfloat16(self, task: Task, stored: Outcome) -> bool:
        """A CPU uses float32 in its place, and that must not pass for a GPU's result."""
        if getattr(task.proxy, "precision", None) != "bfloat16" or is_gpu(stored.hardware):
            return False
        return self.settings.device != "cpu" and self.pool.on_gpu

    def _setup(self, request: Request) -> Setup:
        space, proxy = self.identify(*request.space), self.identify(*request.proxy)
        data = f"{self.dataset.name} ({self.dataset.fingerprint})"
        return Setup(data, space.summary(), proxy.summary())

    def _effort(self, task: Task) -> float:
        return task.proxy.effort(self.dataset.search_images)

    def _compute(
        self,
        pool: Workers,
        tasks: Sequence[Task],
        summary: Summary | None,
        expected: dict[Group, float],
    ) -> None:
        causes: dict[str, list[str]] = {}
        with (
            ProgressBar(tasks, self._effort, pool, summary, expected) as progress,
            Saver(self.store, tasks) as saver,
        ):
            for task, outcome in pool.run(tasks):
                saver.add(task, outcome)
                self._crashed.discard(task.key)
                if outcome.crashed:
                    self._crashed.add(task.key)
                    causes.setdefault(task.label, []).append(outcome.measurements[-1].cause)
                progress.advance(task, outcome)
        for label, own in causes.items():
            log(f"{label} crashed in {count(len(own), 'evaluation')}. The first: {own[0]}")


def _start_workers(dataset: Dataset, settings: RunnerSettings) -> Workers:
    if settings.workers == 0:
        from harness.evaluate.workers.in_process import InProcess

        return InProcess(dataset, settings)
    if settings.cluster is None:
        return Pool(dataset, settings)
    try:
        from harness.evaluate.workers.cluster import Cluster
    except ImportError as error:
        raise InputError(f"cluster= needs Dask ({error}): pip install distributed") from None
    return Cluster(dataset, settings)

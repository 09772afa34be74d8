"""The runner: stored results first, and the rest on workers."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from harness.adapters.models import Models
from harness.contracts import InputError, Plugin, Proxy, Space
from harness.data.dataset import Dataset
from harness.evaluate.devices import SHARED, is_gpu, this_process
from harness.evaluate.identified import Networks
from harness.evaluate.progress import (
    Eta,
    Summary,
    announce_references,
    showing_progress,
    with_pilot,
)
from harness.evaluate.scores import Row, score_rows
from harness.evaluate.store import Setup, Store
from harness.evaluate.tasks import Group, Outcome, Request, Task
from harness.evaluate.workers.base import Workers
from harness.evaluate.workers.inputs import as_set_here, changed, read_here
from harness.evaluate.workers.pool import Pool
from harness.evaluate.workers.size_limit import check_sizes
from harness.migrations.reseeded import has_first_version
from harness.plan.code.snapshot import Snapshot
from harness.plan.keys import Identity, result_key
from harness.plan.model import ProxyPlan
from harness.settings.models import RunnerSettings
from harness.support.console import log
from harness.support.heartbeat import Heartbeat

MAX_UNSAVED_SECONDS = 0.25
"""The most work that killing the process can lose. A write waits for the disk, which takes longer
than the quickest evaluations do."""
SHARED_WEIGHTS = Identity(name="shared weights", version=1, settings={})
"""Takes the proxy's place in the key that seeds a proxy that shares weights."""


class Runner:
    """Every command asks for scores and truth through `evaluate`. Use it in a `with` block."""

    def __init__(self, dataset: Dataset, settings: RunnerSettings) -> None:
        self.dataset, self.settings = dataset, settings
        self.snapshot = Snapshot()
        self.keys: set[str] = set()
        """Every result that this command has asked for."""
        self.first_versions: set[str] = set()
        """Proxies whose version 1 is wanted, so that a release's search goes on as it began."""
        self._pool: Workers | None = None
        self._crashed: set[str] = set()
        self._networks: dict[tuple[type, str], Networks] = {}
        self._proxies: dict[tuple[str, str], Identity] = {}
        self._heartbeat = Heartbeat()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.snapshot.overlook_side_effects()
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
        """The plug-in's identity, with its code as this command runs it.

        It is one object for the whole command, and gains what the runner learns of its keys.
        """
        if isinstance(plugin, Space):
            return self._networks_of(name, plugin).identity
        switches = self.settings.kernels, self.dataset.withholds_mirror
        identity = Identity.of(name, plugin, self.snapshot, *switches)
        if name in self.first_versions and isinstance(plugin, Proxy) and has_first_version(plugin):
            identity.version = 1
        return self._proxies.setdefault((identity.text, identity.source), identity)

    def network(self, space: tuple[str, Space[Any]], architecture: str) -> str:
        """Text that is the same for all the architectures that build one network."""
        fingerprint = self._networks_of(*space).fingerprint(architecture)
        return fingerprint.network if fingerprint else architecture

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
        by_setup = [(self._setup(request), list(self._fitting(request))) for request in requests]
        tasks = {task.key: task for _, own in by_setup for task in own}
        bundles: dict[Hashable, list[Task]] = {}
        for task in tasks.values():
            if self._is_pending(task, retry):
                bundles.setdefault(task.bundle, []).append(task)
        ordered = sorted(bundles.values(), key=self._effort, reverse=slowest_first)
        pending = [task for bundle in ordered for task in bundle]
        if not slowest_first:
            pending = with_pilot(pending)
        check_sizes(pending, self.dataset)
        pool = self.pool if pending else None
        if on_start:
            on_start(len(tasks), len(tasks) - len(pending))
        self.keys.update(tasks)
        self.store.describe((setup, [task.key for task in own]) for setup, own in by_setup if own)
        if pool:
            expected = announce_references(pool, pending, self.dataset) if estimate else {}
            self._compute(pool, pending, summary, expected)
        return (row for request in requests for row in self.rows(request))

    def rows(self, request: Request) -> list[Row]:
        """What is stored for a request, without computing anything."""
        networks = self._networks_of(*request.space)
        for text in request.architectures:
            networks.fingerprint(text)  # so that the identity has them all
        proxy = ProxyPlan.of(self.identify(*request.proxy), request.proxy[1], request.label)
        data, space = self.dataset.fingerprint, networks.identity
        return score_rows(self.store, data, space, proxy, request.architectures, request.seeds)

    def tasks(self, request: Request) -> Iterator[Task]:
        """A task for each of the request's architectures and seeds."""
        name, whole = request.space
        networks, proxy = self._networks_of(name, whole), self.identify(*request.proxy)
        label = request.label or proxy.name
        code = self.snapshot.code_of(whole) | self.snapshot.code_of(request.proxy[1])
        shares = request.proxy[1].shares_weights and proxy.version == request.proxy[1].version
        seeding = SHARED_WEIGHTS if shares else proxy
        for text in request.architectures:
            own = whole.only(text) if isinstance(whole, Models) else whole
            fingerprint = networks.fingerprint(text)
            for seed in request.seeds:
                key, weights_key = (
                    result_key(networks.identity, text, each, self.dataset.fingerprint, seed)
                    for each in (proxy, seeding)
                )
                plugins = name, own, text, *request.proxy
                yield Task(
                    key,
                    *plugins,
                    seed,
                    label,
                    request.is_reference,
                    code,
                    proxy.source,
                    fingerprint,
                    weights_key,
                )

    def _networks_of(self, name: str, space: Space[Any]) -> Networks:
        if (key := (type(space), f"{name} {space!r}")) not in self._networks:
            keeps_weights = self.settings.trained_weights
            self._networks[key] = Networks(name, space, self.dataset, self.snapshot, keeps_weights)
        return self._networks[key]

    def _fitting(self, request: Request) -> Iterator[Task]:
        """Its tasks, each under its first key that holds no outdated result, so none is lost."""
        editions = self.identify(*request.proxy).editions
        for task in self.tasks(request):
            first = task.key.partition("-")[0]
            # An edit during this command must not undo its work, so each key is checked once.
            while task.key not in self.keys and self._is_outdated(task):
                editions[first] = editions.get(first, 1) + 1
                task = replace(task, key=f"{first}-{editions[first]}")
            yield task

    def _is_pending(self, task: Task, retry: bool) -> bool:
        if task.key in self._crashed:
            return retry
        stored = self.store.get(task.key)
        return stored is None or stored.crashed

    def _is_outdated(self, task: Task) -> bool:
        if (stored := self.store.get(task.key)) is None or stored.crashed:
            return False
        here = this_process() if self.settings.workers == 0 else ""
        if stored.only_for not in ("", here) or changed(stored.inputs):
            return True
        return self._is_from_elsewhere(task, stored) or self._lacks_bfloat16(task, stored)

    def _is_from_elsewhere(self, task: Task, stored: Outcome) -> bool:
        """A latency from another machine or device must not pass for one that was measured here."""
        place = stored.host, stored.hardware.partition(SHARED)[0]
        return task.measures_hardware and place not in self._places

    @cached_property
    def _places(self) -> set[tuple[str, str]]:
        return self.pool.places()

    def _lacks_bfloat16(self, task: Task, stored: Outcome) -> bool:
        """A CPU uses float32 in its place, and that must not pass for a GPU's result."""
        if getattr(task.proxy, "precision", None) != "bfloat16" or is_gpu(stored.hardware):
            return False
        return self.settings.device != "cpu" and self.pool.on_gpu

    def _setup(self, request: Request) -> Setup:
        space, proxy = self.identify(*request.space), self.identify(*request.proxy)
        data = f"{self.dataset.name} ({self.dataset.fingerprint})"
        return Setup(data, space.summary(), proxy.summary())

    def _effort(self, bundle: Sequence[Task]) -> float:
        return max(task.proxy.effort(self.dataset.search_images) for task in bundle)

    def _compute(
        self,
        pool: Workers,
        tasks: Sequence[Task],
        summary: Summary | None,
        expected: dict[Group, float],
    ) -> None:
        crashed: set[str] = set()
        with (
            showing_progress(Eta(tasks, pool.size, expected), summary, self._heartbeat) as advance,
            Saver(self.store, tasks) as saver,
        ):
            for task, outcome in self._outcomes(pool, tasks):
                # A worker is sent the variables in which the proxy kept what it read here.
                outcome.inputs = read_here(task) | outcome.inputs
                if not self.settings.cluster:
                    outcome.inputs = as_set_here(outcome.inputs)
                saver.add(task, outcome)
                self._crashed.discard(task.key)
                if outcome.crashed:
                    self._crashed.add(task.key)
                    if task.label not in crashed:  # at once, since the rest may take hours
                        log(f"{task.label} crashed: {outcome.measurements[-1].cause}")
                    crashed.add(task.label)
                advance(task, outcome)

    def _outcomes(self, pool: Workers, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        """What no worker can reproduce runs here, unless it must be stoppable or run elsewhere."""
        may_run_here = not (self.settings.timeout or self.settings.cluster)
        left: list[Task] = []
        for task, outcome in pool.run(tasks):
            if not (outcome.needs_this_process and may_run_here):
                yield task, outcome
                continue
            if not left:
                cause = outcome.measurements[-1].cause
                log(f"Some evaluations will run in this process, since {cause}.")
            left.append(task)
        if left:
            yield from _in_process(self.dataset, self.settings).run(left)


class Saver:
    """A proxy's results on a space are all stored once its last has been added."""

    def __init__(self, store: Store, tasks: Sequence[Task]) -> None:
        self.store, self.saved_at = store, time.monotonic()
        self.left = Counter(task.group for task in tasks)
        self.unsaved: list[tuple[Task, Outcome]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save()

    def add(self, task: Task, outcome: Outcome) -> None:
        """Take a finished task."""
        self.unsaved.append((task, outcome))
        self.left[task.group] -= 1
        waited = time.monotonic() - self.saved_at
        work = sum(each.measurements[-1].seconds or 0 for _, each in self.unsaved)
        if max(waited, work) >= MAX_UNSAVED_SECONDS or not self.left[task.group]:
            self._save()

    def _save(self) -> None:
        if self.unsaved:
            self.store.put_all(self.unsaved)
        # Only now, so that a write that Ctrl-C rolls back is made again on the way out.
        self.unsaved, self.saved_at = [], time.monotonic()


def _in_process(dataset: Dataset, settings: RunnerSettings) -> Workers:
    from harness.evaluate.workers.evaluator import InProcess

    return InProcess(dataset, settings)


def _start_workers(dataset: Dataset, settings: RunnerSettings) -> Workers:
    if settings.workers == 0:
        return _in_process(dataset, settings)
    if settings.cluster is None:
        return Pool(dataset, settings)
    try:
        from harness.evaluate.workers.cluster import Cluster
    except ImportError as error:
        raise InputError(f"cluster= needs Dask ({error}): pip install distributed") from None
    return Cluster(dataset, settings)

"""Workers on a dask.distributed cluster.

Each Dask worker keeps a local `Pool`, so time limits, crashes and scores are as on one machine.
"""

import hashlib
import multiprocessing
import pickle
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import distributed
from filelock import FileLock, Timeout

from harness.contracts import InputError
from harness.data.dataset import Dataset
from harness.evaluate.tasks import Outcome, Task, crash, not_reproduced, score_count
from harness.evaluate.workers.base import OtherProcesses
from harness.evaluate.workers.inputs import changed
from harness.evaluate.workers.payload import Payload
from harness.evaluate.workers.pool import Pool
from harness.plan.code.modules import built_in_files
from harness.settings.models import RunnerSettings
from harness.support.console import log

CONNECT_SECONDS = 10


class Cluster(OtherProcesses):
    """One evaluation for each Dask thread. Workers may come and go."""

    def __init__(self, dataset: Dataset, settings: RunnerSettings) -> None:
        super().__init__()
        self.address = settings.cluster
        try:
            self.client = distributed.Client(
                self.address, timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {self.address}: {error}") from None
        self.name = f"harness-{self.client.id}"
        self.executor = self.client.get_executor(pure=False)
        try:
            with self._explained():
                self._install(WorkerState(dataset, settings, source_digest()))
        except BaseException:
            self.close()
            raise

    @property
    def size(self) -> int:
        with self._explained():
            return max(1, sum(self.client.nthreads().values()))

    def places(self) -> set[tuple[str, str]]:
        with self._explained():
            ask = partial(self.client.submit, _places, self.name, allow_other_workers=True)
            asked = [ask(workers=[address], pure=False) for address in self.client.nthreads()]
            return {place for each in asked for place in each.result()}

    def submit(self, payloads: Sequence[Payload]) -> Future[list[Outcome]]:
        with self._explained():
            future: Future[list[Outcome]] = self.executor.submit(
                _evaluate, self.name, pickle.dumps(payloads)
            )
        return future

    def outcomes(self, tasks: Sequence[Task], future: Future[list[Outcome]]) -> list[Outcome]:
        try:
            with self._explained():
                return list(map(_with_the_same_inputs, future.result()))
        except distributed.KilledWorker:
            cause = "several Dask workers died while they held this evaluation"
            return [crash(score_count(task.proxy), cause) for task in tasks]

    def close(self) -> None:
        """Leave the cluster running. The `Janitor` removes our processes and data."""
        self.client.close()

    def _install(self, state: "WorkerState") -> None:
        try:
            self.client.register_plugin(Janitor(self.client.id, self.name), name=self.name)
            self.client.register_plugin(state, name=self.name)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"the cluster's scheduler and workers need this release installed: {error}"
            ) from None
        if not self.client.nthreads():
            log(f"Waiting for the first worker of {self.address}.")
        self.on_gpu = self.executor.submit(_on_gpu, self.name).result()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError, distributed.client.ClosedClientError):
            raise InputError(
                f"lost the cluster at {self.address}. The finished results are stored, and the "
                "same command resumes."
            ) from None


class WorkerState(distributed.WorkerPlugin):
    """The data and processes on one Dask worker. Dask sends it once, to late joiners too."""

    def __init__(self, dataset: Dataset, settings: RunnerSettings, source: str) -> None:
        # The data set has these two functions in a form that needs no import.
        self.settings = settings.model_copy(update={"loss": None, "metric": None})
        self.dataset, self.source = dataset, source
        self.started: Pool | None = None

    def setup(self, worker: Any) -> None:
        self.lock, self.threads = threading.Lock(), worker.state.nthreads
        self.gpu_slots = ExitStack()

    def teardown(self, worker: Any) -> None:
        if self.started:
            self.started.close()
        self.gpu_slots.close()

    def pool(self, name: str) -> Pool:
        """Started by the first task, since `setup` would block the worker's event loop."""
        with self.lock:
            if self.started is None:
                if source_digest() != self.source:
                    raise InputError(
                        f"the Dask worker {distributed.get_worker().address} has another version "
                        "of the harness, whose scores could differ. Install the same one."
                    )
                # Dask's nanny makes its worker a daemon, and Python lets no daemon have children.
                multiprocessing.current_process().daemon = False
                settings = self.settings.model_copy(update={"workers": self.threads})
                self.started = Pool(self.dataset, settings, free_gpu_slots(name, self.gpu_slots))
            return self.started


class Janitor(distributed.SchedulerPlugin):
    """Removes a client's `WorkerState` when the client leaves, even if it was killed."""

    def __init__(self, client: str, name: str) -> None:
        self.client, self.name = client, name

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.client:
            scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)


def free_gpu_slots(command: str, held: ExitStack) -> Iterator[int]:
    """The lowest numbers that the command's other workers lack.

    Each is taken until `held` closes or the process dies, when a new worker can have it.
    """
    for number in count():
        lock = FileLock(Path(gettempdir(), f"{command}-{number}.lock"), thread_local=False)
        with suppress(Timeout):
            held.enter_context(lock.acquire(blocking=False))
            yield number


def source_digest() -> str:
    """A hash of the installed code, whatever its line endings."""
    files = *Path(__file__).parents[2].rglob("*.py"), *built_in_files().values()
    texts = sorted(file.read_text("utf-8") for file in files)
    return hashlib.sha256("".join(texts).encode()).hexdigest()


def _with_the_same_inputs(outcome: Outcome) -> Outcome:
    if outcome.crashed or not (differing := changed(outcome.inputs)):
        return outcome
    return not_reproduced(len(outcome.measurements), f"it has another {differing[0]}")


def _pool(name: str) -> Pool:
    state: Any = distributed.get_worker().plugins[name]
    pool: Pool = state.pool(name)
    return pool


def _on_gpu(name: str) -> bool:
    return _pool(name).on_gpu


def _places(name: str) -> set[tuple[str, str]]:
    return _pool(name).places()


def _evaluate(name: str, packed: bytes) -> list[Outcome]:
    return _pool(name).submit(pickle.loads(packed)).result()

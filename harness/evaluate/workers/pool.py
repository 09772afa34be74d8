"""Worker processes on this machine."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from queue import SimpleQueue
from typing import Any, cast

import joblib
import psutil
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from harness.contracts import InputError
from harness.data.dataset import Dataset
from harness.evaluate.devices import count_gpus, exercise, hardware, host, matching
from harness.evaluate.tasks import Outcome, crash
from harness.evaluate.workers import process
from harness.evaluate.workers.base import OtherProcesses
from harness.evaluate.workers.payload import Payload
from harness.settings.models import RunnerSettings
from harness.support.console import log

WARM_UP_SECONDS = 300
"""The least that a time limit allows for imports and compilation."""
WORKER_BYTES = 10**9
"""Memory allowed for each worker, beside its data, in choosing how many to start."""
START_ATTEMPTS = 2


class Unusable(InputError):
    """A worker can't be started on its device."""


class Slot:
    """One process with its own executor, so that a crash or a hang costs only its own task."""

    def __init__(self, checked: set[str]) -> None:
        self.checked = checked
        """The user's networks that a worker on this machine has built as the user's process did."""
        self.executor: ProcessPoolExecutor | None = None
        self.setup: tuple[Dataset, str, int, bool]
        self.warm: set[tuple[str, str]] | None = None
        """The proxies that are warmed up, with their code. None until the process has the data."""
        self.patched_by: str | None = None
        """Code whose import changed torch itself, so that no other code may run here."""
        self.closed = False

    def call(
        self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None
    ) -> Any:
        """Run a function in the process, starting one if there is none."""
        if self.closed:
            raise BrokenProcessPool("the pool is closed")
        if self.executor is None:
            self.executor = ProcessPoolExecutor(
                1, initializer=process.start, initargs=(os.getpid(),), env=process.ENVIRONMENT
            )
        return self.executor.submit(function, *arguments).result(timeout)

    def run(self, payloads: Sequence[Payload], timeout: float | None) -> list[Outcome]:
        """Evaluate a bundle's tasks. If the process is lost, the next task gets a new one."""
        outcomes: list[Outcome] = []
        # Each call takes milliseconds, but only a call of its own can time a task out.
        if len(payloads) > 1 and not timeout and all(map(self._is_ready, payloads)):
            try:
                outcomes = self.call(process.evaluate, [replace(p, modules=None) for p in payloads])
            except Exception:  # one at a time, they show which is the cause
                self.stop()
            if outcomes and not self._survived(outcomes[-1]):
                self.stop()
        return outcomes + [self._run(payload, timeout) for payload in payloads[len(outcomes) :]]

    def _run(self, payload: Payload, timeout: float | None) -> Outcome:
        if self.patched_by not in (None, payload.code):
            self.stop()
        warm = self._start() if self.warm is None else self.warm
        limit = timeout and max(timeout, WARM_UP_SECONDS)
        try:
            if (outcome := self._warm_up(payload, warm, limit)) is None:
                limit = timeout
                bare = replace(payload, modules=None)
                outcome = cast(Outcome, self.call(process.evaluate, [bare], timeout=limit)[0])
            if self._survived(outcome):
                return outcome
        except TimeoutError:
            outcome = crash(payload.scores, f"stopped at the time limit of {limit:g} s")
        except BrokenProcessPool:
            cause = "the worker process died: out of memory, or a crash in native code"
            outcome = crash(payload.scores, cause)
        except Exception as error:
            outcome = crash(payload.scores, f"{type(error).__name__}: {error}")
        self.stop()
        return outcome

    def _start(self) -> set[tuple[str, str]]:
        for _ in range(START_ATTEMPTS):
            try:
                self.call(process.prepare, *self.setup)
            except Exception as error:
                cause = f"{type(error).__name__}: {error}".partition("\n")[0]
                self.stop()
            else:
                warm = self.warm = set()
                return warm
        raise Unusable(f"a worker can't start on {self.setup[1]} ({cause})")

    def _is_ready(self, payload: Payload) -> bool:
        is_warm = (payload.proxy, payload.code) in (self.warm or ())
        return (
            is_warm and payload.network in self.checked and self.patched_by in (None, payload.code)
        )

    def _survived(self, outcome: Outcome) -> bool:
        return not outcome.crashed or (not outcome.spoils_worker and self._still_works())

    def _still_works(self) -> bool:
        """An error's type and words don't tell whether it has broken one of the libraries."""
        try:
            self.call(exercise, self.setup[1], timeout=WARM_UP_SECONDS)
        except Exception:
            return False
        return True

    def _warm_up(
        self, payload: Payload, warm: set[tuple[str, str]], limit: float | None
    ) -> Outcome | None:
        if self._is_ready(payload):
            return None
        if any(code == payload.code for _, code in warm):
            payload = replace(payload, modules=None)
        answer: tuple[Outcome | None, bool] = self.call(process.warm_up, payload, timeout=limit)
        failure, patched = answer
        if patched:
            self.patched_by = payload.code
        if failure is None:
            warm.add((payload.proxy, payload.code))
            self.checked.add(payload.network)
        return failure

    def stop(self) -> None:
        """Kill the process."""
        executor, self.executor, self.warm, self.patched_by = self.executor, None, None, None
        if executor is not None:
            executor.shutdown(kill_workers=True)


class Pool(OtherProcesses):
    """Single-threaded workers: one for each core, or one for each GPU."""

    def __init__(
        self, dataset: Dataset, settings: RunnerSettings, gpu_slots: Iterator[int] | None = None
    ) -> None:
        """`gpu_slots` numbers the workers among all on this machine, for their turns at GPUs."""
        super().__init__()
        checked: set[str] = set()
        self.timeout, self.slots = settings.timeout, [Slot(checked)]
        try:
            devices = matching(settings.device, lambda: self.slots[0].call(count_gpus))
        except BaseException:
            self.close()
            raise
        self.on_gpu = devices != ["cpu"]
        count = settings.workers or (len(devices) if self.on_gpu else _cpu_workers(dataset))
        self.slots += [Slot(checked) for _ in range(count - 1)]
        self.threads = ThreadPoolExecutor(count)
        self.idle: SimpleQueue[Slot] = SimpleQueue()
        self.usable, self.lock = count, threading.Lock()
        taken = list(islice(gpu_slots, count) if gpu_slots and self.on_gpu else range(count))
        sharing = math.ceil((max(taken) + 1) / len(devices))
        for number, slot in zip(taken, self.slots, strict=True):
            slot.setup = dataset, devices[number % len(devices)], sharing, settings.kernels
            self.idle.put(slot)

    @property
    def size(self) -> int:
        return self.usable

    def places(self) -> set[tuple[str, str]]:
        devices = {slot.setup[1] for slot in self.slots}
        return {(host(), self.slots[0].call(hardware, device)) for device in devices}

    def submit(self, payloads: Sequence[Payload]) -> Future[list[Outcome]]:
        return self.threads.submit(self._on_idle_slot, payloads)

    def close(self) -> None:
        for slot in self.slots:
            slot.closed = True
        for slot in self.slots:
            slot.stop()

    def _on_idle_slot(self, payloads: Sequence[Payload]) -> list[Outcome]:
        while True:
            slot, retired = self.idle.get(), False
            try:
                return slot.run(payloads, self.timeout)
            except Unusable as error:
                # It would fail the whole queue in the time that the others take for one task.
                if not (retired := self._retire(slot)):
                    raise InputError(f"{error}. The finished results are stored.") from None
                log(f"Going on with the other workers, since {error}.")
            finally:
                if not retired:
                    self.idle.put(slot)

    def _retire(self, slot: Slot) -> bool:
        """The last worker stays, so that no task waits for ever."""
        with self.lock:
            if slot.closed or self.usable == 1:
                return False
            self.usable -= 1
            return True


def _cpu_workers(dataset: Dataset) -> int:
    each = WORKER_BYTES + 2 * (dataset.train.pixels.nbytes + dataset.test.pixels.nbytes)
    fitting = psutil.virtual_memory().total // each
    return max(1, int(min(joblib.cpu_count(only_physical_cores=True), fitting)))

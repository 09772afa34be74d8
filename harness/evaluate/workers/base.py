"""What the runner needs of its workers, be they on this machine or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import groupby, islice

from harness.evaluate.tasks import Outcome, Task, not_reproduced, score_count
from harness.evaluate.workers.payload import Modules, Payload


class Workers(ABC):
    """Processes that hold the data and evaluate tasks."""

    on_gpu: bool

    @property
    @abstractmethod
    def size(self) -> int:
        """How many tasks run at once. At least one."""

    @abstractmethod
    def places(self) -> set[tuple[str, str]]:
        """The host and the hardware of each of the devices."""

    @abstractmethod
    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome]]:
        """Start the tasks in order, and yield each once its bundle has finished."""

    @abstractmethod
    def close(self) -> None:
        """Kill the processes."""


class OtherProcesses(Workers):
    """Workers that are sent their tasks."""

    def __init__(self) -> None:
        self.modules: dict[str, Modules] = {}

    @abstractmethod
    def submit(self, payloads: Sequence[Payload]) -> Future[list[Outcome]]:
        """Queue some tasks, which one worker runs in turn."""

    def outcomes(self, tasks: Sequence[Task], future: Future[list[Outcome]]) -> list[Outcome]:
        """The answers to tasks that have finished."""
        return future.result()

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome]]:
        waiting = (list(bundle) for _, bundle in groupby(tasks, lambda task: task.bundle))
        running: dict[Future[list[Outcome]], list[Task]] = {}
        try:
            while True:
                # Twice the workers, so that none idles while a result is being stored.
                for bundle in islice(waiting, max(0, 2 * self.size - len(running))):
                    running[self._send(bundle)] = bundle
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    bundle = running.pop(future)
                    yield from zip(bundle, self.outcomes(bundle, future), strict=True)
        finally:
            for future in running:
                future.cancel()

    def _send(self, tasks: Sequence[Task]) -> Future[list[Outcome]]:
        try:
            payloads = list(map(self._packed, tasks))
        except Exception as error:  # pickling a notebook's globals can raise anything
            failure: Future[list[Outcome]] = Future()
            reason = f"it can't be sent ({error})"
            failure.set_result([not_reproduced(score_count(task.proxy), reason) for task in tasks])
            return failure
        return self.submit(payloads)

    def _packed(self, task: Task) -> Payload:
        if task.code.digest not in self.modules:
            self.modules[task.code.digest] = Modules.of(task.code)
        return Payload.of(task, self.modules[task.code.digest])

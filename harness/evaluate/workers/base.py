"""What the runner needs of its workers, be they on this machine or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice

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
        """Start the tasks in order, and yield each as it finishes."""

    @abstractmethod
    def close(self) -> None:
        """Kill the processes."""


class OtherProcesses(Workers):
    """Workers that are sent their tasks."""

    def __init__(self) -> None:
        self.modules: dict[str, Modules] = {}

    @abstractmethod
    def submit(self, payload: Payload) -> Future[Outcome]:
        """Queue a task."""

    def outcome(self, task: Task, future: Future[Outcome]) -> Outcome:
        """The answer to a task that has finished."""
        return future.result()

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome]]:
        waiting = iter(tasks)
        running: dict[Future[Outcome], Task] = {}
        try:
            while True:
                # Twice the workers, so that none idles while a result is being stored.
                for task in islice(waiting, max(0, 2 * self.size - len(running))):
                    running[self._send(task)] = task
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    task = running.pop(future)
                    yield task, self.outcome(task, future)
        finally:
            for future in running:
                future.cancel()

    def _send(self, task: Task) -> Future[Outcome]:
        try:
            if task.code.digest not in self.modules:
                self.modules[task.code.digest] = Modules.of(task.code)
            payload = Payload.of(task, self.modules[task.code.digest])
        except Exception as error:  # pickling a notebook's globals can raise anything
            failure: Future[Outcome] = Future()
            failure.set_result(
                not_reproduced(score_count(task.proxy), f"it can't be sent ({error})")
            )
            return failure
        return self.submit(payload)

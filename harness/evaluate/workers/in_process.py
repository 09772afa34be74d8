"""`workers=0`: evaluating in the caller's process, where a debugger can follow."""

import gc
from bdb import BdbQuit
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace

import torch

from harness.data.dataset import Dataset
from harness.evaluate.devices import matching
from harness.evaluate.tasks import Outcome, Task, crash, score_count
from harness.evaluate.workers.base import Workers
from harness.evaluate.workers.evaluator import Evaluator
from harness.evaluate.workers.isolation import Patches
from harness.evaluate.workers.measure import describe
from harness.evaluate.workers.payload import check_not_edited, loaded_state, may_differ
from harness.settings.models import RunnerSettings
from harness.support.generators import borrowed_generators


class InProcess(Workers):
    """Gives a worker's scores, and leaves the caller's settings and generators as they were."""

    def __init__(self, dataset: Dataset, settings: RunnerSettings) -> None:
        self.device = matching(settings.device)[0]
        self.on_gpu = self.device != "cpu"
        with self._keeping_generators():
            self.evaluator = Evaluator(dataset, self.device, 1, settings.kernels)
        self.warm: set[tuple[str, str]] = set()

    @property
    def size(self) -> int:
        return 1

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome]]:
        is_patched = Patches().by_the_user()
        # As in a worker, this spares the memory gauge a walk through all of torch.
        gc.freeze()
        try:
            for task in tasks:
                check_not_edited(task.sources)
                with self._keeping_generators():
                    outcome = self._evaluate(task)
                check_not_edited(task.sources)  # which notes the modules that it has imported
                if is_patched or may_differ(task.sources):
                    outcome.only_for = loaded_state(task.sources)
                yield task, outcome
        finally:
            gc.unfreeze()

    def close(self) -> None:
        del self.evaluator  # which frees the data on a GPU

    def _evaluate(self, task: Task) -> Outcome:
        try:
            # A worker gets fresh plug-ins for each task too.
            task = replace(task, space=deepcopy(task.space), proxy=deepcopy(task.proxy))
            if (task.label, task.code) not in self.warm:
                self.evaluator.warm_up(task)
                self.warm.add((task.label, task.code))
            return self.evaluator.evaluate(task)
        except BdbQuit:
            raise KeyboardInterrupt from None
        except (Exception, SystemExit) as error:
            return crash(score_count(task.proxy), describe(error))

    def _keeping_generators(self) -> AbstractContextManager[None]:
        return borrowed_generators(gpus=range(torch.cuda.device_count()) if self.on_gpu else [])

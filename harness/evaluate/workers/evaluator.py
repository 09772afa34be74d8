"""One device with the data on it."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import numpy as np
import torch

from harness.contracts import Data, cpu_kernels
from harness.data.dataset import Dataset, ScratchCopy
from harness.evaluate.devices import exercise, hardware, software
from harness.evaluate.tasks import Outcome, Task
from harness.evaluate.workers.isolation import Patches, standard_settings, undoing_changes
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import OutputCount, blank_data, builder
from harness.evaluate.workers.payload import importing
from harness.evaluate.workers.torch_faults import correct_pooling
from harness.support.context import holding


def using_kernels(allowed: bool) -> AbstractContextManager[None]:
    """Tell the proxies whether they may use their CPU kernels."""
    return holding(cpu_kernels, allowed)


class Evaluator:
    """Starts each evaluation from the same data and settings, whatever the last one did."""

    def __init__(self, dataset: Dataset, device: str, sharing: int, kernels: bool) -> None:
        self.dataset, self.device, self.kernels = dataset, torch.device(device), kernels
        self.views: dict[bool, Data] = {}
        self.scratch = ScratchCopy()
        self.software = software(device)
        with self._standard():
            self.hardware = hardware(device)
            # Libraries load at their first call, which the first evaluation should not pay for.
            exercise(device)
            correct_pooling(self.device)
        self.patches = Patches()
        self.was_patched = self.patches.by_the_user()
        if device != "cpu" and sharing > 1:
            self.hardware += f", shared by {sharing} workers"

    def warm_up(self, task: Task) -> None:
        """Move the data and let the proxy load what it needs."""
        with self._standard(), importing(task.sources) if task.code else nullcontext():
            self._data(task)
            task.proxy.warm_up(self.device)

    def evaluate(self, task: Task) -> Outcome:
        """Score one architecture."""
        with self._standard():
            if task.code:
                with undoing_changes(), importing(task.sources) as late_imports:
                    outcome = self._measure(task)
                outcome.late_imports = dict(late_imports)
            else:
                outcome = self._measure(task)
        outcome.hardware, outcome.software = self.hardware, self.software
        return outcome

    @contextmanager
    def _standard(self) -> Iterator[None]:
        gpu = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with gpu, standard_settings(), using_kernels(self.kernels):
            yield

    def _measure(self, task: Task) -> Outcome:
        data = self._data(task)
        if task.proxy_code.digest:  # the built-in proxies are tested to leave the data as it is
            data = self.scratch.refresh(data)
        # Plug-ins may draw from these global generators too.
        random.seed(task.random_seed)
        np.random.seed(task.random_seed)  # noqa: NPY002
        may_copy = partial(self._may_copy, task)
        build = builder(task.space, task.architecture, task.proxy, data, may_copy)
        counted = OutputCount(build, data)
        chosen = counted if task.proxy.counts_size else build
        outcome = measure(task.proxy, chosen, data, task.random_seed)
        outcome.other_outputs = counted.mismatch
        return outcome

    def _may_copy(self, task: Task) -> bool:
        """A user's code may have changed how torch makes its layers."""
        return self.kernels and not (self.was_patched or (task.code and self.patches.any()))

    def _data(self, task: Task) -> Data:
        if task.proxy.counts_size and task.space.published_input:
            return blank_data(*task.space.published_input, self.device)
        if task.is_reference not in self.views:
            self.views[task.is_reference] = self.dataset.on(self.device, task.is_reference)
        return self.views[task.is_reference]

"""One device with the data on it, in a worker or in the caller's process."""

import gc
import math
import random
from bdb import BdbQuit
from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from harness.contracts import Data, cpu_kernels
from harness.data.dataset import Dataset, ScratchCopy
from harness.evaluate.devices import (
    SHARED,
    exercise,
    hardware,
    host,
    matching,
    software,
    this_process,
)
from harness.evaluate.tasks import Outcome, Task, crash, score_count
from harness.evaluate.workers import inputs
from harness.evaluate.workers.base import Workers
from harness.evaluate.workers.fingerprint import Fingerprinter
from harness.evaluate.workers.isolation import Patches, standard_settings, undoing_changes
from harness.evaluate.workers.measure import Kept, describe, free_imports, measure
from harness.evaluate.workers.networks import OutputCount, blank_data, builder
from harness.evaluate.workers.payload import NotReproduced
from harness.evaluate.workers.torch_faults import correct_pooling
from harness.plan.code.snapshot import caches_of
from harness.settings.models import RunnerSettings
from harness.support.context import holding
from harness.support.generators import borrowed_generators

MAX_REPEATED_SECONDS = 60


def using_kernels(allowed: bool) -> AbstractContextManager[None]:
    """Tell the proxies whether they may use their CPU kernels."""
    return holding(cpu_kernels, allowed)


class Evaluator:
    """Starts each evaluation from the same data and settings, whatever the last one did."""

    def __init__(self, dataset: Dataset, device: str, sharing: int, kernels: bool) -> None:
        self.dataset, self.device, self.kernels = dataset, torch.device(device), kernels
        self.views: dict[bool, Data] = {}
        self.warm: dict[tuple[str, str], list[Any]] = {}
        """Each proxy that has warmed up, with its cached functions until its first evaluation."""
        self.bundle: Hashable = None
        self.kept: Kept = {}
        """What the tasks of that bundle have done so far."""
        self.scratch = ScratchCopy()
        self.software = software()
        with self._standard():
            self.hardware = hardware(device)
            # Libraries load at their first call, which the first evaluation should not pay for.
            exercise(device)
            correct_pooling(self.device)
        self.patches = Patches()
        self.was_patched = self.patches.by_the_user()
        if device != "cpu" and sharing > 1:
            self.hardware += f"{SHARED}{sharing} workers"

    def check(self, task: Task) -> None:
        """Raise `NotReproduced` unless its network is the one that the user's process built."""
        if not (task.fingerprint and (expected := task.fingerprint.trace)):
            return
        try:
            trace = self._fingerprinter.trace(
                task.space, task.architecture, task.fingerprint.redraws
            )
        except (Exception, SystemExit) as error:
            raise NotReproduced(f"building the network there raises {error!r}") from None
        if not trace.matches(expected):
            raise NotReproduced("it builds another network there")

    def warm_up(self, task: Task) -> None:
        """Move the data and let the proxy load what it needs, if this is its first task."""
        if (task.label, task.code.digest) in self.warm:
            return
        caches = caches_of(task.proxy) if task.proxy_code else []
        for each in caches:
            each.cache_clear()  # or nothing would show which files it has read
        with self._standard(), _watching(task):
            self._data(task)
            task.proxy.warm_up(self.device)
        self.warm[task.label, task.code.digest] = caches

    def evaluate(self, task: Task) -> Outcome:
        """Score one architecture."""
        caches = self.warm.get((task.label, task.code.digest), [])
        before = [each.cache_info().misses for each in caches]
        outcome = self._isolated(task)
        has_filled = before != [each.cache_info().misses for each in caches]
        caches.clear()
        if has_filled and (outcome.measurements[-1].seconds or math.inf) < MAX_REPEATED_SECONDS:
            return self._isolated(task)  # whose cost is without that one-off work
        return outcome

    def _isolated(self, task: Task) -> Outcome:
        undoing = undoing_changes() if task.code.digest else nullcontext()
        with self._standard(), undoing, _watching(task) as read:
            outcome = self._measure(task)
        outcome.hardware, outcome.software = self.hardware, self.software
        outcome.inputs = dict(read)
        outcome.host = host() if task.measures_hardware else ""
        return outcome

    @cached_property
    def _fingerprinter(self) -> Fingerprinter:
        return Fingerprinter.on(self.dataset)

    @contextmanager
    def _standard(self) -> Iterator[None]:
        gpu = torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()
        with gpu, standard_settings(), using_kernels(self.kernels):
            yield

    def _measure(self, task: Task) -> Outcome:
        data = self._data(task)
        if task.proxy_code:  # the built-in proxies are tested to leave the data as it is
            data = self.scratch.refresh(data)
        # Plug-ins may draw from these global generators too.
        random.seed(task.random_seed)
        np.random.seed(task.random_seed)  # noqa: NPY002
        may_copy = partial(self._may_copy, task)
        redraws = bool(task.fingerprint and task.fingerprint.redraws)
        build = builder(task.space, task.architecture, task.proxy, data, may_copy, redraws)
        build = inputs.unrecorded(build)  # the network's fingerprint covers what that reads
        counted = OutputCount(build, data)
        chosen = counted if task.proxy.counts_size else build
        if task.bundle != self.bundle:
            self.bundle, self.kept = task.bundle, {}
        kept = self.kept if task.proxy.shares_weights and not task.proxy_code else None
        outcome = measure(task.proxy, chosen, data, task.random_seed, kept=kept)
        if outcome.crashed:  # it may have been halfway through a change to the network
            self.kept = {}
        outcome.other_outputs = counted.mismatch
        return outcome

    def _may_copy(self, task: Task) -> bool:
        """A user's code may have changed how torch makes its layers."""
        return self.kernels and not (self.was_patched or (task.code.digest and self.patches.any()))

    def _data(self, task: Task) -> Data:
        if task.proxy.counts_size and task.space.published_input:
            return blank_data(*task.space.published_input, self.device)
        if task.is_reference not in self.views:
            self.views[task.is_reference] = self.dataset.on(self.device, task.is_reference)
        return self.views[task.is_reference]


@contextmanager
def _watching(task: Task) -> Iterator[dict[str, str]]:
    """Gives the inputs of the task's proxy, which are complete once the `with` block has ended."""
    read = inputs.read_here(task)
    recording = inputs.recording(read) if task.proxy_code else nullcontext()
    with recording, free_imports(inputs.note_import):
        yield read


class InProcess(Workers):
    """`workers=0`, where a debugger can follow. It gives a worker's scores, and leaves the
    caller's settings and generators as they were."""

    size = 1

    def __init__(self, dataset: Dataset, settings: RunnerSettings) -> None:
        self.device = matching(settings.device)[0]
        self.on_gpu = self.device != "cpu"
        with self._keeping_generators():
            self.evaluator = Evaluator(dataset, self.device, 1, settings.kernels)

    def places(self) -> set[tuple[str, str]]:
        return {(host(), self.evaluator.hardware)}

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome]]:
        is_patched = Patches().by_the_user()
        # As in a worker, this spares the memory gauge a walk through all of torch.
        gc.freeze()
        try:
            for task in tasks:
                with self._keeping_generators():
                    outcome = self._evaluate(task)
                outcome.only_for = this_process() if is_patched else ""
                yield task, outcome
        finally:
            gc.unfreeze()

    def close(self) -> None:
        del self.evaluator  # which frees the data on a GPU

    def _evaluate(self, task: Task) -> Outcome:
        try:
            # A worker gets fresh plug-ins for each task too.
            task = replace(task, space=deepcopy(task.space), proxy=deepcopy(task.proxy))
            self.evaluator.warm_up(task)
            return self.evaluator.evaluate(task)
        except BdbQuit:
            raise KeyboardInterrupt from None
        except (Exception, SystemExit) as error:
            return crash(score_count(task.proxy), describe(error))

    def _keeping_generators(self) -> AbstractContextManager[None]:
        return borrowed_generators(gpus=range(torch.cuda.device_count()) if self.on_gpu else [])

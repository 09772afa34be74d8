"""How long the references will take, from a few timed steps."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from harness.data.dataset import Dataset
from harness.evaluate.eta import Group, group_of
from harness.evaluate.tasks import Task
from harness.evaluate.workers.base import Workers
from harness.settings.values import revise
from harness.support.console import log
from harness.support.text import duration

TRIAL_ARCHITECTURES = 4
CPU_STEPS = 4
GPU_STEPS = 128  # enough to outweigh capturing a CUDA graph


def announce_references(
    pool: Workers, tasks: Sequence[Task], dataset: Dataset
) -> dict[Group, float]:
    """Say how long the references among these tasks will take, and return the time of each."""
    references, each = [task for task in tasks if task.is_reference], {}
    for name in dict.fromkeys(task.space_name for task in references):
        own = [task for task in references if task.space_name == name]
        seconds = estimate_seconds(pool, own, dataset)
        time = "no estimate, as the trials failed" if seconds is None else duration(seconds)
        log(f"Estimated time to train {len(own)} references for {name}: {time}.")
        if seconds is not None:
            each[group_of(own[0])] = seconds / math.ceil(len(own) / pool.size)
    return each


def estimate_seconds(pool: Workers, references: list[Task], dataset: Dataset) -> float | None:
    """Wall time for these trainings of one space, or None if no trial run worked."""
    first = references[0]
    batch = first.proxy.model_dump()["batch"]
    steps = GPU_STEPS if pool.on_gpu else CPU_STEPS
    images = min(steps * batch, dataset.search_images)
    trial = revise(
        first.proxy, epochs=max(1, steps * batch // images), images=images, valid_images=batch
    )
    distinct = list({task.architecture: task for task in references}.values())
    step = math.ceil(len(distinct) / TRIAL_ARCHITECTURES)
    tasks = [replace(task, proxy=trial) for task in distinct[::step]]
    # Not through the store, which may hold times from other hardware.
    done = [outcome.measurements[0] for _, outcome in pool.run(tasks)]
    seconds = [each.seconds for each in done if each.status == "ok" and each.seconds]
    if not seconds:
        return None
    everything = len(dataset.train)
    each = fmean(seconds) * first.proxy.effort(everything) / trial.effort(everything)
    return each * math.ceil(len(references) / pool.size)

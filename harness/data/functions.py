"""The user's `loss` and `metric`, in place of a task's own."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from harness.contracts import InputError
from harness.data.dataset import Dataset, Examples
from harness.data.parts import OwnFunction, Scale
from harness.support.console import log
from harness.support.generators import borrowed_generators
from harness.support.text import count

TRIED_ROWS, TRIED_OUTPUTS = 256, 2**22


class OwnFunctions(NamedTuple):
    """None stands for the task's own. The metric may also be the loss."""

    loss: OwnFunction | None = None
    metric: OwnFunction | Literal["loss"] | None = None


def with_functions(dataset: Dataset, functions: OwnFunctions) -> Dataset:
    """The data set under these functions, which are a part of its fingerprint."""
    loss, metric = functions
    if not (loss or metric):
        return dataset
    notes = []
    if loss:
        dataset = _in_own_units(dataset)
        loss, _ = _tried("loss", loss, dataset)
        notes.append(f"The loss is your {loss.name}.")
    if isinstance(metric, OwnFunction):
        metric = _directed(metric, dataset)
        direction = (
            "lower is better, so it is negated" if metric.lower_is_better else "higher is better"
        )
        notes.append(f"The metric is your {metric.name}, where {direction}.")
        notes += _notes_on_calls(dataset, metric)
    elif metric:
        notes.append("The metric is the loss, where lower is better, so it is negated.")
    for note in notes:
        log(note)
    own = [each.digest if isinstance(each, OwnFunction) else each for each in (loss, metric)]
    is_negated = isinstance(metric, OwnFunction) and metric.lower_is_better
    digest = hashlib.sha256(f"{own}{is_negated}".encode()).hexdigest()[:16]
    return replace(
        dataset,
        loss=loss,
        metric=metric,
        fingerprint=f"{dataset.fingerprint}-{digest}",
        notes=(*dataset.notes, *notes),
    )


def _notes_on_calls(dataset: Dataset, metric: OwnFunction) -> Iterator[str]:
    from harness.data.tasks import OUTPUTS_IN_A_CALL

    rows = max(1, OUTPUTS_IN_A_CALL // (dataset.train.labels[0].size * dataset.outputs))
    most = max(len(dataset.test), len(dataset.train) - dataset.search_images)
    if dataset.kind == "positions" and rows < most:
        yield (
            f"The logits are too many for one call, so {metric.name} is a mean over groups of at "
            f"most {count(rows, 'row')}, each weighted by its labels."
        )


def _in_own_units(dataset: Dataset) -> Dataset:
    """The user's loss may need its targets as they are, as one for counts or shares does."""
    if (scale := dataset.target_scale) is None:
        return dataset
    # Undoing the scale would round, so that a count of 0 could come back as -1e-8.
    train, test = map(Examples, (dataset.train.pixels, dataset.test.pixels), dataset.given_targets)
    unit = Scale(np.zeros_like(scale.mean), np.ones_like(scale.std))
    return replace(dataset, train=train, test=test, target_scale=unit)


def _directed(metric: OwnFunction, dataset: Dataset) -> OwnFunction:
    """Its `lower_is_better` attribute decides, or else what it gives right and wrong outputs."""
    metric, gain = _tried("metric", metric, dataset)
    if (declared := getattr(metric.function, "lower_is_better", None)) is not None:
        return replace(metric, lower_is_better=bool(declared))
    if isinstance(gain, str):
        raise InputError(
            f"metric={metric.name} has to give one number from (outputs, labels), and on made-up "
            f"outputs {gain}. If it needs other outputs, give it the attribute lower_is_better."
        )
    return replace(metric, lower_is_better=gain < 0)


def _tried(key: str, own: OwnFunction, dataset: Dataset) -> tuple[OwnFunction, float | str]:
    """The function, and how much more it gives right outputs than wrong ones, or why it can't."""
    import torch

    each_row = dataset.train.labels[0].size * dataset.outputs
    rows = min(TRIED_ROWS, max(2, TRIED_OUTPUTS // each_row))
    few = replace(dataset, train=dataset.train[:rows], test=dataset.test[:1], metric=own)
    task: Any = few.on(torch.device("cpu"), final=True)
    labels = task.train.labels
    kinds = labels, task.wrong(labels), labels.roll(-1, -1)
    gains: list[float | str] = []
    for outputs in zip(*map(task.perfect, kinds), strict=True):
        try:
            with borrowed_generators(0):
                right, wrong, next_one = (task.metric(each, labels) for each in outputs)
        except Exception as error:  # it may be written for another form of outputs
            gains.append(f"of the shape {tuple(outputs[0].shape)} it raises {error!r}")
            continue
        if dataset.next_token and abs(next_one - wrong) > abs(right - wrong):
            if dataset.next_token == "given":
                raise InputError(f"y is already shifted, and {key}={own.name} shifts it again")
            return replace(own, shifts=True), next_one - wrong
        if right != wrong and not math.isnan(right - wrong):
            return own, right - wrong
        gains.append(0 if right == wrong else "it gives NaN")
    return own, 0 if 0 in gains else gains[0]

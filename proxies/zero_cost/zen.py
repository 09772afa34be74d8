"""Zen: how far the last feature map moves with the input."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from proxies.shared.anatomy import Kind, Operation, Specimen
from proxies.shared.anatomy.calls import Call
from proxies.shared.anatomy.modes import BatchStatistics
from proxies.shared.anatomy.plain import LastMap
from proxies.zero_cost.probing import feeding, total

LEAST_CHANGE = 1e-12
"""Added under Zen's logarithm, for networks that ignore their input."""
NORM_EPSILON = 1e-5


class _RunningVariances(BatchStatistics):
    """Gives each call of BatchNorm a running variance that starts from 1."""

    def __init__(self, momentum: float) -> None:
        super().__init__(momentum)
        self.variances: list[tuple[Tensor, float]] = []
        self.calls = 0
        """In this pass."""

    def statistics(self, call: Call) -> tuple[Tensor | None, Tensor | None]:
        x = call.argument(0, "input")
        if len(x) == 1:  # no batch, but a weight that is being standardised
            return None, None
        if self.calls == len(self.variances):
            self.variances.append((x.new_ones(x.shape[1]), call.argument(7, "eps", NORM_EPSILON)))
        self.calls += 1
        return x.new_zeros(x.shape[1]), self.variances[self.calls - 1][0]


@torch.no_grad()
def zen(
    specimen: Specimen, noise: Sequence[Tensor], moved: Sequence[Tensor], momentum: float
) -> float:
    """The log of the features' change, plus the log of each scale that a norm divides out."""
    passes = _plain_passes if specimen.is_plain else _traced_passes
    maps, divided = passes(specimen, (noise, moved), momentum)
    scales = total((variance.double().mean() + eps).log() / 2 for variance, eps in divided)
    return math.log(total([(maps[0] - maps[1]).abs()]) / len(noise[0]) + LEAST_CHANGE) + scales


_Passes = tuple[list[Tensor], list[tuple[Tensor, float]]]
"""Each pass's last feature map, and each norm's running variance with its epsilon."""


def _plain_passes(
    specimen: Specimen, inputs: Sequence[Sequence[Tensor]], momentum: float
) -> _Passes:
    norms: list[Any] = [each for each in specimen.network.modules() if type(each) is nn.BatchNorm2d]
    for norm in norms:
        if norm.running_var is None:
            fresh = nn.BatchNorm2d(norm.num_features, device=specimen.example.device)
            norm._buffers.update(fresh._buffers)
        vars(norm).update(momentum=momentum, track_running_stats=True)
        norm.running_var.fill_(1)
    features = specimen.faster(LastMap(specimen.network), inputs[0][0])
    maps = [features(images) for (images,) in inputs]
    return maps, [(norm.running_var, norm.eps) for norm in norms]


def _traced_passes(
    specimen: Specimen, inputs: Sequence[Sequence[Tensor]], momentum: float
) -> _Passes:
    batch_norms, others, maps = _RunningVariances(momentum), dict[int, Tensor](), []
    for values in inputs:
        batch_norms.calls = 0
        with batch_norms:
            features, variances = _last_map_and_variances(specimen, values)
        maps.append(features)
        for index, variance in variances.items():
            others[index] = (1 - momentum) * others.get(index, 1) + momentum * variance
    return maps, [*batch_norms.variances, *((each, NORM_EPSILON) for each in others.values())]


def _last_map_and_variances(
    specimen: Specimen, values: Sequence[Tensor]
) -> tuple[Tensor, dict[int, Tensor]]:
    """The variances are of each norm's whole input, for the norms other than BatchNorm."""
    norms = {n.index for n in specimen.description.layers(Kind.NORM) if n.name != "batch_norm"}
    inputs, feed = feeding(specimen, values)
    variances = {}

    def record(operation: Operation, before: Tensor, after: Tensor) -> Tensor | None:
        if operation.index in norms:
            variances[operation.index] = before.double().var()
        return feed(operation, before, after)

    (features,) = specimen.outputs_of([specimen.description.last_map()], inputs, record)[1].values()
    return features, variances

"""Scores made from gradients on real inputs: the loss's by weight, and the logits' by input."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import vector_norm
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import get_total_norm

from harness.contracts import Unsupported
from proxies import fast
from proxies.fast.hvp import short_second_derivatives
from proxies.fast.network import Watcher
from proxies.shared.anatomy import Kind, Operation, Specimen
from proxies.shared.anatomy.modes import TwiceDifferentiable
from proxies.zero_cost.probing import (
    correlations,
    eigenvalues,
    frozen_if_plain,
    gradients,
    skipping_dead_branches,
    stacks,
    total,
)

Loss = Callable[[Tensor], Tensor]
"""The task's loss on one batch, from the network's outputs."""

STABILISER = 1e-5
"""The constant k of `jacov` and `epe_nas`."""

MANY_CLASSES = 100
"""EPE-NAS changes its formula above this."""

SMALL_SLOPE = 0.1
"""As a share of how much the logits vary. Only a gradient below it can be rounding error."""
CANCELLED = 1e-3
"""As a share of the gradient of an uneven sum. One that cancels leaves about 1e-6."""


class Backward(NamedTuple):
    """What one pass gives, from the weights w and the loss's gradient g."""

    grad_norm: float
    """The sum over layers of the Euclidean norm of g."""
    snip: float
    """The sum of |w g|."""
    plain: float
    """The sum of w g."""
    fisher: Mapping[str, float]
    by_layer: Sequence[Tensor]
    """Each layer's g. This and `fisher` are empty unless the network is plain."""


def _weight_gradients(
    specimen: Specimen, images: Tensor, loss: Loss, watcher: Watcher | None = None
) -> Sequence[Tensor]:
    tensors, network = specimen.weights(), specimen.network
    model = fast.accelerated(network, images) if specimen.is_built_in else network
    watching = fast.watching(network, watcher) if watcher else nullcontext()
    with skipping_dead_branches(specimen), watching:
        return gradients(loss(specimen.logits(images, lambda *_: model)), tensors)


def layer_gradients(specimen: Specimen, images: Tensor, loss: Loss) -> Sequence[Tensor]:
    """Each layer's g."""
    return specimen.by_layer(_weight_gradients(specimen, images, loss))


def backward(specimen: Specimen, images: Tensor, loss: Loss) -> Backward:
    """One forward and one backward pass."""
    channels: list[tuple[Tensor, int]] = []

    def record(layer: Any, output: Tensor, slope: Tensor) -> None:
        channels.append((_by_channel(output * slope), layer.weight.shape[1:].numel()))

    slopes = _weight_gradients(specimen, images, loss, record if specimen.is_plain else None)
    by_layer = specimen.by_layer(slopes)
    products = [w.detach() * g for w, g in zip(specimen.weights(), slopes, strict=True)]
    return Backward(
        total(vector_norm(g, dtype=torch.float64) for g in by_layer),
        total(vector_norm(each, 1, dtype=torch.float64) for each in products),
        total(products),
        *((_fisher(channels), by_layer) if specimen.is_plain else ({}, ())),
    )


def grasp(specimen: Specimen, images: Tensor, loss: Loss) -> float:
    """Minus the sum of w (H g), where H is the loss's Hessian."""
    tensors = specimen.weights()
    shortcuts = short_second_derivatives(specimen.network, images, specimen.is_plain)
    with skipping_dead_branches(specimen), shortcuts as mode:
        # Fused attention has no second derivative.
        with mode if specimen.is_plain else TwiceDifferentiable(), sdpa_kernel(SDPBackend.MATH):
            logits = specimen.logits(images)
        slopes = gradients(loss(logits), tensors, create_graph=True)
        # H is symmetric, so this is also g (H w), for which a plain network has shortcuts.
        first, second = (tensors, slopes) if specimen.is_plain else (slopes, tensors)
        along_first = [(g * each.detach()).sum() for g, each in zip(slopes, first, strict=True)]
        try:
            products = gradients(torch.stack(along_first).sum(), tensors)
        except RuntimeError as error:
            if "is not implemented" in str(error):
                raise Unsupported(f"needs second derivatives, but torch's {error}") from error
            raise
    return -total(each.detach() * product for each, product in zip(second, products, strict=True))


def _by_channel(maps: Tensor) -> Tensor:
    return maps.sum(tuple(range(2, maps.dim()))) if maps.dim() > 2 else maps


def _fisher(channels: Sequence[tuple[Tensor, int]]) -> dict[str, float]:
    """The sum over channels of half the mean square, over images, of activation . gradient.

    Each layer has those products, and the number of weights of one channel.
    """
    terms = torch.stack([vector_norm(each, dtype=torch.float64) for each, _ in channels]).cpu() ** 2
    images, weights = torch.tensor([(len(each), count) for each, count in channels]).T
    terms /= 2 * images
    return {"channel": float(terms.sum()), "weight": float((terms * weights).sum())}


def traced_fisher(specimen: Specimen, images: Tensor, loss: Loss) -> dict[str, float]:
    """Fisher's sums for any network."""
    outputs: dict[Operation, Tensor] = {}

    def record(operation: Operation, _: Tensor, after: Tensor) -> Tensor | None:
        if operation.kind is not Kind.WEIGHTED:
            return None
        outputs[operation] = after
        return after.clone()  # The network may change it in place.

    logits, description = specimen.trace(images, record, [Kind.WEIGHTED])
    if not (layers := description.layers(Kind.WEIGHTED)):
        raise Unsupported("the network has no convolution or linear layer")
    slopes = gradients(loss(logits), [outputs[layer] for layer in layers])
    return _fisher(
        [
            (_by_channel(layer.as_map(outputs[layer].detach() * slope)), layer.weights[0].fan_in)
            for layer, slope in zip(layers, slopes, strict=True)
        ]
    )


def zico(by_batch: Sequence[Sequence[Tensor]]) -> float:
    """The sum over layers of log sum(mean |g| / std g), over the weights whose g varies."""
    terms = []
    for alike in stacks(map(torch.stack, zip(*by_batch, strict=True))):
        slopes = alike.double().reshape(*alike.shape[:2], -1)  # layers x batches x weights
        spread = (slopes - slopes.mean(1, keepdim=True)).square().mean(1).sqrt()
        ratio = torch.where(spread == 0, 0, slopes.abs().mean(1) / spread).sum(1)
        terms.append(torch.where(ratio == 0, 0, ratio.log()))
    return total(terms)


class Jacobian(NamedTuple):
    """How alike the inputs' gradients of the summed logits are, and the number of those logits."""

    correlations: Tensor
    classes: int


def jacobian(specimen: Specimen, images: Tensor, rows: int) -> Jacobian:
    """From passes of at most so many rows. Without a gradient, all inputs look alike."""
    count = min(math.ceil(len(images) / rows), len(images) // 2)  # a trace needs two inputs
    pieces = (_input_gradients(specimen, x) for x in images.tensor_split(count))
    slopes, classes = zip(*pieces, strict=True)
    return Jacobian(correlations(torch.cat(slopes), constant=1).cpu(), classes[0])


def _input_gradients(specimen: Specimen, images: Tensor) -> tuple[Tensor, int]:
    """A row for each input, and the number of its logits. Token ids have it at the embedding."""
    if images.is_floating_point():
        inputs = images.detach().requires_grad_()
        with skipping_dead_branches(specimen), frozen_if_plain(specimen):
            logits = specimen.logits(inputs, fast.accelerated)
            rows = _summed_gradients(specimen, logits, [inputs])[0].flatten(1)
    else:
        logits, entries = specimen.outputs_of(specimen.entries(), images)
        pairs = zip(entries, _summed_gradients(specimen, logits, [*entries.values()]), strict=True)
        rows = torch.cat([entry.as_rows(slope).flatten(1) for entry, slope in pairs], dim=1)
    return rows, logits[0].numel()


def _summed_gradients(specimen: Specimen, logits: Tensor, inputs: list[Tensor]) -> Sequence[Tensor]:
    """Exact zeros where the sum cancels them, as it does if every path ends in a BatchNorm.

    Depth magnifies the rounding error that is left, and an uneven sum's gradient just as much.
    """
    if specimen.is_plain and type([*specimen.network.modules()][-2]) is nn.ReLU:  # before the head
        return gradients(logits.sum(), inputs)
    slopes = torch.autograd.grad(logits.sum(), inputs, retain_graph=True, materialize_grads=True)
    size, variation = get_total_norm(slopes), (logits - logits.mean(0)).norm()
    if 0 < size * inputs[0].std() < SMALL_SLOPE * variation:
        uneven = logits.flatten() @ torch.arange(logits.numel()).to(logits).cos()
        if size < CANCELLED * get_total_norm(gradients(uneven, inputs)):
            return list(map(torch.zeros_like, slopes))
    return slopes


def jacov(jacobian: Jacobian) -> float:
    """Minus the sum of log(v + k) + 1 / (v + k), over the correlations' eigenvalues v."""
    values = eigenvalues(jacobian.correlations) + STABILISER
    return -float((values.log() + 1 / values).sum())


def epe_nas(jacobian: Jacobian, labels: Tensor) -> float:
    """The sum over classes of |sum log(|correlation| + k)|, or its spread for many classes."""
    logs = (jacobian.correlations.abs() + STABILISER).log()
    members = labels.cpu() == labels.cpu().unique()[:, None]
    by_class = torch.stack([logs[member][:, member].sum() for member in members])
    if jacobian.classes <= MANY_CLASSES:
        return float(by_class.abs().sum())
    by_class /= members.sum(dim=1)
    return float((by_class[:, None] - by_class).abs().sum() / len(by_class))

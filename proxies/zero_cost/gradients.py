"""Scores made from gradients on real inputs: the loss's by weight, and the logits' by input."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import get_total_norm

from harness.contracts import Unsupported
from proxies import fast
from proxies.fast.hvp import short_second_derivatives
from proxies.shared.anatomy import Kind, Operation, Specimen
from proxies.shared.anatomy.modes import TwiceDifferentiable
from proxies.zero_cost.probing import (
    correlations,
    eigenvalues,
    frozen_if_plain,
    gradients,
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


def _weights_and_gradients(
    specimen: Specimen, images: Tensor, loss: Loss
) -> list[tuple[Tensor, Tensor]]:
    tensors = specimen.weights()
    slopes = gradients(loss(specimen.logits(images, fast.accelerated)), tensors)
    return list(zip(tensors, slopes, strict=True))


def _gradients_by_layer(specimen: Specimen, images: Tensor, loss: Loss) -> Sequence[Tensor]:
    return specimen.by_layer([g for _, g in _weights_and_gradients(specimen, images, loss)])


def grad_norm(specimen: Specimen, images: Tensor, loss: Loss) -> float:
    """The sum over layers of the gradient's Euclidean norm."""
    return total(g.double().norm() for g in _gradients_by_layer(specimen, images, loss))


def snip(specimen: Specimen, images: Tensor, loss: Loss) -> float:
    """The sum of |w g|."""
    return total((w * g).abs() for w, g in _weights_and_gradients(specimen, images, loss))


def plain(specimen: Specimen, images: Tensor, loss: Loss) -> float:
    """The sum of w g."""
    return total(w * g for w, g in _weights_and_gradients(specimen, images, loss))


def grasp(specimen: Specimen, images: Tensor, loss: Loss) -> float:
    """Minus the sum of w (H g), where H is the loss's Hessian."""
    tensors = specimen.weights()
    with short_second_derivatives(specimen.network, images, specimen.is_plain) as mode:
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


def fisher(specimen: Specimen, images: Tensor, loss: Loss, per_weight: bool) -> float:
    """The sum over channels of half the mean square, over images, of activation . gradient."""
    outputs: dict[Operation, Tensor] = {}

    def record(operation: Operation, _: Tensor, after: Tensor) -> Tensor | None:
        if operation.kind is not Kind.WEIGHTED:
            return None
        outputs[operation] = after
        return None if specimen.is_plain else after.clone()  # The network may change it in place.

    logits, description = specimen.trace(images, record, [Kind.WEIGHTED])
    if not (layers := description.layers(Kind.WEIGHTED)):
        raise Unsupported("the network has no convolution or linear layer")
    slopes = gradients(loss(logits), [outputs[layer] for layer in layers])
    terms = []
    for layer, slope in zip(layers, slopes, strict=True):
        products = layer.as_map(outputs[layer].detach() * slope)
        by_channel = products.reshape(*products.shape[:2], -1).sum(2).double()
        count = layer.weights[0].fan_in if per_weight else 1
        terms.append(by_channel.square() * (count / 2 / len(by_channel)))
    return total(terms)


def zico(specimen: Specimen, batches: Iterable[tuple[Tensor, Loss]]) -> float:
    """The sum over layers of log sum(mean |g| / std g), over the weights whose g varies."""
    by_batch = [_gradients_by_layer(specimen, *batch) for batch in batches]
    terms = []
    for alike in stacks(map(torch.stack, zip(*by_batch, strict=True))):
        slopes = alike.double().reshape(*alike.shape[:2], -1)  # layers x batches x weights
        spread = (slopes - slopes.mean(1, keepdim=True)).square().mean(1).sqrt()
        ratio = torch.where(spread == 0, 0, slopes.abs().mean(1) / spread).sum(1)
        terms.append(torch.where(ratio == 0, 0, ratio.log()))
    return total(terms)


def _jacobian_correlations(specimen: Specimen, images: Tensor) -> tuple[Tensor, int]:
    """Between the inputs' gradients of the summed logits, and the number of those logits.

    Token ids have their gradient at the embedding's output. Without a gradient, all look alike.
    """
    if images.is_floating_point():
        inputs = images.detach().requires_grad_()
        with frozen_if_plain(specimen):
            logits = specimen.logits(inputs, fast.accelerated)
            rows = _summed_gradients(logits, [inputs])[0].flatten(1)
    else:
        logits, entries = specimen.outputs_of(specimen.entries(), images)
        pairs = zip(entries, _summed_gradients(logits, [*entries.values()]), strict=True)
        rows = torch.cat([entry.as_rows(slope).flatten(1) for entry, slope in pairs], dim=1)
    return correlations(rows, constant=1).cpu(), logits[0].numel()


def _summed_gradients(logits: Tensor, inputs: list[Tensor]) -> Sequence[Tensor]:
    """Exact zeros where the sum cancels them, as it does if every path ends in a BatchNorm.

    Depth magnifies the rounding error that is left, and an uneven sum's gradient just as much.
    """
    slopes = torch.autograd.grad(logits.sum(), inputs, retain_graph=True, materialize_grads=True)
    size, variation = get_total_norm(slopes), (logits - logits.mean(0)).norm()
    if 0 < size * inputs[0].std() < SMALL_SLOPE * variation:
        uneven = logits.flatten() @ torch.arange(logits.numel()).to(logits).cos()
        if size < CANCELLED * get_total_norm(gradients(uneven, inputs)):
            return list(map(torch.zeros_like, slopes))
    return slopes


def jacov(specimen: Specimen, images: Tensor) -> float:
    """Minus the sum of log(v + k) + 1 / (v + k), over the correlations' eigenvalues v."""
    between, _ = _jacobian_correlations(specimen, images)
    values = eigenvalues(between) + STABILISER
    return -float((values.log() + 1 / values).sum())


def epe_nas(specimen: Specimen, images: Tensor, labels: Tensor) -> float:
    """The sum over classes of |sum log(|correlation| + k)|, or its spread for many classes."""
    between, classes = _jacobian_correlations(specimen, images)
    logs = (between.abs() + STABILISER).log()
    members = labels.cpu() == labels.cpu().unique()[:, None]
    by_class = torch.stack([logs[member][:, member].sum() for member in members])
    if classes <= MANY_CLASSES:
        return float(by_class.abs().sum())
    by_class /= members.sum(dim=1)
    return float((by_class[:, None] - by_class).abs().sum() / len(by_class))

"""SynFlow, with the scale of large activations kept as a logarithm."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from harness.contracts import Unsupported
from proxies.fast.network import using_forwards
from proxies.shared.anatomy import Description, Kind, Look, Operation, Specimen
from proxies.shared.anatomy.calls import (
    ATTENTION,
    CASTS,
    CONVOLUTIONS,
    MOVES,
    NORMS,
    SQUASHES,
    Call,
    CallMode,
)
from proxies.zero_cost.probing import gradients, total

CEILING = 1e270
"""No one layer takes an activation from below this to the largest double."""

AFFINE = CONVOLUTIONS | {"linear"}
HOMOGENEOUS = {
    *MOVES,
    *CASTS,
    *("relu", "leaky_relu", "dropout", "dropout2d", "add", "cat", "stack", "sum", "mean"),
    *("avg_pool2d", "max_pool2d", "adaptive_avg_pool2d", "adaptive_max_pool2d", "interpolate"),
    *("avg_pool1d", "max_pool1d", "adaptive_avg_pool1d", "adaptive_max_pool1d"),
    *("clone", "zeros_like", "new_zeros"),
}
"""Functions for which f(c x, c y) = c f(x, y) when c > 0."""


def _log_scale(value: object) -> float:
    if isinstance(value, list | tuple):
        return max(map(_log_scale, value), default=0.0)
    return getattr(value, "log_scale", 0.0)


def _rescale(value: Any, log_scale: float) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_rescale(item, log_scale) for item in value)
    if isinstance(value, Tensor) and _log_scale(value) != log_scale:
        return value * math.exp(_log_scale(value) - log_scale)
    return value


def _is_depthwise(function: object, args: Sequence[Any]) -> bool:
    if function is not torch.conv2d or len(args) != 7:
        return False
    x, weight, bias, _, padding, _, groups = args
    is_simple = bias is None and not isinstance(padding, str) and x.dim() == 4
    return is_simple and len(weight) == x.shape[1] == groups > 1


def _depthwise(
    x: Tensor, weight: Tensor, _: None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    """In double precision, torch would convolve the channels one at a time."""
    shape = torch.conv2d(x[:0, :1], weight[:1], None, stride, padding, dilation).shape[2:]
    windows = torch.nn.functional.unfold(x, weight.shape[2:], dilation, padding, stride)
    y: Tensor = weight.reshape(groups, 1, -1) @ windows.unflatten(1, (groups, -1))
    return y.reshape(len(x), groups, *shape)


class _LogScaled(CallMode):
    """Lets a tensor stand for itself times exp(its `log_scale`), on any graph of layers.

    It also skips torch's norms, and keeps everything in double precision.
    """

    has_scaled = False

    def handle(self, call: Call) -> Any:
        name, func, args, kwargs = call
        if name in NORMS:
            x = args[0] if args else kwargs["input"]
            copy = x.clone()
            copy.log_scale = _log_scale(x)
            return copy
        if name == ATTENTION:  # its softmax is held constant, as in `_linearise`
            args = (*(each.detach() for each in args[:2]), *args[2:])
        if log_scale := _log_scale([*args, *kwargs.values()]) if self.has_scaled else 0.0:
            kept = 2 if name in AFFINE else 0  # The input has that scale, and a weight has none.
            args = (*args[:kept], *_rescale(args[kept:], log_scale))
            kwargs = {k: v if k == "weight" else _rescale(v, log_scale) for k, v in kwargs.items()}
        result: Any = (_depthwise if _is_depthwise(func, args) else func)(*args, **kwargs)
        if not (isinstance(result, Tensor) and result.is_floating_point() and result.numel()):
            return result
        if result.dtype != torch.float64:
            result = (args[0] if name in CASTS else result).double()
        by_number = name == "mul" and isinstance(args[-1], int | float)
        if log_scale and not (name in AFFINE or name in HOMOGENEOUS or by_number):
            raise Unsupported(f"activations pass {CEILING:g}, and {name} can't be rescaled")
        if CEILING < (peak := float(result.detach().max())) < math.inf:
            result, log_scale = result / peak, log_scale + math.log(peak)
            self.has_scaled = True
        result.log_scale = log_scale
        return result


def _linearise(operation: Operation, before: Tensor, after: Tensor) -> Tensor | None:
    """What stands in for the layers that the definition doesn't cover."""
    if operation.kind is Kind.NORM and operation.parts:
        return before.clone()
    if operation.kind is Kind.SOFTMAX:
        # Among equal and huge scores, its gradient would be magnified rounding error.
        return after.detach()
    if operation.is_embedding and not operation.parts:
        # As a linear map of one-hot vectors, it is given ones too.
        return operation.weights[0].tensor.sum(0).expand_as(after).clone()
    return None


def _is_squash(operation: Operation) -> bool:
    return operation.is_signal and (operation.kind is Kind.ACTIVATION or operation.name in SQUASHES)


def _without_last_activations(description: Description) -> Look:
    """Also skips those after the head, such as a tanh, which the huge logits would saturate."""
    whole = set(description.whole())
    last = whole & {*description.leading_to_output(_is_after_head)}
    # Counted among their own kind, since the number of reshapes depends on the batch's size.
    skipped = (each in last for each in description.operations if _is_squash(each))

    def look(operation: Operation, before: Tensor, after: Tensor) -> Tensor | None:
        if _is_squash(operation) and next(skipped, False):
            return before.clone()
        return _linearise(operation, before, after)

    return look


def _is_after_head(operation: Operation) -> bool:
    is_gate = operation.name == "mul" and len(set(operation.sources)) > 1 and not operation.parts
    return operation.kind is not Kind.WEIGHTED and not is_gate


@contextmanager
def _made_positive(specimen: Specimen) -> Iterator[None]:
    """Absolute weights in double precision, and no batch statistics, for a `with` block."""
    if specimen.is_plain:  # its other tensors are those of norms, which are skipped
        layers = (layer for layer in specimen.layers if layer.weights)
        tensors = [*specimen.weights(), *(bias for layer in layers for bias in layer.biases)]
    else:
        tensors = [*specimen.network.double().parameters(), *specimen.stand_ins]
    before = [(each, each.data) for each in tensors]
    for parameter, values in before:
        parameter.data = values.abs().double()
    specimen.batch_statistics = False
    try:
        yield
    finally:
        specimen.batch_statistics = True
        for parameter, values in before:
            parameter.data = values


def synflow(specimen: Specimen) -> float:
    """log(1 + sum |w dR/dw|), where R sums the logits of ones under |w| and no norms."""
    tensors, example = specimen.weights(), specimen.example[:1]
    if example.is_floating_point():
        example = example.new_ones(example.shape, dtype=torch.float64)
    else:
        specimen.entries()  # declines ids that no embedding reads
    with _made_positive(specimen):
        with _LogScaled():
            if specimen.is_plain:
                norms = (
                    each for each in specimen.network.modules() if type(each) is nn.BatchNorm2d
                )
                with using_forwards(dict.fromkeys(norms, lambda x: x)):
                    output = specimen.network(example).sum()
            else:
                look = _without_last_activations(specimen.description)
                output = specimen.trace(example, look)[0].sum()
        slopes = gradients(output, tensors)
        flow = total((w * g).abs() for w, g in zip(tensors, slopes, strict=True))
    log_scale = _log_scale(output)
    return math.log(flow) + log_scale if log_scale and flow else math.log1p(flow)

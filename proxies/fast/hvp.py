"""Short second derivatives, for the Hessian-vector product whose vector is the weights.

Torch's own make several times the passes over memory, and lose the maps' layout.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from harness.contracts import cpu_kernels
from proxies.fast.network import (
    KeepLayout,
    Layer,
    is_batch_innermost,
    pack,
    suits_batch,
    suits_kernels,
    unpack,
    using_forwards,
)
from proxies.fast.steps import Convolution, Step, step_for
from proxies.shortcuts import is_built_in


def batch_norm_hvp(layer: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """The layer's output in training mode. Its own weights get no gradient."""
    weight, bias = (each if each is None else each.detach() for each in (layer.weight, layer.bias))
    if x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last):
        return _Normalise.apply(x, weight, bias, layer.eps)  # type: ignore[no-any-return]
    if not is_batch_innermost(x):
        return nn.BatchNorm2d.forward(layer, x)
    # In the kernels' layout, a channel's values are one run of memory, as in a batch of one.
    by_channel = x.permute(1, 2, 3, 0)
    y: Tensor = _Normalise.apply(by_channel.reshape(1, x.shape[1], -1, 1), weight, bias, layer.eps)
    return y.view(by_channel.shape).permute(3, 0, 1, 2)


def _project(
    dy: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, inverse: Tensor
) -> tuple[Tensor, Tensor]:
    """BatchNorm's input gradient, and each channel's mean of dy times the normalised input."""
    dx, sums, _ = torch.ops.aten.native_batch_norm_backward(
        dy, x, weight, None, None, mean, inverse, True, 0.0, [True, True, False]
    )
    return dx, sums * x.shape[1] / x.numel()


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Any, eps: float) -> Tensor:
        y, mean, inverse = torch.native_batch_norm(x, weight, bias, None, None, True, 0.0, eps)
        ctx.save_for_backward(x, weight, mean, inverse)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        saved, is_first = ctx.saved_tensors, torch.is_grad_enabled()
        dx = _NormGradient.apply(dy, *saved) if is_first else _project(dy, *saved)[0]
        return dx, None, None, None


class _NormGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dy: Tensor, *saved: Any) -> Tensor:
        dx, slope = _project(dy, *saved)
        ctx.save_for_backward(dx, slope, *saved)
        return dx

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, probe: Tensor) -> tuple[Tensor | None, ...]:
        dx, slope, x, weight, mean, inverse = ctx.saved_tensors
        # The gradient is a symmetric linear map of dy, so the same map carries the probe back.
        projected, probe_slope = _project(probe, x, weight, mean, inverse)
        overlap = (probe * dx).mean((0, 2, 3)) * inverse
        a, b, c = (torch.stack([overlap, slope, probe_slope]) * -inverse).view(3, -1, 1, 1)
        curvature = (x - mean.view(-1, 1, 1)).mul_(a).addcmul_(projected, b).addcmul_(dx, c)
        return projected, curvature, None, None, None


Gradients = Callable[[Tensor], Sequence[Tensor]]
"""From the output's gradient to those of the input and the weight."""
Convolve = Callable[[Tensor, bool], tuple[Tensor, Gradients]]
"""Takes the input, and whether it needs a gradient."""


def convolution_hvp(layer: nn.Conv2d, on_kernels: bool) -> Callable[[Tensor], Tensor]:
    """The `forward` of a layer that has no bias, and that the kernels cover.

    Along its own weight, the change of the output is the output itself, and the change of the
    input's gradient is that gradient, so two of the second pass's convolutions are already known.
    """
    step = step_for(layer) if on_kernels else None
    if not step and "_conv_forward" in vars(layer):  # it avoids a fault in torch's operator
        return layer.forward
    convolve = partial(_by_kernels, step) if step else partial(_by_torch, layer)
    return partial(_Convolve.apply, convolve, layer.weight)


def _by_kernels(step: Step, x: Tensor, _: bool) -> tuple[Tensor, Gradients]:
    images = x.shape[0]
    y, backward = step(pack(x), images)

    def gradients(dy: Tensor) -> Sequence[Tensor]:
        dx, dweight = backward(pack(dy))
        return unpack(dx, images), torch.from_numpy(dweight)

    return unpack(y, images), gradients


def _by_torch(layer: nn.Conv2d, x: Tensor, needs_gradient: bool) -> tuple[Tensor, Gradients]:
    window = layer.stride, layer.padding, layer.dilation, False, (0, 0), layer.groups
    wanted, x, weight = (needs_gradient, True, False), x.detach(), layer.weight.detach()

    def gradients(dy: Tensor) -> Sequence[Tensor]:
        return tuple(torch.ops.aten.convolution_backward(dy, x, weight, None, *window, wanted)[:2])

    return torch.ops.aten.convolution(x, weight, None, *window), gradients


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, convolve: Convolve, weight: Tensor, x: Tensor) -> Tensor:
        y, ctx.gradients = convolve(x, True)
        ctx.convolve = convolve
        ctx.save_for_backward(weight, x, y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():  # the second pass, which nothing differentiates
            return None, *reversed(ctx.gradients(dy))
        weight, x, y = ctx.saved_tensors
        dx, dweight = _ConvolutionGradients.apply(
            ctx.convolve, ctx.gradients, y.detach(), weight, x, dy
        )
        return None, dweight, dx


class _ConvolutionGradients(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, convolve: Convolve, gradients: Gradients, y: Tensor, *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        weight, _, dy = inputs
        dx, dweight = gradients(dy)
        ctx.convolve = convolve
        ctx.save_for_backward(weight, y, dy, dx)
        return dx, dweight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, along_x: Tensor, along_weight: Tensor) -> tuple[Tensor | None, ...]:
        weight, y, dy, dx = ctx.saved_tensors
        if not _same(along_weight, weight):
            raise RuntimeError("this second derivative is only known along the weight")
        along_y, gradients = ctx.convolve(along_x, False)
        return None, None, None, gradients(dy)[1], dx, along_y + y


def _same(a: Tensor, b: Tensor) -> bool:
    """NaNs count as equal. `allclose` is several times slower, so it only gets the rare case."""
    return torch.equal(a, b) or torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)


@contextmanager
def short_second_derivatives(
    network: nn.Module, images: Tensor, is_plain: bool
) -> Iterator[AbstractContextManager[object]]:
    """Change a built-in network for a `with` block, and give the mode for its forward pass.

    Its BatchNorms' own weights will get no gradient. If it is plain, and so changes no map in
    place, its convolutions change too, and the second pass has to be along the weights.
    """
    applies = cpu_kernels.get() and images.is_cpu and (is_plain or is_built_in(network))
    on_kernels = applies and is_plain and suits_batch(images) and suits_kernels(network)
    forwards = dict(_forwards(network, is_plain, on_kernels)) if applies else {}
    with using_forwards(forwards):
        yield KeepLayout() if on_kernels else nullcontext()


def _forwards(
    network: nn.Module, is_plain: bool, on_kernels: bool
) -> Iterator[tuple[nn.Module, Layer]]:
    layer: Any
    for layer in network.modules():
        if "forward" in vars(layer):
            continue
        if type(layer) is nn.BatchNorm2d and layer.training:
            yield layer, partial(batch_norm_hvp, layer)
        elif is_plain and isinstance(step_for(layer), Convolution) and layer.bias is None:
            yield layer, convolution_hvp(layer, on_kernels)
        elif on_kernels and type(layer) in (nn.MaxPool2d, nn.AvgPool2d):
            yield layer, partial(_pool, layer)


def _pool(layer: nn.Module, x: Tensor) -> Tensor:
    """With the batch and the channels swapped, the kernels' layout is torch's channels-last."""
    forward = partial(type(layer).forward, layer)
    y: Tensor = forward(x.transpose(0, 1)).transpose(0, 1) if is_batch_innermost(x) else forward(x)
    return y

"""Torch's layers as steps on C x H x W x N arrays, each with its own backward pass."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from proxies.fast import kernels
from proxies.fast.kernels import Array
from proxies.fast.windows import Links, Pair, Window, geometry

Backward = Callable[[Array], Sequence[Array]]
"""From the output's gradient to those of the input and of each parameter."""


class Step(Protocol):
    """One layer. Images past the first `images` only fill the vectors, and have no gradient."""

    @property
    def parameters(self) -> Sequence[Tensor]: ...

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]: ...


def _empty(*shape: int) -> Array:
    # Torch aligns memory to cache lines, and NumPy does not.
    return torch.empty(shape, dtype=torch.float32).numpy()


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.detach().numpy())


@cache
def _ones(count: int, length: int) -> Array:
    """`count` ones, then zeros."""
    return (np.arange(length) < count).astype(np.float32)


def _pair(value: Any) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _window(layer: Any) -> Window:
    sizes = layer.kernel_size, layer.stride, layer.padding, getattr(layer, "dilation", 1)
    return Window(*map(_pair, sizes))


def _check_channels(x: Array, expected: int) -> None:
    # The kernels check no bounds.
    if len(x) != expected:
        raise RuntimeError(f"A layer of {expected} input channels was given {len(x)}")


class Convolution:
    """A dense or depthwise convolution, with the ReLU before it if `rectified`."""

    def __init__(self, layer: nn.Conv2d, rectified: bool) -> None:
        self.layer, self.window, self.dense = layer, _window(layer), layer.groups == 1
        self.floor = 0.0 if rectified else -np.inf
        self.parameters = [each for each in (layer.weight, layer.bias) if each is not None]
        self.fixed: tuple[Array, Array] | None = None

    def weights(self) -> tuple[Array, Array]:
        """The weight and bias, laid out for the kernels."""
        weight, *bias = map(_array, self.parameters)
        laid_out = weight.transpose(2, 3, 1, 0).copy() if self.dense else weight
        return laid_out, bias[0] if bias else _ones(0, len(weight))

    def absorb(self, norm: "BatchNorm") -> None:
        """Fold the BatchNorm that follows into fixed weights."""
        (weight, bias), (gain, shift) = self.weights(), norm.weights()
        mean, variance = norm.running()
        scale = gain / np.sqrt(variance + np.float32(norm.layer.eps))
        scaled = weight * (scale if self.dense else scale[:, None, None, None])
        self.fixed = scaled, (bias - mean) * scale + shift

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]:
        _check_channels(x, self.layer.in_channels)
        (weight, bias), links = self.fixed or self.weights(), geometry(self.window, x.shape[1:3])
        y = _empty(len(bias), *links.size, x.shape[3])
        if self.dense:
            self._mix(x, self.floor, weight, bias, links.by_output, y)
        else:
            kernels.depthwise(x, self.floor, weight, bias, *links.by_strip, y)

        def backward(dy: Array) -> Sequence[Array]:
            dx, dweight = _empty(*x.shape), np.zeros(self.parameters[0].shape, np.float32)
            if self.dense:
                reverse = weight.swapaxes(2, 3).copy()
                self._mix(dy, -np.inf, reverse, _ones(0, len(x)), links.by_input, dx)
                if self.floor == 0:
                    kernels.relu_gradient(x, dx)
                by_tap = dweight.reshape(len(dy), len(x), -1)
                kernels.dense_weight_gradient(x, self.floor, dy, *links.by_tap, by_tap)
            else:
                kernels.depthwise_gradients(x, self.floor, weight, dy, *links.by_input, dx, dweight)
            return (dx, dweight, dy.sum((1, 2, 3))) if self.parameters[1:] else (dx, dweight)

        return y, backward

    def _mix(
        self, x: Array, floor: float, weight: Array, bias: Array, links: Links, y: Array
    ) -> None:
        if self.window[:3] == ((1, 1), (1, 1), (0, 0)):
            kernels.pointwise(x, floor, weight, bias, y)
        else:
            kernels.dense(x, floor, weight, bias, *links, y)


class BatchNorm:
    """BatchNorm in the mode that its layer is in."""

    def __init__(self, layer: nn.BatchNorm2d) -> None:
        self.layer = layer
        self.parameters = [layer.weight, layer.bias] if layer.affine else []

    def weights(self) -> Sequence[Array]:
        """The weight and bias."""
        width = self.layer.num_features
        return [*map(_array, self.parameters)] or [_ones(width, width), _ones(0, width)]

    def running(self) -> tuple[Array, Array]:
        """The running mean and variance, in the layer's own memory."""
        layer: Any = self.layer
        return layer.running_mean.numpy(), layer.running_var.numpy()

    def uses_batch(self) -> bool:
        """Whether the statistics come from the batch."""
        return self.layer.training or self.layer.running_mean is None

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]:
        layer: Any = self.layer
        _check_channels(x, layer.num_features)
        (weight, bias), y = self.weights(), _empty(*x.shape)
        real, count, share = _ones(images, x.shape[3]), images * x.shape[1] * x.shape[2], 0.0
        if self.uses_batch():
            mean, variance, share = np.empty_like(bias), np.empty_like(bias), 1 / count
            kernels.moments(x, real, count, mean, variance)
            if layer.training and layer.track_running_stats:
                batches = layer.num_batches_tracked.numpy()
                batches += 1
                momentum = 1 / int(batches) if layer.momentum is None else float(layer.momentum)
                kernels.track(mean, variance, count, momentum, *self.running())
        else:
            mean, variance = self.running()
        kernels.normalise(x, mean, variance, layer.eps, weight, bias, y)

        def backward(dy: Array) -> Sequence[Array]:
            found = _empty(*x.shape), np.empty_like(bias), np.empty_like(bias)
            kernels.normalise_gradients(
                x, mean, variance, layer.eps, weight, real, share, dy, *found
            )
            return found[: 1 + len(self.parameters)]

        return y, backward


class AveragePool:
    """Average pooling, where the number of pixels in a window chooses their share."""

    parameters: Sequence[Tensor] = ()

    def __init__(self, layer: nn.AvgPool2d) -> None:
        self.window = _window(layer)
        counts = np.arange(1, np.prod(self.window.kernel) + 1, dtype=np.float32)
        self.shares = 1 / (np.full_like(counts, len(counts)) if layer.count_include_pad else counts)

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]:
        links = geometry(self.window, x.shape[1:3], True)
        y = _empty(len(x), *links.size, x.shape[3])
        kernels.average_pool(x, self.shares, *links.by_output, y)

        def backward(dy: Array) -> Sequence[Array]:
            dx = _empty(*x.shape)
            kernels.average_pool(dy, self.shares, *links.by_input, dx)
            return (dx,)

        return y, backward


class MaxPool:
    """Max pooling."""

    parameters: Sequence[Tensor] = ()

    def __init__(self, layer: nn.MaxPool2d) -> None:
        self.window = _window(layer)

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]:
        links = geometry(self.window, x.shape[1:3])
        y = _empty(len(x), *links.size, x.shape[3])
        kernels.max_pool(x, *links.by_output, y)

        def backward(dy: Array) -> Sequence[Array]:
            dx, best = _empty(*x.shape), _empty(*dy.shape)
            dx.fill(0)
            # Pooled again, because a later layer may have changed the output in place.
            kernels.max_pool(x, *links.by_output, best)
            kernels.max_pool_gradient(x, best, dy, *links.by_output, dx)
            return (dx,)

        return y, backward


def is_standard(layer: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether the layer is exactly that class, with no hook that skipping its call would miss."""
    return type(layer) is kind and not (
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or "forward" in vars(layer)
    )


def step_for(layer: Any, rectified: bool = False) -> Step | None:
    """The layer's step, or None where the kernels do not cover it."""
    if is_standard(layer, nn.Conv2d):
        depthwise = layer.groups == layer.in_channels == layer.out_channels
        zero_padded = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        if zero_padded and (layer.groups == 1 or depthwise):
            return Convolution(layer, rectified)
    if is_standard(layer, nn.BatchNorm2d) and (layer.bias is not None or not layer.affine):
        return BatchNorm(layer)
    if is_standard(layer, nn.AvgPool2d) and not (layer.ceil_mode or layer.divisor_override):
        return AveragePool(layer)
    if is_standard(layer, nn.MaxPool2d) and not (layer.ceil_mode or layer.return_indices):
        return MaxPool(layer)
    return None

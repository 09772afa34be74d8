"""Torch's layers as steps on C x H x W x N arrays, each with its own backward pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import addressof, c_char
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from proxies.fast import kernels
from proxies.fast.kernels import Array
from proxies.fast.windows import Pair, Window, geometry, padded_map

Call = Callable[[], object]

_recorded: ContextVar[list[Call] | None] = ContextVar("recorded", default=None)


@contextmanager
def recording(calls: list[Call]) -> Iterator[None]:
    """Append all that the steps do to `calls`, which repeat it on the same memory."""
    token = _recorded.set(calls)
    try:
        yield
    finally:
        _recorded.reset(token)


def run(function: Callable[..., object], *arguments: Any) -> None:
    """Every write to an array passes through here, or a replay would miss it."""
    function(*arguments)
    if (calls := _recorded.get()) is not None:
        calls.append(partial(function, *arguments))


def filled(y: Array, call: Call) -> Array:
    """The array, once the call has filled it."""
    run(call)
    return y


def copy_of(view: Array) -> Array:
    """A contiguous copy, which a replay keeps up to date."""
    copy = np.empty(view.shape, view.dtype)
    run(np.copyto, copy, view)
    return copy


Backward = Callable[[Array], Sequence[Array]]
"""From the output's gradient to those of the input and of each parameter."""
Allocate = Callable[..., Array]
Bound = tuple[Array, Callable[[], None]]
"""An output, and the call that fills it."""


CACHE_LINE = 64
POINTWISE_WEIGHTS, POINTWISE_BYTES = 1024, 2**19
"""Of a 1x1 convolution and its input, up to which it is quicker not to copy the windows first."""


class Step(Protocol):
    """One layer. Images past the first `images` only fill the vectors, and have no gradient."""

    @property
    def parameters(self) -> Sequence[Tensor]: ...

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]: ...

    def bind(self, x: Array, allocate: Allocate) -> Bound:
        """The forward pass of a frozen layer, for whatever `x` holds when it is called."""


def empty(*shape: int) -> Array:
    """Aligned to cache lines. NumPy doesn't do that, and torch takes twice as long."""
    memory = np.empty(4 * math.prod(shape) + CACHE_LINE, np.uint8)
    return np.ndarray(
        shape, np.float32, memory, -addressof(c_char.from_buffer(memory.data)) % CACHE_LINE
    )


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


@cache
def _mask(count: int, length: int) -> Array:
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
        self.is_pointwise = (
            self.window[:3] == ((1, 1), (1, 1), (0, 0))
            and self.dense
            and len(self.parameters) == 1
            and layer.in_channels * layer.out_channels <= POINTWISE_WEIGHTS
        )
        self.margins: Sequence[int] = ()
        """Zeros around a frozen dense layer's input, as `nn.functional.pad` takes them."""
        self.folded: tuple[Array, Array] | None = None

    def weights(self) -> tuple[Array, Array]:
        """The weight and bias, laid out for the kernels."""
        if self.folded:
            return self.folded
        weight, *bias = map(_array, self.parameters)
        laid_out = copy_of(weight.transpose(2, 3, 1, 0)) if self.dense else weight
        return laid_out, bias[0] if bias else np.zeros(len(weight), np.float32)

    def absorb(self, norm: "BatchNorm") -> None:
        """Fold the BatchNorm that follows into the weights, which can no longer be trained."""
        (weight, bias), (gain, shift) = self.weights(), norm.weights()
        mean, variance = norm.running()
        scale = gain / np.sqrt(variance + np.float32(norm.layer.eps))
        scaled = weight * (scale if self.dense else scale[:, None, None, None])
        self.folded = scaled, (bias - mean) * scale + shift

    def bind(self, x: Array, allocate: Allocate) -> Bound:
        return self._bind(x, allocate, *self.weights())

    def _bind(self, x: Array, allocate: Allocate, weight: Array, bias: Array) -> Bound:
        _check_channels(x, self.layer.in_channels)
        size, pixels = padded_map(x.shape[1:3], tuple(self.margins))
        links = geometry(self.window, size)
        y = allocate(len(bias), *links.size, x.shape[3])
        if self.dense:
            sources = pixels[links.sources] if self.margins else links.sources
            return y, partial(kernels.dense, x, self.floor, weight, bias, sources, y)
        arguments = x, self.floor, weight, bias, *links.by_strip, y
        return y, partial(kernels.depthwise, *arguments)

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]:
        if self.is_pointwise and x.nbytes <= POINTWISE_BYTES:
            return self._pointwise(x)
        (weight, bias), links = self.weights(), geometry(self.window, x.shape[1:3])
        y = filled(*self._bind(x, empty, weight, bias))

        def backward(dy: Array) -> Sequence[Array]:
            dx, dweight = empty(*x.shape), np.empty(self.parameters[0].shape, np.float32)
            if self.dense:
                reverse, no_bias = copy_of(weight.swapaxes(2, 3)), np.zeros(len(x), np.float32)
                run(kernels.dense, dy, -np.inf, reverse, no_bias, links.targets, dx)
                if self.floor == 0:
                    run(kernels.relu_gradient, x, dx)
                by_tap = dweight.reshape(len(dy), len(x), -1)
                run(by_tap.fill, 0)
                if self.parameters[0].requires_grad:
                    run(kernels.dense_weight_gradient, x, self.floor, dy, *links.by_tap, by_tap)
            else:
                arguments = x, self.floor, weight, dy, *links.by_input, dx, dweight
                run(kernels.depthwise_gradients, *arguments)
            if len(self.parameters) == 1:
                return dx, dweight
            dbias = np.empty_like(bias)
            return dx, dweight, filled(dbias, partial(dy.sum, (1, 2, 3), out=dbias))

        return y, backward

    def _pointwise(self, x: Array) -> tuple[Array, Backward]:
        _check_channels(x, self.layer.in_channels)
        weight = _array(self.parameters[0])
        y = empty(len(weight), *x.shape[1:])
        run(kernels.pointwise, x, self.floor, weight, len(x), 1, y)

        def backward(dy: Array) -> Sequence[Array]:
            dx, dweight = empty(*x.shape), np.zeros_like(weight)
            run(kernels.pointwise, dy, -np.inf, weight, 1, len(x), dx)
            if self.floor == 0:
                run(kernels.relu_gradient, x, dx)
            if self.parameters[0].requires_grad:
                run(kernels.pointwise_weight_gradient, x, self.floor, dy, dweight)
            return dx, dweight

        return y, backward


class BatchNorm:
    """BatchNorm in the mode that its layer is in."""

    def __init__(self, layer: nn.BatchNorm2d) -> None:
        self.layer = layer
        self.parameters = [layer.weight, layer.bias] if layer.affine else []

    def weights(self) -> Sequence[Array]:
        """The weight and bias."""
        width = self.layer.num_features
        if self.parameters:
            return [*map(_array, self.parameters)]
        return [np.ones(width, np.float32), np.zeros(width, np.float32)]

    def running(self) -> tuple[Array, Array]:
        """The running mean and variance, in the layer's own memory."""
        layer: Any = self.layer
        return layer.running_mean.numpy(), layer.running_var.numpy()

    def uses_batch(self) -> bool:
        """Whether the statistics come from the batch."""
        return self.layer.training or self.layer.running_mean is None

    def bind(self, x: Array, allocate: Allocate) -> Bound:
        _check_channels(x, self.layer.num_features)
        (mean, variance), (weight, bias), y = self.running(), self.weights(), allocate(*x.shape)
        return y, partial(kernels.normalise, x, mean, variance, self.layer.eps, weight, bias, y)

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]:
        layer: Any = self.layer
        _check_channels(x, layer.num_features)
        (weight, bias), y = self.weights(), empty(*x.shape)
        real, count, share = _mask(images, x.shape[3]), images * x.shape[1] * x.shape[2], 0.0
        if self.uses_batch():
            mean, variance, share = np.empty_like(bias), np.empty_like(bias), 1 / count
            run(kernels.moments, x, real, count, mean, variance)
            if layer.training and layer.track_running_stats:
                batches = layer.num_batches_tracked.numpy().reshape(1)
                momentum = np.nan if layer.momentum is None else float(layer.momentum)
                run(kernels.track, mean, variance, count, momentum, batches, *self.running())
        else:
            mean, variance = self.running()
        run(kernels.normalise, x, mean, variance, layer.eps, weight, bias, y)

        def backward(dy: Array) -> Sequence[Array]:
            gradients = empty(*x.shape), np.empty_like(bias), np.empty_like(bias)
            arguments = x, mean, variance, layer.eps, weight, real, share, dy, *gradients
            run(kernels.normalise_gradients, *arguments)
            return gradients[: 1 + len(self.parameters)]

        return y, backward


class AveragePool:
    """Average pooling, where the number of pixels in a window chooses their share."""

    parameters: Sequence[Tensor] = ()

    def __init__(self, layer: nn.AvgPool2d) -> None:
        self.window = _window(layer)
        counts = np.arange(1, np.prod(self.window.kernel) + 1, dtype=np.float32)
        self.shares = 1 / (np.full_like(counts, len(counts)) if layer.count_include_pad else counts)

    def bind(self, x: Array, allocate: Allocate) -> Bound:
        links = geometry(self.window, x.shape[1:3], True)
        y = allocate(len(x), *links.size, x.shape[3])
        return y, partial(kernels.average_pool, x, self.shares, *links.by_output, y)

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]:
        y, links = filled(*self.bind(x, empty)), geometry(self.window, x.shape[1:3], True)

        def backward(dy: Array) -> Sequence[Array]:
            dx = empty(*x.shape)
            run(kernels.average_pool, dy, self.shares, *links.by_input, dx)
            return (dx,)

        return y, backward


class MaxPool:
    """Max pooling."""

    parameters: Sequence[Tensor] = ()

    def __init__(self, layer: nn.MaxPool2d) -> None:
        self.window = _window(layer)

    def bind(self, x: Array, allocate: Allocate) -> Bound:
        links = geometry(self.window, x.shape[1:3])
        y = allocate(len(x), *links.size, x.shape[3])
        return y, partial(kernels.max_pool, x, *links.by_output, y)

    def __call__(self, x: Array, images: int) -> tuple[Array, Backward]:
        y, links = filled(*self.bind(x, empty)), geometry(self.window, x.shape[1:3])

        def backward(dy: Array) -> Sequence[Array]:
            dx = empty(*x.shape)
            run(dx.fill, 0)
            # Pooled again, because a later layer may have changed the output in place.
            best = filled(*self.bind(x, empty))
            run(kernels.max_pool_gradient, x, best, dy, *links.by_output, dx)
            return (dx,)

        return y, backward


def is_standard(layer: Any, kind: type[nn.Module]) -> bool:
    """Whether the layer is exactly that class, with no hook that skipping its call would miss."""
    return type(layer) is kind and not layer._forward_hooks and _has_own_forward(layer)


def _has_own_forward(layer: Any) -> bool:
    return not (
        layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or "forward" in vars(layer)
    )


def step_for(layer: Any, rectified: bool = False) -> Step | None:
    """The step that can replace the layer's call, or None where the kernels do not cover it."""
    return None if layer._forward_hooks else step_for_forward(layer, rectified)


def step_for_forward(layer: Any, rectified: bool = False) -> Step | None:
    """The step that can replace the layer's `forward`, after which its hooks still run."""
    return step_for_class(layer, rectified) if _has_own_forward(layer) else None


def step_for_class(layer: Any, rectified: bool = False) -> Step | None:
    """The step that computes what the layer's class does, with the layer's present settings."""
    kind = type(layer)
    if kind is nn.Conv2d:
        depthwise = layer.groups == layer.in_channels == layer.out_channels
        zero_padded = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        if zero_padded and (layer.groups == 1 or depthwise):
            return Convolution(layer, rectified)
    if kind is nn.BatchNorm2d and (layer.bias is not None or not layer.affine):
        return BatchNorm(layer)
    if kind is nn.AvgPool2d and not (layer.ceil_mode or layer.divisor_override):
        return AveragePool(layer)
    if kind is nn.MaxPool2d and not (layer.ceil_mode or layer.return_indices):
        return MaxPool(layer)
    return None


def has_stated_sizes(layer: Any) -> bool:
    """Whether its tensors are as its settings say. The kernels check no bounds."""
    shapes: dict[str, tuple[int, ...]] = {}
    if type(layer) is nn.Conv2d:
        filters = layer.out_channels, layer.in_channels // layer.groups, *_pair(layer.kernel_size)
        shapes = {"weight": filters, "bias": filters[:1]}
    if type(layer) is nn.BatchNorm2d:
        names = "weight", "bias", "running_mean", "running_var"
        shapes = dict.fromkeys(names, (layer.num_features,))
    tensors = ((getattr(layer, name), shape) for name, shape in shapes.items())
    return all(x is None or (x.shape, x.dtype) == (shape, torch.float32) for x, shape in tensors)

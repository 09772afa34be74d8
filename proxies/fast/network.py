"""Runs a network's own Python code, with its layers swapped for kernels during each call.

Tensors keep the batch innermost in memory, but also their N x C x H x W shape, so any other torch
operation still applies to them.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

from harness.contracts import cpu_kernels
from proxies.fast.kernels import Array
from proxies.fast.steps import (
    Backward,
    Convolution,
    Step,
    has_stated_sizes,
    is_standard,
    step_for,
    step_for_class,
    step_for_forward,
)
from proxies.fast.vectors import LANES
from proxies.shortcuts import is_built_in, keeps_results

Layer = Callable[[Tensor], Tensor]
Watcher = Callable[[Any, Tensor, Tensor], None]
"""Is shown a convolution or a linear layer, its output, and the gradient of that."""

_watcher = ContextVar[Watcher | None]("watcher", default=None)


def suits_batch(x: Tensor) -> bool:
    """Whether these are maps of enough images to fill most of a vector."""
    return x.dim() == 4 and x.dtype == torch.float32 and x.shape[0] >= LANES // 2


def pack(x: Tensor) -> Array:
    """The maps as C x H x W x N, padded to whole vectors of images."""
    array = x.numpy(force=True).transpose(1, 2, 3, 0)
    images = array.shape[3]
    if array.flags.c_contiguous and images % LANES == 0:
        return array
    packed = torch.zeros(*array.shape[:3], LANES * math.ceil(images / LANES), dtype=x.dtype)
    packed[..., :images] = torch.from_numpy(array)
    return packed.numpy()


def unpack(array: Array, images: int) -> Tensor:
    """The first images, as N x C x H x W."""
    if images == array.shape[3]:
        return torch.from_numpy(array.transpose(3, 0, 1, 2))
    # Detached, since autograd forbids changing a function's output in place if it is a view.
    return torch.from_numpy(array[..., :images]).contiguous().permute(3, 0, 1, 2).detach()


def _watched(
    see: Callable[[Tensor, Tensor], None], y: Array, images: int, backward: Backward, dy: Array
) -> Sequence[Array]:
    see(unpack(y, images), unpack(dy, images))
    return backward(dy)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, steps: Sequence[Step], x: Tensor, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(x, *parameters)
        array, images, ctx.tape = pack(x), x.shape[0], []
        for step in steps:
            array, backward = step(array, images)
            if (watcher := _watcher.get()) and isinstance(step, Convolution):
                backward = partial(_watched, partial(watcher, step.layer), array, images, backward)
            ctx.tape.append(backward)
        return unpack(array, images)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        # Reading them raises if one was changed in place, or if the graph was freed.
        images = ctx.saved_tensors[0].shape[0]
        array = pack(gradient)
        gradients: list[Array] = []
        for backward in reversed(ctx.tape):
            array, *own = backward(array)
            gradients = own + gradients
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.tape.clear()
        return None, unpack(array, images), *map(torch.from_numpy, gradients)


class Chain:
    """Layers that the kernels cover, run one after another."""

    def __init__(self, steps: Sequence[Step] = (), layers: Sequence[nn.Module] = ()) -> None:
        self.steps, self.layers = list(steps), list(layers)

    def add(self, step: Step, layers: Sequence[nn.Module]) -> None:
        """Append the step that stands for `layers`."""
        self.layers += layers
        self.steps.append(step)

    def __call__(self, x: Tensor) -> Tensor:
        with torch._C.DisableTorchFunction():  # or each call would pass through `KeepLayout`
            return self._run(x)

    def _run(self, x: Tensor) -> Tensor:
        if not suits_batch(x):
            for layer in self.layers:
                x = type(layer).forward(layer, x)
            return x
        if torch.is_grad_enabled():
            parameters = [each for step in self.steps for each in step.parameters]
            return _Differentiable.apply(self.steps, x, *parameters)  # type: ignore[no-any-return]
        array, images = pack(x), x.shape[0]
        for step in self.steps:
            array = step(array, images)[0]
        return unpack(array, images)


def chained(layers: Sequence[nn.Module]) -> list[Layer]:
    """The layers, with each run that the kernels cover replaced by a `Chain`."""
    parts: list[Any] = []
    for layer in layers:
        before = parts[-1] if parts else None
        # A leading in-place ReLU also changes a tensor that others may read, so it has to run.
        rectified = (
            isinstance(before, nn.ReLU)
            and is_standard(before, nn.ReLU)
            and (not before.inplace or any(isinstance(part, Chain) for part in parts[-2:]))
        )
        step = step_for(layer, rectified)
        if step is None:
            parts.append(layer)
            continue
        covered = [parts.pop(), layer] if rectified and isinstance(step, Convolution) else [layer]
        if not (parts and isinstance(parts[-1], Chain)):
            parts.append(Chain())
        parts[-1].add(step, covered)
    return parts


def is_batch_innermost(x: Tensor) -> bool:
    """Whether these are maps in the kernels' layout."""
    return x.dim() == 4 and x.stride(0) == 1


def _cat(tensors: Sequence[Tensor], dim: int = 0, **others: Any) -> Tensor:
    if others or dim != 1 or not all(map(is_batch_innermost, tensors)):
        return torch.cat(list(tensors), others.pop("axis", dim), **others)
    return torch.cat([x.permute(1, 2, 3, 0) for x in tensors]).permute(3, 0, 1, 2)


def _pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    if mode != "constant" or len(pad) > 6 or not is_batch_innermost(input):
        return nn.functional.pad(input, pad, mode, value)
    padded = nn.functional.pad(input.permute(1, 2, 3, 0), (0, 0, *pad), mode, value)
    return padded.permute(3, 0, 1, 2)


def _view(x: Tensor, *shape: Any, **options: Any) -> Tensor:
    try:
        return x.view(*shape, **options)
    except RuntimeError:
        return x.contiguous().view(*shape, **options)


class KeepLayout(TorchFunctionMode):
    """Replaces the few torch functions that would lose the layout, or fail on it."""

    replacements: dict[Any, Any] = {torch.cat: _cat, nn.functional.pad: _pad, Tensor.view: _view}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.replacements.get(func, func)(*args, **(kwargs or {}))


WIDEST_FILTER = 512
"""Weights of one filter, past which torch's dense convolution is faster than the kernel."""


def _run_in_order(parts: Sequence[Layer], x: Tensor) -> Tensor:
    for part in parts:
        x = part(x)
    return x


def _flattened(module: nn.Module) -> list[nn.Module]:
    if isinstance(module, nn.Sequential) and is_standard(module, nn.Sequential):
        return [layer for child in module for layer in _flattened(child)]
    return [module]


def _chained_forwards(module: nn.Module) -> Iterator[tuple[nn.Module, Layer]]:
    """Modules at or under this one, each with a faster `forward`."""
    rest = [child for child in module._modules.values() if child is not None]
    if type(module).forward is nn.Sequential.forward and "forward" not in vars(module):
        parts = chained([layer for child in rest for layer in _flattened(child)])
        yield module, partial(_run_in_order, parts)
        rest = [part for part in parts if isinstance(part, nn.Module)]
    elif step := step_for_forward(module):
        yield module, Chain([step], [module])
    for child in rest:
        yield from _chained_forwards(child)


def _layer_forwards(network: nn.Module) -> Iterator[tuple[nn.Module, Layer]]:
    """Each layer that the kernels cover, alone. Its network may change it between two calls."""
    for layer in network.modules():
        if step_for_forward(layer):
            yield layer, partial(_as_it_is_now, layer)


def _as_it_is_now(layer: nn.Module, x: Tensor) -> Any:
    if has_stated_sizes(layer) and (step := step_for_class(layer)):
        return Chain([step], [layer])(x)
    return type(layer).forward(layer, x)


def _may_gain(network: nn.Module) -> bool:
    """On dense convolutions alone, torch's channels-last operators are as fast or faster."""
    layers = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    return cpu_kernels.get() and any(layer.groups == layer.in_channels > 1 for layer in layers)


def suits_kernels(network: nn.Module) -> bool:
    """Whether they are on, and it is a float32 network on the CPU with a depthwise convolution."""
    return _may_gain(network) and all(
        tensor.is_cpu and (tensor.dtype == torch.float32 or not tensor.is_floating_point())
        for layer in network.modules()
        for tensor in (*layer._parameters.values(), *layer._buffers.values())
        if tensor is not None
    )


@contextmanager
def using_forwards(forwards: Mapping[nn.Module, Layer]) -> Iterator[None]:
    """Give each module another `forward` for the length of a `with` block."""
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module in forwards:
            vars(module).pop("forward", None)


@contextmanager
def watching(model: nn.Module, watcher: Watcher) -> Iterator[None]:
    """For the backward pass of what a built-in network runs in a `with` block."""

    def hook(layer: nn.Module, _: object, output: Tensor) -> None:
        if not isinstance(output.grad_fn, _Differentiable._backward_cls):  # which shows its own
            output.register_hook(partial(watcher, layer, output.detach()))

    token = _watcher.set(watcher)
    with ExitStack() as undoing:
        undoing.callback(_watcher.reset, token)
        for layer in model.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                undoing.enter_context(layer.register_forward_hook(hook))
        yield


class Accelerated(nn.Module):
    """The network on the compiled kernels. Between calls, the network is untouched."""

    def __init__(self, network: nn.Module, is_fixed: bool = True) -> None:
        """`is_fixed` says that no call changes a layer, so that layers can be chained at once."""
        super().__init__()
        self.network, self.training = network, network.training
        self.forwards = dict((_chained_forwards if is_fixed else _layer_forwards)(network))

    def forward(self, images: Tensor) -> Any:
        if torch.is_autocast_enabled("cpu"):
            return self.network(images)
        with using_forwards(self.forwards), KeepLayout():
            return self.network(images)


def accelerated(network: nn.Module, example: Tensor) -> nn.Module:
    """A built-in network on the kernels if they suit it and such a batch, or else untouched."""
    suits = example.is_cpu and suits_batch(example) and _may_gain(network)
    return Accelerated(network) if suits else network


def accelerated_if_narrow(network: nn.Module, example: Tensor) -> nn.Module:
    """For a pass without the weights' gradients, in which only narrow networks gain."""
    return accelerated(network, example) if widest_filter(network) <= WIDEST_FILTER else network


def widest_filter(network: nn.Module) -> int:
    """The most weights in one filter of any convolution."""
    layers = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    return max((layer.weight.shape[1:].numel() for layer in layers), default=0)


def trainable(network: nn.Module, example: Tensor | None = None) -> nn.Module:
    """A module that shares the network's parameters and buffers, and computes the same.

    A user's network gets the kernels only if they give its results on the `example`.
    """
    if not suits_kernels(network):
        return network
    if is_built_in(network):
        return Accelerated(network)
    by_layer = partial(Accelerated, is_fixed=False)
    is_checked = example is not None and keeps_results(network, by_layer, example)
    return by_layer(network) if is_checked else network


def try_channels_last(network: nn.Module, example: Tensor) -> None:
    """Move a user's convolutions to that memory layout, if it is faster and changes no result."""
    may_gain = cpu_kernels.get() and widest_filter(network) and not suits_kernels(network)
    if may_gain and not is_built_in(network) and keeps_results(network, _channels_last, example):
        _channels_last(network)


def _channels_last(network: nn.Module) -> nn.Module:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    return network


def quicken_pooling(network: nn.Module) -> None:
    """Put a network's average pools on their kernel for good, if the rest of it runs in torch."""
    pools = [layer for layer in network.modules() if type(layer) is nn.AvgPool2d]
    if pools and cpu_kernels.get() and not _may_gain(network):
        for layer in pools:
            if step := step_for(layer):
                vars(layer)["forward"] = partial(_pooled, layer, step)


def _pooled(layer: nn.AvgPool2d, step: Step, x: Tensor) -> Tensor:
    fills_vectors = x.numel() and x.shape[1] % LANES == 0
    if not (fills_vectors and x.is_cpu and x.dtype == torch.float32):
        return nn.AvgPool2d.forward(layer, x)
    return _Pool.apply(step, x)  # type: ignore[no-any-return]


class _Pool(torch.autograd.Function):
    """With the batch and the channels swapped, channels-last memory is the kernels' layout."""

    @staticmethod
    def forward(ctx: Any, step: Step, x: Tensor) -> Tensor:
        y, ctx.spread = step(pack(x.transpose(0, 1)), x.shape[1])
        ctx.step = step
        return unpack(y, x.shape[1]).transpose(0, 1)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[None, Tensor]:
        return None, _Spread.apply(ctx.step, ctx.spread, dy)


class _Spread(torch.autograd.Function):
    """Pooling's gradient. Both are linear, so the gradient of this is pooling again."""

    @staticmethod
    def forward(ctx: Any, step: Step, spread: Any, dy: Tensor) -> Tensor:
        ctx.step = step
        return unpack(spread(pack(dy.transpose(0, 1)))[0], dy.shape[1]).transpose(0, 1)

    @staticmethod
    def backward(ctx: Any, probe: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _Pool.apply(ctx.step, probe)

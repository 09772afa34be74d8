"""A correction of torch's gradient of a padded average pool.

Before torch 2.14, its CUDA kernel for channels-last memory ignores the padding, and so shifts the
gradient (github.com/pytorch/pytorch/issues/188344). The kernel is replaced, and not the layers,
which covers functional calls, scripted networks and second derivatives alike.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

WIDEST_VECTOR = 16


def lay_out(network: nn.Module, device: torch.device) -> None:
    """Change the network in place. It computes what it did.

    Only a built-in one is put in channels-last memory, where a write through a view may be lost.
    """
    is_built_in, has_own_pointwise = getattr(network, "plain_layers", False), False
    for layer in network.modules():
        is_convolution = isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)
        for parameter in layer._parameters.values():
            if parameter is None or parameter.dim() != 4:
                continue
            if is_built_in and is_convolution and not _is_channels_last(parameter):
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
            has_own_pointwise |= type(layer) is not nn.Conv2d and _is_narrow_pointwise(parameter)
        if device.type == "cpu" and type(layer) is nn.Conv2d and _is_fragile(layer):
            vars(layer)["_conv_forward"] = partial(_subsampled, layer.stride, layer.groups)
    if has_own_pointwise and device.type == "cpu":
        vars(network)["forward"] = partial(_avoiding_fault, network.forward)


def _is_channels_last(weight: Tensor) -> bool:
    """Also along axes of length 1, whose strides decide the layout of the layer's output."""
    _, inputs, rows, columns = weight.shape
    return weight.stride() == (rows * columns * inputs, 1, columns * inputs, inputs)


def _is_fragile(layer: nn.Conv2d) -> bool:
    """In channels-last memory, torch 2.14's CPU gradient of a strided 1x1 convolution corrupts
    the heap if the channels don't fill a vector."""
    pointwise = layer.kernel_size == (1, 1) and layer.padding in ((0, 0), "valid")
    return pointwise and layer.stride != (1, 1) and layer.in_channels < WIDEST_VECTOR


def _is_narrow_pointwise(weight: Tensor) -> bool:
    return weight.shape[2:] == (1, 1) and weight.shape[0] > 1 and weight.shape[1] < WIDEST_VECTOR


def _subsampled(
    stride: tuple[int, ...], groups: int, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """The same convolution, without a stride."""
    return torch.conv2d(x[..., :: stride[0], :: stride[1]], weight, bias, groups=groups)


def _safe_conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    steps = (stride, stride) if isinstance(stride, int) else (stride[0], stride[-1])
    if _is_narrow_pointwise(weight) and steps != (1, 1) and padding in (0, (0, 0), [0, 0], "valid"):
        return _subsampled(steps, groups, input, weight, bias)
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


class _SafeConvolutions(TorchFunctionMode):
    """The same remedy, for convolutions that are no standard module."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_safe_conv2d if func is torch.conv2d else func)(*args, **(kwargs or {}))


def _avoiding_fault(forward: Callable[..., Any], *inputs: Any) -> Any:
    with _SafeConvolutions():
        return forward(*inputs)


BACKWARD = torch.ops.aten.avg_pool2d_backward


@cache
def correct_pooling(device: torch.device) -> torch.library.Library | None:
    """Replace the kernel if it is wrong here. The cache keeps the replacement alive."""
    if device.type == "meta" or not is_faulty(device):
        return None
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # torch warns of any replaced kernel
        library.impl(BACKWARD.default, _gradient, device.type.upper(), allow_override=True)
    return library


def is_faulty(device: torch.device) -> bool:
    """Whether the gradient depends on the memory layout."""
    maps = torch.arange(32, dtype=torch.float32, device=device).view(1, 2, 4, 4)
    window = [3, 3], [1, 1], [1, 1], False, True, None
    last = maps.contiguous(memory_format=torch.channels_last)
    return not torch.allclose(BACKWARD(last, last, *window), BACKWARD(maps, maps, *window))


def _gradient(
    above: Tensor,
    inputs: Tensor,
    size: list[int],
    stride: list[int],
    padding: list[int],
    *rest: Any,
) -> Tensor:
    # Torch chooses its kernel by the inputs' strides, and never reads their values.
    # `contiguous()` would leave the strides of a map with one channel as they are.
    layout = torch.contiguous_format if any(padding) else torch.preserve_format
    blank = torch.empty_like(inputs, memory_format=layout)
    # This overload has a kernel of its own, which is still torch's.
    result: Tensor = BACKWARD.grad_input(
        above, blank, size, stride, padding, *rest, grad_input=inputs.new_empty(0)
    )
    if inputs.dim() == 4 and inputs.is_contiguous(memory_format=torch.channels_last):
        return result.contiguous(memory_format=torch.channels_last)
    return result

"""Convolutions and matrix products: their multiply-adds, and how they read their weights."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from proxies.shared.anatomy import calls
from proxies.shared.anatomy.calls import Call

BY_EXPERT = "grouped_matmul"
MATRIX_PRODUCTS = calls.MATRIX_PRODUCTS | {BY_EXPERT}
PRODUCTS = (
    calls.CONVOLUTIONS | MATRIX_PRODUCTS | calls.OTHER_PRODUCTS | calls.RECURRENT | {"linear"}
)


def by_expert(call: Call) -> Call:
    """A grouped product as plain ones, which torch has in every precision, if it has that form."""
    rows, stack, *others = call.tensors()
    if rows.dim() == stack.dim() == 3 and not others:
        return Call("bmm", torch.bmm, (rows, stack), {})
    if (rows.dim(), stack.dim(), len(others)) != (2, 3, 1):
        return call

    def multiply(rows: Tensor, stack: Tensor) -> Tensor:
        *runs, unused = rows.tensor_split(others[0].tolist())
        outputs = torch.cat([run @ matrix for run, matrix in zip(runs, stack, strict=True)])
        return torch.nn.functional.pad(outputs, (0, 0, 0, len(unused)))

    return Call(BY_EXPERT, multiply, (rows, stack), {})


def is_matrix(tensor: Tensor) -> bool:
    """Whether it has several axes longer than 1, unlike a bias or a scale."""
    return sum(size > 1 for size in tensor.shape) > 1


def factors(call: Call) -> Sequence[Tensor]:
    """The operands of a product that are multiplied, and so might be weights."""
    if call.name in calls.CONVOLUTIONS or call.name == "linear":
        return [call.argument(1, "weight")]
    tensors = call.tensors()
    if call.name in calls.RECURRENT:
        return [each for each in tensors if each.dim() > 1]
    if call.name in ("bilinear", "conv_tbc"):
        return [each for each in tensors if each.dim() == 3]
    return tensors[1:] if call.name.startswith(("add", "badd")) else tensors


class Reading(NamedTuple):
    """How a call reads a weight."""

    matrix: Tensor
    """A view of the weight, with its outputs first."""
    fan_in: int
    channel_axis: int
    """In the call's output."""


def reading(call: Call, weight: Tensor, output: Tensor) -> Reading:
    """The same layer reads alike whether its weight is stored transposed or not."""
    weight_is_first = weight is factors(call)[0]
    matrix, last = weight.detach(), output.dim() - 1
    if call.name == "embedding":
        return Reading(matrix, 1, last)
    if call.name == "einsum":
        terms, letters = call.subscripts()
        term = next(t for t, x in zip(terms, call.tensors(), strict=True) if x is weight)
        kept = [term.index(letter) for letter in letters if letter in term]
        summed = [axis for axis in range(len(term)) if axis not in kept]
        fan_in = math.prod(weight.shape[axis] for axis in summed)
        channel_axis = letters.index(term[kept[-1]]) if kept else last
        return Reading(torch.atleast_1d(matrix.permute([*kept, *summed])), fan_in, channel_axis)
    if matrix.dim() == 1:
        return Reading(matrix, len(matrix), last)
    if call.name in MATRIX_PRODUCTS:
        if weight_is_first:
            return Reading(matrix, matrix.shape[-1], max(last - 1, 0))
        return Reading(matrix.mT, matrix.shape[-2], last)
    if call.name == "tensordot" and not weight_is_first and _sums_first_axis(call):
        matrix = matrix.movedim(-1, 0)
    if call.name in calls.CONVOLUTIONS and _is_transposed(call):
        groups = _groups(call)
        matrix = torch.unflatten(matrix, 0, (groups, -1)).transpose(1, 2)
        return Reading(matrix.squeeze(0), math.prod(matrix.shape[2:]), 1)
    is_convolution = call.name in calls.CONVOLUTIONS or call.name not in PRODUCTS
    return Reading(matrix, math.prod(matrix.shape[1:]), 1 if is_convolution else last)


def _is_transposed(call: Call) -> bool:
    is_general = call.name == "convolution"
    return bool(call.argument(6, "transposed")) if is_general else "transpose" in call.name


def _groups(call: Call) -> int:
    return int(call.argument(8 if call.name == "convolution" else 6, "groups", 1))


def _sums_first_axis(call: Call) -> bool:
    dims = call.argument(2, "dims", 2)
    return isinstance(dims, int) or 0 in dims[1]


def macs(call: Call, output: Tensor) -> int:
    """The multiply-adds of a product, or of attention."""
    if call.name == calls.ATTENTION:
        key: Tensor = call.argument(1, "key")
        value: Tensor = call.argument(2, "value")
        return math.prod(output.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])
    if call.name in calls.CONVOLUTIONS:
        values = call.argument(0, "input") if _is_transposed(call) else output
        return int(values.numel() * math.prod(call.argument(1, "weight").shape[1:]))
    if call.name == "linear" or call.name in MATRIX_PRODUCTS:
        return output.numel() * factors(call)[0].shape[-1]
    if call.name == "bilinear":
        return output.numel() * math.prod(factors(call)[-1].shape[1:])
    if call.name == "conv_tbc":
        return output.numel() * math.prod(factors(call)[-1].shape[:2])
    if call.name in calls.RECURRENT:
        steps = math.prod(call.args[0].shape[:-1])
        return int(steps * sum(w.numel() for w in calls.tensors_in(call.args[2:]) if w.dim() == 2))
    if call.name == "einsum" and len(operands := call.tensors()) == 2:
        (first, second), letters = call.subscripts()
        summed = [operands[0].shape[first.index(c)] for c in {*first} & {*second} - {*letters}]
        return output.numel() * math.prod(summed) if summed else 0
    return count_in_kernels(call.run)


def count_in_kernels(run: Callable[[], object]) -> int:
    """Multiply-adds as torch counts them. It is slow, and blind to fused kernels unless off."""
    with (
        torch.backends.mkldnn.flags(False, allow_tf32=None, fp32_precision=None),
        torch.backends.cudnn.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        run()
    return int(counter.get_total_flops()) // 2


def window(call: Call) -> dict[str, object]:
    """The settings of a convolution or a pooling. A size is one number, or one for each axis."""
    if call.name in calls.CONVOLUTIONS:
        return {
            "kernel_size": tuple(call.argument(1, "weight").shape[2:]),
            "stride": call.argument(3, "stride", 1),
            "dilation": call.argument(7 if "transpose" in call.name else 5, "dilation", 1),
            "groups": _groups(call),
        }
    if call.name.startswith(("avg_pool", "max_pool")):
        size = call.argument(1, "kernel_size")
        dilation = call.argument(4, "dilation", 1) if call.name.startswith("max") else 1
        stride = call.argument(2, "stride") or size
        return {"kernel_size": size, "stride": stride, "dilation": dilation}
    return {}

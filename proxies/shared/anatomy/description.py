"""What one forward pass ran, as a graph of operations, and the parts that proxies ask for."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from harness.contracts import Unsupported
from proxies.shared.anatomy.calls import ELEMENTWISE, REDUCTIONS, RESHAPES, Call


class Layout(NamedTuple):
    """Which axes of a tensor hold the batch and the channels. None means that it's unknown."""

    batch: int | None
    channels: int | None
    run: int = 1
    """Consecutive entries of the batch's axis that belong to one input, such as its windows."""


def follow(layout: Layout, call: Call, before: Tensor, after: Tensor, inputs: int) -> Layout:
    """The layout of a call's output, from that of an operand. The batch holds `inputs`."""
    if after._base is not None and after is not before and _shares_memory(before, after):
        return _by_strides(
            layout, before, after, _byte_strides(before), _byte_strides(after), inputs
        )
    if call.name in RESHAPES:
        return _by_strides(layout, before, after, _strides(before), _strides(after), inputs)
    keeps_axes = call.name != "einsum" and before.dim() == after.dim()
    if keeps_axes and (
        layout.batch is None or before.size(layout.batch) == after.size(layout.batch)
    ):
        return layout
    batch, channels = (_moved(axis, call, before, after) for axis in layout[:2])
    if layout.batch is not None:
        size = before.shape[layout.batch]
        if batch is None or after.shape[batch] != size:
            batch = after.shape.index(size) if after.shape.count(size) == 1 else None
    return Layout(batch, channels, layout.run)


def _shares_memory(before: Tensor, after: Tensor) -> bool:
    return after._base is (before if before._base is None else before._base)


def _byte_strides(x: Tensor) -> list[int]:
    """In bytes, since a view may take pairs of numbers as complex ones."""
    return [stride * x.element_size() for stride in x.stride()]


def _strides(x: Tensor) -> list[int]:
    """Those that it would have if it were contiguous."""
    return [math.prod(x.shape[axis + 1 :]) for axis in range(x.dim())]


def _by_strides(
    layout: Layout,
    before: Tensor,
    after: Tensor,
    old: Sequence[int],
    new: Sequence[int],
    inputs: int,
) -> Layout:
    """However memory is viewed, the distance from one input or channel to the next is the same."""

    def axis_with(step: int) -> int | None:
        axes = (a for a, size in enumerate(after.shape) if new[a] <= step < new[a] * size)
        return next(axes, None)

    batch, channels, run = None, None, 1
    if layout.batch is not None:
        step = old[layout.batch] * layout.run
        if (axis := axis_with(step)) is not None:
            run = step // new[axis]
            batch = axis if after.shape[axis] % (run * inputs) == 0 else None
    if layout.channels is not None:
        if before.shape[layout.channels] > 1:
            channels = axis_with(old[layout.channels])
        elif 1 in after.shape:
            channels = after.shape.index(1)
    return Layout(batch, channels, run)


def _moved(axis: int | None, call: Call, before: Tensor, after: Tensor) -> int | None:
    """Where an axis ends up, in a call that adds, drops or reorders axes."""
    if axis is None:
        return None
    if call.name == "einsum":
        terms, output = call.subscripts()
        term = next(t for t, x in zip(terms, call.tensors(), strict=True) if x is before)
        axis = output.find(term[axis])
    elif call.name in REDUCTIONS and after.dim() < before.dim():
        position = 2 if call.name.endswith("norm") else 1
        dims = call.argument(position, "dim", call.kwargs.get("axis"))
        dims = [dims] if isinstance(dims, int) else dims or range(before.dim())
        dropped = {dim % before.dim() for dim in dims}
        axis = -1 if axis in dropped else axis - sum(dim < axis for dim in dropped)
    elif call.name == "stack":
        if call.argument(1, "dim", 0) % after.dim() <= axis:
            axis += 1
    elif call.name in ELEMENTWISE:
        axis += after.dim() - before.dim()
    return axis if 0 <= axis < after.dim() else None


class Kind(Enum):
    """What an operation does, however it was written."""

    INPUT = auto()
    WEIGHTED = auto()
    """A convolution, a linear map, an embedding or a recurrent layer."""
    PRODUCT = auto()
    """A convolution or matrix product without weights, such as those inside attention."""
    ATTENTION = auto()
    NORM = auto()
    ACTIVATION = auto()
    SOFTMAX = auto()
    POOL = auto()
    REDUCTION = auto()
    MOVE = auto()
    """It only rearranges, selects or pads."""
    OTHER = auto()


@dataclass(eq=False)
class Weight:
    """A layer's weights."""

    tensor: Tensor
    """What to differentiate by: a parameter, or the stand-in for a weight that is computed."""
    matrix: Tensor
    """The part of that memory which the layer reads, with its outputs first."""
    fan_in: int

    @property
    def identity(self) -> Hashable:
        """The same in every pass, for layers that read the same memory in the same way."""
        return self.matrix.data_ptr(), self.matrix.shape, self.matrix.stride()

    def matching(self, values: Tensor) -> Tensor:
        """From values that are shaped like `tensor`, such as its gradient, those of `matrix`."""
        tensor, matrix = self.tensor, self.matrix
        alike = values.new_empty_strided(tensor.shape, tensor.stride()).copy_(values.detach())
        offset = int(matrix.storage_offset() - tensor.storage_offset())
        return alike.as_strided(matrix.shape, matrix.stride(), offset)


@dataclass(eq=False, slots=True)
class Operation:
    """One call, or the last call of a layer that was written as a formula."""

    index: int
    name: str
    kind: Kind
    sources: Sequence[Operation] = field(repr=False)
    """The operations whose outputs it reads. Weights and constants are not among them."""
    shape: tuple[int, ...]
    layout: Layout
    inputs: int
    """The size of the batch."""
    is_signal: bool = True
    """False for token ids, masks and constants, and for what is made from those alone."""
    is_zero: bool = False
    """Whether it gives zeros whatever the input and the weights, as a cut edge does."""
    macs: int = 0
    """For one input."""
    settings: dict[str, object] = field(default_factory=dict)
    """A convolution's or pooling's `kernel_size`, `stride`, `dilation` and `groups`."""
    weights: Sequence[Weight] = field(default=(), repr=False)
    scale: Tensor | None = field(default=None, repr=False)
    gain: Tensor | None = field(default=None, repr=False)
    """What this very call multiplies its input by, if that is learnt and no layer's weight."""
    biases: Sequence[Tensor] = field(default=(), repr=False)
    parts: Sequence[Operation] = field(default=(), repr=False)
    """The formula's earlier calls, which are no layers of their own."""
    start: Operation | None = field(default=None, repr=False)
    """The operation whose output the whole layer reads."""
    repeat: Callable[[Tensor], Tensor] | None = field(default=None, repr=False)
    """Makes the same call on another tensor, if the call is a move or elementwise and takes one."""

    @property
    def is_embedding(self) -> bool:
        """Whether it looks up token ids."""
        return self.kind is Kind.WEIGHTED and self.name == "embedding" and self.is_signal

    @property
    def channel_axis(self) -> int:
        """Where reshapes have lost track of it, the second of four axes or else the last."""
        if self.layout.channels not in (None, self.layout.batch):
            return self.layout.channels
        return 1 if len(self.shape) == 4 else len(self.shape) - 1

    @property
    def positions(self) -> int:
        """The pixels, steps or tokens of one input's output."""
        if len(self.shape) < 2:
            return 1
        return math.prod(self.shape) // max(self.inputs * self.shape[self.channel_axis], 1)

    def as_map(self, tensor: Tensor, channels: int | None = None) -> Tensor:
        """A tensor of this operation's layout, as inputs x channels x any axes of positions."""
        batch, _, run = self.layout
        if batch is None:
            raise Unsupported(f"can't tell which input each value of {self.name} belongs to")
        channels = self.channel_axis if channels is None else channels
        if channels == batch:  # one number for each input
            tensor, channels = tensor.unsqueeze(-1), tensor.dim()
        if tensor.shape[batch] != self.inputs:
            tensor = tensor.unflatten(batch, (-1, self.inputs, run))
            tensor = tensor.movedim(batch + 1, batch).flatten(batch + 1, batch + 2)
            if channels > batch:
                channels += 1
        return tensor if (batch, channels) == (0, 1) else tensor.movedim((batch, channels), (0, 1))

    def as_rows(self, tensor: Tensor, channels: int | None = None) -> Tensor:
        """The same, as inputs x positions x channels. Channels-last memory needs no copy."""
        tensor = self.as_map(tensor, channels)
        return tensor.movedim(1, -1).reshape(len(tensor), -1, tensor.shape[1])

    def as_units(self, tensor: Tensor) -> Tensor:
        """The same, as inputs x units, in whichever order spares a copy."""
        tensor = self.as_map(tensor)
        return (tensor.movedim(1, -1) if tensor.stride(1) == 1 else tensor).flatten(1)


Look = Callable[[Operation, Tensor, Tensor], Tensor | None]
"""Is shown an operation with its input and output, and may return another output.

The operation may later prove to be a part of a layer: `Description.layers` tells in the end.
"""


@dataclass
class Description:
    """The operations in running order. Each one's `sources` are its edges in the graph."""

    operations: list[Operation] = field(default_factory=list)
    output: Operation | None = None
    """What gives the logits, before any final softmax."""
    ends_in_softmax: bool = False
    hidden: str = ""
    """Why a part of the network can't be seen at all, if one can't."""
    sealed: str = ""
    """The name of a call, such as `lstm`, whose weights can be seen but whose layers can't."""
    uncounted: str = ""
    """The name of a call whose multiply-adds are unknown."""
    stops_gradients: bool = False
    """Whether a weighted layer ran without gradients, as under `torch.no_grad`."""
    may_branch: bool = False
    """Whether Python read a value that depends on the input, so others may run other layers."""
    touched: set[int] = field(default_factory=set)
    """The ids of the parameters that any call read."""
    computed: list[Tensor] = field(default_factory=list)
    """The weights that the network computed, in the order of their stand-ins."""
    made_from: WeakIdKeyDictionary = field(default_factory=WeakIdKeyDictionary)
    """The parameters behind each constant that was computed."""

    def parameters_of(self, constant: Tensor) -> list[Tensor]:
        """The parameters that a learnt constant is, or was computed from."""
        return list(self.made_from.get(constant, [constant]))

    @property
    def macs(self) -> int:
        """Multiply-adds of all convolutions and matrix products, for one input."""
        return sum(each.macs for each in self.operations)

    def layers(self, *kinds: Kind) -> list[Operation]:
        """The whole layers of these kinds that act on the input, each of them once."""
        if self.sealed:
            raise Unsupported(f"can't see the layers inside {self.sealed}")
        return [each for each in self.whole() if each.kind in kinds and each.is_signal]

    def whole(self) -> list[Operation]:
        """The operations that are not a part of a later one."""
        parts: set[Operation] = set()
        whole = []
        for operation in reversed(self.operations):
            if operation not in parts:
                whole.append(operation)
                parts.update(operation.parts)
        return whole[::-1]

    def leading_to_output(self, passes: Callable[[Operation], bool]) -> list[Operation]:
        """The operations whose signal reaches the output through only those that `passes`."""
        found, seen = [], {self.output}
        for operation in reversed(self.operations):
            if operation in seen and operation.is_signal:
                found.append(operation)
                if passes(operation):
                    seen.update(operation.sources)
        return found[::-1]

    def heads(self) -> list[Operation]:
        """The weighted layers with no other between them and the output. Most networks have one."""
        last = self.leading_to_output(lambda each: each.kind is not Kind.WEIGHTED)
        return [each for each in last if each.kind is Kind.WEIGHTED]

    def trunk(self) -> list[Operation]:
        """The operations that every path from the input to the output passes through."""
        trunk, waiting = [], {self.output}
        for operation in reversed(self.operations):
            if operation in waiting:
                waiting.remove(operation)
                if not waiting:
                    trunk.append(operation)
                sources = [source for source in operation.sources if source.is_signal]
                if not sources:
                    break
                waiting.update(sources)
        return trunk[::-1]

    def last_map(self) -> Operation:
        """The last feature map before the head or, in a network without any, the head's input."""
        heads = self.heads()
        end = (heads[0].start or heads[0]).index if heads else len(self.operations)
        trunk = [each for each in self.trunk() if each.index <= end]
        if not trunk:
            raise Unsupported("no one feature map carries all that reaches the output")
        pooled = {
            each.sources[0]
            for each in self.whole()
            if each.kind in (Kind.POOL, Kind.REDUCTION) and len(each.sources[0].shape) > 2
        }
        maps = [each for each in trunk if each.positions > 1 or each in pooled]
        maps = [each for each in maps if not _pools_by_attention(_before(each, Kind.MOVE))]
        return _before(maps[-1], Kind.MOVE, Kind.REDUCTION) if maps else trunk[-1]

    def block_ends(self) -> Iterator[Operation]:
        """Cuts the trunk, up to the last feature map, before each stretch that has weights."""
        last, trunk = self.last_map(), self.trunk()
        weighted = [each.index for each in self.operations if _starts_weights(each)]
        for end, following in pairwise(trunk):
            begins_block = any(end.index < index <= following.index for index in weighted)
            if begins_block and weighted[0] <= end.index < last.index:
                yield _before(end, Kind.MOVE)
        if weighted and weighted[0] <= last.index:
            yield last


def _starts_weights(operation: Operation) -> bool:
    is_layer = operation.kind is Kind.WEIGHTED and operation.is_signal
    return is_layer and not operation.parts and not operation.is_embedding


def _pools_by_attention(operation: Operation) -> bool:
    """With one query, what looks like positions are the heads."""
    return operation.kind in (Kind.ATTENTION, Kind.PRODUCT) and operation.shape[-2:-1] == (1,)


def _before(operation: Operation, *skipped: Kind) -> Operation:
    while operation.kind in skipped and operation.sources[0].is_signal:
        operation = operation.sources[0]
    return operation

"""Listing the layers' weights once each, and telling apart layers that are packed in one tensor."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from proxies.shared.anatomy.calls import RESHAPES
from proxies.shared.anatomy.description import Description, Kind, Operation, Weight
from proxies.shared.anatomy.products import BY_EXPERT

WHOLE = (slice(None),)

Runs = Callable[[Operation], Sequence[slice]]
"""The runs of an operation's channels, each of which is a layer of its own."""


def weights_of(layers: Sequence[Operation]) -> list[Tensor]:
    """The layers' weights, with a shared one listed once."""
    return list({id(w.tensor): w.tensor for layer in layers for w in layer.weights}.values())


def layer_rows(layers: Sequence[Operation], runs: Runs) -> Iterator[tuple[Weight, slice]]:
    """Each layer's rows of a weight's matrix, with shared ones listed once."""
    seen = set[tuple[int, int]]()
    for layer in layers:
        for weight in layer.weights:
            if (whole := _memory(weight.matrix)) not in seen:
                for run in runs(layer):
                    memory = whole if run is WHOLE[0] else _memory(weight.matrix[run])
                    if memory not in seen:
                        seen.add(memory)
                        yield weight, run
                seen.add(whole)


def with_all_experts(layer: Operation) -> Operation:
    """A layer that read one matrix of a stack, with the others that other inputs would choose."""
    if len(layer.weights) != 1:
        return layer
    (weight,) = layer.weights
    stack, matrix = weight.tensor.detach(), weight.matrix
    if stack.dim() != matrix.dim() + 1 or stack[0].numel() != matrix.numel():
        return layer
    views = (x.as_strided(matrix.shape, matrix.stride(), x.storage_offset()) for x in stack)
    return replace(layer, weights=[weight, *(replace(weight, matrix=view) for view in views)])


def _memory(matrix: Tensor) -> tuple[int, int]:
    return matrix.data_ptr(), matrix.numel()


def distinct(tensor: Tensor) -> Tensor:
    """A view without the repeats that `expand` makes, which can't be written to."""
    if 0 not in tensor.stride():
        return tensor.detach()
    return tensor.detach()[tuple(slice(None if stride else 1) for stride in tensor.stride())]


Readers = Mapping[Operation, Sequence[Operation]]


def packed_layers(description: Description) -> dict[Hashable, list[slice]]:
    """For each weight whose output is only read in separate runs of channels, those runs."""
    readers, found = _readers(description), {}
    for layer in description.whole():
        if _may_be_packed(layer, readers) and len(runs := _runs(layer, readers)) > 1:
            found[layer.weights[0].identity] = runs
    return found


def _readers(description: Description) -> Readers:
    """Only those that lead to the output."""
    readers: dict[Operation, list[Operation]] = defaultdict(list)
    for operation in reversed(description.operations):
        if operation in readers or operation is description.output:
            for source in operation.sources:
                readers[source].append(operation)
    return readers


def _may_be_packed(layer: Operation, readers: Readers) -> bool:
    is_one_map = len(layer.weights) == 1 or layer.name == BY_EXPERT
    if not is_one_map or layer.is_embedding or not readers[layer]:
        return False
    has_a_row_for_each_channel = len(layer.weights[0].matrix) == layer.shape[layer.channel_axis]
    return has_a_row_for_each_channel and all(map(_only_moves, readers[layer]))


def _only_moves(operation: Operation) -> bool:
    return operation.kind is Kind.MOVE and operation.name not in ("pad", "unfold")


def _runs(layer: Operation, readers: Readers) -> list[slice]:
    """Cut the channels wherever no reader has some from both sides."""
    count, later_axes = layer.shape[layer.channel_axis], len(layer.shape) - layer.channel_axis - 1
    channels = torch.arange(count).view(count, *[1] * later_axes).expand(layer.shape)
    starts, reached = [], -1
    for first, last in sorted(_spans(layer, channels, readers)):
        if first > reached:
            starts.append(first)
        reached = max(reached, last)
    return [slice(*ends) for ends in pairwise([0, *starts[1:], count])]


def _spans(operation: Operation, channels: Tensor, readers: Readers) -> Iterator[tuple[int, int]]:
    """The first and last channel that each later call reads. The channels' numbers move too."""
    if not channels.numel():
        return
    for reader in readers[operation]:
        if _only_moves(reader) and reader.name in RESHAPES:
            yield from _spans(reader, channels.reshape(reader.shape), readers)
        elif _only_moves(reader) and reader.repeat:
            yield from _spans(reader, reader.repeat(channels), readers)
        else:
            yield int(channels.min()), int(channels.max())
    if not readers[operation]:  # the network's output
        yield int(channels.min()), int(channels.max())

"""The outputs of a frozen network, by the fastest way that suits it."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from harness.contracts import cpu_kernels
from proxies.fast.kernels import Array
from proxies.fast.network import (
    WIDEST_FILTER,
    KeepLayout,
    suits_kernels,
    trainable,
    try_channels_last,
    widest_filter,
)
from proxies.fast.steps import (
    BatchNorm,
    Call,
    Convolution,
    Step,
    empty,
    has_stated_sizes,
    is_standard,
    step_for,
)
from proxies.fast.vectors import LANES
from proxies.shortcuts import host_generators, undoing_draws

Forward = Callable[[Tensor], Tensor]

PROGRAM_PIXELS, MODULE_PIXELS = 16 * 32 * 32, 64 * 32 * 32
"""At once. Fewer would spend the time in Python, and more would push maps out of the cache."""
TOLERANCE, SPREAD_TOLERANCE = 1e-4, 1e-2
"""As shares of the outputs, and of their differences between inputs."""


@torch.no_grad()
def frozen(network: nn.Module, example: Tensor, is_built_in: bool = False) -> Forward:
    """The outputs of a network in eval mode, for batches of images like `example`."""
    are_cpu_images = example.is_cpu and example.dim() == 4
    if are_cpu_images and (program := traced(network, example, is_built_in)):
        return program
    try_channels_last(network, example)
    model = trainable(network, example)
    if not are_cpu_images:
        return torch.no_grad()(model)
    piece = LANES * max(1, MODULE_PIXELS // (LANES * example.shape[2] * example.shape[3]))
    return partial(_in_pieces, model, piece, LANES)


@torch.no_grad()
def traced(network: nn.Module, example: Tensor, is_built_in: bool = False) -> Forward | None:
    """The network as a program, if that is faster, can be traced, and gives the same outputs."""
    if not cpu_kernels.get():
        return None
    if not suits_kernels(network) and widest_filter(network) > WIDEST_FILTER:
        return None
    fitting = max(LANES, PROGRAM_PIXELS // (example.shape[2] * example.shape[3]))
    piece = 2 ** math.floor(math.log2(fitting))  # a power of two divides most batches
    if not all(map(has_stated_sizes, network.modules())):
        return None
    generators = host_generators()
    with undoing_draws(example.device):
        expected = network(example.clone()).double()
        if host_generators() != generators:
            return None
    try:
        forward = partial(_in_pieces, Program(network, (piece, *example.shape[1:])), piece, piece)
        error = forward(example) - expected
    except Exception:  # tracing runs a plug-in's code on stand-ins, and it can raise anything
        return None
    allowed = TOLERANCE * expected.norm()
    if not is_built_in:  # the inputs' part of the outputs can be tiny, and RWE magnifies it
        allowed = min(allowed, SPREAD_TOLERANCE * (expected - expected.mean(0)).norm())
    return forward if error.norm() <= allowed else None


@torch.no_grad()
def _in_pieces(model: Forward, piece: int, multiple: int, images: Tensor) -> Tensor:
    count = len(images)
    # Whole vectors only, so that an image's outputs do not depend on the batch it came in.
    if remainder := count % multiple:
        images = torch.cat([images, images.new_zeros(multiple - remainder, *images.shape[1:])])
    return torch.cat([model(part).contiguous() for part in images.split(piece)])[:count]


def simplify(graph: fx.Graph, network: nn.Module) -> dict[fx.Node, Step]:
    """Join ReLU, padding and BatchNorm to their convolution, and drop what is unused.

    Returns the step of each node that the kernels cover.
    """
    layers = {
        node: network.get_submodule(node.target) for node in graph.nodes if node.op == "call_module"
    }
    steps: dict[fx.Node, Step] = {}
    for node, layer in layers.items():
        step, source = step_for(layer), node.all_input_nodes[0]
        if isinstance(step, BatchNorm) and step.uses_batch():
            raise ValueError("an image's outputs depend on its batch")
        before = steps.get(source) if len(source.users) == 1 else None
        if isinstance(step, BatchNorm) and isinstance(before, Convolution):
            before.absorb(step)
            _bypass(node)
        elif is_standard(layer, nn.Identity):
            _bypass(node)
        elif step:
            steps[node] = step
        if isinstance(step, Convolution):
            node.replace_input_with(source, _absorb_inputs(step, source, layers))
    graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))
    return steps


def _bypass(node: fx.Node) -> None:
    node.replace_all_uses_with(node.all_input_nodes[0])
    node.graph.erase_node(node)


def _absorb_inputs(step: Convolution, source: fx.Node, layers: dict[fx.Node, Any]) -> fx.Node:
    """Let the step do the padding and ReLU before it, and return the node that it then reads."""
    if step.dense and (margins := _zero_margins(source)):
        step.margins, source = margins, source.all_input_nodes[0]
    if is_standard(layers.get(source), nn.ReLU) and not layers[source].inplace:
        step.floor, source = 0.0, source.all_input_nodes[0]
    return source


def _zero_margins(node: fx.Node) -> Any:
    """What a node adds to each side of a map, if it pads with zeros by fixed amounts."""
    if node.target is not nn.functional.pad or len(node.all_input_nodes) > 1:
        return None
    _, margins, *_ = node.args
    zeros = node.kwargs["mode"] == "constant" and not node.kwargs["value"]
    return margins if zeros and isinstance(margins, tuple | list) and len(margins) <= 4 else None


class Program:
    """Records one pass over a batch of this shape, and replays it for each call.

    Tracing misses some Python, such as changes through a view, so compare its outputs once.
    """

    def __init__(self, network: nn.Module, shape: tuple[int, ...]) -> None:
        self.network = network
        self.calls: list[Call] = []
        self.free_buffers: dict[int, list[Array]] = defaultdict(list)
        graph = fx.Tracer().trace(network)
        self.steps = simplify(graph, network)
        first, *nodes, last = graph.nodes
        self.input = self._buffer_like(torch.empty(shape)).zero_()
        values: dict[fx.Node, Any] = {first: self.input}
        last_user = {source: node for node in graph.nodes for source in node.all_input_nodes}
        for node in nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.get)
            sources = (each for each in node.all_input_nodes if each.op != "get_attr")
            spent = [values.pop(each) for each in sources if last_user[each] is node]
            if node.target is operator.add:  # a sum may overwrite its terms
                self._release(spent)
            values[node] = self._record(node, args, kwargs)
            self._release(spent)
        self.output: Tensor = values[last.args[0]]

    def __call__(self, images: Tensor) -> Tensor:
        self.input.copy_(images)
        for call in self.calls:
            call()
        return self.output.clone(memory_format=torch.contiguous_format)

    def _record(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        """Run the node, keep the call that repeats it, and return its value."""
        if node.op == "get_attr":
            return operator.attrgetter(str(node.target))(self.network)
        call: Call
        if step := self.steps.get(node):
            y, call = step.bind(_array(args[0]), self._allocate)
        elif node.target is operator.add and _are_maps(args) and args[0].shape == args[1].shape:
            y = self._allocate(*_array(args[0]).shape)
            call = partial(np.add, *map(_array, args), out=y)
        elif node.target is torch.cat and _are_maps(args[0]) and _axis(*args, **kwargs) == 1:
            parts = list(map(_array, args[0]))
            y = self._allocate(sum(map(len, parts)), *parts[0].shape[1:])
            call = partial(np.concatenate, parts, out=y)
        else:
            return self._record_in_torch(partial(self._function(node), *args, **kwargs))
        call()
        self.calls.append(call)
        return _tensor(y)

    def _record_in_torch(self, compute: Callable[[], Any]) -> Any:
        value = compute()
        if isinstance(value, int | torch.Size):
            return value
        buffer = self._buffer_like(value).copy_(value)
        self.calls.append(lambda: buffer.copy_(compute()))
        return buffer

    def _function(self, node: fx.Node) -> Any:
        if node.op == "call_module":
            return self.network.get_submodule(str(node.target))
        function = getattr(Tensor, node.target) if isinstance(node.target, str) else node.target
        return KeepLayout.replacements.get(function, function)

    def _buffer_like(self, x: Tensor) -> Tensor:
        if _are_maps([x]):
            return _tensor(self._allocate(*x.shape[1:], len(x)))
        return torch.empty(x.shape, dtype=x.dtype)

    def _allocate(self, *shape: int) -> Array:
        """The buffer of this size that was freed last, and so is likeliest to be cached."""
        free = self.free_buffers[math.prod(shape)]
        return free.pop().reshape(shape) if free else empty(*shape)

    def _release(self, values: list[Any]) -> None:
        while values:
            if _are_maps([value := values.pop()]):
                self.free_buffers[value.numel()].append(_array(value))


def _axis(tensors: object, dim: int = 0) -> int:
    return dim


def _are_maps(values: Any) -> bool:
    return all(isinstance(x, Tensor) and x.dim() == 4 and x.dtype == torch.float32 for x in values)


def _array(x: Tensor) -> Array:
    # The kernels check no bounds.
    array = x.numpy().transpose(1, 2, 3, 0)
    if not (_are_maps([x]) and array.flags.c_contiguous and len(x) % LANES == 0):
        raise ValueError("a constant or reshaped map doesn't have the kernels' layout")
    return array


def _tensor(array: Array) -> Tensor:
    return torch.from_numpy(array.transpose(3, 0, 1, 2))

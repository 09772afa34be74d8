"""A shortcut for networks whose modules tell all that they run, as the built-in ones' do.

On small networks a trace costs as much as the pass itself, and hooks cost next to nothing.
"""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn

from proxies.shared.anatomy.description import Description, Kind, Layout, Look, Operation, Weight
from proxies.shared.anatomy.modes import hooked
from proxies.shortcuts import is_built_in

_KINDS: dict[type, Kind] = {
    nn.Conv2d: Kind.WEIGHTED,
    nn.Linear: Kind.WEIGHTED,
    nn.BatchNorm2d: Kind.NORM,
    nn.ReLU: Kind.ACTIVATION,
    **dict.fromkeys((nn.AvgPool2d, nn.MaxPool2d, nn.AdaptiveAvgPool2d), Kind.POOL),
    **dict.fromkeys((nn.Identity, nn.Dropout, nn.Sequential, nn.ModuleList), Kind.OTHER),
}
_STANDARD = Layout(batch=0, channels=1)

Faster = Callable[[nn.Module, Tensor], nn.Module]
"""Gives a module that computes what the network does, on batches like this one."""


def as_written(network: nn.Module, _: Tensor) -> nn.Module:
    """The `Faster` that changes nothing."""
    return network


def is_plain(network: nn.Module) -> bool:
    """Whether it is built in, and has only the standard modules that are listed here."""
    if not is_built_in(network):
        return False
    modules = list(network.modules())
    kinds = Counter(map(type, modules))
    is_known = all(kind in _KINDS or not kind.__module__.startswith("torch.") for kind in kinds)
    is_pruned = any("weight" in vars(module) for module in modules)
    return is_known and not is_pruned and kinds[nn.Linear] == 1  # an auxiliary head doesn't run


def listed_layers(network: nn.Module) -> list[Operation]:
    """The standard modules with parameters. A plain network runs just these, in this order."""
    return [_layer(each, 0, ()) for each in _modules_of(network, (Kind.WEIGHTED, Kind.NORM))]


class LastMap(nn.Module):
    """A plain network up to its last feature map."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Any:
        return self.network.features(images)


@torch.no_grad()
def count_plain_macs(network: nn.Module, inputs: Tensor) -> int:
    """Multiply-adds for one input, from a pass over no inputs, which computes only shapes."""
    counts = []

    def count(layer: Any, _: object, output: Tensor) -> None:
        counts.append(output.shape[1:].numel() * layer.weight.shape[1:].numel())

    with hooked(_modules_of(network, [Kind.WEIGHTED]), count):
        network(inputs[:0])
    return sum(counts)


def _modules_of(network: nn.Module, kinds: Collection[Kind]) -> list[nn.Module]:
    types = {layer for layer, kind in _KINDS.items() if kind in kinds}
    return [module for module in network.modules() if type(module) in types] if types else []


def _layer(module: Any, index: int, shape: tuple[int, ...]) -> Operation:
    kind, name = _KINDS[type(module)], type(module).__name__.lower()
    layer = Operation(index, name, kind, (), shape, _STANDARD, shape[0] if shape else 0)
    if kind is Kind.WEIGHTED:
        weight = module.weight
        layer.weights = [Weight(weight, weight, weight.shape[1:].numel())]
    elif kind is Kind.NORM:
        layer.scale = module.weight
    if kind in (Kind.WEIGHTED, Kind.NORM) and (bias := module.bias) is not None:
        layer.biases = [bias]
    return layer


class PlainTracer:
    """Works as `Tracer` does, but describes only layers of some kinds, and no edges."""

    def __init__(self, kinds: Collection[Kind], look: Look | None, faster: Faster) -> None:
        self.description, self._kinds, self._look, self._faster = Description(), kinds, look, faster

    def run(self, network: nn.Module, inputs: Tensor) -> Tensor:
        """The network's logits."""
        if self._look:
            first = Operation(0, "input", Kind.INPUT, (), inputs.shape, _STANDARD, len(inputs))
            self._look(first, inputs, inputs)
        with hooked(_modules_of(network, self._kinds), self._record):
            logits: Tensor = self._faster(network, inputs)(inputs)
        return logits

    def operation_of(self, tensor: Tensor) -> Operation:
        """An operation that knows the tensor's axes."""
        return Operation(0, "module", Kind.OTHER, (), tensor.shape, _STANDARD, len(tensor))

    def _record(self, module: nn.Module, inputs: Any, output: Tensor) -> Tensor | None:
        # The kernels' mode would pass each of these calls through Python.
        with torch._C.DisableTorchFunction():
            layer = _layer(module, len(self.description.operations), output.shape)
            self.description.operations.append(layer)
            return self._look(layer, inputs[0], output) if self._look else None

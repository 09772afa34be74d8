"""Making the networks that proxies ask for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from harness.adapters.models import unwrapped
from harness.contracts import (
    Blueprint,
    Builder,
    Data,
    LayerCopies,
    Proxy,
    Space,
    Split,
    Unsupported,
    layer_copies,
)
from harness.evaluate.workers.size_limit import parameter_limit
from harness.evaluate.workers.torch_faults import correct_pooling, lay_out
from harness.registry import is_built_in
from harness.support.context import holding

MAIN_NAMES = ("logits", "out", "output")


def returning_logits(network: nn.Module, classes: int, auxiliary: bool) -> nn.Module:
    """The network, made to return a tensor in place of a tuple, a dictionary or a record."""
    if isinstance(network, torch.jit.ScriptModule):
        forward: Any = network.forward
        if isinstance(forward.schema.returns[0].type, torch.TensorType):
            return network
        network = nn.Sequential(network)  # it takes no hooks
    network.register_forward_hook(partial(_logits, classes, auxiliary))
    return network


def _logits(
    classes: int, auxiliary: bool, network: nn.Module, _: object, output: Any
) -> Tensor | tuple[Tensor, ...]:
    if isinstance(output, Tensor):
        return output
    tensors = dict(_named_tensors(output))
    named = [tensors[name] for name in MAIN_NAMES if name in tensors][:1]
    fitting = [x for x in tensors.values() if x.dim() and x.shape[1:].numel() == classes]
    candidates = named or fitting or list(tensors.values())
    # Among outputs of one shape, the first is the main one and the rest are auxiliary.
    if not candidates or any(x.shape != candidates[0].shape for x in candidates):
        shapes = ", ".join(str(tuple(x.shape)) for x in tensors.values()) or "no tensor"
        raise Unsupported(
            f"can't tell the logits in the network's {type(output).__name__} ({shapes}); "
            "return them alone, or in a dictionary under `logits`"
        )
    main = candidates[0]
    others = [x for x in tensors.values() if x is not main and x.shape == main.shape]
    return (main, *others) if auxiliary and network.training and others else main


def _named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        if value.is_floating_point():
            yield name, value
        return
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    elif isinstance(value, list | tuple):
        value = dict(enumerate(value))
    for key, item in value.items() if isinstance(value, Mapping) else ():
        yield from _named_tensors(item, f"{name}.{key}" if name else str(key))


class OutputCount:
    """A builder that listens to its networks' passes, and so costs no pass of its own."""

    def __init__(self, build: Builder, data: Data) -> None:
        self.build, self.expected = build, data.classes
        self.counts: list[int] = []

    def __call__(self, **changes: Any) -> nn.Module:
        network = self.build(**changes)
        if not getattr(network, "plain_layers", False):
            network.register_forward_hook(partial(_note_first, self.counts))
        return network

    @property
    def mismatch(self) -> int | None:
        """The outputs for one input, if a network has run and they are not the data's."""
        return next((count for count in self.counts if count != self.expected), None)


def _note_first(counts: list[int], network: nn.Module, inputs: Any, output: Any) -> None:
    """A later pass may be without the head."""
    if not counts and isinstance(output, Tensor):
        counts.append(output.shape[1:].numel())


OTHER_PRECISIONS = {torch.float16, torch.bfloat16, torch.float64}


def place(network: nn.Module, data: Data, auxiliary: bool = False) -> nn.Module:
    """The network as every proxy expects it for this data."""

    def example() -> Tensor:
        return torch.cat([data.train.images(slice(1))] * 2)

    correct_pooling(data.device)
    network = standardised(network.to(data.device), example, data.classes, auxiliary)
    lay_out(network, data.device)
    return network


def standardised(
    network: nn.Module, example: Callable[[], Tensor], classes: int, auxiliary: bool = False
) -> nn.Module:
    """The network in float32, with any lazy layers made, returning its logits and nothing else.

    With `auxiliary`, it returns any auxiliary logits too in training mode.
    """
    network = unwrapped(network)
    if not getattr(network, "plain_layers", False):
        network = returning_logits(network, classes, auxiliary)
    tensors = [
        tensor
        for layer in network.modules()
        for tensor in (*layer._parameters.values(), *layer._buffers.values())
        if tensor is not None
    ]
    if any(
        tensor.dtype in OTHER_PRECISIONS for tensor in tensors if isinstance(tensor, nn.Parameter)
    ):
        network.float()
    if any(map(nn.parameter.is_lazy, tensors)):
        was_training = network.training
        with torch.no_grad():
            network.eval()(example())
        network.train(was_training)
    return network


def blank_data(shape: tuple[int, int, int], classes: int, device: torch.device) -> Data:
    """One black image, which is enough to count a network's size."""
    blank = torch.zeros(1, *shape, device=device)
    split = Split(blank, blank.new_zeros(1), blank, blank + 1)
    return Data(split, split, classes, mirror=False)


def builder(
    space: Space[Any],
    architecture: str,
    proxy: Proxy,
    data: Data,
    may_copy: Callable[[], bool] = lambda: False,
) -> Builder:
    """Builds the architecture at the proxy's size, or else at the space's full size.

    `may_copy` tells whether a copy of a layer is what torch's constructor would give.
    """
    reads_no_weight = proxy.counts_size and is_built_in(type(proxy))
    copies: LayerCopies = "zeros" if reads_no_weight else "drawn"
    genome = space.parse(architecture)
    layers, channels = proxy.scored_size(space.layers, space.channels)
    blueprint = Blueprint(data.shape, data.classes, layers, channels, vocabulary=data.vocabulary)

    def build(**changes: Any) -> nn.Module:
        # A user's space may read or redraw the weights, and a copy's are in another memory order.
        is_unchanged = is_built_in(type(space)) and may_copy()
        with holding(layer_copies, copies if is_unchanged else "never"), parameter_limit():
            network = space.build(genome, replace(blueprint, **changes))
        if is_unchanged and data.device.type == "cpu" and getattr(network, "plain_layers", False):
            lay_out(network, data.device)  # the rest of `place` would find nothing to do
            return network
        return place(network, data, changes.get("auxiliary", False))

    return build

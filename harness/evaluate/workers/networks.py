"""Making the networks that proxies ask for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from harness.adapters.models import Models, copy_of, unwrapped
from harness.contracts import (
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
STATISTICS = {"running_mean": 0, "running_var": 1, "num_batches_tracked": 0}
"""Their values in a new normalisation layer. A scripted one can't reset itself."""
SINGULAR_VECTORS = ("_u", "_v", "weight_u", "weight_v")
"""Spectral normalisation keeps them of the weights that it has seen."""


def returning_logits(network: nn.Module, data: Data, auxiliary: bool) -> nn.Module:
    """The network, made to return a tensor in place of a tuple, a dictionary or a record."""
    if isinstance(network, torch.jit.ScriptModule):
        network = nn.Sequential(network)  # it takes no hooks
    positions = data.train.labels[0].numel() if data.kind == "positions" else 0
    # A fingerprint may hash this hook, so its name and its arguments are part of stored keys.
    hook = partial(_logits, data.classes * (positions or 1), auxiliary)
    network.register_forward_hook(partial(hook, has_positions=True) if positions else hook)
    return network


def _logits(
    classes: int,
    auxiliary: bool,
    network: nn.Module,
    _: object,
    output: Any,
    has_positions: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    if isinstance(output, Tensor):
        return _flat(output)
    tensors = dict(_named_tensors(output))
    named = [tensors[name] for name in MAIN_NAMES if name in tensors][:1]
    fitting = [x for x in tensors.values() if x.dim() and x.shape[1:].numel() == classes]
    # A recurrent language model returns its state after its logits, which may have spare outputs.
    candidates = named or fitting or list(tensors.values())[: 1 if has_positions else None]
    # Among outputs of one shape, the first is the main one and the rest are auxiliary.
    if not candidates or any(x.shape != candidates[0].shape for x in candidates):
        shapes = ", ".join(str(tuple(x.shape)) for x in tensors.values()) or "no tensor"
        raise Unsupported(
            f"can't tell the logits in the network's {type(output).__name__} ({shapes}); "
            "return them alone, or in a dictionary under `logits`"
        )
    main = candidates[0]
    others = [x for x in tensors.values() if x is not main and x.shape == main.shape]
    if auxiliary and network.training and others:
        return tuple(map(_flat, (main, *others)))
    return _flat(main)


def _flat(logits: Tensor) -> Tensor:
    """Without the axes of length 1 that a last position or a pooled map leaves."""
    is_vector = logits.dim() > 2 and logits.shape[1:].numel() == max(logits.shape[1:])
    return logits.flatten(1) if is_vector else logits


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
        self.build, self.data = build, data
        self.counts: list[int] = []

    def __call__(self, **changes: Any) -> nn.Module:
        network = self.build(**changes)
        if not getattr(network, "plain_layers", False):
            network.register_forward_hook(partial(_note_first, self.counts, self.data))
        return network

    @property
    def mismatch(self) -> int | None:
        """The outputs for one input, if a network has run and they are not the data's."""
        return next((count for count in self.counts if count != self.data.classes), None)


def _note_first(
    counts: list[int], data: Data, network: nn.Module, inputs: Any, output: Any
) -> None:
    """A later pass may be without the head."""
    if counts or not isinstance(output, Tensor):
        return
    if data.kind != "positions":
        counts.append(output.shape[1:].numel())
    elif (axis := data.class_axis(output)) is not None:
        count = output.shape[axis]  # A text may well lack the last tokens of its vocabulary.
        counts.append(min(count, data.classes) if data.vocabulary else count)


OTHER_PRECISIONS = {torch.float16, torch.bfloat16, torch.float64}


def place(network: nn.Module, data: Data, auxiliary: bool = False) -> nn.Module:
    """The network as every proxy expects it for this data."""

    def example() -> Tensor:
        return torch.cat([data.train.images(slice(1))] * 2).contiguous()

    correct_pooling(data.device)
    network = standardised(network.to(data.device), example, data, auxiliary)
    if not getattr(network, "plain_layers", False):
        network.register_forward_pre_hook(_as_contiguous)
    lay_out(network, data.device)
    return network


def _as_contiguous(network: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The data is in channels-last memory, where `view` fails and `reshape` gives a copy."""
    return tuple(x.contiguous() if isinstance(x, Tensor) else x for x in inputs)


def standardised(
    network: nn.Module, example: Callable[[], Tensor], data: Data, auxiliary: bool = False
) -> nn.Module:
    """The network in float32, with any lazy layers made, returning its logits and nothing else.

    With `auxiliary`, it returns any auxiliary logits too in training mode.
    """
    network = unwrapped(network)
    is_plain = getattr(network, "plain_layers", False)
    if not is_plain:
        for parent in list(network.modules()):
            for name, child in parent._modules.items():
                if child is not None and (inner := unwrapped(child)) is not child:
                    parent._modules[name] = inner
        network = returning_logits(network, data, auxiliary)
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
    if not is_plain:
        data.adapt(network)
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


def unshared(space: Space[Any], network: nn.Module) -> nn.Module:
    """What a space has built, without any layer that the user keeps."""
    return network if isinstance(space, Models) else copy_of(network)


@torch.no_grad()
def redrawn(network: nn.Module) -> nn.Module:
    """The network with fresh weights, from each layer's own `reset_parameters` where it has one.

    A tensor of one value, such as a zeroed head, has learnt nothing and stays.
    """
    network.cpu()  # whose generator is the seeded one
    constants = []
    for each in network.parameters():
        if nn.parameter.is_lazy(each) or not each.is_floating_point() or each.numel() < 2:
            continue
        low, high = map(float, each.aminmax())
        if low == high:
            constants.append((each, low))
        elif each.dim() > 1:
            each.normal_(0, each[0].numel() ** -0.5)
        else:
            each.fill_(round((low + high) / 2))  # a scale starts at 1, and a bias at 0
    network.apply(_reset)
    for part in (*network.modules(), *network.parameters()):
        vars(part).pop("_is_hf_initialized", None)
    for layer in network.modules():
        if hasattr(layer, "config") and hasattr(layer, "initialize_weights"):
            # Hugging Face's. With torch's embeddings, a language model would hardly learn.
            cast(Any, layer).initialize_weights()
    for each, value in constants:
        each.fill_(value)
    return network


def _reset(layer: nn.Module) -> None:
    if reset := getattr(layer, "reset_parameters", getattr(layer, "_reset_parameters", None)):
        with suppress(TypeError):  # it takes arguments
            reset()
    for name, buffer in layer.named_buffers(recurse=False):
        if name in STATISTICS and not nn.parameter.is_lazy(buffer):
            buffer.fill_(STATISTICS[name])
        elif name in SINGULAR_VECTORS:
            buffer.normal_().div_(buffer.norm())


def builder(
    space: Space[Any],
    architecture: str,
    proxy: Proxy,
    data: Data,
    may_copy: Callable[[], bool] = lambda: False,
    redraws: bool = False,
) -> Builder:
    """Builds the architecture at the proxy's size, or else at the space's full size.

    `may_copy` tells whether a copy of a layer is what torch's constructor would give.
    With `redraws`, the weights that the space gives are replaced with fresh ones.
    """
    reads_no_weight = proxy.counts_size and is_built_in(type(proxy))
    copies: LayerCopies = "zeros" if reads_no_weight else "drawn"
    genome = space.parse(architecture)
    layers, channels = proxy.scored_size(space.layers, space.channels)
    blueprint = data.blueprint(layers, channels)

    def build(as_built: bool = False, **changes: Any) -> nn.Module:
        # A user's space may read or redraw the weights, and a copy's are in another memory order.
        is_unchanged = is_built_in(type(space)) and may_copy()
        with holding(layer_copies, copies if is_unchanged else "never"), parameter_limit():
            network = space.build(genome, replace(blueprint, **changes))
        if redraws:
            network = redrawn(unshared(space, network))
        if is_unchanged and data.device.type == "cpu" and getattr(network, "plain_layers", False):
            lay_out(network, data.device)  # the rest of `place` would find nothing to do
            return network
        if as_built:  # a Trainer needs the loss that is in its output
            return network.to(data.device)
        return place(network, data, changes.get("auxiliary", False))

    return build

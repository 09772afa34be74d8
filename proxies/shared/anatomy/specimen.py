"""A network as proxies use it: its weights, and passes that can be looked into."""

from collections.abc import Collection, Hashable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from harness.contracts import Data, Unsupported
from proxies.shared.anatomy.description import Description, Kind, Look, Operation
from proxies.shared.anatomy.modes import BatchStatistics, eager
from proxies.shared.anatomy.plain import (
    Faster,
    PlainTracer,
    as_written,
    count_plain_macs,
    is_plain,
    listed_layers,
)
from proxies.shared.anatomy.products import count_in_kernels, is_matrix
from proxies.shared.anatomy.tracer import Tracer
from proxies.shared.anatomy.weights import (
    WHOLE,
    distinct,
    layer_rows,
    packed_layers,
    weights_of,
    with_all_experts,
)
from proxies.shortcuts import is_built_in


def describe(
    network: nn.Module, inputs: Tensor, stand_ins: list[Tensor] | None = None
) -> Description:
    """What the network runs in evaluation mode. Axes can be followed from two inputs up."""
    modes = {module: module.training for module in network.modules()}
    tracer = Tracer([] if stand_ins is None else stand_ins)
    try:
        for module in modes:
            vars(module)["training"] = False
        # A result that has a gradient but no known origin gives compiled code away.
        with torch.set_grad_enabled(not is_plain(network)):
            tracer.run(network, inputs)
    finally:
        for module, training in modes.items():
            vars(module)["training"] = training
    if any(isinstance(module, torch.jit.ScriptModule) for module in modes):
        tracer.description.hidden = "it is TorchScript; pass the module that it was made from"
    return tracer.description


def count_macs(network: nn.Module, image: Tensor) -> int:
    """Multiply-adds of convolutions and matrix products for a batch of one input."""
    if is_plain(network):
        return count_plain_macs(network, image)
    try:
        description = describe(network, image)
    except ValueError:
        description = describe(network, torch.cat([image, image]))  # for batch statistics
    if description.uncounted:
        raise Unsupported(f"can't count the multiply-adds of {description.uncounted}")
    if not description.hidden:
        return description.macs
    if not any(isinstance(module, torch.jit.ScriptModule) for module in network.modules()):
        _require_sight(description)
    with torch.enable_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
        return count_in_kernels(partial(network.eval(), image))


def _require_sight(description: Description) -> None:
    if description.hidden:
        raise Unsupported(f"can't see all of the network: {description.hidden}")


def _require_all_branches(description: Description, network: nn.Module) -> None:
    for name, parameter in network.named_parameters() if description.may_branch else ():
        if is_matrix(parameter) and id(parameter) not in description.touched:
            raise Unsupported(f"can't see all of the network: some inputs don't reach {name}")


class Specimen:
    """A network with an example of its inputs. It declines one that it can't see all of."""

    def __init__(self, network: nn.Module, example: Tensor) -> None:
        self.network = network
        self.example = example[torch.arange(2) % len(example)]
        self.is_plain = is_plain(network)
        self.is_built_in = self.is_plain or is_built_in(network)
        self.stand_ins: list[Tensor] = []
        self.batch_statistics = False
        """Whether passes use the batch's statistics, even in a BatchNorm that is a function."""
        self.skips_head = False
        """Whether traces end before the head, whose outputs may be very many, if there is one."""
        self.faster: Faster = as_written
        """Applied to a plain network for a trace, once its hooks are in place."""
        if not self.is_plain:
            _require_sight(self.description)
            _require_all_branches(self.description, network)

    @cached_property
    def description(self) -> Description:
        """Of a pass over the example."""
        return describe(self.network, self.example, self.stand_ins)

    @cached_property
    def layers(self) -> list[Operation]:
        """The weighted layers and the norms, in running order."""
        if self.is_plain:
            return listed_layers(self.network)
        kinds = (Kind.WEIGHTED, Kind.NORM)
        layers = [each for each in self.description.whole() if each.kind in kinds]
        return list(map(with_all_experts, layers)) if self.description.may_branch else layers

    @cached_property
    def only_head(self) -> Operation | None:
        """The one linear map that gives the logits, if no earlier one shares its weights."""
        heads = self.description.heads()
        if len(heads) != 1 or heads[0].is_embedding or len(heads[0].weights) != 1:
            return None
        maps = (each for each in self.layers if not each.is_embedding)
        uses = sum(w.tensor is heads[0].weights[0].tensor for each in maps for w in each.weights)
        return heads[0] if uses == 1 else None

    def weights(self) -> list[Tensor]:
        """Each weight that is in use, once: no biases and no norms."""
        if not (tensors := weights_of(self.layers)):
            raise Unsupported("the network has no convolution or linear layer")
        return tensors

    def runs(self, layer: Operation) -> Sequence[slice]:
        """The channels of each layer in it. There are several where Q, K and V are packed."""
        if not (layer.weights and self._packed):
            return WHOLE
        return self._packed.get(layer.weights[0].identity, WHOLE)

    @cached_property
    def _packed(self) -> dict[Hashable, list[slice]]:
        return {} if self.is_plain else packed_layers(self.description)

    def by_layer(self, values: Sequence[Tensor]) -> Sequence[Tensor]:
        """From a tensor that is shaped like each of `weights`, the values of each layer."""
        if self.is_plain:
            return values
        given = dict(zip(map(id, self.weights()), values, strict=True))
        rows = layer_rows(self.layers, self.runs)
        return [distinct(weight.matching(given[id(weight.tensor)])[run]) for weight, run in rows]

    def logits(self, inputs: Tensor, faster: Faster = as_written) -> Tensor:
        """The outputs before any softmax. `faster` is applied only to a built-in network."""
        if not self.is_plain and (self.stand_ins or self.description.ends_in_softmax):
            return self.trace(inputs)[0]
        with nullcontext() if self.is_built_in else eager(), self._mode():
            network = faster(self.network, inputs) if self.is_built_in else self.network
            logits: Tensor = network(inputs if self.is_plain else inputs.clone())
        return logits

    def rows_per_pass(self, data: Data) -> int | None:
        """What `data.examine` says. Batch statistics would let each position see the others."""
        with nullcontext() if self.is_built_in else eager():
            return data.examine(self.network)

    def trace(
        self, inputs: Tensor, look: Look | None = None, kinds: Collection[Kind] = tuple(Kind)
    ) -> tuple[Tensor, Description]:
        """The logits and the description of a pass. `look` is shown at least these `kinds`."""
        tracer = self.tracer(look, kinds)
        return self.run(tracer, inputs), tracer.description

    def tracer(self, look: Look | None, kinds: Collection[Kind]) -> Tracer | PlainTracer:
        """For one call of `run`."""
        if self.is_plain:
            return PlainTracer({*kinds} - {Kind.OTHER}, look, self.faster)
        head = self.only_head if self.skips_head else None
        return Tracer(self.stand_ins, look, head.weights[0].tensor if head else None)

    def run(self, tracer: Tracer | PlainTracer, inputs: Tensor) -> Tensor:
        """The logits of a pass under this tracer."""
        with self._mode():
            return tracer.run(self.network, inputs)

    def outputs_of(
        self, operations: Sequence[Operation], inputs: Tensor, look: Look | None = None
    ) -> tuple[Tensor, dict[Operation, Tensor]]:
        """The logits for other inputs, and what some of the description's operations then give."""
        names = {operation.index: operation.name for operation in operations}
        found: dict[Operation, Tensor] = {}
        needs_gradients = torch.is_grad_enabled()

        def keep(operation: Operation, before: Tensor, after: Tensor) -> Tensor | None:
            changed = look(operation, before, after) if look else None
            if names.get(operation.index) != operation.name:
                return changed
            found[operation] = after if changed is None else changed
            if needs_gradients and not torch.is_grad_enabled():
                return changed  # An autograd Function joins only its own result to the graph.
            return found[operation].clone()  # The network may go on to change it.

        logits, description = self.trace(inputs, keep)
        if len(found) < len(names) or not self._runs_alike(description, max(names, default=0)):
            raise Unsupported("the operations that the network runs depend on its input")
        return logits, found

    def _runs_alike(self, other: Description, last: int) -> bool:
        """Up to this operation. Later ones may differ, as they do in a batch without padding."""
        ours, theirs = (each.operations[: last + 1] for each in (self.description, other))
        is_as_long = len(other.operations) == len(self.description.operations)
        return is_as_long or [each.name for each in ours] == [each.name for each in theirs]

    def is_entry(self, operation: Operation) -> bool:
        """Whether it gives the input as numbers, which for token ids an embedding does."""
        if self.example.is_floating_point():
            return operation.kind is Kind.INPUT
        return operation.is_embedding and not operation.parts

    def entries(self) -> list[Operation]:
        """The operations for which `is_entry` holds."""
        if entries := list(filter(self.is_entry, self.description.operations)):
            return entries
        raise Unsupported("needs inputs that are floats, or token ids that an embedding looks up")

    def _mode(self) -> BatchStatistics | nullcontext[None]:
        if self.is_plain:
            return nullcontext()
        if torch.is_grad_enabled() and self.description.stops_gradients:
            raise Unsupported("needs gradients, and the network runs some layers without them")
        return BatchStatistics() if self.batch_statistics else nullcontext()

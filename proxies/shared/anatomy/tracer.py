"""Describing a forward pass while it runs."""

import weakref
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cache
from types import FunctionType
from typing import Any, cast

import torch
from torch import Tensor, nn

from harness.contracts import Unsupported
from proxies.shared.anatomy import calls, formulas, products
from proxies.shared.anatomy.calls import Call, CallMode, tensors_in
from proxies.shared.anatomy.description import (
    Description,
    Kind,
    Layout,
    Look,
    Operation,
    Weight,
    follow,
)
from proxies.shared.anatomy.modes import eager


class _Constant(Enum):
    """A tensor that doesn't depend on the input."""

    FIXED = auto()
    LEARNT = auto()
    """A parameter, or something computed from parameters."""
    OUTPUT = auto()
    """What a layer makes of a constant, such as a bias for each pair of positions."""


_KINDS = {
    **dict.fromkeys(products.PRODUCTS, Kind.PRODUCT),
    **dict.fromkeys(calls.NORMS, Kind.NORM),
    **dict.fromkeys(calls.RECTIFIERS | calls.CURVES, Kind.ACTIVATION),
    **dict.fromkeys(calls.SOFTMAXES, Kind.SOFTMAX),
    **dict.fromkeys(calls.REDUCTIONS, Kind.REDUCTION),
    **dict.fromkeys(calls.MOVES, Kind.MOVE),
    calls.ATTENTION: Kind.ATTENTION,
}
_WITHOUT_WEIGHTS = (_KINDS.keys() | calls.ELEMENTWISE | calls.JOINS) - products.PRODUCTS
_AFTER_SOFTMAX = calls.CASTS | {"log", "exp", "add", "clamp", "clamp_min", "clip"}
"""They go between probabilities and their logarithms, or keep those finite."""


@cache
def _attention() -> Callable[..., Any]:
    """Torch's own function, which runs its steps in sight if it believes that no one looks."""
    sealed: Any = nn.functional.multi_head_attention_forward
    names = sealed.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(sealed.__code__, names, argdefs=sealed.__defaults__)


def _glu(input: Tensor, dim: int = -1) -> Tensor:
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


class _ReachedHead(BaseException):
    """Ends a pass, even through a network that catches errors. It holds what the head reads."""


class Tracer(CallMode):
    """Describes one forward pass.

    A weight that the network computes, as pruning does, is replaced by one of `stand_ins`, which
    the first pass fills. A proxy can then redraw it and differentiate by it, like any parameter.
    With a `head`, the pass ends before the layer that multiplies by that weight.
    """

    def __init__(
        self, stand_ins: list[Tensor], look: Look | None = None, head: Tensor | None = None
    ) -> None:
        super().__init__()
        self._head = head
        self.description, self._look = Description(), look
        self._stand_ins = stand_ins
        self._origins: dict[int, tuple[weakref.ref[Tensor], Operation | _Constant]] = {}
        # Only the values that an unfinished formula might need are kept.
        self._recent: dict[Operation, Tensor] = {}
        self._inputs = 0

    def run(self, network: Callable[[Tensor], Any], inputs: Tensor) -> Tensor:
        """The network's logits, without a final softmax, or else what the `head` reads."""
        self._inputs, inputs = len(inputs), inputs.clone()
        is_signal = inputs.is_floating_point()
        layout = Layout(0, 1 if is_signal and inputs.dim() > 1 else None)
        first = Operation(0, "input", Kind.INPUT, (), inputs.shape, layout, len(inputs), is_signal)
        inputs = self._publish(first, inputs)
        try:
            with eager(), self:
                output = network(inputs)
        except _ReachedHead as reached:
            self.description.output, features = reached.args
            return cast(Tensor, features)
        if not isinstance(output, Tensor):
            raise Unsupported(f"the network returns a {type(output).__name__}, and not a tensor")
        return self._logits(output)

    def operation_of(self, tensor: Tensor) -> Operation | None:
        """The operation that made a tensor from the input, if one did."""
        origin = self._origin(tensor)
        return origin if isinstance(origin, Operation) else None

    def handle(self, call: Call) -> Any:
        name, _, args, kwargs = call
        if name in ("dim", "size"):
            return call.run()
        if name.startswith("dropout") and args:  # the function is on unless it is told otherwise
            return args[0]
        if name in ("multi_head_attention_forward", "glu"):
            with self:
                return (_glu if name == "glu" else _attention())(*args, **kwargs)
        if name == "logit" and (logits := self._before_sigmoid(args[0])) is not None:
            return logits
        if name in ("max", "min") and len(tensors_in(args)) == 2:
            call = call._replace(name=f"{name}imum")
        elif name in calls.GROUPED:
            call = products.by_expert(call)
        elif name == "getitem" and self._chooses_expert(*args):
            self.description.may_branch = True
            call = call._replace(args=(args[0], int(args[1])))
        return self._trace(call)

    def _before_sigmoid(self, probabilities: Tensor) -> Tensor | None:
        """Exactly, since a saturated sigmoid can't be undone from its values."""
        last = self.operation_of(probabilities)
        while last and last.name in (*calls.RESHAPES, "squeeze", "unsqueeze"):
            last = last.start
        if not (last and last.name == "sigmoid" and last.start in self._recent):
            return None
        with self:
            return self._recent[last.start].reshape(probabilities.shape)

    def _chooses_expert(self, stack: Tensor, index: object) -> bool:
        """Whether one number takes a matrix from a stack of weights, which is no embedding."""
        is_number = isinstance(index, Tensor) and index.dim() == 0 and index.dtype != torch.bool
        return is_number and stack.dim() > 2 and self._origin(stack) is _Constant.LEARNT

    def _trace(self, call: Call) -> Any:
        tensors = [] if call.name in calls.BLANKS else call.tensors()
        if call.name.endswith("_as") or call.name == "to":
            tensors = tensors[:1]  # the other one only gives a shape or a type
        origins = [self._origin(tensor) for tensor in tensors]
        pairs = list(zip(tensors, origins, strict=True))
        live = [(origin, x) for x, origin in pairs if isinstance(origin, Operation)]
        learnt = [x for x, origin in pairs if origin is _Constant.LEARNT]
        self.description.touched.update(map(id, learnt))
        call, weights, learnt = self._with_weights(call, live, learnt)
        if live and call.name != "embedding" and any(_owner(x) is self._head for x in weights):
            raise _ReachedHead(*live[0])
        in_place = call.in_place
        for source, tensor in live:
            overwritten = in_place and tensor is tensors[0] and call.name in calls.ELEMENTWISE
            self._remember(source, tensor.clone() if overwritten else tensor)
        # Before the call, since writing into a blank tensor gives it a gradient too.
        reads_unseen = any(origin is _Constant.FIXED and x.requires_grad for x, origin in pairs)
        result = call.run()
        outputs = tensors[:1] if call.name == "setitem" else tensors_in([result])
        if call.name in ("numpy", "array") and live and live[0][0].is_signal:
            self.description.hidden = "it computes with NumPy"
        if not outputs:
            self.description.may_branch |= bool(live) and call.name in calls.READS
            return result
        if reads_unseen:
            self.description.hidden = f"{call.name} reads the result of compiled code"
        if not live and not weights:
            self._note_constants(outputs, origins, learnt)
            return result
        if not in_place and not weights and result is live[0][1]:  # such as a needless cast
            return result
        for order, output in enumerate(outputs):
            operation = self._describe(call, live, weights, learnt, output, order)
            if (replacement := self._publish(operation, output)) is not output:
                result = calls.replaced(result, output, replacement)
        if in_place and live and outputs[0]._base is not None:
            self._note_write(operation, outputs[0]._base)
        return result

    def _origin(self, tensor: Tensor) -> Operation | _Constant:
        reference, origin = self._origins.get(id(tensor), (None, _Constant.FIXED))
        if reference is not None and reference() is tensor:  # ids are used again
            return origin
        is_learnt = isinstance(tensor, nn.Parameter) or (tensor.is_leaf and tensor.requires_grad)
        return _Constant.LEARNT if is_learnt else _Constant.FIXED

    def _note(self, tensor: Tensor, origin: Operation | _Constant) -> None:
        self._origins[id(tensor)] = weakref.ref(tensor), origin

    def _note_constants(
        self, outputs: list[Tensor], origins: list[Any], learnt: list[Tensor]
    ) -> None:
        kinds = (kind for kind in (_Constant.OUTPUT, _Constant.LEARNT) if kind in origins)
        origin = next(kinds, _Constant.FIXED)
        parameters = {id(p): p for each in learnt for p in self.description.parameters_of(each)}
        for output in outputs:
            self._note(output, origin)
            if origin is _Constant.LEARNT:
                self.description.made_from[output] = list(parameters.values())

    def _note_write(self, operation: Operation, whole: Tensor) -> None:
        """Writing to a view also changes the tensor that it is a view of."""
        if id(whole) in self._origins:
            earlier, operations = self.operation_of(whole), self.description.operations
            sources = [operation] if earlier is None else [earlier, operation]
            layout = earlier.layout if earlier else Layout(None, None)
            facts = sources, whole.shape, layout, self._inputs
            operations.append(Operation(len(operations), "setitem", Kind.OTHER, *facts))
            self._note(whole, operations[-1])

    def _remember(self, operation: Operation, tensor: Tensor) -> None:
        self._recent.pop(operation, None)
        self._recent[operation] = tensor

    def _with_weights(
        self, call: Call, live: list[tuple[Operation, Tensor]], learnt: list[Tensor]
    ) -> tuple[Call, list[Tensor], list[Tensor]]:
        """The call with any stand-ins, its weights, and its other learnt operands."""
        if not learnt:
            return call, [], learnt
        if live and call.name in calls.LOOKUPS and not live[0][1].is_floating_point():
            call, found = call._replace(name="embedding"), learnt[:1]
        elif call.name in _WITHOUT_WEIGHTS:
            return call, [], learnt
        elif not live and call.name != "linear" and call.name not in calls.CONVOLUTIONS:
            return call, [], learnt  # it computes a weight
        elif call.name in products.PRODUCTS:
            found = [x for x in products.factors(call) if any(x is each for each in learnt)]
        elif found := [each for each in learnt if products.is_matrix(each)]:
            self.description.sealed = self.description.uncounted = call.name
        others = [x for x in learnt if not any(x is each for each in found)]
        weights = [self._stand_in(each) for each in found]
        for old, new in zip(found, weights, strict=True):
            call = call if new is old else call.replacing(old, new)
        return call, weights, others

    def _stand_in(self, weight: Tensor) -> Tensor:
        if isinstance(_owner(weight), nn.Parameter):
            return weight
        computed = self.description.computed
        order = next((n for n, seen in enumerate(computed) if seen is weight), None)
        if order is None:
            order = len(computed)
            computed.append(weight)
        if order == len(self._stand_ins):
            self._stand_ins.append(nn.Parameter(weight.detach().clone()))
        if self._stand_ins[order].shape != weight.shape:
            raise Unsupported("the network computes weights whose shape depends on the batch")
        return self._stand_ins[order]

    def _describe(
        self,
        call: Call,
        live: list[tuple[Operation, Tensor]],
        weights: list[Tensor],
        learnt: list[Tensor],
        output: Tensor,
        order: int,
    ) -> Operation:
        name, sources = call.name, [source for source, _ in live]
        kind = Kind.WEIGHTED if weights else _KINDS.get(name)
        kind = kind or (Kind.POOL if "pool" in name else Kind.OTHER)
        layout = Layout(None, None)
        if live and name != products.BY_EXPERT:  # whose rows are sorted by expert
            main, before = min(live, key=_precedence) if name in calls.ELEMENTWISE else live[0]
            layout = follow(main.layout, call, before, output, self._inputs)
        is_signal = bool(live and weights) or any(source.is_signal for source in sources)
        is_signal &= output.is_floating_point() or output.is_complex()
        facts = output.shape, layout, self._inputs, is_signal
        operation = Operation(len(self.description.operations), name, kind, sources, *facts)
        operation.start = sources[0] if sources else None
        operation.is_zero = name == "zeros_like" or (name == "mul" and self._has_zero_factor(call))
        if order == 0 and (name in products.PRODUCTS or kind is Kind.ATTENTION):
            operation.macs = products.macs(call, output) // (self._inputs if live else 1)
        if name in calls.CONVOLUTIONS or kind is Kind.POOL:
            operation.settings = products.window(call)
        if name in calls.RECURRENT:
            self.description.sealed = name
        if kind is Kind.MOVE or name in calls.ELEMENTWISE:
            operation.repeat = call.repeater(order)
        if weights:
            self._add_weights(operation, call, weights, output)
            operation.biases = learnt
            self.description.stops_gradients |= bool(live) and not torch.is_grad_enabled()
        elif kind is Kind.NORM and learnt:
            has_scale = call.kwargs.get("weight", learnt[0]) is not None
            operation.scale = operation.gain = learnt[0] if has_scale else None
            operation.biases = learnt[1:] if has_scale else learnt
        elif operation.is_signal:
            operation.gain = _gain(call, learnt)
            formulas.recognise(operation, learnt)
            if formulas.broadcasts_weights(operation):
                self.description.hidden = "it applies a layer's weights by broadcasting"
        return operation

    def _has_zero_factor(self, call: Call) -> bool:
        """A learnt gain that starts at zero doesn't count, since training changes it."""
        return any(
            self._origin(factor) is _Constant.FIXED and not factor.any()
            if isinstance(factor, Tensor)
            else factor == 0
            for factor in (call.argument(0, "input"), call.argument(1, "other"))
        )

    @staticmethod
    def _add_weights(
        operation: Operation, call: Call, weights: list[Tensor], output: Tensor
    ) -> None:
        if call.name == products.BY_EXPERT:
            weights = list(weights[0].unbind())
        readings = [products.reading(call, weight, output) for weight in weights]
        operation.weights = [
            Weight(_owner(weight), reading.matrix, reading.fan_in)
            for weight, reading in zip(weights, readings, strict=True)
        ]
        operation.layout = operation.layout._replace(channels=readings[0].channel_axis)

    def _publish(self, operation: Operation, output: Tensor) -> Tensor:
        """Add the operation to the description, show it, and return the output to go on with."""
        self.description.operations.append(operation)
        if operation.kind is not Kind.INPUT and not operation.sources:
            self._note(output, _Constant.OUTPUT)
            return output
        before = output if operation.start is None else self._recent.get(operation.start, output)
        if self._look and (replacement := self._look(operation, before, output)) is not None:
            output = replacement
        if operation.kind is Kind.WEIGHTED and operation.start:
            self._recent = {operation.start: before}
        elif len(self._recent) > formulas.LONGEST:
            del self._recent[next(iter(self._recent))]
        self._note(output, operation)
        return output

    def _logits(self, output: Tensor) -> Tensor:
        last = self.description.output = self.operation_of(output)
        if last is None:
            if self._origin(output) is _Constant.FIXED:
                self.description.hidden = "its output is not the result of torch's operations"
            return output
        while last.sources and (
            last.kind is Kind.MOVE or (last.name in _AFTER_SOFTMAX and last.repeat)
        ):
            last = last.sources[0]
        if last.kind is Kind.SOFTMAX and last.start in self._recent:
            logits = self._recent[last.start]
            if logits.numel() == output.numel():
                self.description.output, self.description.ends_in_softmax = last.start, True
                return torch.reshape(logits, output.shape)
        return output


def _gain(call: Call, learnt: Sequence[Tensor]) -> Tensor | None:
    """The learnt operand that multiplies a signal, if there is one."""
    first = {"mul": 0, "addcmul": 1, "lerp": 2}.get(call.name)
    factors = () if first is None else call.tensors()[first:]
    return next((x for x in factors if any(x is each for each in learnt)), None)


def _owner(weight: Tensor) -> Tensor:
    """The parameter that a weight is, or is a view of."""
    return weight if isinstance(weight, nn.Parameter) or weight._base is None else weight._base


def _precedence(operand: tuple[Operation, Tensor]) -> tuple[bool, int, int]:
    """A sum takes the layout of its largest and oldest term, which is the residual stream."""
    operation, tensor = operand
    return operation.layout.batch is None, -tensor.numel(), operation.index

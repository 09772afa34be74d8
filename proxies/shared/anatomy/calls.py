"""A call of a torch function, and the families that those functions fall into, by name."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


CONVOLUTIONS = _names(
    "conv1d conv2d conv3d convolution conv_transpose1d conv_transpose2d conv_transpose3d"
)
MATRIX_PRODUCTS = _names("matmul linalg_matmul mm bmm mv dot addmm baddbmm addmv")
OTHER_PRODUCTS = _names(
    "einsum tensordot inner bilinear addbmm linalg_multi_dot chain_matmul rmatmul conv_tbc"
)
RECURRENT = _names("lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell")
LOOKUPS = _names("embedding embedding_bag getitem index_select")
GROUPED = _names("grouped_mm grouped_mm_fallback")
"""A matrix product for each run of rows, as in a mixture of experts."""
ATTENTION = "scaled_dot_product_attention"

NORMS = _names(
    "batch_norm layer_norm group_norm instance_norm rms_norm local_response_norm normalize"
)
SOFTMAXES = _names("softmax log_softmax special_softmax special_log_softmax")

RECTIFIERS = _names(
    "relu relu6 leaky_relu prelu rrelu threshold hardtanh clamp clamp_min clip maximum fmax "
    "gelu silu mish hardswish elu selu celu softplus"
)
CURVES = _names(
    "tanh sigmoid special_expit hardsigmoid log_sigmoid softsign tanhshrink softshrink "
    "hardshrink sin cos"
)
"""The activations that are not shaped like a ReLU."""
INVERSES = _names("rsqrt reciprocal rdiv rtruediv pow")
SQUASHES = _names("erf special_erf atan arctan")
"""Bounded, like most of `CURVES`, but mostly parts of a longer formula."""
BENDS = INVERSES | _names(
    "abs sign sqrt square exp expm1 log log1p erf erfc special_erf special_ndtr "
    "gt ge lt le minimum clamp_max"
)
"""Not linear, and only an activation as a part of a longer formula."""
CASTS = _names("to type type_as float double half bfloat16")
ARITHMETIC = CASTS | _names("add sub rsub mul div neg addcmul where masked_fill clone zeros_like")
ELEMENTWISE = RECTIFIERS | CURVES | BENDS | ARITHMETIC

SPREADS = _names("var std var_mean std_mean norm linalg_norm linalg_vector_norm")
REDUCTIONS = SPREADS | _names("mean sum amax amin max min logsumexp")
RESHAPES = _names("view view_as reshape reshape_as flatten unflatten contiguous")
MOVES = RESHAPES | _names(
    "permute transpose swapaxes swapdims movedim moveaxis t get getitem select narrow squeeze "
    "unsqueeze expand expand_as split chunk unbind detach pad unfold"
)
JOINS = _names("cat stack setitem copy repeat gather scatter scatter_add index_add index_put lerp")
BLANKS = _names(
    "ones_like full_like empty_like rand_like randn_like "
    "new_zeros new_ones new_full new_empty new_tensor"
)
"""They read only their argument's shape and type. `zeros_like` stays joined, like `0 * x`."""
READS = _names("bool int item tolist index")
"""They hand a value to Python, which may then choose what to run."""

_SPELLINGS = {
    **dict.fromkeys(("radd", "iadd"), "add"),
    **dict.fromkeys(("isub", "subtract"), "sub"),
    **dict.fromkeys(("rmul", "imul", "multiply"), "mul"),
    **dict.fromkeys(("truediv", "itruediv", "idiv", "divide", "true_divide"), "div"),
    **dict.fromkeys(("concat", "concatenate"), "cat"),
}


@cache
def plain_name(name: str) -> str:
    """One name for a function, its method, its operator and its in-place form."""
    name = name.partition(".")[0].strip("_")
    return _SPELLINGS.get(name, name)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """The tensors among the values, and in any lists among them."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(value)
    return found


def replaced(value: Any, old: Tensor, new: Tensor) -> Any:
    """The value with another tensor in one's place, also inside lists and tuples."""
    if type(value) in (list, tuple):
        return type(value)(replaced(each, old, new) for each in value)
    return new if value is old else value


class Call(NamedTuple):
    """A torch function with its arguments."""

    name: str
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def run(self) -> Any:
        """Make the call."""
        return self.function(*self.args, **self.kwargs)

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        """An argument, however it was passed."""
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(keyword, default)

    def tensors(self) -> list[Tensor]:
        """The arguments that are tensors."""
        return tensors_in((*self.args, *self.kwargs.values()))

    def replacing(self, old: Tensor, new: Tensor) -> "Call":
        """The call with another tensor in one's place."""
        kwargs = {keyword: replaced(value, old, new) for keyword, value in self.kwargs.items()}
        return self._replace(args=replaced(tuple(self.args), old, new), kwargs=kwargs)

    def repeater(self, output: int) -> Callable[[Tensor], Tensor] | None:
        """The call as a function of its first argument, if that is its only tensor."""
        function, rest, kwargs = self.function, self.args[1:], self.kwargs
        if tensors_in((*rest, *kwargs.values())):
            return None
        return lambda x: tensors_in([function(x, *rest, **kwargs)])[output]

    @property
    def in_place(self) -> bool:
        """Whether it overwrites its first argument."""
        name = self.function.__name__
        if name.startswith("__"):
            return name in ("__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__")
        return name.endswith("_") or bool(self.kwargs.get("inplace"))

    def subscripts(self) -> tuple[list[str], str]:
        """An einsum's letter for each axis of its operands and its output."""
        equation = self.args[0].replace(" ", "")
        left, arrow, output = equation.partition("->")
        terms = left.split(",")
        spans = [x.dim() - len(term) + 3 for term, x in zip(terms, self.tensors(), strict=True)]
        width = max((n for n, term in zip(spans, terms, strict=True) if "." in term), default=0)
        dots = "0123456789"[:width]
        if not arrow:
            output = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
        terms = [
            term.replace("...", dots[width - n :]) for term, n in zip(terms, spans, strict=True)
        ]
        return terms, output.replace("...", dots)


class CallMode(TorchFunctionMode):
    """Inside a `with` block, each call of a torch function goes to `handle`."""

    @abstractmethod
    def handle(self, call: Call) -> Any:
        """The call's result. The calls that it makes itself don't come back here."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        return self.handle(Call(plain_name(func.__name__), func, args, kwargs or {}))

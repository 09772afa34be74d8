"""Replaying a training step on the CPU, since small networks spend most of it in Python.

The first step runs as usual, and each kernel and torch operation is noted with the memory that
it used. Later steps repeat those calls on the same memory, as a CUDA graph does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from harness.contracts import cpu_kernels
from proxies.fast.network import suits_kernels, widest_filter
from proxies.fast.steps import Call, recording
from proxies.shortcuts import has_static_graph, is_built_in

MAX_PIXELS, MAX_PARAMETERS = 128 * 12 * 12, 500_000
"""In a batch, and in the network. A replay keeps every map, so past these memory costs too much."""
WIDEST_TRAINED_FILTER = 288
"""Weights of one filter, past which a network of dense convolutions trains faster in torch."""

aten = torch.ops.aten
WRITING_TO_OUT: dict[Any, Any] = {aten.add.Tensor: torch.add, aten.cat.default: torch.cat}
"""Frequent operations that can fill their old output, which saves a copy."""


def suits_replay(network: nn.Module, pixels: int) -> bool:
    """Whether it is small, on the CPU, and a built-in one whose steps run the same operations."""
    parameters = list(network.parameters())
    return (
        is_built_in(network)
        and has_static_graph(network)
        and cpu_kernels.get()
        and pixels <= MAX_PIXELS
        and sum(each.numel() for each in parameters) <= MAX_PARAMETERS
        and all(each.is_cpu and each.dtype == torch.float32 for each in parameters)
        and all(each.requires_grad for each in parameters)
        and (suits_kernels(network) or widest_filter(network) <= WIDEST_TRAINED_FILTER)
    )


class _TorchRecorder(TorchDispatchMode):
    def __init__(self, calls: list[Call]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls = calls

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is aten._local_scalar_dense.default:
            raise RuntimeError("A network with static_graph must not read a tensor's value")
        if func in WRITING_TO_OUT:
            self.calls.append(partial(WRITING_TO_OUT[func], *args, **kwargs, out=result))
        elif func._schema.is_mutable:
            self.calls.append(partial(func, *args, **kwargs))
        elif not (func.is_view or func is aten.empty.memory_format):
            self.calls.append(partial(_refill, result, partial(func, *args, **kwargs)))
        return result


def _refill(old: Any, compute: Callable[[], Any]) -> None:
    new = compute()
    for target, source in [(old, new)] if isinstance(old, Tensor) else zip(old, new, strict=True):
        if target is not None:
            target.copy_(source)


class ReplayedStep:
    """Runs `losses(images, labels)`, an objective and a loss to report, on batches of one shape.

    The parameters become views of one tensor, `weights`, which gets the objective's gradient, so
    that an optimizer updates them at once.
    """

    def __init__(
        self, network: nn.Module, losses: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    ) -> None:
        self.parameters, self.losses = list(network.parameters()), losses
        self.weights = nn.Parameter(torch.cat([each.flatten() for each in self.parameters]))
        self.weights.grad = torch.zeros_like(self.weights)
        nn.utils.vector_to_parameters(self.weights.detach(), self.parameters)
        self.calls: list[Call] = []

    def __call__(self, images: Tensor, labels: Tensor) -> Tensor:
        if not self.calls:
            self.images, self.labels = images.clone(), labels.clone()
            with recording(self.calls), _TorchRecorder(self.calls):
                self.loss = self._step()
        else:
            self.images.copy_(images)
            self.labels.copy_(labels)
            with torch.no_grad():
                for call in self.calls:
                    call()
        return self.loss

    def _step(self) -> Tensor:
        objective, loss = self.losses(self.images, self.labels)
        gradients = torch.autograd.grad(objective, self.parameters, materialize_grads=True)
        torch.cat([gradient.flatten() for gradient in gradients], out=self.weights.grad)
        return loss.detach()

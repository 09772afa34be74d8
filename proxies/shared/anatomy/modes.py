"""What proxies change in how a network runs, whether it uses modules or functions."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils import checkpoint

from proxies.shared.anatomy.calls import RECURRENT, Call, CallMode

MOMENTUM = 0.1
"""Torch's default for running statistics."""


@contextmanager
def eager() -> Iterator[None]:
    """Run a network as its plain twin: no compiling, no activation checkpoints, no own autocast.

    Torch has a switch only for the first.
    """
    replacements = [
        (checkpoint, "_checkpoint_hook", nullcontext),
        (checkpoint.CheckpointFunction, "apply", lambda function, _, *inputs: function(*inputs)),
        (torch, "set_autocast_enabled", lambda *_: None),
    ]
    with ExitStack() as changes:
        if "torch._dynamo" in sys.modules:  # or nothing is compiled, and its import takes seconds
            changes.enter_context(torch.compiler.set_stance("force_eager"))
        for replacement in replacements:
            changes.enter_context(patch.object(*replacement))
        yield


@contextmanager
def hooked(modules: Iterable[nn.Module], hook: Callable[..., Any]) -> Iterator[None]:
    """Give the modules a forward hook for the length of a `with` block."""
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(hook))
        yield


class DefaultMomentum(CallMode):
    """Gives `MOMENTUM` to each norm that is called as a function."""

    def handle(self, call: Call) -> Any:
        if call.name not in ("batch_norm", "instance_norm"):
            return call.run()
        if len(call.args) > 6:
            return call._replace(args=(*call.args[:6], MOMENTUM, *call.args[7:])).run()
        return call._replace(kwargs={**call.kwargs, "momentum": MOMENTUM}).run()


class BatchStatistics(CallMode):
    """Makes every BatchNorm use the batch's statistics, and turns every dropout off.

    With a `momentum`, the running statistics move towards the batch's.
    """

    def __init__(self, momentum: float = 0) -> None:
        super().__init__()
        self.momentum = momentum

    def statistics(self, call: Call) -> tuple[Tensor | None, Tensor | None]:
        """The running mean and variance to move."""
        first = 3 if call.function is torch.batch_norm else 1
        return call.argument(first, "running_mean"), call.argument(first + 1, "running_var")

    def handle(self, call: Call) -> Any:
        if call.name.startswith("dropout"):
            return call.args[0]
        if call.name in RECURRENT:
            with torch.backends.cudnn.flags(enabled=False):  # it has no gradient in eval mode
                return call.run()
        if call.name != "batch_norm":
            return call.run()
        first = 1 if call.function is torch.batch_norm else 3
        x, eps = call.argument(0, "input"), call.argument(7, "eps", 1e-5)
        scale, bias = call.argument(first, "weight"), call.argument(first + 1, "bias")
        mean, variance = self.statistics(call) if self.momentum else (None, None)
        return nn.functional.batch_norm(x, mean, variance, scale, bias, True, self.momentum, eps)


class TwiceDifferentiable(CallMode):
    """Runs `hardsigmoid` as its formula, since torch's own has no second derivative."""

    def handle(self, call: Call) -> Any:
        if call.function is not nn.functional.hardsigmoid:
            return call.run()
        x = call.argument(0, "input")
        result = nn.functional.relu6(x + 3) / 6
        return x.copy_(result) if call.in_place else result

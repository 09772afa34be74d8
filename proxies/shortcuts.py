"""Which networks may take a shortcut: a built-in one on trust, and any other after a check."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Shortcut = Callable[[nn.Module], nn.Module]

CHECKED_INPUTS = 16
"""One vector of the CPU kernels."""
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 5e-2
"""Relative. Rounding flips a few ReLUs, which moves gradients far more than outputs."""


def is_built_in(network: nn.Module) -> bool:
    """Whether it declares `plain_layers`, and has only modules that the declaration can cover.

    Those are torch's, and those of the package that made the declaration.
    """
    declarer = next((cls for cls in type(network).__mro__ if "plain_layers" in vars(cls)), None)
    if declarer is None or not network.plain_layers:
        return False
    packages = "torch.nn.modules.", declarer.__module__.rpartition(".")[0] or declarer.__module__
    return all(kind.__module__.startswith(packages) for kind in set(map(type, network.modules())))


def has_static_graph(network: nn.Module) -> bool:
    """Whether it declares that every training step runs the same operations.

    A built-in network's declaration doesn't hold for a subclass, or once it has foreign modules.
    """
    is_altered = hasattr(network, "plain_layers") and not is_built_in(network)
    return bool(getattr(network, "static_graph", False)) and not is_altered


def host_generators() -> bytes:
    """The state of the global generators on the CPU. A replayed pass would freeze their draws."""
    numpys = np.random.get_state()  # noqa: NPY002
    return pickle.dumps((random.getstate(), numpys, torch.get_rng_state().numpy()))


@contextmanager
def undoing_draws(device: torch.device) -> Iterator[None]:
    """Leave the global generators as they were."""
    pythons, numpys = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)  # noqa: NPY002


def keeps_results(network: nn.Module, shortcut: Shortcut, example: Tensor) -> bool:
    """Whether a copy of the network computes under the shortcut what it does in plain torch.

    Every module's output is compared, since a branch that starts at zero hides its own. Where
    gradients are on, so is a training step.
    """
    inputs = example[torch.arange(CHECKED_INPUTS) % len(example)].contiguous()
    try:
        found = _observe(deepcopy(network), shortcut, inputs)
        expected = _observe(deepcopy(network), lambda plain: plain, inputs)
        return all(
            ours.shape == theirs.shape and (ours - theirs).norm() <= tolerance * theirs.norm()
            for (ours, tolerance), (theirs, _) in zip(found, expected, strict=True)
        )
    except Exception:  # the user's code can raise anything, and will again if the fault is its own
        return False


def _observe(network: nn.Module, shortcut: Shortcut, inputs: Tensor) -> list[tuple[Tensor, float]]:
    """Summaries of what the network computes, each with its tolerance."""
    seen = []

    def record(_: nn.Module, __: object, output: Any) -> None:
        for each in output if isinstance(output, tuple) else [output]:
            if isinstance(each, Tensor) and each.is_floating_point():
                seen.append((each.detach().abs().sum(0).double(), OUTPUT_TOLERANCE))

    for module in network.modules():
        module.register_forward_hook(record)
    model = shortcut(network)
    with undoing_draws(inputs.device):
        with torch.no_grad():
            model.eval()(inputs.clone())
        if torch.is_grad_enabled():
            outputs = model.train()(inputs.clone())
            logits = outputs[0] if isinstance(outputs, tuple) else outputs
            learnt = [each for each in model.parameters() if each.requires_grad]
            slopes = torch.autograd.grad(logits.sin().sum(), learnt, materialize_grads=True)
            seen.append((torch.cat([each.flatten() for each in slopes]), GRADIENT_TOLERANCE))
    return seen

"""Refusing a network that is too large, before its weights fill the memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from harness.contracts import InputError, Space, Unsupported
from harness.data.dataset import Dataset
from harness.evaluate.tasks import Task
from harness.plan.checks import check_inputs
from harness.plan.networks import blueprint_of

MAX_PARAMETERS = 500_000_000
SURELY_SMALL = 100_000
"""Layers times channels squared, under which loading torch for a trial build isn't worth it."""


class TooLarge(Unsupported):
    """The network is past `MAX_PARAMETERS`."""


def count_parameters(network: Any) -> int:
    """Without those that a lazy layer has yet to make."""
    from torch.nn.parameter import is_lazy

    return sum(each.numel() for each in network.parameters() if not is_lazy(each))


def check_parameters(count: int) -> None:
    """Raise `TooLarge` for a network with this many."""
    if count > MAX_PARAMETERS:
        raise TooLarge(f"the network has over {MAX_PARAMETERS:,} parameters, the limit")


@contextmanager
def parameter_limit() -> Iterator[None]:
    """Count the parameters as a network's layers are made, and stop at the limit."""
    from torch.nn.modules.module import register_module_parameter_registration_hook
    from torch.nn.parameter import is_lazy

    seen: set[object] = set()  # layers may share a parameter
    total = 0

    def count(module: object, name: str, parameter: Any) -> None:
        nonlocal total
        if parameter is not None and not is_lazy(parameter) and parameter not in seen:
            seen.add(parameter)
            total += parameter.numel()
        check_parameters(total)

    with register_module_parameter_registration_hook(count):
        yield


def check_sizes(tasks: Sequence[Task], dataset: Dataset) -> None:
    """Refuse data that a space can't take, or a size that puts its first network past the limit."""
    first: dict[tuple[str, int, int], Task] = {}
    for task in tasks:
        size = task.proxy.scored_size(task.space.layers, task.space.channels)
        first.setdefault((task.space_name, *size), task)
    for (name, layers, channels), task in first.items():
        check_inputs(name, task.space, dataset)
        if layers * channels**2 > SURELY_SMALL:
            check_size(name, task.space, task.architecture, dataset, (layers, channels))


def check_size(
    name: str, space: Space[Any], architecture: str, dataset: Dataset, size: tuple[int, int]
) -> None:
    """Raise `InputError` if the network is too large. It is built without memory for weights."""
    import torch

    try:
        genome = space.parse(architecture)
        with torch.device("meta"), parameter_limit():
            network = space.build(genome, blueprint_of(dataset, *size))
        check_parameters(count_parameters(network))  # it may be a copy
    except TooLarge as reason:
        where = "layers={} channels={}".format(*size) if space.resizable else architecture
        raise InputError(f"{name} at {where}: {reason}") from None
    except Exception:  # a plug-in may need real tensors, and its real errors are reported later
        return

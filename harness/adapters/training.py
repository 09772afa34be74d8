"""The user's own training function, as the ground truth or as a short run of it."""

from typing import TypeGuard, TypeVar

from harness.adapters.functions import FunctionProxy, epochs_key, name_of
from harness.contracts import Proxy

P = TypeVar("P", bound=Proxy)


def is_training(proxy: Proxy) -> TypeGuard[FunctionProxy]:
    """Whether it is a training function."""
    return isinstance(proxy, FunctionProxy) and proxy.training_direction is not None


def is_lower(proxy: Proxy) -> bool:
    """Whether a smaller figure from its `evaluate` is better, by a key or else by its attribute."""
    if is_training(proxy) and proxy.training_direction != "auto":
        return proxy.training_direction == "minimize"
    return proxy.lower_is_better


def is_negated(proxy: Proxy) -> bool:
    """Whether its stored figures change sign when read, so that a correction trains nothing."""
    return is_lower(proxy) != proxy.lower_is_better


def lacks_direction(proxy: Proxy) -> bool:
    """Whether it is a training function of which nobody has said that higher or lower is better."""
    has_attribute = "lower_is_better" in vars(type(proxy))
    return is_training(proxy) and proxy.training_direction == "auto" and not has_attribute


def short_name(training: FunctionProxy) -> str:
    """The function's name, without its module."""
    return name_of(type(training).function)[1]


def metric_of(training: Proxy) -> str:
    """What a report calls the figure of a training function, or nothing for any other proxy."""
    if not is_training(training):
        return ""
    return f"{'minus ' * is_lower(training)}{short_name(training)}'s result"


def epochs_of(training: Proxy) -> int | None:
    """The length of any training that has a setting for it."""
    return getattr(training, key) if (key := epochs_key(training)) else None


def at_epochs(training: P, epochs: int) -> P:
    """The same training at another length."""
    return training.model_copy(update={epochs_key(training): epochs})

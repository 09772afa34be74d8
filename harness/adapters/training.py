"""The user's own training function, as the ground truth or as a short run of it."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, TypeVar

from harness.adapters.functions import FunctionProxy, epochs_key, name_of, own_function
from harness.contracts import Builder, Data, Proxy

P = TypeVar("P", bound=Proxy)


class TrainingFunction(FunctionProxy):
    """It gets the network as the space builds it, since a Trainer needs the loss in its output."""

    _declares_direction: ClassVar[bool] = False
    _is_negated: ClassVar[bool] = False

    @classmethod
    def directed(
        cls, function: Callable[..., Any], lower_is_better: bool | None
    ) -> type["TrainingFunction"]:
        """The plug-in's class. `lower_is_better` overrules the function's own attribute."""
        made = cls.of(function)
        holders = function, own_function(function)
        has_attribute = any(hasattr(each, "lower_is_better") for each in holders)
        made._declares_direction = has_attribute or lower_is_better is not None
        made._is_negated = lower_is_better not in (None, made.lower_is_better)
        return made

    def evaluate(self, build: Builder, data: Data, seed: int) -> Any:
        return super().evaluate(partial(build, as_built=True), data, seed)

    def effort(self, train_images: int) -> float:
        return 3 * train_images * (epochs_of(self) or 1)


def is_negated(proxy: Proxy) -> bool:
    """Whether its stored figures change sign when read, so that a correction trains nothing."""
    return isinstance(proxy, TrainingFunction) and proxy._is_negated


def is_lower(proxy: Proxy) -> bool:
    """Whether a smaller figure from its `evaluate` is better, by its attribute or by a key."""
    return proxy.lower_is_better != is_negated(proxy)


def lacks_direction(proxy: Proxy) -> bool:
    """Whether it is a training function of which nobody has said that higher or lower is better."""
    return isinstance(proxy, TrainingFunction) and not proxy._declares_direction


def short_name(training: TrainingFunction) -> str:
    """The function's name, without its module."""
    return name_of(type(training).function)[1]


def metric_of(training: Proxy) -> str:
    """What a report calls the figure of a training function, or nothing for any other proxy."""
    if not isinstance(training, TrainingFunction):
        return ""
    return f"{'minus ' * is_lower(training)}{short_name(training)}'s result"


def epochs_of(training: Proxy) -> int | None:
    """The length of any training that has a setting for it."""
    return getattr(training, key) if (key := epochs_key(training)) else None


def at_epochs(training: P, epochs: int) -> P:
    """The same training at another length."""
    return training.model_copy(update={epochs_key(training): epochs})

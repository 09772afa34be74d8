"""Plug-ins that wrap a function of the user's."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, create_model, model_validator

from harness.contracts import Builder, Data, InputError, Neutral, Plugin, Proxy

SETTING_TYPES = (bool, int, float, str)
EPOCHS = "(max_|n_?|num_|num_train_)?epochs"
"""The length of a training, as plain loops, Lightning and Hugging Face name it."""
MAX_CHECKPOINTS = 10_000
DIRECTION = "training_direction"


class FromFunction(Plugin):
    """The function's keyword arguments with plain defaults are the plug-in's settings."""

    function: ClassVar[Callable[..., Any]]
    arguments: ClassVar[tuple[str, ...]]
    """What the harness passes to it."""
    declarations: ClassVar[tuple[str, ...]] = ("version", "paper")
    """The class attributes that a function can set as attributes of its own."""

    @classmethod
    def of(cls, function: Callable[..., Any]) -> type[Self]:
        """The plug-in's class."""
        module, name = name_of(function)
        if not accepts(function, len(cls.arguments)):
            form = f"{name}({', '.join(cls.arguments)})"
            raise InputError(
                f"{module}:{name} has to be callable as {form}. Give any other arguments "
                "defaults, which makes them settings."
            )
        inner = own_function(function)
        made = create_model(name, __base__=cls, __doc__=inner.__doc__, **cls._settings(function))
        made.function = staticmethod(function)
        for holder in (inner, function):
            for key in cls.declarations:
                if hasattr(holder, key):
                    setattr(made, key, getattr(holder, key))
        return made

    def call(self, *arguments: Any) -> Any:
        """The function's answer, with the plug-in's settings."""
        settings = {
            key: value for key, value in self if key not in ("layers", "channels", DIRECTION)
        }
        return type(self).function(*arguments, **settings)

    @classmethod
    def _settings(cls, function: Callable[..., Any]) -> dict[str, Any]:
        parameters = list(inspect.signature(function).parameters.values())[len(cls.arguments) :]
        return {
            each.name: (_type_of(each), each.default)
            for each in parameters
            if type(each.default) in SETTING_TYPES
            and each.kind is not each.POSITIONAL_ONLY
            and each.name == each.name.lower().lstrip("_")
            and not (each.name in cls.model_fields or hasattr(cls, each.name))
        }


def name_of(function: Callable[..., Any]) -> tuple[str, str]:
    """The module and the name of a function, a partial one or a callable object."""
    inner = own_function(function)
    name: str = getattr(inner, "__name__", type(inner).__name__)
    return getattr(inner, "__module__", None) or "__main__", name.strip("<>")


def saved_name(function: Callable[..., Any] | str | None) -> str | None:
    """`module:name`, with `__main__` as the module unless importing it gives this very function."""
    if function is None or isinstance(function, str):
        return function
    module, name = name_of(function)
    is_found = getattr(sys.modules.get(module), name, None) is function
    return f"{module if is_found else '__main__'}:{name}"


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with this many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def is_network(value: object) -> bool:
    """Whether it is a torch module. Only one who has imported torch can have made one."""
    return is_network_class(type(value))


def is_network_class(kind: type) -> bool:
    """Whether it is a subclass of `torch.nn.Module`."""
    return any(cls.__module__ == "torch.nn.modules.module" for cls in kind.__mro__)


def own_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function inside any `partial`."""
    return own_function(function.func) if isinstance(function, partial) else function


def epochs_key(proxy: Proxy) -> str:
    """The setting that holds the length of its training, if it has one."""
    keys = (key for key, value in proxy if re.fullmatch(EPOCHS, key) and type(value) is int)
    return next(keys, "")


def _type_of(parameter: inspect.Parameter) -> type:
    is_float = parameter.annotation in (float, "float") and type(parameter.default) is int
    return float if is_float else type(parameter.default)


class FunctionProxy(FromFunction, Proxy):
    """Calls `function(network, data)` on a fresh network in training mode.

    One that yields has a checkpoint for each of its `epochs`, or without that setting one in all.
    """

    arguments = ("network", "data")
    declarations = (*FromFunction.declarations, "lower_is_better", "tunable")

    training_direction: Annotated[Literal["auto", "maximize", "minimize"] | None, Neutral(None)] = (
        Field(None, description="Makes it a training function (auto: by its lower_is_better)")
    )

    @model_validator(mode="after")
    def _has_epochs_to_yield(self) -> Self:
        key = self._yields_by()
        if key and not 1 <= getattr(self, key) <= MAX_CHECKPOINTS:
            raise ValueError(f"a function that yields takes 1 to {MAX_CHECKPOINTS:,} {key}")
        return self

    def identity(self) -> dict[str, Any]:
        """The direction only says how stored figures are read."""
        return {key: value for key, value in super().identity().items() if key != DIRECTION}

    def effort(self, train_images: int) -> float:
        epochs: int = getattr(self, epochs_key(self), 1)
        is_training = self.training_direction and epochs > 0
        return 3 * train_images * epochs if is_training else super().effort(train_images)

    def checkpoints(self) -> Sequence[str]:
        key = self._yields_by()
        return [str(epoch + 1) for epoch in range(getattr(self, key) if key else 0)]

    def evaluate(self, build: Builder, data: Data, seed: int) -> Any:
        network = build(as_built=True) if self.training_direction else build()
        answer = self.call(network.train(), data.as_given())
        if not isinstance(answer, Iterator):
            return _detached(answer)
        return (partial(_detached, figure) for figure in self._at_checkpoints(answer))

    def _yields_by(self) -> str:
        """The setting that says how often it yields, if it does."""
        function = inspect.unwrap(own_function(type(self).function))
        yields = any(map(inspect.isgeneratorfunction, (function, type(function).__call__)))
        return epochs_key(self) if yields else ""

    def _at_checkpoints(self, figures: Iterator[Any]) -> Iterator[Any]:
        """A training that stops early keeps its last figure."""
        epochs, done, figure = len(self.checkpoints()), 0, None
        for done, figure in enumerate(figures, 1):
            if 0 < epochs < done:
                raise ValueError(f"it has {epochs} epochs, and must yield only once after each")
            if epochs:
                yield figure
        yield from [figure] * (epochs - done if epochs else 1)


def _detached(figure: Any) -> Any:
    return figure.detach() if hasattr(figure, "detach") else figure

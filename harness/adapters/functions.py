"""Plug-ins that wrap a function of the user's."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

from pydantic import create_model

from harness.contracts import Builder, Data, InputError, Plugin, Proxy

SETTING_TYPES = (bool, int, float, str)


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
        inner = _unwrapped(function)
        made = create_model(name, __base__=cls, __doc__=inner.__doc__, **cls._settings(function))
        made.function = staticmethod(function)
        for holder in (inner, function):
            for key in cls.declarations:
                if hasattr(holder, key):
                    setattr(made, key, getattr(holder, key))
        return made

    def call(self, *arguments: Any) -> Any:
        """The function's answer, with the plug-in's settings."""
        settings = {key: value for key, value in self if key not in ("layers", "channels")}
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
    inner = _unwrapped(function)
    name: str = getattr(inner, "__name__", type(inner).__name__)
    return getattr(inner, "__module__", None) or "__main__", name.strip("<>")


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with this many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def is_network(value: object) -> bool:
    """Whether it is a torch module. Only one who has imported torch can have made one."""
    return any(cls.__module__ == "torch.nn.modules.module" for cls in type(value).__mro__)


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return _unwrapped(function.func) if isinstance(function, partial) else function


def _type_of(parameter: inspect.Parameter) -> type:
    is_float = parameter.annotation in (float, "float") and type(parameter.default) is int
    return float if is_float else type(parameter.default)


class FunctionProxy(FromFunction, Proxy):
    """Calls `function(network, data)` on a fresh network in training mode."""

    arguments = ("network", "data")
    declarations = (*FromFunction.declarations, "lower_is_better", "tunable")

    def evaluate(self, build: Builder, data: Data, seed: int) -> Any:
        answer = self.call(build().train(), data)
        return answer.detach() if hasattr(answer, "detach") else answer

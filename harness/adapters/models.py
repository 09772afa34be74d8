"""A dictionary of the user's networks, or of functions that make them, as a space."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, create_model

from harness.adapters.functions import accepts, is_network
from harness.contracts import Blueprint, InputError, Space
from harness.support.text import unknown

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import nn


class Models(Space[str]):
    """An architecture is a model's name. Each has a key of its own."""

    resizable = False

    models: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)

    @staticmethod
    def of(given: Mapping[Any, Any]) -> type[Models]:
        """The class of the space that has these models."""
        models = {str(name): checked_model(name, model) for name, model in given.items()}
        if not models:
            raise InputError("the dictionary of models is empty")
        if len(models) < len(given):
            raise InputError("two of the models have the same name")
        for name in models:
            if not name or name != name.strip() or not name.isprintable():
                raise InputError(f"{name!r} can't name a model: use one line of text, trimmed")
        field = dict[str, Any], Field(default_factory=models.copy, exclude=True, repr=False)
        return create_model("Models", __base__=Models, models=field)

    def only(self, name: str) -> Models:
        """The space of one model, so that a task doesn't carry the others."""
        return Models(models={name: self.models[name]})

    def sample(self, rng: Generator) -> str:
        return sorted(self.models)[rng.integers(len(self.models))]

    def parse(self, text: str) -> str:
        if text.strip() not in self.models:
            raise unknown("model", text, self.models)
        return text.strip()

    def format(self, genome: str) -> str:
        return genome

    def fixed_count(self) -> int:
        return len(self.models)

    def build(self, genome: str, blueprint: Blueprint) -> nn.Module:
        return fresh_network(self.models[genome])

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return self  # `build` makes the copies


def checked_model(name: object, model: Any) -> Any:
    """The model, if it is a network or can be called to make one."""
    if is_network(model) or (callable(model) and accepts(model, 0)):
        return model
    if callable(model):
        raise InputError(f"the model {name!r} needs arguments. Give them with functools.partial.")
    raise InputError(
        f"the model {name!r} is a {type(model).__name__}, and not a torch.nn.Module or a function "
        "that makes one"
    )


def network_of(model: Any) -> nn.Module:
    """The network, or what the factory makes, which may be a kept one."""
    network: nn.Module = model if is_network(model) else model()
    if not is_network(network):
        raise InputError(f"the factory returned a {type(network).__name__}, and not a network")
    return network


def fresh_network(model: Any) -> nn.Module:
    """A trainable copy of the model's network."""
    copy = copy_of(network_of(model))
    for parameter in copy.parameters():
        parameter.requires_grad = parameter.is_floating_point() or parameter.is_complex()
    return copy


def copy_of(network: nn.Module) -> nn.Module:
    """A network that shares nothing with this one."""
    import torch

    # Pruning and weight norm keep computed tensors on a layer, and torch refuses to copy those.
    computed = {
        id(value): value.detach().clone()
        for layer in network.modules()
        for value in vars(layer).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    with torch.no_grad():  # or the copies of TorchScript's parameters would be no leaves
        return deepcopy(unwrapped(network), computed)


def unwrapped(network: nn.Module) -> nn.Module:
    """Without `torch.compile` or `DataParallel`, which change only how it runs."""
    import torch

    inner = network.module if isinstance(network, torch.nn.DataParallel) else network
    inner = getattr(inner, "_orig_mod", inner)
    return network if inner is network else unwrapped(inner)

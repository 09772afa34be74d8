"""The networks of the architectures that a result names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from harness.adapters.models import copy_of
from harness.contracts import Blueprint, InputError, Space
from harness.data.dataset import Dataset
from harness.support.text import listed

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class GivesNetworks:
    """The base of a result that names architectures."""

    builder: Callable[[str, str | None], nn.Module] | None = field(
        default=None, repr=False, compare=False
    )

    def network(self, architecture: str, space: str | None = None) -> nn.Module:
        """A new network at full size, as its space builds it for the study's data.

        It has none of the study's trainings. Only a study of several spaces needs `space`.
        """
        if self.builder is None:
            raise InputError("this result has no space to build its architectures with")
        if not isinstance(architecture, str):  # such as the `best` of a selection that has none
            raise InputError(f"network takes an architecture's text, and not {architecture!r}")
        return self.builder(architecture, space)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"builder": None}  # pickle refuses a class that is made of a function


def blueprint_of(dataset: Dataset, layers: int = 1, channels: int = 1) -> Blueprint:
    """What `Data.blueprint` gives, without loading torch."""
    inputs = {each.name: each.shape for each in dataset.keywords}
    sizes = dataset.shape, dataset.outputs, layers, channels
    return Blueprint(*sizes, vocabulary=dataset.vocabulary, inputs=inputs)


def build_network(
    spaces: Mapping[str, Space[Any]], blueprint: Blueprint, architecture: str, name: str | None
) -> nn.Module:
    """At the space's own size. Its `name` may be a report's heading, such as `nb201/cifar100`."""
    if name is None and len(spaces) == 1:
        (name,) = spaces
    if (space := spaces.get(str(name).partition("/")[0])) is None:
        raise InputError(
            f"say which of this study's spaces it is in, with space=: {listed(spaces)}"
        )
    size = replace(blueprint, layers=space.layers, channels=space.channels)
    return copy_of(space.build(space.parse(architecture), size))

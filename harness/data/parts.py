"""What a data set holds beside its examples: their scales, their keywords and own functions."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

STATISTICS_IMAGES = 4096


@dataclass(frozen=True)
class Scale:
    """What is subtracted from values, and what they are then divided by."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    @classmethod
    def of(cls, values: NDArray[Any], axis: int) -> Scale:
        """The statistics of each position along an axis. A constant one is only centred."""
        others = tuple(other for other in range(values.ndim) if other != axis % values.ndim)
        varies = values.min(others) < values.max(others)
        std = np.where(varies, values.std(others, np.float64), 1)
        return cls(values.mean(others, np.float64), std)


def pixel_scale(images: NDArray[Any]) -> Scale:
    """For each channel of N x H x W x C values from 0 to 255."""
    sample = images[:STATISTICS_IMAGES]
    return Scale(sample.mean((0, 1, 2)), sample.std((0, 1, 2)).clip(min=1))


class Keyword(NamedTuple):
    """One array of a dictionary of inputs. Several lie side by side in a row, each flattened."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    """As the network gets it."""
    is_discrete: bool = False
    has_bytes: bool = False


NextToken = Literal["given", "shifted here"]


@dataclass(frozen=True)
class OwnFunction:
    """A function of the outputs and the labels."""

    name: str
    digest: str
    """Of its code, and of all that it reads."""
    function: Callable[..., Any] = field(compare=False)
    pickled: bytes | str = field(compare=False, repr=False)
    """As it was when the digest was taken, or why it can't be pickled."""
    lower_is_better: bool = False
    shifts: bool = False
    """Whether it compares each position's outputs with the next position's label."""

    def __call__(self, outputs: Tensor, labels: Tensor) -> Any:
        """Its value, negated if it is a metric and lower is better."""
        from torch import nn

        if isinstance(self.function, nn.Module):  # it may hold the classes' weights
            self.function.to(outputs.device)
        # The labels are a copy, which the function may change.
        value = self.function(outputs, labels.roll(1, 1) if self.shifts else labels.clone())
        return -value if self.lower_is_better else value

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.pickled, str):
            raise pickle.PicklingError(f"{self.name} can't be sent: {self.pickled}. Use workers=0")
        return _unpickled, (vars(self) | {"function": None},)

    def __deepcopy__(self, memo: object) -> OwnFunction:
        return self


def _unpickled(fields: dict[str, Any]) -> OwnFunction:
    return OwnFunction(**fields | {"function": pickle.loads(fields["pickled"])})

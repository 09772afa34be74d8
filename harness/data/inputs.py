"""What the arrays in `x` are, and several of them packed into one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.contracts import InputError
from harness.data.dataset import check_memory
from harness.data.parts import Keyword, Scale, pixel_scale

MAX_COLOURS = 4
"""An axis that is longer is a side of the image, and one that isn't may be its channels."""
MAX_VOCABULARY = 10_000_000
"""float32 holds whole numbers of this size exactly."""
USABLE_MAGNITUDES = (0.01, 10)
"""Floats whose largest channel has a root mean square in this range count as prepared."""
TOKENS, ATTENDED = "input_ids", "attention_mask"
"""Hugging Face's names."""


@dataclass(frozen=True)
class Inputs:
    """As a `Dataset` keeps them."""

    values: NDArray[Any]
    has_images: bool = False
    vocabulary: int | None = None
    keywords: tuple[Keyword, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """One input, as a network gets it. Of several, it is the main one."""
        if self.keywords:
            return self.keywords[0].shape
        sizes = self.values.shape[1:]
        return (sizes[-1], *sizes[:-1]) if self.has_images else sizes


def read_inputs(x: Mapping[str, NDArray[Any]]) -> Inputs:
    """One array under an empty name, or a dictionary's arrays with the main one first."""
    if len(x) == 1:
        ((name, array),) = x.items()
        only = _read(f"x.{name}" if name else "x", array)
        dtype = "int64" if only.vocabulary else "float32"
        return replace(only, keywords=(Keyword(name, only.shape, dtype),)) if name else only
    check_memory("x, packed,", 8 * sum(array.size for array in x.values()))
    keywords, columns, vocabularies = [], [], []
    for name, array in x.items():
        is_discrete = _is_discrete(name, array)
        part = _read(f"x.{name}", array.astype(np.int64) if is_discrete else array)
        values = np.moveaxis(part.values, -1, 1) if part.has_images else part.values
        columns.append(values.reshape(len(array), -1))
        is_whole = is_discrete and array.dtype.kind in "iu"
        dtype = "bool" if array.dtype == bool else "int64" if is_whole else "float32"
        shape = part.shape if array.ndim > 1 else ()
        keywords.append(Keyword(name, shape, dtype, is_discrete, values.dtype == np.uint8))
        if is_whole and "mask" not in name:
            vocabularies.append(part.vocabulary)
    kind = np.int64 if all(each.is_discrete for each in keywords) else np.float32
    packed = np.concatenate(columns, axis=1, dtype=kind, casting="unsafe")
    return Inputs(packed, False, next(iter(vocabularies), None), tuple(keywords))


def scale_for(values: NDArray[Any], inputs: Inputs) -> Scale | None:
    """Floats in raw units are standardised. Prepared ones may rely on their values, as on zeros."""
    if values.dtype != np.float32:
        return None
    if len(inputs.keywords) < 2:
        return _raw_scale(values, -1 if inputs.has_images else 1)
    scale, start = Scale(np.zeros(values.shape[1]), np.ones(values.shape[1])), 0
    for each in inputs.keywords:
        columns = slice(start, start := start + math.prod(each.shape))
        part = values[:, columns].reshape(len(values), *each.shape or [1])
        if each.has_bytes:
            own: Scale | None = pixel_scale(np.moveaxis(part, 1, -1))
        else:
            own = None if each.is_discrete else _raw_scale(part, 1)
        if own:
            positions = math.prod(each.shape[1:])
            scale.mean[columns] = own.mean.repeat(positions)
            scale.std[columns] = own.std.repeat(positions)
    return scale if scale.mean.any() or (scale.std != 1).any() else None


def _raw_scale(values: NDArray[Any], axis: int) -> Scale | None:
    channels = np.moveaxis(values, axis, 0)
    largest = max(np.sqrt(np.square(each, dtype=np.float64).mean()) for each in channels)
    low, high = USABLE_MAGNITUDES
    return None if low <= largest <= high else Scale.of(values, axis)


def _is_discrete(name: str, array: NDArray[Any]) -> bool:
    """Whether it holds ids or a mask, which may be given as floats or as bytes."""
    if "mask" in name and np.isin(array, (0, 1)).all():
        return True
    return array.dtype.kind != "f" and not (array.dtype == np.uint8 and array.ndim > 2)


def _read(name: str, x: NDArray[Any]) -> Inputs:
    """The type decides: bytes are images, other whole numbers token ids, and the rest floats."""
    x = x[:, None] if x.ndim == 1 else x
    if x.dtype == np.uint8:
        return Inputs(_channels_last(name, x), has_images=True)
    if x.dtype.kind in "iu":
        check_memory(f"{name}, as int64,", 8 * x.size)
        return Inputs(x.astype(np.int64), vocabulary=_vocabulary(name, x))
    check_memory(f"{name}, as float32,", 4 * x.size)
    x = x.astype(np.float32, copy=False)
    are_images = x.ndim == 4 and min(x.shape[2:]) > MAX_COLOURS
    return Inputs(x.transpose(0, 2, 3, 1) if are_images else x, are_images)


def _channels_last(name: str, x: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if x.ndim == 3 and min(x.shape[1:]) > MAX_COLOURS:
        return x[..., None]
    shape = "x".join(["N", *map(str, x.shape[1:])])
    if x.ndim != 4:
        raise InputError(
            f"{name} is uint8, which means images, but its shape is {shape}. Use int64 for token "
            "ids, or float32 for measurements."
        )
    channels_first, channels_last = x.shape[1] <= MAX_COLOURS, x.shape[3] <= MAX_COLOURS
    if channels_first == channels_last:
        raise InputError(
            f"{name} has the shape {shape}, so its channels could come first or last. "
            "Give it as float32, with the channels first."
        )
    return x if channels_last else x.transpose(0, 2, 3, 1)


def _vocabulary(name: str, x: NDArray[Any]) -> int:
    low, high = int(x.min()), int(x.max())
    if low < 0 or high >= MAX_VOCABULARY:
        raise InputError(
            f"{name} holds whole numbers, which means token ids from 0 to {MAX_VOCABULARY - 1:,}, "
            f"but it has {low if low < 0 else high:,}. Use float32 for measurements."
        )
    return high + 1

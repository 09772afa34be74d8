"""Which input pixel meets which output pixel, through which tap of a sliding window."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch

from proxies.fast.kernels import Array

STRIP = 4

Pair = tuple[int, int]
Links = tuple[Array, Array]
"""Where each group starts, and rows of two numbers. Padding has no links, so it costs nothing."""


class Window(NamedTuple):
    """A sliding window, in rows and columns."""

    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair


def _grouped(keys: Array, groups: int, first: Array, second: Array) -> Links:
    order = np.argsort(keys, kind="stable")
    starts = np.searchsorted(keys[order], np.arange(groups + 1))
    # Unsigned indices spare the kernels a test for negative ones.
    return starts.astype(np.uint32), np.stack([first[order], second[order]], 1).astype(np.uint32)


class Geometry:
    """A window's links on a map of one size."""

    def __init__(self, window: Window, size: Pair, taps_are_counts: bool = False) -> None:
        rows, columns = (
            np.arange(-padding, side + padding - dilation * (kernel - 1), stride)[:, None]
            + dilation * np.arange(kernel)
            for side, kernel, stride, padding, dilation in zip(size, *window, strict=True)
        )
        self.size = len(rows), len(columns)
        if 0 in self.size:
            raise RuntimeError(f"A {window.kernel} window does not fit a {size} feature map")
        self._window, self._size, self._rows = window, size, rows
        rows, columns = rows[:, None, :, None], columns[None, :, None, :]
        inside = (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1])
        self._inputs = (rows * size[1] + columns)[inside]
        self._input_count, self._tap_count = size[0] * size[1], inside[0, 0].size
        self._outputs, self._taps = np.nonzero(inside.reshape(-1, self._tap_count))
        if taps_are_counts:
            self._taps = np.bincount(self._outputs)[self._outputs] - 1

    @cached_property
    def by_output(self) -> Links:
        """For each output pixel, (input pixel, tap)."""
        return _grouped(self._outputs, self.size[0] * self.size[1], self._inputs, self._taps)

    @cached_property
    def by_strip(self) -> tuple[Array, Array, Array]:
        """Each input pixel's place in a tile, then the tile's size; and links for each strip.

        A strip is four output pixels of a row. The tile has padded rows whose columns are sorted by
        their remainder of the stride, so that a tap reads four neighbours: (first place, tap).
        """
        (height, width), (_, outputs) = self._size, self.size
        kernel, stride, padding, dilation = (each[1] for each in self._window)
        run = (width + 2 * padding) // stride + STRIP

        def place(row: Array, column: Array) -> Array:
            phase, step = (column + padding) % stride, (column + padding) // stride
            return np.asarray((row * stride + phase) * run + step)

        places = place(np.arange(height)[:, None], np.arange(width)).ravel()
        first = np.arange(0, outputs, STRIP)[:, None] * stride - padding
        columns = (first + dilation * np.arange(kernel))[None, :, None, :]
        rows = self._rows[:, None, :, None]
        inside = (rows >= 0) & (rows < height) & (columns < width)
        inside &= columns + (STRIP - 1) * stride >= 0
        strips, taps = np.nonzero(inside.reshape(-1, self._tap_count))
        links = _grouped(strips, len(rows) * len(first), place(rows, columns)[inside], taps)
        return np.append(places, height * stride * run).astype(np.uint32), *links

    @cached_property
    def by_input(self) -> Links:
        """For each input pixel, (output pixel, tap)."""
        return _grouped(self._inputs, self._input_count, self._outputs, self._taps)

    @cached_property
    def sources(self) -> Array:
        """For each output pixel and tap, the input pixel or -1."""
        return self._table(self._outputs, self.size[0] * self.size[1], self._inputs)

    @cached_property
    def targets(self) -> Array:
        """For each input pixel and tap, the output pixel or -1."""
        return self._table(self._inputs, self._input_count, self._outputs)

    def _table(self, keys: Array, rows: int, pixels: Array) -> Array:
        table = np.full((rows, self._tap_count), -1)
        table[keys, self._taps] = pixels
        return table

    @cached_property
    def by_tap(self) -> Links:
        """For each tap, (input pixel, output pixel)."""
        return _grouped(self._taps, self._tap_count, self._inputs, self._outputs)


geometry = lru_cache(maxsize=256)(Geometry)


@lru_cache(maxsize=256)
def padded_map(size: Pair, margins: tuple[int, ...]) -> tuple[Pair, Array]:
    """A padded map's size, and the original of each pixel or -1. A last entry keeps -1 as it is."""
    pixels = torch.nn.functional.pad(torch.arange(size[0] * size[1]).view(size), margins, value=-1)
    return (len(pixels), pixels.shape[1]), np.append(pixels.numpy(), -1)

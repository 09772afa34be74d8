"""Compiled loops over C x H x W x N arrays, whose batch N is a multiple of the vector width.

With the batch innermost, a network of 10 channels wastes no vector lanes. Geometry comes from
`windows.Links`, so the same loop serves every kernel size, stride, dilation and padding.
`floor` is 0 for a ReLU on the way in, and minus infinity for none.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from proxies.fast.vectors import (
    LANES,
    at_least,
    broadcast,
    fill,
    if_equal,
    if_less,
    load,
    store,
    total,
)

Array = NDArray[Any]
kernel = njit(cache=True, error_model="numpy")

RUN = 16
"""Vectors of each channel that a 1x1 convolution reads at once, for the prefetcher's sake."""
TILE = 32
"""Vectors of each channel that a weight gradient holds in the cache at once."""


@kernel
def depthwise(
    x: Array, floor: float, weight: Array, bias: Array, starts: Array, links: Array, y: Array
) -> None:
    """Convolve each channel alone. Two go at once, to hide the latency of the sums."""
    channels, batch, low = len(x), x.shape[3], fill(floor)
    x_plane, y_plane, taps = x.size // channels, y.size // channels, weight.size // channels
    for c in range(0, channels, 2):
        d = min(c + 1, channels - 1)
        for pixel in range(len(starts) - 1):
            for lane in range(0, batch, LANES):
                first, second = broadcast(bias, c), broadcast(bias, d)
                for link in range(starts[pixel], starts[pixel + 1]):
                    at, tap = links[link, 0] * batch + lane, links[link, 1]
                    from_c, from_d = load(x, c * x_plane + at), load(x, d * x_plane + at)
                    first += broadcast(weight, c * taps + tap) * at_least(from_c, low)
                    second += broadcast(weight, d * taps + tap) * at_least(from_d, low)
                store(y, c * y_plane + pixel * batch + lane, first)
                store(y, d * y_plane + pixel * batch + lane, second)


@kernel
def depthwise_gradients(
    x: Array,
    floor: float,
    weight: Array,
    dy: Array,
    starts: Array,
    links: Array,
    dx: Array,
    dweight: Array,
) -> None:
    """Both gradients in one pass over the links by input."""
    channels, batch, low, zero = len(x), x.shape[3], fill(floor), fill(0)
    x_plane, y_plane, taps = x.size // channels, dy.size // channels, weight.size // channels
    sums, flat = np.empty(taps * LANES, np.float32), dweight.reshape(-1)
    for c in range(channels):
        for tap in range(taps):
            store(sums, tap * LANES, zero)
        for pixel in range(len(starts) - 1):
            for lane in range(0, batch, LANES):
                at = c * x_plane + pixel * batch + lane
                value, gradient = at_least(load(x, at), low), zero
                for link in range(starts[pixel], starts[pixel + 1]):
                    above = load(dy, c * y_plane + links[link, 0] * batch + lane)
                    tap = links[link, 1]
                    gradient += broadcast(weight, c * taps + tap) * above
                    store(sums, tap * LANES, load(sums, tap * LANES) + value * above)
                store(dx, at, if_less(low, value, gradient, zero))
        for tap in range(taps):
            flat[c * taps + tap] = total(load(sums, tap * LANES))


@kernel
def dense(
    x: Array, floor: float, weight: Array, bias: Array, starts: Array, links: Array, y: Array
) -> None:
    """Convolve across channels, four outputs at once. Weights are H x W x inputs x outputs."""
    inputs, outputs, batch, low = len(x), len(y), x.shape[3], fill(floor)
    x_plane, y_plane, last = x.size // inputs, y.size // outputs, outputs - 1
    # Channels lie a power of two apart and would evict each other, so a window is copied first.
    window = np.empty(weight.size // outputs * LANES, np.float32)
    rows = np.empty(weight.size // outputs, np.intp)
    for pixel in range(len(starts) - 1):
        for lane in range(0, batch, LANES):
            count = 0
            for link in range(starts[pixel], starts[pixel + 1]):
                at, row = links[link, 0] * batch + lane, links[link, 1] * inputs
                for c in range(inputs):
                    store(window, count * LANES, at_least(load(x, c * x_plane + at), low))
                    rows[count] = (row + c) * outputs
                    count += 1
            at = pixel * batch + lane
            for a in range(0, outputs, 4):
                b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
                sum_a, sum_b = broadcast(bias, a), broadcast(bias, b)
                sum_c, sum_d = broadcast(bias, c), broadcast(bias, d)
                for k in range(count):
                    value, row = load(window, k * LANES), rows[k]
                    sum_a += broadcast(weight, row + a) * value
                    sum_b += broadcast(weight, row + b) * value
                    sum_c += broadcast(weight, row + c) * value
                    sum_d += broadcast(weight, row + d) * value
                store(y, a * y_plane + at, sum_a)
                store(y, b * y_plane + at, sum_b)
                store(y, c * y_plane + at, sum_c)
                store(y, d * y_plane + at, sum_d)


@kernel
def pointwise(x: Array, floor: float, weight: Array, bias: Array, y: Array) -> None:
    """`dense` for a 1x1 window, which can read and write each channel in long runs."""
    inputs, outputs, low = len(x), len(y), fill(floor)
    plane, last, row = x.size // inputs, outputs - 1, RUN * LANES
    tile = np.empty(inputs * row, np.float32)
    for start in range(0, plane, row):
        length = min(row, plane - start)
        for c in range(inputs):
            for k in range(0, length, LANES):
                store(tile, k * inputs + c * LANES, at_least(load(x, c * plane + start + k), low))
        for a in range(0, outputs, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            for k in range(0, length, LANES):
                sum_a, sum_b = broadcast(bias, a), broadcast(bias, b)
                sum_c, sum_d = broadcast(bias, c), broadcast(bias, d)
                for channel in range(inputs):
                    value, taps = load(tile, k * inputs + channel * LANES), channel * outputs
                    sum_a += broadcast(weight, taps + a) * value
                    sum_b += broadcast(weight, taps + b) * value
                    sum_c += broadcast(weight, taps + c) * value
                    sum_d += broadcast(weight, taps + d) * value
                store(y, a * plane + start + k, sum_a)
                store(y, b * plane + start + k, sum_b)
                store(y, c * plane + start + k, sum_c)
                store(y, d * plane + start + k, sum_d)


@kernel
def _gather(x: Array, floor: float, offsets: Array, count: int, tile: Array) -> None:
    plane, low = x.size // len(x), fill(floor)
    for c in range(len(x)):
        for k in range(count):
            store(tile, (c * TILE + k) * LANES, at_least(load(x, c * plane + offsets[k]), low))


@kernel
def dense_weight_gradient(
    x: Array, floor: float, dy: Array, starts: Array, links: Array, dweight: Array
) -> None:
    """Add to outputs x inputs x taps, from the links by tap, two by two channels at once."""
    inputs, outputs, batch, row = len(x), len(dy), x.shape[3], TILE * LANES
    below, above = np.empty(inputs * row, np.float32), np.empty(outputs * row, np.float32)
    x_offsets, y_offsets = np.empty(TILE, np.intp), np.empty(TILE, np.intp)
    blocks = batch // LANES
    for tap in range(len(starts) - 1):
        end = starts[tap + 1] * blocks
        for start in range(starts[tap] * blocks, end, TILE):
            count = min(TILE, end - start)
            for k in range(count):
                link, block = divmod(start + k, blocks)
                x_offsets[k] = links[link, 0] * batch + block * LANES
                y_offsets[k] = links[link, 1] * batch + block * LANES
            _gather(x, floor, x_offsets, count, below)
            _gather(dy, -np.inf, y_offsets, count, above)
            for a in range(0, outputs, 2):
                b = min(a + 1, outputs - 1)
                for c in range(0, inputs, 2):
                    d = min(c + 1, inputs - 1)
                    ac = ad = bc = bd = fill(0)
                    for k in range(0, count * LANES, LANES):
                        from_a, from_b = load(above, a * row + k), load(above, b * row + k)
                        from_c, from_d = load(below, c * row + k), load(below, d * row + k)
                        ac += from_a * from_c
                        ad += from_a * from_d
                        bc += from_b * from_c
                        bd += from_b * from_d
                    # All are read before any is written: with odd sizes, some are the same cell.
                    new_ac, new_ad = dweight[a, c, tap] + total(ac), dweight[a, d, tap] + total(ad)
                    new_bc, new_bd = dweight[b, c, tap] + total(bc), dweight[b, d, tap] + total(bd)
                    dweight[a, c, tap], dweight[a, d, tap] = new_ac, new_ad
                    dweight[b, c, tap], dweight[b, d, tap] = new_bc, new_bd


@kernel
def relu_gradient(x: Array, dx: Array) -> None:
    """Clear the gradient where the input is not positive."""
    for at in range(0, x.size, LANES):
        store(dx, at, if_less(fill(0), load(x, at), load(dx, at), fill(0)))


@kernel
def max_pool(x: Array, starts: Array, links: Array, y: Array) -> None:
    """The largest value in each window, or NaN if it holds one."""
    batch, x_plane, y_plane = x.shape[3], x.size // len(x), y.size // len(x)
    for c in range(len(x)):
        for pixel in range(len(starts) - 1):
            for lane in range(0, batch, LANES):
                best = fill(-np.inf)
                for link in range(starts[pixel], starts[pixel + 1]):
                    value = load(x, c * x_plane + links[link, 0] * batch + lane)
                    best = if_equal(value, value, at_least(best, value), value)
                store(y, c * y_plane + pixel * batch + lane, best)


@kernel
def max_pool_gradient(
    x: Array, y: Array, dy: Array, starts: Array, links: Array, dx: Array
) -> None:
    """Add each gradient to the first largest value of its window, as torch does."""
    batch, x_plane, y_plane, zero = x.shape[3], x.size // len(x), y.size // len(x), fill(0)
    for c in range(len(x)):
        for pixel in range(len(starts) - 1):
            for lane in range(0, batch, LANES):
                at = c * y_plane + pixel * batch + lane
                best, unclaimed = load(y, at), load(dy, at)
                for link in range(starts[pixel], starts[pixel + 1]):
                    at = c * x_plane + links[link, 0] * batch + lane
                    claimed = if_equal(load(x, at), best, unclaimed, zero)
                    store(dx, at, load(dx, at) + claimed)
                    unclaimed = unclaimed - claimed


@kernel
def moments(x: Array, real: Array, count: int, mean: Array, variance: Array) -> None:
    """Each channel's mean and variance, over the `count` values whose image is `real`."""
    batch, plane = x.shape[3], x.size // len(x)
    for c in range(len(x)):
        sums = squares = 0.0
        for lane in range(0, batch, LANES):
            part = fill(0)
            for at in range(c * plane + lane, (c + 1) * plane, batch):
                part += load(x, at)
            sums += total(part * load(real, lane))
        mean[c] = sums / count
        for lane in range(0, batch, LANES):
            part, centre = fill(0), broadcast(mean, c)
            for at in range(c * plane + lane, (c + 1) * plane, batch):
                deviation = load(x, at) - centre
                part += deviation * deviation
            squares += total(part * load(real, lane))
        variance[c] = squares / count


@kernel
def track(
    mean: Array, variance: Array, count: int, momentum: float, means: Array, variances: Array
) -> None:
    """Move the running statistics towards a batch's."""
    for c in range(len(mean)):
        means[c] += momentum * (mean[c] - means[c])
        variances[c] += momentum * (variance[c] * count / (count - 1) - variances[c])


@kernel
def normalise(
    x: Array, mean: Array, variance: Array, eps: float, weight: Array, bias: Array, y: Array
) -> None:
    """BatchNorm with the given statistics."""
    plane = x.size // len(x)
    for c in range(len(x)):
        scale = fill(weight[c] / np.sqrt(variance[c] + eps))
        centre, shift = broadcast(mean, c), broadcast(bias, c)
        for at in range(c * plane, (c + 1) * plane, LANES):
            store(y, at, (load(x, at) - centre) * scale + shift)


@kernel
def normalise_gradients(
    x: Array,
    mean: Array,
    variance: Array,
    eps: float,
    weight: Array,
    real: Array,
    share: float,
    dy: Array,
    dx: Array,
    dweight: Array,
    dbias: Array,
) -> None:
    """BatchNorm's gradients. `share` is each value's part in the statistics: 0 if fixed."""
    batch, plane = x.shape[3], x.size // len(x)
    for c in range(len(x)):
        inverse, centre = 1 / np.sqrt(variance[c] + eps), broadcast(mean, c)
        sums = products = fill(0)
        for at in range(c * plane, (c + 1) * plane, LANES):
            sums += load(dy, at)
            products += load(dy, at) * (load(x, at) - centre)
        dbias[c], dweight[c] = total(sums), total(products) * inverse
        offset, slope = fill(dbias[c] * share), fill(dweight[c] * inverse * share)
        scale = fill(weight[c] * inverse)
        for start in range(c * plane, (c + 1) * plane, batch):
            for lane in range(0, batch, LANES):
                at = start + lane
                gradient = load(dy, at) - offset - (load(x, at) - centre) * slope
                store(dx, at, gradient * scale * load(real, lane))

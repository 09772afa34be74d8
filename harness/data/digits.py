"""The embedded task: scikit-learn's handwritten digits on patches of its two photographs."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from harness.data.dataset import Dataset, Examples

# The recipe's version is the task's identity, since JPEG decoders differ in a few pixels.
# Any change below needs a new version, and new reference tables.
VERSION = 1
SIDE = 12
DIGIT_SIDE = 8
BACKGROUND = (0.0, 1.0)
"""The range of a photograph's brightness. Dim patches let short training get above chance, and
bright ones keep full training from solving the task."""
PARTS = ((0.5, 8192), (0.2, 2048), (0.3, 8192))
"""Training, validation and test: the share of the source digits, and the images made of them."""


@cache
def load() -> Dataset:
    """Build the task. No source digit appears in two splits."""
    from sklearn.datasets import load_digits, load_sample_images

    # RandomState, because NumPy promises that its stream will never change.
    rng = np.random.RandomState(0)
    digits, photographs = load_digits(), np.stack(load_sample_images().images)
    ends = np.cumsum([share for share, _ in PARTS[:-1]]) * len(digits.target)
    sources = np.split(rng.permutation(len(digits.target)), ends.astype(int))
    chosen = np.concatenate(
        [np.resize(source, count) for source, (_, count) in zip(sources, PARTS, strict=True)]
    )
    batches = np.array_split(digits.images[chosen], 64)  # small enough for the processor's cache
    pixels = np.concatenate([_compose(batch, photographs, rng) for batch in batches])
    pixels.flags.writeable = False  # every caller shares them
    images, test_count = Examples(pixels, digits.target[chosen].astype(np.int64)), PARTS[-1][1]
    return Dataset(
        name="digits",
        description=(
            f"the embedded task, version {VERSION}: handwritten digits (Alpaydin and Kaynak, 1998) "
            f"on {SIDE}x{SIDE} patches of scikit-learn's two photographs"
        ),
        train=images[:-test_count],
        test=images[-test_count:],
        class_names=tuple("0123456789"),
        fingerprint=f"digits-{VERSION}",
        test_sources=chosen[-test_count:],
    )


def _compose(
    digits: NDArray[np.float64], photographs: NDArray[np.uint8], rng: np.random.RandomState
) -> NDArray[np.uint8]:
    """The absolute difference of each digit and a patch, as in MNIST-M (Ganin et al., 2016)."""
    count, height, width, _ = photographs.shape
    limits = count, height - SIDE, width - SIDE, SIDE - DIGIT_SIDE + 1, SIDE - DIGIT_SIDE + 1
    # Image by image, since the order of the draws is part of the recipe.
    draws = [([*map(rng.randint, limits)], rng.uniform(*BACKGROUND)) for _ in digits]
    places, brightness = map(np.array, zip(*draws, strict=True))
    which, top, left, row, column = places.T[:, :, None, None]
    down, across = np.ogrid[:SIDE, :SIDE]
    blended = brightness[:, None, None, None] * photographs[which, top + down, left + across]
    each, (down, across) = np.arange(len(digits))[:, None, None], np.ogrid[:DIGIT_SIDE, :DIGIT_SIDE]
    blended[each, row + down, column + across] -= digits[..., None] * 255 / 16
    return np.asarray(np.abs(blended).round(), np.uint8)

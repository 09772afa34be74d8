"""What the speed benchmarks run on."""

import numpy as np

from harness.data.dataset import Dataset, Images, fingerprint


def noise(count):
    """32x32 images of noise: the work does not depend on what they show."""
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    images = Images(pixels, np.arange(count) % 10)
    return Dataset("noise", "noise", images, images[:10], tuple("0123456789"), fingerprint(images))


def genomes(space, count=8):
    """Random architectures, the same in every run."""
    return [space.sample(np.random.default_rng(seed)) for seed in range(count)]

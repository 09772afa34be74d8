"""What the speed benchmarks run on."""

import numpy as np
from PIL import Image

from harness.data.dataset import Dataset, Examples, fingerprint


def noise(count):
    """32x32 images of noise: the work does not depend on what they show."""
    pixels = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    images = Examples(pixels, np.arange(count) % 10)
    return Dataset("noise", "noise", images, images[:10], tuple("0123456789"), fingerprint(images))


def noise_folder(folder, count):
    """The same as an image folder, which every release reads."""
    dataset = noise(count)
    for split, images in (("train", dataset.train), ("test", dataset.test)):
        for index, (pixels, label) in enumerate(zip(images.pixels, images.labels, strict=True)):
            (folder / split / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / split / str(label) / f"{index}.png")
    return folder


def genomes(space, count=8):
    """Random architectures, the same in every run."""
    return [space.sample(np.random.default_rng(seed)) for seed in range(count)]

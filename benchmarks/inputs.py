"""What the speed benchmarks run on."""

from dataclasses import replace

import numpy as np

from harness.data import digits
from harness.data.dataset import Examples, fingerprint


def large_digits(count):
    """The embedded task at 32x32, since scores at chance would agree whatever was computed."""
    task, nearest = digits.load(), np.arange(32) * digits.SIDE // 32
    chosen = task.train[:count]
    images = Examples(chosen.pixels[:, nearest][:, :, nearest], chosen.labels)
    changes = {"test": images[:10], "test_sources": None, "fingerprint": fingerprint(images)}
    return replace(task, train=images, **changes)


def genomes(space, count=8):
    """Random architectures, the same in every run."""
    return [space.sample(np.random.default_rng(seed)) for seed in range(count)]

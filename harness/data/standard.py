"""The data sets that torchvision downloads."""

import numpy as np

from harness.data.dataset import Dataset, Images, fingerprint
from harness.data.downloads import Unavailable, cache_folder

SOURCES = {
    "cifar10": ("CIFAR10", "CIFAR-10 (Krizhevsky, 2009)"),
    "cifar100": ("CIFAR100", "CIFAR-100 (Krizhevsky, 2009)"),
    "fashion-mnist": ("FashionMNIST", "Fashion-MNIST (Xiao et al., 2017)"),
}
"""Our name, then torchvision's class and the credit."""


def load(name: str) -> Dataset:
    """Read the data set from the cache, downloading it the first time."""
    from torchvision import datasets

    class_name, description = SOURCES[name]
    try:
        parts = [
            getattr(datasets, class_name)(cache_folder(), train=train, download=True)
            for train in (True, False)
        ]
    except (OSError, RuntimeError) as error:
        raise Unavailable(
            f"{name} is not in {cache_folder()}, and downloading it failed with "
            f"{type(error).__name__}. Run this once with a network, or set HARNESS_DATA to a "
            "folder into which torchvision has downloaded it, or pass data=<an image folder>. "
            "data=digits needs no network."
        ) from None
    train, test = (
        Images(
            np.asarray(part.data).reshape(*part.data.shape[:3], -1),
            np.asarray(part.targets, dtype=np.int64),
        ).shuffled()
        for part in parts
    )
    classes = tuple(parts[0].classes)
    return Dataset(name, description, train, test, classes, fingerprint(train, test))

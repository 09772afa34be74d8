"""Data sets by name."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from harness.contracts import InputError
from harness.data import arrays, digits, folder
from harness.data.dataset import Dataset, Examples, fingerprint, resized
from harness.data.downloads import Unavailable, cache_folder
from harness.support.console import log
from harness.support.text import unknown

SOURCES = {
    "cifar10": ("CIFAR10", "CIFAR-10 (Krizhevsky, 2009)"),
    "cifar100": ("CIFAR100", "CIFAR-100 (Krizhevsky, 2009)"),
    "fashion-mnist": ("FashionMNIST", "Fashion-MNIST (Xiao et al., 2017)"),
}
"""Our name, then torchvision's class and the credit."""


DESCRIPTIONS = {
    "digits": "Handwritten digits on photographs, 12x12. Embedded: needs no network",
    **{name: f"{credit}, downloaded once" for name, (_, credit) in SOURCES.items()},
}


def load_dataset(name: str, image_size: int | None = None) -> Dataset:
    """A data set by its name, or an image folder or an .npz file by its path."""
    check_name(name)
    known, path = name.lower(), Path(name).expanduser()
    if known in DESCRIPTIONS:
        dataset = digits.load() if known == "digits" else _from_torchvision(known)
    elif path.is_dir():
        return folder.load(path, image_size)
    else:
        dataset = arrays.load(path)
        sizes = (
            f"{len(dataset.train):,} rows are for training and {len(dataset.test):,} for testing"
        )
        for line in (f"{dataset.description}. {sizes}.", *dataset.notes):
            log(line)
    return resized(dataset, image_size) if image_size else dataset


def check_name(name: str) -> None:
    """Refuse a value of `data=` that is no data set, no folder and no .npz file."""
    path = Path(name).expanduser()
    if name.lower() in DESCRIPTIONS or path.is_dir() or path.suffix.lower() == ".npz":
        return
    if path.is_file():
        raise InputError(
            f"data={name} is not an .npz file. Save its inputs and labels with "
            "numpy.savez(file, x=x, y=y)."
        )
    raise unknown("data set or image folder", name, DESCRIPTIONS)


def with_named_data(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys, with arrays or a torch `Dataset` in `data` replaced by a file that holds them."""
    if isinstance(keys.get("data", ""), str | PurePath):
        return dict(keys)
    from harness.data.in_memory import as_file

    return {**keys, "data": as_file(keys["data"])}


def _from_torchvision(name: str) -> Dataset:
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
        Examples(
            np.asarray(part.data).reshape(*part.data.shape[:3], -1),
            np.asarray(part.targets, dtype=np.int64),
        ).shuffled()
        for part in parts
    )
    classes = tuple(parts[0].classes)
    return Dataset(name, description, train, test, classes, fingerprint(train, test))

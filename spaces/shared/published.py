"""What the published tables share."""

import pickle
from collections.abc import Callable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from harness.contracts import InputError, RemoteFile, Space, Table

Fetch = Callable[[RemoteFile], Path]
"""Downloads a file, unless it is cached, and checks its hash."""

# A folder of images is recognised as a benchmark's data by its class names.
CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_CIFAR100 = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
    butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch
    crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo
    keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain
    mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain
    plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk
    skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone
    television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""
CIFAR100 = tuple(_CIFAR100.split())

ON_CIFAR10 = {"cifar10": CIFAR10}
"""The `published_data` of most benchmarks."""

VALIDATION = "validation accuracy (%)"
NUMPY_SCALARS = {
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray.scalar": lambda dtype, raw: np.frombuffer(raw, dtype).item(),
}


def github_file(repository: str, commit: str, path: str, sha256: str, name: str = "") -> RemoteFile:
    """A file at a pinned commit, cached under `name` or else under its own."""
    url = f"https://raw.githubusercontent.com/{repository}/{commit}/{path}"
    return RemoteFile(name or path.rpartition("/")[2], url, sha256)


def unpickle(contents: bytes, stand_ins: Mapping[str, Any] = NUMPY_SCALARS) -> Any:
    """Read a pickle without running it: each name in it gives its stand-in, or is refused."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (wanted := f"{module}.{name}") not in stand_ins:
                raise InputError(f"a published table asks for {wanted}, which is not plain data")
            return stand_ins[wanted]

    return Unpickler(BytesIO(contents)).load()


def accuracy_table(
    name: str,
    space: Space[Any],
    accuracy: dict[str, list[float]],
    data: str = "cifar10",
    metric: str = "test accuracy (%)",
    **more: Any,
) -> Table:
    """Accuracies of `space`, whose settings are the published size, with more fields."""
    return Table(
        accuracy=accuracy,
        metric=metric,
        data=data,
        class_names=space.published_data[data],
        space=name,
        space_version=space.version,
        space_settings=space.identity(),
        **more,
    )

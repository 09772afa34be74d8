"""Data sets by name."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from filelock import FileLock

from harness.contracts import InputError
from harness.data import arrays, digits, folder
from harness.data.dataset import Dataset, Examples, fingerprint, may_mirror, resized
from harness.data.downloads import Unavailable, cache_folder, download
from harness.data.functions import OwnFunctions, with_functions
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


def load_dataset(
    name: str,
    image_size: int | None = None,
    mirror: bool = False,
    functions: OwnFunctions | None = None,
) -> Dataset:
    """A data set by its name, or an image folder or an .npz file by its path.

    With `mirror`, the user vouches that a mirrored image keeps its label.
    """
    check_name(name)
    known, path = name.lower(), Path(name).expanduser()
    if known == "digits":
        if mirror:
            raise InputError("mirror=true is for your own images: a mirrored digit is no digit")
        dataset = digits.load()
    elif known in SOURCES:
        dataset = _published(known)
    else:
        dataset = folder.load(path, image_size) if path.is_dir() else arrays.load(path)
        dataset = replace(dataset, mirror=mirror or may_mirror(dataset.class_names))
    if dataset.withholds_mirror:
        log("These images are never mirrored. If that would keep their labels, add mirror=true.")
    dataset = resized(dataset, image_size) if image_size else dataset
    return with_functions(dataset, functions) if functions else dataset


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


def _published(name: str) -> Dataset:
    """Read the data set from the cache, downloading it the first time."""
    from torchvision import datasets

    class_name, description = SOURCES[name]
    kind = getattr(datasets, class_name)
    if not (parts := _cached(kind)):
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            with FileLock(cache_folder() / f"{name}.lock"):  # Another process may be unpacking it.
                parts = _cached(kind) or _downloaded(kind)
        except (OSError, Unavailable) as error:
            raise Unavailable(
                f"can't get {name}: {error} You can also pass data=<an image folder>, and "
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
    return Dataset(name, description, train, test, classes, fingerprint(train, test), mirror=True)


def _cached(kind: Any) -> list[Any]:
    """The training and test parts, or nothing if a file is absent or was not unpacked whole."""
    with suppress(OSError, RuntimeError, ValueError, IndexError):
        return [kind(cache_folder(), train=train) for train in (True, False)]
    return []


def _downloaded(kind: Any) -> list[Any]:
    """torchvision's own download has no timeout, and is not tried again."""
    from torchvision.datasets.utils import extract_archive

    if hasattr(kind, "resources"):
        raw = cache_folder() / kind.__name__ / "raw"
        archives = [(kind.mirrors[0] + file, md5, raw / file) for file, md5 in kind.resources]
    else:
        archives = [(kind.url, kind.tgz_md5, cache_folder() / kind.filename)]
    for url, md5, path in archives:
        extract_archive(download(url, f"md5:{md5}", path))
    return [kind(cache_folder(), train=train) for train in (True, False)]

"""Data sets by name."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from harness.contracts import InputError
from harness.data import arrays, digits, folder, standard
from harness.data.dataset import Dataset
from harness.data.resizing import resized
from harness.support.console import log
from harness.support.text import unknown

DESCRIPTIONS = {
    "digits": "Handwritten digits on photographs, 12x12. Embedded: needs no network",
    **{name: f"{credit}, downloaded once" for name, (_, credit) in standard.SOURCES.items()},
}


def load_dataset(name: str, image_size: int | None = None) -> Dataset:
    """A data set by its name, or an image folder or an .npz file by its path."""
    check_name(name)
    known, path = name.lower(), Path(name).expanduser()
    if known in DESCRIPTIONS:
        dataset = digits.load() if known == "digits" else standard.load(known)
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

"""An image folder: `train/<class>/*` with `test/` or `val/` beside it, or just `<class>/*`."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageOps

from harness.contracts import InputError
from harness.data.dataset import Dataset, Images, fingerprint

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}
TEST_FOLDERS = ("test", "val", "valid", "validation")
TEST_SHARE = 1 / 6
"""Held out when there is no test folder, as CIFAR-10 holds out 10,000 of 60,000."""
MIN_IMAGES = 20
MEMORY_SHARE = 1 / 8
"""Each worker keeps its own copy of the images."""
SIZE_SAMPLE = 100

Labelled = list[tuple[Path, int]]


@dataclass(frozen=True)
class Listing:
    """The files of an image folder with their labels, in a fixed shuffled order."""

    train: Labelled
    test: Labelled
    class_names: tuple[str, ...]


def list_images(folder: Path) -> Listing:
    """Find the images. Hidden files, and files of other kinds, are passed over."""
    parts = {child.name.lower(): child for child in _subfolders(folder)}
    train_folder = parts.get("train", folder)
    files = _files_by_class(train_folder)
    names = tuple(files)
    if len(names) < 2 or sum(map(len, files.values())) < MIN_IMAGES:
        raise InputError(
            f"{train_folder} needs at least 2 folders of images, one for each class, "
            f"and {MIN_IMAGES} images in all"
        )
    train = _labelled(files, names)
    held_out = [parts[name] for name in TEST_FOLDERS if name in parts]
    # ImageNet has a test folder without labels, beside a labelled val.
    test_folder = max(held_out, key=lambda part: bool(_subfolders(part)), default=None)
    if test_folder is None:
        cut = round(TEST_SHARE * len(train))
        return Listing(train[cut:], train[:cut], names)
    if "train" not in parts:
        raise InputError(f"{folder} has a folder {test_folder.name}, but none called train")
    test_files = _files_by_class(test_folder)
    if unknown := sorted(test_files.keys() - files.keys()):
        raise InputError(f"{test_folder} has the class {unknown[0]}, which {train_folder} lacks")
    if not test_files:
        raise InputError(f"{test_folder} needs a folder of images for each class")
    return Listing(train, _labelled(test_files, names), names)


def open_image(path: Path) -> Image.Image:
    """Decode one image, upright and in RGB."""
    try:
        with Image.open(path) as image:
            if image.mode[0] in "IF":  # converting would clip these to white
                raise ValueError("it has more than 8 bits a channel")
            return ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image: {error}") from None


def load(folder: Path, side: int | None = None) -> Dataset:
    """Decode every image, at `side` pixels square or else at the commonest size."""
    listing = list_images(folder)
    sizes = Counter(open_image(path).size for path, _ in listing.train[:SIZE_SAMPLE])
    width, height = (side, side) if side else sizes.most_common(1)[0][0]
    needed = 3 * width * height * (len(listing.train) + len(listing.test))
    if needed > (limit := MEMORY_SHARE * psutil.virtual_memory().total):
        raise InputError(
            f"the images in {folder} would take {needed / 1e9:.1f} GB at {width}x{height}, and the "
            f"limit here is {limit / 1e9:.1f} GB. Shrink them as they load with image_size=32."
        )
    train, test = (_decode(files, width, height) for files in (listing.train, listing.test))
    name = folder.resolve().name
    description = f"the image folder {name}, at {width}x{height}"
    classes, digest = listing.class_names, fingerprint(train, test)
    return Dataset(name, description, train, test, classes, digest, is_folder=True)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(
        child
        for child in folder.iterdir()
        if child.is_dir() and not child.name.startswith((".", "__MACOSX"))
    )


def _files_by_class(folder: Path) -> dict[str, list[Path]]:
    found = {
        child.name: sorted(
            path
            for path in child.rglob("*")
            if path.suffix.lower() in SUFFIXES
            and not any(part.startswith(".") for part in path.parts[len(child.parts) :])
        )
        for child in _subfolders(folder)
    }
    return {name: paths for name, paths in found.items() if paths}


def _labelled(files: dict[str, list[Path]], names: tuple[str, ...]) -> Labelled:
    pairs = [(path, label) for label, name in enumerate(names) for path in files.get(name, ())]
    return [pairs[index] for index in np.random.RandomState(0).permutation(len(pairs))]


def _decode(files: Labelled, width: int, height: int) -> Images:
    pixels = np.empty((len(files), height, width, 3), np.uint8)
    for row, (path, _) in enumerate(files):
        image = open_image(path)
        pixels[row] = np.asarray(
            image if image.size == (width, height) else ImageOps.fit(image, (width, height))
        )
    return Images(pixels, np.array([label for _, label in files], np.int64))

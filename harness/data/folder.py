"""An image folder as a data set. Its decoded images stay on disk until a file changes."""

import hashlib
import io
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import PIL
from PIL import ImageOps

from harness.contracts import InputError
from harness.data.dataset import Dataset, Examples, check_memory, fingerprint
from harness.data.downloads import cache_folder
from harness.data.folder_layout import ImageList, Labelled, list_images
from harness.data.image_files import open_image
from harness.support.files import write_whole

CACHE_FORMAT = 1
"""Raise it when the file's layout changes, or when the same images would decode differently."""
MAX_CACHE_BYTES = 4_000_000_000
"""For all folders together."""
MIN_SOURCE_BYTES = 4_000_000
"""A smaller folder decodes in a moment."""
FILE_BYTES = 8_000
"""Opening a file takes about as long as decoding this much of it."""
SIZE_SAMPLE = 100
THUMBNAIL_SHARE = 1 / 3
"""An image whose shorter side is below this share of the median doesn't set the size."""

Size = tuple[int, int]


@dataclass(frozen=True)
class Decoded:
    """A folder's images."""

    train: Examples
    test: Examples
    fingerprint: str
    resized: int
    """How many of them had another size."""


def load(folder: Path, side: int | None = None) -> Dataset:
    """Decode every image, at `side` pixels square or else at the commonest size."""
    listing = list_images(folder)
    cache = DecodedCache(folder, side, listing)
    if (decoded := cache.read()) is None:
        cache.wait_for_the_clock()
        size = (side, side) if side else _commonest_size(listing)
        _check_memory(folder, listing, size)
        decoded = _decode(listing, size)
        cache.write(decoded)
    _, height, width, _ = decoded.train.pixels.shape
    _check_memory(folder, listing, (width, height))  # A larger machine may have filled the cache.
    resized = f", {decoded.resized:,} of them resized" if decoded.resized else ""
    listing.announce(f"{width}x{height}{resized}")
    description = f"the image folder {listing.name}, at {width}x{height}"
    classes = listing.class_names
    if untested := len(listing.untested):
        description += f", with test images of only {len(classes) - untested} of its classes"
    train, test, digest = decoded.train, decoded.test, decoded.fingerprint
    return Dataset(listing.name, description, train, test, classes, digest, is_users=True)


def _commonest_size(listing: ImageList) -> Size:
    """Where all photographs differ in size, a few placeholders would be the commonest."""
    sizes = [open_image(path).size for path, _ in listing.train[:SIZE_SAMPLE]]
    least = THUMBNAIL_SHARE * median(map(min, sizes))
    return Counter(size for size in sizes if min(size) >= least).most_common(1)[0][0]


def _check_memory(folder: Path, listing: ImageList, size: Size) -> None:
    width, height = size
    needed = 3 * width * height * (len(listing.train) + len(listing.test))
    advice = "Shrink them as they load with image_size=32."
    check_memory(f"the images in {folder} at {width}x{height}", needed, advice)


def _decode(listing: ImageList, size: Size) -> Decoded:
    train, resized_in_train = _decode_split(listing.train, size)
    test, resized_in_test = _decode_split(listing.test, size)
    return Decoded(train, test, fingerprint(train, test), resized_in_train + resized_in_test)


def _decode_split(files: Labelled, size: Size) -> tuple[Examples, int]:
    """The images, and how many of them had another size."""
    width, height = size
    pixels, resized = np.empty((len(files), height, width, 3), np.uint8), 0
    for row, (path, _) in enumerate(files):
        image = open_image(path)
        if image.size != size:
            image = ImageOps.fit(image, size)
            resized += 1
        pixels[row] = np.asarray(image)
    return Examples(pixels, np.array([label for _, label in files], np.int64)), resized


def location() -> Path:
    """Where the decoded folders are kept."""
    return cache_folder() / "decoded-folders"


class DecodedCache:
    """The one entry for a folder at a size. Whatever goes wrong with it only costs time."""

    def __init__(self, folder: Path, side: int | None, listing: ImageList) -> None:
        name = hashlib.sha256(ascii((str(folder.resolve()), side)).encode()).hexdigest()[:16]
        self.path = location() / f"{name}.npz"
        digest = hashlib.sha256(f"{CACHE_FORMAT} {PIL.__version__} {len(listing.train)}".encode())
        self.source_bytes = self.last_change_ns = 0
        depth = len(folder.parts)
        for path, label in listing.train + listing.test:
            try:
                status = path.stat()
            except OSError as error:
                raise InputError(f"{path} is not a readable image: {error.strerror}") from None
            # A copy can keep a file's size and modification time, but not its change time.
            facts = f" {label} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"
            digest.update(os.fsencode("/".join(path.parts[depth:]) + facts))
            self.source_bytes += FILE_BYTES + status.st_size
            self.last_change_ns = max(self.last_change_ns, status.st_ctime_ns)
        self.stamp = digest.hexdigest()

    def read(self) -> Decoded | None:
        """The images, if they were stored from the files as they are now."""
        # An archive checks its own CRCs, and damage can raise nearly any exception.
        with suppress(Exception), self.path.open("rb") as file, np.load(file) as stored:
            if stored["stamp"] == self.stamp:
                train, test = (
                    Examples(stored[f"{part}_pixels"], stored[f"{part}_labels"])
                    for part in ("train", "test")
                )
                with suppress(OSError):
                    os.utime(self.path)
                return Decoded(train, test, str(stored["fingerprint"]), int(stored["resized"]))
        return None

    def wait_for_the_clock(self) -> None:
        """Call before decoding: a file that changed again within one tick would keep its times."""
        if self.source_bytes >= MIN_SOURCE_BYTES:
            in_whole_seconds = self.last_change_ns % 10**7 == 0  # FAT, HFS+ and some servers
            tick = 2 if in_whole_seconds else 0.02
            time.sleep(min(max(self.last_change_ns / 1e9 + tick - time.time(), 0), tick))

    def write(self, decoded: Decoded) -> None:
        """Store the images, in place of the folders that were used longest ago if need be."""
        train, test = decoded.train, decoded.test
        if self.source_bytes < MIN_SOURCE_BYTES or train.pixels.nbytes > MAX_CACHE_BYTES:
            return
        with suppress(OSError, InputError, MemoryError):
            archive = io.BytesIO()
            np.savez(
                archive,
                stamp=self.stamp,
                fingerprint=decoded.fingerprint,
                resized=decoded.resized,
                train_pixels=train.pixels,
                train_labels=train.labels,
                test_pixels=test.pixels,
                test_labels=test.labels,
            )
            if len(contents := archive.getvalue()) <= MAX_CACHE_BYTES:
                self.path.unlink(missing_ok=True)
                _shrink_to(MAX_CACHE_BYTES - len(contents))
                write_whole(self.path, contents)


def _shrink_to(room: int) -> None:
    """The pattern also finds what a killed process left half written."""
    for path in sorted(location().glob("*.npz*"), key=lambda path: -path.stat().st_mtime_ns):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()

"""An image folder: `train/<class>/*` with `test/` or `val/` beside it, or just `<class>/*`."""

from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np
from PIL import ImageOps

from harness.data.dataset import Dataset, Images, check_memory, fingerprint
from harness.data.folder_cache import Cache, Decoded
from harness.data.folder_listing import Labelled, Listing, list_images
from harness.data.image_files import open_image

SIZE_SAMPLE = 100
THUMBNAIL_SHARE = 1 / 3
"""An image whose shorter side is below this share of the median doesn't set the size."""

Size = tuple[int, int]


def load(folder: Path, side: int | None = None) -> Dataset:
    """Decode every image, at `side` pixels square or else at the commonest size."""
    listing = list_images(folder)
    cache = Cache(folder, side, listing)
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


def _commonest_size(listing: Listing) -> Size:
    """Where all photographs differ in size, a few placeholders would be the commonest."""
    sizes = [open_image(path).size for path, _ in listing.train[:SIZE_SAMPLE]]
    least = THUMBNAIL_SHARE * median(map(min, sizes))
    return Counter(size for size in sizes if min(size) >= least).most_common(1)[0][0]


def _check_memory(folder: Path, listing: Listing, size: Size) -> None:
    width, height = size
    needed = 3 * width * height * (len(listing.train) + len(listing.test))
    advice = "Shrink them as they load with image_size=32."
    check_memory(f"the images in {folder} at {width}x{height}", needed, advice)


def _decode(listing: Listing, size: Size) -> Decoded:
    train, resized_in_train = _decode_split(listing.train, size)
    test, resized_in_test = _decode_split(listing.test, size)
    return Decoded(train, test, fingerprint(train, test), resized_in_train + resized_in_test)


def _decode_split(files: Labelled, size: Size) -> tuple[Images, int]:
    """The images, and how many of them had another size."""
    width, height = size
    pixels, resized = np.empty((len(files), height, width, 3), np.uint8), 0
    for row, (path, _) in enumerate(files):
        image = open_image(path)
        if image.size != size:
            image = ImageOps.fit(image, size)
            resized += 1
        pixels[row] = np.asarray(image)
    return Images(pixels, np.array([label for _, label in files], np.int64)), resized

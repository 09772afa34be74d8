"""A data set in host memory, and the views of it that proxies are given."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil
from numpy.typing import NDArray
from PIL import Image, ImageOps

from harness.contracts import Data, InputError, Split
from harness.support.text import count

if TYPE_CHECKING:
    import torch

TRAIN_SHARE = 0.8
TEST_SHARE = 1 / 6
"""Held out of data that has no test part, as CIFAR-10 holds out 10,000 of 60,000."""
STATISTICS_IMAGES = 4096
MEMORY_SHARE = 1 / 8
"""Each worker keeps its own copy of the data."""
CIFAR10 = {"airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"}
SOME_OF_CIFAR100 = {"aquarium_fish", "lawn_mower", "maple_tree", "pickup_truck", "sweet_pepper"}


@dataclass(frozen=True)
class Examples:
    """Inputs and their labels. Images are N x H x W x C, and float targets N x outputs."""

    pixels: NDArray[Any]
    labels: NDArray[Any]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | NDArray[np.int64]) -> Examples:
        return Examples(self.pixels[index], self.labels[index])

    def shuffled(self) -> Examples:
        """A fixed random order, by the one NumPy generator whose stream never changes."""
        return self[np.random.RandomState(0).permutation(len(self))]


@dataclass(frozen=True)
class Scale:
    """What is subtracted from values, and what they are then divided by."""

    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    @classmethod
    def of(cls, values: NDArray[Any], axis: int) -> Scale:
        """The statistics of each position along an axis. A constant one is only centred."""
        others = tuple(other for other in range(values.ndim) if other != axis % values.ndim)
        varies = values.min(others) < values.max(others)
        std = np.where(varies, values.std(others, np.float64), 1)
        return cls(values.mean(others, np.float64), std)


class TokenSplit(Split):
    """Token ids, which are never normalised."""

    def images(self, index: slice | torch.Tensor) -> torch.Tensor:
        return self.pixels[index].clone()


@dataclass(frozen=True)
class Dataset:
    """Shuffled training and test examples. The last fifth of the training examples validates."""

    name: str
    description: str
    train: Examples
    test: Examples
    class_names: tuple[str, ...]
    """Empty for regression."""
    fingerprint: str
    mirror: bool = False
    """Whether a mirrored image is known to keep its label."""
    is_users: bool = False
    """Whether it is the user's own folder or file."""
    test_sources: NDArray[np.int64] | None = None
    """Where several test images are made from one original, the number of each one's."""
    has_images: bool = True
    vocabulary: int | None = None
    input_scale: Scale | None = None
    """For each channel of float inputs, unless they are used as they are."""
    target_scale: Scale | None = None
    """For regression, what the labels were standardised with."""
    notes: tuple[str, ...] = ()
    """What the reader of a report has to know about this data."""

    @property
    def search_images(self) -> int:
        """How many examples a proxy may train on."""
        return round(TRAIN_SHARE * len(self.train))

    @property
    def shape(self) -> tuple[int, ...]:
        """One input, as a network gets it."""
        sizes = self.train.pixels.shape[1:]
        return (sizes[-1], *sizes[:-1]) if self.has_images else sizes

    @property
    def regression(self) -> bool:
        """Whether the labels are quantities."""
        return not self.class_names

    @property
    def outputs(self) -> int:
        """The classes, or the targets of a regression."""
        return len(self.class_names) or self.train.labels.shape[1]

    @property
    def augmentable(self) -> bool:
        """Moving or covering part of an image keeps its class, but may change a quantity."""
        return self.has_images and not self.regression

    @property
    def withholds_mirror(self) -> bool:
        """Whether `mirror=true` would let `flip` apply, and so change its results."""
        return self.is_users and self.augmentable and not self.mirror

    def describe_inputs(self) -> str:
        """Their shape and kind, for people."""
        shape = "x".join(map(str, self.shape))
        if self.vocabulary:
            return f"rows of {shape} token ids from a vocabulary of {self.vocabulary:,}"
        if self.has_images:
            _, height, width = self.shape
            return f"{width}x{height} images with {count(self.shape[0], 'channel')}"
        return f"rows of {shape} floats"

    def on(self, device: torch.device, final: bool = False) -> Data:
        """Train and validation examples or, for the `final` training, all those and the test."""
        import torch

        cut, scale = self.search_images, self._scale()
        channels = (-1, *[1] * (len(self.shape) - 1))
        mean, std = (
            torch.tensor(values, dtype=torch.float32, device=device).view(channels)
            for values in (scale.mean, scale.std)
        )

        def split(images: Examples) -> Split:
            pixels = torch.tensor(images.pixels, device=device)
            pixels = pixels.permute(0, 3, 1, 2) if self.has_images else pixels
            kind = TokenSplit if self.vocabulary else Split
            return kind(pixels, torch.tensor(images.labels, device=device), mean, std)

        train, valid = (self.train, self.test) if final else (self.train[:cut], self.train[cut:])
        return Data(
            split(train),
            split(valid),
            self.outputs,
            self.mirror,
            self.regression,
            self.vocabulary,
            self.augmentable,
        )

    def _scale(self) -> Scale:
        if self.train.pixels.dtype != np.uint8:
            return self.input_scale or Scale(np.zeros(1), np.ones(1))
        sample = self.train.pixels[: min(self.search_images, STATISTICS_IMAGES)]
        return Scale(sample.mean((0, 1, 2)), sample.std((0, 1, 2)).clip(min=1))


def fingerprint(*parts: Examples) -> str:
    """A hash of the inputs and labels themselves, so that moving a data set changes nothing."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(str(part.pixels.shape).encode())
        digest.update(np.ascontiguousarray(part.pixels).data)
        digest.update(np.ascontiguousarray(part.labels).data)
    return digest.hexdigest()[:16]


def may_mirror(class_names: Collection[str]) -> bool:
    """Whether these are the classes of CIFAR or ImageNet, whose usual recipes mirror."""
    names = {name.lower() for name in class_names}
    is_imagenet = bool(names) and all(re.fullmatch(r"n\d{8}", name) for name in names)
    return is_imagenet or names == CIFAR10 or (len(names) == 100 and names > SOME_OF_CIFAR100)


def check_memory(what: str, needed: int, advice: str = "Use a random subset.") -> None:
    """Refuse data of this many bytes if the workers' copies could fill the memory."""
    if needed > (limit := MEMORY_SHARE * psutil.virtual_memory().total):
        raise InputError(
            f"{what} would take {needed / 1e9:.1f} GB, and the limit here is "
            f"{limit / 1e9:.1f} GB. {advice}"
        )


def resized(dataset: Dataset, side: int) -> Dataset:
    """The central square of each image at this size, just as an image folder would give it."""
    if not dataset.has_images:
        raise InputError(
            f"image_size applies to images, and {dataset.name} has {dataset.describe_inputs()}"
        )
    channels, height, width = dataset.shape
    if height == width == side:
        return dataset
    values = channels * side**2 * (len(dataset.train) + len(dataset.test))
    check_memory(
        f"{dataset.name} at {side}x{side}",
        values * dataset.train.pixels.itemsize,
        "Choose a smaller image_size=.",
    )
    train, test = (Examples(_fit(p.pixels, side), p.labels) for p in (dataset.train, dataset.test))
    return replace(
        dataset,
        train=train,
        test=test,
        description=f"{dataset.description}, resized to {side}x{side}",
        fingerprint=f"{dataset.fingerprint}-{side}x{side}",
        notes=(*dataset.notes, f"The images are resized from {width}x{height} to {side}x{side}."),
    )


def _fit(pixels: NDArray[Any], side: int) -> NDArray[Any]:
    count, _, _, channels = pixels.shape
    is_rgb = channels == 3 and pixels.dtype == np.uint8  # Pillow takes the rest a channel at a time
    fitted = np.empty((count, side, side, channels), pixels.dtype)
    for source, target in zip(pixels, fitted, strict=True):
        for channel in [slice(None)] if is_rgb else range(channels):
            image = Image.fromarray(source[:, :, channel])
            target[:, :, channel] = np.asarray(ImageOps.fit(image, (side, side)))
    return fitted


class ScratchCopy:
    """Data that a user's proxy may change. New pages cost ten times as much as used ones."""

    def __init__(self) -> None:
        self.memory: Data | None = None

    def refresh(self, data: Data) -> Data:
        """A copy, which holds until the next call."""
        if self.memory is None or self.memory.train.pixels.shape != data.train.pixels.shape:
            self.memory = deepcopy(data)
        train, valid = self.memory.train, self.memory.valid
        return replace(data, train=_refill(train, data.train), valid=_refill(valid, data.valid))


def _refill(spare: Split, split: Split) -> Split:
    pairs = zip(vars(spare).values(), vars(split).values(), strict=True)
    return type(split)(*(target.copy_(source).detach() for target, source in pairs))

"""A data set in host memory, and the views of it that proxies are given."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import psutil
from numpy.typing import NDArray
from PIL import Image, ImageOps

from harness.contracts import IGNORED, Data, InputError, Split, TaskKind
from harness.data.parts import Keyword, NextToken, OwnFunction, Scale, pixel_scale
from harness.support.text import count, listed

if TYPE_CHECKING:
    import torch

TRAIN_SHARE = 0.8
TEST_SHARE = 1 / 6
"""Held out of data that has no test part, as CIFAR-10 holds out 10,000 of 60,000."""
METRICS: dict[TaskKind, str] = {
    "classes": "accuracy",
    "regression": "R²",
    "multi-label": "mean average precision",
    "positions": "accuracy",
}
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
class Dataset:
    """Shuffled training and test examples. The last fifth of the training examples validates."""

    name: str
    description: str
    train: Examples
    test: Examples
    class_names: tuple[str, ...]
    """Empty unless each row has one class."""
    fingerprint: str
    mirror: bool = False
    """Whether a mirrored image is known to keep its label."""
    is_users: bool = False
    """Whether it is the user's own folder or file."""
    test_sources: NDArray[np.int64] | None = None
    """Where several test images are made from one original, the number of each one's."""
    has_images: bool = True
    vocabulary: int | None = None
    keywords: tuple[Keyword, ...] = ()
    input_scale: Scale | None = None
    """For each channel of float inputs, unless they are used as they are."""
    kind: TaskKind = "classes"
    unnamed_outputs: int = 0
    next_token: NextToken | None = None
    """Whether each position's label is the next token, and who made it so."""
    loss: OwnFunction | None = None
    metric: OwnFunction | Literal["loss"] | None = None
    target_scale: Scale | None = None
    """For regression, what the labels were standardised with."""
    given_targets: tuple[NDArray[np.float32], ...] = ()
    """For regression, the training and test labels as they were before that."""
    notes: tuple[str, ...] = ()
    """What the reader of a report has to know about this data."""

    @property
    def search_images(self) -> int:
        """How many examples a proxy may train on."""
        return round(TRAIN_SHARE * len(self.train))

    @property
    def shape(self) -> tuple[int, ...]:
        """One input, as a network gets it."""
        if self.keywords:
            return self.keywords[0].shape
        sizes = self.train.pixels.shape[1:]
        return (sizes[-1], *sizes[:-1]) if self.has_images else sizes

    @property
    def outputs(self) -> int:
        """The classes, or the labels or targets of a row."""
        return len(self.class_names) or self.unnamed_outputs

    @property
    def metric_name(self) -> str:
        """What a training on it measures. Higher is better."""
        if self.metric == "loss":
            return "negative test loss"
        if self.metric:
            name = "metric" if self.metric.name == "lambda" else self.metric.name
            return f"{'negative ' * self.metric.lower_is_better}test {name}"
        return f"test {METRICS[self.kind]} (%)"

    def chance(self) -> float | None:
        """The metric of the best guess that ignores the inputs, if that is known."""
        train, test = self.train.labels, self.test.labels
        if self.metric == "loss" and not self.loss and self.kind in ("classes", "positions"):
            # One more of each label keeps the loss finite where the test has a new one.
            counts = 1 + np.bincount(train[train != IGNORED], minlength=self.outputs)
            return float(np.log(counts / counts.sum())[test[test != IGNORED]].mean())
        if self.metric:
            return None
        if self.kind == "regression":
            return 0
        if self.kind == "multi-label":
            positive, known = (test == 1).sum(0), (test != IGNORED).sum(0)
            shares = positive[positive > 0] / known[positive > 0]
            return 100 * float(shares.mean()) if len(shares) else None
        commonest = np.bincount(train[train != IGNORED]).argmax()
        return 100 * float(np.mean(test[test != IGNORED] == commonest))

    @property
    def augmentable(self) -> bool:
        """Moving or covering part of an image keeps its class, but not a mask or a quantity."""
        return self.has_images and self.kind in ("classes", "multi-label")

    @property
    def withholds_mirror(self) -> bool:
        """Whether `mirror=true` would let `flip` apply, and so change its results."""
        return self.is_users and self.augmentable and not self.mirror

    def describe_inputs(self) -> str:
        """Their shape and kind, for people."""
        shape = "x".join(map(str, self.shape))
        if len(self.keywords) > 1:
            sizes = ("x".join(map(str, each.shape)) or "1" for each in self.keywords)
            names = (
                f"{each.name} ({size})" for each, size in zip(self.keywords, sizes, strict=True)
            )
            return f"rows of {listed(names)}"
        if self.vocabulary:
            return f"rows of {shape} token ids from a vocabulary of {self.vocabulary:,}"
        if self.has_images:
            _, height, width = self.shape
            return f"{width}x{height} images with {count(self.shape[0], 'channel')}"
        return f"rows of {shape} floats"

    def describe_labels(self) -> str:
        """The task, for people."""
        if self.kind == "positions":
            positions = "x".join(map(str, self.train.labels.shape[1:]))
            label = "the next token" if self.next_token else f"one of {self.outputs:,} classes"
            return f"{label} at each of {positions} positions"
        if self.kind == "multi-label":
            return f"any of {self.outputs:,} labels"
        if self.kind == "regression":
            return count(self.outputs, "regression target")
        return f"{self.outputs:,} classes"

    def on(self, device: torch.device, final: bool = False) -> Data:
        """Train and validation examples or, for the `final` training, all those and the test."""
        import torch

        from harness.data.tasks import TASKS, TokenSplit

        cut, scale = self.search_images, self.input_scale or Scale(np.zeros(1), np.ones(1))
        if self.train.pixels.dtype == np.uint8:
            scale = pixel_scale(self.train.pixels[:cut])
        channels = (-1, *[1] * (self.train.pixels.ndim - 2))
        mean, std = (
            torch.tensor(values, dtype=torch.float32, device=device).view(channels)
            for values in (scale.mean, scale.std)
        )

        def split(examples: Examples) -> Split:
            pixels = torch.tensor(examples.pixels, device=device)
            pixels = pixels.permute(0, 3, 1, 2) if self.has_images else pixels
            kind = TokenSplit if pixels.dtype == torch.int64 else Split
            return kind(pixels, torch.tensor(examples.labels, device=device), mean, std)

        train, valid = (self.train, self.test) if final else (self.train[:cut], self.train[cut:])
        return TASKS[self.kind](
            split(train),
            split(valid),
            self.outputs,
            self.mirror,
            vocabulary=self.vocabulary,
            augmentable=self.augmentable,
            is_customised=bool(self.loss or self.metric),
            has_mixed_inputs=len({each.is_discrete for each in self.keywords}) > 1,
            keywords=self.keywords,
            own_loss=self.loss,
            own_metric=None if self.metric == "loss" else self.metric,
            is_judged_by_loss=self.metric == "loss",
            next_token=self.next_token,
            target_scale=self.target_scale,
        )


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
    if dataset.kind == "positions":
        raise InputError("image_size would not resize the masks in y. Resize both yourself.")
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
        keywords=tuple(each._replace(shape=(channels, side, side)) for each in dataset.keywords),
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

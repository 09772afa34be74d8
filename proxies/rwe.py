"""Random-weight evaluation: Algorithm 1 of the RWE paper (see docs/proxies.md)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from harness.contracts import MAX_CHANNELS, MAX_LAYERS, Builder, Data, Neutral, Proxy, Range, Score

if TYPE_CHECKING:
    import torch

TRAIN_SHARE = 0.8


class RWE(Proxy):
    """Accuracy of linear classifiers on the features of a frozen, random network."""

    revision = 2
    paper = {"images": None}
    tunable = {
        "batchnorm": ("untouched", "calibrated"),
        "scaling": ("standardised", "raw"),
        "head": ("sgd", "ridge", "leave-one-out", "fit"),
        "ridge": Range(0.001, 10.0, log=True),
        "init": ("network", "kaiming"),
        "gain": Range(0.5, 3.0, log=True),
        "pooling": (1, 2, 4),
        "layers": Range(3, 11),
        "channels": Range(6, 20, log=True),
        "images": Range(160, 5120, log=True),
    }

    layers: int | None = Field(5, ge=1, le=MAX_LAYERS, description="Depth of the scored network")
    channels: int | None = Field(
        10, ge=1, le=MAX_CHANNELS, description="Width of the scored network"
    )
    images: int | None = Field(
        2560, ge=20, description="Images, split 80/20 into training and validation (none: all)"
    )
    batchnorm: Literal["untouched", "calibrated"] = Field(
        "untouched", description="Keep BatchNorm's initial statistics, or set them from 256 images"
    )
    scaling: Literal["standardised", "raw"] = Field(
        "standardised", description="Whether features get zero mean and unit variance"
    )
    init: Literal["network", "kaiming"] = Field(
        "network", description="Weights: the network's own, or Kaiming normal (fan-in)"
    )
    gain: Annotated[float, Neutral(1)] = Field(
        1.0, gt=0, le=100, description="Factor on every layer's random weights"
    )
    pooling: int = Field(
        1, ge=1, le=8, description="Side of the grid that the last feature map is averaged to"
    )
    head: Literal["sgd", "ridge", "leave-one-out", "fit"] = Field(
        "sgd",
        description="The paper's vote, or ridge: its accuracy, leave-one-out fit or training fit",
    )
    classifiers: int = Field(5, ge=1, le=16, description="Classifiers, each without one fold")
    epochs: int = Field(30, ge=1, le=10_000, description="Epochs for each classifier")
    batch: int = Field(512, ge=1, description="Batch size of the classifiers")
    rate: float = Field(0.25, gt=0, description="Initial learning rate, with cosine decay")
    momentum: float = Field(0.9, ge=0, lt=1, description="SGD momentum")
    ridge: float = Field(0.1, gt=0, description="The ridge head's penalty for each training image")

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        import torch

        from proxies.shared import random_features
        from proxies.shared.initialisation import initialised

        train, valid = data.train, data.valid
        if self.images is not None:
            count = round(TRAIN_SHARE * self.images)
            train, valid = train.first(count), valid.first(self.images - count)
        network = initialised(build(), train.images(slice(2)), self.init, self.gain)
        images = len(train) + len(valid)
        calibrate = self.batchnorm == "calibrated"
        seen, unseen = random_features.extract(network, train, valid, calibrate, self.pooling)
        if self.scaling == "standardised":
            seen, unseen = random_features.standardise(seen, unseen)
        if self.head in ("leave-one-out", "fit"):
            features, labels = torch.cat([seen, unseen]), torch.cat([train.labels, valid.labels])
            left_out = self.head == "leave-one-out"
            fit = random_features.explained_variance(
                features, labels, data.classes, self.ridge, left_out
            )
            return Score(100 * fit, images=images)
        if self.head == "ridge" or data.regression:  # a vote needs classes
            outputs = random_features.ridge(seen, train.labels, unseen, data.classes, self.ridge)
        else:
            outputs = random_features.vote(seen, train.labels, unseen, data.classes, self)
        return Score(data.metric(outputs, valid.labels), images=images)

    def effort(self, train_images: int) -> float:
        return min(self.images or float("inf"), train_images / TRAIN_SHARE)

    def warm_up(self, device: torch.device) -> None:
        from proxies import fast

        fast.warm_up(device)

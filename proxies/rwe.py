"""Random-weight evaluation: Algorithm 1 of the RWE paper (see docs/proxies.md)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from harness.contracts import (
    MAX_CHANNELS,
    MAX_LAYERS,
    Builder,
    Data,
    Neutral,
    Proxy,
    Range,
    Score,
    Unsupported,
)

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
    positions: Annotated[int, Neutral(20_480)] = Field(
        20_480, ge=1, description="With a label at each position, how many of them are sampled"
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
        from proxies.shared.positions import Sample

        train, valid = data.train, data.valid
        if self.images is not None:
            count = round(TRAIN_SHARE * self.images)
            train, valid = train.first(count), valid.first(self.images - count)
        network = initialised(build(), train.images(slice(2)), self.init, self.gain)
        calibrate, sample = self.batchnorm == "calibrated", None
        if data.kind == "positions":
            if self.pooling > 1:
                raise Unsupported("pooling has no meaning with a label at each position")
            sample = Sample(network, data, (train, valid), self.positions, calibrate)
            seen, unseen = sample.seen, sample.unseen
            labels, classes = sample.labels, sample.classes
        else:
            seen, unseen = random_features.extract(network, train, valid, calibrate, self.pooling)
            labels, classes = [train.labels, valid.labels], data.classes
        if data.kind == "multi-label":
            labels = [random_features.known_or_mean(each) for each in labels]
        if self.scaling == "standardised":
            seen, unseen = random_features.standardise(seen, unseen)
        if self.head in ("leave-one-out", "fit"):
            left_out = self.head == "leave-one-out"
            value = 100 * random_features.explained_variance(
                torch.cat([seen, unseen]), torch.cat(labels), classes, self.ridge, left_out
            )
        else:
            outputs = self._predict(data, seen, labels[0], unseen, classes)
            value = data.judge(sample.outputs(outputs) if sample else [(outputs, valid.labels)])
        return Score(value, images=len(train) + len(valid))

    def _predict(
        self,
        data: Data,
        seen: torch.Tensor,
        labels: torch.Tensor,
        unseen: torch.Tensor,
        classes: int,
    ) -> torch.Tensor:
        """What the task's metric takes. For positions, probabilities."""
        from proxies.shared import random_features

        if self.head == "ridge" or labels.is_floating_point():  # a vote needs classes
            outputs = random_features.ridge(seen, labels, unseen, classes, self.ridge)
        elif data.kind == "classes" and not data.is_customised:
            return random_features.vote(seen, labels, unseen, classes, self)
        else:  # a metric other than accuracy has no use for votes
            outputs = random_features.probabilities(seen, labels, unseen, classes, self)
        if data.kind == "multi-label":
            outputs = 4 * outputs - 2  # the logit's tangent at a half, as ridge may pass 0 and 1
        elif data.kind == "classes" and data.is_customised:
            outputs = outputs.clamp(min=random_features.LEAST_PROBABILITY).log()
        return outputs.float() if data.is_customised else outputs

    def effort(self, train_images: int) -> float:
        return min(self.images or float("inf"), train_images / TRAIN_SHARE)

    def warm_up(self, device: torch.device) -> None:
        from proxies import fast

        fast.warm_up(device)

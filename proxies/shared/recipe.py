"""The settings of the proxies that train the whole network. It loads torch only when one runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from harness.contracts import Builder, Checkpoints, Data, Neutral, Proxy

if TYPE_CHECKING:
    import torch

MAX_EPOCHS = 10_000
PASSES_PER_STEP = 3  # a backward pass costs about two forward passes

Optimizer = Literal[
    "adadelta", "adam", "adamax", "adamw", "rmsprop", "sgd", "sgd-momentum", "sgd-nesterov"
]
Scoring = Literal["accuracy", "validation-loss", "training-loss"]


class Recipe(Proxy):
    """Everything about training but its length."""

    images: int | None = Field(None, ge=2, description="Training images (none: all)")
    valid_images: int | None = Field(None, ge=1, description="Validation images (none: all)")
    batch: int = Field(96, ge=2, description="Batch size")
    optimizer: Optimizer = Field("sgd-momentum", description="Momentum, where used, is 0.9")
    rate: float = Field(0.025, gt=0, description="Learning rate at its peak")
    schedule: Literal["cosine", "linear", "constant"] = Field(
        "cosine", description="How the rate decays, step by step"
    )
    final_rate: float = Field(0, ge=0, description="Learning rate at the end of the decay")
    warmup_epochs: int = Field(0, ge=0, description="Epochs over which the rate rises from 0")
    weight_decay: float = Field(3e-4, ge=0, description="L2 penalty, or adamw's decoupled decay")
    clip: float | None = Field(5, gt=0, description="Largest gradient norm (none: no clipping)")
    shift: float = Field(
        0, ge=0, le=0.5, description="Largest random shift, as a share of the image's side"
    )
    flip: bool = Field(False, description="Mirror at random, if that keeps the data's labels")
    cutout: float = Field(
        0, ge=0, le=1, description="Side of the erased square, as a share of the image's side"
    )
    drop_path: float = Field(0, ge=0, lt=1, description="Path dropout, rising linearly to this")
    auxiliary: float = Field(0, ge=0, description="Weight of the auxiliary head's loss")
    label_smoothing: float = Field(0, ge=0, lt=1, description="Label smoothing, for classes")
    precision: Literal["float32", "bfloat16"] = Field(
        "float32", description="Arithmetic on CUDA; the CPU always uses float32"
    )
    cuda_graph: bool = Field(
        True, description="Replay steps as a CUDA graph; turn off if the network branches on data"
    )

    def identity(self) -> dict[str, Any]:
        return {name: value for name, value in super().identity().items() if name != "cuda_graph"}


class TrainingProxy(Recipe):
    """A proxy that runs the training loop with its own settings."""

    revision = 1

    def warm_up(self, device: torch.device) -> None:
        from proxies.shared import training

        training.warm_up(device)

    def _effort(self, train_images: int, epochs: int) -> float:
        return PASSES_PER_STEP * epochs * min(self.images or train_images, train_images)


class ShortTraining(TrainingProxy):
    """Training that stops early, and so can gain from a smoother score than accuracy."""

    score: Annotated[Scoring, Neutral("accuracy")] = Field(
        "accuracy", description="Validation accuracy, or minus the validation or training loss"
    )
    average: Annotated[int, Neutral(1)] = Field(
        1, ge=1, le=MAX_EPOCHS, description="Average the score over this many of the last epochs"
    )

    def _train(self, build: Builder, data: Data, checkpoints: Sequence[int]) -> Checkpoints:
        from proxies.shared.training import train_and_measure

        return train_and_measure(self, build, data, checkpoints, self.score, self.average)

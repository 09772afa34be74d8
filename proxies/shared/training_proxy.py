"""What the proxies that train a network have in common. It loads torch only when one runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from harness.contracts import MAX_CHANNELS, MAX_LAYERS, Builder, Checkpoints, Data, Neutral
from proxies.shared.recipe import Recipe, Scoring

if TYPE_CHECKING:
    import torch

MAX_EPOCHS = 10_000
PASSES_PER_STEP = 3  # a backward pass costs about two forward passes


class TrainingProxy(Recipe):
    """A proxy that runs the training loop with its own settings."""

    revision = 2

    def warm_up(self, device: torch.device) -> None:
        from proxies.shared import training

        training.warm_up(device)

    def _effort(self, train_images: int, epochs: int) -> float:
        return PASSES_PER_STEP * epochs * min(self.images or train_images, train_images)


class ShortTraining(TrainingProxy):
    """Training that stops early, and so can gain from a smoother score than accuracy."""

    # The network of nasnet's references.
    layers: int | None = Field(5, ge=1, le=MAX_LAYERS, description="Depth of the scored network")
    channels: int | None = Field(
        4, ge=1, le=MAX_CHANNELS, description="Width of the scored network"
    )
    score: Annotated[Scoring, Neutral("accuracy")] = Field(
        "accuracy", description="Validation accuracy, or minus the validation or training loss"
    )
    average: Annotated[int, Neutral(1)] = Field(
        1, ge=1, le=MAX_EPOCHS, description="Average the score over this many of the last epochs"
    )

    def _train(self, build: Builder, data: Data, checkpoints: Sequence[int]) -> Checkpoints:
        from proxies.shared.training import train_and_measure

        return train_and_measure(self, build, data, checkpoints, self.score, self.average)

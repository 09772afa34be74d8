"""Low-fidelity training: a smaller network on a shorter schedule."""

from pydantic import Field

from harness.contracts import Builder, Data, Range, Score
from proxies.shared.training_proxy import MAX_EPOCHS, ShortTraining


class LowFidelity(ShortTraining):
    """Validation accuracy of a shrunken network after a short cosine schedule."""

    # The RWE paper gives the size and the epochs; the rest is DARTS's recipe.
    paper = {
        "layers": 8,
        "channels": 16,
        "epochs": 20,
        "images": None,
        "valid_images": None,
        "batch": 96,
        "rate": 0.025,
        "shift": 0.125,
        "flip": True,
    }
    tunable = {
        "layers": Range(2, 8),
        "channels": Range(4, 16, log=True),
        "epochs": Range(1, 4),
        "images": Range(256, 4096, log=True),
        "batch": (16, 32, 64),
        "rate": Range(0.01, 0.4, log=True),
    }

    epochs: int = Field(2, ge=1, le=MAX_EPOCHS, description="Length of the schedule")
    images: int | None = Field(2048, ge=2, description="Training images (none: all)")
    valid_images: int | None = Field(1024, ge=1, description="Validation images (none: all)")
    batch: int = Field(32, ge=2, description="Batch size")
    rate: float = Field(0.1, gt=0, description="Learning rate at its peak")

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        (measure,) = self._train(build, data, [self.epochs])
        return measure()

    def effort(self, train_images: int) -> float:
        return self._effort(train_images, self.epochs)

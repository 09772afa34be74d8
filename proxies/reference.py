"""Full training, whose test accuracy is the ground truth."""

from pydantic import Field

from harness.contracts import Builder, Data, Score
from proxies.shared.training_proxy import MAX_EPOCHS, TrainingProxy


class Reference(TrainingProxy):
    """Test accuracy of the full-size network after full training."""

    # The RWE paper's CIFAR-10 recipe. On 32x32 images, the shift is 4 pixels and the cutout 16.
    paper = {
        "epochs": 600,
        "images": None,
        "batch": 96,
        "rate": 0.025,
        "shift": 0.125,
        "flip": True,
        "cutout": 0.5,
        "drop_path": 0.2,
        "auxiliary": 0.4,
    }

    epochs: int = Field(4, ge=1, le=MAX_EPOCHS, description="Length of the schedule")
    batch: int = Field(64, ge=2, description="Batch size")
    rate: float = Field(0.1, gt=0, description="Learning rate at its peak")

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.shared.training import train_and_measure

        (measure,) = train_and_measure(self, build, data, [self.epochs])
        return measure()

    def effort(self, train_images: int) -> float:
        return self._effort(train_images, self.epochs)

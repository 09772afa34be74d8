"""Reduced-epoch training with each of seven optimizers (Kyriakides and Margaritis, 2019)."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, create_model, field_validator

from harness.contracts import Builder, Checkpoints, Data, Range
from proxies.shared.recipe import Optimizer
from proxies.shared.training_proxy import MAX_EPOCHS, ShortTraining


class Reduced(ShortTraining):
    """Validation accuracy at several epochs of one run at a constant rate."""

    paper = {
        "layers": None,
        "channels": None,
        "epochs": (1, 5, 10, 20, 50),
        "images": None,
        "valid_images": None,
        "batch": 256,
        "clip": None,
    }
    tunable = {
        "layers": Range(2, 8),
        "channels": Range(4, 16, log=True),
        "images": Range(256, 4096, log=True),
        "batch": (16, 32, 64),
    }

    # docs/proxies.md says how the quick values were chosen.
    epochs: tuple[Annotated[int, Field(ge=1, le=MAX_EPOCHS)], ...] = Field(
        (1, 2), min_length=1, max_length=100, description="Epochs after which to score"
    )
    images: int | None = Field(1024, ge=2, description="Training images (none: all)")
    valid_images: int | None = Field(512, ge=1, description="Validation images (none: all)")
    batch: int = Field(16, ge=2, description="Batch size")
    schedule: Literal["constant"] = Field(
        "constant", description="Constant, so that each checkpoint equals a run of its length"
    )
    drop_path: float = Field(0, ge=0, le=0, description="Off: it would depend on the last epoch")
    weight_decay: float = Field(0, ge=0, description="L2 penalty")

    @field_validator("epochs")
    @classmethod
    def _in_order(cls, epochs: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(epochs)))

    def checkpoints(self) -> Sequence[str]:
        return [str(epoch) for epoch in self.epochs]

    def evaluate(self, build: Builder, data: Data, seed: int) -> Checkpoints:
        return self._train(build, data, self.epochs)

    def effort(self, train_images: int) -> float:
        return self._effort(train_images, self.epochs[-1])


def _with_optimizer(name: str, optimizer: Optimizer, quick_rate: float, paper_rate: float) -> Any:
    only_this: Any = Literal[optimizer]
    variant = create_model(
        name,
        __base__=Reduced,
        __module__=__name__,
        __doc__=f"Validation accuracy at several epochs of constant-rate {optimizer}.",
        optimizer=(only_this, Field(optimizer, description="The optimizer")),
        rate=(float, Field(quick_rate, gt=0, description="Learning rate")),
    )
    variant.paper = {**Reduced.paper, "rate": paper_rate}
    variant.tunable = {**Reduced.tunable, "rate": Range(quick_rate / 30, quick_rate * 3, log=True)}
    return variant


# The paper states no rates, so `paper` takes torch's defaults. `quick` has only 128
# steps in which to learn, and needs larger ones, with clipping for networks without BatchNorm.
Adadelta = _with_optimizer("Adadelta", "adadelta", 1.0, 1.0)
Adam = _with_optimizer("Adam", "adam", 0.005, 0.001)
Adamax = _with_optimizer("Adamax", "adamax", 0.01, 0.002)
RMSprop = _with_optimizer("RMSprop", "rmsprop", 0.0015, 0.01)
SGD = _with_optimizer("SGD", "sgd", 0.1, 0.001)
SGDMomentum = _with_optimizer("SGDMomentum", "sgd-momentum", 0.025, 0.001)
SGDNesterov = _with_optimizer("SGDNesterov", "sgd-nesterov", 0.025, 0.001)

"""The settings of a training run, shared by every proxy that trains the whole network."""

from typing import Any, Literal

from pydantic import Field

from harness.contracts import Proxy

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
        True, description="Replay steps as a CUDA graph, if the network declares static_graph"
    )

    def identity(self) -> dict[str, Any]:
        return {name: value for name, value in super().identity().items() if name != "cuda_graph"}

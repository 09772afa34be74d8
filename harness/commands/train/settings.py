"""The keys of `train`, its two recipes, and the job that they describe."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, create_model

from harness import registry
from harness.contracts import InputError, Proxy, Space
from harness.registry import REFERENCE
from harness.settings.config import SIZE, Config
from harness.settings.models import MAX_WORKERS, RunnerSettings
from harness.settings.values import validate

Reference = registry.references().load(REFERENCE)
Precision = Literal["float32", "bfloat16"]
QUICK_EPOCHS = 3

# The RWE paper's transfer. It gives no size, auxiliary weight or clip, so those are DARTS's.
_IMAGENET = {
    "epochs": 250,
    "batch": 1024,
    "rate": 0.5,
    "schedule": "linear",
    "final_rate": 1e-5,
    "warmup_epochs": 5,
    "weight_decay": 3e-5,
    "label_smoothing": 0.1,
    "flip": True,
    "auxiliary": 0.4,
    "clip": 5,
}
RECIPES: dict[tuple[str, str], Mapping[str, Any]] = {
    ("cifar", "quick"): {"epochs": QUICK_EPOCHS},
    ("cifar", "paper"): Reference.paper,
    ("imagenet", "quick"): _IMAGENET | {"epochs": 12, "batch": 64, "rate": 0.1},
    ("imagenet", "paper"): _IMAGENET | {"layers": 14, "channels": 48},
}
"""What each recipe and preset changes in the reference's defaults."""
STREAMING_KEYS = {"crop_area", "jitter"}
CROP_SIDES = {"quick": 64, "paper": 224}
WARMUP_SHARE = 0.2
"""A shortened schedule spends at most this share on its default warm-up."""


class JobSettings(RunnerSettings):
    """The keys of `train` that are not the reference's."""

    unlisted = ("cluster", "timeout", "store")

    spaces: tuple[str, ...] = Field(
        ("nasnet",), min_length=1, description="One space: a name, or module:Class"
    )
    architectures: str | None = Field(
        None,
        min_length=1,
        coerce_numbers_to_str=True,
        description="An architecture's text, or a file of them (none: one drawn with the seed)",
    )
    pick: int | None = Field(
        None, description="Which of a file's architectures: 1 is the first, and -1 the last"
    )
    recipe: Literal["cifar", "imagenet"] = Field(
        "cifar", description="cifar, or imagenet, which streams a folder; each sets other defaults"
    )
    image_size: int | None = Field(
        None,
        ge=8,
        le=1024,
        description="Side of the images (none: as they are; for imagenet 64, paper 224)",
    )
    crop_area: float = Field(
        0.08, gt=0, le=1, description="imagenet: the least share of an image that a crop covers"
    )
    jitter: float = Field(
        0.4, ge=0, le=1, description="imagenet: colour jitter's strength; the hue's is half of it"
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the weights, order and augmentation")
    workers: int | None = Field(
        None, ge=0, le=MAX_WORKERS, description="imagenet: decoding processes for each rank"
    )
    cluster: None = Field(None, description="Not for train, which spans GPUs through torchrun")
    device: str = Field("auto", description="auto, cpu, cuda, or one GPU such as cuda:1")
    trained_weights: bool = Field(
        False, description="Start from the weights that your network has (false: fresh ones)"
    )
    export: bool = Field(True, description="Write model.pt2 with torch.export, which takes a while")


_recipe_fields: dict[str, Any] = {
    key: (field.annotation, field) for key, field in Reference.model_fields.items()
} | {
    "epochs": (int, Field(QUICK_EPOCHS, description="Length of the schedule")),
    "valid_images": (int | None, Field(None, ge=1, description="Test images (none: all)")),
    "precision": (
        Precision,
        Field("bfloat16", description="bfloat16 (mixed) or float32 on CUDA; the CPU uses float32"),
    ),
}
TrainSettings = create_model("TrainSettings", __base__=JobSettings, **_recipe_fields)


def recipe_of(config: Config[TrainSettings]) -> Proxy:
    """The named recipe under the preset, with the user's changes and the network's size."""
    settings, ((name, space),) = config.settings, config.spaces.items()
    defaults = {"precision": "bfloat16", **RECIPES[settings.recipe, settings.preset]}
    sized = {
        key: getattr(space, key)
        for key in SIZE
        if key in config.asked.get(name, {}) or key not in defaults
    }
    given = config.asked.get(REFERENCE, {}) | {
        key: getattr(settings, key) for key in settings.model_fields_set & _recipe_fields.keys()
    }
    values = dict(validate(Reference, defaults | sized | given))
    if "warmup_epochs" not in given:
        values["warmup_epochs"] = min(values["warmup_epochs"], int(WARMUP_SHARE * values["epochs"]))
    if values["warmup_epochs"] >= values["epochs"]:
        raise InputError(f"warmup_epochs must be less than epochs, which is {values['epochs']}")
    size = {key: values[key] or getattr(space, key) for key in SIZE}
    validate(type(space), dict(space) | size)  # the space may have narrower bounds
    return validate(Reference, values | size)


@dataclass(frozen=True)
class Job:
    """What to train, and how."""

    settings: JobSettings
    space_name: str
    space: Space[Any]
    architecture: str
    recipe: Proxy

    @property
    def streams(self) -> bool:
        """Whether this is the ImageNet recipe, which decodes its images as it goes."""
        return self.settings.recipe == "imagenet"

    @property
    def image_size(self) -> int | None:
        """The side that a folder's images are brought to."""
        default = CROP_SIDES[self.settings.preset] if self.streams else None
        return self.settings.image_size or default

    def keys(self) -> dict[str, Any]:
        """With the data, the keys that repeat this run under either preset."""
        own = {"recipe", "seed"} | (STREAMING_KEYS if self.streams else set())
        unused = () if self.space.resizable else SIZE
        return {
            "spaces": self.space_name,
            "architectures": self.architecture,
            **self.settings.model_dump(mode="json", include=own),
            "image_size": self.image_size,
            **{key: value for key, value in self.recipe.identity().items() if key not in unused},
            **{
                f"{self.space_name}.{key}": value
                for key, value in self.space.identity().items()
                if key not in SIZE
            },
        }


def derived_seed(*parts: int | str) -> int:
    """A seed that depends on these alone, and not on what was drawn before."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])

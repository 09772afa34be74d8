"""torchvision's classification models, with the ImageNet accuracies in its metadata."""

from __future__ import annotations

import math
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING, Any

from harness.contracts import Blueprint, InputError, Table, Unsupported
from spaces.shared.base import ImageSpace
from spaces.shared.published import Fetch

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import nn

IMAGENET = (3, 224, 224), 1000
WEIGHTS = "IMAGENET1K_V1"
"""Each model's first weights from ImageNet-1K alone. Only some have the later, better recipe's."""
LEAST_SIDE = 64
"""The smallest image that all the models take, but for Inception v3 and MaxViT."""
INCEPTION_SIDE = 75
PATCH_SIDE = 32


class Torchvision(ImageSpace[str]):
    """torchvision's classification models, by name, with their ImageNet accuracies."""

    resizable = False
    published_input = IMAGENET
    report_notes = (
        "torchvision's models were trained with different recipes and at different resolutions. "
        "Newer families had stronger recipes, so a proxy that favours them gets credit for their "
        "training as well as for their architecture.",
        f"A torchvision model enlarges images that are under {LEAST_SIDE} pixels to that size "
        f"({INCEPTION_SIDE} for inception_v3; maxvit_t always takes 224). params and flops are "
        "counted at each model's published input, without auxiliary heads.",
    )

    def sample(self, rng: Generator) -> str:
        return list(_weights())[rng.integers(len(_weights()))]

    def parse(self, text: str) -> str:
        if (name := text.strip().lower()) not in _weights():
            hint = "".join(f" Did you mean {n}?" for n in get_close_matches(name, _weights(), 1))
            raise InputError(f"torchvision has no model {text!r} with {WEIGHTS} weights.{hint}")
        return name

    def format(self, genome: str) -> str:
        return genome

    def fixed_count(self) -> int:
        return len(_weights())

    def build(self, genome: str, blueprint: Blueprint) -> nn.Module:
        from torchvision.models import get_model

        from spaces.networks.operations import Fitted

        if len(blueprint.shape) != 3 or blueprint.shape[0] not in (1, 3):
            raise Unsupported("torchvision's models take only grey or RGB images")
        size = _input_size(genome, blueprint)
        model = get_model(genome, num_classes=blueprint.classes, **_options(genome, size))
        network: nn.Module = model if blueprint.shape == (3, *size) else Fitted(model, size)
        return network

    def published_table(self, fetch: Fetch) -> Table:
        import torchvision

        return Table(
            accuracy={
                name: [weights.meta["_metrics"]["ImageNet-1K"]["acc@1"]]
                for name, weights in _weights().items()
            },
            metric="top-1 accuracy (%)",
            data="ImageNet-1K",
            class_names=tuple(_weights()["resnet18"].meta["categories"]),
            recipe=f"Each model's {WEIGHTS} weights. Their recipes differ",
            credit=f"The metadata of torchvision {torchvision.__version__}",
        )


@cache
def _weights() -> dict[str, Any]:
    from torchvision import models

    every = {name: models.get_model_weights(name) for name in models.list_models(models)}
    return {name: each[WEIGHTS] for name, each in every.items() if WEIGHTS in each.__members__}


def _input_size(name: str, blueprint: Blueprint) -> tuple[int, int]:
    """The model's published input for ImageNet, and otherwise the nearest to the data's."""
    if (blueprint.shape, blueprint.classes) == IMAGENET or name.startswith("maxvit"):
        (side,) = _weights()[name].transforms().crop_size
        return side, side
    least = INCEPTION_SIDE if name.startswith("inception") else LEAST_SIDE
    height, width = (max(side, least) for side in blueprint.shape[1:])
    if name.startswith("vit"):
        side = PATCH_SIDE * math.ceil(max(height, width) / PATCH_SIDE)
        return side, side
    return height, width


def _options(name: str, size: tuple[int, int]) -> dict[str, Any]:
    if name.startswith("vit"):
        return {"image_size": size[0]}
    if name.startswith(("googlenet", "inception")):
        return {"aux_logits": False, "init_weights": True}
    return {}

"""Features of a network's wiring, for `calibrate` and `select` to learn from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field

from harness.contracts import MAX_CHANNELS, MAX_LAYERS, Builder, Data, Proxy, Score

if TYPE_CHECKING:
    import torch

QUANTITIES = {
    "weighted": "weighted layers",
    "spatial": "spatial convolutions",
    "dense": "dense spatial convolutions",
    "pooling": "poolings",
    "activation": "activations",
    "attention": "attention layers",
    "reach": "pixels of reach",
}
SUMS = {
    "least": "the fewest {} along any path",
    "most": "the most {} along any path",
    "walk": "the mean number of {} along a walk that splits evenly at each merge",
    "mean": "the mean number of {} over all paths",
    "total": "the total number of {}",
}
STAGES = {
    "early": "on the larger feature maps",
    "middle": "on the second smallest feature maps",
    "late": "on the smallest feature maps",
}
AT_STAGES = {"weighted": "weighted layers", "reach": "pixels of reach", "weights": "weights"}

FEATURES = {
    **{
        f"{quantity}_{kind}": phrase.format(words)
        for quantity, words in QUANTITIES.items()
        for kind, phrase in SUMS.items()
    },
    **{
        f"{quantity}_{stage}": f"the number of {words} {where}"
        for quantity, words in AT_STAGES.items()
        for stage, where in STAGES.items()
    },
    "paths": "the number of paths from input to output",
    "weights": "the number of weights in use",
    "multiply_adds": "the number of multiply-adds in use",
    "width_mean": "the mean width of the weighted layers",
    "width_most": "the width of the widest layer",
    "width_bottleneck": "the width of the narrowest layer on the widest path",
    "resolution": "the mean resolution of the weighted layers",
}


class Structure(Proxy):
    """Statistics of the paths through the network, to learn from. It needs no images."""

    revision = 1
    counts_size = True
    features = FEATURES

    layers: int | None = Field(
        5, ge=1, le=MAX_LAYERS, description="Trace at most this depth (none: full size)"
    )
    channels: int | None = Field(
        16, ge=1, le=MAX_CHANNELS, description="Trace at most this width (none: full size)"
    )

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.shared.anatomy import Specimen
        from proxies.structure.features import features_of, live_graph

        description = Specimen(build(), data.train.images(slice(2))).description
        return Score(0, extras=features_of(live_graph(description)))

    def scored_size(self, layers: int, channels: int) -> tuple[int, int]:
        return min(self.layers or layers, layers), min(self.channels or channels, channels)

    def effort(self, train_images: int) -> float:
        return 3

    def warm_up(self, device: torch.device) -> None:
        import torch

        from proxies.shared.anatomy import describe
        from proxies.structure.features import features_of, live_graph

        features_of(live_graph(describe(torch.nn.Linear(1, 1), torch.zeros(2, 1))))

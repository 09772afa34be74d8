"""Zero-cost proxies: scores of an untrained network, from at most a few batches."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, TypeVar

from pydantic import Field

from harness.contracts import (
    Builder,
    Data,
    PopulationProxy,
    Proxy,
    Range,
    Score,
    Unsupported,
    sharing,
)

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from proxies.shared.anatomy import Specimen
    from proxies.zero_cost.gradients import Backward, Jacobian

T = TypeVar("T")
Init = Literal["network", "gaussian", "kaiming"]
InitSetting = Annotated[
    Init, Field(description="Weights: the network's own, N(0, 1), or Kaiming normal (fan-in)")
]
NO_CLASSES = {
    "regression": "this is a regression",
    "multi-label": "a row may have several",
    "positions": "each position has its own",
}
BatchSetting = Annotated[int, Field(ge=2, le=4096, description="Images in a batch")]


class ZeroCost(Proxy):
    """A proxy that measures one freshly initialised network."""

    version = 2
    revision = 2
    shares_weights = True
    tunable = {
        "init": ("network", "gaussian", "kaiming"),
        "layers": Range(3, 20),
        "channels": Range(4, 32, log=True),
    }

    revives: ClassVar[bool] = True
    """Whether a head or a branch that starts at zero, and so hides layers, gets usual values."""
    needs_logits: ClassVar[bool] = True
    """If not, it leaves out a head that has outputs for each position, which may be very many."""
    perturbs_inputs: ClassVar[bool] = False
    """Whether it feeds noise in their place, or takes gradients by them."""

    init: InitSetting = "network"

    def _specimen(self, build: Builder, data: Data) -> Specimen:
        from proxies.zero_cost.probing import prepare

        if self.perturbs_inputs and data.has_mixed_inputs:
            raise Unsupported("needs inputs that are all floats or all whole numbers, and not both")

        def make() -> Specimen:
            specimen = prepare(build(), data.train.images(slice(2)), self.init, self.revives)
            specimen.skips_head = data.kind == "positions" and not self.needs_logits
            return specimen

        # A plain network needs no reviving, and no pass changes it. Others are built again.
        return self._shared("network", make, lambda each: each.is_plain)

    def _shared(
        self, name: Hashable, compute: Callable[[], T], may_keep: Callable[[T], bool] = bool
    ) -> T:
        """What `compute` gives, or gave to another proxy with these weights."""
        value: T = sharing.get()((name, self.init), compute, may_keep)
        return value

    def _backward(self, specimen: Specimen, data: Data, size: int) -> Backward:
        from proxies.zero_cost.gradients import backward

        batch = _batch(data, slice(size))
        return self._shared(("backward", size), lambda: backward(specimen, *batch))

    def _jacobian(self, specimen: Specimen, data: Data, size: int) -> Jacobian:
        from proxies.zero_cost.gradients import jacobian

        images, rows = data.train.images(slice(size)), _fitting(specimen, data, size)
        return self._shared(("jacobian", size), lambda: jacobian(specimen, images, rows))

    def warm_up(self, device: torch.device) -> None:
        from proxies import fast

        for module in iter_modules(__path__):
            import_module(f"{__name__}.{module.name}")
        fast.warm_up(device)


def _batch_size(data: Data, wanted: int) -> int:
    if len(data.train) < 2:
        raise Unsupported("needs at least 2 training images")
    return min(wanted, len(data.train))


def _fitting(specimen: Specimen, data: Data, size: int) -> int:
    """Fewer rows, if their logits would fill the memory, as those of a large vocabulary do."""
    return min(size, max(2, specimen.rows_per_pass(data) or size))


def _batch(data: Data, part: slice) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The inputs, and the loss as a function of the network's outputs."""
    return data.train.images(part), partial(data.loss, labels=data.train.labels[part])


class OneBatch(ZeroCost):
    """A proxy that measures the network on the first training images."""

    paper = {"batch": 64}
    tunable = {**ZeroCost.tunable, "batch": Range(8, 64, log=True)}
    passes: ClassVar[float] = 3
    """Work for each image, in forward passes."""

    batch: BatchSetting = 16

    @abstractmethod
    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        """The score on a batch of this size."""

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        size, specimen = _batch_size(data, self.batch), self._specimen(build, data)
        if self.needs_logits and not self.perturbs_inputs:  # `jacobian` takes its rows in pieces
            size = _fitting(specimen, data, size)
        return Score(self._measure(specimen, data, size), images=size)

    def effort(self, train_images: int) -> float:
        return self.passes * min(self.batch, train_images)


class L2Norm(ZeroCost):
    """Sum of the layers' weight norms (Abdelfattah et al., 2021)."""

    revives = False

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.zero_cost.probing import total

        specimen = self._specimen(build, data)
        return Score(total(weight.norm() for weight in specimen.by_layer(specimen.weights())))

    def effort(self, train_images: int) -> float:
        return 1


class SynFlow(ZeroCost):
    """Log of the synaptic flow through all paths, without data (Tanaka et al., 2020)."""

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.zero_cost.synflow import synflow

        return Score(synflow(self._specimen(build, data)), images=1)

    def effort(self, train_images: int) -> float:
        return 30  # One image, but double precision has no fast convolution.


class GradNorm(OneBatch):
    """Sum of the layers' gradient norms (Abdelfattah et al., 2021)."""

    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        return self._backward(specimen, data, size).grad_norm


class SNIP(OneBatch):
    """Sum of |weight x gradient| (Lee et al., 2019)."""

    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        return self._backward(specimen, data, size).snip


class Plain(OneBatch):
    """Signed sum of weight x gradient (Abdelfattah et al., 2021)."""

    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        return self._backward(specimen, data, size).plain


class GraSP(OneBatch):
    """Minus the sum of weight x Hessian-gradient product (Wang et al., 2020)."""

    passes = 12

    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        from proxies.zero_cost.gradients import grasp

        return grasp(specimen, *_batch(data, slice(size)))


class Fisher(OneBatch):
    """Estimated loss from removing each channel, summed (Turner et al., 2020)."""

    passes = 2

    per: Literal["weight", "channel"] = Field(
        "weight", description="Count a channel once for each of its weights (Suite-Zero), or once"
    )

    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        from proxies.zero_cost.gradients import traced_fisher

        if specimen.is_plain:
            return self._backward(specimen, data, size).fisher[self.per]
        return traced_fisher(specimen, *_batch(data, slice(size)))[self.per]


class JacobCov(OneBatch):
    """How uncorrelated the images' input gradients are (Mellor et al., 2020)."""

    perturbs_inputs = True
    passes = 2

    batch: BatchSetting = 64  # as for EPE-NAS, which then needs no pass of its own

    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        from proxies.zero_cost.gradients import jacov

        return jacov(self._jacobian(specimen, data, size))


class EPENAS(OneBatch):
    """How uncorrelated the input gradients are within each class (Lopes et al., 2021)."""

    perturbs_inputs = True
    passes = 2

    batch: BatchSetting = 64

    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        from proxies.zero_cost.gradients import epe_nas

        if data.kind != "classes":
            raise Unsupported(f"needs one class for each row, and {NO_CLASSES[data.kind]}")
        return epe_nas(self._jacobian(specimen, data, size), data.train.labels[:size])


class NWOT(OneBatch):
    """How well ReLU patterns tell images apart (NASWOT; Mellor et al., 2021)."""

    needs_logits = False
    passes = 1

    batch: BatchSetting = 32

    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        from proxies.zero_cost.activations import nwot

        return nwot(specimen, data.train.images(slice(size)))


class SWAP(OneBatch):
    """Number of distinct on/off patterns of ReLU units over a batch (Peng et al., 2024)."""

    needs_logits = False
    paper = {}
    passes = 1

    init: InitSetting = "gaussian"
    batch: int = Field(32, ge=2, le=64, description="Images in the batch, and bits in a pattern")

    def _measure(self, specimen: Specimen, data: Data, size: int) -> float:
        from proxies.zero_cost.activations import swap

        return swap(specimen, data.train.images(slice(size)))


class Zen(ZeroCost):
    """Log sensitivity of the last feature map to Gaussian input (Lin et al., 2021)."""

    needs_logits = False
    perturbs_inputs = True
    paper = {"batch": 64}

    init: InitSetting = "gaussian"
    batch: BatchSetting = 16
    step: float = Field(0.01, gt=0, le=1, description="Size of the input's perturbation")
    momentum: float = Field(
        0.1, gt=0, le=1, description="Of BatchNorm's variances (authors' code: 0.1; formula: 1)"
    )

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.zero_cost.probing import noise
        from proxies.zero_cost.zen import zen

        specimen = self._specimen(build, data)
        values, directions = noise(specimen, self.batch), noise(specimen, self.batch)
        moved = [x + self.step * direction for x, direction in zip(values, directions, strict=True)]
        value = zen(specimen, values, moved, self.momentum)
        return Score(value, images=2 * self.batch)

    def effort(self, train_images: int) -> float:
        return 2 * self.batch


class ZiCo(ZeroCost):
    """How steady each weight's gradient is from batch to batch (Li et al., 2023)."""

    paper = {"batch": 128}

    batch: BatchSetting = 16
    batches: int = Field(2, ge=2, le=64, description="Batches whose gradients are compared")

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.zero_cost.gradients import layer_gradients, zico

        size = min(self.batch, len(data.train) // self.batches)
        if size < 2:
            raise Unsupported(f"needs at least {2 * self.batches} training images")
        specimen = self._specimen(build, data)
        size = _fitting(specimen, data, size)
        by_batch = [self._backward(specimen, data, size).by_layer] if specimen.is_plain else []
        for start in range(size * len(by_batch), size * self.batches, size):
            by_batch.append(layer_gradients(specimen, *_batch(data, slice(start, start + size))))
        return Score(zico(by_batch), images=size * self.batches)

    def effort(self, train_images: int) -> float:
        return 3 * min(self.batch * self.batches, train_images)


class MeCo(ZeroCost):
    """Sum of the least eigenvalues of channel correlations, on one image (Jiang et al., 2023)."""

    modules: Literal["all", "leaves"] = Field(
        "all", description="Sum over all modules (authors' code), or only over single layers"
    )
    noise_side: int | None = Field(
        None, ge=2, le=1024, description="Side of a Gaussian image to use (none: a real image)"
    )

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.zero_cost.activations import meco
        from proxies.zero_cost.probing import gaussian

        specimen, image = self._specimen(build, data), data.train.images(slice(1))
        if side := self.noise_side:
            if image.dim() != 4:
                raise Unsupported("noise_side is only for images")
            image = gaussian(1, (image.shape[1], side, side), data.device)
        return Score(meco(specimen, image, leaves_only=self.modules == "leaves"), images=2)

    def effort(self, train_images: int) -> float:
        return 20  # Mostly eigenvalues.


class NEAR(ZeroCost):
    """Sum of the effective ranks of the layers' outputs (Husistein et al., 2025)."""

    needs_logits = False
    paper = {"batch": 64, "images": 4096}
    tunable = OneBatch.tunable

    batch: BatchSetting = 16
    images: int = Field(
        256, ge=2, description="Most images, which only layers with many channels need"
    )

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.zero_cost.activations import near

        size = _batch_size(data, min(self.batch, self.images))
        starts = range(0, min(self.images, len(data.train)) - size + 1, size)
        batches = (data.train.images(slice(start, start + size)) for start in starts)
        return Score(*near(self._specimen(build, data), batches))

    def effort(self, train_images: int) -> float:
        return 20 + min(self.batch, train_images)  # One batch usually does, with its eigenvalues.


class AZNAS(ZeroCost, PopulationProxy):
    """Log-rank sum of expressivity, progressivity, trainability and size (Lee and Ham, 2024)."""

    needs_logits = False
    perturbs_inputs = True
    version = 1
    shares_weights = False  # No other score starts from Kaiming weights.
    paper = {"batch": 64}

    init: InitSetting = "kaiming"
    batch: BatchSetting = 32

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        from proxies.zero_cost.az_nas import measurements
        from proxies.zero_cost.probing import frozen_if_plain, noise

        specimen = self._specimen(build, data)
        with frozen_if_plain(specimen):
            extras = measurements(specimen, noise(specimen, self.batch))
        return Score(extras["expressivity"], images=self.batch, extras=extras)

    def aggregate(self, extras: Sequence[Mapping[str, float]]) -> Sequence[float]:
        import numpy as np
        from scipy.stats import rankdata

        names = ("expressivity", "progressivity", "trainability", "complexity")
        ranks = np.array([rankdata([row[name] for row in extras]) for name in names])
        return [float(score) for score in np.log(ranks / len(extras)).sum(axis=0)]

    def effort(self, train_images: int) -> float:
        return 2 * self.batch

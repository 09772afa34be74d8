"""What a proxy or a space has to provide. This file imports nothing of the project, nor torch."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    import torch
    from numpy.random import Generator
    from numpy.typing import NDArray

Genome = TypeVar("Genome")

MAX_LAYERS = 1000
MAX_CHANNELS = 4096
IGNORED = -100
"""A label that counts in no loss and no metric."""
TaskKind = Literal["classes", "regression", "multi-label", "positions"]

cpu_kernels = ContextVar("cpu_kernels", default=True)
"""False under `kernels=false`, when a proxy has to compute with plain torch."""
LayerCopies = Literal["never", "drawn", "zeros"]
layer_copies = ContextVar[LayerCopies]("layer_copies", default="never")
"""Whether a built-in space may copy layers that it has made before, and with what weights."""
Share = Callable[[Hashable, Callable[[], Any], Callable[[Any], bool]], Any]
sharing = ContextVar[Share]("sharing", default=lambda name, compute, may_keep: compute())
"""How a built-in proxy that `shares_weights` takes work that another has done on the network.

The name stands for all that the evaluation has done so far. Its cost and torch's generator go on
from where the other's stood. A value that `may_keep` accepts must never be changed.
"""


class InputError(ValueError):
    """The user's input is wrong. The message is shown as it is, without a traceback."""


class Unsupported(Exception):
    """This proxy cannot score this network. The message gives the reason."""


@dataclass(frozen=True)
class Neutral:
    """Marks a setting that was added later, as in `gain: Annotated[float, Neutral(1)] = 1`.

    At this value it changes nothing, so it stays out of the key, and earlier results still count.
    """

    value: Any

    @staticmethod
    def values_of(model: BaseModel) -> dict[str, Any]:
        """The neutral value of each of the model's settings that has one."""
        return {
            name: mark.value
            for name, setting in type(model).model_fields.items()
            for mark in setting.metadata
            if isinstance(mark, Neutral)
        }

    @staticmethod
    def settings_of(model: BaseModel) -> set[str]:
        """The model's settings that have their neutral value."""
        neutral = Neutral.values_of(model)
        return {name for name, value in neutral.items() if getattr(model, name) == value}


class Plugin(BaseModel):
    """A plug-in is its own settings. Its defaults are the `quick` preset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: ClassVar[int] = 1
    """Raise it when the same settings would give another result, so that it is computed again."""

    paper: ClassVar[Mapping[str, Any]] = {}
    """The settings that `preset=paper` changes."""

    def identity(self) -> dict[str, Any]:
        """The settings that can affect a score."""
        return self.model_dump(mode="json", exclude=Neutral.settings_of(self))


@dataclass(frozen=True)
class Blueprint:
    """Everything about a network that its genome leaves open."""

    shape: tuple[int, ...]
    """One input's shape. For an image it is channels, height and width."""
    classes: int
    """The outputs: one for each class, or for each target of a regression."""
    layers: int
    channels: int
    auxiliary: bool = False
    """In training mode, return (logits, auxiliary logits), if the space has such a head."""
    drop_path: bool = False
    """Drop paths at the rate in a `drop_path_rate` buffer, if the space has paths to drop."""
    imagenet_stem: bool = False
    """Shrink the image eightfold before the first searched layer."""
    vocabulary: int | None = None
    """If the inputs are token ids, one more than the largest."""
    inputs: Mapping[str, tuple[int, ...]] = field(default_factory=dict, hash=False)
    """If the inputs are a dictionary, the shape of each. `shape` is then the first one's."""


Builder = Callable[..., "torch.nn.Module"]
"""Returns a fresh network on the data's device. Keywords replace fields of the `Blueprint`.

A network maps inputs to logits, and its head is the last weighted layer that runs. Any network
may list its main stages in `blocks()`. `features(images)`, the last feature map, and `head` are
used only on the built-in ones.
"""


class Table(BaseModel):
    """Ground truth for one space, from one recipe on one data set."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: Literal[3] = 3
    accuracy: dict[str, list[float]]
    """Canonical architecture text to accuracy in percent, one value for each seed."""
    validation: dict[str, list[float]] = {}
    """The same on validation data, if `accuracy` is on test data. Choices are made on this."""
    lineage: dict[str, tuple[int, int]] = {}
    """Architecture to (lineage, generation), where architectures have relatives."""
    metric: str = "accuracy (%)"
    data: str = ""
    """The data set's name. Empty if unknown."""
    data_fingerprint: str = ""
    class_names: tuple[str, ...] = ()
    space: str = ""
    space_version: int | None = None
    space_settings: dict[str, Any] = {}
    recipe: str = ""
    credit: str = ""
    command: str = ""
    """The command that rebuilds the table."""
    editions: tuple[int, ...] = ()
    """The sizes that the table had before it grew. A sample takes older rows first."""
    seconds: float | None = None
    """The mean time of one training, on the hardware that `recipe` names."""
    reference: dict[str, Any] = {}
    """The settings of the reference that trained it, if the harness did."""

    @property
    def ceiling(self) -> float:
        """The most that the ground truth can be."""
        return 100 if self.metric.endswith("(%)") else math.inf


@dataclass(frozen=True)
class PublishedRuns:
    """Results at several numbers of epochs, for some architectures of a space's first table."""

    architectures: Sequence[str]
    epochs: Sequence[int]
    """Rising, and ending with the full training."""
    metrics: Mapping[str, NDArray[Any]]
    """By name, a row for each architecture and a column for each of `epochs`. Higher is better.

    Choices are made on the first.
    """
    separate: bool
    """Whether each column is a run of its own, annealed to its end, and so paid for in full.

    Otherwise the columns are epochs of one long run, which can go on from any of them.
    """
    credit: str
    has_validation: bool = True
    """False if the first metric is on the test data, as the table's figure is."""
    seconds_per_epoch: NDArray[Any] | None = None
    """For each architecture, if a time is published."""
    timing: str = ""
    """The run and the hardware that the time is from."""
    parameters: NDArray[Any] | None = None
    """Each architecture's count, if it is known without building the network."""


@dataclass(frozen=True)
class RemoteFile:
    """A download, kept in the cache under `name`."""

    name: str
    url: str
    sha256: str


Edge = tuple[str, str, str]
"""Source node, target node and label, for drawing."""


class Space(Plugin, Generic[Genome]):
    """A set of architectures. Its `layers` and `channels` are the reference's size."""

    layers: int = Field(1, ge=1, le=MAX_LAYERS, description="Depth of the full-size network")
    channels: int = Field(16, ge=1, le=MAX_CHANNELS, description="Width of the full-size network")

    shipped_tables: ClassVar[Sequence[Path]] = ()
    """JSON files of `Table`, as `truth=train` writes them."""

    published_input: ClassVar[tuple[tuple[int, int, int], int] | None] = None
    """The image shape and classes at which sizes are counted, if not those of the study's data."""

    published_data: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The data sets on which it has a published table, each with its class names if known.

    `truth=` takes these names, which are in lower case.
    """

    resizable: ClassVar[bool] = True
    """False if `build` ignores the blueprint's `layers` and `channels`, so none can shrink it."""

    needs_images: ClassVar[bool] = False
    """Whether its networks take only images, so that other data is refused before any work."""

    report_notes: ClassVar[Sequence[str]] = ()
    """Caveats that every report on this space states."""

    def identity(self) -> dict[str, Any]:
        unused = () if self.resizable else ("layers", "channels")
        return {key: value for key, value in super().identity().items() if key not in unused}

    @abstractmethod
    def sample(self, rng: Generator) -> Genome:
        """Draw one architecture."""

    @abstractmethod
    def parse(self, text: str) -> Genome:
        """Read an architecture, or raise `InputError`."""

    @abstractmethod
    def format(self, genome: Genome) -> str:
        """Write one line that `parse` reads. Equivalent genomes give the same text."""

    @abstractmethod
    def build(self, genome: Genome, blueprint: Blueprint) -> torch.nn.Module:
        """Make the network, initialised from torch's global generator."""

    def mutate(self, genome: Genome, rng: Generator) -> Genome:
        """Return a nearby architecture. Without an override, a search samples afresh."""
        return self.sample(rng)

    def crossover(self, first: Genome, second: Genome, rng: Generator) -> Genome:
        """Return a child of two parents. Without an override, a search only mutates."""
        return first

    def lineage(self, rng: Generator) -> dict[int, Genome]:
        """Draw related architectures, by generation. Statistics resample them together."""
        return {1: self.sample(rng)}

    def fixed_count(self) -> int | None:
        """How many architectures it has, if so few that a study could run out of them."""
        return None

    def diagram(self, genome: Genome) -> dict[str, list[Edge]]:
        """Acyclic graphs that picture the architecture, by title."""
        return {}

    def published_table(self, fetch: Callable[[RemoteFile], Path]) -> Table | None:
        """Ground truth that others have published. `fetch` returns a hash-checked file.

        With several `published_data`, it also takes one's name as `data`, by default the first.
        """
        return None

    def published_runs(self, fetch: Callable[[RemoteFile], Path]) -> Sequence[PublishedRuns]:
        """Short runs and learning curves that others have published, the widest first."""
        return ()

    def published_latency(self, fetch: Callable[[RemoteFile], Path]) -> dict[str, dict[str, float]]:
        """Published speeds: a device's name, then canonical text, then milliseconds per image."""
        return {}


@dataclass(frozen=True)
class Split:
    """Labelled inputs on the device, in a fixed shuffled order: any prefix is a fair sample."""

    pixels: torch.Tensor
    """The inputs as they are stored. Images are N x C x H x W, in channels-last memory."""
    labels: torch.Tensor
    mean: torch.Tensor
    std: torch.Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def images(self, index: slice | torch.Tensor) -> torch.Tensor:
        """The chosen inputs as a network takes them: normalised floats, or int64 token ids.

        Several inputs lie side by side in one row, which a network from `build` takes apart.
        """
        return (self.pixels[index] - self.mean) / self.std

    def first(self, count: int | None) -> Split:
        """At most `count` images, or all of them for None."""
        return replace(self, pixels=self.pixels[:count], labels=self.labels[:count])


@dataclass(frozen=True)
class Data:
    """What a proxy may see. Only the reference is given the test images, as its `valid`.

    This class has one input and one label in a row. `harness.data.tasks` has the other tasks.
    """

    train: Split
    valid: Split
    classes: int
    mirror: bool
    """Whether a mirrored image keeps its label."""
    vocabulary: int | None = None
    """If the inputs are token ids, one more than the largest."""
    augmentable: bool = True
    """Whether the inputs are images that keep their label when shifted or partly covered."""
    is_customised: bool = False
    """Whether `loss=` or `metric=` replaces the task's own."""
    has_mixed_inputs: bool = False
    """Whether a row holds floats beside whole numbers."""

    kind: ClassVar[TaskKind] = "classes"

    @property
    def regression(self) -> bool:
        """Whether the labels are N x `classes` floats, and not class numbers."""
        return self.kind == "regression"

    def loss(
        self, outputs: torch.Tensor, labels: torch.Tensor, smoothing: float = 0
    ) -> torch.Tensor:
        """The task's mean loss, which for classes is the cross-entropy."""
        from torch.nn import functional

        self._check_outputs(outputs, labels)
        return functional.cross_entropy(outputs, labels, label_smoothing=smoothing)

    def metric(self, outputs: torch.Tensor, labels: torch.Tensor) -> float:
        """The task's score, which for classes is the accuracy in percent. Higher is better."""
        self._check_outputs(outputs, labels)
        return 100 * int((outputs.argmax(1) == labels).sum()) / len(labels)

    def judge(
        self, batches: Iterable[tuple[torch.Tensor, torch.Tensor]], by_loss: bool = False
    ) -> float:
        """The metric, or minus the loss, of outputs and labels that come a batch at a time."""
        import torch

        outputs, labels = map(torch.cat, zip(*batches, strict=True))
        return -float(self.loss(outputs, labels)) if by_loss else self.metric(outputs, labels)

    def class_axis(self, outputs: torch.Tensor) -> int | None:
        """The axis of a network's outputs along which classes compete, if they do."""
        return 1

    def examine(self, forward: Callable[[torch.Tensor], torch.Tensor]) -> int | None:
        """How many rows a pass may have, if the size of a network's outputs limits that.

        It declines a network that can see its labels. `forward` has to be in evaluation mode.
        """
        return None

    def adapt(self, network: torch.nn.Module) -> None:
        """Make a network take what `images` gives. `build` has done this."""

    def as_given(self) -> Data:
        """For the user's own code: several inputs as a dictionary, and next tokens unshifted."""
        return self

    def blueprint(self, layers: int, channels: int) -> Blueprint:
        """For a network of this size that suits the data."""
        return Blueprint(self.shape, self.classes, layers, channels, vocabulary=self.vocabulary)

    def _check_outputs(self, outputs: torch.Tensor, labels: torch.Tensor) -> None:
        """Spare outputs of a classifier are classes that never occur. Nothing else has meaning."""
        rows, columns = outputs.shape[:-1], outputs.shape[-1:].numel()
        if rows != labels.shape[:1] or columns < self.classes:
            raise self._misfit(outputs, "class")

    def _misfit(self, outputs: torch.Tensor, each: str, where: str = "each input") -> Unsupported:
        return Unsupported(
            f"the network needs one output for each {each}, so {self.classes:,} for {where}, but "
            f"a batch's outputs have the shape {tuple(outputs.shape)}"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """One input's shape. For an image it is channels, height and width."""
        return tuple(self.train.pixels.shape[1:])

    @property
    def device(self) -> torch.device:
        """Where the images are."""
        return self.train.pixels.device


@dataclass(frozen=True)
class Score:
    """A proxy's answer. Higher is better."""

    value: float
    images: int = 0
    """Images that went through the network, counting every pass."""
    extras: Mapping[str, float] = field(default_factory=dict)
    warning: str = ""
    """Why the value may mean nothing. It still counts, and the report passes this on."""


Checkpoints = Iterator[Callable[[], Score]]
"""One measurement for each checkpoint. Each costs the run so far plus its own call."""


@dataclass(frozen=True)
class Range:
    """The values that `tune` tries for a number: whole ones if both ends are integers."""

    low: float
    high: float
    log: bool = False


class Proxy(Plugin):
    """A cheap estimate of how well a network would do if fully trained."""

    tunable: ClassVar[Mapping[str, Range | Sequence[Any]]] = {}
    """The settings that `tune` varies, each with its range or its choices."""

    counts_size: ClassVar[bool] = False
    """Whether it only counts, and so takes the space's `published_input` in place of the data."""

    measures_hardware: ClassVar[bool] = False
    """Whether its score describes the machine, as a latency does, and so holds on no other."""

    shares_weights: ClassVar[bool] = False
    """Whether its seed ignores the proxy, so that all such proxies get the same random weights."""

    features: ClassVar[Mapping[str, str]] = {}
    """If it has no score of its own: the extras that a predictor learns from, each in words."""

    lower_is_better: ClassVar[bool] = False
    """Whether a smaller value from `evaluate` means a better network."""

    revision: ClassVar[int] = 0
    """Raise it for a correction that changes no score on a built-in space, in place of `version`.

    Results on other spaces are then computed again, from the same seeds.
    """

    layers: int | None = Field(
        None, ge=1, le=MAX_LAYERS, description="Depth of the scored network (none: full size)"
    )
    channels: int | None = Field(
        None, ge=1, le=MAX_CHANNELS, description="Width of the scored network (none: full size)"
    )

    @abstractmethod
    def evaluate(self, build: Builder, data: Data, seed: int) -> float | Score | Checkpoints:
        """Score the network that `build()` returns. Torch's global generator is seeded."""

    def scored_size(self, layers: int, channels: int) -> tuple[int, int]:
        """The depth and width at which it takes a network that has this full size."""
        return self.layers or layers, self.channels or channels

    def checkpoints(self) -> Sequence[str]:
        """Labels of the scores that `evaluate` yields, if it yields several."""
        return ()

    def fitted_on(self) -> Sequence[str]:
        """Architectures whose accuracy this proxy has learnt. A report warns if it has any."""
        return ()

    def effort(self, train_images: int) -> float:
        """Rough work in forward passes of one image. It orders the runs and scales the ETA."""
        return 100

    def warm_up(self, device: torch.device) -> None:
        """Import and compile what `evaluate` needs. Called once a worker, off the clock."""


class PopulationProxy(Proxy):
    """A proxy whose score depends on the other architectures, such as a sum of ranks.

    `evaluate` puts one architecture's measurements in `Score.extras`, and those are stored.
    """

    @abstractmethod
    def aggregate(self, extras: Sequence[Mapping[str, float]]) -> Sequence[float]:
        """Turn a population's measurements into one score each."""

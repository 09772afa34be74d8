"""The keys that commands accept."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    ValidationInfo,
    field_validator,
)

from harness.adapters.functions import saved_name
from harness.contracts import Neutral
from harness.settings.truth import TruthSource

MAX_ARCHITECTURES = 100_000
MAX_REPEATS = 1000
MAX_WORKERS = 1024
DEFAULT_STORE = Path("runs/store.sqlite")
DATA_KEYS = ("image_size", "mirror", "loss", "metric")
"""With `data`, they say what the task is."""

UNITS = {"": 1, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _in_seconds(time: object) -> object:
    if not isinstance(time, str):
        return time
    match = re.fullmatch(r"(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?([a-z]*)", time.lower())
    if not match or match[2] not in UNITS:
        raise ValueError("Write a time such as 90s, 30min, 2h or 7d.")
    return float(match[1]) * UNITS[match[2]]


Seconds = Annotated[float, Field(gt=0, le=1e12), BeforeValidator(_in_seconds)]
Function = Annotated[str | Callable[..., Any] | None, PlainSerializer(saved_name), Neutral(None)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def _in_parts(names: object) -> object:
    if not isinstance(names, dict):
        raise ValueError('Give each name its own key, as in names.nb201="NAS-Bench-201".')
    return names


Name = Annotated[str, StringConstraints(min_length=1, max_length=200, strip_whitespace=True)]
PaperNames = Annotated[
    dict[str, Name],
    BeforeValidator(_in_parts),
    Neutral({}),
    Field(
        description="What the figures and the LaTeX table call the data, a space or a proxy, as in "
        "names.data=CIFAR-10 names.az_nas=AZ-NAS"
    ),
]


class Settings(BaseModel):
    """The base of every command's settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    unlisted: ClassVar[tuple[str, ...]] = ()
    """Inherited keys that this command refuses or has no use for. `--help` leaves them out."""
    learns: ClassVar[bool] = False
    """Whether the command fits a predictor, and so can use a proxy that only gives features."""


class RunnerSettings(Settings):
    """The keys of every command that evaluates architectures."""

    command: ClassVar[str] = ""
    """The command whose output folder it has, if it has one."""

    data: str = Field(
        "digits",
        min_length=1,
        description="digits, cifar10, cifar100, fashion-mnist, an image folder, or an .npz file",
    )
    image_size: int | None = Field(
        None, ge=8, le=1024, description="Resize the images to this (none: their commonest size)"
    )
    mirror: Annotated[bool, Neutral(False)] = Field(
        False, description="Your own images keep their labels when mirrored, so flip= may apply"
    )
    loss: Function = Field(
        None, description="A function of (outputs, labels), as module:name (none: the task's own)"
    )
    metric: Function = Field(
        None, description="Such a function to judge by, or loss (none: the task's own)"
    )
    preset: Literal["quick", "paper"] = Field(
        "quick", description="A laptop's budget, or the papers' settings"
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the sample and the first repeat")
    workers: int | None = Field(
        None,
        ge=0,
        le=MAX_WORKERS,
        description="Processes (none: one for each core or GPU; 0: evaluate in this one, to debug)",
    )
    cluster: str | None = Field(
        None, description="A Dask scheduler, such as tcp://host:8786 (none: this machine)"
    )
    device: str = Field("auto", description="auto, cpu, cuda (every GPU), or one such as cuda:1")
    timeout: float | None = Field(
        None, gt=0, description="Seconds after which one evaluation is stopped and counts as failed"
    )
    kernels: Annotated[bool, Neutral(True)] = Field(
        True, description="Use the fast CPU kernels (false: plain torch, to rule them out)"
    )
    trained_weights: Annotated[bool, Neutral(False)] = Field(
        False, description="Score your networks with the weights that they have (false: fresh ones)"
    )
    out: UserPath | None = Field(None, description="Output folder (none: a new one under runs/)")
    store: UserPath = Field(DEFAULT_STORE, description="The file of stored results")

    def flexible_keys(self) -> set[str]:
        """The keys that may change while the work in one folder goes on."""
        return set()

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if device.lower().startswith("mps"):
            raise ValueError("Apple's GPUs are not supported. On a Mac, device=auto uses the CPU.")
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", device.lower()):
            raise ValueError("Did you mean auto, cpu, cuda, or one GPU such as cuda:0?")
        return device.lower()

    @field_validator("timeout")
    @classmethod
    def _needs_a_worker(cls, timeout: float | None, others: ValidationInfo) -> float | None:
        if timeout and others.data.get("workers") == 0:
            raise ValueError("Only a worker can be stopped, and workers=0 has none.")
        return timeout

    @field_validator("cluster")
    @classmethod
    def _scheduler_address(cls, address: str | None, others: ValidationInfo) -> str | None:
        if address is None:
            return None
        if not re.fullmatch(r"((tcp|tls)://)?(\[[0-9a-f:]+\]|[\w.-]+):[0-9]{1,5}", address.lower()):
            raise ValueError("Give the scheduler's address, as in tcp://host:8786.")
        if others.data.get("workers") is not None:
            raise ValueError("A cluster runs one evaluation for each Dask thread: drop workers=.")
        return address.lower()


class SampleSettings(RunnerSettings):
    """The keys that choose architectures and their ground truth."""

    awaits_results: ClassVar[bool] = False
    """Whether a file of ground truth may be written after the command has begun."""

    truth: str = Field(
        "table",
        description="table (the space's own), a published one such as cifar100 (run takes a "
        "list), a CSV or JSON file, your training function as module:name, train, or none",
    )
    lower_is_better: Annotated[bool | None, Neutral(None)] = Field(
        None, description="Whether your own ground truth is like a loss (none: as it says itself)"
    )
    truth_repeats: int = Field(
        2,
        ge=1,
        le=MAX_REPEATS,
        description="Seeds of each training, under truth=train or a function",
    )

    @field_validator("truth", mode="before")
    @classmethod
    def _in_its_usual_spelling(cls, truth: object) -> object:
        if isinstance(truth, list | tuple) and all(isinstance(name, str) for name in truth):
            truth = ",".join(truth)
        return TruthSource.parse(str(truth)).text if isinstance(truth, str | None) else truth


class StudySettings(SampleSettings):
    """The keys of every command that ranks proxies on a sample."""

    default_count: ClassVar[int] = 24

    proxies: tuple[str, ...] = Field(
        ("all",),
        min_length=1,
        description="Names, zero-cost, reduced, all, module:Class or module:function. Compare "
        "settings with vary.rwe.images=256,1024",
    )
    spaces: tuple[str, ...] = Field(
        ("nasnet",),
        min_length=1,
        description="Names, all, or a class, a function or a dictionary of models as module:name",
    )
    architectures: int | str | None = Field(None, description="A count, all, or a file")
    skip: int = Field(
        0,
        ge=0,
        le=MAX_ARCHITECTURES,
        description="Skip the first N architectures of the sample, such as those that tuning used",
    )
    repeats: int = Field(1, ge=1, le=MAX_REPEATS, description="Seeds of each proxy")
    versus: Annotated[str | None, Neutral(None)] = Field(
        None, description="A rival proxy. Every other gets its paired difference from it"
    )
    names: PaperNames = {}

    @property
    def seeds(self) -> list[int]:
        """The seeds of each proxy."""
        return list(range(self.seed, self.seed + self.repeats))

    @field_validator("architectures")
    @classmethod
    def _count_or_name(cls, given: int | str | None) -> int | str | None:
        if isinstance(given, str) and not re.fullmatch(r"[+-]?[0-9_]{1,30}", given):
            return given
        if given is not None and not 1 <= int(given) <= MAX_ARCHITECTURES:
            raise ValueError(f"A count is from 1 to {MAX_ARCHITECTURES:,}.")
        return given if given is None else int(given)


class RunSettings(StudySettings):
    """The keys of `run`."""

    command = "run"

    architectures: int | str | None = Field(
        None,
        description="A count, all, or a file (none: 24, and up to 150 of a space's table for the "
        "cheap proxies; or every row of your truth file)",
    )
    published: Annotated[tuple[int, ...], Neutral(())] = Field(
        (), description="Epochs of the space's published short runs, to show beside the proxies"
    )
    budget: Annotated[Seconds | None, Neutral(None)] = Field(
        None, description="A time such as 10min, to which each proxy's sample is fitted"
    )

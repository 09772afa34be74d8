"""The commands' own keys, apart from their code so that `--help` needn't import it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from harness.contracts import Neutral
from harness.settings.models import (
    DEFAULT_STORE,
    MAX_ARCHITECTURES,
    MAX_REPEATS,
    PaperNames,
    SampleSettings,
    Settings,
    StudySettings,
    UserPath,
)
from harness.settings.truth import TruthSource
from harness.tables.cells import readings

PAPER_SEARCH = {"population": 20, "generations": 30}


class SearchSettings(SampleSettings):
    """The keys of `search`."""

    command = "search"

    proxies: tuple[str, ...] = Field(("rwe",), description="One proxy: a name or module:name")
    spaces: tuple[str, ...] = Field(("nasnet",), description="One space: a name or module:name")
    objective: Literal["flops", "scored-flops", "params", "latency"] = Field(
        "flops",
        description="The cost to minimise: flops, params or latency at full size, or scored-flops, "
        "the multiply-adds of the network that the proxy scores",
    )
    population: int = Field(
        16, ge=2, le=1000, description="Survivors, and children, a generation (paper: 20)"
    )
    generations: int = Field(
        10, ge=1, le=1000, description="Generations, counting the random first one (paper: 30)"
    )
    baseline: bool | None = Field(
        None, description="Also run random search (none: if the whole front has ground truth)"
    )
    latency_batch: int = Field(
        1, ge=1, le=4096, description="Images in the forward pass that objective=latency times"
    )

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return PAPER_SEARCH | given if given.get("preset") == "paper" else given

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if self.population * self.generations > MAX_ARCHITECTURES:
            raise ValueError(f"population times generations is at most {MAX_ARCHITECTURES:,}")
        return self


MAX_TRAININGS = 2000


def _amount(given: object) -> object:
    """People write a size as 450000, 450,000, 450k or 0.45M."""
    found = readings(given.replace("_", "")) if isinstance(given, str) else {}
    return found.get(".", found.get(",", given))


Amount = Annotated[Annotated[float, Field(gt=0)] | None, BeforeValidator(_amount)]


class SelectSettings(SampleSettings):
    """The keys of `select`."""

    command = "select"
    awaits_results = True
    learns = True

    proxies: tuple[str, ...] = Field(
        ("structure",), min_length=1, description="What to learn from: structure, and any proxies"
    )
    spaces: tuple[str, ...] = Field(("nasnet",), description="One space: a name or module:name")
    truth: str = Field(
        "table",
        description="Who trains: table (replay the space's own), a published one such as cifar100, "
        "train (this machine), your training function as module:name, or a CSV of your own "
        "results so far, which need not exist yet",
    )
    truth_repeats: int = Field(
        1, ge=1, le=MAX_REPEATS, description="Seeds of each training that is run here"
    )
    trainings: int = Field(30, ge=1, le=MAX_TRAININGS, description="The budget, in full trainings")
    screen: Annotated[tuple[PositiveInt, ...] | None, Neutral(None)] = Field(
        None, description="Epochs of the short runs that come before a full one: 12, or 12,36"
    )
    epochs: Annotated[PositiveInt | None, Neutral(None)] = Field(
        None, description="Epochs of a full training, if screen= is used with your own results"
    )
    batch: int | None = Field(
        None,
        ge=1,
        le=MAX_TRAININGS,
        description="Architectures to pick at a time (none: 5 for your own results, or else 1)",
    )
    pool: int = Field(
        1000, ge=1, le=MAX_ARCHITECTURES, description="Candidates to draw, before the limits"
    )
    architectures: UserPath | None = Field(
        None, description="A file of the only candidates (none: draw a pool, and let it grow)"
    )
    max_params: Amount = Field(None, description="A limit on parameters, such as 450000 or 1.2M")
    max_macs: Amount = Field(None, description="A limit on multiply-adds for one input")
    max_latency: Amount = Field(None, description="A limit on milliseconds for one input")
    latency_device: str | None = Field(
        None, description="A device whose speeds the space has published (none: measure them here)"
    )

    def flexible_keys(self) -> set[str]:
        return {"trainings", "batch"} if TruthSource.parse(self.truth).can_grow else {"trainings"}

    @field_validator("screen")
    @classmethod
    def _shortest_first(cls, epochs: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return tuple(sorted(set(epochs))) if epochs else None

    @model_validator(mode="after")
    def _has_a_trainer(self) -> Self:
        if TruthSource.parse(self.truth).kind == "none":
            raise ValueError("select learns from trainings, so truth=none won't do")
        return self


MAX_TRIALS = 10_000


class TuneSettings(StudySettings):
    """The keys of `tune`."""

    command = "tune"
    default_count = 160

    proxies: tuple[str, ...] = Field(("rwe",), description="One proxy: a name or module:name")
    spaces: tuple[str, ...] = Field(("nasnet",), description="One space: a name or module:name")
    architectures: int | str | None = Field(
        None, description="Both sides together: a count, all, or a file (none: up to 160)"
    )
    tuning: int | None = Field(
        None,
        ge=1,
        le=MAX_ARCHITECTURES,
        description="Architectures that the trials see. The rest are held out (none: half)",
    )
    trials: int = Field(20, ge=1, le=MAX_TRIALS, description="Trials, counting earlier ones")
    max_seconds: float | None = Field(
        None, gt=0, description="Cost limit for one evaluation (none: find the Pareto front)"
    )

    def flexible_keys(self) -> set[str]:
        return {"trials"}


MAX_CALIBRATION = 2000


class CalibrateSettings(StudySettings):
    """The keys of `calibrate`."""

    command = "calibrate"
    default_count = 250
    learns = True

    proxies: tuple[str, ...] = Field(
        ("structure", "zero-cost"),
        min_length=1,
        description="The candidate parts: structure, and proxies as for `run`",
    )
    spaces: tuple[str, ...] = Field(("nasnet",), description="One space: a name or module:name")
    architectures: int | str | None = Field(
        None, description="Both sides together: a count, all, or a file (none: up to 250)"
    )
    calibration: int | None = Field(
        None,
        ge=1,
        le=MAX_CALIBRATION,
        description="Architectures to learn from. The rest are held out (none: half, up to 50)",
    )
    splits: int = Field(5, ge=1, le=100, description="Splits that the learning curve averages")
    price: float = Field(
        0.5,
        ge=0,
        description="Higher values drop slow parts sooner. At 0.5, a part that takes a fifth of "
        "the time must cut the error by a tenth",
    )


FROZEN_KEYS = ("architectures", "skip", "truth", "lower_is_better")


class CheckSettings(StudySettings):
    """The keys of `check`. Their defaults are the baseline's."""

    unlisted = (*FROZEN_KEYS, "truth_repeats", "store", "versus", "names")

    tolerance: float | None = Field(
        None, ge=0, lt=2, description="Allowed drop in Spearman (none: from the spread over seeds)"
    )
    out: UserPath | None = Field(None, description="A folder for check.md (none: only print it)")


class ReportSettings(Settings):
    """The keys of `report`."""

    out: UserPath | None = Field(None, description="Output folder (none: the study's own)")
    store: UserPath | None = Field(None, description="Stored results (none: the study's store)")
    names: PaperNames = {}


class CorrelateSettings(Settings):
    """The keys of `correlate`."""

    truth: str = Field("accuracy", min_length=1, description="The column of ground truth")
    proxies: tuple[str, ...] = Field(
        (), description="Columns to judge (empty: the numeric ones that can be proxies)"
    )
    architecture: str | None = Field(
        None, description="The column that identifies a network, or row (none: found by its name)"
    )
    lower_is_better: bool | None = Field(
        None, description="The direction of a truth that is no error or loss (none: by its name)"
    )
    by: tuple[str, ...] = Field((), description="Columns whose values each get their own ranking")
    ignore: tuple[str, ...] = Field((), description="Columns to treat as absent")
    summary_rows: Literal["skip", "keep"] | None = Field(
        None, description="Rows labelled Mean, Max and the like (none: skipped at the table's end)"
    )
    sheet: str | None = Field(None, description="A workbook's sheet (none: the one with a table)")
    versus: str = Field("", description="A rival proxy. Every other gets its difference from it")
    names: PaperNames = {}
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the bootstrap")
    out: UserPath | None = Field(None, description="Output folder (none: one under runs/)")


class MergeSettings(Settings):
    """The keys of `merge`."""

    store: UserPath = Field(DEFAULT_STORE, description="The store that gains the results")


class ExportSettings(Settings):
    """The keys of `store export`."""

    out: UserPath | None = Field(None, description="A new folder (none: DIR-export)")
    store: UserPath | None = Field(None, description="Stored results (none: the study's store)")


class ResultFilter(Settings):
    """The keys of `store list`. Each that is given narrows the choice of results."""

    proxies: tuple[str, ...] = Field((), description="Names or families (empty: every proxy)")
    spaces: tuple[str, ...] = Field((), description="Names (empty: every space)")
    data: tuple[str, ...] = Field((), description="Names of data sets or folders (empty: all)")
    ids: tuple[str, ...] = Field((), description="Groups, as `store list` names them (empty: all)")
    store: UserPath = Field(DEFAULT_STORE, description="The file of stored results")


class RemoveSettings(ResultFilter):
    """The keys of `store remove`."""

    confirm: bool = Field(False, description="Remove without asking")

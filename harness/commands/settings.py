"""The keys of the small commands, apart from their code so that `--help` needn't import it."""

from typing import Literal

from pydantic import Field

from harness.settings.models import DEFAULT_STORE, Settings, UserPath


class ReportSettings(Settings):
    """The keys of `report`."""

    out: UserPath | None = Field(None, description="Output folder (none: the study's own)")
    store: UserPath | None = Field(None, description="Stored results (none: the study's store)")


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
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the bootstrap")
    out: UserPath | None = Field(None, description="Output folder (none: one under runs/)")


class MergeSettings(Settings):
    """The keys of `merge`."""

    store: UserPath = Field(DEFAULT_STORE, description="The store that gains the results")


class ExportSettings(Settings):
    """The keys of `store export`."""

    out: UserPath | None = Field(None, description="A new folder (none: DIR-export)")
    store: UserPath | None = Field(None, description="Stored results (none: the study's store)")

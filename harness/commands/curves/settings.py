"""The keys of `curves`."""

from pydantic import Field

from harness.settings.models import Settings, UserPath


class CurvesSettings(Settings):
    """The keys of `curves`. Those that name a column are needed only where names leave a doubt."""

    spaces: tuple[str, ...] = Field(
        (), description="Spaces whose published curves and short runs take the place of a log"
    )
    target: float = Field(0.9, gt=0, lt=1, description="The Spearman correlation that is enough")
    run: tuple[str, ...] = Field(
        (), description="The columns that tell runs apart (empty: found by name, or each file)"
    )
    epoch: str | None = Field(
        None, description="The column of epochs or steps (none: found by its name)"
    )
    metric: str | None = Field(
        None, description="The column to stop on (none: the main validation figure)"
    )
    truth: str | None = Field(
        None, description="The column of final results (none: the metric's last value)"
    )
    lower_is_better: bool | None = Field(
        None, description="The metric's direction (none: by its name, or the way that runs move)"
    )
    epochs: float | None = Field(
        None, gt=0, description="The last epoch of a finished run (none: the last that is logged)"
    )
    size: str | None = Field(
        None, description="The column of network sizes (none: a parameter count, found by name)"
    )
    files: str = Field("*.csv", min_length=1, description="The logs in a folder, at any depth")
    ignore: tuple[str, ...] = Field((), description="Columns to treat as absent")
    sheet: str | None = Field(None, description="A workbook's sheet (none: the one with a table)")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the bootstrap and the replays")
    out: UserPath | None = Field(None, description="Output folder (none: one under runs/)")

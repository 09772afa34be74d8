"""What a study hands to the analysis: its measurements, and how they were made."""

from dataclasses import dataclass, field

import pandas as pd

SCORE_COLUMNS = (
    "space",
    "architecture",
    "proxy",  # with "@checkpoint" appended where one run gives several scores
    "seed",
    "score",  # higher is better; NaN unless the status is "ok"
    "seconds",  # wall time, cumulative for a checkpoint; NaN if unknown
    "status",  # "ok", "failed", "unsupported", or "missing" (not run yet, or an empty cell)
    "truth",  # mean over the reference's seeds, higher is better; NaN if unknown
    "params",
    "macs",
    "cause",  # why the status is not "ok"
    "lineage",  # relatives share a number; NaN for independent architectures
    "generation",
    "cpu_seconds",
    "peak_memory_mb",
    "images",
    "hardware",
    "software",
)
SIZE_COLUMNS = {"params": "params", "flops": "macs"}
"""The column that holds each baseline's size."""

OTHER = "other"
"""The family of a proxy that has none."""


@dataclass(frozen=True)
class Origin:
    """Where one space's architectures, ground truth and scores came from."""

    space: str = ""
    """The space's name, which a heading such as `nb201/cifar100` only starts with."""
    truth_file: str = ""
    """The user's own table of ground truth, if any."""
    list_file: str = ""
    """The user's own list of architectures, if any."""
    skip: int = 0
    """The architectures that were skipped before the sample."""
    table_rows: int = 0
    """All the rows of the table of ground truth, including those skipped."""
    trains: bool = False
    """Whether the study trained its own ground truth."""
    seeds: int = 2
    """The full trainings that one more architecture would take."""
    recipe: dict[str, str] = field(default_factory=dict)
    """The keys with which `truth=train` continues the table. Empty if they are unknown."""
    proxy_names: dict[str, str] = field(default_factory=dict)
    """The name of the proxy under each label, such as "rwe" for "rwe(images=256)"."""


@dataclass(frozen=True)
class Evidence:
    """Plain tables and text, so that analysis and rendering need no plug-in and no torch."""

    title: str
    scores: pd.DataFrame
    """One row for each space, architecture, proxy and seed: `SCORE_COLUMNS`, then any extras.

    A proxy that was given only the first architectures of the sample has no rows for the rest.
    """
    references: pd.DataFrame
    """Columns space, architecture, seed and truth: the ground truth before averaging."""
    metric: dict[str, str] = field(default_factory=dict)
    """What `truth` measures in each space, such as "accuracy (%)"."""
    setting: str = ""
    """One sentence on the data, the preset and the hardware, shown under the title."""
    notes: list[str] = field(default_factory=list)
    """Caveats that a reader must see beside the verdict."""
    method: dict[str, dict[str, str]] = field(default_factory=dict)
    """Facts for the method section: heading, then label, then text."""
    seed: int = 0
    """Seeds the bootstrap."""
    crashed: int = 0
    """Evaluations and reference trainings that crashed, which the same command tries again."""
    versus: str = ""
    """The label of the row that every other is compared with, if any."""
    chance: dict[str, float] = field(default_factory=dict)
    """Each space's accuracy by guessing, in percent. A space is absent if that is unknown."""
    command: str = ""
    """The study's command without `architectures=`. A user's table has none."""
    from_python: bool = False
    """Whether the study has no command because only Python can give some of its parts."""
    fixed_counts: dict[str, int] = field(default_factory=dict)
    """All the architectures of each space that has few."""
    available: dict[str, int] = field(default_factory=dict)
    """The architectures in each space's table. A larger study needs `truth=train`."""
    families: dict[str, str] = field(default_factory=dict)
    """Each row label's family, such as "zero-cost". A label that is absent is "other"."""
    origins: dict[str, Origin] = field(default_factory=dict)
    """What the advice on a larger study must know of each space."""


def hardware_of(scores: pd.DataFrame) -> "pd.Series[str]":
    """What timed each row, which is empty where that is unknown."""
    return scores["hardware"].astype("string").fillna("")


def cost_hardware(scores: pd.DataFrame) -> str:
    """The kind of hardware that timed the most proxies, or else the most evaluations."""
    timed = scores[scores["seconds"].notna()]
    kinds = timed["proxy"].groupby(hardware_of(timed))
    counts = {str(kind): (proxies.nunique(), len(proxies)) for kind, proxies in kinds}
    return max(counts, key=counts.__getitem__, default="")


def on_one_hardware(scores: pd.DataFrame) -> pd.DataFrame:
    """The scores with only those costs that can be averaged and ranked together."""
    is_comparable = hardware_of(scores) == cost_hardware(scores)
    return scores.assign(seconds=scores["seconds"].astype(float).where(is_comparable))

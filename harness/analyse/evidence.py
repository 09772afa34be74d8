"""What a study hands to the analysis: its measurements, and how they were made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from harness.support.names import OWN_NAMES, Names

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
NON_EMBEDDING = "non_embedding"
SIZE_COLUMNS = {"params": "params", "flops": "macs", NON_EMBEDDING: NON_EMBEDDING}
"""The column that holds each baseline's size. Only networks with embeddings have the last."""

OTHER = "other"
"""The family of a proxy that has none."""
PUBLISHED = "published"
"""That of published short runs. Their cost is in `published_seconds`, and is never ranked."""


@dataclass(frozen=True)
class Growth:
    """How the study of one space can be run on more architectures."""

    space: str
    """The space's name, which a heading such as `nb201/cifar100` only starts with."""
    keys: Mapping[str, Any] | None
    """Those of `run`, without `architectures=`. None if no command can enlarge the study."""
    most: int
    """The architectures that the study can have."""
    rows: int = 0
    """Those that its table of ground truth can give."""
    training: Mapping[str, Any] = field(default_factory=dict)
    """The keys that train others, with `truth_repeats`. Empty if their time is unknown."""
    training_seconds: float = 0
    """The time of one such training."""
    file: str = ""
    """A study file that goes before the keys."""

    def held_out(self, file: Path, seen: int) -> "Growth":
        """That of a study file which skips so many architectures."""
        smaller = replace(self, most=self.most - seen, rows=max(self.rows - seen, 0))
        return smaller if self.keys is None else replace(smaller, keys={}, file=str(file))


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
    families: dict[str, str] = field(default_factory=dict)
    """Each row label's family, such as "zero-cost". A label that is absent is "other"."""
    growth: dict[str, Growth] = field(default_factory=dict)
    """Each space's way to a larger study. A user's table of scores has none."""
    curves: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=list(SCORE_COLUMNS)))
    """Like `scores`, for each epoch of the ground truth, if that is a function that yields."""
    names: Names = OWN_NAMES


def run_of(label: str) -> str:
    """A row's label without its checkpoint."""
    return label.rsplit("@", 1)[0]


def checkpoint_of(label: str) -> str:
    """The rest of the label, which is empty where a run gives one score."""
    return label[len(run_of(label)) + 1 :]


def with_non_embedding(scores: pd.DataFrame) -> pd.DataFrame:
    """With rows of their own for the counts without embeddings, which come with the parameters."""
    if NON_EMBEDDING not in scores:
        return scores
    rows = scores[(scores["proxy"] == "params") & scores[NON_EMBEDDING].notna()]
    if (rows[NON_EMBEDDING] == rows["score"]).all():
        return scores
    rows = rows.assign(proxy=NON_EMBEDDING, score=rows[NON_EMBEDDING])
    return pd.concat([scores, rows], ignore_index=True)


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

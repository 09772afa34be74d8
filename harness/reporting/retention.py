"""The views of Kyriakides and Margaritis (2019), for a study that holds reduced-epoch proxies."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from harness.analyse.intervals import ALPHA, MIN_LINEAGES
from harness.analyse.retention import ALL, Runs
from harness.render.document import Block, Cell, Figure, Notes, TableBlock
from harness.render.style import canvas, styled
from harness.reporting.figures import draw_grid
from harness.support import text

STRONG = 0.75
"""The tau that the paper counts as high."""
MIN_SCORED_SHARE = 0.75
MAX_DRAWN_CELLS = 1000
MAX_ROWS = 10
_MARKERS = "osD^vPX"


def summaries(runs: Runs, pairs: pd.DataFrame) -> list[str]:
    """The conclusion for each subset of the architectures."""
    return [_summary(_title(runs, str(name)), rows) for name, rows in pairs.groupby("subset")]


def blocks(runs: Runs, pairs: pd.DataFrame, space: str) -> Iterator[Block]:
    """The section for one space."""
    subsets = {str(name): rows for name, rows in pairs.groupby("subset")}
    yield Notes(summaries(runs, pairs))
    if runs.complexity.notna().all():
        yield _accuracy(runs, space)
    if runs.seconds.notna().any(axis=None):
        yield _times(runs)
    for name, rows in subsets.items():
        if rows["kendall"].notna().any() and len(rows) <= MAX_DRAWN_CELLS:
            yield _heat_map(rows, _title(runs, name), f"Retention {name} {space}")
    if (best := _best(runs, pairs)).rows:
        yield best


def _title(runs: Runs, subset: str) -> str:
    if subset == ALL:
        return "All architectures"
    return "The later half" if runs.has_generations else "The larger half"


def _shorter(pairs: pd.DataFrame) -> pd.DataFrame:
    """The pairs in which a short run stands in for a longer one, best first."""
    shorter = pairs[pairs["epochs"] < pairs["against_epochs"]].dropna(subset="kendall")
    # A run that mostly diverged could top the list on a handful of architectures.
    shorter = shorter[shorter["n"] >= MIN_SCORED_SHARE * shorter["tried"]]
    return shorter.sort_values("kendall", ascending=False, kind="stable")


def _pair(row: Any) -> str:
    return f"{row.run}@{row.epochs} against {row.against}@{row.against_epochs}"


def _summary(title: str, pairs: pd.DataFrame) -> str:
    shorter = _shorter(pairs)
    if shorter.empty:
        return f"{title}: no short run can be compared with a longer one."
    best = shorter.iloc[0]
    line = (
        f"{title} (n = {shorter['n'].max():,}): of {text.count(len(shorter), 'pair')} of a short "
        f"and a long run, the median tau is {text.number(shorter['kendall'].median())}, and "
        f"{(shorter['kendall'] > STRONG).sum()} exceed {STRONG}. The best is {_pair(best)}, at "
        f"{Cell.estimate(best, 'kendall')}, n = {best.n:,}."
    )
    if math.isnan(best.joint_low):
        return f"{line} Fewer than {MIN_LINEAGES} lineages give no interval and no p-value."
    return (
        f"{line} Allowing for the number of pairs, it lies in "
        f"{text.span(best.joint_low, best.joint_high)}, and {(shorter['p_holm'] < ALPHA).sum()} "
        "of the pairs are shown to differ from 0."
    )


@styled()
def _accuracy(runs: Runs, space: str) -> Figure:
    plot = canvas(2.9)
    position = runs.complexity if runs.has_generations else runs.complexity.rank(method="first")
    means = runs.scores.groupby(position).mean()
    epochs = means.columns.get_level_values("epochs")
    shown = sorted({epochs.min(), epochs.max()})
    panels = plot.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    lines = {}
    for axes, epoch in zip(panels, shown, strict=True):
        for at, run in enumerate(runs.longest()):
            if (run, epoch) in means:
                look: dict[str, Any] = {"marker": _MARKERS[at % 7], "color": f"C{at}", "ms": 3}
                (lines[text.shorten(run, 24)],) = axes.plot(means[run, epoch], lw=0.8, **look)
        axes.set_title(f"After {text.count(epoch, 'epoch')}")
        axes.set_xlabel("Generation" if runs.has_generations else "Rank by parameter count")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(axis="y")
    panels[0].set_ylabel("Score")
    plot.legend(lines.values(), lines, loc="outside right upper", fontsize=7.5)
    caption = "By default, a reduced-epoch proxy's score is its validation accuracy or R², in %."
    if runs.lineage.nunique() > 1:
        caption += f" Each point is a mean over up to {runs.lineage.nunique()} lineages."
    return Figure(f"Accuracy by epoch {space}", plot, caption)


def _times(runs: Runs) -> TableBlock:
    return TableBlock(
        ["Run", *(text.count(int(epochs), "epoch") for epochs in runs.seconds.columns)],
        [[run, *map(Cell.duration, seconds)] for run, *seconds in runs.seconds.itertuples()],
        "Mean cost per architecture, from the start of training, with one validation.",
    )


@styled()
def _heat_map(pairs: pd.DataFrame, title: str, name: str) -> Figure:
    rows = sorted(set(zip(pairs["run"], pairs["epochs"], strict=True)))
    columns = sorted(set(zip(pairs["against"], pairs["against_epochs"], strict=True)))
    plot = canvas(1.1 + 0.17 * len(rows))
    axes, cells = plot.subplots(), {}
    for _, pair in pairs.iterrows():
        star = "*" if pair.p_holm < ALPHA else ""
        at = (pair.run, pair.epochs), (pair.against, pair.against_epochs)
        cells[at] = Cell(text.number(pair.kendall) + star, pair.kendall)
    draw_grid(axes, rows, columns, cells, "Kendall's tau-b", 7)
    across = [text.shorten(run, 30).replace("-", "-\n", 1) + f"\n@{last}" for run, last in columns]
    down = [f"{text.shorten(run, 30)}@{epochs}" for run, epochs in rows]
    axes.set_xticks(np.arange(len(across)) + 0.5, across, size=6.5)
    axes.set_yticks(np.arange(len(down)) + 0.5, down, size=7)
    caption = (
        f"{title}, n ≤ {pairs['n'].max():,}, in the first repeat: each checkpoint against each "
        f"run's longest. A star marks p < {ALPHA} after Holm's correction over the whole map. A "
        "checkpoint shares its weights and batches with its own longest run, which flatters that "
        "cell. Every interval is in retention.csv."
    )
    return Figure(name, plot, caption)


def _best(runs: Runs, pairs: pd.DataFrame) -> TableBlock:
    best = _shorter(pairs).groupby("subset").head(MAX_ROWS // 2)
    return TableBlock(
        ["Architectures", "Pair", "n", "Kendall", "p", "p, corrected"],
        [
            [
                _title(runs, row.subset),
                _pair(row),
                Cell(f"{row.n:,}", row.n),
                Cell.estimate(row, "kendall"),
                *map(Cell.p_value, (row.p, row.p_holm)),
            ]
            for _, row in best.sort_values("subset", kind="stable").iterrows()
        ],
        "The best pairs, which selection flatters, with 95% intervals. Relatives are resampled as "
        f"whole lineages, for the p-values too. Pairs that lost over {1 - MIN_SCORED_SHARE:.0%} of "
        "the architectures to failures are left out, here and in the summary.",
    )

"""A study's section on training runs, with the views of Kyriakides and Margaritis (2019)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from harness.analyse.evidence import PUBLISHED, SIZE_COLUMNS, Evidence, checkpoint_of
from harness.analyse.intervals import ALPHA
from harness.analyse.retention import ALL, Runs, retention
from harness.render.document import Block, Cell, Figure, Notes, TableBlock, Verdict, write_csv
from harness.render.style import canvas, styled
from harness.reporting.curves import Section, write_tables
from harness.reporting.figures import draw_grid
from harness.support import text
from harness.support.names import Names

MAX_DRAWN_CELLS = 1000
_MARKERS = "osD^vPX"


@dataclass(frozen=True)
class ShortRuns:
    """What one space's training runs show."""

    space: str
    sections: list[Section]
    """That of the ground truth's own epochs, and that of the proxies, as far as it has them."""
    runs: Runs | None
    pairs: pd.DataFrame
    is_subject: bool
    """Whether the study has no other kind of proxy, so that this belongs on its first screen."""
    names: Names

    def lead(self) -> list[str]:
        """The sentences that open the verdict."""
        if not self.is_subject:
            return []
        if not self.sections:
            return ["No short training is shown to keep the ranking, as too few networks improved."]
        return [] if self.sections[-1].table.empty else self.sections[-1].verdict()

    def entry(self) -> dict[str, Any]:
        """Its part of verdict.json."""
        entries = [section.entry() for section in self.sections]
        return {"enough_epochs": entries[0]["enough_epochs"], "curves": entries} if entries else {}

    def blocks(self, plotted: bool) -> Iterator[Block]:
        """The section of the report."""
        for section in self.sections:
            yield Verdict([*section.verdict(), *section.advice()])
            if plotted and not section.table.empty:
                yield from (section.figure(), section.summary(), *section.details())
        if (runs := self.runs) is None:
            return
        judged = [each.name for section in self.sections for each in section.curves.metrics]
        if idle := [run for run in runs.longest() if run not in judged]:
            yield Notes([f"Not judged, as too few networks improved: {text.listed(idle, 7)}."])
        if runs.complexity.notna().all():
            yield _accuracy(runs, self.space, self.names)
        if runs.seconds.notna().any(axis=None):
            yield _times(runs)
        for name, rows in self.pairs.groupby("subset") if len(runs.longest()) > 1 else ():
            if rows["kendall"].notna().any() and len(rows) <= MAX_DRAWN_CELLS:
                title = _title(runs, str(name))
                yield _heat_map(rows, title, f"Retention {name} {self.space}", self.names)


def short_runs(evidence: Evidence, out: Path) -> dict[str, ShortRuns]:
    """Those of each space that has training runs. It also writes their tables."""
    found = {}
    for name, scores in evidence.scores.groupby("space"):
        space = str(name)
        proxies = scores[scores["proxy"].map(evidence.families) != PUBLISHED]
        runs, own = Runs.of(proxies), Runs.of(evidence.curves[evidence.curves["space"] == space])
        sets = {
            f"{space} ground truth": own and own.curves(against_truth=False),
            space: runs and runs.curves(against_truth=scores["truth"].count() > 0),
        }
        sections = [
            Section(curves, title, evidence.seed, names=evidence.names)
            for title, curves in sets.items()
            if curves and curves.metrics
        ]
        if runs or sections:
            with threadpool_limits(1):  # The products are small, and idle threads would spin.
                pairs = retention(runs, evidence.seed) if runs else pd.DataFrame()
            others = proxies["proxy"][~proxies["proxy"].isin(SIZE_COLUMNS)]
            is_subject = all(map(checkpoint_of, others))
            found[space] = ShortRuns(space, sections, runs, pairs, is_subject, evidence.names)
    if frames := {space: each.pairs for space, each in found.items() if each.runs}:
        write_csv(pd.concat(frames, names=["space"]).reset_index(0), out / "retention.csv")
    if named := [(space, section) for space, each in found.items() for section in each.sections]:
        write_tables(named, out)
    return found


def _title(runs: Runs, subset: str) -> str:
    if subset == ALL:
        return "All architectures"
    return "The later half" if runs.has_generations else "The larger half"


@styled()
def _accuracy(runs: Runs, space: str, names: Names) -> Figure:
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
                (lines[run],) = axes.plot(means[run, epoch], lw=0.8, **look)
        axes.set_title(f"After {text.count(epoch, 'epoch')}")
        axes.set_xlabel("Generation" if runs.has_generations else "Rank by parameter count")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(axis="y")
    panels[0].set_ylabel("Score")
    labels = [text.shorten(names.of(run), 24) for run in lines]
    plot.legend(lines.values(), labels, loc="outside right upper", fontsize=7.5)
    caption = "By default, a reduced-epoch proxy's score is its validation accuracy or R², in %."
    if (lineages := runs.facts["lineage"].nunique()) > 1:
        caption += f" Each point is a mean over up to {lineages} lineages."
    return Figure(f"Accuracy by epoch {space}", plot, caption)


def _times(runs: Runs) -> TableBlock:
    return TableBlock(
        ["Run", *(text.count(int(epochs), "epoch") for epochs in runs.seconds.columns)],
        [[run, *map(Cell.duration, seconds)] for run, *seconds in runs.seconds.itertuples()],
        "Mean cost per architecture, from the start of training, with one validation.",
    )


@styled()
def _heat_map(pairs: pd.DataFrame, title: str, name: str, names: Names) -> Figure:
    rows = sorted(set(zip(pairs["run"], pairs["epochs"], strict=True)))
    columns = sorted(set(zip(pairs["against"], pairs["against_epochs"], strict=True)))
    plot = canvas(1.1 + 0.17 * len(rows))
    axes, cells = plot.subplots(), {}
    for _, pair in pairs.iterrows():
        star = "*" if pair.p_holm < ALPHA else ""
        at = (pair.run, pair.epochs), (pair.against, pair.against_epochs)
        cells[at] = Cell(text.number(pair.kendall) + star, pair.kendall)
    draw_grid(axes, rows, columns, cells, "Kendall's tau-b", 7)
    shown = {run: text.shorten(names.of(run), 30) for run, _ in (*rows, *columns)}
    across = [shown[run].replace("-", "-\n", 1) + f"\n@{last}" for run, last in columns]
    down = [f"{shown[run]}@{epochs}" for run, epochs in rows]
    axes.set_xticks(np.arange(len(across)) + 0.5, across, size=6.5)
    axes.set_yticks(np.arange(len(down)) + 0.5, down, size=7)
    caption = (
        f"{title}, n ≤ {pairs['n'].max():,}, in the first repeat: each checkpoint against each "
        f"run's longest. A star marks p < {ALPHA} after Holm's correction over the whole map. A "
        "checkpoint shares its weights and batches with its own longest run, which flatters that "
        "cell. Every interval is in retention.csv."
    )
    return Figure(name, plot, caption)

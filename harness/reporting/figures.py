"""A study's figures. All but the heat map show one space."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd
import scipy
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from harness.analyse.evidence import OTHER, SIZE_COLUMNS, run_of
from harness.analyse.population import Population
from harness.analyse.verdict import Judgement, backwards, recommendable
from harness.render import labels
from harness.render.document import Cell, Figure
from harness.render.style import (
    BLUE,
    FAINT,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    WIDTH,
    canvas,
    styled,
)
from harness.reporting.tables import leaders
from harness.support import text
from harness.support.names import OWN_NAMES, Names

MAX_DOTS = 500
"""Above this n, a scatter plot shows density, so that the page stays small."""

_SPEARMAN = "Spearman with the ground truth"
_KINDS = {
    "Beats chance": (BLUE, "o"),
    "Size baseline": (ORANGE, "s"),
    "Undecided, or fails often": (GREY, "D"),
    "Ranks backwards": (RED, "v"),
}
OVERVIEW_WIDTH = 3.5
"""Inches: a paper's column, which also suits a phone."""

# Each has a shape too, for print without colour.
_FAMILIES = {
    "size": (ORANGE, "s"),
    "zero-cost": (BLUE, "o"),
    "random weights": (GREEN, "D"),
    "training": (RED, "^"),
    OTHER: (GREY, "o"),
}
_SPARE = ((PURPLE, "v"), (SKY, "P"), (INK, "X"))


@styled()
def forest(rows: pd.DataFrame, name: str, names: Names, width: float = WIDTH) -> Figure:
    """Each proxy's Spearman correlation with its intervals."""
    plot = canvas(1.0 + 0.175 * len(rows), width)
    axes, y = plot.subplots(), np.arange(len(rows))
    colours = [_KINDS[kind][0] for kind in _kinds(rows)]
    axes.hlines(y, rows["spearman_joint_low"], rows["spearman_joint_high"], colours, lw=0.6)
    axes.hlines(y, rows["spearman_low"], rows["spearman_high"], colours, lw=2.2)
    handles = _markers(axes, rows, rows["spearman"].to_numpy(), y)
    axes.axvline(0, color=INK, lw=0.7, zorder=1)
    lowest = np.nanmin([0, *rows["spearman"], *rows["spearman_joint_low"]])
    axes.set(xlim=(lowest - 0.04, 1.02), ylim=(len(rows) - 0.4, -0.7), xlabel=_SPEARMAN)
    ticks = [text.shorten(names.of(proxy), int(5 * width)) for proxy in rows["proxy"]]
    axes.set_yticks(y, ticks, size=8)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    axes.barh(y[::2], 3, 1, -1.5, color=FAINT, alpha=0.35, zorder=0)
    plot.legend(
        handles=handles, loc="outside upper center", ncols=4 if width >= WIDTH else 2, fontsize=8
    )
    caption = (
        "Further right is better. Thick lines are 95% intervals, and thin lines are wider ones "
        "that hold for all proxies at once."
    )
    return Figure(name, plot, caption)


@styled()
def scatters(rows: pd.DataFrame, population: Population, space: str, names: Names) -> Figure:
    """A panel for each proxy. They share one Axes, since forty would take seconds to lay out."""
    across = 6 if len(rows) > 15 else 5 if len(rows) > 8 else 4
    pitch = np.array([1.12, -1.42])
    width, height = across * pitch[0], math.ceil(len(rows) / across) * -pitch[1]
    plot = canvas((WIDTH - 0.3) * height / width + 0.3)
    axes, frames, dots = plot.subplots(), [], []
    shade = PowerNorm(0.5, 0, 12)  # one scale for all panels, where 1 is the density of chance
    for at, (_, row) in enumerate(rows.iterrows()):
        left, bottom = corner = pitch * (at % across, at // across)
        score = population.scores[row.proxy][0]
        known = np.isfinite(score)
        ranks = (
            scipy.stats.rankdata([score[known], population.truth[known]], axis=1) - 0.5
        ) / known.sum()
        if known.sum() > MAX_DOTS:
            density = np.histogram2d(ranks[1], ranks[0], 32, [(0, 1), (0, 1)], density=True)[0]
            extent = (left, left + 1, bottom, bottom + 1)
            axes.imshow(
                density, "Blues", shade, origin="lower", extent=extent, interpolation="none"
            )
        else:
            dots.append(corner + 0.03 + 0.94 * ranks.T)
        frames.append(corner + np.array([(1, 1), (0, 1), (0, 0), (1, 0), (1, 1), (0, 0)]))
        name = text.shorten(names.of(row.proxy), 132 // across)
        shrink = max(1, across * len(name) / 106)  # or a long name runs into the next panel's
        axes.text(left, bottom + 1.17, name, size=6.5 / shrink)
        axes.text(left, bottom + 1.05, str(Cell.estimate(row, "spearman")), size=6, color=GREY)
    axes.add_collection(LineCollection(frames, colors="#C5CBD3", linewidths=0.5, zorder=1))
    if dots:
        size = np.clip(300 / len(population.truth), 2, 9)
        x, y = np.concatenate(dots).T
        axes.scatter(x, y, s=size, color=BLUE, alpha=0.8, linewidths=0)
    axes.set(xlim=(-0.03, width - 0.09), ylim=(1.38 - height, 1.34), xticks=[], yticks=[])
    axes.set(xlabel="Rank by proxy, worst to best", ylabel="True rank", aspect="equal")
    axes.spines[:].set_visible(False)
    caption = "A perfect proxy lies on the diagonal. Under each name: Spearman and its interval."
    if len(dots) < len(rows):
        caption += " Darker cells hold more architectures."
    if rows["repeats"].max() > 1:
        caption += " The panels show the first repeat; the numbers are means over all repeats."
    return Figure(f"Scatter plots {space}", plot, caption)


@styled()
def heat_map(fidelity: pd.DataFrame, names: Names) -> Figure:
    """Spearman for each proxy and space."""
    grid = fidelity.pivot(index="proxy", columns="space", values="spearman")
    grid = grid.loc[grid.mean(axis="columns").sort_values(ascending=False, kind="stable").index]
    plot = canvas(1.0 + 0.19 * len(grid))
    axes, brief = plot.subplots(), len(grid.columns) > 3
    cells = {}
    for _, row in fidelity.iterrows():
        cell = Cell.estimate(row, "spearman")
        cells[row.proxy, row.space] = Cell.number(cell.value) if brief else cell
    draw_grid(axes, list(grid.index), list(grid.columns), cells, "Spearman", 7.5)
    n = fidelity.groupby("space")["n"].max()
    across = [
        f"{text.shorten(names.of(space), 60 // len(n))}\nn ≤ {n[space]:,}" for space in grid.columns
    ]
    down = [text.shorten(names.of(proxy), 34) for proxy in grid.index]
    axes.set_xticks(np.arange(len(across)) + 0.5, across, size=8 if len(n) < 7 else 6)
    axes.set_yticks(np.arange(len(down)) + 0.5, down, size=8)
    caption = (
        "Spearman, with the highest mean first. Each column has its own ground truth and "
        "intervals. A dash is an undefined value."
    )
    return Figure("Heat map", plot, caption)


def draw_grid(
    axes: Axes, down: list[Any], across: list[Any], cells: dict[Any, Cell], label: str, size: float
) -> None:
    """A heat map of correlations, from the cell of each (row, column) that has one."""
    grid = np.full((len(down), len(across)), np.nan)
    for (row, column), cell in cells.items():
        y, x = down.index(row), across.index(column)
        grid[y, x], ink = cell.value, "white" if abs(cell.value) > 0.62 else INK
        axes.text(x + 0.5, y + 0.5, str(cell), c=ink, size=size, ha="center", va="center_baseline")
    mesh = axes.pcolormesh(grid, cmap="RdBu", vmin=-1, vmax=1, ec="white", lw=0.5)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.figure.colorbar(mesh, label=label, shrink=min(1, 14 / len(down)), ticks=[-1, 0, 1])


def _kinds(rows: pd.DataFrame) -> Any:
    good, baseline, undecided, wrong = _KINDS
    tests = [rows["proxy"].isin(SIZE_COLUMNS), recommendable(rows), backwards(rows)]
    return np.select(tests, [baseline, good, wrong], undecided)


def _markers(axes: Axes, rows: pd.DataFrame, x: Any, y: Any) -> list[Line2D]:
    """Plot the rows, with a shape as well as a colour for each kind."""
    kinds, handles = _kinds(rows), []
    for kind, (colour, shape) in _KINDS.items():
        if (chosen := kinds == kind).any():
            size = 4.5 if shape == "D" else 6
            look: dict[str, Any] = {"color": colour, "ms": size, "mec": "white", "mew": 0.6}
            handles += axes.plot(x[chosen], y[chosen], shape, label=kind, zorder=3, **look)
    return handles


def priced(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows whose cost has a place on a logarithmic axis."""
    return rows[rows["seconds"].between(0, math.inf, "neither")]


@styled()
def cost(
    found: Judgement, space: str, training_seconds: float = 0, names: Names = OWN_NAMES
) -> Figure:
    """Each proxy as a point in its family's colour, and the leaders' names. One needs a cost."""
    rows = priced(found.ranked)
    named = priced(leaders(found))
    rows = pd.concat([named, rows.drop(named.index)])
    plot = canvas(3.4, OVERVIEW_WIDTH)
    axes, points = plot.subplots(), rows[["seconds", "spearman"]].to_numpy(float)
    fewer = (rows["n"] < found.ranked["n"].max() / 2).to_numpy()
    if len(handles := _families(axes, rows, points, fewer)) > 1:
        plot.legend(
            handles,
            [str(each.get_label()) for each in handles],
            loc="outside upper center",
            ncols=4 if sum(len(str(each.get_label())) for each in handles) <= 36 else 3,
            fontsize=7.5,
            handlelength=1,
            handletextpad=0.2,
            columnspacing=0.8,
        )
    caption = "Higher is a better ranking, and further left is cheaper."
    chosen = [row.proxy for row in found.by_budget] or [found.best_bet]
    if len(best := rows[rows["proxy"].isin(chosen)]):
        axes.plot(best["seconds"], best["spearman"], "o", ms=9, mfc="none", mec=INK, mew=0.9)
        axes.vlines(best["seconds"], best["spearman_low"], best["spearman_high"], GREY, lw=0.7)
        caption += " A ring marks the best bet at its cost, with any 95% interval."
    if rows["proxy"].map(run_of).duplicated().any():
        caption += " A coloured line joins the checkpoints of one run."
    if fewer.any():
        caption += " Hollow points rest on under half as many architectures."
    _frame(axes, points, found.best.ceiling, training_seconds)
    tags = [_tag(axes, row, names, row.proxy in chosen) for _, row in named.iterrows()]
    low, high = (best[["seconds", f"spearman_{end}"]].to_numpy(float) for end in ("low", "high"))
    intervals = np.linspace(low, high, 9).reshape(-1, 2)  # names keep clear of these too
    if labels.place(axes, tags, np.vstack([points, intervals])) or len(tags) < len(rows):
        caption += " The full ranking has the points without a name."
    if len(rows) < len(found.ranked):
        caption += " Proxies without a comparable cost are left out."
    return Figure(f"Fidelity against cost {space}", plot, caption)


def _tag(axes: Axes, row: Any, names: Names, is_ringed: bool) -> Annotation:
    name = text.shorten(names.of(row.proxy), 26)
    return axes.annotate(
        f" {name} " if is_ringed else name,
        (row.seconds, row.spearman),
        (0, 0),
        textcoords="offset points",
        ha="center",
        va="center",
        size=7.5,
        weight="bold" if is_ringed else "normal",
        color=_FAMILIES.get(row.family, (INK,))[0],
    )


def _families(axes: Axes, rows: pd.DataFrame, points: Any, hollow: Any) -> list[Line2D]:
    """Plot the points, and return a legend's entry for each family."""
    unknown = sorted(set(rows["family"]) - set(_FAMILIES))
    looks, handles = _FAMILIES | dict(zip(unknown, itertools.cycle(_SPARE))), []
    for family, (colour, shape) in looks.items():
        if not (own := (rows["family"] == family).to_numpy()).any():
            continue
        look: dict[str, Any] = {"marker": shape, "color": colour, "ms": 4.5, "ls": "", "zorder": 3}
        axes.plot(*points[own & ~hollow].T, mec="white", mew=0.4, **look)
        axes.plot(*points[own & hollow].T, mfc="white", **look)
        for _, run in rows[own].sort_values("seconds").groupby(rows["proxy"].map(run_of)):
            axes.plot(run["seconds"], run["spearman"], color=colour, lw=0.8, alpha=0.6, zorder=2)
        handles.append(Line2D([], [], label=text.shorten(family, 20), **look))
    return handles


def _frame(axes: Axes, points: Any, ceiling: float, training_seconds: float) -> None:
    """The scales, and lines for a random ranking, the best possible one and a full training."""
    seconds, spearman = points.T
    least, most = min(seconds.min(), training_seconds or math.inf), max(*seconds, training_seconds)
    # A logarithmic axis needs two labels.
    margin = max(1.5, (most / least) ** 0.08, (12 * least / most) ** 0.5)
    axes.set(xscale="log", xlim=(least / margin, most * margin))
    subs = (1, 3) if most / least * margin**2 < 200 else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=subs, numticks=6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: text.duration(value)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_ylim(min(spearman.min(), -0.04) - 0.06, 1.09)
    axes.set(xlabel="Cost per architecture", ylabel=_SPEARMAN)
    axes.tick_params(labelsize=7.5)
    axes.grid(alpha=0.6)
    line: dict[str, Any] = {"color": GREY, "lw": 0.6, "ls": "--", "zorder": 1}
    words: dict[str, Any] = {"color": GREY, "size": 7, "textcoords": "offset points"}
    axes.axhline(0, **line)
    if not math.isnan(ceiling):
        axes.axhline(ceiling, **line)
        place = axes.get_yaxis_transform()
        axes.annotate("a perfect proxy", (0, ceiling), (3, 2), place, **words)
    if training_seconds:
        axes.axvline(training_seconds, **line)
        place, words = axes.get_xaxis_transform(), words | {"rotation": 90, "ha": "right"}
        axes.annotate("full training", (training_seconds, 0), (-1, 3), place, **words)

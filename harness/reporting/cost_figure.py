"""The figure of fidelity against cost, which opens a report."""

import itertools
import math
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from harness.analyse.evidence import OTHER
from harness.analyse.verdict import Judgement
from harness.render import labels
from harness.render.document import Figure
from harness.render.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY, canvas, styled
from harness.support import text

WIDTH = 5.8
"""Inches. It shares the first screen with the verdict."""
MAX_NAMED = 60

# Each has a shape too, for print without colour.
_FAMILIES = {
    "size": (ORANGE, "s"),
    "zero-cost": (BLUE, "o"),
    "random weights": (GREEN, "D"),
    "training": (RED, "^"),
    OTHER: (GREY, "o"),
}
_SPARE = ((PURPLE, "v"), (SKY, "P"), (INK, "X"))


def priced(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows whose cost has a place on a logarithmic axis."""
    return rows[rows["seconds"].between(0, math.inf, "neither")]


@styled()
def cost(found: Judgement, space: str) -> Figure:
    """Each proxy as a named point, in its family's colour. Some proxy must have a cost."""
    rows = priced(found.ranked)
    plot = canvas(4.7 if len(rows) > 12 else 3.4, WIDTH)
    axes, points = plot.subplots(), rows[["seconds", "spearman"]].to_numpy(float)
    fewer = (rows["n"] < found.ranked["n"].max() / 2).to_numpy()
    handles = _families(axes, rows, points, fewer)
    if len(handles) > 1:
        plot.legend(
            handles,
            [str(each.get_label()) for each in handles],
            loc="outside upper center",
            ncols=min(len(handles), 5),
            fontsize=8,
            handletextpad=0.1,
            columnspacing=1,
        )
    caption = "Higher is a better ranking, and further left is cheaper."
    if (best := rows.iloc[0]).best_bet:
        axes.plot(*points[0], "o", ms=10, mfc="none", mec=INK, mew=0.9)
        axes.vlines(best.seconds, best.spearman_low, best.spearman_high, INK, lw=0.6, alpha=0.5)
        caption += " The ring marks the best bet"
        caption += "." if math.isnan(best.spearman_low) else ", and its line the 95% interval."
    if fewer.any():
        caption += " Hollow points rest on under half as many architectures, and are less sure."
    _frame(axes, points, best.ceiling)
    look: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center"}
    names = [
        axes.annotate(
            # Spaces keep the best bet's name clear of its ring.
            f" {text.shorten(row.proxy, 32)} " if row.best_bet else text.shorten(row.proxy, 32),
            (row.seconds, row.spearman),
            (0, 0),
            size=7.5 if row.best_bet or len(rows) <= 12 else 6.5,
            weight="bold" if row.best_bet else "normal",
            **look,
        )
        for _, row in rows.head(MAX_NAMED).iterrows()
    ]
    if unnamed := labels.place(axes, names, points) + len(rows) - len(names):
        caption += f" There was no room to name {text.count(unnamed, 'point')}."
    if len(rows) < len(found.ranked):
        caption += " Proxies without a known cost are left out."
    return Figure(f"Fidelity against cost {space}", plot, caption)


def _families(axes: Axes, rows: pd.DataFrame, points: Any, hollow: Any) -> list[Line2D]:
    """Plot the points, and return a legend's entry for each family."""
    unknown = sorted(set(rows["family"]) - set(_FAMILIES))
    looks, handles = _FAMILIES | dict(zip(unknown, itertools.cycle(_SPARE))), []
    for family, (colour, shape) in looks.items():
        if not (own := (rows["family"] == family).to_numpy()).any():
            continue
        look: dict[str, Any] = {"marker": shape, "color": colour, "ms": 5, "ls": "", "zorder": 3}
        axes.plot(*points[own & ~hollow].T, mec="white", mew=0.4, **look)
        axes.plot(*points[own & hollow].T, mfc="white", **look)
        handles.append(Line2D([], [], label=text.shorten(family, 20), **look))
    return handles


def _frame(axes: Axes, points: Any, ceiling: float) -> None:
    """The scales, with room for names, and lines for a random ranking and the best possible."""
    seconds, spearman = points.T
    # A logarithmic axis needs two labels.
    margin = max(
        2.5, (seconds.max() / seconds.min()) ** 0.25, (10 * seconds.min() / seconds.max()) ** 0.5
    )
    axes.set(xscale="log", xlim=(seconds.min() / margin, seconds.max() * margin))
    if seconds.max() / seconds.min() * margin**2 < 3000:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: text.duration(value)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_ylim(min(spearman.min(), 0) - 0.08, 1.04)
    axes.set(xlabel="Cost per architecture", ylabel="Spearman correlation with the ground truth")
    axes.grid(alpha=0.6)
    lines = (0, "random ranking", "top"), (ceiling, "most that the truth's noise allows", "bottom")
    for level, meaning, side in lines:
        if not math.isnan(level):
            axes.axhline(level, color=GREY, lw=0.6, ls="--", zorder=1)
            place = axes.get_yaxis_transform()
            height = level + (0.005 if side == "bottom" else -0.01)
            axes.text(0.01, height, meaning, transform=place, size=6.5, c=GREY, va=side)

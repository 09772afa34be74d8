"""The figures of a fidelity study. All but the heat map show one space."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scipy.stats import rankdata

from harness.analyse.evidence import BASELINES
from harness.analyse.population import Population
from harness.analyse.statistics import pareto_front
from harness.render.style import BLUE, FAINT, GREEN, GREY, INK, ORANGE, WIDTH, canvas, styled
from harness.render.text import duration, estimate, number, shorten

MAX_DOTS = 300
"""Above this n, a scatter plot shows density."""

_PANEL_COLUMNS = 6
_PANEL_STEP = (1.12, 1.45)


@styled()
def forest(rows: pd.DataFrame) -> Figure:
    """Each proxy's Spearman with its interval."""
    figure = canvas(0.9 + 0.155 * len(rows))
    axes, y = figure.subplots(), np.arange(len(rows))
    is_size = rows["proxy"].isin(BASELINES)
    for chosen, label, colour, marker in (
        (rows["beats_size"], "beats size", GREEN, "D"),
        (~rows["beats_size"] & ~is_size, "proxy", BLUE, "o"),
        (is_size, "size baseline", ORANGE, "s"),
    ):
        if len(part := rows[chosen]):
            axes.hlines(y[chosen], part["spearman_low"], part["spearman_high"], colour, lw=1.3)
            axes.plot(part["spearman"], y[chosen], marker, color=colour, ms=4, label=label)
    if is_size.any():
        axes.axvline(rows["spearman"][is_size].max(), color=ORANGE, lw=0.8, ls="--", zorder=1)
    axes.axvline(0, color=GREY, lw=0.6, zorder=1)
    axes.hlines(y, -1, 1, FAINT, lw=0.5, zorder=0)
    for place, row in enumerate(rows.to_dict("records")):
        value = estimate(row["spearman"], row["spearman_low"], row["spearman_high"])
        axes.text(-1.04, place, shorten(row["proxy"], 32), ha="right", va="center", size=8)
        axes.text(1.04, place, value, va="center", size=7.5, color=GREY)
    axes.set(xlim=(-1.02, 1.02), ylim=(len(rows) - 0.4, -0.6), yticks=[])
    axes.set_xlabel("Spearman with the ground truth")
    axes.spines["left"].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


@styled()
def cost(rows: pd.DataFrame) -> Figure:
    """Spearman against the cost of one evaluation, with the Pareto front."""
    figure = canvas(3.6)
    axes = figure.subplots()
    x, y = np.log10(rows["seconds"].to_numpy(float)), rows["spearman"].to_numpy(float)
    front = pareto_front(x, y)
    ends = rows[["spearman_low", "spearman_high"]].to_numpy(float)
    axes.vlines(x, ends[:, 0], ends[:, 1], FAINT, lw=1, zorder=1)
    axes.plot(x, y, "o", color=GREY, mfc="white", ms=4)
    axes.vlines(x[front], ends[front, 0], ends[front, 1], BLUE, lw=1, alpha=0.5)
    axes.step(np.append(x[front], x.max()), y[[*front, front[-1]]], where="post", color=BLUE)
    for rank, index in enumerate(front, 1):
        label = f"{rank}  {shorten(rows['proxy'].iloc[index], 28)}"
        axes.plot(x[index], y[index], "o", color=BLUE, ms=10, label=label)
        axes.text(x[index], y[index], str(rank), color="white", ha="center", va="center", size=7)
    decades = range(math.floor(x.min()), math.ceil(x.max()) + 1)
    axes.set_xticks(decades, [duration(10.0**power) for power in decades])
    axes.set(xlabel="Cost of one evaluation (log scale)", ylabel="Spearman")
    figure.legend(loc="outside right upper", title="Pareto front", handlelength=0, markerscale=0)
    return figure


@styled()
def scatters(rows: pd.DataFrame, population: Population) -> Figure:
    """True rank against each proxy's rank. The panels share one Axes, which is far faster."""
    across, down = _PANEL_STEP
    width, height = _PANEL_COLUMNS * across, math.ceil(len(rows) / _PANEL_COLUMNS) * down
    figure = canvas(height * WIDTH / width)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    for index, row in enumerate(rows.to_dict("records")):
        left = index % _PANEL_COLUMNS * across + (across - 1) / 2
        bottom = height - (index // _PANEL_COLUMNS + 1) * down + 0.08
        score = population.scores[row["proxy"]][0]
        known = np.isfinite(score)
        x, y = ((rankdata(v[known]) - 0.5) / known.sum() for v in (score, population.truth))
        if len(x) <= MAX_DOTS:
            x, y = left + 0.03 + 0.94 * x, bottom + 0.03 + 0.94 * y
            axes.plot(x, y, "o", color=BLUE, ms=3 if len(x) < 60 else 1.8, mew=0, alpha=0.8)
        else:
            bins = min(48, math.isqrt(len(x)) // 2 + 8)
            density = np.histogram2d(y, x, bins, [(0, 1), (0, 1)])[0] ** 0.5
            extent = (left, left + 1, bottom, bottom + 1)
            axes.imshow(density, "Blues", origin="lower", extent=extent, interpolation="none")
        axes.add_artist(Rectangle((left, bottom), 1, 1, fill=False, color=GREY, lw=0.5))
        axes.text(left, bottom + 1.17, shorten(row["proxy"], 23), size=6.5)
        facts = f"{number(row['spearman'])}, n = {row['n']:,}"
        axes.text(left, bottom + 1.05, facts, size=6.5, color=GREY)
    axes.set(xlim=(0, width), ylim=(0, height))
    axes.set_axis_off()
    return figure


@styled()
def heat_map(fidelity: pd.DataFrame) -> Figure:
    """Spearman for each proxy and space."""
    table = fidelity.pivot(index="proxy", columns="space", values="spearman").astype(float)
    table = table.reindex(fidelity["proxy"].unique())
    figure = canvas(max(2, 0.7 + 0.17 * len(table)), max(WIDTH, 2.6 + 1.1 * table.shape[1]))
    axes = figure.subplots()
    mesh = axes.pcolormesh(table.to_numpy(), cmap="RdBu", vmin=-1, vmax=1, ec="white", lw=0.5)
    for row in fidelity.to_dict("records"):
        x, y = list(table.columns).index(row["space"]), list(table.index).index(row["proxy"])
        value = estimate(row["spearman"], row["spearman_low"], row["spearman_high"])
        colour = "white" if abs(row["spearman"]) > 0.6 else INK
        axes.text(x + 0.5, y + 0.5, value, ha="center", va="center", size=7, color=colour)
    axes.set_xticks(np.arange(table.shape[1]) + 0.5, [shorten(s, 16) for s in table.columns])
    axes.set_yticks(np.arange(len(table)) + 0.5, [shorten(p, 28) for p in table.index])
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.set_frame_on(False)
    figure.colorbar(mesh, label="Spearman", shrink=min(1, 15 / len(table)))
    return figure

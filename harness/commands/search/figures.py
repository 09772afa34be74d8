"""The plots of a search's report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from harness.commands.search.objectives import LATENCY, front_of
from harness.contracts import Edge
from harness.render.style import BLUE, FAINT, GREY, ORANGE, WIDTH, canvas, styled
from harness.support.text import shorten

SHOWN_GENERATIONS = 5
COST_LABELS = {
    "macs": "Multiply-adds",
    "scored_macs": "Multiply-adds of the scored network",
    "params": "Parameters",
    "latency_ms": "Latency (ms)",
}


@styled()
def fronts(history: pd.DataFrame, proxy: str, cost: str) -> Figure:
    """Every architecture, and the front at a few generations."""
    figure = canvas(3.4)
    axes = figure.subplots()
    axes.scatter(history.cost, history.score, s=7, color=GREY, alpha=0.35, linewidths=0)
    shown = np.unique(np.linspace(history.generation.max(), 1, SHOWN_GENERATIONS).round())
    for generation, shade in zip(shown, np.linspace(0, 0.85, len(shown))[::-1], strict=True):
        front = front_of(history[history.generation <= generation])
        style = {"color": colormaps["viridis"](shade), "label": f"{generation:.0f}"}
        axes.step(front.cost, front.score, "o-", where="post", markersize=3, **style)
    axes.set(xlabel=COST_LABELS[cost], ylabel=f"{proxy} score")
    if cost != LATENCY:
        axes.xaxis.set_major_formatter(EngFormatter())
    figure.legend(title="Generation", loc="outside right upper")
    return figure


@styled()
def hypervolumes(curves: pd.DataFrame) -> Figure:
    """Hypervolume against evaluations and against seconds."""
    figure = canvas(2.6)
    panels = figure.subplots(1, 2, sharey=True)
    labels = {"evaluations": "Architectures evaluated", "seconds": "Seconds in the proxy"}
    for axes, (column, label) in zip(panels, labels.items(), strict=True):
        for method, rows in curves.groupby("method", sort=False):
            axes.plot(rows[column], rows.hypervolume, "o-", markersize=3, label=method)
        axes.set_xlabel(label)
        axes.grid(axis="y")
    panels[0].set_ylabel("Hypervolume")
    panels[0].legend(loc="lower right")
    return figure


@styled()
def fidelity(samples: dict[str, pd.DataFrame], proxy: str, metric: str) -> Figure:
    """Truth against score, in one panel for each titled sample."""
    figure = canvas(2.8)
    panels = figure.subplots(1, len(samples), squeeze=False)[0]
    for axes, (title, rows) in zip(panels, samples.items(), strict=True):
        axes.scatter(rows.score, rows.truth, s=14, color=BLUE, alpha=0.7, linewidths=0)
        axes.set(title=title, xlabel=f"{proxy} score", ylabel=f"True {metric}")
    return figure


@styled()
def true_fronts(found: dict[str, pd.DataFrame], cost: str, metric: str) -> Figure:
    """The truth of each method's front against its cost."""
    figure = canvas(3.0)
    axes = figure.subplots()
    for (method, rows), marker, color in zip(found.items(), "os", (BLUE, ORANGE), strict=False):
        axes.plot(rows.cost, rows.truth, marker, color=color, alpha=0.75, label=method)
    axes.set(xlabel=COST_LABELS[cost], ylabel=f"True {metric}")
    if cost != LATENCY:
        axes.xaxis.set_major_formatter(EngFormatter())
    figure.legend(loc="outside right upper")
    return figure


ROW_INCHES = 0.27
MAX_LABEL = 24
SWEEPS = 4

Stop = str | tuple[int, int]
"""A node's name, or the (edge, column) of a point that an edge passes through."""


@styled()
def draw(graphs: Mapping[str, Sequence[Edge]]) -> Figure:
    """One panel for each graph. Every graph needs an edge."""
    layouts = [layout(edges) for edges in graphs.values()]
    rows = [np.ptp([y for _, y in places.values()]) + 2.5 for places, _ in layouts]
    columns = max(x for places, _ in layouts for x, _ in places.values())
    figure = canvas(ROW_INCHES * sum(rows), max(WIDTH, 0.45 * columns))
    panels = figure.subplots(len(graphs), squeeze=False, height_ratios=rows)[:, 0]
    for axes, (title, edges), placed in zip(panels, graphs.items(), layouts, strict=True):
        axes.set_title(shorten(title, 80), loc="left")
        _draw_graph(axes, edges, *placed)
    return figure


def layout(edges: Sequence[Edge]) -> tuple[dict[Stop, tuple[int, float]], list[list[Stop]]]:
    """Each stop's place, and each edge's stops.

    Nodes take the even columns. An edge has a row of its own in each column that it crosses,
    so that it never runs through a node and its label never covers another.
    """
    sources: dict[str, list[str]] = defaultdict(list)
    for source, target, _ in edges:
        sources[target].append(source)
    column: dict[Stop, int] = {}
    for node in TopologicalSorter(sources).static_order():
        column[node] = max((column[source] + 2 for source in sources.get(node, ())), default=0)
    routes: list[list[Stop]] = []
    neighbours: dict[Stop, list[Stop]] = defaultdict(list)
    for number, (source, target, _) in enumerate(edges):
        passing = [(number, x) for x in range(column[source] + 1, column[target])]
        column.update({stop: stop[1] for stop in passing})
        routes.append([source, *passing, target])
        for left, right in pairwise(routes[-1]):
            neighbours[left].append(right)
            neighbours[right].append(left)
    stacks: dict[int, list[Stop]] = defaultdict(list)
    for stop, x in column.items():
        stacks[x].append(stop)
    row = dict.fromkeys(column, 0.0)
    # Sugiyama's barycentre rule: a stop near its neighbours makes few crossings.
    for x in sorted(stacks) * SWEEPS:
        stacks[x].sort(key=lambda stop: fmean(row[other] for other in neighbours[stop]))
        row.update({stop: i - (len(stacks[x]) - 1) / 2 for i, stop in enumerate(stacks[x])})
    return {stop: (x, row[stop]) for stop, x in column.items()}, routes


def _draw_graph(
    axes: Axes,
    edges: Sequence[Edge],
    places: dict[Stop, tuple[int, float]],
    routes: list[list[Stop]],
) -> None:
    step = np.linspace(0, 1, 12)
    ease = step * step * (3 - 2 * step)
    for (_, _, label), route in zip(edges, routes, strict=True):
        hops = list(pairwise(places[stop] for stop in route))
        xs = np.concatenate([x + step for (x, _), _ in hops])
        ys = np.concatenate([start + (end - start) * ease for (_, start), (_, end) in hops])
        axes.plot(xs, ys, color=GREY, linewidth=0.8)
        if label:
            box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
            text = shorten(label, MAX_LABEL)
            axes.text(*places[route[1]], text, size=6.5, ha="center", va="center", bbox=box)
    for stop, place in places.items():
        if isinstance(stop, str):
            box = {"boxstyle": "round,pad=0.3", "facecolor": FAINT, "edgecolor": BLUE}
            axes.text(*place, shorten(stop, MAX_LABEL), size=7, ha="center", va="center", bbox=box)
    heights = [y for _, y in places.values()]
    axes.set_ylim(max(heights) + 0.6, min(heights) - 0.6)
    axes.set_axis_off()

"""A selection's progress, and its front under each limit."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.ticker import EngFormatter, MaxNLocator

from harness.analyse.statistics import pareto_front
from harness.commands.select.candidates import Amount
from harness.commands.select.features import LATENCY
from harness.experiment.truth import Truth
from harness.render.document import Figure
from harness.render.style import BLUE, GREEN, GREY, ORANGE, WIDTH, canvas, styled
from harness.reporting.figures import OVERVIEW_WIDTH

_LINES = {
    "best": ("select", BLUE, "-"),
    "plain_screening": ("Plain screening", GREEN, "-"),
    "largest_first": ("Largest first", ORANGE, "-"),
    "random": ("Random picks, on average", GREY, "--"),
}


@styled()
def progress(curve: pd.DataFrame, truth: Truth) -> Figure:
    """The rows of `curve.csv`."""
    plot, curve = canvas(3.2, OVERVIEW_WIDTH), curve.set_index("trainings")
    axes, label = plot.subplots(), f"{truth.metric} of the best so far"
    leader = curve.get("valid", curve.best)
    if "valid" in curve and not truth.table:  # only the winner is tested
        curve, label = curve.assign(best=leader), "Best validation figure so far"
    curve = curve.drop(columns="valid", errors="ignore")
    for column, values in curve.items():
        name, colour, style = _LINES[str(column)]
        axes.plot(values, style, color=colour, label=name, drawstyle="steps-post")
        axes.plot(values.iloc[-1:], ".", color=colour)  # a line may have no other point
    axes.plot(leader.argmax() + 1, curve.best.iloc[-1], "o", color=BLUE)
    # The first few trainings can be so poor that they would flatten the rest.
    later = curve.iloc[len(curve) // 10 :].stack()
    if margin := 0.08 * (later.max() - later.min()):
        axes.set_ylim(later.min() - margin, later.max() + margin)
    axes.set(xlabel="Full trainings' worth", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y")
    if len(curve.columns) > 1:
        plot.legend(loc="outside lower center", ncols=2, fontsize=7.5)
    caption = "The progress of this one selection. The dot marks the winner."
    return Figure("Best so far", plot, caption)


@styled()
def fronts(trained: pd.DataFrame, limits: Mapping[Amount, float], label: str) -> Figure:
    """A panel for each limit. `trained` has rows of `picks.csv`, with the `figure` chosen on."""
    plot = canvas(2.8, WIDTH if len(limits) > 1 else 0.7 * WIDTH)
    panels = plot.subplots(1, len(limits), sharey=True, squeeze=False)[0]
    allowed, winner = trained[trained.within_limits], trained[trained.winner]
    for axes, (limit, most) in zip(panels, limits.items(), strict=True):
        front = allowed.iloc[pareto_front(allowed[limit.column], allowed.figure)]
        axes.plot(trained[limit.column].astype(float), trained.figure, ".", color=GREY, alpha=0.6)
        axes.step(front[limit.column], front.figure, "o-", where="post", color=BLUE, markersize=4)
        axes.plot(winner[limit.column], winner.figure, "o", color=BLUE, markersize=10, mfc="none")
        axes.axvline(most, color=ORANGE, linestyle="--")
        axes.set_xlabel("Latency (ms)" if limit.label == LATENCY else limit.unit.capitalize())
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if limit.label != LATENCY:
            axes.xaxis.set_major_formatter(EngFormatter())
        axes.grid(axis="y")
    panels[0].set_ylabel(label)
    caption = (
        "Each full training. The line is the front, the ring marks the winner, and the dashes the "
        "limit. The search aimed only at the best within the limits, so better small networks may "
        "exist."
    )
    return Figure("Front", plot, caption)

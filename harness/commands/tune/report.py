"""What a tuning adds to the report of its held-out study."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.ticker import FuncFormatter, NullFormatter

from harness.analyse.evidence import Evidence
from harness.analyse.fidelity import analyse, difference
from harness.commands.tune.trials import Trials, brief, format_briefly
from harness.contracts import Range
from harness.render.document import Block, Cell, Figure, Heading, Paragraph, TableBlock
from harness.render.style import BLUE, GREY, INK, ORANGE, canvas, styled
from harness.support import text

MAX_ALONE = 4


def lead(evidence: Evidence, tuned: str, default: str) -> list[str]:
    """Whether tuning helped, on the held-out architectures."""
    rows = analyse(evidence).set_index("proxy").to_dict("index")

    def figure(label: str) -> str:
        row, rho = rows[label], Cell.estimate(rows[label], "spearman")
        return f"{rho} at {text.duration(row['seconds'])} each (n = {row['n']:,})"

    gain = difference(evidence.scores, tuned, default, evidence.seed)
    judgement = "which doesn't show that they differ in fidelity"
    if gain.low > 0 or gain.high < 0:
        judgement = f"so the tuned settings rank {'better' if gain.low > 0 else 'worse'}"
    return [
        "On architectures that the tuning never saw, the tuned settings reach Spearman "
        f"{figure(tuned)}, and the default {figure(default)}.",
        f"The paired difference is {text.estimate(*gain, '+z.2f')}, {judgement}.",
    ]


def blocks(tuning: Trials) -> Iterator[Block]:
    """The settings found, and the trials behind them."""
    yield from (Heading("Tuned settings"), _settings(tuning), Heading("Trials"))
    goal = "fidelity and cost"
    if tuning.limit:
        goal = f"the best fidelity within {text.duration(tuning.limit)} an architecture"
    yield Paragraph(
        f"Optuna ran {text.count(len(tuning.rows), 'trial')} for {goal}, on "
        f"{len(tuning.architectures):,} architectures. The trials' correlations were selected on, "
        "and so are too high: quote the held-out figure."
    )
    yield from (_plot(tuning), _front(tuning))


def _settings(tuning: Trials) -> TableBlock:
    shares = dict(zip(tuning.importance.setting, tuning.importance.importance, strict=True))
    rows: list[list[str | Cell]] = [
        [
            key,
            f"{tried.low:g} to {tried.high:g}"
            if isinstance(tried, Range)
            else " / ".join(map(brief, tried)),
            brief(getattr(tuning.default, key)),
            brief(getattr(tuning.best, key)),
            _alone(tuning, key),
            Cell(f"{shares[key]:.0%}", shares[key]) if key in shares else Cell(text.DASH),
        ]
        for key, tried in sorted(tuning.ranges.items(), key=lambda item: -shares.get(item[0], 0))
    ]
    caption = (
        "Alone is the change in Spearman from the default when only that setting changes, on the "
        f"tuning architectures (n = {len(tuning.architectures):,}). Importance is fANOVA's share "
        "of the variance between trials. It takes 8 trials, and with few it is a rough guide."
    )
    return TableBlock(
        ["Setting", "Tried", "Default", "Tuned", "Alone", "Importance"], rows, caption
    )


def _alone(tuning: Trials, key: str) -> str:
    defaults, spearman = tuning.defaults, tuning.rows.spearman
    gains = spearman - spearman[[each == defaults for each in tuning.tried]].mean()
    alone = [
        f"{brief(own[key])}: {gain:+z.2f}"
        for own, gain in zip(tuning.tried, gains, strict=True)
        if [name for name in own if own[name] != defaults[name]] == [key] and pd.notna(gain)
    ]
    return ", ".join(alone[:MAX_ALONE]) or text.DASH


def _front(tuning: Trials) -> TableBlock:
    rows: list[list[str | Cell]] = [
        [
            Cell(str(row["trial"]), row["trial"]),
            Cell.number(row["spearman"]),
            Cell.duration(row["seconds"]),
            format_briefly(tuning.tried[row["trial"] - 1]),
        ]
        for row in tuning.rows[tuning.rows.front].sort_values("seconds").to_dict("records")
    ]
    caption = f"The Pareto front, on the tuning architectures (n = {len(tuning.architectures):,})."
    return TableBlock(["Trial", "Spearman", "Cost", "Settings"], rows, caption)


@styled()
def _plot(tuning: Trials) -> Figure:
    plot, trials = canvas(3.0), tuning.rows
    axes = plot.subplots()
    front, best = trials[trials.front].sort_values("seconds"), trials[trials.best]
    axes.scatter(trials.seconds, trials.spearman, s=16, color=GREY, alpha=0.6, label="Trial")
    axes.step(front.seconds, front.spearman, "o-", where="post", color=BLUE, ms=4, label="Front")
    axes.plot(best.seconds, best.spearman, "*", color=ORANGE, ms=13, label="Chosen")
    if tuning.limit:
        axes.axvline(tuning.limit, color=INK, lw=0.8, ls="--", label="Cost limit")
    axes.set(xscale="log", xlabel="Cost for each architecture", ylabel="Spearman in tuning")
    ends = axes.get_xlim()
    label = FuncFormatter(lambda seconds, _: text.duration(seconds))
    axes.xaxis.set_major_formatter(label)
    axes.xaxis.set_minor_formatter(label if ends[1] < 8 * ends[0] else NullFormatter())
    axes.grid(axis="y")
    plot.legend(loc="outside upper center", ncols=4)
    return Figure("Trials", plot, "Each trial's fidelity on the tuning architectures, by its cost.")

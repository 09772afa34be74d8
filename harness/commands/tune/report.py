"""What a tuning adds to the report of its held-out study."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.ticker import FuncFormatter, NullFormatter

from harness.analyse.evidence import Evidence
from harness.analyse.fidelity import analyse, difference
from harness.commands.tune.trials import Trials, setting_column
from harness.contracts import Range
from harness.render.document import Block, Cell, Figure, Heading, Paragraph, TableBlock
from harness.render.style import BLUE, GREY, INK, ORANGE, canvas, styled
from harness.settings.values import format_keys, format_value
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
            else " / ".join(map(_short, tried)),
            _short(getattr(tuning.default, key)),
            _short(getattr(tuning.best, key)),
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
    trials = tuning.rows.dropna(subset="spearman")
    columns = {each: trials[setting_column(each)] for each in tuning.ranges}
    differs = {each: columns[each] != getattr(tuning.default, each) for each in columns}
    changes = pd.DataFrame(differs).sum(axis=1)
    gains = trials.spearman - trials.spearman[changes == 0].mean()
    alone = trials.index[(changes == 1) & differs[key] & gains.notna()][:MAX_ALONE]
    listed = (f"{_short(columns[key][at])}: {gains[at]:+z.2f}" for at in alone)
    return ", ".join(listed) or text.DASH


def _front(tuning: Trials) -> TableBlock:
    rows: list[list[str | Cell]] = []
    for trial in tuning.rows[tuning.rows.front].sort_values("seconds").to_dict("records"):
        values = {key: trial[setting_column(key)] for key in tuning.ranges}
        rows.append(
            [
                Cell(str(trial["trial"]), trial["trial"]),
                Cell.number(trial["spearman"]),
                Cell.duration(trial["seconds"]),
                format_keys({key: _short(value) for key, value in values.items()}),
            ]
        )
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


def _short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else format_value(value)

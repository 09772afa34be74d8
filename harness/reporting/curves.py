"""The section on learning curves, which `curves` and `run` share."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from threadpoolctl import threadpool_limits

from harness.analyse.curves import (
    MIN_RUNS,
    TARGET,
    Curve,
    Curves,
    Ranker,
    answer,
    by_epoch,
)
from harness.analyse.intervals import ALPHA, Estimate, SampleSize, with_interval
from harness.analyse.statistics import top_of
from harness.render.document import Block, Cell, Code, Figure, Heading, TableBlock, write_csv
from harness.render.style import GREY, INK, PALETTE, canvas, styled
from harness.reporting.figures import OVERVIEW_WIDTH
from harness.support import text
from harness.support.names import OWN_NAMES, Names

SHARES = (0, 0.05, 0.125, 0.25, 0.5, 0.75, 1)
"""The epochs in the report's table, as shares of the early ones."""
REGRET = "z.3g"
METHOD = {
    "Enough": "An epoch is enough if its 95% interval lies above the target, no later estimate is "
    "below the target, and the mean from there on is above it by a one-sided test at 5%. The "
    "soonest of several metrics has to pass at a level that allows for their number.",
    "Intervals": "Student intervals on Fisher's z, from a bootstrap over runs in which relatives "
    "are drawn together. They allow for exceptions that a small sample would miss, so a target of "
    "0.9 takes at least 36 independent runs.",
    "Runs": "At each epoch a run has its latest value by then. A diverged run ranks last in the "
    "final result, and at each epoch from the one at which it diverged. As a regret, its result "
    "is the worst of the others.",
}
_OUTCOMES = ("enough", "unsure", "none", "too few")
_LOOKS = [(colour, dashes) for dashes in ("-", "--") for colour in PALETTE]


class Section:
    """The analysis of one set of curves, with its sentences, figures and tables."""

    def __init__(
        self, curves: Curves, name: str, seed: int, target: float = TARGET, names: Names = OWN_NAMES
    ) -> None:
        self.curves, self.name, self.seed, self.target = curves, name, seed, target
        self.ranker, self.names = Ranker(curves.groups, seed), names
        with threadpool_limits(1):  # The products are small, and idle threads would spin.
            self.table = by_epoch(curves, self.ranker, target)
        self.answers = {each.name: answer(self._rows(each), target) for each in curves.metrics}
        self.main = min(curves.metrics, key=self._lateness) if curves.rivals else curves.metrics[0]
        self.answer = self.answers[self.main.name]

    @cached_property
    def stopping(self) -> pd.DataFrame:
        """The pruners' savings and regrets."""
        from harness.analyse.pruning import stopping  # It loads Optuna.

        return stopping(self.curves, self.main, self.seed)

    def entry(self) -> dict[str, Any]:
        """The conclusions, for verdict.json."""
        outcome, row = self.answer
        chosen = self.stopping[self.stopping["chosen"].astype(bool)].to_dict("records")
        return {
            "enough_epochs": _plain(row.epoch) if outcome == "enough" else None,
            "outcome": outcome,
            "metric": self.main.name,
            "target": self.target,
            "epoch": _plain(row.epoch),
            **{name: _plain(row[name]) for name in (*with_interval("spearman"), "n")},
            "last_epoch": _plain(self.main.full),
            "counts_from_zero": self.curves.from_zero,
            "separate_runs": self.curves.separate,
            "pruner": chosen[0] if chosen else None,
        }

    def verdict(self) -> list[str]:
        """The answer, and what else ranks the runs."""
        if self.answer.outcome == "too few":
            return [self._too_few()]
        if self.curves.rivals:
            return list(self._on_rivals())
        return [self._answer(), *self._on_saving(), *self._on_other_metrics(), *self._on_size()]

    def advice(self) -> list[str | Code]:
        """The pruner to use, if any were replayed."""
        if self.stopping.empty:
            return []
        if not self.stopping["chosen"].any():
            return ["Don't prune: none of Optuna's pruners that were replayed saved time safely."]
        row = self.stopping[self.stopping["chosen"]].iloc[0]
        said = (
            f"On {text.count(row.n, self.curves.noun)} that did not choose it, this pruner saves "
            f"{row.saved:.0%} of the {self.curves.unit}s, and a study's winner loses "
            f"{row.regret:{REGRET}} on average. In more studies, drawn from all of the "
            f"{self.curves.noun}s, it loses {row.regret_of_all:{REGRET}} on average, and "
            f"{row.worst_regret_of_all:{REGRET}} in the worst."
        )
        if max(row.regret, row.regret_of_all) > row.tolerance:
            said += f" It was allowed only {row.tolerance:{REGRET}} on average, so take care."
        said += f" Report {self.main.name} to it, {self._steps()}."
        return [said, Code(f"pruner = {row.rule}")]

    @styled()
    def figure(self) -> Figure:
        """Each metric's correlation against epochs."""
        plot = canvas(2.7 + 0.08 * len(self.curves.metrics), OVERVIEW_WIDTH)
        axes = plot.subplots()
        for curve, look in zip(self.curves.metrics, _LOOKS, strict=False):
            self._draw(axes, curve, "spearman", look)
        axes.axhline(self.target, c=INK, lw=0.6, ls=":", label=f"Target, {self.target:g}")
        _draw_size(axes, self._size(self.main.final))
        if self.answer.outcome == "enough":
            axes.axvline(self.answer.row.epoch, c=INK, lw=0.6)
        axes.set(ylabel="Spearman", ylim=(max(axes.get_ylim()[0], -1.02), 1.02))
        plot.legend(loc="outside lower center", ncols=2, fontsize=7, columnspacing=1)
        caption = (
            f"Rank correlation with {self.curves.result}, with 95% intervals, {self._sample()}."
        )
        return Figure(f"Correlation by epoch {self.name}", plot, caption)

    def summary(self) -> TableBlock:
        """Each metric's correlation at a few epochs, and the first that is enough."""
        epochs = self._shown([0.25])
        rows: list[list[str | Cell]] = []
        for curve in self.curves.metrics:
            own, (outcome, row) = self._rows(curve).set_index("epoch"), self.answers[curve.name]
            cells = [Cell.estimate(each, "spearman") for _, each in own.reindex(epochs).iterrows()]
            enough = Cell.number(row.epoch if outcome == "enough" else math.nan, ",.10g")
            rows.append([curve.name, enough, *cells])
        kind = "Run of" if self.curves.separate else self.curves.unit.capitalize()
        header = [f"{kind} {epoch:,.10g}" for epoch in epochs]
        caption = f"Spearman with {self.curves.result}. Enough means safely above {self.target:g}."
        if len(rows) > 1:
            caption += " The test is stricter where the soonest of several could be luck."
        return TableBlock(
            ["Run" if self.curves.rivals else "Metric", "Enough from", *header], rows, caption
        )

    def details(self) -> Iterator[Block]:
        """The ranking within the top, the regret of stopping, and the pruners."""
        rows = self._rows(self.main)
        if rows.empty:
            return
        yield Heading("The top, and the regret of stopping", 3)
        yield self._top_and_regret(int(rows["top_n"].max()))
        yield TableBlock(
            [self._axis(), "n", "Spearman", "Kendall", "Within the top", "Regret"],
            [
                [
                    *(Cell.number(row[name], ",.10g") for name in ("epoch", "n")),
                    *(Cell.estimate(row, name) for name in ("spearman", "kendall", "top_spearman")),
                    Cell.estimate(row, "regret", REGRET),
                ]
                for _, row in rows[rows["epoch"].isin(self._shown(SHARES))].iterrows()
            ],
            f"Stopping on {self.main.name}, with 95% intervals. The rest is in curves.csv.",
        )
        if not self.stopping.empty:
            yield from (Heading("Optuna's pruners", 3), self._pruners())

    def _rows(self, curve: Curve) -> pd.DataFrame:
        return self.table[self.table["metric"] == curve.name]

    def _lateness(self, curve: Curve) -> tuple[int, float, float]:
        outcome, row = self.answers[curve.name]
        return _OUTCOMES.index(outcome), 0 if outcome == "none" else row.epoch, -row.spearman

    def _shown(self, shares: Sequence[float]) -> list[float]:
        """The answer's epoch, and those at these shares of the main metric's early ones."""
        rows = self._rows(self.main)
        epochs = rows["epoch"][rows["early"].astype(bool)]
        found = [*epochs.quantile(list(shares), interpolation="lower"), self.answer.row.epoch]
        return sorted({epoch for epoch in found if not math.isnan(epoch)})

    def _when(self, curve: Curve, epoch: float) -> str:
        if self.curves.separate:
            return f"a separate run of {epoch:g} epochs in place of {curve.full:g}"
        whole = "" if math.isnan(curve.full) else f" of {round(curve.full, 3):,.10g}"
        start = " (counted from 0)" if self.curves.from_zero else ""
        return f"{self.curves.unit} {round(epoch, 3):,.10g}{whole}{start}"

    def _sample(self) -> str:
        size = SampleSize.of(self.curves.groups[~np.isnan(self.main.final)])
        n = self.answer.row.n if self.answer.row.n > 0 else size.n
        related = f" in {text.count(size.groups, 'lineage')}" if size.related else ""
        return f"on {text.count(int(n), self.curves.noun)}{related}"

    def _axis(self) -> str:
        return "Epochs of a separate run" if self.curves.separate else self.curves.unit.capitalize()

    def _steps(self) -> str:
        is_same = np.array_equal(self.main.steps, self.main.values.columns)
        return f"with the {self.curves.unit} as the step" if is_same else "counting steps from 1"

    def _too_few(self) -> str:
        finished = int(np.isfinite(self.main.final).sum())
        if finished >= MIN_RUNS:
            return f"There is too little before the last {self.curves.unit} to judge."
        return (
            f"Too few {self.curves.noun}s finished to judge: {finished}, and it takes {MIN_RUNS}."
        )

    def _answer(self) -> str:
        (outcome, row), unit, name = self.answer, self.curves.unit, self.main.name
        when, found = self._when(self.main, row.epoch), Cell.estimate(row, "spearman")
        since, sample = f"{'With' if self.curves.separate else 'From'} {when}", self._sample()
        if outcome == "enough":
            return f"{since}, {name} ranks as {self.curves.result} does, at {found}, {sample}."
        early = "short run" if self.curves.separate else f"early {unit}"
        if outcome == "unsure":
            return (
                f"No {early} is shown to be enough, {sample}. {since}, {name} stays above "
                f"Spearman {self.target:g}, starting at {found}, but only more "
                f"{self.curves.noun}s could show that this is no luck."
            )
        return (
            f"No {early} is enough: {name} does not reach and keep Spearman {self.target:g} with "
            f"{self.curves.result}, {sample}."
        ) + ("" if math.isnan(row.spearman) else f" Its best is {found}, from {when}.")

    def _on_saving(self) -> Iterator[str]:
        (outcome, row), first = self.answer, self.curves.from_zero
        if outcome == "enough" and self.main.full > 0:
            saved = 1 - (row.epoch + first) / (self.main.full + first)
            yield (
                f"Stopping there saves {saved:.0%} of each training. The leader at that point ends "
                f"{Cell.estimate(row, 'regret', REGRET)} behind the best {self.curves.noun}."
            )

    def _on_other_metrics(self) -> Iterator[str]:
        other = min(self.curves.metrics, key=self._lateness)
        outcome, row = self.answers[other.name]
        if outcome == "enough" and self._lateness(other)[:2] < self._lateness(self.main)[:2]:
            yield (
                f"Allowing for how many metrics were tried, {other.name} is enough from "
                f"{self._when(other, row.epoch)}, at {Cell.estimate(row, 'spearman')}."
            )

    def _size(self, final: Any) -> Estimate:
        size = self.curves.size
        return Estimate() if size is None else self.ranker.correlation(size, final).estimate()

    def _on_size(self) -> Iterator[str]:
        if not math.isnan((size := self._size(self.main.final)).value):
            yield f"Size alone, with no training, gets {text.estimate(*size)}."

    def _on_rivals(self) -> Iterator[str]:
        (outcome, row), main = self.answer, self.main
        where = f"{self._when(main, row.epoch)}, at {Cell.estimate(row, 'spearman')}"
        goal = f"the ranking of {self.curves.result} at Spearman {self.target:g}, {self._sample()}"
        rivals = [each for each in self.curves.metrics if each is not main]
        if outcome != "enough":
            yield (
                f"None of the {len(rivals) + 1} short trainings is shown to keep {goal}. The "
                f"nearest is {main.name}, with {where}."
            )
        elif tied := [c.name for c in rivals if self._lateness(c)[:2] == self._lateness(main)[:2]]:
            names = text.listed([main.name, *tied], 7)
            yield f"{names} are the soonest to keep {goal}. {main.name} does from {where}."
        else:
            yield f"{main.name} is the soonest that is shown to keep {goal}: from {where}."

        def at_epoch(curve: Curve) -> Any:
            return self.ranker.correlation(curve.values[row.epoch].to_numpy(float), curve.final)

        alpha = ALPHA / math.comb(len(rivals) + 1, 2)
        compared = [each for each in rivals if row.epoch in each.values]
        behind = [c.name for c in compared if at_epoch(main).minus(at_epoch(c), alpha).low > 0]
        if compared:
            others = text.listed(behind, 7) if behind else "none of the others"
            yield f"At that {self.curves.unit} it is shown to be ahead of {others}."

    def _draw(self, axes: Axes, curve: Curve, name: str, look: tuple[str, str]) -> None:
        rows, (colour, dashes) = self._rows(curve), look
        epochs, value, low, high = (
            rows[each].to_numpy(float) for each in ("epoch", *with_interval(name))
        )
        # Matplotlib hides a label that starts with _.
        label = f" {text.shorten(self.names.of(curve.name), 26)}"
        if self.curves.separate:  # Nothing lies between two runs.
            axes.errorbar(
                epochs, value, [value - low, high - value], c=colour, fmt="o", ms=3, label=label
            )
        else:
            marker, alpha = "o" if len(rows) <= 20 else "", 0.22 if curve is self.main else 0.08
            axes.plot(epochs, value, c=colour, ls=dashes, lw=1, marker=marker, ms=2.5, label=label)
            axes.fill_between(epochs, low, high, fc=colour, alpha=alpha)
        axes.set_xlabel(self._axis())
        axes.locator_params("x", integer=True, nbins=5)
        axes.grid(axis="y")

    @styled()
    def _top_and_regret(self, top: int) -> Figure:
        plot = canvas(2.3)
        *first, last = plot.subplots(1, 2 if top else 1, squeeze=False)[0]
        self._draw(last, self.main, "regret", _LOOKS[0])
        last.set_ylabel("Regret")
        caption = (
            f"Regret is what {self.curves.result} loses if only the leader by {self.main.name} at "
            f"that {self.curves.unit} is kept, in the result's own units."
        )
        for axes in first:
            self._draw(axes, self.main, "top_spearman", _LOOKS[0])
            _draw_size(axes, size := self._size(top_of(self.main.final)))
            axes.set_ylabel("Spearman within the top")
            caption += f" The top is the {top:,} best by {self.curves.result}."
            if not math.isnan(size.value):
                caption += f" There, size (dashed) gets {text.estimate(*size)}."
        return Figure(f"Top and regret {self.name}", plot, caption)

    def _pruners(self) -> TableBlock:
        first = self.stopping.iloc[0]
        return TableBlock(
            ["Pruner", "Saved", "Regret", "Saved when choosing", "Regret when choosing"],
            [
                [
                    row.rule.removeprefix("optuna.pruners.") + (", chosen" if row.chosen else ""),
                    Cell.estimate(row, "saved", ".0%"),
                    Cell.estimate(row, "regret", REGRET),
                    Cell.number(row.saved_when_choosing, ".0%"),
                    Cell.number(row.regret_when_choosing, REGRET),
                ]
                for _, row in self.stopping.iterrows()
            ],
            f"Half of the {self.curves.noun}s chose the pruner that saved most with a mean regret "
            f"of at most {first.tolerance:{REGRET}}, counting one standard error against it. The "
            f"first two columns are from the other {first.n:,}: the mean and the range over "
            f"{first.orders} studies of {first.trials} of them, in random order. "
            "Regret is against the winner of the same study without "
            "pruning. A longer study tends to save more.",
        )


def write_tables(sections: list[tuple[str, Section]], out: Path) -> tuple[pd.DataFrame, ...]:
    """Write curves.csv and stopping.csv, from each space's sections, and return them."""
    tables = []
    for name, part in (("curves", "table"), ("stopping", "stopping")):
        frames = [getattr(section, part).assign(space=space) for space, section in sections]
        for frame, (_, section) in zip(frames, sections, strict=True):
            if section.curves.separate and "metric" in frame:
                frame["metric"] += " of a separate run"
        frame = pd.concat([each for each in frames if len(each)] or frames, ignore_index=True)
        tables.append(frame if sections[0][0] else frame.drop(columns="space"))
        write_csv(tables[-1], out / f"{name}.csv")
    return tuple(tables)


def _draw_size(axes: Axes, size: Estimate) -> None:
    if not math.isnan(size.value):
        axes.axhline(size.value, c=GREY, lw=1, ls="--", label="Size")
        axes.axhspan(size.low, size.high, fc=GREY, alpha=0.1)


def _plain(value: float) -> float | None:
    """A number for JSON."""
    if math.isnan(value):
        return None
    return int(value) if value == int(value) else float(value)

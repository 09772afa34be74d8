"""One selection from start to end. It can stop after any batch, and go on from its record."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from harness.analyse.intervals import Estimate
from harness.analyse.resampling import Floats
from harness.analyse.statistics import pareto_front
from harness.commands.select import screening, strategy
from harness.commands.select.budget import Budget, Plan, Run
from harness.commands.select.candidates import AMOUNTS, Candidates
from harness.commands.select.features import LATENCY, Features, proxies_of
from harness.commands.select.record import Pick, SelectionRecord
from harness.commands.select.sources import truth_of
from harness.commands.settings import SelectSettings
from harness.contracts import InputError
from harness.evaluate.scores import Row
from harness.experiment.lifecycle import Experiment
from harness.experiment.scoring import Scorer
from harness.experiment.truth import Figures, Truth
from harness.plan.networks import GivesNetworks
from harness.plan.notes import on_calibration
from harness.plan.truth import at_table_size, mismatches
from harness.support.console import log
from harness.support.text import count, duration

USERS_BATCH = 5


@dataclass(frozen=True)
class Selection(GivesNetworks):
    """The picks so far, and what they show."""

    out: Path
    picks: pd.DataFrame = field(repr=False)
    """The rows of `picks.csv`, one for each run."""
    curve: pd.DataFrame = field(repr=False)
    """The rows of `curve.csv`: the leader's ground truth after each number of trainings."""
    best: str | None
    """The best architecture that was trained in full and keeps to the limits."""
    waiting: list[str]
    """The architectures that have no result yet, as in `next.txt`."""
    awaited: pd.DataFrame = field(repr=False)
    """The same, each with its `epochs`, as in `next.csv`."""
    gain: Estimate
    """The predicted gain from ten more trainings, with the range of 9 in 10 outcomes."""
    notes: list[str]
    crashed: int = 0
    """Evaluations that the same command tries again."""
    verdict: list[str] = field(default_factory=list)


class Selector:
    """Alternates between the strategy, which picks, and the ground truth, which answers."""

    def __init__(
        self, experiment: Experiment[SelectSettings], out: Path, truth: Truth | None = None
    ) -> None:
        """`truth` spares many replays of one table the loading of it."""
        self.experiment, self.settings, self.out = experiment, experiment.settings, out
        config, (self.name, space) = experiment.config, experiment.space
        self.record = SelectionRecord.of(out)
        self.truth = truth = truth or truth_of(experiment, self.record)
        screen = self.settings.screen or ()
        self.budget = Budget(self.settings.trainings, truth.epochs or 1, screen, truth.continues)
        if screen and len(self.budget.plan(candidates=self.budget.total)) == 1:
            raise InputError(
                f"trainings={self.budget.trainings} has no room for short runs beside a full one. "
                "Raise it, or shorten screen=."
            )
        self.space = at_table_size(space, truth.table, config.asked.get(self.name, {}))
        self.record.go_on_with(truth, self.space, out)
        named, runner = (self.name, self.space), experiment.runner
        # The first seed serves every selection, so that they share their stored results.
        self._scorer = Scorer(runner, named, proxies_of(config), [0])
        self.features = Features(config, self.space, self._measure)
        network = partial(runner.network, named)
        self.pool = Candidates(self.settings, self.space, self.features, truth.table, network)
        self.picks: list[Pick] = []
        self.figures: dict[Run, float] = {}
        """Those that the picks are chosen on."""

    @property
    def results(self) -> Figures:
        """The figures of the full trainings."""
        return screening.at_length(self.figures, None)

    @property
    def plan(self) -> Plan:
        """The runs at each length, for what the user's own full trainings leave of the budget."""
        own = sum(not (pick.batch or pick.epochs) for pick in self.record.picks)
        left = replace(self.budget, trainings=self.budget.trainings - own)
        return left.plan(len(self.pool.start))

    def spend(self) -> None:
        """Pick and train until the budget is spent, or the user's results are needed."""
        while True:
            self.record.save(self.out)
            self.picks = self.record.within(self.budget, self.plan)
            for epochs in (*self.budget.screen, None):
                texts = [run.architecture for run in self._waiting() if run.epochs == epochs]
                found = self.chosen_on(texts, epochs) if texts else {}
                self.figures |= {Run(text, epochs): value for text, value in found.items()}
            if self._waiting() or not (batch := self._next_batch()):
                return
            self._log()
            self.record.add_batch(self.picks, batch, self.budget.trainings)

    def chosen_on(self, architectures: Sequence[str], epochs: int | None = None) -> Figures:
        """Their validation figures, wherever there are any."""
        if epochs:
            return self.truth.short(architectures, epochs)
        on_validation = self.record.on_validation
        return (self.truth.validation if on_validation else self.truth.of)(architectures)

    def spent(self) -> int:
        """The epochs of the runs that have ended."""
        waiting = set(self._waiting())
        return sum(self.budget.charges(p.paid for p in self.picks if p.run not in waiting))

    def gain(self) -> Estimate:
        """From ten more trainings. The few full runs after a screen are no sample to learn from."""
        if (best := self._leader()) is None or self._waiting() or self.budget.screen:
            return Estimate()
        results, tried = self.results, [pick.architecture for pick in self.picks]
        return strategy.predicted_gain(self.pool, results, tried, results[best], self.truth.ceiling)

    def result(self) -> Selection:
        """Everything so far. The winner is tested, once it is chosen."""
        best, gain, waiting = self._leader(), self.gain(), self._waiting()
        if best is not None and not waiting:
            self.truth.of([best])
        picks, awaited = self._picks(best), pd.DataFrame(waiting, columns=Run._fields)
        return Selection(
            out=self.out,
            picks=picks,
            curve=self.curve(),
            best=best,
            waiting=[run.architecture for run in waiting],
            awaited=awaited.assign(epochs=self._epochs(waiting)),
            gain=gain,
            notes=list(self._notes(picks)),
            crashed=int(self.features.so_far().crashed.sum()) + self.truth.crashes(),
        )

    def _measure(self, architectures: Sequence[str], label: str) -> list[Row]:
        return cast(list[Row], self._scorer.score(architectures, label).to_dict("records"))

    def _next_batch(self) -> dict[Run, float | None]:
        """The first round of which the budget allows some runs."""
        size, paid = self.settings.batch, [pick.paid for pick in self.picks]
        left, plan = self.budget.total - self.spent(), self.plan
        if len(plan) > 1:
            tried = [pick.run for pick in self.picks]
            for runs in screening.next_runs(self.pool, plan, self.figures, tried):
                charges = self.budget.charges([*paid, *runs])[len(paid) :]
                # A short run is of use only if a full one can follow.
                room = left - (self.budget.last_step if runs and runs[0].epochs else 0)
                if allowed := sum(total <= room for total in accumulate(charges)):
                    return dict.fromkeys(runs[:allowed][:size])
        size = size or (USERS_BATCH if self.experiment.config.truth.can_grow else 1)
        if (size := min(size, left // self.budget.full)) <= 0:
            return {}
        texts = [pick.architecture for pick in self.picks]
        found = strategy.next_batch(self.pool, self.results, texts, size, self.truth.ceiling)
        return {Run(text): predicted for text, predicted in found.items()}

    def _leader(self) -> str | None:
        return next(iter(strategy.leaders(self.pool, self.results)), None)

    def _waiting(self) -> list[Run]:
        return [p.run for p in self.picks if p.run not in self.figures and not p.is_pruned]

    def _epochs(self, runs: Sequence[Run]) -> "pd.Series[int]":
        lengths = [self.truth.epochs if run.epochs is None else run.epochs for run in runs]
        return pd.Series(lengths, dtype="Int64")

    def _log(self) -> None:
        if done := self.spent() / self.budget.full:
            left = (self.budget.trainings - done) * self.truth.seconds_each()
            best = self._leader()
            log(
                f"Spent {round(done, 1):,g} of {count(self.budget.trainings, 'training')}."
                + (f" The best has {self.results[best]:.4g}." if best else "")
                + (f" The rest take about {duration(left)} on one worker." if left else "")
            )

    def _picks(self, best: str | None) -> pd.DataFrame:
        texts, runs = [pick.architecture for pick in self.picks], [p.run for p in self.picks]
        allowed, reported = set(self.pool.within_limits(texts)), self.truth.known(self.results)
        is_timed = self.settings.max_latency or self.settings.latency_device
        amounts = {
            amount.column: self.features.costs(amount.label, texts)
            for amount in AMOUNTS
            if is_timed or amount.label != LATENCY
        }
        columns = {
            "order": range(1, len(texts) + 1),
            "architecture": texts,
            "predicted": np.array([pick.predicted for pick in self.picks], float),
            "truth": [math.nan if epochs else reported.get(t, math.nan) for t, epochs in runs],
            **amounts,
            "batch": pd.array([pick.batch for pick in self.picks], "Int64"),
            "within_limits": [text in allowed for text in texts],
            "epochs": self._epochs([pick.paid for pick in self.picks]),
        }
        if self.record.on_validation or self.budget.screen:
            pruned = {pick.run: pick.result.value for pick in self.picks if pick.result}
            columns["valid"] = np.array([self.figures.get(r, pruned.get(r)) for r in runs], float)
        if any(pick.is_pruned for pick in self.picks):
            columns["pruned"] = [pick.is_pruned for pick in self.picks]
        columns["winner"] = [(text, epochs) == (best, None) for text, epochs in runs]
        if self.pool.limits:
            front = self._front()
            columns["front"] = [text in front and not epochs for text, epochs in runs]
        return pd.DataFrame(columns).astype({"params": "Int64", "macs": "Int64"})

    def _front(self) -> set[str]:
        """Those within the limits that beat all with less of something that is limited."""
        texts = strategy.leaders(self.pool, results := self.results)
        figures = [results[text] for text in texts]
        costs = (self.features.costs(limit.label, texts) for limit in self.pool.limits)
        return {texts[index] for cost in costs for index in pareto_front(cost, figures)}

    def curve(self) -> pd.DataFrame:
        """The rows of `curve.csv`."""
        waiting, results, budget = set(self._waiting()), self.results, self.budget
        ended = [pick.paid for pick in self.picks if pick.run not in waiting]
        trainings = math.ceil(self.spent() / budget.full)
        so_far = partial(best_so_far, budget=budget, trainings=trainings)
        ranking = strategy.leaders(self.pool, results)
        curve = {
            "trainings": np.arange(trainings) + 1,
            "best": so_far(ended, ranking, self.truth.known(ranking)),
        }
        if self.truth.table:  # which can tell, after the event, what others would have found
            by_size, plan = self.pool.by_size, self.plan
            chosen_on, reported = self.chosen_on(by_size), self.truth.of(by_size)
            ranked = sorted(chosen_on, key=chosen_on.__getitem__, reverse=True)
            if len(plan) > 1:
                plain = screening.plain_screening(by_size, plan, self.chosen_on)
                curve["plain_screening"] = so_far(plain, ranked, reported)
            curve["largest_first"] = so_far(list(map(Run, by_size)), ranked, reported)
            curve["random"] = expected_best([*chosen_on.values()], [*reported.values()], trainings)
        if self.record.on_validation:
            curve["valid"] = so_far(ended, ranking, results)
        return pd.DataFrame(curve)

    def _notes(self, picks: pd.DataFrame) -> Iterator[str]:
        data, budget, spent = self.experiment.data, self.budget, self.spent()
        parts = {label: self.features.proxies[label] for label in self.features.parts}
        yield from (*self.space.report_notes, *self.truth.caveats(), *self.features.failures())
        if self.truth.table:
            yield from mismatches(self.name, self.space, self.truth.table, data, parts.values())
        for label, proxy in parts.items():
            yield from on_calibration(label, proxy, self.name, data)
            if earlier := len(proxy.fitted_on()):
                yield (
                    f"{label} has already learnt from {count(earlier, 'trained architecture')}, "
                    "which the trainings in this report leave out."
                )
        if failed := sum(map(math.isnan, self.figures.values())):
            yield f"{count(failed, 'training')} failed, and used up part of the budget."
        if pruned := sum(pick.is_pruned for pick in self.picks):
            cost = "the epochs in its row" if self.truth.epochs else "in full, without epochs="
            yield f"{count(pruned, 'run')} ended as pruned. Each is charged {cost}, and can't win."
        if outside := picks.architecture[~picks.within_limits].nunique():
            yield f"The limits rule out {count(outside, 'trained architecture')} as the winner."
        if budget.screen and len(self.plan) == 1:
            yield "With so few candidates or trainings left, short runs would save nothing."
        if spent > budget.total:
            yield (
                f"{self.settings.truth} has the results of {round(spent / budget.full, 1):,g} "
                f"trainings, which is more than trainings={budget.trainings}. They all count as "
                "paid for."
            )
        if not self._waiting() and spent + budget.full <= budget.total:
            yield f"The pool had nothing new after {count(spent // budget.full, 'training')}."


def best_so_far(
    runs: Sequence[Run],
    ranking: Sequence[str],
    reported: Mapping[str, float],
    budget: Budget,
    trainings: int,
) -> Floats:
    """The leader's figure after each training's worth. Only a full run in `ranking` can lead."""
    places, best = {text: place for place, text in enumerate(ranking)}, math.inf
    figures = np.full(trainings, np.nan)
    for (text, epochs), spent in zip(runs, np.cumsum(budget.charges(runs)), strict=True):
        if epochs is None and places.get(text, math.inf) < best:
            best = places[text]
            figures[math.ceil(spent / budget.full) - 1 :] = reported.get(text, math.nan)
    return figures


def expected_best(chosen_on: Sequence[float], reported: Sequence[float], trainings: int) -> Floats:
    """The same for full trainings of random picks, as the exact mean over all orders."""
    # Of those that tie, each is as likely to come first.
    ties = pd.Series(list(reported), pd.Index(chosen_on)).sort_index().groupby(level=0)
    values, total = ties.transform("mean").to_numpy(), len(reported)
    ranks = np.arange(total + 1)
    # The best of k picks is among the lowest r when none comes from the others.
    below = (hypergeom.pmf(0, total, total - ranks, min(k + 1, total)) for k in range(trainings))
    return np.array([np.diff(chances) @ values for chances in below])

"""One selection from start to end. It can stop after any batch, and go on from its record."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from harness.analyse.intervals import Estimate
from harness.analyse.resampling import Floats
from harness.commands.select import strategy
from harness.commands.select.candidates import LATENCY, MACS, PARAMS, Candidates
from harness.commands.select.record import Pick, SelectionRecord, UsersResults
from harness.commands.settings import SelectSettings
from harness.contracts import InputError
from harness.experiment.lifecycle import Experiment
from harness.experiment.truth import Figures, Truth
from harness.plan.notes import on_calibration
from harness.plan.truth import at_table_size, mismatches
from harness.support.console import log
from harness.support.text import count, duration

USERS_BATCH = 5


@dataclass(frozen=True)
class Selection:
    """The picks so far, and what they show."""

    out: Path
    picks: pd.DataFrame = field(repr=False)
    """The rows of `picks.csv`."""
    curve: pd.DataFrame = field(repr=False)
    """The rows of `curve.csv`: the leader's ground truth after each number of trainings."""
    best: str | None
    """The best architecture that was trained and keeps to the limits."""
    waiting: list[str]
    """The architectures that have no result yet, as in `next.txt`."""
    gain: Estimate
    """The predicted gain from ten more trainings, with the range of 9 in 10 outcomes."""
    notes: list[str]
    crashed: int = 0
    """Evaluations that the same command tries again."""
    verdict: list[str] = field(default_factory=list)


def best_so_far(chosen_on: Sequence[float], reported: Sequence[float], trainings: int) -> Floats:
    """What the leader reports after each number of trainings. It stays level after the last."""
    figures, best, leader = [], -math.inf, math.nan
    for place in range(trainings):
        if place < len(chosen_on) and chosen_on[place] > best:
            best, leader = chosen_on[place], reported[place]
        figures.append(leader)
    return np.array(figures)


def expected_best(chosen_on: Sequence[float], reported: Sequence[float], trainings: int) -> Floats:
    """The same for random picks, as the exact mean over all orders."""
    # Of those that tie, each is as likely to come first.
    ties = pd.Series(list(reported), pd.Index(chosen_on)).sort_index().groupby(level=0)
    values, total = ties.transform("mean").to_numpy(), len(reported)
    ranks = np.arange(total + 1)
    # The best of k picks is among the lowest r when none comes from the others.
    below = (hypergeom.pmf(0, total, total - ranks, min(k + 1, total)) for k in range(trainings))
    return np.array([np.diff(chances) @ values for chances in below])


class Selector:
    """Alternates between the strategy, which picks, and the ground truth, which answers."""

    def __init__(self, experiment: Experiment[SelectSettings], out: Path) -> None:
        self.experiment, self.settings, self.out = experiment, experiment.settings, out
        config, (self.name, space) = experiment.config, experiment.space
        self.record = SelectionRecord.of(out)
        self.truth: Truth
        if config.truth.can_grow:
            self.truth = UsersResults(config.truth.path, space, self.record)
        else:
            self.truth, self.record.results = experiment.truth, {}
        self.space = at_table_size(space, self.truth.table, config.asked.get(self.name, {}))
        self.record.go_on_with(self.truth, self.space, out)
        self.pool = Candidates(experiment, self.space, self.truth.table)
        self.features = self.pool.features
        self.picks: list[Pick] = []
        self.results: Figures = {}
        """The figures that the picks are chosen on."""

    def check_pool(self) -> None:
        """Refuse limits that nothing meets, and features that say nothing, before any training."""
        if not np.isfinite(self.features.of(self.pool.start)).any():
            causes = self.features.failures()
            raise InputError(" ".join(["there is nothing to learn from.", *causes]))

    def spend(self) -> None:
        """Pick and train until the budget is spent, or the user's results are needed."""
        budget, record = self.settings.trainings, self.record
        size = self.settings.batch or (USERS_BATCH if self.experiment.config.truth.can_grow else 1)
        while True:
            record.save(self.out)
            self.picks = record.within(budget, record.results)
            self.results |= self.chosen_on(self._waiting())
            if self._waiting() or len(self.picks) >= budget:
                return
            self._log()
            batch = strategy.next_batch(
                self.pool, self.results, min(size, budget - len(self.picks)), self.truth.ceiling
            )
            if not batch:
                return
            record.add_batch(batch)

    def chosen_on(self, architectures: Sequence[str]) -> Figures:
        """Their validation figures, wherever there are any."""
        on_validation = self.record.on_validation
        return (self.truth.validation if on_validation else self.truth.of)(architectures)

    def result(self) -> Selection:
        """Everything so far. The winner is tested, once it is chosen."""
        best, gain = self._leader(), Estimate()
        if best is not None and not self._waiting():
            self.truth.of([best])
            gain = strategy.predicted_gain(
                self.pool, self.results, self.results[best], self.truth.ceiling
            )
        picks = self._picks()
        return Selection(
            out=self.out,
            picks=picks,
            curve=self._curve(picks[picks.architecture.isin(self.results)]),
            best=best,
            waiting=self._waiting(),
            gain=gain,
            notes=list(self._notes(picks)),
            crashed=int(self.features.scorer.so_far().crashed.sum()) + self.truth.crashes(),
        )

    def _leader(self) -> str | None:
        known = strategy.finished(self.results)
        return max(self.pool.within_limits(list(known)), key=known.__getitem__, default=None)

    def _waiting(self) -> list[str]:
        return [pick.architecture for pick in self.picks if pick.architecture not in self.results]

    def _log(self) -> None:
        if (best := self._leader()) is not None:
            done, budget = len(self.results), self.settings.trainings
            left = (budget - done) * self.truth.seconds_each()
            rest = f" The rest take about {duration(left)} on one worker." if left else ""
            log(f"Trained {done:,} of {budget:,}. The best has {self.results[best]:.4g}.{rest}")

    def _picks(self) -> pd.DataFrame:
        texts = [pick.architecture for pick in self.picks]
        allowed, reported = set(self.pool.within_limits(texts)), self.truth.known(texts)
        columns = {
            "order": range(1, len(texts) + 1),
            "architecture": texts,
            "predicted": np.array([pick.predicted for pick in self.picks], float),
            "truth": [reported.get(text, math.nan) for text in texts],
            "params": pd.Series(self.features.costs(PARAMS, texts)).astype("Int64"),
            "macs": pd.Series(self.features.costs(MACS, texts)).astype("Int64"),
            "batch": pd.array([pick.batch for pick in self.picks], "Int64"),
            "within_limits": [text in allowed for text in texts],
        }
        if self.settings.max_latency or self.settings.latency_device:
            columns["latency_ms"] = self.features.costs(LATENCY, texts)
        if self.record.on_validation:
            columns["valid"] = [self.results.get(text, math.nan) for text in texts]
        return pd.DataFrame(columns)

    def _curve(self, trained: pd.DataFrame) -> pd.DataFrame:
        trainings = len(trained)
        chosen_on = trained.architecture.map(self.results).where(trained.within_limits).tolist()
        curve = {
            "trainings": np.arange(trainings) + 1,
            "best": best_so_far(chosen_on, trained.truth.tolist(), trainings),
        }
        if self.truth.table:  # which can tell, after the event, what others would have found
            by_size = self.pool.largest_first()
            figures = [list(each(by_size).values()) for each in (self.chosen_on, self.truth.of)]
            curve["largest_first"] = best_so_far(figures[0], figures[1], trainings)
            curve["random"] = expected_best(figures[0], figures[1], trainings)
        if self.record.on_validation:
            curve["valid"] = best_so_far(chosen_on, chosen_on, trainings)
        return pd.DataFrame(curve)

    def _notes(self, picks: pd.DataFrame) -> Iterator[str]:
        data, budget = self.experiment.data, self.settings.trainings
        parts = {label: self.features.proxies[label][1] for label in self.features.parts}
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
        if failed := len(self.results) - len(strategy.finished(self.results)):
            yield f"{count(failed, 'training')} failed, and used up part of the budget."
        if outside := int((~picks.within_limits).sum()):
            yield f"The limits rule out {count(outside, 'trained architecture')} as the winner."
        if len(picks) > budget:
            yield (
                f"{self.settings.truth} has results for {len(picks):,} architectures, which is "
                f"more than trainings={budget}. They all count as paid for."
            )
        if not self._waiting() and len(picks) < budget:
            yield f"The pool had nothing new after {count(len(picks), 'training')}."

"""One selection from start to end. It can stop after any batch, and go on from its record."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from harness.analyse.intervals import Estimate
from harness.commands.select import strategy
from harness.commands.select.facts import LATENCY, MACS, PARAMS, Facts
from harness.commands.select.pool import Pool
from harness.commands.select.record import Pick, Record
from harness.commands.select.result import Selection, best_so_far, expected_best
from harness.commands.select.settings import SelectSettings
from harness.commands.select.trainers import is_users_file, trainer_of
from harness.contracts import InputError
from harness.evaluate.runner import Runner
from harness.plan import notes as fitting
from harness.plan import truth
from harness.plan.model import DataFacts
from harness.settings.config import PLACEMENT_KEYS, Config
from harness.settings.values import format_command
from harness.support.console import log
from harness.support.text import count, duration

USERS_BATCH = 5
COMMAND = "python -m harness select"


class Session:
    """Alternates between the strategy, which picks, and the trainer, which answers."""

    def __init__(self, study: Config[SelectSettings], runner: Runner) -> None:
        self.settings, self.trainer = study.settings, trainer_of(study, runner)
        ((self.name, space),) = study.spaces.items()
        self.space = truth.at_table_size(space, self.trainer.table, study.asked.get(self.name, {}))
        self.facts = Facts(replace(study, spaces={self.name: self.space}), runner)
        self.pool = Pool(self.facts, self.trainer.table)
        keys = {*SelectSettings.model_fields} - PLACEMENT_KEYS
        typed = study.as_keys(keys)
        self.command = format_command(COMMAND, typed) if typed else ""
        self.picks: list[Pick] = []
        self.results: dict[str, float] = {}

    def check_pool(self) -> None:
        """Refuse limits that nothing meets, and features that say nothing, before any training."""
        features = self.facts.features(self.pool.start)
        if not np.isfinite(features).any():
            raise InputError(" ".join(["there is nothing to learn from.", *self.facts.failures()]))

    def spend(self, out: Path) -> None:
        """Pick and train until the budget is spent, or the user's results are needed."""
        budget, record = self.settings.trainings, Record.of(out)
        is_users = is_users_file(self.settings.truth)
        record.go_on_with(self.trainer.table, self.space, out)
        record.take_own(self.trainer.unasked())
        while True:
            record.save(out)
            self.picks = record.within(budget, self.trainer.unasked())
            self.results |= self.trainer.train(self._waiting())
            if self._waiting() or len(self.picks) >= budget:
                return
            self._log()
            size = self.settings.batch or (USERS_BATCH if is_users else 1)
            batch = strategy.next_batch(
                self.pool, self.results, min(size, budget - len(self.picks)), self.trainer.ceiling
            )
            if not batch:
                return
            record.add_batch(batch)

    def result(self, out: Path) -> Selection:
        """Everything so far."""
        picks = self._picks()
        trained = picks[picks.architecture.isin(self.results)]
        counted = trained.truth.where(trained.within_limits)
        best = str(trained.architecture.iloc[counted.argmax()]) if counted.notna().any() else None
        gain = Estimate()
        if best is not None and not self._waiting():
            gain = strategy.predicted_gain(
                self.pool, self.results, self.results[best], self.trainer.ceiling
            )
        return Selection(
            out=out,
            picks=picks,
            curve=self._curve(counted.tolist()),
            best=best,
            waiting=self._waiting(),
            gain=gain,
            notes=self._notes(picks),
            crashed=self.facts.crashes() + self.trainer.crashes(),
        )

    def _waiting(self) -> list[str]:
        return [pick.architecture for pick in self.picks if pick.architecture not in self.results]

    def _log(self) -> None:
        known = strategy.finished(self.results)
        if allowed := self.pool.within_limits(list(known)):
            best = max(known[text] for text in allowed)
            done, budget = len(self.results), self.settings.trainings
            left = (budget - done) * self.trainer.seconds_each()
            rest = f" The rest take about {duration(left)} on one worker." if left else ""
            log(f"Trained {done:,} of {budget:,}. The best has {best:.4g}.{rest}")

    def _picks(self) -> pd.DataFrame:
        texts = [pick.architecture for pick in self.picks]
        allowed = set(self.pool.within_limits(texts))
        columns = {
            "order": range(1, len(texts) + 1),
            "architecture": texts,
            "predicted": np.array([pick.predicted for pick in self.picks], float),
            "truth": [self.results.get(text, math.nan) for text in texts],
            "params": pd.Series(self.facts.amounts(PARAMS, texts)).astype("Int64"),
            "macs": pd.Series(self.facts.amounts(MACS, texts)).astype("Int64"),
            "batch": pd.array([pick.batch for pick in self.picks], "Int64"),
            "within_limits": [text in allowed for text in texts],
        }
        if self.settings.max_latency or self.settings.latency_device:
            columns["latency_ms"] = self.facts.amounts(LATENCY, texts)
        return pd.DataFrame(columns)

    def _curve(self, counted: list[float]) -> pd.DataFrame:
        trainings = len(counted)
        curve = {"trainings": np.arange(trainings) + 1, "best": best_so_far(counted, trainings)}
        if self.trainer.table:  # which can tell, after the event, what others would have found
            by_size = list(self.trainer.train(self.pool.largest_first()).values())
            curve["largest_first"] = best_so_far(by_size, trainings)
            curve["random"] = expected_best(by_size, trainings)
        return pd.DataFrame(curve)

    def _notes(self, picks: pd.DataFrame) -> list[str]:
        data, table = DataFacts.of(self.facts.runner.dataset), self.trainer.table
        notes = [*self.space.report_notes, *self.trainer.caveats(), *self.facts.failures()]
        if table:
            parts = [self.facts.proxies[label][1] for label in self.facts.parts]
            notes += truth.mismatches(self.name, self.space, table, data, parts)
        for label in self.facts.parts:
            proxy = self.facts.proxies[label][1]
            notes += fitting.caveats(label, proxy, self.name, data)
            if earlier := len(proxy.fitted_on()):
                notes.append(
                    f"{label} has already learnt from {count(earlier, 'trained architecture')}, "
                    "which the trainings in this report leave out."
                )
        if failed := len(self.results) - len(strategy.finished(self.results)):
            notes.append(f"{count(failed, 'training')} failed, and used up part of the budget.")
        if outside := int((~picks.within_limits).sum()):
            notes.append(
                f"The limits rule out {count(outside, 'trained architecture')} as the winner."
            )
        if len(picks) > self.settings.trainings:
            notes.append(
                f"{self.settings.truth} has results for {len(picks):,} architectures, which is "
                f"more than trainings={self.settings.trainings}. They all count as paid for."
            )
        if not self._waiting() and len(picks) < self.settings.trainings:
            notes.append(f"The pool had nothing new after {count(len(picks), 'training')}.")
        return notes

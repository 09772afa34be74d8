"""One search from start to end. Resuming replays it: the seed asks, and the store answers."""

import hashlib
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel

from harness.analyse.intervals import Estimate
from harness.analyse.statistics import kendall, rank_correlation
from harness.commands.search.nsga2 import NSGA2, random_search
from harness.commands.search.objectives import (
    SearchResult,
    front_of,
    hypervolume_curves,
    objectives_of,
)
from harness.commands.settings import SearchSettings
from harness.contracts import InputError, PopulationProxy
from harness.data.downloads import Unavailable
from harness.evaluate.devices import mixed_hardware_notes
from harness.experiment.lifecycle import Experiment
from harness.experiment.truth import Truth
from harness.migrations.folders import upgrade_search
from harness.plan import notes
from harness.plan.definition import Definition
from harness.plan.model import row_labels
from harness.plan.sample import table_order
from harness.plan.truth import NoTable, mismatches
from harness.support.console import log
from harness.support.files import load_json, save_json
from harness.support.text import count

FILE_NAME = "search.json"
JUDGING_KEYS = ("truth", "truth_repeats", "lower_is_better", "baseline", "reference")
"""They decide how a search is judged, and not what it finds."""


class SearchRecord(BaseModel):
    """The contents of `search.json`. `search` accepts the file in place of the settings."""

    format: Literal[2] = 2
    settings: dict[str, Any]
    proxy_version: int | None = None
    generations: list[str] = []
    """A digest of each generation's architectures and objectives."""
    notes: list[str] = []

    def inherit(self, file: Path) -> None:
        """Take over the course of an earlier run, if it was the same search."""
        if not file.exists():
            return
        earlier = load_json(SearchRecord, file, "a record that `search` wrote", upgrade_search)
        now, then = (
            Definition.of(each.settings, {}, "", {*JUDGING_KEYS, "generations"})
            for each in (self, earlier)
        )
        if not now.conflict_with(then):
            self.generations, self.notes = earlier.generations, earlier.notes
            self.proxy_version = earlier.proxy_version

    def record_generation(self, generation: int, results: object) -> str | None:
        """Record a generation, counted from 1. Returns a warning if it was otherwise before."""
        digest = hashlib.sha256(json.dumps(results).encode()).hexdigest()[:16]
        earlier = self.generations[generation - 1 : generation]
        if earlier == [digest]:
            return None
        self.generations[generation - 1 :] = [digest]
        if not earlier:
            return None
        self.notes.append(
            f"Generation {generation} differs from an earlier run of this search, so the front "
            "may differ too. An evaluation that crashed then has succeeded since, a new store "
            "measured something again, or the code has changed."
        )
        return self.notes[-1]

    def save(self, out: Path) -> None:
        """Write the file whole or not at all."""
        save_json(self, out / FILE_NAME)


RANDOM_SAMPLE = 24
"""The least size of the sample that the final generation is compared with."""
HOPELESS_FAILURES = 40
"""If so many architectures fail before one succeeds, the search stops."""


class Search:
    """Holds only finished steps, so that `result` is valid after an interruption."""

    def __init__(self, experiment: Experiment[SearchSettings]) -> None:
        self.experiment, self.settings = experiment, experiment.settings
        self.out, (self.space_name, self.space) = experiment.folder.path, experiment.space
        self.network = partial(experiment.runner.network, experiment.space)
        self.objectives = objectives_of(experiment)
        self.proxy_name, self.proxy = self.objectives.scorer.proxies["score"]
        self.label = row_labels(self.proxy_name, self.proxy.checkpoints())[-1]
        self.fitted = set(self.proxy.fitted_on())
        self.truth = _truth_if_any(experiment)
        """It only judges the search, which doesn't even take the size of a table's networks."""
        self.record = SearchRecord(settings=experiment.config.as_settings())
        self.generations: list[tuple[list[str], list[str]]] = []
        """The children of each generation, and the population after it."""
        self.random: list[str] = []
        self.sample: list[str] = []
        own = {self.proxy_name: self.proxy}
        self.notes = [
            *notes.on_proxies(own),
            *notes.on_space(self.space_name, self.space, own),
            *notes.on_calibration(self.proxy_name, self.proxy, self.space_name, experiment.data),
        ]

    def evolve(self, earlier: Path | None = None) -> None:
        """Run NSGA-II, checking it against the folder's record, or else the `earlier` one."""
        for file in filter(None, (earlier, self.out / FILE_NAME)):
            self.record.inherit(file)
        runner = self.experiment.runner
        if self.record.proxy_version == 1:
            runner.first_versions.add(self.proxy_name)
        self.record.proxy_version = runner.identify(self.proxy_name, self.proxy).version
        self.record.save(self.out)
        size, seed = self.settings.population, self.settings.seed
        optimiser = NSGA2(self.space, size, seed, network=self.network)
        for number in range(1, self.settings.generations + 1):
            if children := optimiser.ask():
                points = self.objectives.points([*self._searched(), *children])
                optimiser.tell(points)
                self.generations.append((children, optimiser.population))
                self._log(number, [(text, points.get(text)) for text in children])
            if len(children) < size:
                found = count(len(optimiser.seen), "architecture")
                self.notes.append(f"The space gave nothing new after {found}, so the search ended.")
                break
            if not optimiser.population and len(optimiser.seen) >= HOPELESS_FAILURES:
                break

    def judge(self) -> None:
        """Run random search, score a random sample, and train, as far as the truth allows."""
        searched, settings = self._searched(), self.settings
        front = list(front_of(self.objectives.frame(searched)).architecture)
        if not front:
            return
        if self.truth.covers(front) if settings.baseline is None else settings.baseline:
            log(f"Random search, with the same {len(searched):,} evaluations.")
            drawn = random_search(self.space, len(searched), settings.seed, self.network)
            self.objectives.frame(drawn)
            self.random = drawn
        first, final = self.generations[0][0], self.generations[-1][1]
        if self.experiment.config.truth.trains:
            self.sample = first
            rival = front_of(self.objectives.frame(self.random)).architecture
            viable = self.objectives.points(first)
            self.truth.of([*front, *final, *viable, *rival])
        elif self.random and self.truth.covers(self.random):
            self.sample = self.random
        else:
            drawn = self._from_table(max(RANDOM_SAMPLE, settings.population))
            self.objectives.frame(drawn)
            self.sample = drawn

    def result(self, finished: bool) -> SearchResult:
        """Everything so far."""
        history, random = self._history(self._searched()), self._history(self.random)
        alive = {text: n for n, (_, kept) in enumerate(self.generations, 1) for text in kept}
        history["survived_until"] = history.architecture.map(alive).astype("Int64")
        final = history[history.survived_until.isin([len(self.generations)])]
        sample = self._history(self.sample).drop(columns="generation")
        # A population proxy's scores compare only within one ranking, so the two are pooled.
        pooled = self.objectives.frame(list(dict.fromkeys([*history.architecture, *self.random])))
        scores = dict(zip(pooled.architecture, pooled.score, strict=True))
        methods = {"NSGA-II": history, "random": random}
        curves = hypervolume_curves(
            {m: r.assign(score=r.architecture.map(scores)) for m, r in methods.items() if len(r)}
            or {"NSGA-II": history}
        )
        crashed = self.objectives.scorer.so_far().query("crashed == True").architecture
        return SearchResult(
            out=self.out,
            history=history,
            front=front_of(history).reset_index(drop=True),
            final=final,
            random=random,
            sample=sample,
            hypervolume=curves,
            fidelity=self._fidelity({"final generation": final, "random sample": sample}),
            notes=list(self._caveats(history, random, sample, finished)),
            crashed=crashed.nunique() + self.truth.crashes(),
        )

    def _searched(self) -> list[str]:
        return [text for children, _ in self.generations for text in children]

    def _from_table(self, size: int) -> list[str]:
        """In the order that `run` draws them. There are none if they don't fit the space."""
        order = table_order(self.truth.table, self.settings.seed) if self.truth.table else []
        drawn = [text for text in order if text not in self.fitted][:size]
        try:
            for text in drawn:
                self.space.parse(text)
        except InputError:
            return []
        return drawn

    def _log(self, number: int, results: object) -> None:
        if warning := self.record.record_generation(number, results):
            log(warning)
        self.record.save(self.out)
        rows = self.objectives.frame(self._searched())
        front, failed = front_of(rows), (rows.status != "ok").sum()
        log(
            f"Generation {number}/{self.settings.generations}: {len(rows):,} evaluated, "
            f"{failed:,} failed, {len(front)} on the front, best score {front.score.max():.4g}",
        )

    def _history(self, architectures: list[str]) -> pd.DataFrame:
        rows = self.objectives.frame(architectures)
        rows.insert(1, "generation", rows.index // self.settings.population + 1)
        return rows.assign(
            truth=rows.architecture.map(self.truth.known(architectures)).astype(float)
        )

    def _fidelity(self, samples: dict[str, pd.DataFrame]) -> pd.DataFrame:
        lineage = self.truth.table.lineage if self.truth.table else {}
        families = {text: family for text, (family, _) in lineage.items()}
        seed, lines = self.settings.seed, []
        for name, rows in samples.items():
            rows = rows[~rows.architecture.isin(self.fitted)].dropna(subset="score")
            # A table may know only the survivors of the random first generation.
            if self.truth.covers(rows.architecture) and len(rows := rows.dropna(subset="truth")):
                groups = rows.architecture.map(families).astype(float)
                rho = rank_correlation(rows.score, rows.truth, "spearman", groups, seed)
                if name == "final generation":  # relatives, chosen by their scores
                    rho = Estimate(rho.value)
                lines.append((name, len(rows), *rho, kendall(rows.score, rows.truth)))
        columns = ["sample", "n", "spearman", "spearman_low", "spearman_high", "kendall"]
        return pd.DataFrame(lines, columns=columns)

    def _caveats(
        self, history: pd.DataFrame, random: pd.DataFrame, sample: pd.DataFrame, finished: bool
    ) -> Iterator[str]:
        if not finished:
            yield (
                f"This report is partial: it was interrupted with {len(self.generations)} of "
                f"{self.settings.generations} generations done. The same command resumes."
            )
        yield from (*self.record.notes, *self.notes)
        if seen := len(self.fitted & {*history.architecture, *sample.architecture}):
            yield (
                f"{self.proxy_name} was fitted on {seen} of these architectures. "
                "Its correlations leave them out."
            )
        for name, rows in (("search", history), ("random search", random), ("sample", sample)):
            for cause, failed in rows[rows.status != "ok"].cause.value_counts().items():
                yield f"{failed} of the {name}'s {len(rows)} architectures have no score. {cause}"
        if isinstance(self.proxy, PopulationProxy):
            yield (
                f"{self.proxy_name} ranks architectures against each other. Each selection ranked "
                "all that the search had seen by then, and this report ranks its whole history. "
                "Scores and hypervolumes can't be compared with those of another report."
            )
        yield from mixed_hardware_notes(self.objectives.hardware("score"))
        if self.truth.table is None or history.truth.notna().any() or sample.truth.notna().any():
            yield from self.truth.caveats()
            if table := self.truth.table:
                yield from mismatches(self.space_name, self.space, table, self.experiment.data)


def _truth_if_any(experiment: Experiment[SearchSettings]) -> Truth:
    try:
        return experiment.truth
    except NoTable:
        return Truth(experiment.data.metric)
    except Unavailable as error:
        return Truth(experiment.data.metric, [f"The search goes without ground truth. {error}"])

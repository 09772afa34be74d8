"""One search from start to end. Resuming replays it: the seed asks, and the store answers."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from harness.analyse.statistics import kendall, rank_correlation
from harness.commands.search.nsga2 import NSGA2, random_search
from harness.commands.search.record import FILE_NAME, Record
from harness.commands.search.result import SearchResult, front_of, hypervolume_curves
from harness.commands.search.scoring import LATENCY, SCORED_MACS, Scorer, at_scored_size
from harness.commands.search.settings import SearchSettings
from harness.commands.search.truth import Truth
from harness.contracts import PopulationProxy
from harness.evaluate.devices import mixed_hardware_notes
from harness.evaluate.runner import Runner
from harness.evaluate.scores import count_crashes
from harness.experiment.study import timer
from harness.plan import notes
from harness.plan import notes as fitting
from harness.settings.config import Config
from harness.support.console import log
from harness.support.text import count

COST_COLUMNS = {
    "flops": "macs",
    "scored-flops": SCORED_MACS,
    "params": "params",
    "latency": LATENCY,
}
RANDOM_SAMPLE = 24
"""The least size of the sample that the final generation is compared with."""
HOPELESS_FAILURES = 40
"""If so many architectures fail before one succeeds, the search stops."""


class Session:
    """Holds only finished steps, so that `result` is valid after an interruption."""

    def __init__(self, study: Config[SearchSettings], runner: Runner, out: Path) -> None:
        self.settings, self.out = study.settings, out
        ((self.space_name, self.space),) = study.spaces.items()
        self.proxy_name = study.only_proxy()
        self.proxy = study.proxies[self.proxy_name]
        self.fitted = set(self.proxy.fitted_on())
        names = {"score": self.proxy_name, "macs": "flops", "params": "params"}
        proxies = {column: (name, study.proxies[name]) for column, name in names.items()}
        if self.settings.objective == "latency":
            proxies[LATENCY] = timer(self.settings.latency_batch)
        elif self.settings.objective == "scored-flops":
            counter = at_scored_size(study.proxies["flops"], self.proxy, self.space)
            proxies[SCORED_MACS] = "flops", counter
        cost, space = COST_COLUMNS[self.settings.objective], (self.space_name, self.space)
        self.scorer = Scorer(runner, space, proxies, cost)
        self.truth = Truth(study, runner)
        plugins = {"space": space, "score": proxies["score"], "cost": proxies[cost]}
        identities = {role: runner.identify(*pair) for role, pair in plugins.items()}
        self.record = Record(
            settings=study.as_settings(),
            identity={
                role: each.on(identities["space"]).model_dump(exclude={"members"})
                for role, each in identities.items()
            }
            | {"data": runner.dataset.fingerprint}
            | self.settings.model_dump(include={"population", "seed"}),
        )
        self.generations: list[tuple[list[str], list[str]]] = []
        """The children of each generation, and the population after it."""
        self.random: list[str] = []
        self.sample: list[str] = []
        own = {self.proxy_name: self.proxy}
        self.notes = [
            *notes.on_proxies(own),
            *notes.on_space(self.space, runner.identify(*space), own),
        ]

    def evolve(self, earlier: Path | None = None) -> None:
        """Run NSGA-II, checking it against the folder's record, or else the `earlier` one."""
        for file in filter(None, (earlier, self.out / FILE_NAME)):
            self.record.inherit(file)
        self.record.save(self.out)
        optimiser = NSGA2(self.space, self.settings.population, self.settings.seed)
        for number in range(1, self.settings.generations + 1):
            if children := optimiser.ask():
                self.scorer.measure(children)
                points = self.scorer.points([*self._searched(), *children])
                optimiser.tell(points)
                self.generations.append((children, optimiser.population))
                self._log(number, [(text, points.get(text)) for text in children])
            if len(children) < self.settings.population:
                found = count(len(optimiser.seen), "architecture")
                self.notes.append(f"The space gave nothing new after {found}, so the search ended.")
                break
            if not optimiser.population and len(optimiser.seen) >= HOPELESS_FAILURES:
                break

    def judge(self) -> None:
        """Run random search, score a random sample, and train, as far as the truth allows."""
        searched, settings = self._searched(), self.settings
        front = list(front_of(self.scorer.frame(searched)).architecture)
        if not front:
            return
        if self.truth.covers(front) if settings.baseline is None else settings.baseline:
            log(f"Random search, with the same {len(searched):,} evaluations.")
            drawn = random_search(self.space, len(searched), settings.seed)
            self.scorer.measure(drawn)
            self.random = drawn
        first, final = self.generations[0][0], self.generations[-1][1]
        if self.truth.trains:
            self.sample = first
            rival = front_of(self.scorer.frame(self.random)).architecture
            viable = self.scorer.points(first)
            self.truth.train([*front, *final, *viable, *rival])
        elif self.random and self.truth.covers(self.random):
            self.sample = self.random
        else:
            drawn = self.truth.sample(max(RANDOM_SAMPLE, settings.population), self.fitted)
            self.scorer.measure(drawn)
            self.sample = drawn

    def result(self, finished: bool = True) -> SearchResult:
        """Everything so far."""
        history, random = self._history(self._searched()), self._history(self.random)
        alive = {text: n for n, (_, kept) in enumerate(self.generations, 1) for text in kept}
        history["survived_until"] = history.architecture.map(alive).astype("Int64")
        final = history[history.survived_until.isin([len(self.generations)])]
        sample = self._history(self.sample).drop(columns="generation")
        # A population proxy's scores compare only within one ranking, so the two are pooled.
        pooled = self.scorer.frame(list(dict.fromkeys([*history.architecture, *self.random])))
        scores = dict(zip(pooled.architecture, pooled.score, strict=True))
        methods = {"NSGA-II": history, "random": random}
        curves = hypervolume_curves(
            {m: r.assign(score=r.architecture.map(scores)) for m, r in methods.items() if len(r)}
            or {"NSGA-II": history}
        )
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
            crashed=self.scorer.crashes() + count_crashes(self.truth.references),
        )

    def _searched(self) -> list[str]:
        return [text for children, _ in self.generations for text in children]

    def _log(self, number: int, results: object) -> None:
        if warning := self.record.record_generation(number, results):
            log(warning)
        self.record.save(self.out)
        rows = self.scorer.frame(self._searched())
        front, failed = front_of(rows), (rows.status != "ok").sum()
        log(
            f"Generation {number}/{self.settings.generations}: {len(rows):,} evaluated, "
            f"{failed:,} failed, {len(front)} on the front, best score {front.score.max():.4g}",
        )

    def _history(self, architectures: list[str]) -> pd.DataFrame:
        rows = self.scorer.frame(architectures)
        rows.insert(1, "generation", rows.index // self.settings.population + 1)
        return rows.assign(truth=pd.Series(self.truth.of(architectures), dtype=float))

    def _fidelity(self, samples: dict[str, pd.DataFrame]) -> pd.DataFrame:
        lineage, lines = self.truth.table.lineage if self.truth.table else {}, []
        for name, rows in samples.items():
            rows = rows[~rows.architecture.isin(self.fitted)].dropna(subset="score")
            # A table may know only the survivors of the random first generation.
            if self.truth.covers(rows.architecture) and len(rows := rows.dropna(subset="truth")):
                groups = [
                    lineage[text][0] if text in lineage else None for text in rows.architecture
                ]
                rho = rank_correlation(
                    rows.score,
                    rows.truth,
                    "spearman",
                    pd.Series(groups, dtype=float),
                    self.settings.seed,
                )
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
        yield from fitting.caveats(self.proxy_name, self.proxy, self.space_name, self.truth.data)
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
        yield from mixed_hardware_notes(self.scorer.hardware("score"))
        if self.truth.table is None or history.truth.notna().any() or sample.truth.notna().any():
            yield from self.truth.caveats()

"""How near NSGA-II and random search come to the true front, where the whole space is known.

python -m benchmarks.search_quality [key=value ...]; see docs/search.md.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from scipy import stats

from benchmarks.landscapes import Landscape, Scores, landscape
from harness import registry
from harness.analyse.intervals import Estimate
from harness.analyse.resampling import Floats
from harness.analyse.statistics import pareto_front
from harness.calibration.model import Model
from harness.commands.search.nsga2 import NSGA2, Box, Point
from harness.commands.settings import SearchSettings
from harness.contracts import InputError
from harness.data.catalogue import load_dataset
from harness.evaluate.runner import Runner
from harness.experiment.scoring import Scorer
from harness.registry import STRUCTURE
from harness.render.document import Cell
from harness.settings.config import Config
from harness.settings.models import UserPath
from harness.settings.resolving import resolve
from harness.settings.sources import split_arguments
from harness.support.text import markdown

COLUMNS = (
    *("Space", "Score", "Evaluations", "Seeds", "NSGA-II (%)", "Random (%)", "Difference", "Wins"),
    *("Top pick, NSGA-II", "Top pick, random"),
)


class Settings(SearchSettings):
    """The keys of `search`, with several proxies and spaces. `seed` seeds the evaluations."""

    proxies: tuple[str, ...] = Field((), description="Scores to measure (none: the table itself)")
    spaces: tuple[str, ...] = ("nb201", "nbmacro")
    seeds: int = Field(20, ge=2, le=1000, description="Searches of each kind")
    replay: UserPath | None = Field(None, description="A CSV of architecture and score columns")
    columns: tuple[str, ...] = Field((), description="The scores to replay")
    calibration: int | None = Field(
        None, ge=2, description="Score with a predictor that each seed fits on so many trainings"
    )

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.objective != "flops" or self.truth != "table":
            raise ValueError("this benchmark judges by multiply-adds and the published table")
        if bool(self.replay) != bool(self.columns) or (self.replay and self.proxies):
            raise ValueError("give replay= with columns=, or else proxies=")
        if self.calibration and (self.replay or self.proxies):
            raise ValueError("calibration= learns from structure alone, and takes no other scores")
        return self


def looked_up(values: Mapping[str, float]) -> Scores:
    """Scores from a table."""
    return lambda seen: {text: values[text] for text in seen if np.isfinite(values[text])}


def compare(
    land: Landscape,
    scores: Scores | Sequence[Scores],
    settings: Settings,
    measure: Callable[[list[str]], object] = lambda _: None,
) -> pd.DataFrame:
    """Each seed's share of the true hypervolume, and its top pick's accuracy, by both methods.

    The score chooses a front, and the truth judges it. `measure` gets one generation of every
    seed at once, which keeps the workers busy. Each seed may have scores of its own.
    """
    by_seed = [scores] * settings.seeds if callable(scores) else scores

    def optimisers(size: int) -> list[NSGA2]:
        return [NSGA2(land.space, size, seed, land.excluded) for seed in range(settings.seeds)]

    searches = optimisers(settings.population)
    evolved: list[list[str]] = [[] for _ in searches]
    for _ in range(settings.generations):
        children = [search.ask() for search in searches]
        measure([text for own in children for text in own])
        for search, seen, own, score in zip(searches, evolved, children, by_seed, strict=True):
            seen += own
            search.tell(land.points(score, seen))
    drawn = [search.ask() for search in optimisers(len(evolved[0]))]
    measure([text for own in drawn for text in own])
    best = [land.truth[text] for text in _front(land.truth)]
    box, rows = Box.around(best), []
    for method, histories in (("nsga2", evolved), ("random", drawn)):
        for seed, seen in enumerate(histories):
            points = land.points(by_seed[seed], seen)
            found = [land.truth[text] for text in _front(points)]
            share = 100 * box.hypervolume(found) / box.hypervolume(best)
            pick = found[-1].score if found else np.nan
            rows.append((method, seed, len(seen), len(seen) - len(points), share, pick))
    columns = ["method", "seed", "evaluations", "failed", "share", "pick"]
    return pd.DataFrame(rows, columns=columns).pivot(index="seed", columns="method")


def mean_interval(values: "pd.Series[float]") -> tuple[float, float, float]:
    """The mean with Student's 95% interval."""
    reach = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return values.mean(), values.mean() - reach, values.mean() + reach


def mostly_agree(values: "pd.Series[float]") -> bool:
    """Whether most seeds give one value, which makes Student's interval too narrow."""
    return bool(2 * values.round(9).value_counts().iloc[0] > len(values))


def over_seeds(values: "pd.Series[float]", spec: str = "z.2f") -> Cell:
    """The mean with its 95% interval, or else with how many seeds agree."""
    counts, mean = values.round(9).value_counts(), values.mean()
    if mostly_agree(values):
        detail = f"({counts.index[0]:{spec}} in {counts.iloc[0]} of {len(values)} seeds)"
        return Cell(format(mean, spec), mean, detail)
    return Cell.estimate(Estimate(*mean_interval(values)).columns("mean"), "mean", spec)


def line(space: str, score: str, seeds: pd.DataFrame) -> str:
    """One row of the Markdown table."""
    shares, failed = seeds["share"], seeds["failed"].to_numpy().sum()
    gain = shares.nsga2 - shares.random
    cells = [
        space,
        markdown(score) + (f" ({failed} failed)" if failed else ""),
        f"{seeds['evaluations'].nsga2.iloc[0]}",
        f"{len(seeds)}",
        *(str(over_seeds(v, "z.1f")) for v in (shares.nsga2, shares.random, gain)),
        f"{(gain > 0).sum()}",
        *(str(over_seeds(seeds["pick"][method])) for method in ("nsga2", "random")),
    ]
    return f"| {' | '.join(cells)} |"


def _front(points: Mapping[str, Point]) -> list[str]:
    texts, values = list(points), np.array(list(points.values())).reshape(-1, 2)
    return [texts[index] for index in pareto_front(values[:, 1], values[:, 0])]


def _from_tables(lands: dict[str, Landscape], settings: Settings) -> Iterator[str]:
    for name, land in lands.items():
        replayed = {}
        if settings.replay:
            table = pd.read_csv(settings.replay, dtype={"architecture": str})
            table.index = pd.Index(table.architecture.map(land.space.parse).map(land.space.format))
            land = land.restricted(table.index)
            replayed = {column: table[column].to_dict() for column in settings.columns}
        truth = {text: point.score for text, point in land.truth.items()}
        for score, values in {"table": truth, **replayed}.items():
            yield line(name, score, compare(land, looked_up(values), settings))


def _from_proxies(lands: dict[str, Landscape], study: Config[Settings]) -> Iterator[str]:
    settings = study.settings
    names = [name for word in settings.proxies for name in registry.proxies().expand(word)]
    with Runner(load_dataset(settings.data, settings.image_size), settings) as runner:
        for (space, land), name in product(lands.items(), names):
            # Sizes come from the landscape, so only the score is measured.
            proxies = {"score": (name, study.proxies[name])}
            scorer = Scorer(runner, (space, land.space), proxies, [settings.seed])

            def scores(seen: Sequence[str], scorer: Scorer = scorer) -> dict[str, float]:
                rows = scorer.score(seen).dropna(subset="score")
                return dict(zip(rows.architecture, rows.score, strict=True))

            yield line(space, name, compare(land, scores, settings, scorer.score))
            rows = scorer.so_far()
            hardware = "; ".join(rows.hardware.unique())
            print(f"{len(rows):,} distinct evaluations on {hardware}", file=sys.stderr)


def _from_predictors(lands: dict[str, Landscape], study: Config[Settings]) -> Iterator[str]:
    """The model of `calibrate proxies=structure`, each time on other random architectures."""
    settings, structure = study.settings, (STRUCTURE, registry.proxies().load(STRUCTURE)())
    with Runner(load_dataset(settings.data, settings.image_size), settings) as runner:
        for name, land in lands.items():
            scorer = Scorer(runner, (name, land.space), {"score": structure}, [settings.seed])
            rngs = map(np.random.default_rng, range(settings.seeds))
            predictors = [_predictor(scorer, land, settings.calibration or 0, rng) for rng in rngs]
            seeds = compare(land, predictors, settings, scorer.score)
            yield line(name, f"learnt from {settings.calibration}", seeds)


def _predictor(scorer: Scorer, land: Landscape, trainings: int, rng: np.random.Generator) -> Scores:
    def features(texts: Sequence[str]) -> Floats:
        return np.array([list(extras.values()) for extras in scorer.score(texts).extras])

    every = list(land.truth)
    trained = [every[index] for index in rng.choice(len(every), trainings, replace=False)]
    model = Model.fit(features(trained), np.array([land.truth[text].score for text in trained]))
    return lambda seen: dict(zip(seen, model.predict(features(seen)).tolist(), strict=True))


def main(words: Sequence[str]) -> None:
    """Print the table, a row at a time."""
    study = resolve(Settings, *split_arguments(words))
    lands, settings = {name: landscape(name) for name in study.spaces}, study.settings
    print(f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}")
    rows = _from_proxies(lands, study) if settings.proxies else _from_tables(lands, settings)
    for row in _from_predictors(lands, study) if settings.calibration else rows:
        print(row, flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")

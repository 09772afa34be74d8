"""What `select` finds on a published table, over many seeds, beside its simple rivals.

python -m benchmarks.select_quality spaces=nb201 [key=value ...]. The atlas reports five such runs.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from pydantic import Field

from benchmarks.search_quality import mean_interval
from harness.analyse.statistics import spearman
from harness.calibration.model import Forecast
from harness.commands.select.selector import Session, expected_best
from harness.commands.select.strategy import OUTLOOK, predicted_gain
from harness.commands.settings import SelectSettings
from harness.contracts import InputError
from harness.data.catalogue import load_dataset
from harness.evaluate.runner import Runner
from harness.plan.sample import shuffled, table_order
from harness.settings.config import Config
from harness.settings.resolving import resolve
from harness.settings.sources import split_arguments
from harness.settings.values import revise
from harness.support.text import estimate


class Settings(SelectSettings):
    """The keys of `select`. `seed` is the first selection's."""

    seeds: int = Field(20, ge=2, le=1000, description="Selections")
    among: int | None = Field(
        None, ge=1, description="To save time, draw every pool from one sample of this size"
    )
    top_after: int | None = Field(
        None, ge=1, description="After so many trainings, rank the rest of the true top tenth"
    )


def one_selection(study: Config[Settings], runner: Runner, seed: int) -> dict[str, float]:
    """The figures after `trainings=`. The selection goes on, to test its predicted gain."""
    settings, budget = study.settings, study.settings.trainings
    longer = max(budget + OUTLOOK, settings.top_after or 0)
    session = Session(
        replace(study, settings=revise(settings, seed=seed, trainings=longer)), runner
    )
    table, pool = session.trainer.table, session.pool
    if table is None:
        raise InputError("this benchmark replays a table")
    if settings.among:
        sample = table_order(table, settings.seed)[: settings.among]
        pool.drawn = shuffled(sample, {}, seed)[: settings.pool]
    with TemporaryDirectory() as scratch:
        session.spend(Path(scratch))
    trained = list(session.results.items())
    best, later = (max(dict(trained[:count]).values()) for count in (budget, budget + OUTLOOK))
    by_size = list(session.trainer.train(pool.largest_first()).values())
    gain = predicted_gain(pool, dict(trained[:budget]), best)
    figures = {
        "select": best,
        "largest first": max(by_size[:budget]),
        "random picks": expected_best(by_size, budget)[-1],
        "the starting pool's best": max(by_size),
        "select minus largest first": best - max(by_size[:budget]),
        "predicted gain": gain.value,
        "real gain": later - best,
        "share within the predicted range": gain.low <= later - best <= gain.high,
    }
    if settings.top_after:
        truth = {text: fmean(runs) for text, runs in table.accuracy.items()}
        figures["Spearman in the top tenth"] = _within_top(
            session, dict(trained[: settings.top_after]), truth
        )
    return figures


def _within_top(session: Session, paid: dict[str, float], truth: dict[str, float]) -> float:
    top = sorted(truth, key=lambda text: -truth[text])[: len(truth) // 10]
    rest, features = [text for text in top if text not in paid], session.facts.features
    forecast = Forecast(features(list(paid)), np.array(list(paid.values())))
    return spearman(forecast.predict(features(rest))[0], [truth[text] for text in rest])


def selections(study: Config[Settings]) -> pd.DataFrame:
    """A row of figures for each seed."""
    settings = study.settings
    with Runner(load_dataset(settings.data, settings.image_size), settings) as runner:
        seeds = range(settings.seed, settings.seed + settings.seeds)
        return pd.DataFrame([one_selection(study, runner, seed) for seed in seeds], dtype=float)


def main(words: Sequence[str]) -> None:
    """Print each figure's mean over the seeds, with its 95% interval."""
    figures = selections(resolve(Settings, *split_arguments(words)))
    for name, values in figures.items():
        print(f"{name}: {estimate(*mean_interval(values), 'z.3f')}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")

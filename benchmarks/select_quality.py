"""What `select` finds on a published table, over many seeds, beside its simple rivals.

python -m benchmarks.select_quality spaces=nb201 [key=value ...]. Each seed draws a fresh pool.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from pydantic import Field

from benchmarks.arguments import run_main
from benchmarks.search_quality import over_seeds
from harness.commands.select.record import SelectionRecord
from harness.commands.select.selector import Selector
from harness.commands.select.sources import truth_of
from harness.commands.select.strategy import OUTLOOK
from harness.commands.settings import SelectSettings
from harness.contracts import InputError
from harness.experiment.lifecycle import Experiment
from harness.experiment.truth import Truth
from harness.settings.sources import split_arguments
from harness.settings.values import revise

RIVALS = ("select", "largest first", "random picks")
LEAD, WITHIN = "select minus largest first", "within the predicted range"
PLAIN, UNSCREENED = "plain screening", "select without short runs"


class Settings(SelectSettings):
    """The keys of `select`. `seed` is the first selection's."""

    seeds: int = Field(20, ge=2, le=1000, description="Selections")
    outlook: bool = Field(True, description="Without screen=, go on to test the predicted gain")
    unscreened: bool = Field(False, description="With screen=, also select without short runs")


def selections(file: str | None, keys: Mapping[str, Any]) -> pd.DataFrame:
    """A row of figures for each seed."""
    with Experiment(Settings, file, keys) as experiment:
        if not (truth := truth_of(experiment, SelectionRecord())).table:
            raise InputError("this benchmark replays a table")
        settings = experiment.settings
        seeds = range(settings.seed, settings.seed + settings.seeds)
        return pd.DataFrame(_figures(experiment, truth, revise(settings, seed=s)) for s in seeds)


def _figures(
    experiment: Experiment[Settings], truth: Truth, settings: Settings
) -> dict[str, float]:
    def select(out: str, **changes: Any) -> Selector:
        experiment.config = replace(experiment.config, settings=revise(settings, **changes))
        selector = Selector(experiment, Path(out), truth)
        selector.spend()
        return selector

    with TemporaryDirectory() as out, TemporaryDirectory() as other:
        last = (first := select(out)).curve().iloc[-1]
        figures = dict(zip(RIVALS, (last.best, last.largest_first, last.random), strict=True))
        if settings.screen:
            figures[PLAIN] = last.plain_screening
        if settings.screen and settings.unscreened:
            figures[UNSCREENED] = select(other, screen=None).curve().best.iloc[-1]
        figures |= {f"select minus {name}": last.best - figures[name] for name in [*figures][1:]}
        if settings.outlook and not settings.screen:
            value, low, high = first.gain()
            longer = select(out, trainings=settings.trainings + OUTLOOK)
            real = max(longer.results.values()) - max(first.results.values())
            figures |= {"predicted gain": value, "real gain": real, WITHIN: low <= real <= high}
    return {name: float(value) for name, value in figures.items()}


def print_figures(seeds: pd.DataFrame) -> None:
    """Each figure's mean over the seeds, with its interval and its lowest value."""
    for name, values in seeds.items():
        print(f"{name}: {over_seeds(values, 'z.3f')}, lowest {values.min():z.3f}")


if __name__ == "__main__":
    run_main(lambda words: print_figures(selections(*split_arguments(words))))

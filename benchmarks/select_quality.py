"""What `select` finds on a published table, over many seeds, beside its simple rivals.

python -m benchmarks.select_quality spaces=nb201 [key=value ...]. Each seed draws a fresh pool.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from pydantic import Field

from benchmarks.search_quality import over_seeds
from harness.commands.select.selector import Selector
from harness.commands.select.strategy import OUTLOOK
from harness.commands.settings import SelectSettings
from harness.contracts import InputError
from harness.experiment.lifecycle import Experiment
from harness.settings.sources import split_arguments
from harness.settings.values import revise

RIVALS = ("select", "largest first", "random picks")
LEAD, WITHIN = "select minus largest first", "within the predicted range"


class Settings(SelectSettings):
    """The keys of `select`. `seed` is the first selection's."""

    seeds: int = Field(20, ge=2, le=1000, description="Selections")


def selections(file: str | None, keys: Mapping[str, Any]) -> pd.DataFrame:
    """A row of figures for each seed."""
    with Experiment(Settings, file, keys) as experiment:
        if experiment.config.truth.can_grow or not experiment.truth.table:
            raise InputError("this benchmark replays a table")
        settings = experiment.settings
        seeds = range(settings.seed, settings.seed + settings.seeds)
        return pd.DataFrame(_selection(experiment, revise(settings, seed=seed)) for seed in seeds)


def _selection(experiment: Experiment[Settings], settings: Settings) -> dict[str, float]:
    """The figures after `trainings=`. The selection then goes on, to test its predicted gain."""
    selectors = []
    with TemporaryDirectory() as scratch:
        for trainings in (settings.trainings, settings.trainings + OUTLOOK):
            longer = revise(settings, trainings=trainings)
            experiment.config = replace(experiment.config, settings=longer)
            selectors.append(Selector(experiment, Path(scratch)))
            selectors[-1].spend()
    found = selectors[0].result()
    last = found.curve.iloc[-1]
    before, after = (max(selector.results.values()) for selector in selectors)
    return dict(zip(RIVALS, (last.best, last.largest_first, last.random), strict=True)) | {
        LEAD: last.best - last.largest_first,
        "predicted gain": found.gain.value,
        "real gain": after - before,
        WITHIN: float(found.gain.low <= after - before <= found.gain.high),
    }


def main(words: Sequence[str]) -> None:
    """Print each figure over the seeds."""
    for name, values in selections(*split_arguments(words)).items():
        print(f"{name}: {over_seeds(values, 'z.3f')}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")

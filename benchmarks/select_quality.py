"""What `select` finds on a published table, over many seeds, beside its simple rivals.

python -m benchmarks.select_quality spaces=nb201 [key=value ...]. Each seed draws a fresh pool.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import optuna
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
from spaces.nb201 import EDGES, NB201, NOTATION, OPERATIONS

SELECT, PLAIN, UNSCREENED = "select", "plain screening", "select without short runs"
LARGEST, TPE, RANDOM = "largest first", "TPE", "random picks"
WITHIN = "within the predicted range"


class Settings(SelectSettings):
    """The keys of `select`. `seed` is the first selection's."""

    seeds: int = Field(20, ge=2, le=1000, description="Selections")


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

    with TemporaryDirectory() as screened, TemporaryDirectory() as out:
        unscreened = select(out, screen=None)
        last = (select(screened) if settings.screen else unscreened).curve().iloc[-1]
        figures = {SELECT: last.best, LARGEST: last.largest_first, RANDOM: last.random}
        if settings.screen:
            figures |= {PLAIN: last.plain_screening, UNSCREENED: unscreened.curve().best.iloc[-1]}
        if isinstance(unscreened.space, NB201):
            figures[TPE] = tpe(unscreened)
        value, low, high = unscreened.gain()
        longer = select(out, screen=None, trainings=settings.trainings + OUTLOOK)
        real = max(longer.results.values()) - max(unscreened.results.values())
        figures |= {"predicted gain": value, "real gain": real, WITHIN: low <= real <= high}
    return {name: float(value) for name, value in figures.items()}


def cell(trial: optuna.trial.BaseTrial) -> list[str]:
    """The operation on each edge of a NAS-Bench-201 cell."""
    return [trial.suggest_categorical(f"edge{a}{b}", OPERATIONS) for a, b in EDGES]


def tpe(rival: Selector) -> float:
    """The winner of Optuna's default study. It pays for no repeat, and nothing past the limits."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=rival.settings.seed)
    study, trained = optuna.create_study(direction="maximize", sampler=sampler), {}
    while len(trained) < rival.settings.trainings:
        text = NOTATION.format(*cell(trial := study.ask()))
        if rival.pool.within_limits([text]):
            trained |= rival.chosen_on([text])
            study.tell(trial, trained[text])
        else:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    winner = max(trained, key=trained.__getitem__)
    return rival.truth.of([winner])[winner]


def print_figures(seeds: pd.DataFrame) -> None:
    """Each figure's mean over the seeds, and the first one's paired lead over its rivals."""
    first, rivals = seeds.columns[0], seeds.columns.intersection([PLAIN, UNSCREENED, LARGEST, TPE])
    leads = {f"{first} minus {rival}": seeds[first] - seeds[rival] for rival in rivals}
    for name, values in seeds.assign(**leads).items():
        print(f"{name}: {over_seeds(values, 'z.3f')}, lowest {values.min():z.3f}")


if __name__ == "__main__":
    run_main(lambda words: print_figures(selections(*split_arguments(words))))

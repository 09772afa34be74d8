"""`harness.Sampler` beside Optuna's TPE, on NAS-Bench-201 written as a trial function.

python -m benchmarks.sampler_quality [key=value ...]. Each seed draws a fresh pool.
"""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import optuna
import pandas as pd
from pydantic import Field
from torch import nn

from benchmarks.arguments import run_main
from benchmarks.select_quality import TPE, cell, print_figures
from harness import Blueprint, Sampler
from harness.adapters.parameters import parse_values
from harness.commands.select.candidates import Candidates
from harness.commands.select.features import proxies_of
from harness.commands.settings import SelectSettings
from harness.experiment.lifecycle import Experiment
from harness.settings.sources import split_arguments
from spaces.nb201 import NOTATION
from spaces.networks import nb201


class Settings(SelectSettings):
    """`trainings` is a study's trials, and `seed` the first study's."""

    seeds: int = Field(20, ge=2, le=1000, description="Studies with each sampler")
    traced: bool = Field(
        False, description="Build and trace each network, as for a user (false: use the store)"
    )


def network(trial: optuna.trial.BaseTrial) -> nn.Module:
    """At full size."""
    return nb201.network(cell(trial), Blueprint((3, 32, 32), 10, layers=17, channels=16))


def from_the_store(experiment: Experiment[Settings]) -> Callable[[int], Sampler]:
    """Samplers that take the built-in space's features, which all seeds can share."""
    scorer = experiment.scorer(proxies_of(experiment.config), [0])

    def measure(architectures: Sequence[str], label: str) -> Any:
        cells = [NOTATION.format(*parse_values(text).values()) for text in architectures]
        return scorer.score(cells, label).to_dict("records")

    class Stored(Sampler):
        @cached_property
        def pool(self) -> Candidates:
            pool = super().pool
            pool.features.measure = measure
            return pool

    return lambda seed: Stored(lambda trial: nn.Identity(cell(trial)), seed=seed)


def main(words: list[str]) -> None:
    """Print the winners' test accuracy. The studies see only the validation accuracy."""
    file, keys = split_arguments(words)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with Experiment(Settings, file, {**keys, "spaces": "nb201"}) as experiment:
        settings, truth, stored = experiment.settings, experiment.truth, from_the_store(experiment)

        def objective(trial: optuna.Trial) -> float:
            return truth.validation([text := NOTATION.format(*cell(trial))])[text]

        def winner(sampler: optuna.samplers.BaseSampler) -> float:
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.optimize(objective, settings.trainings)
            return truth.of([text := NOTATION.format(*cell(study.best_trial))])[text]

        rows = []
        for seed in range(settings.seed, settings.seed + settings.seeds):
            start, traced = time.process_time(), settings.traced
            ours = winner(Sampler(network, seed=seed, image_size=32) if traced else stored(seed))
            seconds = (time.process_time() - start) / settings.trainings
            rows.append({"Sampler": ours, TPE: winner(optuna.samplers.TPESampler(seed=seed))})
            rows[-1] |= {"CPU seconds for a trial": seconds} if traced else {}
    print_figures(pd.DataFrame(rows))


if __name__ == "__main__":
    run_main(main)

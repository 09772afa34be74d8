"""`harness.Sampler` beside Optuna's TPE, on NAS-Bench-201 written as a trial function.

python -m benchmarks.sampler_quality [--seeds 20 --first 0 --trials 30 --layers 17]
"""

import argparse
import time
from functools import partial

import optuna
import pandas as pd
from torch import nn

from benchmarks.select_quality import print_figures
from harness import Blueprint, Sampler
from harness.data.downloads import fetch
from spaces.nb201 import EDGES, NB201, NOTATION, OPERATIONS
from spaces.networks import nb201


def cell(trial: optuna.trial.BaseTrial) -> list[str]:
    """The operation on each edge."""
    return [trial.suggest_categorical(f"edge{a}{b}", OPERATIONS) for a, b in EDGES]


def network(trial: optuna.trial.BaseTrial, depth: int = 17) -> nn.Module:
    """For the default data, which only gives the inputs that the network is traced on."""
    return nb201.network(cell(trial), Blueprint((3, 12, 12), 10, depth, 16))


def compare(seeds: int, first: int, trials: int, layers: int) -> pd.DataFrame:
    """The winners' test accuracy for each seed. The studies see only the validation accuracy."""
    table, rows = NB201().published_table(fetch), []

    def winner(sampler: optuna.samplers.BaseSampler) -> float:
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.optimize(lambda trial: table.validation[NOTATION.format(*cell(trial))][0], trials)
        return table.accuracy[NOTATION.format(*cell(study.best_trial))][0]

    for seed in range(first, first + seeds):
        start = time.process_time()
        ours = winner(Sampler(partial(network, depth=layers), seed=seed))
        seconds, tpe = time.process_time() - start, winner(optuna.samplers.TPESampler(seed=seed))
        rows.append((ours, tpe, ours - tpe, seconds / trials))
    return pd.DataFrame(rows, columns=["Sampler", "TPE", "Sampler minus TPE", "CPU s a trial"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seeds": 20, "first": 0, "trials": 30, "layers": 17}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print_figures(compare(**vars(parser.parse_args())))

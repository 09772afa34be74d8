"""What the leader of a selection reports, as the budget is spent."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from harness.analyse.resampling import Floats
from harness.commands.select.budget import Budget, Run


def best_so_far(
    runs: Sequence[Run],
    ranking: Sequence[str],
    reported: Mapping[str, float],
    budget: Budget,
    trainings: int,
) -> Floats:
    """After each number of trainings' worth. Only a full run of one in the `ranking` can lead."""
    places, best = {text: place for place, text in enumerate(ranking)}, math.inf
    figures = np.full(trainings, np.nan)
    for (text, epochs), spent in zip(runs, np.cumsum(budget.charges(runs)), strict=True):
        if epochs is None and places.get(text, math.inf) < best:
            best = places[text]
            figures[math.ceil(spent / budget.full) - 1 :] = reported.get(text, math.nan)
    return figures


def expected_best(chosen_on: Sequence[float], reported: Sequence[float], trainings: int) -> Floats:
    """The same for full trainings of random picks, as the exact mean over all orders."""
    # Of those that tie, each is as likely to come first.
    ties = pd.Series(list(reported), pd.Index(chosen_on)).sort_index().groupby(level=0)
    values, total = ties.transform("mean").to_numpy(), len(reported)
    ranks = np.arange(total + 1)
    # The best of k picks is among the lowest r when none comes from the others.
    below = (hypergeom.pmf(0, total, total - ranks, min(k + 1, total)) for k in range(trainings))
    return np.array([np.diff(chances) @ values for chances in below])

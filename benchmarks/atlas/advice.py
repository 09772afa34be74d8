"""The atlas's first screen: its four answers, worded from its tables."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.atlas import epochs, learning, selection
from benchmarks.atlas.results import SEED, Atlas
from harness.analyse.fidelity import difference
from harness.analyse.intervals import Estimate, with_interval
from harness.registry import BASELINES
from harness.render.document import Cell, TableBlock
from harness.support.text import DASH, estimate, listed

SPEARMAN = list(with_interval("spearman"))


def by_mean(atlas: Atlas) -> list[str]:
    """The proxies that ran on every search space, from the highest mean Spearman down."""
    grid = pd.DataFrame(
        {
            study.name: study.rows(study.main_table).set_index("proxy").spearman
            for study in atlas.search_studies
        }
    )
    return list(grid.dropna().mean(axis="columns").sort_values(ascending=False).index)


def mean_spearman(atlas: Atlas, proxy: str) -> Estimate:
    """A proxy's mean over the search spaces."""
    rows = (study.rows(study.main_table).set_index("proxy") for study in atlas.search_studies)
    return _mean(own.loc[proxy, SPEARMAN] for own in rows)


def mean_lead(atlas: Atlas, first: str, second: str) -> Estimate:
    """The mean over the search spaces of one proxy's paired difference from another."""
    scores = (own.scores[own.scores.space == own.main_table] for own in atlas.search_studies)
    return _mean(difference(own, first, second, SEED) for own in scores)


def _mean(estimates: Iterable[Iterable[float]]) -> Estimate:
    """The samples are independent, so their margins add in quadrature (Zou and Donner, 2008)."""
    values = np.array([list(each) for each in estimates], float)
    _, below, above = np.linalg.norm(values - values[:, :1], axis=0) / len(values)
    mean = values[:, 0].mean()
    return Estimate(mean, mean - below, mean + above)


def answers(atlas: Atlas) -> Iterator[str]:
    """A headline, and a paragraph for each question."""
    first = by_mean(atlas)[0]
    yield f"With no trained networks, start with {first}."
    yield _without_training(atlas)
    yield _with_trainings(atlas, first)
    yield epochs.answer(epochs.stopping_points())
    yield selection.answer(atlas.selections)


def _without_training(atlas: Atlas) -> str:
    first, second, *_ = order = by_mean(atlas)
    size = next(proxy for proxy in order[1:] if proxy in BASELINES)
    lead, gain = (mean_lead(atlas, first, rival) for rival in (second, size))
    behind = list(atlas.fidelity.query("proxy == @first and difference_high < 0").space)
    return (
        f"Its Spearman correlation with accuracy is {estimate(*mean_spearman(atlas, first))} on "
        f"average over {len(atlas.search_studies)} search spaces. That is {estimate(*gain)} more "
        f"than {size}, which only measures size. It is {estimate(*lead)} more than {second}, the "
        f"next best{'' if lead.low > 0 else ', so either will do'}."
        + (f" But on {listed(behind)}, size alone ranks better." if behind else "")
    )


def _with_trainings(atlas: Atlas, proxy: str) -> str:
    curve, middle = learning.means(atlas.curve), learning.TRAININGS[1]
    tables = [study.main_table for study in atlas.search_studies]

    def learnt(table: str, trainings: int) -> Any:
        return curve.loc[(table, learning.BOTH, trainings), SPEARMAN]

    means = (estimate(*_mean(learnt(table, n) for table in tables)) for n in learning.TRAININGS)
    most = max(tables, key=lambda t: learnt(t, middle).spearman - _spearman(atlas, t, proxy).value)
    return (
        f"With {listed(map(str, learning.TRAININGS))} trained networks, a learnt predictor reaches "
        f"{listed(means)} on average. With {middle}, it helps most on {most}, where it reaches "
        f"{estimate(*learnt(most, middle))} and {proxy} reaches {_spearman(atlas, most, proxy)}."
    )


def glance(atlas: Atlas) -> TableBlock:
    """The first two answers, for each table of ground truth."""
    first, curve = by_mean(atlas)[0], learning.means(atlas.curve)
    rows: list[list[str | Cell]] = []
    for table, own in atlas.fidelity.groupby("space", sort=False):
        best, size = own.iloc[0], own[own.proxy.isin(BASELINES)].iloc[0]
        top = Cell.estimate(best, "spearman")
        keys = ((table, learning.BOTH, trainings) for trainings in learning.TRAININGS)
        learnt = [
            Cell.estimate(curve.loc[key], "spearman") if key in curve.index else Cell(DASH)
            for key in keys
        ]
        rows.append(
            [
                str(table),
                Cell.number(own.n.max(), ","),
                Cell.estimate(size, "spearman"),
                _spearman(atlas, str(table), first),
                replace(top, text=f"{best.proxy} {top.text}"),
                *learnt,
            ]
        )
    trained = (f"{trainings} trainings" for trainings in learning.TRAININGS)
    return TableBlock(
        ["Table", "n", "Network size", first, "Best in hindsight", *trained],
        rows,
        "Spearman correlations with published accuracy, with 95% intervals. A perfect ranking gets "
        "1, and a random one 0. Network size is the better of params and flops. A predictor is "
        "tested on those of the n architectures that it didn't learn from.",
    )


def _spearman(atlas: Atlas, table: str, proxy: str) -> Cell:
    row = atlas.row(table, proxy)
    return Cell("not run") if row is None else Cell.estimate(row, "spearman")

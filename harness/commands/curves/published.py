"""A space's published short runs and curves, against its published results."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from harness import registry
from harness.analyse.curves import Curve, Curves
from harness.contracts import InputError, PublishedRuns, Space
from harness.data.downloads import fetch
from harness.plan.truth import source_of
from harness.support.text import duration, listed


def spaces_named(words: Sequence[str]) -> dict[str, Space[Any]]:
    """The spaces that `spaces=` names. A family such as `all` gives those that have such runs."""
    spaces = registry.spaces()

    def has_runs(name: str) -> bool:
        return spaces.load(name).published_runs is not Space.published_runs

    names = []
    for word in words:
        if not (found := list(filter(has_runs, spaces.expand(word)))):
            others = listed(filter(has_runs, spaces.targets), 9)
            raise InputError(f"{word} has no published curves. These do: {others}.")
        names += found
    return {name: spaces.load(name)() for name in names}


def published_curves(
    name: str, space: Space[Any]
) -> Iterator[tuple[str, Curves, tuple[str, ...], dict[str, str]]]:
    """Each set's title, curves, caveats and sources. The epochs of one run come first."""
    if (table := space.published_table(fetch)) is None:
        raise InputError(f"{name} has no published results to judge its curves by")
    for runs in sorted(space.published_runs(fetch), key=lambda runs: runs.separate):
        final = np.array([fmean(table.accuracy[text]) for text in runs.architectures])
        epochs = list(runs.epochs)
        metrics = [
            Curve(_words(metric), pd.DataFrame(values, columns=epochs), final, epochs[-1])
            for metric, values in runs.metrics.items()
        ]
        curves = Curves(
            metrics,
            np.arange(len(final)),
            result=f"the final {_words(table.metric)}",
            size=None if runs.parameters is None else runs.parameters.astype(float),
            noun="network",
            separate=runs.separate,
        )
        caveat = "These runs have no validation figures, so every choice is made on test data."
        facts = {"Runs": runs.credit, "Cost": _cost(runs), "Final result": source_of(table)}
        kind = "separate short runs" if runs.separate else "epochs of one long run"
        yield f"{name}: {kind}", curves, () if runs.has_validation else (caveat,), facts


def _words(metric: str) -> str:
    return metric.removesuffix(" (%)")


def _cost(runs: PublishedRuns) -> str:
    charge = (
        "Each run is annealed to its own end, so a longer one starts again, and is paid in full."
        if runs.separate
        else "A run that goes on pays only for its further epochs."
    )
    if runs.seconds_per_epoch is None:
        return f"{charge} No time is published."
    each = runs.seconds_per_epoch.mean()
    shown = runs.epochs if runs.separate else runs.epochs[-1:]
    costs = listed(f"{duration(each * epochs)} for {epochs} epochs" for epochs in shown)
    return f"{charge} The mean is {costs}, at the pace of {runs.timing}."

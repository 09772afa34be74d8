"""A selection's report and tables."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.calibration.learning import telling_features
from harness.commands.select import figures
from harness.commands.select.candidates import AMOUNTS, Amount
from harness.commands.select.features import LATENCY
from harness.commands.select.selector import Selection, Selector
from harness.commands.select.strategy import LARGEST, OPENING, OUTLOOK, finished
from harness.commands.settings import SelectSettings
from harness.evaluate.devices import distinct
from harness.render.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Fold,
    Heading,
    Notes,
    Overview,
    TableBlock,
    Verdict,
    write_csv,
    write_report,
)
from harness.reporting.tables import what_matters
from harness.settings.config import PLACEMENT_KEYS
from harness.settings.values import format_command, format_keys
from harness.support import text

NEXT, NEXT_RUNS = "next.txt", "next.csv"
PICKS = "picks.csv"
TIMING = "measured here at batch 1. A network near the limit may fall on either side of it."
EXPLAINED_FROM = 10
"""Fewer trainings say nothing about which features matter."""
_HEADINGS = {
    "epochs": "Epochs",
    "predicted": "Predicted",
    "valid": "Validation",
    "truth": "Ground truth",
    "params": "Parameters",
    "macs": "Multiply-adds",
    "latency_ms": "Latency (ms)",
}


def verdict(found: Selection, selector: Selector) -> list[str | Code]:
    """What to do next, the winner, how the simple rivals did, and what going on may gain."""
    return [
        *_request(found, selector),
        *_winner(found, selector),
        *_rivals(found),
        *_outlook(found),
    ]


def publish(found: Selection, selector: Selector, stage: Path) -> None:
    """Write the tables, both reports, and the list that the user is asked to train."""
    write_csv(found.picks, stage / PICKS)
    write_csv(found.curve, stage / "curve.csv")
    if found.waiting:
        (stage / NEXT).write_text("".join(f"{each}\n" for each in found.waiting), encoding="utf-8")
        if selector.truth.epochs:
            write_csv(found.awaited, stage / NEXT_RUNS)
    first: list[Block] = [Verdict(verdict(found, selector))]
    if found.best is not None:
        first.append(figures.progress(found.curve, selector.truth))
    blocks: list[Block] = [Overview(first), Notes(found.notes), *_front(found, selector)]
    if len(known := finished(selector.results)) >= EXPLAINED_FROM:
        features, truth = selector.features, np.array(list(known.values()))
        telling = telling_features(features.of(list(known)), truth, features.words())
        blocks += what_matters(telling, len(known), is_random=False)
    method: list[Block] = [_method(selector)]
    if keys := selector.experiment.config.as_keys({*SelectSettings.model_fields} - PLACEMENT_KEYS):
        method.append(Code(format_command("python -m harness select", keys)))
    caption = "Each run, in order." + (
        " A prediction was made before its training." * bool(found.picks.predicted.notna().any())
    )
    blocks += [
        Fold("Every pick", [_picks(found.picks, _spec(found), caption)]),
        Fold("Method", method),
    ]
    write_report(Document(f"Choosing what to train in {selector.name}", blocks), stage)


def _request(found: Selection, selector: Selector) -> Iterator[str]:
    if not found.waiting:
        return
    lengths, is_screened = found.awaited.epochs.dropna().unique(), bool(selector.budget.screen)
    length = f" for {text.count(lengths[0], 'epoch')}" if len(lengths) == 1 else ""
    yield (
        f"Train the {text.count(len(found.waiting), 'architecture')} in "
        f"{found.out / (NEXT_RUNS if is_screened else NEXT)}{length}, add the results to "
        f"{selector.settings.truth}, and run the same command again."
    )
    if not selector.spent():
        yield (
            f"That file needs the columns architecture{', epochs' * is_screened} and accuracy. "
            "For a training that failed, write failed or nan as its accuracy."
        )


def _winner(found: Selection, selector: Selector) -> Iterator[str | Code]:
    done, budget, screen = len(found.curve), selector.budget.trainings, selector.budget.screen
    spent = f"{done:,} of {budget:,} trainings" if found.waiting else text.count(done, "training")
    if screen:
        spent = f"{selector.spent():,} of {selector.budget.total:,} epochs"
    if found.best is None:
        if done and not (screen and found.waiting):
            where = " within the limits" if selector.pool.limits else ""
            yield f"After {spent}, there is no result{where}."
        return
    (row,) = found.picks[found.picks.winner].to_dict("records")
    known = (amount for amount in AMOUNTS if pd.notna(row.get(amount.column)))
    size = text.listed(amount.words(row[amount.column]) for amount in known)
    with_size = f", with {size}" if size else ""
    spec, winner = _spec(found), f"The best after {spent} is pick {row['order']:,}"
    yield f"{winner}, at {text.number(row['truth'], spec)} in {selector.truth.metric}{with_size}:"
    yield Code(found.best)
    if selector.record.on_validation:
        yield f"It was chosen on validation data, where it has {row['valid']:{spec}}."
    else:
        yield (
            "It was chosen on this same figure, as the best of several noisy trainings, so a "
            "fresh test will tend to give less."
        )
    if screen:
        runs = found.picks.epochs.value_counts().sort_index()
        yield f"The budget went on {_runs(runs.to_dict(), selector)}."


def _runs(counts: Mapping[Any, int], selector: Selector) -> str:
    return text.listed(
        (
            f"{text.count(runs, 'run')} of {text.count(epochs or selector.budget.full, 'epoch')}"
            for epochs, runs in counts.items()
        ),
        most=6,
    )


def _rivals(found: Selection) -> Iterator[str]:
    if "random" in found.curve and len(found.curve):
        last, spec = found.curve.iloc[-1], _spec(found)
        if "plain_screening" in last:
            yield (
                "Plain screening, in which the largest networks get as many short runs and the "
                f"best of them go on, gets {last.plain_screening:{spec}}."
            )
        yield (
            f"With {text.count(len(found.curve), 'full training')} from the starting pool, taking "
            f"the largest first gets {last.largest_first:{spec}}, and random picks get "
            f"{last.random:{spec}} on average."
        )


def _outlook(found: Selection) -> Iterator[str]:
    (gain, low, high), spec = found.gain, _spec(found)
    if not math.isnan(gain):
        yield (
            f"{OUTLOOK} more trainings are predicted to gain about {gain:{spec}} ({low:{spec}} to "
            f"{high:{spec}} in 9 of 10 cases). That is a rough guide. To go on, raise trainings=."
        )


def _spec(found: Selection) -> str:
    """One format for the ground truth: four digits, or more if the winner would seem to tie."""
    if found.best is None:
        return ".4g"
    last = found.curve.drop(columns="trainings").iloc[-1].dropna()
    best = last.iloc[0]
    others = [each for each in (*found.picks.truth, *last) if not math.isclose(each, best)]
    decimals = max(3 - math.floor(math.log10(abs(best) or 1)), 0)
    while any(round(each, decimals) == round(best, decimals) for each in others):
        decimals += 1
    return f"z,.{decimals}f"


def _picks(picks: pd.DataFrame, spec: str, caption: str) -> TableBlock:
    numbers = dict.fromkeys(_HEADINGS, spec) | dict.fromkeys(("epochs", "params", "macs"), ",.0f")
    numbers["latency_ms"] = ".4g"
    numbers = {
        name: own for name, own in numbers.items() if name in picks.dropna(axis=1, how="all")
    }
    rows: list[list[str | Cell]] = [
        [
            replace(Cell.number(row["order"], ","), bold=row["winner"]),
            row["architecture"],
            *(Cell.number(row[column], own) for column, own in numbers.items()),
        ]
        for row in picks.astype(dict.fromkeys(numbers, float)).to_dict("records")
    ]
    columns = ["Pick", "Architecture", *(_HEADINGS[column] for column in numbers)]
    return TableBlock(columns, rows, caption)


def _front(found: Selection, selector: Selector) -> Iterator[Block]:
    if not selector.pool.limits or found.best is None:
        return
    picks, limits = found.picks, selector.pool.limits
    is_full = [pick.epochs is None and not pick.is_pruned for pick in selector.picks]
    trained = picks[is_full].assign(figure=picks.architecture.map(selector.results))
    label = "Validation figure" if selector.record.on_validation else selector.truth.metric
    yield Heading("What a tighter limit would cost")
    yield figures.fronts(trained.dropna(subset="figure"), limits, label)
    front = picks[picks.front].drop(columns=["predicted", "epochs"])
    caption = "The front: each of these beats every trained network that needs less."
    yield _picks(front.sort_values(next(iter(limits)).column), _spec(found), caption)


def _method(selector: Selector) -> Facts:
    pool, features, settings = selector.pool, selector.features, selector.settings
    rows = features.so_far()
    listed = settings.architectures
    origin = f"listed in {listed.name}" if listed else f"drawn with seed {settings.seed}"
    model = f"a Gaussian process on {text.listed(features.parts)} finds most promising"
    picks = f"{OPENING} unlike ones of the {LARGEST} largest, and then those that {model}."
    if len(plan := selector.plan) > 1:
        picks = (
            f"The plan is {_runs(plan, selector)}. The shortest go to unlike ones of the largest "
            f"networks, and then to those that {model}. The best by figure and size go on."
        )
    method = {
        "Space": f"{selector.name}, version {selector.space.version}: "
        f"{format_keys(selector.space.identity()) or 'no settings'}",
        "Limits": text.listed(starmap(Amount.words, pool.limits.items())) or "none",
        "Pool": f"{len(pool.drawn):,} {origin}, of which {len(pool.start):,} keep to the limits."
        + ("" if listed else " Mutations of the best so far join them."),
        "Picks": picks,
        "Ground truth": selector.truth.source,
        "Cost before training": f"{text.duration(rows.seconds.sum())} for "
        f"sizes and features, on {'; '.join(distinct(rows.hardware))}",
    }
    if LATENCY in {limit.label for limit in pool.limits}:
        device = settings.latency_device
        method["Latency"] = f"published for {device}" if device else TIMING
    return Facts(method)

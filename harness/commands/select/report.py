"""A selection's report and tables."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from harness.calibration.learning import telling_features
from harness.commands.select.candidates import LATENCY
from harness.commands.select.selector import Selection, Selector
from harness.commands.select.strategy import LARGEST, OPENING, OUTLOOK, finished
from harness.commands.settings import SelectSettings
from harness.evaluate.devices import distinct
from harness.experiment.truth import Truth
from harness.render.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Figure,
    Fold,
    Notes,
    Overview,
    TableBlock,
    Verdict,
    write_csv,
    write_report,
)
from harness.render.style import BLUE, GREY, ORANGE, canvas, styled
from harness.reporting.figures import OVERVIEW_WIDTH
from harness.reporting.tables import what_matters
from harness.settings.config import PLACEMENT_KEYS
from harness.settings.values import format_command, format_keys
from harness.support import text

NEXT = "next.txt"
PICKS = "picks.csv"
EXPLAINED_FROM = 10
"""Fewer trainings say nothing about which features matter."""
_HEADINGS = {
    "predicted": "Predicted",
    "valid": "Validation",
    "truth": "Ground truth",
    "params": "Parameters",
    "macs": "Multiply-adds",
}
_LINES = {
    "best": ("select", BLUE, "-"),
    "largest_first": ("Largest first", ORANGE, "-"),
    "random": ("Random picks, on average", GREY, "--"),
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
    first: list[Block] = [Verdict(verdict(found, selector))]
    if found.best is not None:
        first.append(_progress(found, selector.truth))
    blocks: list[Block] = [Overview(first), Notes(found.notes)]
    if len(known := finished(selector.results)) >= EXPLAINED_FROM:
        features, truth = selector.features, np.array(list(known.values()))
        telling = telling_features(features.of(list(known)), truth, features.words())
        blocks += what_matters(telling, len(known), is_random=False)
    method: list[Block] = [_method(selector)]
    if keys := selector.experiment.config.as_keys({*SelectSettings.model_fields} - PLACEMENT_KEYS):
        method.append(Code(format_command("python -m harness select", keys)))
    blocks += [Fold("Every pick", [_picks(found)]), Fold("Method", method)]
    write_report(Document(f"Choosing what to train in {selector.name}", blocks), stage)


def _request(found: Selection, selector: Selector) -> Iterator[str]:
    if found.waiting:
        yield (
            f"Train the {text.count(len(found.waiting), 'architecture')} in {found.out / NEXT}, "
            f"add the results to {selector.settings.truth}, and run the same command again."
        )
    if found.waiting and not selector.results:
        yield (
            "That file needs the columns architecture and accuracy. For a training that failed, "
            "write failed or nan as its accuracy."
        )


def _winner(found: Selection, selector: Selector) -> Iterator[str | Code]:
    done, budget = len(found.curve), selector.settings.trainings
    if found.best is None:
        if done:
            where = " within the limits" if selector.pool.limits else ""
            yield f"After {text.count(done, 'training')}, there is no result{where}."
        return
    row = found.picks.set_index("architecture").to_dict("index")[found.best]
    sizes = {"parameters": row["params"], "multiply-adds": row["macs"]}
    size = text.listed(f"{amount:,} {unit}" for unit, amount in sizes.items() if pd.notna(amount))
    with_size = f", with {size}" if size else ""
    spent = f"{done:,} of {budget:,} trainings" if found.waiting else text.count(done, "training")
    spec, winner = _spec(found), f"The best after {spent} is pick {row['order']:,}"
    yield f"{winner}, at {text.number(row['truth'], spec)} in {selector.truth.metric}{with_size}:"
    yield Code(found.best)
    if "valid" in row:
        yield f"It was chosen on validation data, where it has {row['valid']:{spec}}."
    else:
        yield (
            "It was chosen on this same figure, as the best of several noisy trainings, so a "
            "fresh test will tend to give less."
        )


def _rivals(found: Selection) -> Iterator[str]:
    if "random" in found.curve and len(found.curve):
        last, spec = found.curve.iloc[-1], _spec(found)
        yield (
            f"With as many trainings from the starting pool, taking the largest first gets "
            f"{last.largest_first:{spec}}, and random picks get {last.random:{spec}} on average."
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


@styled()
def _progress(found: Selection, truth: Truth) -> Figure:
    plot, curve = canvas(3.2, OVERVIEW_WIDTH), found.curve.set_index("trainings")
    axes, label = plot.subplots(), f"{truth.metric} of the best so far"
    leader = curve.get("valid", curve.best)
    if "valid" in curve and not truth.table:  # only the winner is tested
        curve, label = curve.assign(best=leader), "Best validation figure so far"
    curve = curve.drop(columns="valid", errors="ignore")
    for column, values in curve.items():
        name, colour, style = _LINES[str(column)]
        axes.plot(values, style, color=colour, label=name, drawstyle="steps-post")
    axes.plot(leader.argmax() + 1, curve.best.iloc[-1], "o", color=BLUE)
    # The first few trainings can be so poor that they would flatten the rest.
    later = curve.iloc[len(curve) // 10 :].stack()
    if margin := 0.08 * (later.max() - later.min()):
        axes.set_ylim(later.min() - margin, later.max() + margin)
    axes.set(xlabel="Trainings", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y")
    axes.legend(loc="lower right")
    caption = "The progress of this one selection. The dot marks the winner."
    return Figure("Best so far", plot, caption)


def _picks(found: Selection) -> TableBlock:
    picks, own = found.picks, _spec(found)
    numbers = {"predicted": own, "valid": own, "truth": own, "params": ",.0f", "macs": ",.0f"}
    numbers = {column: spec for column, spec in numbers.items() if column in picks}
    rows: list[list[str | Cell]] = [
        [
            Cell.number(row["order"], ","),
            row["architecture"],
            *(Cell.number(row[column], spec) for column, spec in numbers.items()),
        ]
        for row in picks.astype(dict.fromkeys(numbers, float)).to_dict("records")
    ]
    columns = ["Pick", "Architecture", *(_HEADINGS[column] for column in numbers)]
    return TableBlock(columns, rows, "A prediction was made before its architecture was trained.")


def _method(selector: Selector) -> Facts:
    pool, features, settings = selector.pool, selector.features, selector.settings
    rows = features.scorer.so_far()
    listed = settings.architectures
    origin = f"listed in {listed.name}" if listed else f"drawn with seed {settings.seed}"
    method = {
        "Space": f"{selector.name}, version {selector.space.version}: "
        f"{format_keys(selector.space.identity())}",
        "Limits": text.listed(limit.words(limit.most) for limit in pool.limits) or "none",
        "Pool": f"{len(pool.drawn):,} {origin}, of which {len(pool.start):,} keep to the limits."
        + ("" if listed else " Mutations of the best so far join them."),
        "Picks": f"The {LARGEST} largest, then random ones until {OPENING} have results, and then "
        f"those that a Gaussian process on {text.listed(features.parts)} finds most promising.",
        "Ground truth": selector.truth.source,
        "Cost before training": f"{text.duration(rows.seconds.sum())} for "
        f"sizes and features, on {'; '.join(distinct(rows.hardware))}",
    }
    if LATENCY in {limit.label for limit in pool.limits}:
        device = settings.latency_device
        method["Latency"] = f"published for {device}" if device else "measured here, at batch 1"
    return Facts(method)

"""A selection's report and tables."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from harness.calibration.learning import telling_features
from harness.commands.select.facts import LATENCY
from harness.commands.select.result import Selection
from harness.commands.select.session import Session
from harness.commands.select.strategy import LARGEST, OPENING, OUTLOOK, finished
from harness.evaluate.devices import distinct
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
    Table,
    Verdict,
    write_csv,
    write_report,
)
from harness.render.style import BLUE, GREY, ORANGE, canvas, styled
from harness.reporting.features import what_matters
from harness.reporting.figures import OVERVIEW_WIDTH
from harness.settings.values import format_keys
from harness.support import text

NEXT = "next.txt"
PICKS = "picks.csv"
EXPLAINED_FROM = 10
"""Fewer trainings say nothing about which features matter."""
_LINES = {
    "best": ("select", BLUE, "-"),
    "largest_first": ("Largest first", ORANGE, "-"),
    "random": ("Random picks, on average", GREY, "--"),
}


def verdict(found: Selection, session: Session) -> list[str | Code]:
    """What to do next, the winner, how the simple rivals did, and what going on may gain."""
    return [*_request(found, session), *_winner(found, session), *_rivals(found), *_outlook(found)]


def publish(found: Selection, session: Session, stage: Path) -> None:
    """Write the tables, both reports, and the list that the user is asked to train."""
    write_csv(found.picks, stage / PICKS)
    write_csv(found.curve, stage / "curve.csv")
    if found.waiting:
        (stage / NEXT).write_text("".join(f"{each}\n" for each in found.waiting), encoding="utf-8")
    first: list[Block] = [Verdict(verdict(found, session))]
    if found.best is not None:
        first.append(_progress(found, session.trainer.metric))
    blocks: list[Block] = [Overview(first), Notes(found.notes)]
    if len(known := finished(session.results)) >= EXPLAINED_FROM:
        facts, truth = session.facts, np.array(list(known.values()))
        telling = telling_features(facts.features(list(known)), truth, facts.feature_words())
        blocks += what_matters(telling, len(known), is_random=False)
    method: list[Block] = [_method(session)]
    if session.command:
        method.append(Code(session.command))
    blocks += [Fold("Every pick", [_picks(found)]), Fold("Method", method)]
    write_report(Document(f"Choosing what to train in {session.name}", blocks), stage)


def _request(found: Selection, session: Session) -> Iterator[str]:
    if found.waiting:
        yield (
            f"Train the {text.count(len(found.waiting), 'architecture')} in {found.out / NEXT}, "
            f"add the results to {session.settings.truth}, and run the same command again."
        )
    if found.waiting and not session.results:
        yield (
            "That file needs the columns architecture and accuracy. For a training that failed, "
            "write failed or nan as its accuracy."
        )


def _winner(found: Selection, session: Session) -> Iterator[str | Code]:
    done, budget = len(found.curve), session.settings.trainings
    if found.best is None:
        if done:
            where = " within the limits" if session.pool.limits else ""
            yield f"After {text.count(done, 'training')}, there is no result{where}."
        return
    row = found.picks.set_index("architecture").to_dict("index")[found.best]
    sizes = {"parameters": row["params"], "multiply-adds": row["macs"]}
    size = text.listed(f"{amount:,} {unit}" for unit, amount in sizes.items() if pd.notna(amount))
    with_size = f", with {size}" if size else ""
    spent = f"{done:,} of {budget:,} trainings" if found.waiting else text.count(done, "training")
    yield (
        f"The best after {spent} is pick {row['order']:,}, at {row['truth']:{_spec(found)}} in "
        f"{session.trainer.metric}{with_size}:"
    )
    yield Code(found.best)
    yield "It is the best of several noisy trainings, so another seed will tend to give less."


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
    best = found.curve.best.iloc[-1]
    rivals = found.curve.drop(columns="trainings").iloc[-1]
    others = [each for each in (*found.picks.truth, *rivals) if not math.isclose(each, best)]
    decimals = max(3 - math.floor(math.log10(abs(best) or 1)), 0)
    while any(round(each, decimals) == round(best, decimals) for each in others):
        decimals += 1
    return f"z,.{decimals}f"


@styled()
def _progress(found: Selection, metric: str) -> Figure:
    plot, curve = canvas(3.2, OVERVIEW_WIDTH), found.curve.set_index("trainings")
    axes = plot.subplots()
    for column, values in curve.items():
        label, colour, style = _LINES[str(column)]
        axes.plot(values, style, color=colour, label=label, drawstyle="steps-post")
    axes.plot(curve.best.argmax() + 1, curve.best.max(), "o", color=BLUE)
    # The first few trainings can be so poor that they would flatten the rest.
    later = curve.iloc[len(curve) // 10 :].stack()
    if margin := 0.08 * (later.max() - later.min()):
        axes.set_ylim(later.min() - margin, later.max() + margin)
    axes.set(xlabel="Trainings", ylabel=f"Best {metric}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y")
    axes.legend(loc="lower right")
    caption = "The best ground truth so far, in this one selection. The dot marks the winner."
    return Figure("Best so far", plot, caption)


def _picks(found: Selection) -> Table:
    picks, own = found.picks, _spec(found)
    numbers = {"predicted": own, "truth": own, "params": ",.0f", "macs": ",.0f"}
    rows: list[list[str | Cell]] = [
        [
            Cell.number(row["order"], ","),
            row["architecture"],
            *(Cell.number(row[column], spec) for column, spec in numbers.items()),
        ]
        for row in picks.astype(dict.fromkeys(numbers, float)).to_dict("records")
    ]
    columns = ["Pick", "Architecture", "Predicted", "Ground truth", "Parameters", "Multiply-adds"]
    return Table(columns, rows, "A prediction was made before its architecture was trained.")


def _method(session: Session) -> Facts:
    pool, facts, settings = session.pool, session.facts, session.settings
    rows = [row for own in facts.rows.values() for row in own.values()]
    listed = settings.architectures
    origin = f"listed in {listed.name}" if listed else f"drawn with seed {settings.seed}"
    method = {
        "Space": f"{session.name}, version {session.space.version}: "
        f"{format_keys(session.space.identity())}",
        "Limits": text.listed(limit.words(limit.most) for limit in pool.limits) or "none",
        "Pool": f"{len(pool.drawn):,} {origin}, of which {len(pool.start):,} keep to the limits."
        + ("" if listed else " Mutations of the best so far join them."),
        "Picks": f"The {LARGEST} largest, then random ones until {OPENING} have results, and then "
        f"those that a Gaussian process on {text.listed(facts.parts)} finds most promising.",
        "Ground truth": session.trainer.source,
        "Cost before training": f"{text.duration(sum(row['seconds'] or 0 for row in rows))} for "
        f"sizes and features, on {'; '.join(distinct(row['hardware'] for row in rows))}",
    }
    if LATENCY in {limit.label for limit in pool.limits}:
        device = settings.latency_device
        method["Latency"] = f"published for {device}" if device else "measured here, at batch 1"
    return Facts(method)

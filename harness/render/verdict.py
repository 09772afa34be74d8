"""What the intervals allow a reader to conclude, in plain sentences."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

from harness.analyse.evidence import BASELINES
from harness.analyse.statistics import pareto_front
from harness.render.text import count, duration, estimate, number

MAX_FAILED_SHARE = 0.1
WEAK = 0.5
NOISY_REFERENCE = 0.7
_MAX_NAMES = 6


def verdict(fidelity: pd.DataFrame) -> list[str]:
    """Each space's conclusions, most important first."""
    spaces = fidelity.groupby("space")
    lines = [
        f"{space}: {line}" if len(spaces) > 1 else line
        for space, rows in spaces
        for line in (*_advice(rows), *_warnings(rows))
    ]
    return lines or ["Nothing has been evaluated yet."]


def unreliable(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Which proxies gave no score so often that their correlation describes the survivors."""
    tried = rows["evaluations"] - rows["missing"]
    return rows["failed"] + rows["unsupported"] > MAX_FAILED_SHARE * tried


def _advice(rows: pd.DataFrame) -> Iterator[str]:
    defined = rows[rows["undefined"] == ""]
    if defined.empty:
        yield f"No proxy can be judged: {'; '.join(rows['undefined'].unique())}."
        return
    leader = next(defined.itertuples())
    highest = f"The highest estimate is that of {_named(leader)}"
    if len(defined) > 1:
        highest += f", but the best of {len(defined)} is flattered by selection"
    if defined["spearman_low"].isna().all():
        yield f"No proxy can be recommended: {leader.no_interval}. Relatives are not independent."
        yield f"{highest}."
        return
    usable = defined[(defined["spearman_joint_low"] > 0) & ~unreliable(defined)]
    if usable.empty:
        if (defined["spearman_joint_high"] < WEAK).all():
            yield f"No proxy ranks these architectures well: every Spearman is below {WEAK}."
        elif (defined["spearman_joint_low"] > 0).any():
            yield "No proxy can be recommended: those that beat chance too often gave no score."
        else:
            yield f"n = {defined['n'].max():,} is too small to tell which proxy to use."
        yield f"{highest}."
        return
    choice, headline = _choose(usable, compared=bool(defined["difference"].notna().any()))
    yield headline
    if choice.spearman_high < WEAK:
        yield f"Even so, {choice.proxy} is a weak guide: its Spearman is below {WEAK}."
    if choice.proxy != leader.proxy:
        yield f"{highest}."
    rivals = usable[~usable["behind_best"] & (usable["proxy"] != leader.proxy)]
    if len(rivals):
        yield f"This sample cannot separate {leader.proxy} from {_listed(rivals['proxy'])}."
    front = usable.iloc[pareto_front(usable["seconds"], usable["spearman"])]
    if len(front) > 1:
        steps = "; ".join(
            f"from {duration(row['seconds'])}, {row['proxy']} ({number(row['spearman'])})"
            for row in front.to_dict("records")
        )
        yield f"Best estimates by budget for one evaluation, which may be within noise: {steps}."


def _choose(usable: pd.DataFrame, compared: bool) -> tuple[Any, str]:
    """The proxy to use among those that beat chance, and the sentence that says so."""
    winners, sizes = usable[usable["beats_size"]], usable[usable["proxy"].isin(BASELINES)]
    if len(winners):
        row: Any = next(winners.itertuples())
        gain = estimate(row.difference, row.difference_low, row.difference_high)
        return row, (
            f"Use {_named(row)}. It beats the size baseline, {row.baseline}, by {gain}, "
            "and the gain survives correction for the number of proxies compared."
        )
    if len(sizes) and compared:
        row = next(sizes.itertuples())
        return row, f"No proxy is shown to beat network size, so start with {_named(row)}."
    row = next(usable.itertuples())
    caveat = "It is not shown to beat" if compared else "It was not compared with"
    return row, (
        f"Start with {_named(row)}, the highest estimate among proxies that beat chance, which "
        f"selection may flatter. {caveat} a size baseline."
    )


def _warnings(rows: pd.DataFrame) -> Iterator[str]:
    backwards = rows[rows["spearman_joint_high"] < 0]
    if len(backwards):
        yield f"Ranks backwards, preferring worse architectures: {_listed(backwards['proxy'])}."
    failing = rows[unreliable(rows)]
    if len(failing):
        names = (
            f"{row['proxy']} ({row['failed'] + row['unsupported']:,} of {row['evaluations']:,})"
            for row in failing.to_dict("records")
        )
        yield f"Too often gave no score to be recommended: {_listed(names)}."
    if missing := int(rows["missing"].sum()):
        total = count(int(rows["evaluations"].sum()), "score")
        yield f"Incomplete: {missing:,} of {total} missing."
    first = rows.iloc[0]
    if first["reference_spearman"] < NOISY_REFERENCE:
        yield f"The ground truth is noisy, which limits every proxy. {agreement(first)}"


def agreement(row: "pd.Series[Any]") -> str:
    """A sentence on how well the reference's seeds agree."""
    value = estimate(*(row[f"reference_spearman{end}"] for end in ("", "_low", "_high")))
    return f"Two seeds of the reference agree at Spearman {value}, n = {row['reference_n']:,}."


def _named(row: Any) -> str:
    facts = [f"Spearman {estimate(row.spearman, row.spearman_low, row.spearman_high)}"]
    facts += [f"n = {row.n:,}"] + ([duration(row.seconds)] if pd.notna(row.seconds) else [])
    return f"{row.proxy} ({', '.join(facts)})"


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    rest = len(every) - _MAX_NAMES
    return ", ".join(every[:_MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")

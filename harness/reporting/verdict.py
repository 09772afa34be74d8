"""A verdict in plain words, and in verdict.json.

Where a function takes the evidence, that supplies the truth's name and the way to a larger study.
"""

import json
import math
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from harness.analyse.evidence import SIZE_COLUMNS, Evidence
from harness.analyse.verdict import Judgement, backwards, judge, lineages_needed, often_lost
from harness.render.document import Cell
from harness.reporting.advice import Words, advice, steps_to
from harness.support import text

NO_SCORES = "There are no scores yet."

_HEADLINES = {
    "clear": "Use {proxy}: {figure}.",
    "close": "Use {proxy}. It is the best bet, but not a clear winner: {figure}.",
    "weak": "{proxy} is the best bet. It beats chance, but may be weak: {figure}.",
    "poor": "No usable proxy ranks well here. The best bet is {proxy}: {figure}.",
    "undecided": "With {n} architectures, {none} reliably better than a random ranking. {so_far}",
    "related": "There are too few independent architectures to tell: {reason}. {so_far}",
    "failing": "No proxy can be recommended: the promising ones fail too often. {so_far}",
    "useless": "No proxy ranks these architectures well. {so_far}",
}
ONE_STEP = 2
"""Items of advice: a sentence and its command."""
FORMAT = 1
_CHOICE = ("seconds", "spearman", "spearman_low", "spearman_high")
_BEST_BET = ("spearman", "spearman_low", "spearman_high", "chance_p", "seconds")
_TRUTH = ("truth_min", "truth_max", "ceiling")


def verdict(fidelity: pd.DataFrame, evidence: Evidence | None = None) -> list[str]:
    """The conclusions. With several spaces, each gets one item and none is pooled."""
    spaces = {str(space): judge(rows) for space, rows in fidelity.groupby("space")}
    if not spaces:
        return [NO_SCORES]
    if len(spaces) == 1:
        return conclusions(next(iter(spaces.values())), evidence)
    items = [f"{_judged_apart(list(spaces), evidence)}: a result on one may not hold on another."]
    for space, found in spaces.items():
        step = () if found.recommended else islice(_larger_study(found, evidence), ONE_STEP)
        parts = [_headline(found), *_near_chance(found), *step]
        items.append(f"{space}: {' '.join(map(str, parts))}")
    return items


def conclusions(found: Judgement, evidence: Evidence | None = None) -> list[str]:
    """All that is said of one space, most important first."""
    return [str(item) for item in (*summary(found, evidence), *reasons(found, evidence))]


def summary(found: Judgement, evidence: Evidence | None) -> Words:
    """What the first screen says: which proxy to use, how sure that is, and any warning."""
    yield _headline(found)
    yield from _near_chance(found)
    if found.recommended:
        yield from _by_cost(found, evidence)
        yield _certainty(found)
        yield from _against_size(found)
    yield from _passed_over(found)
    yield from islice(_larger_study(found, evidence), ONE_STEP)
    if evidence and evidence.versus and not found.ranked.empty:
        yield _against_rival(found, evidence.versus)
    yield from _truth(found, evidence)
    yield from _warnings(found)


def reasons(found: Judgement, evidence: Evidence | None) -> Words:
    """What a careful reader wants next."""
    yield from islice(_larger_study(found, evidence), ONE_STEP, None)
    if not found.best_bet:
        return
    best = found.best
    if len(found.ranked) > 1 and not math.isnan(best.spearman_joint_low):
        yield (
            f"The best of {len(found.ranked)} is flattered by selection. A wider interval for "
            f"{best.proxy}, which holds for all of them at once, is "
            f"{text.span(best.spearman_joint_low, best.spearman_joint_high)}."
        )


def _judged_apart(headings: list[str], evidence: Evidence | None) -> str:
    """A space with several tables has a heading for each."""
    growth = evidence.growth if evidence else {}
    spaces = {growth[each].space if each in growth else each for each in headings}
    if len(spaces) == len(headings):
        return f"The {len(spaces)} spaces are judged separately"
    if len(spaces) == 1:
        return f"{spaces.pop()} is judged separately against {len(headings)} tables of ground truth"
    return f"The {len(spaces)} spaces are judged separately, against {len(headings)} tables in all"


def _headline(found: Judgement) -> str:
    rows, ranked = found.rows, found.ranked
    if ranked.empty:
        if (rows["missing"] == rows["evaluations"]).all():
            return NO_SCORES
        causes = "; ".join(rows["undefined"].unique())
        return f"No proxy can be judged: {causes}. The scores are in scores.csv."
    best = found.best
    figure = f"Spearman {Cell.estimate(best, 'spearman')} on {best.n:,} architectures"
    if not math.isnan(best.seconds):
        figure += f", at {text.duration(best.seconds)} each"
    fewest, most = ranked["n"].min(), ranked["n"].max()
    reason = best.no_interval or (
        f"they come from {best.lineages} lineages, and even a good proxy needs about "
        f"{lineages_needed(len(ranked))} to beat chance"
    )
    so_far = f"The best bet so far is {best.proxy}: {figure}."
    return _HEADLINES[found.outcome].format(
        proxy=best.proxy,
        figure=figure,
        so_far=so_far if found.best_bet else "No proxy has a positive correlation.",
        n=f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}",
        none=f"none of the {len(ranked)} proxies is" if len(ranked) > 1 else f"{best.proxy} is not",
        reason=reason,
    )


def _by_cost(found: Judgement, evidence: Evidence | None) -> Iterator[str]:
    """The proxy to use at each cost, beside that of a full training."""
    steps, growth = found.by_budget, evidence.growth.get(found.best.space) if evidence else None
    training = growth.training_seconds if growth else 0
    words = []
    for row in steps if len(steps) > 1 or training else ():
        cost = f"{text.duration(row.seconds)} a network"
        if training:
            cost += f", or {_share(row.seconds / training)} a full training"
        words.append(f"For {cost}, use {row.proxy} ({text.number(row.spearman)}).")
    if words and growth and training:
        where = ", on the ground truth's own hardware" if growth.rows else ""
        words.append(f"A full training takes {text.duration(training)}{where}.")
    if words:
        yield " ".join(words)


def _share(ratio: float) -> str:
    if ratio >= 0.995:
        return f"{float(f'{ratio:.2g}'):g} times"
    return "under 0.1% of" if ratio < 0.001 else f"{100 * ratio:.{1 if ratio < 0.01 else 0}f}% of"


def _certainty(found: Judgement) -> str:
    words = (
        f"{found.best.proxy} is reliably better than a random ranking: of two networks in this "
        f"sample, it picks the better one {found.right_pairs:.0%} of the time."
    )
    if found.best.spearman_low <= 0:
        words += " Its interval still includes 0, because intervals are cautious in small samples."
    if not found.rivals.empty:
        return f"{words} It is not shown to be ahead of {text.listed(found.rivals['proxy'], 3)}."
    return f"{words} It is clearly ahead of every other." if len(found.ranked) > 1 else words


def _passed_over(found: Judgement) -> Iterator[str]:
    if found.recommended and not found.dearer_equals.empty:
        row = found.dearer_equals.iloc[0]
        yield (
            f"{row.proxy} is practically equal, at {row.spearman:.3f} against "
            f"{found.best.spearman:.3f}, but costs {text.duration(row.seconds)}."
        )
    if found.best_bet and not found.passed_over.empty:
        row = found.passed_over.iloc[0]
        yield (
            f"{row.proxy} has a higher estimate, {text.number(row.spearman)}, but on only "
            f"{row.n:,} architectures, where luck plays a larger part."
        )


def _against_size(found: Judgement) -> Iterator[str]:
    compared = found.usable.dropna(subset="difference")
    if compared.empty:
        return
    winners = compared[compared["beats_size"]]
    top = (compared if winners.empty else winners).iloc[0]
    gain = Cell.estimate(top, "difference", "+z.2f")
    if winners.empty:
        words = (
            "No proxy is shown to beat network size, allowing for the number compared. "
            f"{top.proxy} differs from {top.baseline} by {gain}."
        )
    else:
        words = f"{top.proxy} beats network size, by {gain} over {top.baseline}."
        if len(rest := winners["proxy"].iloc[1:]):
            words += f" So {'does' if len(rest) == 1 else 'do'} {text.listed(rest)}."
    yield " ".join([words, *_size_reversed(found, top)])


def _size_reversed(found: Judgement, top: Any) -> Iterator[str]:
    """A gain over size means little where the smaller networks are the better ones."""
    sizes = found.ranked[found.ranked["proxy"].isin(SIZE_COLUMNS) & backwards(found.ranked)]
    if sizes.empty:
        return
    size = sizes.sort_values("spearman").iloc[0]
    lead = "But smaller networks are better here"
    if -size.spearman > top.spearman:
        lead += ", and simply preferring them ranks better"
    yield (
        f"{lead}: {size.proxy} reversed reaches {text.number(-size.spearman)}, against "
        f"{text.number(top.spearman)} for {top.proxy}."
    )


def _against_rival(found: Judgement, versus: str) -> str:
    compared = found.ranked.dropna(subset="versus_difference")
    if compared.empty:
        return f"No proxy can be compared with {versus} here."
    # The baselines join every study unasked, so the question is about the others.
    asked = compared[~compared["proxy"].isin(SIZE_COLUMNS)]
    row = (compared if asked.empty else asked).iloc[0]
    p = row.versus_difference_p
    test = "too few lineages for a p-value"
    if not math.isnan(p):
        test = f"unadjusted p-value {text.p_value(p)}"
    return (
        f"{row.proxy} differs from {versus} by {Cell.estimate(row, 'versus_difference', '+z.2f')} "
        f"on the {row.versus_n:,} architectures that both scored ({test})."
    )


def _larger_study(found: Judgement, evidence: Evidence | None) -> Words:
    """What more architectures would show, and each step towards them."""
    if needed := found.architectures_needed:
        kind = ", in lineages of this size," if found.best.lineages else ""
        claim = f"About {needed:,} architectures{kind} would settle it."
        if found.best.near_chance:
            claim = f"Train the networks better before you enlarge the study. {claim}"
    elif needed := found.architectures_to_separate:
        claim = (
            f"About {needed:,} architectures would show whether {found.best.proxy} is better than "
            f"{found.open_rival.proxy}, or too close to matter."
        )
    else:
        return
    if evidence is None:
        yield claim
    else:
        yield from advice(claim, found, evidence.growth.get(found.best.space), needed)


def _near_chance(found: Judgement) -> Iterator[str]:
    if (row := found.rows.iloc[0]).near_chance:
        unit = "%" if row.chance_accuracy >= 0 else ""
        yield (
            f"Warning: the ground truth is near chance. Its median is "
            f"{row.truth_median:.3g}{unit}, and guessing gets {row.chance_accuracy:.3g}{unit}. "
            "These networks have barely learned, so a proxy that ranks them may not rank "
            "well-trained ones."
        )


def _truth(found: Judgement, evidence: Evidence | None) -> Iterator[str]:
    row = found.rows.iloc[0]
    if math.isnan(row.truth_min):
        return
    metric = evidence.metric.get(row.space) if evidence else None
    name = f"The ground truth, {metric}," if metric else "The ground truth"
    words = f"{name} {_range(row.truth_min, row.truth_max)}."
    if math.isnan(row.ceiling):
        yield f"{words} Its noise is unknown, and may keep even a perfect proxy below 1."
        return
    noise = "It is noisy:" if found.noisy_truth else "Given its noise,"
    yield f"{words} {noise} a perfect proxy would reach about {Cell.estimate(row, 'ceiling')}."


def _range(low: float, high: float) -> str:
    """With four digits, or as many as show the first two of the gap."""
    if math.isclose(low, high, rel_tol=1e-12):
        return f"is {low:.4g} for every architecture"
    largest, gap = (math.floor(math.log10(each)) for each in (max(-low, high), high - low))
    digits = max(4, largest - gap + 2)
    return f"runs from {low:.{digits}g} to {high:.{digits}g}"


def _warnings(found: Judgement) -> Iterator[str]:
    if wrong := list(found.ranked["proxy"][backwards(found.ranked)]):
        yield f"Ranks backwards, so that a higher score is worse: {text.listed(wrong)}."
    lossy = found.rows[often_lost(found.rows)]
    if not lossy.empty:
        lost, tried = lossy.failed + lossy.unsupported, lossy.evaluations - lossy.missing
        counts = map("{} ({:,} of {:,})".format, lossy["proxy"], lost, tried)
        yield f"Failed or unsupported too often to be recommended: {text.listed(counts)}."


def write_verdict(
    spaces: Mapping[str, Judgement],
    evidence: Evidence,
    path: Path,
    more: Mapping[str, dict[str, Any]],
) -> None:
    """Every top-level key is a space's name, so each entry carries the format's version."""
    entries = {
        space: _entry(found, evidence) | more.get(space, {}) for space, found in spaces.items()
    }
    path.write_text(json.dumps(entries, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def _entry(found: Judgement, evidence: Evidence) -> dict[str, Any]:
    best = found.best.to_dict() if found.best_bet else {}
    truth = found.rows.iloc[0]
    needed, to_separate = found.architectures_needed, found.architectures_to_separate
    larger = needed or to_separate
    growth = evidence.growth.get(truth.space)
    step = next(iter(steps_to(found, growth, larger)), None) if growth and larger else None
    return {
        "format": FORMAT,
        "recommended": found.recommended,
        "outcome": found.outcome,
        "best_bet": best.get("proxy"),
        "n": best.get("n"),
        **{name: _number(best.get(name, math.nan)) for name in _BEST_BET},
        "by_budget": [
            {"proxy": row.proxy, "n": int(row.n)} | {name: _number(row[name]) for name in _CHOICE}
            for row in found.by_budget
        ],
        "training_seconds": (growth and growth.training_seconds) or None,
        "rivals": list(found.rivals["proxy"]),
        "architectures_needed": needed,
        "architectures_to_separate": to_separate,
        "command": step.command if step else None,
        "trainings": step.trainings if step else None,
        "command_seconds": step.seconds if step else None,
        **{name: _number(truth[name]) for name in _TRUTH},
        "near_chance": bool(truth.near_chance),
    }


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None

"""What one space's rows of the fidelity table allow a report to conclude."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import pandas as pd
from scipy import special

from harness.analyse.intervals import ALPHA, critical_z, fisher_z, z_error
from harness.analyse.statistics import pareto_front

MAX_LOST_SHARE = 0.1
"""A proxy that gives no score more often than this is never recommended."""
USEFUL = 0.5
"""A Spearman correlation below this is called weak."""
RELIABLE = 0.7
"""Ground truth whose mean over seeds has a lower reliability is called noisy."""
WORTHWHILE_GAIN = 0.02
"""Proxies whose correlations differ by less are practically equal."""
CHEAPER = 0.9
"""A cost above this share of another is the same cost, since timings vary."""
FAINTEST = 0.3
"""A weaker Spearman correlation is not worth detecting."""
SMALLEST_GAP = 0.1
"""Proxies whose correlations differ by less are not worth separating."""

_POWER = float(special.ndtri(0.8))
_LEAST_GROWTH = 1.5


Outcome = Literal[
    "clear", "close", "weak", "poor", "undecided", "related", "failing", "useless", "unranked"
]


@dataclass(frozen=True)
class Judgement:
    """One space's verdict as a value. docs/statistics.md defines the outcomes."""

    outcome: Outcome
    rows: pd.DataFrame
    """All of the space's rows of the fidelity table."""
    ranked: pd.DataFrame
    """Those with a correlation: the best bet, then the others by the strength of their case."""

    @property
    def best(self) -> Any:
        """The first of the ranked rows, which is the best bet's if there is one."""
        return self.ranked.iloc[0]

    @property
    def best_bet(self) -> str | None:
        """There is none unless some proxy has a positive correlation."""
        return str(self.best.proxy) if self.ranked["best_bet"].any() else None

    @property
    def recommended(self) -> str | None:
        """The best bet, if it beats chance and seldom fails."""
        return None if self.usable.empty else self.best_bet

    @property
    def usable(self) -> pd.DataFrame:
        """The rows that could be recommended."""
        return self.ranked[recommendable(self.ranked)]

    @property
    def rivals(self) -> pd.DataFrame:
        """The rows that are not shown to be behind the best bet."""
        others = self.ranked.iloc[1:] if self.best_bet else self.ranked.iloc[:0]
        return others[~others["behind_best"]]

    @property
    def passed_over(self) -> pd.DataFrame:
        """The rows with a higher estimate than the best bet, but on fewer architectures."""
        rows, best = self.rows[~often_lost(self.rows)], self.best
        return rows[rows["spearman"].gt(best.spearman) & rows["n"].lt(best.n)]

    @property
    def dearer_equals(self) -> pd.DataFrame:
        """The rows that lead the best bet on as many architectures, by too little to pay for."""
        rows, best = self.usable, self.best
        return rows[rows["spearman"].gt(best.spearman) & rows["n"].eq(best.n)]

    @property
    def right_pairs(self) -> float:
        """Of the pairs whose truth differs, about what share the best bet orders rightly.

        A tied score is a coin toss.
        """
        best = self.best
        somers_d = best.kendall * math.sqrt((1 - best.tied_pairs) / (1 - best.truth_tied_pairs))
        return min(float(1 + somers_d) / 2, 1)

    @property
    def by_budget(self) -> list[Any]:
        """The best bet at each lower cost, without steps that gain little, then the best bet."""
        if self.recommended is None:
            return []
        best, usable = self.best, self.usable.dropna(subset="seconds")
        usable = usable[~usable["seconds"].ge(best.seconds) & usable["spearman"].lt(best.spearman)]
        merit = cautious(self.ranked)[usable.index]
        steps: list[Any] = []
        for _, row in usable.iloc[pareto_front(usable["seconds"], merit)].iterrows():
            if not steps or row.spearman - steps[-1].spearman >= WORTHWHILE_GAIN:
                steps.append(row)
        steps += [] if math.isnan(best.seconds) else [best]
        cheaper = (row for row, then in pairwise(steps) if row.seconds < CHEAPER * then.seconds)
        return [*cheaper, *steps[-1:]]

    @property
    def noisy_truth(self) -> bool:
        """Whether noise in the ground truth holds every proxy well down."""
        return bool(self.rows["ceiling"].iloc[0] ** 2 < RELIABLE)

    @property
    def architectures_needed(self) -> int | None:
        """About how many would show whether any proxy is useful, where that is still open."""
        if self.outcome not in ("undecided", "related"):
            return None
        needed = to_beat_chance(_open(self.ranked).iloc[0], len(self.ranked))
        return max(needed, int(self.ranked["n"].max()))

    @property
    def open_rival(self) -> Any:
        """The rival that more architectures would most usefully compare with the best bet."""
        if self.recommended is None:
            return None
        # No result could make a rival that often fails the choice.
        rivals = self.rivals[~often_lost(self.rivals)]
        rivals = pd.concat([rivals[rivals["spearman"] > self.best.spearman], rivals])
        alpha = pair_alpha(len(self.ranked))
        return next((row for _, row in rivals.iterrows() if to_separate(row, alpha)), None)

    @property
    def architectures_to_separate(self) -> int | None:
        """About how many would separate the recommended proxy from that rival."""
        if (rival := self.open_rival) is None:
            return None
        return max(to_separate(rival, pair_alpha(len(self.ranked))) or 0, int(self.best.n))


def judge(rows: pd.DataFrame) -> Judgement:
    """The verdict on one space's rows of the fidelity table."""
    ranked = _strongest_first(rows.dropna(subset="spearman"))
    ranked = ranked.sort_values("best_bet", ascending=False, kind="stable")
    return Judgement(_outcome(ranked), rows, ranked)


def best_bet(ranked: pd.DataFrame, ahead: Callable[[str, str], bool]) -> str | None:
    """The proxy with the strongest case, or the cheapest one that is practically its equal.

    It comes from those that can be recommended, if any can. `ahead` says whether one proxy leads
    another on the architectures that they share.
    """
    ranked = _strongest_first(ranked).assign(place=range(len(ranked)))
    if (ranked := ranked[ranked["spearman"] > 0]).empty:
        return None
    pools = ranked[recommendable(ranked)], ranked[~often_lost(ranked)], ranked
    pool = next(pool for pool in pools if not pool.empty)
    best, *smaller = (
        row for _, row in pool.sort_values(["n", "place"], ascending=[False, True]).iterrows()
    )
    for row in smaller:
        # A short prefix may be an easy one, on which the better tested proxy does as well.
        if row.place < best.place and (row.n == best.n or ahead(row.proxy, best.proxy)):
            best = row
    is_equal = pool["spearman"].gt(best.spearman - WORTHWHILE_GAIN) & pool["n"].ge(best.n)
    cheaper = pool[is_equal & pool["seconds"].lt(CHEAPER * best.seconds)]
    if not cheaper.empty:
        best = cheaper[cheaper["seconds"] * CHEAPER <= cheaper["seconds"].min()].iloc[0]
    return str(best.proxy)


def cautious(ranked: pd.DataFrame) -> "pd.Series[float]":
    """Each estimate less what luck could add to the best of so many, on Fisher's z scale.

    The allowance depends on n alone, so proxies with equal n keep the order of their estimates.
    """
    critical = critical_z(max(len(ranked), 1))
    facts = zip(ranked["spearman"], ranked["n"], ranked["lineages"], strict=True)
    bounds = [fisher_z(rho, n) - critical * z_error(lineages or n) for rho, n, lineages in facts]
    return pd.Series(bounds, ranked.index, float)


def pair_alpha(compared: int) -> float:
    """The best bet is chosen after the fact, so any pair might have been the one compared."""
    return ALPHA / max(math.comb(compared, 2), 1)


def recommendable(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Which proxies seldom fail, and beat chance after allowing for the number compared."""
    return rows["beats_chance"] & ~often_lost(rows)


def backwards(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Which proxies are shown to give better networks lower scores."""
    return (rows["chance_p"] <= ALPHA) & (rows["spearman"] < 0)


def often_lost(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Which proxies too often give no score. What was never tried is not held against them."""
    tried = rows["evaluations"] - rows["missing"]
    return rows["failed"] + rows["unsupported"] > MAX_LOST_SHARE * tried


def _strongest_first(ranked: pd.DataFrame) -> pd.DataFrame:
    keys = ranked.assign(lost=often_lost(ranked), merit=cautious(ranked).round(12))
    keys = keys.sort_values(
        ["lost", "merit", "seconds", "proxy"], ascending=[True, False, True, True]
    )
    return ranked.loc[keys.index]


def _open(ranked: pd.DataFrame) -> pd.DataFrame:
    """The rows that more architectures could still show to be useful."""
    return ranked[~(ranked["spearman_joint_high"] < USEFUL) & ~often_lost(ranked)]


def _outcome(ranked: pd.DataFrame) -> Outcome:
    if ranked.empty:
        return "unranked"
    usable = ranked[recommendable(ranked)]
    if usable.empty:
        if ranked["beats_chance"].any() or often_lost(ranked).all():
            return "failing"
        if _open(ranked).empty:
            return "useless"
        too_few = 0 < ranked["lineages"].iloc[0] < lineages_needed(len(ranked))
        return "related" if too_few or ranked["chance_p"].isna().all() else "undecided"
    if (usable["spearman_joint_high"] < USEFUL).all():
        return "poor"
    if ranked["spearman"].iloc[0] < USEFUL:
        return "weak"
    return "clear" if ranked["behind_best"].iloc[1:].all() else "close"


def to_beat_chance(row: Any, compared: int) -> int:
    """The architectures that give this proxy an 80% chance to beat chance, among so many."""
    units, critical = row.lineages or row.n, critical_z(compared)
    # The row was picked for looking best, so plan for one standard error less.
    effect = max(fisher_z(row.spearman, row.n) - z_error(units), math.atanh(FAINTEST))
    needed = 3 + 1.06 * ((critical + _POWER) / effect) ** 2
    if row.lineages:
        needed = max(needed, lineages_needed(compared))
    return _round_up(row.n * max(needed / units, _LEAST_GROWTH))


def lineages_needed(compared: int) -> int:
    """However well a proxy ranks, the test of signs needs about this many lineages."""
    return round(2 * critical_z(compared) ** 2)


def to_separate(rival: Any, alpha: float) -> int | None:
    """The same, to separate a rival from the best bet, unless the two are level."""
    ends = rival.best_gap_low, rival.best_gap_high
    if math.isnan(ends[0]) or max(map(abs, ends)) < SMALLEST_GAP:
        return None
    # The interval's own width would mislead: in a small sample it is many standard errors.
    reach = rival.best_gap_se * (_POWER - special.ndtri(alpha / 2))
    growth = (reach / max(abs(rival.best_gap) - rival.best_gap_se, SMALLEST_GAP)) ** 2
    return _round_up(rival.best_gap_n * max(growth, _LEAST_GROWTH))


def _round_up(count: float) -> int:
    """To tens, or to two digits, since the figure is rough."""
    step: int = 10 ** max(1, len(str(int(count))) - 2)
    return math.ceil(count / step) * step

"""Advice on a larger study that would settle what this one leaves open."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from harness.analyse.evidence import Evidence, Origin
from harness.analyse.verdict import Judgement
from harness.registry import BASELINES
from harness.render.document import Code
from harness.reporting.origins import arguments_of
from harness.settings.config import RUN
from harness.settings.models import MAX_ARCHITECTURES
from harness.settings.sources import VARY
from harness.settings.values import format_keys, format_value
from harness.support import text

NEGLIGIBLE_SECONDS = 60
"""No proxy is left out of a larger study to save less time than this."""

Words = Iterator[str | Code]


@dataclass(frozen=True)
class Step:
    """A study to run next, with what its user should know first."""

    command: str
    trainings: int
    remarks: list[str]


@dataclass(frozen=True)
class LargerStudy:
    """The ways in which the study of one space can grow."""

    found: Judgement
    evidence: Evidence

    def advice(self, claim: str, needed: int) -> Words:
        """A claim that so many architectures would settle something, and the way to get them."""
        if step := self.step(needed):
            if self._outgrows_table(needed):
                claim = f"{claim} {self._table_has_only()}."
                if self._has_unused_rows() and (free := self.step(self._available)):
                    first = "Not all were used, and they cost no training, so try them first."
                    yield from _run(f"{claim} {first}", free)
                    claim = "If that leaves it open, go beyond the table."
            yield from _run(claim, step)
        else:
            yield f"{claim} {self._without_command(needed)}"

    def step(self, needed: int) -> Step | None:
        """The study of this space with so many architectures, if a command can give those."""
        origin, beyond_table = self._origin, self._outgrows_table(needed)
        needs_users_rows = origin.list_file or (origin.truth_file and beyond_table)
        is_too_large = self._outgrows_space(needed) or origin.skip + needed > MAX_ARCHITECTURES
        if not self.evidence.command or needs_users_rows or is_too_large:
            return None
        file, keys = arguments_of(self.evidence.command)
        name = origin.space or self._space
        other_spaces = {each.space for each in self.evidence.origins.values()} - {name}
        if other_spaces or "spaces" in keys:
            keys["spaces"] = name
        # A study file may vary a proxy, which then can't be left out.
        left_out = self._too_slow(needed) if "proxies" in keys else set()
        if left_out:
            keys["proxies"] = format_value(self._named_without(left_out))
        keys = {k: v for k, v in keys.items() if _owner(k) not in other_spaces | left_out}
        keys["architectures"] = str(needed)

        trainings, remarks = self._trainings(needed)
        if beyond_table:
            keys |= self._training_keys()
        elif left_out and self._used + needed <= self._available:
            keys["skip"] = str(origin.skip + self._used)
        if left_out:
            is_fresh = int(keys.get("skip", 0)) > origin.skip
            remarks += self._on_leaving_out(left_out, needed, is_fresh)
        words = [*filter(None, [file]), *(f"{key}={value}" for key, value in keys.items())]
        return Step(f"{RUN} {shlex.join(words)}", trainings, remarks)

    def _without_command(self, needed: int) -> str:
        origin, beyond_table = self._origin, self._outgrows_table(needed)
        if self._outgrows_space(needed):
            total = self.evidence.fixed_counts[self._space]
            return f"That takes more models with ground truth, and this space has {total:,}."
        if not self.evidence.command and not self.evidence.from_python:
            return "Add rows to the table, with a score from each proxy."
        if origin.list_file:
            rows = "" if origin.trains else f", each with a row in {self._table_name}"
            return f"Add architectures to {origin.list_file}{rows}, and run the study again."
        if origin.skip + needed > MAX_ARCHITECTURES:
            return f"A study takes at most {MAX_ARCHITECTURES:,}."
        trains = self._trainings(needed)[1]
        if not beyond_table:
            return " ".join(["Raise architectures= in your call.", *trains])
        first = ""
        if self._has_unused_rows():
            first = f"First try architectures={self._available}, which costs no training. "
        has_only = f"{first}{self._table_has_only()}"
        if origin.truth_file:
            return f"{has_only}, so add rows to {origin.truth_file}, and run the study on them all."
        if origin.recipe:
            keys = format_keys({"architectures": needed} | self._training_keys())
            return " ".join([f"{has_only}, so add these to your call: {keys}.", *trains])
        return f"{has_only}, so add to it, or use truth=train and raise architectures=."

    def _training_keys(self) -> dict[str, str]:
        """The keys that continue the table with new architectures."""
        rows = self._origin.table_rows
        return {"truth": "train"} | ({"skip": str(rows)} if rows else {}) | self._origin.recipe

    def _trainings(self, needed: int) -> tuple[int, list[str]]:
        """The full trainings that are not stored yet, and a sentence on them if there are any."""
        origin = self._origin
        if not origin.trains and not self._outgrows_table(needed):
            return 0, []
        networks = needed - self._used if origin.trains else needed
        if networks <= 0:
            return 0, []
        total = networks * origin.seeds
        words = (
            f"truth=train means {text.count(total, 'full training')}: "
            f"{text.count(networks, 'new network')} with {text.count(origin.seeds, 'seed')} each"
        )
        if origin.trains:
            return total, [f"Here {words}."]
        recipe = "the table's recipe" if origin.recipe else "another recipe than the table's"
        return total, [f"Here {words}, by {recipe}."]

    def _too_slow(self, needed: int) -> set[str]:
        """The proxies to leave out, so that those not in question take no longer than this study.

        The cheapest stay, which keeps the allowance for the number compared close to this one's.
        """
        costs, rows = self._costs(), self._variants()
        table = self.found.rows
        promising = table["proxy"][table["spearman"] > self.found.best.spearman]
        kept = [*self.found.in_question, *promising, self.evidence.versus, *BASELINES]
        others = costs[~costs.index.isin([self._name(label) for label in kept])]
        # The user's own proxies, which are named as module:name, are what the study is for.
        others = others[~others.index.str.contains(":")]
        allowance = max((rows["seconds"] * rows["evaluations"]).sum(), NEGLIGIBLE_SECONDS)
        totals = (needed * others).sort_values(kind="stable").cumsum()
        return set(totals.index[totals > allowance])

    def _named_without(self, left_out: set[str]) -> list[str]:
        """The value of `proxies=`. The baselines join every study unasked."""
        names = dict.fromkeys(map(self._name, [*self.found.in_question, *self.found.rows["proxy"]]))
        return [name for name in names if name not in {*left_out, *BASELINES}] or list(BASELINES)

    def _on_leaving_out(self, left_out: set[str], needed: int, is_fresh: bool) -> list[str]:
        seconds = needed * self._costs().drop(list(left_out)).sum()
        saving = (
            f"To save time, the command leaves out {text.listed(sorted(left_out), 3)}. "
            f"The rest take about {text.duration(seconds)} on one worker."
        )
        if is_fresh:
            return [saving]
        return [
            saving,
            "It reuses the architectures that chose the leaders, so doubt a narrow win.",
        ]

    def _costs(self) -> "pd.Series[float]":
        """Each proxy's seconds for one architecture, over its variants and repeats."""
        rows = self._variants()
        seconds = rows["seconds"] * rows["repeats"].clip(lower=1)
        return seconds.groupby(rows.index.map(self._name)).sum()

    def _variants(self) -> pd.DataFrame:
        """One row for each run of a proxy. A checkpoint's cost includes the earlier ones'."""
        rows = self.found.rows
        by_run = rows.groupby(rows["proxy"].map(_without_checkpoint))
        return by_run[["seconds", "evaluations", "repeats"]].max()

    def _name(self, label: str) -> str:
        """The name by which a command asks for the proxy of this row."""
        label = _without_checkpoint(label)
        return self._origin.proxy_names.get(label, label)

    def _has_unused_rows(self) -> bool:
        """Whether a proxy in question has yet to see some of the table."""
        scores = self._scores[self._scores["proxy"].isin(self.found.in_question)]
        return bool(scores.groupby("proxy")["architecture"].nunique().min() < self._available)

    def _table_has_only(self) -> str:
        return f"The table of ground truth has only {self._available:,}"

    def _outgrows_table(self, needed: int) -> bool:
        return needed > self.evidence.available.get(self._space, needed)

    def _outgrows_space(self, needed: int) -> bool:
        total = self.evidence.fixed_counts.get(self._space)
        return total is not None and needed > self.evidence.available.get(self._space, total)

    @property
    def _space(self) -> str:
        return str(self.found.best.space)

    @property
    def _origin(self) -> Origin:
        return self.evidence.origins.get(self._space, Origin())

    @property
    def _table_name(self) -> str:
        return self._origin.truth_file or "the table of ground truth"

    @property
    def _scores(self) -> pd.DataFrame:
        return self.evidence.scores[self.evidence.scores["space"] == self._space]

    @property
    def _used(self) -> int:
        """The architectures in this study's sample."""
        return self._scores["architecture"].nunique()

    @property
    def _available(self) -> int:
        """The architectures that the table could give, or 0 without one."""
        return self.evidence.available.get(self._space, 0)


def _run(opening: str, step: Step) -> Words:
    yield " ".join([opening, *step.remarks, "Run:"])
    yield Code(step.command)


def _owner(key: str) -> str:
    """The plug-in that a key such as `rwe.images` or `vary.rwe.images` is for."""
    return key.removeprefix(f"{VARY}.").rpartition(".")[0]


def _without_checkpoint(label: str) -> str:
    return label.partition("@")[0]

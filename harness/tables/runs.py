"""A log's runs as learning curves: what they measure, and which finished or diverged."""

import math
import re
import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

from harness.analyse.curves import MIN_RUNS, Curve, Curves, spread
from harness.analyse.statistics import group_codes
from harness.support.text import count
from harness.tables.cells import quote
from harness.tables.logs import (
    EPOCHS,
    INTERMEDIATE,
    REPEATS,
    STEPS,
    TRAINING,
    Choices,
    Log,
    measure,
    split_of,
)
from harness.tables.names import (
    GROUPS,
    PARAMETER,
    bare_key,
    has_word,
    is_a_merit,
    is_size,
    key,
    role_of,
    words,
)
from harness.tables.rows import ending, state_columns
from harness.tables.sheet import listing

MAX_METRICS = 12
MAX_EPOCHS = 1000
MAX_CELLS = 20_000_000
AGREEMENT = 0.9
"""The share of runs that have to move one way, for that to be the way of learning."""

_KINDS = ("accuracy", "error", "higher", "lower", "loss", None)
_SECONDARY = r"top5|best|ema|precision|recall|map0?50?[a-z]?$|step$|(max|min)$"
_NO_RESULT = r"per|fps|speed|throughput|mem|memory|norm|lr|learning|samples|batch(es)?|size|count"
_CUT_SHORT = ("failed", "unfinished")
_PLANNED = ("epochs", "maxepochs", "numepochs", "nepochs", "totalepochs")


class Runs:
    """Reads the runs of one log. `endings` says how each ended."""

    def __init__(self, log: Log, choices: Choices) -> None:
        self.log, self.choices, self.sheet = log, choices, log.sheet
        self._place_rows()
        self.metrics, self.truth = self._find_metrics()
        self.main = self.metrics[0]
        self._check_one_task()
        step = log.find(*(each for each in STEPS if each != key(log.epoch)))
        steps = self.rows[step] if step in log.numeric() else pd.Series(0.0, self.rows.index)
        self._drop_later_validation(steps)
        self._drop_superseded(steps)
        self.from_zero = bool(self.epoch.min() == 0)
        self.endings = self._stated_endings()
        self.full, self.died = self._settle_endings(self._divergence())

    def curves(self) -> Curves:
        """The curves of the runs that finished or diverged."""
        judged = self.endings.index[self.endings != "unfinished"]
        signs = {name: self._sign(name) for name in self.metrics}
        tables = {name: self._table(name, sign, judged) for name, sign in signs.items() if sign}
        own = tables[self.main]
        self._check_one_scale(own)
        final = self._last(self.truth or self.main, self.truth is None).reindex(judged)
        sign = signs[self.main]
        if self.truth:
            sign = self._sign(self.truth, 1 if is_a_merit(self.truth) else sign)
        final = (sign * final).where(np.isfinite(final) & (self.endings == "finished"), -math.inf)
        result, better = self.truth or f"the final {self.main}", {1: "higher", -1: "lower"}
        self.sheet.note(
            f"read {listing(self.log.run)} as the run and {quote(self.log.epoch)} as the epoch. "
            f"Runs are stopped on {quote(self.main)}, where {better[signs[self.main]]} is better, "
            f"and judged by {result}" + (f", where {better[sign]} is" if self.truth else "")
        )
        size, is_epoch = self._size(), not has_word(self.log.epoch, r"(global)?steps?|iter.*")
        return Curves(
            [
                Curve(name, table, np.asarray(final, float), self.full)
                for name, table in tables.items()
            ],
            group_codes(self._families().reindex(judged)),
            size=None if size is None else np.asarray(self._last(size)[judged], float),
            ends=self.epoch.groupby(self.run).max().reindex(judged).to_numpy(),
            from_zero=self.from_zero,
            unit="epoch" if is_epoch else "step",
        )

    def summary(self) -> pd.DataFrame:
        """Each run's name, how it ended, its last epoch and its last value."""
        names = self.rows[list(self.log.run)].groupby(self.run).first().convert_dtypes()
        last = self.epoch.groupby(self.run).max()
        value = self._last(self.main).replace(math.inf, math.nan)
        return names.assign(ending=self.endings, last_epoch=last, last_value=value)

    def _place_rows(self) -> None:
        rows, names = self.log.rows, list(self.log.run)
        named = rows[rows[names].notna().any(axis="columns")]
        run = named.groupby(names, dropna=False).ngroup()
        # Lightning and W&B leave the epoch out of some rows.
        epoch = named[self.log.epoch].replace(math.inf, math.nan).groupby(run).ffill()
        self.rows, self.run, self.epoch = named, run, epoch
        self._keep(epoch.notna())
        results = [name for name in self.log.numeric() if measure(name)]
        if lost := int(rows.drop(self.rows.index)[results].notna().any(axis="columns").sum()):
            self.sheet.note(f"left out for want of a run or an epoch: {count(lost, 'row')}")

    def _keep(self, kept: "pd.Series[bool]") -> None:
        if not kept.all():
            self.rows, self.run, self.epoch = self.rows[kept], self.run[kept], self.epoch[kept]

    def _find_metrics(self) -> tuple[list[str], str | None]:
        """The curves, with the one to stop on first, and any column of final results."""
        log, choices = self.log, self.choices
        numbers = [name for name in log.numeric() if name not in (log.epoch, *log.run)]
        finite = self.rows[numbers].replace(math.inf, math.nan).groupby(self.run)
        varies = (finite.max() > finite.min()).any()
        curves = [name for name in numbers if varies[name]]
        unknown = [name for name in curves if role_of(name) is None]
        # A figure on held-out data is a result even if we don't know its name, as with val_kappa.
        held_out = [n for n in unknown if split_of(n) <= 1 and not has_word(n, _NO_RESULT)]
        found = sorted(
            [name for name in curves if measure(name) or name in held_out] or unknown,
            key=_preference,
        )
        if choices.metric:
            # Rows that were labelled by their split have become columns such as "val acc".
            split = [name for name in curves if name.partition(" ")[2] == choices.metric]
            is_split = split and choices.metric not in numbers
            main = min(split, key=_preference) if is_split else log.named(choices.metric, "metric")
            if main not in curves:
                raise self.sheet.error(
                    f"metric={quote(main)} never changes within a run. Choose among "
                    f"{listing(curves)}, or name other columns with run="
                )
            found = [main, *(name for name in found if name != main)]
        elif not found:
            raise self.sheet.error(
                f"no result changes from one {quote(log.epoch)} to the next within "
                f"{listing(log.run)}; found {self.sheet.names()}. Name the columns with metric=, "
                "run= and epoch="
            )
        elif len(tied := [n for n in found if _preference(n) == _preference(found[0])]) > 1:
            raise self.sheet.error(
                f"runs could be stopped on any of {listing(tied)}. Choose one, as in "
                f"metric={shlex.quote(tied[0])}"
            )
        # Lightning logs a value at each step beside its mean over the epoch.
        twins = {re.sub("_epoch$", "_step", name) for name in found if name.endswith("_epoch")}
        found = [found[0], *(name for name in found[1:] if name not in twins)]
        if surplus := found[MAX_METRICS:]:
            self.sheet.note(f"only {MAX_METRICS} metrics are judged, and not {listing(surplus)}")
        once = sorted((name for name in numbers if name not in curves), key=_preference)
        finals = [
            name
            for name in once
            if (has_word(name, "final") and (measure(name) or len(words(name)) == 1))
            or (found[0] == INTERMEDIATE and re.fullmatch("value(_.+)?", name))
        ]
        truth = log.named(choices.truth, "truth") if choices.truth else next(iter(finals), None)
        if truth is None and (results := [name for name in once if measure(name)]):
            self.sheet.note(f"to judge by {listing(results)}, which a run has once, set truth=")
        return found[:MAX_METRICS], None if truth == found[0] else truth

    def _check_one_task(self) -> None:
        """Runs on different data would agree at every epoch, whatever the networks do."""
        for at, name in enumerate(self.sheet.header):
            if re.fullmatch("|".join(GROUPS), bare_key(name)) and self.rows[name].nunique() > 1:
                raise self.sheet.error(
                    f"{quote(name)} has several values, whose runs can't be ranked together. Give "
                    f"those of one value or, if they can, {self.sheet.how_to_ignore(at)}"
                )

    def _drop_later_validation(self, steps: "pd.Series[float]") -> None:
        """Lightning logs a validation after the training as one more epoch, of a single step."""
        place = pd.DataFrame({"epoch": self.epoch, "step": steps})
        end = place.groupby(self.run).transform("max")
        is_last = self.epoch == end["epoch"]
        before = place.mask(is_last, axis="index").groupby(self.run).transform("max")
        is_extra = (end == before + 1).all(axis="columns") & (end["step"] > 2 * (end["epoch"] + 1))
        self._keep(~(is_last & is_extra & self.rows[self.main].notna()))

    def _drop_superseded(self, steps: "pd.Series[float]") -> None:
        """After a restart, the later attempt counts, and nothing beyond where it has got to."""
        place = pd.DataFrame({"run": self.run, "epoch": self.epoch}).assign(step=steps)
        logged = place[self.rows[self.main].notna()]
        if (repeated := logged.duplicated(keep=False)).any():
            self._check_repeats(logged, repeated)
            logged = logged[logged["run"].isin(logged["run"][repeated])]
            by_run = logged.groupby("run")["epoch"]
            is_in_order = (by_run.diff() < 0).groupby(logged["run"]).mean() < 0.5
            reached = self.run.map(by_run.last()[is_in_order])
            latest = self.run.map(logged.index.to_series().groupby(logged["run"]).max())
            self._keep(~((self.epoch > reached) & (self.run.index < latest)))
            self.sheet.note(
                f"{count(by_run.ngroups, 'run')} logged an epoch again, as after a restart, and "
                "the later rows count"
            )
        order = (
            place.loc[self.rows.index]
            .sort_values(["run", "epoch", "step"], na_position="first")
            .index
        )
        self.rows, self.run, self.epoch = self.rows.loc[order], self.run[order], self.epoch[order]

    def _check_repeats(self, logged: pd.DataFrame, repeated: "pd.Series[bool]") -> None:
        """Refuse whole curves that share a name, since those are not restarts of one run."""
        values = self.rows[self.main][logged.index]
        differs = values.groupby([logged[name] for name in logged]).transform("nunique") > 1
        share = differs.groupby(logged["run"]).mean()
        if not len(doubled := share.index[share > AGREEMENT]):
            return
        rows = logged[repeated & logged["run"].isin(doubled)][:100_000]
        others = [
            name
            for name in self.sheet.header
            if name not in self.metrics and not has_word(name, r".*time.*|date|pid|host.*|node")
        ]
        attempts = rows.groupby(list(rows.columns))["run"].transform("size").max()
        cells = self.rows.loc[rows.index, others]
        labels = cells.groupby(rows["run"]).nunique().max().between(2, attempts)
        labels &= cells.groupby([rows[name] for name in rows]).nunique().max() > 1
        apart = [name for name in others if labels[name]]
        if apart or 2 * len(doubled) > len(share):
            example = shlex.quote(",".join([*self.log.run, *apart[:3]]))
            raise self.sheet.error(
                f"rows with the same {listing([*self.log.run, self.log.epoch])} hold different "
                f"values of {quote(self.main)}. "
                + (
                    f"They differ in {listing(apart)}. If those are other runs, set run={example}"
                    if apart
                    else "Name the columns that tell runs apart with run=, or a finer count "
                    "with epoch="
                )
            )

    def _stated_endings(self) -> "pd.Series[str]":
        endings = pd.Series("unknown", self.run.unique(), dtype=object)
        for column in state_columns(self.sheet):
            said = self._last(self.sheet.header[column]).dropna().astype(str).map(ending)
            endings.update(said[(said != "unknown") & ~endings[said.index].isin(_CUT_SHORT)])
        return endings

    def _divergence(self) -> pd.DataFrame:
        """By metric that can show it, the epoch from which each run has no finite value."""
        epochs = self.epoch.groupby(self.run)
        # Where training goes on in a run's last row, its validation may be yet to come.
        training = self.rows[[name for name in self.metrics if split_of(name) == TRAINING]]
        trained = (
            self.epoch.where(training.lt(math.inf).any(axis="columns")).groupby(self.run).max()
        )
        is_settled = (epochs.size() == epochs.nunique()) & (trained != epochs.max())
        is_silent = self.rows[self.metrics].isna().all(axis="columns").groupby(self.run).all()
        died = {}
        for name in [self.main, *(each for each in self.metrics if measure(each) == "loss")]:
            values = self.rows[name]
            finite = self.epoch.where(np.isfinite(values)).groupby(self.run).max()
            recovers = values.lt(math.inf)[::-1].groupby(self.run).cummax()[::-1]
            broken = np.isinf(values) & ~recovers
            # pandas writes NaN as a blank, so a value that is overdue in a run's rows was NaN.
            due = self._logged(name).groupby(self.run).max() + self._gaps(name, "max")
            due = due.reindex(trained.index)
            is_overdue = (epochs.max() > due) | (is_settled & (epochs.max() == due))
            blank = due.where(is_overdue & (due <= finite.max()))
            blank = blank.fillna(epochs.min().where(is_silent & (epochs.nunique() > 1)))
            blank = blank.where(self.endings != "unfinished")
            died[name] = self.epoch.where(broken).groupby(self.run).min().fillna(blank)
        return pd.DataFrame(died)

    def _settle_endings(self, broken: pd.DataFrame) -> "tuple[float, pd.Series[float]]":
        """Decide how each run ended. Returns the last epoch, and that at which each diverged."""
        stated, logged = self.endings, self._logged(self.main).groupby(self.run)
        last, gaps = logged.max().reindex(stated.index), self._gaps(self.main, "median")
        longest = last[~stated.isin(_CUT_SHORT)].max()
        full = self._planned(last.max()) or (last.max() if math.isnan(longest) else longest)
        has_result = last.notna()
        if self.truth:
            has_result = self._last(self.truth).notna()
        end = min(full, last.max()) if self.truth else full
        # A run that logs every few epochs may have no value at the very end. That is believed if
        # its rows get there, if others stop with it, or if the runs have no common end at all.
        furthest = last.groupby([logged.min(), gaps]).transform("max")
        is_near = (last + gaps > end) & (last == furthest)
        is_credible = (
            (self.epoch.groupby(self.run).max() >= end)
            | (last.groupby([gaps, last]).transform("size") > 1)
            | ((last >= end).sum() == 1)
        )
        reached = (last >= end) | (is_near & is_credible)
        finished = has_result & (reached | (stated == "finished")) & ~stated.isin(_CUT_SHORT)
        # A loss can overflow in a run that goes on learning. One that diverged falls to chance.
        lost = broken.min(axis="columns")
        goes_on = (finished | (last > lost)) & ~((last >= lost) & self._has_collapsed(lost))
        died = lost.mask(goes_on, broken[self.main])
        died = died.where(died <= full)
        diverged = died.notna() | (stated == "diverged")
        if self.truth:
            diverged |= finished & np.isinf(self._last(self.truth))
        after = pd.Series(np.nextafter(last.fillna(-math.inf), math.inf))
        died = died.fillna(after.where(diverged))
        self.endings = pd.Series(
            np.select([diverged, finished], ["diverged", "finished"], "unfinished"), stated.index
        )
        usual = last[~finished & ~diverged & (stated == "unknown")].value_counts()
        if len(usual) and usual.iloc[0] > finished.sum():
            self.sheet.note(
                f"{count(usual.iloc[0], 'run')} ended at {usual.index[0]:g}, short of {full:g}. "
                f"If that is a full training, set epochs={usual.index[0]:.15g}"
            )
        return float(full), died

    def _has_collapsed(self, since: "pd.Series[float]") -> "pd.Series[bool]":
        """Whether each run ends no better than its worst value before this epoch."""
        values = self._sign(self.main) * self.rows[self.main].replace(math.inf, math.nan)
        worst = values.where(self.epoch < self.run.map(since)).groupby(self.run).min()
        return values.groupby(self.run).last() <= worst.fillna(values.groupby(self.run).min())

    def _planned(self, last: float) -> float | None:
        """The length of a full training, if a key or a column of settings gives it."""
        planned = self.choices.epochs
        for name in self.log.numeric():
            is_length = bare_key(name) in _PLANNED and key(self.log.epoch) in EPOCHS
            if planned is None and is_length and self.rows[name].min() >= last:
                planned = float(self.rows[name].max())
        return planned - 1 if planned and self.from_zero and last < planned else planned

    def _logged(self, name: str) -> "pd.Series[float]":
        return self.epoch[self.rows[name].notna()]

    def _gaps(self, name: str, statistic: str) -> "pd.Series[float]":
        """The epochs between a run's values. One with a single value is taken to be as usual."""
        gaps = self._logged(name).groupby(self.run).diff().replace(0, math.nan)
        own = gaps.groupby(self.run).agg(statistic).reindex(self.endings.index)
        return own.fillna(own.dropna().median())

    def _last(self, name: str, is_cut: bool = False) -> "pd.Series[float]":
        """Each run's last value. If it `is_cut`, that is at the end of a full training."""
        values = self.rows[name].where(self.epoch <= self.full) if is_cut else self.rows[name]
        return values.groupby(self.run).last()

    def _sign(self, name: str, otherwise: int = 0) -> int:
        """1 if higher is better, -1 if lower is, and 0 for another metric that leaves a doubt."""
        if name == self.main and self.choices.lower_is_better is not None:
            return -1 if self.choices.lower_is_better else 1
        if kind := measure(name):
            return 1 if kind in ("accuracy", "higher") else -1
        values = self.rows[name].replace(math.inf, math.nan).groupby(self.run)
        moves = np.sign(values.last() - values.first()).replace(0, math.nan).mean()
        if abs(moves) >= 2 * AGREEMENT - 1:
            return 1 if moves > 0 else -1
        if name == self.main:
            raise self.sheet.error(
                f"neither the name of {quote(name)} nor the way that runs move says which "
                "direction is better. Set lower_is_better=true or false"
            )
        return otherwise

    def _table(self, name: str, sign: int, judged: "pd.Index[int]") -> pd.DataFrame:
        """Runs by epochs. Each has its latest value by then, which is all that its owner sees."""
        kept = self.rows[name].notna() & self.run.isin(judged) & (self.epoch <= self.full)
        most = int(np.clip(MAX_CELLS // (len(self.metrics) * len(judged) + 1), 20, MAX_EPOCHS))
        grid = spread(np.unique(self.epoch[kept]), most)
        values = (sign * self.rows[name][kept]).replace(math.inf, -math.inf)
        latest = values.groupby([self.run[kept], grid[grid.searchsorted(self.epoch[kept])]]).last()
        table: pd.DataFrame = (
            latest.unstack().reindex(index=judged, columns=grid).ffill(axis="columns")
        )
        table = table.mask(self.died[judged].to_numpy()[:, None] <= grid, -math.inf)
        table = table.loc[:, 2 * table.notna().sum() >= table.notna().sum().max()]
        return pd.DataFrame(table.rename(columns=int) if (grid % 1 == 0).all() else table)

    def _check_one_scale(self, table: pd.DataFrame) -> None:
        if measure(self.main) != "accuracy" or table.empty:
            return
        best, gain = table.max(axis="columns"), table.iloc[:, -1] - table.iloc[:, 0]
        fractions, percents = best.between(0.2, 1) & (gain > 0.02), best > 20
        if fractions.any() and percents.any():
            raise self.sheet.error(
                f"{quote(self.main)} seems to be a fraction in {count(fractions.sum(), 'run')} "
                f"and a percentage in {percents.sum():,}. Write them all one way"
            )

    def _size(self) -> str | None:
        if self.choices.size:
            return self.log.named(self.choices.size, "size")
        sizes = (name for name in self.log.numeric() if is_size(name, "params"))
        return min((n for n in sizes if not n.startswith(PARAMETER)), key=len, default=None)

    def _families(self) -> "pd.Series[float]":
        """Seeds of one network are relatives, as are the members of a lineage."""
        names: Sequence[str] = [n for n in self.log.run if bare_key(n) not in REPEATS]
        if lineage := self.log.find("lineage"):
            names = [lineage]
        elif encoding := self.log.find("architecture", "arch", "genotype"):
            names = [encoding] if self.rows[encoding].nunique() >= MIN_RUNS else names
        family = self.rows.groupby(list(names or self.log.run), dropna=False).ngroup()
        return family.groupby(self.run).first().astype(float)


def _preference(name: str) -> tuple[float, bool, int]:
    """Validation before training, and an accuracy before a loss."""
    is_secondary = bool(re.search(_SECONDARY, "".join(words(name))))
    return split_of(name), is_secondary, _KINDS.index(measure(name))

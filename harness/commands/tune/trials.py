"""Optuna's trials, each one a small study through the runner."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from harness.analyse.evidence import cost_hardware, on_one_hardware
from harness.analyse.statistics import pareto_front, spearman_with_failures_last
from harness.commands.settings import TuneSettings
from harness.contracts import InputError, Proxy, Range
from harness.experiment.lifecycle import Experiment
from harness.experiment.truth import Truth
from harness.settings.values import format_keys, format_value, revise
from harness.support.console import log
from harness.support.text import duration

JOURNAL, FORMAT = "optuna.journal", 1
PILOT = 4
"""Architectures that are timed first, so that a trial far over the cost limit stops early."""
PILOT_MARGIN = 2
RANDOM_TRIALS = 8
GP_TRIALS = 200
OVER_LIMIT = "over the cost limit"
FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)

Ranges = dict[str, Range | Sequence[Any]]


def free_ranges(name: str, proxy: Proxy, fixed: Sequence[str]) -> Ranges:
    """The proxy's tunable settings, less those that the user has fixed."""
    if not proxy.tunable:
        raise InputError(f"{name} declares nothing to tune: its class needs `tunable` ranges")
    ranges = {key: values for key, values in proxy.tunable.items() if key not in fixed}
    if not ranges:
        raise InputError(f"every tunable setting of {name} is fixed: {', '.join(proxy.tunable)}")
    if unknown := sorted(ranges.keys() - type(proxy).model_fields.keys()):
        raise InputError(f"{name} declares a range for {unknown[0]}, which is not its setting")
    return ranges


@dataclass(frozen=True)
class Measured:
    """What one trial's settings give. The journal holds these as the trial's attributes."""

    spearman: float | None = None
    seconds: float | None = None
    cause: str = ""
    hardware: str = ""

    def matches(self, trial: FrozenTrial) -> bool:
        """Whether the journal says the same."""
        now, then = asdict(self), asdict(Measured()) | trial.user_attrs
        figures = np.array([[each["spearman"], each["seconds"]] for each in (now, then)], float)
        is_close = np.allclose(figures[0], figures[1], atol=0, equal_nan=True)
        return is_close and now["cause"] == then["cause"]


class Trials:
    """An Optuna study in the folder's journal, whose values always follow from the store.

    Read its properties only after `run`.
    """

    def __init__(
        self, experiment: Experiment[TuneSettings], truth: Truth, architectures: list[str]
    ) -> None:
        self.experiment, self.truth, self.architectures = experiment, truth, architectures
        config, self.limit = experiment.config, experiment.settings.max_seconds
        self.name = config.only_proxy()
        self.default = config.proxies[self.name]
        self.ranges = free_ranges(self.name, self.default, list(config.asked.get(self.name, {})))
        self.defaults = {key: _as_choice(getattr(self.default, key)) for key in self.ranges}
        self.distributions = {key: _distribution(values) for key, values in self.ranges.items()}
        path = experiment.folder.path / JOURNAL
        try:
            self.journal = _open_journal(path)
            names = optuna.get_all_study_names(self.journal)
            self.study = self._open(names[-1]) if names else self._new_study()
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}). Choose another out=.") from None

    def run(self, total: int) -> None:
        """Add trials until `total` have finished."""
        for killed in self.study.get_trials(states=[TrialState.RUNNING]):
            self.study.tell(killed.number, state=TrialState.FAIL)
        self._refresh()
        openings = self._openings()
        for done in range(len(self._finished()), total):
            if done < len(openings) and not self.study.get_trials(states=[TrialState.WAITING]):
                self.study.enqueue_trial(openings[done])
            self.study.sampler = self._sampler()
            trial = self.study.ask(self.distributions)
            self._tell(trial, found := self._measure(trial.params))
            line = found.cause
            if not line:
                line = f"Spearman {found.spearman:+.2f}, {duration(found.seconds or 0)} each"
            log(f"Trial {done + 1}/{total}: {line} ({format_briefly(trial.params)})")

    @cached_property
    def tried(self) -> list[dict[str, Any]]:
        """The settings in each of the `rows`, with the types that a table's columns would lose."""
        return [{key: trial.params[key] for key in self.ranges} for trial in self._finished()]

    @cached_property
    def rows(self) -> pd.DataFrame:
        """`trials.csv`. Its correlations are on the tuning architectures, and so flatter."""
        rows = pd.DataFrame(
            [
                {"trial": number, **asdict(Measured())}
                | trial.user_attrs
                | {_column(key): value for key, value in trial.params.items()}
                for number, trial in enumerate(self._finished(), 1)
            ]
        ).astype({"spearman": float, "seconds": float})
        allowed = rows.spearman.where(rows.seconds <= (self.limit or math.inf))
        rows["seconds"] = on_one_hardware(rows.assign(proxy=self.name)).seconds
        front = rows.index.isin(pareto_front(rows.seconds, allowed))
        cheapest_first = allowed[rows.seconds.sort_values(kind="stable").index].dropna()
        best = cheapest_first.idxmax() if len(cheapest_first) else None
        return rows.assign(front=front, best=rows.index == best)

    @cached_property
    def best(self) -> Proxy:
        """The proxy with the highest fidelity among the trials within the limit."""
        rows = self.rows
        if not rows.best.any():
            causes = rows.cause[rows.cause != ""]
            cause = causes.iloc[0] if len(causes) else OVER_LIMIT
            raise InputError(
                f"none of the {len(rows)} trials is usable (the first: {cause}). "
                "Raise trials= or max_seconds=."
            )
        return revise(self.default, **self.tried[int(rows.best.argmax())])

    @cached_property
    def importance(self) -> pd.DataFrame:
        """Each setting's share in fidelity, by fANOVA. Empty if too few trials differ."""
        trials, shares = self._measured(), {}
        if len(trials) >= RANDOM_TRIALS and len({each.values[0] for each in trials}) > 1:
            measured = optuna.create_study(directions=self.study.directions)
            measured.add_trials(trials)
            evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
            shares = optuna.importance.get_param_importances(
                measured, evaluator=evaluator, target=lambda trial: trial.values[0]
            )
        return pd.DataFrame(shares.items(), columns=["setting", "importance"])

    def _sampler(self) -> optuna.samplers.BaseSampler:
        """A Gaussian process makes the most of few trials.

        It is slow with many, and it ignores a pruned trial, which it would propose again.
        """
        finished = self._finished()
        # Optuna doesn't store a sampler's state, so each trial has its own seed.
        seed = (self.experiment.settings.seed * 100_003 + len(finished)) % 2**32
        if 0 < len(finished) < GP_TRIALS and finished[-1].state == TrialState.COMPLETE:
            return optuna.samplers.GPSampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)

    def _open(self, name: str) -> optuna.Study:
        directions: Any = ["maximize"] if self.limit else ["maximize", "minimize"]
        return optuna.create_study(
            storage=self.journal, study_name=name, directions=directions, load_if_exists=True
        )

    def _new_study(self) -> optuna.Study:
        study = self._open(f"{self.name}-{len(optuna.get_all_study_names(self.journal)) + 1}")
        study.set_user_attr("format", FORMAT)
        return study

    def _refresh(self) -> None:
        """Measure the earlier trials again, which is free while the store has their results.

        After an edit, a removal or a crash, they start a new study with the values of today.
        """
        earlier = self._finished()
        valid = [trial for trial in earlier if trial.distributions == self.distributions]
        measured = [self._measure(trial.params) for trial in valid]
        is_same = len(self.study.directions) == (1 if self.limit else 2) and valid == earlier
        if is_same and all(map(Measured.matches, measured, earlier)):
            return
        log("The earlier trials' results have changed, so the tuning goes on from the new ones.")
        self.study = self._new_study()
        for trial in valid:
            self.study.enqueue_trial(trial.params)
        for found in measured:
            self._tell(self.study.ask(self.distributions), found)

    def _measure(self, params: dict[str, Any]) -> Measured:
        try:
            proxy = revise(self.default, **params)
        except InputError as error:
            return Measured(cause=str(error))
        seeds = self.experiment.settings.seeds
        scorer = self.experiment.scorer({self.name: (self.name, proxy)}, seeds)
        if self.limit:
            seconds, hardware = _cost(scorer.score(self.architectures[:PILOT]))
            if seconds > PILOT_MARGIN * self.limit:
                return Measured(None, seconds, OVER_LIMIT, hardware)
        rows = scorer.score(self.architectures)
        if crashed := rows.crashed.sum():  # the survivors' cost and fidelity would flatter it
            return Measured(cause=f"{crashed} of its evaluations crashed")
        truth = rows.architecture.map(self.truth.of(self.architectures))
        rows = rows.assign(truth=truth).dropna(subset="truth")
        each = [spearman_with_failures_last(r.score, r.truth) for _, r in rows.groupby("seed")]
        if math.isnan(spearman := fmean(each or [math.nan])):
            return Measured(cause=next(filter(None, rows.cause), "the score is constant"))
        seconds, hardware = _cost(rows[rows.status == "ok"])
        return Measured(spearman, seconds, hardware=hardware)

    def _tell(self, trial: optuna.Trial, found: Measured) -> None:
        for key, value in asdict(found).items():
            if value not in (None, ""):
                trial.set_user_attr(key, value)
        if found.seconds is None:
            self.study.tell(trial, state=TrialState.PRUNED)
            return
        # The sampler learns the cost of complete trials only, so a slow one borrows a value.
        borrowed = max((each.values[0] for each in self._measured()), default=0.0)
        value = borrowed if found.spearman is None else found.spearman
        if self.limit:
            trial.set_constraint("cost", math.log(found.seconds / self.limit))
        self.study.tell(trial, [value] if self.limit else [value, found.seconds])

    def _finished(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=FINISHED)

    def _measured(self) -> list[FrozenTrial]:
        return [trial for trial in self._finished() if "spearman" in trial.user_attrs]

    def _openings(self) -> list[dict[str, Any]]:
        """The default, and then each other choice alone.

        In random trials, a good choice that meets bad company is never tried again.
        """
        if not all(_within(self.defaults[key], values) for key, values in self.ranges.items()):
            return []
        return [self.defaults] + [
            self.defaults | {key: choice}
            for key, distribution in self.distributions.items()
            for choice in getattr(distribution, "choices", ())
            if choice != self.defaults[key]
        ]


def brief(value: Any) -> str:
    """A setting's value, to three digits."""
    return f"{value:.3g}" if isinstance(value, float) else format_value(value)


def format_briefly(settings: Mapping[str, Any]) -> str:
    """A trial's settings as they are typed, to three digits."""
    return format_keys({key: brief(value) for key, value in settings.items()})


def _column(setting: str) -> str:
    """A setting's column, which must not hide one of the trial's own."""
    own = ("trial", "spearman", "seconds", "cause", "hardware", "software", "front", "best")
    return f"setting_{setting}" if setting in own else setting


def _cost(rows: pd.DataFrame) -> tuple[float, str]:
    """The mean seconds, on one kind of hardware."""
    return on_one_hardware(rows).seconds.mean(), cost_hardware(rows)


def _open_journal(path: Path) -> JournalStorage:
    """Open the file, clearing what a kill or a full disk has left. The folder must be claimed."""
    Path(f"{path}.lock").unlink(missing_ok=True)
    if path.exists():
        with path.open("r+b") as file:
            # Optuna would add its next record to an unfinished line, and then never read past it.
            text = file.read()
            if text.startswith(b"{") and not text.endswith(b"\n"):
                file.truncate(text.rfind(b"\n") + 1)
    # The default lock is a symbolic link, which Windows may not allow.
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))


def _distribution(values: Range | Sequence[Any]) -> optuna.distributions.BaseDistribution:
    kinds = optuna.distributions
    try:
        if not isinstance(values, Range):
            return kinds.CategoricalDistribution([_as_choice(each) for each in values])
        if isinstance(values.low, int) and isinstance(values.high, int):
            return kinds.IntDistribution(values.low, values.high, log=values.log)
        return kinds.FloatDistribution(values.low, values.high, log=values.log)
    except ValueError as error:
        raise InputError(f"the tunable range {values} is not valid: {error}") from None


def _as_choice(value: Any) -> Any:
    """The journal holds plain values, so a list is written as it would be typed."""
    return format_value(value) if isinstance(value, list | tuple) else value


def _within(value: Any, values: Range | Sequence[Any]) -> bool:
    if isinstance(values, Range):
        return value is not None and bool(values.low <= value <= values.high)
    return value in map(_as_choice, values)

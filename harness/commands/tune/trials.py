"""Optuna's trials, each one a small study through the runner."""

import hashlib
import json
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
import pandas as pd
from optuna.trial import FrozenTrial, TrialState

from harness.analyse.statistics import pareto_front, spearman_with_failures_last
from harness.commands.tune.journal import FILE_NAME, open_journal
from harness.contracts import InputError, Proxy, Range
from harness.evaluate.devices import distinct
from harness.evaluate.withdrawn import is_exposed, may_be_wrong
from harness.experiment.held_out import HeldOutStudy
from harness.settings.values import format_keys, format_value, revise
from harness.support.console import log
from harness.support.text import duration

FORMAT = 1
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


class Trials:
    """A stored Optuna study. Another definition gets another study in the same file."""

    def __init__(
        self,
        holdout: HeldOutStudy,
        name: str,
        architectures: list[str],
        limit: float | None,
        out: Path,
    ) -> None:
        self.holdout, self.name = holdout, name
        self.architectures, self.limit = architectures, limit
        self.default = holdout.study.proxies[name]
        self.ranges = free_ranges(name, self.default, list(holdout.study.asked.get(name, {})))
        self.distributions = {key: _distribution(values) for key, values in self.ranges.items()}
        try:
            open_study = partial(
                optuna.create_study,
                storage=open_journal(out / FILE_NAME),
                directions=["maximize"] if limit else ["maximize", "minimize"],
                load_if_exists=True,
            )
            self.study = open_study(study_name=f"{name}-{self._digest()}")
            if any(map(self._may_be_wrong, self._measured())):
                log("Starting again, since earlier trials on a GPU may have had wrong gradients.")
                self.study = open_study(study_name=f"{self.study.study_name}-corrected")
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{out / FILE_NAME} is damaged ({error}). Choose another out=."
            ) from None
        self.study.set_user_attr("format", FORMAT)

    def run(self, total: int) -> None:
        """Add trials until `total` have finished."""
        for killed in self.study.get_trials(states=[TrialState.RUNNING]):
            self.study.tell(killed.number, state=TrialState.FAIL)
        openings = self._openings()
        for done in range(len(self._finished()), total):
            if done < len(openings) and not self.study.get_trials(states=[TrialState.WAITING]):
                self.study.enqueue_trial(openings[done])
            self.study.sampler = self._sampler()
            trial = self.study.ask(self.distributions)
            outcome = self._try(trial)
            shown = {k: f"{v:.3g}" if isinstance(v, float) else v for k, v in trial.params.items()}
            log(f"Trial {done + 1}/{total}: {outcome} ({format_keys(shown)})")

    def frame(self) -> pd.DataFrame:
        """`trials.csv`. Its correlations are on the tuning architectures, and so flatter."""
        rows = pd.DataFrame(
            [
                {"trial": number, "spearman": math.nan, "seconds": math.nan, "cause": ""}
                | {"hardware": ""}
                | trial.user_attrs
                | {setting_column(key): value for key, value in trial.params.items()}
                for number, trial in enumerate(self._finished(), 1)
            ]
        ).astype({"spearman": float, "seconds": float})
        allowed = rows.spearman.where(rows.seconds <= (self.limit or math.inf))
        front = rows.index.isin(pareto_front(rows.seconds, allowed))
        best = allowed[front].idxmax() if front.any() else None
        return rows.assign(front=front, best=rows.index == best)

    def best(self) -> Proxy:
        """The proxy with the highest fidelity among the trials within the limit."""
        rows = self.frame()
        if not rows.best.any():
            causes = rows.cause[rows.cause != ""]
            cause = causes.iloc[0] if len(causes) else OVER_LIMIT
            raise InputError(
                f"none of the {len(rows)} trials is usable (the first: {cause}). "
                "Raise trials= or max_seconds=."
            )
        return self._proxy(self._finished()[int(rows.best.argmax())].params)

    def result_keys(self) -> set[str]:
        """The stored results behind the measured trials, including those of earlier commands."""
        proxies = (self._proxy(trial.params) for trial in self._measured())
        each = (self.holdout.keys_of(self.name, proxy, self.architectures) for proxy in proxies)
        return set().union(*each)

    def hardware(self) -> list[str]:
        """Where the trials were timed."""
        return [name for names in self.frame().hardware for name in names.split("; ")]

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
        seed = (self.holdout.study.settings.seed * 100_003 + len(finished)) % 2**32
        if 0 < len(finished) < GP_TRIALS and finished[-1].state == TrialState.COMPLETE:
            return optuna.samplers.GPSampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)

    def _try(self, trial: optuna.Trial) -> str:
        """Measure a trial, tell Optuna, and return a line about it."""
        try:
            proxy = self._proxy(trial.params)
        except InputError as error:
            return self._prune(trial, str(error))
        if self.limit:
            pilot, _ = self.holdout.measure(self.name, proxy, self.architectures[:PILOT])
            if (seconds := pilot.seconds.mean()) > PILOT_MARGIN * self.limit:
                return self._rule_out(trial, seconds, self.limit)
        rows, crashed = self.holdout.measure(self.name, proxy, self.architectures)
        if crashed:
            # The survivors' cost and fidelity would flatter it.
            return self._prune(trial, f"{crashed} of its evaluations crashed")
        rows = rows.dropna(subset="truth")
        seconds = rows.seconds[rows.status == "ok"].mean()
        each = [spearman_with_failures_last(r.score, r.truth) for _, r in rows.groupby("seed")]
        if math.isnan(spearman := fmean(each or [math.nan])):
            return self._prune(trial, next(filter(None, rows.cause), "the score is constant"))
        hardware = "; ".join(distinct(rows.hardware))
        for key, value in {"spearman": spearman, "seconds": seconds, "hardware": hardware}.items():
            trial.set_user_attr(key, value)
        trial.set_user_attr("software", "; ".join(sorted(set(rows.software) - {""})))
        if self.limit:
            trial.set_constraint("cost", math.log(seconds / self.limit))
        self.study.tell(trial, [spearman] if self.limit else [spearman, seconds])
        return f"Spearman {spearman:+.2f}, {duration(seconds)} each"

    def _rule_out(self, trial: optuna.Trial, seconds: float, limit: float) -> str:
        """The sampler learns the cost of complete trials only, so this one borrows a value."""
        trial.set_user_attr("seconds", seconds)
        trial.set_user_attr("cause", OVER_LIMIT)
        trial.set_constraint("cost", math.log(seconds / limit))
        self.study.tell(trial, max((each.values[0] for each in self._measured()), default=0.0))
        return OVER_LIMIT

    def _prune(self, trial: optuna.Trial, cause: str) -> str:
        trial.set_user_attr("cause", cause)
        self.study.tell(trial, state=TrialState.PRUNED)
        return cause

    def _may_be_wrong(self, trial: FrozenTrial) -> bool:
        """Trials from before the pooling correction record no software."""
        plan, facts = self.holdout.plan, trial.user_attrs
        proxies = (plan.proxies[self.name], plan.reference)
        space, places = self.holdout.sample.identity.name, facts.get("hardware", "").split("; ")
        return (
            "software" not in facts
            and any(each and is_exposed(space, each.identity.name) for each in proxies)
            and any(may_be_wrong(place, software="") for place in places)
        )

    def _proxy(self, params: dict[str, Any]) -> Proxy:
        return revise(self.default, **params)

    def _finished(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=FINISHED)

    def _measured(self) -> list[FrozenTrial]:
        return [trial for trial in self._finished() if "spearman" in trial.user_attrs]

    def _openings(self) -> list[dict[str, Any]]:
        """The default, and then each other choice alone.

        In random trials, a good choice that meets bad company is never tried again.
        """
        defaults = {key: getattr(self.default, key) for key in self.ranges}
        if not all(_within(defaults[key], self.ranges[key]) for key in defaults):
            return []
        return [defaults] + [
            defaults | {key: choice}
            for key, distribution in self.distributions.items()
            for choice in getattr(distribution, "choices", ())
            if choice != defaults[key]
        ]

    def _digest(self) -> str:
        plan, sample = self.holdout.plan, self.holdout.sample
        proxy = plan.proxies[self.name].identity
        truth = plan.reference.identity.text if plan.reference else ""
        known = sample.table.accuracy if sample.table else {}
        definition: list[object] = [
            [sample.identity.text, sample.identity.source, proxy.text, proxy.source],
            [plan.data.fingerprint, plan.seeds, truth, plan.reference_seeds, self.limit],
            [(text, known.get(text)) for text in self.architectures],
            repr(self.ranges),
        ]
        if revision := proxy.on(sample.identity).revision:
            definition.append(revision)
        return hashlib.sha256(json.dumps(definition).encode()).hexdigest()[:8]


def setting_column(setting: str) -> str:
    """A setting's column, which must not hide one of the trial's own."""
    own = ("trial", "spearman", "seconds", "cause", "hardware", "software", "front", "best")
    return f"setting_{setting}" if setting in own else setting


def _distribution(values: Range | Sequence[Any]) -> optuna.distributions.BaseDistribution:
    kinds = optuna.distributions
    try:
        if not isinstance(values, Range):
            # The journal holds plain values, so a list is written as it would be typed.
            choices = [
                format_value(each) if isinstance(each, list | tuple) else each for each in values
            ]
            return kinds.CategoricalDistribution(choices)
        if isinstance(values.low, int) and isinstance(values.high, int):
            return kinds.IntDistribution(values.low, values.high, log=values.log)
        return kinds.FloatDistribution(values.low, values.high, log=values.log)
    except ValueError as error:
        raise InputError(f"the tunable range {values} is not valid: {error}") from None


def _within(value: Any, values: Range | Sequence[Any]) -> bool:
    if isinstance(values, Range):
        return value is not None and bool(values.low <= value <= values.high)
    return value in values and not isinstance(value, list | tuple)

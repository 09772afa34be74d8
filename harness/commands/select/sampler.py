"""`harness.Sampler`: the method of `select`, inside an Optuna study."""

import math
import secrets
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import torch
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from harness.adapters.parameters import Choice, Number, Parameter, format_values, parse_values
from harness.adapters.trial_space import TrialSpace
from harness.commands.select import strategy
from harness.commands.select.candidates import AMOUNTS, Candidates
from harness.commands.select.features import Features, proxies_of
from harness.commands.settings import SelectSettings
from harness.contracts import InputError
from harness.data.catalogue import with_named_data
from harness.data.recent import recent
from harness.evaluate.scores import Row
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import place
from harness.plan.functions import own_functions
from harness.settings.models import DATA_KEYS
from harness.settings.resolving import resolve
from harness.support.generators import borrowed_generators
from harness.support.text import unknown

KEYS = ("data", *DATA_KEYS, "proxies", "pool", *(amount.key for amount in AMOUNTS))
POOL, MUTATIONS = 120, 12
"""Fewer than `select` has, since a trial waits while each candidate is built and traced."""
CLAIM = "harness:pick"
"""A trial's system attribute, which shows other processes its architecture before it has one."""
REVISITED = 3
"""Once every architecture has had a trial, so many of the best take turns."""

_choosing = threading.Lock()


class Sampler(BaseSampler):
    """Chooses each trial's network as `select` does, and leaves other parameters to TPE.

    Args:
        network: The function, or the module's class, that makes a network from a trial. The
            objective calls it too.
        seed: Fixes the candidates and TPE's draws (none: other ones each time).
        keys: Any of data, image_size, mirror, loss, metric, proxies, pool, max_params, max_macs
            and max_latency, as for `select`. The networks have to run on the data's inputs.
    """

    def __init__(
        self, network: Callable[..., Any], /, *, seed: int | None = None, **keys: Any
    ) -> None:
        for key in keys:
            if key not in KEYS and "." not in key:
                raise unknown("key", key, KEYS)
        self.seed = secrets.randbits(32) if seed is None else seed
        self.keys = {"pool": POOL, **with_named_data(keys), "spaces": network, "seed": self.seed}
        self.pool.check()

    def __getstate__(self) -> dict[str, Any]:
        return {"seed": self.seed, "keys": self.keys}  # the rest follows from these

    @cached_property
    def pool(self) -> Candidates:
        """The candidates, which are measured on this process's CPU."""
        config = resolve(SelectSettings, None, self.keys)
        keys, space = config.settings, config.spaces[config.only_space()]
        if not isinstance(space, TrialSpace):
            raise InputError("Sampler takes a function that makes a network from a trial")
        functions, cpu = own_functions(keys.loss, keys.metric), torch.device("cpu")
        data = recent(keys.data, keys.image_size, cpu, keys.mirror, functions).data
        proxies, blueprint = proxies_of(config), data.blueprint(space.layers, space.channels)

        def build(text: str, **_: Any) -> torch.nn.Module:
            return place(space.build(space.parse(text), blueprint), data)

        def rows(architectures: Sequence[str], label: str) -> Iterator[Row]:
            for text in architectures:
                with borrowed_generators(0), torch.inference_mode(False), torch.enable_grad():
                    outcome = measure(proxies[label][1], partial(build, text), data, 0, False)
                yield dict(outcome.measurements[-1])

        return Candidates(keys, space, Features(config, space, rows), tries=MUTATIONS)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, Any]:
        """None, since only running the function shows which parameters a network has."""
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: Any
    ) -> dict[str, Any]:
        """Nothing, as each parameter is asked for alone."""
        return {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """The picked architecture's value, or else TPE's."""
        with _choosing:
            claim = study._storage.get_trial_system_attrs(trial._trial_id).get(CLAIM)
            values = parse_values(claim or self._claim(study, trial))
        if param_name not in values:
            # Processes that share a seed must not share their draws.
            seed = zlib.crc32(f"{self.seed} {trial.number} {param_name}".encode())
            tpe = TPESampler(seed=seed, multivariate=False)
            return tpe.sample_independent(study, trial, param_name, param_distribution)
        parameter = _parameter(param_distribution)
        try:
            return parameter.value(parameter.canonical(values[param_name]))
        except ValueError as error:
            raise InputError(
                f"the objective and the sampler's function ask for {param_name} in different "
                f"ways: {values[param_name]} {error}. Let the objective call that function."
            ) from None

    def _claim(self, study: Study, trial: FrozenTrial) -> str:
        """Pick an architecture. If another process has just taken it too, each picks again."""
        if len(study.directions) > 1:
            raise InputError(
                "Sampler takes a study with one objective. Give a size or a latency as a limit, "
                "such as max_params=."
            )
        turn = 0
        while True:
            results, tried = self._history(study, trial)
            if not (batch := list(strategy.next_batch(self.pool, results, tried, turn + 1))):
                best = strategy.leaders(self.pool, results)[:REVISITED] or self.pool.start
                batch = [best[trial.number % len(best)]]
            study._storage.set_trial_system_attr(trial._trial_id, CLAIM, pick := batch[-1])
            rivals = [t.number for t in _others(study, trial) if t.system_attrs.get(CLAIM) == pick]
            if pick in tried or not rivals:
                return pick
            turn = sum(number < trial.number for number in rivals)

    def _history(self, study: Study, trial: FrozenTrial) -> tuple[dict[str, float], list[str]]:
        """Each architecture's best value, and all that have been tried or are running.

        A pruned trial's last value is no result. As in TPE, it counts among the worse ones.
        """
        sign = 1 if study.directions[0] is StudyDirection.MAXIMIZE else -1
        results: dict[str, float] = {}
        tried = []
        for other in _others(study, trial):
            if (text := self._architecture(other)) is None:
                continue
            tried.append(text)
            if other.state.is_finished():
                value = other.value if other.state is TrialState.COMPLETE else None
                results.setdefault(text, math.nan)
                if value is not None and math.isfinite(value) and not results[text] > sign * value:
                    results[text] = sign * value
        return results, list(dict.fromkeys(tried))

    def _architecture(self, trial: FrozenTrial) -> str | None:
        """From its parameters, whoever chose them. A running trial may not have them all yet."""
        space, values = self.pool.space, {}
        assert isinstance(space, TrialSpace)
        for name, value in trial.params.items():
            distribution = trial.distributions[name]
            if isinstance(distribution, CategoricalDistribution):
                value = Choice(distribution.choices).labels[
                    int(distribution.to_internal_repr(value))
                ]
            values[name] = str(value)
        claim = None if trial.state.is_finished() else trial.system_attrs.get(CLAIM)
        for text in filter(None, [format_values(values), claim]):
            with suppress(InputError):  # it stopped halfway, or is from another space
                return space.format(space.split(text)[0])
        return None


def _others(study: Study, trial: FrozenTrial) -> list[FrozenTrial]:
    """From the storage, since Hyperband's study shows a sampler only one bracket."""
    trials = study._storage.get_all_trials(study._study_id, deepcopy=False)
    return [other for other in trials if other.number != trial.number]


def _parameter(distribution: Any) -> Parameter:
    if isinstance(distribution, CategoricalDistribution):
        return Choice(distribution.choices)
    return Number(distribution.low, distribution.high, distribution.step, distribution.log)

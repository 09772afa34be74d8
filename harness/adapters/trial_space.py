"""A space that is a function of an Optuna trial."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.random import Generator

from harness.adapters.functions import FromFunction, is_network, name_of
from harness.adapters.parameters import Parameter, format_values, parse_values
from harness.contracts import Blueprint, InputError, Space
from harness.support.generators import borrowed_generators

if TYPE_CHECKING:
    from torch import nn

    from harness.adapters.trial import Decide, Trial

Values = dict[str, str]
"""The canonical text of each parameter that the function asked for, in that order."""

SAMPLING_TRIES = 1000
BREEDING_TRIES = 20
MAX_STEPS = 100_000

Steps = dict[tuple[str, ...], tuple[str, Parameter] | bool]
"""By the values so far: the parameter that is asked for next, or whether a network came."""
_steps: WeakKeyDictionary[type, dict[str, Steps]] = WeakKeyDictionary()
"""By the space's class, which each command makes anew, and by its settings."""


class TrialSpace(FromFunction, Space[Values]):
    """Calls `function(trial)`. Only running it shows which parameters an architecture has."""

    arguments = ("trial",)
    resizable = False

    def sample(self, rng: Generator) -> Values:
        for _ in range(SAMPLING_TRIES):
            if values := self._completed({}, None, rng):
                return values
        raise InputError(f"{self._name} pruned {SAMPLING_TRIES:,} trials in a row")

    def mutate(self, genome: Values, rng: Generator) -> Values:
        for _ in range(BREEDING_TRIES):
            changed = list(genome)[rng.integers(len(genome))]
            if (child := self._completed(genome, changed, rng)) and child != genome:
                return child
        return genome

    def crossover(self, first: Values, second: Values, rng: Generator) -> Values:
        for _ in range(BREEDING_TRIES):
            taken = {name: text for name, text in second.items() if rng.random() < 0.5}
            if child := self._completed(second | first | taken, None, rng):
                return child
        return first

    def fixed_count(self) -> int | None:
        """A value that no trial has had is taken to lead to as many as the others do on average.

        That is exact unless the function prunes trials, or has a branch that no trial has taken.
        """
        below: dict[tuple[str, ...], list[float]] = {}
        count = math.inf
        for path, step in sorted(self._known_steps.items(), key=lambda item: -len(item[0])):
            count = step[1].count * fmean(below[path]) if isinstance(step, tuple) else step
            below.setdefault(path[:-1], []).append(count)
        return round(count) if count < MAX_STEPS else None

    def parse(self, text: str) -> Values:
        values, unused = self.split(text)
        if unused:
            raise InputError(f"{self._name} doesn't ask for {min(unused)} in this architecture")
        return values

    def split(self, text: str) -> tuple[Values, Values]:
        """A trial's parameters that the function asks for, and the others, such as `lr`."""
        given = parse_values(text)
        if (values := self._rehearse(lambda: partial(_required, given))) is None:
            raise InputError(f"{self._name} prunes this trial")
        return values, {name: text for name, text in given.items() if name not in values}

    def format(self, genome: Values) -> str:
        return format_values(genome)

    def build(self, genome: Values, blueprint: Blueprint) -> nn.Module:
        from harness.adapters.trial import Trial

        network: nn.Module = self.call(Trial(partial(_required, genome)))
        return network

    @property
    def _name(self) -> str:
        return ":".join(name_of(type(self).function))

    @property
    def _known_steps(self) -> Steps:
        return _steps.setdefault(type(self), {}).setdefault(repr(self), {})

    def _completed(self, kept: Values, changed: str | None, rng: Generator) -> Values | None:
        """An architecture with the kept values that still fit, and new ones for the rest."""
        own = np.random.default_rng(rng.integers(2**63))
        return self._rehearse(lambda: partial(_kept_or_drawn, kept, changed, deepcopy(own)))

    def _rehearse(self, decider: Callable[[], Decide]) -> Values | None:
        """The values that the function asks for, or None if it prunes the trial.

        A path that it has taken before needs no network, so a small space is soon exhausted.
        """
        steps, decide = self._known_steps, decider()
        values: Values = {}
        while isinstance(step := steps.get(tuple(values.values())), tuple):
            values[step[0]] = decide(*step)
        if step is not None:
            return values if step else None
        trial, is_built = self._run(decider)
        path = tuple(trial.texts.values())
        if len(steps) < MAX_STEPS:
            steps |= {path[:depth]: asked for depth, asked in enumerate(trial.asked.items())}
            steps[path] = is_built
        return trial.texts if is_built else None

    def _run(self, decider: Callable[[], Decide]) -> tuple[Trial, bool]:
        """The finished trial, and whether it gave a network."""
        import torch
        from optuna import TrialPruned

        from harness.adapters.trial import Trial

        # Weights take no memory or time on the meta device, but some functions need real ones.
        for device in ("meta", "cpu"):
            trial = Trial(decider())
            try:
                with borrowed_generators(), torch.device(device):
                    network = self.call(trial)
            except TrialPruned:
                return trial, False
            except InputError:
                raise
            except Exception as error:
                failure = error
            else:
                self._check(network, trial.texts)
                return trial, True
        raise InputError(
            f"{self._name} failed at {format_values(trial.texts) or 'its start'} with "
            f"{type(failure).__name__}: {failure}. To rule out a combination, raise "
            "optuna.TrialPruned."
        ) from failure

    def _check(self, network: Any, values: Values) -> None:
        if not is_network(network):
            raise InputError(f"{self._name} returned a {type(network).__name__}, and not a network")
        if not values:
            raise InputError(f"{self._name} has to call one of the trial's suggest_ methods")


def _required(given: Values, name: str, parameter: Parameter) -> str:
    if name not in given:
        raise InputError(f"the architecture has no value for {name}")
    try:
        return parameter.canonical(given[name])
    except ValueError as error:
        raise InputError(f"{name}={given[name]} {error}") from None


def _kept_or_drawn(
    kept: Values, changed: str | None, rng: Generator, name: str, parameter: Parameter
) -> str:
    with suppress(KeyError, ValueError):  # it is new, or its range has moved
        text = parameter.canonical(kept[name])
        return parameter.near(text, rng) if name == changed else text
    return parameter.draw(rng)

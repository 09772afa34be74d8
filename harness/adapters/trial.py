"""An Optuna trial whose values come from the harness."""

from collections.abc import Callable, Sequence
from typing import Any

from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import FixedTrial

from harness.adapters.parameters import Choice, Number, Parameter

Decide = Callable[[str, Parameter], str]
"""Gives the canonical text of a named parameter's value."""


class Trial(FixedTrial):
    """As in Optuna, a name that is asked for again keeps its first value."""

    def __init__(self, decide: Decide) -> None:
        super().__init__({})
        self.decide = decide
        self.texts: dict[str, str] = {}
        """In the order in which they were asked for."""
        self.asked: dict[str, Parameter] = {}

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> Any:
        checked = FloatDistribution(low, high, log=log, step=step)
        return self._answer(name, Number(checked.low, checked.high, checked.step, log))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> Any:
        checked = IntDistribution(low, high, log=log, step=step)
        return self._answer(name, Number(checked.low, checked.high, checked.step, log))

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._answer(name, Choice(choices))

    def _answer(self, name: str, parameter: Parameter) -> Any:
        if name not in self.texts:
            self.texts[name] = self.decide(name, parameter)
            self.asked[name] = parameter
            self.params[name] = parameter.value(self.texts[name])
        return self.params[name]

"""The parameters of an Optuna trial: drawing and changing them, and their line of text."""

import ast
import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from numpy.random import Generator

from harness.contracts import InputError
from harness.support.text import shorten

DIGITS = 4
"""A drawn float is rounded to about this many, so that an architecture's text stays short."""
EXACT_DIGITS = 12
MUTATION_SPREAD = 0.2
"""The standard deviation of a number's change, as a share of its range."""


@dataclass(frozen=True)
class Number:
    """From `low` to `high`, on a grid if it has a step. An integer's bounds are integers."""

    low: float
    high: float
    step: float | None
    log: bool

    @property
    def count(self) -> float:
        """How many values it has."""
        if self.step:
            return round((self.high - self.low) / self.step) + 1
        return math.inf if self.low < self.high else 1

    def draw(self, rng: Generator) -> str:
        """A random value."""
        return self._rounded(rng.uniform(*self._ends()))

    def near(self, text: str, rng: Generator) -> str:
        """A value near this one. On a grid, it is at least a step away where the range allows."""
        value, (low, high) = float(text), self._ends()
        change = rng.normal(0, MUTATION_SPREAD * (high - low))
        moved = self._rounded(min(max(self._scaled(value) + change, low), high))
        if moved == text and self.step:
            return self._rounded(
                self._scaled(self._clipped(value + math.copysign(self.step, change)))
            )
        return moved

    def canonical(self, text: str) -> str:
        """The value's one spelling, or `ValueError`."""
        with suppress(ValueError):
            value = _number(text)
            if self.step and math.isfinite(value):
                if math.isclose(self._on_grid(value), value, abs_tol=1e-6 * self.step):
                    return repr(self._on_grid(value))
            elif self.low <= value <= self.high:
                return repr(value + 0.0)  # which has no negative zero
        grid = f" in steps of {self.step}" if self.step else ""
        raise ValueError(f"is not from {self.low} to {self.high}{grid}")

    def value(self, text: str) -> float:
        """What canonical text stands for."""
        return int(text) if isinstance(self.low, int) else float(text)

    def _ends(self) -> tuple[float, float]:
        margin = (self.step or 0) / 2  # so that a grid's ends are as likely as the rest
        return self._scaled(self.low - margin), self._scaled(self.high + margin)

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.log else value

    def _rounded(self, scaled: float) -> str:
        value = math.exp(scaled) if self.log else scaled
        if self.step:
            return repr(self._on_grid(value))
        if scale := min(value, self.high - self.low) if self.log else self.high - self.low:
            value = round(value, DIGITS - 1 - math.floor(math.log10(scale)))
        return repr(self._clipped(value) + 0.0)

    def _on_grid(self, value: float) -> float:
        assert self.step
        point = self.low + round((self._clipped(value) - self.low) / self.step) * self.step
        decimals = EXACT_DIGITS - math.ceil(math.log10(self.step))
        return point if isinstance(point, int) else self._clipped(round(point, decimals)) + 0.0

    def _clipped(self, value: float) -> float:
        return min(max(value, self.low), self.high)


class Choice:
    """One of several values. Those without a short spelling of their own are numbered."""

    def __init__(self, choices: Sequence[Any]) -> None:
        if not len(choices):
            raise ValueError("suggest_categorical needs at least one choice")
        labels = [spelling(choice) for choice in choices]
        if None in labels or len(set(labels)) < len(set(map(repr, choices))):
            labels = [f"choice{index}" for index in range(len(choices))]
        self.labels = list(map(str, labels))
        self.values = dict(zip(self.labels, choices, strict=True))
        self.count = len(self.values)

    def draw(self, rng: Generator) -> str:
        """A random value."""
        return self.labels[rng.integers(len(self.labels))]

    def near(self, text: str, rng: Generator) -> str:
        """Another value, if there is one."""
        others = [label for label in self.labels if label != text] or [text]
        return others[rng.integers(len(others))]

    def canonical(self, text: str) -> str:
        """The value's one spelling, or `ValueError`."""
        if text in self.values:
            return text
        for label, value in self.values.items():
            with suppress(ValueError):
                # A table of trials holds a choice as Python prints it, or as a spreadsheet does.
                if text in (str(value), isinstance(value, bool) and str(value).upper()):
                    return label
                if type(value) in (int, float) and _number(text) == value:
                    return label
        raise ValueError(f"is not one of {', '.join(self.values)}")

    def value(self, text: str) -> Any:
        """What canonical text stands for."""
        return self.values[text]


Parameter = Number | Choice


def _number(text: str) -> float:
    """A spreadsheet may have saved it with a decimal comma. 1,000 is refused, as it may be 1."""
    return float(text if text.endswith(",000") else text.replace(",", "."))


def spelling(value: Any) -> str | None:
    """Text for a plain value, a class or a function, or a sequence of those, in any process."""
    if value is None or isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, list | tuple):
        parts = [spelling(each) for each in value]
        return None if None in parts else f"({'/'.join(map(str, parts))})"
    if getattr(value, "ndim", None) == 0:  # one of NumPy's scalars
        return spelling(value.item())
    name = getattr(value, "__name__", "")
    return name if name.isidentifier() else None


BARE = r"""[^\s=,;#"'\\{}]+"""
WORD = rf'{BARE}|"(?:[^"\\]|\\.)*"'
PAIR = re.compile(rf"({WORD})\s*=\s*({WORD})[\s,;]*")


def format_values(values: Mapping[str, str]) -> str:
    """The pairs in their order."""
    return " ".join(f"{_quoted(name)}={_quoted(text)}" for name, text in values.items())


def parse_values(line: str) -> dict[str, str]:
    """The pairs that `format_values` gives, in any order, or a printed `trial.params`."""
    line = line.strip()
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if line.startswith("{") and isinstance(params := ast.literal_eval(line), dict):
            return {str(name): str(spelling(value)) for name, value in params.items()}
        pairs, position = [], 0
        while match := PAIR.match(line, position):
            pairs.append((_unquoted(match[1]), _unquoted(match[2])))
            position = match.end()
        if position == len(line) and len(dict(pairs)) == len(pairs) > 0:
            return dict(pairs)
    raise InputError(
        f"expected each parameter once, as name=value, but found {shorten(line, 60)!r}"
    )


def _quoted(text: str) -> str:
    if re.fullmatch(BARE, text) and text.isprintable():
        return text
    return json.dumps(text).replace("#", r"\u0023")  # which would start a comment in a list


def _unquoted(word: str) -> str:
    return str(json.loads(word)) if word.startswith('"') else word

"""What runs cost, and how a budget is shared between short runs and full ones."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from harness.commands.settings import MAX_TRAININGS

WIDEST = 10
"""The most architectures that are screened for each training of the budget. Where short runs are
very cheap, more would bring in small networks that only start fast."""


class Run(NamedTuple):
    """One training of an architecture."""

    architecture: str
    epochs: int | None = None
    """None for a full training."""


Plan = dict[int | None, int]
"""How many runs each length gets, from the shortest to the full training."""


@dataclass(frozen=True)
class Budget:
    """It is counted in epochs. A training of unknown length counts as one."""

    trainings: int
    full: int = 1
    screen: tuple[int, ...] = ()
    continues: bool = False
    """Whether a longer run goes on from a shorter one, and so pays only for the rest."""

    @property
    def total(self) -> int:
        """The epochs that may be spent."""
        return self.trainings * self.full

    @property
    def last_step(self) -> int:
        """What the full training of a screened architecture costs."""
        return self.full - max(self.screen, default=0) * self.continues

    def charges(self, runs: Iterable[Run]) -> list[int]:
        """What each costs, after those before it."""
        reached: dict[str, int] = {}
        charges = []
        for text, epochs in runs:
            before, length = reached.get(text, 0), self.full if epochs is None else epochs
            charges.append(length - before * self.continues)
            reached[text] = length
        return charges

    def plan(self, candidates: int) -> Plan:
        """Successive halving: each length gets about the same epochs, and so fewer runs.

        It has no short runs if they don't fit, or if every candidate can be trained in full.
        """
        plan: Plan = {None: self.trainings}
        if self.screen and candidates > self.trainings:
            widest = min(WIDEST * self.trainings, MAX_TRAININGS, candidates)
            for finalists in range(1, self.trainings):
                if (first := self._most_screened(finalists)) <= finalists:
                    break
                plan = self._narrowing(min(first, widest), finalists)
                if first <= widest and (finalists + 0.5) * len(plan) > self.trainings:
                    break
        return plan

    def _most_screened(self, finalists: int) -> int:
        def cost(first: int) -> int:
            counts, lengths = self._narrowing(first, finalists).values(), (*self.screen, self.full)
            steps = (end - start * self.continues for start, end in pairwise((0, *lengths)))
            return sum(count * step for count, step in zip(counts, steps, strict=True))

        return bisect_right(range(self.total + 1), self.total, key=cost) - 1

    def _narrowing(self, first: int, finalists: int) -> Plan:
        share = (finalists / max(first, 1)) ** (1 / len(self.screen))
        plan: Plan = {epochs: round(first * share**at) for at, epochs in enumerate(self.screen)}
        return plan | {None: finalists}

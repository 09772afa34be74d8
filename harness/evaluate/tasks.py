"""One evaluation, and what comes back from it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from harness.contracts import Proxy, Space
from harness.plan.code.snapshot import UserCode, with_parts

Group = tuple[str, str]
"""A space, and a proxy's label. The tasks of one group take about equally long."""


@dataclass(frozen=True)
class Request:
    """One proxy on some canonical architectures of one space. Each plug-in comes with its name."""

    space: tuple[str, Space[Any]]
    proxy: tuple[str, Proxy]
    architectures: Sequence[str]
    seeds: Sequence[int]
    label: str = ""
    """The name of its rows, if that is not the proxy's."""
    is_reference: bool = False
    """Whether it trains for the ground truth, and so is tested on the test images."""


@dataclass(frozen=True)
class Trace:
    """What one of the user's networks does under a fixed seed."""

    operations: str
    numbers: tuple[float, ...]
    """Summaries of its weights and outputs."""

    def matches(self, other: "Trace") -> bool:
        """Whether the two differ by no more than two kinds of processor would."""
        return self.operations == other.operations and all(
            math.isclose(a, b, rel_tol=1e-3, abs_tol=1e-6) or not math.isfinite(a + b)
            for a, b in zip(self.numbers, other.numbers, strict=False)
        )


@dataclass(frozen=True)
class Fingerprint:
    """What tells one of the user's networks from any other."""

    digest: str
    """Its part in a result's key."""
    network: str
    """The same for architectures that compute the same, whatever their layers are called."""
    trace: Trace | None = None
    """None if it could not be built in the user's process."""
    redraws: bool = False
    """Whether it comes with weights, which each evaluation replaces with fresh ones."""


@dataclass(frozen=True, slots=True)
class Task:
    """One proxy on one architecture with one seed."""

    key: str
    space_name: str
    space: Space[Any]
    architecture: str
    proxy_name: str
    proxy: Proxy
    seed: int
    label: str
    is_reference: bool
    code: UserCode
    """The user's code in both plug-ins."""
    proxy_code: str
    """The digest of the proxy's part of that."""
    fingerprint: Fingerprint | None
    weights_key: str
    """Its key or, if its proxy shares weights, the key that all such proxies have in common."""

    @property
    def bundle(self) -> Hashable:
        """The same for tasks that may share their work, and so run on one worker in turn."""
        if self.proxy_code:  # it may change the network
            return self.key
        return self.weights_key, self.proxy.scored_size(self.space.layers, self.space.channels)

    @property
    def group(self) -> Group:
        """Its space and its proxy's label."""
        return self.space_name, self.label

    @property
    def measures_hardware(self) -> bool:
        """Whether its score describes the machine, as a latency does."""
        return any(
            isinstance(each, Proxy) and each.measures_hardware for each in with_parts(self.proxy)
        )

    @property
    def random_seed(self) -> int:
        """What torch is seeded with. It comes from a key, so order plays no part."""
        return int(self.weights_key[:8], 16)


class Measurement(BaseModel):
    """One score with its cost, or the reason that there is none."""

    status: Literal["ok", "failed", "unsupported", "missing"]
    score: float | None = None
    cause: str = ""
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    images: int | None = None
    extras: dict[str, float] = {}
    warning: str = ""


class Outcome(BaseModel):
    """A task's measurements, one for each checkpoint, and where they were made."""

    measurements: list[Measurement]
    crashed: bool = False
    """The cause was an error, a time limit or a lack of memory, so a later run tries again."""
    spoils_worker: bool = Field(False, exclude=True)
    needs_this_process: bool = Field(False, exclude=True)
    """A worker could not reproduce the user's code or network."""
    hardware: str = ""
    software: str = ""
    host: str = ""
    """For a score that describes the machine, a hash of the machine's name."""
    inputs: dict[str, str] = {}
    """The hash of each file and environment variable that the user's proxy read."""
    other_outputs: int | None = None
    """The network's outputs, if a size proxy saw that they are not the data's classes."""
    only_for: str = ""
    """The process that gave it, if the user had patched torch there."""

    @property
    def score(self) -> float | None:
        """The last checkpoint's score, if there is one."""
        return self.measurements[-1].score


def crash(scores: int, cause: str) -> Outcome:
    """The outcome of a task that should have given this many scores, and gave no answer."""
    return Outcome(measurements=[Measurement(status="failed", cause=cause)] * scores, crashed=True)


def not_reproduced(scores: int, reason: object) -> Outcome:
    """The outcome of a task that a worker could not be given as the user has it."""
    outcome = crash(scores, f"a worker can't reproduce your code: {reason}")
    return outcome.model_copy(update={"needs_this_process": True})


def score_count(proxy: Proxy) -> int:
    """How many scores one evaluation gives."""
    return len(proxy.checkpoints()) or 1

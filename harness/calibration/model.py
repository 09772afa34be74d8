"""The combination: kernel ridge regression from the ranks of scores to the rank of the truth."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt, model_validator

from harness.analyse.resampling import Floats
from harness.calibration.kernel import PENALTY, Kernel, percentiles, quantiles

FILE_NAME = "combined.json"
SCORE = "score"
"""The feature that is a part's own score. Other features are its extras."""
FLOOR = 0.25
"""The share of the examples that count as equally bad, so that a collapse can't set the scale."""
DRAWS = 4000


class Model(BaseModel):
    """Plain numbers, so that it can be saved as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    examples: list[list[float | None]]
    """The features of each calibration architecture. None marks a failed evaluation."""
    weights: list[float]
    relevance: list[NonNegativeFloat]
    """Each feature's share of the kernel."""

    @model_validator(mode="after")
    def _rectangular(self) -> Self:
        widths = {*map(len, self.examples), len(self.relevance)}
        if not self.examples or len(self.weights) != len(self.examples) or len(widths) != 1:
            raise ValueError("the examples and weights don't match")
        return self

    @classmethod
    def fit(cls, features: Floats, truth: Floats) -> "Model":
        """Learn from architectures x features, in which NaN marks a failure."""
        target = percentiles(truth)
        kernel = Kernel.chosen_for(features, target)
        return cls(
            examples=[[x if np.isfinite(x) else None for x in row] for row in features.tolist()],
            weights=(kernel.inverse @ target).tolist(),
            relevance=kernel.relevance.tolist(),
        )

    def predict(self, features: ArrayLike) -> Floats:
        """Each row's estimated percentile in the space. It doesn't depend on the other rows."""
        examples = np.array(self.examples, float)
        kernel = Kernel(examples, np.array(self.relevance))
        ranks = quantiles(np.asarray(features, float), examples)
        return np.asarray(50 + 100 * kernel.between(ranks, kernel.ranks) @ np.array(self.weights))


def choose_parts(
    features: Mapping[str, Floats], truth: Floats, seconds: Mapping[str, float], price: float
) -> list[str]:
    """From the slowest down, drop each part that doesn't cut the error enough for its cost.

    The best single part always stays.
    Among a few dozen examples, some subset always fits the truth by luck. So the error that a
    subset adds is taken from how far it strays from the whole (Piironen and Vehtari, 2017).
    """
    if not price:
        return list(features)
    target = percentiles(truth)

    def errors(parts: Sequence[str]) -> Floats:
        kernel = Kernel.chosen_for(np.hstack([features[part] for part in parts]), target)
        return kernel.left_out_errors(target)

    kept = list(features)
    whole = errors(kept)
    best = min(kept, key=lambda name: (np.mean(errors([name]) ** 2), seconds[name]))
    for part in sorted(kept, key=lambda name: -seconds[name]):
        allowed = price * seconds[part] / sum(seconds.values()) * np.mean(whole**2)
        others = [name for name in kept if name != part]
        if part != best and np.mean((errors(others) - whole) ** 2) < allowed:
            kept = others
    return kept


class Part(BaseModel):
    """One proxy in a combination."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    version: int
    settings: dict[str, Any]
    features: list[str] = Field(min_length=1)


class Saved(BaseModel):
    """The contents of `combined.json`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[2] = 2
    space: str
    data: str
    fingerprint: str
    size: dict[Literal["layers", "channels"], PositiveInt] = Field(min_length=2)
    """The space's size. The parts' scores would be on another scale at any other."""
    size_input: tuple[tuple[int, int, int], int] | None
    """The image shape and classes at which `params` and `flops` count, if not the data's."""
    parts: list[Part] = Field(min_length=1)
    architectures: list[str]
    model: Model

    @model_validator(mode="after")
    def _parts_match_model(self) -> Self:
        if sum(len(part.features) for part in self.parts) != len(self.model.examples[0]):
            raise ValueError("the parts and the model don't match")
        return self


class Forecast:
    """Predicts in the ground truth's own units, and is meant for the better architectures."""

    def __init__(self, features: Floats, truth: Floats) -> None:
        floor = np.quantile(truth, FLOOR, method="lower")
        values = np.maximum(truth, floor)
        self.centre, self.scale = values.mean(), values.std() or truth.std()
        self.kernel = Kernel.chosen_for(features, percentiles(truth))
        self.weights = self.kernel.inverse @ (values - self.centre)
        self.variance = (values - self.centre) @ self.weights / (len(values) - 1)

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """Each row's expected ground truth, and the standard deviation of that expectation."""
        ranks, likeness = self._placed(features)
        explained = np.sum(likeness @ self.kernel.inverse * likeness, axis=1)
        spread = np.sqrt(self.variance * np.maximum(self.kernel.of_each(ranks) - explained, 0))
        return self.centre + likeness @ self.weights, spread

    def draw(self, features: Floats, rng: np.random.Generator) -> Floats:
        """Outcomes x rows: what training them all might give, with a training's own noise."""
        ranks, likeness = self._placed(features)
        prior = self.kernel.between(ranks, ranks) + PENALTY * np.eye(len(ranks))
        posterior = prior - likeness @ self.kernel.inverse @ likeness.T
        # The variance is applied last, since it is 0 where most examples tie for the best.
        noise = rng.multivariate_normal(np.zeros(len(ranks)), posterior, DRAWS, method="cholesky")
        return np.asarray(self.centre + likeness @ self.weights + np.sqrt(self.variance) * noise)

    def _placed(self, features: Floats) -> tuple[Floats, Floats]:
        ranks = quantiles(features, self.kernel.examples)
        return ranks, self.kernel.between(ranks, self.kernel.ranks)

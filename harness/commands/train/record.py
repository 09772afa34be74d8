"""What a training run measured."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binomtest, t


@dataclass(frozen=True)
class Trained:
    """A run's learning curve, with a row for each epoch, and what it describes."""

    curve: pd.DataFrame
    out: Path
    settings: dict[str, Any]
    """The keys that repeat the run."""
    data: str
    class_names: tuple[str, ...]
    """Empty for regression."""
    shape: tuple[int, ...]
    train_images: int
    test_images: int
    params: int
    macs: int
    export_failure: str = ""
    effective_test_images: dict[str, float] = field(default_factory=dict)
    """For "top1" and "top5", where test images share an original and so count for less."""
    noun: str = "image"
    """What a report calls one of the data's examples."""

    @property
    def top1(self) -> float:
        """The last epoch's test accuracy, in percent."""
        return float(self.curve["top1"].iloc[-1])

    @property
    def top5(self) -> float:
        """The last epoch's top-5 test accuracy, in percent."""
        return float(self.curve["top5"].iloc[-1])

    @property
    def r2(self) -> float:
        """For regression, the last epoch's test R², in percent."""
        return float(self.curve["r2"].iloc[-1])

    def interval(self, percent: float, measure: str = "top1") -> tuple[float, float]:
        """Wilson's 95% interval for an accuracy on the test images, or the last interval of R²."""
        if not self.class_names:
            return float(self.curve["r2_low"].iloc[-1]), float(self.curve["r2_high"].iloc[-1])
        images = round(self.effective_test_images.get(measure, self.test_images))
        low, high = binomtest(round(percent * images / 100), images).proportion_ci(method="wilson")
        return 100 * float(low), 100 * float(high)


def r2_interval(outputs: NDArray[Any], targets: NDArray[Any]) -> tuple[float, float]:
    """A 95% interval in percent, by the delta method on the log of the unexplained share."""
    targets = targets.astype(np.float64)
    errors = (outputs - targets) ** 2 / targets.var(0)
    spreads = (targets - targets.mean(0)) ** 2 / targets.var(0)
    if (unexplained := errors.mean()) == 0:
        return 100, 100
    influence = (errors - errors.mean(0) * spreads).mean(1) / unexplained
    rows = len(targets)
    margin = t.ppf(0.975, rows - 1) * influence.std(ddof=1) / np.sqrt(rows)
    low, high = 100 * (1 - unexplained * np.exp([margin, -margin]))
    return float(low), float(high)


def independent_images(correct: NDArray[np.bool_], sources: NDArray[np.int64]) -> float:
    """The images that would give the same variance if they were independent (Kish, 1965)."""
    _, group = np.unique(sources, return_inverse=True)
    groups, mean = group.max() + 1, correct.mean()
    residuals = np.bincount(group, correct - mean)
    variance = residuals @ residuals / len(correct) ** 2 * groups / max(groups - 1, 1)
    if variance < 1e-15:  # all right or all wrong, which says nothing of how alike they are
        return float(groups)
    return float(np.clip(mean * (1 - mean) / variance, groups, len(correct)))

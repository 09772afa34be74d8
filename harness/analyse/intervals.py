"""Confidence intervals from resampled statistics, guarded against overconfidence."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import scipy
from scipy import special

from harness.analyse.resampling import Floats, Integers

Method = Literal["spearman", "kendall"]

ALPHA = 0.05
MIN_LINEAGES = 5
_MAX_UNDEFINED_SHARE = ALPHA / 2
_LEAST_P = 1e-12
_BEYOND_ONE_ERROR = 2 * float(special.ndtr(-1))


class Estimate(NamedTuple):
    """A value with its interval. NaN marks what the data cannot give."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def columns(self, name: str) -> dict[str, float]:
        """The value and its interval, as the columns of a table."""
        return dict(zip(with_interval(name), self, strict=True))


@dataclass(frozen=True)
class SampleSize:
    """How much independent evidence lies behind a statistic."""

    n: int
    groups: int
    units: float
    """Kish's effective number of groups, which is lower where their sizes differ."""

    @classmethod
    def of(cls, groups: Integers) -> SampleSize:
        """Describe architectures by the number of the group that each is in."""
        sizes = np.unique(groups, return_counts=True)[1]
        return cls(len(groups), len(sizes), len(groups) ** 2 / max(float(sizes @ sizes), 1))

    @property
    def related(self) -> bool:
        """Whether some architectures share a lineage."""
        return self.groups < self.n

    @property
    def gives_interval(self) -> bool:
        """False for too few lineages."""
        return not self.related or self.groups >= MIN_LINEAGES


@dataclass(frozen=True)
class Correlation:
    """A rank correlation, followed in `draws` by its value in each resample."""

    draws: Floats
    sample: SampleSize
    method: Method = "spearman"
    controls: int = 0

    def estimate(self, alpha: float = ALPHA) -> Estimate:
        """A Student interval on Fisher's z scale, with the bootstrap's standard error."""
        value, units = float(self.draws[0]), self.sample.units
        if math.isnan(value) or not self.sample.gives_interval:
            return Estimate(value)
        z, reach = self._z, special.stdtrit(max(units - 1, 1), 1 - alpha / 2) * self._error
        # The rule of three: the rest of the space may hold exceptions that no sample showed.
        diluted = value * (alpha / 2) ** (1 / units)
        ends = (math.tanh(z[0] - reach), math.tanh(z[0] + reach), value, diluted)
        return Estimate(value, min(ends), max(ends))

    def p_value(self) -> float:
        """The two-sided p-value of the Student interval, which holds for relatives too."""
        if math.isnan(self.draws[0]) or not self.sample.gives_interval:
            return math.nan
        t = abs(self._z[0]) / self._error
        return float(2 * special.stdtr(max(self.sample.units - 1, 1), -t))

    def minus(self, other: Correlation, alpha: float = ALPHA) -> Estimate:
        """The difference from a correlation on the same resamples, by Zou's (2007) method."""
        a, b = self.estimate(alpha), other.estimate(alpha)
        z = np.array([self._z, other._z])
        z = z[:, np.isfinite(z).all(axis=0)]
        varies = z.size > 0 and np.ptp(z, axis=1).all()
        link = float(np.corrcoef(z)[0, 1]) if varies else 0.0

        def reach(first: float, second: float) -> float:
            return math.sqrt(abs(first**2 + second**2 - 2 * link * first * second))

        value = a.value - b.value
        low = value - reach(a.value - a.low, b.high - b.value)
        return Estimate(value, low, value + reach(a.high - a.value, b.value - b.low))

    def error_against(self, other: Correlation) -> float:
        """The standard error of that difference, as half the width of its 68% interval."""
        _, low, high = self.minus(other, _BEYOND_ONE_ERROR)
        return (high - low) / 2

    def p_value_against(self, other: Correlation) -> float:
        """The level at which the interval of the difference just reaches 0, so the two agree."""

        def margin(log_alpha: float) -> float:
            _, low, high = self.minus(other, math.exp(log_alpha))
            return max(low, -high)

        strictest, loosest = math.log(_LEAST_P), math.log(0.999)
        if math.isnan(margin(loosest)):
            return math.nan
        if margin(loosest) <= 0:
            return 1
        if margin(strictest) > 0:
            return _LEAST_P
        return math.exp(scipy.optimize.brentq(margin, strictest, loosest, xtol=1e-6))

    @cached_property
    def _error(self) -> float:
        """The standard error of z. It is infinite where the sample is too small to give one."""
        # Fieller, Hartley and Pearson's (1957) variance of z is the least that we accept.
        variance, lost = (1.06, 3) if self.method == "spearman" else (0.437, 4)
        freedom, units = self.sample.n - lost - self.controls, self.sample.units
        if freedom < 1 or np.isnan(self.draws).mean() > _MAX_UNDEFINED_SHARE:
            return math.inf
        resampled = float(np.nanvar(self._z[1:])) * units / max(units - 1, 1)
        # Residuals understate the noise, by the share of the sample that the controls took.
        resampled /= 1 - self.controls / self.sample.n
        return math.sqrt(max(variance / freedom, resampled))

    @cached_property
    def _z(self) -> Floats:
        """Fisher's z. A perfect ranking counts as one swap from perfect, to keep it finite."""
        n = max(self.sample.n, 3)
        swap = 12 / (n**3 - n) if self.method == "spearman" else 4 / (n**2 - n)
        limit = 1 - max(swap, 1e-15)
        return np.arctanh(np.clip(self.draws, -limit, limit))


def with_interval(name: str) -> list[str]:
    """The columns that hold an estimate."""
    return [name, f"{name}_low", f"{name}_high"]


def fisher_z(spearman: float, n: int) -> float:
    """Fisher's z. A perfect ranking counts as half a swap from perfect, to keep it finite."""
    limit = 1 - max(6 / (n**3 - n), 1e-15)
    return math.atanh(max(-limit, min(spearman, limit)))


def z_error(units: float) -> float:
    """The usual standard error of that z, among so many independent architectures."""
    return math.sqrt(1.06 / max(units - 3, 0.5))


def critical_z(compared: int) -> float:
    """The two-sided critical value that allows for so many comparisons, by Bonferroni's rule."""
    return float(-special.ndtri(ALPHA / compared / 2))


def percentile(draws: Floats, sample: SampleSize, counted: int) -> Estimate:
    """The percentile interval, or none where the resamples fail or do not vary.

    It is expanded as Student's is (Hesterberg, 2015), where few architectures are `counted`.
    """
    value = float(draws[0])
    if not sample.gives_interval or np.isnan(draws).mean() > _MAX_UNDEFINED_SHARE:
        return Estimate(value)
    tail = special.ndtr(special.stdtrit(min(counted, sample.units) - 1, ALPHA / 2))
    low, high = np.nanquantile(draws[1:], [tail, 1 - tail]).tolist()
    if math.isclose(low, high, abs_tol=1e-12):
        return Estimate(value)
    return Estimate(value, min(low, value), max(high, value))


def proportion(draws: Floats, sample: SampleSize, trials: int) -> Estimate:
    """The percentile interval, widened to Wilson's for a share of so many trials."""
    value, low, high = percentile(draws, sample, sample.n)
    if not sample.gives_interval:
        return Estimate(value)
    weight = special.ndtri(ALPHA / 2) ** 2 / trials
    centre = (value + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * (value * (1 - value) + weight / 4)) / (1 + weight)
    ends = np.clip([low, high, value, centre - reach, centre + reach], 0, 1)
    return Estimate(value, float(np.nanmin(ends)), float(np.nanmax(ends)))

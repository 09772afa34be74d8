"""pygmo's simple genetic algorithm on a Rastrigin function, with noise of a given tau."""

import functools
import hashlib
import math
import struct
from collections.abc import Callable, Sequence

import joblib
import numpy as np
import pandas as pd
import psutil
from numpy.typing import NDArray
from rich.progress import track
from scipy import optimize

from harness.analyse.resampling import Floats
from harness.analyse.statistics import kendall
from harness.commands.simulate.settings import SimulateSettings
from harness.contracts import InputError
from harness.support.console import Console
from harness.support.optional import pygmo

BOUND = 5.12
MAX_POINTS = 10**8
BYTES_PER_POINT = 24
"""The values, a sorted copy, and the copy that workers share."""

PAIRS = 1_000_000
CHECK_POINTS = 400_000
MAX_CHECK_DRAWS = 2000
SOLVING, CHECKING, SEARCHING = range(3)
"""Separate random streams of one seed."""

MAX_EVALUATIONS = 10**10
EVALUATIONS_PER_JOB = 200_000
CACHED_POINTS = 2**16


class Simulation:
    """One Rastrigin grid, and the searches on it."""

    def __init__(self, settings: SimulateSettings) -> None:
        self.settings = settings
        self.values = rastrigin(settings.dimensions, settings.grid)
        self.scale = NoiseScale(self.values, settings.seed)
        self.widths = [self.scale.width(tau) for tau in settings.taus]

    def table(self) -> pd.DataFrame:
        """Search the noisy functions, and score on the true one: a row for each length and tau."""
        settings = self.settings
        found = self.values.take(
            champions(self.values, self.widths, settings.generations, settings)
        )
        ranks = quantiles(self.values, found)
        achieved = achieved_taus(self.values, self.widths, settings.seed)
        rows = [
            {"generations": generations, "tau": tau}
            | _summary(found[level, :, step], ranks[level, :, step])
            | {"achieved_tau": achieved[level], "noise_width": self.widths[level]}
            for step, generations in enumerate(settings.generations)
            for level, tau in enumerate(settings.taus)
        ]
        return pd.DataFrame(rows)


def _summary(found: Floats, ranks: Floats) -> dict[str, float]:
    n, std = len(found), float(found.std(ddof=1))
    # The delta method needs no normality, and long searches end far from it.
    variance_error = float(np.std((found - found.mean()) ** 2, ddof=1)) / math.sqrt(n)
    return {
        "mean": float(found.mean()),
        "std": std,
        "mean_se": std / math.sqrt(n),
        "std_se": variance_error / (2 * std) if std else 0.0,
        "quantile": float(ranks.mean()),
        "quantile_se": float(ranks.std(ddof=1)) / math.sqrt(n),
        "quantile_median": float(np.median(ranks)),
        "repeats": n,
    }


def rastrigin(dimensions: int, grid: int) -> Floats:
    """The function at every grid point, as a share of the largest value. Lower is better."""
    limit = min(MAX_POINTS, psutil.virtual_memory().available // BYTES_PER_POINT)
    if grid**dimensions > limit:
        raise InputError(
            f"grid={grid} with dimensions={dimensions} is too large for memory: the limit is "
            f"{limit:,} points. Lower either, since there are grid^dimensions points."
        )
    x = np.linspace(-BOUND, BOUND, grid)
    # Sums of whole numbers are exact, so mirrored and permuted points tie as they should.
    term = np.round(1e9 * (10 + x**2 - 10 * np.cos(2 * np.pi * x)))
    values: Floats = functools.reduce(np.add.outer, [term] * dimensions)
    values /= values.max()
    return values


def quantiles(values: Floats, found: Floats) -> Floats:
    """For each value found, the share of all points that are strictly better."""
    return np.searchsorted(np.sort(values, axis=None), found) / values.size


def noise(draw: int, point: int) -> float:
    """Uniform on [-0.5, 0.5). It is a hash, so a point keeps its noise and none is stored."""
    digest = hashlib.blake2b(struct.pack("<QQ", draw, point), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64 - 0.5


class NoiseScale:
    """Converts between the width of the noise on `values` and the tau-b that it leaves."""

    def __init__(self, values: Floats, seed: int) -> None:
        rng = np.random.default_rng([seed, SOLVING])
        first = rng.integers(values.size, size=PAIRS)
        second = (first + rng.integers(1, values.size, size=PAIRS)) % values.size
        self.gaps = np.abs(values.take(first) - values.take(second))
        # Any noise breaks the ties among the values, and tau-b counts that against it.
        self.ceiling = math.sqrt(np.count_nonzero(self.gaps) / PAIRS)

    def tau(self, width: float) -> float:
        """The expected tau. Two noises differ by a triangular variable, which gives the square."""
        return float(1 - np.mean(np.maximum(1 - self.gaps / width, 0) ** 2)) / self.ceiling

    def reaches(self, tau: float) -> bool:
        """Whether some width, or no noise at all, gives this tau."""
        return tau == 1 or tau < self.ceiling

    def width(self, tau: float) -> float:
        """The width that gives this tau."""
        if not self.reaches(tau):
            raise InputError(
                f"tau {tau} is impossible on this grid. So many of its points tie that the "
                f"faintest noise lowers tau to {math.floor(self.ceiling * 1e4) / 1e4}. "
                "Ask for a lower tau, or a finer grid."
            )
        if tau == 1:
            return 0.0
        return math.exp(optimize.brentq(lambda x: self.tau(math.exp(x)) - tau, -40, 20, xtol=1e-5))


def achieved_taus(values: Floats, widths: Sequence[float], seed: int) -> list[float]:
    """Each width's tau, measured on fresh points. A small grid is measured under many noises."""
    rng = np.random.default_rng([seed, CHECKING])
    size = min(values.size, CHECK_POINTS)
    taus = []
    for draw in rng.integers(2**32, size=min(CHECK_POINTS // size, MAX_CHECK_DRAWS)).tolist():
        points = rng.choice(values.size, size, replace=False)
        truth, errors = values.take(points), np.array([noise(draw, at) for at in points.tolist()])
        taus.append([kendall(truth, truth + width * errors) if width else 1 for width in widths])
    return [float(tau) for tau in np.mean(taus, axis=0)]


def champions(
    table: Floats, widths: Sequence[float], generations: Sequence[int], settings: SimulateSettings
) -> NDArray[np.intp]:
    """The flat index of each search's lowest noisy value, by noise width, repeat and generation.

    Each repeat has its own noise. A repeat starts from the same individuals at every width.
    """
    each = settings.population * (generations[-1] + 1)
    if (total := each * settings.repeats * len(widths)) > MAX_EVALUATIONS:
        raise InputError(
            f"that is {total:,} evaluations, and the limit is {MAX_EVALUATIONS:,}. "
            "Lower repeats, generations or population."
        )
    repeats, step = range(settings.repeats), max(EVALUATIONS_PER_JOB // each, 1)
    jobs = [
        joblib.delayed(_searches)(table, width, generations, settings, repeats[at : at + step])
        for width in widths
        for at in repeats[::step]
    ]
    workers = min(settings.workers or joblib.cpu_count(), len(jobs))
    results = joblib.Parallel(workers, return_as="generator")(jobs)
    console = Console(stderr=True)
    shown = track(
        results,
        "Searching",
        len(jobs),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    return np.concatenate(list(shown)).reshape(len(widths), len(repeats), len(generations))


class _Problem:
    """A problem in pygmo's terms. pygmo copies it often, and a function is not copied."""

    def __init__(self, shape: tuple[int, ...], lookup: Callable[[bytes], Floats]) -> None:
        self.shape, self.lookup = shape, lookup

    def fitness(self, genes: Floats) -> Floats:
        return self.lookup(genes.tobytes())

    def get_bounds(self) -> tuple[list[int], list[int]]:
        return [0] * len(self.shape), [size - 1 for size in self.shape]

    def get_nix(self) -> int:
        return len(self.shape)


def _searches(
    table: Floats,
    width: float,
    generations: Sequence[int],
    settings: SimulateSettings,
    repeats: range,
) -> list[list[int]]:
    return [_search(table, width, generations, settings, repeat) for repeat in repeats]


def _search(
    table: Floats, width: float, generations: Sequence[int], settings: SimulateSettings, repeat: int
) -> list[int]:
    seeds = np.random.SeedSequence([settings.seed, SEARCHING, repeat])
    draw, first_seed, *stage_seeds = seeds.generate_state(2 + len(generations)).tolist()
    strides = np.array([math.prod(table.shape[at + 1 :]) for at in range(table.ndim)], float)

    @functools.lru_cache(CACHED_POINTS)  # most children are copies of a parent
    def lookup(genes: bytes) -> Floats:
        point = int(strides.dot(np.frombuffer(genes)))
        return np.array([table.item(point) + width * noise(draw, point)])

    pg = pygmo()
    population = pg.population(_Problem(table.shape, lookup), settings.population, seed=first_seed)
    found = []
    # The population is the algorithm's whole state, so the stages add up to one search.
    for stage, seed in zip(np.diff([0, *generations]).tolist(), stage_seeds, strict=True):
        sga = pg.sga(
            stage, settings.crossover, m=settings.mutation, selection="tournament", seed=seed
        )
        population = pg.algorithm(sga).evolve(population)
        found.append(int(strides.dot(population.champion_x)))
    return found

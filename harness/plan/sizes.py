"""How many architectures each proxy scores. It follows from cost, and never from a result."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from harness.contracts import Proxy
from harness.registry import BASELINES

CHEAP_COUNT, CHEAP_EFFORT = 150, 1000
"""Effort is in forward passes of one image. It is declared, so every machine has one default."""
SHARED_COUNT, SHARED_EFFORT = 100, 15_000
"""The sample that all affordable proxies share, where some of them are not cheap."""
PILOT = 5
"""Architectures that every proxy scores first under a budget, to be timed."""
MAX_UNDER_BUDGET = 2000
"""Architectures that a budget draws from a space with no table."""

Counts = dict[str, int]
"""Architectures, by the proxy's label."""


def default_counts(proxies: Mapping[str, Proxy], train_images: int, least: int) -> Counts:
    """One sample for the proxies that can afford it, and its first `least` for the others."""
    efforts = {
        # One that declares no effort might well train.
        label: math.inf if type(proxy).effort is Proxy.effort else proxy.effort(train_images)
        for label, proxy in proxies.items()
    }
    # Variants of one method, such as one for each optimizer, have one allowance between them.
    totals: defaultdict[object, float] = defaultdict(float)
    for label, proxy in proxies.items():
        totals[type(proxy).evaluate] += efforts[label]
    shared = [
        label
        for label, proxy in proxies.items()
        if efforts[label] <= CHEAP_EFFORT or totals[type(proxy).evaluate] <= SHARED_EFFORT
    ]
    are_cheap = all(efforts[label] <= CHEAP_EFFORT for label in shared)
    counts = dict.fromkeys(shared, CHEAP_COUNT if are_cheap else SHARED_COUNT)
    return _with_baselines(dict.fromkeys(proxies, least) | counts)


def counts_within(
    seconds: float,
    costs: Mapping[str, Mapping[str, float]],
    training: Mapping[str, float],
    most: Mapping[str, int],
) -> dict[str, Counts]:
    """Each space's counts, given the seconds for one architecture of each proxy and of its truth.

    A correlation's variance falls as 1/n, and the sum of variances is least for a total cost when
    n goes as one over the square root of the cost (Neyman, 1934).
    """

    def at(scale: float) -> dict[str, Counts]:
        plans = {}
        for space, own in costs.items():
            share = training[space] / len(own)
            sizes = {label: int(scale / math.sqrt(cost + share)) for label, cost in own.items()}
            bounded = {label: min(max(size, PILOT), most[space]) for label, size in sizes.items()}
            plans[space] = _with_baselines(bounded)
        return plans

    low, high = 0.0, 1e9
    while high - low > 1e-3:
        middle = (low + high) / 2
        fits = total_seconds(at(middle), costs, training) <= seconds
        low, high = (middle, high) if fits else (low, middle)
    return at(low)


def total_seconds(
    counts: Mapping[str, Counts],
    costs: Mapping[str, Mapping[str, float]],
    training: Mapping[str, float],
) -> float:
    """The work of a study with these counts, on one worker."""
    return sum(
        training[space] * max(own.values())
        + sum(n * costs[space][label] for label, n in own.items())
        for space, own in counts.items()
    )


def past_fitted(
    counts: Counts, fitted: Mapping[str, Container[str]], order: Sequence[str]
) -> Counts:
    """The counts at which each proxy gets as many architectures that it has not learnt from."""

    def reach(label: str) -> int:
        new = [place for place, text in enumerate(order, 1) if text not in fitted[label]]
        return max(new[: counts[label]], default=counts[label])

    return _with_baselines({label: reach(label) for label in counts})


def _with_baselines(counts: Counts) -> Counts:
    """The baselines cover what the other proxies do, and no more."""
    others = [count for label, count in counts.items() if label not in BASELINES]
    return counts | dict.fromkeys(BASELINES, max(others or counts.values()))

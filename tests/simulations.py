"""False claims and the coverage of intervals: python -m tests.simulations [TRIALS]"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.analyse import resampling
from harness.analyse.chance import adjusted_p_values
from harness.analyse.fidelity import analyse
from harness.analyse.intervals import ALPHA
from harness.analyse.statistics import beyond_size, kendall, rank_correlation, spearman
from harness.calibration.learning import expected_spearman, split
from harness.calibration.model import Model
from tests.studies import evidence_of

UNEVEN = np.repeat(np.arange(12), [20, 12, 8, 6, 4, 4, 2, 2, 2, 2, 1, 1])
DESIGNS = {
    "24 architectures": {"groups": np.arange(24)},
    "150 and 24": {"groups": np.arange(150), "short": 24},
    "150 and 24, with 3 repeats and ties": {
        "groups": np.arange(150),
        "short": 24,
        "repeats": 3,
        "ties": True,
    },
    "96 and 24, in lineages of 4": {"groups": np.arange(96) // 4, "short": 24},
    "64 in 12 lineages of 1 to 20": {"groups": UNEVEN},
    "40 in 8 lineages": {"groups": np.arange(40) // 5},
}


def draw(rng, groups, *shape):
    """Standard normal values, which relatives share 80% of."""
    shared = rng.normal(size=(*shape, groups.max() + 1))[..., groups]
    return 0.8**0.5 * shared + 0.2**0.5 * rng.normal(size=(*shape, len(groups)))


def proxies_of(rng, signal, count, groups, short=None, repeats=1, ties=False):
    """Proxies that add noise of variance 1 to a signal. Every other one scores only `short`."""
    common = draw(rng, groups)
    noise = 0.5 * common + 0.5 * draw(rng, groups, count, 1)
    scores = signal + noise + 0.5**0.5 * draw(rng, groups, count, repeats)
    if ties:
        scores = scores.round()
    if short:
        scores[::2, :, short:] = np.nan
    return {f"p{at}": score for at, score in enumerate(scores)}


def false_chance_claims(design, trials, count=32):
    """The shares of studies in which a useless proxy beats chance, or differs from it at all."""
    rng, groups, claims = np.random.default_rng(0), design["groups"], []
    for trial in range(trials):
        truth, scores = draw(rng, groups), proxies_of(rng, 0, count, **design)
        p = adjusted_p_values(scores, truth, groups, trial)
        found = [scores[name] for name in p if p[name] <= ALPHA]
        signs = [sum(spearman(repeat, truth) for repeat in repeats) for repeats in found]
        claims.append([any(sign > 0 for sign in signs), bool(found)])
    return np.mean(claims, axis=0)


def false_size_claims(design, trials, count=2):
    """The share of studies in which a proxy that is exactly as good as size beats it.

    Few proxies are the hard case, since the correction for many errs on the safe side.
    """
    rng, groups, claims = np.random.default_rng(0), design["groups"], []
    for _ in range(trials):
        truth = draw(rng, groups)
        scores = proxies_of(rng, truth, count, **design)
        size = truth + draw(rng, groups)
        size = size.round() if design.get("ties") else size
        study = evidence_of(truth, scores, lineage=groups, params=size, planned=True)
        claims.append(analyse(study)["beats_size"].any())
    return np.mean(claims)


def world(rng, groups, noise):
    """A skewed truth that half follows size, two seeds of it, a proxy and a rival."""
    size, skill, own, theirs, *seeds = draw(rng, groups, 6)
    quality = (size + skill) / 2**0.5
    runs = -np.exp(-(quality + 0.5 * np.array(seeds)) / 2)
    proxies = {"proxy": quality + noise * own, "rival": quality + theirs}
    return quality, runs, size, proxies


def coverage(groups, noise, trials):
    """For each statistic, the share of intervals that hold its value in the whole space."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(trials):
        _, runs, size, proxies = world(rng, groups, noise)
        study = evidence_of(runs.mean(axis=0), proxies, lineage=groups, params=size)
        seeds = [study.references.assign(seed=at, truth=run) for at, run in enumerate(runs)]
        study = replace(study, references=pd.concat(seeds), versus="rival")
        rows.append(analyse(study).set_index("proxy").loc["proxy"])
    found = pd.DataFrame(rows)
    quality, runs, size, proxies = world(rng, np.arange(50_000), noise)
    truth, score = runs.mean(axis=0), proxies["proxy"]

    def best(values, count):
        return np.argsort(-values)[: len(values) * count // len(groups)]

    top = best(truth, found.top_n.max())
    picks, ideal = (best(values, found.k.max()) for values in (score, truth))
    exact = {
        "spearman": spearman(score, truth),
        "kendall": kendall(score, truth),
        "versus_difference": spearman(score, truth) - spearman(proxies["rival"], truth),
        "difference": spearman(score, truth) - spearman(size, truth),
        "partial": np.corrcoef(beyond_size(score, truth, [size])[0])[0, 1],
        "top_spearman": spearman(score[top], truth[top]),
        "precision": np.isin(picks, ideal).mean(),
        "regret": truth[ideal].mean() - truth[picks].mean(),
        "reference_spearman": spearman(*runs),
        "ceiling": spearman(quality, truth),
    }
    return {
        name: ((found[f"{name}_low"] <= value) & (value <= found[f"{name}_high"])).sum()
        / found[f"{name}_low"].count()
        for name, value in exact.items()
    }


def learnt_coverage(n, trained, trials, width=12, splits=5):
    """The share of intervals that hold the mean Spearman of predictors from so many trainings."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(8000, 4)) @ rng.normal(size=(4, width))
    features += rng.normal(size=features.shape)
    signal = features[:, 0] - features[:, 1] + abs(features[:, 2])
    truth = signal / signal.std() + rng.normal(size=8000)

    def pairs(seen, unseen):
        return Model.fit(features[seen], truth[seen]).predict(features[unseen]), truth[unseen]

    fresh = (np.split(rng.permutation(8000)[: trained + 500], [trained]) for _ in range(2 * trials))
    exact, held = np.mean([spearman(*pairs(*each)) for each in fresh]), 0
    for _ in range(trials):
        sample = rng.permutation(8000)[:n, None]
        tests = (pairs(*split(sample, trained, turn / splits)) for turn in range(splits))
        rows = [rank_correlation(*each).columns("spearman") | {"n": n - trained} for each in tests]
        _, low, high = expected_spearman(pd.DataFrame(rows), trained)
        held += low <= exact <= high
    return held / trials


if __name__ == "__main__":
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for name, design in DESIGNS.items():
        shares = [*false_chance_claims(design, trials), false_size_claims(design, trials // 10)]
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    resampling.resample_count = lambda n: 200  # as a large study has, to save time
    samples = {"24": np.arange(24), "150": np.arange(150), "24 lineages of 4": np.arange(96) // 4}
    print(pd.DataFrame({name: coverage(groups, 1, trials) for name, groups in samples.items()}))
    for n, trained in ((100, 50), (150, 50), (250, 50), (250, 10)):
        print(f"Learnt from {trained} of {n}: {learnt_coverage(n, trained, trials):.1%}")

"""Synthetic evidence for the statistics and report tests."""

import numpy as np
import pandas as pd

from harness.analyse.evidence import SCORE_COLUMNS, Evidence


def evidence_of(truth, proxies, space="toy", lineage=np.nan):
    """Each proxy maps to its scores, or to repeats x architectures. Later ones cost more."""
    names = [f"{index:08d}" for index in range(len(truth))]
    shared = {"space": space, "architecture": names, "truth": truth, "lineage": lineage}
    frames = [
        pd.DataFrame(shared).assign(
            proxy=proxy,
            seed=seed,
            score=score,
            seconds=0.002 * 1.25**index,
            status=np.where(np.isfinite(score), "ok", "failed"),
            cause=np.where(np.isfinite(score), "", "diverged"),
        )
        for index, (proxy, repeats) in enumerate(proxies.items())
        for seed, score in enumerate(np.atleast_2d(repeats).astype(float))
    ]
    scores = pd.concat(frames, ignore_index=True).reindex(columns=SCORE_COLUMNS)
    references = pd.DataFrame(shared).assign(seed=0).drop(columns="lineage")
    return Evidence("A study", scores, references, {space: "accuracy (%)"})


def noisy(n, noise, seed=0, **options):
    """Each proxy is the truth plus its own amount of noise."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=n)
    proxies = {name: truth + scale * rng.normal(size=n) for name, scale in noise.items()}
    return evidence_of(truth, proxies, **options)

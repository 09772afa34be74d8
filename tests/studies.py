"""Synthetic evidence for the tests of statistics and reports."""

import numpy as np
import pandas as pd
import pytest

from harness.analyse.evidence import SCORE_COLUMNS, Evidence
from harness.render import document


@pytest.fixture(autouse=True, scope="module")
def few_resamples():
    """A module that imports this gets the resamples of a large study, at a tenth of the cost."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.analyse.resampling.resample_count", lambda n: 200)
        yield


def without_figures(report, out):
    """Stands in for `write_report`, since saving figures is most of a small study's time."""
    text = document.without(report.blocks, lambda block: isinstance(block, document.Figure))
    return document.write_report(document.Document(report.title, text), out)


def evidence_of(truth, proxies, seconds=None, space="toy", planned=False, **columns):
    """Each proxy gives one score for each architecture, or a row of them for each repeat.

    NaN is a failure or, if `planned`, an architecture that the proxy was never given.
    """
    names = [f"net{index:06}" for index in range(len(truth))]
    frames = [
        pd.DataFrame(
            {"space": space, "architecture": names, "proxy": proxy, "seed": seed, "score": score}
            | {"truth": truth, "seconds": (seconds or {}).get(proxy, np.nan)}
            | {"status": np.where(np.isfinite(score), "ok", "failed")}
            | {"cause": np.where(np.isfinite(score), "", "diverged")}
            | columns
        )
        for proxy, repeats in proxies.items()
        for seed, score in enumerate(np.atleast_2d(repeats).astype(float))
    ]
    scores = pd.concat(frames, ignore_index=True).reindex(columns=list(SCORE_COLUMNS))
    if planned:
        scores = scores.dropna(subset="score")
    references = pd.DataFrame({"space": space, "architecture": names, "seed": 0, "truth": truth})
    return Evidence("A study", scores, references, {space: "accuracy (%)"}, "Synthetic data.")


def noisy_study(n=24, count=6, space="toy", seed=0):
    """Proxies whose noise falls as their cost rises, with both baselines."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=n)
    noise = {f"reduced-nesterov@{i + 1}": 3 * 0.05 ** (i / (count - 1)) for i in range(count)}
    noise |= {"params": 1.5, "flops": 2}
    proxies = {name: truth + level * rng.normal(size=n) for name, level in noise.items()}
    seconds = {name: rng.uniform(0.01, 0.1) / level**3 for name, level in noise.items()}
    return evidence_of(80 + 3 * truth, proxies | {"backwards": -truth}, seconds, space)


def skip_figures(monkeypatch):
    """Each command has one test that draws its figures, and the others needn't."""
    for module in ("reporting.result", "commands.search.report", "commands.train.report"):
        monkeypatch.setattr(f"harness.{module}.write_report", without_figures)
    monkeypatch.setattr("harness.reporting.sections.MAX_PLOTTED_SPACES", 0)

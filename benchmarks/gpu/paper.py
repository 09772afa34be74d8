"""The RWE paper's search and its Figure 2, and references for random architectures."""

import math
from dataclasses import replace

import pandas as pd

import harness
from benchmarks.gpu.summary import draw_figure2
from benchmarks.gpu.work import TimeUp, Work
from harness import InputError
from harness.analyse.statistics import rank_correlation
from harness.contracts import Proxy
from harness.evaluate.runner import Runner
from harness.evaluate.scores import Row
from harness.evaluate.tasks import Request
from harness.plan.sample import from_space
from harness.registry import REFERENCE
from harness.settings.values import revise
from harness.support.console import log
from proxies.reference import Reference
from proxies.size import Params

TRIAL_STEPS = 128  # enough to outweigh capturing a CUDA graph
TRAINING_SHARE = 0.7
"""Of a slice, for the slowest training. One that is cut off has to start again."""
TRIAL_ARCHITECTURES = 4
PUBLISHED = {"rwe": 0.942, "low-fidelity": 0.909}


def search(work: Work) -> None:
    """Algorithm 1, which minimises the multiply-adds of the network that RWE scores."""
    if work.progress.final_generation:
        return
    sizes = work.sizes
    result = harness.search(
        proxies="rwe",
        rwe=sizes.rwe.model_dump(),
        nasnet=sizes.nasnet.model_dump(),
        objective="scored-flops",
        population=sizes.population,
        generations=sizes.generations,
        truth="none",
        out=work.keys.out / "search",
        **work.placement,
    )
    if result.crashed or result.final.empty:
        raise InputError(f"evaluations of the search failed: see {result.out / 'report.html'}")
    work.progress.final_generation = list(result.final.architecture)
    work.save()


def figure2(work: Work) -> None:
    """RWE and low-fidelity training against the references, on the final generation."""
    if work.progress.correlations:
        return
    search(work)
    texts, sizes = work.progress.final_generation, work.sizes
    with work.runner() as runner:
        proxies = {"rwe": sizes.rwe, "low-fidelity": sizes.low_fidelity}
        proxies[REFERENCE] = _reference(work, runner)
        table = pd.DataFrame({"architecture": texts})
        for name, proxy in proxies.items():
            rows = _computed(work, runner, _request(work, name, proxy, texts))
            table[name] = pd.Series([row["score"] for row in rows], dtype=float)
    table.to_csv(work.keys.out / "figure2.csv", index=False)
    draw_figure2(table, list(PUBLISHED), work.keys.out / "figure2.svg")
    correlations = []
    for name, published in PUBLISHED.items():
        pairs = table[[name, REFERENCE]].dropna()
        estimate = rank_correlation(pairs[name], pairs[REFERENCE])
        known = [None if math.isnan(value) else value for value in estimate]
        correlations.append({"proxy": name, "n": len(pairs), "rho": known, "paper": published})
    work.progress.correlations = correlations
    work.save()


def references(work: Work) -> None:
    """A table of random architectures, trained as those of Figure 2 are."""
    if work.progress.references >= work.keys.references:
        return
    with work.runner() as runner:
        reference = _reference(work, runner)
        _computed(work, runner, _request(work, REFERENCE, reference, _sample(work)))
    # This finds the trainings in the store, and writes their table.
    harness.run(
        proxies="params",
        nasnet=work.sizes.nasnet.model_dump(),
        reference=reference.model_dump(),
        truth="train",
        truth_repeats=1,
        architectures=work.keys.references,
        out=work.keys.out / f"references-{reference.epochs}-epochs",
        **work.placement,
    )
    work.progress.references = work.keys.references
    work.save()


def _sample(work: Work) -> list[str]:
    return from_space(work.sizes.nasnet, work.keys.references, seed=0).architectures


def _request(work: Work, name: str, proxy: Proxy, texts: list[str]) -> Request:
    space = "nasnet", work.sizes.nasnet
    return Request(space, (name, proxy), texts, [0], is_reference=name == REFERENCE)


def _reference(work: Work, runner: Runner) -> Reference:
    """The paper's recipe. Its length is chosen once, so that all references are alike."""
    if work.progress.epochs is None:
        work.progress.epochs = work.keys.epochs or _epochs_that_fit(work, runner)
        work.save()
        log(f"Each reference trains for {work.progress.epochs} epochs.")
    return revise(work.sizes.reference, epochs=work.progress.epochs)


def _epochs_that_fit(work: Work, runner: Runner) -> int:
    """From short trials of the largest networks."""
    texts = list(dict.fromkeys([*work.progress.final_generation, *_sample(work)]))
    counted = runner.evaluate([_request(work, "params", Params(), texts)])
    by_size = [row["architecture"] for row in sorted(counted, key=lambda row: row["score"] or 0)]
    full = work.sizes.reference
    images = min(full.images or math.inf, len(work.dataset.train))
    trial = revise(full, epochs=1, images=min(images, TRIAL_STEPS * full.batch))
    request = _request(work, REFERENCE, trial, by_size[-TRIAL_ARCHITECTURES:])
    epoch = max(row["seconds"] for row in _computed(work, runner, request)) * images / trial.images
    if (fitting := int(TRAINING_SHARE * 60 * work.keys.minutes / epoch)) < 1:
        raise InputError(f"one epoch takes {epoch:.0f} s, too long for a slice. Raise minutes=.")
    return min(fitting, full.epochs)


def _computed(work: Work, runner: Runner, request: Request) -> list[Row]:
    """The request's rows. It ends the slice early rather than start what the end would cut off."""
    while True:
        rows = runner.rows(request)
        left = [row["architecture"] for row in rows if row["status"] == "missing" or row["crashed"]]
        if not left:
            return rows
        if min((row["seconds"] for row in rows if row["score"]), default=0) > work.seconds_left():
            raise TimeUp
        some = replace(request, architectures=left[: runner.pool.size])
        if causes := [r["cause"] for r in runner.evaluate([some], estimate=False) if r["crashed"]]:
            raise InputError(f"{request.proxy[0]} crashed: {causes[0]}")

"""How often the gate passes, from the scores of studies on the same architectures.

    python -m benchmarks.gate_rates BASELINE OTHER...

BASELINE is a study with at least four repeats. Each trial takes one of its seeds for each
architecture as a baseline, and checks that against its other seeds, and against each OTHER study.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from harness.analyse.evidence import Evidence
from harness.analyse.fidelity import analyse
from harness.commands.check import gate
from harness.registry import BASELINES

TRIALS = 100


def shuffled(scores: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Each architecture has its own random numbers, so its seeds may be numbered anew."""
    numbers = scores.groupby(["proxy", "architecture"]).seed.transform(rng.permutation)
    return scores.assign(seed=numbers - numbers.min())


def fidelity(scores: pd.DataFrame) -> pd.DataFrame:
    """The rows of `fidelity.csv`."""
    return analyse(
        Evidence("", scores, pd.DataFrame(columns=["space", "architecture", "seed", "truth"]))
    )


def passed(before: pd.DataFrame, scores: pd.DataFrame) -> "pd.Series[bool]":
    """Each proxy's verdict, and the study's. As in `check`, only a failure gets more seeds."""
    pairs, verdicts = dict(zip(before.proxy, before.proxy, strict=True)), False
    for seeds in (1, gate.SEEDS):
        rows = scores[scores.seed < scores.seed.min() + seeds]
        table = gate.compare(before, fidelity(rows), rows, pairs, None)
        if (verdicts := table.set_index("proxy").passed | verdicts).all():
            break
    return pd.concat([verdicts, pd.Series({"all": verdicts.all()})])


def main(folders: Sequence[str]) -> None:
    """Print the share of trials that pass."""
    tables = (pd.read_csv(Path(folder, "scores.csv")) for folder in folders)
    own, *others = (rows[~rows.proxy.isin(BASELINES)] for rows in tables)
    rng, trials = np.random.default_rng(0), []
    for _ in range(TRIALS):
        rows = shuffled(own, rng)
        before = fidelity(rows[rows.seed == 0])
        checked = [rows[rows.seed > 0], *(shuffled(each, rng) for each in others)]
        names = "other seeds", *folders[1:]
        trials += [passed(before, each).rename(n) for n, each in zip(names, checked, strict=True)]
    print(pd.DataFrame(trials).groupby(level=0).mean().to_string())


if __name__ == "__main__":
    main(sys.argv[1:])

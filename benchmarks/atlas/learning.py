"""What a few trained architectures buy: `calibrate`'s learning curve, on the stored scores."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import pandas as pd

from benchmarks.atlas.results import SEED
from benchmarks.atlas.studies import study_file, study_keys
from harness.analyse.intervals import with_interval
from harness.calibration.learning import Learner, expected_spearman
from harness.commands.settings import CalibrateSettings
from harness.experiment.held_out import HeldOutStudy
from harness.experiment.lifecycle import Experiment
from harness.registry import STRUCTURE
from harness.render.document import Block, Cell, Paragraph, TableBlock

TRAININGS = (20, 50, 100)
SPLITS = 10
BOTH, WIRING = "wiring and scores", "wiring alone"


def measure(space: str, keys: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each of the space's tables, kind of predictor, number of trainings and split."""
    own, rows = study_keys(space), []
    proxies = [STRUCTURE, *(name for name in own["proxies"] if name != "rwe")]
    for truth in own.get("truth", ["table"]):
        chosen = {**keys, "seed": SEED, "proxies": proxies, "truth": truth}
        with Experiment(CalibrateSettings, study_file(space), chosen) as experiment:
            holdout = HeldOutStudy(experiment)
            evidence, parts = holdout.whole(), holdout.plan.proxies
        table = space if truth == "table" else f"{space}/{truth}"
        for inputs, used in ((BOTH, parts), (WIRING, {STRUCTURE: parts[STRUCTURE]})):
            learner = Learner(evidence, used, experiment.settings.price)
            rows += [
                {"space": table, "inputs": inputs, "trainings": trainings, "split": split + 1}
                | learner.test(*holdout.split(trainings, split / SPLITS))
                for trainings, split in product(TRAININGS, range(SPLITS))
            ]
    return pd.DataFrame(rows)


def means(curve: pd.DataFrame) -> pd.DataFrame:
    """The means over the splits, by table, kind of predictor and number of trainings."""
    groups = curve.groupby(["space", "inputs", "trainings"])
    estimates = (expected_spearman(own, own.trainings.iloc[0]) for _, own in groups)
    mean = groups.mean(numeric_only=True)
    mean[with_interval("spearman")] = list(estimates)
    return mean


def blocks(curve: pd.DataFrame) -> Iterator[Block]:
    """The section's text and table."""
    mean = means(curve)
    rows: list[list[str | Cell]] = []
    for table, inputs in product(curve.space.unique(), (BOTH, WIRING)):
        own = [mean.loc[table, inputs, trainings] for trainings in TRAININGS]
        held_out = ", ".join(f"{row.n:,.0f}" for row in own)
        figures = [Cell.estimate(row, "spearman") for row in own]
        rows.append([table, inputs, *figures, held_out, Cell.duration(own[1].seconds)])
    yield Paragraph(
        "The command calibrate learns a predictor from a few trained architectures. It reads each "
        "network's wiring, which needs no images, and by default the zero-cost scores too. Here it "
        "learns from a part of each sample above, and is tested on the rest."
    )
    yield TableBlock(
        ["Table", "Learns from", *(f"{n} trainings" for n in TRAININGS), "Held out", "Cost"],
        rows,
        f"Spearman on the held-out architectures, as the mean of {curve.split.max()} splits. Its "
        "95% interval includes the luck of which architectures are trained. The cost is that of "
        f"one prediction after {TRAININGS[1]} trainings, without the trainings, and leaves out the "
        "scores that the predictor dropped. curve.csv has every split.",
    )
    yield Paragraph(
        "The predictor's kernel and constants were chosen on other samples of nb201 and nbmacro. "
        "Its statistics of paths come from a trial that also saw darts, nb101 and mnasnet. So no "
        "space here is wholly new to it, and on darts the architectures are the same ones."
    )

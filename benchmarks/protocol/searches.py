"""Running the searches, and scoring their final generations and a random sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import pandas as pd

from harness.commands.search.nsga2 import NSGA2
from harness.commands.search.objectives import SCORED_MACS, Objectives, at_scored_size
from harness.commands.settings import PAPER_SEARCH
from harness.contracts import Proxy, Space, Table
from harness.data.catalogue import load_dataset
from harness.data.dataset import Dataset
from harness.evaluate.runner import Runner
from harness.evaluate.scores import accuracies
from harness.evaluate.tasks import Request
from harness.experiment.scoring import Scorer
from harness.plan.model import DataFacts
from harness.plan.sample import table_order
from harness.plan.truth import mismatches, own_table
from harness.registry import REFERENCE
from harness.settings.models import RunnerSettings
from harness.support.console import log
from proxies.low_fidelity import LowFidelity
from proxies.reference import Reference
from proxies.rwe import RWE
from proxies.size import Flops
from spaces.macro import Macro
from spaces.nasnet import NASNet
from spaces.nb201 import NB201
from spaces.nbmacro import NBMacro

SEARCHES = 3
SAMPLE = 40
# These sizes were chosen from timings alone, so that the study takes about a core-hour.
SEARCHED = RWE(layers=5, channels=8, images=640)
SHORT = LowFidelity(layers=5, channels=4, epochs=2, images=2048, valid_images=1024)
SHORTER = LowFidelity(layers=5, channels=4, epochs=2, images=1024, valid_images=512)
RECIPE = Reference()


@dataclass(frozen=True)
class Trial:
    """A space, and how its architectures are judged."""

    name: str
    space: Space[Any]
    low_fidelity: LowFidelity
    trainings: int = 0
    """Seeds of each reference, on digits. With none, the published table is the truth."""

    @property
    def cost(self) -> Proxy:
        """What the search minimises."""
        return at_scored_size(Flops(), SEARCHED, self.space)


TRIALS = (
    Trial("nasnet", NASNet(layers=5, channels=4), SHORT, trainings=1),
    Trial("macro", Macro(channels=2), SHORT, trainings=3),
    Trial("nb201", NB201(), SHORTER),
    Trial("nbmacro", NBMacro(), SHORTER),
)


@dataclass(frozen=True)
class Findings:
    """One space's measurements.

    Each frame is indexed by architecture. It has a column for each proxy, the search's cost, the
    `truth`, and the `runs` of which that is the mean.
    """

    trial: Trial
    data: str
    table: Table
    finals: list[pd.DataFrame]
    sample: pd.DataFrame
    notes: list[str]


def measure(trial: Trial, images: Dataset, settings: RunnerSettings) -> Findings:
    """Run one space's part. What the store holds is not computed again."""
    dataset = load_dataset("digits", None) if trial.trainings else images
    facts = DataFacts.of(dataset)
    table = own_table(trial.name, trial.space, facts)
    finals = []
    for seed in range(SEARCHES):
        log(f"{trial.name}: search {seed + 1} of {SEARCHES}.")
        with Runner(dataset, settings.model_copy(update={"seed": seed})) as runner:
            final = final_generation(runner, trial, **PAPER_SEARCH)
            runs = _train(runner, trial, final) if trial.trainings else table.accuracy
            finals.append(_score(runner, trial, final, runs))
    # The end of the order, since tuning and the default studies take their rows from its start.
    drawn = table_order(table, seed=0)[-SAMPLE:]
    with Runner(dataset, settings) as runner:
        sample = _score(runner, trial, drawn, table.accuracy)
    notes = mismatches(trial.name, trial.space, table, facts)
    return Findings(trial, dataset.name, table, finals, sample, notes)


def final_generation(runner: Runner, trial: Trial, population: int, generations: int) -> list[str]:
    """As `search objective=scored-flops` finds it, without counting each full-size network."""
    proxies = {"score": ("rwe", SEARCHED), SCORED_MACS: ("flops", trial.cost)}
    scorer = Scorer(runner, (trial.name, trial.space), proxies, [runner.settings.seed])
    objectives = Objectives(scorer, SCORED_MACS)
    optimiser = NSGA2(trial.space, population, runner.settings.seed)
    for _ in range(generations):
        children = optimiser.ask()
        optimiser.tell(objectives.points([*optimiser.population, *children]))
    return optimiser.population


def _train(runner: Runner, trial: Trial, architectures: list[str]) -> dict[str, list[float]]:
    space, seeds = (trial.name, trial.space), range(trial.trainings)
    request = Request(space, (REFERENCE, RECIPE), architectures, seeds, is_reference=True)
    return accuracies(runner.evaluate([request]))


def _score(
    runner: Runner, trial: Trial, architectures: list[str], runs: Mapping[str, Sequence[float]]
) -> pd.DataFrame:
    """Only those with every score and a truth are kept, so that all comparisons are paired."""
    proxies = {
        "rwe": ("rwe", SEARCHED),
        "low-fidelity": ("low-fidelity", trial.low_fidelity),
        "flops": ("flops", Flops()),
        SCORED_MACS: ("flops", trial.cost),
    }
    scorer = Scorer(runner, (trial.name, trial.space), proxies, [runner.settings.seed])
    scores = scorer.score(architectures).pivot(
        index="architecture", columns="proxy", values="score"
    )
    frame = scores.loc[architectures, list(proxies)]
    frame = frame.assign(runs=[runs.get(text) for text in frame.index]).dropna()
    return frame.assign(truth=frame.runs.map(fmean))

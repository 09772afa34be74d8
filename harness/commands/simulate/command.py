"""`simulate`: how good a proxy has to be, from a genetic search on a noisy function."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from harness.commands.simulate.model import Simulation
from harness.commands.simulate.paper import beside_paper
from harness.commands.simulate.report import publish, verdict
from harness.commands.simulate.settings import SimulateSettings
from harness.plan.definition import Definition
from harness.plan.folder import Folder
from harness.settings.config import default_folder
from harness.settings.sources import gather
from harness.settings.values import validate
from harness.support.console import conclude
from harness.support.optional import pygmo


@dataclass(frozen=True)
class SimulationResult:
    """What was written to `out`."""

    simulation: pd.DataFrame
    """One row for each number of generations and tau."""
    out: Path
    verdict: list[str]


def simulate(file: str | Path | None = None, /, **keys: Any) -> SimulationResult:
    """Run the simulation, and write its reports. The keywords are the command's keys."""
    settings = validate(SimulateSettings, gather(file, keys))
    pygmo()  # so that its absence is reported before any long work
    simulation = Simulation(settings)
    out = settings.out or default_folder("simulate", settings.model_dump_json(exclude={"workers"}))
    folder = Folder(out, "simulate")
    model = settings.model_dump(mode="json", exclude={"workers", "out", "preset"})
    with folder.claimed(Definition(settings=model)):
        table = beside_paper(simulation.table(), settings)
        with folder.replacing() as stage:
            publish(simulation, table, stage)
    return SimulationResult(table, out, verdict(settings, table))


def present(result: SimulationResult) -> int:
    """Print the result, and return the exit status."""
    conclude(result.verdict, result.out)
    return 0

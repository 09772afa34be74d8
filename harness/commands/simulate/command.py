"""`simulate`: how good a proxy has to be, from a genetic search on a noisy function."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from harness.commands.simulate.advice import advise, read_fidelity
from harness.commands.simulate.experiment import Experiment
from harness.commands.simulate.report import publish, verdict
from harness.commands.simulate.result import SimulationResult
from harness.commands.simulate.settings import SimulateSettings
from harness.plan.definition import Definition
from harness.plan.folder import Folder
from harness.settings.config import default_folder
from harness.settings.sources import gather
from harness.settings.values import validate
from harness.support.console import conclude
from harness.support.optional import pygmo


def simulate(source: str | Path | None = None, /, **keys: Any) -> SimulationResult:
    """Run the simulation, and write its reports. The keywords are the command's keys.

    `source` is a TOML file of settings, or a finished study's folder for advice on a `budget`.
    """
    if source is not None and Path(source).suffix.lower() != ".toml":
        source, keys = None, {"study": source, **keys}
    settings = validate(SimulateSettings, gather(source, keys))
    fidelity = read_fidelity(settings.study) if settings.study else None
    pygmo()  # so that its absence is reported before any long work
    experiment = Experiment(settings)
    out = settings.out or default_folder("simulate", settings.model_dump_json(exclude={"workers"}))
    folder = Folder(out, "simulate")
    keys = settings.model_dump(mode="json", exclude={"workers", "out", "preset"})
    with folder.claimed(Definition(settings=keys)):
        advice = []
        if fidelity is not None and settings.budget is not None:
            advice = advise(fidelity, experiment.forecast(), settings.budget, settings.population)
        table = experiment.table()
        result = SimulationResult(
            table,
            _joined([space.proxies for space in advice]),
            _joined([space.changes for space in advice]),
            out,
            verdict(settings, table, advice),
        )
        with folder.replacing() as stage:
            publish(replace(result, out=stage), experiment, advice)
    return result


def present(result: SimulationResult) -> int:
    """Print the result, and return the exit status."""
    conclude(result.verdict, result.out)
    return 0


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    filled = [frame for frame in frames if not frame.empty]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()

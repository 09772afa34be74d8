"""`tune`: find a proxy's best settings, and test them on architectures that tuning never saw."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
import pandas as pd

from harness.analyse.evidence import Evidence
from harness.commands.tune import report as views
from harness.commands.tune.settings import TuneSettings
from harness.commands.tune.trials import Trials
from harness.contracts import Proxy
from harness.data.catalogue import load_dataset, with_named_data
from harness.evaluate.devices import mixed_hardware_notes
from harness.evaluate.runner import Runner
from harness.experiment.held_out import HeldOutStudy
from harness.plan.checks import check_early
from harness.plan.definition import Definition
from harness.plan.folder import Folder
from harness.plan.model import row_labels
from harness.render.document import write_csv
from harness.reporting.result import Result, publish, show
from harness.settings.resolving import resolve
from harness.settings.sources import write_study
from harness.support.console import Console, log, say

BEST = "best.toml"


@dataclass(frozen=True, kw_only=True)
class TuneResult(Result):
    """The held-out study of the default and the tuned proxy, and how the tuning went."""

    best: Proxy
    trials: pd.DataFrame
    importance: pd.DataFrame


def tune(file: str | Path | None = None, /, **keys: Any) -> TuneResult:
    """Tune one proxy on one space, and write the reports. The keywords are as for `run`."""
    study = resolve(TuneSettings, file, with_named_data(keys))
    settings, name = study.settings, study.only_proxy()
    check_early(study)
    folder = Folder.of(study, "tune", ignoring={"trials"})
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with Runner(load_dataset(settings.data, settings.image_size), settings) as runner:
        holdout = HeldOutStudy(study, runner)
        count = settings.tuning or len(holdout.architectures) // 2
        seen, unseen = holdout.checked_split("tuning", count)
        with folder.claimed(Definition.of_plan(holdout.plan, ignoring={"trials"})):
            trials = Trials(holdout, name, seen, settings.max_seconds, folder.path)
            log(f"Tuning {name} on {len(seen)} architectures, with {len(unseen)} held out.")
            try:
                trials.run(settings.trials)
                both = holdout.study.with_proxy(_tuned(name), name, trials.best())
                evidence = holdout.held_out(both, unseen, folder.path / BEST)
            except KeyboardInterrupt:
                log("The finished trials are stored. The same command resumes.")
                raise
            runner.stop()
            folder.uses(
                settings.store, runner.keys | trials.result_keys() | set(holdout.plan.result_keys())
            )
            with folder.replacing() as stage:
                keys = {
                    "proxies": [name],
                    **holdout.unseen_settings(seen, unseen, folder.path, stage),
                }
                write_study(keys | {name: trials.best().model_dump(mode="json")}, stage / BEST)
                return replace(_publish(trials, evidence, stage), out=folder.path)


def present(result: TuneResult) -> int:
    """Print the result, and return the exit status."""
    show(result, Console())
    say(f"Use the settings with: python -m harness run {result.out / BEST}")
    return int(result.crashed > 0)


def _tuned(name: str) -> str:
    return f"{name} (tuned)"


def _publish(trials: Trials, evidence: Evidence, out: Path) -> TuneResult:
    name, best, frame, importance = trials.name, trials.best(), trials.frame(), trials.importance()
    write_csv(frame, out / "trials.csv")
    tuning = views.Tuning(
        trials.default,
        best,
        trials.ranges,
        frame,
        importance,
        len(trials.architectures),
        trials.limit,
    )
    notes = mixed_hardware_notes(trials.hardware(), "The trials' costs") + evidence.notes
    evidence = replace(evidence, title=f"Tuning {name} on {trials.holdout.space_name}", notes=notes)
    tuned = row_labels(_tuned(name), best.checkpoints())[-1]
    default = row_labels(name, trials.default.checkpoints())[-1]
    result = publish(
        evidence, out, list(views.blocks(tuning)), views.lead(evidence, tuned, default)
    )
    return TuneResult(**vars(result), best=best, trials=frame, importance=importance)

"""`tune`: find a proxy's best settings, and test them on architectures that tuning never saw."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
import pandas as pd

from harness.analyse.evidence import Evidence
from harness.commands.settings import TuneSettings
from harness.commands.tune import report as views
from harness.commands.tune.trials import Trials
from harness.contracts import Proxy
from harness.experiment.held_out import HeldOutStudy
from harness.experiment.lifecycle import Experiment
from harness.plan.model import row_labels
from harness.render.document import write_csv
from harness.reporting.result import Result, publish, show
from harness.settings.sources import write_study
from harness.support.console import Console, log, say
from harness.support.text import count

BEST = "best.toml"


@dataclass(frozen=True, kw_only=True)
class TuneResult(Result):
    """The held-out study of the default and the tuned proxy, and how the tuning went."""

    best: Proxy
    trials: pd.DataFrame
    importance: pd.DataFrame


def tune(file: str | Path | None = None, /, **keys: Any) -> TuneResult:
    """Tune one proxy on one space, and write the reports. The keywords are as for `run`."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with Experiment(TuneSettings, file, keys) as experiment:
        settings, out = experiment.settings, experiment.folder.path
        name = experiment.config.only_proxy()
        holdout = HeldOutStudy(experiment)
        size = settings.tuning or len(holdout.architectures) // 2
        seen, unseen = holdout.checked_split("tuning", size)
        experiment.claim(holdout.plan)
        trials = Trials(experiment, holdout.truth, seen)
        log(f"Tuning {name} on {len(seen)} architectures, with {len(unseen)} held out.")

        trials.run(settings.trials)
        both = holdout.config.with_proxy(_tuned(name), name, trials.best)
        evidence = holdout.held_out(both, unseen, out / BEST)

        with experiment.publishing() as stage:
            keys = {"proxies": [name], **holdout.unseen_settings(seen, unseen, out, stage)}
            write_study(keys | {name: trials.best.model_dump(mode="json")}, stage / BEST)
            evidence = replace(evidence, title=f"Tuning {name} on {holdout.space_name}")
            return experiment.with_networks(replace(_publish(trials, evidence, stage), out=out))


def present(result: TuneResult) -> int:
    """Print the result, and return the exit status."""
    show(result, Console())
    say(f"Use the settings with: python -m harness run {result.out / BEST}")
    return int(result.crashed > 0)


def _tuned(name: str) -> str:
    return f"{name} (tuned)"


def _publish(trials: Trials, evidence: Evidence, out: Path) -> TuneResult:
    name, best, frame = trials.name, trials.best, trials.rows
    write_csv(frame, out / "trials.csv")
    if others := int((frame.spearman.notna() & frame.seconds.isna()).sum()):
        note = f"The front leaves out {count(others, 'trial')} that other hardware timed."
        evidence = replace(evidence, notes=[note, *evidence.notes])
    tuned = row_labels(_tuned(name), best.checkpoints())[-1]
    default = row_labels(name, trials.default.checkpoints())[-1]
    result = publish(
        evidence, out, list(views.blocks(trials)), views.lead(evidence, tuned, default)
    )
    return TuneResult(**vars(result), best=best, trials=frame, importance=trials.importance)

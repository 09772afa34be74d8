"""`select`: train a few architectures, learn from them, and pick the next."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.commands.select.report import publish, verdict
from harness.commands.select.selector import Selection, Selector
from harness.commands.settings import SelectSettings
from harness.contracts import InputError
from harness.experiment.lifecycle import Experiment
from harness.support.console import conclude, log
from harness.support.text import count


def select(file: str | Path | None = None, /, **keys: Any) -> Selection:
    """Spend trainings on one space, and write the reports. The keywords are as for `run`."""
    with Experiment(SelectSettings, file, keys) as experiment:
        _check_apart(experiment)
        experiment.check_folder()
        selector = Selector(experiment, experiment.folder.path)
        log(f"Choosing from {count(len(selector.pool.drawn), 'candidate')} of {selector.name}.")
        selector.pool.check()
        experiment.claim()
        selector.spend()
        found = experiment.with_networks(selector.result(), selector.space)
        with experiment.publishing() as stage:
            publish(found, selector, stage)
    return replace(found, verdict=list(map(str, verdict(found, selector))))


def _check_apart(experiment: Experiment[SelectSettings]) -> None:
    """Results that were typed into one of the command's own files would be lost."""
    truth, folder = experiment.config.truth, experiment.folder
    if truth.path.resolve() in {(folder.path / name).resolve() for name in folder.outputs.finished}:
        raise InputError(
            f"select writes {truth.text} anew each time. "
            "Keep your results in a file of another name."
        )


def present(result: Selection) -> int:
    """Print the result, and return the exit status."""
    conclude([*result.verdict, *result.notes], result.out)
    return int(result.crashed > 0 or (result.best is None and not result.waiting))

"""`select`: train a few architectures, learn from them, and pick the next."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from harness.commands.select.report import PICKS, publish, verdict
from harness.commands.select.result import Selection
from harness.commands.select.session import Session
from harness.commands.select.settings import SelectSettings
from harness.commands.select.trainers import is_users_file
from harness.contracts import InputError
from harness.data.catalogue import load_dataset, with_named_data
from harness.evaluate.runner import Runner
from harness.plan.definition import Definition
from harness.plan.folder import OUTPUTS, Folder
from harness.plan.truth import check_truth
from harness.render.document import Code
from harness.settings.resolving import resolve
from harness.support.console import conclude, log
from harness.support.text import count


def select(file: str | Path | None = None, /, **keys: Any) -> Selection:
    """Spend trainings on one space, and write the reports. The keywords are as for `run`."""
    study = resolve(SelectSettings, file, with_named_data(keys))
    settings, name = study.settings, study.only_space()
    study.check_sizes()
    # These may change while a selection is under way.
    flexible = ["trainings"]
    if is_users_file(settings.truth):
        flexible.append("batch")
    else:
        check_truth(study.truth, study.spaces.values())
    _check_apart(settings.truth, study.out("select", flexible))
    folder = Folder.of(study, "select", flexible)
    with Runner(load_dataset(settings.data, settings.image_size), settings) as runner:
        fingerprint = runner.dataset.fingerprint
        definition = Definition.of(study.as_settings(), study.given(), fingerprint, flexible)
        folder.check(definition)
        if is_users_file(settings.truth):
            _check_not_lost(settings.truth, folder.path)
        session = Session(study, runner)
        log(f"Choosing from {count(len(session.pool.drawn), 'candidate')} of {name}.")
        try:
            session.check_pool()
            with folder.claimed(definition):
                session.spend(folder.path)
                found = session.result(folder.path)
                folder.uses(settings.store, runner.keys)
                with folder.replacing() as stage:
                    publish(found, session, stage)
        except KeyboardInterrupt:
            log("The picks and the finished evaluations are stored. The same command resumes.")
            raise
    lines = (each.text if isinstance(each, Code) else each for each in verdict(found, session))
    return replace(found, verdict=list(lines))


def _check_apart(truth: str, out: Path) -> None:
    """Results that were typed into one of the command's own files would be lost."""
    own = {(out / name).resolve() for name in OUTPUTS["select"].finished}
    if Path(truth).expanduser().resolve() in own:
        raise InputError(
            f"select writes {truth} anew each time. Keep your results in a file of another name."
        )


def _check_not_lost(truth: str, out: Path) -> None:
    """Without the user's file, the folder's copy of the accuracies would be overwritten."""
    if Path(truth).expanduser().exists() or not (out / PICKS).exists():
        return
    if known := pd.read_csv(out / PICKS).truth.count():
        raise InputError(
            f"{truth} doesn't exist, but {out / PICKS} has {count(known, 'result')} from it. "
            "Put that file back, or choose another out= to start again."
        )


def present(result: Selection) -> int:
    """Print the result, and return the exit status."""
    conclude([*result.verdict, *result.notes], result.out)
    return int(result.crashed > 0 or (result.best is None and not result.waiting))

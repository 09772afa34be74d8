"""`report`: write a study's reports again, from its stored results."""

from contextlib import closing
from pathlib import Path
from typing import Any

from harness.commands.run import run
from harness.commands.settings import ReportSettings
from harness.evaluate.store import Store
from harness.experiment.saving import save_study
from harness.plan.definition import Definition
from harness.plan.folder import Folder
from harness.plan.model import Plan, study_file
from harness.reporting.result import Result, show
from harness.settings.sources import gather
from harness.settings.values import validate
from harness.support.console import Console, log


def report(folder: str | Path, /, **settings: Any) -> Result:
    """Rebuild the reports of the study in `folder`. On an empty store, it is run again."""
    chosen, file = validate(ReportSettings, gather(None, settings)), study_file(folder)
    plan = Plan.load(file)
    out, store_file = chosen.out or file.parent, chosen.store or plan.store(file.parent)
    target = Folder(out, "run")
    with closing(Store(store_file)) as store:
        if any(map(store.get, plan.result_keys())):
            with target.claimed(Definition.of_plan(plan)):
                return save_study(target, plan, store, {})
    log(f"{store_file} holds none of this study, so it is run again.")
    return run(file, out=out, store=store_file)


def present(result: Result) -> int:
    """Print the result, and return the exit status."""
    show(result, Console())
    return 0

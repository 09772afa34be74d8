"""`train`: train one architecture in full, and save it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from harness.render.console import conclude, say
from harness.render.training import verdict
from harness.training.job import make_job
from harness.training.record import Trained
from harness.training.settings import TrainSettings

SETTINGS = TrainSettings


def train(study: str | Path | None = None, /, **settings: Any) -> Trained:
    """Train an architecture, or resume its training. The keywords are the command's keys.

    Raises `FloatingPointError` if training diverges.
    """
    return _execute(study, settings)[0]


def main(file: str | None, settings: Mapping[str, Any]) -> int:
    """The command. Returns its exit status."""
    try:
        run, leads = _execute(file, settings)
    except FloatingPointError as error:
        say(Console(stderr=True), f"error: {error}. Try a lower rate=.")
        return 1
    if leads:
        conclude(verdict(run), run.out)
    return int(bool(run.export_failure))


def _execute(file: str | Path | None, overrides: Mapping[str, Any]) -> tuple[Trained, bool]:
    job = make_job(file, overrides)
    from harness.training.session import run_job  # mistakes and --help don't wait for torch

    return run_job(job)

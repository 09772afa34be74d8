"""`search`: NSGA-II with a proxy's score against a cost, and a report on whether it helped."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.commands.search.objectives import SearchResult
from harness.commands.search.report import publish, verdict
from harness.commands.search.session import FILE_NAME, JUDGING_KEYS, Search
from harness.commands.settings import SearchSettings
from harness.experiment.lifecycle import Experiment
from harness.support.console import conclude, log
from harness.support.optional import pygmo


def search(file: str | Path | None = None, /, **keys: Any) -> SearchResult:
    """Search one space with one proxy, and write the reports. The keywords are as for `run`."""
    with Experiment(SearchSettings, file, keys) as experiment:
        pygmo()  # so that its absence is reported before any long work
        settings, session = experiment.settings, Search(experiment)
        experiment.claim(ignoring=JUDGING_KEYS)
        experiment.partial_report = lambda: _save(session, finished=False)
        log(
            f"Searching {session.space_name} with {session.proxy_name} against "
            f"{settings.objective} on {experiment.data.title}: {settings.generations} generations "
            f"of {settings.population}."
        )
        session.evolve(Path(file).expanduser() if file and Path(file).name == FILE_NAME else None)
        session.judge()
        return _save(session, finished=True)


def present(result: SearchResult) -> int:
    """Print the result, and return the exit status."""
    conclude([*result.verdict, *result.notes], result.out)
    return int(result.crashed > 0 or result.front.empty)


def _save(session: Search, finished: bool) -> SearchResult:
    result = session.result(finished)
    result = replace(result, verdict=verdict(result, session))
    steps_left = session.settings.generations - len(session.generations) + 1
    with session.experiment.publishing(0 if finished else steps_left) as stage:
        publish(result, session, stage)
    return session.experiment.with_networks(result)

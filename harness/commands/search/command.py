"""`search`: NSGA-II with a proxy's score against a cost, and a report on whether it helped."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.commands.search.objectives import LATENCY, SCORED_MACS, SearchResult
from harness.commands.search.report import Context, publish, verdict
from harness.commands.search.session import FILE_NAME, JUDGING_KEYS, Search
from harness.commands.settings import SearchSettings
from harness.experiment.lifecycle import Experiment
from harness.plan.model import row_labels
from harness.settings.values import format_command, format_keys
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
            f"{settings.objective} on {experiment.data.name}: {settings.generations} generations "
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
    result, context = session.result(finished), _context(session)
    steps_left = session.settings.generations - len(session.generations) + 1
    with session.experiment.publishing(0 if finished else steps_left) as stage:
        publish(replace(result, out=stage), context)
    return replace(result, verdict=verdict(result, context))


def _context(session: Search) -> Context:
    settings, objectives, proxy = session.settings, session.objectives, session.proxy
    dataset, space = session.experiment.data, session.space
    hardware = "; ".join(objectives.hardware("score")) or "nothing yet"
    software = set(objectives.scorer.so_far().software) - {""}
    label = row_labels(session.proxy_name, proxy.checkpoints())[-1]
    network = "scored" if objectives.cost == SCORED_MACS else "full-size"
    method = {
        "Search": (
            f"NSGA-II, population {settings.population}, {settings.generations} generations, "
            f"seed {settings.seed}; each architecture is evaluated once"
        ),
        "Proxy": f"{label}, version {proxy.version}: {format_keys(proxy.identity())}",
        "Space": f"{session.space_name}, version {space.version}: {format_keys(space.identity())}",
        "Cost": f"{objectives.cost} of the {network} network",
        "Data": f"{dataset.description} (fingerprint {dataset.fingerprint})",
        "Ground truth": session.truth.source,
        "Hardware": hardware,
        "Software": "; ".join(sorted(software)),
    }
    if places := objectives.hardware(LATENCY):
        method["Latency"] = f"median forward pass at batch {settings.latency_batch}, on {places[0]}"
    again = {"out": session.out, "store": settings.store}
    return Context(
        space_name=session.space_name,
        space=space,
        proxy=label,
        cost=objectives.cost,
        metric=session.truth.metric,
        setting=f"Data: {dataset.name}. Preset: {settings.preset}. Costs measured on: {hardware}.",
        method=method,
        command=format_command("python -m harness search", again, session.out / FILE_NAME),
    )

"""`search`: NSGA-II with a proxy's score against a cost, and a report on whether it helped."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.commands.search.record import FILE_NAME
from harness.commands.search.report import Context, publish, verdict
from harness.commands.search.result import SearchResult
from harness.commands.search.scoring import LATENCY, SCORED_MACS
from harness.commands.search.session import Session
from harness.commands.search.settings import SearchSettings
from harness.data.catalogue import load_dataset, with_named_data
from harness.evaluate.runner import Runner
from harness.plan.definition import Definition
from harness.plan.folder import SEARCH_JUDGING_KEYS, Folder
from harness.plan.model import row_labels
from harness.plan.truth import check_truth
from harness.settings.resolving import resolve
from harness.settings.values import format_keys
from harness.support.console import conclude, log
from harness.support.optional import pygmo


def search(file: str | Path | None = None, /, **keys: Any) -> SearchResult:
    """Search one space with one proxy, and write the reports. The keywords are as for `run`."""
    study = resolve(SearchSettings, file, with_named_data(keys))
    settings, space, proxy = study.settings, study.only_space(), study.only_proxy()
    check_truth(study.truth, study.spaces.values())
    folder = Folder.of(study, "search")
    pygmo()  # so that its absence is reported before any long work
    with Runner(load_dataset(settings.data, settings.image_size), settings) as runner:
        session, data = Session(study, runner, folder.path), runner.dataset
        definition = Definition.of(
            study.as_settings(), study.given(), data.fingerprint, SEARCH_JUDGING_KEYS
        )
        with folder.claimed(definition):
            log(
                f"Searching {space} with {proxy} against {settings.objective} on "
                f"{data.name}: {settings.generations} generations of {settings.population}."
            )
            try:
                is_record = file is not None and Path(file).name == FILE_NAME
                session.evolve(Path(file or "").expanduser() if is_record else None)
                session.judge()
            except KeyboardInterrupt:
                _save(folder, runner, session, finished=False)
                log(f"Partial report: {folder.path / 'report.html'}. The same command resumes.")
                raise
            return _save(folder, runner, session, finished=True)


def present(result: SearchResult) -> int:
    """Print the result, and return the exit status."""
    conclude([*result.verdict, *result.notes], result.out)
    return int(result.crashed > 0 or result.front.empty)


def _save(folder: Folder, runner: Runner, session: Session, finished: bool) -> SearchResult:
    runner.stop()
    result, context = session.result(finished), _context(session)
    folder.uses(runner.settings.store, runner.keys)
    with folder.replacing() as stage:
        publish(replace(result, out=stage), context)
    return replace(result, verdict=verdict(result, context))


def _context(session: Session) -> Context:
    settings, scorer, proxy = session.settings, session.scorer, session.proxy
    dataset, space = scorer.runner.dataset, session.space
    hardware = "; ".join(scorer.hardware("score")) or "nothing yet"
    software = {each["score"]["software"] for each in scorer.rows.values()} - {""}
    label = row_labels(session.proxy_name, proxy.checkpoints())[-1]
    network = "scored" if scorer.cost == SCORED_MACS else "full-size"
    method = {
        "Search": (
            f"NSGA-II, population {settings.population}, {settings.generations} generations, "
            f"seed {settings.seed}; each architecture is evaluated once"
        ),
        "Proxy": f"{label}, version {proxy.version}: {format_keys(proxy.identity())}",
        "Space": f"{session.space_name}, version {space.version}: {format_keys(space.identity())}",
        "Cost": f"{scorer.cost} of the {network} network",
        "Data": f"{dataset.description} (fingerprint {dataset.fingerprint})",
        "Ground truth": session.truth.source(),
        "Hardware": hardware,
        "Software": "; ".join(sorted(software)),
    }
    if places := scorer.hardware(LATENCY):
        method["Latency"] = f"median forward pass at batch {settings.latency_batch}, on {places[0]}"
    again = [str(session.out / FILE_NAME), f"out={session.out}", f"store={settings.store}"]
    return Context(
        space_name=session.space_name,
        space=space,
        proxy=label,
        cost=scorer.cost,
        metric=session.truth.metric(),
        setting=f"Data: {dataset.name}. Preset: {settings.preset}. Costs measured on: {hardware}.",
        method=method,
        command=f"python -m harness search {shlex.join(again)}",
    )

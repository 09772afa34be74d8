"""`run` scores architectures and reports how well each proxy ranks them. `report` rewrites that."""

import math
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from harness.analyse.evidence import on_one_hardware
from harness.analyse.statistics import spearman
from harness.commands.settings import ReportSettings
from harness.contracts import Proxy
from harness.evaluate.store import Store
from harness.experiment import learnt
from harness.experiment.budget import fit_to_budget
from harness.experiment.lifecycle import Experiment, saved_network
from harness.experiment.stored import StoredSpace
from harness.experiment.study import gather_evidence, requests_of
from harness.plan.definition import Definition
from harness.plan.folder import Folder, WouldLoseResults
from harness.plan.model import FILE_NAME, Plan, ProxyPlan, SpacePlan, study_file
from harness.render.document import write_csv
from harness.reporting.result import Result, publish, show
from harness.settings.models import RunSettings
from harness.settings.sources import gather
from harness.settings.values import validate
from harness.support.console import Console, log
from harness.support.names import NAMES
from harness.support.text import duration

SAMPLE_KEYS = {"architectures", "skip", "truth", "seed", "budget"}
JOINING_KEYS = {"proxies", "spaces", "versus", "vary"}


def run(file: str | Path | None = None, /, **keys: Any) -> Result:
    """Run a study, and write its reports. The keywords are the command's keys.

    A plug-in's settings are a dictionary, as in `rwe={"images": 4096}`. Proxies and spaces
    may also be classes, instances or functions, and `spaces` and `truth` may be dictionaries of
    models and of their accuracies.
    """
    return _run(file, keys)


def report(folder: str | Path, /, **keys: Any) -> Result:
    """Rebuild the reports of the study in `folder`. It computes what the store has lost."""
    settings, file = validate(ReportSettings, gather(None, keys)), study_file(folder)
    plan = Plan.load(file)
    if settings.names:
        plan.rename(settings.names)
    out, store_file = settings.out or file.parent, settings.store or plan.store(file.parent)
    target, earlier = Folder(out, "run"), out / "scores.csv"
    least = int(pd.read_csv(earlier).score.count()) if earlier.exists() else 0
    with closing(Store(store_file)) as store:
        if (missing := _missing(plan, store)) < len(list(plan.result_keys())):
            with suppress(WouldLoseResults), target.claimed(Definition.of_plan(plan)):
                result = _save(target, plan, store, {}, missing, least)
                return replace(result, builder=partial(saved_network, file))
    log(f"{store_file} lacks results of this study, so it is run again.")
    return _run(file, {"out": out, "store": store_file, NAMES: settings.names}, least, plan)


def present(result: Result) -> int:
    """Print the result, and return the exit status."""
    show(result, Console())
    return int(result.crashed > 0)


def present_report(result: Result) -> int:
    """Print the result. Crashes are the study's, and no failure of this command."""
    present(result)
    return 0


def _run(
    file: str | Path | None, keys: Mapping[str, Any], least: int = 0, reported: Plan | None = None
) -> Result:
    with Experiment(RunSettings, file, keys, _pinned(file, keys)) as experiment:
        plan, runner, folder = experiment.plan(), experiment.runner, experiment.folder
        experiment.check_folder(plan)
        if (budget := experiment.settings.budget) and not experiment.pinned:
            plan = fit_to_budget(experiment, plan, budget)
        config = experiment.config
        requests = [*requests_of(plan, config), *learnt.add_to_plan(plan, config, runner.identify)]
        if reported:
            kept = _earlier_versions(reported, plan, runner.store)
            plan.proxies |= kept
            requests = [request for request in requests if request.label not in kept]

        def save(missing: int = 0) -> Result:
            runner.stop()
            experiment.partial_report = None
            return _save(folder, plan, runner.store, config.proxies, missing, least)

        experiment.partial_report = lambda: save(_missing(plan, runner.store))
        runner.evaluate(
            requests,
            on_start=partial(_start, experiment, plan),
            summary=partial(_first_look, experiment, plan),
        )
        return experiment.with_networks(save())


def _save(
    folder: Folder, plan: Plan, store: Store, proxies: dict[str, Proxy], missing: int, least: int
) -> Result:
    """Replace the plan, tables and reports together, if they have at least `least` scores."""
    with folder.replacing(missing) as stage:
        plan.save(folder.path, store.path, stage)
        evidence = gather_evidence(plan, store, proxies, stage)
        if evidence.scores.score.count() < least:
            raise WouldLoseResults(folder.path)
        if len(rows := learnt.rows(plan, store, evidence)):
            write_csv(rows, stage / "learnt.csv")
        result = publish(evidence, stage, closing=list(learnt.blocks(rows)))
    return replace(result, out=folder.path)


def _earlier_versions(reported: Plan, plan: Plan, store: Store) -> dict[str, ProxyPlan]:
    """The proxies that have a new version, and whose published scores are all still stored."""
    return {
        label: old
        for label, old in reported.proxies.items()
        if old.identity.version != plan.proxies[label].identity.version
        and not _missing(
            plan.model_copy(update={"proxies": {label: old}, "reference": None}), store
        )
    }


def _missing(plan: Plan, store: Store) -> int:
    return sum(store.get(key) is None for key in plan.result_keys())


def _start(experiment: Experiment[RunSettings], plan: Plan, evaluations: int, stored: int) -> None:
    experiment.claim(plan)
    # An earlier study stays whole until this one has reports too.
    if not (experiment.folder.path / FILE_NAME).exists():
        plan.save(experiment.folder.path, experiment.settings.store)
    log(
        f"{plan.settings['preset'].capitalize()} preset on {plan.data.title}: {evaluations:,} "
        f"evaluations, of which {stored:,} are stored."
    )
    for note in plan.notes:
        log(note)


def _pinned(file: str | Path | None, keys: Mapping[str, Any]) -> dict[str, SpacePlan]:
    """A `study.json` brings its own architectures and truth, unless others are asked for."""
    if file is None or Path(file).suffix.lower() != ".json":
        return {}
    overridden = {key.lower() for key in keys}
    if overridden & SAMPLE_KEYS:
        return {}
    plan = Plan.load(Path(file))
    # Other proxies or spaces need sizes of their own.
    is_sized = plan.settings.get("budget") or any(space.counts for space in plan.spaces.values())
    joins = any(key.partition(".")[0] in JOINING_KEYS for key in overridden)
    return {} if is_sized and joins else plan.spaces


def _first_look(experiment: Experiment[RunSettings], plan: Plan, space: str, name: str) -> str:
    """A finished proxy's correlation, for the first seed and the last checkpoint."""
    own, line = plan.spaces[space], f"  {space:<9} {name:<21}"
    if own.table is None or name not in plan.proxies:
        return f"{line} done"
    stored = StoredSpace(plan, experiment.runner.store, own, experiment.config.proxies)
    scored = stored.scores(name)
    if not any(row["status"] == "ok" for row in scored):
        return f"{line} no score: {scored[0]['cause']}"
    rows = stored.frame(scored, next(iter(stored.tables)))
    rows = rows[(rows.proxy == plan.proxies[name].labels()[-1]) & (rows.seed == plan.seeds[0])]
    rows = rows.dropna(subset=["score", "truth"])
    rho = spearman(rows.score.to_numpy(), rows.truth.to_numpy())
    sample = f"n={len(rows)}, first seed" if len(plan.seeds) > 1 else f"n={len(rows)}"
    if math.isnan(rho):
        return f"{line} Spearman undefined, {sample}"
    seconds = on_one_hardware(rows).seconds.mean()
    return f"{line} Spearman {rho:+.2f}, {sample}, {duration(seconds)} each"

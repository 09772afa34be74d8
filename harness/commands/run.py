"""`run`: score architectures with proxies, and report how well each ranks them."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from harness.analyse.statistics import spearman
from harness.contracts import Proxy
from harness.data.catalogue import load_dataset, with_named_data
from harness.evaluate import scores as collect
from harness.evaluate.runner import Runner
from harness.experiment import learnt
from harness.experiment.budget import fit_to_budget
from harness.experiment.saving import save_study
from harness.experiment.study import population_proxies, requests_of
from harness.plan.checks import check_early
from harness.plan.definition import Definition
from harness.plan.folder import Folder
from harness.plan.model import FILE_NAME, DataFacts, Plan, SpacePlan
from harness.plan.planner import make_plan
from harness.plan.truth import trained_table_name
from harness.reporting.result import Result, show
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from harness.support.console import Console, log
from harness.support.text import duration

SAMPLE_KEYS = {"architectures", "skip", "truth", "seed", "budget"}
JOINING_KEYS = {"proxies", "spaces", "versus", "vary"}


def run(file: str | Path | None = None, /, **keys: Any) -> Result:
    """Run a study, and write its reports. The keywords are the command's keys.

    A plug-in's settings are a dictionary, as in `rwe={"images": 4096}`. Proxies and spaces
    may also be classes, instances or functions, and `spaces` and `truth` may be dictionaries of
    models and of their accuracies.
    """
    study = resolve(RunSettings, file, with_named_data(keys))
    settings, pinned = study.settings, _pinned(file, keys)
    if not pinned:
        check_early(study)
    folder = Folder.of(study, "run")
    with (
        Runner(load_dataset(settings.data, settings.image_size), settings) as runner,
        ExitStack() as claim,
    ):
        data = DataFacts.of(runner.dataset)
        plan, study = make_plan(study, data, pinned, runner.identify)
        tables = [trained_table_name(name) for name in plan.spaces if plan.reference]
        folder.check(Definition.of_plan(plan), tables)
        if settings.budget and not pinned:
            counts, notes = fit_to_budget(runner, plan, study, settings.budget)
            plan, study = make_plan(study, data, pinned, runner.identify, counts)
            plan.notes += notes

        requests = [*requests_of(plan, study), *learnt.add_to_plan(plan, study, runner.identify)]
        started = False

        def start(evaluations: int, stored: int) -> None:
            nonlocal started
            claim.enter_context(folder.claimed(Definition.of_plan(plan)))
            started = True
            # An earlier study stays whole until this one has reports too.
            if not (folder.path / FILE_NAME).exists():
                plan.save(folder.path, settings.store)
            _announce(plan, evaluations, stored)

        try:
            summary = partial(_first_look, plan, runner, study.proxies)
            runner.evaluate(requests, on_start=start, summary=summary)
        except KeyboardInterrupt:
            runner.stop()
            if started:
                save_study(folder, plan, runner.store, study.proxies)
                log(f"Partial report: {folder.path / 'report.html'}. The same command resumes.")
            raise
        runner.stop()
        return save_study(folder, plan, runner.store, study.proxies)


def present(result: Result) -> int:
    """Print the result, and return the exit status."""
    show(result, Console())
    return int(result.crashed > 0)


def _announce(plan: Plan, evaluations: int, stored: int) -> None:
    log(
        f"{plan.settings['preset'].capitalize()} preset on {plan.data.name}: {evaluations:,} "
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


def _first_look(
    plan: Plan, runner: Runner, proxies: dict[str, Proxy], space: str, name: str
) -> str:
    """A finished proxy's correlation, for the first seed and the last checkpoint."""
    own, line = plan.spaces[space], f"  {space:<9} {name:<21}"
    if own.table is None or name not in plan.proxies:
        return f"{line} done"
    population = population_proxies(plan, proxies).get(name)
    scored = collect.proxy_rows(plan, runner.store, own, name, population)
    if not any(row["status"] == "ok" for row in scored):
        return f"{line} no score: {scored[0]['cause']}"
    rows = collect.scores_frame(scored, own, own.table)
    rows = rows[(rows.proxy == plan.proxies[name].labels()[-1]) & (rows.seed == plan.seeds[0])]
    rows = rows.dropna(subset=["score", "truth"])
    rho = spearman(rows.score.to_numpy(), rows.truth.to_numpy())
    sample = f"n={len(rows)}, first seed" if len(plan.seeds) > 1 else f"n={len(rows)}"
    if math.isnan(rho):
        return f"{line} Spearman undefined, {sample}"
    return f"{line} Spearman {rho:+.2f}, {sample}, {duration(rows.seconds.mean())} each"

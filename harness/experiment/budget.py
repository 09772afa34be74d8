"""Sizing a study to a time, from the measured costs of its first architectures."""

from dataclasses import replace
from statistics import fmean

from harness.evaluate.runner import Runner
from harness.evaluate.tasks import Request
from harness.experiment.lifecycle import Experiment
from harness.experiment.study import requests_of
from harness.plan.model import Plan
from harness.plan.sizes import PILOT, counts_within, total_seconds
from harness.registry import REFERENCE
from harness.settings.models import StudySettings
from harness.support.console import log
from harness.support.text import duration

OVERHEAD_SECONDS = 0.02
"""What an evaluation takes off the clock: sending it, collecting garbage and storing it."""
RESERVE_SECONDS, RESERVE_SHARE = 45, 0.25
"""Starting the workers and drawing the report get this much, or this share of a short budget."""


def fit_to_budget(experiment: Experiment[StudySettings], largest: Plan, budget: float) -> Plan:
    """The part of the largest plan that fills the time.

    Stored results count at their cost, so that the same command plans the same study again.
    """
    runner = experiment.runner
    log(f"Timing each proxy on {PILOT} architectures, to fit the study into {duration(budget)}.")
    pilot = [
        replace(request, architectures=request.architectures[:PILOT])
        for request in requests_of(largest, experiment.config)
    ]
    runner.evaluate(pilot)
    costs: dict[str, dict[str, float]] = {name: {} for name in largest.spaces}
    training = {}
    for request in pilot:
        (space, _), seconds = request.space, _seconds_each(runner, request)
        if request.proxy[0] == REFERENCE:
            training[space] = seconds
        else:
            costs[space][request.label] = seconds
    work = runner.pool.size * (budget - min(RESERVE_SECONDS, RESERVE_SHARE * budget))
    most = {name: len(space.architectures) for name, space in largest.spaces.items()}
    counts = counts_within(work, costs, training, most)
    plan = experiment.plan(counts)
    if (needed := total_seconds(counts, costs, training)) > work:
        plan.notes.append(
            f"The budget of {duration(budget)} is too short. Even {PILOT} architectures take "
            f"{duration(needed / runner.pool.size)}, so the study has only those."
        )
    return plan


def _seconds_each(runner: Runner, request: Request) -> float:
    """The cost of one architecture, with all of its seeds. Checkpoints' times are cumulative."""
    runs: dict[tuple[str, int], float] = {}
    for row in runner.rows(request):
        timed_out = runner.settings.timeout if row["crashed"] else None
        run = row["architecture"], row["seed"]
        runs[run] = max(runs.get(run, 0.0), row["seconds"] or timed_out or 0.0)
    return len(request.seeds) * (fmean(runs.values()) + OVERHEAD_SECONDS) if runs else 0.0

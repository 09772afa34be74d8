"""How long the references will take, from a few timed steps."""

from statistics import fmean

from harness.evaluate.runner import Runner
from harness.evaluate.tasks import Task
from harness.settings.values import revise

TRIAL_ARCHITECTURES = 4
CPU_STEPS = 4
GPU_STEPS = 128  # enough to outweigh capturing a CUDA graph


def estimate_seconds(runner: Runner, references: list[Task]) -> float | None:
    """Wall time for these trainings of one space, or None if no trial run worked."""
    first = references[0]
    batch = first.proxy.model_dump()["batch"]
    steps = GPU_STEPS if runner.pool.on_gpu else CPU_STEPS
    images = min(steps * batch, runner.dataset.search_images)
    trial = revise(
        first.proxy, epochs=max(1, steps * batch // images), images=images, valid_images=batch
    )
    distinct = list(dict.fromkeys(task.architecture for task in references))
    spread = distinct[:: -(-len(distinct) // TRIAL_ARCHITECTURES)]
    tasks = runner.tasks((first.space_name, first.space), (first.proxy_name, trial), spread, [0])
    # Not through the store, which may hold times from other hardware.
    done = [outcome.measurements[0] for _, outcome in runner.pool.run(tasks)]
    seconds = [each.seconds for each in done if each.status == "ok" and each.seconds]
    if not seconds:
        return None
    everything = len(runner.dataset.train)
    each = fmean(seconds) * first.proxy.effort(everything) / trial.effort(everything)
    return each * -(-len(references) // runner.pool.size)

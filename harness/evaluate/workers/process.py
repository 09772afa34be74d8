"""What runs inside a worker process. Torch is imported in here, so the coordinator needn't."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from joblib.externals.loky import process_executor

from harness.data.dataset import Dataset
from harness.evaluate.tasks import Outcome, Task, crash, not_reproduced
from harness.evaluate.workers import guard
from harness.evaluate.workers.payload import NotReproduced, Payload, Unpacker

if TYPE_CHECKING:
    from harness.evaluate.workers.evaluator import Evaluator

ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # glibc would return each freed activation to the system, and fault it in again page by page.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}
OBJECTS_BETWEEN_COLLECTIONS = 20_000

_evaluator: Evaluator
_unpacker: Unpacker
_guard: subprocess.Popen[bytes]


def start(coordinator: int) -> None:
    """Leave Ctrl-C to the coordinator, and see that nothing outlives it."""
    global _guard
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Loky makes its own method the default, under which a user's DataLoader can't start workers.
    multiprocessing.set_start_method(None, force=True)
    # A network is thousands of objects, and the memory gauge collects before each evaluation.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    # Loky restarts a worker that grows by 300 MB, which would lose its data. It has no option.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    if sys.platform != "win32":
        os.setpgid(0, 0)
    command = [sys.executable, "-P", guard.__file__, str(coordinator), str(os.getpid())]
    _guard = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def prepare(dataset: Dataset, device: str, sharing: int, kernels: bool) -> None:
    """Set this process up."""
    from harness.evaluate.workers.evaluator import Evaluator

    global _evaluator, _unpacker
    _unpacker = Unpacker()
    _evaluator = Evaluator(dataset, device, sharing, kernels)


def warm_up(payload: Payload) -> tuple[Outcome | None, bool]:
    """Do a proxy's one-off work, off the clock. Returns any crash, and whether it patched torch."""

    def prepare_for(task: Task) -> None:
        _evaluator.check(task)
        _evaluator.warm_up(task)

    failure = _opened(payload, prepare_for)
    gc.collect()
    gc.freeze()  # spares each later collection a walk through all of torch
    return failure, bool(payload.code) and _evaluator.patches.any()


def evaluate(payloads: Sequence[Payload]) -> list[Outcome | None]:
    """Run the tasks in turn, up to the first that crashes, which may have spoilt this process."""
    outcomes = []
    for payload in payloads:
        outcomes.append(outcome := _opened(payload, _evaluator.evaluate))
        if outcome and outcome.crashed:
            break
    return outcomes


def _opened(payload: Payload, action: Callable[[Task], Outcome | None]) -> Outcome | None:
    from harness.evaluate.workers.measure import describe

    try:
        return action(_unpacker.open(payload))
    except NotReproduced as reason:
        return not_reproduced(payload.scores, reason)
    except (Exception, SystemExit) as error:
        return crash(payload.scores, describe(error))

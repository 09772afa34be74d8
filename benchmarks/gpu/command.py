"""Working through the steps until the time is up, and leaving the slice's own store."""

import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from benchmarks.gpu import checks, paper, speed
from benchmarks.gpu.summary import write_summary
from benchmarks.gpu.work import PROGRESS, STEPS, STORE, Keys, Progress, TimeUp, Work
from harness import InputError
from harness.data.catalogue import load_dataset
from harness.data.dataset import Dataset
from harness.evaluate.devices import matching
from harness.evaluate.store import Store, open_existing
from harness.settings.models import RunnerSettings
from harness.settings.values import validate
from harness.support.console import log, say
from harness.support.files import load_json
from harness.support.optional import pygmo
from harness.support.text import count

WORKING_SHARE = 0.95
"""Of a slice. The rest is for stopping the workers and writing the files."""
ACTIONS = {
    "tests": checks.run_tests,
    "speed": speed.time_everything,
    "search": paper.search,
    "figure2": paper.figure2,
    "references": paper.references,
}


def run_slice(seconds_spent: float = 0, /, **given: Any) -> bool:
    """Do one slice, and return whether the steps are all finished."""
    start, keys = time.monotonic() - seconds_spent, validate(Keys, given)
    matching(validate(RunnerSettings, {"device": keys.device}).device)
    if set(keys.steps) - {"tests", "speed"}:
        pygmo()  # so that its absence is reported before any long work
    dataset = load_dataset(keys.data)
    with _claimed(keys.out):
        deadline = start + WORKING_SHARE * 60 * keys.minutes
        work = Work(keys, dataset, _progress(keys, dataset), deadline)
        work.save()
        try:
            with _alarm(work.seconds_left()):
                for step in filter(keys.steps.__contains__, STEPS):
                    log(f"Step: {step}")
                    ACTIONS[step](work)
        except TimeUp:
            say("Time is up. The same command goes on. If a slice adds nothing, raise minutes=.")
            return False
        finally:
            _write_slice(keys.out)
            say(f"Results so far: {write_summary(work)}")
    say("Every step is finished.")
    return True


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(out / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another slice is running in {out}") from None
    with held:
        yield


def _progress(keys: Keys, dataset: Dataset) -> Progress:
    path = keys.out / PROGRESS
    if not path.exists():
        return Progress(data=dataset.description, fingerprint=dataset.fingerprint, toy=keys.toy)
    progress = load_json(Progress, path, "a record of slices")
    if (progress.fingerprint, progress.toy) != (dataset.fingerprint, keys.toy):
        raise InputError(f"{keys.out} was started with other data or toy=. Choose another out=.")
    if keys.epochs and keys.epochs != progress.epochs:
        progress.epochs, progress.correlations, progress.references = None, [], 0
    return progress


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    def ring(*_: object) -> None:
        raise TimeUp

    if seconds <= 0:
        raise TimeUp
    before = signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _write_slice(out: Path) -> None:
    """Store what no earlier slice has, which includes the results of one that was killed."""
    earlier = sorted(out.glob("slice-*.sqlite"))
    with closing(Store(out / STORE)) as everything:
        new = _finished(everything)
        for path in earlier:
            with open_existing(path) as store:
                new -= _finished(store)
        if not new:
            return
        number = int(earlier[-1].stem.removeprefix("slice-")) + 1 if earlier else 1
        path = out / f"slice-{number:04}.sqlite"
        with closing(Store(path)) as store:
            say(f"Wrote {count(store.add(everything, new), 'new result')} to {path}.")


def _finished(store: Store) -> set[str]:
    keys = (key for group in store.groups() for key in group.keys)
    return {key for key in keys if (outcome := store.get(key)) and not outcome.crashed}

"""Running one proxy on one network, on the clock."""

import ctypes
import gc
import math
import operator
import os
import platform
import sys
import threading
import time
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch.overrides import TorchFunctionMode

from harness.contracts import Builder, Data, Proxy, Score, Unsupported, sharing
from harness.evaluate.tasks import Measurement, Outcome, score_count
from harness.support.context import holding, replacing

SAMPLE_SECONDS = 0.02
MEGABYTE = 1e6
MAX_CAUSE = 300


class _Heap(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    ]


_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
if _mallinfo := getattr(_GLIBC, "mallinfo2", None):
    _mallinfo.restype = _Heap


class Times(NamedTuple):
    """Seconds on the wall, on the CPU, and spent waiting for a core that other programs held."""

    wall: float
    cpu: float
    queued: float

    def plus(self, other: "Times") -> "Times":
        """The sum."""
        return Times(*map(operator.add, self, other))

    def since(self, start: "Times") -> "Times":
        """The difference."""
        return Times(*map(operator.sub, self, start))

    def cost(self) -> tuple[float, float]:
        """The wall time that this would have taken on an idle machine, and the CPU time."""
        # A plug-in's own threads may be what it waited for, and their work does count.
        return max(self.wall - self.queued, min(self.wall, self.cpu)), self.cpu


_importing = Times(0, 0, 0)


@contextmanager
def free_imports(on_import: Callable[[str], None]) -> Iterator[None]:
    """Stop the clocks while a module loads, since only the first evaluation waits for that.

    `on_import` hears of each import by a computed name, and of each other first one.
    """
    # Python has no public hook that `import` and `import_module` both pass through.
    machinery, cpu = sys.modules["importlib._bootstrap"], torch.device("cpu")
    load = machinery._find_and_load

    def timed(name: str, *rest: Any) -> Any:
        global _importing
        start = now(cpu)
        try:
            return load(name, *rest)
        finally:
            _importing = _importing.plus(now(cpu).since(start))
            on_import(name)

    with replacing(machinery, "_find_and_load", timed):
        yield


def now(device: torch.device) -> Times:
    """The clocks, once the device has finished its queue."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    # A GPU works on while its process waits, so there the wait may have cost nothing.
    queued = _queued_seconds() if device.type == "cpu" else 0.0
    return Times(time.perf_counter(), time.process_time(), queued).since(_importing)


def _queued_seconds() -> float:
    """Linux counts the nanoseconds for which a thread was ready to run, and had no core."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:
        return 0.0


Levels = NDArray[np.int64]


class MemoryGauge:
    """The most memory added since entry: allocated on a GPU; allocated or resident on the CPU.

    Resident memory alone would miss what an evaluation reuses from the last one. Returning that
    to the system first costs up to a third of a zero-cost proxy's time, in page faults.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.process = device, psutil.Process()
        self.stop = threading.Event()
        self.sampler = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> "MemoryGauge":
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
        self.start = self.peak = self._levels()
        if self.device.type != "cuda":
            self.sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop.set()

    def megabytes(self) -> float:
        """The peak so far."""
        return float(max(self.added()[1])) / MEGABYTE

    def added(self) -> tuple[Levels, Levels]:
        """The bytes that have been added now, and at the peak."""
        levels = self._levels()
        if self.device.type == "cuda":
            self.peak = np.maximum(self.peak, torch.cuda.max_memory_allocated(self.device))
        return levels - self.start, np.maximum(self.peak, levels) - self.start

    def resume(self, held: Levels, peak: Levels) -> None:
        """Go on from what another gauge had `added`."""
        self.start = self._levels() - held
        self.peak = self.start + peak

    def _levels(self) -> Levels:
        if self.device.type == "cuda":
            return np.array([torch.cuda.memory_allocated(self.device)])
        heap = _mallinfo() if _mallinfo else _Heap()
        return np.array([self.process.memory_info().rss, heap.uordblks + heap.hblkhd])

    def _sample(self) -> None:
        while not self.stop.wait(SAMPLE_SECONDS):
            self.peak = np.maximum(self.peak, self._levels())


class Stage(NamedTuple):
    """Work that others may take over, and where its evaluation stood when it was done."""

    value: Any
    generator: torch.Tensor
    times: Times
    memory: tuple[Levels, Levels] | None


Kept = dict[Hashable, Stage]


class Meter:
    """What an evaluation has cost, with any work that it takes over from an earlier one."""

    def __init__(self, device: torch.device, memory: MemoryGauge | None, kept: Kept | None):
        self.device, self.memory, self.kept = device, memory, kept
        self.start = now(device)

    def times(self) -> Times:
        """So far."""
        return now(self.device).since(self.start)

    def resume(self, times: Times) -> None:
        """Go on from these times."""
        self.start = now(self.device).since(times)

    def costed(self, measurement: Measurement) -> Measurement:
        """The measurement, with the cost so far."""
        measurement.seconds, measurement.cpu_seconds = self.times().cost()
        measurement.peak_memory_mb = self.memory.megabytes() if self.memory else None
        return measurement

    def share(
        self, name: Hashable, compute: Callable[[], Any], may_keep: Callable[[Any], bool]
    ) -> Any:
        """See `contracts.sharing`."""
        if self.kept and (stage := self.kept.get(name)):
            torch.set_rng_state(stage.generator)
            if self.memory and stage.memory:
                self.memory.resume(*stage.memory)
            self.resume(stage.times)
            return stage.value
        value = compute()
        if self.kept is not None and may_keep(value):
            times, memory = self.times(), self.memory.added() if self.memory else None
            self.kept[name] = Stage(value, torch.get_rng_state(), times, memory)
            self.resume(times)
        return value


def measure(
    proxy: Proxy,
    build: Builder,
    data: Data,
    seed: int,
    gauged: bool = True,
    kept: Kept | None = None,
) -> Outcome:
    """Never raises for the proxy's sake: whatever goes wrong becomes a recorded cause.

    Gauging memory is slow in a process that holds many objects. `kept` has the work of earlier
    proxies on the same network, and gains this one's.
    """
    attempt = partial(_attempt, proxy, build, data, seed, gauged, kept)
    with torch.autocast(data.device.type, enabled=False):  # which a caller may have on
        outcome = attempt()
        if "view size is not compatible" in outcome.measurements[-1].cause:
            with _ViewAsReshape():
                outcome = attempt()
    for each in outcome.measurements:
        if proxy.lower_is_better and each.score:
            each.score = -each.score  # from here on, higher is better
    return outcome


class _WrongAnswer(Exception):
    """The proxy returned something that is not a score."""


class _ViewAsReshape(TorchFunctionMode):
    """Many proxies flatten with `x.view(n, -1)`, which channels-last memory doesn't allow."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.view and not isinstance(args[-1], torch.dtype):
            func = torch.Tensor.reshape
        return func(*args, **(kwargs or {}))


def _attempt(
    proxy: Proxy, build: Builder, data: Data, seed: int, gauged: bool, kept: Kept | None
) -> Outcome:
    expected, crashed, spoilt = score_count(proxy), False, False
    measurements: list[Measurement] = []
    # Seeding an idle accelerator is slow: torch formats a stack trace for each kind.
    (torch.default_generator if data.device.type == "cpu" else torch).manual_seed(seed)
    if gauged:
        # The last evaluation's garbage would hide as much of this one's. What is kept is older.
        gc.collect(1 if kept else 2)
    with MemoryGauge(data.device) if gauged else nullcontext() as memory:
        meter = Meter(data.device, memory, kept)
        try:
            with holding(sharing, meter.share):
                answer = proxy.evaluate(build, data, seed)
            for checkpoint in _checkpoints(answer):
                paused = meter.times()
                measurements.append(meter.costed(_checked(checkpoint)))
                meter.resume(paused)  # Later checkpoints don't pay for this one's validation.
            if len(measurements) != expected:
                count, measurements = len(measurements), []
                raise _WrongAnswer(f"the proxy gave {count} scores, and declares {expected}")
        except Unsupported as reason:
            rest = meter.costed(Measurement(status="unsupported", cause=str(reason)))
        except FloatingPointError as error:
            rest = meter.costed(Measurement(status="failed", cause=str(error)))
        except BdbQuit:  # the user has left the debugger
            raise
        except (Exception, SystemExit) as error:
            # Not costed: after a CUDA error, reading the clock would raise again.
            rest, crashed = Measurement(status="failed", cause=describe(error)), True
            # An error from CUDA or one of its libraries can leave the process unusable.
            from_torch = isinstance(error, RuntimeError) and not _is_out_of_memory(error)
            spoilt = from_torch and data.device.type == "cuda"
        else:
            return Outcome(measurements=measurements)
    # An error after the last checkpoint takes its place, so that the cause isn't lost.
    measurements = measurements[: expected - 1] + [rest] * expected
    return Outcome(measurements=measurements[:expected], crashed=crashed, spoils_worker=spoilt)


def _checkpoints(answer: Any) -> Iterator[Callable[[], Any]]:
    return answer if isinstance(answer, Iterator) else iter([lambda: answer])


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        kind = "None" if value is None else f"a {type(value).__name__}{shape}"
        raise _WrongAnswer(f"{name} must be one number, but the proxy gave {kind}") from None


def _checked(checkpoint: Callable[[], Any]) -> Measurement:
    if not callable(checkpoint):
        raise _WrongAnswer("a proxy that yields must yield functions, each of which gives a score")
    score = answer if isinstance(answer := checkpoint(), Score) else Score(answer)
    value = _number("the score", score.value)
    extras = {name: _number(f"the extra {name}", each) for name, each in score.extras.items()}
    for name, number in (("the score", value), *extras.items()):
        if not math.isfinite(number):
            return Measurement(status="failed", cause=f"{name} is {number}", images=score.images)
    return Measurement(
        status="ok", score=value, images=score.images, extras=extras, warning=score.warning
    )


def _is_out_of_memory(error: BaseException) -> bool:
    is_on_cpu = "allocate memory" in str(error)  # where torch raises a plain RuntimeError
    return is_on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError)


def describe(error: BaseException) -> str:
    """The error in one line, with the last place outside torch that it passed through."""
    if isinstance(error, _WrongAnswer):
        return str(error)
    if _is_out_of_memory(error):
        return "out of memory"
    frames = traceback.extract_tb(error.__traceback__)
    passed = f"{Path(torch.__file__).parent}{os.sep}", "<frozen", __file__
    where = next((f for f in reversed(frames) if not f.filename.startswith(passed)), frames[-1])
    message = str(error).partition("\n")[0][:MAX_CAUSE]
    is_exit = isinstance(error, SystemExit)
    what = f"it called sys.exit({message})" if is_exit else f"{type(error).__name__}: {message}"
    return f"{what} ({Path(where.filename).name}, line {where.lineno})"

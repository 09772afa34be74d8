"""Clocks and the memory gauge, inside a worker."""

import ctypes
import gc
import platform
import threading
import time
from types import TracebackType
from typing import NamedTuple

import psutil
import torch

SAMPLE_SECONDS = 0.02
MEGABYTE = 1e6

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class Times(NamedTuple):
    """Wall and CPU seconds."""

    wall: float
    cpu: float

    def plus(self, other: "Times", sign: int = 1) -> "Times":
        """The sum, or with a sign of -1 the difference."""
        return Times(self.wall + sign * other.wall, self.cpu + sign * other.cpu)


def now(device: torch.device) -> Times:
    """Both clocks, once the device has finished its queue."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return Times(time.perf_counter(), time.process_time())


class MemoryGauge:
    """The most memory added since entry: allocated on a GPU, or resident on the CPU."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.process = device, psutil.Process()
        self.stop = threading.Event()
        self.sampler = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> "MemoryGauge":
        # Otherwise this evaluation reuses what the last one freed, and seems to need nothing.
        gc.collect()
        if _GLIBC:
            _GLIBC.malloc_trim(0)
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
        self.start = self.peak = self._level()
        if self.device.type != "cuda":
            self.sampler.start()
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.stop.set()

    def megabytes(self) -> float:
        """The peak so far."""
        return (max(self.peak, self._level()) - self.start) / MEGABYTE

    def _level(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        return int(self.process.memory_info().rss)

    def _sample(self) -> None:
        while not self.stop.wait(SAMPLE_SECONDS):
            self.peak = max(self.peak, self._level())

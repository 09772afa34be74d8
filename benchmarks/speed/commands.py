"""Timing whole commands."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[2]
POLL_SECONDS = 1


class Timed(NamedTuple):
    """A finished command."""

    seconds: float
    megabytes: list[float]
    """Resident in all of its processes, once a second."""


def timed(line: str, folder: Path, status: int = 0) -> Timed:
    """Run `python -m harness LINE` in a folder. It has to end with this status."""
    words = [sys.executable, "-m", "harness", *line.split()]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    start, megabytes = time.perf_counter(), []
    with TemporaryFile("w+") as output:
        process = psutil.Popen(
            words, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
        while (ended := _wait(process)) is None:
            with suppress(psutil.NoSuchProcess):
                family = process, *process.children(recursive=True)
                megabytes.append(sum(each.memory_info().rss for each in family) / 1e6)
        seconds = time.perf_counter() - start
        output.seek(0)
        assert ended == status, output.read()
    return Timed(seconds, megabytes)


def _wait(process: psutil.Popen) -> int | None:
    with suppress(psutil.TimeoutExpired):
        return process.wait(POLL_SECONDS)
    return None

"""The GPU tests. A later slice skips those that have passed on the same hardware and software."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.gpu.work import Work
from harness import InputError
from harness.evaluate import devices

ROOT = Path(__file__).parents[2]
LOG = "tests.log"
ALL_DESELECTED = 5


def run_tests(work: Work) -> None:
    """Raises if one fails, since the later steps' results could then be wrong."""
    device, log = devices.matching(work.keys.device)[0], work.keys.out / LOG
    place = f"{devices.hardware(device)} ({devices.software()})"
    if work.progress.tests.endswith(place):
        return
    work.progress.tests = ""
    if not (log.exists() and log.read_bytes().startswith(place.encode())):
        log.write_text(f"{place}\n", "utf-8")
    # Importing the other files would take part of each slice.
    files = [f for f in sorted(ROOT.glob("tests/test_*.py")) if "mark.gpu" in f.read_text("utf-8")]
    passed = [test for test, outcome in _outcomes(log).items() if outcome == "PASSED"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "--color=no",
        "--rootdir=.",
        "-m",
        "gpu",
        *map(str, files),
    ]
    command += [f"--deselect={test}" for test in passed]
    with log.open("a") as file:
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        done = subprocess.run(command, cwd=ROOT, env=environment, stdout=file, stderr=file)
    if done.returncode not in (0, ALL_DESELECTED):
        raise InputError(f"the GPU tests failed: see {log}. Leave them out of steps= to go on.")
    counts = Counter(_outcomes(log).values())
    work.progress.tests = f"{counts['PASSED']} passed and {counts['SKIPPED']} skipped, on {place}"
    work.save()


def _outcomes(log: Path) -> dict[str, str]:
    """Each test's latest."""
    text = log.read_text("utf-8", errors="replace") if log.exists() else ""
    return dict(
        re.findall(r"^(tests/\S+::.+?) (PASSED|SKIPPED|FAILED|ERROR)\b", text, re.MULTILINE)
    )

import pytest
import torch

from benchmarks.speed import report
from benchmarks.speed.commands import ROOT

OUT = ROOT / "runs" / "speed"


@pytest.fixture(scope="session")
def readings():
    found = []
    yield found
    if found:
        torch.set_num_threads(1)  # as in a worker, whose hardware the report names
        print(f"\nReport: {report.write(found, OUT)}")


@pytest.fixture
def record(readings):
    """Adds a figure to the report. A miss fails the test once all of its figures are in."""
    first = len(readings)

    def add(*facts, **target):
        readings.append(report.Reading(*facts, **target))
        print(f"\n{readings[-1]}")

    yield add
    assert [each for each in readings[first:] if not each.is_met] == []

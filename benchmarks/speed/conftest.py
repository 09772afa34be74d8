import pytest
import torch

from benchmarks.speed import report
from benchmarks.speed.commands import ROOT

OUT = ROOT / "runs" / "speed"


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="only try the races, at a tiny size")


@pytest.fixture(scope="session")
def tiny(request):
    return request.config.getoption("tiny", False)


@pytest.fixture(scope="session")
def readings(tiny, tmp_path_factory):
    found = []
    yield found
    if found:
        torch.set_num_threads(1)  # as in a worker, whose hardware the report names
        print(f"\nReport: {report.write(found, tmp_path_factory.mktemp('speed') if tiny else OUT)}")


@pytest.fixture
def record(readings):
    """Adds a figure to the report. A miss fails the test once all of its figures are in."""
    first = len(readings)

    def add(*facts, **target):
        readings.append(report.Reading(*facts, **target))
        print(f"\n{readings[-1]}")

    yield add
    assert [each for each in readings[first:] if not each.is_met] == []

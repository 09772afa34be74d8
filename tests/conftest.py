import hashlib

import pytest

from harness.evaluate import runner
from harness.evaluate.store import Store
from harness.evaluate.tasks import crash, score_count
from harness.evaluate.workers.in_process import InProcess
from tests.studies import skip_figures


def _without_waiting_for_the_disk(store, path, start=Store.__init__):
    start(store, path)
    store.database.execute("PRAGMA synchronous = off")


@pytest.fixture
def pool(monkeypatch, no_gc):
    """Makes `workers=0` the default, notes what runs, and lets a test stage crashes."""

    class Watched(InProcess):
        hardware, ran = "a processor", []

        @staticmethod
        def crashes(task):
            return False

        def _evaluate(self, task):
            if Watched.crashes(task):
                outcome = crash(score_count(task.proxy), "out of memory")
            else:
                outcome = super()._evaluate(task)
            name, *vectors = Watched.hardware.partition(" with ")
            outcome.hardware = "".join([name, ", 1 thread", *vectors])  # as a CPU is named
            Watched.ran.append((task.proxy_name, task.architecture))
            return outcome

    monkeypatch.setattr(runner, "_start_workers", Watched)
    # Walking the heap for the memory gauge is slow in a process that holds all of pytest.
    monkeypatch.setattr("harness.evaluate.workers.measure._mallinfo", None)
    monkeypatch.setattr(Store, "__init__", _without_waiting_for_the_disk)
    return Watched


@pytest.fixture
def widths(tmp_path, pool, monkeypatch):
    """The keys of a study in an empty folder, whose true accuracy rises with the width."""
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)
    rows = "".join(f"w{width},{width + 40}\n" for width in range(1, 51))
    (tmp_path / "truth.csv").write_text("architecture,accuracy\n" + rows)
    return {"spaces": "tests.plugins:Widths", "truth": "truth.csv"}


@pytest.fixture(scope="session")
def fetch(shared_data):
    def checked(remote):
        path = shared_data / "upstream" / remote.name
        assert hashlib.sha256(path.read_bytes()).hexdigest() == remote.sha256
        return path

    return checked

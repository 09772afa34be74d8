import hashlib

import pytest

from harness.evaluate import runner
from harness.evaluate.devices import host
from harness.evaluate.identified import Networks
from harness.evaluate.store import Store
from harness.evaluate.tasks import crash, score_count
from harness.evaluate.workers.evaluator import InProcess
from tests.studies import skip_figures


def _without_waiting_for_the_disk(store, path, start=Store.__init__):
    start(store, path)
    store.database.execute("PRAGMA synchronous = off")


def _remembered(networks, text, take=Networks._take, known={}):  # noqa: B006
    """Hundreds of tests study the same few networks, which nothing changes."""
    if type(networks.space).__module__ != "tests.plugins":
        return take(networks, text)
    key = networks.identity.source, networks.identity.text, networks.dataset.fingerprint, text
    if key not in known:
        known[key] = take(networks, text)
    return known[key]


@pytest.fixture
def pool(monkeypatch, no_gc):
    """Makes `workers=0` the default, notes what runs, and lets a test stage crashes."""

    class Watched(InProcess):
        hardware, ran = "a processor", []

        @staticmethod
        def crashes(task):
            return False

        def places(self):
            name, *vectors = Watched.hardware.partition(" with ")
            return {(host(), "".join([name, ", 1 thread", *vectors]))}  # as a CPU is named

        def _evaluate(self, task):
            if Watched.crashes(task):
                outcome = crash(score_count(task.proxy), "out of memory")
            else:
                outcome = super()._evaluate(task)
            ((_, outcome.hardware),) = self.places()
            Watched.ran.append((task.proxy_name, task.architecture))
            return outcome

    monkeypatch.setattr(runner, "_start_workers", Watched)
    # Walking the heap for the memory gauge is slow in a process that holds all of pytest.
    monkeypatch.setattr("harness.evaluate.workers.measure._mallinfo", None)
    monkeypatch.setattr(Store, "__init__", _without_waiting_for_the_disk)
    monkeypatch.setattr(Networks, "_take", _remembered)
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

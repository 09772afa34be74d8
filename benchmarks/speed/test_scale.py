"""The runner's overhead and scaling, a large table, and starting up. See docs/speed.md."""

import sqlite3
import time
from contextlib import closing

import numpy as np
import pandas as pd

from benchmarks.inputs import genomes, large_digits
from benchmarks.speed.commands import timed
from benchmarks.speed.report import GROWTH
from harness import Proxy
from harness.evaluate.runner import Runner
from harness.evaluate.tasks import Request
from harness.settings.models import RunnerSettings
from proxies.rwe import RWE
from spaces.nasnet import NASNet

SPACE = NASNet()
TEXTS = [SPACE.format(genome) for genome in genomes(SPACE)]


class Idle(Proxy):
    def evaluate(self, build, data, seed):
        return 0.0


def seconds_each(proxy, seeds, workers, store):
    settings = RunnerSettings(workers=workers, device="cpu", store=store)
    with Runner(large_digits(640), settings) as runner:
        named = ("nasnet", SPACE), ("timed", proxy)
        runner.evaluate([Request(*named, TEXTS, [seeds])])  # takes start-up off the clock
        start = time.perf_counter()
        rows = list(runner.evaluate([Request(*named, TEXTS, range(seeds))]))
        assert all(row["status"] == "ok" for row in rows)
        return (time.perf_counter() - start) / (len(TEXTS) * seeds)


def test_overhead(tmp_path, record):
    milliseconds = 1000 * seconds_each(Idle(), 250, 1, tmp_path / "store")
    record(
        GROWTH, "The runner's time for an empty evaluation, n = 2,000", milliseconds, " ms", most=5
    )


def test_two_workers(tmp_path, record):
    one, two = (seconds_each(RWE(images=None), 4, n, tmp_path / str(n)) for n in (1, 2))
    record(GROWTH, "Two workers against one, over 32 RWE evaluations", one / two, "x", least=1.8)


def test_correlate_on_100_000_rows(tmp_path, record):
    truth, *errors = np.random.default_rng(0).normal(size=(11, 100_000))
    proxies = {f"proxy{at}": truth + at * error for at, error in enumerate(errors, 1)}
    pd.DataFrame({"accuracy": 80 + truth} | proxies).to_csv(tmp_path / "rows.csv", index=False)
    run = timed("correlate rows.csv", tmp_path)
    work, detail = "correlate on 100,000 rows and 10 proxies", f"{max(run.megabytes):.0f} MB."
    record(GROWTH, work, run.seconds, " s", detail, most=120)


def test_starting_up(tmp_path, record):
    for work, line, status in (("run --help", "run --help", 0), ("A typo", "run proxies=nwto", 2)):
        seconds = [timed(line, tmp_path, status).seconds for _ in range(5)]
        record(GROWTH, work, np.median(seconds), " s", "The median of 5.", most=1)


def test_all_of_nb201(tmp_path, record, shared_data, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA", str(shared_data / "upstream"))
    line = "run proxies=params spaces=nb201 architectures=all out=out"
    first, repeat = timed(line, tmp_path), timed(line, tmp_path)
    with closing(sqlite3.connect(tmp_path / "runs" / "store.sqlite")) as store:
        query = "SELECT strftime('%s', created) + 0 FROM results WHERE proxy = ? ORDER BY rowid"
        times = [row[0] for row in store.execute(query, ["flops"])]
    assert len(times) == 5**6

    work, size = "params and flops on all of nb201", (tmp_path / "out/report.html").stat().st_size
    early, late = (np.median(part) for part in np.array_split(first.megabytes, 5)[1::2])
    detail = f"{early:,.0f} MB in the run's second fifth, and {late:,.0f} MB in its fourth."
    record(GROWTH, f"{work}: growth of memory", late / early, "x", detail, most=1.1)
    _, start, middle, _, end = np.quantile(times, np.linspace(0, 1, 5))
    slowing = (end - middle) / 2 / (middle - start)
    detail = "The pace of flops in its second half, against its second quarter."
    record(GROWTH, f"{work}: slowing", slowing, "x", detail, most=1.2)
    record(GROWTH, f"{work}: a repeat", repeat.seconds, " s", most=30)
    record(GROWTH, f"{work}: report.html", size / 1e6, " MB", most=10)

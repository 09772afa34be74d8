import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import harness
from harness import Proxy, Score, Unsupported
from harness.cli import main
from harness.commands.search import report as search
from harness.commands.settings import SearchSettings
from harness.render import document
from harness.settings.resolving import resolve
from tests.plugins import Rank, Widths, width
from tests.studies import without_figures

pytest.importorskip("pygmo")


class Bumpy(Proxy):
    def evaluate(self, build, data, seed):
        return width(build) + 9 * (width(build) % 3)


class Fussy(Proxy):
    def evaluate(self, build, data, seed):
        return float("nan") if width(build) % 2 else width(build)


class Hopeless(Proxy):
    def evaluate(self, build, data, seed):
        raise Unsupported("<b>never</b>")


class Staged(Proxy):
    def checkpoints(self):
        return ("1", "2")

    def evaluate(self, build, data, seed):
        yield lambda: Score(-1)
        yield lambda: Score(width(build))


@pytest.fixture
def run(tmp_path, pool, monkeypatch):
    def run(name="a", file=None, draw=False, **changes):
        monkeypatch.setattr(
            search, "write_report", document.write_report if draw else without_figures
        )
        settings = {"proxies": Bumpy, "spaces": Widths, "population": 4, "generations": 4}
        places = {"out": tmp_path / name, "store": tmp_path / f"{name}.sqlite"}
        return harness.search(file, **({} if file else settings) | places | changes)

    return run


def course(result):
    return result.history[["architecture", "generation", "score", "macs"]].to_dict("list")


def report(result):
    return (result.out / "report.md").read_text(encoding="utf-8")


def table(path, sign):
    rows = "".join(f"w{w},{50 + sign * (w + 9 * (w % 3)) / 2}\n" for w in range(1, 51))
    path.write_text("architecture,accuracy\n" + rows)
    return path


def test_the_front_is_what_nothing_in_the_history_dominates(run, pool):
    result = run()
    history, front = (pd.read_csv(result.out / f"{name}.csv") for name in ("history", "front"))
    assert list(front.columns[:4]) == ["architecture", "generation", "score", "macs"]
    assert list(history.generation) == [number for number in (1, 2, 3, 4) for _ in range(4)]
    undominated = {
        row.architecture
        for row in history.itertuples()
        if not ((history.score >= row.score) & (history.macs < row.macs)).any()
    }
    assert set(front.architecture) == undominated
    assert len(set(pool.ran)) == len(pool.ran) == 3 * 16
    assert result.hypervolume.hypervolume.is_monotonic_increasing
    assert len(result.final) == 4
    assert result.random.empty
    assert "truth=train" in report(result)


class Blocks(Widths):
    """The blueprint's channels limit the width, so the two sizes rank architectures apart."""

    def build(self, genome, blueprint):
        return super().build(1 + genome % (2 * blueprint.channels), blueprint)


class Narrow(Bumpy):
    channels: int | None = 4


def test_the_cost_can_be_that_of_the_scored_network(run):
    result = run(spaces=Blocks, proxies=Narrow, objective="scored-flops")
    history, per_unit = pd.read_csv(result.out / "history.csv"), 3 * 12 * 12 + 10
    genomes = history.architecture.str[1:].astype(int)
    assert list(history.scored_macs) == list(per_unit * (1 + genomes % 8))
    assert list(history.macs) == list(per_unit * (1 + genomes % 32))
    assert list(result.history.cost) == list(history.scored_macs)
    assert "scored_macs of the scored network" in report(result)
    assert result.front.scored_macs.is_monotonic_increasing


def test_a_network_that_is_scored_at_full_size_is_counted_once(run, pool):
    result = run(objective="scored-flops")
    assert len(pool.ran) == 3 * 16
    assert list(result.history.scored_macs) == list(result.history.macs)


def test_the_record_repeats_the_search_on_an_empty_store(run):
    first = run(seed=3, objective="params")
    assert course(run("b", file=first.out / "search.json")) == course(first) != course(run("c"))


@pytest.mark.slow
def test_truth_judges_the_search_and_never_steers_it(run, tmp_path):
    blind = run()
    for sign in (1, -1):
        result = run(truth=table(tmp_path / "truth.csv", sign), draw=sign < 0)
        assert course(result) == course(blind)
        assert list(result.fidelity["sample"]) == ["final generation", "random sample"]
        assert list(result.fidelity.spearman) == pytest.approx([sign, sign])
        assert list(result.fidelity.spearman_low.isna()) == [True, False]
        assert len(result.random) == len(result.history)
        assert f"{result.front.truth.max():.2f} at best" in report(result)
    assert (result.out / "figures" / "fidelity.svg").exists()
    assert not (run().out / "random.csv").exists()


def test_truth_train_trains_both_fronts_and_both_samples(run, pool):
    recipe = {"epochs": 1, "images": 64, "valid_images": 64, "batch": 32}
    result = run(truth="train", truth_repeats=1, reference=recipe, generations=2)
    for rows in (result.front, result.final, result.sample):
        assert len(rows) and rows.truth.notna().all()
    assert list(result.sample.architecture) == list(result.history.architecture[:4])
    assert "of the random front" in report(result)


@pytest.mark.slow
@pytest.mark.parametrize("after", [0, 20, 56])
def test_an_interruption_leaves_a_report_and_resumes_to_the_same_front(run, pool, tmp_path, after):
    def interrupt(task):
        if len(pool.ran) == after:
            raise KeyboardInterrupt

    pool.crashes = interrupt
    with pytest.raises(KeyboardInterrupt):
        run(baseline=True, generations=3, population=6)
    assert "partial" in (tmp_path / "a" / "report.md").read_text(encoding="utf-8")
    assert len(pd.read_csv(tmp_path / "a" / "history.csv")) == after // 18 * 6
    pool.crashes = lambda task: False
    resumed = run(population=6)
    assert len(set(pool.ran)) == len(pool.ran)
    assert course(resumed) == course(run("b", population=6))
    assert not [note for note in resumed.notes if "differs" in note]


def test_a_single_crash_is_retried_and_changes_nothing(run, pool):
    clean = run("clean")
    pool.ran.clear()
    pool.crashes = lambda task: len(pool.ran) == 1
    assert course(run()) == course(clean)


def test_a_crash_that_heals_between_runs_is_announced_from_then_on(run, pool):
    clean = run("clean")
    victim = clean.history.architecture[5]
    pool.crashes = lambda task: task.architecture == victim
    broken = run()
    assert victim not in {*broken.front.architecture, *broken.final.architecture}
    assert "out of memory" in report(broken)
    pool.crashes = lambda task: False
    for healed in (run(), run()):
        assert course(healed) == course(clean)
        assert "Generation 2 differs" in report(healed)


@pytest.mark.slow
def test_latency_is_replayed_or_announced_and_never_mixed(run, pool, tmp_path):
    first = run(objective="latency")
    assert (first.history.latency_ms > 0).all()
    assert first.front.latency_ms.is_monotonic_increasing
    assert run(objective="latency").front.equals(first.front)
    again = run(objective="latency", store=tmp_path / "new.sqlite")
    assert "Generation 1 differs" in report(again)
    pool.hardware = "another processor"
    pool.ran.clear()
    elsewhere = run(objective="latency")
    assert {text for name, text in pool.ran if name == "latency"} == {
        *elsewhere.history.architecture
    }


def test_failures_are_counted_and_kept_off_the_front(run):
    result = run(proxies=Fussy)
    failed = result.history[result.history.status == "failed"]
    assert len(failed) and failed.survived_until.isna().all()
    assert not set(failed.architecture) & set(result.front.architecture)
    assert f"{len(failed)} of the search's 16" in report(result)


def test_a_proxy_that_scores_nothing_stops_early_with_its_reason(run, tmp_path):
    words = ["proxies=tests.test_search:Hopeless", "spaces=tests.plugins:Widths", "population=4"]
    assert main(["search", *words, "generations=99", f"out={tmp_path}", f"store={tmp_path}/s"]) == 1
    assert len(pd.read_csv(tmp_path / "history.csv")) == 40
    assert "&lt;b&gt;never" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_population_proxy_is_ranked_over_the_whole_exhausted_space(run):
    result = run(proxies=Rank, population=20)
    assert list(result.front.score) == list(range(50))
    assert "nothing new after 50" in report(result)


def test_a_checkpointed_proxy_gives_its_last_score(run):
    history = run(proxies=Staged).history
    assert list(history.score) == [int(text[1:]) for text in history.architecture]


def test_the_paper_preset_is_20_by_30_unless_told_otherwise():
    paper = resolve(SearchSettings, None, {"preset": "PAPER"}).settings
    assert (paper.population, paper.generations) == (20, 30)
    assert SearchSettings(preset="paper", generations=2).generations == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("proxies=zero-cost", "one name in proxies="),
        ("spaces=nasnet,macro", "one name in spaces="),
        ("population=1", "population=1"),
        ("population=1000 generations=1000", "at most 100,000"),
        ("objective=speed", "latency"),
        ("truth=absent.csv", "absent.csv"),
    ],
)
def test_bad_input_is_refused_before_any_work(words, message, pool, tmp_path, capsys):
    assert main(["search", *words.split(), f"out={tmp_path}/out", f"store={tmp_path}/s"]) == 2
    assert message in capsys.readouterr().err
    assert not pool.ran and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_killed_command_resumes_to_the_same_front(run, tmp_path):
    words = ["proxies=tests.plugins:Slow", "Slow.seconds=0.05", "spaces=tests.plugins:Widths"]
    words += ["population=4", "generations=4", "workers=1", "device=cpu"]
    record = tmp_path / "a" / "search.json"
    places = [f"out={record.parent}", f"store={tmp_path}/a.sqlite"]
    command = [sys.executable, "-m", "harness", "search", *words, *places]
    with subprocess.Popen(command, cwd=Path(__file__).parent.parent) as process:
        while process.poll() is None:
            if record.exists() and json.loads(record.read_text())["generations"]:
                process.kill()
            time.sleep(0.02)
    assert 0 < len(json.loads(record.read_text())["generations"]) < 4
    resumed = run(file=record)
    assert course(resumed) == course(run("b", file=record))
    assert not [note for note in resumed.notes if "differs" in note]

"""The RWE paper's own test: its search, its intervals, and its wording on made-up scores."""

import math

import numpy as np
import pandas as pd
import pytest

import harness
from benchmarks.arguments import read_keys, run_main
from benchmarks.atlas.__main__ import main as atlas_main
from benchmarks.protocol import report, searches
from benchmarks.protocol.__main__ import main
from benchmarks.protocol.searches import TRIALS, Findings
from benchmarks.protocol.statistics import FINAL, across_searches, reliability, tabulate
from harness.analyse.intervals import Estimate
from harness.commands.search import report as search_report
from harness.contracts import Table
from harness.data.catalogue import load_dataset
from harness.evaluate.runner import Runner
from harness.plan.truth import load_table
from harness.settings.models import RunnerSettings
from harness.settings.values import format_keys
from tests.studies import without_figures


def made_up(trial, noise):
    rng = np.random.default_rng(0)

    def frame():
        truth = rng.normal(size=20)
        scores = {name: truth + level * rng.normal(size=20) for name, level in noise.items()}
        runs = [[value - 0.1, value + 0.1] for value in truth]
        return pd.DataFrame(scores | {"scored_macs": truth, "truth": truth, "runs": runs})

    return Findings(trial, "images", Table(accuracy={}), [frame(), frame(), frame()], frame(), [])


def test_searches_that_disagree_get_students_interval():
    found = across_searches([Estimate(v, v - 0.01, v + 0.01) for v in (0.4, 0.5, 0.6)], limit=1)
    reach = 4.3027 * 0.1 / math.sqrt(3)
    assert found == pytest.approx((0.5, 0.5 - reach, 0.5 + reach), abs=1e-4)
    assert across_searches([Estimate(v, v, v) for v in (0, 0.9, 0.9)], limit=1).high == 1


def test_searches_that_agree_by_luck_keep_their_own_uncertainty():
    found = across_searches([Estimate(0.5, 0.1, 0.7)] * 4, limit=1)
    assert found == pytest.approx((0.5, 0.3, 0.6))


def test_reliability_is_the_share_of_variance_that_is_signal():
    rng = np.random.default_rng(0)
    runs = rng.normal(size=(2000, 1)) + 2 * rng.normal(size=(2000, 4))
    assert reliability(runs.tolist(), []) == pytest.approx(1 / 2, abs=0.04)
    assert reliability(runs[:, :1].tolist(), runs.tolist()) == pytest.approx(1 / 5, abs=0.06)
    assert math.isnan(reliability([[1], [2]], [[3]]))


def test_the_report_words_each_lead_by_its_interval():
    findings = made_up(TRIALS[0], {"rwe": 0.1, "low-fidelity": 0.1, "flops": 9})
    final = tabulate([findings]).set_index(["sample", "proxy"]).sort_index().loc[FINAL]
    each = [frame.rwe.corr(frame.truth, "spearman") for frame in findings.finals]
    assert final.spearman["rwe"] == pytest.approx(np.mean(each))
    assert final.rwe_lead["flops"] == pytest.approx(final.spearman["rwe"] - final.spearman["flops"])
    assert (
        "Against low-fidelity, no difference is shown on nasnet. "
        "Against flops, RWE is ahead on nasnet. "
        "In 0 of the 3 searches, flops alone ranks the final generation better than RWE does."
    ) in report.conclusions(tabulate([findings]))


@pytest.mark.parametrize("trial", TRIALS[:2], ids=lambda trial: trial.name)
def test_references_are_trained_as_the_shipped_tables_were(trial):
    table = load_table(*trial.space.shipped_tables)
    assert trial.space.identity() == table.space_settings
    assert f"Trained with {format_keys(searches.RECIPE.identity())}." in table.recipe


@pytest.mark.slow
def test_the_final_generation_is_that_of_the_search_command(tmp_path, pool, monkeypatch):
    pytest.importorskip("pygmo")
    monkeypatch.setattr(search_report, "write_report", without_figures)
    monkeypatch.setattr(searches, "SEARCHED", searches.RWE(channels=3, images=60, epochs=2))
    trial, size = TRIALS[1], {"population": 3, "generations": 3}
    places = {"seed": 1, "store": tmp_path / "store.sqlite"}
    result = harness.search(
        proxies=searches.SEARCHED,
        spaces=trial.space,
        objective="scored-flops",
        truth="none",
        out=tmp_path / "out",
        **size | places,
    )
    computed = len(pool.ran)
    with Runner(load_dataset("digits", None), RunnerSettings(**places)) as runner:
        final = searches.final_generation(runner, trial, **size)
    assert set(final) == set(result.final.architecture)
    assert len(pool.ran) == computed


@pytest.mark.parametrize("words", [[], ["data=digits", "seed=1"]])
@pytest.mark.parametrize("command", [main, atlas_main])
def test_the_command_takes_only_the_images_and_where_to_run(command, words, monkeypatch):
    assert read_keys(["data=digits", "workers=2"]) == {"data": "digits", "workers": "2"}
    monkeypatch.setattr("sys.argv", ["benchmark", *words])
    with pytest.raises(SystemExit, match="error: give data="):
        run_main(command)

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from harness.analyse.retention import ALL, LATER, Runs, holm, retention
from harness.reporting.result import publish
from harness.reporting.retention import short_runs
from tests.studies import evidence_of, few_resamples  # noqa: F401


def study(n=30, seed=0, **columns):
    quality, *noise = np.random.default_rng(seed).normal(size=(5, n))
    proxies = {
        "adam@1": noise[0],
        "adam@10": 5 + quality + noise[1] / 5,
        "sgd@2": quality + noise[2] / 5,
        "sgd@10": 5 + quality + noise[3] / 5,
        "nwot": quality,
    }
    seconds = {"adam@1": 1, "adam@10": 9, "sgd@2": 2, "sgd@10": 8}
    return evidence_of(np.full(n, np.nan), proxies, seconds, **columns), proxies


def pairs_of(evidence):
    table = retention(Runs.of(evidence.scores), seed=0)
    return table.set_index(["subset", "run", "epochs", "against"]).sort_index()


def test_holm_matches_a_worked_example():
    assert holm([0.01, 0.04, 0.03, 0.005]).tolist() == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.02, np.nan]).tolist() == pytest.approx([0.04, np.nan], nan_ok=True)


def test_pairs_match_scipy_on_all_and_on_the_larger_half():
    evidence, proxies = study(params=np.arange(30))
    pairs = pairs_of(evidence)
    for subset, kept in ((ALL, slice(None)), (LATER, slice(15, None))):
        expected = stats.kendalltau(proxies["sgd@2"][kept], proxies["adam@10"][kept])
        row = pairs.loc[subset, "sgd", 2, "adam"]
        assert (row.kendall, row.p) == pytest.approx(expected)
        assert row.joint_low < row.kendall_low < row.kendall < row.kendall_high
    # Six cells, two of which are one comparison.
    assert len(pairs.loc[ALL]) == 6
    assert pairs.loc[ALL].p_holm.min() == pytest.approx(5 * pairs.loc[ALL].p.min())
    assert pairs.loc[ALL, "adam", 1, "sgd"].p_holm > 0.05


def first_screen(proxies, truth, out, **columns):
    (found,) = short_runs(evidence_of(truth, proxies, **columns), out).values()
    return found.lead(), found.entry()


def test_the_soonest_optimizer_is_named_but_not_one_that_stays_at_chance(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.analyse.pruning.ORDERS", 1)
    quality, *noise = np.random.default_rng(0).normal(size=(4, 80))
    proxies = {
        **{"fast@1": quality + noise[0] / 20, "fast@2": 5 + quality, "fast@4": 9 + quality},
        **{"slow@1": noise[1], "slow@2": 5 + quality + noise[2] / 20, "slow@4": 9 + quality},
        **dict.fromkeys(("idle@1", "idle@2", "idle@4"), noise[2]),
    }
    lead, entry = first_screen(proxies, np.full(80, np.nan), tmp_path)
    assert (entry["enough_epochs"], entry["curves"][0]["metric"]) == (1, "fast")
    assert lead[0].startswith("fast") and lead[1].endswith("ahead of slow.")
    assert set(pd.read_csv(tmp_path / "curves.csv").metric) == {"fast", "slow"}
    idle = {name: scores for name, scores in proxies.items() if "idle" in name}
    assert "improved" in first_screen(idle, np.full(80, np.nan), tmp_path)[0][0]
    # Twelve lineages are too few to show it, however well they agree.
    lead, entry = first_screen(proxies, quality, tmp_path, lineage=np.arange(80) % 12)
    assert entry["enough_epochs"] is None and "in 12 lineages" in lead[0]
    assert first_screen(proxies | {"nwot": quality}, quality, tmp_path)[0] == []


def test_a_rival_run_that_has_barely_begun_is_not_shown_to_be_behind(tmp_path):
    truth = np.arange(80.0)
    begun = np.where(truth < 2, truth, np.nan)
    lead, _ = first_screen({"adam@1": truth, "sgd@1": begun}, truth, tmp_path)
    assert lead[0].startswith("adam is the soonest")
    assert lead[1] == "At that epoch it is shown to be ahead of none of the others."


def test_a_short_run_that_diverged_ranks_last(tmp_path):
    truth = np.arange(20.0)
    first_screen({"a@1": truth, "a@2": np.where(truth < 19, truth, np.nan)}, truth, tmp_path)
    late = pd.read_csv(tmp_path / "curves.csv").iloc[1]
    assert (late.n, late.spearman) == (
        20,
        pytest.approx(stats.spearmanr((truth + 1) % 20, truth)[0]),
    )


def test_one_lineage_gives_no_interval_or_p_value():
    evidence, _ = study(20, lineage=0, generation=np.arange(1, 21))
    pairs = pairs_of(evidence)
    assert pairs.kendall.notna().all()
    assert pairs[["kendall_low", "p", "p_holm"]].isna().all(axis=None)
    assert pairs.loc[LATER].n.eq(10).all()


@pytest.mark.slow
def test_p_values_allow_for_relatives():
    """Two runs share nothing, but each gives a whole lineage nearly one score."""
    rng, lineage = np.random.default_rng(0), np.repeat(np.arange(8), 5)
    scores = rng.normal(size=(17, 8))[:, lineage] + rng.normal(size=(17, 40)) / 9
    proxies = {f"a@{epoch}": score for epoch, score in enumerate(scores)}
    ours, naive = [], []
    for truth in rng.normal(size=(4, 8))[:, lineage]:
        evidence = evidence_of(np.zeros(40), proxies | {"a@99": truth}, lineage=lineage)
        ours += list(retention(Runs.of(evidence.scores), seed=0).p < 0.05)
        naive += [stats.kendalltau(score, truth).pvalue < 0.05 for score in scores]
    assert sum(ours) <= 5 < 12 <= sum(naive)


@pytest.mark.slow
def test_the_report_has_the_papers_views_without_ground_truth(tmp_path):
    evidence, _ = study(lineage=np.arange(30) // 5, generation=np.arange(30) % 5)
    publish(evidence, tmp_path)
    report = (tmp_path / "report.md").read_text()
    for figure in ("correlation-by-epoch", "accuracy-by-epoch", "retention-later-half"):
        assert f"figures/{figure}-toy.svg" in report
    assert "| sgd | – | 2 s | 8 s |" in report
    assert len(pd.read_csv(tmp_path / "retention.csv")) == 12

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from harness.analyse import resampling, statistics
from harness.analyse.fidelity import analyse
from harness.analyse.intervals import Correlation, SampleSize
from harness.calibration.learning import telling_features
from harness.calibration.model import Saved
from harness.migrations.predictor import upgrade_predictor
from harness.support.files import load_json
from tests.simulations import coverage, learnt_coverage
from tests.studies import evidence_of, few_resamples, noisy_study  # noqa: F401


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fidelity_of(*arguments, **columns):
    return analyse(evidence_of(*arguments, **columns)).set_index("proxy")


@pytest.mark.parametrize("n", [12, 60, 700])
@pytest.mark.parametrize("decimals", [0, 9])
def test_correlations_and_p_values_match_scipy(rng, n, decimals):
    truth = rng.normal(size=n).round(decimals + 1)
    score = (truth + 2 * rng.normal(size=n)).round(decimals)
    row = fidelity_of(truth, {"a": score}).loc["a"]
    for name, test in (("spearman", stats.spearmanr), ("kendall", stats.kendalltau)):
        assert (row[name], row[f"{name}_p"]) == pytest.approx(tuple(test(score, truth)), 1e-9, 0)
        assert row[f"{name}_low"] < row[name] < row[f"{name}_high"]


def test_weighted_resamples_equal_repeated_rows(rng):
    a, b = rng.integers(5, size=(2, 30)).astype(float)
    weights = resampling.draw_weights(np.arange(30), 0)[:, :10]
    drawn = [(a.repeat(column), b.repeat(column)) for column in weights.T]
    spearman, kendall = (
        [test(*pair)[0] for pair in drawn] for test in (stats.spearmanr, stats.kendalltau)
    )
    assert resampling.spearman_draws(a, b, weights) == pytest.approx(spearman)
    assert resampling.kendall_draws(a, b, weights) == pytest.approx(kendall)


def test_kendall_expansion_gives_the_exact_bootstrap_interval(rng, monkeypatch):
    a = rng.normal(size=500)
    b = (a + rng.normal(size=500)).round()
    exact = statistics.rank_correlation(a, b, "kendall")
    monkeypatch.setattr(resampling, "EXACT_KENDALL_LIMIT", 0)
    assert statistics.rank_correlation(a, b, "kendall") == pytest.approx(exact, abs=0.002)


def test_a_perfect_ranking_of_four_is_not_significant():
    row = fidelity_of(np.arange(4), {"a": np.arange(4)}).loc["a"]
    assert row.spearman_p == pytest.approx(2 / 24)
    assert row.spearman_low < 0


def test_a_backwards_proxy_keeps_its_sign():
    row = fidelity_of(np.arange(20), {"a": -np.arange(20)}).loc["a"]
    assert (row.spearman, row.kendall, row.precision) == pytest.approx((-1, -1, 0))
    assert row.spearman_high < 0
    assert row.regret == pytest.approx(17)


@pytest.mark.parametrize(
    ("truth", "score", "reason"),
    [
        ([1, 2, 3, 4], [5, 5, 5, 5], "score is constant"),
        ([5, 5, 5, 5], [1, 2, 3, 4], "ground truth is constant"),
        ([1, 2], [1, 2], "fewer than 3"),
        ([1, 2, 3, 4], [1, 2, np.inf, np.nan], "fewer than 3"),
        ([np.nan] * 4, [1, 2, 3, 4], "no ground truth"),
    ],
)
def test_undefined_has_a_reason_and_no_number(truth, score, reason):
    row = fidelity_of(truth, {"a": score}).loc["a"]
    assert reason in row.undefined
    assert row[["spearman", "kendall", "spearman_low"]].isna().all()


def test_row_order_changes_nothing(rng):
    truth = rng.integers(8, size=40)
    study = evidence_of(truth, {"a": rng.integers(3, size=(2, 40)), "params": truth // 3})
    shuffled = replace(study, scores=study.scores.sample(frac=1, random_state=1))
    pd.testing.assert_frame_equal(analyse(study), analyse(shuffled))


def test_tied_top_scores_share_the_places():
    row = fidelity_of(np.arange(12), {"a": np.arange(12) >= 6}).loc["a"]
    assert (row.k, row.precision, row.regret) == pytest.approx((3, 0.5, 10 - 8.5))


@pytest.mark.slow
def test_size_plus_noise_has_no_correlation_beyond_size(rng):
    size, skill, noise = rng.normal(size=(3, 1000))
    truth = size + skill / 2
    table = fidelity_of(
        truth, {"params": size, "echo": size + noise / 3, "real": truth + noise / 9}
    )
    echo = table.loc["echo"]
    assert echo.spearman > 0.8
    assert abs(echo.partial) < 0.1
    assert echo.difference == pytest.approx(echo.spearman - table.spearman["params"])
    assert list(table.index[table.beats_size]) == ["real"]


def test_the_baseline_is_the_better_size(rng):
    truth, noise = rng.normal(size=(2, 50))
    table = fidelity_of(truth, {"a": truth, "params": noise, "flops": truth + noise})
    assert table.baseline["a"] == "flops"


def test_size_controlled_is_the_correlation_within_equal_sizes(rng):
    size = np.arange(12).repeat(50)
    skill, noise = rng.normal(size=(2, 600))
    truth, score = rng.normal(size=12)[size] * 3 + skill, size + skill + noise
    shuffled = rng.permuted(truth.reshape(12, 50), axis=1).ravel()
    table = fidelity_of(truth, {"a": score, "shuffled": shuffled, "echo": -size}, params=size)
    ranks = pd.DataFrame({"score": score, "truth": truth}).rank()
    within = ranks - ranks.groupby(size).transform("mean")
    assert table.partial["a"] == pytest.approx(within.score.corr(within.truth))
    assert table.spearman["shuffled"] > 0.7
    assert table.partial_low["shuffled"] < 0 < table.partial_high["shuffled"] < 0.15
    assert np.isnan(table.partial["echo"])


@pytest.mark.parametrize("column", ["params", "macs"])
def test_size_controlled_removes_a_bent_relation_among_distinct_sizes(rng, column):
    sizes = {"params": rng.uniform(size=600), "macs": rng.uniform(size=600)}
    skill, noise = rng.normal(size=(2, 600)) / 3
    bend = np.sin(9 * sizes[column])
    table = fidelity_of(bend + skill, {"echo": bend + noise, "real": skill + noise}, **sizes)
    assert table.spearman["echo"] > 0.7
    assert abs(table.partial["echo"]) < 0.1
    assert table.partial["real"] > 0.55


@pytest.mark.slow
def test_published_scores_shuffled_within_equal_size_have_nothing_beyond_size(rng, shared_data):
    table = pd.read_csv(shared_data / "published" / "nb201-zero-cost.csv")
    shuffled = table.groupby("params").nwot.transform(rng.permutation)
    proxies = {"shuffled": shuffled, "l2_norm": table.l2_norm, "jacov": table.jacov}
    found = fidelity_of(table.accuracy, proxies, params=table.params)
    assert found.spearman["shuffled"] > 0.6
    assert list(found.partial[list(proxies)]) == pytest.approx([0, 0.02, 0.70], abs=0.03)


def test_the_top_of_a_prefix_is_its_own(rng):
    truth, score = rng.normal(size=(2, 150))
    score[24:] = np.nan
    row = fidelity_of(truth, {"slow": score, "cheap": truth}, planned=True).loc["slow"]
    top = np.argsort(truth[:24])[-10:]
    assert row.top_spearman == pytest.approx(stats.spearmanr(truth[top], score[top])[0])


def test_versus_is_paired_on_what_both_scored(rng):
    truth, *noise = rng.normal(size=(4, 150))
    rival, slow = truth + noise[0], np.where(np.arange(150) < 24, truth + noise[1], np.nan)
    proxies = {"rival": rival, "copy": rival, "slow": slow, "sharp": truth + noise[2] / 4}
    study = evidence_of(truth, proxies, planned=True)
    table = analyse(replace(study, versus="rival")).set_index("proxy")
    own, theirs = (stats.spearmanr(score[:24], truth[:24])[0] for score in (slow, rival))
    assert table.versus_difference["slow"] == pytest.approx(own - theirs)
    assert (table.versus_n["slow"], table.versus_n["sharp"]) == (24, 150)
    assert table.versus_difference_low["sharp"] > 0
    assert table.versus_difference_p["sharp"] < 0.001 < 0.05 < table.versus_difference_p["slow"]
    assert (table.versus_difference["copy"], table.versus_difference_p["copy"]) == (0, 1)
    assert np.isnan(table.versus_difference["rival"])
    assert "versus_difference" not in analyse(study)


def test_a_difference_just_reaches_zero_at_its_p_value(rng):
    truth, *noise = rng.normal(size=(3, 60))
    weights, sample = resampling.draw_weights(np.arange(60), 0), SampleSize.of(np.arange(60))
    good, fair = (
        Correlation(resampling.spearman_draws(score, truth, weights), sample)
        for score in (truth + noise[0] / 1.5, truth + noise[1] * 1.5)
    )
    p = good.p_value_against(fair)
    assert good.minus(fair, p * 0.99).low < 0 < good.minus(fair, p * 1.01).low
    assert fair.p_value_against(good) == pytest.approx(p)


def against_mean_of(runs, score):
    study = evidence_of(runs.mean(axis=0), {"a": score})
    references = [study.references.assign(seed=at, truth=run) for at, run in enumerate(runs)]
    return analyse(replace(study, references=pd.concat(references))).iloc[0]


@pytest.mark.parametrize("seeds", [2, 3, 4, 7, 8])
def test_the_ceiling_is_what_a_perfect_proxy_reaches(rng, seeds):
    quality = rng.normal(size=1500)
    row = against_mean_of(quality + 1.5 * rng.normal(size=(seeds, 1500)), quality)
    assert row.ceiling == pytest.approx(row.spearman, abs=0.04)
    assert row.ceiling_low < row.ceiling < row.ceiling_high


def test_many_noisy_seeds_give_the_ceiling_a_narrow_interval(rng):
    quality = rng.normal(size=60)
    row = against_mean_of(quality + 2 * rng.normal(size=(8, 60)), quality)
    assert 0.5 < row.ceiling_low < (1 / (1 + 4 / 8)) ** 0.5 < row.ceiling_high


def test_the_ceiling_counts_runs_that_diverge_in_any_seed(rng):
    quality = rng.normal(size=300)
    runs = 90 + quality + 0.4 * rng.normal(size=(8, 300))
    runs[5:][rng.random((3, 300)) < 0.15] = 10
    row = against_mean_of(runs, quality)
    assert row.reference_spearman > 0.8
    turns = (np.roll(runs, turn, axis=0) for turn in range(4))
    r = np.mean([stats.spearmanr(each[:4].mean(0), each[4:].mean(0))[0] for each in turns])
    assert row.ceiling == pytest.approx((2 * r / (1 + r)) ** 0.5)
    assert row.ceiling**2 < 0.7


def test_relatives_widen_the_interval_and_one_lineage_gives_none(rng):
    lineage = np.arange(8).repeat(10)
    truth, score = rng.normal(size=(2, 8))[:, lineage] + rng.normal(size=(2, 80)) / 10
    alone, related, single = (
        fidelity_of(truth, {"a": score}, lineage=labels).loc["a"] for labels in (np.nan, lineage, 0)
    )
    width = related.spearman_high - related.spearman_low
    assert width > 2 * (alone.spearman_high - alone.spearman_low)
    assert np.isnan([related.spearman_p, single.spearman_low]).all()
    assert single.spearman == pytest.approx(alone.spearman)
    assert "one lineage" in single.no_interval


def test_repeats_are_judged_singly_and_do_not_add_to_n(rng):
    truth = rng.normal(size=30)
    repeats = truth + 2 * rng.normal(size=(8, 30))
    row = fidelity_of(truth, {"a": repeats}).loc["a"]
    assert row.spearman == pytest.approx(np.mean([stats.spearmanr(r, truth)[0] for r in repeats]))
    assert (row.n, row.repeats) == (30, 8)


def test_spaces_are_never_pooled():
    rising = np.arange(10)
    parts = [evidence_of(rising + at, {"a": at - rising}, space=f"s{at}") for at in (0, 100)]
    study = replace(parts[0], scores=pd.concat([part.scores for part in parts]))
    assert list(analyse(study).spearman) == pytest.approx([-1, -1])


def test_failures_are_counted():
    row = fidelity_of(np.arange(6), {"a": [1, 2, 3, 4, np.nan, np.inf]}).loc["a"]
    assert (row.n, row.failed, row.evaluations) == (4, 2, 6)


def test_reference_seeds_are_compared(rng):
    study = noisy_study(count=2)
    first = study.references
    second = first.assign(seed=1, truth=first.truth + rng.normal(size=len(first)))
    row = analyse(replace(study, references=pd.concat([first, second]))).iloc[0]
    assert row.reference_spearman == pytest.approx(stats.spearmanr(first.truth, second.truth)[0])


def test_pareto_front_drops_dominated_and_unpriced_points():
    front = statistics.pareto_front([3, 1, 2, 2, np.nan, 4], [0.9, 0.2, 0.1, 0.5, 1, 0.9])
    assert list(front) == [1, 3, 0]


@pytest.mark.slow
def test_every_interval_covers_the_true_value_at_n_24():
    shares = coverage(np.arange(24), noise=0.5, trials=60)
    assert min(shares.values()) >= 0.86  # three standard errors below 95%
    assert np.mean(list(shares.values())) >= 0.94


@pytest.mark.slow
def test_a_learnt_predictors_interval_covers_the_luck_of_its_trainings():
    # With so few trainings among so many, the splits' own intervals cover under 0.8.
    assert learnt_coverage(n=400, trained=8, trials=50, width=4) >= 0.9


def test_the_strongest_of_many_useless_features_is_seldom_shown_to_matter(rng):
    studies = (rng.normal(size=(30, 21)) for _ in range(30))
    strongest = [telling_features(x[:, 1:], x[:, 0], ["feature"] * 20)[0] for x in studies]
    assert sum(not each.spearman_low < 0 < each.spearman_high for each in strongest) <= 3


def test_costs_come_from_the_one_hardware_that_timed_most_proxies():
    truth = np.arange(10)
    study = evidence_of(truth, dict.fromkeys("abc", truth), {"a": 1, "b": 2, "c": 3})
    rows = study.scores
    elsewhere = (rows.proxy == "c") | ((rows.proxy == "b") & (rows.truth > 1))
    rows = rows.assign(
        hardware=np.where(elsewhere, "fast", "slow"), seconds=rows.seconds.mask(elsewhere, 0.01)
    )
    copy = rows[rows.proxy == "a"].assign(proxy="d")
    table = analyse(replace(study, scores=pd.concat([rows, copy]))).set_index("proxy")
    assert list(table.seconds) == pytest.approx([1, 2, np.nan, 1], nan_ok=True)
    assert set(table.hardware) == {"slow"}


def test_an_earlier_predictor_weighs_its_features_alike():
    file = Path(__file__).parent / "released/0640661/calibrated/combined.json"
    saved = load_json(Saved, file, "a calibration", upgrade_predictor)
    width = sum(len(part.features) for part in saved.parts)
    assert saved.model.relevance == [1 / width] * width

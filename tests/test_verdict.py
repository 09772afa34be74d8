"""What a study may claim, and how it says so."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from harness.analyse.chance import adjusted_p_values
from harness.analyse.fidelity import analyse
from harness.analyse.verdict import judge, pair_alpha, to_separate
from harness.reporting.tables import leading, ranking
from harness.reporting.verdict import verdict
from tests.simulations import DESIGNS, false_chance_claims, false_size_claims
from tests.studies import evidence_of, few_resamples  # noqa: F401


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def said(study, **changes):
    study = replace(study, **changes)
    return verdict(analyse(study), study)


def with_spearman(rng, truth, rho):
    """A score whose Spearman correlation with the truth is within 0.02 of rho."""
    ranks = stats.zscore(stats.rankdata(truth))
    scores = rho * ranks + (1 - rho**2) ** 0.5 * rng.normal(size=(300, len(truth)))
    found = stats.zscore(stats.rankdata(scores, axis=1), axis=1) @ ranks / len(truth)
    return scores[np.flatnonzero(abs(found - rho) < 0.02)[0]]


def prefix(scores, n):
    return np.pad(scores, (0, n - len(scores)), constant_values=np.nan)


def test_one_proxys_p_value_is_the_usual_one_and_copies_cost_nothing(rng):
    truth, *noise = rng.normal(size=(21, 40))
    score = with_spearman(rng, truth, 0.33)

    def p(others):
        scores = {str(at): each[None] for at, each in enumerate([score, *others])}
        return adjusted_p_values(scores, truth, np.arange(40), 0)["0"]

    assert p([]) == pytest.approx(stats.spearmanr(score, truth).pvalue, abs=0.012)
    assert p([score] * 20) == p([])
    assert p(noise) > 0.3


@pytest.mark.slow
def test_seven_strong_proxies_among_33_beat_chance_on_20_architectures(rng):
    truth, *noise = rng.normal(size=(27, 20))
    strong = {f"strong{at}": with_spearman(rng, truth, 0.76 + at / 100) for at in range(7)}
    table = analyse(evidence_of(truth, strong | {f"p{at}": s for at, s in enumerate(noise)}))
    assert set(table.proxy[table.beats_chance]) == set(strong)


@pytest.mark.slow
@pytest.mark.parametrize(
    "design", ["150 and 24, with 3 repeats and ties", "64 in 12 lineages of 1 to 20"]
)
def test_useless_proxies_seldom_beat_chance(design):
    beats, differs = false_chance_claims(DESIGNS[design], 200, count=8)
    assert beats <= 0.05
    assert differs <= 0.08  # two standard errors above 5%


@pytest.mark.slow
def test_proxies_as_good_as_size_seldom_beat_it():
    assert false_size_claims(DESIGNS["150 and 24"], 40) <= 0.05


def test_a_good_proxy_beats_chance_among_relatives(rng):
    lineage = np.arange(96) // 4
    truth, noise = rng.normal(size=(2, 24))[:, lineage] + rng.normal(size=(2, 96)) / 3
    table = analyse(
        evidence_of(truth, {"good": truth + noise / 2, "noise": noise}, lineage=lineage)
    )
    assert list(table.proxy[table.beats_chance]) == ["good"]


@pytest.mark.slow
def test_a_clear_winner_is_recommended_with_a_cheaper_choice(rng):
    truth, noise = rng.normal(size=(2, 200))
    proxies = {"good": truth + noise / 9, "params": truth + noise, "wrong": -truth}
    study = evidence_of(truth, proxies, {"good": 60, "params": 0.01})
    items = said(study)
    assert items[0].startswith("Use good:")
    assert items[1].startswith("For 10 ms a network, use params")
    assert items[3].startswith("good beats network size")
    assert items[5].endswith("worse: wrong.")
    found = judge(analyse(study))
    assert (found.architectures_needed, found.architectures_to_separate) == (None, None)


@pytest.mark.parametrize("decimals", [9, 0])
def test_the_share_of_pairs_counts_a_tie_as_half(rng, decimals):
    truth, noise = rng.normal(size=(2, 60)).round(decimals)
    score = (truth + noise > 0).astype(float)
    better = np.subtract.outer(truth, truth) > 0
    expected = (np.sign(np.subtract.outer(score, score))[better].mean() + 1) / 2
    assert judge(analyse(evidence_of(truth, {"a": score}))).right_pairs == pytest.approx(expected)


def test_equal_proxies_have_no_clear_winner(rng):
    truth, *noise = rng.normal(size=(3, 24))
    items = said(evidence_of(truth, {"a": truth + noise[0] / 2, "b": truth + noise[1] / 2}))
    assert "not a clear winner" in items[0]
    assert "would show whether" in " ".join(items[:4])


@pytest.mark.parametrize(
    ("noise", "seconds", "n", "winner"),
    [
        (0.2, 4, 200, "run@4"),
        (0.5, 4, 200, "run@8"),
        (0.2, 7.9, 200, "run@8"),
        (0.2, 4, 30, "run@8"),
    ],
)
def test_the_cheapest_of_practically_equal_proxies_is_recommended(rng, noise, seconds, n, winner):
    truth, error = rng.normal(size=(2, 200))
    proxies = {"run@4": prefix((truth + noise * error)[:n], 200), "run@8": truth + 0.17 * error}
    study = evidence_of(truth, proxies, {"run@4": seconds, "run@8": 8}, planned=True)
    table = analyse(study)
    assert list(table.checkpoint) == ["8", "4"]
    assert judge(table).recommended == judge(table).by_budget[-1].proxy == winner
    assert ("run@8 is practically equal" in " ".join(verdict(table))) == (winner == "run@4")


@pytest.mark.slow
def test_the_luckiest_of_many_useless_proxies_is_named_but_not_recommended(rng):
    truth, *noise = rng.normal(size=(31, 20))
    table = analyse(evidence_of(truth, {f"p{at}": score for at, score in enumerate(noise)}))
    assert table.spearman.max() > 0.35
    assert judge(table).recommended is None
    assert verdict(table)[0].startswith("With 20 architectures, none of the 30 proxies is reliably")
    assert f"The best bet so far is {table.proxy[0]}:" in verdict(table)[0]


@pytest.mark.parametrize(("rho", "winner"), [(0.68, "solid"), (0.96, "slow")])
def test_a_small_sample_needs_a_large_lead(rng, rho, winner):
    truth = rng.normal(size=150)
    slow = prefix(with_spearman(rng, truth[:24], rho), 150)
    study = evidence_of(
        truth, {"solid": with_spearman(rng, truth, 0.6), "slow": slow}, planned=True
    )
    table = analyse(study)
    assert list(table.proxy[table.beats_chance]) == ["slow", "solid"]
    assert judge(table).recommended == winner
    words = " ".join(verdict(table))
    assert ("slow has a higher estimate" in words) == (winner == "solid")
    assert "ailed" not in words


@pytest.mark.parametrize("planned", [True, False])
def test_a_proxy_does_not_win_by_scoring_only_the_easy_architectures(rng, planned):
    truth, noise = rng.normal(size=(2, 600))
    whole = truth + noise
    ends = np.where(abs(whole) > 1.5, whole, np.nan)
    table = analyse(evidence_of(truth, {"whole": whole, "ends": ends}, planned=planned))
    assert table.proxy[0] == "ends"
    assert judge(table).recommended == "whole"
    assert not table["behind_best"].any()


def test_a_proxy_that_often_fails_is_flagged_and_passed_over(rng):
    truth, noise = rng.normal(size=(2, 60))
    flaky = np.where(np.arange(60) < 20, np.nan, truth)
    items = said(evidence_of(truth, {"flaky": flaky, "steady": truth + noise / 2}))
    assert items[0].startswith("Use steady")
    assert "Failed or unsupported too often to be recommended: flaky (20 of 60)." in items
    assert "would show whether" not in " ".join(items)


@pytest.mark.parametrize("n", [4, 30])
def test_a_proxy_that_ranks_backwards_is_never_the_best_bet(n):
    truth = np.arange(n)
    alone = analyse(evidence_of(truth, {"wrong": -truth}))
    assert (judge(alone).best_bet, len(judge(alone).rivals)) == (None, 0)
    assert "best bet" not in " ".join(verdict(alone))
    flaky = np.where(truth > 0.7 * n, np.nan, truth)
    assert judge(analyse(evidence_of(truth, {"wrong": -truth, "flaky": flaky}))).best_bet == "flaky"


def test_one_lineage_gives_no_recommendation():
    table = analyse(evidence_of(np.arange(20), {"a": np.arange(20)}, lineage=0))
    assert judge(table).recommended is None
    assert "one lineage" in verdict(table)[0]
    assert judge(table).architectures_needed >= 5 * 20


def test_a_large_study_of_useless_proxies_asks_for_no_more(rng):
    truth, noise = rng.normal(size=(2, 300))
    found = judge(analyse(evidence_of(truth, {"a": noise})))
    assert (found.outcome, found.architectures_needed) == ("useless", None)


def test_the_advised_size_finds_a_faint_proxy_four_times_in_five(rng):
    truth = rng.normal(size=24)
    table = analyse(evidence_of(truth, {"a": with_spearman(rng, truth, 0.3)}))
    truths, noise = rng.normal(size=(2, 400, judge(table).architectures_needed))
    ranks = stats.rankdata([truths, 0.313 * truths + 0.95 * noise], axis=2)
    assert 0.75 < np.mean(stats.pearsonr(*ranks, axis=1).pvalue < 0.05) < 0.92


def test_the_size_that_separates_two_strong_proxies_is_not_inflated_by_a_small_sample(rng):
    def draw(*shape):
        truth, first, second = rng.normal(size=(3, *shape))
        return truth, truth + first / 2, truth + second / 2

    truths, *scores = stats.rankdata(draw(300, 400), axis=2)
    gaps = np.subtract(*stats.pearsonr(truths[None], scores, axis=2).statistic)
    alpha = pair_alpha(33)
    exact = 400 * (gaps.std() * (stats.norm.isf(alpha / 2) + stats.norm.ppf(0.8)) / 0.1) ** 2
    studies = [draw(24) for _ in range(9)]
    tables = [analyse(evidence_of(truth, {"a": a, "b": b})) for truth, a, b in studies]
    advised = [to_separate(judge(table).rivals.iloc[0], alpha) for table in tables]
    assert exact < np.median(advised) < 4 * exact


def test_a_table_of_scores_is_told_to_add_rows(rng):
    truth = rng.normal(size=24)
    study = evidence_of(truth, {"a": with_spearman(rng, truth, 0.3)})
    needed = judge(analyse(study)).architectures_needed
    assert said(study)[1].startswith(f"About {needed} architectures would settle it. Add rows")


@pytest.mark.parametrize(
    ("low", "high", "chance", "flagged"),
    [(8, 15, 10, True), (8, 90, 10, False), (49, 56, 50, True), (4, 9, 0.1, False)],
)
def test_the_truths_range_is_given_and_truth_near_chance_is_flagged(low, high, chance, flagged):
    truth = np.linspace(low, high, 20)
    items = said(evidence_of(truth, {"zen": truth}), chance={"toy": chance})
    assert f"accuracy (%), runs from {low} to {high}." in " ".join(items)
    assert ("near chance" in items[1]) == flagged


def test_the_flag_reaches_a_verdict_on_several_spaces():
    truth = np.linspace(8, 15, 20)
    low, high = (evidence_of(truth * by, {"zen": truth}, space=f"x{by}") for by in (1, 6))
    items = said(low, scores=pd.concat([low.scores, high.scores]), chance={"x1": 10, "x6": 10})
    assert ["near chance" in item for item in items[1:]] == [True, False]


@pytest.mark.parametrize(("noise", "words"), [(0.3, "Given its noise,"), (2, "It is noisy:")])
def test_the_verdict_gives_the_ceiling(rng, noise, words):
    runs = rng.normal(size=100) + noise * rng.normal(size=(2, 100))
    study = evidence_of(runs.mean(axis=0), {"a": runs[0]})
    references = [study.references.assign(seed=at, truth=run) for at, run in enumerate(runs)]
    agreement = stats.spearmanr(*runs)[0]
    expected = f"{words} a perfect proxy would reach about {(2 / (1 + 1 / agreement)) ** 0.5:.2f} ["
    assert expected in " ".join(said(study, references=pd.concat(references)))


@pytest.mark.parametrize(
    ("low", "high", "words"),
    [
        (99.9912, 99.9934, "runs from 99.9912 to 99.9934."),
        (-2.50004, -2.50001, "runs from -2.50004 to -2.50001."),
        (0, 91.2345, "runs from 0 to 91.23."),
        (50, 50, "is 50 for every architecture."),
    ],
)
def test_a_narrow_truth_gets_the_digits_that_show_its_range(low, high, words):
    assert words in " ".join(said(evidence_of(np.linspace(low, high, 8), {"a": np.arange(8)})))


def test_a_missing_p_value_is_explained(rng):
    truth, noise = rng.normal(size=(2, 12))
    study = evidence_of(truth, {"a": truth, "b": noise}, lineage=np.arange(12) // 4)
    assert "both scored (too few lineages for a p-value)." in " ".join(said(study, versus="b"))


@pytest.mark.parametrize(("lineages", "rho", "blamed"), [(5, 0.99, True), (10, 0.1, False)])
def test_few_lineages_are_named_as_the_cause_of_doubt(rng, lineages, rho, blamed):
    truth = np.arange(20)
    scores = {"a": with_spearman(rng, truth, rho)}
    table = analyse(evidence_of(truth, scores, lineage=truth * lineages // 20))
    assert judge(table).outcome == ("related" if blamed else "undecided")
    assert ("5 lineages, and even a good proxy needs about 8" in verdict(table)[0]) == blamed
    assert ("not reliably better" in verdict(table)[0]) != blamed


@pytest.mark.parametrize(("size", "rho"), [(-0.98, 0.45), (-0.5, 0.9)])
def test_a_gain_over_a_size_that_ranks_backwards_is_put_in_its_place(rng, size, rho):
    truth = rng.normal(size=80)
    scores = {"params": with_spearman(rng, truth, size), "a": with_spearman(rng, truth, rho)}
    table = analyse(evidence_of(truth, scores))
    own, params = table.spearman
    (words,) = (item for item in verdict(table) if "beats network size" in item)
    assert words.endswith(f"params reversed reaches {-params:.2f}, against {own:.2f} for a.")
    assert ("preferring them ranks better" in words) == (-size > rho)
    assert ("not size reversed" in ranking(table, "").rows[0][-1]) == (-size > rho)


def test_a_comparison_with_a_rival_is_about_the_users_proxies_and_shows_them_all(rng):
    truth, *noise = rng.normal(size=(5, 30))
    mine = {f"mine{at}": scores for at, scores in enumerate(noise)}
    study = evidence_of(truth, {"rival": truth, "params": truth + noise[0] / 4, **mine})
    study = replace(study, versus="rival")
    (sentence,) = (item for item in said(study) if "differs from rival" in item)
    assert sentence.startswith("mine")
    assert len(leading(judge(analyse(study)), "rival").rows) == 6


def test_beating_chance_with_an_interval_that_includes_zero_is_explained():
    truth = np.arange(14)
    one_exception = said(evidence_of(truth, {"a": np.where(truth == 0, 11.5, truth)}))
    assert one_exception[0].startswith("Use a")
    assert "[-0." in one_exception[0]
    assert "still includes 0" in one_exception[1]
    assert "still includes 0" not in said(evidence_of(truth, {"a": truth}))[1]


def test_more_architectures_are_not_the_first_advice_for_truth_near_chance(rng):
    truth = np.linspace(8, 15, 20)
    study = evidence_of(truth, {"a": with_spearman(rng, truth, 0.3)})
    assert said(study, chance={"toy": 10})[2].startswith("Train the networks better before")

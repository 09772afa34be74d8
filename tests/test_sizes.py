"""Each proxy scores a prefix of one sample, whose size follows from its cost."""

from pathlib import Path

import pytest

import harness
from harness import InputError
from harness.contracts import Table
from harness.plan import sizes
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from harness.settings.sources import split_arguments
from tests.plugins import Backwards, Noisy, Slow, Widths
from tests.test_plan import plan

SLOW, NOISY = "tests.plugins:Slow", "tests.plugins:Noisy"
CHEAP = f"{__name__}:Cheap"


class Cheap(Noisy):
    def effort(self, train_images):
        return 30


class Tabled(Widths):
    def published_table(self, fetch):
        accuracy = {f"w{n}": [8 + n / 30] for n in range(1, 201)}
        return Table(accuracy=accuracy, data="digits", class_names=tuple("0123456789"))


def counts(result):
    return result.fidelity.set_index("proxy").n.to_dict()


@pytest.mark.slow
def test_by_default_cheap_proxies_score_many_and_slow_ones_the_first_24(widths, pool, monkeypatch):
    monkeypatch.setattr(sizes, "CHEAP_COUNT", 40)
    result = harness.run(proxies=[Cheap, Noisy, Slow(seconds=0)], spaces=Tabled, out="out")
    assert counts(result) == {"params": 40, "flops": 40, CHEAP: 40, NOISY: 24, SLOW: 24}
    scored = result.scores.groupby("proxy").architecture.agg(list)
    assert scored[SLOW] == scored[CHEAP][:24]
    assert not any("partial" in note or "cifar10" in note for note in result.notes)
    assert "chance" in " ".join(result.verdict)
    pool.ran.clear()
    for again in (harness.report(result.out), harness.run(result.out / "study.json")):
        assert counts(again) == counts(result)
    assert not pool.ran
    assert counts(harness.run("out/study.json", architectures=30, out="out"))[SLOW] == 30
    with pytest.raises(InputError, match="holds another study"):
        harness.run(proxies=[Cheap, Noisy, Slow(seconds=0)], spaces=Tabled, out="out")


def test_a_count_applies_to_every_proxy_and_trained_truth_keeps_its_24():
    for keys, size in (({"architectures": 30}, 30), ({"truth": "train"}, 24)):
        space = plan(**keys).spaces["nasnet"]
        assert (len(space.architectures), space.counts) == (size, {})


@pytest.mark.parametrize(
    ("keys", "shared", "slow"),
    [
        ({}, 100, {"reduced"}),
        ({"proxies": "zero-cost"}, 150, set()),
        ({"proxies": "nwot,reduced-adam"}, 100, set()),
        ({"proxies": "nwot,low-fidelity", "low-fidelity.epochs": 3}, 150, {"low"}),
    ],
)
def test_the_proxies_that_can_afford_it_share_one_sample(keys, shared, slow):
    space = plan(**keys).spaces["nasnet"]
    assert len(space.architectures) == shared
    assert set(space.counts.values()) <= {24}
    assert {name.partition("-")[0] for name in space.counts} == slow


def test_a_budget_is_shared_by_the_square_root_of_the_cost():
    costs = {"s": {"params": 0.001, "flops": 0.001, "quick": 0.01, "slow": 1.0}}
    found = sizes.counts_within(112, costs, {"s": 0}, {"s": 10**6})
    assert found == {"s": {"params": 1000, "flops": 1000, "quick": 1000, "slow": 100}}
    capped = sizes.counts_within(112, costs, {"s": 0}, {"s": 200})["s"]
    assert (capped["quick"], capped["slow"]) == (200, 109)
    trained = sizes.counts_within(1000, costs, {"s": 30}, {"s": 200})
    assert 950 < sizes.total_seconds(trained, costs, {"s": 30}) <= 1000


@pytest.mark.slow
def test_a_budget_sizes_a_study_from_measured_costs_and_resumes_it(widths, pool):
    keys = widths | {"proxies": [Noisy, Slow(seconds=0.1)], "out": "out"}
    result = harness.run(budget="4s", **keys)
    n = counts(result)
    assert sizes.PILOT < n[SLOW] < n[NOISY] == n["params"]
    assert n[SLOW] * 0.1 < 4
    pool.ran.clear()
    assert counts(harness.run(budget=4, **keys)) == n
    assert not pool.ran


def test_a_budget_that_is_too_short_says_so_and_a_small_space_is_used_up(widths):
    keys = widths | {"proxies": Backwards, "truth": "none"}
    assert any("too short" in note for note in harness.run(budget="1ms", **keys).notes)
    assert harness.run(budget="1h", **keys).scores.architecture.nunique() == 50


def test_a_rival_joins_the_study_and_a_mistyped_one_is_refused(widths):
    keys = widths | {"proxies": Backwards, "architectures": 12}
    rows = harness.run(versus="L2-norm", **keys).fidelity.set_index("proxy")
    expected = -1 - rows.spearman["l2_norm"]
    assert rows.versus_difference["tests.plugins:Backwards"] == pytest.approx(expected)
    assert plan(versus="reduced-adam").versus == "reduced-adam@2"
    with pytest.raises(InputError, match="Did you mean params"):
        harness.run(versus="parms", **keys)


def test_the_advised_command_is_the_same_study():
    line = "proxies=nwot,rwe spaces=macro preset=paper seed=3 rwe.images=2560 macro.channels=8"
    study = resolve(RunSettings, *split_arguments(f"{line} vary.nwot.batch=8,16".split()))
    again = resolve(RunSettings, None, study.as_keys())
    assert again.as_settings() == study.as_settings()
    assert plan().keys == {"proxies": "all", "spaces": "nasnet"}


def test_a_budget_takes_a_fair_sample_of_a_sorted_list(widths):
    Path("sorted.txt").write_text("".join(f"w{n}\n" for n in range(1, 51)))
    result = harness.run(proxies=Backwards, architectures="sorted.txt", budget="1ms", **widths)
    assert result.scores.architecture.nunique() == sizes.PILOT
    assert result.scores.truth.max() > 60


def test_a_rival_is_no_part_of_a_combination(widths):
    keys = {"versus": "l2_norm", "price": 0, "splits": 1, "architectures": 16}
    result = harness.calibrate(proxies=Noisy, **keys, **widths)
    assert "l2_norm" not in " ".join(result.curve.parts) + result.file.read_text()
    assert result.fidelity.set_index("proxy").versus_difference.notna()["combined"]

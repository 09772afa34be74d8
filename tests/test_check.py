import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import create_model
from scipy.stats import rankdata

import harness
from harness import InputError
from harness.cli import main
from harness.commands.check import gate
from tests.plugins import TRAINED, Noisy, width

NOISY = "tests.plugins:Noisy"
DEGRADED = {
    "shuffled": lambda self, build, data, seed: random.Random(seed).random(),
    "negated": lambda self, build, data, seed: -width(build),
    "constant": lambda self, build, data, seed: 1,
    "noisy": lambda self, build, data, seed: width(build) + random.Random(seed).gauss(0, 15),
    "mostly failing": lambda self, build, data, seed: (width(build), float("nan"))[seed % 2],
    "crashing": lambda self, build, data, seed: 1 / 0,
}


class Tunable(Noisy):
    noise: float = 1.0


@pytest.fixture
def baseline(widths, tmp_path_factory):
    store = tmp_path_factory.getbasetemp() / "baselines.sqlite"  # computed once for all tests
    keys = {"repeats": 3, "architectures": 24, "out": "baseline", "store": store}
    return harness.run(proxies=Noisy(noise=5), **keys, **widths).out


@pytest.mark.slow
def test_unchanged_code_passes_on_fresh_scores_and_on_other_seeds(baseline, pool, capsys):
    pool.ran.clear()
    Path("truth.csv").unlink()
    assert main(["check", str(baseline), "out=gate"]) == 0
    assert len(pool.ran) == 3 * 3 * 24
    printed = capsys.readouterr().out
    assert printed == Path("gate/check.md").read_text()
    assert "gate: passed" in printed
    assert harness.check(baseline, seed=10).passed


@pytest.mark.slow
@pytest.mark.parametrize("fault", DEGRADED)
def test_a_degraded_proxy_fails_though_its_old_scores_are_stored(baseline, fault, monkeypatch):
    monkeypatch.setattr(Noisy, "evaluate", DEGRADED[fault])
    result = harness.check(baseline)
    assert not result.passed
    assert result.table.proxy[~result.table.passed].tolist() == [NOISY]


@pytest.mark.slow
def test_other_settings_can_be_gated(baseline, capsys):
    assert main(["check", str(baseline), "Noisy.noise=1"]) == 0
    assert main(["check", str(baseline), "Noisy.noise=30"]) == 1
    assert "FAIL: fidelity dropped" in capsys.readouterr().out
    assert harness.check(baseline, Noisy={"noise": 30}, tolerance=1).passed


@pytest.mark.slow
def test_trained_references_are_frozen(widths, pool):
    keys = widths | TRAINED | {"architectures": 8}
    harness.run(proxies=Noisy(noise=0), out="baseline", **keys)
    pool.ran.clear()
    assert harness.check("baseline").passed
    assert {name for name, _ in pool.ran} == {NOISY, "params", "flops"}


@pytest.mark.slow
def test_a_changed_default_is_gated(widths, monkeypatch):
    harness.run(proxies=Tunable, repeats=2, architectures=16, out="baseline", **widths)
    edited = create_model("Tunable", __base__=Tunable, __module__=__name__, sign=(int, -1))
    monkeypatch.setitem(globals(), "Tunable", edited)
    assert not harness.check("baseline").passed


@pytest.mark.slow
def test_a_baseline_without_a_correlation_gates_nothing(widths):
    harness.run(proxies=Noisy(noise=0, sign=0), out="baseline", **widths)
    with pytest.raises(InputError, match="nothing can fail"):
        harness.check("baseline")


@pytest.mark.slow
def test_a_baselines_one_lucky_seed_fails_no_other(widths):
    Path("sample.txt").write_text("".join(f"w{number}\n" for number in range(2, 50, 4)))
    keys = widths | {"proxies": Noisy(noise=10), "architectures": "sample.txt"}
    rows = harness.run(repeats=4, out="four", **keys).scores.query("proxy == @NOISY")
    each = pd.Series(
        {seed: own.score.corr(own.truth, "spearman") for seed, own in rows.groupby("seed")}
    )
    harness.run(seed=int(each.idxmax()), out="baseline", **keys)
    same, other = (
        harness.check("baseline", seed=int(seed)).table.set_index("proxy").loc[NOISY]
        for seed in (each.idxmax(), each.idxmin())
    )
    assert (same.passed, same.repeats) == (True, 1)
    assert (other.passed, other.repeats) == (True, 3)
    assert other.baseline - other.spearman > 0.02


@pytest.mark.parametrize("repeats", [1, 2])
@pytest.mark.parametrize(("architectures", "noise"), [(12, 1), (40, 1), (40, 0.2)])
def test_luck_alone_seldom_exceeds_the_tolerance(architectures, noise, repeats):
    rng, exceeded = np.random.default_rng(0), []
    for _ in range(100):
        truth, bias = rng.normal(size=(2, architectures))
        runs = truth + bias + rng.normal(0, noise, (repeats + gate.SEEDS, architectures))
        each = pd.Series(np.corrcoef(rankdata([truth, *runs], axis=1))[0, 1:])
        then, now = each[:repeats], each[repeats:]
        old = {"spearman": then.mean(), "spearman_sd": then.std(), "repeats": repeats}
        allowed = gate.tolerance_of(old, runs[repeats:], truth, gate.FALSE_ALARMS)
        exceeded.append(then.mean() - now.mean() > allowed)
    assert np.mean(exceeded) <= 0.05


@pytest.mark.slow
def test_a_proxy_that_no_seed_moves_is_guarded_tightly(widths, monkeypatch):
    harness.run(proxies=Noisy(noise=0), architectures=24, out="baseline", **widths)
    monkeypatch.setattr(Noisy, "evaluate", lambda _, build, *__: width(build) // 17)
    row = harness.check("baseline").table.set_index("proxy").loc[NOISY]
    assert (row.passed, row.tolerance) == (False, 0.02)
    assert row.spearman > 0.85


@pytest.mark.slow
def test_scores_that_have_fallen_must_still_rank(widths, monkeypatch):
    harness.run(proxies=Noisy(noise=8), architectures=12, out="baseline", **widths)
    evaluate = Noisy.evaluate
    monkeypatch.setattr(Noisy, "evaluate", lambda *given: evaluate(*given) - 100)
    assert harness.check("baseline").passed
    monkeypatch.setattr(Noisy, "evaluate", DEGRADED["shuffled"])
    result = harness.check("baseline", tolerance=1.9)
    assert "FAIL: mean score fell" in result.markdown


@pytest.mark.slow
def test_what_cannot_be_checked_is_refused(baseline):
    with pytest.raises(InputError, match="frozen"):
        harness.check(baseline, architectures=5)
    with pytest.raises(InputError, match="no proxy"):
        harness.check(baseline, proxies="nwot,snip")
    with pytest.raises(InputError, match="Noisy ungated"):
        harness.check(baseline, proxies="flops")
    (baseline / "fidelity.csv").write_text("space\n")
    with pytest.raises(InputError, match="missing or changed"):
        harness.check(baseline)

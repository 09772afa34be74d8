"""The atlas on made-up and toy studies, and the published figures that the README repeats."""

import json
import lzma
import re
import shutil
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from benchmarks.atlas import advice, claims, epochs, learning, published, report, selection, studies
from benchmarks.atlas.pack import pack
from benchmarks.atlas.results import REPORTS, SPACES, TUNED, Atlas, SpaceStudy
from benchmarks.search_quality import over_seeds
from benchmarks.select_quality import (
    LARGEST,
    PLAIN,
    SELECT,
    TPE,
    UNSCREENED,
    WITHIN,
    selections,
    tpe,
)
from harness.analyse.fidelity import analyse, difference
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from harness.support.text import DASH, duration, estimate
from tests.studies import evidence_of, few_resamples, skip_figures, without_figures  # noqa: F401

NOISE = {"sharp": 0.3, "meco": 1, "params": 2, "flops": 3}


def made_up(name, noise, table=None):
    rng, table = np.random.default_rng(list(name.encode())), table or name
    truth = rng.normal(size=40)
    proxies = {proxy: truth + level * rng.normal(size=40) for proxy, level in noise.items()}
    evidence = evidence_of(truth, proxies, dict.fromkeys(noise, 1.0), table, hardware="one CPU")
    facts = {"Images": "some images"}
    return SpaceStudy(name, evidence.scores, analyse(evidence), {table: "made up"}, facts, [])


def with_interval(name, value, margin):
    return {name: value, f"{name}_low": value - margin, f"{name}_high": value + margin}


@pytest.fixture(scope="module")
def atlas():
    spaces = [
        made_up("nb201", NOISE | {"perfect": 0, "rwe": 4, TUNED: 2}, "nb201/cifar10"),
        made_up("darts", NOISE),
        made_up("torchvision", NOISE | {"sharp": 50, "params": 0.1}),
    ]
    kinds = (learning.BOTH, learning.WIRING)
    curve = [
        {"space": table, "inputs": inputs, "trainings": count, "split": split, "n": 900 - count}
        | with_interval("spearman", start + count / 1000 - (inputs == learning.WIRING), 0.1)
        | {"seconds": 1}
        for table, start in (("nb201/cifar10", 0.8), ("darts", 0.4))
        for inputs, count, split in product(kinds, learning.TRAININGS, (1, 2))
    ]
    seeds = [
        {"case": case, "trainings": 6, WITHIN: 1, SELECT: 90 + lead, PLAIN: 90, UNSCREENED: 88}
        | {LARGEST: 87, TPE: 85 if case == "easy" else np.nan}
        for case, leads in (("easy", [0.4, 0.5, 0.6]), ("hard", [-0.2, 0, 0.1]))
        for lead in leads
    ]
    return Atlas(spaces, pd.DataFrame(curve), pd.DataFrame(seeds))


def test_the_answers_follow_the_measurements(atlas):
    headline, untrained, trained, _, selected = advice.answers(atlas)
    # "perfect" ran on one space only, and torchvision is no search space.
    assert headline == "With no trained networks, start with sharp."
    assert re.search("over 2 search spaces.* more than params.* more than meco", untrained)
    assert untrained.endswith("the next best. But on torchvision, size alone ranks better.")
    assert re.search(
        r"0\.62 \[.*0\.65 \[.*0\.70 \[.*nb201/cifar10.* 0\.85 \[0\.75, 0\.95]", trained
    )
    assert re.search(r"90\.50 \[90\.25, 90\.75].*90\.00 .*87\.00 .*TPE 85\.00", selected)
    assert selected.endswith("ahead of plain screening in 1 of the 2 tests below.")
    assert selection.glance(atlas.selections).rows[1][-1].text == DASH


def test_the_epochs_that_are_enough_are_those_of_the_verdict_on_the_curves():
    verdict = json.loads((REPORTS / "curves" / "verdict.json").read_text())["spaces"]
    points = epochs.stopping_points().query("metric != 'training accuracy'")
    assert list(zip(points.space, points.epoch, points.full, points.enough, strict=True)) == [
        (space, entry["epoch"], entry["last_epoch"], entry["outcome"] == "enough")
        for space, entries in verdict.items()
        for entry in entries
    ]


def test_tpe_pays_for_no_repeat_and_nothing_past_the_limits_and_chooses_on_validation():
    asked = []

    def validation(texts):
        asked.extend(texts)
        return {text: text.count("conv") for text in texts}

    rival = SimpleNamespace(
        settings=SimpleNamespace(seed=0, trainings=15),
        pool=SimpleNamespace(within_limits=lambda texts: [t for t in texts if "pool" not in t]),
        chosen_on=validation,
        truth=SimpleNamespace(of=lambda texts: {text: -text.count("conv") for text in texts}),
    )
    assert tpe(rival) == -max(text.count("conv") for text in asked)
    assert len(set(asked)) == 15
    assert not [text for text in asked if "pool" in text]


def test_seeds_that_agree_get_a_count_and_no_interval():
    assert str(over_seeds(pd.Series([94.37] * 10))) == "94.37 (94.37 in 10 of 10 seeds)"
    assert str(over_seeds(pd.Series([94.0] * 9 + [93.0]))) == "93.90 (94.00 in 9 of 10 seeds)"


@pytest.mark.slow
def test_each_seed_of_a_selection_has_a_pool_of_its_own(widths, pool):
    truth = {f"w{width}": 40 + width for width in range(1, 51)}
    keys = {"spaces": widths["spaces"], "truth": truth, "pool": 6, "trainings": 2, "seeds": 3}
    seeds = selections(None, keys)
    assert seeds["random picks"].nunique() == 3
    assert (seeds["select"] == seeds["largest first"]).all()


def test_a_mean_lead_is_surer_than_its_parts(atlas):
    leads = np.array([difference(s.scores, "sharp", "flops", 2026) for s in atlas.search_studies])
    mean = advice.mean_lead(atlas, "sharp", "flops")
    assert mean.value == pytest.approx(leads[:, 0].mean())
    assert mean.high - mean.low == pytest.approx(np.ptp(leads, axis=1).mean() / 2**0.5, rel=0.05)


def test_the_report_names_no_architecture_and_says_what_was_not_run(atlas, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "write_report", without_figures)
    page = report.write(atlas, tmp_path).read_text()
    assert f"<dt>Not run, to save time</dt><dd>perfect, rwe, {TUNED}</dd>" in page
    assert re.search(r"<td>meco</td>.*?>0\.89<.*?>unknown<.*?Jiang", page, re.DOTALL)
    assert not [file for file in tmp_path.iterdir() if "net0000" in file.read_text()]


def test_a_claim_follows_its_measurements(tmp_path, monkeypatch):
    shutil.copytree(REPORTS, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("figures"))
    monkeypatch.setattr(claims, "REPORTS", tmp_path)
    file = tmp_path / "protocol" / "statistics.csv"
    protocol = pd.read_csv(file)
    lead = protocol.space.map({"nasnet": 0.3, "macro": 0.3, "nb201": 0.3, "nbmacro": -0.3})
    lead = lead.where(protocol["sample"] == "final generations", 0)
    figures = with_interval("rwe_lead", lead, 0.1) | with_interval("spearman", 0.7, 0.1)
    protocol.assign(**figures).to_csv(file)
    for file in tmp_path.glob("rwe-*/fidelity.csv"):
        pd.read_csv(file).assign(**with_interval("spearman", 0.7, 0.1)).to_csv(file)
    assert [row[-1] for row in claims.claims().rows[:4]] == [
        "Failed at this scale",
        "Failed on nbmacro, at this scale",
        "Undecided at this scale",
        "Held at this scale",
    ]


@pytest.mark.parametrize("space", SPACES)
def test_each_study_file_has_keys_that_exist(space):
    assert list(resolve(RunSettings, studies.study_file(space), {}).spaces) == [space]


@pytest.mark.slow
def test_a_toy_atlas_is_rebuilt_from_its_packed_store(tmp_path, pool, monkeypatch):
    (tmp_path / "macro.toml").write_text(
        'proxies = ["l2_norm"]\nspaces = ["macro"]\narchitectures = 10\nzero-cost.channels = 1'
    )
    monkeypatch.setattr(studies, "HERE", tmp_path)
    monkeypatch.setattr(learning, "TRAININGS", (6,))
    monkeypatch.setattr(learning, "SPLITS", 1)
    skip_figures(monkeypatch)
    first, second, packed = (tmp_path / name for name in ("first", "second", "packed"))
    study = studies.measure("macro", {"store": first})
    assert study.facts["Size"].startswith("The proxies saw 1 channels. The full size is ")
    pool.ran.clear()
    curve = learning.measure("macro", {"store": first})
    assert {proxy for proxy, _ in pool.ran} == {"structure"}
    assert list(curve.n) == [4, 4]

    pack(first, packed)
    second.write_bytes(lzma.decompress(packed.read_bytes()))
    assert study.scores.architecture[0].encode() in first.read_bytes()
    assert study.scores.architecture[0].encode() not in second.read_bytes()
    pool.ran.clear()
    pd.testing.assert_frame_equal(learning.measure("macro", {"store": second}), curve)
    assert not pool.ran


def test_the_figures_for_suite_zero_are_those_of_its_scores(shared_data):
    scores = pd.read_csv(shared_data / "published" / "nb201-zero-cost.csv")
    quoted = published.figures().query("source == 'Krishnakumar et al. (2022)'")
    computed = scores[quoted.proxy].corrwith(scores.accuracy, method="spearman")
    assert list(quoted.published) == pytest.approx(list(computed), abs=5e-4)
    assert set(quoted.published_n) == {len(scores)}


def test_the_readme_repeats_the_published_figures():
    readme = (REPORTS.parent / "README.md").read_text()
    section = readme.partition("## What it finds")[2].partition("\n## ")[0]
    fidelity = pd.read_csv(REPORTS / "atlas" / "fidelity.csv").set_index(["proxy", "space"])
    curve = learning.means(pd.read_csv(REPORTS / "atlas" / "curve.csv"))
    tables = ["nb201/cifar10", *SPACES[1:-1]]
    rows = re.findall(r"^\| (?:`(\w+)`|Learnt from (\d+)).*?\| (.*) \|$", section, re.MULTILINE)
    assert len(rows) == section.count("\n| ") - 2 > 3
    for proxy, trainings, cells in rows:
        own = fidelity.loc[proxy] if proxy else curve.loc[:, learning.BOTH, int(trainings)]
        figures = own.loc[tables, advice.SPEARMAN].to_numpy()
        cost = duration(own.seconds[tables[0]])
        assert cells.split(" | ") == [*(estimate(*row) for row in figures), cost]
    sizes = fidelity.loc["flops"].n[tables]
    assert re.findall(r"n = (\d+)", section) == list(map(str, sizes))

"""The advice on a larger study. Each command is planned, and none is run."""

import json
import shlex
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from harness.analyse.fidelity import analyse
from harness.analyse.verdict import judge
from harness.data import digits
from harness.evaluate.store import Store
from harness.experiment.study import gather_evidence
from harness.plan.checks import check_early
from harness.plan.model import DataFacts
from harness.plan.planner import make_plan
from harness.render.document import Code
from harness.reporting.larger_study import LargerStudy
from harness.reporting.verdict_file import write_verdict
from harness.reporting.wording import verdict
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from harness.settings.sources import split_arguments

DIGITS = DataFacts.of(digits.load())
RUN = "python -m harness run"
WIDTHS = "spaces=tests.plugins:Widths"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(command):
    study = resolve(RunSettings, *split_arguments(shlex.split(command.removeprefix(RUN))))
    check_early(study)
    return make_plan(study, DIGITS, {})[0]


@pytest.fixture
def evidence_of(tmp_path):
    """The evidence of a study with made-up scores: noise, plus so much of the truth."""

    def evidence(keys, signal=None, seconds=None):
        with closing(Store(tmp_path / "store.sqlite")) as store:
            empty = gather_evidence(planned(keys), store)
        scores, rng = empty.scores, np.random.default_rng(0)
        truth = scores.truth.astype(float).fillna(pd.Series(scores.architecture.factorize()[0]))
        share = scores.proxy.map(signal or {}).fillna(0)
        scores = scores.assign(
            truth=truth,
            score=share * truth.rank(pct=True) + rng.random(len(scores)),
            seconds=scores.proxy.map(seconds or {}).fillna(0.001),
            status="ok",
        )
        return replace(empty, scores=scores)

    return evidence


def advice(evidence, needed):
    """The sentences as one text, and the plan of each command."""
    items = list(LargerStudy(judge(analyse(evidence)), evidence).advice("More.", needed))
    plans = [planned(item.text) for item in items if isinstance(item, Code)]
    return " ".join(item for item in items if isinstance(item, str)), plans


def test_each_space_gets_a_command_of_its_own(evidence_of, tmp_path):
    evidence = evidence_of(
        "proxies=nwot spaces=nasnet,macro architectures=8 nasnet.channels=6 macro.channels=6"
    )
    fidelity = analyse(evidence)
    spaces = {space: judge(rows) for space, rows in fidelity.groupby("space")}
    write_verdict(spaces, evidence, tmp_path / "verdict.json")
    entries = json.loads((tmp_path / "verdict.json").read_text())
    lines = verdict(fidelity, evidence)[1:]
    for space, other, line in zip(["macro", "nasnet"], ["nasnet", "macro"], lines, strict=True):
        for command in entries[space]["command"], line.partition("Run: ")[2]:
            plan = planned(command)
            assert list(plan.spaces) == [space]
            assert plan.settings[space]["channels"] == 6
            assert other not in command
        plan = planned(entries[space]["command"])
        count = len(plan.spaces[space].architectures)
        assert count == entries[space]["architectures_needed"]
        assert entries[space]["trainings"] == count * len(plan.reference_seeds)


@pytest.mark.parametrize(
    "keys", ["spaces=deepneat", "spaces=macro", "spaces=nasnet preset=paper reference.epochs=1"]
)
def test_a_short_table_is_used_up_and_then_continued_by_its_own_recipe(evidence_of, keys):
    (whole,) = planned(f"{keys} proxies=nwot architectures=all").spaces.values()
    rows, name, original = whole.available, whole.identity.name, planned(whole.table.command)
    words, (free, trained) = advice(evidence_of(f"{keys} proxies=nwot architectures=8"), rows + 5)
    assert (free.reference, free.spaces[name].architectures) == (None, whole.architectures)
    assert trained.reference.identity == original.reference.identity
    assert trained.reference_seeds == original.reference_seeds
    assert trained.settings[name] == original.settings[name]
    assert len(set(trained.spaces[name].architectures) - set(whole.architectures)) == rows + 5
    trainings = (rows + 5) * len(original.reference_seeds)
    assert words.index("cost no training") < words.index(f"means {trainings:,} full trainings")


def test_a_table_that_is_used_up_is_not_offered_again(evidence_of):
    evidence = evidence_of("proxies=nwot spaces=macro architectures=all")
    words, (plan,) = advice(evidence, evidence.available["macro"] + 1)
    assert plan.reference
    assert "cost no training" not in words


def test_a_study_that_trains_counts_only_the_further_trainings(evidence_of):
    evidence = evidence_of(f"proxies=nwot {WIDTHS} truth=train truth_repeats=3 architectures=8")
    words, (plan,) = advice(evidence, 20)
    assert "36 full trainings: 12 new networks with 3 seeds each" in words
    assert plan.settings["skip"] == 0


def test_the_users_own_files_are_never_dropped(evidence_of, tmp_path):
    rows = "".join(f"w{width},{width + 40}\n" for width in range(1, 21))
    (tmp_path / "my truth.csv").write_text(f"architecture,accuracy\n{rows}")
    (tmp_path / "list.txt").write_text("".join(f"w{width}\n" for width in range(1, 9)))
    keys = f"proxies=nwot {WIDTHS} 'truth=my truth.csv'"
    counted = evidence_of(f"{keys} architectures=8")
    assert advice(counted, 20)[1][0].settings["truth"] == "my truth.csv"
    assert advice(counted, 21) == (
        "More. First try architectures=20, which costs no training. The table of ground truth has "
        "only 20, so add rows to my truth.csv, and run the study on them all.",
        [],
    )
    assert advice(evidence_of(f"{keys} architectures=list.txt"), 20) == (
        "More. Add architectures to list.txt, each with a row in my truth.csv, and run the study "
        "again.",
        [],
    )


@pytest.mark.parametrize(("needed", "skip"), [(100, 30), (190, 0)])
def test_slow_proxies_stay_only_if_they_are_in_question(evidence_of, needed, skip):
    evidence = evidence_of(
        "proxies=nwot,zen,snip,synflow,rwe vary.rwe.images=64,128 versus=synflow architectures=30",
        signal={"zen": 4, "nwot": 4},
        seconds={"zen": 9, "synflow": 9, "rwe(images=64)": 9, "rwe(images=128)": 9},
    )
    words, (plan,) = advice(evidence, needed)
    assert set(plan.proxies) == {"params", "flops", "nwot", "zen", "snip", "synflow"}
    assert "leaves out rwe" in words
    assert f"about {needed * 18 / 60:.0f} min" in words
    assert plan.settings["skip"] == skip
    assert ("doubt a narrow win" in words) == (skip == 0)


def test_a_variant_in_question_is_asked_for_by_its_proxys_name(evidence_of):
    evidence = evidence_of(
        "proxies=rwe,zen vary.rwe.images=64,128 architectures=30",
        signal={"rwe(images=64)": 4, "rwe(images=128)": 4},
        seconds={"zen": 9},
    )
    (plan,) = advice(evidence, 100)[1]
    assert set(plan.proxies) == {"params", "flops", "rwe(images=64)", "rwe(images=128)"}


def test_a_study_file_keeps_its_proxies_and_its_held_out_side(evidence_of, tmp_path):
    (tmp_path / "best.toml").write_text('format = 1\nproxies = "nwot,zen,snip"\nskip = 10\n')
    evidence = evidence_of("best.toml architectures=8", seconds={"zen": 9, "snip": 9, "nwot": 9})
    evidence = replace(evidence, command=f"{RUN} best.toml")
    rows = evidence.available["nasnet"]
    free, trained = advice(evidence, rows + 1)[1]
    assert (free.settings["skip"], trained.settings["skip"]) == (10, rows + 10)
    assert len(free.proxies) == len(trained.proxies) == 5


def test_a_study_from_python_is_given_the_keys(evidence_of):
    evidence = evidence_of("proxies=nwot spaces=deepneat architectures=all")
    words, plans = advice(replace(evidence, command="", from_python=True), 5000)
    keys = words.partition("your call: ")[2].partition(". Here")[0]
    assert not plans
    assert {"architectures=5000", "truth=train", "reference.optimizer=adam"} <= set(keys.split())


def test_no_command_asks_for_more_than_a_study_takes(evidence_of):
    words, plans = advice(evidence_of("proxies=nwot architectures=8"), 200_000)
    assert (words, plans) == ("More. A study takes at most 100,000.", [])


def test_the_users_own_proxy_is_never_left_out(evidence_of):
    own = "tests.plugins:Noisy"
    keys = f"proxies=nwot,snip,rwe,{own} architectures=24"
    evidence = evidence_of(keys, {"nwot": 3, "snip": 3}, {"rwe": 5, own: 5})
    words, (plan,) = advice(evidence, 150)
    assert "leaves out rwe." in words
    assert own in plan.proxies


def test_a_slow_proxy_with_a_higher_estimate_than_the_best_bets_is_kept(evidence_of):
    signal = {"nwot": 1.2, "snip": 1.1, "rwe": 1.6}
    evidence = evidence_of(
        "proxies=nwot,snip,rwe,low-fidelity", signal, {"rwe": 5, "low-fidelity": 5}
    )
    found = judge(analyse(evidence))
    assert "rwe" not in found.in_question
    assert found.rows.set_index("proxy").spearman.idxmax() == "rwe"
    words, (plan,) = advice(evidence, 200)
    assert "leaves out low-fidelity." in words
    assert "rwe" in plan.proxies

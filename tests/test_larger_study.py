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
from harness.reporting.advice import advice, next_step
from harness.reporting.verdict import verdict, write_verdict
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from harness.settings.sources import split_arguments
from harness.support.text import duration
from tests.studies import few_resamples  # noqa: F401

DIGITS = DataFacts.of(digits.load())
RUN = "python -m harness run"
WIDTHS = "spaces=tests.plugins:Widths"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(command):
    config = resolve(RunSettings, *split_arguments(shlex.split(command.removeprefix(RUN))))
    check_early(config)
    return make_plan(config, DIGITS, {})[0]


@pytest.fixture
def evidence_of(tmp_path):
    """The evidence of a study with random scores, which cost nothing unless `seconds` says so."""

    def evidence(keys, seconds=None):
        with closing(Store(tmp_path / "store.sqlite")) as store:
            empty = gather_evidence(planned(keys), store)
        scores, rng = empty.scores, np.random.default_rng(0)
        scores = scores.assign(
            truth=scores.truth.fillna(pd.Series(scores.architecture.factorize()[0])),
            score=rng.random(len(scores)),
            seconds=scores.proxy.map(seconds or {}).fillna(0),
            status="ok",
        )
        return replace(empty, scores=scores)

    return evidence


def advised(evidence, needed):
    """The sentences as one text, and the plan of each command."""
    found = judge(analyse(evidence))
    items = list(advice("More.", found, evidence.growth[found.best.space], needed))
    plans = [planned(item.text) for item in items if isinstance(item, Code)]
    return " ".join(item for item in items if isinstance(item, str)), plans


def step(evidence, needed):
    (growth,) = evidence.growth.values()
    return next_step(judge(analyse(evidence)), growth, needed)


def test_published_runs_add_nothing_to_the_next_steps_time(evidence_of):
    evidence = evidence_of("proxies=nwot spaces=nasnet architectures=8", {"nwot": 2})
    rows = evidence.scores.query("proxy == 'nwot'")
    rows = rows.assign(proxy="run@12", seconds=np.nan, published_seconds=60.0)
    both = replace(evidence, scores=pd.concat([evidence.scores, rows], ignore_index=True))
    assert step(both, 20) is None
    assert step(replace(both, families={"run@12": "published"}), 20) == step(evidence, 20)


def test_each_space_gets_a_command_of_its_own(evidence_of, tmp_path):
    evidence = evidence_of(
        "proxies=nwot spaces=nasnet,macro architectures=8 nasnet.channels=4 macro.channels=2"
    )
    fidelity = analyse(evidence)
    spaces = {space: judge(rows) for space, rows in fidelity.groupby("space")}
    write_verdict(spaces, evidence, tmp_path / "verdict.json", {})
    entries = json.loads((tmp_path / "verdict.json").read_text())
    for (space, entry), line in zip(entries.items(), verdict(fidelity, evidence)[1:], strict=True):
        assert line.partition("Run: ")[2] == entry["command"]
        plan = planned(entry["command"])
        count = len(plan.spaces.pop(space).architectures)
        assert plan.spaces == {}
        assert count in (entry["architectures_needed"], evidence.growth[space].rows)
        assert entry["trainings"] == count * len(plan.reference_seeds)
        training = evidence.growth[space].training_seconds
        assert entry["command_seconds"] == entry["trainings"] * training


@pytest.mark.parametrize("keys", ["spaces=macro", "spaces=macro reference.epochs=1"])
def test_a_short_table_is_used_up_and_then_continued_by_its_own_recipe(evidence_of, keys):
    (whole,) = planned(f"{keys} proxies=nwot architectures=all").spaces.values()
    rows, name, original = whole.available, whole.identity.name, planned(whole.table.command)
    evidence = evidence_of(f"{keys} proxies=nwot architectures=8", {"nwot": 2})
    words, (free, trained) = advised(evidence, rows + 5)
    assert (free.reference, free.spaces[name].architectures) == (None, whole.architectures)
    assert trained.reference.identity == original.reference.identity
    assert trained.reference_seeds == original.reference_seeds
    assert trained.settings[name] == original.settings[name]
    assert len(set(trained.spaces[name].architectures) - set(whole.architectures)) == rows + 5
    training = len(original.reference_seeds) * whole.table.seconds
    assert duration((rows - 8) * 2) in words
    assert duration((rows + 5) * (2 + training)) in words


def test_a_table_that_is_used_up_is_not_offered_again(evidence_of):
    (plan,) = advised(evidence_of("proxies=nwot spaces=macro architectures=all"), 100)[1]
    assert plan.reference


def test_the_time_counts_every_run_once_and_nothing_that_is_stored(evidence_of):
    seconds = {"nwot": 1, "reduced-adam@1": 10, "reduced-adam@2": 20}
    evidence = evidence_of("proxies=nwot,reduced-adam architectures=8 repeats=2", seconds)
    assert step(evidence, 30)[2:] == pytest.approx((0, 22 * 2 * 21))


def test_a_study_that_trains_counts_only_the_further_trainings(evidence_of):
    evidence = evidence_of(f"proxies=nwot {WIDTHS} truth=train truth_repeats=3 architectures=8")
    (growth,) = evidence.growth.values()
    evidence = replace(evidence, growth={"": replace(growth, training_seconds=100)})
    command, _, trainings, seconds = step(evidence, 20)
    assert (trainings, seconds) == pytest.approx((36, 3600))
    assert planned(command).settings["skip"] == 0


@pytest.mark.parametrize(
    ("keys", "needed"),
    [
        (f"{WIDTHS} 'truth=my truth.csv' architectures=20", 21),
        (f"{WIDTHS} 'truth=my truth.csv' architectures=list.txt", 20),
        ("spaces=macro macro.channels=6 architectures=all", 100),
        ("spaces=macro architectures=all", 200_000),
        ("spaces=deepneat architectures=all", 200),
    ],
)
def test_no_command_drops_a_file_or_takes_an_unknown_time(evidence_of, tmp_path, keys, needed):
    rows = "".join(f"w{width},{width + 40}\n" for width in range(1, 21))
    (tmp_path / "my truth.csv").write_text(f"architecture,accuracy\n{rows}")
    (tmp_path / "list.txt").write_text("".join(f"w{width}\n" for width in range(1, 9)))
    assert advised(evidence_of(f"proxies=nwot {keys}"), needed)[1] == []


def test_a_study_file_keeps_its_held_out_side(evidence_of, tmp_path):
    (tmp_path / "my best.toml").write_text('proxies = "nwot"\nspaces = "macro"\nskip = 10\n')
    evidence = evidence_of("proxies=nwot spaces=macro architectures=8", {"nwot": 1})
    growth = {"macro": evidence.growth["macro"].held_out("my best.toml", 10)}
    free, trained = advised(replace(evidence, growth=growth), 60)[1]
    assert len(free.spaces["macro"].architectures) == 54
    assert (free.settings["skip"], trained.settings["skip"]) == (10, 64)

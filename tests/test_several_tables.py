"""A space with published tables on several data sets."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import harness
from harness import InputError
from harness.contracts import Table
from harness.plan.model import Plan
from harness.plan.truth import check_truth
from harness.settings.truth import TruthSource
from spaces.nb201 import NB201
from tests.plugins import Noisy, Widths
from tests.test_plan import DIGITS, plan

NAME = f"{__name__}:Twice"


class Twice(Widths):
    """Wider is better on one data set, and worse on the other."""

    published_data = {"rising": (), "falling": ("cat", "dog")}

    def published_table(self, fetch, data="rising"):
        accuracy = {f"w{n}": [40 + n if data == "rising" else 99 - n] for n in range(1, 51)}
        return Table(accuracy=accuracy, data=data, credit="Us")


def run(truth, out="out"):
    return harness.run(proxies=Noisy, spaces=Twice, truth=truth, architectures=8, out=out)


def sizes(result):
    return result.fidelity[result.fidelity.proxy == "params"].set_index("space").spearman.to_dict()


def test_a_list_reports_the_same_scores_against_each_table(widths, pool):
    result, headings = run(["Rising", "falling"]), [f"{NAME}/falling", f"{NAME}/rising"]
    assert len(pool.ran) == 3 * 8
    assert sizes(result) == pytest.approx(dict(zip(headings, (-1, 1), strict=True)))
    assert sorted(json.loads(Path("out/verdict.json").read_text())) == headings
    for file in ("report.md", "fidelity.tex"):
        assert all(
            f"Twice/{data}" in Path("out", file).read_text() for data in Twice.published_data
        )
    assert sum("not independent evidence" in note for note in result.notes) == 1

    alone = run("falling", out="alone").fidelity.drop(columns="space")
    listed = result.fidelity[result.fidelity.space == headings[0]].drop(columns="space")
    pd.testing.assert_frame_equal(alone, listed)
    assert len(pool.ran) == 3 * 8


class Again(Twice):
    """A second space with the same tables."""


@pytest.mark.parametrize(
    ("spaces", "truth", "words"),
    [
        ([Twice], "rising,falling", f"{NAME} is judged separately against 2 tables of ground"),
        ([Twice, Again], "rising,falling", "The 2 spaces are judged separately, against 4 tables"),
        ([Twice, Again], "rising", "The 2 spaces are judged separately: "),
    ],
)
def test_tables_are_not_counted_as_spaces(spaces, truth, words, widths):
    result = harness.run(proxies="params", spaces=spaces, truth=truth, architectures=4)
    assert result.verdict[0].startswith(words)


def test_a_saved_study_keeps_its_tables_even_without_their_rows(widths):
    first = run("falling,rising")
    assert sizes(harness.report("out")) == sizes(first)
    assert harness.check("out").passed
    saved = Plan.load(Path("out/study.json"))
    for table in saved.spaces[NAME].tables():
        table.accuracy.clear()
    saved.save(Path("shared"), Path("runs/store.sqlite"))
    assert sizes(harness.run("shared/study.json", out="again")) == sizes(first)


def test_a_named_table_gives_the_default_sample_and_the_data_picks_its_own():
    default, named = (plan(spaces=NAME, truth=t).spaces[NAME] for t in ("table", "falling"))
    assert (default.table.data, named.table.data) == ("rising", "falling")
    assert (default.architectures, default.counts) == (named.architectures, named.counts)
    by_name, by_classes = (
        replace(DIGITS, name="falling"),
        replace(DIGITS, class_names=("cat", "dog")),
    )
    for data in (by_name, by_classes):
        assert plan(data, spaces=NAME).spaces[NAME].table.data == "falling"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"spaces": "nb201", "truth": "cifar-100"}, "Did you mean cifar100"),
        (
            {"spaces": "nb201", "truth": "cifar10,train"},
            "unknown published table in truth= 'train'",
        ),
        ({"spaces": "nasnet", "truth": "cifar100"}, "unknown truth file or keyword"),
        ({"spaces": f"{NAME},nbmacro", "truth": "falling"}, "nbmacro has no published table on"),
    ],
)
def test_a_table_that_a_space_lacks_is_refused(keys, message, widths):
    with pytest.raises(InputError, match=message):
        harness.run(proxies="params", **keys)


@pytest.mark.parametrize("command", ["search", "calibrate"])
def test_only_run_takes_a_list(command, widths):
    with pytest.raises(InputError, match="only `run` takes"):
        getattr(harness, command)(proxies=Noisy, spaces=Twice, truth="rising,falling")


def test_a_file_keeps_its_name_and_a_check_without_spaces_knows_every_table(widths):
    check_truth(TruthSource.parse("imagenet16-120"))
    Path("truth.csv").rename("falling")
    assert sizes(run("falling")) == pytest.approx({NAME: 1})


def test_nb201_takes_the_table_of_its_data(shared_data, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA", str(shared_data / "upstream"))
    for name, classes in (
        ("cifar10", NB201.published_data["cifar10"]),
        ("cifar100", NB201.published_data["cifar100"]),
    ):
        own = plan(replace(DIGITS, name=name, class_names=classes), spaces="nb201").spaces["nb201"]
        assert (own.table.data, own.mismatches) == (name, [])

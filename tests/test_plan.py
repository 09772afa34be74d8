from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from benchmarks.extend_table import extended
from harness import InputError, Proxy, registry
from harness.contracts import Table
from harness.data import digits
from harness.data.downloads import Unavailable
from harness.plan import sample, truth
from harness.plan.model import DataFacts
from harness.plan.planner import make_plan
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from spaces.deepneat import DeepNEAT
from spaces.nasnet import NASNet

DIGITS = digits.load()


def plan(dataset=DIGITS, **settings):
    return make_plan(resolve(RunSettings, None, settings), DataFacts.of(dataset), {})[0]


@pytest.mark.parametrize("truth", ["table", "none"])
def test_a_larger_sample_starts_with_the_smaller_one(truth):
    small, large, other = (
        plan(truth=truth, architectures=count, seed=seed).spaces["nasnet"].architectures
        for count, seed in ((10, 0), (30, 0), (10, 1))
    )
    assert small == large[:10] != other
    assert len(set(large)) == 30


def test_relatives_share_a_lineage_and_a_common_ancestor_counts_once():
    chosen = sample.from_space(DeepNEAT(generations=5), 9, seed=0)
    assert len(set(chosen.architectures)) == 9
    assert [chosen.lineage[text] for text in chosen.architectures[:5]] == [
        (0, generation) for generation in range(1, 6)
    ]
    assert not sample.from_space(NASNet(), 3, seed=0).lineage


@pytest.mark.parametrize(
    ("name", "least", "lineages"), [("nasnet", 200, 0), ("macro", 60, 0), ("deepneat", 96, 24)]
)
def test_shipped_tables_describe_todays_space_and_task(name, least, lineages):
    space_plan = plan(spaces=name, architectures="all").spaces[name]
    space, accuracy = registry.spaces().load(name)(), space_plan.table.accuracy
    assert space_plan.mismatches == []
    assert len(accuracy) >= least
    assert all(space.format(space.parse(text)) == text for text in accuracy)
    assert len({lineage for lineage, _ in space_plan.lineage.values()}) >= lineages
    runs = np.array(list(accuracy.values()))
    halves = spearmanr(runs[:, ::2].mean(axis=1), runs[:, 1::2].mean(axis=1)).statistic
    assert 2 * halves / (1 + halves) >= 0.7  # the reliability of the mean, by Spearman and Brown
    assert "truth=train" in space_plan.table.command


def test_a_table_for_other_data_or_another_version_or_size_is_pointed_out(monkeypatch):
    other = replace(DIGITS, name="pets", fingerprint="x", class_names=("cat", "dog"))
    (note,) = plan(other).spaces["nasnet"].mismatches
    assert "the proxies saw pets" in note
    (note,) = plan(nasnet={"channels": 99}).spaces["nasnet"].mismatches
    assert "channels=99" in note
    monkeypatch.setattr(NASNet, "version", 7)
    (note,) = plan().spaces["nasnet"].mismatches
    assert "this is version 7" in note


def test_sizes_are_those_of_the_references():
    with_table, trained = (
        plan(preset="paper", truth=t).spaces["nasnet"] for t in ("table", "train")
    )
    assert with_table.identity.settings == with_table.table.space_settings
    assert "some of this preset's proxies train for longer" in with_table.notes[0]
    assert trained.identity.settings == {"layers": 20, "channels": 34}


def test_a_table_that_cannot_fit_the_settings_is_refused():
    with pytest.raises(InputError, match="truth=train"):
        plan(spaces="macro", macro={"nodes": 6})


def test_all_spaces_offline_names_what_it_leaves_out(monkeypatch):
    def offline(file):
        raise Unavailable(f"{file.name} can't be downloaded")

    monkeypatch.setattr(truth, "fetch", offline)
    made = plan(spaces="all")
    assert list(made.spaces) == ["nasnet", "macro", "deepneat"]
    left_out = [note.split()[0] for note in made.notes]
    assert left_out == ["darts", "nb201", "nbmacro", "nb101", "mnasnet"]
    with pytest.raises(Unavailable):
        plan(spaces="nasnet,nb201")


def test_published_tables_are_the_default_and_are_credited(shared_data, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA", str(shared_data / "upstream"))
    for space in plan(spaces="darts,nb201,nbmacro", architectures=24).spaces.values():
        assert len(space.table.accuracy) == 24
        assert space.table.credit
        assert "measured on cifar10, but the proxies saw digits" in space.mismatches[0]


def test_a_table_that_has_grown_gives_the_samples_that_it_gave_before():
    rows = {f"w{n}": [float(n)] for n in range(30)}
    old, grown = Table(accuracy=dict(list(rows.items())[:10])), Table(accuracy=rows, editions=(10,))
    for seed in range(3):
        order = sample.table_order(grown, seed)
        assert order[:10] == sample.table_order(old, seed)
        assert sorted(order) == sorted(rows)


def test_a_table_is_extended_in_the_samples_order_and_stops_at_a_gap():
    table = truth.load_table(NASNet.shipped_tables[0])
    size = len(table.accuracy)
    first, unfinished, last = sample.from_space(NASNet(), size + 3, 0).architectures[size:]
    new = table.model_copy(update={"accuracy": {last: [1, 2], unfinished: [3], first: [5, 6]}})
    assert list(extended(table, new, NASNet(), "a CPU").accuracy) == [*table.accuracy, first]
    with pytest.raises(InputError, match="another recipe"):
        extended(table, new.model_copy(update={"recipe": "Longer"}), NASNet(), "a CPU")


def fitted_on(architectures):
    class Fitted(Proxy):
        def evaluate(self, build, data, seed):
            return 0

        def fitted_on(self):
            return architectures

    return Fitted


@pytest.mark.parametrize("budget", [None, "1min"])
def test_a_predictor_gets_new_architectures_in_place_of_those_that_it_learnt_from(budget):
    order = plan(architectures=74).spaces["nasnet"].architectures
    config = resolve(RunSettings, None, {"proxies": fitted_on(order[:50]), "budget": budget})
    counts = {"nasnet": dict.fromkeys(config.proxies, 24)} if budget else None
    space = make_plan(config, DataFacts.of(DIGITS), {}, counts=counts)[0].spaces["nasnet"]
    assert space.scored_by(config.requested[0]) == order[50:]
    assert space.scored_by("params") == order


def test_a_predictor_is_not_judged_on_a_network_that_it_learnt_under_another_name():
    first, second = plan(architectures=2).spaces["nasnet"].architectures
    config = resolve(RunSettings, None, {"proxies": fitted_on(["twin"]), "architectures": 2})
    made, _ = make_plan(
        config, DataFacts.of(DIGITS), {}, network=lambda _, text: text.replace("twin", first)
    )
    assert made.spaces["nasnet"].scored_by(config.requested[0]) == [second]


def test_frames_of_truth_that_differ_in_one_row_get_different_folders():
    def folder(middle):
        frame = pd.DataFrame({"architecture": range(101), "accuracy": 80.0})
        frame.loc[50, "accuracy"] = middle
        return resolve(RunSettings, None, {"truth": frame, "proxies": "params"}).out()

    assert folder(70) == folder(70) != folder(90)

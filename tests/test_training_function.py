"""The user's own training function, as the ground truth and as a proxy."""

import os
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import harness
from examples import own_loop
from harness import cli
from harness.adapters.training import is_lower
from harness.plan.truth import check_direction
from harness.settings.models import RunSettings
from harness.settings.resolving import resolve
from tests.studies import few_resamples, skip_figures, without_figures  # noqa: F401
from tests.test_docs import commands, examples, follow, save  # noqa: F401

X = np.random.default_rng(0).normal(size=(120, 4)).astype("float32")
HERE = __name__


class Net(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 2))


def space(trial):
    return Net(trial.suggest_int("width", 2, 13))


def width_of(network):
    return network[0].out_features


def returns(network, data, gain=1.0):
    return gain * width_of(network)


def yields(network, data, epochs=3):
    for epoch in range(1, epochs + 1):
        yield torch.tensor(100.0 * epochs + epoch * width_of(network), requires_grad=True)


def falls(network, data, max_epochs=2):
    assert not network._forward_pre_hooks
    for epoch in range(1, max_epochs + 1):
        yield 1 / (epoch * width_of(network))


def named_loss(network, data):
    history = []
    history += [{"val_loss": 1 / width_of(network)}]
    best = history[-1]["val_loss"]
    return float(best)


@pytest.fixture(autouse=True)
def no_figures_of_select(monkeypatch):
    monkeypatch.setattr("harness.commands.select.report.write_report", without_figures)


@pytest.fixture
def keys(tmp_path, pool, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)
    np.savez("data.npz", x=X, y=X[:, 0] > 0)
    return {"spaces": space, "data": "data.npz", "truth_repeats": 1}


def study(keys, truth, **others):
    return harness.run(**keys | {"proxies": "params", "architectures": 4} | others, truth=truth)


def widths(rows):
    return rows.architecture.str.removeprefix("width=").astype(int)


def trainings(pool):
    return sum(name == "reference" for name, _ in pool.ran)


def test_a_returned_figure_is_the_truth_and_is_stored(keys, pool):
    result = study(keys, returns, returns={"gain": 2})
    assert (result.scores.truth == 2 * widths(result.scores)).all()
    again = study(keys, f"{HERE}:returns", reference={"gain": 2}, architectures=5)
    assert trainings(pool) == 5
    text = again.scores.architecture[0]
    assert f"width={width_of(again.network(text))}" == text
    assert pickle.loads(pickle.dumps(again)).verdict == again.verdict
    assert width_of(harness.report(again.out).network("width=7")) == 7


def test_the_same_function_with_fewer_epochs_has_a_row_for_each(keys):
    result = study(keys, yields, proxies=[yields], yields={"epochs": 2})
    rows = result.scores[result.scores.proxy.str.contains("yields")]
    assert set(rows.proxy) == {f"{HERE}:yields@1", f"{HERE}:yields@2"}
    assert (rows.score == 200 + rows.proxy.str[-1].astype(int) * widths(rows)).all()
    assert (rows.truth == 300 + 3 * widths(rows)).all()
    saved = resolve(RunSettings, result.out / "study.json", {"proxies": "params"})
    assert saved.reference.epochs == 3
    assert resolve(RunSettings, result.out / "study.json", {"truth": "train"}).reference.epochs == 4


def test_a_loss_is_never_taken_for_an_accuracy(keys, pool):
    with pytest.raises(harness.InputError, match=r"val_loss.*lower_is_better"):
        study(keys, named_loss)
    assert not pool.ran
    with pytest.raises(harness.InputError, match="fell in 4 of 4"):
        study(keys, falls, out="one")
    short = partial(falls, max_epochs=1)
    result = study(keys, falls, proxies=[short], lower_is_better=True, out="one")
    assert trainings(pool) == 4
    assert result.scores.truth.tolist() == pytest.approx(-0.5 / widths(result.scores))
    assert result.fidelity.spearman.tolist() == pytest.approx([1, 1, 1])


def test_a_short_run_keeps_its_direction_and_its_plain_network_wherever_it_is_saved(keys):
    given = keys | {"truth": falls, "lower_is_better": True, "falls": {"max_epochs": 1}}
    found = harness.calibrate(**given, proxies=[falls], architectures=8, splits=1, price=0)
    assert found.scores.truth.tolist() == pytest.approx(-0.5 / widths(found.scores))
    learnt = found.scores.query("proxy == 'combined'")
    scores = harness.score([Net(w) for w in widths(learnt)], found.file, data="data.npz")
    assert scores == pytest.approx(learnt.score.tolist())
    again = resolve(RunSettings, found.out / "combined.toml", {})
    assert (again.truth.text, again.truth.lower_is_better) == (f"{HERE}:falls", True)
    assert not resolve(RunSettings, found.out / "combined.toml", {"truth": "none"}).truth.trains

    baseline = study(given, given.pop("truth"), proxies=[falls])
    assert harness.check(baseline.out).passed
    alone = harness.run(baseline.out / "study.json", truth="none").scores
    assert (alone.score[alone.proxy.str.contains("falls")] < 0).all()
    minimised = {"data": "data.npz", "training_direction": "minimize"}
    assert harness.score(Net(2), falls, **minimised) == -0.25


def test_a_short_run_has_the_direction_of_its_own_function_only():
    def lower(truth, proxy, **others):
        config = resolve(RunSettings, None, {"truth": truth, "proxies": [proxy]} | others)
        return is_lower(config.reference), is_lower(config.proxies[config.requested[0]])

    declared = partial(falls, max_epochs=3)
    declared.lower_is_better = True
    assert lower(declared, falls) == (True, True)
    assert lower(declared, falls, lower_is_better=False) == (False, False)
    assert lower(falls, falls, falls={"training_direction": "minimize"}) == (True, True)
    assert lower(lambda *_: 0, lambda *_: 1, lower_is_better=True) == (True, False)


def test_score_leaves_a_proxy_its_own_settings_named_like_the_tasks(keys):
    def own(network, data, loss="mse", metric="f1", mirror=False):
        return len(loss) + 10 * len(metric) + 100 * mirror

    def loss(network, data, gain=1.0):
        return gain * data.loss(network(data.train.images(slice(4))), data.train.labels[:4])

    def seven(outputs, labels):
        return 7 + 0 * outputs.sum()

    score = partial(harness.score, Net(2), data="data.npz")
    assert score(own, loss="l", metric="auc", mirror=True) == 131
    assert score(loss, loss=seven) == 7
    assert score(loss, loss={"gain": 0}) == 0


def validated(network, data, criterion=None):
    total = 0.0
    total += nn.functional.cross_entropy(network(X), data).item()
    return total / 2


def through_a_helper(network, data):
    yield validated(network, data)


def turned_round(network, data):
    return -validated(network, data)


def beside_a_loss(network, data):
    def training_step(batch):
        return data.loss(*batch)

    loss_function = nn.CrossEntropyLoss()
    return network.evaluate(training_step, loss_function)


def test_only_a_source_that_gives_a_loss_is_refused():
    def check(function):
        check_direction(
            resolve(RunSettings, None, {"truth": function, "proxies": "params"}).reference
        )

    for function in (validated, through_a_helper, partial(validated, criterion=1)):
        with pytest.raises(harness.InputError, match="cross_entropy"):
            check(function)
    for function in (turned_round, beside_a_loss, returns, lambda network, data: 1):
        check(function)


def test_early_stopping_keeps_its_last_figure_and_a_crash_costs_one_result(keys):
    def train(network, data, epochs=3):
        assert not network._forward_hooks
        yield 1.0
        if width_of(network) == 3:
            raise OSError("disk full")
        if width_of(network) != 2:
            yield 2.0

    train.lower_is_better = True
    models = {width: partial(Net, width) for width in (2, 3, 4)}
    result = study(keys, train, spaces=models, architectures=None)
    truth = result.scores.groupby("architecture").truth.first()
    assert truth.equals(pd.Series({"2": -1.0, "3": np.nan, "4": -2.0}))
    assert result.crashed == 1
    assert any("disk full" in note for note in result.notes)


def test_an_edit_trains_again_and_what_it_sets_or_saves_itself_does_not(keys, pool):
    def train(network, data):
        os.environ.setdefault("MY_LOGGER", "offline")
        torch.save(network.state_dict(), "best.pt")
        return gain * len(torch.load("best.pt")["0.bias"])

    for gain in (1, 1, 2):
        scores = study(keys, train, architectures=1).scores
        assert (scores.truth == gain * widths(scores)).all()
        assert trainings(pool) == gain


def test_select_trains_each_pick_once_and_never_on_the_test_data(keys, pool):
    def train(network, data, epochs=2):
        assert len(data.train) + len(data.valid) < len(X)
        yield from yields(network, data, epochs)

    result = harness.select(**keys, truth=train, trainings=4)
    assert trainings(pool) == 4
    assert (result.picks.truth == 200 + 2 * widths(result.picks)).all()
    assert width_of(result.network(result.best)) == widths(result.picks).max()


def test_tune_and_search_take_it(keys, pool):
    tunable = partial(returns)
    tunable.tunable = {"gain": [-1.0, 1.0]}
    common = keys | {"truth": falls, "lower_is_better": True}
    assert harness.tune(**common, proxies=[tunable], architectures=8, trials=2).best.gain == 1
    assert trainings(pool) == 8
    pytest.importorskip("pygmo")
    front = (
        result := harness.search(**common, proxies=[returns], population=4, generations=1)
    ).front
    assert front.truth.tolist() == pytest.approx(-0.5 / widths(front))
    assert width_of(result.network(front.architecture[0])) == widths(front)[0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"truth": lambda network: 1}, r"\(network, data\)"),
        ({"truth": "nowhere:train"}, "can't load"),
        ({"truth": "proxies.rwe:RWE"}, "has to be a function"),
        ({"truth": "train", "reference": returns}, "as truth="),
        ({"truth": "train", "lower_is_better": True}, "higher is better"),
        ({"truth": "none", "lower_is_better": True}, "there is none"),
        ({"truth": yields, "reference": {"epochs": 0}}, "epochs"),
    ],
)
def test_a_mistake_is_refused_before_any_work(given, message):
    with pytest.raises(harness.InputError, match=message):
        resolve(RunSettings, None, {"proxies": "params"} | given)


def test_checkpoints_may_be_numbers(keys):
    class Curve(harness.Proxy):
        def checkpoints(self):
            return [1, 2]

        def evaluate(self, build, data, seed):
            yield from (lambda: 1.0, lambda: 2.0)

    scores = study(keys, "none", proxies=[Curve], architectures=1).scores
    assert scores[scores.proxy.str.endswith("@2")].score.tolist() == [2]


def test_the_example_chooses_a_network_that_its_loop_has_taught(keys):
    found = own_loop.choose(trainings=2, pool=6, max_params=3000, train={"epochs": 2})
    assert found.picks.truth.notna().sum() == 2
    assert found.picks.truth.max() > 15  # guessing gets 10
    assert sum(each.numel() for each in found.network(found.best).parameters()) <= 3000


@pytest.mark.slow
def test_the_recipe(follow):  # noqa: F811
    names = {"__name__": "__main__"}
    module, selecting = examples("recipes/own-loop.md", "python")
    save(module)
    exec(selecting.replace("trainings=8, pool=40", "trainings=2, pool=4"), names)
    assert isinstance(names["winner"], nn.Sequential)
    (line,) = commands(*examples("recipes/own-loop.md", "sh"))
    assert cli.main([*line, "architectures=1", "truth_repeats=1"]) == 0
    assert {"my_project:train@1", "my_project:train@2"} < set(
        pd.read_csv("my-loop/scores.csv").proxy
    )

"""`harness.Sampler`, in studies whose best network is known."""

import pickle

import numpy as np
import optuna
import pytest
from torch import nn

from examples import optuna_study
from harness import InputError, Sampler
from harness.commands.select import strategy

X = np.random.default_rng(0).normal(size=(40, 3)).astype("float32")


class Net(nn.Sequential):
    def __init__(self, trial):
        depth, width = trial.suggest_int("depth", 1, 6), trial.suggest_int("width", 2, 12, step=2)
        layers = [nn.Linear(width if place else 3, width) for place in range(depth)]
        if depth > 5:
            layers.append(getattr(nn, trial.suggest_categorical("last", ["ReLU", "Tanh"]))())
        super().__init__(*layers, nn.Linear(width, 2))


def loss(trial):
    Net(trial)
    return (trial.params["depth"] - 3) ** 2 + 12 / trial.params["width"]


@pytest.fixture
def sampler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda **keys: Sampler(Net, **{"data": (X, X[:, 0] > 0), "seed": 0, "pool": 15} | keys)


def networks(study):
    return [(t.params["depth"], t.params["width"], t.params.get("last")) for t in study.trials]


def test_it_finds_the_best_in_either_direction_and_repeats_no_network(sampler):
    one = sampler()
    down = optuna.create_study(sampler=one)
    down.optimize(loss, 14)
    up = optuna.create_study(sampler=one, direction="maximize")
    up.optimize(lambda trial: -loss(trial), 14)
    assert down.best_params == {"depth": 3, "width": 12}
    assert networks(up) == networks(down)
    assert len(set(networks(up))) == 14


def test_other_parameters_go_to_tpe_and_a_used_up_space_keeps_to_the_limit(sampler):
    def objective(trial):
        rate = trial.suggest_float("rate", 0, 1)
        assert sum(each.numel() for each in Net(trial).parameters()) <= 26
        return loss(trial) + 20 * abs(rate - 0.8)

    study = optuna.create_study(sampler=sampler(max_params=26, pool=60))
    study.optimize(objective, 30)
    rates = [trial.params["rate"] for trial in study.trials]
    assert len(set(rates)) == 30
    assert np.median(np.abs(np.array(rates[15:]) - 0.8)) < 0.15


def test_processes_share_a_stored_study_through_ask_and_tell(sampler, monkeypatch):
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("log"))
    first = optuna.create_study(study_name="s", storage=storage, sampler=sampler())
    copy = pickle.loads(pickle.dumps(first.sampler))
    second = optuna.load_study(study_name="s", storage=storage, sampler=copy)
    early, late, choose = first.ask(), second.ask(), strategy.next_batch

    def overtaken(*arguments):
        batch = choose(*arguments)
        monkeypatch.setattr(strategy, "next_batch", choose)
        copy._claim(second, storage.get_trial(late._trial_id))
        return batch

    monkeypatch.setattr(strategy, "next_batch", overtaken)
    first.tell(early, loss(early))
    Net(late)
    assert networks(first)[0] != networks(first)[1]


def test_trials_that_are_enqueued_pruned_or_failed_are_not_tried_again(sampler):
    def objective(trial):
        value = loss(trial)
        if trial.number == 1:
            trial.report(-99, 0)
            raise optuna.TrialPruned
        return np.nan if trial.number == 2 else value

    plain = optuna.create_study(sampler=(one := sampler()))
    plain.optimize(loss, 1)
    study = optuna.create_study(sampler=one, pruner=optuna.pruners.HyperbandPruner(1, 9))
    study.enqueue_trial(plain.trials[0].params)
    study.optimize(objective, 9)
    assert len(set(networks(study))) == 9


def test_mistakes_are_named(sampler):
    with pytest.raises(InputError, match="max_params"):
        sampler(max_parameters=5)
    with pytest.raises(InputError, match="nothing to learn from"):
        sampler(data=(X[:, :2], X[:, 0] > 0))
    with pytest.raises(InputError, match="one objective"):
        Net(optuna.create_study(sampler=sampler(), directions=["minimize"] * 2).ask())
    with pytest.raises(InputError, match="different ways"):
        optuna.create_study(sampler=sampler()).ask().suggest_int("width", 100, 200)


@pytest.mark.slow
def test_the_example_runs(sampler):
    study = optuna_study.search(trials=2, epochs=1, pool=4, max_params=3000)
    assert all(10 < trial.value <= 100 for trial in study.trials)

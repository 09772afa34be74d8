"""An Optuna study as the ground truth, and Optuna's ways of writing a space."""

from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState
from torch import nn

import harness
from harness import registry
from harness.plan.sample import from_space
from harness.tables.truth import read_truth, table_of
from tests.studies import few_resamples, skip_figures  # noqa: F401
from tests.test_docs import examples

pytestmark = pytest.mark.filterwarnings(
    "ignore:Choices for a categorical", "ignore::optuna.exceptions.ExperimentalWarning"
)


class Net(nn.Sequential):
    def __init__(self, trial):
        width = trial.suggest_categorical("width", [4, 8, 16])
        super().__init__(nn.Flatten(), nn.Linear(432, width), nn.ReLU(), nn.Linear(width, 10))


def network(trial):
    made = Net(trial)
    if trial.params["width"] > 4:
        trial.suggest_int("extra", 1, 2)
    trial.suggest_categorical("norm", [None, nn.LayerNorm])
    trial.suggest_categorical("bias", [True])
    trial.suggest_float("drop", 0, 0.5)
    return made


SPACE = registry.spaces().checked(network)()
TRIALS = [
    ({"width": 4, "norm": None, "drop": 0.25}, 0.5, TrialState.COMPLETE),
    ({"width": 8, "extra": 2, "norm": nn.LayerNorm, "drop": 0.1}, 0.25, TrialState.COMPLETE),
    ({"width": 4, "norm": None, "drop": 0.25}, 0.75, TrialState.COMPLETE),
    ({"width": 16, "extra": 1, "norm": None, "drop": 0.0}, 0.9, TrialState.PRUNED),
    ({"width": 16, "extra": 2, "norm": None, "drop": 0.0}, None, TrialState.FAIL),
    ({"width": 16, "extra": 1, "norm": None, "drop": 0.5}, None, TrialState.RUNNING),
]
FINISHED = {
    "width=4 norm=None bias=True drop=0.25": [0.5, 0.75],
    "width=8 extra=2 norm=LayerNorm bias=True drop=0.1": [0.25],
}


def study_of(direction):
    study = optuna.create_study(direction=direction, sampler=optuna.samplers.RandomSampler(0))
    for params, value, state in TRIALS:
        study.enqueue_trial(params)
        network(trial := study.ask())
        trial.suggest_float("lr", 0.001, 0.1)
        if state is TrialState.PRUNED:
            trial.report(value, 1)
        if state is not TrialState.RUNNING:
            study.tell(trial, value if state is TrialState.COMPLETE else None, state)
    return study


def figures(table, sign=1):
    return {text: sorted(sign * value for value in own) for text, own in table.accuracy.items()}


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_every_form_gives_the_finished_trials_with_their_direction(direction, sign, tmp_path):
    study, is_lower = study_of(direction), sign < 0
    frame = study.trials_dataframe()
    frame.to_csv(tmp_path / "plain.csv")
    frame.to_csv(tmp_path / "european.csv", sep=";", decimal=",", index=False)
    read = [
        table_of(study, SPACE, "digits", 10),
        table_of(frame, SPACE, "digits", 10, is_lower),
        table_of(study.trials_dataframe(multi_index=True), SPACE, "digits", 10, is_lower),
        *(read_truth(path, SPACE, 10, is_lower) for path in tmp_path.iterdir()),
    ]
    for table, notes in read:
        assert figures(table, sign) == FINISHED
        (blur,) = (note for note in notes if "blur" in note)
        assert " lr," in blur
        assert "extra" not in blur
    with pytest.raises(harness.InputError, match="direction"):
        table_of(study, SPACE, "digits", 10, not is_lower)


def test_a_table_of_trials_has_a_direction_only_where_there_is_no_doubt():
    study = study_of("minimize")
    frame = study.trials_dataframe()
    with pytest.raises(harness.InputError, match="lower_is_better"):
        table_of(frame, SPACE, "digits", 10)
    percent = frame.assign(value=60 + 10 * frame.value)
    assert max(figures(table_of(percent, SPACE, "two classes", 2)[0]).values()) == [65, 67.5]
    unlearnt = frame.assign(value=50 + frame.value)
    for table, classes in ((percent, 0), (percent, 10), (unlearnt, 2)):  # losses, or errors
        with pytest.raises(harness.InputError, match="lower_is_better"):
            table_of(table, SPACE, "other data", classes)
    study.set_metric_names(["val_loss"])
    assert figures(table_of(study.trials_dataframe(), SPACE, "digits", 10)[0], -1) == FINISHED
    negated = study_of("maximize")
    negated.set_metric_names(["val_loss"])
    assert figures(table_of(negated, SPACE, "digits", 10)[0]) == FINISHED


def test_a_study_that_chooses_among_models_and_has_two_objectives():
    study = optuna.create_study(directions=["minimize", "maximize"])
    for name, accuracy in (("a", 0.5), ("b", 0.75)):
        study.enqueue_trial({"model": name})
        (trial := study.ask()).suggest_categorical("model", ["a", "b"])
        study.tell(trial, [1, accuracy])
    models = registry.spaces().checked({"a": nn.ReLU(), "b": nn.ReLU()})()
    with pytest.raises(harness.InputError, match="values_0"):
        table_of(study, models, "digits", 10)
    study.set_metric_names(["size", "accuracy"])
    assert table_of(study, models, "digits", 10)[0].accuracy == {"a": [50], "b": [75]}


def test_a_module_of_a_trial_is_a_space_and_a_small_one_is_used_whole(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)
    monkeypatch.setattr("harness.plan.sample.PATIENCE", 50)
    scores = harness.run(spaces=Net, truth="none", proxies="params").scores
    assert set(scores.architecture) == {"width=4", "width=8", "width=16"}
    with pytest.raises(harness.InputError, match="only 3"):
        harness.run(spaces=Net, truth="none", proxies="params", architectures=4)
    rows = "".join(f"\"{{'width': {w}, 'lr': 0.01}}\",{w / 20}\n" for w in (4, 8, 16))
    Path("printed.csv").write_text(f"architecture,accuracy\n{rows}")
    result = harness.run(spaces=Net, truth="printed.csv", proxies="params")
    assert sorted(set(result.scores.truth)) == [20, 40, 80]
    assert any("lr" in note and "blur" in note for note in result.notes)


def grid(trial):
    return nn.Linear(*(trial.suggest_int(name, 1, 9, step=2) for name in "abc"))


def branching(trial):
    depth = trial.suggest_int("depth", 1, 3)
    return nn.Linear(1, sum(trial.suggest_int(f"w{at}", 1, 4) for at in range(depth)))


@pytest.mark.parametrize(("function", "count"), [(grid, 125), (branching, 84), (network, None)])
def test_a_sample_shows_how_many_architectures_a_trial_space_has(function, count):
    space = registry.spaces().checked(function)()
    from_space(space, 24, seed=0)
    assert space.fixed_count() == count


def test_the_guides_minimised_study_favours_wide_networks(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)
    (code,), names = examples("your-training.md", "python"), {"__name__": "__main__"}
    exec(code.replace("nwot", "params"), names)
    assert names["result"].fidelity.spearman.min() > 0.5

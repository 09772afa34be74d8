"""Training logs in the layouts that tools write, and with the faults that real ones have."""

import numpy as np
import optuna
import pandas as pd
import pytest

from harness.contracts import InputError
from harness.tables.logs import Choices, frame_of_study, read_rows
from harness.tables.runs import Runs

RUNS, EPOCHS = 4, 6
VALUES = (np.linspace(0.5, 0.8, RUNS)[:, None] + np.arange(EPOCHS) / 50).round(4)
NAMES = [f"run{run}" for run in range(RUNS)]


def long(**more):
    run, epoch = np.indices(VALUES.shape).reshape(2, -1)
    columns = {"run": np.array(NAMES)[run], "epoch": epoch, "val_acc": VALUES.ravel()}
    return pd.DataFrame(columns | {"train_loss": 1 - VALUES.ravel()}).assign(**more)


def at(frame, run, start=0):
    return (frame.run == NAMES[run]) & (frame.epoch >= start)


def read(source, **keys):
    runs = Runs(read_rows(source, Choices(**keys)), Choices(**keys))
    return runs.curves(), "".join(ending[0] for ending in runs.endings)


def saved(frame, folder, name="log.csv", **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(folder / name, index=False, **options)
    return folder / name


def assert_whole(curves):
    np.testing.assert_allclose(curves.metrics[0].values, VALUES)
    np.testing.assert_allclose(curves.metrics[0].final, VALUES[:, -1])


def chart(suffixes):
    return {
        f"{n} - val/acc{end}": row for n, row in zip(NAMES, VALUES, strict=True) for end in suffixes
    }


LAYOUTS = {
    "long": long,
    "with a total": lambda: pd.concat([long(), long()[:1].assign(run="Total", epoch=60)]),
    "shuffled": lambda: long().sample(frac=1, random_state=0),
    "with a family and row numbers": lambda: long(
        model="resnet", id=range(RUNS * EPOCHS), index=long().epoch
    ),
    "by seed": lambda: long(
        run=np.repeat(["a", "b"], 2 * EPOCHS), seed=np.repeat([0, 1, 0, 1], EPOCHS)
    ),
    "a row for each split": lambda: pd.concat(
        long(split=split, acc=values)[["run", "epoch", "split", "acc"]]
        for split, values in (("val", VALUES.ravel()), ("train", VALUES.ravel() ** 2))
    ),
    "a row for each metric": lambda: long().melt(["run", "epoch"], var_name="key"),
    "a column for each epoch": lambda: pd.DataFrame(VALUES).add_prefix("val_top1_epoch_"),
    "bare epochs": lambda: pd.DataFrame(VALUES).assign(name=NAMES),
    "a column for each run": lambda: pd.DataFrame(VALUES.T, columns=NAMES).assign(
        epoch=range(EPOCHS)
    ),
    "a W&B chart": lambda: pd.DataFrame({"Step": range(EPOCHS), **chart(["", "__MIN", "__MAX"])}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_curves(layout, tmp_path):
    frame = LAYOUTS[layout]()
    assert_whole(read(saved(frame, tmp_path))[0])


def test_a_long_file_is_read_in_parts_and_as_a_spreadsheet_saves_it(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.tables.formats.PART_CELLS", 30)
    assert_whole(read(saved(long(), tmp_path, sep=";", decimal=",", encoding="utf-8-sig"))[0])
    assert_whole(read(long().set_index(["run", "epoch"]))[0])


def lightning(values, start=0):
    lines = ["epoch,lr-Adam,step,test_acc,train_loss_epoch,train_loss_step,val_acc"]
    for epoch, value in enumerate(values, start):
        step, loss = 10 * epoch + 9, round(1 - value, 4)
        lines += [
            f",0.001,{step - 9},,,,",
            f"{epoch},,{step - 5},,,0.7,",
            f"{epoch},,{step},,,{loss},",
        ]
        lines += [f"{epoch},,{step},,,,{value}", f"{epoch},,{step},,{loss},,"]
    return [*lines, f"{EPOCHS},,{step + 1},{value},,,"] if epoch == EPOCHS - 1 else lines


def ray(values):
    header = (
        "mean_accuracy,timestamp,done,training_iteration,trial_id,time_total_s,config/loss_weight"
    )
    return [header, *(f"{v},17{i},False,{i},9d1e_0,{i}.5,0.1" for i, v in enumerate(values, 1))]


def timm(values):
    rows = (f"{i},{1 - v},{1 - v},{v},{v**0.5},0.1" for i, v in enumerate(values))
    return ["epoch,train_loss,eval_loss,eval_top1,eval_top5,lr", *rows]


def ultralytics(values):
    names = "epoch metrics/recall(B) metrics/mAP50(B) metrics/mAP50-95(B) val/box_loss lr/pg0"
    rows = [names.split(), *([i, v / 2, v**0.5, v, "nan", 1e-05] for i, v in enumerate(values, 1))]
    return [",".join(f"{cell:>23}" for cell in row) for row in rows]


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


@pytest.mark.parametrize("tool", [lightning, ray, timm, ultralytics])
def test_a_folder_of_each_tools_files(tool, tmp_path):
    for run, values in enumerate(VALUES):
        write(tmp_path / f"version_{run}/log.csv", tool(values))
    write(tmp_path / "version_0/predictions.csv", ["image,label", "a,1"])
    (tmp_path / "version_1/empty.csv").touch()
    assert_whole(read(tmp_path)[0])


def test_a_resumed_version_goes_on_and_a_half_written_line_is_no_value(tmp_path):
    for run, values in enumerate(VALUES):
        write(
            tmp_path / f"net{run}/version_0/metrics.csv",
            lightning(values if run else values[:4] / 2),
        )
    write(tmp_path / "net0/version_2/metrics.csv", lightning(VALUES[0, 3:], 3))
    write(tmp_path / "net0/version_1/metrics.csv", lightning(VALUES[0, :-1]))
    with (tmp_path / "net0/version_1/metrics.csv").open("a") as file:
        file.write("5,,5")
    curves, endings = read(tmp_path)
    assert endings == "fufff"
    assert curves.metrics[0].values.iloc[0].tolist() == [*VALUES[0, :3] / 2, *VALUES[0, 3:]]


def test_lightnings_later_validation_is_no_epoch_and_a_loss_may_break_within_one(tmp_path):
    logs = [lightning(values) for values in VALUES]
    logs[0].append(f"{EPOCHS},,{10 * EPOCHS},,,,0.99")
    logs.append([*lightning(VALUES[0, :2]), "2,,24,,0.7,,", "2,,29,,nan,,"])
    for run, lines in enumerate(logs):
        write(tmp_path / f"version_{run}/metrics.csv", lines)
    curves, endings = read(tmp_path)
    assert endings == "ffffd"
    np.testing.assert_allclose(curves.metrics[0].values[:RUNS], VALUES)


def test_a_folder_needs_no_metric_with_a_known_name(tmp_path):
    for run, values in enumerate(VALUES):
        lines = [line.replace("mean_accuracy", "kappa") for line in ray(values)]
        write(tmp_path / f"trial_{run}/progress.csv", lines)
    assert_whole(read(tmp_path)[0])


def test_after_a_restart_only_the_later_attempt_counts():
    frame = long()
    crashed = frame[at(frame, 0) & (frame.epoch < 4)].assign(val_acc=[0.5, 0.1, np.inf, np.inf])
    assert_whole(read(pd.concat([crashed, frame]))[0])
    assert read(pd.concat([frame, frame[at(frame, 1) & (frame.epoch < 2)]]))[1] == "fuff"


@pytest.mark.parametrize("blank", ["", "nan"])
@pytest.mark.parametrize(("lost", "rows"), [(["val_acc", "train_loss"], 6), (["train_loss"], 4)])
def test_a_diverged_run_ranks_last_whether_or_not_it_went_on(blank, lost, rows, tmp_path):
    frame = long()
    frame.loc[at(frame, 3, 3), lost] = np.nan
    curves, endings = read(saved(frame[~at(frame, 3, rows)], tmp_path, na_rep=blank))
    assert (endings, curves.metrics[0].final[3]) == ("fffd", -np.inf)
    assert curves.metrics[0].values.iloc[3].tolist() == [*VALUES[3, :3], *[-np.inf] * 3]


def test_a_broken_loss_means_divergence_only_if_the_run_stops_learning():
    frame = long()
    frame.loc[frame.epoch >= 2, "train_loss"] = np.inf
    frame.loc[at(frame, 0, 2) | at(frame, 1, 2), "val_acc"] = 0.1
    assert read(frame[~at(frame, 1, 4) & ~at(frame, 2, 4)])[1] == "dduf"


@pytest.mark.parametrize("name", ["val_kappa", "test_acc"])
def test_a_figure_on_held_out_data_comes_before_a_plain_loss(name):
    frame = long(eval_samples_per_second=range(RUNS * EPOCHS))
    curves, _ = read(frame.rename(columns={"val_acc": name, "train_loss": "loss"}))
    assert [curve.name for curve in curves.metrics] == [name, "loss"]


def test_a_final_score_is_better_when_higher_even_beside_a_loss():
    frame = long(score=VALUES[:, -1].repeat(EPOCHS)).drop(columns="val_acc")
    np.testing.assert_allclose(read(frame, truth="score")[0].metrics[0].final, VALUES[:, -1])


def test_an_unfinished_run_is_never_taken_as_finished():
    frame = long()
    short = frame[~at(frame, 0, 5) & ~at(frame, 1, 2)]
    assert read(short)[1] == "uuff"
    assert read(short.assign(val_acc=short.val_acc.mask(at(short, 0, 4))))[1] == "uuff"
    padded = short.reindex(frame.index).assign(run=frame.run, epoch=frame.epoch)
    assert read(padded.assign(state=np.repeat(["pruned", "failed", "", ""], EPOCHS)))[1] == "udff"
    assert read(short, epochs=4)[1] == "fuff"
    assert read(frame, epochs=6)[1] == "ffff"  # six epochs, counted from 0
    assert read(frame.assign(max_epochs=20))[1] == "uuuu"
    states = dict(zip(NAMES, ["COMPLETE", "TERMINATED", "running", "finished"], strict=True))
    assert read(short.assign(state=short.run.map(states)))[1] == "fuuf"


def test_uneven_steps_use_the_latest_value_and_never_a_later_one():
    frame = long()
    frame.loc[at(frame, 0) & frame.epoch.isin([1, 3, 5]), "val_acc"] = np.nan
    curves, endings = read(frame)
    assert endings == "ffff"
    assert curves.metrics[0].values.iloc[0].tolist() == VALUES[0, [0, 0, 2, 2, 4, 4]].tolist()
    assert read(frame.dropna())[1] == "ufff"  # Nothing shows that it got to the end.
    assert read(frame[~(frame.run.isin(NAMES[:2]) & (frame.epoch % 2 == 1))])[1] == "ffff"


def test_a_named_metric_is_found_among_splits_and_has_to_be_a_curve():
    assert_whole(read(LAYOUTS["a row for each split"](), metric="acc")[0])
    with pytest.raises(InputError, match="never changes"):
        read(long(final_acc=VALUES[:, -1].repeat(EPOCHS)), metric="final_acc")


def test_an_optuna_study_and_its_table_keep_their_states_and_direction():
    study, states = optuna.create_study(), optuna.trial.TrialState
    for values, state in zip(1 - VALUES, ["COMPLETE", "PRUNED", "COMPLETE", "FAIL"], strict=True):
        values = {"PRUNED": values[:2], "FAIL": [*values[:2], np.nan]}.get(state, values)
        value = None if state == "FAIL" else values[-1]
        steps = dict(enumerate(values))
        study.add_trial(
            optuna.create_trial(state=states[state], value=value, intermediate_values=steps)
        )
    curves, endings = read(frame_of_study(study))
    assert endings == "fufd"
    np.testing.assert_allclose(curves.metrics[0].final, [*VALUES[[0, 2], -1] - 1, -np.inf])
    assert read(study.trials_dataframe(attrs=("value", "intermediate_values")))[1] == "fufu"
    with pytest.raises(InputError, match="intermediate_values"):
        read(study.trials_dataframe())


def test_keys_name_the_columns_the_result_and_the_size():
    frame = long(
        test_error=np.repeat([4.0, 3, 1, 2], EPOCHS), width=np.repeat([1, 2, 3, 4], EPOCHS)
    )
    frame = frame.rename(columns={"run": "who", "epoch": "when", "val_acc": "what"})
    curves, _ = read(
        frame, run=("who",), epoch="when", metric="what", truth="test_error", size="width"
    )
    assert [curve.name for curve in curves.metrics] == ["what", "train_loss"]
    assert (curves.metrics[0].final.tolist(), curves.size.tolist()) == (
        [-4, -3, -1, -2],
        [1, 2, 3, 4],
    )


ZIGZAG = np.tile([1, -1], RUNS // 2).repeat(EPOCHS) * VALUES.ravel()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (long().drop(columns="run"), "run="),
        (long().rename(columns={"epoch": "when"}), "'when'.*epoch="),
        (long(valid_accuracy=VALUES.ravel()), "'valid_accuracy'.*metric="),
        (pd.concat([long(lr=0.1), long(lr=0.2, val_acc=VALUES.ravel() / 2)]), "run=run,lr"),
        (long(dataset=np.repeat(["a", "b"], 2 * EPOCHS)), "ignore=dataset"),
        (long(gain=ZIGZAG)[["run", "epoch", "gain"]], "'gain'.*lower_is_better="),
        (long(val_acc=(VALUES * [[1], [1], [100], [100]]).ravel()), "'val_acc'.*fraction"),
        (long(val_acc=[*VALUES.ravel()[1:], "oops"]), "row 24: 'oops' in column 'val_acc'"),
    ],
)
def test_a_doubt_stops_with_the_column_and_the_key(frame, message):
    with pytest.raises(InputError, match=message):
        read(frame)

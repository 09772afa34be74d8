"""What the reader makes of the tables that people and their tools write."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from harness.analyse.fidelity import analyse
from harness.contracts import InputError
from harness.tables.scores import Choices, read_evidence

FRAME = pd.DataFrame(
    {"arch": ["007", "070"], "accuracy": [91.125, 80], "mine": [1.234, 15], "note": ["0,5", "1,5"]}
)


@pytest.fixture
def read(tmp_path):
    def evidence(table, **choices):
        if isinstance(table, str):
            (tmp_path / "mine.csv").write_text(table, encoding="utf-8")
            table = tmp_path / "mine.csv"
        return read_evidence(table, Choices(**choices))

    return evidence


def refused(message):
    return pytest.raises(InputError, match=re.escape(message))


def column(evidence, name="score", proxy="mine"):
    return evidence.scores.loc[evidence.scores["proxy"] == proxy, name].tolist()


def test_columns_with_two_levels_have_their_names_joined(read):
    means = FRAME.groupby("arch").agg({"accuracy": ["mean"], "mine": ["max"]})
    evidence = read(means)
    assert column(evidence, "architecture", "mine_max") == ["007", "070"]
    assert column(evidence, "score", "mine_max") == [1.234, 15]
    assert column(evidence, "truth", "mine_max") == [91.125, 80]


def twice(name, first, second, seeds=("", "")):
    """Two architectures, each on two rows that differ in one more column."""
    return (
        f"arch,seed,{name},accuracy,mine\na,{seeds[0]},{first},90,1\nb,{seeds[0]},{first},80,2\n"
        f"a,{seeds[1]},{second},70,1\nb,{seeds[1]},{second},60,2\n"
    )


@pytest.mark.parametrize(
    ("name", "first", "second", "seeds"),
    [
        ("variable", "nwot", "plain", ("", "")),
        ("corpus", "c10", "c100", ("1", "2")),
        ("trick", "plain", "mixup", ("1", "1")),
        ("loss_function", "ce", "focal", ("", "")),
        ("time_budget", "10", "60", ("", "")),
        ("version", "1", "2", ("", "")),
        ("img_size", "224", "288", ("1", "2")),
        ("config.lr", "0.1", "0.01", ("1", "2")),
        ("shots", "1", "5", ("", "")),
        ("shots", "1", "5", ("1", "1")),
        ("_step", "100", "200", ("1", "1")),
    ],
)
def test_rows_that_differ_in_a_condition_are_not_seeds(read, name, first, second, seeds):
    text = twice(name, first, second, seeds)
    with refused(f"add by={name} to report each value on its own, or ignore={name}"):
        read(text)
    split = read(text, by=(name,))
    assert column(split, "space") == [first, first, second, second]
    assert column(split, "truth") == [90, 80, 70, 60]
    assert column(read(text, ignore=(name,)), "truth") == [80, 70, 80, 70]


def test_a_condition_may_be_marked_on_one_row_only(read):
    with refused("line 4: 'variant' is 'tuned' here but '' on line 2"):
        read("arch,variant,accuracy,mine\na,,90,1\nb,,80,2\na,tuned,95,1\n")


@pytest.mark.parametrize(
    ("name", "first", "second", "seeds"),
    [
        ("run", "1", "2", ("", "")),
        ("gpu", "A100", "V100", ("", "")),
        ("train_time", "10", "12", ("", "")),
        ("epochs", "90", "95", ("1", "2")),
        ("family", "vgg", "", ("1", "2")),
    ],
)
def test_seeds_may_differ_in_their_bookkeeping(read, name, first, second, seeds):
    assert column(read(twice(name, first, second, seeds)), "truth") == [80, 70, 80, 70]


def test_an_accent_is_one_letter_however_it_is_stored(read):
    assert column(read("arch,acc,mine\n\u00e9,90,1\ne\u0301,92,2\n"), "truth") == [91, 91]


def test_seeds_may_each_have_a_name(read):
    assert column(read("Name,arch,acc,mine\nx,a,90,1\ny,a,92,2\n"), "truth") == [91, 91]


@pytest.mark.parametrize("name", ["dataset_name", "config.dataset", "Search space", "benchmark"])
def test_data_sets_are_split_even_where_no_architecture_repeats(read, name):
    evidence = read(f"arch,{name},accuracy,mine\na,c10,90,1\nb,c100,70,2\n")
    assert column(evidence, "space") == ["c10", "c100"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["valid_losses", "val_rmse", "Test MAE", "mean_squared_error", "eval/perplexity"], -2),
        (["f1_macro", "val_auc", "mAP@50", "reward", "final_score", "ground truth"], 2),
        (["test_errors"], 98),
    ],
)
def test_the_direction_comes_from_the_name(read, names, expected):
    for name in names:
        assert column(read(f"arch,{name},mine\na,2,1\n", truth=name), "truth") == [expected], name


@pytest.mark.parametrize(
    "name", ["value", "crps_score", "neg_loss", "1-acc", "acc_drop", "top1 degradation", "rank"]
)
def test_an_unknown_direction_is_asked_about(read, name):
    text = f"arch,{name},mine\na,2,1\n"
    with refused("add lower_is_better=true"):
        read(text, truth=name)
    assert column(read(text, truth=name, lower_is_better=True), "truth") == [-2]
    assert column(read(text, truth=name, lower_is_better=False), "truth") == [2]


@pytest.mark.parametrize(
    "names",
    ["accuracy (12 epochs),final_test_acc", "acc_epoch_5,test_error", "train_acc,val_rmse"],
)
def test_an_early_accuracy_is_not_taken_for_the_truth(read, names):
    with refused("choose one with truth="):
        read(f"arch,{names},mine\na,50,90,1\n")


def test_only_what_can_be_a_proxy_is_judged(read):
    others = [
        *("top5", "top1_err", "val_acc", "val_loss", "acc_std", "f1", "acc_200_epochs", "rank"),
        *("Unnamed: 0.1", "level_0", "_runtime", "Runtime", "train_time", "job_id", "mine_std"),
        *("lr", "batch_size", "config.weight_decay", "_step", "epoch", "time_total_s"),
        *("sec/epoch", "training_iteration"),
    ]
    proxies = ["mine", "acc_12_epochs", "supernet_acc", "zen_score", "top_eigenvalue", "grad_var"]
    frame = pd.DataFrame({name: [57, 60] for name in ["top1", *others, *proxies]})
    evidence = read(frame, truth="top1")
    assert evidence.scores["proxy"].unique().tolist() == proxies
    for name in others:
        assert evidence.method["Columns"][name].startswith("left out")
        assert repr(name) in evidence.notes[-1]
    assert column(read(frame, truth="top1", proxies=("top5",)), proxy="top5") == [57, 60]


def test_every_column_is_accounted_for(read):
    evidence = read("arch,data,seed,err,MACs,mine,x,lr\na,c10,1,0.1,5,1,hi,0.1\n", truth="err")
    assert evidence.method["Columns"] == {
        "arch": "the architecture",
        "data": "a label that splits the table",
        "seed": "the seed",
        "err": "the ground truth, read as an error in fractions, "
        "and turned into 100% minus the error",
        "MACs": "the size baseline flops",
        "mine": "proxy scores, with higher as better",
        "x": "left out: text, such as 'hi'",
        "lr": "left out: a setting of the training",
    }
    assert all(repr(name) in " ".join(evidence.notes) for name in evidence.method["Columns"])


@pytest.mark.parametrize(
    "labels", [("Mean", "Max", "Min"), ("count", "25%", "max"), ("Mean ± std (n=2)", "Best")]
)
def test_closing_summaries_are_left_out(read, labels):
    evidence = read("arch,acc,mine\na,90,1\nmax_pool,80,2\n" + ",85,3\n".join([*labels, ""]))
    assert column(evidence, "architecture") == ["a", "max_pool"]
    assert f"skipped as summaries of the table: {len(labels)} rows" in evidence.notes[0]


@pytest.mark.parametrize("labels", [("Average", "a", "b"), ("a", "b", "max")])
def test_a_row_that_may_be_a_summary_is_asked_about(read, labels):
    text = "arch,acc,mine\n" + ",85,3\n".join([*labels, ""])
    with refused("add summary_rows=keep for the first, or summary_rows=skip"):
        read(text)
    assert column(read(text, summary_rows="skip"), "architecture") == ["a", "b"]
    assert column(read(text, summary_rows="keep"), "architecture") == list(labels)


def test_a_mean_over_seeds_is_no_seed(read):
    evidence = read("arch,seed,acc,mine\na,1,90,1\na,2,92,1\na,mean,91,1\na,std,1.4,0\n")
    assert evidence.references["truth"].tolist() == [90, 92]


def test_unfinished_trials_are_left_out(read):
    text = (
        "number,value,params_width,mine,state\n"
        "0,0.3,8,1,PRUNED\n1,0.9,16,2,COMPLETE\n2,0.1,8,3,RUNNING\n3,0.8,4,4,COMPLETE\n"
    )
    evidence = read(text, truth="value", lower_is_better=False)
    assert evidence.scores["score"].tolist() == [2, 4]
    assert evidence.notes[0] == "mine.csv: left out because 'state' is 'PRUNED': 1 row (line 2)."
    everything = read(text, truth="value", lower_is_better=False, ignore=("state",))
    assert column(everything) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("status", ("ok", "diverged")),
        ("status", ("", "half way")),
        ("is_pruned", ("False", "True")),
        ("remark", ("", "Still running")),
    ],
)
def test_an_unclear_state_is_asked_about(read, name, cells):
    with refused(f"add ignore={name}"):
        read(f"arch,{name},acc,mine\na,{cells[0]},90,1\nb,{cells[1]},10,2\n")


@pytest.mark.parametrize("second_score", ["copied", "new", "empty"])
def test_a_second_seed_for_some_does_not_shrink_the_sample(read, second_score):
    rng = np.random.default_rng(0)
    first = pd.DataFrame({"arch": range(20), "seed": 1, "acc": np.linspace(80, 90, 20)})
    first["mine"] = rng.normal(first["acc"], 3)
    second = first.assign(seed=2, acc=rng.normal(first["acc"], 1))
    if second_score == "empty":
        second.loc[:9, "mine"] = np.nan
    else:
        second = second[1:] if second_score == "copied" else second[10:].assign(mine=range(10))
    table = pd.concat([first, second])
    row = analyse(read(table)).iloc[0]
    expected = stats.spearmanr(first["mine"], table.groupby("arch")["acc"].mean()).statistic
    assert (row["n"], row["spearman"]) == (20, pytest.approx(expected))


def test_a_repeat_that_nearly_all_have_is_kept(read):
    frame = pd.DataFrame({"arch": [*range(20), *range(19)], "acc": 90, "mine": range(39)})
    assert column(read(frame)) == list(range(39))


def test_a_study_whose_proxies_scored_different_numbers_of_architectures(read):
    text = (
        "space,architecture,proxy,seed,score,status,truth,images,hardware\n"
        "s,a,nwot,0,1,ok,90,8,x\ns,b,nwot,0,2,ok,80,8,x\ns,c,nwot,0,3,ok,70,8,y\n"
        "s,a,rwe(images=256),0,,failed,90,,x\ns,a,rwe(images=256),1,5,ok,90,256,y\n"
        "s,b,rwe(images=256),0,6,ok,80,256,x\ns,b,rwe(images=256),1,7,ok,80,256,y\n"
    )
    evidence = read(text)
    assert column(evidence, proxy="nwot") == [1, 2, 3]
    assert column(evidence, "seed", "rwe(images=256)") == [0, 1, 0, 1]
    assert column(evidence, "status", "rwe(images=256)") == ["failed", "ok", "ok", "ok"]
    assert evidence.references["truth"].tolist() == [90, 80, 70]


def test_each_proxy_repeats_the_same_trainings(read):
    evidence = read("arch,proxy,score,acc\na,p,1,90\na,p,2,92\na,q,3,90\na,q,4,92\n")
    assert sorted(evidence.references["truth"]) == [90, 92]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.1M", "850k", "2 G", "950000", "1.5 GFLOPs"], [1.1e6, 85e4, 2e9, 95e4, 1.5e9]),
        (
            ["tensor(1.234)", "tensor([-2.], device='cuda:0')", "np.float32(1e-3)"],
            [1.234, -2, 1e-3],
        ),
        (["93.2 ± 0.1", "-1+/-2", r"$3.5 \pm 0.2$", "4.5 (0.1)", "5%±1%"], [93.2, -1, 3.5, 4.5, 5]),
    ],
)
def test_ways_to_write_a_number(read, cells, expected):
    assert column(read(pd.DataFrame({"acc (mean ± std)": 90, "mine": cells}))) == expected


@pytest.mark.parametrize("cell", ["0.9", "3", "tensor([1., 2.])", "1-2"])
def test_a_number_in_doubt_is_refused(read, cell):
    with refused(f"row 3: {cell!r}"):
        read(pd.DataFrame({"acc": 90, "mine": ["1.2M", "1.5M", cell]}))


def test_an_architecture_does_not_set_the_decimal_mark(read):
    assert column(read('arch,acc,mine\n"3,5",90,1.234\n"4,5",80,15\n')) == [1.234, 15]


def test_arrays_in_a_data_frame_keep_every_digit(read):
    cells = [np.array([0.1234567890123]), np.array([0.1234567890124])]
    assert column(read(FRAME.assign(mine=cells))) == [0.1234567890123, 0.1234567890124]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".jsonl"])
def test_other_formats(read, tmp_path, suffix):
    path = tmp_path / f"mine{suffix}"
    if suffix == ".xlsx":
        FRAME.to_excel(path, startrow=2, startcol=1, index=False)
    elif suffix == ".parquet":
        pytest.importorskip("pyarrow")
        FRAME.set_index("arch").to_parquet(path)
    else:
        FRAME.to_json(path, orient="records", lines=True)
    evidence = read(path)
    assert column(evidence, "architecture") == ["007", "070"]
    assert (column(evidence), column(evidence, "truth")) == ([1.234, 15], [91.125, 80])

    path.write_bytes(path.read_bytes()[:30])
    with refused("cannot read"):
        read(path)


def test_a_workbook_with_two_tables(read, tmp_path):
    path = tmp_path / "mine.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Our results"]}).to_excel(book, sheet_name="Cover")
        FRAME.to_excel(book, sheet_name="old")
        FRAME.assign(mine=[3, 4]).to_excel(book, sheet_name="new")
    with refused("any of the sheets 'old', 'new'"):
        read(path)
    assert column(read(path, sheet="new")) == [3, 4]
    with refused("has no sheet 'newer'"):
        read(path, sheet="newer")


@pytest.mark.parametrize(
    ("name", "message"), [("a.json", "is JSON"), ("a.txt", "is JSON"), ("a.pkl", "is a pickle")]
)
def test_a_format_that_is_not_read_is_named(read, tmp_path, name, message):
    (tmp_path / name).write_text('{"c10": {"(2, 0)": {"nwot": 750.5, "accuracy": 88.0}}}')
    with refused(message):
        read(tmp_path / name)


def test_an_empty_frame(read):
    with refused("table is empty"):
        read(pd.DataFrame())


def test_a_missing_library_is_named(read, tmp_path, monkeypatch):
    def read_parquet(path):
        raise ImportError("Unable to find a usable engine")

    monkeypatch.setattr(pd, "read_parquet", read_parquet)
    (tmp_path / "a.parquet").touch()
    with refused("pip install pyarrow"):
        read(tmp_path / "a.parquet")


@pytest.mark.parametrize("has_a_row_per_proxy", [False, True])
def test_sorting_a_table_without_seeds_changes_no_figure(read, has_a_row_per_proxy):
    rng = np.random.default_rng(0)
    quality = rng.normal(size=200).repeat(4)
    accuracy, mine = 80 + quality + 2 * rng.normal(size=(2, 800))
    table = pd.DataFrame({"arch": np.arange(800) // 4, "accuracy": accuracy, "score": mine})
    if has_a_row_per_proxy:
        table["proxy"] = "mine"
    given, *others = (read(table.sort_values(by)) for by in ("arch", "accuracy", "score"))
    for part, value in (("references", "truth"), ("scores", "score")):
        first, *rest = (
            getattr(each, part).pivot(index="architecture", columns="seed", values=value)
            for each in (given, *others)
        )
        assert all(map(first.equals, rest))
        # In sorted order, the first two would agree far better than two seeds do.
        assert first[0].corr(first[1]) == pytest.approx(1 / 5, abs=0.15)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("test_acc_at_best_val_loss", [90, 80]),
        ("Accuracy (min loss)", [90, 80]),
        ("top1_at_lowest_error", [90, 80]),
        ("error_at_best_loss", [10, 20]),
        ("loss_at_best_acc", [-90, -80]),
        ("top1_best_error", [10, 20]),
        ("best_val_loss", [-90, -80]),
    ],
)
def test_the_measure_that_chose_a_checkpoint_does_not_set_the_direction(read, name, expected):
    assert column(read(f"arch,{name},mine\na,90,1\nb,80,2\n", truth=name), "truth") == expected


def test_rows_with_different_architecture_ids_are_not_seeds(read):
    text = "model,arch_id,accuracy,mine\nvgg,1,90,1\nvgg,2,80,2\nvit,3,70,3\n"
    with refused("add architecture=arch_id if it identifies the network"):
        read(text)
    assert column(read(text, architecture="arch_id"), "truth") == [90, 80, 70]


def runs(networks, rows, noise=0.02):
    """Several rows for each network, whose label is its number."""
    rng, label = np.random.default_rng(0), np.arange(networks).repeat(rows)
    accuracy, mine = rng.normal(size=(2, networks))[:, label]
    jitter = rng.normal(size=(2, len(label)))
    table = {"accuracy": 80 + accuracy + jitter[0] / 2, "mine": mine + noise * jitter[1]}
    return pd.DataFrame(table), label


@pytest.mark.parametrize(("name", "form"), [("trial_id", "{}"), ("zz", "{}"), ("a b", "{}.json")])
@pytest.mark.parametrize(("networks", "rows", "noise"), [(8, 6, 0.1), (30, 2, 0.1), (3, 2, 0)])
def test_rows_that_repeat_a_network_are_not_networks(read, name, form, networks, rows, noise):
    table, label = runs(networks, rows, noise)
    table[name] = [*map(form.format, label)]
    with refused(f"add architecture={shlex.quote(name)}."):
        read(table)
    assert read(table, architecture=name).scores["architecture"].nunique() == networks
    assert read(table, architecture="row").scores["architecture"].nunique() == len(table)


def test_a_network_may_be_repeated_behind_other_labels(read):
    table, label = runs(12, 2, noise=0)
    names = [f"net-{number}" for number in label]
    with refused("with the same 'depth', 'width'"):
        read(table.assign(depth=label % 3, width=label // 3))
    with refused("add architecture=design"):
        read(table.assign(Name=[f"run-{row}" for row in table.index], design=names))
    with refused('in a column called "arch"'):
        read(table.set_axis(names))
    split = read(table.assign(design=label, dataset=["x", "y"] * 12))
    assert split.scores["architecture"].nunique() == 24


@pytest.mark.parametrize("seed", range(3))
def test_categories_and_quantities_are_not_taken_for_networks(read, seed):
    rng = np.random.default_rng(seed)
    depth, family, noise = rng.integers(12, size=80), rng.integers(4, size=80), rng.normal(size=80)
    table = {
        "accuracy": (70 + depth + family + noise / 3).round(1),
        "depth": depth,
        "latency": 0.5 + depth / 3,
        "family": np.array([*"abcd"])[family],
        "gpu": rng.integers(8, size=80),
        "mine": (depth + noise).round(1),
    }
    assert read(pd.DataFrame(table)).scores["architecture"].nunique() == 80


@pytest.mark.parametrize("name", ["epoch", "st_worker_iter", "tick"])
def test_a_row_for_each_epoch_is_no_seed(read, name):
    table, label = runs(4, 25)
    table = table.assign(arch=label, **{name: table.index % 25})
    with refused(f"add by={name}"):
        read(table)
    assert read(table, by=(name,)).scores["space"].nunique() == 25


@pytest.mark.parametrize("name", ["wall_time", "zz"])
def test_learning_curves_are_known_by_their_rise(read, name):
    table, label = runs(8, 4)
    seconds = np.random.default_rng(1).uniform(1, 99, len(table))
    table = table.assign(arch=label, **{name: seconds})
    assert len(read(table.sort_values("accuracy").assign(index=range(32))).references) == 32
    with refused(f"or ignore={name} if these rows are seeds"):
        read(table.assign(accuracy=60 + label + np.log(seconds)))


@pytest.mark.parametrize(
    "name", ["training_iteration", "Epochs trained", "config/num_steps", "stopped_epoch", "rung"]
)
def test_networks_with_different_budgets_are_not_pooled(read, name):
    table = runs(12, 1)[0].assign(**{name: [1, 2, 4, 10] * 3})
    with refused(f"add by={shlex.quote(name)}"):
        read(table)
    assert read(table, by=(name,)).scores["space"].nunique() == 4
    assert len(read(table, ignore=(name,)).references) == 12
    assert len(read(table.assign(**{name: [199, 200] * 6})).references) == 12


@pytest.mark.parametrize(
    ("family", "other", "count", "key"),
    [
        ("model", "id", 12, "id"),
        ("arch", "id", 4, "id"),
        ("network", "trial_id", 12, "trial_id"),
        ("model", "wall_time", 4, "row"),
    ],
)
def test_a_family_is_not_averaged_as_one_network(read, family, other, count, key):
    table = runs(36, 1)[0]
    table = table.assign(**{family: table.index % count, other: table.index})
    with refused(f"add architecture={key} if it identifies"):
        read(table)
    assert read(table, architecture=key).scores["architecture"].nunique() == 36
    for sign in ({"seed": table.index // count}, {"mine": table[family] / 7}, {"params": 5}):
        assert read(table.assign(**sign)).scores["architecture"].nunique() == count


def test_a_study_keeps_the_hardware_of_its_costs(read):
    text = "arch,proxy,score,acc,seconds,hardware\na,p,1,90,1,x\nb,p,2,92,9,y\n"
    assert column(read(text), "hardware", "p") == ["x", "y"]


@pytest.mark.parametrize(
    "name",
    [
        "total_params",
        "user_attrs_params",
        "Number of Parameters",
        "No. of weights (M)",
        "Model size",
    ],
)
def test_the_parameter_count_is_the_baseline_under_any_usual_name(read, name):
    evidence = read(pd.DataFrame({"accuracy": [80, 90], name: [5, 7], "mine": [1, 2]}))
    assert set(evidence.scores["proxy"]) == {"params", "mine"}
    assert column(evidence, "params") == [5, 7]


def test_rows_without_a_name_repeat_a_network_if_their_sizes_and_scores_are_equal(read):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"params": np.arange(1000, 1010).repeat(3)})
    table["accuracy"], table["mine"] = rng.uniform(60, 90, 30), rng.normal(size=10).repeat(3)
    with refused("architecture=row"):
        read(table)
    table["mine"] += rng.normal(0, 0.01, 30)
    assert len(column(read(table))) == 30

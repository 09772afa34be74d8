import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ConfigDict, validate_call
from scipy import stats

from harness import Result
from harness.commands import correlate as module
from harness.commands.correlate import correlate
from harness.contracts import InputError
from tests.studies import skip_figures


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The evidence that a table gives, without the time that a report takes."""
    published = []

    def publish(evidence, out):
        published.append(evidence)
        return Result(evidence.scores, pd.DataFrame(), [], out)

    monkeypatch.setattr(module, "publish", publish)

    def evidence(table, **settings):
        if isinstance(table, str):
            (tmp_path / "mine.csv").write_text(table, encoding="utf-8")
            table = tmp_path / "mine.csv"
        correlate(table, out=tempfile.mkdtemp(dir=tmp_path), **settings)
        return published.pop()

    return evidence


def column(evidence, proxy, name="score"):
    return evidence.scores.loc[evidence.scores["proxy"] == proxy, name].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "architecture,accuracy,params,mine\n007,91.5,1234567,-1.234\n070,80,387882,1530.5\n",
        "\ufeffScores;;\n\nArch;Test Acc;#Params;mine\n007;91,5%;1.234.567;−1,234\n"
        "070;80%;387.882;1.530,5\nMean;85;;\n",
        'Accuracy,2026\nmodel,ACCURACY,Parameters,mine\n007,0.915,"1,234,567",-1.234\n'
        '070,0.8,"387,882","1,530.5"\n',
        "index\tseed\tarch\tacc\tparams\tmine\tnote\n5\t1\t007\t91.5\t1 234 567\t-1.234\tok\n"
        "6\t1\t070\t80\t387 882\t1530.5\n",
    ],
)
def test_spellings_of_one_table(read, text):
    evidence = read(text)
    assert set(evidence.scores["proxy"]) == {"params", "mine"}
    assert column(evidence, "mine") == [-1.234, 1530.5]
    assert column(evidence, "mine", "architecture") == ["007", "070"]
    assert column(evidence, "mine", "truth") == [91.5, 80]
    assert column(evidence, "mine", "params") == column(evidence, "params") == [1234567, 387882]


def test_missing_and_failed_cells_are_counted(read):
    evidence = read("arch,accuracy,mine\na,90,1\nb,91,\nc,92,-inf\nd,93,nan\ne,,2\n")
    assert column(evidence, "mine", "status") == ["ok", "missing", "failed", "failed", "ok"]
    assert evidence.scores["score"].count() == 2
    assert evidence.references["architecture"].tolist() == list("abcd")
    assert "mine.csv: 'accuracy' is missing: 1 row (line 6)." in evidence.notes


def test_repeated_architectures_are_seeds(read):
    evidence = read("arch,seed,accuracy,mine\na,8,90,1\nb,7,80,2\na,7,92,3\nb,8,81,4\n")
    assert column(evidence, "mine", "seed") == [1, 0, 0, 1]
    assert column(evidence, "mine", "truth") == [91, 80.5, 91, 80.5]
    assert evidence.references["truth"].tolist() == [92, 90, 80, 81]


def test_a_truth_copied_to_each_seed_is_one_training(read):
    evidence = read("arch,accuracy,mine\na,90,1\na,90,2\nb,80,3\nb,80,4\n")
    assert evidence.references["truth"].tolist() == [90, 80]


def test_spaces_and_data_sets_are_never_pooled(read):
    text = "space,dataset,arch,accuracy,mine\nx,c10,a,90,1\nX,c100,a,70,2\ny,c10,a,80,3\n"
    evidence = read(text)
    assert column(evidence, "mine", "space") == ["x / c10", "x / c100", "y / c10"]
    assert column(evidence, "mine", "truth") == [90, 70, 80]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"truth": "Val Error"}, [90, 80]),
        ({"truth": "loss"}, [-0.5, -2]),
        ({"truth": "ppl"}, [-30, -40]),
        ({"truth": "ppl", "lower_is_better": False}, [30, 40]),
        ({"truth": "loss", "lower_is_better": False}, [-0.5, -2]),
        ({"truth": "ppl", "lower_is_better": True}, [-30, -40]),
    ],
)
def test_direction_of_the_truth(read, settings, expected):
    evidence = read("arch,val_error,loss,ppl,mine\na,10,0.5,30,1\nb,20,2,40,2\n", **settings)
    assert column(evidence, "mine", "truth") == expected


def test_picked_proxies_keep_the_baselines(read):
    evidence = read("arch,accuracy,MACs (M),One,two\na,90,5,1,oops\n", proxies=["one"])
    assert evidence.scores["proxy"].tolist() == ["One", "flops"]


def test_unquoted_brackets_hold_an_architecture_together(read):
    evidence = read("arch,accuracy,mine\n[1, 2, 3],90,1\nG(a=[1,2], b=3),80,2\n")
    assert column(evidence, "mine", "architecture") == ["[1, 2, 3]", "G(a=[1,2], b=3)"]


def test_a_data_frame(read):
    frame = pd.DataFrame({"accuracy": [0.9, 0.8], "mine": [1.234, np.nan]}, index=["01", "02"])
    evidence = read(frame.rename_axis("architecture"))
    assert column(evidence, "mine", "architecture") == ["01", "02"]
    assert column(evidence, "mine", "status") == ["ok", "missing"]
    assert column(evidence, "mine")[0] == 1.234


def test_a_table_with_a_row_per_proxy(read):
    evidence = read(
        "space,architecture,proxy,seed,score,seconds,status,truth,accuracy\n"
        "s,a,rwe,0,1,2.5,ok,90,40\ns,a,rwe,1,2,2.5,ok,90,41\ns,a,nwot,0,,,unsupported,90,\n"
    )
    assert evidence.references["truth"].tolist() == [90]
    assert column(evidence, "rwe", "seconds") == [2.5, 2.5]
    assert column(evidence, "nwot", "status") == ["unsupported"]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("arch,accuracy,p\na,90,1\n\nb,91,oops\n", {}, "line 4: 'oops' in column 'p'"),
        ("arch,accuracy,p\na,90,5,1,5\n", {}, "line 2: 5 cells"),
        ("arch;accuracy;p\na;90;1.234\nb;91;856\n", {}, "line 2: '1.234' in column 'p' may have"),
        ("arch,val_acc,test_acc,p\na,90,91,1\n", {}, "any of 'val_acc', 'test_acc'"),
        ("arch,accuracy,p\na,90,1\n", {"truth": "f1"}, "truth='f1' is not a column; found 'arch'"),
        ("arch,accuracy,p\na,90,1\n", {"proxies": ["q"]}, "proxies='q' is not a column"),
        ("arch,accuracy,p\na,90,1\n", {"proxies": ["accuracy"]}, "not a proxy"),
        ("arch,accuracy,p,p\na,90,1,2\n", {}, "two columns are named 'p'"),
        ("arch,accuracy\na,90\n", {}, "no numeric column"),
        ("arch,accuracy,p\n", {}, "no rows"),
        ("arch,accuracy,p\n,90,1\n", {}, "no row names an architecture in 'arch'"),
        ("seed,accuracy,p\n1,90,1\n2,91,1\n", {}, "name that column with architecture="),
        ("model,accuracy,params\nvgg,90,11\nvgg,91,16\n", {}, "line 3: 'params' is '16' here"),
        ("arch,epoch,accuracy,p\na,12,80,1\na,200,90,1\n", {}, "cannot be pooled"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(read, text, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text, **settings)


def test_settings_can_be_given_as_text(read, tmp_path, monkeypatch):
    read("arch,accuracy,p\na,90,1\n")
    monkeypatch.setattr(
        module, "publish", lambda evidence, out: Result(None, None, [evidence.seed], out)
    )
    checked = validate_call(correlate, config=ConfigDict(arbitrary_types_allowed=True))
    table, out = str(tmp_path / "mine.csv"), str(tmp_path / "out")
    assert checked(table, seed="3", lower_is_better="false", out=out).verdict == [3]


def test_every_key_reaches_the_reader(read):
    text = "net,y,opt,host,One,two\nmax,1,sgd,3,1,2\nb,2,sgd,4,2,3\nb,3,adam,5,3,4\n"
    keys = {"truth": "y", "lower_is_better": "true", "by": "opt", "summary_rows": "keep"}
    evidence = read(text, ignore="two,host", **keys)
    assert evidence.scores["proxy"].tolist() == ["One"] * 3
    assert column(evidence, "One", "space") == ["sgd", "sgd", "adam"]
    assert column(evidence, "One", "truth") == [-1, -2, -3]


@pytest.mark.slow
def test_the_report_from_file_to_files(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"accuracy": rng.uniform(50, 90, 30), "params": rng.integers(1, 5, 30)})
    table["backwards"] = rng.normal(-table["accuracy"], 5)
    table.to_csv("mine.csv", sep=";", decimal=",")
    correlate("mine.csv")
    out = Path("runs/correlate-mine")
    fidelity = pd.read_csv(out / "fidelity.csv").set_index("proxy")
    for proxy in ("params", "backwards"):
        expected = stats.kendalltau(table[proxy], table["accuracy"]).statistic
        assert fidelity.loc[proxy, "kendall"] == pytest.approx(expected, abs=1e-4)
    report = (out / "report.html").read_text(encoding="utf-8")
    assert "backwards" in report
    assert "the size baseline params" in report

    # Every table that was written is safe from being its own report's output.
    for path in out.glob("*.csv"):
        assert path.name in module.OUTPUTS["correlate"].finished
    before = (out / "scores.csv").read_bytes()
    with pytest.raises(InputError, match="would overwrite"):
        correlate(out / "scores.csv", out=tmp_path / out)
    assert (out / "scores.csv").read_bytes() == before

    again = request.getfixturevalue("read")(out / "scores.csv")
    assert column(again, "backwards") == pytest.approx(table["backwards"].tolist())
    assert again.references["truth"].tolist() == pytest.approx(table["accuracy"].tolist())


@pytest.mark.slow
def test_torch_is_not_imported():
    code = "import sys, harness.commands.correlate; sys.exit('torch' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1]).returncode == 0
    )


@pytest.mark.slow
def test_published_nas_bench_201_figures(shared_data, tmp_path, monkeypatch):
    skip_figures(monkeypatch)
    table = shared_data / "published" / "nb201-zero-cost.csv"
    result = correlate(table, proxies="nwot,synflow,plain", out=tmp_path)
    fidelity = result.fidelity.set_index("proxy")
    for proxy, figures in {
        "nwot": [9445, 0.8114, 0.6244],
        "params": [9445, 0.7991, 0.6231],
        "synflow": [9445, 0.7778, 0.5812],
        "plain": [9445, -0.3515, -0.2341],
    }.items():
        measured = fidelity.loc[proxy, ["n", "spearman", "kendall"]].tolist()
        assert measured == pytest.approx(figures, abs=6e-5)


@pytest.mark.slow
def test_published_darts_table(shared_data, read):
    evidence = read(shared_data / "published" / "darts-zero-cost.csv")
    assert evidence.scores.groupby("proxy")["architecture"].nunique().tolist() == [725] * 12
    assert evidence.method["Table"]["Ground truth"] == "surrogate_val_acc"

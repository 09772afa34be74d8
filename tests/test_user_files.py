import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

from harness.contracts import InputError, Space
from harness.tables import architectures, formats, results
from harness.tables.architectures import read_architectures
from harness.tables.truth import read_truth, table_of
from spaces.darts import DARTS
from spaces.deepneat import DeepNEAT
from spaces.macro import Macro
from spaces.mnasnet import MnasNet
from spaces.nasnet import NASNet
from spaces.nb101 import NB101
from spaces.nb201 import NB201
from spaces.nbmacro import NBMacro

A, B, C = "01211110", "22212220", "11111111"
SPACES = [NASNet(), DARTS(), Macro(), DeepNEAT(), NB201(), NBMacro(), NB101(), MnasNet()]
every_space = pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)


class Words(Space):
    """A plug-in whose architectures are single words, and whose parser raises ValueError."""

    def sample(self, rng):
        return tuple(rng.integers(3, size=6))

    def parse(self, text):
        return tuple(map("abc".index, text))

    def format(self, genome):
        return "".join("abc"[gene] for gene in genome)

    def build(self, genome, blueprint):
        raise NotImplementedError


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "mine.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def samples(space, count=3):
    rng = np.random.default_rng(1)
    return [space.format(space.sample(rng)) for _ in range(count)]


@pytest.mark.parametrize(
    "text",
    [
        f"architecture,accuracy\n{A},91.25\n{B},93.125",
        f"\ufeffArch;Test Acc (%)\r\n{A};91,25\r\n;\r\n{B};93,125\r\n",
        f"Accuracy, by architecture\n\n GENOTYPE \t valAcc \n {A} \t 91.25 % \n{B}\t93.125%\n",
        f"sep=;\nResults;;\narchitecture;accuracy;\n{A};0,9125;\n{B};9,3125E-01;\n",
        f'"accuracy","architecture"\r"91,25","{A}"\r"93,125","=""{B}"""\r',
        f",architecture,val_error\n0,'{A},8.75\n1,{B},6.875\n",
        f"architecture,top1_err,err_std\n{A},0.0875,0.1\n{B},0.06875,0.2\n",
        f'architecture,"Test\nAccuracy"\n{A},91.25\n{B},93.125\nAverage,92.2\n',
        f"# arch, accuracy, seed\narch,acc\n{A},91.25\n# {C},50\narch,acc\n{B},93.125\n",
        f"architecture,accuracy,accuracy_12_epochs\n{A},91.25,1\n{B},93.125,2\n",
        f"```csv\narch,acc\n{A},91.25\n{B},93.125\n```\n",
    ],
)
def test_spellings_of_one_table(save, text):
    table, _ = read_truth(save(text), NBMacro())
    assert table.accuracy == {A: [91.25], B: [93.125]}
    assert table.metric == "accuracy (%)"


@every_space
@pytest.mark.parametrize("separator", ",;\t|")
def test_unquoted_architectures_in_every_space(save, space, separator):
    first, second, third = samples(space)
    rows = [("seed", "architecture", "accuracy"), ("1", first, "90.5"), ("1", second, "")]
    rows.append(("1", third, "70", "", ""))
    table, _ = read_truth(save("\n".join(map(separator.join, rows))), space)
    assert table.accuracy == {first: [90.5], third: [70]}


def test_equivalent_spellings_are_seeds_of_one_architecture(save):
    space = NASNet()
    genome = space.sample(np.random.default_rng(0))
    genotype = str(space.genotype(genome))
    spellings = [",".join(map(str, genome)), list(genome), genotype, genotype.replace("'", '"')]
    rows = "".join(f"{text},{90 + seed}\n" for seed, text in enumerate(spellings))
    table, notes = read_truth(save("architecture,accuracy\n" + rows), space)
    assert list(table.accuracy) == [space.format(genome)]
    assert sorted(table.accuracy[space.format(genome)]) == [90, 91, 92, 93]
    assert "read as seeds" in notes[-1]


def test_copied_rows_are_not_seeds(save):
    text = f"arch,seed,acc\n{A},2,91\n{A},1,90\n{A},1,90\n{B},1,80\n{B},2,80\n"
    assert read_truth(save(text), NBMacro())[0].accuracy == {A: [90, 91], B: [80, 80]}
    table, notes = read_truth(save(f"arch,acc\n{A},90\n{A},90\n{B},80\n{B},80\n"), NBMacro())
    assert table.accuracy == {A: [90], B: [80]}
    assert "2 of 4 rows" in notes[-1]


def test_loss_ranks_the_other_way(save):
    table, _ = read_truth(save(f"arch,val_loss\n{A},0.25\n{B},1.5\n"), NBMacro())
    assert (table.accuracy, table.metric) == ({A: [-0.25], B: [-1.5]}, "negative val_loss")


@pytest.mark.parametrize(
    ("name", "expected"), [("valid_losses", -2.5), ("val_rmse", -2.5), ("Test PSNR (dB)", 2.5)]
)
def test_other_measures_have_their_direction(save, name, expected):
    assert read_truth(save(f"arch,{name}\n{A},2.5\n"), NBMacro())[0].accuracy == {A: [expected]}


def test_only_finished_trainings_count(save):
    text = (
        f"arch,seed,state,acc\nMax,,,99\n{A},1,COMPLETE,90 ± 1\n{A},2,COMPLETE,tensor(92.)\n"
        f"{A},mean,,91\n{B},1,PRUNED,30\nMin,,,30\n"
    )
    table, notes = read_truth(save(text), NBMacro())
    assert table.accuracy == {A: [90, 92]}
    assert notes[:2] == [
        "mine.csv: left out because 'state' is 'PRUNED': 1 row (line 6).",
        "mine.csv: skipped as summaries of the table: 3 rows (lines 2, 5, 7).",
    ]


def test_a_workbook_keeps_leading_zeros(tmp_path):
    path = tmp_path / "mine.xlsx"
    pd.DataFrame({"arch": [A, B], "acc": [91.125, 93]}).to_excel(path)
    assert read_truth(path, NBMacro())[0].accuracy == {A: [91.125], B: [93]}
    assert read_architectures(path, NBMacro()) == [A, B]


def test_a_percent_label_settles_small_values(save):
    table, _ = read_truth(save(f"arch,Error (%)\n{A},0.5\n{B},0.75\n"), NBMacro())
    assert table.accuracy == {A: [99.5], B: [99.25]}
    table, _ = read_truth(save(f"arch,Accuracy (%)\n{A},0.83\n{B},45\n"), NBMacro())
    assert table.accuracy == {A: [0.83], B: [45]}


def test_missing_cells_are_counted(save):
    text = f"arch,acc\n{A},90\n{B},\n\n{B},n/a\n{C},NaN\n,80\n"
    table, notes = read_truth(save(text), NBMacro())
    assert table.accuracy == {A: [90]}
    assert notes[:3] == [
        "mine.csv: the architecture is missing: 1 row (line 7).",
        "mine.csv: 'acc' is missing: 2 rows (lines 3, 5).",
        "mine.csv: 'acc' is not finite: 1 row (line 6).",
    ]


def read_results(path, space):
    found, metric, _ = results.read_results(path, space)
    return {ending.architecture: value for ending, value in found.items()}, metric


def every_form(save, name, values):
    """A reader of each form of the same ground truth, which gives the values and the metric."""
    series, space = pd.Series(values, [A, B, C], name=name), NBMacro()
    frame = series.rename_axis("architecture").to_frame()
    path = save(frame.to_csv())

    def means(table, _):
        return {text: np.mean(runs) for text, runs in table.accuracy.items()}, table.metric

    def given(truth):
        return lambda: means(*table_of(truth, space, "digits", classes=10))

    yield lambda: means(*read_truth(path, space))
    yield lambda: read_results(path, space)
    yield from map(given, [series, frame, *([series.to_dict()] if name == "accuracy" else [])])


@pytest.mark.parametrize(
    ("name", "values", "expected", "metric"),
    [
        ("accuracy", [0.9, 0.704, None], [90, 70.4], "accuracy (%)"),
        ("accuracy", [200 / 3, 1.234, 50], [200 / 3, 1.234, 50], "accuracy (%)"),
        ("val_loss", [0.3, 1.5, 2], [-0.3, -1.5, -2], "negative val_loss"),
        ("Test error", [0.1, 0.2, 0.3], [90, 80, 70], "accuracy (%)"),
        ("reward", [0.5, 2, 30], [0.5, 2, 30], "reward"),
    ],
)
def test_every_form_of_truth_is_read_alike(save, name, values, expected, metric):
    for read in every_form(save, name, values):
        assert read() == (dict(zip([A, B, C], expected, strict=False)), metric)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [("accuracy", [41, 55.2, 0.704], "mixes"), ("acc_drop", [1, 2, 3], "direction|is better")],
)
def test_every_form_of_truth_is_refused_alike(save, name, values, message):
    for read in every_form(save, name, values):
        with pytest.raises(InputError, match=message):
            read()


def test_seeds_in_a_dictionary_or_a_series():
    def read(truth, classes=10):
        return table_of(truth, NBMacro(), "digits", classes)[0].accuracy

    assert read({A: np.arange(13, 1, -1), B: 5, "other": 7}) == {A: [*range(13, 1, -1)], B: [5]}
    assert sorted(read(pd.Series([90, 92, 80], [A, A, B]))[A]) == [90, 92]
    assert read({A: 0.5, B: -0.25}) == {A: [0.5], B: [-0.25]}
    assert read({A: 0.5}, classes=0) == {A: [0.5]}
    with pytest.raises(InputError, match="expected 8 digits"):
        read({"other": 7})


@pytest.mark.parametrize("status", ["in progress", "IN_PROGRESS", "Training", "running"])
def test_an_unfinished_result_is_still_awaited(save, status):
    path = save(f"arch,acc,status\n{A},89.37,\n{B},50.0,{status}\n")
    assert read_results(path, NBMacro())[0] == {A: 89.37}


@pytest.mark.parametrize(("name", "cell"), [("status", "epoch 3 of 9"), ("finished", "no")])
def test_a_batch_whose_only_state_is_unclear_is_refused(save, name, cell):
    with pytest.raises(InputError, match=name):
        read_results(save(f"arch,acc,{name}\n{B},50.0,{cell}\n"), NBMacro())


def test_a_failed_training_has_no_budget_to_differ_in(save):
    found = read_results(save(f"arch,acc,epochs\n{A},90,200\n{B},failed,3\n"), NBMacro())
    assert found[0] == pytest.approx({A: 90, B: np.nan}, nan_ok=True)


def test_lineages(save):
    text = f"arch,acc,Lineage,Generation\n{A},90,oak,1\n{B},91,oak,5\n{C},92,elm,2\n"
    assert read_truth(save(text), NBMacro())[0].lineage == {A: (0, 1), B: (0, 5), C: (1, 2)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n", "is empty"),
        (f"{A},90\n{B},91\n", "needs a header"),
        ("arch,acc\n", "no row has both"),
        (f"thing,acc\n{A},90\n", "no column is named \"architecture\"; found 'thing', 'acc'"),
        (f"arch,speed\n{A},90\n", "no column is an accuracy"),
        (f"arch,val_acc,test_acc\n{A},90,91\n", "any of 'val_acc', 'test_acc'"),
        (f"Title\n\narch,acc\n{A},90\n1211110,91\n", "line 5: expected 8 digits"),
        (f"arch,acc\n{A},90\n{B},about 91\n", "line 3: 'about 91'"),
        (f"arch,acc\n{A},90\n{B},91,5\n", "line 3: 3 cells"),
        (f"arch,acc\n{A},90\n{B},0.91\n{C},92\n", "line 3: 'acc' mixes"),
        (f"arch,f1\n{A},90\n{B},0.91\n{C},92\n", "line 3: 'f1' mixes"),
        (f"arch,acc,gpu\n{A},89.37,\n{B},92,97\n", "line 3: 92,97 may be one number"),
        (f"arch,acc,notes,gpu\n{A},89,37,\n{B},92,97,\n", "line 2: 89,37 may be one number"),
        (f"arch,epochs,acc\n{A},12,80\n{B},200,90\n", "different budgets"),
        (f"arch,acc\n{A},90%\n{B},0.91\n", "line 3: '0.91' may be a fraction"),
        (f"arch,acc\n{A},905\n", "line 2: '905' in 'acc' is not from 0 to 100%"),
        (f'arch,acc,note\n{A},90,"so\n{B},91,\n', "line 2: a quote is not closed"),
        (f"{A},90.5\narch,acc\n{B},91.5\n", "line 1: this looks like a row"),
        (f'arch,loss\n{A},"1,234"\n{B},2\n', "write 1,2340 for the first, or 1234"),
        (f"arch,dataset,acc\n{A},cifar10,90\n{B},cifar100,70\n", "line 3: 'dataset' is"),
        (f"arch,epochs,acc\n{A},12,80\n{A},200,90\n", "cannot be pooled"),
        (f"arch,dataset_name,acc\n{A},c10,90\n{B},c100,70\n", "line 3: 'dataset_name' is"),
        (f"arch,head,acc\n{A},wide,90\n{A},thin,70\n", "if these rows are seeds, remove the"),
        (f"arch,seed,lr,acc\n{A},1,0.1,90\n{A},2,0.01,70\n", "line 3: 'lr' is '0.01' here"),
        (f"arch,accuracy (12 epochs),final_acc\n{A},80,90\n", "any of 'accuracy (12 epochs)'"),
        (f"arch,neg_loss\n{A},-1\n", "so that its direction is known"),
        (f"architecture,proxy,seed,score,truth\n{A},rwe,0,1,90\n", "a study's table of scores"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(save, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_truth(save(text), NBMacro())


@pytest.mark.parametrize("read", [read_truth, read_architectures])
def test_unreadable_files(save, tmp_path, monkeypatch, read):
    with pytest.raises(InputError, match="cannot read"):
        read(tmp_path / "absent.csv", NBMacro())
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(save("arch,acc", "utf-16"), NBMacro())
    monkeypatch.setattr(formats, "MAX_BYTES", 5)
    with pytest.raises(InputError, match="larger than the limit"):
        read(save("arch,acc"), NBMacro())


@every_space
@pytest.mark.parametrize(
    "title", ["", "Architecture", "Candidates for run 3 (2026-01-05)", "top_10"]
)
def test_lists_in_every_space(save, space, title):
    first, second, third = samples(space)
    text = f'\ufeff{title}\r\n# best first\r\n"{second}";;\r\n\r\n {first} # ours\r\n{second},\r\n'
    assert read_architectures(save(text + third), space) == [second, first, third]


@every_space
def test_a_mistyped_first_architecture_is_not_a_title(save, space):
    first, second, _ = samples(space)
    typos = [first[:-2], first[: len(first) // 2], "OOO" + first[3:-1], first[:-1] + "x"]
    for typo in [*typos, f"best one {first[:-1]}"]:
        with pytest.raises(InputError, match="line 2: "):
            read_architectures(save(f"My networks\n{typo}\n{second}\n"), space)


def test_a_mistyped_word_is_not_a_title(save):
    assert read_architectures(save("My best three networks\nabcabc\n"), Words()) == ["abcabc"]
    with pytest.raises(InputError, match="line 1: "):
        read_architectures(save("ccxxaa\nabcabc\n"), Words())


def test_text_below_the_first_architecture_is_an_error(save):
    with pytest.raises(InputError, match="line 3: "):
        read_architectures(save(f"{A}\n\nSecond batch\n{B}\n"), NBMacro())


@pytest.mark.parametrize(
    ("top", "end"), [("", ""), ("Our best networks\n", ""), ("arch,n\n", ",1")]
)
def test_a_list_over_the_limit_is_refused_before_it_is_parsed(save, monkeypatch, top, end):
    monkeypatch.setattr(architectures, "MAX_ARCHITECTURES", 200)
    lines = ["".join(letters) + end for letters in product("abc", repeat=6)]
    assert len(read_architectures(save(top + "\n".join(lines[:200])), Words())) == 200

    parsed = []
    monkeypatch.setattr(Words, "format", lambda self, genome: parsed.append(genome) or "abcabc")
    with pytest.raises(InputError, match=r"lists 201 architectures, .* at most 200"):
        read_architectures(save(top + "\n".join(lines[:201])), Words())
    assert len(parsed) < 10


def test_a_table_serves_as_a_list(save):
    path = save(f"Results\nrank;Arch;acc\n1;{B};93\n2;{A};\n")
    assert read_architectures(path, NBMacro()) == [B, A]

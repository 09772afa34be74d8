"""A paper's names for the data, the spaces and the proxies."""

import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text
from torch import nn

import harness
from harness import cli
from harness.reporting.result import publish
from harness.support.names import Names
from tests.studies import evidence_of, few_resamples, skip_figures  # noqa: F401


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("rwe", "RWE"),
        ("rwe(images=256)", "RWE(images=256)"),
        ("rwe(images=64)", "Small RWE"),
        ("rwe (tuned)", "RWE (tuned)"),
        ("reduced-adam@2", "Adam@2"),
        ("reduced-adamax@2", "reduced-adamax@2"),
        ("my.ideas:Spread", "Ours"),
        ("nb201/cifar100", "NB201/cifar100"),
    ],
)
def test_a_name_reaches_variants_and_checkpoints(label, expected):
    given = {"rwe": "RWE", "rwe(images=64)": "Small RWE", "reduced_adam": "Adam"}
    assert Names(given | {"spread": "Ours", "nb201": "NB201"}).of(label) == expected


@pytest.mark.slow
def test_figures_and_the_papers_table_take_the_names_and_programs_do_not(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.reporting.result.write_report", lambda *_: None)  # saving is slow
    truth = np.arange(24.0)
    runs = {f"run-{run}@{epoch}": truth + epoch for run in "ab" for epoch in (1, 2)}
    study = evidence_of(truth, runs, {name: 1 + at for at, name in enumerate(runs)})
    names = Names({"run_a": "First", "run_b": "$Second$", "toy": "Toy & Co"})
    result = publish(replace(study, names=names), tmp_path)
    drawn = {
        file: " ".join(text.get_text() for text in figure.findobj(Text))
        for file, figure in result.figures.items()
    }
    assert len(drawn) >= 4
    assert [file for file, words in drawn.items() if "run-" in words] == []
    assert "First@2" in drawn["intervals-toy"]
    table = (tmp_path / "fidelity.tex").read_text()
    assert r"Spearman on Toy \& Co" in table
    assert r"\$Second\$@1" in table
    assert set(result.fidelity.proxy) >= set(runs)


def test_names_can_be_given_later_and_make_no_other_study(tmp_path, pool, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)
    x = np.random.default_rng(0).normal(size=(60, 4))
    truth = {width: 50.0 + width for width in range(2, 8)}
    models = {w: nn.Sequential(nn.Linear(4, w), nn.ReLU(), nn.Linear(w, 2)) for w in truth}
    keys = {"spaces": models, "truth": truth, "proxies": "l2_norm", "data": (x, x[:, 0] > 0)}
    out = harness.run(**keys).out
    table = out / "fidelity.tex"
    assert not re.search("[0-9a-f]{8}", table.read_text())

    named = harness.run(**keys, names={"L2_norm": "Norm", "l3_norm": "Typo"})
    assert named.out == out
    assert any("names.l3_norm" in note for note in named.notes)
    assert cli.main(["report", str(out), "names.data=Signs, v2", "names.models=MLPs"]) == 0
    harness.report(out)
    for name in ("Norm &", "Data: Signs, v2.", "Spearman on MLPs"):
        assert name in table.read_text()
    assert cli.main(["report", str(out), "names=Signs"]) == 2


def test_a_held_out_study_keeps_them(widths):
    keys = {"proxies": "structure", "architectures": 12, "splits": 1}
    out = harness.calibrate(**widths, **keys, names={"combined": "Ours"}).out
    assert "Ours &" in (out / "fidelity.tex").read_text()
    assert 'names.combined = "Ours"' in (out / "combined.toml").read_text()

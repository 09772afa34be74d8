import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import harness
from harness.commands.simulate import model, paper
from harness.commands.simulate.command import present, simulate
from harness.commands.simulate.model import NoiseScale, achieved_taus, noise, quantiles, rastrigin
from harness.commands.simulate.report import verdict
from harness.commands.simulate.settings import SimulateSettings
from harness.contracts import InputError
from harness.settings.values import validate

SMALL = {"dimensions": 2, "grid": 40, "generations": "2,20", "repeats": 6, "workers": 1}


@pytest.fixture
def pygmo():
    return pytest.importorskip("pygmo")


def test_the_grid_holds_the_rastrigin_function(pygmo):
    x, values = np.linspace(-5.12, 5.12, 11), rastrigin(3, 11)
    problem = pygmo.problem(pygmo.rastrigin(3))
    theirs = np.array([problem.fitness(x[list(at)])[0] for at in np.ndindex(values.shape)])
    assert values.ravel() == pytest.approx(theirs / theirs.max(), abs=1e-9)
    assert (values == values[::-1].transpose(2, 0, 1)).all()


def test_a_quantile_counts_only_strictly_better_points():
    assert list(quantiles(np.array([[3.0, 1], [1, 2]]), np.array([1, 2, 3]))) == [0, 0.5, 0.75]


def test_the_noise_is_uniform_and_new_for_each_draw():
    first, second = ([noise(draw, point) for point in range(5000)] for draw in (1, 2))
    assert stats.kstest(first, "uniform", (-0.5, 1)).pvalue > 0.01
    assert abs(stats.pearsonr(first, second).statistic) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("dimensions", "grid"), [(3, 100), (2, 30)])
def test_the_noise_gives_the_tau_asked_for(dimensions, grid):
    values, taus = rastrigin(dimensions, grid), [0.95, 0.75, 0.1]
    scale = NoiseScale(values, seed=0)
    widths = [scale.width(tau) for tau in taus]
    assert achieved_taus(values, widths, seed=0) == pytest.approx(taus, abs=0.005)


def test_the_achieved_tau_is_measured():
    values, rng = rastrigin(3, 100), np.random.default_rng(0)
    truth = rng.choice(values.ravel(), 100_000)
    tau = stats.kendalltau(truth, truth + rng.uniform(0, 0.6, len(truth))).statistic
    assert achieved_taus(values, [0.6], seed=0) == pytest.approx([tau], abs=0.005)


def test_a_search_minimises_a_table_of_any_shape(pygmo):
    table = np.random.default_rng(0).random((2, 3, 4))
    settings = SimulateSettings(repeats=5, mutation=0.5, workers=1)
    assert (model.champions(table, [0], [50], settings) == table.argmin()).all()


def test_noise_is_fixed_within_a_search_and_new_for_each_repeat(pygmo):
    settings = SimulateSettings(repeats=10, mutation=0.5, workers=1)
    early, late = model.champions(np.zeros((3, 3)), [1], [30, 60], settings)[0].T
    assert (early == late).all()
    assert len(set(late)) > 2


@pytest.mark.slow
def test_workers_do_not_change_the_result_and_the_seed_does(pygmo, monkeypatch):
    def found(**settings):
        chosen = SimulateSettings(repeats=7, **settings)
        return model.champions(rastrigin(3, 100), [0, 0.3], [0, 5, 20], chosen)

    alone = found(workers=1)
    monkeypatch.setattr(model, "EVALUATIONS_PER_JOB", 500)
    assert (found(workers=2) == alone).all()
    assert (found(workers=1, seed=1) != alone).any()


@pytest.mark.slow
def test_short_searches_match_the_paper(pygmo):
    table = model.Simulation(
        SimulateSettings(generations=(10, 100), repeats=400, workers=1)
    ).table()
    assert list(table["mean"]) == pytest.approx([*paper.MEANS[0], *paper.MEANS[1]], abs=0.015)


def test_only_a_cell_beyond_sampling_error_differs():
    table = pd.DataFrame(
        {"generations": [10, 1000, 7], "tau": 1.0, "mean": [0.165, 0.02, 0.3], "mean_se": 0.001}
    ).assign(std=[0.075, 0.001, 0.1], std_se=0.001, achieved_tau=1.0)
    compared = paper.beside_paper(table, SimulateSettings())
    assert list(compared["mean_differs"]) == list(compared["std_differs"]) == [False, True, False]
    assert "1 in Table 2, and 1 in Table 3" in " ".join(verdict(SimulateSettings(), compared))
    assert paper.beside_paper(table, SimulateSettings(grid=50))["paper_mean"].isna().all()


@pytest.mark.parametrize("shape", [{"grid": 100, "dimensions": 3}, {"grid": 2000, "dimensions": 1}])
def test_the_command_writes_its_table_and_reports(pygmo, tmp_path, capsys, shape):
    (file := tmp_path / "settings.toml").write_text("taus = [0.75]")
    assert (
        present(simulate(file, **SMALL | shape | {"generations": "1000,10", "out": tmp_path})) == 0
    )
    table = pd.read_csv(tmp_path / "simulation.csv")
    assert list(table)[:4] == ["generations", "tau", "mean", "std"]
    assert table.iloc[:, :2].to_numpy().tolist() == [[10, 1], [10, 0.75], [1000, 1], [1000, 0.75]]
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    is_papers = shape["dimensions"] == 3
    assert ("(paper 0.195)" in report) == is_papers
    assert ("Table 3, original at 1,000 generations" in report) == is_papers
    assert (tmp_path / "figures" / "surfaces.svg").exists()
    assert "report.html" in capsys.readouterr().out


def test_the_paper_preset_gives_way_to_a_setting():
    assert validate(SimulateSettings, {"preset": "Paper"}).repeats == 1000
    assert validate(SimulateSettings, {"preset": "paper", "repeats": "5"}).repeats == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"taus": "1.2"}, "A tau is from"),
        ({"taus": "0.5,0"}, "A tau is from"),
        ({"taus": "-0.5"}, "A tau is from"),
        ({"taus": "nan"}, "finite"),
        ({"taus": "0.99", "grid": 4}, "impossible on this grid"),
        ({"grid": 100_000}, "too large for memory"),
        ({"grid": 100, "dimensions": 30}, "too large for memory"),
        ({"generations": 100_000, "population": 10_000}, "the limit is"),
        ({"repeats": 1}, "repeats=1"),
        ({"generation": 5}, "generations"),
        ({"budget": "2h"}, "unknown key"),
    ],
)
def test_bad_input_is_refused(pygmo, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        harness.simulate(**SMALL | settings, out=tmp_path)


@pytest.mark.slow
def test_without_pygmo_it_says_how_to_get_it_and_torch_stays_unloaded(tmp_path):
    code = (
        "import sys; sys.modules['pygmo'] = None\n"
        "from harness.cli import main\n"
        "assert main(['simulate', '--help']) == 0\n"
        "status = main(['simulate', 'out=' + sys.argv[1]])\n"
        "sys.exit('torch' in sys.modules or status)"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert done.returncode == 2
    assert "conda install -c conda-forge pygmo" in done.stderr

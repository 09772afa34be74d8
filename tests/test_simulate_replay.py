import itertools

import numpy as np
import pandas as pd
import pytest

from benchmarks import replay_nb201 as replay
from harness.contracts import InputError
from spaces.nb201 import NB201

CELLS = list(itertools.product(range(5), repeat=6))


@pytest.fixture(scope="module")
def published():
    """Made-up scores, where accuracy adds up over the edges."""
    cells = [cell for cell in CELLS if replay.pruned(cell) == cell]
    genes, rng = np.array(cells), np.random.default_rng(0)
    accuracy = 60 + genes.sum(axis=1) + rng.random(len(cells))
    table = pd.DataFrame({"architecture": map(NB201().format, cells), "accuracy": accuracy})
    return table.assign(
        good=accuracy + rng.normal(0, 1, len(cells)),
        poor=accuracy + rng.normal(0, 9, len(cells)),
        backwards=-accuracy,
    )


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ((1, 2, 3, 4, 1, 2), (1, 2, 3, 4, 1, 2)),
        ((0, 2, 3, 4, 1, 2), (0, 2, 0, 4, 0, 2)),
        ((1, 2, 3, 4, 0, 0), (0, 0, 0, 4, 0, 0)),
        ((1, 0, 0, 0, 0, 3), (0, 0, 0, 0, 0, 0)),
    ],
)
def test_pruning_removes_the_edges_on_no_path(cell, expected):
    assert replay.pruned(cell) == expected


def test_a_cell_that_is_not_listed_takes_its_pruned_cells_row(published):
    cells = replay.whole_space(published)
    row = published[published["architecture"] == NB201().format((0, 0, 0, 4, 0, 0))]
    assert cells["good"][CELLS.index((1, 2, 3, 4, 0, 0))] == row["good"].item()
    with pytest.raises(InputError, match="nor its pruned cell"):
        replay.whole_space(published[:-1])
    with pytest.raises(InputError, match="finite number in poor"):
        replay.whole_space(published.assign(poor=np.nan))


def test_the_published_table_lists_exactly_the_pruned_cells(shared_data):
    listed = pd.read_csv(shared_data / "published" / "nb201-zero-cost.csv")["architecture"]
    assert set(map(NB201().parse, listed)) == set(map(replay.pruned, CELLS))


def test_the_replay_scores_a_search_on_the_truth(published, tmp_path):
    pytest.importorskip("pygmo")
    published.to_csv(tmp_path / "scores.csv", index=False)
    options = ["--repeats=20", "--generations=2,40", "--workers=1"]
    replay.main([str(tmp_path / "scores.csv"), str(tmp_path), *options])
    results = pd.read_csv(tmp_path / "replay.csv")
    last = results[results["generations"] == 40].set_index("proxy")
    assert last["real"]["good"] > last["real"]["poor"] > last["real"]["backwards"]
    assert last["forecast"]["good"] < last["forecast"]["poor"]
    assert set(replay.modelled(results)["proxy"]) == {"good", "poor"}


def test_a_trade_counts_only_where_the_model_prefers_the_lower_tau():
    results = pd.DataFrame(
        [
            ("high", 0.9, 10, 0.2, 92, 91),
            ("low", 0.5, 100, 0.1, 90, 93),
            ("no", 0.1, 100, 0.3, 99, 99),
        ],
        columns=["proxy", "tau", "generations", "forecast", "real", "uniform"],
    )
    assert replay.trades(results) == (1, 0, 1)

"""The benchmark spaces against their published sizes and tables."""

import csv
import json
import pickle
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr
from torch.utils.flop_counter import FlopCounterMode

from harness.contracts import Blueprint, InputError
from spaces.darts import DARTS
from spaces.nb201 import NB201
from spaces.nbmacro import NBMacro

BEST_CELL = (
    "|nor_conv_3x3~0|+|nor_conv_3x3~0|nor_conv_3x3~1|+"
    "|skip_connect~0|nor_conv_3x3~1|nor_conv_1x1~2|"
)
FIRST_CELL = (
    "|avg_pool_3x3~0|+|nor_conv_1x1~0|skip_connect~1|+"
    "|nor_conv_1x1~0|skip_connect~1|skip_connect~2|"
)


def full_size(space, text):
    blueprint = Blueprint((3, 32, 32), 10, space.layers, space.channels)
    return space.build(space.parse(text), blueprint)


def parameters(network):
    return sum(weight.numel() for weight in network.parameters())


@pytest.mark.parametrize(
    ("space", "text", "count"),
    [
        (NB201(), BEST_CELL, 1_073_466),
        (NB201(), FIRST_CELL, 129_306),
        (NBMacro(), "22212220", 1_985_514),
    ],
)
def test_parameter_counts_are_the_published_ones(space, text, count):
    assert parameters(full_size(space, text)) == count


def test_the_spaces_have_their_published_numbers_of_networks():
    assert len(set(map(NB201().format, product(range(5), repeat=6)))) == 15_625
    assert len(set(map(NBMacro().format, product(range(3), repeat=8)))) == 3_969


@pytest.mark.parametrize(("layers", "blocks"), [(1, 5), (5, 5), (7, 5), (8, 8), (17, 17)])
def test_nb201_layers_count_cells_and_reductions(layers, blocks):
    assert len(NB201().build((1,) * 6, Blueprint((3, 8, 8), 2, layers, 2)).blocks()) == blocks


def test_nb201_edges_read_the_nodes_that_the_text_names():
    def gain(text):
        cell = NB201().build(NB201().parse(text), Blueprint((3, 8, 8), 2, 5, 1)).blocks()[0]
        return cell(torch.ones(1, 1, 1, 1)).item()

    assert gain("|skip_connect~0|+|none~0|skip_connect~1|+|none~0|none~1|skip_connect~2|") == 1
    assert gain("|none~0|+|none~0|skip_connect~1|+|none~0|none~1|skip_connect~2|") == 0
    assert gain(NB201().format((1,) * 6)) == 4


def test_a_disconnected_nb201_cell_still_trains():
    network = NB201().build((3, 3, 3, 0, 0, 0), Blueprint((3, 8, 8), 2, 5, 2))
    network(torch.randn(4, 3, 8, 8)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_nb201_names_an_unknown_operation():
    with pytest.raises(InputError, match="unknown operation 'max_pool_3x3'"):
        NB201().parse(FIRST_CELL.replace("avg", "max"))


def test_nbmacro_leading_zeros_count():
    space = NBMacro()
    assert space.format(space.parse("'00011101")) == "00011110"
    assert space.format(space.parse("[0, 0, 0, 1, 1, 1, 1, 0]")) == "00011110"
    with pytest.raises(InputError, match="leading zeros"):
        space.parse("11110")


def test_the_darts_pickle_may_hold_only_plain_data(tmp_path):
    path = tmp_path / "table.pkl"
    path.write_bytes(pickle.dumps([("Genotype()", Fraction(1, 2))]))
    with pytest.raises(InputError, match=r"fractions\.Fraction"):
        DARTS().published_table(lambda _: path)


@pytest.mark.parametrize(
    ("space", "count", "seeds"), [(DARTS(), 214, 1), (NB201(), 15_625, 1), (NBMacro(), 3_969, 3)]
)
def test_tables_are_canonical_and_describe_the_published_size(space, count, seeds, fetch):
    table = type(space)(channels=4).published_table(fetch)
    assert len(table.accuracy) == count
    assert {len(runs) for runs in table.accuracy.values()} == {seeds}
    assert all(space.format(space.parse(text)) == text for text in table.accuracy)
    assert (table.data, table.space_settings) == ("cifar10", space.identity())


def test_tables_give_the_published_accuracies(fetch):
    darts = np.array(list(DARTS().published_table(fetch).accuracy.values()))
    assert (darts.mean().round(2), darts.std().round(2)) == (97.03, 0.23)
    table = NB201().published_table(fetch)
    cells, validation = table.accuracy, table.validation
    assert list(validation) == list(cells)
    assert (round(validation[FIRST_CELL][0], 2), round(max(validation.values())[0], 2)) == (
        81.98,
        91.61,
    )
    assert max(cells, key=cells.get) == BEST_CELL
    assert round(cells[BEST_CELL][0], 2) == 94.37


@pytest.mark.parametrize(("data", "best"), [("cifar100", 73.51), ("imagenet16-120", 47.31)])
def test_nb201s_other_tables_give_the_published_accuracies(data, best, fetch):
    table, usual = NB201().published_table(fetch, data), NB201().published_table(fetch)
    assert (table.data, list(table.accuracy)) == (data, list(usual.accuracy))
    assert round(max(table.accuracy.values())[0], 2) == best
    assert not table.validation


def test_nbmacro_codes_share_a_text_exactly_when_they_share_their_runs(shared_data, fetch):
    results = json.loads((shared_data / "upstream/nas-bench-macro_cifar10.json").read_bytes())
    space = NBMacro()
    accuracy = space.published_table(fetch).accuracy
    for code, row in results.items():
        assert accuracy[space.format(space.parse(code))] == row["test_acc"]
    assert len({tuple(runs) for runs in accuracy.values()}) == len(accuracy)


@pytest.mark.slow
def test_a_sample_of_nbmacro_networks_has_the_published_sizes(shared_data):
    results = json.loads((shared_data / "upstream/nas-bench-macro_cifar10.json").read_bytes())
    for code in np.random.default_rng(0).choice(sorted(results), size=25, replace=False):
        network = full_size(NBMacro(), code).eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 3, 32, 32))
        assert parameters(network) == results[code]["params"]
        assert counter.get_total_flops() // 2 == results[code]["flops"]


def test_darts_reads_nas_bench_301_tokens(shared_data):
    space = DARTS()
    with (shared_data / "published/darts-zero-cost.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            edges = space.genotype(space.parse(f"{row['normal']} {row['reduce']}")).reduce.edges
            assert " ".join(f"{name}:{source}" for name, source in edges) == row["reduce"]


@pytest.mark.parametrize(
    ("space", "position", "shape", "separate", "expected"),
    [
        (NB201(), 0, (15_625, 2), True, {12: 0.77}),
        (NB201(), 1, (200, 200), False, {12: 0.73, 100: 0.87}),
        (DARTS(), 0, (214, 600), False, {12: 0.37, 450: 0.78}),
    ],
)
def test_published_runs_line_up_with_the_table(space, position, shape, separate, expected, fetch):
    runs, table = space.published_runs(fetch)[position], space.published_table(fetch)
    first = next(iter(runs.metrics.values()))
    assert (first.shape, runs.separate) == (shape, separate)
    tests = [table.accuracy[text][0] for text in runs.architectures]
    for epoch, value in expected.items():
        assert round(spearmanr(first[:, runs.epochs.index(epoch)], tests)[0], 2) == value
    assert runs.has_validation == bool(table.validation)
    if runs.has_validation:
        assert first[:, -1].tolist() == [table.validation[text][0] for text in runs.architectures]
        assert runs.parameters[-1] == parameters(full_size(space, runs.architectures[-1]))

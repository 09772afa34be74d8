"""NAS-Bench-101 against its published sizes, hashes and accuracies."""

import csv
import gzip
import hashlib
import pickle
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from harness.contracts import Blueprint, InputError
from spaces.nb101 import NB101
from spaces.shared import derived
from spaces.shared import nb101_order as order

SPACE = NB101()
BEST_AS_PUBLISHED = """api.ModelSpec(
    matrix=[[0, 1, 1, 0, 0, 1, 1],
            [0, 0, 0, 0, 0, 1, 0],
            [0, 0, 0, 1, 0, 0, 0],
            [0, 0, 0, 0, 1, 0, 0],
            [0, 0, 0, 0, 0, 1, 0],
            [0, 0, 0, 0, 0, 0, 1],
            [0, 0, 0, 0, 0, 0, 0]],
    ops=[INPUT, CONV1X1, 'conv3x3-bn-relu', MAXPOOL3X3, CONV3X3, CONV3X3, OUTPUT])"""


def canonical(text):
    return SPACE.format(SPACE.parse(text))


def parameters(text):
    with torch.device("meta"):
        network = SPACE.build(SPACE.parse(text), Blueprint((3, 32, 32), 10, 9, 128))
    return sum(weight.numel() for weight in network.parameters())


@pytest.fixture(scope="module")
def published(shared_data):
    path = shared_data / "published/nb101-check.csv"
    if not path.exists():
        pytest.skip(f"{path.name} has no public source to download (see docs/testing.md)")
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_best_network_has_its_published_size():
    assert parameters(BEST_AS_PUBLISHED) == 32_426_634


@pytest.mark.slow
def test_parameter_counts_are_the_published_ones(published):
    # The numbering matters where channels don't divide evenly, so those cells come first.
    def is_even(row):
        cell = SPACE.parse(row["architecture"])
        return len(set(cell.sources(cell.output)) - {0}) not in (3, 5)

    rows = sorted(published, key=is_even)
    for row in rows[:15] + rows[-15:]:
        assert parameters(row["architecture"]) == int(row["params"])


@pytest.mark.slow
def test_the_table_has_the_published_rows_and_keeps_their_order(published, fetch):
    """The only test that works out the order, which takes seconds."""
    table = NB101(channels=4).published_table(fetch)
    assert list(derived.location().glob("nb101-rows-*"))
    texts = list(table.accuracy)
    assert (len(texts), table.data, table.space_settings) == (423_624, "cifar10", SPACE.identity())
    for row in published:
        cell = SPACE.parse(row["architecture"])
        assert order.graph_hashes(cell.edges, [cell.labels])[0].decode() == row["hash"]
        assert texts[int(row["index"])] == SPACE.format(cell)
        assert table.accuracy[SPACE.format(cell)] == [
            pytest.approx(float(row["accuracy"]), abs=1e-4)
        ]
    best = max(table.accuracy, key=table.accuracy.get)
    assert (best, round(table.accuracy[best][0], 2)) == (canonical(BEST_AS_PUBLISHED), 94.32)
    assert all(canonical(text) == text for text in texts[::500])
    (runs,) = SPACE.published_runs(fetch)
    tests = [table.accuracy[text][0] for text in runs.architectures]
    (validation,) = runs.metrics.values()
    found = [round(spearmanr(column, tests)[0], 2) for column in validation.T]
    assert (runs.epochs, runs.separate, found) == ((4, 12, 36, 108), True, [0.48, 0.64, 0.89, 0.99])
    assert runs.parameters[-1] == parameters(runs.architectures[-1])


@pytest.mark.slow
def test_digests_are_md5_on_either_side_of_a_blocks_end():
    for length in (0, 1, 55, 56, 63, 64, 119, 120, 252):
        messages = np.random.default_rng(0).integers(256, size=(37, length), dtype=np.uint8)
        expected = [hashlib.md5(row.tobytes()).hexdigest().encode() for row in messages]
        assert order.hex_digests(messages).tolist() == expected


def test_the_pickle_may_hold_only_a_table(tmp_path):
    path = tmp_path / "table.pkl.gz"
    path.write_bytes(gzip.compress(pickle.dumps(Fraction(1, 2))))
    with pytest.raises(InputError, match=r"fractions\.Fraction"):
        SPACE.published_table(lambda _: path)


def test_a_derived_file_is_computed_again_unless_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(derived, "location", lambda: tmp_path / "cache")
    calls = []

    def load(contents=b"rows"):
        digest = hashlib.sha256(b"rows").hexdigest()
        return derived.cached("rows", digest, lambda: calls.append(1) or contents)

    with pytest.raises(RuntimeError, match="computed with the hash"):
        load(b"other rows")
    assert (load(), load(), len(calls)) == (b"rows", b"rows", 2)
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(file.read_bytes()[:-3])
    assert (load(), load(), len(calls)) == (b"rows", b"rows", 3)
    monkeypatch.setattr(derived, "location", lambda: file / "unwritable")
    assert load() == b"rows"


def test_sampling_is_uniform_over_networks():
    rng = np.random.default_rng(0)
    sizes = Counter(SPACE.sample(rng).output + 1 for _ in range(1500))
    # 359,082 networks have 7 vertices, and 62,010 have 6.
    assert sizes[7] / 1500 == pytest.approx(359_082 / 423_624, abs=0.03)
    assert sizes[6] / 1500 == pytest.approx(62_010 / 423_624, abs=0.03)


def test_mutation_always_changes_the_network_and_can_grow_the_smallest():
    rng, cell, sizes = np.random.default_rng(0), SPACE.parse("output:0"), set()
    for _ in range(200):
        cell, parent = SPACE.mutate(cell, rng), cell
        assert SPACE.format(cell) != SPACE.format(parent)
        sizes.add(cell.output + 1)
    assert {3, 7} <= sizes


def test_vertices_of_a_matrix_that_are_cut_off_are_dropped():
    matrix = [[0, 1, 1, 0, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 1], [0] * 5]
    assert canonical(str([matrix, [-1, 0, 1, 2, -2]])) == "conv1x1:0 output:1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("conv5x5:0 output:1", "unknown operation 'conv5x5'"),
        ("conv3x3:0 conv1x1:0 output:1", "read by a later one"),
        ("conv3x3:2 conv1x1:0 output:1", "only earlier ones"),
        ("conv3x3:0 conv3x3:0+1 conv3x3:0+1+2 output:0+1+2+3", "this one has 5 and 10"),
        ("[[[0, 0], [0, 0]], [-1, -2]]", "no path"),
        ("[[[0, 1], [0, 0]], [-1, 0, -2]]", "3 by 3"),
        ("00c6349560972afb053cb7f00c1354e6", "a hash"),
    ],
)
def test_a_refusal_says_why(text, message):
    with pytest.raises(InputError, match=message):
        SPACE.parse(text)


@pytest.mark.parametrize(("layers", "cells"), [(1, 3), (5, 3), (6, 6), (9, 9)])
def test_layers_count_cells_and_one_channel_is_enough_for_four_branches(layers, cells):
    cell = SPACE.parse("conv3x3:0 conv1x1:0 maxpool3x3:0 conv3x3:0 output:0+1+2+3+4")
    network = SPACE.build(cell, Blueprint((3, 8, 8), 2, layers, 1))
    assert len(network.blocks()) == cells
    assert network(torch.randn(2, 3, 8, 8)).shape == (2, 2)

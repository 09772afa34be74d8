"""NASNet and DARTS: Genotype text, canonical form, and the network that they share."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from harness.contracts import Blueprint, InputError
from spaces.darts import DARTS
from spaces.nasnet import NASNet

DARTS_V2 = (
    "Genotype(normal=[('sep_conv_3x3', 0), ('sep_conv_3x3', 1), ('sep_conv_3x3', 0), "
    "('sep_conv_3x3', 1), ('sep_conv_3x3', 1), ('skip_connect', 0), ('skip_connect', 0), "
    "('dil_conv_3x3', 2)], normal_concat=[2, 3, 4, 5], reduce=[('max_pool_3x3', 0), "
    "('max_pool_3x3', 1), ('skip_connect', 2), ('max_pool_3x3', 1), ('max_pool_3x3', 0), "
    "('skip_connect', 2), ('skip_connect', 2), ('max_pool_3x3', 1)], reduce_concat=[2, 3, 4, 5])"
)
CELL = (3, 0, 0, 1, 4, 0, 1, 1, 2, 2, 5, 3, 6, 0, 7, 2, 8, 4, 2, 1)


def test_darts_v2_has_its_published_size():
    space = DARTS()
    network = space.build(
        space.parse(DARTS_V2), Blueprint((3, 32, 32), 10, space.layers, space.channels)
    )
    with FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, 3, 32, 32))
    assert sum(weight.numel() for weight in network.parameters()) == 3_349_342
    assert round(counter.get_total_flops() / 2e6) == 528


def test_darts_reads_flat_nested_and_token_notations():
    space = DARTS()
    genome = space.parse(DARTS_V2)
    cells = space.genotype(genome).normal.edges, space.genotype(genome).reduce.edges
    normal, reduce = ([list(cell[i : i + 2]) for i in range(0, 8, 2)] for cell in cells)
    for text in [
        f"GENOTYPE=Genotype(normal={normal}, normal_concat=range(2, 6), "
        f"reduce={reduce}, reduce_concat=range(2, 6))",
        f"mine = Genotype ({normal}, (5, 4, 3, 2), {reduce}, [2, 3, 4, 5])",
        " | ".join(" ".join(f"{name}:{source}" for name, source in cell) for cell in cells),
    ]:
        assert space.parse(text) == genome


def test_darts_nodes_always_read_two_different_nodes():
    space, rng = DARTS(), np.random.default_rng(0)
    for _ in range(200):
        first, second = space.sample(rng), space.sample(rng)
        for genome in first, space.mutate(first, rng), space.crossover(first, second, rng):
            assert all(a != b for a, b in zip(genome[1::4], genome[3::4], strict=True))


def test_nasnet_genotype_text_round_trips():
    space, rng = NASNet(), np.random.default_rng(0)
    for _ in range(50):
        genome = space.sample(rng)
        assert space.parse(str(space.genotype(genome))) == genome
        assert space.parse(str(list(genome))) == genome


def test_operations_are_read_by_name_not_by_index():
    class Foreign(NASNet):
        operations = NASNet.operations[::-1]

    genome = NASNet().parse(str(Foreign().genotype(CELL * 2)))
    assert genome[::2] == tuple(8 - gene for gene in (CELL * 2)[::2])


def test_edge_order_and_node_numbering_do_not_change_the_text():
    space = NASNet()
    swapped_edges = (0, 1, 3, 0, *CELL[4:])
    swapped_nodes = (4, 0, 1, 1, 3, 0, 0, 1, 2, 3, 5, 2, 6, 0, 7, 3, 8, 4, 2, 1)
    swapped_inputs = (3, 1, 0, 0, *CELL[4:])
    assert space.format(swapped_edges + swapped_nodes) == space.format(CELL * 2)
    assert space.format(swapped_inputs + CELL) != space.format(CELL * 2)
    assert space.format(swapped_inputs + CELL) != space.format(CELL + swapped_inputs)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dil_conv_3x3", "conv_9x9", "unknown operation 'conv_9x9'"),
        ("('dil_conv_3x3', 2)", "('dil_conv_3x3', 5)", "node 5 of the normal cell has input 5"),
        ("('dil_conv_3x3', 2)", "('dil_conv_3x3', -1)", "has input -1"),
        (", ('dil_conv_3x3', 2)", "", "7 edges"),
        ("[2, 3, 4, 5], reduce", "[4, 5], reduce", r"normal_concat is \[4, 5\]"),
        ("[2, 3, 4, 5], reduce", "[2.5, 3, 4, 1e999], reduce", "expected Genotype"),
        ("[2, 3, 4, 5], reduce", f"range({10**30}), reduce", "normal_concat is"),
    ],
)
def test_a_wrong_genotype_is_explained(old, new, message):
    with pytest.raises(InputError, match=message):
        DARTS().parse(DARTS_V2.replace(old, new))


def test_a_wrong_gene_is_named():
    with pytest.raises(InputError, match="gene 2 is '2', but an input there is 0 to 1"):
        NASNet().parse(str((3, 2, *CELL[2:], *CELL)))


@pytest.mark.parametrize("space", [NASNet(), DARTS()])
def test_text_is_never_evaluated(space, capsys):
    with pytest.raises(InputError):
        space.parse(DARTS_V2.replace("[2, 3, 4, 5]", "print('ran') or [2, 3, 4, 5]"))
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("layers", [1, 2, 5])
@pytest.mark.parametrize(("side", "large"), [(8, False), (15, False), (32, False), (224, True)])
def test_the_auxiliary_head_answers_only_in_training(layers, side, large):
    blueprint = Blueprint((3, side, side), 4, layers, 2, auxiliary=True, imagenet_stem=large)
    network, images = NASNet().build(CELL * 2, blueprint), torch.randn(2, 3, side, side)
    assert [logits.shape for logits in network(images)] == [(2, 4), (2, 4)]
    assert network.eval()(images).shape == (2, 4)


def test_paths_drop_at_the_buffers_rate_and_only_in_training():
    torch.manual_seed(0)
    network = NASNet().build(CELL * 2, Blueprint((3, 8, 8), 4, 3, 4, drop_path=True))
    images = torch.randn(4, 3, 8, 8)
    assert torch.equal(network(images), network(images))
    network.drop_path_rate.fill_(0.5)
    assert not torch.equal(network(images), network(images))
    assert torch.equal(network.eval()(images), network(images))

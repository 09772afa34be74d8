"""Architectures as other tools print them, and as people keep them in files."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import harness
from harness.contracts import Blueprint, InputError
from harness.tables.architectures import read_architectures
from harness.tables.truth import read_truth
from spaces.darts import DARTS
from spaces.macro import Macro
from spaces.nasnet import NASNet
from spaces.nb201 import NB201
from spaces.nbmacro import NBMacro
from spaces.shared.cells import Genotype
from tests.test_spaces_cells import CELL, DARTS_V2

BLUEPRINT = Blueprint((3, 9, 9), 4, 3, 4)
WITH_NONE = DARTS_V2.replace("'skip_connect'", "'none'").replace("'max_pool_3x3', 0", "'none', 0")
FIVE_NODES = str(NASNet().genotype(CELL * 2))
NB201_CELL = (
    "|avg_pool_3x3~0|+|nor_conv_1x1~0|skip_connect~1|+|nor_conv_3x3~0|none~1|nor_conv_1x1~2|"
)


def canonical(space, text):
    return space.format(space.parse(text))


def with_concat(normal, reduce, genome=CELL * 2):
    cells = NASNet().genotype(genome)
    return str(
        Genotype(replace(cells.normal, outputs=normal), replace(cells.reduce, outputs=reduce))
    )


def listed(tmp_path, text, space, name="list.txt"):
    (tmp_path / name).write_text(text)
    return read_architectures(tmp_path / name, space)


@pytest.mark.parametrize("space", [DARTS(), NASNet(), Macro(), NB201(), NBMacro()], ids=repr)
@pytest.mark.parametrize("form", ["BEST = {}", 'genotype="{}"', "net_2: list[int] = {}"])
def test_a_name_may_come_first(space, form):
    text = space.format(space.sample(np.random.default_rng(0)))
    assert canonical(space, form.format(text)) == text


@pytest.mark.parametrize("space", [NASNet(), Macro(), NBMacro()], ids=repr)
def test_genes_as_numpy_and_torch_print_them(space):
    genome = space.sample(np.random.default_rng(0))
    array, tensor = np.array(genome, np.int32), torch.tensor(genome)
    for printed in (array, list(array), tensor, list(tensor)):
        assert space.parse(repr(printed)) == genome


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[2, 3, 4, 5]", "list(range(2, 6))"),
        ("[2, 3, 4, 5]", "[*range(2, 6)]"),
        ("[2, 3, 4, 5]", "np.arange(2, 6)"),
        ("[2, 3, 4, 5]", "array([2, 3, 4, 5])"),
        (", 0)", ", np.int64(0))"),
        (", 1)", ", tensor(1, device='cuda:0'))"),
        ("'skip_connect'", "np.str_('skip_connect')"),
    ],
)
def test_a_genotypes_values_as_python_writes_them(old, new):
    assert DARTS().parse(DARTS_V2.replace(old, new)) == DARTS().parse(DARTS_V2)


def test_six_numbers_are_read_only_in_a_stated_numbering():
    for text in ("(4, 3, 2, 0, 1, 3)", "[4 3 2 0 1 3]", repr(tuple(np.array([4, 3, 2, 0, 1, 3])))):
        assert canonical(NB201(numbering="naslib"), text) == NB201_CELL
        with pytest.raises(InputError, match=r"nb201\.numbering="):
            NB201().parse(text)
    assert canonical(NB201(numbering="benchmark"), "(4, 2, 1, 3, 0, 2)") == NB201_CELL
    for text in ("(4, 3, 2, 0, 1, 5)", "(4, 3, 2, 0, 1)", "432013"):
        with pytest.raises(InputError, match="six numbers from 0 to 4"):
            NB201(numbering="naslib").parse(text)


def test_pairs_of_numbers_are_read_only_in_a_stated_numbering():
    normal = ((0, 3), (1, 3), (0, 3), (1, 3), (1, 3), (0, 2), (0, 2), (2, 5))
    reduce = ((0, 0), (1, 0), (2, 2), (1, 0), (0, 0), (2, 2), (2, 2), (1, 0))
    text, from_none = str((normal, reduce)), str(np.add((normal, reduce), (0, 1)).tolist())
    assert DARTS(numbering="naslib").parse(text) == DARTS().parse(DARTS_V2)
    assert DARTS(numbering="darts").parse(from_none) == DARTS().parse(DARTS_V2)
    with pytest.raises(InputError, match=r"darts\.numbering="):
        DARTS().parse(text)
    with pytest.raises(InputError, match="from 0 to 6"):
        DARTS(numbering="naslib").parse(text.replace("5", "7"))


def test_a_numbering_is_a_key_and_changes_no_result(widths, pool, tmp_path):
    keys = {"spaces": "nb201", "proxies": "params", "truth": "none", "nb201.layers": 1}
    (tmp_path / "numbers.txt").write_text("(4, 3, 2, 0, 1, 3)")
    (tmp_path / "text.txt").write_text(NB201_CELL)
    with pytest.raises(InputError, match=r"nb201\.numbering="):
        harness.run(architectures="numbers.txt", **keys)
    harness.run(architectures="text.txt", **keys)
    pool.ran.clear()
    study = harness.run(architectures="numbers.txt", **keys, **{"nb201.numbering": "naslib"})
    assert (set(study.scores.architecture), pool.ran) == ({NB201_CELL}, [])


def test_a_none_edge_has_no_weights_and_passes_nothing():
    space = DARTS()
    assert space.parse(WITH_NONE.replace("none", "zero")) == space.parse(WITH_NONE)
    network, pooled = (
        space.build(space.parse(canonical(space, text)), BLUEPRINT)
        for text in (WITH_NONE, WITH_NONE.replace("none", "avg_pool_3x3"))
    )
    sizes = [sum(weight.numel() for weight in net.parameters()) for net in (network, pooled)]
    assert sizes[0] == sizes[1]
    network(torch.randn(2, 3, 9, 9)).sum().backward()
    assert all(weight.grad is not None for weight in network.parameters())
    cut = [
        operation(torch.ones(1, 4, 9, 9))
        for cell in network.cells
        for (name, _), operation in zip(cell.spec.edges, cell.operations, strict=True)
        if name == "none"
    ]
    assert {output.shape[-1] for output in cut} == {5, 9}
    assert not any(output.any() for output in cut)


@pytest.mark.parametrize(
    ("normal", "reduce"), [((2, 3, 4, 5, 6), (5, 6)), ((0, 5, 6), (3, 5, 6)), ((5, 6), (2, 5, 6))]
)
def test_a_cell_concatenates_the_nodes_that_it_lists(normal, reduce):
    space = NASNet()
    text = canonical(space, with_concat(normal, reduce))
    assert canonical(space, text) == text != space.format(CELL * 2)
    network = space.build(space.parse(text), BLUEPRINT)
    assert [cell.width for cell in network.cells[:2]] == [4 * len(normal), 8 * len(reduce)]
    assert network(torch.randn(2, 3, 9, 9)).shape == (2, 4)


def test_a_concat_list_is_renumbered_with_its_nodes():
    space, swapped = NASNet(), (4, 0, 1, 1, 3, 0, 0, 1, 2, 3, 5, 2, 6, 0, 7, 3, 8, 4, 2, 1)
    text = canonical(space, with_concat((2, 5, 6), (5, 6)))
    assert canonical(space, with_concat((3, 5, 6), (5, 6), swapped + CELL)) == text
    assert canonical(space, with_concat((3, 5, 6), (5, 6))) != text
    assert canonical(space, with_concat((5, 6), (5, 6))) == space.format(CELL * 2)


def test_darts_may_concatenate_fewer_nodes():
    text = canonical(DARTS(), DARTS_V2.replace("[2, 3, 4, 5]", "[3, 4, 5]"))
    assert [
        len(cell.spec.outputs) for cell in DARTS().build(DARTS().parse(text), BLUEPRINT).cells
    ] == [3] * 3


@pytest.mark.parametrize(
    ("reduce", "message"),
    [((6,), "node 5, so it would go unused"), ((1, 5, 6), "2 to 6"), ((5, 5, 6), "once each")],
)
def test_a_concat_list_that_makes_no_sound_network_is_refused(reduce, message):
    with pytest.raises(InputError, match=message):
        NASNet().parse(with_concat((5, 6), reduce))


@pytest.mark.parametrize(
    ("space", "text"),
    [
        (DARTS(), WITH_NONE.replace("[2, 3, 4, 5]", "[3, 4, 5]")),
        (NASNet(), with_concat((0, 2, 5, 6), (4, 5, 6)).replace("skip_connect", "none")),
    ],
    ids=["darts", "nasnet"],
)
def test_a_search_can_vary_what_was_read(space, text):
    rng, genome = np.random.default_rng(0), space.parse(text)
    mutants = [space.mutate(genome, rng) for _ in range(30)]
    other = space.sample(rng)
    children = [space.crossover(*pair, rng) for pair in [(genome, other), (other, genome)] * 5]
    assert len(set(mutants)) > 5
    assert all("none" in space.format(mutant) for mutant in mutants)
    for child in mutants + children:
        assert canonical(space, space.format(child)) == space.format(child)


def test_an_entry_goes_on_until_its_brackets_close(tmp_path):
    wrapped = DARTS_V2.replace("), (", "),  # an edge (\n\n    (").replace("], ", "],\n")
    text = f"Our cells (best first)\n```python\nV2 = {wrapped}\n{WITH_NONE}\n```"
    assert listed(tmp_path, text, DARTS()) == [canonical(DARTS(), t) for t in (DARTS_V2, WITH_NONE)]
    with pytest.raises(InputError, match="line 2: expected Genotype"):
        listed(tmp_path, f"{WITH_NONE}\n{wrapped[:-1]}\n{DARTS_V2}\n", DARTS())


def test_a_printed_list_of_genomes_is_read_line_by_line(tmp_path):
    assert listed(tmp_path, "[[0,1,2,1,1,1,1,0],\n [2,2,2,1,2,2,2,0]]", NBMacro()) == [
        "01211110",
        "22212220",
    ]


SOURCE = f'''"""Our cells."""
from collections import namedtuple
Genotype = namedtuple("Genotype", "normal normal_concat reduce reduce_concat")
PRIMITIVES = ["none", "skip_connect"]
def helper():
    unused = Genotype()
WIDE = {FIVE_NODES}
V2 = {DARTS_V2}
BEST = V2
OTHERS = {{"cut": {WITH_NONE}}}
open("ran", "w")
'''


@pytest.mark.parametrize("name", ["genotypes.py", "pasted.txt"])
def test_a_whole_python_file_is_read_and_never_run(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    expected = [canonical(DARTS(), text) for text in (DARTS_V2, WITH_NONE)]
    assert listed(tmp_path, SOURCE, DARTS(), name) == expected
    assert capsys.readouterr().err == (
        f"{name}: read V2 and OTHERS. Passed over Genotype, PRIMITIVES and line 11 "
        "(not in the space's notation); WIDE (for spaces=nasnet).\n"
    )
    assert listed(tmp_path, SOURCE, NASNet(), name) == [NASNet().format(CELL * 2)]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SOURCE + f"TYPO = {DARTS_V2.replace('dil_', 'dill_')}", "line 12: unknown operation"),
        (SOURCE + "X = (", "line 12: not Python"),
        (f"A = 1\nWIDE = {FIVE_NODES}", "line 2: the normal cell has 10 edges"),
        ("import os", "holds no architecture"),
        ("A = " + "-" * 20_000 + "1", "nested too deeply|not Python"),
    ],
    ids=["typo", "syntax", "other space", "empty", "deep"],
)
def test_a_mistake_in_a_python_file_is_an_error(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        listed(tmp_path, text, DARTS(), "genotypes.py")


def test_a_python_file_of_strings_and_tuples(tmp_path):
    text = f'OPS = ("a", "b")\nCELLS = [\n    "{NB201_CELL}",\n    (1, 1, 1, 1, 1, 1),\n]'
    assert listed(tmp_path, text, NB201(numbering="naslib"), "a.py") == [
        NB201_CELL,
        NB201().format((0,) * 6),
    ]


@pytest.mark.parametrize(
    ("header", "first"), [("net,net_str", '"(0, 0, 0, 0, 0, 0)"'), ("arch,name", "1234")]
)
def test_the_column_in_the_spaces_own_notation_is_chosen(tmp_path, header, first):
    assert listed(tmp_path, f"{header},acc\n{first},{NB201_CELL},90\n", NB201()) == [NB201_CELL]
    table, notes = read_truth(tmp_path / "list.txt", NB201())
    assert table.accuracy == {NB201_CELL: [90]}
    assert any(header.split(",")[1] in note for note in notes)

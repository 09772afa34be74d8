"""The RWE paper's final networks, against the sizes in its Table 1."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import harness
from harness.contracts import Blueprint, Table
from harness.plan.truth import mismatches
from spaces.darts import DARTS
from spaces.macro import Macro
from spaces.nasnet import NASNet
from tests.studies import skip_figures

# The cells and the macro network that Lu et al. (2019) publish with NSGA-Net.
NSGA_NET = "2 0 0 0 6 0 0 0 6 1 3 3 0 1 4 3 3 1 3 0 1 0 3 1 5 1 0 0 2 2 6 1 2 2 1 1 6 1 5 1"
NSGA_NET_MACRO = "1-00-010-0111-10011-0 0-00-010-0101-11111-0 0-01-101-1011-10011-0"
FINAL_MACRO = {"nodes": 6, "channels": 128, "increment": 0, "padding": 0}


def build(space, text, side=32):
    blueprint = Blueprint((3, side, side), 10, space.layers, space.channels)
    return space.build(space.parse(text), blueprint).eval()


def parameters(network):
    """In millions."""
    return sum(map(torch.numel, network.parameters())) / 1e6


def ratio(space, text):
    """Multiply-adds for each parameter."""
    network = build(space, text)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, 32, 32))
    return counter.get_total_flops() / 2e6 / parameters(network)


def final_cells(**changes):
    return NASNet(**NASNet.paper | {"increment": 4, "squeeze_excite": True} | changes)


@pytest.mark.parametrize(
    ("changes", "published"),
    [({}, 2.42), ({"squeeze_excite": False}, 2.20), ({"channels": 36, "increment": 6}, 4.05)],
)
def test_nsga_nets_cells_have_their_published_parameters(changes, published):
    assert round(parameters(build(final_cells(**changes), NSGA_NET)), 2) == published


@pytest.mark.slow
def test_the_final_cells_have_the_papers_multiply_adds_for_each_parameter():
    assert 249 / 1.2 < ratio(final_cells(), NSGA_NET) < 340 / 1.5
    assert ratio(NASNet(**NASNet.paper), NSGA_NET) < 160


def test_the_final_macro_network_has_the_papers_multiply_adds_for_each_parameter():
    found = ratio(Macro(**FINAL_MACRO), NSGA_NET_MACRO)
    assert found == pytest.approx(1074 / 2.79, rel=0.02)
    assert found == pytest.approx(1290 / 3.3, rel=0.005)  # NSGA-Net's own row in that table


@pytest.mark.parametrize(
    ("increment", "widths"), [(None, [3, 6, 12, 12]), (0, [3, 3, 3, 3]), (2, [3, 5, 7, 9])]
)
@pytest.mark.parametrize("kind", [NASNet, DARTS])
def test_an_increment_takes_the_place_of_doubling_in_cells(kind, increment, widths):
    space = kind(layers=4, channels=3, increment=increment, squeeze_excite=True)
    network = build(space, space.format(space.sample(np.random.default_rng(0))), side=9)
    assert [cell.width // len(cell.spec.outputs) for cell in network.cells] == widths
    assert network(torch.randn(2, 3, 9, 9)).shape == (2, 10)


@pytest.mark.parametrize(("increment", "width"), [(None, 12), (0, 3), (2, 7)])
def test_an_increment_takes_the_place_of_doubling_in_phases(increment, width):
    network = build(Macro(nodes=6, channels=3, increment=increment), NSGA_NET_MACRO)
    assert network.features(torch.randn(1, 3, 8, 8)).shape == (1, width, 2, 2)


def test_only_a_changed_setting_is_part_of_a_key():
    assert NASNet().identity() == {"layers": 5, "channels": 4}
    assert Macro().identity() == {"channels": 16, "nodes": 4}
    assert Macro(**FINAL_MACRO).identity() == FINAL_MACRO


def test_a_table_of_the_other_network_is_pointed_out():
    def notes(trained, studied):
        table = Table(accuracy={}, space_settings=trained)
        return " ".join(mismatches("darts", studied, table, SimpleNamespace(fingerprint="")))

    doubled, widened = DARTS(), DARTS(increment=4)
    assert "increment=none, and this study has increment=4" in notes(doubled.identity(), widened)
    assert "increment=4, and this study has increment=none" in notes(widened.identity(), doubled)
    assert not notes(doubled.identity(), doubled)
    assert not notes({}, widened)


@pytest.mark.slow
def test_train_builds_and_records_them(tmp_path, monkeypatch):
    skip_figures(monkeypatch)
    keys = {"nasnet.increment": 4, "nasnet.squeeze_excite": True}
    small = {"layers": 2, "images": 8, "valid_images": 8, "batch": 8, "epochs": 1}
    small |= {"export": False, "kernels": False}
    run = harness.train(architectures=NSGA_NET, out=tmp_path, device="cpu", **small, **keys)
    assert run.params / 1e6 == parameters(build(final_cells(layers=2, channels=4), NSGA_NET))
    assert keys.items() <= run.settings.items()

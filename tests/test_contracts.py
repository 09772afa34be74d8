"""Every built-in plug-in keeps its contract, and every check catches the fault that it is for."""

import random
import subprocess
import sys
from functools import cache
from itertools import count
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import torch
from pydantic import create_model
from torch import nn

from harness import Proxy, Unsupported, registry, testing
from harness.contracts import Neutral
from proxies.latency import Latency
from proxies.reference import Reference
from proxies.rwe import RWE
from proxies.size import Params
from tests.plugins import Widths

pytestmark = pytest.mark.usefixtures("no_gc")

SPACES = {name: registry.spaces().load(name)() for name in registry.spaces().targets}
PROXIES = {name: registry.proxies().load(name)() for name in registry.proxies().targets} | {
    "reference": Reference(),
    "rwe-calibrated": RWE(batchnorm="calibrated", head="ridge", pooling=2, init="kaiming"),
}
SEEDLESS = {"params", "flops"}
QUICK_SPACE = "nbmacro"
SAME_PASSES = {"grad_norm", "plain", "epe_nas", "reference"} | (
    {name for name in PROXIES if name.startswith("reduced")} - {"reduced-adam"}
)
"""They run a network as another proxy does, and differ only in a formula or an optimizer."""


class TestSpaces(testing.SpaceContract):
    # A test below does this, and allows no refusal.
    test_every_proxy_runs = None

    @pytest.fixture(autouse=True, params=SPACES)
    def _each_space(self, request):
        self.space = SPACES[request.param]


class TestProxies(testing.ProxyContract):
    may_decline = False

    @pytest.fixture(autouse=True, params=PROXIES)
    def _each_proxy(self, request):
        self.proxy = PROXIES[request.param]
        self.depends_on_seed = request.param not in SEEDLESS

    def test_the_score_repeats_in_either_mode_of_the_network(self):
        super().test_the_score_repeats_in_either_mode_of_the_network(QUICK_SPACE)

    def _first_scored(self):
        return SPACES[QUICK_SPACE], testing._evaluate(self.proxy, SPACES[QUICK_SPACE])


@pytest.mark.slow
@pytest.mark.parametrize("space", [name for name in SPACES if name != QUICK_SPACE])
@pytest.mark.parametrize("name", [name for name in PROXIES if name not in SAME_PASSES])
def test_every_proxy_keeps_its_contract_on_every_space(name, space):
    contract = testing.ProxyContract()
    contract.proxy, contract.may_decline = PROXIES[name], False
    contract.test_the_score_repeats_in_either_mode_of_the_network(space)


BUILT_IN = [type(plugin) for plugin in (*SPACES.values(), *PROXIES.values(), Latency())]


def test_plugins_are_imported_without_torch():
    modules = ", ".join(sorted({kind.__module__ for kind in BUILT_IN}))
    code = f"import sys, {modules}; assert not {{'torch', 'numba'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[1])


@pytest.mark.parametrize("kind", dict.fromkeys(BUILT_IN))
def test_a_plugin_describes_its_settings_and_can_gain_one_without_a_new_key(kind):
    assert all(field.description for field in kind.model_fields.values())
    grown = create_model("Grown", __base__=kind, added=(Annotated[int, Neutral(1)], 1))
    assert grown().identity() == kind().identity()
    assert grown(added=2).identity() == kind().identity() | {"added": 2}


def proxy_contract(function, **declared):
    class Function(Proxy):
        def evaluate(self, build, data, seed):
            return function(build, data, seed)

    return type("Contract", (testing.ProxyContract,), {"proxy": Function(), **declared})()


def check_repeats(contract):
    contract.test_the_score_repeats_in_either_mode_of_the_network(QUICK_SPACE)


def decline(*_):
    raise Unsupported("no thanks")


def fails(message):
    return pytest.raises((AssertionError, pytest.fail.Exception), match=message)


def without_gradients_for_a_while(build, data, seed):
    with torch.no_grad():
        yield lambda: seed


@pytest.mark.parametrize(
    "function",
    [
        Params().evaluate,
        lambda *_: random.random() + np.random.rand(),  # noqa: NPY002
        lambda build, data, seed: data.train.images(slice(4)).mul_(2).view(4, -1).sum(),
        lambda build, data, seed: decline() if hasattr(build(), "cells") else seed,
        without_gradients_for_a_while,
    ],
    ids=["deterministic", "global generators", "its own images", "declines cells", "restores"],
)
def test_a_proxy_that_behaves_passes_without_declaring_anything(function):
    contract = proxy_contract(function)
    check_repeats(contract)
    contract.test_another_seed_has_the_declared_effect()
    contract.test_an_evaluation_in_between_does_not_change_the_score()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda *_: np.random.default_rng().random(), "the same seed gave another score"),
        (lambda build, *_: build().training, "arrives in training mode"),
        (lambda *_: float("nan"), "nan"),
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda _, data, __: data.train.pixels.zero_().sum(), "changed data.train.pixels"),
        (lambda _, data, __: data.valid.labels.numpy().sort() or 0, "changed data.valid.labels"),
        (lambda _, data, __: decline(data.train.std.mul_(2)), "changed data.train.std"),
        (lambda _, data, __: data.train.mean.requires_grad_().dim(), "changed data.train.mean"),
    ],
)
def test_a_faulty_proxy_is_caught(function, message):
    with fails(message):
        check_repeats(proxy_contract(function))


CHANGES = {
    "grad mode": lambda: torch.set_grad_enabled(False),
    "default dtype": lambda: torch.set_default_dtype(torch.float64),
    "number of threads": lambda: torch.set_num_threads(2),
    "anomaly detection": lambda: torch.autograd.set_detect_anomaly(True),
    "determinism": lambda: torch.set_deterministic_debug_mode("error"),
    "matmul precision": lambda: torch.set_float32_matmul_precision("medium"),
    "autocast on the CPU": lambda: torch.set_autocast_enabled("cpu", True),
    "autocast on CUDA": lambda: torch.set_autocast_enabled("cuda", True),
    "default device": lambda: torch.set_default_device("meta"),
    "denormal mode": lambda: torch.set_flush_denormal(True),
    "cudnn.allow_tf32": lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
    "mkldnn.enabled": lambda: setattr(torch.backends.mkldnn, "enabled", False),
    "cudnn.enabled": lambda: setattr(torch.backends.cudnn, "enabled", False),
    "cudnn.benchmark": lambda: setattr(torch.backends.cudnn, "benchmark", True),
    "cudnn.deterministic": lambda: setattr(torch.backends.cudnn, "deterministic", True),
}


@pytest.mark.parametrize("setting", CHANGES)
def test_a_changed_torch_setting_is_caught_and_put_back(setting):
    def change(*_):
        CHANGES[setting]()
        return 0

    # Had the setting not been put back, the second run would change nothing.
    for _ in range(2):
        with fails(f"changed torch's {setting}"):
            check_repeats(proxy_contract(change))


def test_declining_fails_only_where_it_is_ruled_out():
    check_repeats(proxy_contract(decline))
    with fails("no thanks"):
        check_repeats(proxy_contract(decline, may_decline=False))


def own_seed(*_):
    torch.manual_seed(0)
    return torch.rand(())


@pytest.mark.parametrize(
    ("function", "declared", "message"),
    [
        (own_seed, True, "every seed gave the same score"),
        (lambda *_: torch.rand(()), False, "seed 1 changed the score"),
        (lambda _, __, seed: 1 / (seed - 1), None, "ZeroDivisionError"),
    ],
)
def test_the_wrong_effect_of_the_seed_is_caught(function, declared, message):
    contract = proxy_contract(function, depends_on_seed=declared)
    with fails(message):
        contract.test_another_seed_has_the_declared_effect()


def test_a_proxy_that_remembers_other_networks_is_caught():
    sizes = set()

    def relative_size(build, data, seed):
        size = Params().evaluate(build, data, seed).value
        sizes.add(size)
        return size / sum(sizes)

    check_repeats(proxy_contract(relative_size))
    with fails("in between"):
        proxy_contract(relative_size).test_an_evaluation_in_between_does_not_change_the_score()


def space_contract(**methods):
    space = type("Changed", (Widths,), {"__module__": __name__, **methods})()
    return type("Contract", (testing.SpaceContract,), {"space": space})()


def seeded_by(seed):
    def build(self, genome, blueprint):
        torch.manual_seed(seed())
        return Widths.build(self, genome, blueprint)

    return build


def with_one_head():
    head = nn.Linear(7, 7)
    return lambda self, genome, blueprint: Widths.build(self, genome, blueprint).append(head)


def unconnected(self, genome, blueprint):
    return nn.Linear(1, 1)


FRESH, SEEDED = "each_network_has_fresh_parameters", "weights_follow_torchs_seed"


@pytest.mark.parametrize(
    ("methods", "check", "arguments", "message"),
    [
        ({"build": cache(Widths.build)}, FRESH, (), "share a parameter"),
        ({"build": with_one_head()}, FRESH, (), "share a parameter"),
        ({"build": seeded_by(lambda: 0)}, SEEDED, (), "another seed gave the same"),
        ({"build": seeded_by(count().__next__)}, SEEDED, (), "the same seed gave other"),
        ({"sample": lambda *_: 1}, "sampling_follows_the_seed", (), None),
        ({"format": lambda _, width: f"w{width + 1}"}, "text_is_one_canonical_line", (), None),
        ({"parse": lambda *_: 1}, "nonsense_is_an_input_error", (), "DID NOT RAISE"),
        ({"build": lambda *_: nn.Flatten()}, "children_build_and_give_logits", [(1, 4, 4)], None),
        ({"build": unconnected}, "every_proxy_runs", ["snip"], "RuntimeError"),
    ],
)
def test_a_faulty_space_is_caught(methods, check, arguments, message):
    getattr(space_contract(), f"test_{check}")(*arguments)
    with fails(message):
        getattr(space_contract(**methods), f"test_{check}")(*arguments)


def test_a_space_may_have_lazy_layers_and_proxies_may_decline_it():
    lazy = space_contract(build=lambda *_: nn.Sequential(nn.Flatten(), nn.LazyLinear(7)))
    lazy.test_each_network_has_fresh_parameters()
    lazy.test_weights_follow_torchs_seed()
    space_contract().test_every_proxy_runs("meco")

"""Running without the CPU kernels, and without anywhere to cache them."""

import runpy
import shutil
import sys
from contextlib import contextmanager

import numba
import numpy as np
import pytest
import torch
from numba.core.dispatcher import Dispatcher

from harness import registry
from harness.contracts import cpu_kernels
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import builder
from proxies.fast import hvp, inference, kernels
from proxies.reference import Reference
from proxies.rwe import RWE
from spaces.nasnet import NASNet
from spaces.nb201 import NB201

PROXIES = {name: registry.proxies().load(name)() for name in registry.proxies().targets} | {
    "reference": Reference(),
    "rwe-fit": RWE(head="fit"),
}
WITHOUT_SHORTCUTS = {"params", "flops", "synflow", "l2_norm", "meco"}


@pytest.fixture
def shortcuts(monkeypatch):
    """The names of the kernels and other shortcuts that get called."""
    called = set()

    def spy_on(owner, name):
        original = getattr(owner, name)

        def spy(*arguments):
            called.add(name)
            return original(*arguments)

        monkeypatch.setattr(owner, name, spy)

    for name, value in list(vars(kernels).items()):
        # The private ones are called by other kernels, which can't call a spy.
        if isinstance(value, Dispatcher) and not name.startswith("_"):
            spy_on(kernels, name)
    spy_on(inference, "Program")
    spy_on(hvp, "batch_norm_hvp")
    return called


@contextmanager
def kernels_off():
    token = cpu_kernels.set(False)
    try:
        yield
    finally:
        cpu_kernels.reset(token)


def evaluate(proxy, space, data):
    # Few steps, since training amplifies rounding.
    changes = {"images": 32} if "valid_images" in type(proxy).model_fields else {}
    proxy = proxy.model_copy(update={"layers": 2, "channels": 4, **changes})
    text = space.format(space.sample(np.random.default_rng(0)))
    last = measure(proxy, builder(space, text, proxy, data), data, 0).measurements[-1]
    assert last.status == "ok", last.cause
    return last


@pytest.mark.parametrize("name", PROXIES)
def test_without_kernels_none_runs_and_the_score_is_close(name, shortcuts, tiny_data, no_gc):
    with kernels_off():
        PROXIES[name].warm_up(tiny_data.device)
        plain = evaluate(PROXIES[name], NASNet(), tiny_data)
    assert not shortcuts
    fast = evaluate(PROXIES[name], NASNet(), tiny_data)
    assert bool(shortcuts) == (name not in WITHOUT_SHORTCUTS)
    # An accuracy jumps when one image changes sides.
    is_accuracy = name == "rwe" or "training_loss_sum" in fast.extras
    slack = 100 / len(tiny_data.valid) if is_accuracy else 0
    assert plain.score == pytest.approx(fast.score, rel=1e-3, abs=slack)
    assert plain.extras == pytest.approx(fast.extras, rel=1e-3)


def test_a_network_of_dense_convolutions_is_not_traced_either(shortcuts, tiny_data, no_gc):
    with kernels_off():
        plain = evaluate(RWE(head="fit"), NB201(), tiny_data)
    assert not shortcuts
    fast = evaluate(RWE(head="fit"), NB201(), tiny_data)
    assert "Program" in shortcuts
    assert plain.score == pytest.approx(fast.score, rel=1e-3)


@pytest.mark.skipif(sys.platform == "win32", reason="there, HOME doesn't move the user's cache")
def test_kernels_run_where_no_cache_can_be_written(tmp_path, monkeypatch):
    source = shutil.copy(kernels.__file__, tmp_path)
    # A file in a folder's place stops even root, whom permissions don't.
    obstacle = tmp_path / "__pycache__"
    obstacle.touch()
    monkeypatch.setenv("HOME", str(obstacle))
    monkeypatch.setenv("XDG_CACHE_HOME", str(obstacle))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    kernel = runpy.run_path(source)["relu_gradient"]
    x, gradient = torch.arange(-8.0, 8).numpy(), np.ones(16, np.float32)
    kernel(x, gradient)
    assert gradient.tolist() == [0] * 9 + [1] * 7
    assert kernel.stats.cache_path is None

    obstacle.unlink()
    assert runpy.run_path(source)["relu_gradient"].stats.cache_path == str(obstacle)

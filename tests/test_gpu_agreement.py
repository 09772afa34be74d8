"""Each space's gradients, first training steps and scores on CUDA, against the CPU's.

The same comparisons run on a CPU that has been given CUDA's pooling fault, which shows that they
notice a wrong gradient, and that the correction passes them.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from harness import registry
from harness.contracts import Split
from harness.evaluate.workers.evaluator import using_kernels
from harness.evaluate.workers.isolation import standard_settings
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import builder
from proxies.low_fidelity import LowFidelity
from proxies.rwe import RWE
from proxies.shared.cuda import EAGER_STEPS
from proxies.shared.training import Trainer
from tests.faulty_pooling import faulty_pooling

SIZE = {"layers": 3, "channels": 8}
BATCH = 16
STEPS = EAGER_STEPS + 3
"""Enough to capture a CUDA graph and replay it on other batches."""
TOLERANCE = {torch.float32: 0.1, torch.float64: 1e-4}
"""Relative. In float32, rounding flips a few ReLUs, which moves mnasnet's GraSP by 4%."""
WITHOUT_SECOND_DERIVATIVE = {"mnasnet"}
"""Torch has none for its hard sigmoid. GraSP supplies one, and its score is compared."""
POOLED = {
    "nb201": "|nor_conv_3x3~0|+|avg_pool_3x3~0|avg_pool_3x3~1|+"
    "|none~0|avg_pool_3x3~1|skip_connect~2|",
    "nasnet": " ".join(["1 0 3 1", "1 2 0 1", "5 0 1 3", "8 1 1 4", "2 0 1 5"] * 2),
}


def build_for(name, proxy, data):
    space = registry.spaces().load(name)()
    text = POOLED.get(name) or space.format(space.sample(np.random.default_rng(3)))
    return builder(space, text, proxy, data)


def network_of(name, data):
    torch.manual_seed(0)
    network = build_for(name, LowFidelity(**SIZE), data)()
    for layer in network.modules():
        if isinstance(layer, nn.Dropout):  # each device has its own random numbers
            layer.p = 0
    return network.train()


def batch(data, number):
    part = slice(number * BATCH, (number + 1) * BATCH)
    return data.train.images(part), data.train.labels[part]


def joined(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).cpu()


def gradients(name, data):
    found = {}
    for dtype in TOLERANCE:
        network, (images, labels) = network_of(name, data).to(dtype), batch(data, 0)
        weights, logits = list(network.parameters()), network(images.to(dtype))
        loss = data.loss(logits, labels)
        first = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
        found |= {f"logits in {dtype}": joined([logits]), f"first in {dtype}": joined(first)}
    if name not in WITHOUT_SECOND_DERIVATIVE:
        size = sum(each.square().sum() for each in first)
        found["second"] = joined(torch.autograd.grad(size, weights, materialize_grads=True))
    return found


def training(name, data):
    """In double precision, since a few steps magnify rounding until it hides a fault."""
    network = network_of(name, data).double()
    before = joined(network.parameters())
    trainer = Trainer(network, LowFidelity(rate=0.01), epochs=1, data=data)
    batches = (batch(data, step) for step in range(STEPS))
    trainer.run_epoch(0, ((images.double(), labels) for images, labels in batches), STEPS)
    return {"start": before, "change": joined(network.parameters()) - before}


def scores(name, data):
    proxies = {
        n: registry.proxies().load(n)(**SIZE) for n in registry.proxies().families["zero-cost"]
    }
    proxies["rwe"] = RWE(head="fit", **SIZE)  # this head draws no random numbers
    found = {}
    for label, proxy in proxies.items():
        (result,) = measure(proxy, build_for(name, proxy, data), data, 0, False).measurements
        assert result.status == "ok", (label, result.cause)
        values = {"score": result.score, **result.extras}
        found |= {f"{label} {part}": torch.tensor(value) for part, value in values.items()}
    return found


def observed(observe, name, data, device):
    splits = (Split(*(t.to(device) for t in vars(s).values())) for s in (data.train, data.valid))
    moved = replace(data, **dict(zip(("train", "valid"), splits, strict=True)))
    # Our CPU kernels would bypass torch's pooling. Other tests compare them with torch's.
    with standard_settings(), using_kernels(False):
        return observe(name, moved)


def disagreements(found, expected):
    """The relative error of each quantity that is too far off."""
    errors = {
        name: float((found[name] - value).norm() / value.norm().clamp(min=1e-6))
        for name, value in expected.items()
    }
    return {
        name: error for name, error in errors.items() if not error < TOLERANCE[found[name].dtype]
    }


@pytest.mark.gpu
@pytest.mark.parametrize("observe", [gradients, training, scores])
@pytest.mark.parametrize("name", registry.spaces().targets)
def test_cuda_agrees_with_the_cpu(name, observe, tiny_data):
    found, expected = (observed(observe, name, tiny_data, device) for device in ("cuda", "cpu"))
    assert disagreements(found, expected) == {}


@pytest.mark.parametrize(
    ("observe", "wrong", "right"),
    [
        (gradients, {"first in torch.float32", "second"}, "logits in torch.float64"),
        pytest.param(training, {"change"}, "start", marks=pytest.mark.slow),
        pytest.param(scores, {"fisher score"}, "nwot score", marks=pytest.mark.slow),
    ],
)
def test_the_comparison_notices_the_fault_unless_it_is_corrected(
    observe, wrong, right, tiny_data, monkeypatch
):
    expected = observed(observe, "nb201", tiny_data, "cpu")
    with faulty_pooling():
        with monkeypatch.context() as patch:
            patch.setattr("harness.evaluate.workers.networks.correct_pooling", lambda _: None)
            noticed = disagreements(observed(observe, "nb201", tiny_data, "cpu"), expected)
        assert wrong <= noticed.keys() and right not in noticed
        assert disagreements(observed(observe, "nb201", tiny_data, "cpu"), expected) == {}

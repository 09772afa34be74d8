"""What a CPU can test of the remedies for faults that arise on GPUs."""

import os
import warnings
from contextlib import ExitStack

import pytest
import torch
from torch import nn
from torch.nn import functional

import harness
from harness import InputError, Proxy
from harness.data import digits
from harness.evaluate import devices
from harness.evaluate.runner import Runner
from harness.evaluate.tasks import Measurement, Outcome, Request
from harness.evaluate.workers import pool as pools
from harness.evaluate.workers import process
from harness.evaluate.workers.cluster import free_gpu_slots
from harness.evaluate.workers.torch_faults import correct_pooling, is_faulty
from harness.settings.models import RunnerSettings
from proxies.low_fidelity import LowFidelity
from proxies.shared import cuda
from proxies.shared.random_features import chunk_size
from tests.faulty_pooling import faulty_pooling
from tests.plugins import Backwards, Widths, width
from tests.running import rows, scores

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
WIDTHS = ("widths", Widths())
GPU, OLD = "NVIDIA H200", "Python 3.12.3, torch 2.11.0+cu128, NumPy 2.3.1"
POOLS = {
    "module": nn.AvgPool2d(3, 1, 1, count_include_pad=False),
    "function": lambda x: functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
    "no stride": lambda x: functional.avg_pool2d(x, 2, padding=1, divisor_override=3),
    "one side": lambda x: functional.avg_pool2d(x, (1, 3), 1, (0, 1)),
    "operator": lambda x: torch.ops.aten.avg_pool2d(x, [3], [1], [1]),
}


@pytest.fixture(scope="module")
def dataset():
    return digits.load()


def derivatives(pool, channels):
    values = torch.rand(2, 5, 6, channels, generator=torch.Generator().manual_seed(0))
    maps = values.permute(0, 3, 1, 2).requires_grad_()
    (first,) = torch.autograd.grad(pool(maps).pow(3).sum(), maps, create_graph=True)
    return torch.stack([first, *torch.autograd.grad(first.square().sum(), maps)])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
def test_first_and_second_derivatives_are_corrected(pool, channels):
    expected = derivatives(pool, channels)
    with faulty_pooling():
        assert not torch.allclose(derivatives(pool, channels), expected, rtol=0.01)
        correct_pooling(CPU)
        torch.testing.assert_close(derivatives(pool, channels), expected)


def test_the_correction_keeps_the_layout_and_unpadded_pools():
    pool = nn.AvgPool2d(2)
    expected = derivatives(pool, 3)
    maps = torch.ones(2, 3, 4, 4).contiguous(memory_format=torch.channels_last).requires_grad_()
    with faulty_pooling():
        correct_pooling(CPU)
        assert torch.equal(derivatives(pool, 3), expected)
        (gradient,) = torch.autograd.grad(POOLS["module"](maps).sum(), maps)
    assert gradient.stride() == maps.stride()


def test_a_right_kernel_is_left_alone():
    with faulty_pooling():
        assert is_faulty(CPU)
    assert correct_pooling(CPU) is None


def test_scoring_a_network_corrects_it():
    layers = nn.Conv2d(3, 4, 3), POOLS["module"], nn.Tanh(), nn.Flatten(), nn.LazyLinear(10)
    network, keys = nn.Sequential(*layers), {"device": "cpu", "kernels": False}
    expected = harness.score(network, "snip", **keys)
    with faulty_pooling():
        assert harness.score(network, "snip", **keys) == pytest.approx(expected, rel=1e-5)
        assert not is_faulty(CPU)


def outcome(hardware=GPU, software=OLD, score=99):
    measurements = [Measurement(status="ok", score=score)]
    return Outcome(measurements=measurements, hardware=hardware, software=software)


def test_a_cpu_is_not_taken_for_a_gpu():
    assert devices.is_gpu(GPU) and not devices.is_gpu(devices.hardware("cpu"))


@pytest.mark.parametrize(("chosen", "runs"), [("bfloat16", 2), ("float32", 1)])
@pytest.mark.slow
def test_a_cpu_result_never_stands_for_bfloat16_on_a_gpu(chosen, runs, dataset, pool, tmp_path):
    proxy = ("short", LowFidelity(precision=chosen, epochs=1, images=16, valid_images=16))
    for on_gpu in (False, False, True):
        with Runner(dataset, RunnerSettings(store=tmp_path / "store")) as runner:
            runner.pool.on_gpu = on_gpu
            rows(runner, WIDTHS, proxy, ["w3"])
    assert len(pool.ran) == runs


def test_emulated_bfloat16_is_told_from_real(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    with pytest.warns(UserWarning, match="Tesla T4 only emulates"):
        assert cuda.uses_bfloat16("bfloat16", CUDA)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    with warnings.catch_warnings(action="error"):
        assert cuda.uses_bfloat16("bfloat16", CUDA)
    assert not cuda.uses_bfloat16("bfloat16", CPU)
    assert not cuda.uses_bfloat16("float32", CUDA)


def test_a_gpu_takes_fewer_large_images_at_once():
    sizes = [chunk_size(torch.Size([3, side, side]), CUDA) for side in (16, 32, 224, 4096)]
    assert sizes == [4096, 4096, 83, 2]


def test_apples_gpus_are_refused_with_the_way_out():
    for command in (harness.run, harness.search, harness.train):
        with pytest.raises(InputError, match="On a Mac, device=auto uses the CPU"):
            command(device="mps")


class Breaking(Proxy):
    """Scores its process's id. At width 1 it raises, and at 2 it first breaks a library."""

    def evaluate(self, build, data, seed):
        def broken(*_):
            raise RuntimeError("CUDNN_STATUS_EXECUTION_FAILED")

        if width(build) == 2:
            torch.kept_library = torch.library.Library("aten", "IMPL")
            torch.kept_library.impl("convolution", broken, "CPU")
        if width(build) <= 2:
            raise ValueError("no library is named here")
        return os.getpid()


@pytest.mark.slow
def test_a_worker_is_replaced_only_if_an_error_has_broken_it(dataset, tmp_path):
    settings = RunnerSettings(store=tmp_path / "store", workers=1, device="cpu")
    with Runner(dataset, settings) as runner:
        texts = ["w3", "w1", "w4", "w2", "w5"]
        first, _, same, _, new = scores(runner, WIDTHS, ("breaking", Breaking()), texts)
    assert first == same
    assert new not in (first, None)


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs, whose workers score with their GPU's number and fail to start as listed."""
    failures = []

    def call(slot, function, *arguments, timeout=None):
        if function is devices.count_gpus:
            return 2
        if function is process.prepare and slot.setup[1] in failures:
            failures.remove(slot.setup[1])
            raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable\nMore advice.")
        number = int(slot.setup[1][-1])
        return (None, False) if function is process.warm_up else [outcome(score=number)]

    monkeypatch.setattr(pools.Slot, "call", call)
    return failures


def gpus_used(dataset, folder):
    with Runner(dataset, RunnerSettings(store=folder / "store")) as runner:
        proxy = ("backwards", Backwards())
        tasks = runner.tasks(Request(WIDTHS, proxy, [f"w{n}" for n in range(1, 9)], [0]))
        return [answer.score for _, answer in runner.pool.run(tasks)]


def test_a_worker_that_fails_to_start_once_is_replaced(gpus, dataset, tmp_path):
    gpus += ["cuda:0", "cuda:1"]
    assert set(gpus_used(dataset, tmp_path)) == {0, 1}


def test_an_unusable_gpu_leaves_its_tasks_to_the_other(gpus, dataset, tmp_path, capsys):
    gpus += ["cuda:0"] * 99
    assert gpus_used(dataset, tmp_path) == [1] * 8
    assert capsys.readouterr().err.count("can't start on cuda:0") == 1


def test_with_no_usable_gpu_the_command_stops_with_the_cause(gpus, dataset, tmp_path):
    gpus += ["cuda:0", "cuda:1"] * 99
    with pytest.raises(InputError, match=r"can't start on cuda:. \(.*unavailable\)\. The finished"):
        gpus_used(dataset, tmp_path)


def test_dask_workers_on_one_machine_take_different_gpus(gpus, dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def gpu_of_a_new_worker(held):
        pool = pools.Pool(dataset, RunnerSettings(workers=1), free_gpu_slots("command", held))
        return pool.slots[0].setup[1:3]

    with ExitStack() as first, ExitStack() as second:
        assert gpu_of_a_new_worker(first) == ("cuda:0", 1)
        assert gpu_of_a_new_worker(second) == ("cuda:1", 1)
        assert gpu_of_a_new_worker(second) == ("cuda:0", 2)
        first.close()
        assert gpu_of_a_new_worker(second) == ("cuda:0", 1)

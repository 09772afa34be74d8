"""Choosing and naming devices. Torch is imported late, since a coordinator may not need it."""

import hashlib
import platform
import re
from collections.abc import Callable, Iterable

import psutil

from harness.contracts import InputError
from harness.support.text import count

SHARED = ", shared by "
"""In the hardware of a GPU that several workers use, it comes before their number."""


def count_gpus() -> int:
    """How many CUDA devices torch can use."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def matching(wanted: str, counter: Callable[[], int] = count_gpus) -> list[str]:
    """The devices that `device=` means."""
    gpus = [f"cuda:{index}" for index in range(0 if wanted == "cpu" else counter())]
    if wanted in ("cpu", "auto"):
        return gpus or ["cpu"]
    if chosen := [gpu for gpu in gpus if wanted in ("cuda", gpu)]:
        return chosen
    raise InputError(f"device={wanted}, but torch sees {len(gpus)} CUDA devices. Try device=auto.")


def hardware(device: str) -> str:
    """What this process's work on the device is timed on."""
    import torch

    if device != "cpu":
        return torch.cuda.get_device_name(device)
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    threads = torch.get_num_threads()
    # Virtual machines give one name to generations whose speeds differ twofold.
    vectors = torch.backends.cpu.get_cpu_capability()
    generation = f" with {vectors}" if vectors.startswith("AVX") else ""
    return f"{processor}, {count(threads, 'thread')}{generation}"


def host() -> str:
    """A hash of this machine's name. Two with the same kind of processor may differ in speed."""
    return hashlib.sha256(platform.node().encode()).hexdigest()[:8]


def this_process() -> str:
    """Text that no other process has."""
    process = psutil.Process()
    return f"{process.pid} {process.create_time()}"


def software() -> str:
    """The versions that a result depends on."""
    import numpy as np
    import torch

    libraries = f"torch {torch.__version__}, NumPy {np.__version__}"
    return f"Python {platform.python_version()}, {libraries}"


def is_gpu(hardware: str) -> bool:
    """Whether a result's hardware is a GPU. A CPU has always been named with its threads."""
    return bool(hardware) and not re.search(r", \d+ threads?\b", hardware)


def exercise(device: str) -> None:
    """Call each of the device's libraries. This raises if an error has left one unusable."""
    import torch
    from torch import nn

    layers = nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Linear(6, 2)
    total = nn.Sequential(*layers).to(device)(torch.ones(2, 2, 8, 8, device=device)).sum()
    total.backward()
    total.item()  # a GPU reports its errors only when it is waited for


def distinct(names: Iterable[str]) -> list[str]:
    """The kinds of hardware. A CPU stored without its instruction set matches itself with one."""
    known = set(names) - {""}
    return sorted(known - {name.rpartition(" with AVX")[0] for name in known})


def mixed_hardware_notes(names: Iterable[str], costs: str = "The costs") -> list[str]:
    """A warning if these times were not all measured on one kind of hardware."""
    if len(kinds := distinct(names)) < 2:
        return []
    return [
        f"{costs} come from different hardware ({'; '.join(kinds)}), and can't be compared with "
        "each other. Use a new store= to measure them all on one."
    ]

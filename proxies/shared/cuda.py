"""What only a GPU needs for training: a choice of precision, and steps replayed as one graph."""

import gc
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from proxies.shortcuts import host_generators

FIRST_WITH_BFLOAT16 = (8, 0)
"""Ampere's compute capability. `is_bf16_supported()` also counts older GPUs, which emulate it."""


def emulates_bfloat16(device: torch.device) -> bool:
    """Whether it is a GPU on which bfloat16 is slower than float32, since cuDNN declines it."""
    if device.type != "cuda" or torch.version.hip:
        return False
    return torch.cuda.get_device_capability(device) < FIRST_WITH_BFLOAT16


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Every GPU does as it is asked, so that one key never holds two kinds of GPU result."""
    if precision == "bfloat16" and emulates_bfloat16(device):
        name = torch.cuda.get_device_name(device)
        message = f"{name} only emulates bfloat16, so precision=float32 would be faster"
        warnings.warn(message, stacklevel=1)
    return precision == "bfloat16" and device.type == "cuda"


EAGER_STEPS = 3  # torch's advice: libraries set themselves up on a side stream before capture


class GraphedStep:
    """Runs `step(images, labels)`, which computes gradients afresh, on batches of one shape.

    Small networks are bound by kernel launches, and a graph takes only one. A step that draws
    random numbers on the CPU is never captured, since the graph would freeze the draw.
    """

    def __init__(self, step: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        self.calls, self.draws = 0, False

    def __call__(self, images: Tensor, labels: Tensor) -> Tensor:
        if self.draws:
            return self.step(images, labels)
        self.calls += 1
        if self.calls <= EAGER_STEPS:
            generators = host_generators()
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                loss = self.step(images, labels)
            torch.cuda.current_stream().wait_stream(self.stream)
            self.draws = host_generators() != generators
            return loss
        if self.calls == EAGER_STEPS + 1:
            self.images, self.labels = images.clone(), labels.clone()
            gc.collect()  # freeing an earlier graph would break the capture (pytorch issue 161037)
            # In the default mode, a loader's thread that pins memory would break the capture.
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.loss = self.step(self.images, self.labels)
        self.images.copy_(images)
        self.labels.copy_(labels)
        self.graph.replay()
        return self.loss

"""Measured inference time, for use as a search's second objective."""

import sys
import time
from statistics import median

from pydantic import Field

from harness.contracts import Builder, Data, Proxy, Score

WARM_UP_PASSES = 3
BURSTS, ENOUGH_SECONDS = 15, 0.02
"""One disturbance can slow all of a tiny network's passes, so the best of several bursts counts."""


class Latency(Proxy):
    """Minus the median milliseconds of a forward pass, so that faster is higher."""

    revision = 1
    measures_hardware = True

    batch: int = Field(1, ge=1, le=4096, description="Images in each pass")
    passes: int = Field(21, ge=1, le=10_000, description="Timed passes in a burst")

    def evaluate(self, build: Builder, data: Data, seed: int) -> Score:
        import torch

        from proxies.shared.anatomy.modes import eager

        network = build().eval()
        images = data.train.images(torch.arange(self.batch, device=data.device) % len(data.train))
        # CPU time leaves out the waits that other programs cause, and a worker has one thread.
        # Windows counts it in ticks of 16 ms, which is longer than most passes.
        use_cpu_time = data.device.type == "cpu" and sys.platform != "win32"
        clock = time.thread_time if use_cpu_time else time.perf_counter

        def timed() -> float:
            start = clock()
            network(images)
            if data.device.type == "cuda":
                torch.cuda.synchronize(data.device)
            return clock() - start

        bursts: list[list[float]] = []
        with torch.inference_mode(), eager():
            for _ in range(WARM_UP_PASSES):
                timed()
            while len(bursts) < BURSTS and sum(map(sum, bursts)) < ENOUGH_SECONDS:
                bursts.append([timed() for _ in range(self.passes)])
        passes = WARM_UP_PASSES + self.passes * len(bursts)
        return Score(-1000 * min(map(median, bursts)), images=self.batch * passes)

    def effort(self, train_images: int) -> float:
        return self.batch * (WARM_UP_PASSES + self.passes)

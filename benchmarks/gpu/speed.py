"""RWE, the zero-cost scores and training on one GPU, beside plain PyTorch."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch

from benchmarks import plain
from benchmarks.gpu.work import Sizes, Timing, Work
from benchmarks.inputs import genomes
from harness import InputError, registry
from harness.contracts import Blueprint, Data, Proxy, Score, Space
from harness.evaluate import devices
from harness.evaluate.tasks import Request
from harness.evaluate.workers.torch_faults import correct_pooling
from harness.settings.values import revise
from harness.support.console import log
from harness.support.text import count
from proxies.rwe import TRAIN_SHARE

SEVERAL_WORKERS = 4
PLAIN = "plain PyTorch"
TRAINING_STEPS = 128
"""A quarter of an epoch of CIFAR-10, so that plain PyTorch's rounds fit in a short slice."""
WARM_UP_SEED = 1000

Round = Callable[[int], list[float]]
"""Scores every architecture with a seed."""


@dataclass(frozen=True)
class Race:
    """One kind of work."""

    name: str
    space: Space[Any]
    proxies: Sequence[Proxy]
    baseline: Callable[..., Score]
    workers: Sequence[int] = (1,)
    images: tuple[int | None, int | None] = (None, None)
    """For training and validation, since the baselines take all that they are given."""


def time_everything(work: Work) -> None:
    """Time each way of doing each kind of work that isn't recorded yet."""
    device = devices.matching(work.keys.device)[0]
    done = {(timing.work, timing.way) for timing in work.progress.timings}
    for race in races(work.sizes):
        ways = {count(n, "worker"): partial(_ours, workers=n) for n in race.workers}
        for way, prepared in (ways | {PLAIN: _plain}).items():
            if (race.name, way) in done:
                continue
            with prepared(work, race, device) as one_round:
                seconds, scores = _timed(one_round, work.sizes)
            timing = Timing(
                work=race.name,
                way=way,
                seconds=seconds,
                mean_score=fmean(scores) if len(race.proxies) == 1 else None,
                hardware=devices.hardware(device),
                software=devices.software(),
            )
            work.progress.timings.append(timing)
            work.save()
            log(f"{race.name}, {way}: {fmean(seconds):.3g} s an architecture")


def races(sizes: Sizes) -> list[Race]:
    """What is timed."""
    kinds = map(registry.proxies().load, registry.proxies().families["zero-cost"])
    zero_cost = [kind(**kind.paper) if sizes.preset == "paper" else kind() for kind in kinds]
    short = sizes.low_fidelity
    images = short.images or TRAINING_STEPS * short.batch
    # The baseline doesn't augment.
    short = revise(short, epochs=1, images=images, valid_images=images // 4, shift=0, flip=False)
    total = sizes.rwe.images
    seen = total and round(TRAIN_SHARE * total)
    rwe_images = (seen, total - seen) if total else (None, None)
    return [
        Race("RWE", sizes.nasnet, [sizes.rwe], plain.rwe, (1, SEVERAL_WORKERS), rwe_images),
        Race("All zero-cost scores", sizes.nb201, zero_cost, plain.zero_cost),
        Race("Training", sizes.nasnet, [short], plain.train, images=(images, images // 4)),
    ]


def _timed(one_round: Round, sizes: Sizes) -> tuple[list[float], list[float]]:
    one_round(WARM_UP_SEED)  # takes starting the workers and loading the kernels off the clock
    seconds, scores = [], []
    for seed in range(sizes.rounds):
        start = time.perf_counter()
        scores += one_round(seed)
        seconds.append((time.perf_counter() - start) / sizes.timed)
    return seconds, scores


@contextmanager
def _ours(work: Work, race: Race, device: str, workers: int) -> Iterator[Round]:
    texts = [race.space.format(genome) for genome in genomes(race.space, work.sizes.timed)]
    named = [(type(proxy).__name__, proxy) for proxy in race.proxies]
    # A store of its own, since a stored result would take no time.
    with (
        TemporaryDirectory() as folder,
        work.runner(device=device, workers=workers, store=Path(folder, "store")) as runner,
    ):

        def one_round(seed: int) -> list[float]:
            requests = [Request(("space", race.space), each, texts, [seed]) for each in named]
            rows = list(runner.evaluate(requests))
            if causes := [row["cause"] for row in rows if row["crashed"]]:
                raise InputError(f"{race.name} can't be timed: {causes[0]}")
            return [row["score"] for row in rows if row["status"] == "ok"]

        yield one_round


@contextmanager
def _plain(work: Work, race: Race, device: str) -> Iterator[Round]:
    whole = work.dataset.on(torch.device(device))
    train, valid = whole.train.first(race.images[0]), whole.valid.first(race.images[1])
    data = replace(whole, train=train, valid=valid)
    correct_pooling(data.device)

    def one_round(seed: int) -> list[float]:
        torch.manual_seed(seed)
        return [
            race.baseline(_network(race.space, genome, proxy, data), data, proxy).value
            for genome in genomes(race.space, work.sizes.timed)
            for proxy in race.proxies
        ]

    yield one_round
    torch.cuda.empty_cache()


def _network(space: Space[Any], genome: Any, proxy: Proxy, data: Data) -> torch.nn.Module:
    size = proxy.scored_size(space.layers, space.channels)
    return space.build(genome, Blueprint(data.shape, data.classes, *size)).to(data.device)

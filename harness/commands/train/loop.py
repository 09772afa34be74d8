"""Epochs of the proxies' training loop, with testing. The harness's one import of `proxies`."""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from harness.commands.train.data import TrainingData, data_of
from harness.commands.train.report import independent_images, r2_interval
from harness.commands.train.settings import Job, derived_seed
from harness.contracts import Data, InputError, Unsupported
from harness.evaluate import devices
from harness.evaluate.tasks import Fingerprint
from harness.evaluate.workers.evaluator import using_kernels
from harness.evaluate.workers.fingerprint import Fingerprinter
from harness.evaluate.workers.networks import redrawn, standardised, unshared
from harness.evaluate.workers.size_limit import parameter_limit
from harness.evaluate.workers.torch_faults import correct_pooling
from harness.plan.code.snapshot import Snapshot
from harness.plan.keys import Identity
from harness.settings.config import SIZE, default_folder
from harness.settings.values import revise
from harness.support.console import log
from proxies.reference import Reference
from proxies.shared.anatomy import count_macs
from proxies.shared.anatomy.plain import is_plain
from proxies.shared.cuda import emulates_bfloat16
from proxies.shared.training import EVALUATION_BATCH, Trainer, augment, learning_rate
from proxies.shortcuts import has_static_graph

NETWORK = "network"


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that train together."""

    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the rank that writes files and messages."""
        return self.rank == 0

    @property
    def hardware(self) -> str:
        """What the run is timed on."""
        name = devices.hardware(str(self.device))
        return name if self.count == 1 else f"{self.count} ranks, each {name}"

    def log(self, text: str) -> None:
        """Print a line of progress, once for all the ranks."""
        if self.leads:
            log(text)

    def share(self, indices: Tensor) -> Tensor:
        """This rank's part. Each index goes to exactly one rank."""
        return indices[self.rank :: self.count]

    def total(self, *values: float) -> list[float]:
        """Each value summed over the ranks."""
        sums = torch.tensor(values, dtype=torch.float64, device=self.device)
        if self.count > 1:
            distributed.all_reduce(sums)
        return sums.tolist()

    def replicate(self, model: nn.Module, static: bool) -> nn.Module:
        """The model, with gradients averaged over the ranks. Some weights may go unused."""
        if self.count == 1:
            return model
        return DistributedDataParallel(
            model, static_graph=static, find_unused_parameters=not static
        )

    def copy_buffers(self, network: nn.Module) -> None:
        """Take the leader's BatchNorm statistics, so that all ranks test the saved network."""
        for buffer in network.buffers() if self.count > 1 else ():
            distributed.broadcast(buffer, 0)


class Loop:
    """A network in training. Each epoch is seeded afresh, so that a run can resume at any."""

    def __init__(self, job: Job, examples: TrainingData, ranks: Ranks) -> None:
        self.job, self.examples, self.ranks = job, examples, ranks
        self.recipe = recipe = cast(Reference, job.recipe)
        self.train_images = min(recipe.images or examples.train_images, examples.train_images)
        self.test_images = min(recipe.valid_images or examples.test_images, examples.test_images)
        if recipe.batch > self.train_images:
            raise InputError(
                f"batch={recipe.batch}, but there are {self.train_images:,} training "
                f"{examples.noun}s. Choose a smaller batch=."
            )
        if recipe.batch % ranks.count or recipe.batch < 2 * ranks.count:
            raise InputError(
                f"batch={recipe.batch} is shared by {ranks.count} ranks, so it has to be a "
                f"multiple of {ranks.count}, and at least {2 * ranks.count}"
            )
        self.fingerprint = self._fingerprint()
        # In another's network, a write through a view may be lost in channels-last memory.
        self.takes_channels_last = is_plain(self.build())
        torch.manual_seed(derived_seed(job.settings.seed, "weights"))
        network = self.build(auxiliary=recipe.auxiliary > 0, drop_path=recipe.drop_path > 0)
        self.network = network.to(ranks.device)
        # Channels-last memory is unsafe on the CPU: see `lay_out`.
        channels_last = ranks.device.type == "cuda" and self.takes_channels_last
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        correct_pooling(ranks.device)
        precision = "float32" if emulates_bfloat16(ranks.device) else recipe.precision
        self.trainer = Trainer(
            self.network,
            revise(recipe, precision=precision, cuda_graph=recipe.cuda_graph and ranks.count == 1),
            recipe.epochs,
            self._replicate,
            data=examples.data,
        )
        self.curve: list[dict[str, Any]] = []
        self.identity = self._identity()

    @property
    def finished(self) -> bool:
        """Whether the schedule is complete."""
        return len(self.curve) == self.recipe.epochs

    def default_folder(self) -> Path:
        """Each run has its own. An edited network finds its old one, and so is told of the edit."""
        keys = {key: value for key, value in self.identity.items() if key != NETWORK}
        return default_folder("train", json.dumps(keys, sort_keys=True), self.job.space_name)

    def build(self, **changes: Any) -> nn.Module:
        """A fresh network on the CPU."""
        space, examples = self.job.space, self.examples
        size = self.recipe.scored_size(space.layers, space.channels)
        blueprint = examples.task.blueprint(*size)
        blueprint = replace(blueprint, imagenet_stem=self.job.streams, **changes)
        with parameter_limit():
            network = space.build(space.parse(self.job.architecture), blueprint)
        if self.fingerprint:
            network = unshared(space, network)
            network = redrawn(network) if self.fingerprint.redraws else network
        example = partial(examples.example, 2)
        # Auxiliary logits stay even at a weight of 0, since ranks wait for every gradient.
        return standardised(network.cpu(), example, examples.task, auxiliary=True)

    def size(self) -> tuple[int, int]:
        """Parameters and multiply-adds, without the auxiliary head."""
        network = self.build()
        params = sum(parameter.numel() for parameter in network.parameters())
        return params, count_macs(network, self.examples.example(1))

    def state(self) -> dict[str, Any]:
        """All that the next epoch depends on."""
        network, optimizer = self.network.state_dict(), self.trainer.optimizer.state_dict()
        return {"network": network, "optimizer": optimizer, "curve": self.curve}

    def restore(self, state: dict[str, Any]) -> None:
        """Continue from a `state`."""
        self.network.load_state_dict(state["network"])
        self.trainer.optimizer.load_state_dict(state["optimizer"])
        self.curve = state["curve"]

    def run_epoch(self) -> None:
        """Train for one more epoch, test, and extend the curve."""
        epoch, start = len(self.curve), time.perf_counter()
        loss = self._train(epoch)
        seconds = time.perf_counter() - start
        self.curve.append(
            {
                "epoch": epoch + 1,
                "rate": learning_rate(self.recipe, epoch, self.recipe.epochs),
                "train_loss": loss,
                **self._test(),
                "train_seconds": seconds,
                "seconds": time.perf_counter() - start,
                "hardware": self.ranks.hardware,
                "software": devices.software(),
            }
        )

    def effective_test_images(self) -> dict[str, float]:
        """For top-1 and top-5, how many independent images the test set is worth."""
        if self.examples.test_sources is None or self.examples.metric_name:
            return {}
        sources = self.examples.test_sources[: self.test_images]
        try:
            batches = self._test_batches(torch.arange(self.test_images))
            hits = torch.cat([_hits(logits, labels) for logits, labels in batches]).cpu().numpy()
        except FloatingPointError:  # the network has diverged since its last test
            return dict.fromkeys(("top1", "top5"), len(set(sources)))
        return {
            "top1": independent_images(hits[:, 0], sources),
            "top5": independent_images(hits.max(axis=1), sources),
        }

    def has_padded_pool(self) -> bool:
        """Whether training takes the gradient of a padded average pool."""
        outputs = self.build(auxiliary=self.recipe.auxiliary > 0)(self.examples.example(2))
        waiting = [each.grad_fn for each in (outputs if isinstance(outputs, tuple) else [outputs])]
        seen = {None}
        while waiting:
            if (step := waiting.pop()) not in seen:
                if step.name().startswith("AvgPool2D") and any(step._saved_padding):
                    return True
                seen.add(step)
                waiting += [earlier for earlier, _ in step.next_functions]
        return False

    def test_loss_of(self, weights: dict[str, Any]) -> float:
        """The test loss of the network with these weights, or NaN if they don't fit it."""
        try:
            self.network.load_state_dict(weights)
            return self._test()["test_loss"]
        except (RuntimeError, FloatingPointError):
            return math.nan

    def _identity(self) -> dict[str, Any]:
        """Everything that a checkpoint has to share with this run."""
        job = self.job
        versions = {"space version": job.space.version, "recipe version": job.recipe.version}
        identity = job.keys() | versions | {"data": self.examples.fingerprint}
        if self.recipe.flip and self.examples.withholds_mirror:
            identity["mirror"] = False
        if self.fingerprint:
            if self.fingerprint.redraws:
                identity["trained_weights"] = False
            identity[NETWORK] = self.fingerprint.network
        return identity

    def _fingerprint(self) -> Fingerprint | None:
        """What the network is, if it is the user's own."""
        job, examples, snapshot = self.job, self.examples, Snapshot()
        if not Identity.of(job.space_name, job.space, snapshot).source:
            return None
        space = job.space.model_copy(update=self.recipe.model_dump(include=set(SIZE)))
        fingerprinter = Fingerprinter(examples.example(2), examples.task)
        return fingerprinter.fingerprint(
            space, job.architecture, job.settings.trained_weights, snapshot.digest
        )

    def _replicate(self, model: nn.Module) -> nn.Module:
        for module in self.network.modules():
            if isinstance(module, nn.Conv2d):  # the fast path may have chosen another layout
                module.weight.data = module.weight.data.clone(memory_format=self.layout)
        static = self.recipe.cuda_graph and has_static_graph(self.network)
        return self.ranks.replicate(model, static=static)

    def _train(self, epoch: int) -> float:
        seed, ranks, recipe = self.job.settings.seed, self.ranks, self.recipe
        shuffler = torch.Generator().manual_seed(derived_seed(seed, "order", epoch))
        order = torch.randperm(self.train_images, generator=shuffler)
        steps = self.train_images // recipe.batch
        shares = [ranks.share(batch) for batch in order.split(recipe.batch)[:steps]]
        torch.manual_seed(derived_seed(seed, "noise", epoch, ranks.rank))
        batches = ((self._prepared(x), y) for x, y in self.examples.train(shares, epoch))
        return ranks.total(self.trainer.run_epoch(epoch, batches, steps))[0] / ranks.count

    def _prepared(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.examples.augmentable:
            inputs = augment(inputs, self.recipe, self.examples.mirror)
        return inputs.contiguous(memory_format=self.layout) if self.examples.has_images else inputs

    def _test(self) -> dict[str, float]:
        self.ranks.copy_buffers(self.network)
        data = self.examples.data
        if data and self.examples.metric_name:
            return self._test_task(data)
        return self._test_regression(data) if data and data.regression else self._test_classes()

    def _test_task(self, data: Data) -> dict[str, float]:
        """The metric may not be a sum over the rows, so every rank tests them all."""
        data.examine(self.trainer.predict)
        rows = torch.arange(self.test_images)
        loss = -data.judge(self._test_batches(rows), by_loss=True)
        return {"test_loss": loss, "metric": data.judge(self._test_batches(rows))}

    def _test_regression(self, data: Data) -> dict[str, float]:
        """R² is not a sum over the rows, so every rank tests them all."""
        batches = self._test_batches(torch.arange(self.test_images))
        outputs, labels = map(torch.cat, zip(*batches, strict=True))
        try:
            r2 = data.metric(outputs, labels)
        except Unsupported as reason:
            raise InputError(f"{reason}. Raise valid_images=.") from None
        low, high = r2_interval(outputs.reshape(labels.shape).cpu().numpy(), labels.cpu().numpy())
        loss = float(data.loss(outputs, labels))
        return {"test_loss": loss, "r2": r2, "r2_low": low, "r2_high": high}

    def _test_classes(self) -> dict[str, float]:
        share = self.ranks.share(torch.arange(self.test_images))
        loss, top1, top5 = 0.0, 0, 0
        for logits, labels in self._test_batches(share):
            loss += float(nn.functional.cross_entropy(logits, labels, reduction="sum"))
            hits = _hits(logits, labels)
            top1, top5 = top1 + int(hits[:, 0].sum()), top5 + int(hits.sum())
        sums = self.ranks.total(loss, 100 * top1, 100 * top5)
        names = "test_loss", "top1", "top5"
        return {name: total / self.test_images for name, total in zip(names, sums, strict=True)}

    def _test_batches(self, indices: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        # The training batch is known to fit in memory, and testing needs far less an image.
        size = min(self.trainer.rows or EVALUATION_BATCH, EVALUATION_BATCH, 4 * self.recipe.batch)
        for images, labels in self.examples.test(indices.split(size) if len(indices) else ()):
            inputs = images if self.takes_channels_last else images.contiguous()
            yield self.trainer.predict(inputs).float(), labels


@contextmanager
def training(job: Job) -> Iterator[Loop]:
    """The job's loop, on its device. The caller's random generators are left as they were."""
    with _joined(job.settings.device) as ranks:
        examples = data_of(job, ranks.device)
        try:
            with (
                torch.random.fork_rng([ranks.device] if ranks.device.type == "cuda" else []),
                torch.enable_grad(),
                using_kernels(job.settings.kernels),
            ):
                yield Loop(job, examples, ranks)
        except FloatingPointError as error:
            raise FloatingPointError(f"{error}. Try a lower rate=.") from None
        except Unsupported as reason:
            raise InputError(str(reason)) from None
        except torch.OutOfMemoryError:
            raise InputError(
                "the device ran out of memory. Choose a smaller batch=, or share it between "
                "more GPUs with torchrun."
            ) from None


@contextmanager
def _joined(wanted: str) -> Iterator[Ranks]:
    """Choose the device and, under `torchrun`, join the other ranks."""
    launched = distributed.is_available() and distributed.is_torchelastic_launched()
    device = _device(wanted, int(os.environ["LOCAL_WORLD_SIZE"]) if launched else 1)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not launched:
        yield Ranks(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Ranks(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _device(wanted: str, local_ranks: int) -> torch.device:
    found = devices.matching(wanted)
    if local_ranks == 1 or found == ["cpu"]:
        return torch.device(found[0])
    if local_ranks > len(found):
        raise InputError(
            f"{local_ranks} ranks need a GPU each, and device={wanted} gives {len(found)}. "
            "Start fewer, or use device=cpu."
        )
    return torch.device(found[int(os.environ["LOCAL_RANK"])])


def _hits(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """For each image, which of the five likeliest classes is the right one."""
    return logits.argsort(descending=True, stable=True)[:, :5] == labels[:, None]

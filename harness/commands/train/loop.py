"""Epochs of the proxies' training loop, with testing. The harness's one import of `proxies`."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import nn

from harness.commands.train.job import Job, derived_seed
from harness.commands.train.ranks import Ranks
from harness.commands.train.record import independent_images, r2_interval
from harness.commands.train.source import Source
from harness.contracts import Blueprint, Data, InputError, Unsupported
from harness.evaluate.devices import software
from harness.evaluate.workers.networks import standardised
from harness.evaluate.workers.size_limit import TooLarge, parameter_limit
from harness.evaluate.workers.torch_faults import correct_pooling, lay_out
from harness.settings.values import revise
from proxies.reference import Reference
from proxies.shared.anatomy import count_macs
from proxies.shared.anatomy.plain import is_plain
from proxies.shared.cuda import emulates_bfloat16
from proxies.shared.training import EVALUATION_BATCH, Trainer, augment, learning_rate


class Loop:
    """A network in training. Each epoch is seeded afresh, so that a run can resume at any."""

    def __init__(self, job: Job, source: Source, ranks: Ranks) -> None:
        self.job, self.source, self.ranks = job, source, ranks
        self.recipe = recipe = cast(Reference, job.recipe)
        self.train_images = min(recipe.images or source.train_images, source.train_images)
        self.test_images = min(recipe.valid_images or source.test_images, source.test_images)
        if recipe.batch > self.train_images:
            raise InputError(
                f"batch={recipe.batch}, but there are {self.train_images:,} training "
                f"{source.noun}s. Choose a smaller batch=."
            )
        if recipe.batch % ranks.count or recipe.batch < 2 * ranks.count:
            raise InputError(
                f"batch={recipe.batch} is shared by {ranks.count} ranks, so it has to be a "
                f"multiple of {ranks.count}, and at least {2 * ranks.count}"
            )
        self.takes_channels_last = source.has_images and self._takes_channels_last()
        torch.manual_seed(derived_seed(job.settings.seed, "weights"))
        network = self.build(auxiliary=recipe.auxiliary > 0, drop_path=recipe.drop_path > 0)
        self.network = network.to(ranks.device)
        # Channels-last memory is unsafe on the CPU: see `workers.layout._is_fragile`.
        channels_last = ranks.device.type == "cuda" and self.takes_channels_last
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        correct_pooling(ranks.device)
        precision = "float32" if emulates_bfloat16(ranks.device) else recipe.precision
        self.trainer = Trainer(
            self.network,
            revise(recipe, precision=precision, cuda_graph=recipe.cuda_graph and ranks.count == 1),
            recipe.epochs,
            self._replicate,
            data=source.data,
        )
        self.curve: list[dict[str, Any]] = []

    @property
    def finished(self) -> bool:
        """Whether the schedule is complete."""
        return len(self.curve) == self.recipe.epochs

    def build(self, **changes: Any) -> nn.Module:
        """A fresh network on the CPU."""
        space, source, recipe = self.job.space, self.source, self.recipe
        size = recipe.scored_size(space.layers, space.channels)
        blueprint = Blueprint(source.shape, source.outputs, *size, vocabulary=source.vocabulary)
        blueprint = replace(blueprint, imagenet_stem=self.job.streams, **changes)
        try:
            with parameter_limit():
                network = space.build(space.parse(self.job.architecture), blueprint)
        except TooLarge as reason:
            raise InputError(str(reason)) from None
        example = partial(source.example, 2)
        # Auxiliary logits stay even at a weight of 0, since ranks wait for every gradient.
        return standardised(network.cpu(), example, source.outputs, auxiliary=True)

    def size(self) -> tuple[int, int]:
        """Parameters and multiply-adds, without the auxiliary head."""
        network = self.build()
        params = sum(parameter.numel() for parameter in network.parameters())
        return params, count_macs(network, self.source.example(1))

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
                "software": software(self.ranks.device.type),
            }
        )

    def effective_test_images(self) -> dict[str, float]:
        """For top-1 and top-5, how many independent images the test set is worth."""
        if self.source.test_sources is None:
            return {}
        sources = self.source.test_sources[: self.test_images]
        try:
            batches = self._test_batches(torch.arange(self.test_images))
            hits = torch.cat([_hits(logits, labels) for logits, labels in batches]).cpu().numpy()
        except FloatingPointError:  # the network has diverged since its last test
            return dict.fromkeys(("top1", "top5"), len(set(sources)))
        return {
            "top1": independent_images(hits[:, 0], sources),
            "top5": independent_images(hits.max(axis=1), sources),
        }

    def _takes_channels_last(self) -> bool:
        """One that flattens its maps with `x.view(n, -1)` doesn't."""
        network = self.build().eval()
        if is_plain(network):
            return True
        try:
            with torch.no_grad():
                lay_out(network, torch.device("cpu"))
                network(self.source.example(2).contiguous(memory_format=torch.channels_last))
        except RuntimeError:  # any other fault comes again in training
            return False
        return True

    def _replicate(self, model: nn.Module) -> nn.Module:
        for module in self.network.modules():
            if isinstance(module, nn.Conv2d):  # the fast path may have chosen another layout
                module.weight.data = module.weight.data.clone(memory_format=self.layout)
        return self.ranks.replicate(model, static=self.recipe.cuda_graph)

    def _train(self, epoch: int) -> float:
        seed, ranks, recipe = self.job.settings.seed, self.ranks, self.recipe
        shuffler = torch.Generator().manual_seed(derived_seed(seed, "order", epoch))
        order = torch.randperm(self.train_images, generator=shuffler)
        steps = self.train_images // recipe.batch
        shares = [ranks.share(batch) for batch in order.split(recipe.batch)[:steps]]
        torch.manual_seed(derived_seed(seed, "noise", epoch, ranks.rank))
        batches = ((self._prepared(x), y) for x, y in self.source.train(shares, epoch))
        return ranks.total(self.trainer.run_epoch(epoch, batches, steps))[0] / ranks.count

    def _prepared(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.source.augmentable:
            inputs = augment(inputs, self.recipe, self.source.mirror)
        return inputs.contiguous(memory_format=self.layout) if self.source.has_images else inputs

    def _test(self) -> dict[str, float]:
        self.ranks.copy_buffers(self.network)
        data = self.source.data
        return self._test_regression(data) if data and data.regression else self._test_classes()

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
        size = min(EVALUATION_BATCH, 4 * self.recipe.batch)
        for images, labels in self.source.test(indices.split(size) if len(indices) else ()):
            inputs = images if self.takes_channels_last else images.contiguous()
            yield self.trainer.predict(inputs).float(), labels


def _hits(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """For each image, which of the five likeliest classes is the right one."""
    return logits.argsort(descending=True, stable=True)[:, :5] == labels[:, None]

"""The one training loop, with its augmentation."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from statistics import fmean

import torch
from torch import Tensor, nn, optim
from torch.jit import ScriptModule
from torch.nn.functional import cross_entropy, pad
from torch.nn.modules.batchnorm import _BatchNorm

from harness.contracts import IGNORED, Builder, Checkpoints, Data, Score, Split, Unsupported
from proxies import fast
from proxies.shared.anatomy.modes import MOMENTUM, DefaultMomentum, eager
from proxies.shared.anatomy.plain import is_plain
from proxies.shared.cuda import GraphedStep, uses_bfloat16
from proxies.shared.recipe import Optimizer, Recipe, Scoring
from proxies.shortcuts import CHECKED_INPUTS, has_static_graph, is_built_in

Batch = tuple[Tensor, Tensor]
Context = Callable[[], AbstractContextManager[object]]


EVALUATION_BATCH = 256
SUM_TOLERANCE = 0.01
"""How far from 1 the sum of probabilities may be, in bfloat16 too."""
LEAST_PROBABILITY = 1e-30

OPTIMIZERS: dict[Optimizer, Callable[..., optim.Optimizer]] = {
    "adadelta": optim.Adadelta,
    "adam": optim.Adam,
    "adamax": optim.Adamax,
    "adamw": optim.AdamW,
    "rmsprop": optim.RMSprop,
    "sgd": optim.SGD,
    "sgd-momentum": partial(optim.SGD, momentum=0.9),
    "sgd-nesterov": partial(optim.SGD, momentum=0.9, nesterov=True),
}


def batches(split: Split, recipe: Recipe, mirror: bool, augmentable: bool) -> Iterator[Batch]:
    """One epoch. A last, short batch is left out, so that every step has the same shape."""
    size = min(recipe.batch, len(split))
    order = torch.randperm(len(split), device=split.labels.device)
    for index in order[: len(split) - len(split) % size].split(size):
        inputs = split.images(index)
        yield augment(inputs, recipe, mirror) if augmentable else inputs, split.labels[index]


def augment(images: Tensor, recipe: Recipe, mirror: bool) -> Tensor:
    """Shift, flip and cut out, differently for each image. Gaps take the mean colour."""
    if images.dim() != 4:
        return images
    side = min(images.shape[2:])
    if reach := round(recipe.shift * side):
        images = _shift(images, reach)
    if recipe.flip and mirror:
        chosen = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
        images = torch.where(chosen, images.flip(3), images)
    if length := round(recipe.cutout * side):
        images = _cut_out(images, length)
    return images.contiguous(memory_format=torch.channels_last)


def _shift(images: Tensor, reach: int) -> Tensor:
    count, _, height, width = images.shape
    down, right = torch.randint(2 * reach + 1, (2, count, 1, 1), device=images.device)
    rows = down + torch.arange(height, device=images.device)[:, None]
    columns = right + torch.arange(width, device=images.device)
    each = torch.arange(count, device=images.device)[:, None, None]
    return pad(images, (reach,) * 4).permute(0, 2, 3, 1)[each, rows, columns].permute(0, 3, 1, 2)


def _cut_out(images: Tensor, length: int) -> Tensor:
    def band(size: int) -> Tensor:
        centre = torch.randint(size, (len(images), 1), device=images.device)
        offset = torch.arange(size, device=images.device) - centre + length // 2
        return (offset >= 0) & (offset < length)

    rows, columns = band(images.shape[2]), band(images.shape[3])
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)


def classification_loss(outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """The loss of images that are streamed, and so have no `Data`."""
    return cross_entropy(outputs, labels, label_smoothing=smoothing)


def as_logits(outputs: Tensor, axis: int) -> Tensor:
    """The logarithms of probabilities, so that the loss doesn't apply a second softmax.

    Other outputs stay as they are. The choice is made on the device, which a GPU needn't wait for.
    """
    values = outputs.detach().float()
    is_softmax = (values >= 0).all() & ((values.sum(axis) - 1).abs() < SUM_TOLERANCE).all()
    return torch.where(is_softmax, outputs.clamp(min=LEAST_PROBABILITY).log(), outputs)


def has_static_loss(data: Data) -> bool:
    """Whether the loss runs the same operations on every batch, so that a step can be replayed."""
    return data.kind in ("classes", "regression") and not data.is_customised


def learning_rate(recipe: Recipe, epoch: float, epochs: int) -> float:
    """The rate after `epoch` epochs, which may be a fraction, of a schedule of `epochs`."""
    if epoch < recipe.warmup_epochs:
        return recipe.rate * epoch / recipe.warmup_epochs
    if recipe.schedule == "constant":
        return recipe.rate
    done = (epoch - recipe.warmup_epochs) / (epochs - recipe.warmup_epochs)
    left = 1 - done if recipe.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return recipe.final_rate + (recipe.rate - recipe.final_rate) * left


def _reset_momentum(network: nn.Module) -> Context:
    """Give each norm torch's default, and return the context that does so for functions.

    Momentum changes no weight, but a small one leaves the statistics far behind a short training.
    """
    context: Context = nullcontext
    for module in network.modules():
        if "momentum" in vars(module) and "running_var" in module._buffers:
            vars(module)["momentum"] = MOMENTUM
        elif module._buffers and not hasattr(network, "plain_layers"):
            context = DefaultMomentum
    return context


class Trainer:
    """Trains a network in place, an epoch at a time.

    `replicate` spreads its steps over ranks. `replayed` is for a network that `fast.suits_replay`.
    The loss is that of `data`, or without it the cross-entropy. Each forward pass is `within` a
    context.
    """

    def __init__(
        self,
        network: nn.Module,
        recipe: Recipe,
        epochs: int,
        replicate: Callable[[nn.Module], nn.Module] = lambda model: model,
        replayed: bool = False,
        data: Data | None = None,
        within: Context = nullcontext,
    ) -> None:
        self.network, self.recipe, self.epochs = network, recipe, epochs
        self.loss = data.loss if data else classification_loss
        self.class_axis = data.class_axis if data else lambda _: 1
        self.is_plain = is_plain(network)
        self.within, self.momentum = within, _reset_momentum(network)
        example = data.train.images(slice(CHECKED_INPUTS)) if data else None
        with within():
            self.model = fast.Accelerated(network) if replayed else fast.trainable(network, example)
        self.replica = replicate(self.model)
        self.parameters = list(network.parameters())
        self.device = self.parameters[0].device
        self.mixed = uses_bfloat16(recipe.precision, self.device)
        self.backward: Callable[[Tensor, Tensor], Tensor] = self._backward
        if replayed:
            self.backward = step = fast.ReplayedStep(network, self._losses)
            self.parameters = [step.weights]
        self.optimizer = OPTIMIZERS[recipe.optimizer](
            self.parameters, lr=recipe.rate, weight_decay=recipe.weight_decay, foreach=True
        )
        is_static = has_static_graph(network) and (data is None or has_static_loss(data))
        graphed = recipe.cuda_graph and self.device.type == "cuda" and is_static
        self.gradients = GraphedStep(self._gradients) if graphed else self._gradients
        self.rows = data.examine(self.predict) if data else None
        """The most in one pass, if the size of the outputs limits that."""
        uses_batch = any(isinstance(each, _BatchNorm) for each in network.modules())
        if self.rows and self.rows < recipe.batch and not uses_batch:
            self.backward = self._backward_in_pieces

    def run_epoch(self, epoch: int, batches: Iterable[Batch], steps: int) -> float:
        """Train on the `steps` batches of an epoch, counted from 0, and return the mean loss."""
        self.model.train()
        # A number of that name is the network's own setting, and not a buffer for the schedule.
        if isinstance(drop_path_rate := getattr(self.network, "drop_path_rate", None), Tensor):
            drop_path_rate.fill_(self.recipe.drop_path * epoch / self.epochs)
        # Summed on the device: reading a loss at each step would stall the GPU.
        total = torch.zeros((), device=self.device)
        for step, (images, labels) in enumerate(batches):
            rate = learning_rate(self.recipe, epoch + step / steps, self.epochs)
            self.optimizer.param_groups[0]["lr"] = rate
            total += self.gradients(images, labels)
            self.optimizer.step()
        if not total.isfinite():
            raise FloatingPointError(f"training diverged in epoch {epoch + 1}")
        return float(total) / steps

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """Logits in evaluation mode."""
        if self.model.training:
            self.model.eval()
        with self._autocast(), self.within():
            logits: Tensor = self.model(images)
        if not torch.stack(logits.aminmax()).isfinite().all():
            raise FloatingPointError("training diverged: the network's outputs are not finite")
        return self._logits(logits)

    def outputs(self, split: Split) -> Iterator[Batch]:
        """The predictions for a whole split with their labels, a batch at a time."""
        size = min(EVALUATION_BATCH, self.rows or EVALUATION_BATCH)
        for start in range(0, len(split), size):
            part = slice(start, start + size)
            yield self.predict(split.images(part)).float(), split.labels[part]

    def _logits(self, outputs: Tensor) -> Tensor:
        axis = None if self.is_plain else self.class_axis(outputs)
        # Outputs for each position are too many to copy for nothing.
        if axis is None or (outputs.dim() > 2 and outputs.detach().min() < 0):
            return outputs
        return as_logits(outputs, axis)

    def _autocast(self) -> torch.autocast:
        # A CUDA graph can't hold autocast's cache of cast weights.
        return torch.autocast(self.device.type, torch.bfloat16, self.mixed, cache_enabled=False)

    def _gradients(self, images: Tensor, labels: Tensor) -> Tensor:
        loss = self.backward(images, labels)
        if self.recipe.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip, foreach=True)
        return loss

    def _backward(self, images: Tensor, labels: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        objective, loss = self._losses(images, labels)
        objective.backward()
        return loss.detach()

    def _backward_in_pieces(self, images: Tensor, labels: Tensor) -> Tensor:
        """Gives the whole batch's gradient, as each piece counts for its share of the labels."""
        assert self.rows
        self.optimizer.zero_grad()
        total, count = torch.zeros((), device=self.device), (labels != IGNORED).sum()
        for inputs, own in zip(images.split(self.rows), labels.split(self.rows), strict=True):
            objective, loss = self._losses(inputs, own)
            share = (own != IGNORED).sum() / count
            (objective * share).backward()
            total += loss.detach() * share
        return total

    def _losses(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """What training minimises, and the main head's part of it."""
        smoothing = self.recipe.label_smoothing
        with self._autocast():
            with self.within(), self.momentum():
                outputs = self.replica(images)
            heads = outputs if isinstance(outputs, tuple) else (outputs,)
            logits, *auxiliaries = map(self._logits, heads)
            objective = loss = self.loss(logits, labels, smoothing)
            for auxiliary in auxiliaries:
                extra = self.loss(auxiliary, labels, smoothing)
                objective = objective + self.recipe.auxiliary * extra
        return objective, loss


def train_and_measure(
    recipe: Recipe,
    build: Builder,
    data: Data,
    checkpoints: Sequence[int],
    scoring: Scoring = "accuracy",
    average: int = 1,
) -> Checkpoints:
    """Train to the last checkpoint, and at each offer the mean score of `average` epochs."""
    train, valid = data.train.first(recipe.images), data.valid.first(recipe.valid_images)
    network = build(auxiliary=recipe.auxiliary > 0, drop_path=recipe.drop_path > 0)
    _require_settable_momentum(network)
    batch = min(recipe.batch, len(train))
    replayed = has_static_loss(data) and fast.suits_replay(
        network, batch * math.prod(data.shape[1:])
    )
    within: Context = nullcontext if is_built_in(network) else eager
    with within():
        fast.try_channels_last(network, train.images(slice(CHECKED_INPUTS)))
    trainer = Trainer(network, recipe, checkpoints[-1], replayed=replayed, data=data, within=within)
    steps = len(train) // batch
    losses: list[float] = []
    scores: dict[int, float] = {}

    def score(epoch: int) -> float:
        """The first call for an epoch has to come right after it."""
        if scoring == "training-loss":
            return -losses[epoch - 1]
        if epoch not in scores:
            scores[epoch] = data.judge(trainer.outputs(valid), by_loss=scoring != "accuracy")
        return scores[epoch]

    def measure() -> Score:
        window = range(1, len(losses) + 1)[-average:]
        validations = 0 if scoring == "training-loss" else len(window)
        images = len(losses) * steps * batch + validations * len(valid)
        # The extra is a column of scores.csv: the sum of the epochs' mean training losses.
        return Score(fmean(map(score, window)), images, {"training_loss_sum": sum(losses)})

    for epoch in range(1, checkpoints[-1] + 1):
        shuffled = batches(train, recipe, data.mirror, data.augmentable)
        losses.append(trainer.run_epoch(epoch - 1, shuffled, steps))
        if any(epoch < later < epoch + average for later in checkpoints):
            score(epoch)
        if epoch in checkpoints:
            data.examine(trainer.predict)  # a branch that starts at zero shows its leak only now
            yield measure


def _require_settable_momentum(network: nn.Module) -> None:
    for module in network.modules():
        is_scripted_norm = isinstance(module, ScriptModule) and hasattr(module, "running_var")
        if is_scripted_norm and getattr(module, "momentum", MOMENTUM) != MOMENTUM:
            raise Unsupported(
                "can't keep the statistics of a TorchScript BatchNorm up to date; "
                "pass the module that it was made from"
            )


def warm_up(device: torch.device) -> None:
    """Load the fast path, and the modules that torch imports at an optimizer's first step."""
    fast.warm_up(device)
    optim.SGD([nn.Parameter(torch.zeros(1, device=device))]).step()

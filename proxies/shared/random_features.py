"""RWE's two steps: the features of a frozen network, and linear models on them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad

from harness.contracts import IGNORED, Split, Unsupported
from proxies import fast
from proxies.fast.inference import Forward
from proxies.shared.anatomy import Kind, Operation, Specimen
from proxies.shared.anatomy.modes import BatchStatistics, eager
from proxies.shared.anatomy.plain import LastMap

CHUNK = {"cpu": 1024, "cuda": 4096}
"""Images at a time. A GPU needs many to hide its kernel launches."""
GPU_CHUNK_VALUES = CHUNK["cuda"] * 3 * 32 * 32
"""Of a chunk's inputs, so that large images don't fill a GPU. The CPU splits its chunks again."""
MAP_VALUES = 2**28
"""Of a chunk's largest map, for a network that enlarges its input."""
TRACED_VALUES = {"cpu": 2**18, "cuda": 2**23}
"""Of the inputs in one traced pass, so that large images don't fill the memory."""
CALIBRATION_IMAGES = 256
LEAST_PROBABILITY = 1e-9


class _Pooled(LastMap):
    """A plain network's last feature map, averaged over each cell of a square grid."""

    def __init__(self, network: nn.Module, grid: int) -> None:
        super().__init__(network)
        self.grid = grid

    def forward(self, images: Tensor) -> Tensor:
        return _pool(super().forward(images), self.grid)


@torch.fx.wrap  # a trace can't branch on a shape
def _pool(features: Tensor, grid: int) -> Tensor:
    if features.dim() == 4:
        return nn.functional.adaptive_avg_pool2d(features, grid)
    if features.dim() == 3:
        return nn.functional.adaptive_avg_pool1d(features, grid)
    raise Unsupported("the network has no last feature map to pool; use pooling=1")


@torch.no_grad()
@eager()
def extract(
    network: nn.Module, train: Split, valid: Split, calibrate: bool, pooling: int = 1
) -> tuple[Tensor, Tensor]:
    """The head's inputs for both splits, or with `pooling` a finer grid of them."""
    specimen = Specimen(network.eval(), train.images(slice(2)))
    if calibrate:
        calibrate_norms(network, train, CALIBRATION_IMAGES)
    # A plain network isn't traced, and never enlarges its input.
    largest = 1 if specimen.is_plain else largest_map(specimen.description.operations)
    size = chunk_size(specimen.example.shape[1:], specimen.example.device, largest)
    forward = _extractor(specimen, pooling)

    def features(split: Split) -> Tensor:
        chunks = (slice(start, start + size) for start in range(0, len(split), size))
        return finite(torch.cat([forward(split.images(chunk)).flatten(1) for chunk in chunks]))

    return features(train), features(valid)


def calibrate_norms(network: nn.Module, train: Split, count: int) -> None:
    """Give each BatchNorm the statistics of the first inputs."""
    with BatchStatistics(momentum=1):
        network(train.images(slice(count)))


def finite(features: Tensor) -> Tensor:
    """The features, unless they overflowed."""
    if not features.isfinite().all():
        raise FloatingPointError("the random network's features overflowed")
    return features


def chunk_size(shape: torch.Size, device: torch.device, largest: int = 1) -> int:
    """How many inputs of this shape go through at once, if each makes a map of so many values."""
    most = min(CHUNK[device.type], MAP_VALUES // largest)
    return max(2, most if device.type == "cpu" else min(most, GPU_CHUNK_VALUES // shape.numel()))


def largest_map(operations: Sequence[Operation]) -> int:
    """The most values that any of them makes of one input."""
    return max((math.prod(x.shape) // x.inputs for x in operations if x.sources), default=1)


def standardise(seen: Tensor, unseen: Tensor) -> tuple[Tensor, Tensor]:
    """Scale both by the training features' statistics."""
    # Double precision, because a deep untouched network's features can be as small as 1e-25.
    std, mean = torch.std_mean(seen.double(), dim=0)
    # A feature that varies by rounding alone carries nothing, and must not be magnified.
    scale = torch.where(std > 1e-6 * mean.abs(), 1 / std, 0)
    return ((seen - mean) * scale).float(), ((unseen - mean) * scale).float()


def _extractor(specimen: Specimen, pooling: int) -> Forward:
    network, example = specimen.network, specimen.example
    if specimen.is_plain and pooling > 1:
        return fast.frozen(_Pooled(network, pooling), example, is_built_in=True)
    if specimen.is_plain:
        network.head = nn.Identity()
        return fast.frozen(network, example, specimen.is_built_in)
    if pooling > 1:
        return partial(_in_pieces, partial(_pooled_map, specimen, pooling))
    if _remove_head(specimen):
        return fast.frozen(network, example, specimen.is_built_in)
    return partial(_in_pieces, partial(_head_inputs, specimen))


def _in_pieces(forward: Forward, inputs: Tensor) -> Tensor:
    # Two inputs are the fewest in which a trace can follow the batch.
    size = max(TRACED_VALUES[inputs.device.type] // inputs[0].numel(), 2)
    pieces = (torch.cat([x, x]) if len(x) == 1 else x for x in inputs.split(size))
    return torch.cat([forward(piece) for piece in pieces])[: len(inputs)]


def _pooled_map(specimen: Specimen, grid: int, inputs: Tensor) -> Tensor:
    _, outputs = specimen.outputs_of([specimen.description.last_map()], inputs)
    ((operation, features),) = outputs.items()
    return _pool(operation.as_map(features), grid)


def _head_inputs(specimen: Specimen, inputs: Tensor) -> Tensor:
    """What the heads read. A head that acts at each position reads the mean, in effect."""
    heads = specimen.description.heads()
    if not heads or any(head.is_embedding or len(head.weights) > 1 for head in heads):
        raise Unsupported("the network has no linear layer or convolution to serve as its head")
    weights = {id(head.weights[0].tensor) for head in heads}
    read: dict[Operation, Tensor] = {}

    def record(operation: Operation, before: Tensor, _: Tensor) -> None:
        is_map = operation.kind is Kind.WEIGHTED and not operation.is_embedding
        if is_map and id(operation.weights[0].tensor) in weights:
            source = operation.start or operation
            channels = operation.channel_axis + before.dim() - len(operation.shape)
            read[operation] = source.as_rows(before, channels).mean(1)

    _, description = specimen.trace(inputs, record)
    return torch.cat([read[head] for head in description.heads()], dim=1)


def _remove_head(specimen: Specimen) -> bool:
    """Take the head out if it is a module whose removal leaves just its input, which is faster."""
    network, expected = specimen.network, _head_inputs(specimen, specimen.example)
    weight = specimen.description.heads()[-1].weights[0].tensor
    for name, module in list(network.named_modules())[1:]:
        if type(module) is nn.Linear and module.weight is weight:
            network.set_submodule(name, nn.Identity())
            with suppress(Exception):  # the code after the head may need the logits' shape
                found = network(specimen.example.clone())
                if found.shape == expected.shape and torch.allclose(found, expected, atol=0):
                    return True
            network.set_submodule(name, module)
    return False


class Ensemble(Protocol):
    """How the voting classifiers are trained."""

    @property
    def classifiers(self) -> int: ...
    @property
    def epochs(self) -> int: ...
    @property
    def batch(self) -> int: ...
    @property
    def rate(self) -> float: ...
    @property
    def momentum(self) -> float: ...


def training_rows(images: int, classifiers: int) -> Tensor:
    """For each classifier, every fold but its own. A lone classifier gets every image."""
    if classifiers == 1:
        return torch.arange(images)[None]
    folds = torch.arange(images - images % classifiers).view(classifiers, -1)
    return torch.stack([folds.roll(-1 - own, 0)[:-1].flatten() for own in range(classifiers)])


def fit(features: Tensor, labels: Tensor, classes: int, settings: Ensemble) -> Tensor:
    """Train all classifiers as one batched problem. The last row of each is its bias."""
    device, width = features.device, features.shape[1]
    features, targets = pad(features, (0, 1), value=1.0), one_hot(labels, classes).float()
    rows = training_rows(len(features), settings.classifiers).to(device)
    weights = torch.empty(len(rows), width + 1, classes, device=device)
    weights.uniform_(-(width**-0.5), width**-0.5)  # nn.Linear's default
    # With a few classes as the last axis, the products and the softmax take four times as long.
    weights = weights.mT.contiguous()
    velocity = torch.zeros_like(weights)
    for epoch in range(settings.epochs):
        rate = settings.rate * (1 + math.cos(math.pi * epoch / settings.epochs)) / 2
        shuffled = rows[:, torch.randperm(rows.shape[1], device=device)]
        for batch in shuffled.split(settings.batch, dim=1):
            inputs = torch.embedding(features, batch)
            # The cross-entropy gradient, written out: autograd's overhead exceeds the arithmetic.
            errors = torch.bmm(weights, inputs.mT).softmax(1) - torch.embedding(targets, batch).mT
            velocity.baddbmm_(errors, inputs, beta=settings.momentum, alpha=1 / batch.shape[1])
            weights.sub_(velocity, alpha=rate)
    if not weights.isfinite().all():
        raise FloatingPointError("the linear classifiers diverged")
    return weights.mT.contiguous()


def vote(seen: Tensor, labels: Tensor, unseen: Tensor, classes: int, settings: Ensemble) -> Tensor:
    """Each class's votes for each unseen image."""
    logits = pad(unseen, (0, 1), value=1.0) @ fit(seen, labels, classes, settings)
    votes = one_hot(logits.argmax(2), classes).sum(0)
    # Half the mean probability is less than one vote, so it only breaks ties.
    return votes + logits.softmax(2).mean(0) / 2


def probabilities(
    seen: Tensor, labels: Tensor, unseen: Tensor, classes: int, settings: Ensemble
) -> Tensor:
    """The classifiers' mean, for each unseen image."""
    logits = pad(unseen, (0, 1), value=1.0) @ fit(seen, labels, classes, settings)
    return logits.softmax(2).mean(0)


def ridge(seen: Tensor, labels: Tensor, unseen: Tensor, classes: int, penalty: float) -> Tensor:
    """The outputs of ridge regression, with an unpenalised intercept."""
    mean, targets = seen.double().mean(0), _targets(labels, classes)
    weights = _ridge_solver(seen - mean, penalty) @ targets
    return (unseen - mean) @ weights + targets.mean(0)


def explained_variance(
    features: Tensor, labels: Tensor, classes: int, penalty: float, left_out: bool
) -> float:
    """The share of the targets' variance that ridge explains, with each image seen or left out."""
    centred, targets = features - features.double().mean(0), _targets(labels, classes)
    targets = targets - targets.mean(0)
    solver = _ridge_solver(centred, penalty)
    errors = targets - centred @ (solver @ targets)
    if left_out:
        # An image's error when left out is its residual over one minus its leverage (Allen, 1974).
        errors /= 1 - (centred * solver.T).sum(1, keepdim=True) - 1 / len(labels)
    return float(1 - errors.square().sum() / targets.square().sum())


def known_or_mean(labels: Tensor) -> Tensor:
    """Several labels for each row, with the share of ones in place of any that is ignored."""
    known = labels != IGNORED
    return torch.where(known, labels, (labels * known).sum(0) / known.sum(0).clamp(min=1))


def _targets(labels: Tensor, classes: int) -> Tensor:
    """Classes become one-hot rows, and quantities stay as they are."""
    return (labels if labels.is_floating_point() else one_hot(labels, classes)).double()


def _ridge_solver(centred: Tensor, penalty: float) -> Tensor:
    """The matrix that turns targets into ridge weights."""
    gram = centred.T @ centred
    gram.diagonal().add_(penalty * len(centred))
    solver: Tensor = torch.linalg.solve(gram, centred.T)
    return solver

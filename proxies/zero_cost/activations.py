"""Scores made from the layers' outputs in a forward pass: NWOT, SWAP, MeCo and NEAR."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from harness.contracts import Unsupported
from proxies.shared.anatomy import Kind, Operation, Specimen
from proxies.shared.anatomy.calls import CURVES
from proxies.shared.anatomy.modes import hooked
from proxies.shared.anatomy.weights import WHOLE
from proxies.zero_cost.probing import correlations, eigenvalues, stacks, total

NEAR_LAYERS = (Kind.WEIGHTED, Kind.NORM, Kind.ACTIVATION)
MECO_LAYERS = (*NEAR_LAYERS, Kind.POOL)


@torch.no_grad()
def _summarise_units(
    specimen: Specimen, images: Tensor, summarise: Callable[[Tensor], Tensor]
) -> dict[Operation, Tensor]:
    """A summary of which units are on (images x units), for each activation that runs."""
    summaries: dict[Operation, Tensor] = {}

    def record(operation: Operation, before: Tensor, _: Tensor) -> None:
        if operation.kind is Kind.ACTIVATION and operation.is_signal:
            summaries[operation] = summarise(operation.as_units(before > 0))

    logits, description = specimen.trace(images, record, [Kind.ACTIVATION])
    if not logits.isfinite().all():
        # NaN would pass for a unit that is off.
        raise FloatingPointError("the network's output is not finite")
    activations = description.layers(Kind.ACTIVATION)
    if all(each.name in CURVES for each in activations):
        raise Unsupported("the network runs no ReLU, nor a smooth one such as GELU")
    return {each: summaries[each] for each in activations}


def nwot(specimen: Specimen, images: Tensor) -> float:
    """log det(I + K), where K counts the units on which two images agree."""

    def agreements(on: Tensor) -> Tensor:
        signs = on.float().mul_(2).sub_(1)
        return signs @ signs.T

    # Agreements less disagreements. The diagonal has the number of units.
    margins = (
        torch.stack([*_summarise_units(specimen, images, agreements).values()]).double().sum(0)
    )
    kernel = (margins + margins[0, 0]) / 2
    return float(eigenvalues(kernel).log1p().sum())


def swap(specimen: Specimen, images: Tensor) -> float:
    """The number of distinct patterns that units show across at most 64 images."""
    bits = 1 << torch.arange(len(images), device=images.device)[:, None]
    patterns = _summarise_units(specimen, images, lambda on: (on * bits).sum(0))
    # The authors leave out vectors, such as a classifier's, but some networks have nothing else.
    maps = [own for each, own in patterns.items() if len(each.shape) > 2 or each.positions > 1]
    return float(len(torch.cat(maps or [*patterns.values()]).unique()))


@torch.no_grad()
def meco(specimen: Specimen, image: Tensor, leaves_only: bool) -> float:
    """The sum over layers of the least eigenvalue of the correlations between channels."""
    # A second copy leaves the batch statistics as they are, and lets BatchNorm accept 1x1 maps.
    pair = torch.cat([image, image])
    if leaves_only and not specimen.is_plain:
        maps = _layer_maps(specimen, pair)
    else:
        maps = _module_maps(specimen, pair, leaves_only)
    if not maps:
        raise Unsupported("no layer returns a feature map with more positions than channels")
    return total(eigenvalues(correlations(alike, constant=0))[:, 0] for alike in stacks(maps))


def _first_maps(
    operation: Operation, output: Tensor, runs: Sequence[slice] = WHOLE
) -> list[Tensor]:
    """The first input's channels x positions, unless so few positions would make it singular."""
    if not operation.is_signal or operation.positions == 1:
        return []
    channels = range(operation.shape[operation.channel_axis])
    runs = [run for run in runs if len(channels[run]) < operation.positions]
    return [operation.as_map(output)[0, run].flatten(1).clone() for run in runs]


def _layer_maps(specimen: Specimen, inputs: Tensor) -> list[Tensor]:
    maps = {}

    def record(operation: Operation, _: Tensor, after: Tensor) -> None:
        if operation.kind in MECO_LAYERS:
            maps[operation] = _first_maps(operation, after, specimen.runs(operation))

    _, description = specimen.trace(inputs, record)
    return [each for layer in description.layers(*MECO_LAYERS) for each in maps[layer]]


def _module_maps(specimen: Specimen, inputs: Tensor, leaves_only: bool) -> list[Tensor]:
    tracer, maps = specimen.tracer(None, kinds=()), []

    def record(_: nn.Module, __: object, output: object) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        if isinstance(first, Tensor) and (operation := tracer.operation_of(first)):
            maps.extend(_first_maps(operation, first))

    modules = specimen.network.modules()
    with hooked((each for each in modules if not (leaves_only and each._modules)), record):
        specimen.run(tracer, inputs)
    return maps


@torch.no_grad()
def near(specimen: Specimen, batches: Iterable[Tensor]) -> tuple[float, int]:
    """The sum over layers of the effective rank of a square sample, and the inputs it took."""
    samples: list[Tensor] = []
    count = 0
    for batch in batches:
        count += len(batch)
        rows = _sample_rows(specimen, batch)
        if samples and [each.shape[1] for each in rows] != [each.shape[1] for each in samples]:
            raise Unsupported("the layers that the network runs depend on its input")
        if samples:
            rows = [torch.cat(pair)[: pair[0].shape[1]] for pair in zip(samples, rows, strict=True)]
        samples = rows
        if all(len(sample) == sample.shape[1] for sample in samples):
            break
    return total(map(effective_rank, stacks(samples))), count


def _sample_rows(specimen: Specimen, inputs: Tensor) -> list[Tensor]:
    """For each layer, as many consecutive positions as it has channels, if the batch has them."""
    samples: dict[Operation, list[Tensor]] = {}
    place, last_read = 0.0, None

    def record(operation: Operation, _: Tensor, after: Tensor) -> None:
        nonlocal place, last_read
        if operation.kind in NEAR_LAYERS and operation.is_signal:
            # One draw for each layer with weights, however many calls the layers take.
            # Linear maps of one tensor share theirs, as they do when they are packed.
            if operation.kind is Kind.WEIGHTED and not operation.parts:
                read = _linear_input(operation)
                if read is None or read is not last_read:
                    place = float(torch.rand(()))
                last_read = read
            maps = operation.as_map(after)
            samples[operation] = [_square(maps[:, run], place) for run in specimen.runs(operation)]

    _, description = specimen.trace(inputs, record, NEAR_LAYERS)
    return [each for layer in description.layers(*NEAR_LAYERS) for each in samples[layer]]


def _linear_input(layer: Operation) -> Operation | None:
    """What a layer without a window reads, before any change to the order of its axes."""
    weight, source = layer.weights[0], layer.start
    while source and source.name in ("transpose", "permute"):
        source = source.start
    return source if weight.matrix.shape[1:2] == (weight.fan_in,) else None


def _square(maps: Tensor, place: float) -> Tensor:
    """Consecutive positions x channels. Only the inputs that hold them are copied."""
    channels, positions = maps.shape[1], maps.shape[2:].numel()
    start = int(place * max(len(maps) * positions - channels + 1, 0))
    first, offset = divmod(start, positions)
    needed = maps[first : first + math.ceil((offset + channels) / positions)]
    return needed.movedim(1, -1).reshape(-1, channels)[offset : offset + channels].clone()


def effective_rank(matrix: Tensor) -> Tensor:
    """exp of the entropy of the singular values' shares (Roy and Vetterli, 2007); 0 for zeros."""
    matrix = matrix.double()
    values = eigenvalues(matrix @ matrix.mT).sqrt()
    sums = values.sum(-1)
    return torch.where(sums == 0, 0, torch.special.entr(values / sums[..., None]).sum(-1).exp())

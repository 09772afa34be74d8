"""Tools that the zero-cost proxies share, to set up any network and look inside it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from harness.contracts import cpu_kernels
from proxies import fast
from proxies.shared.anatomy import Look, Operation, Specimen
from proxies.shared.initialisation import redraw, revived

STACK_VALUES = 100_000


def prepare(
    network: nn.Module, example: Tensor, init: str = "network", revives: bool = True
) -> Specimen:
    """Use batch statistics, and turn off dropout, auxiliary heads and in-place activations."""
    for module in network.modules():
        # The CPU kernels and the plain networks' passes go by BatchNorm's own mode.
        vars(module)["training"] = type(module) is nn.BatchNorm2d
        if "inplace" in vars(module):
            vars(module)["inplace"] = False
        for parameter in module._parameters.values():
            if parameter is not None and parameter.is_floating_point():
                parameter.requires_grad = True
    specimen = (revived if revives else Specimen)(network, example)
    specimen.batch_statistics, specimen.faster = True, fast.accelerated_if_narrow
    if specimen.is_plain:
        fast.quicken_pooling(network)
        specimen.weights()  # Listed now, so that each score that shares it is charged for that.
    if init != "network":
        redraw(specimen.layers, init, runs=specimen.runs)
    return specimen


@contextmanager
def skipping_dead_branches(specimen: Specimen) -> Iterator[None]:
    """Ask the blocks of a built-in network to run only what leads from their input to their output.

    A bias would give a signal to a branch whose input is zero, so there must be none.
    """
    network: Any = specimen.network
    with ExitStack() as skipping:
        for block in network.blocks() if specimen.is_plain and cpu_kernels.get() else ():
            biases = (each for name, each in block.named_parameters() if name.endswith("bias"))
            if hasattr(block, "skipping_dead_branches") and not any(each.any() for each in biases):
                skipping.enter_context(block.skipping_dead_branches())
        yield


@contextmanager
def frozen_if_plain(specimen: Specimen) -> Iterator[None]:
    """Spare the kernels the weights' gradients. A trace finds its weights by their having one."""
    parameters = specimen.weights() if specimen.is_plain else []
    for parameter in parameters:
        parameter.requires_grad = False
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad = True


def gaussian(count: int, shape: Sequence[int], device: torch.device) -> Tensor:
    """Gaussian inputs, drawn on the CPU so that every device gets the same ones."""
    layout = torch.channels_last if len(shape) == 3 else torch.contiguous_format
    return torch.randn(count, *shape).to(device, memory_format=layout)


def noise(specimen: Specimen, count: int) -> list[Tensor]:
    """Gaussian inputs or, for token ids, a Gaussian output for each embedding."""
    example = specimen.example
    if example.is_floating_point():
        return [gaussian(count, example.shape[1:], example.device)]
    maps = (each.as_map(torch.empty(each.shape, device="meta")) for each in specimen.entries())
    return [gaussian(count, each.shape[1:], example.device) for each in maps]


def feeding(specimen: Specimen, values: Sequence[Tensor]) -> tuple[Tensor, Look]:
    """The inputs for a pass that starts from what `noise` gave, and what to trace it with."""
    if specimen.example.is_floating_point():
        return values[0], lambda *_: None
    remaining = iter(values)

    def replace(operation: Operation, _: Tensor, after: Tensor) -> Tensor | None:
        if not specimen.is_entry(operation):
            return None
        replacement = after.new_empty(after.shape)
        operation.as_map(replacement).copy_(next(remaining))
        return replacement

    # Both rows, since a network may take a shorter way through a batch without padding.
    return specimen.example[torch.arange(len(values[0])) % 2], replace


def gradients(
    output: Tensor, inputs: list[Tensor], create_graph: bool = False
) -> tuple[Tensor, ...]:
    """The gradient of a scalar for each input, which is zero where no path joins them."""
    return torch.autograd.grad(output, inputs, create_graph=create_graph, materialize_grads=True)


@torch.no_grad()
def total(terms: Iterable[Tensor]) -> float:
    """The sum of all elements of all terms, in double precision."""
    sums = [term.sum(dtype=torch.float64) if term.dim() else term for term in terms]
    return float(torch.stack(sums).double().sum()) if sums else 0.0


def eigenvalues(matrix: Tensor) -> Tensor:
    """The ascending eigenvalues of positive semi-definite matrices, or NaN if one isn't finite."""
    matrix = matrix.cpu().double()  # Small problems are quicker there.
    if not matrix.isfinite().all():
        return torch.full_like(matrix[..., 0], torch.nan)
    values: Tensor = torch.linalg.eigvalsh(matrix)
    return values.clamp(min=0)


def correlations(rows: Tensor, constant: float) -> Tensor:
    """Pearson correlations between rows, with `constant` wherever one of the two doesn't vary."""
    flat = (rows == rows[..., :1]).all(dim=-1, keepdim=True) & rows[..., :1].isfinite()
    rows = rows.double()
    centred = rows - rows.mean(-1, keepdim=True)
    products = centred @ centred.mT
    lengths = products.diagonal(dim1=-2, dim2=-1).sqrt()[..., None]
    return torch.where(flat | flat.mT, constant, (products / lengths / lengths.mT).clamp(-1, 1))


def stacks(matrices: Iterable[Tensor]) -> Iterator[Tensor]:
    """The matrices, with those of one shape stacked, since small ones cost mostly their calls."""
    waiting: dict[torch.Size, list[Tensor]] = {}
    for matrix in matrices:
        alike = waiting.setdefault(matrix.shape, [])
        alike.append(matrix)
        if len(alike) * matrix.numel() >= STACK_VALUES:  # so that large ones are never all held
            yield torch.stack(waiting.pop(matrix.shape))
    yield from map(torch.stack, waiting.values())

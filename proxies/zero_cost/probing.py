"""Tools that the zero-cost proxies share, to set up any network and look inside it."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from harness.contracts import Unsupported

Weighted = nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear
BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d


def prepare(network: nn.Module, init: str) -> nn.Module:
    """Use batch statistics, and turn off dropout, auxiliary heads and in-place activations."""
    network.eval().requires_grad_()
    for module in network.modules():
        if isinstance(module, BatchNorm):
            module.train()
        if hasattr(module, "inplace"):
            module.inplace = False  # type: ignore[assignment]
        if init != "network":
            _initialise(module, init)
    return network


@torch.no_grad()
def _initialise(module: nn.Module, init: str) -> None:
    if isinstance(module, Weighted):
        deviation = (2 / module.weight[0].numel()) ** 0.5 if init == "kaiming" else 1
        module.weight.copy_(deviation * torch.randn(module.weight.shape))
        if module.bias is not None:
            module.bias.zero_()
    elif isinstance(module, BatchNorm | nn.GroupNorm):
        module.reset_parameters()


def noise(count: int, shape: tuple[int, int, int], device: torch.device) -> Tensor:
    """Gaussian images, drawn on the CPU so that every device gets the same ones."""
    return torch.randn(count, *shape).to(device, memory_format=torch.channels_last)


def weighted_layers(network: nn.Module) -> list[Weighted]:
    """The convolutions and linear layers."""
    layers = [module for module in network.modules() if isinstance(module, Weighted)]
    if not layers:
        raise Unsupported("the network has no convolution or linear layer")
    return layers


def weights(network: nn.Module) -> list[Tensor]:
    """The weights that count: no biases and no normalisation layers."""
    return [layer.weight for layer in weighted_layers(network)]


def gradients(
    output: Tensor, inputs: list[Tensor], create_graph: bool = False
) -> tuple[Tensor, ...]:
    """The gradient of a scalar for each input, which is zero where no path joins them."""
    return torch.autograd.grad(output, inputs, create_graph=create_graph, materialize_grads=True)


def total(terms: Iterable[Tensor]) -> float:
    """The sum of all elements of all terms, in double precision."""
    sums = [term.detach().sum(dtype=torch.float64) for term in terms]
    return float(torch.stack(sums).sum()) if sums else 0.0


def eigenvalues(matrix: Tensor) -> Tensor:
    """The ascending eigenvalues of a positive semi-definite matrix, or NaN if it isn't finite."""
    matrix = matrix.cpu().double()  # Small problems are quicker there.
    if not matrix.isfinite().all():
        return torch.full_like(matrix[0], torch.nan)
    values: Tensor = torch.linalg.eigvalsh(matrix)
    return values.clamp(min=0)


def correlations(rows: Tensor, constant: float) -> Tensor:
    """Pearson correlations between rows, with `constant` wherever one of the two doesn't vary."""
    flat = (rows == rows[:, :1]).all(dim=1) & rows[:, 0].isfinite()
    return torch.where(flat[:, None] | flat, constant, torch.corrcoef(rows.double()))

"""Drawing a network's weights afresh, and reviving those that start at zero."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from harness.contracts import Unsupported
from proxies.shared.anatomy import Description, Kind, Operation, Specimen
from proxies.shared.anatomy.products import is_matrix
from proxies.shared.anatomy.weights import WHOLE, Runs, distinct, layer_rows, weights_of

FAINT_GAIN = 0.01
"""The largest start of a LayerScale that counts as zero."""
FAINT_WEIGHT = 0.001
"""The same for a layer's weights, as a share of their default deviation."""


@torch.no_grad()
def redraw(
    layers: Sequence[Operation], init: str, gain: float = 1, runs: Runs = lambda _: WHOLE
) -> None:
    """Keep the "network"'s own weights, or draw "gaussian" or "kaiming" (fan-in) ones.

    `gain` then multiplies them, which shifts the balance between convolutions and skips.
    """
    if init != "network":
        for weight, run in layer_rows(layers, runs):
            _fill(weight.matrix[run], (2 / weight.fan_in) ** 0.5 if init == "kaiming" else 1)
        for layer in layers:
            for bias in layer.biases:
                distinct(bias).zero_()
            if layer.scale is not None:
                distinct(layer.scale).fill_(1)
    if gain != 1:
        for tensor in weights_of(layers):
            tensor.mul_(gain)


def revived(network: nn.Module, example: Tensor) -> Specimen:
    """The network, with the usual values in each gain or layer that starts at about zero.

    Such a head or residual branch hides all the weights behind it until it has been trained.
    """
    specimen = Specimen(network, example)
    if specimen.is_built_in:
        return specimen
    hiding = list(_hiding_parameters(specimen.description))
    rows = layer_rows(specimen.layers, specimen.runs)
    # Later draws are those that the network's twin with such values would get.
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for weight, run in rows:
            is_computed = any(weight.tensor is each for each in specimen.stand_ins)
            if not is_computed and _is_faint_weight(weight.matrix[run], weight.fan_in):
                _fill(weight.matrix[run], _default_deviation(weight.fan_in))
        for parameter in hiding:
            if is_matrix(parameter):
                _fill(parameter, _default_deviation(parameter[0].numel()))
            else:
                parameter.fill_(1)
    return Specimen(network, example) if hiding else specimen


def _hiding_parameters(description: Description) -> Iterator[Tensor]:
    """Those near zero that make a gain, or a weight that is computed, near zero too."""
    factors = [each for each in description.computed if _is_faint_weight(each, each[0].numel())]
    layers = _layers_in_use(description)
    for operation in description.operations:
        if operation.gain is None or not _is_faint_gain(operation.gain):
            continue
        if _layers_in_use(description, without=operation) < layers:
            factors.append(operation.gain)
    for factor in factors:
        yield from filter(_is_faint_gain, description.parameters_of(factor))


def _layers_in_use(description: Description, without: Operation | None = None) -> int:
    reaching = description.leading_to_output(lambda each: each is not without)
    return sum(each.kind is Kind.WEIGHTED for each in reaching)


def _is_faint_gain(gain: Tensor) -> bool:
    return bool((gain.abs() <= FAINT_GAIN).all())


def _is_faint_weight(matrix: Tensor, fan_in: int) -> bool:
    return bool((matrix.abs() <= FAINT_WEIGHT * _default_deviation(fan_in)).all())


def _default_deviation(fan_in: int) -> float:
    """Of the weights that torch's layers start with."""
    return float((3 * fan_in) ** -0.5)


def initialised(network: nn.Module, example: Tensor, init: str, gain: float) -> nn.Module:
    """The network itself, revived and redrawn, for passes that have no stand-ins."""
    specimen = revived(network, example)
    if init != "network" or gain != 1:
        if specimen.stand_ins:
            raise Unsupported("can't redraw or scale weights that the network computes")
        redraw(specimen.layers, init, gain, specimen.runs)
    return network


def _fill(matrix: Tensor, deviation: float) -> None:
    matrix = distinct(matrix)
    matrix.copy_(deviation * torch.randn(matrix.shape))

"""The four measurements that AZ-NAS ranks."""

from collections.abc import Sequence
from inspect import ismethod
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness.contracts import Unsupported
from proxies.shared.anatomy import Operation, Specimen, count_macs
from proxies.shared.anatomy.modes import hooked
from proxies.zero_cost.probing import eigenvalues, feeding

LEAST_GAIN = 1e-6
"""The authors' guard against dividing by a Jacobian's norm of zero."""


class _Map(NamedTuple):
    """A feature map as the network holds it, and the operation that knows its axes."""

    operation: Operation
    tensor: Tensor

    def arranged(self) -> Tensor:
        return self.operation.as_map(self.tensor)


def measurements(specimen: Specimen, noise: Sequence[Tensor]) -> dict[str, float]:
    """Expressivity, progressivity, trainability and complexity; higher is better for each."""
    noise = [each.detach().requires_grad_() for each in noise]
    declares_blocks = ismethod(getattr(specimen.network, "blocks", None))
    macs = count_macs(specimen.network, specimen.example[:1])
    entries, maps = (_declared_maps if declares_blocks else _found_maps)(specimen, noise)
    if len(maps) < 2:
        raise Unsupported("the network has no block that returns a feature map")
    entropies = [_entropy(each.arranged().detach()) for each in maps]
    gains = np.array([_gain(maps[i], [*entries, *maps[:i]]) for i in range(1, len(maps))])
    return {
        "expressivity": sum(entropies),
        "progressivity": float(np.min([after - before for before, after in pairwise(entropies)])),
        "trainability": float(np.mean(2 - gains - 1 / (gains + LEAST_GAIN))),
        "complexity": float(macs),
    }


_Pass = tuple[list[_Map], list[_Map]]
"""The network's inputs, then the first block's input and each block's output."""


def _found_maps(specimen: Specimen, noise: Sequence[Tensor]) -> _Pass:
    description = specimen.description
    ends = [end for end in description.block_ends() if len(end.shape) > 2 or end.positions > 1]
    # As in the authors' networks, the stem is no block, unless it is all that there is.
    wanted = ends if len(ends) > 1 else [specimen.entries()[0], *ends]
    inputs, feed = feeding(specimen, noise)
    _, outputs = specimen.outputs_of(wanted, inputs, feed)
    return [], [_Map(*pair) for pair in outputs.items()]


def _declared_maps(specimen: Specimen, noise: Sequence[Tensor]) -> _Pass:
    entries: list[_Map] = []
    maps: list[_Map] = []
    inputs, feed = feeding(specimen, noise)

    def enter(operation: Operation, before: Tensor, after: Tensor) -> Tensor | None:
        if not specimen.is_entry(operation):
            return None
        fed = feed(operation, before, after)
        entries.append(_Map(operation, after if fed is None else fed))
        return fed

    def maps_among(values: Sequence[object]) -> list[_Map]:
        tensors = (x for x in values if isinstance(x, Tensor) and x.dim() > 2)
        return [_Map(made, x) for x in tensors if (made := tracer.operation_of(x))]

    def record(_: nn.Module, given: tuple[object, ...], output: Any) -> Any:
        if not (returned := maps_among([output])):
            return None
        if not maps:
            maps.append((maps_among(given) or entries)[-1])
        maps.extend(returned)
        return output.clone()  # The network may go on to change it in place.

    network: Any = specimen.network
    tracer = specimen.tracer(enter, kinds=())
    with hooked(dict.fromkeys(network.blocks()), record):
        specimen.run(tracer, inputs)
    return entries, maps


def _by_position(features: Tensor) -> Tensor:
    return features.movedim(1, -1).flatten(0, -2)


def _smaller_gram(matrix: Tensor) -> Tensor:
    """Both Gram matrices have the same non-zero eigenvalues, and late maps have few positions."""
    return matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix


def _entropy(features: Tensor) -> float:
    """Of the shares of variance along the channels' principal axes; 0 without any variance."""
    vectors = _by_position(features)
    centred = vectors - vectors.mean(0)
    peak = centred.abs().max()
    if peak == 0:
        return 0.0
    centred /= peak  # Its square could overflow.
    variances = eigenvalues(_smaller_gram(centred))
    return float(torch.special.entr(variances / variances.sum()).sum())


def _response(output: Tensor, probe: Tensor, earlier: Sequence[_Map]) -> Tensor | None:
    along_probe = (output * probe).sum()
    for operation, source in reversed(earlier):
        if output.requires_grad and source.requires_grad:
            found: Tensor | None
            # Given the probe as `grad_outputs`, torch would import SymPy, on the clock.
            (found,) = torch.autograd.grad(along_probe, source, None, True, allow_unused=True)
            if found is not None:
                return operation.as_map(found)
    return None


def _patches(source: Tensor, output: Tensor) -> Tensor:
    """The source on the output's grid, with the positions that a stride merges as channels."""
    if source.dim() == output.dim() == 4:
        (rows, columns), (rows_in, columns_in) = output.shape[2:], source.shape[2:]
        stride = max(round(rows_in / rows), round(columns_in / columns), 1)
        padding = (0, columns * stride - columns_in, 0, rows * stride - rows_in)
        return nn.functional.pixel_unshuffle(nn.functional.pad(source, padding), stride)
    source, steps = source.reshape(*source.shape[:2], -1), output[0, 0].numel()
    stride = max(round(source.shape[2] / steps), 1)
    source = nn.functional.pad(source, (0, steps * stride - source.shape[2]))
    return torch.unflatten(source, 2, (steps, stride)).transpose(2, 3).flatten(1, 2)


def _gain(block: _Map, earlier: Sequence[_Map]) -> float:
    """Spectral norm of the estimated Jacobian from the latest earlier map that feeds the block."""
    output = block.arranged()
    probe = (2 * torch.randint(2, output.shape, dtype=torch.int8) - 1).to(output)
    response = _response(output, probe, earlier)
    # The authors rank a block that only copies its input with those that pass nothing on.
    if response is None or torch.equal(response, probe):
        return 0.0
    patches, signs = _by_position(_patches(response, probe)), _by_position(probe)
    positions = len(signs)
    if positions < signs.shape[1]:  # an orthogonal factor changes no singular value
        signs = torch.linalg.qr(signs.T, mode="r").R.T
    jacobian = (patches.T @ signs).double() / positions
    return float(eigenvalues(jacobian.T @ jacobian)[-1].sqrt())

"""The networks of NAS-Bench-Macro and Accel-NASBench, which are chains of MobileNetV2 blocks."""

from collections.abc import Sequence

from torch import Tensor, nn

from harness.contracts import Blueprint
from spaces.networks.base import SequentialNetwork
from spaces.networks.operations import channel_gate, conv_bn, conv_bn_relu, stem

# Both benchmarks' widths are for a stem of 32 channels.
STEM_WIDTH, FEATURES = 32, 1280
NBMACRO_EXPANSION_AND_KERNEL = {1: (3, 3), 2: (6, 5)}
MNASNET_WIDTHS = (16, 24, 40, 80, 112, 192, 320)
MNASNET_STRIDES = (1, 2, 2, 2, 1, 2, 1)


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate that sees the mean of every channel."""

    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        self.gate = channel_gate(width, squeezed, nn.Hardsigmoid(), bias=True)

    def forward(self, x: Tensor) -> Tensor:
        scaled: Tensor = x * self.gate(x)
        return scaled


class InvertedResidual(nn.Module):
    """Expand, filter depthwise, gate, project. Only a block that opens a stage has no shortcut."""

    def __init__(
        self,
        inputs: int,
        expansion: int,
        kernel: int,
        gated: bool = False,
        opens: tuple[int, int] | None = None,
    ) -> None:
        """`opens` has the new stage's width and stride."""
        super().__init__()
        hidden, (outputs, stride) = inputs * expansion, opens or (inputs, 1)
        self.has_shortcut = opens is None
        self.body = nn.Sequential(
            *(conv_bn_relu(inputs, hidden, 1) if expansion > 1 else []),
            *conv_bn_relu(hidden, hidden, kernel, stride, groups=hidden),
            *([SqueezeExcite(hidden, max(inputs // 4, 1))] if gated else []),
            *conv_bn(hidden, outputs, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        body: Tensor = self.body(x)
        return body + x if self.has_shortcut else body


def nbmacro_network(stages: Sequence[Sequence[int]], blueprint: Blueprint) -> SequentialNetwork:
    """The network of a code, given as the digits of each stage."""
    first, width = stem(blueprint).append(nn.ReLU()), blueprint.channels
    blocks: list[nn.Module] = []
    for reducer, *rest in stages:
        blocks.append(
            InvertedResidual(width, *NBMACRO_EXPANSION_AND_KERNEL[reducer], opens=(2 * width, 2))
            if reducer
            else conv_bn(width, 2 * width, 1, 2)
        )
        width *= 2
        blocks += [InvertedResidual(width, *NBMACRO_EXPANSION_AND_KERNEL[g]) for g in rest if g]
    return _with_tail(first, blocks, width, blueprint)


def mnasnet_network(
    stages: Sequence[tuple[int, int, int, int]], blueprint: Blueprint
) -> SequentialNetwork:
    """EfficientNet's layout with ReLU, from each stage's expansion, kernel, depth and gate.

    Its gates use a hard sigmoid, and it has neither dropout nor stochastic depth.
    """
    width = blueprint.channels
    first = conv_bn_relu(blueprint.shape[0], width, 3, 2)
    blocks: list[nn.Module] = []
    for stage, published, stride in zip(stages, MNASNET_WIDTHS, MNASNET_STRIDES, strict=True):
        expansion, kernel, depth, gated = stage
        kind, outputs = (expansion, kernel, bool(gated)), _scaled(published, blueprint)
        blocks.append(InvertedResidual(width, *kind, opens=(outputs, stride)))
        blocks += [InvertedResidual(outputs, *kind) for _ in range(depth - 1)]
        width = outputs
    return _with_tail(first, blocks, width, blueprint)


def _with_tail(
    first: nn.Module, blocks: Sequence[nn.Module], width: int, blueprint: Blueprint
) -> SequentialNetwork:
    features = _scaled(FEATURES, blueprint)
    tail = conv_bn_relu(width, features, 1)
    return SequentialNetwork(first, blocks, tail, features, blueprint.classes)


def _scaled(published: int, blueprint: Blueprint) -> int:
    return max(round(published * blueprint.channels / STEM_WIDTH), 1)

"""Operations that the spaces share."""

import operator
from collections.abc import Callable, Iterable
from functools import reduce

import torch
from torch import Tensor, nn

from harness.contracts import Blueprint
from spaces.networks.copies import copied


@copied
def conv_bn(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """A size-keeping convolution without bias, then BatchNorm."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


@copied
def conv_bn_relu(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Convolution, BatchNorm, ReLU."""
    return conv_bn(inputs, outputs, kernel, stride, groups).append(nn.ReLU())


@copied
def relu_conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """ReLU, convolution, BatchNorm."""
    return nn.Sequential(nn.ReLU(), *conv_bn(inputs, outputs, kernel, stride))


def imagenet_stem(inputs: int, channels: int) -> tuple[nn.Sequential, nn.Sequential]:
    """DARTS's ImageNet stem, as two parts that shrink the image four times and twice more."""
    half = max(channels // 2, 1)
    first = nn.Sequential(*conv_bn(inputs, half, 3, 2), *relu_conv_bn(half, channels, 3, 2))
    return first, relu_conv_bn(channels, channels, 3, 2)


def stem(blueprint: Blueprint) -> nn.Sequential:
    """A 3x3 convolution and BatchNorm, or the ImageNet stem, to the blueprint's width."""
    if blueprint.imagenet_stem:
        return nn.Sequential(*imagenet_stem(blueprint.shape[0], blueprint.channels))
    return conv_bn(blueprint.shape[0], blueprint.channels, 3)


def channel_gate(width: int, squeezed: int, squash: nn.Module, bias: bool) -> nn.Sequential:
    """Squeeze and excitation: a factor from 0 to 1 for each channel, from the means of all."""
    return nn.Sequential(
        nn.AdaptiveAvgPool2d(1),
        nn.Conv2d(width, squeezed, 1, bias=bias),
        nn.ReLU(),
        nn.Conv2d(squeezed, width, 1, bias=bias),
        squash,
    )


def total(maps: Iterable[Tensor]) -> Tensor:
    """The sum of feature maps, without the extra pass that `sum` spends on adding 0."""
    return reduce(operator.add, maps)


@copied
def _depthwise_pointwise(channels: int, kernel: int, stride: int, dilation: int) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    depthwise = nn.Conv2d(channels, channels, kernel, stride, padding, dilation, channels, False)
    return nn.Sequential(nn.ReLU(), depthwise, *conv_bn(channels, channels, 1))


@copied
def _separable(channels: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        *_depthwise_pointwise(channels, kernel, stride, 1),
        *_depthwise_pointwise(channels, kernel, 1, 1),
    )


@copied
def _row_then_column(channels: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(channels, channels, (1, 7), (1, stride), (0, 3), bias=False),
        nn.Conv2d(channels, channels, (7, 1), (stride, 1), (3, 0), bias=False),
        nn.BatchNorm2d(channels),
    )


class FactorisedReduction(nn.Module):
    """Halves the map with two strided 1x1 convolutions, one pixel apart."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.relu = nn.ReLU()
        self.even = nn.Conv2d(inputs, outputs - outputs // 2, 1, 2, bias=False)
        self.odd = nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.relu(x)
        # The padding is read only on maps of odd size, where it keeps both halves equal.
        shifted = nn.functional.pad(x, (-1, 1, -1, 1))
        reduced: Tensor = self.norm(torch.cat([self.even(x), self.odd(shifted)], dim=1))
        return reduced


factorised_reduction = copied(FactorisedReduction)


class Zero(nn.Module):
    """A cut edge. Multiplying keeps it in the graph, so that every weight gets a gradient."""

    def forward(self, x: Tensor) -> Tensor:
        return x * 0.0


CELL_OPERATIONS: dict[str, Callable[[int, int], nn.Module]] = {
    "max_pool_3x3": lambda _, stride: nn.MaxPool2d(3, stride, 1),
    "avg_pool_3x3": lambda _, stride: nn.AvgPool2d(3, stride, 1, count_include_pad=False),
    "skip_connect": lambda c, stride: nn.Identity() if stride == 1 else factorised_reduction(c, c),
    "sep_conv_3x3": lambda c, stride: _separable(c, 3, stride),
    "sep_conv_5x5": lambda c, stride: _separable(c, 5, stride),
    "dil_conv_3x3": lambda c, stride: _depthwise_pointwise(c, 3, stride, 2),
    "dil_conv_5x5": lambda c, stride: _depthwise_pointwise(c, 5, stride, 2),
    "sep_conv_7x7": lambda c, stride: _separable(c, 7, stride),
    "conv_7x1_1x7": _row_then_column,
    "none": lambda _, stride: Zero() if stride == 1 else nn.Sequential(nn.MaxPool2d(1, 2), Zero()),
}
"""Makers of an operation from its channels and stride, under DARTS's names."""


class Fitted(nn.Module):
    """A network for RGB images of one size, on grey ones or those of another size."""

    def __init__(self, network: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, images: Tensor) -> Tensor:
        resized = nn.functional.interpolate(images, self.size, mode="bilinear")
        logits: Tensor = self.network(resized.expand(-1, 3, -1, -1))
        return logits

"""The shape that every built-in network has."""

from torch import Tensor, nn


class Network(nn.Module):
    """A feature extractor, global average pooling, and a linear head."""

    head: nn.Module

    def features(self, images: Tensor) -> Tensor:
        """The last feature map, N x C x H x W."""
        raise NotImplementedError

    def blocks(self) -> list[nn.Module]:
        """The main stages in running order, each of which returns one feature map."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        logits: Tensor = self.head(self.features(images).mean((2, 3)))
        return logits

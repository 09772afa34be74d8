"""The shape that every built-in network has."""

from collections.abc import Iterable, Iterator

from torch import Tensor, nn


class Network(nn.Module):
    """A feature extractor, global average pooling, and a linear head."""

    head: nn.Module
    static_graph = True
    """Every training step runs the same operations, so one can be recorded and replayed."""
    plain_layers = True
    """Each layer is a module that runs once, in the order that they are held, and none in place."""

    def features(self, images: Tensor) -> Tensor:
        """The last feature map, N x C x H x W."""
        raise NotImplementedError

    def blocks(self) -> list[nn.Module]:
        """The main stages in running order, each of which returns one feature map."""
        raise NotImplementedError

    def modules(self, remove_duplicate: bool = True) -> Iterator[nn.Module]:
        """As torch lists them, but without making their names, which takes most of its time."""
        found, waiting = list[nn.Module](), list[nn.Module | None]([self])
        while waiting:
            if (module := waiting.pop()) is not None:
                found.append(module)
                waiting += reversed(module._modules.values())
        return iter(dict.fromkeys(found) if remove_duplicate else found)

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        logits: Tensor = self.head(self.features(images).mean((2, 3)))
        return logits


class SequentialNetwork(Network):
    """A stem, stages that each read the one before, and a tail that gives `width` features."""

    def __init__(
        self,
        stem: nn.Module,
        stages: Iterable[nn.Module],
        tail: nn.Module,
        width: int,
        classes: int,
    ) -> None:
        super().__init__()
        self.stem = stem
        self.stages = nn.Sequential(*stages)
        self.tail = tail
        self.head = nn.Linear(width, classes)

    def features(self, images: Tensor) -> Tensor:
        features: Tensor = self.tail(self.stages(self.stem(images)))
        return features

    def blocks(self) -> list[nn.Module]:
        return list(self.stages)

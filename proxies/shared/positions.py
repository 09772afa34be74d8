"""RWE with a label at each position: a sample of the positions takes the place of the images."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from harness.contracts import IGNORED, Data, Split, Unsupported
from proxies.shared.anatomy import Specimen
from proxies.shared.anatomy.modes import eager
from proxies.shared.random_features import (
    CALIBRATION_IMAGES,
    LEAST_PROBABILITY,
    calibrate_norms,
    finite,
    largest_map,
)

MAX_CLASSES = 256
"""The classifiers' time grows with them, so the rarer classes are learnt as one."""
MAP_VALUES = 2**22
"""Of the largest feature map in one pass."""


class Sample:
    """The same labelled positions for every network, with what its head reads at each."""

    @torch.no_grad()
    @eager()
    def __init__(
        self,
        network: nn.Module,
        data: Data,
        splits: tuple[Split, Split],
        count: int,
        calibrate: bool,
    ) -> None:
        self.data, example = data, splits[0].images(slice(2))
        self.specimen = Specimen(network.eval(), example)
        self.rows = data.examine(network) or 1
        if calibrate:
            calibrate_norms(network, splits[0], min(CALIBRATION_IMAGES, max(self.rows, 2)))
        self.form = network(example)
        data.judge([(self.form, splits[0].labels[:2])])  # declines outputs that don't fit
        each = math.ceil(count / sum(map(len, splits)))
        if each + 1 in self.form.shape[1:]:  # the axis of the classes would be in doubt
            each += 1
        (self.seen, labels), (self.unseen, self.valid) = (self._of(x, each) for x in splits)
        self.seen, labels = self.seen[labels != IGNORED], labels[labels != IGNORED]
        self.unseen = self.unseen[self.valid != IGNORED]
        counts = labels.bincount(minlength=data.classes)
        kept = counts.argsort(descending=True, stable=True)[: counts.count_nonzero()][:MAX_CLASSES]
        self.groups = torch.full_like(counts, len(kept))
        """For each of the data's classes, the one that the classifiers learn it as."""
        self.groups[kept] = torch.arange(len(kept), device=data.device)
        self.classes = int(self.groups.max()) + 1
        self.labels = [self.groups[labels], self.groups[self.valid[self.valid != IGNORED]]]

    def _of(self, split: Split, each: int) -> tuple[Tensor, Tensor]:
        """Rows x `each` x channels, and their labels. A row with too few has some ignored ones."""
        specimen, generator = self.specimen, torch.Generator().manual_seed(0)
        if (head := specimen.only_head) is None:
            raise Unsupported("the network has no one linear layer or convolution as its head")
        size = max(2, MAP_VALUES // largest_map(specimen.description.operations[: head.index]))
        features, labels = [], split.labels.flatten(1)
        # Drawn row by row, so that the size of a pass doesn't change the sample.
        draws = (
            torch.rand(len(row), generator=generator) + (row == IGNORED).cpu() for row in labels
        )
        chosen = torch.stack([x.topk(min(each, len(x)), largest=False).indices for x in draws])
        chosen = chosen.to(labels.device)
        for start in range(0, len(split), size):
            part = slice(start, start + size)
            rows = self._head_inputs(split.images(part), split.labels.shape[1:])
            features.append(rows.take_along_dim(chosen[part, :, None], dim=1))
        return finite(torch.cat(features)), labels.gather(1, chosen)

    def _head_inputs(self, inputs: Tensor, grid: torch.Size) -> Tensor:
        """Rows x positions x channels. A coarser map is enlarged, as its logits would be."""
        specimen, head, count = self.specimen, self.specimen.only_head, len(inputs)
        specimen.skips_head = True
        # Two inputs are the fewest in which a trace can follow the batch.
        before, description = specimen.trace(torch.cat([inputs] * 2) if count == 1 else inputs)
        assert head
        assert description.output
        channels = head.channel_axis + before.dim() - len(head.shape)
        features = description.output.as_map(before, channels)[:count]
        if features.shape[2:].numel() != grid.numel():
            if features.dim() != len(grid) + 2 or len(grid) > 3:
                raise Unsupported("the network's head reads no features for each position")
            features = interpolate(features, grid, mode=("", "bi", "tri")[len(grid) - 1] + "linear")
        return features.flatten(2).mT

    def outputs(self, probabilities: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Logits in the network's own form, with the labels, from those of the unseen positions."""
        # The class that stands for several shares its probability among them.
        logits = (probabilities.float() / self.groups.bincount()).clamp(min=LEAST_PROBABILITY).log()
        # Each row ends in an ignored position, as a row of next tokens does.
        labels = pad(self.valid, (0, 1), value=IGNORED)
        if (axis := self.data.class_axis(self.form)) and labels.shape[1] == self.form.shape[axis]:
            labels = pad(labels, (0, 1), value=IGNORED)  # or the classes' axis would be in doubt
        rows = logits.new_zeros(*labels.shape, self.classes)
        rows[labels != IGNORED] = logits
        grid = self.data.train.labels.shape[1:]
        shape = -1, labels.shape[1], *[1] * (len(grid) - 1)
        size = max(1, self.rows * grid.numel() // labels.shape[1])
        for part, own in zip(rows.split(size), labels.split(size), strict=True):
            by_class = part[..., self.groups].view(*shape, len(self.groups))
            yield self._in_form(by_class), own.view(shape)

    def _in_form(self, logits: Tensor) -> Tensor:
        if (axis := self.data.class_axis(self.form)) is None:  # one logit for two classes
            logit = logits[..., 1] - logits[..., 0]
            is_bare = self.form.dim() == logit.dim()
            return logit if is_bare else logit.unsqueeze(1 if self.form.shape[1] == 1 else -1)
        spare = self.form.shape[axis] - logits.shape[-1]
        return pad(logits, (0, spare), value=math.log(LEAST_PROBABILITY)).movedim(-1, axis)

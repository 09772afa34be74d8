"""Features of a frozen network."""

import torch
from torch import Tensor, nn

from harness.contracts import Split
from proxies import fast
from proxies.anatomy import remove_head

CHUNK = 1024
CALIBRATION_IMAGES = 256


@torch.no_grad()
def extract(
    network: nn.Module, train: Split, valid: Split, calibrate: bool
) -> tuple[Tensor, Tensor]:
    """The head's inputs for both splits, computed once."""
    network = remove_head(network).eval()
    if calibrate:
        _set_batchnorm_statistics(network, train.images(slice(CALIBRATION_IMAGES)))
    forward = fast.frozen(network, train.images(slice(2)))

    def features(split: Split) -> Tensor:
        chunks = (slice(start, start + CHUNK) for start in range(0, len(split), CHUNK))
        values = torch.cat([forward(split.images(chunk)).flatten(1) for chunk in chunks])
        if not values.isfinite().all():
            raise FloatingPointError("the random network's features overflowed")
        return values

    return features(train), features(valid)


def standardise(seen: Tensor, unseen: Tensor) -> tuple[Tensor, Tensor]:
    """Scale both by the training features' statistics."""
    # Double precision, because a deep untouched network's features can be as small as 1e-25.
    std, mean = torch.std_mean(seen.double(), dim=0)
    # A feature that varies by rounding alone carries nothing, and must not be magnified.
    scale = torch.where(std > 1e-6 * mean.abs(), 1 / std, 0)
    return ((seen - mean) * scale).float(), ((unseen - mean) * scale).float()


def _set_batchnorm_statistics(network: nn.Module, images: Tensor) -> None:
    for module in network.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
            module.train()
    network(images)
    network.eval()

"""The proxies in plain PyTorch: NCHW, one process, every core."""

from dataclasses import replace

import torch
from torch import Tensor, nn, optim
from torch.nn.functional import cross_entropy

from harness.contracts import Data, Proxy, Score, Split
from harness.evaluate.workers.evaluator import using_kernels
from proxies.low_fidelity import LowFidelity
from proxies.rwe import RWE

BATCH = 512


@torch.no_grad()
def outputs(network: nn.Module, split: Split) -> Tensor:
    """The network's outputs in eval mode."""
    network.eval()
    batches = (split.images(slice(at, at + BATCH)) for at in range(0, len(split), BATCH))
    return torch.cat([network(images.contiguous()) for images in batches])


def rwe(network: nn.Module, data: Data, settings: RWE) -> Score:
    """Extract features once, train the classifiers in turn, and return their vote's accuracy."""
    network.head = nn.Identity()
    seen, unseen = outputs(network, data.train), outputs(network, data.valid)
    std, mean = torch.std_mean(seen, dim=0)
    seen, unseen = ((each - mean) / std.clamp(min=1e-20) for each in (seen, unseen))
    everything, votes = torch.arange(len(seen), device=data.device), []
    for fold in range(settings.classifiers):
        kept = everything[everything % settings.classifiers != fold]
        head = nn.Linear(seen.shape[1], data.classes, device=data.device)
        optimizer = optim.SGD(head.parameters(), settings.rate, settings.momentum)
        schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.epochs)
        for _ in range(settings.epochs):
            for index in kept[torch.randperm(len(kept))].split(settings.batch):
                optimizer.zero_grad()
                cross_entropy(head(seen[index]), data.train.labels[index]).backward()
                optimizer.step()
            schedule.step()
        votes.append(head(unseen).argmax(1))
    return Score(_accuracy(torch.stack(votes).mode(0).values, data.valid))


def train(network: nn.Module, data: Data, settings: LowFidelity) -> Score:
    """Train with clipped SGD on a cosine schedule, and return the validation accuracy."""
    steps = len(data.train) // settings.batch
    parameters = list(network.parameters())
    optimizer = optim.SGD(parameters, settings.rate, 0.9, weight_decay=settings.weight_decay)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.epochs * steps)
    losses = []
    for _ in range(settings.epochs):
        order = torch.randperm(len(data.train), device=data.device)
        for index in order.split(settings.batch)[:steps]:
            optimizer.zero_grad()
            logits = network(data.train.images(index).contiguous())
            loss = cross_entropy(logits, data.train.labels[index])
            loss.backward()
            losses.append(loss.detach())
            nn.utils.clip_grad_norm_(parameters, settings.clip)
            optimizer.step()
            schedule.step()
    accuracy = _accuracy(outputs(network, data.valid).argmax(1), data.valid)
    return Score(accuracy, extras={"training_loss_sum": float(sum(losses)) / steps})


def zero_cost(network: nn.Module, data: Data, proxy: Proxy) -> Score:
    """The proxy's own formula, on the network as written and on NCHW images."""
    train = replace(data.train, pixels=data.train.pixels.contiguous())
    # Some proxies draw their own images, in channels-last memory.
    first = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    with using_kernels(False):
        return proxy.evaluate(lambda: network, replace(data, train=train), 0)


def _accuracy(guesses: Tensor, split: Split) -> float:
    return 100 * int((guesses == split.labels).sum()) / len(split)

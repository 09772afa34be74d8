"""Which small convolutional network should get my training time? `select` asks my own loop."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import harness


def noisy_digits():
    """scikit-learn's 8x8 digits, with enough noise that the network matters."""
    digits = load_digits()
    noise = np.random.default_rng(0).normal(0, 3, digits.images.shape)
    return (digits.images + noise)[:, None].astype("float32"), digits.target


def network(trial):
    layers, inputs = [], 1
    for place in range(trial.suggest_int("depth", 1, 4)):
        width = trial.suggest_categorical(f"width{place}", [8, 16, 32])
        kernel = trial.suggest_categorical(f"kernel{place}", [1, 3, 5])
        layers += [nn.Conv2d(inputs, width, kernel, padding="same"), nn.BatchNorm2d(width)]
        layers.append(nn.ReLU())
        inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10))


def train(network, data, epochs=12, rate=0.01):
    """An ordinary loop, which yields the validation accuracy after each epoch."""
    optimizer = torch.optim.AdamW(network.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        network.train()
        for batch in torch.randperm(len(data.train)).split(64):
            loss = data.loss(network(data.train.images(batch)), data.train.labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        network.eval()
        with torch.no_grad():
            accuracy = data.metric(network(data.valid.images(slice(None))), data.valid.labels)
        yield accuracy


def choose(**changes):
    settings = {
        "spaces": network,
        "data": noisy_digits(),
        "truth": train,
        "trainings": 12,
        "pool": 200,
        "max_params": 20_000,
    }
    return harness.select(**settings | changes)


if __name__ == "__main__":
    selection = choose()
    print(*selection.verdict, selection.network(selection.best), sep="\n")

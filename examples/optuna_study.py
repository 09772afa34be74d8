"""An ordinary Optuna study, in which one line lets the sampler look at each network."""

import numpy as np
import optuna
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

import harness

DIGITS = load_digits()
NOISE = np.random.default_rng(0).normal(0, 3, DIGITS.images.shape)  # so that the network matters
X = torch.tensor((DIGITS.images + NOISE) / 16, dtype=torch.float32)[:, None]
Y = torch.tensor(DIGITS.target)
TRAINING = 1300
"""The first rows are trained on, and the others are for validation."""


def network(trial):
    layers, inputs = [], 1
    for place in range(trial.suggest_int("depth", 1, 4)):
        width = trial.suggest_categorical(f"width{place}", [8, 16, 32])
        kernel = trial.suggest_categorical(f"kernel{place}", [1, 3, 5])
        layers += [nn.Conv2d(inputs, width, kernel, padding="same"), nn.BatchNorm2d(width)]
        layers.append(nn.ReLU())
        inputs = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 10))


def objective(trial, epochs):
    """The sampler chooses the network, and leaves the rate to TPE."""
    torch.manual_seed(trial.number)
    model, rate = network(trial), trial.suggest_float("rate", 3e-3, 3e-2, log=True)
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        for batch in torch.randperm(TRAINING).split(50):
            optimizer.zero_grad()
            functional.cross_entropy(model(X[batch]), Y[batch]).backward()
            optimizer.step()
        schedule.step()
    with torch.no_grad():
        guesses = model.eval()(X[TRAINING:]).argmax(1)
    return 100 * (guesses == Y[TRAINING:]).double().mean().item()


def search(trials=20, epochs=10, pool=120, max_params=20_000):
    sampler = harness.Sampler(network, data=(X, Y), pool=pool, max_params=max_params, seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(lambda trial: objective(trial, epochs), n_trials=trials)
    return study


if __name__ == "__main__":
    torch.set_num_threads(1)  # more only slow such small networks
    best = search().best_trial
    print(f"The best validation accuracy is {best.value:.1f}%, with {best.params}.")

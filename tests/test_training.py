"""The training proxies against a plain torch loop, with their recipes written out again."""

from dataclasses import replace
from functools import partial
from itertools import combinations

import pytest
import torch
from torch import nn, optim
from torch.nn.utils import parameters_to_vector

from harness import registry

COSINE = partial(optim.SGD, lr=0.1, momentum=0.9, weight_decay=3e-4)
RECIPES = {
    "low-fidelity": {"make": COSINE, "cosine": True, "batch": 32},
    "reference": {"make": COSINE, "cosine": True, "epochs": 4, "batch": 64},
    "reduced-adadelta": {"make": partial(optim.Adadelta, lr=1.0)},
    "reduced-adam": {"make": partial(optim.Adam, lr=0.005)},
    "reduced-adamax": {"make": partial(optim.Adamax, lr=0.01)},
    "reduced-rmsprop": {"make": partial(optim.RMSprop, lr=0.0015)},
    "reduced-sgd": {"make": partial(optim.SGD, lr=0.1)},
    "reduced-sgd-momentum": {"make": partial(optim.SGD, lr=0.025, momentum=0.9)},
    "reduced-sgd-nesterov": {"make": partial(optim.SGD, lr=0.025, momentum=0.9, nesterov=True)},
}
TOLERANCE = 1e-9


@pytest.fixture(scope="module")
def data(tiny_data):
    """In double precision, so that rounding is far smaller than the effect of weight decay."""
    train, valid = (
        replace(split, mean=split.mean.double()) for split in (tiny_data.train, tiny_data.valid)
    )
    return replace(tiny_data, train=train, valid=valid)


def fresh_network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()
    network = nn.Sequential(*layers, nn.Linear(400, 4)).double()
    network[-1].weight.data *= 12  # so that some gradients are long enough to be clipped
    return network


def weights(network):
    return parameters_to_vector(each.detach().contiguous() for each in network.parameters())


def train_plainly(data, make, cosine=False, epochs=2, batch=16):
    """The weights, the validation accuracy, and the sum of each epoch's mean loss."""
    network, steps = fresh_network(), len(data.train) // batch
    optimizer = make(network.parameters())
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * steps)
    losses, norms = [], []
    for _ in range(epochs):
        for rows in torch.randperm(len(data.train)).split(batch):
            optimizer.zero_grad()
            logits = network(data.train.images(rows))
            loss = nn.functional.cross_entropy(logits, data.train.labels[rows])
            loss.backward()
            norms.append(nn.utils.clip_grad_norm_(network.parameters(), 5))
            optimizer.step()
            if cosine:
                schedule.step()
            losses.append(loss.item())
    assert max(norms) > 5
    guesses = network.eval()(data.valid.images(slice(None))).argmax(1)
    accuracy = 100 * (guesses == data.valid.labels).double().mean().item()
    return weights(network), accuracy, sum(losses) / steps


@pytest.mark.parametrize("name", RECIPES)
def test_a_proxy_trains_as_a_plain_loop_does(name, data):
    kinds = registry.references() if name == "reference" else registry.proxies()
    proxy, network = kinds.load(name)(), fresh_network()
    score = proxy.evaluate(lambda **_: network, data, 0)
    if proxy.checkpoints():
        *_, score = (checkpoint() for checkpoint in score)
    expected, accuracy, loss = train_plainly(data, **RECIPES[name])
    torch.testing.assert_close(weights(network), expected, rtol=0, atol=TOLERANCE)
    assert score.value == pytest.approx(accuracy)
    assert score.extras["training_loss_sum"] == pytest.approx(loss, rel=1e-5)


def test_no_recipe_could_pass_for_another(data):
    trained = {name: train_plainly(data, **recipe)[0] for name, recipe in RECIPES.items()}
    for first, second in combinations(trained, 2):
        assert (trained[first] - trained[second]).abs().max() > 1e6 * TOLERANCE, (first, second)


def checkpoint_scores(data, **settings):
    proxy = registry.proxies().load("reduced-adam")(batch=32, **settings)
    network = fresh_network()
    return [checkpoint() for checkpoint in proxy.evaluate(lambda **_: network, data, 0)], network


def test_the_validation_loss_is_the_trained_networks(data):
    (score,), network = checkpoint_scores(data, epochs=[2], score="validation-loss")
    logits = network.eval()(data.valid.images(slice(None)))
    assert -score.value == pytest.approx(
        nn.functional.cross_entropy(logits, data.valid.labels).item()
    )


def test_the_training_loss_is_the_last_epochs_and_needs_no_validation(data):
    (first, second), _ = checkpoint_scores(data, epochs=[1, 2], score="training-loss")
    assert -second.value == pytest.approx(second.extras["training_loss_sum"] + first.value)
    assert second.images == 2 * len(data.train)


@pytest.mark.parametrize("score", ["accuracy", "validation-loss", "training-loss"])
def test_an_average_takes_the_last_epochs_whether_or_not_they_are_checkpoints(score, data):
    each, _ = checkpoint_scores(data, epochs=[1, 2, 3, 4, 5], score=score, average=1)
    values = [checkpoint.value for checkpoint in each]
    averaged, _ = checkpoint_scores(data, epochs=[2, 5], score=score, average=3)
    expected = [sum(values[:2]) / 2, sum(values[2:]) / 3]
    assert [checkpoint.value for checkpoint in averaged] == pytest.approx(expected)

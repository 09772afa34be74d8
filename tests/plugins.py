"""Cheap plug-ins, some of which misbehave, for tests of the runner and the commands."""

import os
import random
import time

from harness import InputError, PopulationProxy, Proxy, Range, Score, Space, Unsupported

TRAINED = {"truth": "train", "truth_repeats": 1, "reference": {"images": 256, "epochs": 1}}
"""The keys for references that take a moment."""


class Widths(Space[int]):
    """One hidden layer of 1 to 50 units."""

    def sample(self, rng):
        return int(rng.integers(1, 51))

    def parse(self, text):
        if not text.removeprefix("w").isdigit():
            raise InputError("expected a width such as w12")
        return int(text.removeprefix("w"))

    def format(self, genome):
        return f"w{genome}"

    def build(self, genome, blueprint):
        from torch import nn

        colours, rows, columns = blueprint.shape
        hidden = nn.Linear(colours * rows * columns, genome)
        return nn.Sequential(nn.Flatten(), hidden, nn.ReLU(), nn.Linear(genome, blueprint.classes))


def width(build):
    return build()[1].out_features


class FirstWeight(Proxy):
    def evaluate(self, build, data, seed):
        return build()[1].weight[0, 0].item()


class Backwards(Proxy):
    def evaluate(self, build, data, seed):
        return -width(build)


class Noisy(Proxy):
    tunable = {"noise": Range(0.1, 100.0, log=True), "sign": (1, -1), "unused": Range(1, 9)}

    noise: float = 40.0
    sign: int = 1
    unused: int = 1

    def evaluate(self, build, data, seed):
        return self.sign * width(build) + random.Random(seed).gauss(0, self.noise)


class Slow(Proxy):
    seconds: float = 0.5

    def evaluate(self, build, data, seed):
        time.sleep(self.seconds)
        return width(build)

    def effort(self, train_images):
        return 1e9


class Moody(Proxy):
    """Goes wrong in another way for each of the widths 1 to 6."""

    def evaluate(self, build, data, seed):
        match width(build):
            case 1:
                return float("nan")
            case 2:
                raise Unsupported("too narrow")
            case 3:
                raise KeyError("<b>bug</b>")
            case 4:
                os._exit(9)
            case 5:
                time.sleep(600)
            case 6:
                raise MemoryError
        return width(build)


class Rank(PopulationProxy):
    def evaluate(self, build, data, seed):
        return Score(0, extras={"width": width(build)})

    def aggregate(self, extras):
        widths = [each["width"] for each in extras]
        return [sorted(widths).index(each) for each in widths]


class Peek(Proxy):
    def evaluate(self, build, data, seed):
        return Score(0, extras={"train": len(data.train), "valid": len(data.valid)})

"""Cheap plug-ins, some of which misbehave, for tests of the runner and the commands."""

import os
import random
import subprocess
import sys
import time
from pathlib import Path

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


class Stuck(Proxy):
    def evaluate(self, build, data, seed):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
        Path("pids").write_text(f"{os.getpid()} {child.pid}.")
        return sum(range(10**11))  # native code that keeps the interpreter's lock


class Rank(PopulationProxy):
    def evaluate(self, build, data, seed):
        return Score(0, extras={"width": width(build)})

    def aggregate(self, extras):
        widths = [each["width"] for each in extras]
        return [sorted(widths).index(each) for each in widths]


class Peek(Proxy):
    def evaluate(self, build, data, seed):
        return Score(0, extras={"train": len(data.train), "valid": len(data.valid)})


class Stacks(Space[tuple[int, int]]):
    """One to 12 hidden layers of 1 to 12 units. A mutation moves one of the two by a step."""

    def sample(self, rng):
        return tuple(rng.integers(1, 13, size=2).tolist())

    def mutate(self, genome, rng):
        step = [(1, 0), (-1, 0), (0, 1), (0, -1)][rng.integers(4)]
        return tuple(min(max(gene + move, 1), 12) for gene, move in zip(genome, step, strict=True))

    def parse(self, text):
        depth, units = map(int, text.split("x"))
        return depth, units

    def format(self, genome):
        return "{}x{}".format(*genome)

    def build(self, genome, blueprint):
        from torch import nn

        depth, units = genome
        layers = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        for inputs in [blueprint.shape[0]] + [units] * (depth - 1):
            layers += [nn.Linear(inputs, units), nn.ReLU()]
        return nn.Sequential(*layers, nn.Linear(units, blueprint.classes))


STACKS = {
    f"{depth}x{units}": 90 - 0.5 * (depth - 4) ** 2 - 12 / units
    for depth in range(1, 13)
    for units in range(1, 13)
}
"""Accuracies that size can't rank: the best network is 4x12, and the largest is poor."""

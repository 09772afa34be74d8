"""Contract tests for plug-in authors. Subclass one in a pytest file, and name your plug-in:

class TestMySpace(SpaceContract):
    space = MySpace()
"""

import os
import random
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pytest
import torch

from harness import registry
from harness.contracts import Builder, Data, InputError, Proxy, Space, Split
from harness.data.catalogue import load_dataset
from harness.data.in_memory import as_file
from harness.evaluate.tasks import Measurement
from harness.evaluate.workers.isolation import current_settings, restore_settings
from harness.evaluate.workers.measure import measure
from harness.evaluate.workers.networks import builder, place
from harness.settings.values import revise

__all__ = ["ProxyContract", "SpaceContract"]

CHILDREN = 20
SMALL = {"layers": 3, "channels": 8}
OTHER_SEEDS = (1, 2, 3)
"""Several, since two accuracies on a few images can tie."""


@cache
def _data(name: str = "digits") -> Data:
    data = load_dataset(name).on(torch.device("cpu"))
    train, valid = data.train.first(64), data.valid.first(32)
    # A slice keeps all the images' memory, which every copy of it would repeat.
    train, valid = (
        replace(split, pixels=split.pixels.clone(), labels=split.labels.clone())
        for split in (train, valid)
    )
    return replace(data, train=train, valid=valid)


class _Watched(Proxy):
    """Runs a proxy, and notes what it changed in its data and in torch's settings.

    It looks from inside the evaluation, so that no clean-up by the harness can hide a change.
    """

    proxy: Proxy
    changes: list[str] = []

    def checkpoints(self) -> Sequence[str]:
        return self.proxy.checkpoints()

    def evaluate(self, build: Builder, data: Data, seed: int) -> Iterator[Any]:
        settings = current_settings()
        copy = deepcopy(data)
        try:
            answer = self.proxy.evaluate(build, copy, seed)
            if isinstance(answer, Iterator):
                yield from answer
            else:
                yield lambda: answer
        finally:
            self.changes.extend(f"torch's {name}" for name in restore_settings(settings))
            self.changes.extend(_differences(data, copy))


def _differences(before: Data, after: Data) -> list[str]:
    return [
        f"data.{split}.{name}"
        for split in ("train", "valid")
        for name, tensor in vars(getattr(after, split)).items()
        if tensor.requires_grad or not torch.equal(tensor, getattr(getattr(before, split), name))
    ]


def _evaluate(
    proxy: Proxy,
    space: Space[Any],
    seed: int = 0,
    draw: int = 0,
    training_mode: bool = True,
    data: Data | None = None,
) -> list[Measurement]:
    """Score a small network, which `draw` chooses. The proxy may not crash."""
    data = data or _data()
    *_, genome = space.lineage(np.random.default_rng(draw)).values()
    build = builder(space, space.format(genome), revise(proxy, **SMALL), data)
    # A worker seeds these generators too.
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    watched = _Watched(proxy=proxy)
    outcome = measure(watched, lambda **changes: build(**changes).train(training_mode), data, seed)
    assert not watched.changes, f"the proxy changed {', '.join(watched.changes)}"
    assert not outcome.crashed, outcome.measurements[-1].cause
    return outcome.measurements


def _scores(measurements: list[Measurement]) -> list[tuple[Any, ...]]:
    """What has to repeat, which the costs don't."""
    return [(each.status, each.score, each.extras) for each in measurements]


def _check_settings(plugin: Proxy | Space[Any]) -> None:
    assert type(plugin).model_validate_json(plugin.model_dump_json()) == plugin
    revise(plugin, **plugin.paper)


class SpaceContract:
    """What the harness relies on in a space, including that every proxy runs on it."""

    space: ClassVar[Space[Any]]

    data: ClassVar[Any] = None
    """Anything that `data=` takes, for a space whose networks don't take any image."""

    def test_settings_can_be_saved(self) -> None:
        _check_settings(self.space)

    def test_sampling_follows_the_seed(self) -> None:
        first, again, other = (
            [self.space.format(self.space.sample(rng)) for _ in range(CHILDREN)]
            for rng in map(np.random.default_rng, (0, 0, 1))
        )
        assert first == again != other

    def test_text_is_one_canonical_line(self) -> None:
        for genome in self._children():
            text = self.space.format(genome)
            assert text.splitlines() == [text.strip()]
            assert self.space.format(self.space.parse(text)) == text

    def test_nonsense_is_an_input_error(self) -> None:
        with pytest.raises(InputError):
            self.space.parse("not an architecture")

    @pytest.mark.parametrize("shape", [(3, 12, 12), (1, 28, 28), (3, 32, 32)])
    def test_children_build_and_give_logits(self, shape: tuple[int, int, int]) -> None:
        data = self._task(shape)
        for genome in self._children()[::5]:
            outputs = self._run(genome, data)[1]
            assert data.loss(outputs, data.train.labels[:2]).isfinite()
            assert data.kind != "classes" or outputs.shape == (2, data.classes)

    def test_each_network_has_fresh_parameters(self) -> None:
        for genome in self._children()[::5]:
            first, second = self._parameters(genome, 0), self._parameters(genome, 0)
            addresses = {each.data_ptr() for each in first if each.numel()}
            shared = any(each.data_ptr() in addresses for each in second)
            assert not shared, "two networks share a parameter"

    def test_weights_follow_torchs_seed(self) -> None:
        genome = self._children()[0]
        first, again, other = (self._parameters(genome, seed) for seed in (0, 0, 1))
        assert all(map(torch.equal, first, again)), "the same seed gave other weights"
        assert not all(map(torch.equal, first, other)), "another seed gave the same weights"

    @pytest.mark.parametrize("name", list(registry.proxies().targets))
    def test_every_proxy_runs(self, name: str) -> None:
        last = _evaluate(registry.proxies().load(name)(), self.space, data=self._own_data())[-1]
        assert last.status in ("ok", "unsupported"), last.cause

    def _parameters(self, genome: Any, seed: int) -> list[torch.Tensor]:
        data = self._task((3, 12, 12))
        torch.default_generator.manual_seed(seed)
        return list(self._run(genome, data)[0].parameters())

    def _run(self, genome: Any, data: Data) -> tuple[torch.nn.Module, torch.Tensor]:
        """A small network, and its outputs for two inputs."""
        network = place(self.space.build(genome, data.blueprint(**SMALL)), data)
        return network, network(data.train.images(slice(2)).contiguous())

    def _own_data(self) -> Data | None:
        if self.data is None:
            return None
        is_named = isinstance(self.data, str | os.PathLike)
        return _data(str(self.data) if is_named else as_file(self.data))

    def _task(self, image_shape: tuple[int, int, int]) -> Data:
        """The space's own data, or else two random images."""
        if data := self._own_data():
            return data
        images, mean = torch.randn(2, *image_shape), torch.zeros(())
        split = Split(images, torch.arange(2), mean, mean + 1)
        return Data(split, split, classes=7, mirror=False)

    def _children(self) -> list[Any]:
        rng, space = np.random.default_rng(0), self.space
        return [
            space.mutate(space.crossover(space.sample(rng), space.sample(rng), rng), rng)
            for _ in range(CHILDREN)
        ]


class ProxyContract:
    """What the harness relies on in a proxy, on every space.

    Each evaluation also has to leave the data and torch's global settings as they were.
    """

    proxy: ClassVar[Proxy]

    depends_on_seed: ClassVar[bool | None] = None
    """Whether another seed has to give another score (True) or the same (False). None: either."""

    may_decline: ClassVar[bool] = True
    """Whether it may raise `Unsupported` on a space."""

    def test_settings_can_be_saved(self) -> None:
        _check_settings(self.proxy)

    @pytest.mark.parametrize("name", list(registry.spaces().targets))
    def test_the_score_repeats_in_either_mode_of_the_network(self, name: str) -> None:
        space = registry.spaces().load(name)()
        first = _evaluate(self.proxy, space)
        allowed = ("ok", "unsupported") if self.may_decline else ("ok",)
        assert first[-1].status in allowed, first[-1].cause
        in_eval_mode = _evaluate(self.proxy, space, training_mode=False)
        if _scores(in_eval_mode) != _scores(first):
            again = _evaluate(self.proxy, space)
            assert _scores(again) == _scores(first), "the same seed gave another score"
            pytest.fail("the score depends on whether the network arrives in training mode")

    def test_another_seed_has_the_declared_effect(self) -> None:
        space, first = self._first_scored()
        for seed in OTHER_SEEDS:
            other = _evaluate(self.proxy, space, seed)
            if _scores(other) != _scores(first):
                assert self.depends_on_seed is not False, f"seed {seed} changed the score"
                return
        assert not self.depends_on_seed, "every seed gave the same score"

    def test_an_evaluation_in_between_does_not_change_the_score(self) -> None:
        space, first = self._first_scored()
        _evaluate(self.proxy, space, seed=1, draw=1)
        again = _evaluate(self.proxy, space)
        assert _scores(again) == _scores(first), "an evaluation in between changed the score"

    def _first_scored(self) -> tuple[Space[Any], list[Measurement]]:
        """The first space that the proxy scores, since a refusal would repeat whatever it did."""
        for name in registry.spaces().targets:
            space = registry.spaces().load(name)()
            measurements = _evaluate(self.proxy, space)
            if measurements[-1].status == "ok":
                return space, measurements
        pytest.skip("the proxy scores none of the installed spaces")

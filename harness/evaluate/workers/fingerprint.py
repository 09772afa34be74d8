"""Identifying one of the user's networks by what it is, whatever its code took it from.

It is built under fixed seeds and run on two inputs. Floats are summarised and rounded, so that
another kind of processor gives the same fingerprint.
"""

import random
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.utils import parametrize
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from harness.adapters.models import Models, network_of, unwrapped
from harness.contracts import Data, Space
from harness.data.dataset import Dataset
from harness.evaluate.tasks import Fingerprint, Trace
from harness.evaluate.workers.isolation import standard_settings, undoing_changes
from harness.evaluate.workers.networks import redrawn, standardised, unshared
from harness.evaluate.workers.size_limit import check_parameters, count_parameters, parameter_limit
from harness.plan.code.describer import Describer, checksum, digest_of
from harness.support.generators import borrowed_generators

SAMPLED_VALUES = 4096
DISTINCT_IF_LEARNT = 256
"""Half-precision weights repeat, so this many different values in a sample are enough."""
LEARNT_SHARE = 0.1
"""A network with less than this share of its weights given may just hold a table of constants."""
WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
DRAWS_WEIGHTS = ("normal", "uniform", "randn")
DRAWS_CHOICES = ("rand", "bernoulli", "multinomial")
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
OPAQUE = (torch.jit.ScriptModule, *GENERATORS)
"""A trace misses what these do."""
PLAIN = (bool, int, float, complex, str, slice, type(None), type(...))
TORCH_NAMES = (torch.dtype, torch.device, torch.layout, torch.memory_format)
READS_VALUES = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__contains__"}
READS_VALUES |= {"__bool__", "__int__", "__float__", "__index__", "__array__"}


class Fingerprinter:
    """Builds and runs networks on the CPU, and leaves the process as it was."""

    def __init__(self, example: Tensor, data: Data) -> None:
        """`example` is a batch of two inputs."""
        self.example, self.data = example.cpu(), data

    @classmethod
    def on(cls, dataset: Dataset) -> "Fingerprinter":
        """With the first inputs of this data."""
        few = replace(dataset, train=dataset.train[:8], test=dataset.test[:1])
        with standard_settings():
            data = few.on(torch.device("cpu"))
            return cls(data.train.images(slice(2)), data)

    def fingerprint(
        self, space: Space[Any], text: str, keeps_weights: bool, code: Callable[[Any], str]
    ) -> Fingerprint:
        """`code` gives the digest of some classes, for a network that its trace doesn't settle.

        Weights that two differently seeded builds share were not drawn: they came with the code.
        """
        with _isolated():
            genome = space.parse(text)
            network = unwrapped(self._built(space, genome, copied=False))
            check_parameters(total := count_parameters(network))
            first, drawn, learnt = _checksums(network), _summary(network), _learnt(network)
            del network  # which may be large
            with (draws := _Draws()).applied():
                network = self._built(space, genome)
            given = dict(first.items() & _checksums(network).items())
            is_trained = _are_trained([learnt[name] for name in given if name in learnt], total)
            redraws = (is_trained or draws.trains) and not keeps_weights
            network = self._prepared(network, redraws)
            if redraws:
                given, drawn = dict(first.items() & _checksums(network).items()), []
            named = network.named_modules()
            layers = [(name, _class_of(each), _attributes(each)) for name, each in named]
            trace, recorder = self._run(network)
            choices = self._choices(space, genome) if draws.makes_choices else []
        constants = [given[name] for name in first if name in given] + recorder.constants + choices
        computed = digest_of(trace.operations, _rounded(trace.numbers), constants)
        outline = [
            (name, kind.__name__, [pair for pair in own.items() if isinstance(pair[1], PLAIN)])
            for name, kind, own in layers
        ]
        if not recorder.is_whole:
            kinds = tuple(dict.fromkeys(kind for _, kind, _ in layers))
            computed = digest_of(computed, code(kinds), Describer().digest(layers))
        # A proxy may read the layers' names and attributes, and a function may choose a seed.
        return Fingerprint(digest_of(computed, outline, _rounded(drawn)), computed, trace, redraws)

    def trace(self, space: Space[Any], text: str, redraws: bool) -> Trace:
        """The part of a fingerprint by which a worker knows that it builds the same network."""
        with _isolated():
            genome = space.parse(text)
            with _Draws().applied():
                network = self._built(space, genome)
            return self._run(self._prepared(network, redraws))[0]

    def _choices(self, space: Space[Any], genome: Any) -> list[str]:
        """What the user's own seed makes of widths, wiring and masks."""
        with borrowed_generators(0):
            network = self._prepared(self._built(space, genome), redraws=False)
        masks = [checksum(x) for x in network.buffers() if x.eq(x.long()).all()]
        trace, recorder = self._run(network)
        return [trace.operations, *masks, *recorder.constants]

    def _built(self, space: Space[Any], genome: Any, copied: bool = True) -> nn.Module:
        blueprint = self.data.blueprint(space.layers, space.channels)
        with parameter_limit():
            if isinstance(space, Models) and not copied:
                return network_of(space.models[genome])
            network = space.build(genome, blueprint)
        return unshared(space, network) if copied else network

    def _prepared(self, network: nn.Module, redraws: bool) -> nn.Module:
        with borrowed_generators(0):
            network = redrawn(network) if redraws else network.cpu()
            return standardised(network, self._example, self.data)

    def _example(self) -> Tensor:
        return self.example.clone(memory_format=torch.contiguous_format)

    def _run(self, network: nn.Module) -> tuple[Trace, "_Recorder"]:
        tensors = _tensors(network).values()
        numbers, recorder = _summary(network), _Recorder(list(tensors))
        shapes = [(list(each.shape), each.dtype, each.requires_grad) for each in tensors]
        for training in (False, True):
            example = self._example()
            with borrowed_generators(0), _uncompiled():
                before = _python_generators(), _counters(network)
                try:
                    with recorder:
                        output = network.train(training)(example)
                    numbers += [] if training else _moments(output)
                except (Exception, SystemExit):  # a size needs no pass, and other proxies say why
                    recorder.is_whole = False
                recorder.is_whole &= before == (_python_generators(), _counters(network))
        parts = (x for each in network.modules() for x in (each, *vars(each).values()))
        recorder.is_whole &= not any(isinstance(each, OPAQUE) for each in parts)
        return Trace(digest_of(shapes, recorder.steps), tuple(numbers)), recorder


class _Recorder(TorchFunctionMode):
    """Lists the calls to torch, each with its arguments and where its tensors came from."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.steps: list[object] = []
        self.is_whole = True
        """Whether the steps show all that the network does. They don't once a value reaches
        Python, or a gradient may be other than autograd's."""
        self.constants: list[str] = []
        """The checksums of tensors that are neither weights nor results, such as a mask."""
        self.known = {id(each): (index, each) for index, each in enumerate(weights)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = tree_leaves((args, kwargs))
        for each in inputs:
            if isinstance(each, Tensor) and id(each) not in self.known:
                self._label(each)
                self.constants.append(checksum(each))
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in READS_VALUES or name == "register_hook" or not torch.is_grad_enabled():
            self.is_whole = False
        if "dropout" in name and kwargs and kwargs.get("p") == 0:  # the same as none
            self.known[id(result)] = self.known[id(args[0])][0], result
            return result
        outputs = tree_leaves(result)
        if result is None or any(isinstance(each, Tensor) for each in outputs):
            self.steps.append((name, *(kwargs or ()), *map(self._label, inputs + outputs)))
        return result

    def _label(self, value: Any) -> object:
        if isinstance(value, Tensor):
            return self.known.setdefault(id(value), (len(self.known), value))[0], *value.shape
        if isinstance(value, (*PLAIN, *TORCH_NAMES, torch.Size, np.number)):
            return value
        self.is_whole = False
        return type(value).__name__


def _uncompiled() -> AbstractContextManager[object]:
    may_compile = "torch._dynamo" in sys.modules  # importing it takes seconds
    return torch.compiler.set_stance("force_eager") if may_compile else nullcontext()


@contextmanager
def _isolated() -> Iterator[None]:
    with standard_settings(), undoing_changes(), borrowed_generators(0):
        warnings.simplefilter("ignore")  # the evaluations give them
        yield


class _Draws(TorchFunctionMode):
    """Makes a layer's weights depend neither on spare layers nor on a seed that the user sets."""

    def __init__(self) -> None:
        self.seed = zlib.crc32(b"unlike a user's")
        self.makes_choices = False
        """Whether more than weights may have been drawn, such as widths or a wiring."""
        self.trains = False

    @contextmanager
    def applied(self) -> Iterator[None]:
        """While a network is built."""
        with (
            borrowed_generators(1),
            register_module_parameter_registration_hook(self._seed_by_shape),
            register_optimizer_step_post_hook(lambda *_: setattr(self, "trains", True)),
            self,
        ):
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if any(part in name for part in DRAWS_WEIGHTS):
            kwargs.pop("generator", None)
            if torch.initial_seed() != self.seed:
                torch.default_generator.manual_seed(self.seed)
        elif name.startswith(DRAWS_CHOICES):
            self.makes_choices = True
        return func(*args, **kwargs)

    def _seed_by_shape(self, layer: object, name: str, parameter: Any) -> None:
        if parameter is not None and not nn.parameter.is_lazy(parameter):
            self.seed = zlib.crc32(repr(parameter.shape).encode())
            torch.default_generator.manual_seed(self.seed)


def _python_generators() -> object:
    return random.getstate(), np.random.get_state(legacy=False)["state"]["pos"]  # noqa: NPY002


def _tensors(network: nn.Module) -> dict[str, Tensor]:
    named = *network.named_parameters(), *network.named_buffers()
    return {name: each for name, each in named if not nn.parameter.is_lazy(each)}


def _checksums(network: nn.Module) -> dict[str, str]:
    return {name: checksum(each) for name, each in _tensors(network).items()}


def _class_of(layer: nn.Module) -> type:
    """The class that a parametrisation makes refers to one layer, and so to its weights."""
    return type(layer).__bases__[0] if parametrize.is_parametrized(layer) else type(layer)


def _attributes(layer: nn.Module) -> dict[str, Any]:
    if isinstance(layer, torch.jit.ScriptModule):
        return {"code": getattr(layer, "code", "")}
    skipped = ("training", "_parameters", "_buffers", "_modules")
    own = {name: value for name, value in vars(layer).items() if name not in skipped}
    own |= {name: "generator" for name, value in own.items() if isinstance(value, GENERATORS)}
    # Hooks are kept under numbers that count all of the process's hooks.
    hooks = [name for name, value in own.items() if "_hooks" in name and isinstance(value, dict)]
    return own | {name: list(own[name].values()) for name in hooks}


def _learnt(network: nn.Module) -> dict[str, tuple[int, bool]]:
    """Each matrix or kernel whose values are all different, unlike a designed one's.

    It has its size, and whether it is a trainable weight of a linear layer or a convolution.
    """
    parameters = dict(network.named_parameters())
    trains = any(each.requires_grad for each in parameters.values())
    layers = {name for name, each in network.named_modules() if isinstance(each, WEIGHTED)}
    found = {}
    for name, each in _tensors(network).items():
        in_layer = name.rpartition(".")[0] in layers
        is_table = trains and not (each.requires_grad or in_layer)  # such as of positions
        if name not in parameters or each.dim() < 2 or is_table:
            continue
        if len(_sample(each).unique()) > min(each.numel() / 4, DISTINCT_IF_LEARNT):
            found[name] = each.numel(), in_layer and each.requires_grad
    return found


def _are_trained(given: list[tuple[int, bool]], total: int) -> bool:
    """A few weights in one layer may be designed filters. In several, they are a backbone."""
    return sum(size for size, _ in given) > LEARNT_SHARE * total or sum(x for _, x in given) > 1


def _counters(network: nn.Module) -> list[int]:
    """A layer that counts its steps may do something else later."""
    return [x for each in network.modules() for x in vars(each).values() if type(x) is int]


def _summary(network: nn.Module) -> list[float]:
    return [number for each in _tensors(network).values() for number in _moments(each)]


def _moments(tensor: Tensor) -> list[float]:
    """A norm, and another that depends on the values' order and signs."""
    values = _sample(tensor)
    return [float(values.norm()), float(values.cumsum(0).norm())]


def _sample(tensor: Tensor) -> Tensor:
    flat = tensor.detach().to_dense().flatten()
    return flat[:: len(flat) // SAMPLED_VALUES | 1].real.double()


def _rounded(numbers: Any) -> list[str]:
    return [f"{each:.3g}" for each in numbers]

"""Finding plug-ins by name, by entry point, or by `module:name`."""

import inspect
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar, cast

from harness.adapters.functions import FunctionProxy, is_network, is_network_class
from harness.adapters.models import Models
from harness.contracts import InputError, Plugin, Proxy, Space
from harness.support.text import unknown

P = TypeVar("P", bound=Plugin)

_ZERO_COST = {
    "params": "proxies.size:Params",
    "flops": "proxies.size:Flops",
    "synflow": "proxies.zero_cost:SynFlow",
    "nwot": "proxies.zero_cost:NWOT",
    "snip": "proxies.zero_cost:SNIP",
    "grasp": "proxies.zero_cost:GraSP",
    "fisher": "proxies.zero_cost:Fisher",
    "jacov": "proxies.zero_cost:JacobCov",
    "grad_norm": "proxies.zero_cost:GradNorm",
    "l2_norm": "proxies.zero_cost:L2Norm",
    "plain": "proxies.zero_cost:Plain",
    "epe_nas": "proxies.zero_cost:EPENAS",
    "zen": "proxies.zero_cost:Zen",
    "zico": "proxies.zero_cost:ZiCo",
    "meco": "proxies.zero_cost:MeCo",
    "swap": "proxies.zero_cost:SWAP",
    "az_nas": "proxies.zero_cost:AZNAS",
    "near": "proxies.zero_cost:NEAR",
}
_REDUCED = {
    "reduced-adadelta": "proxies.reduced:Adadelta",
    "reduced-adam": "proxies.reduced:Adam",
    "reduced-adamax": "proxies.reduced:Adamax",
    "reduced-rmsprop": "proxies.reduced:RMSprop",
    "reduced-sgd": "proxies.reduced:SGD",
    "reduced-sgd-momentum": "proxies.reduced:SGDMomentum",
    "reduced-sgd-nesterov": "proxies.reduced:SGDNesterov",
}
_OTHER_PROXIES = {"rwe": "proxies.rwe:RWE", "low-fidelity": "proxies.low_fidelity:LowFidelity"}
_SPACES = {
    "nasnet": "spaces.nasnet:NASNet",
    "macro": "spaces.macro:Macro",
    "deepneat": "spaces.deepneat:DeepNEAT",
    "darts": "spaces.darts:DARTS",
    "nb201": "spaces.nb201:NB201",
    "nbmacro": "spaces.nbmacro:NBMacro",
    "nb101": "spaces.nb101:NB101",
    "mnasnet": "spaces.mnasnet:MnasNet",
}
BASELINES = ("params", "flops")
"""The size proxies that every other has to beat."""
REFERENCE = "reference"
COMBINED = "combined"
LATENCY_TARGET = "proxies.latency:Latency"
STRUCTURE = "structure"
_UNLISTED = {
    COMBINED: "harness.calibration.proxy:Combined",
    STRUCTURE: "proxies.structure:Structure",
}
MODELS = "models"
"""The name of a space that is given in Python as a dictionary."""
_LARGE_SPACES = {"torchvision": "spaces.torchvision_models:Torchvision"}
"""Training proxies would take days on these, so `spaces=all` leaves them out."""
_REFERENCES = {REFERENCE: "proxies.reference:Reference"}
_NAMED = _ZERO_COST | _OTHER_PROXIES | _REDUCED | _SPACES | _UNLISTED | _REFERENCES
KINDS = (
    dict.fromkeys(_ZERO_COST, "zero-cost")
    | dict.fromkeys(BASELINES, "size")
    | dict.fromkeys([*_REDUCED, "low-fidelity"], "training")
    | {"rwe": "random weights", COMBINED: "learnt"}
)
"""What sort of proxy each built-in one is, for a report's colours and notes."""
BUILT_IN_TARGETS = frozenset([*_NAMED.values(), *_LARGE_SPACES.values(), LATENCY_TARGET])


class Registry(Generic[P]):
    """The plug-ins of one kind."""

    def __init__(
        self,
        base: type,
        built_in: dict[str, str],
        entry_point_group: str = "",
        families: dict[str, list[str]] | None = None,
        unlisted: dict[str, str] | None = None,
    ) -> None:
        """`unlisted` plug-ins have a name, but `all` omits them."""
        self.base, self.kind = base, base.__name__.lower()
        installed = {point.name: point.value for point in entry_points(group=entry_point_group)}
        self.targets = built_in | {n: t for n, t in installed.items() if n not in built_in}
        self.unlisted = unlisted or {}
        self.families = {"all": list(self.targets), **(families or {})}

    def known(self, word: str) -> str | None:
        """The name or family that a word spells, whatever its case, dashes and underscores."""
        names = (*self.targets, *self.families, *self.unlisted)
        return next((name for name in names if _fold(name) == _fold(word)), None)

    def expand(self, word: str) -> list[str]:
        """The plug-ins that a name, a family or `module:Class` stands for."""
        if ":" in word:
            return [next((name for name, t in self.targets.items() if t == word), word)]
        if (name := self.known(word)) is None:
            raise unknown(self.kind, word, [*self.targets, *self.families, *self.unlisted])
        return self.families.get(name, [name])

    def load(self, name: str) -> type[P]:
        """Import a plug-in's class."""
        target = (self.unlisted | self.targets).get(name, name)
        _check_not_shadowed(target)
        return self.checked(imported(target))

    def checked(self, found: Any) -> type[P]:
        """The class of a complete plug-in of this kind, from a class, a function or models."""
        if not isinstance(found, type) or (self.base is Space and is_network_class(found)):
            found = self._adapted(found)
        if not issubclass(found, self.base):
            raise InputError(f"{found!r} is not a subclass of harness.{self.base.__name__}")
        if inspect.isabstract(found):
            missing = ", ".join(sorted(found.__abstractmethods__))
            raise InputError(f"{found.__name__} must define {missing}")
        return cast("type[P]", found)

    def _adapted(self, found: Any) -> type[Plugin]:
        # Imported here, since `--help` has no need of NumPy.
        from harness.adapters.trial_space import TrialSpace

        is_space = self.base is Space
        if is_space and isinstance(found, Mapping):
            return Models.of(found)
        if callable(found) and not is_network(found):
            return TrialSpace.of(found) if is_space else FunctionProxy.of(found)
        forms = (
            'a function of a trial, or a dictionary of models such as {"small": network}'
            if is_space
            else "or a function of a network and the data"
        )
        raise InputError(
            f"a {type(found).__name__} is not a {self.kind}. Give a name, a subclass of "
            f"harness.{self.base.__name__}, {forms}."
        )


@cache
def proxies() -> Registry[Proxy]:
    """Every proxy that has a name."""
    families = {"zero-cost": list(_ZERO_COST), "reduced": list(_REDUCED)}
    built_in = _ZERO_COST | _OTHER_PROXIES | _REDUCED
    return Registry(Proxy, built_in, "harness.proxies", families, _UNLISTED)


@cache
def spaces() -> Registry[Space[object]]:
    """Every space that has a name."""
    return Registry(Space, _SPACES, "harness.spaces", unlisted=_LARGE_SPACES)


@cache
def references() -> Registry[Proxy]:
    """The proxy whose score is the ground truth. It is no part of `proxies=all`."""
    return Registry(Proxy, _REFERENCES)


def is_built_in(plugin: type) -> bool:
    """Whether the class ships with the harness. One that a user saved in a clone doesn't."""
    namesakes = (each for each in BUILT_IN_TARGETS if each.endswith(f":{plugin.__name__}"))
    return any(resolve_name(each).__module__ == plugin.__module__ for each in namesakes)


def _fold(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")


def imported(target: str) -> Any:
    """Whatever `module:name` names."""
    try:
        return resolve_name(target)
    except (Exception, SystemExit) as error:  # importing runs the user's code
        raise InputError(f"can't load {target}: {type(error).__name__}: {error}") from error


def _check_not_shadowed(target: str) -> None:
    package = target.partition(".")[0]
    spec = find_spec(package) if package in ("proxies", "spaces") else None
    if spec is None or spec.origin is None:
        return
    origin = Path(spec.origin).resolve()
    if origin.parent != Path(__file__).resolve().parent.parent / package:
        raise InputError(
            f"Python finds another `{package}`, at {origin}, in place of the harness's own. Rename "
            "it if it is yours. If it is Hugging Face's `spaces`, use a separate environment."
        )

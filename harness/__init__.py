"""Measure which cheap proxy ranks a search space correctly, and what it costs.

The names in `__all__`, `harness.contracts` and `harness.testing` are the public API.
"""

from importlib import import_module
from typing import Any

from harness import contracts

_CONTRACTS = "Blueprint InputError Neutral PopulationProxy Proxy Range Score Space Unsupported"
_COMMANDS = "calibrate check correlate curves merge report run search select simulate train tune"
_HOMES = dict.fromkeys(_CONTRACTS.split(), contracts.__name__) | {
    "Result": "harness.reporting.result",
    "Sampler": "harness.commands.select.sampler",
    "catalogue": "harness.commands.listing",
    "score": "harness.commands.score",
}
__all__ = sorted([*_HOMES, *_COMMANDS.split()])


def __getattr__(name: str) -> Any:
    """Each is imported on first use, so that workers and `--help` load only what they need."""
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in __all__:
        return import_module("harness.commands.signatures").described(name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

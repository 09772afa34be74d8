"""Measure which cheap proxy ranks a search space correctly, and what it costs.

The names in `__all__`, `harness.contracts` and `harness.testing` are the public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness.contracts import (
    Blueprint,
    InputError,
    Neutral,
    PopulationProxy,
    Proxy,
    Range,
    Score,
    Space,
    Unsupported,
)

if TYPE_CHECKING:
    from harness.commands.calibrate.command import calibrate
    from harness.commands.check.command import check
    from harness.commands.correlate import correlate
    from harness.commands.listing import catalogue
    from harness.commands.merge import merge
    from harness.commands.run import report, run
    from harness.commands.score import score
    from harness.commands.search.command import search
    from harness.commands.select.command import select
    from harness.commands.simulate.command import simulate
    from harness.commands.train.command import train
    from harness.commands.tune.command import tune
    from harness.reporting.result import Result

__all__ = [
    "Blueprint",
    "InputError",
    "Neutral",
    "PopulationProxy",
    "Proxy",
    "Range",
    "Result",
    "Score",
    "Space",
    "Unsupported",
    "calibrate",
    "catalogue",
    "check",
    "correlate",
    "merge",
    "report",
    "run",
    "score",
    "search",
    "select",
    "simulate",
    "train",
    "tune",
]

# Imported on first use, so that workers and `--help` don't load what they won't need.
_HOMES = {
    "Result": "reporting.result",
    "calibrate": "commands.calibrate.command",
    "catalogue": "commands.listing",
    "check": "commands.check.command",
    "correlate": "commands.correlate",
    "merge": "commands.merge",
    "report": "commands.run",
    "run": "commands.run",
    "score": "commands.score",
    "search": "commands.search.command",
    "select": "commands.select.command",
    "simulate": "commands.simulate.command",
    "train": "commands.train.command",
    "tune": "commands.tune.command",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.{_HOMES[name]}"), name)

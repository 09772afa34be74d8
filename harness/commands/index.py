"""Every command, with what its help says. The command line and the package both read this."""

import gc
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NamedTuple

from pydantic.fields import FieldInfo

from harness.settings.models import Settings

KEYS = "[key=value ...]"


class Command(NamedTuple):
    """A function as `module:name`, which takes the file, if the command has one, and the keys."""

    target: str
    settings: str | None
    """The model of its keys. That module imports no large library, so help comes at once."""
    arguments: str
    summary: str
    example: str
    presenter: str = "present"
    """The function in its module that prints the result, and returns the exit status."""

    @property
    def needs_file(self) -> bool:
        """Whether its first argument is required."""
        return not self.arguments.startswith("[")

    @property
    def model(self) -> type[Settings] | None:
        """Its keys, if it has any."""
        return resolve_name(f"harness.{self.settings}") if self.settings else None

    def fields(self) -> Iterator[tuple[str, FieldInfo]]:
        """The keys that its help lists."""
        if model := self.model:
            yield from (
                each for each in model.model_fields.items() if each[0] not in model.unlisted
            )

    def function(self) -> Callable[..., Any]:
        """The function itself."""
        function: Callable[..., Any] = resolve_name(f"harness.commands.{self.target}")
        return function

    def load(self) -> ModuleType:
        """Import its module. Libraries last as long as the process, so no collection scans them."""
        name = f"harness.commands.{self.target.partition(':')[0]}"
        if name not in sys.modules:
            gc.disable()
            try:
                import_module(name)
                gc.freeze()
            finally:
                gc.enable()
        return sys.modules[name]


COMMANDS = {
    "run": Command(
        "run:run",
        "settings.models:RunSettings",
        "[study.toml] [key=value ...]",
        "Measure how well proxies rank architectures, and what they cost",
        "proxies=all spaces=nasnet",
    ),
    "report": Command(
        "run:report",
        "commands.settings:ReportSettings",
        "DIR [key=value ...]",
        "Write a study's reports again from stored results",
        "runs/my-study",
        presenter="present_report",
    ),
    "correlate": Command(
        "correlate:correlate",
        "commands.settings:CorrelateSettings",
        "FILE [key=value ...]",
        "Report on your own table of scores, with no training",
        "scores.csv truth=accuracy",
    ),
    "curves": Command(
        "curves.command:curves",
        "commands.curves.settings:CurvesSettings",
        "[LOG] [key=value ...]",
        "Find how few epochs are enough, from your training logs or from published curves",
        "lightning_logs metric=val_acc",
    ),
    "train": Command(
        "train.command:train",
        "commands.train.settings:TrainSettings",
        "[study.toml] [key=value ...]",
        "Train one architecture in full, and export it",
        "spaces=nasnet architectures=best.txt data=cifar10 preset=paper",
    ),
    "search": Command(
        "search.command:search",
        "commands.settings:SearchSettings",
        "[search.toml] [key=value ...]",
        "Search a space with NSGA-II, trading a proxy's score against size or latency",
        "proxies=rwe spaces=nasnet population=16 generations=10",
    ),
    "simulate": Command(
        "simulate.command:simulate",
        "commands.simulate.settings:SimulateSettings",
        "[settings.toml] [key=value ...]",
        "Simulate a genetic search on a noisy proxy",
        "taus=0.9,0.5 generations=10,100",
    ),
    "tune": Command(
        "tune.command:tune",
        "commands.settings:TuneSettings",
        "[tuning.toml] [key=value ...]",
        "Find a proxy's best settings with Optuna, and test them on unseen architectures",
        "proxies=rwe spaces=nasnet trials=20",
    ),
    "calibrate": Command(
        "calibrate.command:calibrate",
        "commands.settings:CalibrateSettings",
        "[study.toml] [key=value ...]",
        "Learn a combination of cheap proxies from a few trained architectures",
        "spaces=nasnet calibration=50",
    ),
    "select": Command(
        "select.command:select",
        "commands.settings:SelectSettings",
        "[selection.toml] [key=value ...]",
        "Spend a budget of trainings on finding the best architecture",
        "spaces=nb201 trainings=30 max_params=450000",
    ),
    "check": Command(
        "check.command:check",
        "commands.settings:CheckSettings",
        "DIR [key=value ...]",
        "Recompute a baseline study, and exit 1 if a proxy's fidelity has dropped",
        "runs/baseline rwe.images=640",
    ),
    "merge": Command(
        "store:merge",
        "commands.settings:MergeSettings",
        "FILE [key=value ...]",
        "Add another machine's stored results to this store",
        "other.sqlite store=runs/store.sqlite",
        presenter="present_merge",
    ),
    "store list": Command(
        "store:list_results",
        "commands.settings:ResultFilter",
        KEYS,
        "Show what is stored, by space, data, proxy and settings",
        "spaces=nasnet",
        presenter="present_list",
    ),
    "store remove": Command(
        "store:remove",
        "commands.settings:RemoveSettings",
        KEYS,
        "Remove stored results, after a confirmation",
        "proxies=rwe",
        presenter="present_removal",
    ),
    "store export": Command(
        "store:export",
        "commands.settings:ExportSettings",
        "DIR [key=value ...]",
        "Copy one study with its stored results, to hand to someone else",
        "runs/my-study out=for-a-colleague",
        presenter="present_export",
    ),
    "list": Command(
        "listing:listing",
        None,
        "[NAME]",
        "Show every proxy, space, data set and setting, with defaults",
        "rwe",
    ),
}

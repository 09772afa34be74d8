"""The command line: `python -m harness COMMAND [FILE] [key=value ...]`."""

import argparse
import gc
import io
import os
import signal
import sys
import textwrap
from collections.abc import Mapping, Sequence
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType
from typing import NamedTuple

from harness.contracts import InputError, Unsupported
from harness.settings.models import RunnerSettings, SampleSettings, Settings
from harness.settings.resolving import resolve
from harness.settings.sources import flatten, split_arguments
from harness.settings.values import check_keys, format_value
from harness.support.text import plain, unknown

PROGRAM = "python -m harness"
KEYS = "[key=value ...]"
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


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
        "present_report",
    ),
    "correlate": Command(
        "correlate:correlate",
        "commands.settings:CorrelateSettings",
        "FILE [key=value ...]",
        "Report on your own table of scores, with no training",
        "scores.csv truth=accuracy",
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
        "merge:merge",
        "commands.settings:MergeSettings",
        "FILE [key=value ...]",
        "Add another machine's stored results to this store",
        "other.sqlite store=runs/store.sqlite",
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


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    # A scheduler's request to stop deserves a partial report too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As stderr does. Redirected on Windows, it is cp1252, which lacks τ and many users' names.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(words)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as in `list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except SystemExit as stop:
        print(f"error: a plug-in called sys.exit({plain(stop)})", file=sys.stderr)
        return FAILED
    except (InputError, Unsupported, OSError, FloatingPointError) as error:
        print(f"error: {plain(str(error))}", file=sys.stderr)
        return FAILED if isinstance(error, FloatingPointError) else BAD_INPUT


def _dispatch(words: list[str]) -> int:
    if not words or words[0] in ("-h", "--help", "help"):
        print(_overview())
        return 0 if words else BAD_INPUT
    name, rest = words[0].lower(), words[1:]
    wants_help = not {"-h", "--help"}.isdisjoint(rest)
    if actions := [each for each in COMMANDS if each.startswith(f"{name} ")]:
        if not rest or rest[0].startswith("-"):
            print("\n\n".join(map(_help, actions)))
            return 0 if wants_help else BAD_INPUT
        name, rest = f"{name} {rest[0].lower()}", rest[1:]
    if name not in COMMANDS:
        raise unknown("command", name, actions or COMMANDS)
    if wants_help:
        print(_help(name))
        return 0
    return _run(name, *split_arguments(rest))


def _run(name: str, file: str | None, keys: dict[str, str]) -> int:
    command = COMMANDS[name]
    if file is None and command.needs_file:
        needed = command.arguments.split()[0]
        raise InputError(f"{name} needs a {needed}, as in: {PROGRAM} {name} {command.example}")
    if file is not None and command.arguments == KEYS:
        raise InputError(f"expected key=value, but found {file!r}")
    if model := command.model:
        _check_spelling(model, file, keys, command.needs_file)
    module = command.load()
    function = getattr(module, command.target.partition(":")[2])
    result = function(**keys) if file is None else function(file, **keys)
    return int(getattr(module, command.presenter)(result))


def _check_spelling(
    model: type[Settings], file: str | None, keys: Mapping[str, str], needs_file: bool
) -> None:
    """Refuse a typo before the command takes seconds to import its libraries.

    The command checks again, since calls from Python don't come this way. `check` and `train`
    rewrite their keys, so they are let be.
    """
    given = flatten(keys)
    if not issubclass(model, RunnerSettings):
        check_keys(model, given)
    elif issubclass(model, SampleSettings) and not needs_file:
        config = resolve(model, file, keys)
        # These two need NumPy. A saved study's own values are left to the command.
        if "data" in given:
            from harness.data.catalogue import check_name

            check_name(config.settings.data)
        if "truth" in given and config.truth.names:
            from harness.plan.truth import check_truth

            check_truth(config.truth, config.spaces.values())


def _overview() -> str:
    parser = argparse.ArgumentParser(
        PROGRAM,
        usage="%(prog)s COMMAND [FILE] [key=value ...]",
        description="Which cheap proxy can you trust on your search space, and what does it cost?",
        epilog=f"example: {PROGRAM} run {COMMANDS['run'].example}",
    )
    commands = parser.add_subparsers(metavar="COMMAND")
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.summary)
    return parser.format_help()


def _help(name: str) -> str:
    command = COMMANDS[name]
    lines = [f"usage: {PROGRAM} {name} {command.arguments}", "", f"{command.summary}.", ""]
    if model := command.model:
        lines.append("keys, with their defaults:")
        for key, field in model.model_fields.items():
            if key in model.unlisted:
                continue
            default = "..." if field.is_required() else format_value(field.default)
            lines += [f"  {key}={default}", textwrap.indent(field.description or "", " " * 6)]
        lines.append("")
    return "\n".join([*lines, f"example: {PROGRAM} {name} {command.example}"])

"""The command line: `python -m harness COMMAND [FILE] [key=value ...]`."""

import argparse
import io
import os
import signal
import sys
import textwrap
from collections.abc import Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from harness.commands.index import COMMANDS, KEYS
from harness.contracts import InputError, Unsupported
from harness.settings.models import RunnerSettings, SampleSettings, Settings
from harness.settings.resolving import resolve
from harness.settings.sources import gather, split_arguments
from harness.settings.values import check_keys, format_value
from harness.support.text import plain, unknown

PROGRAM = "python -m harness"
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def script() -> int:
    """The console script. Like `python -m`, it finds modules in the working folder."""
    folder, ours = str(Path.cwd()), str(Path(__file__).parent.parent)
    if any(PathFinder.find_spec(name, [folder]) for name in ("harness", "proxies", "spaces")):
        sys.path += [ours, folder]  # so that no namesake hides ours, here or in a worker
    else:
        sys.path.insert(0, folder)
    return main()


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
    module, function = command.load(), command.function()
    result = function(**keys) if file is None else function(file, **keys)
    return int(getattr(module, command.presenter)(result))


def _check_spelling(
    model: type[Settings], file: str | None, keys: Mapping[str, str], needs_file: bool
) -> None:
    """Refuse a typo before the command takes seconds to import its libraries.

    The command checks again, since calls from Python don't come this way. `check` and `train`
    rewrite their keys, so they are let be.
    """
    given = gather(None, keys)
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
    if command.model:
        lines.append("keys, with their defaults:")
        for key, field in command.fields():
            default = "..." if field.is_required() else format_value(field.default)
            lines += [f"  {key}={default}", textwrap.indent(field.description or "", " " * 6)]
        lines.append("")
    return "\n".join([*lines, f"example: {PROGRAM} {name} {command.example}"])

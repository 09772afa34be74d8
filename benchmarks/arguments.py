"""The command line of a benchmark that takes only the images and where to run."""

import sys
from collections.abc import Callable

from harness import InputError
from harness.settings.config import PLACEMENT_KEYS
from harness.settings.sources import split_arguments


def read_keys(words: list[str]) -> dict[str, str]:
    """`data=`, and any keys that say where to run. Others would change what is measured."""
    file, keys = split_arguments(words)
    if file or "data" not in keys or keys.keys() - {"data", *PLACEMENT_KEYS}:
        raise InputError(f"give data=, and if you wish {'=, '.join(sorted(PLACEMENT_KEYS))}=")
    return keys


def run_main(main: Callable[[list[str]], None]) -> None:
    """Call it with the command line's words. A mistake ends in one line, not a traceback."""
    try:
        main(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")

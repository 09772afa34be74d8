"""`merge`: add the results of another store to this one."""

from contextlib import closing
from pathlib import Path
from typing import Any

from harness.commands.settings import MergeSettings
from harness.contracts import InputError
from harness.evaluate.store import Store, open_existing
from harness.settings.sources import gather
from harness.settings.values import validate
from harness.support.console import say
from harness.support.text import count


def merge(other: str | Path, /, **settings: Any) -> int:
    """Copy what `store=` lacks from the store `other`, and return the number of results added."""
    target, source = validate(MergeSettings, gather(None, settings)).store, Path(other).expanduser()
    with open_existing(source) as theirs:
        if target.exists() and source.samefile(target):
            raise InputError(f"{source} can't be merged into itself. Name the other with store=.")
        with closing(Store(target)) as ours:
            return ours.add(theirs)


def present(added: int) -> int:
    """Print the result, and return the exit status."""
    say(f"Added {count(added, 'result')}.")
    return 0

"""Plain lines for the terminal or a log."""

import os
from collections.abc import Iterable
from pathlib import Path

import rich.console

from harness.support.text import plain


class Console(rich.console.Console):
    """Goes on in silence when its reader has left, as `head` does."""

    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def say(text: str, console: Console | None = None) -> None:
    """Print one line of plain text, by default on the standard output."""
    console = console or Console()
    console.print(plain(text), markup=False, highlight=False, emoji=False, soft_wrap=True)


def log(text: str) -> None:
    """Print one line of progress, apart from the results."""
    say(text, Console(stderr=True))


def conclude(lines: Iterable[str], out: Path) -> None:
    """Print a command's conclusions, and its report's path."""
    for line in (*lines, f"Report: {out / 'report.html'}"):
        say(line)

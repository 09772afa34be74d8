"""A study's first screen in the terminal."""

from rich import box, table
from rich.console import Console
from rich.text import Text

from harness.render.document import Cell, Code, Heading, Table, Verdict, flatten
from harness.reporting.result import Result
from harness.support import text


def show(result: Result, console: Console) -> None:
    """Print the verdict, each space's leading rows, the notes and the report's path."""
    for block in flatten(result.overview):
        if isinstance(block, Heading):
            console.print(Text(f"\n{text.plain(block.text)}", "bold underline"))
        elif isinstance(block, Verdict):
            console.print()
            _verdict(block, console)
        elif isinstance(block, Table):
            console.print()
            console.print(_table(block))
            _sentence(block.caption, "dim", console)
    if result.notes:
        console.print()
    for note in result.notes:
        # Left to the terminal to wrap, so that a command or a path can be copied whole.
        console.print(Text(f"Note: {text.plain(note)}", "yellow"), soft_wrap=True)
    console.print(Text(f"\nReport: {text.plain(result.out / 'report.html')}"), soft_wrap=True)


def _verdict(verdict: Verdict, console: Console) -> None:
    for position, item in enumerate(verdict.items):
        if isinstance(item, Code):
            console.print(Text(f"  {text.plain(item.text)}", "cyan"), soft_wrap=True)
        else:
            _sentence(item, "" if position else "bold", console)


def _sentence(words: str, style: str, console: Console) -> None:
    # A log keeps each sentence on one line, for grep.
    console.print(Text(text.plain(words), style), soft_wrap=not console.is_terminal)


def _table(source: Table) -> table.Table:
    shown = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, numeric in zip(source.columns, source.numeric, strict=True):
        title = Text(text.shorten(name, 20))
        shown.add_column(
            title, justify="right" if numeric else "left", no_wrap=numeric, overflow="fold"
        )
    for row in source.rows:
        cells = (str(cell) if isinstance(cell, Cell) else text.shorten(cell, 60) for cell in row)
        shown.add_row(*map(Text, cells))
    return shown

"""A study's result in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from harness.render.study import Result
from harness.render.text import duration, number, plain, span


def show(result: Result, console: Console) -> None:
    """Print each space's table, the verdict and the report's path."""
    for space, rows in result.fidelity.groupby("space"):
        numbers = ("n", "Spearman", "95% interval", "Kendall", "Cost")
        table = Table(
            Column("Proxy", overflow="fold"),
            *(Column(name, justify="right", no_wrap=True) for name in numbers),
            title=Text(plain(space), "bold"),
            title_justify="left",
            box=box.SIMPLE_HEAD,
            pad_edge=False,
            collapse_padding=True,
        )
        for row in rows.to_dict("records"):
            cells = (
                plain(row["proxy"]),
                f"{row['n']:,}",
                number(row["spearman"]),
                "undefined"
                if row["undefined"]
                else span(row["spearman_low"], row["spearman_high"]),
                number(row["kendall"]),
                duration(row["seconds"]),
            )
            table.add_row(*map(Text, cells), style="bold" if row["beats_size"] else None)
        console.print(table)
    for index, line in enumerate(result.verdict):
        console.print(Text(plain(line), "" if index else "bold"))
    console.print(Text(f"\nReport: {plain(result.out / 'report.html')}"), soft_wrap=True)

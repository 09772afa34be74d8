"""A study's reports and tables, from its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import matplotlib.figure
import pandas as pd
from rich import box, table
from rich.console import Console
from rich.text import Text

from harness.analyse.evidence import Evidence
from harness.analyse.fidelity import analyse
from harness.analyse.verdict import judge
from harness.plan.networks import GivesNetworks
from harness.render.document import (
    Block,
    Cell,
    Code,
    Document,
    Heading,
    Notes,
    Paragraph,
    TableBlock,
    Verdict,
    figures_of,
    flatten,
    html_fragment,
    write_csv,
    write_latex,
    write_report,
)
from harness.reporting import caveats, tables
from harness.reporting.retention import short_runs
from harness.reporting.sections import layout, lineage_note
from harness.reporting.verdict import verdict, write_verdict
from harness.support import text


@dataclass(frozen=True)
class Result(GivesNetworks):
    """A published study: its tables, its conclusions and the folder that holds its reports."""

    scores: pd.DataFrame = field(repr=False)
    fidelity: pd.DataFrame = field(repr=False)
    verdict: list[str]
    out: Path
    notes: list[str] = field(default_factory=list)
    crashed: int = 0
    """Evaluations that crashed, which the same command tries again."""
    figures: dict[str, matplotlib.figure.Figure] = field(default_factory=dict, repr=False)
    """The report's figures, by the names of their files."""
    overview: Sequence[Block] = field(default=(), repr=False)
    """The report's first screen, which the terminal and a notebook show too."""

    def _repr_html_(self) -> str:
        path = Paragraph(f"Report: {self.out / 'report.html'}")
        return html_fragment([*self.overview, Notes(self.notes), path])


def publish(
    evidence: Evidence,
    out: Path,
    extra: Sequence[Block] = (),
    lead: Sequence[str] = (),
    closing: Sequence[Block] = (),
) -> Result:
    """Write the tables and both reports. `lead` opens the verdict, and `extra` follows it.

    `closing` follows it too, and is also shown in the terminal and in a notebook.
    """
    notes = [*caveats.on_hardware(evidence.scores), *evidence.notes, *caveats.on_names(evidence)]
    evidence = replace(evidence, notes=notes)
    fidelity, retained = analyse(evidence), short_runs(evidence, out)
    if evidence.scores["space"].nunique() == 1:
        lead = [*lead, *(sentence for each in retained.values() for sentence in each.lead())]
    conclusion = [*lead, *verdict(fidelity, evidence)]
    spaces = {str(space): judge(rows) for space, rows in fidelity.groupby("space")}
    write_csv(evidence.scores, out / "scores.csv")
    write_csv(fidelity, out / "fidelity.csv")
    on_curves = {space: each.entry() for space, each in retained.items()}
    write_verdict(spaces, evidence, out / "verdict.json", on_curves)
    caption = _paper_caption(evidence, fidelity)
    write_latex(tables.for_paper(fidelity, caption, evidence.names), out / "fidelity.tex")
    overview, blocks = layout(evidence, fidelity, spaces, retained, lead, [*closing, *extra])
    overview += closing
    write_report(Document(evidence.title, blocks, evidence.setting), out)
    plots = {name: figure.plot for name, figure in figures_of(blocks).items()}
    return Result(
        evidence.scores, fidelity, conclusion, out, notes, evidence.crashed, plots, overview
    )


def _paper_caption(evidence: Evidence, fidelity: pd.DataFrame) -> str:
    metrics = text.listed(sorted(set(evidence.metric.values()))) or "the ground truth"
    return (
        f"Spearman correlation with {metrics}, with 95% intervals, on n architectures. Bold marks "
        "the best bet in each space, allowing for failures, for differences in n, and for cost "
        "among those that are practically equal."
        f"{lineage_note(fidelity)} {evidence.setting}"
    ).strip()


def show(result: Result, console: Console) -> None:
    """Print the verdict, each space's leading rows, the notes and the report's path."""
    for block in flatten(result.overview):
        if isinstance(block, Heading):
            console.print(Text(f"\n{text.plain(block.text)}", "bold underline"))
        elif isinstance(block, Verdict):
            console.print()
            _verdict(block, console)
        elif isinstance(block, TableBlock):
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


def _table(source: TableBlock) -> table.Table:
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

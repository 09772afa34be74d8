"""A report as plain blocks, written as Markdown and as one offline HTML page.

All text in a block is literal: each format escapes it.
"""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from harness.render.style import fix_layout, styled, svg
from harness.support import text

if TYPE_CHECKING:
    import matplotlib.figure

# Cyrillic stays as it is, since its commands need a font encoding that few papers load.
_CONVERTED = re.compile(r"[^\x00-\x7f\u0400-\u052f]+")


@dataclass(frozen=True)
class Heading:
    """A section's title. Level 2 headings make up the page's contents."""

    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    """Running text."""

    text: str


@dataclass(frozen=True)
class Verdict:
    """The report's conclusions, most important first, and any command that they advise."""

    items: Sequence[str | Code]


@dataclass(frozen=True)
class Notes:
    """Caveats, as a list. An empty one is left out of the report."""

    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    """Labels with their values."""

    items: Mapping[str, str]


@dataclass(frozen=True)
class Code:
    """Text to copy, such as a command."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Cell:
    """A number as shown, the value that it sorts by, and a fainter detail such as its interval."""

    text: str
    value: float = math.nan
    detail: str = ""
    bold: bool = False

    @classmethod
    def estimate(cls, row: Any, name: str, spec: str = "z.2f") -> Cell:
        """A row's column `name`, with the interval in `name_low` and `name_high`."""
        value, low, high = (row[name + end] for end in ("", "_low", "_high"))
        return cls(text.number(value, spec), value, text.span(low, high, spec))

    @classmethod
    def number(cls, value: float, spec: str = "z.2f") -> Cell:
        """A number, or a dash where there is none."""
        return cls(text.number(value, spec), value)

    @classmethod
    def duration(cls, seconds: float) -> Cell:
        """A time in the unit that suits it."""
        return cls(text.duration(seconds), seconds)

    @classmethod
    def p_value(cls, p: float) -> Cell:
        """A p-value to three places."""
        return cls(text.p_value(p), p)

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


@dataclass(frozen=True)
class TableBlock:
    """A sortable table. Strings are text, and cells are numbers."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    caption: str = ""

    @classmethod
    def of(cls, frame: pd.DataFrame, caption: str = "", spec: str = ".4g") -> TableBlock:
        """Show a frame's columns, with floats in the format `spec`."""

        def cell(value: object) -> str | Cell:
            if isinstance(value, float):
                return Cell.number(value, spec)
            return Cell(f"{value:,}", value) if type(value) is int else str(value)

        rows = [[cell(value) for value in row] for row in frame.itertuples(index=False)]
        return cls([str(column) for column in frame.columns], rows, caption)

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers."""
        columns = range(len(self.columns))
        return [any(isinstance(row[index], Cell) for row in self.rows) for index in columns]


@dataclass(frozen=True)
class Figure:
    """A plot drawn under `style.styled`, saved as figures/NAME.svg and figures/NAME.pdf."""

    name: str
    plot: matplotlib.figure.Figure
    caption: str = ""


@dataclass(frozen=True)
class Fold:
    """Blocks that stay hidden behind a title until the reader opens it."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Overview:
    """A first screen. On a wide page, its figure stands beside its other blocks."""

    blocks: Sequence[Block]


Block = Heading | Paragraph | Verdict | Notes | Facts | Code | TableBlock | Figure | Fold | Overview


@dataclass(frozen=True)
class Document:
    """A whole report."""

    title: str
    blocks: Sequence[Block]
    subtitle: str = ""


def flatten(blocks: Sequence[Block]) -> Iterator[Block]:
    """The blocks in reading order, with those of a fold or an overview in its place."""
    for block in blocks:
        yield from flatten(block.blocks) if isinstance(block, Fold | Overview) else [block]


def without(blocks: Sequence[Block], unwanted: Callable[[Block], bool]) -> list[Block]:
    """The blocks that are wanted, at any depth."""
    return [
        replace(block, blocks=without(block.blocks, unwanted))
        if isinstance(block, Fold | Overview)
        else block
        for block in blocks
        if not unwanted(block)
    ]


def figures_of(blocks: Sequence[Block]) -> dict[str, Figure]:
    """Each figure by the name of its files."""
    found: dict[str, Figure] = {}
    for position, block in enumerate(flatten(without(blocks, _is_empty))):
        if isinstance(block, Figure):
            stem = re.sub("[^a-z0-9]+", "-", block.name.lower())[:60].strip("-") or "figure"
            while stem in found:
                stem += f"-{position}"
            found[stem] = block
    return found


def write_report(document: Document, out: Path) -> Path:
    """Write report.md, report.html and figures/ in `out`, and return the page's path."""
    out.mkdir(parents=True, exist_ok=True)
    document = replace(document, blocks=without(document.blocks, _is_empty))
    files = {
        figure: _save(figure, out / "figures", stem)
        for stem, figure in figures_of(document.blocks).items()
    }
    for name, escape in (("report.md", text.markdown), ("report.html", None)):
        page = _template(name, escape).render(
            document=document, files=files, image=lambda figure: files[figure].read_bytes()
        )
        (out / name).write_text(page, encoding="utf-8", errors="replace")
    return out / "report.html"


def html_fragment(blocks: Sequence[Block]) -> str:
    """Blocks as HTML for another's page, such as a notebook. It needs no file or script."""
    return _template("fragment.html", None).render(
        blocks=without(blocks, _is_empty), image=lambda figure: svg(figure.plot).encode()
    )


def write_latex(tables: Sequence[TableBlock], path: Path) -> None:
    """Write tables for a paper that loads the booktabs package."""
    path.write_text(_template("tables.tex", _latex).render(tables=tables), encoding="utf-8")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a frame, with an apostrophe before any text that a spreadsheet would run."""
    safe = frame.rename(columns=_defuse)
    for name, column in safe.items():
        if not pd.api.types.is_numeric_dtype(column):
            safe[name] = column.map({value: _defuse(value) for value in column.dropna().unique()})
    path.parent.mkdir(parents=True, exist_ok=True)
    # With this line ending, the csv module quotes text that holds either half of it.
    safe.to_csv(path, index=False, lineterminator="\r\n", errors="replace")


def _defuse(value: object) -> object:
    """Mark a formula as text. A signed number is no formula."""
    is_formula = (
        isinstance(value, str)
        and re.match(r"[\t\r]|\s*[-+=@]", value)
        and not re.fullmatch(r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value)
    )
    return f"'{value}" if is_formula else value


def _is_empty(block: Block) -> bool:
    return isinstance(block, Notes) and not block.items


@styled()
def _save(figure: Figure, folder: Path, stem: str) -> Path:
    """Save a figure in both formats, and return the SVG file."""
    folder.mkdir(exist_ok=True)
    (folder / f"{stem}.svg").write_text(svg(figure.plot), encoding="utf-8")
    fix_layout(figure.plot)
    figure.plot.savefig(folder / f"{stem}.pdf", dpi=200, metadata={"CreationDate": None})
    return folder / f"{stem}.svg"


@cache
def _template(name: str, escape: Callable[[object], str] | None) -> jinja2.Template:
    """Load a template that escapes every value: with `escape`, or else as HTML."""

    def finalize(value: object) -> object:
        return value if escape is None or hasattr(value, "__html__") else escape(value)

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.render"),
        autoescape=escape is None,
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "base64": lambda content: base64.b64encode(content).decode(),
        "plain": text.plain,
        "fence": lambda code: "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))]),
    }
    return environment.get_template(f"{name}.jinja")


def _latex(value: object) -> str:
    """Text that LaTeX shows as it is, with commands for Greek letters, accents and signs."""

    def commands(found: re.Match[str]) -> str:
        return str(unicode_to_latex(found[0], unknown_char_warning=False))

    return _CONVERTED.sub(commands, text.latex(value))

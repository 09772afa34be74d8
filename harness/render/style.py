"""The look that all figures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, INK = "#CC79A7", "#56B4E9", "#1C2430"
GREY, FAINT = "#6B7480", "#E3E7EC"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, INK)

WIDTH = 7.2
"""Inches: the text width of a two-column paper."""

_STYLE: dict[str, Any] = {
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "text.color": INK,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 9,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "harness",  # the same figure gives the same bytes
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the house style, as `with styled():` or `@styled()`. Mathtext is off."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        # The browser finds a font for names in other scripts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


@styled()
def svg(plot: Figure) -> str:
    """A figure as an SVG document."""
    file = io.StringIO()
    plot.savefig(file, format="svg", dpi=200, metadata={"Date": None})
    return file.getvalue()


@styled()
def fix_layout(plot: Figure) -> None:
    """Keep a drawn figure's layout. The engine "none" would still draw it twice for each file."""
    plot.set_layout_engine(None)


class _Plot(Figure):
    """A notebook shows a plain Figure only once pyplot has been used."""

    def _repr_svg_(self) -> str:
        return svg(self)


def canvas(height: float, width: float = WIDTH) -> Figure:
    """An empty figure, sized in inches, that needs no display."""
    return _Plot(figsize=(width, height), layout="constrained")

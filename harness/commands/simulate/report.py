"""The report of a simulation."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib.figure
import numpy as np
import pandas as pd

from harness.commands.simulate import paper
from harness.commands.simulate.model import BOUND, CHECK_POINTS, Simulation, noise
from harness.commands.simulate.settings import SimulateSettings
from harness.render.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Figure,
    Heading,
    Notes,
    Paragraph,
    TableBlock,
    Verdict,
    write_csv,
    write_report,
)
from harness.render.style import GREY, canvas, styled
from harness.settings.values import format_command
from harness.support import text
from harness.support.optional import pygmo

STATISTICS = {"mean": ("Mean", "Table 2"), "std": ("Standard deviation", "Table 3")}
TAU_TOLERANCE = 0.005
MAX_SURFACES = 4
MAX_DRAWN_POINTS = 100


def publish(simulation: Simulation, table: pd.DataFrame, out: Path) -> None:
    """Write the table and both reports."""
    settings = simulation.settings
    blocks: list[Block] = [
        Verdict(verdict(settings, table)),
        *_outcomes(table),
        *_quantiles(table),
        *_noise(simulation, table),
        *_method(settings),
    ]
    subtitle = f"A genetic search on a noisy Rastrigin function, with {settings.repeats:,} repeats"
    write_csv(table, out / "simulation.csv")
    write_report(Document("How good does a proxy have to be?", blocks, subtitle), out)


def verdict(settings: SimulateSettings, table: pd.DataFrame) -> list[str]:
    """The conclusions, most important first."""
    last = table[table["generations"] == settings.generations[-1]]
    found = "; ".join(
        f"{row['mean']:.3f} ± {row['mean_se']:.5f} ({_tau_label(row['tau']).lower()})"
        for _, row in last.iterrows()
    )
    return [
        f"After {text.count(settings.generations[-1], 'generation')}, the true value found is "
        f"{found}. Each is a share of the maximum: the mean of {settings.repeats:,} searches, "
        "with its standard error.",
        *_agreement(table),
        _tau_check(table),
    ]


def _agreement(table: pd.DataFrame) -> Iterator[str]:
    gaps = (table["mean"] - table["paper_mean"]).abs().dropna()
    if gaps.empty:
        return
    yield (
        f"Means within {paper.TOLERANCE} of the paper's Table 2: "
        f"{(gaps <= paper.TOLERANCE).sum()} of {len(gaps)}. The largest gap is {gaps.max():.4f}, "
        f"for {_cell_name(table.loc[gaps.nlargest(1).index].iloc[0])}."
    )
    yield (
        f"Cells that differ from the paper's by more than sampling error: "
        f"{table['mean_differs'].sum()} in Table 2, and {table['std_differs'].sum()} in Table 3. "
        "The report names each."
    )


def _cell_name(row: "pd.Series[float]") -> str:
    return (
        f"{_tau_label(row['tau']).lower()} at {text.count(int(row['generations']), 'generation')}"
    )


def _tau_check(table: pd.DataFrame) -> str:
    miss = (table["achieved_tau"] - table["tau"]).abs().max()
    warning = f" That is over {TAU_TOLERANCE}: use a finer grid." if miss > TAU_TOLERANCE else ""
    return f"On fresh points, the taus achieved miss their targets by at most {miss:.4f}.{warning}"


def _outcomes(table: pd.DataFrame) -> Iterator[Block]:
    covered = table["paper_mean"].notna().any()
    yield Heading("What the search finds")
    yield Paragraph(
        "The search sees only the noisy function. Its best point is then scored on the original, "
        "as a share of the grid's maximum. Lower is better."
    )
    yield Figure("outcomes", _outcome_figure(table), "The mean, with bars of two standard errors.")
    for name, (title, source) in STATISTICS.items():
        theirs = table[f"paper_{name}"]
        beside = theirs.map(" (paper {:.3f})".format).where(theirs.notna(), "")
        details = table[f"{name}_se"].map("± {:.5f}".format) + beside
        credit = f" The paper's figures are from its {source}." if covered else ""
        yield _grid(table, name, ".3f", details, f"{title} ± its standard error.{credit}")
    if not covered:
        yield Paragraph("The paper has no figures for these settings.")
        return
    yield Heading("Cells that differ from the paper", 3)
    yield Paragraph(
        f"A cell is named if the gap exceeds {paper.STANDARD_ERRORS} standard errors of the "
        f"difference plus the paper's rounding, or {paper.TOLERANCE}."
    )
    differences = [
        f"{source}, {_cell_name(row)}: ours is {row[name]:.4f} ± {row[f'{name}_se']:.4f}, and the "
        f"paper's is {row[f'paper_{name}']:.3f}"
        + ("." if row[f"{name}_differs"] else ", which is within sampling error.")
        for name, (_, source) in STATISTICS.items()
        for _, row in table.iterrows()
        if row[f"{name}_differs"] or abs(row[name] - row[f"paper_{name}"]) > paper.TOLERANCE
    ]
    yield Notes(differences) if differences else Paragraph("None does.")


def _quantiles(table: pd.DataFrame) -> Iterator[Block]:
    yield Heading("The true quantile")
    yield Paragraph(
        "The paper calls its figures a top percentage, but they match a share of the maximum and "
        "not a quantile. This is the quantile: the share of grid points that are strictly better "
        "than the one found."
    )
    details = table["quantile_se"].map("± {:.4%}".format)
    yield _grid(table, "quantile", ".4%", details, "Mean quantile ± its standard error.")


def _grid(
    table: pd.DataFrame, column: str, spec: str, details: "pd.Series[str]", caption: str
) -> TableBlock:
    """Generations down and taus across, as in the paper."""
    rows = []
    for _, part in table.assign(detail=details).groupby("generations"):
        pairs = zip(part[column], part["detail"], strict=True)
        cells = [Cell(format(value, spec), value, detail) for value, detail in pairs]
        rows.append([Cell.number(int(part["generations"].iloc[0]), ","), *cells])
    return TableBlock(["Generations", *map(_tau_label, table["tau"].unique())], rows, caption)


def _noise(simulation: Simulation, table: pd.DataFrame) -> Iterator[Block]:
    yield Heading("The noise")
    caption = "The original and perturbed surfaces, under one draw of the noise."
    if simulation.values.ndim > 2:
        caption += " Variables past the second are at their best value."
    yield Figure("surfaces", _surface_figure(simulation), caption)
    columns = {"tau": "Target tau", "achieved_tau": "Achieved", "noise_width": "Width of the noise"}
    points = min(simulation.values.size, CHECK_POINTS)
    yield TableBlock.of(
        table.drop_duplicates("tau")[list(columns)].rename(columns=columns),
        f"{_tau_check(table)} It is tau-b on {points:,} points, with noise that played no part "
        "in solving for the width. The width is a share of the maximum.",
        ".4f",
    )


def _method(settings: SimulateSettings) -> Iterator[Block]:
    yield Heading("Method")
    yield Facts(
        {
            "Function": f"Rastrigin, {text.count(settings.dimensions, 'variable')} with "
            f"{settings.grid:,} points each from -{BOUND} to {BOUND}",
            "Noise": "Uniform, fixed for each point within a search, and new for each repeat",
            "Search": f"pygmo's sga on integer genes: {settings.population:,} individuals, "
            f"crossover {settings.crossover}, mutation {settings.mutation}, tournaments of 2",
            "Repeats": f"{settings.repeats:,}, from seed {settings.seed}. Cells share their "
            "starting points, and each search is scored at every listed generation",
            "Paper": paper.CREDIT,
            "Software": f"pygmo {pygmo().__version__}, NumPy {np.__version__}",
        }
    )
    changed = settings.model_dump(exclude_defaults=True, exclude={"workers", "out"})
    if settings.preset == "paper":  # where the default number of repeats is another
        changed["repeats"] = settings.repeats
    yield Code(format_command("python -m harness simulate", changed))


def _tau_label(tau: float) -> str:
    """The name of a level of noise."""
    return "Original" if tau == 1 else f"tau {tau}"


@styled()
def _surface_figure(simulation: Simulation) -> matplotlib.figure.Figure:
    """The first two variables, with the others at their best value, under each noise."""
    values, settings = simulation.values, simulation.settings
    kept = np.unique(np.linspace(0, settings.grid - 1, MAX_DRAWN_POINTS).round().astype(int))
    x = np.linspace(-BOUND, BOUND, settings.grid)[kept]
    axes = np.meshgrid(*[kept] * min(values.ndim, 2), indexing="ij")
    others = np.unravel_index(values.argmin(), values.shape)[2:]
    points = np.ravel_multi_index((*axes, *others), values.shape)
    errors = np.reshape([noise(settings.seed, at) for at in points.ravel().tolist()], points.shape)
    levels = np.unique(np.linspace(0, len(settings.taus) - 1, MAX_SURFACES).round().astype(int))
    heights = [values.take(points) + simulation.widths[level] * errors for level in levels]
    low, high = float(np.min(heights)), float(np.max(heights))
    figure = canvas(2.1)
    for position, (level, height) in enumerate(zip(levels, heights, strict=True), 1):
        if values.ndim == 1:
            plot = figure.add_subplot(1, len(levels), position, ylim=(low, high))
            plot.plot(x, height, linewidth=0.8)
        else:
            plot = figure.add_subplot(1, len(levels), position, projection="3d", zlim=(low, high))
            plot.plot_surface(
                *np.meshgrid(x, x),
                height,
                rcount=len(x),
                ccount=len(x),
                cmap="viridis",
                vmin=low,
                vmax=high,
                linewidth=0,
                antialiased=False,
                rasterized=True,
            )
            plot.set_box_aspect(None, zoom=0.88)
            plot.tick_params(labelsize=6, pad=-3)
            plot.locator_params(nbins=3)
        plot.set_title(_tau_label(settings.taus[level]))
    return figure


@styled()
def _outcome_figure(table: pd.DataFrame) -> matplotlib.figure.Figure:
    """The mean outcome by tau, with a line for each number of generations."""
    figure = canvas(2.9)
    plot = figure.subplots()
    for _, rows in table.groupby("generations"):
        label = text.count(rows["generations"].iloc[0], "generation")
        bars = plot.errorbar(rows["tau"], rows["mean"], 2 * rows["mean_se"], fmt=".-", label=label)
        plot.plot(rows["tau"], rows["paper_mean"], "x", color=bars[0].get_color())
    if table["paper_mean"].notna().any():
        plot.plot([], [], "x", color=GREY, label="The paper")
    plot.set(xlabel="Kendall's tau", ylabel="True value found (lower is better)", ylim=(0, None))
    plot.grid(axis="y")
    figure.legend(loc="outside right upper", ncols=1 + table["generations"].nunique() // 16)
    return figure

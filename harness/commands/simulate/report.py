"""The report of a simulation."""

import shlex
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import pandas as pd

from harness.commands.simulate import advice_report, noise, paper
from harness.commands.simulate.advice import Advice
from harness.commands.simulate.experiment import Experiment
from harness.commands.simulate.figures import outcomes, surfaces, tau_label
from harness.commands.simulate.rastrigin import BOUND
from harness.commands.simulate.result import SimulationResult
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
    Table,
    Verdict,
    write_csv,
    write_report,
)
from harness.settings.values import format_value
from harness.support import text
from harness.support.optional import pygmo

STATISTICS = {"mean": ("Mean", "Table 2"), "std": ("Standard deviation", "Table 3")}


def publish(result: SimulationResult, experiment: Experiment, advice: Sequence[Advice]) -> None:
    """Write the tables and both reports."""
    write_csv(result.simulation, result.out / "simulation.csv")
    if advice:
        write_csv(result.advice, result.out / "advice.csv")
        write_csv(result.changes, result.out / "changes.csv")
    write_report(document(experiment, result.simulation, advice), result.out)


def verdict(settings: SimulateSettings, table: pd.DataFrame, advice: Sequence[Advice]) -> list[str]:
    """The conclusions, most important first."""
    if settings.budget is not None:
        horizon = settings.generations[-1]
        answers = [advice_report.conclusion(each, settings.budget, horizon) for each in advice]
        return [*answers, advice_report.WARNING]
    last = table[table["generations"] == settings.generations[-1]]
    found = "; ".join(
        f"{row['mean']:.3f} ± {row['mean_se']:.5f} ({tau_label(row['tau']).lower()})"
        for _, row in last.iterrows()
    )
    return [
        f"After {text.count(settings.generations[-1], 'generation')}, the true value found is "
        f"{found}. Each is a share of the maximum: the mean of {settings.repeats:,} searches, "
        "with its standard error.",
        *_agreement(table),
        _tau_check(table),
    ]


def document(experiment: Experiment, table: pd.DataFrame, advice: Sequence[Advice]) -> Document:
    """The whole report."""
    settings = experiment.settings
    blocks: list[Block] = [Verdict(verdict(settings, table, advice))]
    if settings.budget is not None:
        blocks += advice_report.blocks(advice, settings.budget, settings.generations[-1])
    blocks += [*_outcomes(table), *_quantiles(table), *_noise(experiment, table)]
    return Document(
        "How good does a proxy have to be?",
        [*blocks, *_method(settings)],
        f"A genetic search on a noisy Rastrigin function, with {settings.repeats:,} repeats",
    )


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
    return f"{tau_label(row['tau']).lower()} at {text.count(int(row['generations']), 'generation')}"


def _tau_check(table: pd.DataFrame) -> str:
    miss = (table["achieved_tau"] - table["tau"]).abs().max()
    warning = (
        f" That is over {noise.TOLERANCE}: use a finer grid." if miss > noise.TOLERANCE else ""
    )
    return f"On fresh points, the taus achieved miss their targets by at most {miss:.4f}.{warning}"


def _outcomes(table: pd.DataFrame) -> Iterator[Block]:
    covered = table["paper_mean"].notna().any()
    yield Heading("What the search finds")
    yield Paragraph(
        "The search sees only the noisy function. Its best point is then scored on the original, "
        "as a share of the grid's maximum. Lower is better."
    )
    yield Figure("outcomes", outcomes(table), "The mean, with bars of two standard errors.")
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
) -> Table:
    """Generations down and taus across, as in the paper."""
    rows = []
    for _, part in table.assign(detail=details).groupby("generations"):
        pairs = zip(part[column], part["detail"], strict=True)
        cells = [Cell(format(value, spec), value, detail) for value, detail in pairs]
        rows.append([Cell.number(int(part["generations"].iloc[0]), ","), *cells])
    return Table(["Generations", *map(tau_label, table["tau"].unique())], rows, caption)


def _noise(experiment: Experiment, table: pd.DataFrame) -> Iterator[Block]:
    yield Heading("The noise")
    caption = "The original and perturbed surfaces, under one draw of the noise."
    if experiment.values.ndim > 2:
        caption += " Variables past the second are at their best value."
    yield Figure("surfaces", surfaces(experiment), caption)
    columns = {"tau": "Target tau", "achieved_tau": "Achieved", "noise_width": "Width of the noise"}
    points = min(experiment.values.size, noise.CHECK_POINTS)
    yield Table.of(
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
            "Software": f"pygmo {pygmo().__version__}, NumPy {version('numpy')}",
        }
    )
    changed = settings.model_dump(exclude_defaults=True, exclude={"workers", "out"})
    if settings.preset == "paper":  # where the default number of repeats is another
        changed["repeats"] = settings.repeats
    keys = [f"{key}={format_value(value)}" for key, value in changed.items()]
    yield Code(shlex.join(["python", "-m", "harness", "simulate", *keys]))

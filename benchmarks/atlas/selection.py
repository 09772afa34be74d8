"""What `select` finds on the published tables with validation figures, beside its rivals."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from benchmarks.search_quality import mean_interval, mostly_agree, over_seeds
from benchmarks.select_quality import LARGEST, PLAIN, SELECT, TPE, UNSCREENED, WITHIN, selections
from harness.commands.select.strategy import OUTLOOK
from harness.render.document import Block, Cell, Paragraph, TableBlock
from harness.support.text import DASH

BUDGETS = (6, 30)
# The constants of select were chosen with other seeds than these.
SHARED: dict[str, Any] = {"seed": 10_000, "seeds": 20, "pool": 1000}
CASES: dict[str, dict[str, Any]] = {
    "nb201": {"spaces": "nb201", "screen": [12]},
    "nb201 within 450,000 parameters": {"spaces": "nb201", "screen": [12], "max_params": 450_000},
    "nb101": {"spaces": "nb101", "screen": [12, 36]},
}
Row = list[str | Cell]


def measure(case: str, placement: Mapping[str, Any]) -> pd.DataFrame:
    """A row of figures for each budget and seed. No images are needed."""
    keys = {**placement, **SHARED, **CASES[case]}
    return pd.concat(
        selections(None, {**keys, "trainings": budget}).assign(case=case, trainings=budget)
        for budget in BUDGETS
    )


def answer(seeds: pd.DataFrame) -> str:
    """For the first screen."""
    case = seeds.case.iloc[0]
    found = [
        f"For {budget} trainings' worth of epochs, it finds {over_seeds(own[SELECT])}, plain "
        f"screening {over_seeds(own[PLAIN])}, largest first {over_seeds(own[LARGEST])} and TPE "
        f"{over_seeds(own[TPE])}."
        for budget, own in seeds[seeds.case == case].groupby("trainings")
    ]
    leads = [own[SELECT] - own[PLAIN] for _, own in seeds.groupby(["case", "trainings"])]
    ahead = sum(not mostly_agree(lead) and mean_interval(lead)[1] > 0 for lead in leads)
    return (
        f"To find the best network on a budget, use select with screen=. These test accuracies on "
        f"{case} are of winners that were chosen on validation. {' '.join(found)} TPE has no short "
        "runs, and its first ten trials are random. select is shown to be ahead of plain screening "
        f"in {ahead} of the {len(leads)} tests below."
    )


def glance(seeds: pd.DataFrame) -> TableBlock:
    """Each method's winner, for each table and budget."""
    methods = (SELECT, PLAIN, UNSCREENED, LARGEST, TPE)
    return TableBlock(
        ["Table", "Trainings", *(name[0].upper() + name[1:] for name in methods)],
        _rows(seeds, seeds[list(methods)], "z.2f"),
        "The winner's test accuracy (%) on CIFAR-10. Every method chooses on validation accuracy, "
        "and spends the same epochs. The first two start with short runs. Each of "
        f"{SHARED['seeds']} seeds draws a fresh pool. Their mean has its 95% Student interval, "
        "unless most seeds agree exactly.",
    )


def blocks(seeds: pd.DataFrame) -> Iterator[Block]:
    """The section's text and table."""
    rivals = [PLAIN, UNSCREENED, LARGEST, TPE]
    yield Paragraph(
        "The command select trains a few architectures, learns from their wiring, and picks the "
        "next. With screen=, it starts with short runs: 12 epochs of 200 on nb201, and 12 and then "
        "36 of 108 on nb101. Here published runs stand in for the trainings, so nb101 has only the "
        "20,001 networks whose short runs we have."
    )
    yield Paragraph(
        f"Plain screening gives the same runs to the largest of {SHARED['pool']:,} candidates, and "
        "largest first trains those in full. select starts from the same candidates, and adds "
        "mutations of its best. TPE is Optuna's default sampler on the cell's six operations, with "
        "full trainings. It pays for no repeat and for no network past the limit, and its first "
        "ten trials are random. It was not run on nb101, where most of what it could propose has "
        "no validation figure."
    )
    yield TableBlock(
        ["Table", "Trainings", *(f"Over {rival}" for rival in rivals)],
        _rows(seeds, seeds[rivals].rsub(seeds[SELECT], axis="index"), "+z.2f"),
        "The lead of select in points of test accuracy, paired by seed, with 95% intervals. "
        "select.csv has every seed.",
    )
    yield Paragraph(
        "The constants of select were chosen on these tables with other seeds, so expect less on "
        f"a new space. Without short runs, its report predicts the gain from {OUTLOOK} more "
        "trainings, with a range that should hold 9 times in 10. It held in "
        f"{seeds[WITHIN].sum():.0f} of these {len(seeds)} selections."
    )


def _rows(seeds: pd.DataFrame, figures: pd.DataFrame, spec: str) -> list[Row]:
    return [
        [str(case), str(budget)]
        + [over_seeds(each, spec) if each.notna().any() else Cell(DASH) for _, each in own.items()]
        for (case, budget), own in figures.groupby([seeds.case, seeds.trainings], sort=False)
    ]

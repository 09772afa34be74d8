"""What `select` finds on the published tables, beside its simple rivals."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from benchmarks.atlas.results import SEED
from benchmarks.search_quality import over_seeds
from benchmarks.select_quality import LEAD, RIVALS, WITHIN, selections
from harness.commands.select.strategy import OUTLOOK
from harness.render.document import Block, Cell, Paragraph, TableBlock

SHARED: dict[str, Any] = {"seed": SEED, "seeds": 10, "trainings": 30, "pool": 1000}
CASES: dict[str, dict[str, Any]] = {
    "nb201/cifar10": {"spaces": "nb201", "truth": "cifar10"},
    "nb201/cifar10 within 450,000 parameters": {"spaces": "nb201", "max_params": 450_000},
    "nb201/cifar100": {"spaces": "nb201", "truth": "cifar100"},
    "nb201/imagenet16-120": {"spaces": "nb201", "truth": "imagenet16-120"},
    "nb101": {"spaces": "nb101"},
}


def measure(case: str, placement: Mapping[str, Any]) -> pd.DataFrame:
    """A row of figures for each seed. No images are needed."""
    return selections(None, {**placement, **SHARED, **CASES[case]}).assign(case=case)


def blocks(seeds: pd.DataFrame) -> Iterator[Block]:
    """The section's text and table."""
    rows: list[list[str | Cell]] = [
        [str(case), *(over_seeds(own[rival]) for rival in RIVALS), over_seeds(own[LEAD], "+z.2f")]
        for case, own in seeds.groupby("case", sort=False)
    ]
    yield Paragraph(
        "The command select trains a few architectures, learns from their wiring, and picks the "
        "next. Here a published table stands in for the trainings. Its rivals train the largest "
        f"networks first, or random ones. All three start from the same {SHARED['pool']:,} "
        "candidates, to which only select adds mutations of its best."
    )
    yield TableBlock(
        ["Table", *(figure.capitalize() for figure in (*RIVALS, LEAD))],
        rows,
        f"The winner's test accuracy (%) after {SHARED['trainings']} trainings. It is chosen on "
        "validation where the table has that, and else on this figure, which then flatters all "
        f"three. Each of {SHARED['seeds']} seeds draws a fresh pool. Their mean has its 95% "
        "Student interval, unless most seeds agree exactly. The difference is paired.",
    )
    yield Paragraph(
        "The constants of select were chosen on nb201 and nbmacro, so nb101 is the independent "
        f"test. Its report also predicts the gain from {OUTLOOK} more trainings, with a range that "
        f"should hold 9 times in 10. It held in {seeds[WITHIN].sum():.0f} of these {len(seeds)} "
        "selections."
    )

"""How few epochs are enough on each published benchmark, from the report of `curves`."""

import pandas as pd

from benchmarks.atlas.results import REPORTS
from harness.commands.curves.settings import CurvesSettings
from harness.render.document import Cell, TableBlock
from harness.support.text import listed

TARGET = CurvesSettings().target


def stopping_points() -> pd.DataFrame:
    """For each space and metric, the first epoch that is enough, or else the best early one."""
    curves = pd.read_csv(REPORTS / "curves" / "curves.csv")
    keys = ["space", "metric"]
    curves["full"] = curves.groupby(keys).epoch.transform("max")
    early = curves[curves.early]
    chosen = [
        own.epoch[own.enough].idxmin() if own.enough.any() else own.spearman.idxmax()
        for _, own in early.groupby(keys, sort=False)
    ]
    return curves.loc[chosen]


def answer(points: pd.DataFrame) -> str:
    """For the first screen."""
    stopped = points.enough & ~points.metric.str.contains("separate")
    enough = points[stopped].sort_values("epoch").drop_duplicates("space")
    found = [
        f"epoch {row.epoch:g} of {row.full:g} on {row.space}, by {row.metric}"
        for row in enough.itertuples()
    ]
    never = [
        str(space)
        for space in points.space.unique()
        if space not in set(points.space[points.enough])
    ]
    return (
        f"Full-length runs keep their final ranking, at Spearman {TARGET}, if they are stopped at "
        f"{', or at '.join(found)}."
        + (f" On {listed(never)}, no published short run is enough." if never else "")
    )


def glance(points: pd.DataFrame) -> TableBlock:
    """One row for each space and metric."""
    rows: list[list[str | Cell]] = [
        [
            row.space,
            row.metric,
            Cell.number(row.n, ","),
            f"{row.epoch:g} of {row.full:g}",
            Cell.estimate(row, "spearman"),
            "Yes" if row.enough else "No",
        ]
        for _, row in points.iterrows()
    ]
    return TableBlock(
        ["Space", "Ranked by", "n", "Epochs", "Spearman", "Enough"],
        rows,
        f"The first epoch from which the correlation with the final test accuracy is safely above "
        f"{TARGET}, or else the best short run, with 95% intervals. darts has no validation "
        "figures. The report in reports/curves has every epoch, and what pruners save.",
    )

"""Whether each proxy has kept the fidelity of a baseline study."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from harness.support import text

MIN_TOLERANCE = 0.02
"""Allows for other hardware's rounding, which can reorder near ties."""
STANDARD_ERRORS = 3
MIN_SCORED_SHARE = 0.9
COLUMNS = [
    "space",
    "proxy",
    "n",
    "baseline",
    "spearman",
    "tolerance",
    "seconds",
    "passed",
    "reason",
]

Row = Mapping[Any, Any]


def compare(
    baseline: pd.DataFrame, now: pd.DataFrame, pairs: Mapping[str, str], tolerance: float | None
) -> pd.DataFrame:
    """Judge two fidelity tables. `pairs` maps each row of `now` to its row in `baseline`."""
    before = {(row["space"], row["proxy"]): row for row in baseline.to_dict("records")}
    rows: list[Row] = []
    for row in now.to_dict("records"):
        old = before.get((row["space"], pairs.get(row["proxy"])))
        if old and math.isfinite(old["spearman"]):
            allowed = _tolerance(old, row) if tolerance is None else tolerance
            reason = _failure(old, row, allowed)
            judged: dict[Any, Any] = {
                "baseline": old["spearman"],
                "tolerance": allowed,
                "passed": not reason,
            }
            rows.append(row | judged | {"reason": reason})
    return pd.DataFrame(rows, columns=COLUMNS)


def _tolerance(old: Row, new: Row) -> float:
    """Only the baseline's spread counts, or a noisier proxy would widen its own tolerance."""
    if math.isnan(old["spearman_sd"]):
        return MIN_TOLERANCE
    error = old["spearman_sd"] * math.sqrt(1 / old["repeats"] + 1 / max(new["repeats"], 1))
    return float(max(MIN_TOLERANCE, STANDARD_ERRORS * error))


def _failure(old: Row, new: Row, tolerance: float) -> str:
    if new["n"] < MIN_SCORED_SHARE * old["n"]:
        return f"scores {new['n']} of {old['n']}"
    if math.isnan(new["spearman"]):
        return str(new["undefined"])
    # The margin covers the rounding of a number that went through a file.
    return "fidelity dropped" if old["spearman"] - new["spearman"] > tolerance + 1e-9 else ""


TITLE = "### Fidelity gate:"
HEADER = ("Space", "Proxy", "n", "Baseline", "Now", "Change", "Allowed", "Cost", "Result")


def markdown(passed: bool, table: pd.DataFrame, setting: str, notes: Sequence[str]) -> str:
    """A heading, a row for each proxy with the failures first, and the notes."""
    rows = [
        (
            text.markdown(row["space"]),
            text.markdown(row["proxy"]),
            f"{row['n']:,}",
            text.number(row["baseline"], "z.3f"),
            text.number(row["spearman"], "z.3f"),
            text.number(row["spearman"] - row["baseline"], "+z.3f"),
            text.number(-row["tolerance"], "z.3f"),
            text.duration(row["seconds"]),
            "pass" if row["passed"] else f"FAIL: {text.markdown(row['reason'])}",
        )
        for row in table.sort_values("passed", kind="stable").to_dict("records")
    ]
    widths = [max(3, *map(len, column)) for column in zip(HEADER, *rows, strict=True)]
    cells = [HEADER, ["-" * width for width in widths], *rows]
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
    title = f"{TITLE} {'passed' if passed else 'failed'}"
    caption = f"Spearman on the baseline's architectures. {setting}"
    return "\n\n".join([title, "\n".join(lines), *map(text.markdown, [caption, *notes])]) + "\n"

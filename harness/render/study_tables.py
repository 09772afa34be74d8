"""The tables of a fidelity study."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from harness.analyse.evidence import BASELINES
from harness.analyse.population import usable_scores
from harness.render.document import Cell, Table
from harness.render.text import duration, number, shorten, span

MAX_CAUSES = 100

Row = Mapping[Any, Any]


def ranking(rows: pd.DataFrame) -> Table:
    """One space's main results."""
    columns: dict[str, list[str | Cell]] = {
        "Spearman": _estimates(rows, "spearman"),
        "Kendall": _estimates(rows, "kendall"),
        "Gain over size": _estimates(rows, "difference"),
        "Cost": [Cell(duration(seconds), seconds) for seconds in rows["seconds"]],
        "Note": [remark(row) for row in rows.to_dict("records")],
    }
    caption = "Rank correlation of one evaluation with the ground truth, with 95% intervals."
    return _table(rows, columns, f"{rows['space'].iloc[0]}. {caption}")


def details(rows: pd.DataFrame, metric: str) -> Table:
    """One space's further statistics."""
    columns: dict[str, list[str | Cell]] = {
        "Size-controlled": _estimates(rows, "partial"),
        "Within the top": _estimates(rows, "top_spearman"),
        "k": [Cell(f"{k:,}" if k else "", k) for k in rows["k"]],
        "Precision at k": _estimates(rows, "precision"),
        "Regret at k": _estimates(rows, "regret", ".3g"),
        "p": [Cell(_p_value(p), p) for p in rows["spearman_p"]],
        "Tied pairs": [Cell(number(share, ".0%"), share) for share in rows["tied_pairs"]],
    }
    top = f" The top holds up to {rows['top_n'].max():,}." if rows["top_n"].any() else ""
    caption = f"Regret is in units of {metric}; p is Spearman's, uncorrected.{top}"
    return _table(rows, columns, caption)


def failures(scores: pd.DataFrame) -> Table:
    """Evaluations without a score, by cause."""
    lost = scores[usable_scores(scores).isna()]
    causes = pd.DataFrame(
        {
            "Proxy": lost["proxy"],
            "Space": lost["space"],
            "Status": lost["status"].replace("ok", "failed"),
            "Cause": [shorten(c, 200) if isinstance(c, str) else "" for c in lost["cause"]],
        }
    )
    counts = causes.groupby(list(causes.columns)).size().reset_index(name="Evaluations")
    counts = counts.sort_values("Evaluations", ascending=False, kind="stable")
    more = f"The {MAX_CAUSES} commonest causes; scores.csv has all."
    return Table.of(counts.head(MAX_CAUSES), more if len(counts) > MAX_CAUSES else "")


def remark(row: Row) -> str:
    """What a reader should know about one row of the fidelity table."""
    flags = {
        f"undefined: {row['undefined']}": row["undefined"],
        "baseline": row["proxy"] in BASELINES,
        "beats size": row["beats_size"],
        "backwards": row["spearman_joint_high"] < 0,
    } | {f"{row[name]:,} {name}": row[name] for name in ("failed", "unsupported", "missing")}
    return ", ".join(flag for flag, applies in flags.items() if applies)


def _table(rows: pd.DataFrame, columns: Mapping[str, list[str | Cell]], caption: str) -> Table:
    """Put each proxy's name and n before the columns that have anything to show."""
    shown: dict[str, list[str | Cell]] = {
        "Proxy": list(rows["proxy"]),
        "n": [Cell(f"{n:,}", n) for n in rows["n"]],
    }
    shown |= {name: cells for name, cells in columns.items() if any(map(_has_content, cells))}
    return Table(list(shown), list(zip(*shown.values(), strict=True)), caption)


def _has_content(cell: str | Cell) -> bool:
    return bool(str(cell)) and (isinstance(cell, str) or pd.notna(cell.value))


def _estimates(rows: pd.DataFrame, name: str, spec: str = "z.2f") -> list[str | Cell]:
    values = rows[[name, f"{name}_low", f"{name}_high"]].to_numpy(float).tolist()
    return [Cell(number(value, spec), value, span(low, high, spec)) for value, low, high in values]


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p, ".3f")

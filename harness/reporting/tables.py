"""A study's tables. Each takes one space's rows, of the fidelity table or of the scores."""

from dataclasses import replace
from typing import Any

import pandas as pd

from harness.analyse.evidence import on_one_hardware
from harness.analyse.population import usable_scores
from harness.analyse.verdict import Judgement, backwards
from harness.registry import BASELINES
from harness.render.document import Cell, Table
from harness.support import text

MAX_ROWS = 100
LEADING_ROWS = 4
FEW_ROWS = 8
"""A study with no more proxies than this shows them all on its first screen."""
PAPER_COLUMNS = 4
"""The spaces that fit across a page."""


def leading(found: Judgement, versus: str) -> Table:
    """The best bet and those next in line, each family's best, a baseline and any named rival."""
    ranked = found.ranked
    shown = {versus, *ranked["proxy"].head(FEW_ROWS if len(ranked) <= FEW_ROWS else LEADING_ROWS)}
    shown |= {*ranked.drop_duplicates("family")["proxy"]}
    shown |= {*ranked["proxy"][ranked["proxy"].isin(BASELINES)].head(1)}
    rows = ranked[ranked["proxy"].isin(shown)]
    records = rows.to_dict("records")
    caption = (
        "Spearman is 1 for a perfect ranking and 0 for a random one, with its 95% interval in "
        "brackets. n counts the architectures."
    )
    if rows["n"].nunique() > 1:
        caption += " The order allows for luck, which is greater where n is small."
    if len(rows) < len(found.rows):
        caption += f" These are {len(rows)} of the report's {len(found.rows)} proxies."
    columns: dict[str, list[Any]] = {
        "Proxy": list(rows["proxy"]),
        "Spearman": [Cell.estimate(row, "spearman") for row in records],
        "n": [Cell.number(n, ",") for n in rows["n"]],
        "Cost": [Cell.duration(seconds) for seconds in rows["seconds"]],
    }
    if versus:
        columns[f"Minus {versus}"] = [
            Cell.estimate(r, "versus_difference", "+z.2f") for r in records
        ]
    return _table(columns | {"Remark": _remarks(rows)}, caption)


def ranking(rows: pd.DataFrame, caption: str) -> Table:
    """The headline figures, without the columns that nothing is known for."""
    records = rows.to_dict("records")
    return _table(
        {
            "Proxy": list(rows["proxy"]),
            "n": [Cell.number(n, ",") for n in rows["n"]],
            "Spearman": [Cell.estimate(row, "spearman") for row in records],
            "Kendall": [Cell.estimate(row, "kendall") for row in records],
            "Gain over size": [Cell.estimate(row, "difference", "+z.2f") for row in records],
            "Cost": [Cell.duration(seconds) for seconds in rows["seconds"]],
            "Remark": _remarks(rows),
        },
        caption,
    )


def details(rows: pd.DataFrame, metric: str) -> Table:
    """The statistics beyond the headline."""
    ranked = rows.dropna(subset="spearman")
    records = ranked.to_dict("records")
    return _table(
        {
            "Proxy": [row["proxy"] for row in records],
            "Size controlled": [Cell.estimate(row, "partial") for row in records],
            "Within the top": [Cell.estimate(row, "top_spearman") for row in records],
            "k": [Cell.number(k, ",") for k in ranked["k"]],
            "Precision at k": [Cell.estimate(row, "precision") for row in records],
            "Regret at k": [Cell.estimate(row, "regret", "z.3g") for row in records],
            "Tied pairs": [Cell.number(row["tied_pairs"], ".0%") for row in records],
            "p, Spearman": [Cell(text.p_value(p), p) for p in ranked["spearman_p"]],
            "p, Kendall": [Cell(text.p_value(p), p) for p in ranked["kendall_p"]],
            "p, adjusted": [Cell(text.p_value(p), p) for p in ranked["chance_p"]],
        },
        "Size controlled: Spearman among networks of the same size. Within the top: Spearman "
        f"among the truly best architectures (up to {rows['top_n'].max():,}). Precision: the share "
        "of the k best-scored that are among the k truly best. Regret: how far their mean falls "
        f"short of those k, in {metric}. The p-values are two-sided, and only the last allows for "
        "the number of proxies. It comes from random draws, and is never below 0.0005.",
    )


def against_rival(rows: pd.DataFrame, versus: str) -> Table:
    """Each proxy's paired difference from the named rival."""
    rows = rows.dropna(subset="versus_difference")
    return _table(
        {
            "Proxy": list(rows["proxy"]),
            "Shared n": [Cell.number(n, ",") for n in rows["versus_n"]],
            "Difference": [
                Cell.estimate(r, "versus_difference", "+z.2f") for _, r in rows.iterrows()
            ],
            "p": [Cell(text.p_value(p), p) for p in rows["versus_difference_p"]],
        },
        f"Spearman minus that of {versus}, on the architectures that both scored. The 95% "
        "intervals and the two-sided p-values do not allow for the number of proxies.",
    )


def for_paper(fidelity: pd.DataFrame, caption: str) -> list[Table]:
    """Proxies down and spaces across. This one takes the rows of all spaces."""
    means = fidelity.groupby("proxy")["spearman"].mean()
    proxies = list(means.sort_values(ascending=False, kind="stable").index)
    columns, has_one_space = {}, fidelity["space"].nunique() == 1
    for space, rows in fidelity.groupby("space"):
        sizes = set(rows["n"][rows["spearman"].notna()])
        cells = {}
        for _, row in rows.dropna(subset="spearman").iterrows():
            cell = Cell.estimate(row, "spearman")
            detail = f"{cell.detail} ({row.n:,})" if len(sizes) > 1 else cell.detail
            cells[row.proxy] = replace(cell, detail=detail.strip(), bold=row.best_bet)
        name = f"Spearman on {space}" if has_one_space else str(space)
        title = f"{name} (n = {min(sizes):,})" if len(sizes) == 1 else f"{name} (n)"
        columns[title] = [cells.get(proxy, Cell(text.DASH)) for proxy in proxies]
    if has_one_space:
        own = [row for _, row in fidelity.set_index("proxy").loc[proxies].iterrows()]
        columns["Kendall"] = [Cell.estimate(row, "kendall") for row in own]
        if fidelity["seconds"].notna().any():
            columns["Cost"] = [Cell.duration(row.seconds) for row in own]
    titles, pages = list(columns), []
    for start in range(0, len(titles), PAPER_COLUMNS):
        shown = titles[start : start + PAPER_COLUMNS]
        body = zip(proxies, *(columns[title] for title in shown), strict=True)
        pages.append(Table(["Proxy", *shown], list(body), caption))
    return pages


def failures(scores: pd.DataFrame) -> Table:
    """Evaluations without a score, counted by cause."""
    lost = scores[usable_scores(scores).isna()]
    unmarked = lost["status"] == "ok"
    lost = lost.assign(
        status=lost["status"].mask(unmarked, "failed"),
        cause=lost["cause"].astype(object).fillna("").mask(unmarked, "the score is not finite"),
    )
    counts = lost.groupby(["proxy", "status", "cause"]).size()
    counts = counts.sort_values(ascending=False, kind="stable")
    shown = counts.head(MAX_ROWS).reset_index(name="count")
    shown["cause"] = [text.shorten(str(cause), 300) for cause in shown["cause"]]
    more = f" These are the {MAX_ROWS} commonest of {len(counts):,}."
    return Table.of(
        shown.rename(columns=str.capitalize),
        f"{len(lost):,} of {len(scores):,} evaluations gave no score, and are left out of their "
        f"proxy's statistics.{more if len(counts) > MAX_ROWS else ''}",
    )


def score_ranges(scores: pd.DataFrame) -> Table:
    """What can be said of scores without ground truth."""
    values = on_one_hardware(scores).assign(score=usable_scores(scores))
    values = values.sort_values("proxy", key=lambda names: names.map(text.natural), kind="stable")
    by_proxy = values.dropna(subset="score").groupby("proxy", sort=False)
    names = {"Lowest": "min", "Median": "median", "Highest": "max"}
    summary = by_proxy["score"].agg(["count", "min", "median", "max"])
    return _table(
        {
            "Proxy": list(summary.index),
            "Scores": [Cell.number(count, ",") for count in summary["count"]],
            **{name: [Cell.number(v, ".4g") for v in summary[key]] for name, key in names.items()},
            "Cost": [Cell.duration(mean) for mean in by_proxy["seconds"].mean()],
        },
        "Higher is better. Every score is in scores.csv.",
    )


def _remarks(rows: pd.DataFrame) -> list[str]:
    """What a reader must know before quoting each row."""
    remarks = []
    for row, is_backwards in zip(rows.to_dict("records"), backwards(rows), strict=True):
        loses_to_smallest = -row["baseline_spearman"] > row["spearman"]
        flags = {
            f"undefined: {row['undefined']}": row["undefined"],
            "best bet": row["best_bet"],
            "ranks backwards": is_backwards,
            "beats size": row["beats_size"] and not loses_to_smallest,
            "beats size, but not size reversed": row["beats_size"] and loses_to_smallest,
            "beats chance": row["beats_chance"] and not row["beats_size"],
        }
        flags |= {f"{row[s]:,} {s}": row[s] for s in ("failed", "unsupported", "missing")}
        remarks.append("; ".join(flag for flag, holds in flags.items() if holds))
    return remarks


def _table(columns: dict[str, list[Any]], caption: str) -> Table:
    filled = {
        name: cells
        for name, cells in columns.items()
        if name == "Proxy" or any(str(cell) not in ("", text.DASH) for cell in cells)
    }
    return Table(list(filled), list(zip(*filled.values(), strict=True)), caption)

"""A study's tables. Most take one space's rows, of the fidelity table or of the scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from harness.analyse.evidence import SIZE_COLUMNS, on_one_hardware
from harness.analyse.intervals import with_interval
from harness.analyse.population import usable_scores
from harness.analyse.verdict import Judgement, backwards
from harness.calibration.learning import TellingFeature
from harness.render.document import Block, Cell, Heading, Paragraph, TableBlock
from harness.support import text
from harness.support.names import OWN_NAMES, Names

MAX_ROWS = 100
LEADING_ROWS = 4
FEW_ROWS = 8
"""A study with no more proxies than this shows them all on its first screen."""
PAPER_COLUMNS = 4
"""The spaces that fit across a page."""

Columns = Mapping[str, Sequence[str | Cell]]


def leaders(found: Judgement, versus: str = "") -> pd.DataFrame:
    """The best bet at each cost, those next in line, each family's best and any named rival."""
    ranked = found.ranked
    shown = {versus, *ranked["proxy"].head(FEW_ROWS if len(ranked) <= FEW_ROWS else LEADING_ROWS)}
    shown |= {*ranked.drop_duplicates("family")["proxy"], *(row.proxy for row in found.by_budget)}
    shown |= {*ranked["proxy"][ranked["proxy"].isin(SIZE_COLUMNS)].head(1)}
    return ranked[ranked["proxy"].isin(shown)]


def leading(found: Judgement, versus: str) -> TableBlock:
    """The leaders, with the highest correlation first."""
    rows = leaders(found, versus).sort_values("spearman", ascending=False, kind="stable")
    caption = (
        "Spearman is 1 for a perfect ranking and 0 for a random one, with its 95% interval in "
        "brackets. The highest is first. n counts the architectures."
    )
    if len(rows) < len(found.rows):
        caption += f" These are {len(rows)} of the report's {len(found.rows)} proxies."
    columns = {
        "Spearman": _estimates(rows, "spearman"),
        "n": _numbers(rows["n"]),
        "Cost": _costs(rows),
    }
    if versus:
        columns[f"Minus {versus}"] = _estimates(rows, "versus_difference", "+z.2f")
    return _table(rows["proxy"], {**columns, "Remark": _remarks(rows)}, caption)


def ranking(rows: pd.DataFrame, caption: str) -> TableBlock:
    """The headline figures."""
    columns: Columns = {
        "n": _numbers(rows["n"]),
        "Spearman": _estimates(rows, "spearman"),
        "Kendall": _estimates(rows, "kendall"),
        "Gain over size": _estimates(rows, "difference", "+z.2f"),
        "Cost": _costs(rows),
        "Remark": _remarks(rows),
    }
    return _table(rows["proxy"], columns, caption)


def details(rows: pd.DataFrame, metric: str) -> TableBlock:
    """The statistics beyond the headline."""
    rows = rows.dropna(subset="spearman")
    return _table(
        rows["proxy"],
        {
            "Size controlled": _estimates(rows, "partial"),
            "Within the top": _estimates(rows, "top_spearman"),
            "k": _numbers(rows["k"]),
            "Precision at k": _estimates(rows, "precision"),
            "Regret at k": _estimates(rows, "regret", "z.3g"),
            "Tied pairs": _numbers(rows["tied_pairs"], ".0%"),
            "p, Spearman": list(map(Cell.p_value, rows["spearman_p"])),
            "p, Kendall": list(map(Cell.p_value, rows["kendall_p"])),
            "p, adjusted": list(map(Cell.p_value, rows["chance_p"])),
        },
        "Size controlled: Spearman among networks of the same size. Within the top: Spearman "
        "among the truly best tenth, or the best 10, given 20 or more. Precision: the share "
        "of the k best-scored that are among the k truly best. Regret: how far their mean falls "
        f"short of those k, in {metric}. The p-values are two-sided, and only the last allows for "
        "the number of proxies. It comes from random draws, and is never below 0.0005.",
    )


def against_rival(rows: pd.DataFrame, versus: str) -> TableBlock:
    """Each proxy's paired difference from the named rival."""
    rows = rows.dropna(subset="versus_difference")
    return _table(
        rows["proxy"],
        {
            "Shared n": _numbers(rows["versus_n"]),
            "Difference": _estimates(rows, "versus_difference", "+z.2f"),
            "p": list(map(Cell.p_value, rows["versus_difference_p"])),
        },
        f"Spearman minus that of {versus}, on the architectures that both scored. The 95% "
        "intervals and the two-sided p-values do not allow for the number of proxies.",
    )


def for_paper(fidelity: pd.DataFrame, caption: str, names: Names = OWN_NAMES) -> list[TableBlock]:
    """Proxies down and spaces across. This one takes the rows of all spaces."""
    means = fidelity.groupby("proxy")["spearman"].mean()
    proxies = list(means.sort_values(ascending=False, kind="stable").index)
    columns, has_one_space = [], fidelity["space"].nunique() == 1
    for space, rows in fidelity.groupby("space"):
        sizes = set(rows["n"][rows["spearman"].notna()])
        cells = {}
        for _, row in rows.dropna(subset="spearman").iterrows():
            cell = Cell.estimate(row, "spearman")
            detail = f"{cell.detail} ({row.n:,})" if len(sizes) > 1 else cell.detail
            cells[row.proxy] = replace(cell, detail=detail.strip(), bold=row.best_bet)
        name = ("Spearman on " if has_one_space else "") + names.of(str(space))
        title = f"{name} (n = {min(sizes):,})" if len(sizes) == 1 else f"{name} (n)"
        columns.append((title, [cells.get(proxy, Cell(text.DASH)) for proxy in proxies]))
    if has_one_space:
        own = fidelity.set_index("proxy").loc[proxies]
        columns.append(("Kendall", _estimates(own, "kendall")))
        if fidelity["seconds"].notna().any():
            columns.append(("Cost", _costs(own)))
    pages = []
    for start in range(0, len(columns), PAPER_COLUMNS):
        titles, figures = zip(*columns[start : start + PAPER_COLUMNS], strict=True)
        body = zip(map(names.of, proxies), *figures, strict=True)
        pages.append(TableBlock(["Proxy", *titles], list(body), caption))
    return pages


def failures(scores: pd.DataFrame) -> TableBlock:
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
    return TableBlock.of(
        shown.rename(columns=str.capitalize),
        f"{len(lost):,} of {len(scores):,} evaluations gave no score, and are left out of their "
        f"proxy's statistics.{more if len(counts) > MAX_ROWS else ''}",
    )


def score_ranges(scores: pd.DataFrame) -> TableBlock:
    """What can be said of scores without ground truth."""
    values = on_one_hardware(scores).assign(score=usable_scores(scores))
    values = values.sort_values("proxy", key=lambda names: names.map(text.natural), kind="stable")
    by_proxy = values.dropna(subset="score").groupby("proxy", sort=False)
    names = {"Lowest": "min", "Median": "median", "Highest": "max"}
    summary = by_proxy["score"].agg(["count", "min", "median", "max"])
    return _table(
        summary.index,
        {
            "Scores": _numbers(summary["count"]),
            **{name: _numbers(summary[key], ".4g") for name, key in names.items()},
            "Cost": list(map(Cell.duration, by_proxy["seconds"].mean())),
        },
        "Higher is better. Every score is in scores.csv.",
    )


def what_matters(
    features: Sequence[TellingFeature], architectures: int, is_random: bool = True
) -> Iterator[Block]:
    """The strongest feature in a sentence, and the leading ones in a table.

    The intervals hold only for a random sample.
    """
    if not features:
        return
    yield Heading("Which features matter")
    yield Paragraph(
        f"Among these {architectures:,} trained architectures, the clearest sign of a good "
        f"network is {features[0].words}: the {_side(features[0])}, the better."
    )
    rows: list[list[str | Cell]] = [
        [
            each.words[0].upper() + each.words[1:],
            _side(each),
            Cell.estimate(each._asdict(), "spearman") if is_random else Cell.number(each.spearman),
        ]
        for each in features
    ]
    reach = (
        ", with 95% intervals that hold for all features at once"
        if is_random
        else ". The picks are not a random sample, so there is no interval"
    )
    yield TableBlock(
        ["Feature", "Better when", "Spearman"],
        rows,
        f"Each feature's own correlation with the ground truth{reach}. These features are the "
        "strongest of many, so expect lower correlations on other architectures. Near copies are "
        "left out, and a correlation doesn't show a cause.",
    )


def _side(feature: TellingFeature) -> str:
    return "higher" if feature.spearman > 0 else "lower"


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


def _estimates(rows: pd.DataFrame, name: str, spec: str = "z.2f") -> list[Cell]:
    return [Cell.estimate(row, name, spec) for row in rows[with_interval(name)].to_dict("records")]


def _costs(rows: pd.DataFrame) -> list[Cell]:
    """A published cost is from other hardware, and says so."""
    return [
        Cell.duration(own) if pd.isna(other) else replace(Cell.duration(other), detail="published")
        for own, other in zip(rows["seconds"], rows["published_seconds"], strict=True)
    ]


def _numbers(values: Iterable[float], spec: str = ",") -> list[Cell]:
    return [Cell.number(value, spec) for value in values]


def _table(proxies: Iterable[str], columns: Columns, caption: str) -> TableBlock:
    """A row for each proxy, without the columns that nothing is known for."""
    blank = {"", text.DASH}
    filled = {name: cells for name, cells in columns.items() if set(map(str, cells)) - blank}
    return TableBlock(
        ["Proxy", *filled], list(zip(proxies, *filled.values(), strict=True)), caption
    )

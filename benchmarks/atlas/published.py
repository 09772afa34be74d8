"""Other people's correlations, beside ours."""

import math
import tomllib
from collections.abc import Iterator

import pandas as pd

from benchmarks.atlas.results import HERE, Atlas
from harness.render.document import Block, Cell, Facts, Fold, Paragraph, TableBlock
from harness.support.text import count


def figures() -> pd.DataFrame:
    """A row for each published figure. `n` is NaN where its source gives none."""
    sources = tomllib.loads((HERE / "published.toml").read_text())["source"]
    return pd.DataFrame(
        [
            {"space": table, "proxy": proxy, "published": value}
            | {"published_n": source.get("n", math.nan), "unsigned": "unsigned" in source}
            | {"source": source["name"], "remark": source["remark"]}
            for source in sources
            for table, values in source["spearman"].items()
            for proxy, value in values.items()
        ]
    )


def on_proxy(proxy: str) -> Iterator[str]:
    """A sentence for each of one proxy's published figures."""
    for _, row in figures().query("proxy == @proxy").iterrows():
        n = "an unknown number of" if pd.isna(row.published_n) else f"{row.published_n:,.0f}"
        yield (
            f"For {proxy} on {row.space}, {row.source} give {row.published:.3g} on {n} "
            "architectures."
        )


def blocks(atlas: Atlas) -> Iterator[Block]:
    """A table for each ground truth that has published figures, and then their sources."""
    pairs = atlas.fidelity.merge(figures(), on=["space", "proxy"])
    yield Paragraph(
        "Our figures use the quick preset, whose batches are smaller than the papers', and the "
        "images and sizes that each space's section gives. So a gap need not mean that either side "
        "is wrong."
    )
    for table, rows in pairs.groupby("space", sort=False):
        signed = rows.published.mask(rows.unsigned & (rows.spearman < 0), -rows.published)
        inside = signed.between(rows.spearman_low, rows.spearman_high).sum()
        title = f"{table}: {inside} of {count(len(rows), 'published figure')} within our intervals"
        yield Fold(title, [_table(rows)])
    sources = pairs.drop_duplicates("source").sort_values("source")
    yield Facts({row.source: f"{row.remark}." for _, row in sources.iterrows()})


def _table(rows: pd.DataFrame) -> TableBlock:
    cells: list[list[str | Cell]] = [
        [
            row.proxy,
            Cell.estimate(row, "spearman"),
            Cell.number(row.n, ","),
            Cell(f"{'±' if row.unsigned else ''}{row.published:.2f}", row.published),
            Cell("unknown") if pd.isna(row.published_n) else Cell.number(row.published_n, ",.0f"),
            row.source,
        ]
        for _, row in rows.iterrows()
    ]
    columns = ["Proxy", "Ours", "Our n", "Published", "Their n", "Source"]
    caption = "Spearman correlations, ours with 95% intervals. ± means that the sign is unknown."
    return TableBlock(columns, cells, caption)

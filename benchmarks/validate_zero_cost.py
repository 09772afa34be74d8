"""Compare the zero-cost proxies with the scores that NAS-Bench-Suite-Zero published."""

import argparse
import math
from collections.abc import Sequence

import pandas as pd

from harness.analyse.statistics import rank_correlation

COLUMNS = ("Proxy", "n", "No score", "Spearman, ours", "Spearman, published", "Agreement")


def cells(published: pd.DataFrame, count: int, seed: int) -> str:
    """Cells drawn at random without replacement, one a line."""
    return "\n".join(published["architecture"].sample(count, random_state=seed))


def table(scores: pd.DataFrame, published: pd.DataFrame) -> str:
    """A Markdown row for each proxy. It uses the first seed, as the published scores have one."""
    lines: list[Sequence[str]] = [COLUMNS, ["---"] * len(COLUMNS)]
    first = scores.sort_values("seed", kind="stable").drop_duplicates(["proxy", "architecture"])
    for proxy, rows in first.groupby("proxy"):
        scored = rows[rows["status"] == "ok"]
        theirs = published.set_index("architecture").reindex(
            index=scored["architecture"], columns=[proxy]
        )[proxy]
        # A published figure on only some of the cells could not be compared with ours.
        comparable = theirs.notna().all()
        lines.append(
            [
                f"`{proxy}`",
                str(len(scored)),
                str(len(rows) - len(scored)),
                _spearman(scored["score"], scored["truth"]),
                _spearman(theirs, scored["truth"]) if comparable else "-",
                _spearman(theirs, scored["score"]) if comparable else "-",
            ]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _spearman(first: "pd.Series[float]", second: "pd.Series[float]") -> str:
    value, low, high = rank_correlation(first, second)
    return "undefined" if math.isnan(value) else f"{value:.2f} ({low:.2f} to {high:.2f})"


def main(arguments: Sequence[str] | None = None) -> None:
    """Print a list of cells to score, or the table for a finished run."""
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    draw = commands.add_parser("cells", help=cells.__doc__)
    draw.add_argument("published", help="CSV with an architecture column and one for each proxy")
    draw.add_argument("count", type=int)
    draw.add_argument("--seed", type=int, default=0)
    compare = commands.add_parser("table", help=table.__doc__)
    compare.add_argument("scores", help="scores.csv of a run on nb201")
    compare.add_argument("published")
    options = parser.parse_args(arguments)
    published = pd.read_csv(options.published)
    if options.command == "cells":
        if not 1 <= options.count <= len(published):
            parser.error(f"count must be 1 to {len(published)}")
        print(cells(published, options.count, options.seed))
    else:
        print(table(pd.read_csv(options.scores), published))


if __name__ == "__main__":
    main()

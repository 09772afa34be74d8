"""A study's files: its tables of scores and fidelity, and its report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from harness.analyse import resampling
from harness.analyse.evidence import Evidence
from harness.analyse.fidelity import MIN_PICKS, MIN_TOP, analyse
from harness.analyse.population import Population
from harness.render import study_figures as figures
from harness.render import study_tables as tables
from harness.render.document import (
    Block,
    Document,
    Facts,
    Figure,
    Heading,
    Notes,
    Paragraph,
    Verdict,
    write_csv,
    write_latex,
    write_report,
)
from harness.render.verdict import agreement, unreliable, verdict

MAX_PLOTTED = 120
"""The most proxies that one figure shows. The tables hold all."""


@dataclass(frozen=True)
class Result:
    """What a study found, and the folder that holds its report."""

    scores: pd.DataFrame
    fidelity: pd.DataFrame
    verdict: list[str]
    out: Path


def publish(evidence: Evidence, out: Path, extra: Sequence[Block] = ()) -> Result:
    """Analyse a study and write its files. `extra` goes after the results."""
    write_csv(evidence.scores, out / "scores.csv")
    fidelity = analyse(evidence)
    write_csv(fidelity, out / "fidelity.csv")
    write_latex(
        [tables.ranking(rows) for _, rows in fidelity.groupby("space")], out / "fidelity.tex"
    )
    result = Result(evidence.scores, fidelity, verdict(fidelity), out)
    blocks = [
        Verdict(result.verdict),
        Notes(evidence.notes),
        *_results(evidence, fidelity),
        *extra,
        *_failures(evidence),
        *_method(evidence, fidelity),
    ]
    write_report(Document(evidence.title, blocks, evidence.setting), out)
    return result


def _results(evidence: Evidence, fidelity: pd.DataFrame) -> Iterator[Block]:
    several = fidelity["space"].nunique() > 1
    if several and fidelity["spearman"].notna().any():
        shown = fidelity["proxy"].isin(fidelity["proxy"].unique()[:MAX_PLOTTED])
        caption = "Spearman with 95% intervals. Spaces are never pooled; their tables give n."
        yield Heading("Across spaces")
        yield Figure("heat-map", figures.heat_map(fidelity[shown]), caption)
    for space, rows in fidelity.groupby("space"):
        yield Heading(f"Fidelity on {space}")
        yield tables.ranking(rows)
        if rows["reference_n"].any():
            yield Paragraph(agreement(rows.iloc[0]))
        defined = rows[rows["undefined"] == ""]
        if len(defined):
            metric = evidence.metric.get(str(space), "the ground truth")
            scores = evidence.scores[evidence.scores["space"] == space]
            yield from _figures(defined.head(MAX_PLOTTED), scores, f"-{space}" if several else "")
            yield Heading("Beyond the overall ranking", 3)
            yield tables.details(defined, metric)


def _figures(rows: pd.DataFrame, scores: pd.DataFrame, suffix: str) -> Iterator[Block]:
    least, most = rows["n"].min(), rows["n"].max()
    n = f"n = {most:,}" if least == most else f"n = {least:,} to {most:,}"
    limit = f" At most the best {MAX_PLOTTED} are drawn." if len(rows) == MAX_PLOTTED else ""
    yield Heading("How sure each estimate is", 3)
    yield Figure(f"forest{suffix}", figures.forest(rows), f"95% intervals, {n}.{limit}")
    timed = rows[(rows["seconds"] > 0) & ~unreliable(rows)]
    if len(timed):
        caption = (
            f"The front joins the best estimates at each cost; bars are 95% intervals, {n}. "
            "Proxies that often gave no score are left out."
        )
        yield Heading("Fidelity against cost", 3)
        yield Figure(f"cost{suffix}", figures.cost(timed), caption)
    panels = rows[~rows["proxy"].str.replace(r"@[^@]*$", "@", regex=True).duplicated()]
    caption = (
        "The proxy's rank (across) against the true rank (up), for the first repeat, under its "
        "Spearman. A perfect proxy lies on the rising diagonal."
    )
    if len(panels) < len(rows):
        caption += " A proxy with checkpoints is shown at its best one."
    if most > figures.MAX_DOTS:
        caption += " Darker cells hold more architectures."
    yield Heading("Ranks, proxy by proxy", 3)
    yield Figure(f"scatter{suffix}", figures.scatters(panels, Population.of(scores)), caption)


def _failures(evidence: Evidence) -> Iterator[Block]:
    table = tables.failures(evidence.scores)
    if table.rows:
        yield Heading("Evaluations without a score")
        yield table


def _method(evidence: Evidence, fidelity: pd.DataFrame) -> Iterator[Block]:
    facts = {
        "Intervals": (
            "95%, on Fisher's z scale, with the standard error from 200 to 2,000 bootstrap "
            f"resamples of architectures (fewer for larger n; seed {evidence.seed}), and never "
            "narrower than normal theory gives. Kendall is tau-b."
        ),
        "Verdict": (
            "Beating chance, beating size and ranking backwards are claimed only from intervals "
            "that hold for all of a space's proxies at once (Bonferroni). Tables show "
            "uncorrected intervals."
        ),
        "Gain over size": "The paired difference in Spearman from the better of params and flops.",
        "Size-controlled": "The partial rank correlation, given params and flops.",
        "Within the top": f"Spearman among the true top tenth, of at least {MIN_TOP}.",
        "Precision and regret": (
            f"The proxy picks its best tenth, k (at least {MIN_PICKS}), breaking ties at random. "
            "Precision is the share of picks in the true top k. Regret is the mean truth of the "
            "true top k minus that of the picks."
        ),
    }
    if (fidelity["repeats"] > 1).any():
        facts["Repeats"] = "Statistics are averaged over seeds, so they describe one evaluation."
    if fidelity["lineages"].any():
        facts["Lineages"] = "Relatives are resampled together, and have no p-values."
    if (fidelity["n"] > resampling.EXACT_KENDALL_LIMIT).any():
        facts["Large samples"] = (
            f"Above n = {resampling.EXACT_KENDALL_LIMIT}, Kendall's interval is asymptotic: "
            "resamples use its first-order expansion. The estimate is exact."
        )
    yield Heading("Method")
    for heading, items in (*evidence.method.items(), ("Statistics", facts)):
        yield Heading(heading, 3)
        yield Facts(items)

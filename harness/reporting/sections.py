"""The parts of a study's report: a first screen for each space, and the rest folded away."""

from collections.abc import Iterator, Sequence

import pandas as pd

from harness.analyse.evidence import Evidence
from harness.analyse.population import Population
from harness.analyse.verdict import Judgement
from harness.render.document import (
    Block,
    Cell,
    Code,
    Facts,
    Fold,
    Heading,
    Notes,
    Overview,
    Paragraph,
    Verdict,
)
from harness.reporting import figures, tables
from harness.reporting.method import GLOSSARY, STATISTICS
from harness.reporting.retention import ShortRuns
from harness.reporting.verdict import reasons, summary, verdict

MAX_LEADING_INTERVALS = 15
MAX_PLOTTED_SPACES = 12


def layout(
    evidence: Evidence,
    fidelity: pd.DataFrame,
    spaces: dict[str, Judgement],
    retained: dict[str, ShortRuns],
    lead: Sequence[str],
    extra: Sequence[Block],
) -> tuple[list[Block], list[Block]]:
    """The blocks of the first screens, and those of the whole report."""
    plotted = len(spaces) <= MAX_PLOTTED_SPACES

    def folds(space: str) -> Iterator[Block]:
        yield from _folds(evidence, spaces[space], plotted)
        if space in retained:
            yield Fold("Short runs against long ones", list(retained[space].blocks(plotted)))

    if len(spaces) == 1:
        (space,) = spaces
        first = _overview(evidence, spaces[space], lead, plotted)
        rest = [Notes(evidence.notes), *extra, *folds(space), *_appendix(evidence)]
        return [first], [first, *rest]
    summaries: list[Block] = [Verdict([*lead, *verdict(fidelity, evidence)])]
    blocks = [*summaries, Notes(evidence.notes), *extra]
    if not plotted:
        blocks.append(Paragraph(f"Figures are drawn for up to {MAX_PLOTTED_SPACES} spaces."))
    elif fidelity["spearman"].notna().any():
        blocks.append(
            Fold("Every proxy side by side", [figures.heat_map(fidelity, evidence.names)])
        )
    for space, found in spaces.items():
        opening = retained[space].lead() if space in retained else []
        own = Heading(space), _overview(evidence, found, opening, plotted)
        summaries += own
        blocks += [*own, *folds(space)]
    return summaries, [*blocks, Heading("About this report"), *_appendix(evidence)]


def _overview(evidence: Evidence, found: Judgement, lead: Sequence[str], plotted: bool) -> Overview:
    """One space's recommendation, one figure and its leading rows."""
    space, names = found.rows["space"].iloc[0], evidence.names
    blocks: list[Block] = [Verdict([*lead, *summary(found, evidence)])]
    if found.ranked.empty:
        ranges = tables.score_ranges(_scores(evidence, space))
        return Overview([*blocks, ranges] if ranges.rows else blocks)
    if plotted and _shows_cost(found):
        growth = evidence.growth.get(space)
        blocks.append(figures.cost(found, space, growth.training_seconds if growth else 0, names))
    elif plotted:
        name = "Intervals" if _shows_every_interval(found) else "Leading intervals"
        leaders = found.ranked.head(MAX_LEADING_INTERVALS)
        blocks.append(figures.forest(leaders, f"{name} {space}", names, figures.OVERVIEW_WIDTH))
    return Overview([*blocks, tables.leading(found, evidence.versus)])


def _folds(evidence: Evidence, found: Judgement, plotted: bool) -> Iterator[Fold]:
    """Everything else about one space."""
    rows, space = found.rows, found.rows["space"].iloc[0]
    scores, metric = _scores(evidence, space), evidence.metric.get(space, "the ground truth")
    if more := list(reasons(found, evidence)):
        said = [each if isinstance(each, Code) else Paragraph(each) for each in more]
        yield Fold("More on the verdict", said)
    if scores["truth"].notna().any():
        caption = f"Rank correlation with {metric} on {space}, with 95% intervals."
        if rows["seconds"].notna().any():
            caption += " Cost is per architecture."
        caption = f"{caption}{lineage_note(rows)} {evidence.setting}".strip()
        yield Fold("Ranking of every proxy", [tables.ranking(rows, caption)])
    if not found.ranked.empty:
        if evidence.versus and (rival := tables.against_rival(rows, evidence.versus)).rows:
            yield Fold(f"Against {evidence.versus}", [rival])
        ranked = rows.dropna(subset="spearman")
        if plotted and not _shows_every_interval(found):
            yield Fold("Intervals", [figures.forest(ranked, f"Intervals {space}", evidence.names)])
        if plotted:
            panels = figures.scatters(ranked, Population.of(scores), space, evidence.names)
            yield Fold("Scatter plots", [panels])
        yield Fold("Other statistics", [tables.details(rows, metric)])
        yield Fold("Noise in the ground truth", [_agreement(rows)])
    if (failures := tables.failures(scores)).rows:
        yield Fold("Failures and gaps", [failures])


def _appendix(evidence: Evidence) -> Iterator[Fold]:
    """The glossary and the method."""
    yield Fold("Glossary", [Facts(GLOSSARY)])
    method: list[Block] = []
    for title, facts in [*evidence.method.items(), ("Statistics", STATISTICS)]:
        method += [Heading(title, 3), Facts(facts)]
    yield Fold("Method", method)


def lineage_note(rows: pd.DataFrame) -> str:
    """A caption's sentence on relatives, with a space before it, or nothing."""
    if reason := next(filter(None, rows["no_interval"]), ""):
        return f" Some intervals are absent: {reason}."
    if rows["lineages"].any():
        return " Related architectures are resampled as whole lineages."
    return ""


def _scores(evidence: Evidence, space: str) -> pd.DataFrame:
    return evidence.scores[evidence.scores["space"] == space]


def _shows_cost(found: Judgement) -> bool:
    return not figures.priced(found.ranked).empty


def _shows_every_interval(found: Judgement) -> bool:
    """Whether the first screen's figure already does."""
    return not _shows_cost(found) and len(found.ranked) <= MAX_LEADING_INTERVALS


def _agreement(rows: pd.DataFrame) -> Paragraph:
    row = rows.iloc[0]
    if not row.reference_n:
        return Paragraph(
            "The noise is unknown: measuring it takes two seeds of the reference, each of which "
            "separates the architectures. Noise in the ground truth lowers every correlation."
        )
    return Paragraph(
        f"Two seeds of the reference agree at Spearman {Cell.estimate(row, 'reference_spearman')}, "
        f"n = {row.reference_n:,}. That is how well one full training predicts another. The ground "
        "truth is the mean over seeds, and a perfect proxy would reach about "
        f"{Cell.estimate(row, 'ceiling')} against it. A sample's estimate can be higher by luck."
    )

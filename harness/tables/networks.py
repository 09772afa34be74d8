"""Which rows of a table of scores are one network, where no space can tell.

The numbers decide, and not the columns' names: rows of one network have nearly the same scores.
"""

import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property

import pandas as pd
from scipy.special import chdtr

from harness.tables.cells import BLANKS
from harness.tables.names import ARCHITECTURE_IDS, ROW_NUMBERS, SEED, key, may_tell_apart, role_of
from harness.tables.sheet import Sheet

EACH_ROW = "row"
"""The value of `architecture=` that makes each row a network."""
ALIKE = 0.25
"""Rows are alike if they keep no more than this share of a measure's variance."""
NEARLY_EQUAL = 0.05
SIGNIFICANCE = 0.01
MAX_FAMILIES = 10
MIN_LABELS = 3
MIN_FAMILY_SIZE = 3


class Measures:
    """The ground truth and the scores, as ranks within each part of the table."""

    def __init__(
        self,
        sheet: Sheet,
        parts: Sequence[Hashable],
        truth: tuple[int, Sequence[float]],
        scores: Collection[int],
    ) -> None:
        self.sheet, self.parts, self.truth, self.scores = sheet, parts, truth, scores
        self.columns = [truth[0], *scores]

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """By column. Most tables repeat no label, and never need them."""
        values = dict([self.truth]) | {at: self.sheet.numbers(at) for at in self.scores}
        return pd.DataFrame(values, dtype=float).groupby(_numbered(self.parts)).rank(pct=True)

    def groups(self, columns: Collection[int]) -> "pd.Series[float]":
        """A number for each label in each part, or NaN for a row that has no label."""
        labels = list(zip(*map(self.sheet.text, columns), strict=True))
        is_labelled = pd.Series([BLANKS.isdisjoint(map(str.lower, row)) for row in labels])
        return _numbered(list(zip(self.parts, labels, strict=True))).where(is_labelled)

    def spread(self, column: int, groups: "pd.Series[float]") -> float:
        """The share of a measure's variance within the groups, or inf if chance may explain it."""
        ranks = self.ranks[column][groups.notna()].dropna()
        grouped = ranks.groupby(groups[ranks.index])
        freedom = len(ranks) - grouped.ngroups
        if not freedom or ranks.nunique() < max(2, grouped.ngroups / 2):
            return math.inf
        if grouped.nunique().max() == 1:
            return 0
        squares = float((ranks - grouped.transform("mean")).pow(2).sum() / ranks.var())
        return squares / freedom if chdtr(freedom, squares) < SIGNIFICANCE else math.inf


def check_identity(
    measures: Measures, identity: int | None, sizes: Collection[int], taken: Collection[int | None]
) -> None:
    """Refuse to guess which rows are one network where the numbers speak against the guess.

    `identity` is the column that was found by its name. The `taken` ones have other parts to play.
    """
    sheet = measures.sheet
    others = [column for column in range(len(sheet.header)) if column not in taken]
    if identity is None or not measures.groups([identity]).duplicated().any():
        _check_no_label_is_a_network(measures, identity, sizes, others)
    elif not sizes:  # The members of a family would differ in size, and those rows are refused.
        _check_networks_are_no_families(measures, identity, others)
    if identity is None and len(set(sheet.labels(*SEED)) - {""}) > 1:
        raise sheet.error(
            "the rows have seeds, but no column says which are the same network: name that "
            f"column with architecture=, or add architecture={EACH_ROW} if each row is one"
        )


def _check_no_label_is_a_network(
    measures: Measures, identity: int | None, sizes: Collection[int], others: Sequence[int]
) -> None:
    """Trials, runs or epochs that count as networks would make every interval too narrow."""
    sheet = measures.sheet
    is_named = identity is not None and key(sheet.header[identity]) not in ROW_NUMBERS
    found, by_size = [], [([size], True) for size in sizes]
    for labels, is_quantity in (*_possible_labels(sheet, others), *by_size):
        groups = measures.groups(labels)
        # A quantity such as the depth has some ties, whatever the networks.
        fewest_rows = 2 * groups.nunique() if is_quantity else groups.nunique() + 1
        if (is_named and is_quantity) or groups.nunique() < MIN_LABELS:
            continue
        if groups.count() < fewest_rows or any(_varies(sheet, size, groups) for size in sizes):
            continue
        for column in measures.columns:
            if column != measures.truth[0] and _is_whole(sheet, column):
                continue
            spread, limit = measures.spread(column, groups), ALIKE
            # Networks of one size are often alike, but only repeats have equal scores.
            if labels[0] in sizes and (spread or column in sizes):
                continue
            if is_quantity and len(labels) == 1:  # Only what its trend leaves has to be explained.
                quantity = pd.Series(sheet.numbers(labels[0]), dtype=float).rank()
                limit *= round(1 - quantity.corr(measures.ranks[column]) ** 2, 6)
            if spread < limit and not (spread and (is_named or len(labels) > 1)):
                found.append((len(labels), spread, is_quantity, -groups.nunique(), labels, column))
    if found:
        *_, labels, column = min(found)
        has_name = len(labels) == 1 and labels[0] not in sizes and sheet.header[labels[0]]
        fix = f"add {sheet.setting('architecture', labels[0])}"
        raise sheet.error(
            f"the rows seem to repeat networks, since those with the same {sheet.names(labels)} "
            f"are alike in {sheet.names([column])}. If so, "
            + (fix if has_name else 'name each row\'s network in a column called "arch"')
            + f". If each row is another network, add architecture={EACH_ROW}"
        )


def _possible_labels(sheet: Sheet, columns: Sequence[int]) -> Iterator[tuple[list[int], bool]]:
    """Columns that could name a network, and whether they may as well be quantities."""
    quantities = []
    for column in columns:
        role = role_of(sheet.header[column])
        if len(set(sheet.text(column))) == len(sheet.rows):
            continue
        if role in ("bookkeeping", "identifier"):
            yield [column], False
        elif role is None and _is_whole(sheet, column):
            quantities.append(column)
            yield [column], True
        elif role is None and not sheet.is_numeric(column):
            yield [column], False
    if len(quantities) > 1:  # as the depth and the width do together
        yield quantities, True


def _check_networks_are_no_families(
    measures: Measures, identity: int, others: Sequence[int]
) -> None:
    """The mean of a family's members would be ranked as one network."""
    sheet, groups = measures.sheet, measures.groups([identity])
    seed, networks = sheet.find(*SEED), groups.nunique()
    ids = [
        column
        for column in others
        if may_tell_apart(sheet.header[column], sheet.header[identity])
        and _varies(sheet, column, groups)
        and measures.groups([column]).nunique() > networks
    ]
    is_few = networks <= MAX_FAMILIES * len(set(measures.parts))
    is_doubtful = ids or (is_few and len(groups) >= MIN_FAMILY_SIZE * networks)
    if not is_doubtful:
        return
    if not any(key(sheet.header[column]) in ARCHITECTURE_IDS for column in ids):
        if seed is not None and not measures.groups([identity, seed]).duplicated().any():
            return
        spread = min(measures.spread(column, groups) for column in measures.columns)
        if spread <= (0 if ids else NEARLY_EQUAL):
            return
    each = sheet.setting("architecture", ids[0]) if ids else f"architecture={EACH_ROW}"
    raise sheet.error(
        f"{len(groups):,} rows share {networks:,} values of {sheet.names([identity])}, which may "
        f"be families of networks: add {each} if it identifies the network, or "
        f"{sheet.setting('architecture', identity)} if these rows are seeds"
    )


def _numbered(labels: Sequence[Hashable]) -> "pd.Series[float]":
    numbers: dict[Hashable, int] = {}
    return pd.Series([numbers.setdefault(label, len(numbers)) for label in labels], dtype=float)


def _varies(sheet: Sheet, column: int, groups: "pd.Series[float]") -> bool:
    cells = pd.Series([None if cell.lower() in BLANKS else cell for cell in sheet.text(column)])
    return bool(cells.groupby(groups).nunique().gt(1).any())


def _is_whole(sheet: Sheet, column: int) -> bool:
    cells = (cell for cell in sheet.text(column) if cell.lower() not in BLANKS)
    return all(cell.removeprefix("-").removesuffix(".0").isdecimal() for cell in cells)

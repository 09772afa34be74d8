"""However a table is written, it gives its own numbers or an InputError."""

import csv
import io
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.contracts import InputError
from harness.tables.architectures import read_architectures
from harness.tables.scores import Choices, read_evidence
from harness.tables.truth import read_truth
from spaces.nbmacro import NBMacro

pytestmark = pytest.mark.slow
seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def decimals(low, high):
    """Numbers with up to four decimals, since 1.234 and 1,234 are the hard ones."""
    return st.integers(0, 4).flatmap(
        lambda places: st.integers(low * 10**places, high * 10**places).map(
            lambda digits: Decimal(digits).scaleb(-places)
        )
    )


tables = st.dictionaries(
    st.text("12", min_size=8, max_size=8),
    st.tuples(decimals(2, 100), decimals(-2000, 2000)),
    min_size=1,
    max_size=5,
)


@dataclass
class Style:
    separator: str
    quoting: int
    mark: str
    grouping: str
    dress: str
    newline: str
    start: str
    titles: list[str]
    order: list[int]
    gap: bool
    summary: bool

    def number(self, value):
        text = f"{value:,f}".translate({ord(","): self.grouping, ord("."): self.mark})
        return self.dress.format(text, mark=self.mark)

    def write(self, table):
        rows = [["Architecture", "Test Acc (%)", "mine"]]
        rows += [[name, *map(self.number, values)] for name, values in table.items()]
        rows += [["Mean", "50", "1"]] if self.summary else []
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.separator, quoting=self.quoting)
        for row in rows:
            writer.writerow([row[column] for column in self.order])
            text.write("\n" if self.gap else "")
        return self.start + self.newline.join([*self.titles, *text.getvalue().splitlines()])


@st.composite
def styles(draw):
    separator, mark = draw(st.sampled_from(",;\t|")), draw(st.sampled_from(".,"))
    # Alone, 1.234 for a thousand and more is the same text as a plain decimal, and so is 1,234 in
    # a file of semicolons. Nothing could tell them apart, so they are not written.
    usual_mark = "," if separator == ";" else "."
    groupings = ["", " ", *({".", ","} - {mark, usual_mark})]
    titles = ["Results", "Accuracy, by architecture", "# seed 1; 2026-01-05", "", "Table 2;;"]
    return Style(
        separator=separator,
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        mark=mark,
        grouping=draw(st.sampled_from(groupings)),
        dress=draw(st.sampled_from(["{}", " {} ", "{} ± 0{mark}5"])),
        newline=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        start=draw(st.sampled_from(["", "\ufeff"])),
        titles=draw(st.lists(st.sampled_from(titles), max_size=3)),
        order=draw(st.permutations(range(3))),
        gap=draw(st.booleans()),
        summary=draw(st.booleans()),
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "mine.csv"


@pytest.mark.slow
@seeded
@given(tables, styles())
def test_any_style_gives_the_same_scores(path, table, style):
    path.write_bytes(style.write(table).encode())
    try:
        scores = read_evidence(path, Choices()).scores
    except InputError as error:
        assert "may have a decimal mark or a thousands separator" in str(error)
    else:
        found = scores[["architecture", "truth", "score"]].to_numpy().tolist()
        assert found == [[name, *map(float, values)] for name, values in table.items()]


@seeded
@given(tables, styles())
def test_any_style_gives_the_same_ground_truth(path, table, style):
    path.write_bytes(style.write(table).encode())
    expected = {name: [float(accuracy)] for name, (accuracy, _) in table.items()}
    assert read_truth(path, NBMacro())[0].accuracy == expected


NAMES = [
    *("arch", "accuracy", "val_loss", "seed", "params", "proxy", "score", "status", "dataset"),
    *("lineage", "generation", "epoch", "seconds", "mine", "", "%"),
]
CELLS = [
    *("01211110", "22212220", "90", "0.5", "1,234", "-1", "0", "1e999", "nan", "", "5%", "1.2M"),
    *("Mean", "max", "failed", "ok", '"', "#", "[1", "2]", "tensor(", "1 ±", "²", "\0"),
]


@pytest.mark.slow
@settings(seeded, max_examples=120)
@given(
    st.lists(st.sampled_from(NAMES), max_size=4),
    st.lists(st.lists(st.sampled_from(CELLS) | st.text(max_size=3), max_size=4), max_size=4),
    st.sampled_from(",;"),
)
def test_no_table_gives_a_traceback(path, names, rows, separator):
    lines = [["arch", "acc", *names], ["11111111", "70", *["1"] * len(names)]]
    lines += [["01211110", "80", *row] if len(row) <= len(names) else row for row in rows]
    path.write_bytes("\n".join(map(separator.join, lines)).encode())
    with suppress(InputError):
        read_evidence(path, Choices())
    for read in (read_truth, read_architectures):
        with suppress(InputError):
            read(path, NBMacro())

"""A table as named columns of text, whatever its file's format was."""

import math
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from harness.contracts import InputError
from harness.support.text import count, plain
from harness.tables.cells import BLANKS, are_plain, has_suffix, quote, readings, sure_marks
from harness.tables.names import ARCHITECTURE, key, words

MAX_LISTED_CHARACTERS = 400

NumberedCells = tuple[int, list[str]]
"""A line's number and its cells."""


@dataclass
class Sheet:
    """Named columns of text. A column is known by its position, since names may repeat."""

    source: str
    header: list[str]
    rows: list[NumberedCells]
    separator: str = ","
    unit: str = "line"
    notes: list[str] = field(default_factory=list)
    """What was left out or assumed, for the report."""
    has_keys: bool = False
    """Whether the command has keys that settle doubts. Otherwise the user edits the file."""

    def error(self, message: str, row: int | None = None) -> InputError:
        """An error that names the file, and the line of the row at this position."""
        place = "" if row is None else f", {self.unit} {self.rows[row][0]}"
        return InputError(f"{self.source}{place}: {message}")

    def note(self, message: str, rows: Sequence[int] | None = None) -> None:
        """Say something of the table or, if there are any, of the rows at these positions."""
        if rows:
            message += f": {count_rows([self.rows[row][0] for row in rows], self.unit)}"
        if rows or rows is None:
            self.notes.append(f"{self.source}: {message}.")

    def leave_out(self, message: str, rows: Sequence[int]) -> None:
        """Remove the rows at these positions, and say so."""
        self.note(message, rows)
        unwanted = set(rows)
        self.rows = [row for position, row in enumerate(self.rows) if position not in unwanted]

    def remove_columns(self, unwanted: Collection[int]) -> None:
        """Go on as if the table had never had these columns."""
        if unwanted:
            kept = [column for column in range(len(self.header)) if column not in unwanted]
            self.header = [self.header[column] for column in kept]
            self.rows = [(line, [cells[column] for column in kept]) for line, cells in self.rows]

    def names(self, columns: Sequence[int] | None = None) -> str:
        """The names of these columns, or of all, for a message."""
        return listing(self.header if columns is None else [self.header[at] for at in columns])

    def setting(self, name: str, column: int) -> str:
        """A key with this column as its value, as it is typed on a command line."""
        return f"{name}={shlex.quote(plain(self.header[column]))}"

    def how_to_ignore(self, column: int) -> str:
        """The advice for a column that is of no account."""
        return f"add {self.setting('ignore', column)}" if self.has_keys else "remove the column"

    def where(self, test: Callable[[str], object]) -> list[int]:
        """The columns whose names pass a test."""
        return [column for column, name in enumerate(self.header) if test(name)]

    def find(self, *keys: str) -> int | None:
        """The column with the earliest of these keys."""
        own_keys = [key(name) for name in self.header]
        for wanted in keys:
            found = [column for column, own in enumerate(own_keys) if own == wanted]
            if len(found) > 1:
                raise self.error(f"the columns {self.names(found)} mean the same: keep one")
            if found:
                return found[0]
        return None

    def named(self, name: str, setting: str) -> int:
        """The column that a key names: exactly, else without case, else without its unit."""
        for spelling in (str.strip, words, key):
            wanted = spelling(name)
            found = [at for at, other in enumerate(self.header) if spelling(other) == wanted]
            if len(found) > 1:
                raise self.error(f"{quote(name)} could be any of the columns {self.names(found)}")
            if found:
                return found[0]
        raise self.error(f"{setting}={quote(name)} is not a column; found {self.names()}")

    def has_a_row_per_proxy(self) -> bool:
        """Whether the table is laid out as a study's own scores.csv."""
        return self.find("proxy") is not None and self.find("score") is not None

    def text(self, column: int) -> list[str]:
        """A column's cells."""
        return [cells[column] for _, cells in self.rows]

    def labels(self, *keys: str) -> list[str]:
        """The cells of an optional column, all empty if it is absent."""
        column = self.find(*keys)
        return [""] * len(self.rows) if column is None else self.text(column)

    def is_numeric(self, column: int) -> bool:
        """Whether at least half of a column's filled cells are numbers."""
        filled = [cell for cell in self.text(column) if cell.lower() not in BLANKS]
        numbers = sum(bool(readings(cell)) for cell in filled)
        return numbers > 0 and 2 * numbers >= len(filled)

    def numbers(self, column: int, *, small: bool = False) -> list[float | None]:
        """A column's values, with None for blanks. `small` ones have no thousands to group."""
        cells = self.text(column)
        if are_plain(cells, small):
            return [float(cell) if cell else None for cell in cells]
        options = [readings(cell) for cell in cells]
        marks = sure_marks(options)
        values: list[float | None] = []
        for row, (cell, reading) in enumerate(zip(cells, options, strict=True)):
            if cell.lower() in BLANKS:
                values.append(None)
                continue
            if not reading:
                raise self.error(
                    f"{quote(cell)} in column {self.names([column])} is not a number: "
                    "correct it or empty the cell",
                    row,
                )
            value = min(reading.values(), key=abs)
            if not small and value != max(reading.values(), key=abs) and math.isfinite(value):
                value = reading[self._decimal_mark(marks, row, column)]
            values.append(value)
        self._check_one_scale(column, values)
        return values

    def _check_one_scale(self, column: int, values: Sequence[float | None]) -> None:
        """Refuse a bare number that may have lost the % sign or the suffix of its neighbours."""
        cells = self.text(column)
        if all(cell[-1:].isdigit() and "%" not in cell for cell in cells):
            return
        known = {row: value for row, value in enumerate(values) if value and math.isfinite(value)}
        has_percent = any("%" in cell for cell in cells)
        suffixed = {row for row in known if not cells[row][-1].isdigit() and has_suffix(cells[row])}
        smallest = min((abs(known[row]) for row in suffixed), default=0)
        for row, value in known.items():
            if has_percent and "%" not in cells[row] and 0 < value <= 1:
                doubt, others = "be a fraction", "a % sign"
            elif (
                suffixed
                and row not in suffixed
                and (not value.is_integer() or 1000 * abs(value) < smallest)
            ):
                doubt, others = "lack its unit", "a suffix such as M"
            else:
                continue
            raise self.error(
                f"{quote(cells[row])} may {doubt}, since other cells of {self.names([column])} "
                f"have {others}: write them all one way",
                row,
            )

    def _decimal_mark(self, marks: set[str], row: int, column: int) -> str:
        """Settle a cell such as 1,234 by its column, else by the file, else by the separator."""
        cell, usual = self.rows[row][1][column], "," if self.separator == ";" else "."
        marks = marks or self._marks_in_file or ({usual} & set(cell))
        if len(marks) == 1:
            return next(iter(marks))
        number = re.sub(r"^\D*([\d.,]+).*", r"\1", cell)
        raise self.error(
            f"{quote(cell)} in column {self.names([column])} may have a decimal mark or a thousands"
            f" separator: write {number}0 for the first, or {re.sub('[.,]', '', number)}",
            row,
        )

    @cached_property
    def _marks_in_file(self) -> set[str]:
        # An architecture such as 3,5 or a version such as 2.1 says nothing about the numbers.
        columns = [
            column
            for column, name in enumerate(self.header)
            if key(name) not in (*ARCHITECTURE, "version") and self.is_numeric(column)
        ]
        return sure_marks(readings(cell) for column in columns for cell in self.text(column))


def listing(names: Sequence[str]) -> str:
    """Names in quotes, cut short where they would swamp a message."""
    shown = ""
    for position, name in enumerate(names):
        if len(shown) > MAX_LISTED_CHARACTERS:
            return f"{shown} and {len(names) - position:,} more"
        shown += f", {quote(name)}" if shown else quote(name)
    return shown


def count_rows(lines: Sequence[int], unit: str) -> str:
    """How many rows these are, and where the first few stand."""
    shown = ", ".join(map(str, lines[:5])) + (", ..." if len(lines) > 5 else "")
    units = unit if len(lines) == 1 else f"{unit}s"
    return f"{count(len(lines), 'row')} ({units} {shown})"

"""A sheet from a DataFrame, or from a file as people and spreadsheets save it."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from harness.contracts import InputError
from harness.support.text import plain, shorten
from harness.tables.cells import quote, readings, unquote
from harness.tables.names import FREE_TEXT, has_word
from harness.tables.sheet import NumberedCells, Sheet, count_rows, listing

if TYPE_CHECKING:
    import pandas as pd

MAX_BYTES = 100_000_000
MAX_LOG_BYTES = 400_000_000
PART_CELLS = 500_000
MAX_TITLE_LINES = 50
SEPARATORS = "\t;,|"

HeaderRole = Callable[[str], str | None]
"""What a name would stand for in a header, such as "architecture", or None."""


# Types are not inferred, since a code such as 0121 must stay text.
_WORKBOOK = {"sheet_name": None, "header": None, "dtype": object, "keep_default_na": False}
_JSON_LINES = {"lines": True, "dtype": False, "precise_float": True, "encoding": "utf-8-sig"}
READERS: dict[str, tuple[str, str, dict[str, Any]]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), ("a workbook", "read_excel", _WORKBOOK)),
    **dict.fromkeys((".parquet", ".pq"), ("Parquet", "read_parquet", {})),
    **dict.fromkeys((".jsonl", ".ndjson"), ("JSON lines", "read_json", _JSON_LINES)),
}
"""Each format's description, pandas' function for it, and that function's options."""
UNREAD_FORMATS = {
    ".json": "JSON",
    **dict.fromkeys((".pkl", ".pickle"), "a pickle"),
    **dict.fromkeys((".pt", ".pth"), "a PyTorch file"),
    **dict.fromkeys((".npy", ".npz"), "a NumPy file"),
    **dict.fromkeys((".h5", ".hdf5"), "HDF5"),
    **dict.fromkeys((".feather", ".arrow"), "an Arrow file"),
    **dict.fromkeys((".db", ".sqlite"), "a database"),
    **dict.fromkeys((".zip", ".gz", ".bz2", ".xz"), "compressed"),
}


def read_sheet(
    path: Path, role: HeaderRole, is_whole: Callable[[str], bool], worksheet: str | None = None
) -> Sheet:
    """The table in a file, under the line whose names have the most roles.

    In text, the column whose role is "architecture" may hold unquoted separators, if `is_whole`
    accepts the text that results.
    """
    return next(_read(path, role, is_whole, worksheet, is_log=False))


def read_log(path: Path, role: HeaderRole, worksheet: str | None) -> Iterator[Sheet]:
    """The same in parts, for a table that may be long and still being written."""
    return _read(path, role, lambda text: False, worksheet, is_log=True)


def _read(
    path: Path,
    role: HeaderRole,
    is_whole: Callable[[str], bool],
    worksheet: str | None,
    is_log: bool,
) -> Iterator[Sheet]:
    suffix = path.suffix.lower()
    if suffix in UNREAD_FORMATS:
        raise InputError(
            f"{path.name} is {UNREAD_FORMATS[suffix]}, which is not read as a table. Save it as "
            "CSV, a workbook (.xlsx), Parquet, or JSON lines (.jsonl) with one object for each row"
        )
    content = _read_with_pandas(path) if suffix in READERS else None
    if isinstance(content, dict):
        yield _from_workbook(content, plain(path.name), role, worksheet)
    elif worksheet is not None:
        raise InputError(f"sheet= chooses a sheet of a workbook, and {path.name} is not one")
    elif content is None:
        yield from _from_text(path, role, is_whole, is_log)
    elif is_log:
        yield from parts_of(content, plain(path.name))
    else:
        yield from_frame(content, plain(path.name))


def parts_of(frame: pd.DataFrame, source: str) -> Iterator[Sheet]:
    """A long DataFrame in parts, since all of it as text could fill the memory."""
    size = PART_CELLS // max(len(frame.columns), 1) + 1
    for start in range(0, max(len(frame), 1), size):
        sheet = from_frame(frame.iloc[start : start + size], source)
        sheet.rows = [(start + number, cells) for number, cells in sheet.rows]
        yield sheet


def from_frame(frame: pd.DataFrame, source: str = "table") -> Sheet:
    """The table in a DataFrame. An index is a column if it has a name, or holds text."""
    if frame.columns.empty:
        raise InputError(f"{source} is empty")
    if frame.columns.nlevels > 1:  # as from `agg`, or Optuna's `trials_dataframe(multi_index=True)`
        names = ["_".join(map(str, levels)).strip("_") for levels in frame.columns]
        frame = frame.set_axis(names, axis="columns")
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif frame.index.inferred_type == "string":
        frame = frame.reset_index(allow_duplicates=True, names="")
    return Sheet(source, [str(name).strip() for name in frame.columns], _rows(frame), unit="row")


def read_lines(path: Path, limit: int | None = None) -> list[str]:
    """A text file's lines."""
    try:
        _check_size(path, limit or MAX_BYTES)
        return path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(
            f'{path} is not UTF-8 text: in a spreadsheet, save it as "CSV UTF-8"'
        ) from None


def open_brackets(text: str) -> int:
    """How many more brackets the text opens than it closes."""
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


def _check_size(path: Path, limit: int) -> None:
    if path.is_file() and path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 10**6} MB")


def _from_text(
    path: Path, role: HeaderRole, is_whole: Callable[[str], bool], is_log: bool
) -> Iterator[Sheet]:
    lines = read_lines(path, MAX_LOG_BYTES if is_log else None)
    if re.match(r'\[?\{"', "".join("".join(lines[:3]).split())):
        raise InputError(
            f"{path.name} is JSON. Save it as CSV, or as JSON lines with one object for each row "
            "and a name that ends in .jsonl"
        )
    # Looking for a title would be most of the work on a folder of small logs.
    has_no_title = is_log and "epoch" in map(role, lines[0].split(","))
    start, separator = (0, ",") if has_no_title else _find_header(path, lines, role)
    records = _records(path, lines, start, separator)
    header = _trimmed([" ".join(unquote(cell).split()) for cell in next(records)[1]])
    sheet = Sheet(plain(path.name), header, [], separator)
    if not any(map(role, header)) and not is_log:
        yield sheet
        return
    unquoted = next((at for at, name in enumerate(header) if role(name) == "architecture"), None)
    comments, width = [], len(header)
    for number, record in records:
        line, cells = lines[number - 1], _trimmed([unquote(cell) for cell in record])
        is_half_written = is_log and number == len(lines) and len(record) < width
        if not cells or cells == header or line.startswith("```") or is_half_written:
            continue
        if line.lstrip().startswith("#") and not (readings(cells[0]) or cells[0] == "#N/A"):
            comments.append(number)
            continue
        if len(cells) > width:
            joined = _rejoin(line, record, separator, width, unquoted, is_whole)
            if joined is None:
                raise InputError(
                    f"{path.name}, line {number}: {len(cells)} cells, but the header on "
                    f"line {start + 1} has {width}. Check the architecture, and put quotes "
                    f"around any cell that holds {separator!r}"
                )
            cells = joined
        if is_log and len(sheet.rows) * width > PART_CELLS:
            yield sheet
            sheet = replace(sheet, rows=[], notes=[])
        sheet.rows.append((number, (cells + [""] * width)[:width]))
    if separator == "," and not is_log:  # A program wrote the log, and quoted what it had to.
        _check_decimal_commas(sheet, lines, role)
    if comments:
        sheet.note(f"skipped as # comments: {count_rows(comments, 'line')}")
    yield sheet


def _check_decimal_commas(sheet: Sheet, lines: list[str], role: HeaderRole) -> None:
    """Refuse 92,97 without quotes, whose decimals would land in a column that is left empty."""
    for column, (name, following) in enumerate(pairwise(sheet.header)):
        pairs = list(zip(sheet.text(column), sheet.text(column + 1), strict=True))
        split = [
            row
            for row, pair in enumerate(pairs)
            if re.fullmatch(r"-?\d+,\d+ ?%?", text := ",".join(pair))
            and text in lines[sheet.rows[row][0] - 1]
        ]
        if not split or role(name) == "architecture":
            continue
        after_decimals = [after for cell, after in pairs if "." in cell and readings(cell)]
        is_for_text = role(name) and has_word(following, FREE_TEXT)
        if is_for_text or (after_decimals and not any(map(readings, after_decimals))):
            whole, decimals = pairs[split[0]]
            raise sheet.error(
                f"{whole},{decimals} may be one number in {sheet.names([column])}: write "
                f"{whole}.{decimals}, or {whole}.0 if {decimals} belongs to {quote(following)}",
                split[0],
            )


def _find_header(path: Path, lines: list[str], role: HeaderRole) -> tuple[int, str]:
    """The header's position among the lines, and its separator."""
    filled = (at for at, line in enumerate(lines) if line.strip(SEPARATORS + ' "'))
    top = list(islice(filled, MAX_TITLE_LINES))
    if not top:
        raise InputError(f"{path.name} is empty")

    def cells(at: int, separator: str) -> list[str]:
        try:
            record = next(
                csv.reader(lines[at : at + 3], delimiter=separator, skipinitialspace=True)
            )
        except csv.Error:
            return []
        return [cell for cell in map(unquote, record) if cell]

    def likelihood(choice: tuple[int, str]) -> tuple[int, ...]:
        """The signs that a line is the header, the strongest first."""
        at, separator = choice
        names, below = cells(at, separator), [line for line in top if line > at]
        roles = {role(name) for name in names[:1000]} - {None}
        return (
            len(roles) if len(names) > 1 else 0,
            not lines[at].startswith("# "),
            not any(map(readings, names)),
            bool(below) and any(map(readings, cells(below[0], separator))),
            len(names),
        )

    start, separator = max(((at, mark) for at in top for mark in SEPARATORS), key=likelihood)
    names = cells(start, separator)
    if len(names) < 2 or all(map(readings, names[1:])):
        raise InputError(
            f"{path.name} needs a header of two or more names, such as architecture,accuracy, "
            "separated by commas, semicolons or tabs"
        )
    for at in top[: top.index(start)]:
        above = cells(at, separator)
        fractional = any(len(readings(cell)) == 1 for cell in above)
        if len(above) >= len(names) and fractional and not lines[at].startswith("#"):
            raise InputError(
                f"{path.name}, line {at + 1}: this looks like a row, but the header is below it, "
                f"on line {start + 1}. Move the header up, or start the line with #"
            )
    return start, separator


def _records(path: Path, lines: list[str], start: int, separator: str) -> Iterator[NumberedCells]:
    reader = csv.reader(
        (line + "\n" for line in lines[start:]), delimiter=separator, skipinitialspace=True
    )
    done = start
    try:
        for record in reader:
            end = start + reader.line_num
            if end > done + 1:
                # A quote that is never closed would swallow the rows after it in silence.
                list(csv.reader(lines[done:end], reader.dialect, strict=True))
            yield done + 1, record
            done = end
    except csv.Error:
        raise InputError(
            f"{path.name}, line {done + 1}: a quote is not closed, or a cell is far too long"
        ) from None


def _rejoin(
    line: str,
    record: list[str],
    separator: str,
    width: int,
    column: int | None,
    is_whole: Callable[[str], bool],
) -> list[str] | None:
    """Give a row's surplus cells back to the column that was typed without quotes."""
    if column is None:
        return None
    # The line's own pieces keep the quotes and spaces that belong to the architecture.
    pieces = line.split(separator)
    pieces = pieces if len(pieces) == len(record) else record
    cells = [unquote(cell) for cell in record]
    least = len(_trimmed(cells)) - width
    for surplus in range(least, least + width):
        end = column + surplus + 1
        if is_whole(text := unquote(separator.join(pieces[column:end]))):
            return [*cells[:column], text, *cells[end:]]
    return None


def _trimmed(cells: list[str]) -> list[str]:
    """The cells without the empty ones at their end."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def _read_with_pandas(path: Path) -> Any:
    import pandas as pd  # here, since workers and the early checks import this module

    description, reader, options = READERS[path.suffix.lower()]
    _check_size(path, MAX_BYTES)
    try:
        return getattr(pd, reader)(path, **options)
    except ImportError as error:
        advice = "Run: pip install pyarrow" if description == "Parquet" else plain(error)
        raise InputError(f"reading {path.name} needs another package. {advice}") from None
    except Exception as error:  # Each library has its own errors for a damaged file.
        raise InputError(
            f"cannot read {path} as {description}: {shorten(str(error), 200)}"
        ) from None


def _from_workbook(
    frames: dict[str, pd.DataFrame], source: str, role: HeaderRole, worksheet: str | None
) -> Sheet:
    """The workbook's one table, under the row whose names have the most roles."""

    def count_roles(row: NumberedCells) -> int:
        return len({role(name) for name in row[1]} - {None})

    if worksheet is not None and worksheet not in frames:
        raise InputError(f"{source} has no sheet {quote(worksheet)}; found {listing([*frames])}")
    tables = {}
    for name in frames if worksheet is None else [worksheet]:
        rows = [(line, [*map(unquote, cells)]) for line, cells in _rows(frames[name])]
        if rows := [row for row in rows if any(row[1])]:
            tables[name] = max(rows[:MAX_TITLE_LINES], key=count_roles), rows
    if not tables:
        raise InputError(f"{source} is empty")
    candidates = [name for name, (header, _) in tables.items() if count_roles(header)] or [*tables]
    if len(candidates) > 1:
        raise InputError(
            f"{source}: the table could be on any of the sheets {listing(candidates)}. Save one "
            "on its own or, with `correlate`, choose it with sheet="
        )
    (start, names), rows = tables[candidates[0]]
    header = [" ".join(name.split()) for name in names]
    sheet = Sheet(source, header, [row for row in rows if row[1] != names], unit="row")
    above = [position for position, (line, _) in enumerate(sheet.rows) if line < start]
    sheet.leave_out("skipped above the header", above)
    if len(tables) > 1:
        sheet.note(f"the table was read from the sheet {quote(candidates[0])}")
    return sheet


def _rows(frame: pd.DataFrame) -> list[NumberedCells]:
    cells = frame.astype(object).where(frame.notna(), "").to_numpy()
    return [(number, [cell_text(cell) for cell in row]) for number, row in enumerate(cells, 1)]


def cell_text(cell: Any) -> str:
    """A cell as text that is read back as the same number."""
    if type(cell) in (int, float) and (text := repr(cell))[-4:-3] != ".":
        return text  # Nearly every cell of a large table.
    if getattr(cell, "shape", None) in ((), (1,)):
        cell = cell.item()  # A tensor prints only four decimals.
    elif isinstance(cell, np.ndarray):
        cell = cell.tolist()  # NumPy leaves out the middle of a long array.
    text = plain(cell).replace("\xa0", " ").strip()
    # As text, 1.234 could be a thousand and more. 1.2340 cannot.
    is_ambiguous = isinstance(cell, float) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text)
    return f"{text}0" if is_ambiguous else text

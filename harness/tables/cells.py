"""One cell's text, and the numbers that it can stand for."""

import math
import re
import unicodedata
from collections.abc import Iterable

BLANKS = {"", "-", "--", "–", "—", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "null", "none"}

_PLAIN = re.compile(r"-?[0-9]+\.([0-9]{1,2}|[0-9]{4,})")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity|∞)|#(div/0|num|value|ref)!", re.IGNORECASE)
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}([{group}\s'’]\d{{3}})+|(?=[{mark}]\d))"
        rf"([{mark}]\d*)?(e[+-]?\d+)?",
        re.IGNORECASE,
    )
    for mark, group in ((".", ","), (",", "."))
}
"""How a number is written, by its decimal mark."""
_PRINTED = re.compile(
    r"(?:tensor|[aA]rray|(?:np|numpy)\.[a-z]+\d+)\(\[*([^\s,()\[\]]+)\]*(?:, ?\w+=.*)?\)"
)
"""A single number as torch or NumPy prints it, which is always with a decimal point."""
_WITH_SPREAD = re.compile(
    r"\$?([^$±\\(]{1,40}?) ?(?:\(?(?:±|\+/?-|\$?\\pm\$?) ?| \()[\d.,]+(?:e[+-]?\d+)? ?%?[)$]?"
)
_WITH_SUFFIX = re.compile(r"(.*\d) ?([kKmMGBT])(?i:flops?|macs?)?")
_POWERS = {"K": 3, "M": 6, "G": 9, "B": 9, "T": 12}


def readings(cell: str) -> dict[str, float]:
    """A cell's value under each decimal mark that it fits. Text fits none."""
    if _PLAIN.fullmatch(cell):  # Nearly every cell of a large table, so it is worth a short cut.
        return {".": float(cell)}
    if printed := _PRINTED.fullmatch(cell):
        return {mark: value for mark, value in readings(printed[1]).items() if mark == "."}
    text, power = _split_suffix(cell)
    if _NOT_FINITE.fullmatch(text):
        return dict.fromkeys(_NUMBERS, math.nan)
    found = {}
    for mark, pattern in _NUMBERS.items():
        if pattern.fullmatch(text):
            digits = re.sub(rf"[^\deE+{mark}-]", "", text).replace(",", ".")
            # Multiplying would round, so that 1.1M and 1100K could differ.
            found[mark] = float(f"{digits}e{power}" if power else digits)
    return found


def are_plain(cells: Iterable[str], small: bool) -> bool:
    """Whether each cell is empty, or as a program prints a number that has only one reading."""
    decimals = "[0-9]+" if small else "([0-9]{1,2}|[0-9]{4,})"
    pattern = re.compile(rf"(-?[0-9]+(\.{decimals})?(e[-+][0-9]{{1,2}})?|nan|NaN)?")
    return all(map(pattern.fullmatch, cells))


def has_suffix(cell: str) -> bool:
    """Whether a number is written as 1.2M is."""
    return _split_suffix(cell)[1] > 0


def sure_marks(cells: Iterable[dict[str, float]]) -> set[str]:
    """The decimal marks of the cells that can be read in one way only."""
    return {mark for reading in cells if len(reading) == 1 for mark in reading}


def unquote(cell: str) -> str:
    """A cell without the spaces, quotes or formula that keep it as text in a spreadsheet."""
    if cell.isascii() and '"' not in cell and "'" not in cell:
        return cell.strip()
    cell = cell.strip().strip("\u200b\ufeff").replace("\xa0", " ")
    cell = unicodedata.normalize("NFC", cell)  # macOS writes an accent as a second character.
    if quoted := re.fullmatch(r'=?"((?:[^"]|"")*)"|\'([^\']*)\'?|“([^”]*)”', cell):
        return quoted[quoted.lastindex or 0].replace('""', '"').strip()
    return cell


def quote(text: str) -> str:
    """A user's text, short and free of control characters, for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def _split_suffix(cell: str) -> tuple[str, int]:
    """A number without its spread, percent sign and suffix, and the suffix's power of ten."""
    if with_spread := _WITH_SPREAD.fullmatch(cell):
        cell = with_spread[1]
    text = cell.removesuffix("%").strip().replace("−", "-")
    with_suffix = _WITH_SUFFIX.fullmatch(text)
    if with_suffix and "e" not in with_suffix[1].lower():
        return with_suffix[1], _POWERS[with_suffix[2].upper()]
    return text, 0

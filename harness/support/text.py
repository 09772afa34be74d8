"""Numbers as text, and users' text made safe for each output format."""

import math
import re
from collections.abc import Iterable
from difflib import get_close_matches

from harness.contracts import InputError

DASH = "–"

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word is not emphasis, so names such as grad_norm stay readable.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?!\d)")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        DASH: "--",
    }
)


def plain(text: object) -> str:
    """One line without control codes."""
    return _CONTROLS.sub(" ", str(text))


def shorten(text: str, width: int) -> str:
    """At most `width` characters, cut in the middle because names differ at their ends."""
    text, tail = plain(text), (width - 1) // 2
    return text if len(text) <= width else f"{text[: width - 1 - tail]}…{text[-tail:]}"


def natural(name: str) -> str:
    """A sort key that puts checkpoint 2 before checkpoint 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def markdown(text: object) -> str:
    """Text that Markdown shows as it is."""
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKDOWN.sub(r"\\\g<0>", plain(text).strip()))


def latex(text: object) -> str:
    """Text that LaTeX shows as it is."""
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", plain(text).translate(_LATEX))


def number(value: float, spec: str = "z.2f") -> str:
    """A formatted number, or a dash where there is none."""
    return DASH if math.isnan(value) else format(value, spec)


def span(low: float, high: float, spec: str = "z.2f") -> str:
    """An interval in brackets, or nothing where there is none."""
    return "" if math.isnan(low) else f"[{low:{spec}}, {high:{spec}}]"


def estimate(value: float, low: float, high: float, spec: str = "z.2f") -> str:
    """A number followed by its interval."""
    return f"{number(value, spec)} {span(low, high, spec)}".strip()


def p_value(p: float) -> str:
    """A p-value to three places."""
    return "<0.001" if p < 0.001 else number(p, ".3f")


def duration(seconds: float) -> str:
    """A time in the unit that suits it."""
    if math.isnan(seconds):
        return DASH
    units = (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.9995))
    unit, size = next(((u, s) for u, s, start in units if seconds >= start), ("ms", 1e-3))
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def listed(names: Iterable[str], most: int = 4) -> str:
    """Names joined as in a sentence. A long list ends with a count of the others."""
    items = list(names)
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def count(amount: int, noun: str) -> str:
    """An amount with its noun."""
    return f"{amount:,} {noun if amount == 1 else noun + 's'}"


def suggestion(given: str, known: Iterable[str]) -> str:
    """The nearest known word as a question, or else all of them."""
    words = list(known)
    if close := get_close_matches(given.lower(), words, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(words)}."


def unknown(kind: str, given: str, known: Iterable[str]) -> InputError:
    """The error for a name that doesn't exist."""
    return InputError(f"unknown {kind} {given!r}. {suggestion(given, known)}")

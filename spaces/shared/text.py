"""What the notations of all spaces share."""

import re
import string
from collections.abc import Sequence

from harness.contracts import InputError

MAX_TEXT = 10_000

_MARGIN = string.whitespace + "\"'`‘’“”"
_ASSIGNMENT = re.compile(r"\A[^\W\d][\w .-]*(:[\w ,.\[\]]*)?=")
_WRAPPED_VALUE = re.compile(
    r"\b(?:np\.|numpy\.|torch\.)?(?:u?int\d*|str_|array|tensor)"
    r"\(([^()]*?)(?:,\s*(?:dtype|device)=[^()]*)?\)"
)
"""How NumPy and torch print a value, as in `np.int64(0)` or `tensor([0, 1], device='cuda:0')`."""


def clean(text: str) -> str:
    """The text in lower case, without `name =`, the quotes around it, or the types of values."""
    if len(text) > MAX_TEXT:
        raise InputError(f"an architecture may have at most {MAX_TEXT:,} characters")
    value = _ASSIGNMENT.sub("", _trimmed(text).lower())
    return _trimmed(_WRAPPED_VALUE.sub(r"\1", value))


def operation_number(name: str, operations: Sequence[str]) -> int:
    """The place of an operation among the space's."""
    if name not in operations:
        raise InputError(f"unknown operation {name!r}; this space has {', '.join(operations)}")
    return operations.index(name)


def _trimmed(text: str) -> str:
    return text.strip().strip(_MARGIN)

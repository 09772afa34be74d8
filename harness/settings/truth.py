"""The value of `truth=`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from harness.adapters.functions import name_of

GIVEN = "dictionary"
"""What a saved study says in place of ground truth that was given in Python."""


@dataclass(frozen=True)
class TruthSource:
    """Where the ground truth comes from."""

    kind: Literal["none", "train", "table", "file", "given", "function"]
    text: str
    """As it is typed after `truth=`."""
    names: tuple[str, ...] = ()
    """The published tables that were named. Without any, "table" is the space's own."""
    given: Any = field(default=None, compare=False)
    """The function, dictionary, Series, DataFrame or Optuna study that was given in Python."""
    lower_is_better: bool | None = None
    """Its direction, if the key says it."""

    @classmethod
    def of(cls, value: Any) -> Self:
        """From text, or from what only Python can give."""
        if hasattr(value, "items") or hasattr(value, "trials_dataframe"):
            return cls("given", GIVEN, given=value)
        if callable(value):
            return cls("function", ":".join(name_of(value)), given=value)
        return cls.parse(str(value))

    @classmethod
    def parse(cls, text: str) -> Self:
        """A keyword, a list of published tables, a function, or else a file."""
        word = text.lower()
        match word:
            case "none" | "train" | "table":
                return cls(word, word)
            case _ if word == GIVEN:
                return cls("given", word)
        names = tuple(dict.fromkeys(name.strip() for name in word.split(",")))
        if all(re.fullmatch(r"[\w-]{1,40}", name) for name in names) and not Path(text).is_file():
            return cls("table", ",".join(names), names)
        if re.fullmatch(r"[^:/\\]+:\w+", text) and not Path(text).is_file():
            return cls("function", text)
        return cls("file", text)

    @property
    def trains(self) -> bool:
        """Whether the networks are trained here, by the reference or by the user's function."""
        return self.kind in ("train", "function")

    @property
    def is_users(self) -> bool:
        """Whether the user brings the figures."""
        return self.kind in ("file", "given")

    @property
    def path(self) -> Path:
        """Its file, if it is one."""
        return Path(self.text).expanduser()

    @property
    def can_grow(self) -> bool:
        """Whether it is a file to which the user adds rows. A JSON table is complete."""
        return self.kind == "file" and self.path.suffix.lower() != ".json"

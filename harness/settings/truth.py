"""The value of `truth=`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

GIVEN = "dictionary"
"""What a saved study says in place of ground truth that was given in Python."""


@dataclass(frozen=True)
class TruthSource:
    """Where the ground truth comes from."""

    kind: Literal["none", "train", "table", "file", "given"]
    text: str
    """As it is typed after `truth=`."""
    names: tuple[str, ...] = ()
    """The published tables that were named. Without any, "table" is the space's own."""
    given: Any = field(default=None, compare=False)
    """The dictionary or Series that was given in Python."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """A keyword, a list of published tables, or else a file."""
        word = text.lower()
        match word:
            case "none" | "train" | "table":
                return cls(word, word)
            case _ if word == GIVEN:
                return cls("given", word)
        names = tuple(dict.fromkeys(name.strip() for name in word.split(",")))
        if all(re.fullmatch(r"[\w-]{1,40}", name) for name in names) and not Path(text).is_file():
            return cls("table", ",".join(names), names)
        return cls("file", text)

    @property
    def trains(self) -> bool:
        """Whether the harness trains the networks."""
        return self.kind == "train"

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

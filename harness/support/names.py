"""The names that a user's paper gives to a study's data, spaces and proxies."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

NAMES = "names"
DATA = "data"


@dataclass(frozen=True)
class Names:
    """Only figures and the LaTeX table use them, so that keys and programs keep working."""

    given: dict[str, str] = field(default_factory=dict)
    """By the harness's own names, spelt as keys are."""

    def of(self, label: str) -> str:
        """A name that is given to `rwe` also reaches `rwe(images=256)` and `rwe@2`."""
        found = (self.given[key] + rest for key, rest in _readings(label) if key in self.given)
        return next(found, label)

    def unused(self, labels: Iterable[str]) -> list[str]:
        """The keys that name none of these, nor the data."""
        used = {key for label in (DATA, *labels) for key, _ in _readings(label)}
        return [key for key in self.given if key not in used]


def data_title(name: str) -> str:
    """Data from Python is named after its file in the cache, whose hash suits no caption."""
    return re.sub(r"^data-[0-9a-f]{16}\.npz", "arrays given in Python", name)


def as_key(name: str) -> str:
    """As in any key, letter case makes no difference, and a dash is an underscore."""
    return name.strip().lower().replace("-", "_")


def _readings(label: str) -> Iterator[tuple[str, str]]:
    """Each key that may name the label's start, longest first, with the rest of the label."""
    for end in reversed([found.start() for found in re.finditer(r" ?[(@/]|$", label)]):
        for start in (label[:end], label[:end].rpartition(":")[2]):  # a module may be left out
            yield as_key(start), label[end:]


OWN_NAMES = Names()

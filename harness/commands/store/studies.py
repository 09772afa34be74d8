"""The output folders that use stored results. The store itself names no study."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.contracts import InputError
from harness.plan.folder import Contents, read_contents
from harness.plan.model import FILE_NAME, Plan
from harness.settings.models import DEFAULT_STORE


class SavedStudy(NamedTuple):
    """An output folder's record, with its plan if `run` wrote it."""

    folder: Path
    contents: Contents
    plan: Plan | None

    def result_keys(self) -> set[str]:
        """The key of each of its results."""
        return set(self.plan.result_keys() if self.plan else self.contents.results)


def read_saved(folder: Path) -> SavedStudy | None:
    """The folder's study, unless it names no stored results."""
    contents = read_contents(folder) if folder.is_dir() else None
    if contents is None:
        return None
    plan = Plan.load(folder / FILE_NAME) if contents.command == "run" else None
    return SavedStudy(folder, contents, plan) if plan or contents.results else None


def studies_near(store: Path) -> Iterator[SavedStudy]:
    """Those in the current folder, in the default one and beside the store."""
    folders: dict[Path, Path] = {}
    for parent in (Path(), DEFAULT_STORE.parent, store.parent):
        for folder in (parent, *sorted(parent.glob("*/"))):
            folders.setdefault(folder.resolve(), folder)
    for folder in folders.values():
        with suppress(InputError, OSError):  # an unreadable folder shouldn't hide the others
            if study := read_saved(folder):
                yield study

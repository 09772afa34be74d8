"""An output folder, in which no command overwrites the user's file or another study."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, field_validator

from harness.contracts import InputError
from harness.migrations.folders import unrecorded_contents, upgrade_contents
from harness.plan.definition import Definition
from harness.support.files import load_json, relative, save_json

FILE_NAME = ".contents.json"
LOCK_SECONDS = 10
"""A killed training's decoding workers hold its lock for up to 5 seconds more."""
STAGE = ".unfinished"

_REPORTS = ("report.html", "report.md")
_CURVES = (*_REPORTS, "curves.csv", "stopping.csv", "verdict.json")
_STUDY = (*_CURVES, "scores.csv", "fidelity.csv", "fidelity.tex", "retention.csv")
_SEARCH = ("history.csv", "front.csv", "front.txt", "random.csv", "hypervolume.csv", "fidelity.csv")


@dataclass(frozen=True)
class Outputs:
    """A command's files, apart from its figures and trained tables."""

    noun: str
    finished: tuple[str, ...]
    """Written together, at the end."""
    ongoing: tuple[str, ...] = ()
    """Written as the work goes on, so that it can resume."""


OUTPUTS = {
    "run": Outputs("study", (*_STUDY, "learnt.csv"), ("study.json",)),
    "search": Outputs("search", (*_REPORTS, *_SEARCH), ("search.json",)),
    "train": Outputs(
        "training run",
        (*_REPORTS, "train.json"),
        ("checkpoint.pt", "curve.csv", "weights.pt", "model.pt2"),
    ),
    "tune": Outputs(
        "tuning", (*_STUDY, "trials.csv", "best.toml", "held-out.txt"), ("optuna.journal",)
    ),
    "calibrate": Outputs(
        "calibration", (*_STUDY, "combined.json", "combined.toml", "curve.csv", "held-out.txt")
    ),
    "select": Outputs(
        "selection",
        (*_REPORTS, "picks.csv", "curve.csv", "next.txt", "next.csv"),
        ("selection.json",),
    ),
    "simulate": Outputs("simulation", (*_REPORTS, "simulation.csv")),
    "curves": Outputs("study of curves", (*_CURVES, "runs.csv")),
    "correlate": Outputs("study of a table", _STUDY),
}


class Contents(BaseModel):
    """The contents of `.contents.json`."""

    format: Literal[2] = 2
    command: str
    definition: Definition = Definition()
    files: list[str] = []
    """The finished files."""
    missing: int = 0
    """How much of the work they lack, if they are partial."""
    store: str = ""
    results: list[str] = []
    """The keys that it used. A `run` has them in its `study.json`."""

    @field_validator("command")
    @classmethod
    def _has_outputs(cls, command: str) -> str:
        if command not in OUTPUTS:
            raise ValueError(f"it has to be one of {', '.join(OUTPUTS)}")
        return command

    @field_validator("files")
    @classmethod
    def _inside_the_folder(cls, files: list[str]) -> list[str]:
        if any(Path(name).anchor or ".." in Path(name).parts for name in files):
            raise ValueError("a file is outside the folder")
        return files

    def present(self, out: Path) -> list[str]:
        """Those of its files that the folder still has."""
        names = dict.fromkeys([*OUTPUTS[self.command].ongoing, *self.files])
        return [name for name in names if (out / name).is_file()]


def read_contents(out: Path) -> Contents | None:
    """What the folder holds, or None if it has no results."""
    if (file := out / FILE_NAME).exists():
        contents = load_json(Contents, file, "a folder's record", partial(upgrade_contents, out))
        return contents if contents.present(out) else None
    if (found := unrecorded_contents(out)) is None:
        return None
    found["files"] += OUTPUTS[found["command"]].finished
    return Contents.model_validate(found)


class WouldLoseResults(InputError):
    """The folder's files have results that their replacements lack."""

    def __init__(self, out: Path) -> None:
        super().__init__(f"{out} has a fuller report, which is kept")


class Folder:
    """Making one checks it and writes nothing. Work is done inside `claimed`."""

    def __init__(self, path: Path, command: str, is_default: bool = False) -> None:
        """A default folder is named after its settings, and so can't hold another study."""
        self.path, self.command, self.is_default = path, command, is_default
        self.outputs = OUTPUTS[command]
        self.contents = Contents(command=command)
        check_writable(path)
        self._checked_contents()

    def check(self, definition: Definition, also_writing: Iterable[str] = ()) -> Contents | None:
        """Refuse a study that would replace another. Returns what the folder holds."""
        earlier = self._checked_contents(also_writing)
        conflict = earlier and not self.is_default and definition.conflict_with(earlier.definition)
        if conflict:
            raise InputError(
                f"{self.path} holds another {self.outputs.noun}: {conflict}. "
                "Choose another out=, or delete that folder."
            )
        return earlier

    @contextmanager
    def claimed(self, definition: Definition) -> Iterator[None]:
        """Keep other commands out while this study is worked on."""
        self.check(definition)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise InputError(
                f"another command is writing in {self.path}. Wait for it, or choose another out=."
            ) from None
        with lock:
            earlier = self.check(definition)  # the other command may have finished meanwhile
            self.contents.definition = definition
            if earlier is None:
                save_json(self.contents, self.path / FILE_NAME)
            yield

    def uses(self, store: Path, keys: Iterable[str]) -> None:
        """Note the stored results behind the files, so that they can be exported."""
        self.contents.store, self.contents.results = relative(store, self.path), sorted(keys)

    @contextmanager
    def replacing(self, missing: int = 0) -> Iterator[Path]:
        """An empty folder, whose files then take the place of the earlier ones together.

        Files that lack some of the work never replace those that lack less.
        """
        earlier = self._checked_contents()
        if earlier and earlier.files and missing > earlier.missing:
            raise WouldLoseResults(self.path)
        self.contents.missing = missing
        stage = self.path / STAGE
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        try:
            yield stage
            self._replace_with(stage)
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def _replace_with(self, stage: Path) -> None:
        names = [path.relative_to(stage).as_posix() for path in stage.rglob("*") if path.is_file()]
        earlier = self._checked_contents(names)
        stale = set(earlier.files if earlier else ()) - {*names, *self.outputs.ongoing}
        # If this process is killed below, the next finds every file to be its own.
        self.contents.files = [*names, *stale]
        save_json(self.contents, self.path / FILE_NAME)
        try:
            self._move(stage, names, stale)
        except KeyboardInterrupt:
            self._move(stage, names, stale)
            raise
        self.contents.files = sorted(names)
        save_json(self.contents, self.path / FILE_NAME)

    def _move(self, stage: Path, names: Iterable[str], stale: Iterable[str]) -> None:
        for name in stale:
            (self.path / name).unlink(missing_ok=True)
        for name in names:
            if (stage / name).exists():
                (self.path / name).parent.mkdir(exist_ok=True)
                (stage / name).replace(self.path / name)

    def _checked_contents(self, also_writing: Iterable[str] = ()) -> Contents | None:
        earlier = read_contents(self.path)
        if earlier and earlier.command != self.command:
            raise InputError(
                f"{self.path} holds a {OUTPUTS[earlier.command].noun}, whose report would be "
                "lost. Choose another out=."
            )
        own = {*self.outputs.ongoing, *earlier.files} if earlier else set()
        for name in sorted({*self.outputs.finished, *self.outputs.ongoing, *also_writing} - own):
            if (path := self.path / name).exists():
                raise InputError(
                    f"{path} was not written by this command, and would be overwritten. "
                    "Choose another out=, or move that file."
                )
        return earlier


def check_writable(out: Path) -> None:
    """Refuse a folder that can neither be made nor written to."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"can't write to the folder {out}: {nearest} is read-only or a file")

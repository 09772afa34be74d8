"""An output folder, in which no command overwrites the user's file or another study."""

import hashlib
import os
import shutil
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, field_validator

from harness.contracts import InputError
from harness.plan.definition import Definition
from harness.plan.model import Plan
from harness.plan.truth import trained_table_name
from harness.settings.config import Config
from harness.settings.sources import read_study
from harness.support.files import load_json, relative, save_json

FILE_NAME = ".contents.json"
SEARCH_JUDGING_KEYS = ("truth", "truth_repeats", "baseline", "reference")
"""They decide how a search is judged, and not what it finds."""

_REPORTS = ("report.html", "report.md")
_STUDY = (*_REPORTS, "scores.csv", "fidelity.csv", "fidelity.tex", "retention.csv", "verdict.json")
_SEARCH = ("history.csv", "front.csv", "front.txt", "random.csv", "hypervolume.csv", "fidelity.csv")


@dataclass(frozen=True)
class Outputs:
    """A command's files, apart from its figures and trained tables."""

    noun: str
    finished: tuple[str, ...]
    """Written together, at the end."""
    ongoing: tuple[str, ...] = ()
    """Written as the work goes on, so that it can resume."""
    markers: tuple[str, ...] = field(kw_only=True)
    """Together, they identify a folder that has no record."""


# A folder without a record belongs to the first command whose markers it has.
OUTPUTS = {
    "run": Outputs("study", (*_STUDY, "learnt.csv"), ("study.json",), markers=("study.json",)),
    "search": Outputs("search", (*_REPORTS, *_SEARCH), ("search.json",), markers=("search.json",)),
    "train": Outputs(
        "training run",
        (*_REPORTS, "train.json"),
        ("checkpoint.pt", "curve.csv", "weights.pt", "model.pt2"),
        markers=("checkpoint.pt",),
    ),
    "tune": Outputs(
        "tuning",
        (*_STUDY, "trials.csv", "best.toml", "held-out.txt"),
        ("optuna.journal",),
        markers=("optuna.journal",),
    ),
    "calibrate": Outputs(
        "calibration",
        (*_STUDY, "combined.json", "combined.toml", "curve.csv", "held-out.txt"),
        markers=("combined.json",),
    ),
    "select": Outputs(
        "selection",
        (*_REPORTS, "picks.csv", "curve.csv", "next.txt"),
        ("selection.json",),
        markers=("selection.json",),
    ),
    "simulate": Outputs(
        "simulation",
        (*_REPORTS, "simulation.csv"),
        markers=("simulation.csv", "report.html"),
    ),
    "correlate": Outputs(
        "study of a table", _STUDY, markers=("fidelity.tex", "fidelity.csv", "report.html")
    ),
}


class Contents(BaseModel):
    """The contents of `.contents.json`."""

    format: Literal[1] = 1
    command: str
    definition: Definition = Definition()
    files: dict[str, str] = {}
    """Each finished file, with its hash if an edit by the user is to be protected."""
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
    def _inside_the_folder(cls, files: dict[str, str]) -> dict[str, str]:
        if any(Path(name).anchor or ".." in Path(name).parts for name in files):
            raise ValueError("a file is outside the folder")
        return files

    def present(self, out: Path) -> list[str]:
        """Those of its files that the folder still has."""
        names = dict.fromkeys([*OUTPUTS[self.command].ongoing, *self.files])
        return [name for name in names if (out / name).is_file()]


def file_hash(path: Path) -> str:
    """Line endings don't count, since git may change them."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


def read_contents(out: Path) -> Contents | None:
    """What the folder holds, or None if it has no results."""
    if (out / FILE_NAME).exists():
        contents = load_json(Contents, out / FILE_NAME, "a folder's record")
        if contents.present(out):
            return contents
    for command, outputs in OUTPUTS.items():
        if all((out / marker).exists() for marker in outputs.markers):
            files = dict.fromkeys(_unrecorded_files(out, command), "")
            definition = _unrecorded_definition(out, command)
            return Contents(command=command, definition=definition, files=files)
    return None


def _unrecorded_files(out: Path, command: str) -> Iterator[str]:
    yield from OUTPUTS[command].finished
    if command == "run" and (plan := Plan.load(out / "study.json")).reference:
        yield from map(trained_table_name, plan.spaces)
    if (listing := out / "figures" / ".written").exists():
        names = [*listing.read_text(encoding="utf-8").split(), listing.name]
        yield from (f"figures/{Path(name).name}" for name in names)


def _unrecorded_definition(out: Path, command: str) -> Definition:
    """As much as the folder's own files tell."""
    if command == "run":
        return Definition.of_plan(Plan.load(out / "study.json"))
    if command == "search":
        settings = read_study(out / "search.json")["settings"]
        return Definition.of(settings, {}, "", SEARCH_JUDGING_KEYS)
    for name, own in (("best.toml", {"proxies"}), ("combined.toml", set())):
        if name in OUTPUTS[command].finished and (out / name).exists():
            shared = {"spaces", "data", "preset", "seed", "truth", *own}
            return Definition(
                settings={k: v for k, v in read_study(out / name).items() if k in shared}
            )
    return Definition()


LOCK_SECONDS = 10
"""A killed training's decoding workers hold its lock for up to 5 seconds more."""
STAGE = ".unfinished"


class Folder:
    """Making one checks it and writes nothing. Work is done inside `claimed`."""

    def __init__(self, path: Path, command: str, is_default: bool = False) -> None:
        """A default folder is named after its settings, and so can't hold another study."""
        self.path, self.command, self.is_default = path, command, is_default
        self.outputs = OUTPUTS[command]
        self.contents = Contents(command=command)
        check_writable(path)
        self._checked_contents()

    @classmethod
    def of(cls, study: Config[Any], command: str, ignoring: Container[str] = ()) -> "Folder":
        """The folder of a study. By default, those that differ only in ignored keys share one."""
        return cls(study.out(command, ignoring), command, study.settings.out is None)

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
    def replacing(self) -> Iterator[Path]:
        """An empty folder, whose files then take the place of the earlier ones together."""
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
        hashes = {name: self._hash(stage, name) for name in sorted(names)}
        stale = (earlier.files.keys() if earlier else set()) - {*names, *self.outputs.ongoing}
        # If this process is killed below, the next finds every file to be its own.
        self.contents.files = dict.fromkeys([*names, *stale], "")
        save_json(self.contents, self.path / FILE_NAME)
        try:
            self._move(stage, names, stale)
        except KeyboardInterrupt:
            self._move(stage, names, stale)
            raise
        self.contents.files = hashes
        save_json(self.contents, self.path / FILE_NAME)

    def _move(self, stage: Path, names: Iterable[str], stale: Iterable[str]) -> None:
        for name in stale:
            (self.path / name).unlink(missing_ok=True)
        for name in names:
            if (stage / name).exists():
                (self.path / name).parent.mkdir(exist_ok=True)
                (stage / name).replace(self.path / name)

    def _hash(self, stage: Path, name: str) -> str:
        is_redrawn = (
            name.startswith(("report.", "figures/", "next.")) or name in self.outputs.ongoing
        )
        return "" if is_redrawn else file_hash(stage / name)

    def _checked_contents(self, also_writing: Iterable[str] = ()) -> Contents | None:
        earlier = read_contents(self.path)
        held = earlier.command if earlier else self.command
        if "fidelity.csv" not in OUTPUTS[held].finished and (self.path / "fidelity.csv").exists():
            held = "run"
        if held != self.command:
            raise InputError(
                f"{self.path} holds a {OUTPUTS[held].noun}, whose report would be lost. "
                "Choose another out=."
            )
        own = dict.fromkeys(self.outputs.ongoing, "") | earlier.files if earlier else {}
        for name in sorted({*self.outputs.finished, *self.outputs.ongoing, *also_writing, *own}):
            if not (path := self.path / name).exists():
                continue
            if name not in own or (own[name] and own[name] != file_hash(path)):
                whose = "was edited" if name in own else "was not written by this command"
                raise InputError(
                    f"{path} {whose}, and would be overwritten. "
                    "Choose another out=, or move that file."
                )
        return earlier


def check_writable(out: Path) -> None:
    """Refuse a folder that can neither be made nor written to."""
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"can't write to the folder {out}: {nearest} is read-only or a file")

"""`curves`: how few epochs are enough, from the logs that people have. It needs no torch."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from harness.commands.curves.settings import CurvesSettings
from harness.contracts import InputError
from harness.plan.definition import Definition
from harness.plan.folder import Folder
from harness.render.document import (
    Block,
    Code,
    Document,
    Facts,
    Fold,
    Heading,
    Notes,
    Overview,
    Verdict,
    figures_of,
    write_csv,
    write_report,
)
from harness.reporting.curves import METHOD, Section, write_tables
from harness.reporting.result import Result, show
from harness.settings.config import default_folder
from harness.settings.sources import gather
from harness.settings.values import validate
from harness.support.console import Console
from harness.support.files import relative
from harness.support.text import count
from harness.tables.logs import Choices, frame_of_study, load_study, read_rows
from harness.tables.runs import Runs

FORMAT = 1
"""The version of verdict.json."""
LOG_KEYS = {each.name for each in fields(Choices)}


@dataclass(frozen=True, kw_only=True)
class CurvesResult(Result):
    """Its `fidelity` is curves.csv, and its `scores` are runs.csv, which says how each ended."""

    enough_epochs: float | None
    """The first epoch that is safe to stop at, or None. Several spaces have none in common."""
    stopping: pd.DataFrame = field(repr=False)

    @property
    def curves(self) -> pd.DataFrame:
        """Each metric's correlation with the final result, by epoch."""
        return self.fidelity


@dataclass(frozen=True)
class Part:
    """One set of curves in the report."""

    section: Section
    space: str = ""
    caveats: tuple[str, ...] = ()
    """Sentences that belong with its answer."""
    facts: dict[str, str] = field(default_factory=dict)


def curves(log: Any = None, /, **settings: Any) -> CurvesResult:
    """Report from which epoch runs rank as their final results do, and which pruner to use.

    `log` is a file, a folder of runs' files, a DataFrame or an Optuna study.
    """
    chosen = validate(CurvesSettings, gather(None, settings))
    if (log is None) == (not chosen.spaces):
        raise InputError(
            "give either a log, as in: curves runs.csv, or spaces with published curves, as in: "
            "curves spaces=nb201"
        )
    if log is None:
        return _of_spaces(chosen)
    choices = Choices(**chosen.model_dump(include=LOG_KEYS))
    if isinstance(log, str | Path) and Path(log).suffix in (".db", ".sqlite", ".sqlite3"):
        log = load_study(Path(str(log).removeprefix("sqlite:///")).expanduser())
    if isinstance(log, str | Path):
        path = Path(log).expanduser()
        read = read_rows(path, choices)
        identity, label = relative(path, chosen.out or Path()), path.resolve().stem
    elif isinstance(log, pd.DataFrame):
        read = read_rows(log, choices)
        digest = hashlib.sha256(pd.util.hash_pandas_object(read.rows).to_numpy().tobytes())
        identity, label = f"a DataFrame with the hash {digest.hexdigest()[:8]}", "table"
    elif hasattr(log, "trials_dataframe"):
        trials = frame_of_study(log)
        if choices.lower_is_better is None:
            choices = replace(choices, lower_is_better=log.direction.name == "MINIMIZE")
        read = read_rows(trials, choices, "the Optuna study")
        # A study may grow, and stay the same.
        identity, label = f"the Optuna study {log.study_name}", "study"
    else:
        raise InputError(
            f"a log is a path, a DataFrame or an Optuna study, not a {type(log).__name__}"
        )
    runs = Runs(read, choices)
    found, ended = runs.curves(), runs.summary()
    folder = _folder(chosen, identity, label)
    section = Section(found, "", chosen.seed, chosen.target)
    part = Part(section, caveats=tuple(_on_endings(ended["ending"])))
    return _publish(f"Learning curves in {read.source}", [part], read.notes, *folder, ended)


def present(result: CurvesResult) -> int:
    """Print the result, and return the exit status."""
    show(result, Console())
    return 0


def _of_spaces(chosen: CurvesSettings) -> CurvesResult:
    from harness.commands.curves.published import published_curves, spaces_named

    if unused := sorted(chosen.model_fields_set & LOG_KEYS):
        raise InputError(f"{unused[0]}= describes a log, and has no use with spaces=")
    spaces = spaces_named(chosen.spaces)
    folder = _folder(chosen, ", ".join(spaces), *spaces)
    parts = [
        Part(Section(found, title, chosen.seed, chosen.target), name, caveats, facts)
        for name, space in spaces.items()
        for title, found, caveats, facts in published_curves(name, space)
    ]
    return _publish(f"Published short runs on {', '.join(spaces)}", parts, [], *folder)


def _folder(chosen: CurvesSettings, source: str, *names: str) -> tuple[Folder, Definition]:
    definition = Definition(settings={"log": source})
    default = default_folder("curves", source, *names)
    folder = Folder(chosen.out or default, "curves", is_default=chosen.out is None)
    folder.check(definition)
    return folder, definition


def _on_endings(endings: "pd.Series[str]") -> Iterator[str]:
    finished, diverged, unfinished = (
        int((endings == each).sum()) for each in ("finished", "diverged", "unfinished")
    )
    if diverged or unfinished:
        said = f"Of {count(len(endings), 'run')}, {finished:,} finished."
        if diverged:
            said += f" Ranked last because they diverged: {diverged:,}."
        if unfinished:
            said += f" Left out because they were cut short or are still going: {unfinished:,}."
        if 5 * unfinished > len(endings):
            said += " If those were stopped for being poor, this describes only the better runs."
        yield said


def _publish(
    title: str,
    parts: list[Part],
    notes: list[str],
    folder: Folder,
    definition: Definition,
    runs: pd.DataFrame | None = None,
) -> CurvesResult:
    overview: list[Block] = []
    blocks: list[Block] = []
    sentences: list[str] = []
    entries: dict[str, list[dict[str, Any]]] = {}
    for part in parts:
        section = part.section
        said: list[str | Code] = [*section.verdict(), *part.caveats, *section.advice()]
        sentences += map(str, said)
        shown: list[Block] = [] if section.table.empty else [section.figure(), section.summary()]
        first: list[Block] = [Heading(section.name)] if section.name else []
        first.append(Overview([Verdict(said), *shown]))
        overview += first
        blocks += [*first, Notes(notes), *section.details(), Facts(part.facts)]
        entries.setdefault(part.space, []).append(section.entry())
    blocks.append(Fold("Method", [Facts(METHOD)]))
    verdict: dict[str, Any] = {"format": FORMAT, "enough_epochs": None}
    if len(entries) == 1:
        verdict |= entries[parts[0].space][0]
    with folder.claimed(definition), folder.replacing() as stage:
        if runs is None:
            verdict["spaces"] = entries
        else:
            verdict["runs"] = runs["ending"].value_counts().to_dict()
            write_csv(runs, stage / "runs.csv")
        table, stopping = write_tables([(part.space, part.section) for part in parts], stage)
        (stage / "verdict.json").write_text(json.dumps(verdict, indent=1) + "\n", encoding="utf-8")
        write_report(Document(title, blocks), stage)
    return CurvesResult(
        pd.DataFrame() if runs is None else runs,
        table,
        sentences,
        folder.path,
        notes,
        figures={name: figure.plot for name, figure in figures_of(blocks).items()},
        overview=overview,
        enough_epochs=verdict["enough_epochs"],
        stopping=stopping,
    )

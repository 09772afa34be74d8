"""Anyone's training logs, in any layout, as rows that each belong to a run and an epoch."""

import math
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.contracts import InputError
from harness.support.text import count, natural, plain, shorten
from harness.tables.cells import BLANKS, quote, readings
from harness.tables.formats import READERS, parts_of, read_log
from harness.tables.names import (
    ARCHITECTURE,
    ROW_IDS,
    SEED,
    Measure,
    bare_key,
    has_word,
    key,
    measure_of,
)
from harness.tables.rows import is_summary
from harness.tables.sheet import Sheet, listing

EPOCHS = ("epoch", "ep", "currentepoch", "trainepoch", "trainerepoch", "trainingiteration")
STEPS = (
    *("globalstep", "trainerglobalstep", "trainglobalstep", "step", "steps", "iteration", "iter"),
    *("batchidx", "batch", "round"),
)
"""Keys of the column that says how far a run has got, the likeliest first."""
REPEATS = (*SEED, "fold")
SPLITS = (r"val|valid|validation|eval|dev|metrics", "test|testing", r"train|training")
"""Words for the data that a figure is on, in the order in which one is chosen to stop on."""
TRAINING = len(SPLITS) - 1
INTERMEDIATE = "intermediate_values"
RESULTS = ("value", "score", "metric", "objective", "result", "fitness")
FILE, UNNAMED = "file", "the logged value"
MAX_FILES = 20_000
MAX_LABELS = 50

_RUN = (
    r"(run|trial|job|exp|experiment|config|session)(id|uuid|name|number|no|idx|tag)?|number|version"
)
_LABELS = r"split|phase|mode|stage|(sub|data)?set|metric(name)?|key|tag|name|variable"
_UNIT = r"epochs?|ep|e|steps?|iter|iteration"
_NO_EPOCH = r"seed|fold|class|run|trial|layer|rank|gpu|config|params"
_TWIN = re.compile(r".*__(MIN|MAX)| - _\w+$")
"""W&B adds the range of each line that it exports, and columns of its own bookkeeping."""


@dataclass(frozen=True)
class Choices:
    """What the user has said about a log. These are keys of `curves`, described there."""

    run: tuple[str, ...] = ()
    epoch: str | None = None
    metric: str | None = None
    truth: str | None = None
    lower_is_better: bool | None = None
    epochs: float | None = None
    size: str | None = None
    files: str = "*.csv"
    ignore: tuple[str, ...] = ()
    sheet: str | None = None


@dataclass
class Log:
    """Among its numbers, a blank is NaN, and anything that is not finite is infinity."""

    source: str
    rows: pd.DataFrame
    notes: list[str]
    run: Sequence[str] = ()
    epoch: str = ""

    @property
    def sheet(self) -> Sheet:
        """Its header, which finds columns and words the messages."""
        return Sheet(self.source, list(self.rows.columns), [], notes=self.notes, has_keys=True)

    def find(self, *keys: str) -> str | None:
        """The column with the earliest of these keys, and with anything in it."""
        filled = (name for wanted in keys for name in self.rows if key(str(name)) == wanted)
        return next((str(name) for name in filled if self.rows[name].notna().any()), None)

    def named(self, name: str, setting: str, is_numeric: bool = True) -> str:
        """The column that a key names."""
        found = self.sheet.header[self.sheet.named(name, setting)]
        if is_numeric and found not in self.numeric():
            raise self.sheet.error(f"{setting}={quote(name)} is not a column of numbers")
        return found

    def numeric(self) -> list[str]:
        """The columns that hold numbers."""
        numbers = self.rows.select_dtypes(float)
        return list(numbers.columns[numbers.notna().any()])


def read_rows(source: Path | pd.DataFrame, choices: Choices, name: str = "table") -> Log:
    """A file, a folder of files or a DataFrame, which goes by `name`."""
    notes: list[str] = []
    if isinstance(source, pd.DataFrame):
        rows = _frame(parts_of(source, name), choices, notes)
    else:
        name = plain(source.resolve().name)
        read = _read_folder if source.is_dir() else _read_file
        rows = read(source, choices, notes)
    log = Log(name, rows, notes)
    if rows.empty:
        raise log.sheet.error("there are no rows under the header")
    _drop_summaries(log)
    log.rows = log.rows.drop(columns=[log.named(each, "ignore", False) for each in choices.ignore])
    epoch = log.named(choices.epoch, "epoch") if choices.epoch else log.find(*EPOCHS, *STEPS)
    if epoch is None and (columns := _epoch_columns(log.numeric())):
        _melt_epochs(log, columns, choices)
    elif epoch := epoch or log.find("epochs"):
        log.epoch = log.named(epoch, "epoch")
        _spread_labels(log, choices.metric)
        _find_runs(log, choices, isinstance(source, Path) and source.is_dir())
    else:
        raise log.sheet.error(
            f"no column counts epochs or steps; found {log.sheet.names()}. Name it with epoch=, "
            "or give a column for each epoch, such as val_acc_1. Optuna's trials_dataframe() has "
            f'those only if attrs= includes "{INTERMEDIATE}"'
        )
    return log


def load_study(path: Path) -> Any:
    """The one study in Optuna's SQLite file, which is only read."""
    import optuna

    try:
        url = f"sqlite:///{path.resolve().as_uri()}?mode=ro&uri=true"
        storage = optuna.storages.RDBStorage(url, skip_table_creation=True)
        names = optuna.get_all_study_names(storage)
    except Exception as error:  # Optuna and SQLAlchemy each have their own.
        cause = shorten(str(error.__cause__ or error), 200)
        raise InputError(f"cannot read {path} as Optuna's storage: {cause}") from None
    if len(names) != 1:
        raise InputError(
            f"{path} has to hold one study, and has {listing(names) or 'none'}. In Python, give "
            "harness.curves the one that optuna.load_study returns."
        )
    return optuna.load_study(study_name=names[0], storage=storage)


def frame_of_study(study: Any) -> pd.DataFrame:
    """An Optuna study's trials. Its own DataFrame can't tell a reported NaN from no report."""
    if not any(trial.intermediate_values for trial in study.trials):
        raise InputError(
            "the Optuna study has no intermediate values. Call trial.report(value, epoch) after "
            "each epoch."
        )
    rows = [
        {"number": trial.number, "state": trial.state.name, "value": trial.value}
        | {f"user_attrs_{name}": value for name, value in trial.user_attrs.items()}
        | {
            f"{INTERMEDIATE}_{step}": math.inf if math.isnan(value) else value
            for step, value in trial.intermediate_values.items()
        }
        for trial in study.get_trials(deepcopy=False)
    ]
    return pd.DataFrame(rows)


@lru_cache(1024)
def measure(name: str) -> Measure | None:
    """What a logged column measures, without marks such as Lightning's _epoch or YOLO's (B)."""
    if has_word(name, r"scale|weight|coef|lambda|lr|time|fn") or name.startswith("config"):
        return None
    return measure_of(re.sub(r"\(\w\)$|_(epoch|step)$", "", name))


def split_of(name: str) -> float:
    """The place of a figure's data among `SPLITS`. An unmarked one is often on training data."""
    found = [at for at, pattern in enumerate(SPLITS) if has_word(name, f"({pattern})(acc|loss)?")]
    return max(found, default=TRAINING - 0.5)


@lru_cache(1024)
def _role(name: str) -> str | None:
    if key(name) in (*EPOCHS, *STEPS):
        return "epoch"
    return "run" if _is_identity(name) else measure(name) and "metric"


def _is_identity(name: str) -> bool:
    return bare_key(name) in (*ARCHITECTURE, *ROW_IDS) or bool(re.fullmatch(_RUN, key(name)))


def _read_file(path: Path, choices: Choices, notes: list[str]) -> pd.DataFrame:
    return _frame(read_log(path, _role, choices.sheet), choices, notes)


def _frame(parts: Iterable[Sheet], choices: Choices, notes: list[str]) -> pd.DataFrame:
    frames = []
    for sheet in parts:
        seen: Counter[str] = Counter()
        columns = {}
        for at, name in enumerate(sheet.header):
            if not _TWIN.search(name):
                seen[name] += 1
                own = f"{name} ({seen[name]})" if seen[name] > 1 else name
                columns[own] = _column(sheet, at, choices)
        frames.append(pd.DataFrame(columns))
        notes += sheet.notes
    return pd.concat(frames, ignore_index=True)


def _column(sheet: Sheet, at: int, choices: Choices) -> "pd.Series[Any]":
    """Numbers where it has any, and otherwise text. A stray word among results is an error."""
    name, cells = sheet.header[at], sheet.text(at)
    filled = [cell for cell in dict.fromkeys(cells[:: len(cells) // 200 + 1]) if cell]
    has_numbers = any(map(readings, filled)) or all(cell.lower() in BLANKS for cell in filled)
    if has_numbers and not _is_identity(name) and name not in choices.run:
        try:
            values = sheet.numbers(at, small=bool(measure(name)) or sheet.separator == ",")
        except InputError:
            is_needed = _role(name) or re.search(r"\d", name) or name in vars(choices).values()
            if is_needed and name not in choices.ignore:
                raise
        else:
            if "," in "".join(cells) and not measure(name):  # as in a step of 1,000
                values = sheet.numbers(at)
            return pd.Series([v if v is None or v == v else math.inf for v in values], dtype=float)
    return pd.Series([sys.intern(cell) if cell else None for cell in cells], dtype=object)


def _read_folder(folder: Path, choices: Choices, notes: list[str]) -> pd.DataFrame:
    """Each file that has epochs is one run. If some name a result, only those are."""
    frames, skipped = {}, []
    likeness = {path: _likeness(path, choices) for path in _files(folder, choices.files)}
    least = max([1, *likeness.values()])
    for path, own in likeness.items():
        name = plain(path.relative_to(folder).as_posix())
        try:
            rows = _read_file(path, choices, []) if own == least else pd.DataFrame()
        except InputError as error:
            raise InputError(f"{Path(name).parent}/{error}") from None
        if rows.empty:
            skipped.append(name)
        else:
            frames[name] = rows
    if not frames:
        raise InputError(
            f"no file in {folder} matches files={choices.files} and has rows of epochs and "
            "results. Name the logs with files=, or their columns with epoch= and metric="
        )
    if skipped:
        notes.append(f"Skipped, as they have no rows of epochs and results: {listing(skipped)}.")
    folders = Counter(Path(name).parent for name in frames)
    shared = [Path(name).name for name in frames if folders[Path(name).parent] > 1]
    if choices.files == Choices.files and len(set(shared)) < len(shared):
        raise InputError(
            f"the folders in {folder} each hold several logs, such as {listing(shared[:2])}. "
            f"Choose one, as in files={shared[0]}, or add files='**/*.csv' if each is a run"
        )
    names = np.repeat(
        np.array(_continued(frames, choices, notes), object), [*map(len, frames.values())]
    )
    return pd.concat(frames.values(), ignore_index=True).assign(
        **{FILE: pd.Series(names, dtype=object)}
    )


def _files(folder: Path, pattern: str) -> Iterator[Path]:
    """In the order in which tools number them, and without hidden ones or our own reports."""
    if Path(pattern).anchor:
        raise InputError(f"files={pattern} has to be a pattern inside the folder, such as *.csv")
    found = sorted(folder.rglob(pattern), key=lambda path: natural(str(path)))
    if len(found) > MAX_FILES:
        raise InputError(f"{folder} has {count(len(found), 'log')}, and the limit is {MAX_FILES:,}")
    for path in found:
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_file() and not is_hidden and not (path.parent / ".contents.json").exists():
            yield path


def _likeness(path: Path, choices: Choices) -> int:
    """1 if its first lines name an epoch, and 2 if a result too. Other files may be any size."""
    if path.suffix.lower() in READERS:
        return 2
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        names = re.split(r'[,;\t|\n"]', file.read(100_000))
    keys = [key(choices.epoch)] if choices.epoch else [*EPOCHS, *STEPS]
    titles = [name.strip() for name in names[:2000] if re.search("[a-zA-Z]", name)]
    has_result = any(measure(n) or key(n) in RESULTS or n == choices.metric for n in titles)
    return any(key(name) in keys for name in titles) * (1 + has_result)


def _continued(frames: dict[str, pd.DataFrame], choices: Choices, notes: list[str]) -> list[str]:
    """Each file's run. Lightning resumes a run in a new version, beside the one that stopped."""
    spans = {}
    for name, rows in frames.items():
        if epoch := Log(name, rows, []).find(*([key(choices.epoch)] if choices.epoch else EPOCHS)):
            spans[name] = pd.to_numeric(rows[epoch], errors="coerce").agg(["min", "max"]).tolist()
    start, runs = min((first for first, _ in spans.values()), default=0), {n: n for n in frames}
    stopped: dict[Path, dict[str, float]] = {}
    for name, (first, last) in spans.items():
        earlier = stopped.setdefault(Path(name).parent.parent, {})
        fits = [other for other, end in earlier.items() if first - 1 <= end < last]
        fits = [other for other in fits if earlier[other] <= first] or fits  # the last checkpoint
        if first > start + 1 and len(fits) == 1 and re.search(r"version_\d+/", name):
            runs[name] = runs[fits[0]]
            del earlier[fits[0]]
        earlier[name] = last
    if joined := [name for name in runs if runs[name] != name]:
        notes.append(f"Read as going on from an earlier version beside them: {listing(joined)}.")
    return list(runs.values())


def _drop_summaries(log: Log) -> None:
    """A closing row such as Total would pass for a run that went on longest."""
    labels = log.rows.iloc[:, 0]
    closing = list(takewhile(is_summary, map(str, labels[::-1])))
    if closing and len(set(closing)) == len(closing):
        log.sheet.note(f"skipped as summaries of the table: {listing(closing)}")
        log.rows = log.rows[: -len(closing)]


def _epoch_columns(names: Sequence[str]) -> dict[str, dict[float, str]]:
    """The columns of a table that has one for each epoch: by metric, and then by epoch."""
    found: dict[str, dict[float, str]] = {}
    number, unit = r"\d{1,12}(?:\.0)?", rf"(?<![a-z])(?:{_UNIT})(?![a-z])"
    for name in names:
        forms = rf"{unit}[\W_]?({number})", rf"({number})[\W_]?{unit}"
        marked = next(filter(None, (re.search(form, name, re.IGNORECASE) for form in forms)), None)
        if match := marked or re.search(rf"({number})(?=\D*$)", name):
            stem = f"{name[: match.start()]} {name[match.end() :]}".strip(" _-@/.:=[]()")
            is_curve = marked or not stem or stem == INTERMEDIATE or measure(stem)
            if is_curve and not has_word(stem, _NO_EPOCH):
                found.setdefault(stem, {})[float(match[1])] = name
    return {stem: columns for stem, columns in found.items() if len(columns) > 1}


def _melt_epochs(log: Log, columns: dict[str, dict[float, str]], choices: Choices) -> None:
    rows = log.rows
    curves = {
        stem or choices.metric or UNNAMED: rows[list(names.values())].set_axis(list(names), axis=1)
        for stem, names in columns.items()
    }
    facts = rows.drop(columns=[name for names in columns.values() for name in names.values()])
    _stack(log, curves, "epoch")
    # A column may hold the final result under the name that its curve has, as in acc and acc_5.
    facts = facts.rename(columns={name: f"final {name}" for name in log.rows})
    log.rows = log.rows.join(facts, on="row")
    names = [name for name in facts.columns if _is_identity(name)]
    log.run = [name for name in names if facts[name].nunique() == len(facts)][:1] or log.run


def _stack(log: Log, curves: dict[str, pd.DataFrame], epoch: str) -> None:
    """Rows from each metric's table of runs by epochs. An empty cell there was not logged."""
    rows = pd.concat({name: table.stack() for name, table in curves.items()}, axis="columns")
    rows = rows.rename_axis(["row", epoch]).reset_index()
    is_kept = rows[list(curves)].notna().any(axis="columns") | ~rows["row"].duplicated()
    log.rows, log.run, log.epoch = rows[is_kept].reset_index(drop=True), ["row"], epoch


def _melt_runs(log: Log, names: dict[str, tuple[str, str]]) -> None:
    """`names` gives each column's run and metric."""
    table = log.rows.groupby(log.epoch)[list(names)].last().T
    table.index = pd.MultiIndex.from_tuples(list(names.values()))
    _stack(log, {str(name): own.droplevel(1) for name, own in table.groupby(level=1)}, log.epoch)


def _spread_labels(log: Log, metric: str | None) -> None:
    """Give columns of their own to rows that are labelled by their split, or by their metric."""
    texts = log.rows.select_dtypes(object).columns
    for name in [name for name in texts if re.fullmatch(_LABELS, key(name))]:
        labels = [str(label) for label in log.rows[name].dropna().unique()[: MAX_LABELS + 1]]
        results = [
            each
            for each in log.numeric()
            if measure(each) or key(each) in RESULTS or each == metric
        ]
        is_split = all(re.fullmatch("|".join(SPLITS), label.lower()) for label in labels)
        is_metric = len(results) == 1 and key(results[0]) in RESULTS and any(map(measure, labels))
        if len(labels) <= MAX_LABELS and labels and (is_split or is_metric):
            spread = {
                f"{label} {each}" if is_split else label: log.rows[each].where(
                    log.rows[name] == label
                )
                for label in labels
                for each in results
            }
            filled = {new: values for new, values in spread.items() if values.notna().any()}
            log.rows = log.rows.drop(columns=[name, *results]).assign(**filled)


def _find_runs(log: Log, choices: Choices, is_folder: bool) -> None:
    if choices.run:
        log.run = [log.named(name, "run", False) for name in choices.run]
        return
    others = [name for name in log.numeric() if name != log.epoch]
    exported = {name: re.fullmatch(r"(.+) - (.+?)( \(\d+\))?", name) for name in others}
    if others and all(exported.values()):
        _melt_runs(log, {n: (f"{m[1]}{m[3] or ''}", m[2]) for n, m in exported.items() if m})
        return
    log.run = [FILE] if is_folder else []
    names = [str(name) for name in log.rows if name != log.epoch]
    for candidates in filter(_is_identity, names), (n for n in names if bare_key(n) in REPEATS):
        runs = {name: _count(log.rows, [*log.run, name]) for name in candidates}
        # A column whose values each have one epoch numbers the rows, and not the runs.
        runs = {n: runs[n] for n in runs if runs[n] < _count(log.rows, [*log.run, n, log.epoch])}
        if max(runs.values(), default=0) > _count(log.rows, log.run):
            log.run = [*log.run, max(runs, key=runs.__getitem__)]
    if log.run:
        return
    others = [name for name in others if key(name) not in (*EPOCHS, *STEPS, "", "unnamed0")]
    kinds = {(measure(name), split_of(name)) for name in others}
    if len(others) < 3 or len(kinds) > 1 or log.rows[log.epoch].duplicated().any():
        raise log.sheet.error(
            f"no column tells apart runs of several epochs each; found {log.sheet.names()}. Name "
            "it with run=, or give the folder that holds a file for each run"
        )
    _melt_runs(log, {name: (name, choices.metric or measure(name) or UNNAMED) for name in others})


def _count(rows: pd.DataFrame, columns: Sequence[str]) -> int:
    return rows.groupby(list(columns), sort=False).ngroups if columns else 1

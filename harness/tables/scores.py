"""Anyone's table of scores, as the evidence that a report is made from."""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from harness.analyse.evidence import SCORE_COLUMNS, SIZE_COLUMNS, Evidence
from harness.contracts import InputError
from harness.tables import repeats
from harness.tables.cells import BLANKS, quote, readings
from harness.tables.formats import from_frame, open_brackets, read_sheet
from harness.tables.logs import INTERMEDIATE
from harness.tables.names import (
    ARCHITECTURE,
    ROW_IDS,
    SEED,
    SIZES,
    Role,
    is_cheap_result,
    is_size,
    is_spread,
    key,
    measure_of,
    role_of,
)
from harness.tables.networks import EACH_ROW, Measures, check_identity
from harness.tables.rows import drop_summaries, drop_unfinished
from harness.tables.sheet import Sheet, listing
from harness.tables.truth import read_metric, truth_of_scores

PROXY = "proxy scores, with higher as better"
LEFT_OUT = "left out: "
REASONS: dict[Role, str] = {
    "group": "empty",  # Any other splits the table.
    "bookkeeping": "bookkeeping",
    "identifier": "an identifier",
    "length": "the length of training",
    "setting": "a setting of the training",
    "result": "another result of training",
}


MAX_PROXIES = 200
MAX_LACKING = 0.1
"""The share of architectures that a repeat may lack, and still be kept."""


@dataclass(frozen=True)
class Choices:
    """What the user has said about a table. These are keys of `correlate`, described there."""

    truth: str = "accuracy"
    proxies: tuple[str, ...] = ()
    architecture: str | None = None
    lower_is_better: bool | None = None
    by: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    summary_rows: Literal["skip", "keep"] | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Columns:
    """The columns that have a fixed part to play."""

    truth: int
    identity: int | None
    groups: list[int]
    sizes: dict[str, int]
    picked: list[int]


def read_evidence(table: Path | pd.DataFrame, choices: Choices) -> Evidence:
    """Each proxy in a table against its ground truth, with how every column was read."""
    sheet = _read(table, choices)
    sheet.has_keys = True
    ignored = sorted({sheet.named(name, "ignore") for name in choices.ignore})
    uses = [(sheet.header[column], f"{LEFT_OUT}named in ignore=") for column in ignored]
    sheet.remove_columns(ignored)
    if (steps := sheet.where(lambda name: name.startswith(INTERMEDIATE))) and not choices.proxies:
        raise sheet.error(
            f"{sheet.names(steps[:1])} is a step of a learning curve, whose last is the ground "
            "truth itself. Use the curves command, or name the columns to judge in proxies="
        )
    truth, identity = truth_of_scores(sheet, choices.truth), _identity_column(sheet, choices)
    _keep_trainings(sheet, identity, choices)
    columns = _find_columns(sheet, truth, identity, choices)

    rows = _place_rows(sheet, columns)
    networks = list(zip(rows["space"], rows["architecture"], strict=True))
    for name, column in columns.sizes.items():
        rows[SIZE_COLUMNS[name]] = _sizes(sheet, column, networks)
    by_column = _column_uses(sheet, columns)
    metric = read_metric(sheet, truth, choices.lower_is_better)
    try:
        _check_rows(sheet, columns, by_column, rows, metric.values, choices)
    except InputError as error:
        if not sheet.where(lambda name: role_of(name) == "length"):
            raise
        raise InputError(f"{error}. If these are learning curves, use the curves command") from None
    runs = repeats.distinct_runs(sheet, networks, _seeds(sheet, networks), metric.values)
    if not runs:
        raise sheet.error(f"the column {sheet.names([truth])} holds no number")
    means = {network: math.fsum(run) / len(run) for network, run in runs.items()}
    rows["truth"] = [means.get(network, math.nan) for network in networks]

    uses = [*zip(sheet.header, by_column, strict=True), *uses]
    _note_uses(sheet, [use for column, use in enumerate(uses) if column != truth])
    uses[truth] = (sheet.header[truth], f"the ground truth, read {metric.reading}")
    if sheet.has_a_row_per_proxy():
        scores = _scores_from_rows(sheet, rows, choices.proxies)
    else:
        scores = _scores_from_columns(sheet, rows, _proxy_columns(sheet, columns, by_column))
    return Evidence(
        title=f"Proxy scores in {sheet.source}",
        scores=scores.reindex(columns=list(SCORE_COLUMNS)),
        references=pd.DataFrame(
            [(*network, *run) for network in runs for run in enumerate(runs[network])],
            columns=["space", "architecture", "seed", "truth"],
        ),
        metric=dict.fromkeys(rows["space"], metric.name),
        setting=f"Scores and ground truth as given in {sheet.source}; nothing was measured here.",
        notes=sheet.notes,
        method=_method_facts(sheet, columns, uses),
    )


def _read(table: Path | pd.DataFrame, choices: Choices) -> Sheet:
    def role(name: str) -> str | None:
        if name == choices.architecture or key(name) in ARCHITECTURE:
            return "architecture"
        if key(name) == key(choices.truth):
            return "truth"
        return "metric" if measure_of(name) else None

    # With no space to check it, only brackets show where an unquoted architecture ends.
    def is_whole(text: str) -> bool:
        return open_brackets(text) == 0 and text.endswith((")", "]", "}"))

    if isinstance(table, Path):
        return read_sheet(table, role, is_whole, choices.sheet)
    if choices.sheet is not None:
        raise InputError("sheet= chooses a sheet of a workbook, and a DataFrame has none")
    return from_frame(table)


def _keep_trainings(sheet: Sheet, identity: int | None, choices: Choices) -> None:
    """Leave out the rows that are not a finished training of a named architecture."""
    if not sheet.rows:
        raise sheet.error("there are no rows under the header")
    if identity is not None:
        unnamed = [row for row, name in enumerate(sheet.text(identity)) if not name]
        if len(unnamed) == len(sheet.rows):
            raise sheet.error(f"no row names an architecture in {sheet.names([identity])}")
        sheet.leave_out("left out for want of an architecture", unnamed)
    if choices.summary_rows == "skip":
        drop_summaries(sheet, identity, is_architecture=lambda label: False)
    elif choices.summary_rows is None:
        drop_summaries(sheet, identity, is_architecture=None)
    drop_unfinished(sheet)
    if not sheet.rows:
        raise InputError(f"no row is left to judge. {' '.join(sheet.notes)}")


def _place_rows(sheet: Sheet, columns: Columns) -> pd.DataFrame:
    """Where each row belongs: its space, architecture, seed, lineage and generation."""
    if columns.identity is None:
        names = [f"{sheet.unit} {number}" for number, _ in sheet.rows]
        sheet.note("each row is read as one architecture")
    else:
        names = sheet.text(columns.identity)
    groups = []
    for column in columns.groups:
        labels = sheet.text(column)
        if "" in labels:
            raise sheet.error(
                f"{sheet.names([column])} is empty, and it splits the table: fill it in",
                labels.index(""),
            )
        first_spelling = {label.lower(): label for label in reversed(labels)}
        groups.append([first_spelling[label.lower()] for label in labels])
    spaces = [" / ".join(labels) for labels in zip(*groups, strict=True)] or Path(sheet.source).stem
    families = [family or (math.nan, math.nan) for family in repeats.read_lineage(sheet)]
    rows = pd.DataFrame(families, columns=["lineage", "generation"], dtype=float)
    return rows.assign(space=spaces, architecture=names, seed=sheet.labels(*SEED), hardware="")


def _sizes(sheet: Sheet, column: int, networks: Sequence[Hashable]) -> list[float]:
    """Each row's size, from whichever row of its architecture gives it."""
    sizes = [size if size and math.isfinite(size) else None for size in sheet.numbers(column)]
    fix = "name the column that identifies a network with architecture=, or split with by="
    repeats.check_constant(sheet, column, networks, fix, sizes)
    known = {network: size for network, size in zip(networks, sizes, strict=True) if size}
    return [known.get(network, math.nan) for network in networks]


def _check_rows(
    sheet: Sheet,
    columns: Columns,
    uses: Sequence[str],
    rows: pd.DataFrame,
    truth: Sequence[float],
    choices: Choices,
) -> None:
    """Refuse rows that can't be ranked together, as networks with their seeds."""
    proxies, scores = [""] * len(rows), [at for at, use in enumerate(uses) if use == PROXY]
    measured = {columns.truth, columns.identity, *columns.sizes.values(), *columns.picked}
    if sheet.has_a_row_per_proxy():
        proxies, scores = sheet.labels("proxy"), [sheet.named("score", "proxies")]
        measured.update(scores)
    parts = list(zip(rows["space"], proxies, strict=True))
    networks = list(zip(parts, rows["architecture"], strict=True))
    repeats.check_repeats_are_seeds(sheet, networks, truth, measured)
    if choices.architecture is None:
        measures = Measures(sheet, parts, (columns.truth, truth), scores)
        taken = {*measured, *columns.groups, *map(sheet.find, (*SEED, "lineage"))}
        check_identity(measures, columns.identity, columns.sizes.values(), taken)
    repeats.check_one_budget(sheet, parts, networks, truth, measured)


def _seeds(sheet: Sheet, networks: Sequence[Hashable]) -> list[str]:
    """Where every proxy's rows repeat the trainings, a row without a seed goes by its turn."""
    seeds = sheet.labels(*SEED)
    if sheet.has_a_row_per_proxy():
        turns: Counter[Hashable] = Counter()
        for row, evaluation in enumerate(zip(networks, sheet.labels("proxy"), strict=True)):
            turns[evaluation] += 1
            seeds[row] = seeds[row] or f"turn {turns[evaluation]:06}"
    return seeds


def _identity_column(sheet: Sheet, choices: Choices) -> int | None:
    if choices.architecture is None:
        return sheet.find(*ARCHITECTURE, *ROW_IDS)
    if choices.architecture == EACH_ROW and EACH_ROW not in sheet.header:
        return None
    return sheet.named(choices.architecture, "architecture")


def _find_columns(sheet: Sheet, truth: int, identity: int | None, choices: Choices) -> Columns:
    asked = [sheet.named(name, "by") for name in choices.by]
    picked = []
    if not sheet.has_a_row_per_proxy():
        picked = [sheet.named(name, "proxies") for name in choices.proxies]
    if clash := [column for column in (*asked, *picked) if column in (truth, identity)]:
        raise sheet.error(
            f"{sheet.names(clash)} is the truth or the architecture, not a proxy or a group"
        )
    found = [at for at in repeats.group_columns(sheet) if at not in (truth, identity, *picked)]
    sizes = {name: at for name in SIZES if (at := _size_column(sheet, name)) is not None}
    return Columns(truth, identity, list(dict.fromkeys([*found, *asked])), sizes, picked)


def _size_column(sheet: Sheet, baseline: str) -> int | None:
    """Among several, the one with the plainest name."""

    def rank(column: int) -> tuple[bool, int]:
        name = key(sheet.header[column])
        return "size" in name, len(name)

    named = sheet.where(
        lambda name: is_size(name, baseline) and not _is_optunas(sheet, name, "params_")
    )
    return min(filter(sheet.is_numeric, named), key=rank, default=None)


def _column_uses(sheet: Sheet, columns: Columns) -> list[str]:
    """What each column is read as."""
    uses: dict[int | None, str] = {
        sheet.find(*SEED): "the seed",
        **dict.fromkeys(columns.picked, PROXY),
        **{column: f"the size baseline {name}" for name, column in columns.sizes.items()},
        **dict.fromkeys(columns.groups, "a label that splits the table"),
        columns.identity: "the architecture",
        columns.truth: "the ground truth",
    }
    if any(sheet.labels("lineage")):
        uses.setdefault(sheet.find("lineage"), "the lineage")
        uses.setdefault(sheet.find("generation", "gen"), "the generation")
    if sheet.has_a_row_per_proxy():
        for name in ("proxy", "score", "seconds", "status", "cause", "hardware"):
            uses.setdefault(sheet.find(name), "the evaluations, with a row for each proxy")
    for column in set(range(len(sheet.header))) - set(uses):
        if sheet.has_a_row_per_proxy():
            reason: str | None = "not needed"
        elif columns.picked:
            reason = "not in proxies="
        else:
            reason = _why_no_proxy(sheet, column, columns.truth)
        uses[column] = PROXY if reason is None else LEFT_OUT + reason
    return [uses[column] for column in range(len(sheet.header))]


def _proxy_columns(sheet: Sheet, columns: Columns, uses: Sequence[str]) -> list[tuple[str, int]]:
    """Proxy names and their columns. The size baselines are always among them."""
    taken = (columns.truth, columns.identity, *columns.groups)
    baselines = {column: name for name, column in columns.sizes.items() if column not in taken}
    found = [column for column, use in enumerate(uses) if use == PROXY or column in baselines]
    if not found:
        raise sheet.error(
            f"no numeric column is left to be a proxy; found {sheet.names()}. "
            "Name the proxies with proxies="
        )
    ordered = dict.fromkeys([*columns.picked, *found])
    return [(baselines.get(column, sheet.header[column]), column) for column in ordered]


def _note_uses(sheet: Sheet, uses: Sequence[tuple[str, str]]) -> None:
    """One note for the columns that were read, and one for those that were left out."""
    names: dict[str, list[str]] = {}
    for name, use in uses:
        if name:
            names.setdefault(use, []).append(name)
    read = [f"{listing(names[use])} as {use}" for use in names if not use.startswith(LEFT_OUT)]
    left = [
        f"{listing(names[use])} ({use.removeprefix(LEFT_OUT)})"
        for use in names
        if use.startswith(LEFT_OUT)
    ]
    if read:
        sheet.note(f"read {'; '.join(read)}")
    if left:
        advice = "" if sheet.has_a_row_per_proxy() else ". To judge one, name it in proxies="
        sheet.note(f"not proxies: {'; '.join(left)}{advice}")


def _method_facts(
    sheet: Sheet, columns: Columns, uses: Sequence[tuple[str, str]]
) -> dict[str, dict[str, str]]:
    identity = columns.identity
    described: dict[str, str] = {}
    for position, (name, use) in enumerate(uses, 1):
        described[name if name and name not in described else f"{name} (column {position})"] = use
    return {
        "Table": {
            "Source": f"{sheet.source}, {len(sheet.rows):,} rows",
            "Ground truth": sheet.header[columns.truth],
            "Architecture": "one a row" if identity is None else sheet.header[identity],
            "Scores": "as given, with higher as better; sizes are in the table's own units",
        },
        "Columns": described,
    }


def _why_no_proxy(sheet: Sheet, column: int, truth: int) -> str | None:
    """Why a column is left out unless `proxies=` names it, or None for a proxy."""
    name = sheet.header[column]
    role = role_of(name)
    if role == "result" and is_cheap_result(name, sheet.header[truth]):
        role = None
    if _is_optunas(sheet, name, "values?(_|$)"):
        role = "result"
    if _is_optunas(sheet, name, "params_|system_attrs_"):
        role = "setting"
    if role is not None:
        return REASONS[role]
    if is_spread(name, sheet.header):
        return "the spread of another column"
    if sheet.is_numeric(column):
        return None
    filled = (cell for cell in sheet.text(column) if cell.lower() not in BLANKS)
    example = next((cell for cell in filled if not readings(cell)), None)
    return "empty" if example is None else f"text, such as {quote(example)}"


def _is_optunas(sheet: Sheet, name: str, start: str) -> bool:
    """Whether the table holds Optuna's trials, and a column's name starts like this."""
    return {"number", "state"} <= set(sheet.header) and re.match(start, name) is not None


def _scores_from_columns(
    sheet: Sheet, rows: pd.DataFrame, proxies: Sequence[tuple[str, int]]
) -> pd.DataFrame:
    """The scores of a table with a column for each proxy."""
    _check_count(sheet, len(proxies))
    names = [name for name, _ in proxies]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise sheet.error(f"two columns are named {quote(repeated[0])}: rename one")
    scores = pd.concat([_scores(sheet, rows, *proxy) for proxy in proxies], ignore_index=True)
    return _number_repeats(sheet, scores, scores["status"] == "ok")


def _scores_from_rows(sheet: Sheet, rows: pd.DataFrame, picked: Collection[str]) -> pd.DataFrame:
    """The scores of a table with a row for each proxy, such as a study's own scores.csv."""
    names = sheet.labels("proxy")
    if "" in names:
        raise sheet.error("the proxy is empty", names.index(""))
    if unknown := set(picked) - set(names):
        known = listing(list(dict.fromkeys(names)))
        raise sheet.error(f"no row has the proxy {quote(min(unknown))}; found {known}")
    scores = _scores(sheet, rows, names, sheet.named("score", "proxies"))
    if (seconds := sheet.find("seconds")) is not None:
        scores["seconds"] = pd.Series(sheet.numbers(seconds), dtype=float)
    scores["hardware"] = sheet.labels("hardware")
    status = pd.Series(sheet.labels("status")).str.lower()
    lost = status.isin(["failed", "unsupported"])
    causes = status if sheet.find("cause") is None else pd.Series(sheet.labels("cause"))
    scores.loc[lost, "score"] = math.nan
    scores.loc[lost, "status"] = status
    scores.loc[lost, "cause"] = causes
    if picked:
        scores = scores[scores["proxy"].isin([*picked, *SIZES])]
    _check_count(sheet, scores["proxy"].nunique())
    # A study lists its lost evaluations, and they keep their places, as in its own report.
    is_repeat = (scores["status"] == "ok") | (status[scores.index] != "")
    return _number_repeats(sheet, scores, is_repeat)


def _check_count(sheet: Sheet, count: int) -> None:
    if count > MAX_PROXIES:
        raise sheet.error(f"{count:,} proxies, but the limit is {MAX_PROXIES}: use proxies=")


def _scores(sheet: Sheet, rows: pd.DataFrame, proxy: str | list[str], column: int) -> pd.DataFrame:
    values = sheet.numbers(column)
    missing = [row for row, value in enumerate(values) if value is None]
    failed = [row for row, value in enumerate(values) if value and not math.isfinite(value)]
    sheet.note(f"{sheet.names([column])} is missing", missing)
    sheet.note(f"{sheet.names([column])} is not finite", failed)
    scores = rows.assign(proxy=proxy, score=pd.Series(values, dtype=float), status="ok", cause="")
    scores.loc[missing, ["status", "cause"]] = ["missing", "the cell is empty"]
    scores.loc[failed, ["status", "cause"]] = ["failed", "the value is not finite"]
    scores.loc[failed, "score"] = math.nan
    return scores


def _number_repeats(
    sheet: Sheet, scores: pd.DataFrame, is_repeat: "pd.Series[bool]"
) -> pd.DataFrame:
    """Number each architecture's scores from 0, and leave out the repeats that many lack.

    A proxy is judged on each repeat in turn, and its n is that of the smallest. A repeat that
    only some architectures have would shrink the sample to those.
    """
    evaluation = ["space", "proxy", "architecture"]
    if not scores.duplicated(evaluation).any():
        return scores.assign(seed=0).reset_index(drop=True)
    scores = scores.assign(is_repeat=is_repeat)
    ordered = _shuffled(scores).sort_values(
        ["is_repeat", "seed"], ascending=[False, True], kind="stable"
    )
    scores["seed"] = ordered.groupby(evaluation).cumcount()
    repeats = scores.groupby(evaluation)["is_repeat"].transform("sum")
    judged = repeats.where((repeats > 0) & scores["truth"].notna())
    by_proxy = [scores["space"], scores["proxy"]]
    counts = judged.where(scores["seed"] == 0).groupby(by_proxy)
    varies = scores.groupby(evaluation)["score"].transform("nunique").gt(1).groupby(by_proxy)
    # Copies of one score add nothing, so they are not worth the loss of any architecture.
    shared = counts.transform("quantile", MAX_LACKING, interpolation="lower").where(
        varies.transform("any"), counts.transform("min")
    )
    surplus = scores["is_repeat"] & (scores["seed"] >= shared)
    if surplus.any():
        sheet.note(
            "some architectures have more scores than others from "
            f"{listing(list(scores.loc[surplus, 'proxy'].unique()))}. So that the sample does "
            f"not shrink to those, their later scores were left out: {surplus.sum():,} in all. "
            "The ground truth uses every seed"
        )
    return scores[~surplus].reset_index(drop=True)


def _shuffled(scores: pd.DataFrame) -> pd.DataFrame:
    """The rows in a random order that does not depend on the given one.

    Without seeds, the first repeat of a sorted table would hold each architecture's best score.
    """
    scores = scores.sort_values(["architecture", "score", "status"])
    places = scores.groupby(["space", "proxy"]).cumcount().to_numpy()
    draws = np.random.default_rng(0).random(len(scores))
    return scores.iloc[np.argsort(draws[places])]

"""Rows that are not a finished training: summaries of the table, and runs that stopped early."""

import re
from collections.abc import Callable
from typing import Literal

from harness.tables.cells import BLANKS, quote
from harness.tables.names import ARCHITECTURE, SEED, bare_key, has_word, key, words
from harness.tables.sheet import Sheet

_EXTREMES = "min|minimum|max|maximum|best|worst|lowest|highest"
_STATISTICS = (
    r"(sub)?totals?|sum|summary|overall|count|means?|averages?|avg|median|std|stdev|stddev|sd|sem"
    rf"|deviation|var|variance|range|spearman|kendall|pearson|corr|correlation|{_EXTREMES}"
)
_AROUND_STATISTICS = (
    r"grand|standard|dev|error|all|of|the|over|and|values?|rows|seeds|runs|models|networks"
    r"|architectures|acc|accuracy|scores?|rank|rho|tau|s"
)
_MAX_LABEL_LENGTH = 50
_QUARTILES = ("25%", "50%", "75%")
_FINISHED = (
    r"completed?|finished|done|ok|success(ful)?|succeeded|terminated|trained|converged|evaluated"
    r"|passed|final"
)
_UNDER_WAY = r"(still)?running|inprogress|ongoing|waiting|pending|queued|scheduled|notstarted"
_UNFINISHED = (
    r"pruned|fail(ed|ure)?|crashed|killed|error(ed)?|cancell?ed|aborted|interrupted|preempted"
    rf"|timeout|timedout|oom|incomplete|unfinished|training|started|submitted|paused|{_UNDER_WAY}"
)
_FAILED = r"pruned|fail(ed|ure)?|crash(ed)?|killed|error(ed)?|timed?out|oom|outofmemory|diverged"
"""The ends that count against a network. A job that was cancelled or preempted can run again."""


def is_summary(label: str) -> bool:
    """Whether a row's label names a statistic, as "Max" and "Mean ± std (n = 12)" do."""
    if len(label) > _MAX_LABEL_LENGTH:
        return False
    parts = words(re.sub(r"\([^()]*\)", "", label))
    statistics = [word for word in parts if not re.fullmatch(_AROUND_STATISTICS, word)]
    return label in _QUARTILES or (
        bool(statistics) and all(re.fullmatch(_STATISTICS, word) for word in statistics)
    )


def drop_summaries(
    sheet: Sheet, identity: int | None, is_architecture: Callable[[str], bool] | None
) -> None:
    """Leave out rows such as "Mean" and "Max".

    A network may be called "max" too. `is_architecture` tells which it is. Without it, only the
    rows that close the table are taken for summaries, and any other is an error.
    """
    first_cells = [next(filter(None, cells), "") for _, cells in sheet.rows]
    labels = first_cells if identity is None else sheet.text(identity)
    found = [row for row, label in enumerate(labels) if is_summary(label)]
    if is_architecture is not None:
        found = [row for row in found if not is_architecture(labels[row])]
    elif found and not _are_closing_summaries(labels, found):
        raise sheet.error(
            f"{quote(labels[found[0]])} may be an architecture or a summary of other rows: "
            "add summary_rows=keep for the first, or summary_rows=skip",
            found[0],
        )
    if identity is not None and is_architecture is None:
        # The label may stand to the left of the architecture's column, as in "Total,12 networks".
        labelled = [row for row, cell in enumerate(first_cells) if is_summary(cell)]
        if labelled and _are_closing_summaries(first_cells, labelled):
            found += labelled
    found += [row for row, seed in enumerate(sheet.labels(*SEED)) if is_summary(seed)]
    sheet.leave_out("skipped as summaries of the table", sorted(set(found)))


def drop_unfinished(sheet: Sheet, is_growing: bool = False) -> None:
    """Leave out pruned, failed and running trials, whose last value is no ground truth.

    In a file that `is_growing`, even all the rows may be unfinished.
    """
    # Where each row is a proxy, the status is that of its score.
    keys = ("state",) if sheet.has_a_row_per_proxy() else ("state", "status")
    for column, name in enumerate(sheet.header):
        if _subject(name) in keys:
            _drop_by_state(sheet, column, is_growing)
        elif key(name) not in ARCHITECTURE and _hints_at_unfinished(sheet, column, is_growing):
            raise sheet.error(
                f"{sheet.names([column])} suggests that some trainings did not finish. Remove "
                f"their rows or, if they all count, {sheet.how_to_ignore(column)}"
            )


def spell_failures(sheet: Sheet, truth: int) -> None:
    """Make each failed training a finished one whose ground truth is nan.

    A status may say that it failed, or a word in place of its ground truth.
    """
    states = state_columns(sheet)
    for _, cells in sheet.rows:
        if any(re.fullmatch(_FAILED, _state(cells[column])) for column in (truth, *states)):
            cells[truth] = "nan"
            for column in states:
                cells[column] = "finished"
        elif re.fullmatch(_UNFINISHED, _state(cells[truth])):
            cells[truth] = ""


def state_columns(sheet: Sheet) -> list[int]:
    """The columns that say how far each training got."""
    return sheet.where(lambda name: _subject(name) in ("state", "status"))


def ending(cell: str) -> Literal["finished", "diverged", "failed", "unfinished", "unknown"]:
    """What a status says of a run. Ray calls a run terminated whether or not it was cut short."""
    state = _state(cell)
    if state in ("diverged", "nan"):
        return "diverged"
    if state != "pruned" and re.fullmatch(_FAILED, state):
        return "failed"
    if re.fullmatch(_UNFINISHED, state):
        return "unfinished"
    is_finished = re.fullmatch(f"{_FINISHED}|earlystop(ped|ping)?", state)
    return "finished" if is_finished and state not in ("terminated", "ok") else "unknown"


def _subject(name: str) -> str:
    return re.sub("^(is|was|run|trial|job|training|train)", "", bare_key(name))


def _state(cell: str) -> str:
    return "".join(words(cell.removeprefix("TrialState.")))


def _are_closing_summaries(labels: list[str], rows: list[int]) -> bool:
    """Whether the rows end the table. "Min" and "Max" alone may be a supernet's two extremes."""
    only_extremes = all(has_word(labels[row], _EXTREMES) for row in rows)
    return rows[0] > 0 and rows[0] + len(rows) == len(labels) and not only_extremes


def _drop_by_state(sheet: Sheet, column: int, is_growing: bool) -> None:
    cells = sheet.text(column)
    states = {cell: _state(cell) for cell in cells if cell.lower() not in BLANKS}
    unfinished = [cell for cell, state in states.items() if re.fullmatch(_UNFINISHED, state)]
    finished = [cell for cell, state in states.items() if re.fullmatch(_FINISHED, state)]
    unknown = [cell for cell in states if cell not in unfinished and cell not in finished]
    if unknown and (is_growing or len(set(cells)) > 1):
        raise sheet.error(
            f"{sheet.names([column])} is {quote(unknown[0])}, which may not be a finished "
            f"training. Remove any unfinished rows, then {sheet.how_to_ignore(column)}",
            cells.index(unknown[0]),
        )
    for state in unfinished:
        rows = [row for row, cell in enumerate(sheet.text(column)) if cell == state]
        sheet.leave_out(f"left out because {sheet.names([column])} is {quote(state)}", rows)


def _hints_at_unfinished(sheet: Sheet, column: int, is_growing: bool) -> bool:
    """A flag such as `pruned` may describe the trial or the network, so it is never acted on."""
    subject = _subject(sheet.header[column])
    values = {cell.lower().removesuffix(".0") for cell in sheet.text(column)}
    yes, no = values & {"true", "yes", "1"}, values & {"false", "no", "0"}
    is_flag = values <= {*yes, *no, ""}
    if is_flag and re.fullmatch("pruned|failed|crashed|running", subject):
        return len(values) > 1 and bool(yes)
    if is_flag and re.fullmatch("completed?|finished|done", subject):
        return len(values) > 1 or (is_growing and bool(no))
    states = (_state(cell) for cell in values if cell[:1].isalpha())
    return any(re.fullmatch(_UNDER_WAY, state) for state in states) and not sheet.is_numeric(column)

"""Which task the array `y` sets, and its labels as that task's loss takes them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.contracts import IGNORED, InputError, TaskKind
from harness.data.inputs import ATTENDED, MAX_VOCABULARY
from harness.data.parts import NextToken, Scale
from harness.support.text import count, shorten

FEW_VALUES = 20
VOID = 255
"""Many data sets mark unlabelled pixels with it, and many others their one object."""
NEXT_TOKEN_SHARE = 0.9
"""Of labels that were shifted by the user. The others may mark the end of a text."""


@dataclass(frozen=True)
class Labels:
    """A label or several for each row, before the rows are split."""

    values: NDArray[Any]
    kind: TaskKind
    next_token: NextToken | None = None
    notes: list[str] = field(default_factory=list)


def read_labels(y: NDArray[Any], x: Mapping[str, NDArray[Any]], shape: tuple[int, ...]) -> Labels:
    """`x` has the main input first, and `shape` is that of one such input."""
    rows, main = y.reshape(len(y), -1), next(iter(x.values()))
    if rows.shape[1] == 1 and y.dtype.kind != "f":
        return Labels(rows, "classes")
    if y.dtype.kind in "SU":
        raise InputError(f"y has {rows.shape[1]:,} texts in each row. Give them as whole numbers.")
    is_binary = rows.shape[1] > 1 and np.isin(y, (0, 1, IGNORED)).all()
    if y.dtype.kind == "f" and not is_binary:
        _check_no_classes(y)
        return Labels(rows, "regression")
    has_tokens = main.dtype.kind in "iu" and main.ndim == 2
    is_sequence = y.dtype.kind != "f" and (has_tokens or len(shape) == 2)
    if y.ndim == 2 and is_binary and not (is_sequence and y.shape[1] == max(shape)):
        if (y.sum(axis=1) == 1).all():
            raise InputError("y is one-hot, and classification takes one label: use y.argmax(1)")
        return Labels(y.astype(np.float32), "multi-label")
    _check_numbers(y, has_tokens)
    # A mask often has an axis for its one channel.
    y = y.reshape(len(y), *(size for size in y.shape[1:] if size > 1)).astype(np.int64)
    return _along_sequences(y, x, main if has_tokens and main.shape == y.shape else None)


def _along_sequences(
    y: NDArray[np.int64], x: Mapping[str, NDArray[Any]], ids: NDArray[Any] | None
) -> Labels:
    """Without the labels of padding, and with each next token beside the one before it."""
    next_token: NextToken | None = None
    labelled, notes = y != IGNORED, []
    # An encoder's padding says nothing of its decoder's labels.
    is_masked = ATTENDED in x and x[ATTENDED].shape == y.shape and "decoder_input_ids" not in x
    padding = x[ATTENDED] == 0 if is_masked else np.zeros_like(labelled)
    repeats = (y == ids)[labelled & ~padding] if ids is not None else np.zeros(1, bool)
    if repeats.all():
        y, next_token = shifted(y), "shifted here"
        labelled = y != IGNORED
        notes.append("y repeats x, so each position's label is taken to be the next token.")
    elif repeats.mean() > 1 / 2:
        notes.append(
            f"{repeats.mean():.1%} of the labels repeat their input, so copying does well. They "
            "are not shifted to the next token, as they would be if all of them did."
        )
    if ids is not None and (is_next := y == shifted(ids.astype(np.int64))).any():
        hits = is_next[:, :-1][(labelled & ~padding)[:, :-1]]
        if next_token or hits.sum() > NEXT_TOKEN_SHARE * len(hits):
            next_token = next_token or "given"
            padding = padding | (is_next & np.roll(padding, -1, axis=1))
    if dropped := int((labelled & padding).sum()):
        notes.append(f"Where {ATTENDED} marks padding, the data ignores {count(dropped, 'label')}.")
    return Labels(np.where(padding, IGNORED, y), "positions", next_token, notes)


def shifted(tokens: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each position's next token. The last position has none."""
    return np.pad(tokens[:, 1:], ((0, 0), (0, 1)), constant_values=IGNORED)


def _check_numbers(y: NDArray[Any], are_tokens: bool) -> None:
    values = [int(value) for value in np.unique(y) if value != IGNORED]
    if len(values) < 2:
        raise InputError(f"y needs at least two classes, apart from {IGNORED}")
    if values[0] < 0 or values[-1] >= MAX_VOCABULARY:
        raise InputError(
            f"y has a label at each position, so it takes classes from 0 to {MAX_VOCABULARY - 1:,} "
            f"and {IGNORED} for none, but it has {values[0] if values[0] < 0 else values[-1]:,}. "
            "For regression, use floats."
        )
    if not are_tokens and values[-1] == VOID and values[-2] < VOID - 1:
        raise InputError(
            f"y has the classes up to {values[-2]}, and then {VOID}. If that marks no label, use "
            f"numpy.where(y == {VOID}, {IGNORED}, y.astype(int)). If it is a class, number it "
            f"{values[-2] + 1}."
        )


def _check_no_classes(y: NDArray[np.floating[Any]]) -> None:
    """pandas and torch often keep classes as floats, which would be learnt as quantities."""
    values = np.unique(y)
    if y.ndim == 2 or len(values) < 2 or (values != values.round()).any():
        return
    counts_up = y.ndim == 1 and values[0] in (0, 1) and (np.diff(values) == 1).all()
    if len(values) <= FEW_VALUES or counts_up:
        raise InputError(
            f"y holds floats, but they are {len(values):,} different whole numbers. For classes, "
            f"use y.astype(int). For regression, give y the shape N x {y[0].size}."
        )


def numbered(train: NDArray[Any], test: NDArray[Any]) -> tuple[list[NDArray[Any]], tuple[str, ...]]:
    """The training and test labels as numbers, and the name of each number."""
    values, numbers = np.unique(np.concatenate([train, test])[:, 0], return_inverse=True)
    names = tuple(
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        for value in values.tolist()
    )
    if len(names) > len(numbers) / 2:
        raise InputError(
            f"y has {len(names):,} classes in {len(numbers):,} rows. For regression, use floats."
        )
    if len(np.unique(train)) < 2:
        raise InputError(f"the training rows have one class, {shorten(names[numbers[0]], 40)}")
    return np.split(numbers.astype(np.int64), [len(train)]), names


def notes_on_classes(
    train: NDArray[Any], test: NDArray[Any], names: tuple[str, ...]
) -> Iterator[str]:
    if names and len(unseen := np.setdiff1d(test, train)):
        yield (
            f"{np.isin(test, unseen).mean():.1%} of the test rows have a class that no training "
            f"row has, such as {shorten(names[unseen[0]], 40)}."
        )
    if names and len(np.unique(test)) < 2:
        yield "All the test rows have one class, so test accuracy says little."


def standardised(
    train: NDArray[Any], test: NDArray[Any], seen: int
) -> tuple[list[NDArray[Any]], Scale]:
    """The training and test targets, standardised, and the scale that was used."""
    train, test = train.astype(np.float64), test.astype(np.float64)
    for part, rows in (("training", train[:seen]), ("validation", train[seen:]), ("test", test)):
        if len(constant := np.flatnonzero(np.ptp(rows, axis=0) == 0)):
            which = f"column {constant[0]} of y" if rows.shape[1] > 1 else "y"
            raise InputError(f"{which} has one value in all the {part} rows, so R² is undefined")
    scale = Scale.of(train[:seen], axis=1)
    return [((rows - scale.mean) / scale.std).astype(np.float32) for rows in (train, test)], scale

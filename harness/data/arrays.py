"""A data set from the arrays `x` and `y`, with or without `x_test` and `y_test`."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.contracts import InputError
from harness.data.dataset import (
    TEST_SHARE,
    TRAIN_SHARE,
    Dataset,
    Examples,
    Scale,
    check_memory,
    fingerprint,
)
from harness.support.console import log
from harness.support.text import count, listed, shorten

MAX_COLOURS = 4
"""An axis that is longer is a side of the image, and one that isn't may be its channels."""
MAX_VOCABULARY = 10_000_000
USABLE_MAGNITUDES = (0.01, 10)
"""Floats whose largest channel has a root mean square in this range count as prepared."""


FEW_VALUES = 20
NAMES = ("x", "y", "x_test", "y_test")
MIN_ROWS = 20

NamedArrays = Mapping[str, NDArray[Any]]


def load(path: Path) -> Dataset:
    """Read an .npz file. Nothing in it is unpickled."""
    try:
        arrays, others = _read(path)
        notes = [f"Arrays in {path.name} that are not used: {listed(others)}."] if others else []
        dataset = from_arrays(arrays, path.name, notes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    sizes = f"{len(dataset.train):,} rows are for training and {len(dataset.test):,} for testing"
    for line in (f"{dataset.description}. {sizes}.", *dataset.notes):
        log(line)
    return dataset


def from_arrays(arrays: NamedArrays, name: str, notes: list[str]) -> Dataset:
    """Check the arrays, work out what they are, and shuffle and split them."""
    _check(arrays)
    x, y = (np.concatenate([arrays[n] for n in arrays if n[0] == letter]) for letter in "xy")
    values, has_images, vocabulary = _read_inputs(x)
    rows, given = Examples(values, y.reshape(len(y), -1)), len(arrays["x"])
    train, test = rows[:given].shuffled(), rows[given:].shuffled()
    if not len(test):
        cut = round(TEST_SHARE * given)
        train, test = train[cut:], train[:cut]
    seen = round(TRAIN_SHARE * len(train))  # Only the rows that proxies train on set a scale.
    class_names: tuple[str, ...] = ()
    if y.dtype.kind == "f":
        _check_no_classes(y)
        labels, target_scale = _quantities(train.labels, test.labels, seen)
        task = count(len(target_scale.mean), "regression target")
    else:
        (labels, class_names), target_scale = _classes(train.labels, test.labels), None
        task = f"{len(class_names):,} classes"
    train, test = (
        Examples(np.ascontiguousarray(part.pixels), own)
        for part, own in zip((train, test), labels, strict=True)
    )
    if scale := _scale_for(train.pixels[:seen], has_images):
        notes = [*notes, "x is far from unit scale, so each of its channels is standardised."]
    kind = has_images, values.dtype.name, train.labels.dtype.name  # Equal bytes can be other data.
    dataset = Dataset(
        name,
        "",
        train,
        test,
        class_names,
        hashlib.sha256(f"{kind}{fingerprint(train, test)}".encode()).hexdigest()[:16],
        is_users=True,
        has_images=has_images,
        vocabulary=vocabulary,
        input_scale=scale,
        target_scale=target_scale,
        notes=(*notes, *_notes_on_classes(train.labels, test.labels, class_names)),
    )
    return replace(dataset, description=f"{name}: {dataset.describe_inputs()}; {task}")


def _read(path: Path) -> tuple[NamedArrays, list[str]]:
    """The arrays that are used, in the order of `NAMES`, and the names of the others."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            keys = _keys(list(members))
            check_memory("the arrays", sum(members[key].file_size for key in keys.values()))
            arrays = {name: _array(archive, members[key], key) for name, key in keys.items()}
    except OSError as error:
        raise InputError(f"it can't be read: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
        raise InputError("it is damaged, or was not written by numpy.savez") from None
    return arrays, [shorten(key, 30) for key in members if key not in keys.values()]


def _keys(present: list[str]) -> dict[str, str]:
    """The file's key for each of our names. `X`, `x_train` and `train_x` all mean `x`."""
    keys = {}
    for name in NAMES:
        letter, _, part = name.partition("_")
        spellings = (name, f"{letter}_{part or 'train'}", f"{part or 'train'}_{letter}")
        found = [key for key in present if key.lower() in spellings]
        if len(found) > 1:
            raise InputError(f"both {found[0]} and {found[1]} could be {name}")
        if found:
            keys[name] = found[0]
    if tuple(keys) not in (NAMES[:2], NAMES):
        has = listed(shorten(key, 30) for key in present) if present else "none"
        raise InputError(
            f"it needs the arrays x and y, with both or neither of x_test and y_test, and it has "
            f"{has}. Save it with numpy.savez(file, x=x, y=y)."
        )
    return keys


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, key: str) -> NDArray[Any]:
    try:
        with archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        if "allow_pickle" not in str(error):
            raise InputError(f"{key} is damaged, or is not an array") from None
        raise InputError(
            f"{key} holds Python objects, which aren't read, since that could run any code. Save "
            "numbers with .astype('float32') or text with .astype(str), and pad rows to one length."
        ) from None


def _check(arrays: NamedArrays) -> None:
    for name, array in arrays.items():
        _check_values(name, array)
    for suffix, least in (("", MIN_ROWS), ("_test", 2)):
        if f"x{suffix}" not in arrays:
            continue
        inputs, labels = len(arrays[f"x{suffix}"]), len(arrays[f"y{suffix}"])
        if inputs != labels:
            raise InputError(f"x{suffix} has {count(inputs, 'row')}, but y{suffix} has {labels:,}")
        if inputs < least:
            raise InputError(f"x{suffix} has {count(inputs, 'row')}, and needs at least {least}")
    for name in "xy":
        train, test = (_form(name, arrays.get(key, arrays[name])) for key in (name, f"{name}_test"))
        if train != test:
            raise InputError(f"{name} holds {train}, but {name}_test holds {test}")


def _check_values(name: str, array: NDArray[Any]) -> None:
    if array.dtype.kind not in ("biuf" if name[0] == "x" else "biufSU"):
        held = "text" if array.dtype.kind in "SU" else f"values of the type {array.dtype.name}"
        wanted = "real numbers or token ids" if name[0] == "x" else "real numbers or text"
        raise InputError(f"{name} holds {held}, and needs {wanted}")
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{name} has the shape {array.shape}, and needs a row for each example")
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            finite = np.isfinite(array.astype(np.float32, copy=False))
        if len(bad := np.flatnonzero(~finite.reshape(len(array), -1).all(1))):
            raise InputError(
                f"{name} has NaN, infinity or a value too large for float32 in "
                f"{count(len(bad), 'row')}. The first is {name}[{bad[0]}]."
            )


def _form(name: str, array: NDArray[Any]) -> str:
    """What a test array has to share with its training array."""
    kinds = {"b": "booleans", "f": "floats", "S": "byte strings", "U": "text"}
    is_image = name == "x" and array.dtype == np.uint8
    kind = "uint8" if is_image else kinds.get(array.dtype.kind, "whole numbers")
    return f"{kind} in the shape {'x'.join(['N', *map(str, array.shape[1:])])}"


def _read_inputs(x: NDArray[Any]) -> tuple[NDArray[Any], bool, int | None]:
    """The values as a `Dataset` keeps them, whether they are images, and any vocabulary.

    The type decides: bytes are images, other whole numbers token ids, and the rest floats.
    """
    x = x[:, None] if x.ndim == 1 else x
    if x.dtype == np.uint8:
        return _channels_last(x), True, None
    if x.dtype.kind in "iu":
        check_memory("x, as int64,", 8 * x.size)
        return x.astype(np.int64), False, _vocabulary(x)
    check_memory("x, as float32,", 4 * x.size)
    x = x.astype(np.float32, copy=False)
    are_images = x.ndim == 4 and min(x.shape[2:]) > MAX_COLOURS
    return x.transpose(0, 2, 3, 1) if are_images else x, are_images, None


def _scale_for(values: NDArray[Any], are_images: bool) -> Scale | None:
    """Floats in raw units are standardised. Prepared ones may rely on their values, as on zeros."""
    if values.dtype != np.float32:
        return None
    channels = np.moveaxis(values, -1 if are_images else 1, 0)
    largest = max(np.sqrt(np.square(each, dtype=np.float64).mean()) for each in channels)
    low, high = USABLE_MAGNITUDES
    return None if low <= largest <= high else Scale.of(values, -1 if are_images else 1)


def _channels_last(x: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if x.ndim == 3 and min(x.shape[1:]) > MAX_COLOURS:
        return x[..., None]
    shape = "x".join(["N", *map(str, x.shape[1:])])
    if x.ndim != 4:
        raise InputError(
            f"x is uint8, which means images, but its shape is {shape}. Use int64 for token ids, "
            "or float32 for measurements."
        )
    channels_first, channels_last = x.shape[1] <= MAX_COLOURS, x.shape[3] <= MAX_COLOURS
    if channels_first == channels_last:
        raise InputError(
            f"x has the shape {shape}, so its channels could come first or last. "
            "Give it as float32, with the channels first."
        )
    return x if channels_last else x.transpose(0, 2, 3, 1)


def _vocabulary(x: NDArray[Any]) -> int:
    low, high = int(x.min()), int(x.max())
    if low < 0 or high >= MAX_VOCABULARY:
        raise InputError(
            f"x holds whole numbers, which means token ids from 0 to {MAX_VOCABULARY - 1:,}, but "
            f"it has {low if low < 0 else high:,}. Use float32 for measurements."
        )
    return high + 1


def _classes(train: NDArray[Any], test: NDArray[Any]) -> tuple[list[NDArray[Any]], tuple[str, ...]]:
    """The training and test labels as numbers, and the name of each number."""
    if train.shape[1] > 1:
        raise InputError(
            f"y has {train.shape[1]:,} labels in each row, and classification takes one. "
            "If it is one-hot, use y.argmax(1). For regression, use floats."
        )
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


def _notes_on_classes(
    train: NDArray[Any], test: NDArray[Any], names: tuple[str, ...]
) -> Iterator[str]:
    if names and len(unseen := np.setdiff1d(test, train)):
        yield (
            f"{np.isin(test, unseen).mean():.1%} of the test rows have a class that no training "
            f"row has, such as {shorten(names[unseen[0]], 40)}."
        )
    if names and len(np.unique(test)) < 2:
        yield "All the test rows have one class, so test accuracy says little."


def _quantities(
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


def _check_no_classes(y: NDArray[np.floating[Any]]) -> None:
    """pandas and torch often keep classes as floats, which would be learnt as quantities."""
    values = np.unique(y)
    if (values != values.round()).any():
        return
    counts_up = values[0] in (0, 1) and (np.diff(values) == 1).all()
    if y.ndim == 1 and len(values) > 1 and (len(values) <= FEW_VALUES or counts_up):
        raise InputError(
            f"y holds floats, but they are {len(values):,} different whole numbers. For classes, "
            "use y.astype(int). For regression, give y the shape N x 1."
        )
    if y.ndim == 2 and values.tolist() == [0, 1] and (y.sum(axis=1) == 1).all():
        raise InputError("y is one-hot, and classification takes one label: use y.argmax(1)")

"""A data set from the arrays `x` and `y`, with or without `x_test` and `y_test`.

Inputs that are a dictionary are the arrays `x.NAME` and `x_test.NAME`.
"""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.contracts import IGNORED, InputError
from harness.data.dataset import (
    TEST_SHARE,
    TRAIN_SHARE,
    Dataset,
    Examples,
    check_memory,
    fingerprint,
)
from harness.data.inputs import TOKENS, read_inputs, scale_for
from harness.data.labels import Labels, notes_on_classes, numbered, read_labels, standardised
from harness.support.console import log
from harness.support.names import data_title
from harness.support.text import count, listed, shorten

NAMES = ("x", "y", "x_test", "y_test")
MIN_ROWS, MIN_TEST_ROWS = 20, 2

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
    keys = sorted(_inputs(arrays), key=lambda key: _precedence(key[1:], arrays[f"x{key}"]))
    x = {key[1:]: _joined(arrays, "x", key) for key in keys}
    inputs = read_inputs(x)
    labels = read_labels(_joined(arrays, "y"), x, inputs.shape)
    train, test = _split(inputs.values, labels, len(arrays["y"]))
    notes = [*notes, *labels.notes]
    if unlabelled := len(labels.values) - len(train) - len(test):
        notes.append(f"The data leaves out {count(unlabelled, 'row')} without any label.")
    seen = round(TRAIN_SHARE * len(train))  # Only the rows that proxies train on set a scale.
    values, target_scale, vocabulary = [train.labels, test.labels], None, inputs.vocabulary
    class_names: tuple[str, ...] = ()
    given_targets: tuple[NDArray[np.float32], ...] = ()
    outputs = labels.values.shape[1]
    if labels.kind == "regression":
        given_targets = tuple(part.labels.astype(np.float32) for part in (train, test))
        values, target_scale = standardised(train.labels, test.labels, seen)
    elif labels.kind == "classes":
        values, class_names = numbered(train.labels, test.labels)
    elif labels.kind == "positions":
        outputs = int(labels.values.max()) + 1
        # A language model has one table for the tokens that it reads and those that it predicts.
        vocabulary = vocabulary and max(vocabulary, outputs)
        outputs = vocabulary if vocabulary and labels.next_token else outputs
    train, test = (
        Examples(np.ascontiguousarray(part.pixels), own)
        for part, own in zip((train, test), values, strict=True)
    )
    if scale := scale_for(train.pixels[:seen], inputs):
        notes.append("x is far from unit scale, so each of its channels is standardised.")
    # Equal bytes can be other data.
    form: tuple[object, ...] = inputs.has_images, inputs.values.dtype.name, train.labels.dtype.name
    if inputs.keywords or labels.kind not in ("classes", "regression"):
        form += labels.kind, train.labels.shape, *inputs.keywords
    dataset = Dataset(
        name,
        "",
        train,
        test,
        class_names,
        hashlib.sha256(f"{form}{fingerprint(train, test)}".encode()).hexdigest()[:16],
        is_users=True,
        has_images=inputs.has_images,
        vocabulary=vocabulary,
        keywords=inputs.keywords,
        input_scale=scale,
        kind=labels.kind,
        unnamed_outputs=outputs,
        next_token=labels.next_token,
        target_scale=target_scale,
        given_targets=given_targets,
        notes=(*notes, *notes_on_classes(train.labels, test.labels, class_names)),
    )
    description = f"{data_title(name)}: {dataset.describe_inputs()}; {dataset.describe_labels()}"
    return replace(dataset, description=description)


def _inputs(arrays: NamedArrays, name: str = "x") -> list[str]:
    """What follows the name in each of its arrays: nothing, or a dot and a keyword."""
    return [key.removeprefix(name) for key in arrays if key.partition(".")[0] == name]


def _precedence(keyword: str, array: NDArray[Any]) -> tuple[Any, ...]:
    """The main input is the tokens, or else the largest. Masks and positions vary less."""
    spread = array[:MIN_ROWS].std(axis=0, dtype=np.float64).mean()
    return keyword != TOKENS, "mask" in keyword, -array.size, -spread, keyword


def _joined(arrays: NamedArrays, letter: str, key: str = "") -> NDArray[Any]:
    names = f"{letter}{key}", f"{letter}_test{key}"
    return np.concatenate([arrays[name] for name in names if name in arrays])


def _split(inputs: NDArray[Any], labels: Labels, given: int) -> tuple[Examples, Examples]:
    """The first `given` rows train, and the rest test. Without any, a share of them is held out."""
    rows = Examples(inputs, labels.values)
    train, test = rows[:given], rows[given:]
    has_test = len(test) > 0
    if labels.kind in ("positions", "multi-label"):  # so that no batch is without a label
        train, test = (
            part[np.flatnonzero((part.labels != IGNORED).reshape(-1, rows.labels[0].size).any(1))]
            for part in (train, test)
        )
        if len(train) < MIN_ROWS or (has_test and len(test) < MIN_TEST_ROWS):
            raise InputError(f"too few rows have a label other than {IGNORED}")
    train, cut = train.shuffled(), round(TEST_SHARE * len(train))
    return (train, test.shuffled()) if has_test else (train[cut:], train[:cut])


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
    keys: dict[str, str] = {}
    for name in NAMES:
        letter, _, part = name.partition("_")
        spellings = (name, f"{letter}_{part or 'train'}", f"{part or 'train'}_{letter}")
        for key in present:
            start, dot, keyword = key.partition(".") if letter == "x" else (key, "", "")
            if start.lower() in spellings and keys.setdefault(name + dot + keyword, key) != key:
                raise InputError(f"both {keys[name + dot + keyword]} and {key} could be {name}")
    if tuple(dict.fromkeys(key.partition(".")[0] for key in keys)) not in (NAMES[:2], NAMES):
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
    keys = _inputs(arrays)
    if "" in keys and len(keys) > 1:
        raise InputError(f"it has both x and x{max(keys)}")
    if "y_test" in arrays and (odd := sorted({*keys} ^ {*_inputs(arrays, "x_test")})):
        raise InputError(f"it has only one of x{odd[-1]} and x_test{odd[-1]}")
    for name, array in arrays.items():
        suffix = "_test" if name[1:].startswith("_test") else ""
        rows, least = count(len(array), "row"), MIN_TEST_ROWS if suffix else MIN_ROWS
        if len(array) != (labels := len(arrays[f"y{suffix}"])):
            raise InputError(f"{name} has {rows}, but y{suffix} has {labels:,}")
        if len(array) < least:
            raise InputError(f"{name} has {rows}, and needs at least {least}")
        twin = name[0] + name[1:].removeprefix(suffix)
        if (train := _form(twin, arrays[twin])) != (test := _form(name, array)):
            raise InputError(f"{twin} holds {train}, but {name} holds {test}")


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
    is_image = name[0] == "x" and array.dtype == np.uint8
    kind = "uint8" if is_image else kinds.get(array.dtype.kind, "whole numbers")
    return f"{kind} in the shape {'x'.join(['N', *map(str, array.shape[1:])])}"

"""A data set from the arrays `x` and `y`, with or without `x_test` and `y_test`."""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.contracts import InputError
from harness.data.dataset import TEST_SHARE, TRAIN_SHARE, Dataset, Images, check_memory, fingerprint
from harness.data.inputs import read_inputs, scale_for
from harness.data.targets import read_targets
from harness.support.text import count, listed, shorten

NAMES = ("x", "y", "x_test", "y_test")
MIN_ROWS = 20

Arrays = Mapping[str, NDArray[Any]]


def load(path: Path) -> Dataset:
    """Read an .npz file. Nothing in it is unpickled."""
    try:
        arrays, others = _read(path)
        notes = [f"Arrays in {path.name} that are not used: {listed(others)}."] if others else []
        return from_arrays(arrays, path.name, notes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def from_arrays(arrays: Arrays, name: str, notes: list[str]) -> Dataset:
    """Check the arrays, work out what they are, and shuffle and split them."""
    _check(arrays)
    x, y = (np.concatenate([arrays[n] for n in arrays if n[0] == letter]) for letter in "xy")
    inputs, given = read_inputs(x), len(arrays["x"])
    rows = Images(inputs.values, y)
    train, test = rows[:given].shuffled(), rows[given:].shuffled()
    if not len(test):
        cut = round(TEST_SHARE * given)
        train, test = train[cut:], train[:cut]
    seen = round(TRAIN_SHARE * len(train))
    targets = read_targets(train.labels, test.labels, seen)
    train = Images(np.ascontiguousarray(train.pixels), targets.train)
    test = Images(np.ascontiguousarray(test.pixels), targets.test)
    scale = scale_for(train.pixels[:seen], inputs.are_images)
    if scale:
        notes = [*notes, "x is far from unit scale, so each of its channels is standardised."]
    # The same bytes can be different data.
    kind = inputs.are_images, inputs.values.dtype.name, targets.train.dtype.name
    dataset = Dataset(
        name,
        "",
        train,
        test,
        targets.class_names,
        hashlib.sha256(f"{kind}{fingerprint(train, test)}".encode()).hexdigest()[:16],
        is_users=True,
        has_images=inputs.are_images,
        vocabulary=inputs.vocabulary,
        input_scale=scale,
        target_scale=targets.scale,
        notes=(*notes, *targets.notes),
    )
    task = f"{dataset.outputs:,} classes"
    task = count(dataset.outputs, "regression target") if dataset.regression else task
    return replace(dataset, description=f"{name}: {dataset.describe_inputs()}; {task}")


def _read(path: Path) -> tuple[Arrays, list[str]]:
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


def _check(arrays: Arrays) -> None:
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

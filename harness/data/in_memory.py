"""Data that is given in Python, saved as a file that studies and workers can name."""

import hashlib
import os
import sys
import tempfile
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from harness.contracts import InputError
from harness.data.arrays import NAMES, from_arrays
from harness.data.dataset import check_memory
from harness.data.downloads import cache_folder
from harness.data.inputs import TOKENS
from harness.support.files import Stamps, stamps
from harness.support.generators import borrowed_generators
from harness.support.text import listed

PROBES = 16
"""Items that are read again, since a `Dataset` may rest on more than its state and files."""
ROWS_BETWEEN_CHECKS = 256
ITEM_BYTES = 128
"""What a small array takes, apart from its values."""

LABEL_KEYS = ("labels", "label", "y", "targets", "target", "mask", "masks")
"""Where a dictionary may have its labels, in order of preference."""

Arrays = Mapping[str, NDArray[Any]]

_last: tuple[Arrays, str] = ({}, "")
"""A copy of the last data, and its file's name. Comparing is several times faster than hashing."""
_read: dict[int, "FilesRead"] = {}
"""By the id of each living `Dataset`."""
_opened = ContextVar[set[str] | None]("opened", default=None)


@dataclass(frozen=True)
class FilesRead:
    """A `Dataset`'s contents, with all that tells whether they still hold."""

    contents: Sequence[Any]
    state: bytes | None
    files: Stamps
    probes: Arrays


def as_file(data: Any) -> str:
    """The path of an .npz file in the cache that holds this data, named after its contents."""
    global _last
    arrays = _named(_parts(data))
    if not _equal(arrays, _last[0]):
        check_memory("the arrays", sum(array.nbytes for array in arrays.values()))
        from_arrays(arrays, "data", [])  # so that bad data leaves no file
        copies = {name: array.copy("K") for name, array in arrays.items()}
        _last = copies, f"data-{_digest(arrays)}.npz"
    path = cache_folder().resolve() / "arrays" / _last[1]
    if not path.exists():
        _save(arrays, path)
    return str(path)


def _named(parts: Sequence[Any]) -> dict[str, NDArray[Any]]:
    """The parts under their names in a file."""
    arrays = {}
    for name, part in zip(NAMES, parts, strict=False):
        if name[0] == "y" or not isinstance(part, Mapping):
            arrays[name] = _array(name, part)
            continue
        keys = sorted(part.keys() - {"labels"}, key=str)  # no network is shown its labels
        if not keys:
            raise InputError(f"{name} is a dictionary without any input")
        if odd := [key for key in keys if not (isinstance(key, str) and key.isidentifier())]:
            raise InputError(f"{name} has the key {odd[0]!r}, which can't be a network's keyword")
        arrays |= {f"{name}.{key}": _array(f"{name}.{key}", part[key]) for key in keys}
    return arrays


def _pair(item: Any) -> Sequence[Any]:
    """The inputs and the labels of one item of a `Dataset`, or of a dictionary of arrays."""
    if isinstance(item, Mapping):
        has_tokens = TOKENS in item  # beside which a mask is one of padding
        found = [key for key in LABEL_KEYS if key in item and not (has_tokens and "mask" in key)]
        if not found:
            advice = f" To predict next tokens, give labels={TOKENS}." if has_tokens else ""
            raise InputError(
                f"a dictionary needs its labels under the key labels, and this one has "
                f"{listed(map(str, item)) if item else 'no keys'}.{advice}"
            )
        return {key: value for key, value in item.items() if key != found[0]}, item[found[0]]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError("each item of a Dataset has to be a pair, (input, label), or a dictionary")
    return item


def _parts(data: Any) -> Sequence[Any]:
    """`x` and `y`, and then any `x_test` and `y_test`."""
    parts = data if isinstance(data, tuple | list) else [data]
    if parts and all(isinstance(part, Mapping) for part in parts):
        is_whole = len(parts) <= 2  # a longer list holds single rows
        return [each for part in parts for each in _pair(part)] if is_whole else _stack(parts)
    # Hugging Face's data sets are not torch's, but are read alike.
    datasets = sum(isinstance(part, Dataset) or hasattr(part, "column_names") for part in parts)
    if datasets == len(parts) and datasets in (1, 2):
        _check_same_classes(*parts)
        return [array for part in parts for array in _contents(part)]
    if any(isinstance(part, DataLoader) for part in parts):
        raise InputError("data takes a DataLoader's .dataset, and not the loader")
    if datasets or len(parts) not in (2, 4):
        raise InputError(
            "data takes a name, a path, (x, y), (x, y, x_test, y_test), a torch Dataset, or a "
            f"pair of those for training and testing, and not this {type(data).__name__}"
        )
    for name, x, y in zip(("", "_test"), parts[::2], parts[1::2], strict=False):
        _check_same_rows(name, x, y)
    tests = map(_in_the_same_order, NAMES, parts[:2], parts[2:])
    return [*parts[:2], *tests]


def _check_same_classes(*datasets: Any) -> None:
    """torchvision numbers the classes of each folder on its own."""
    train, test = (getattr(each, "class_to_idx", {}) for each in (datasets[0], datasets[-1]))
    if other := [name for name in test if train and train.get(name) != test[name]]:
        raise InputError(f"the two Datasets number the class {other[0]!r} differently")


def _check_same_rows(suffix: str, x: Any, y: Any) -> None:
    have_indexes = all(isinstance(part, pd.DataFrame | pd.Series) for part in (x, y))
    if have_indexes and not x.index.equals(y.index) and set(x.index) == set(y.index):
        raise InputError(
            f"x{suffix} and y{suffix} have the same index in another order. To pair them by it, "
            "give y.loc[x.index]. To pair them by position, give y.to_numpy()."
        )


def _in_the_same_order(name: str, train: Any, test: Any) -> Any:
    """A test frame, with its columns matched to the training frame's by their names."""
    if not (isinstance(train, pd.DataFrame) and isinstance(test, pd.DataFrame)):
        return test
    if train.columns.equals(test.columns):
        return test
    if odd := list(map(str, train.columns.symmetric_difference(test.columns, sort=False))):
        raise InputError(f"only one of {name} and {name}_test has the columns {listed(odd)}")
    if train.columns.has_duplicates or test.columns.has_duplicates:
        raise InputError(f"{name}_test has its columns in another order, and their names repeat")
    return test[train.columns]


def _array(name: str, value: Any) -> NDArray[Any]:
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu()
    try:
        array = np.asarray(value)
        has_objects = array.dtype.kind in "OT"  # as pandas keeps text and mixed columns
        is_missing = np.ma.is_masked(value) or (has_objects and pd.isna(array).any())
        array = np.array(array.tolist()) if has_objects else array
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{name} is not an array whose rows have one shape. Pad them.") from None
    if is_missing:
        raise InputError(f"{name} has missing values")
    if array.dtype.hasobject:
        raise InputError(f"{name} is a {type(value).__name__}, and not a dense array or a label")
    return array


def _equal(ours: Arrays, theirs: Arrays) -> bool:
    return ours.keys() == theirs.keys() and all(
        array.dtype == theirs[name].dtype and np.array_equal(array, theirs[name])
        for name, array in ours.items()
    )


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name.partition('.')[2]}{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def _save(arrays: dict[str, Any], path: Path) -> None:
    """Whole or not at all, even if another process is saving the same data."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as stage:
            np.savez(Path(stage, path.name), **arrays)
            Path(stage, path.name).replace(path)
    except OSError as error:
        raise InputError(
            f"can't save the data in {path.parent}: {error.strerror}. Set HARNESS_DATA to "
            "another folder."
        ) from None


def _contents(dataset: Any) -> Sequence[Any]:
    """A `Dataset`'s inputs and labels. It is read again only if it may have changed."""
    if type(dataset) is TensorDataset and len(dataset.tensors) == 2:
        return dataset.tensors
    if isinstance(dataset, IterableDataset):
        return _stack(dataset)
    if not hasattr(dataset, "__len__"):
        raise InputError(f"the Dataset {type(dataset).__name__} needs a __len__")
    size, known, state = len(dataset), _read.get(id(dataset)), _state(dataset)
    spread = np.linspace(0, size - 1, min(size, PROBES), dtype=int).tolist()
    probes = _named(_stack(dataset[index] for index in spread)) | {"size": np.array(size)}
    is_same = known and state and known.state == state and _equal(probes, known.probes)
    if not (known and is_same and known.files == stamps(known.files)):
        check_memory(
            "the Dataset", size * sum(each.nbytes for each in probes.values()) // len(spread)
        )
        _watch_opened_files()
        token = _opened.set(files := set[str]())
        try:
            contents = _stack(dataset[index] for index in range(size))
        finally:
            _opened.reset(token)
        known = FilesRead(contents, None, stamps(files), probes)
        weakref.finalize(dataset, _read.pop, id(dataset), None)
    # Taken last, since reading an item may fill a cache or raise a count.
    _read[id(dataset)] = replace(known, state=_state(dataset))
    return known.contents


def _state(dataset: Any) -> bytes | None:
    """A hash of all that the object holds, or None if it can't be pickled."""
    digest = hashlib.sha256()
    with suppress(Exception):  # The user's classes may refuse in any way.
        cloudpickle.dump(dataset, SimpleNamespace(write=digest.update))
        return digest.digest()
    return None


@cache
def _watch_opened_files() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        files = _opened.get() if event == "open" else None
        if files is not None and not isinstance(arguments[0], int):
            files.add(os.fsdecode(arguments[0]))

    sys.addaudithook(note)


def _stack(items: Iterable[Any]) -> Sequence[Any]:
    """The inputs, as an array or a dictionary of them, and the labels."""
    rows: list[Arrays] = []
    with borrowed_generators(seed=0):  # so that random transforms give the same data each time
        for item in items:
            # Copies, since a Dataset may fill one buffer again and again.
            rows.append({name: array.copy() for name, array in _named(_pair(item)).items()})
            if len(rows) % ROWS_BETWEEN_CHECKS == 0:  # an iterable one may never end
                each = sum(array.nbytes + ITEM_BYTES for array in rows[0].values())
                check_memory("the Dataset", len(rows) * each)
    if not rows:
        raise InputError("the Dataset is empty")
    if any(row.keys() != rows[0].keys() for row in rows):
        raise InputError("the Dataset's items have different keys")
    arrays = {}
    for name in rows[0]:
        first, *others = dict.fromkeys(row[name].shape for row in rows)
        if others:
            raise InputError(
                f"the Dataset's items have {name} in different shapes, such as {first} and "
                f"{others[0]}. Pad or resize them."
            )
        arrays[name] = np.stack([row[name] for row in rows])
    labels = arrays.pop("y")
    return arrays.get("x", {name[2:]: array for name, array in arrays.items()}), labels

"""The user's arrays, files and Datasets, as the data that proxies see."""

import random
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from harness import InputError
from harness.data import dataset as datasets
from harness.data import folder
from harness.data.catalogue import load_dataset
from harness.data.functions import OwnFunctions
from harness.data.in_memory import as_file
from harness.data.parts import OwnFunction
from spaces.shared.published import CIFAR100

CPU, ROWS = torch.device("cpu"), 60
RNG = np.random.default_rng(0)
X, QUANTITY, CLASS = RNG.normal(size=(ROWS, 2, 9)), RNG.normal(size=ROWS), np.arange(ROWS) % 3
PIXELS = RNG.integers(256, size=(ROWS, 10, 12, 3), dtype=np.uint8)
FRAME = pd.DataFrame(X[:, 0])


@pytest.fixture(autouse=True)
def _cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA", str(tmp_path / "cache"))


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(image_size=None, **arrays):
        np.savez(tmp_path / "mine.npz", **arrays)
        return load_dataset(str(tmp_path / "mine.npz"), image_size)

    return saved_and_loaded


def everything(dataset):
    data = dataset.on(CPU, final=True)
    splits = data.train, data.valid
    return torch.cat([s.images(slice(None)) for s in splits]), torch.cat([s.labels for s in splits])


def changed(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


def test_sorted_rows_are_shuffled_with_their_labels_and_no_row_is_in_two_splits(load):
    names = np.repeat(["dog", "cat", "émeu"], ROWS // 3)
    dataset = load(x=np.arange(ROWS) / ROWS, y=names)
    inputs, labels = everything(dataset)
    rows = (inputs[:, 0] * ROWS).round().long().tolist()
    assert sorted(rows) == list(range(ROWS))
    assert [dataset.class_names[label] for label in labels] == names[rows].tolist()
    assert (dataset.search_images, len(dataset.train), len(dataset.test)) == (40, 50, 10)
    assert set(dataset.train.labels[:10]) == {0, 1, 2}


@pytest.mark.parametrize(
    ("y", "names"),
    [
        (CLASS * 5 - 1, ("-1", "4", "9")),
        (CLASS[:, None].astype(np.uint8), ("0", "1", "2")),
        (CLASS > 0, ("False", "True")),
        (np.array([b"a", b"b", b"c"])[CLASS], ("a", "b", "c")),
    ],
)
def test_classes_are_numbered_in_order(y, names, load):
    dataset = load(x=X, y=y)
    assert dataset.class_names == names
    assert set(dataset.train.labels) == set(range(len(names)))


def test_targets_are_standardised_without_the_validation_or_test_rows(load):
    y = np.stack([1e9 + QUANTITY, 1e-6 * X[:, 0, 0]], axis=1)
    data = load(x=X[:40], y=y[:40], x_test=X[40:], y_test=y[40:] + 100).on(CPU)
    assert (data.regression, data.classes, data.shape) == (True, 2, (2, 9))
    std, mean = torch.std_mean(data.train.labels, 0, correction=0)
    assert [*mean, *std] == pytest.approx([0, 0, 1, 1], abs=1e-5)


def test_token_ids_arrive_unchanged_and_the_vocabulary_covers_the_test_rows(load):
    ids = RNG.integers(50, size=(ROWS, 7), dtype=np.uint16)
    dataset = load(x=ids, y=CLASS, x_test=np.full((3, 7), 299), y_test=CLASS[:3])
    data = dataset.on(CPU)
    batch = data.train.first(4).images(slice(None))
    assert (batch.dtype, data.vocabulary, data.augmentable) == (torch.int64, 300, False)
    assert all(row in ids.tolist() for row in batch.tolist())
    batch.zero_()
    assert data.train.pixels[:4].any()


def test_floats_are_left_alone_unless_they_are_in_raw_units(load):
    prepared = load(x=X, y=CLASS)
    assert set(everything(prepared)[0].flatten().tolist()) == set(X.astype("f").flatten().tolist())
    assert not prepared.notes
    raw = load(x=np.concatenate([X * [[500], [0.1]] + 3000, np.ones((ROWS, 1, 9))], 1), y=CLASS)
    std, mean = torch.std_mean(raw.on(CPU).train.images(slice(None)), (0, 2), correction=0)
    assert [*mean, *std] == pytest.approx([0, 0, 0, 1, 1, 0], abs=0.01)
    assert "standardised" in raw.notes[0]


def test_images_are_the_same_data_in_either_layout(load):
    last, first = (load(x=x, y=CLASS) for x in (PIXELS, PIXELS.transpose(0, 3, 1, 2)))
    assert last.fingerprint == first.fingerprint
    assert last.on(CPU).shape == (3, 10, 12)
    assert load(x=PIXELS[..., 0], y=CLASS).on(CPU).shape == (1, 10, 12)
    floats = load(x=PIXELS.transpose(0, 3, 1, 2).astype("f"), y=CLASS)
    torch.testing.assert_close(everything(floats), everything(last))


def test_floats_are_never_transposed(load):
    first, last = (load(x=x / 255, y=CLASS) for x in (PIXELS.transpose(0, 3, 1, 2), PIXELS))
    assert (first.on(CPU).shape, first.has_images) == ((3, 10, 12), True)
    assert (last.on(CPU).shape, last.has_images) == ((10, 12, 3), False)
    assert first.fingerprint != last.fingerprint


def test_a_fingerprint_follows_the_values_and_not_how_they_were_saved(load):
    known = load(x=X, y=CLASS).fingerprint
    assert (
        load(X=np.asfortranarray(X.astype(">f4")), y_train=CLASS.astype("i2")).fingerprint == known
    )
    assert load(x=changed(X, 5, 0), y=CLASS).fingerprint != known


@pytest.mark.parametrize(
    ("arrays", "note"),
    [
        ({"x_val": X}, "not used: x_val"),
        ({"x_test": X[:4], "y_test": np.array([0, 1, 2, 7])}, "25.0% of the test rows"),
        ({"x_test": X[:4], "y_test": np.zeros(4, int)}, "test rows have one class"),
    ],
)
def test_doubtful_data_is_read_with_a_warning(arrays, note, load, capsys):
    (given,) = load(**{"x": X, "y": CLASS} | arrays).notes
    assert note in given
    assert note in capsys.readouterr().err


@pytest.mark.parametrize("y", [(1000 * QUANTITY).round(), CLASS[:, None].astype(float)])
def test_prices_in_whole_units_and_a_column_of_ratings_are_quantities(load, y):
    assert load(x=X, y=y).kind == "regression"


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": changed(X, (7, 1, 2), np.nan)}, r"NaN.* in 1 row. The first is x\[7\]"),
        ({"x": changed(X, 3, 1e300)}, "too large for float32"),
        ({"y": changed(QUANTITY, 9, np.inf)}, r"y\[9\]"),
        ({"y": CLASS[1:]}, "x has 60 rows, but y has 59"),
        ({"x": X[:19], "y": CLASS[:19]}, "at least 20"),
        ({"x": X[:, :0]}, "needs a row for each"),
        ({"y": np.array(3)}, "needs a row for each"),
        ({"x": X.astype(str)}, "x holds text"),
        ({"x": X + 1j}, "complex128"),
        ({"y": CLASS.astype(object)}, "y holds Python objects"),
        ({"y": CLASS * 0}, "one class"),
        ({"y": np.arange(ROWS)}, "60 classes in 60 rows"),
        ({"y": np.eye(3, dtype=int)[CLASS]}, "argmax"),
        ({"y": np.eye(3)[CLASS]}, "argmax"),
        ({"y": PIXELS[..., 0] % 3 - 1.0}, "3 different whole numbers.* N x 120"),
        ({"y": PIXELS[..., 0] % 2 * 255}, "classes up to 0, and then 255"),
        ({"y": np.eye(3, dtype=int)[CLASS] * 3 - 1}, "-100 for none, but it has -1"),
        ({"x": PIXELS, "y": PIXELS[..., 0] % 3, "image_size": 8}, "not resize the masks"),
        ({"y": CLASS.astype(float)}, "3 different whole numbers. For classes"),
        ({"y": np.arange(ROWS) % 30.0}, "30 different whole numbers"),
        ({"y": np.ones(ROWS)}, "R² is undefined"),
        ({"x": (100 * X).astype(np.int16)}, "token ids.* float32 for measurements"),
        ({"x": np.full((ROWS, 4), 2**63, np.uint64)}, "token ids from 0 to 9,999,999"),
        ({"x": PIXELS[:, 0, :, 0]}, "int64 for token ids"),
        ({"x": PIXELS[:, :3]}, "Nx3x12x3, so its channels could come first or last"),
        ({"x_test": X}, "both or neither"),
        ({"x_train": X}, "both x and x_train"),
        (
            {"x_test": X[:, :1], "y_test": CLASS},
            "Nx2x9, but x_test holds floats in the shape Nx1x9",
        ),
        ({"x_test": X, "y_test": QUANTITY}, "y holds whole numbers .* y_test holds floats"),
        ({"image_size": 16}, "image_size applies to images"),
    ],
)
def test_bad_arrays_get_one_clear_error(arrays, cause, load):
    with pytest.raises(InputError, match=cause):
        load(**{"x": X, "y": CLASS} | arrays)


def test_files_that_are_not_arrays(tmp_path):
    file = tmp_path / "mine.npz"
    with pytest.raises(InputError, match="can't be read: No such file"):
        load_dataset(str(file))
    np.savez(file, X, CLASS)
    with pytest.raises(InputError, match="it has arr_0 and arr_1"):
        load_dataset(str(file))
    np.savez_compressed(file, x=X, y=CLASS)
    whole = file.read_bytes()
    for contents in (b"", whole[:-40], whole[:200] + bytes(50) + whole[250:]):
        file.write_bytes(contents)
        with pytest.raises(InputError, match="damaged"):
            load_dataset(str(file))
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", "1,2,3")
        archive.writestr("y.npy", "1")
    with pytest.raises(InputError, match="x is damaged"):
        load_dataset(str(file))
    with pytest.raises(InputError, match=r"not an \.npz file"):
        load_dataset(str(file.rename(tmp_path / "mine.csv")))


def test_data_that_is_too_large_is_refused_before_it_is_read(load, monkeypatch):
    monkeypatch.setattr(datasets, "MEMORY_SHARE", 1e-12)
    monkeypatch.delattr(np.lib.format, "read_array")
    with pytest.raises(InputError, match="the limit here"):
        load(x=X, y=CLASS)
    with pytest.raises(InputError, match="the limit here"):
        as_file(Stream(None))


def test_arrays_are_resized_as_a_folder_of_the_same_images_is(load, tmp_path):
    for index, image in enumerate(PIXELS):
        (tmp_path / "photos" / str(index % 3)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "photos" / str(index % 3) / f"{index}.png")
    ours, theirs = load(16, x=PIXELS, y=CLASS), folder.load(tmp_path / "photos", 16)
    ours, theirs = (
        {image.tobytes() for part in (each.train, each.test) for image in part.pixels}
        for each in (ours, theirs)
    )
    assert ours == theirs


def test_resized_images_in_a_dictionary_have_their_new_shape(load):
    dataset = load(8, **{"x.pixel_values": PIXELS}, y=CLASS)
    blueprint = dataset.on(CPU).blueprint(1, 1)
    assert dataset.shape == blueprint.shape == blueprint.inputs["pixel_values"] == (3, 8, 8)


def test_own_loss_gets_the_targets_exactly():
    counts = np.random.default_rng(0).poisson(2, (ROWS, 1)).astype(np.float32)

    def poisson(outputs, labels):  # which refuses any number that is not whole
        return -torch.distributions.Poisson(outputs.exp()).log_prob(labels)

    functions = OwnFunctions(loss=OwnFunction("poisson", "digest", poisson, b""))
    dataset = load_dataset(as_file((X, counts)), functions=functions)
    _, labels = everything(dataset)
    assert sorted(labels.flatten().tolist()) == sorted(counts.flatten().tolist())
    loss = dataset.on(CPU).loss(torch.zeros_like(labels), labels)
    assert loss.item() == pytest.approx(1 + (labels + 1).lgamma().mean().item())


def test_float_images_are_resized_channel_by_channel(load):
    shades = np.broadcast_to(np.arange(5.0)[:, None, None], (ROWS, 5, 6, 7))
    inputs, _ = everything(load(8, x=shades, y=CLASS))
    torch.testing.assert_close(inputs, torch.arange(5.0)[:, None, None].expand(ROWS, 5, 8, 8))


def test_a_built_in_data_set_has_other_keys_only_at_another_size(monkeypatch):
    whole = load_dataset("digits")
    assert load_dataset("digits", 12) is whole
    few = replace(whole, train=whole.train[:50], test=whole.test[:10])
    monkeypatch.setattr("harness.data.digits.load", lambda: few)
    small = load_dataset("digits", 8)
    assert (small.on(CPU).shape, small.fingerprint) == ((3, 8, 8), "digits-1-8x8")


class Items(Dataset):
    def __init__(self, item=lambda index: (torch.tensor(X[index]), int(CLASS[index])), **classes):
        self.item, self.reads, self.class_to_idx = item, 0, classes

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        self.reads += 1
        return self.item(index)


class Stream(IterableDataset):
    def __init__(self, rows=ROWS):
        self.rows = rows

    def __iter__(self):
        index, buffer = 0, np.empty_like(X[0])
        while index != self.rows:
            buffer[:] = X[index % ROWS]
            yield buffer, CLASS[index % ROWS]
            index += 1


def test_every_form_of_the_same_data_is_the_same_file(tmp_path):
    x, y = torch.tensor(X, requires_grad=True), torch.tensor(CLASS)
    forms = [
        (X, CLASS),
        [X.tolist(), CLASS.tolist()],
        (x, y),
        TensorDataset(x, y),
        Items(),
        Stream(),
    ]
    (path,) = {as_file(form) for form in forms}
    assert list((tmp_path / "cache" / "arrays").iterdir()) == [Path(path)]
    with np.load(path) as saved:
        assert (saved["x"] == X).all()
        assert (saved["y"] == CLASS).all()
    assert as_file((Items(), Stream())) == as_file((X, CLASS, X, CLASS)) != path


def test_a_data_frame_with_text_labels():
    frame = pd.DataFrame({"size": QUANTITY, "is_new": CLASS > 0, "kind": ["a", "b", "c"] * 20})
    dataset = load_dataset(as_file((frame[["size", "is_new"]], frame.kind)))
    assert (dataset.shape, dataset.class_names) == ((2,), ("a", "b", "c"))


def test_a_test_frames_columns_are_matched_by_name():
    x, y = pd.DataFrame(X[:, 0, :3], columns=[*"abc"]), pd.DataFrame(X[:, 1, :2], columns=[*"uv"])
    assert as_file((x, y, x[[*"cab"]], y[[*"vu"]])) == as_file((x, y, x, y))


def test_own_images_are_mirrored_only_with_known_classes(load):
    assert not load(x=PIXELS, y=CLASS).on(CPU).mirror
    assert load(x=np.tile(PIXELS, (4, 1, 1, 1)), y=np.resize(CIFAR100, 4 * ROWS)).on(CPU).mirror
    with pytest.raises(InputError, match="your own images"):
        load_dataset("digits", mirror=True)


def test_arrays_that_are_changed_in_place_are_other_data():
    x = X.copy()
    before = as_file((x, CLASS))
    x[31, 1, 4] += 1
    assert as_file((x, CLASS)) != before


@pytest.mark.parametrize("labels", [np.array(["a", "bcd", "e"])[CLASS], CLASS > 0, QUANTITY])
def test_the_same_arrays_are_checked_and_hashed_once(labels, monkeypatch):
    first = as_file((PIXELS, labels))
    monkeypatch.delattr("harness.data.in_memory._digest")
    assert as_file((PIXELS.copy(), labels.copy())) == first


def test_a_deleted_file_is_written_again():
    Path(as_file((X, CLASS))).unlink()
    assert Path(as_file((X, CLASS))).exists()


def test_a_dataset_is_read_once_unless_it_changes():
    items = Items()
    first, reads = as_file(items), items.reads
    assert as_file(items) == first
    assert items.reads - reads < ROWS
    items.item = lambda index: (-X[index], CLASS[index])
    assert as_file(items) != first


def test_an_edit_of_one_item_of_a_dataset_is_noticed(tmp_path):
    x = X.copy()
    for index, row in enumerate(X):
        np.save(tmp_path / f"{index}.npy", row)
    in_memory = Items(lambda index: (x[index], CLASS[index]))
    on_disk = Items(lambda index: (np.load(tmp_path / f"{index}.npy"), CLASS[index]))
    assert as_file(in_memory) == as_file(on_disk) == as_file((X, CLASS))
    x[1] += 1
    np.save(tmp_path / "1.npy", x[1])
    assert as_file(in_memory) == as_file(on_disk) == as_file((x, CLASS))


def test_random_transforms_give_the_same_data_and_leave_the_generators_alone():
    def noisy(index):
        return torch.rand(3) + random.random() + np.random.rand(), CLASS[index]  # noqa: NPY002

    first = as_file(Items(noisy))
    noisy(0)
    before = torch.get_rng_state(), random.getstate()
    assert as_file(Items(noisy)) == first
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]


def test_a_dataset_of_pillow_images():
    pictures = Items(lambda index: (Image.fromarray(PIXELS[index]), CLASS[index]))
    assert as_file(pictures) == as_file((PIXELS, CLASS))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (X, "not this ndarray"),
        (None, "not this NoneType"),
        ((X, CLASS, X), "not this tuple"),
        (DataLoader(Items()), r"\.dataset"),
        (([[1, 2], [3]] * 30, CLASS), "Pad them"),
        ((X, pd.Series(["a", "b", None] * 20)), "y has missing values"),
        ((np.ma.masked_greater(X, 1), CLASS), "x has missing values"),
        ((X[:40], X[40:], CLASS[:40], CLASS[40:]), "x has 40 rows, but y has 20"),
        (Items(lambda index: X[index]), "a pair"),
        (Items(lambda index: {"input_ids": CLASS}), "under the key labels.* labels=input_ids"),
        (Items(lambda index: ({"ab"[index % 2]: X[index]}, 0)), "different keys"),
        (({"a b": X}, CLASS), "can't be a network's keyword"),
        (({"a": X, "b": X[1:]}, CLASS), "x.b has 59 rows, but y has 60"),
        (({"a": X, "b": X}, CLASS, {"a": X}, CLASS), "only one of x.b and x_test.b"),
        (Items(lambda index: (X[0, 0, : index % 2 + 1], 0)), r"shapes, such as \(1,\) and \(2,\)"),
        (Stream(0), "empty"),
        ((FRAME, CLASS, FRAME.rename(columns={0: "w"}), CLASS), "has the columns 0 and w"),
        ((FRAME[::-1], pd.Series(CLASS)), "the same index in another order"),
        ((Items(cat=0, dog=1), Items(dog=0)), "number the class 'dog' differently"),
    ],
)
def test_bad_data_from_python_gets_one_clear_error_and_leaves_no_file(data, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        as_file(data)
    assert not (tmp_path / "cache").exists()

"""Image folders as people have them, and the cache of decoded ones."""

import os
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image, features

from harness import InputError
from harness.data import folder
from harness.data.catalogue import load_dataset
from harness.data.image_files import open_image
from harness.data.recent import recent
from spaces.shared.published import CIFAR10


def write(root, *folders, images=10, suffix=".png"):
    """The red of an image is 20 times the position of its folder."""
    for position, name in enumerate(folders):
        (root / name).mkdir(parents=True, exist_ok=True)
        for index in range(images):
            image = Image.new("RGB", (10, 8), (20 * position, index, 0))
            image.save(root / name / f"{index}{suffix}", None if suffix else "PNG")
    return root


def reds(images):
    """The folders that each label's images came from."""
    return sorted({*zip(images.labels.tolist(), images.pixels[:, 0, 0, 0] // 20, strict=True)})


def test_a_plain_folder_keeps_the_released_fingerprint(tmp_path):
    write(tmp_path, "train/b", "train/b/x", "train/b/x-y", "train/A", "test/A", "test/b", "val/b")
    Image.new("RGBA", (20, 20), (9, 8, 7, 255)).save(tmp_path / "train/b/x.png")
    (tmp_path / "train/b/latest").symlink_to("x")
    assert folder.load(tmp_path).fingerprint == "7fcb3e2b8fe62ba5"


def test_one_line_tells_what_was_read(tmp_path, capsys):
    root = write(tmp_path / "pets", "train/cat", "train/dog", "test/cat", "test/dog", "val/cat")
    Image.new("RGB", (30, 30)).save(root / "train/cat/large.png")
    for stray in ("train/cat/a.txt", "test/dog/b.txt", "train/dog/c.HEIC", "labels.csv"):
        (root / stray).write_text("stray")
    folder.load(root)
    assert capsys.readouterr() == (
        "",
        "Image folder pets: 2 classes (cat 21 and dog 20); 21 training images and 20 test images "
        "from test/; 10x8, 1 of them resized; passed over 3 files of other kinds (.txt and .heic), "
        "1 file outside the classes, 1 folder (val/).\n",
    )


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training", "testing"),
        ("Train", "Testing"),
        ("training_set", "test_set"),
        ("seg_train", "seg_test"),
        ("trainset", "valset"),
        ("train2017", "val2017"),
        ("train", "dev"),
    ],
)
def test_splits_by_other_names(tmp_path, train, test):
    data = folder.load(write(tmp_path, f"{train}/a", f"{train}/b", f"{test}/a", f"{test}/b"))
    assert data.class_names == ("a", "b")
    assert (reds(data.train), reds(data.test)) == ([(0, 0), (1, 1)], [(0, 2), (1, 3)])


@pytest.mark.parametrize(
    "folders",
    [
        ("bus", "train"),
        ("car/images", "train/images"),
        ("invalid", "valid"),
        ("invalid/may", "valid/june", "valid/may"),
        ("control", "test"),
        ("bullet_train", "test_tube"),
        ("match/a", "training/b", "training/c"),
    ],
    ids=" ".join,
)
def test_classes_may_be_named_like_splits(tmp_path, folders):
    classes = tuple(dict.fromkeys(name.split("/")[0] for name in folders))
    assert folder.load(write(tmp_path, *folders)).class_names == classes


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (("training", "testing"), "one for each class"),
        (("cat", "dog", "test/cat"), "none called train"),
        (("fit/a", "fit/b", "testing/a", "testing/b"), "none called train"),
        (("train1/a", "train1/b", "train2/a", "train2/b", "test/a"), "train1 and train2"),
        (("train/a", "train/b", "test/c"), "has the class c"),
        (("cat", "dog", "test"), "none called train"),
        (("cat", "dog", "Val_images"), "none called train"),
        (("cat/train", "cat/test", "dog/train", "dog/test"), "as in train/cat and test/cat"),
        (("cat", "dog", "dog/validation"), "would be trained on"),
        (("lernen/a", "lernen/b", "prüfen/a", "prüfen/b"), "has the subfolders a and b"),
    ],
)
def test_an_unclear_layout_is_refused(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        folder.load(write(tmp_path, *folders))


def test_classes_inside_train_may_have_any_names(tmp_path):
    write(tmp_path / "train", "cat/day", "cat/night", "dog/day", "dog/night", "test")
    assert folder.load(tmp_path).class_names == ("cat", "dog", "test")


@pytest.mark.parametrize(
    ("classes", "keys", "mirror"),
    [
        (("b", "d"), {}, False),
        (("b", "d"), {"mirror": True}, True),
        (("n01440764", "n01443537"), {}, True),
        (CIFAR10, {}, True),
    ],
)
def test_images_are_mirrored_only_where_that_keeps_the_label(tmp_path, classes, keys, mirror):
    data = load_dataset(str(write(tmp_path, *classes)), **keys)
    assert (data.on("cpu").mirror, data.withholds_mirror) == (mirror, not mirror)


def test_an_edit_of_any_one_file_in_a_large_folder_is_noticed(tmp_path):
    write(tmp_path, "a", "b")
    for number in range(2001):
        (tmp_path / f"a/{number}.txt").hardlink_to(tmp_path / "b/9.png")
    for index in range(4):
        before = recent(str(tmp_path), None, "cpu")
        shutil.copyfile(tmp_path / "b/0.png", tmp_path / f"a/{index}.png")
        assert recent(str(tmp_path), None, "cpu") is not before


def test_an_unlabelled_test_folder_is_passed_over(tmp_path, capsys):
    assert len(folder.load(write(tmp_path, "train/a", "train/b", "test", images=12)).test) == 4
    assert "4 test images held out; 10x8; passed over 1 folder (test/)" in capsys.readouterr().err


def test_a_test_set_of_one_class_is_flagged_in_the_terminal_and_the_report(tmp_path, capsys):
    data = folder.load(write(tmp_path, "train/a", "train/b", "test/a"))
    assert "only one class of 2, since no test image is of b" in capsys.readouterr().err
    assert "test images of only 1 of its classes" in data.description


@pytest.mark.parametrize("suffix", [".jfif", ".avif", ".jp2", ".tga", ""])
def test_a_class_in_another_format(tmp_path, suffix):
    if suffix == ".avif" and "avif" not in features.get_supported_modules():
        pytest.skip("this Pillow has no AVIF")
    data = folder.load(write(write(tmp_path, "a", "b"), "c", images=4, suffix=suffix))
    assert (data.class_names, len(data.train) + len(data.test)) == (("a", "b", "c"), 24)


def test_a_class_in_an_unreadable_format_is_refused(tmp_path):
    write(tmp_path, "a", "b").joinpath("c").mkdir()
    (tmp_path / "c/photo.heic").write_bytes(b"")
    with pytest.raises(InputError, match=r"only \.heic images"):
        folder.load(tmp_path)


def test_links_are_followed_and_no_image_counts_twice(tmp_path):
    write(tmp_path, "data/a", "data/b", "more", "more/inner")
    links = {"0": "more/inner", "1": "more", "2": "more", "up": "data", "own": "data/a"}
    for name, target in links.items():
        (tmp_path / "data/a" / name).symlink_to(tmp_path / target)
    (tmp_path / "more/loop").symlink_to(tmp_path / "more")
    data = folder.load(tmp_path / "data")
    assert np.bincount([*data.train.labels, *data.test.labels]).tolist() == [30, 10]


def test_a_class_is_matched_across_accent_forms_and_case(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "été") for form in ("NFC", "NFD"))
    write(tmp_path, f"train/{composed}", "train/hiver", f"test/{decomposed}", "test/Hiver")
    data = folder.load(tmp_path)
    assert data.class_names == ("hiver", composed)
    assert reds(data.test) == [(0, 3), (1, 2)]


def test_names_that_are_not_utf8_become_text(tmp_path, capsys):
    latin = os.fsdecode(b"caf\xe9")
    try:
        root = write(tmp_path / latin, latin, "tea")
    except OSError:
        pytest.skip("this file system holds only UTF-8")
    data = folder.load(root)
    assert (data.name, data.class_names) == (r"caf\xe9", (r"caf\xe9", "tea"))
    assert r"caf\xe9 10" in capsys.readouterr().err


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("ink", "hidden", "shown"), [(0, 0, 255), (255, 255, 0), (255, 0, 0), (0, 255, 255), (90, 0, 0)]
)
def test_a_drawing_on_a_transparent_ground_stays_visible(tmp_path, mode, ink, hidden, shown):
    image = Image.new("P", (8, 8))
    image.putpalette([hidden] * 3 + [0] + [ink] * 3 + [255], "RGBA")
    image.paste(1, (2, 2, 5, 5))
    (image if mode == "P" else image.convert("RGBA").convert(mode)).save(tmp_path / "a.png")
    opened = open_image(tmp_path / "a.png")
    assert (opened.getpixel((3, 3)), opened.getpixel((0, 0))) == ((ink,) * 3, (shown,) * 3)


def test_placeholders_do_not_set_the_size(tmp_path):
    for index in range(30):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        size = (1, 1) if index < 6 else (30, 20) if index < 10 else (20 + index, 24)
        Image.new("RGB", size).save(tmp_path / "ab"[index % 2] / f"{index}.png")
    assert folder.load(tmp_path).train.pixels.shape[1:3] == (20, 30)


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """Caches even a small folder, and notes each file that is decoded."""
    paths = []
    monkeypatch.setattr(folder, "location", lambda: tmp_path / "cache")
    monkeypatch.setattr(folder, "MIN_SOURCE_BYTES", 0)
    monkeypatch.setattr(folder, "open_image", lambda path: paths.append(path) or open_image(path))
    return paths


def test_a_second_load_decodes_nothing(tmp_path, decoded, capsys, monkeypatch):
    root = write(tmp_path / "data", "a", "b")
    Image.new("RGB", (9, 9)).save(root / "a/odd.png")
    first, line = folder.load(root), capsys.readouterr().err
    decoded.clear()
    monkeypatch.chdir(root)
    second = folder.load(root.relative_to(root))
    assert (decoded, second.fingerprint, capsys.readouterr().err) == ([], first.fingerprint, line)
    for old, new in ((first.train, second.train), (first.test, second.test)):
        assert np.array_equal(old.pixels, new.pixels) and np.array_equal(old.labels, new.labels)
    assert folder.load(root, 4).train.pixels.shape[1:3] == (4, 4)
    decoded.clear()
    monkeypatch.setattr(folder, "CACHE_FORMAT", folder.CACHE_FORMAT + 1)
    folder.load(root)
    assert decoded


def overwrite_with_the_same_size_and_time(root):
    before = (root / "a/0.bmp").stat()
    shutil.copyfile(root / "b/1.bmp", root / "a/0.bmp")
    os.utime(root / "a/0.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        overwrite_with_the_same_size_and_time,
        lambda root: shutil.copy(root / "a/0.bmp", root / "a/new.bmp"),
        lambda root: (root / "a/0.bmp").unlink(),
        lambda root: (root / "a/0.bmp").rename(root / "a/last.bmp"),
        lambda root: (root / "a/0.bmp").rename(root / "b/moved.bmp"),
        lambda root: (root / "a").rename(root / "c"),
    ],
)
def test_a_change_is_noticed(tmp_path, decoded, change):
    root = write(tmp_path / "data", "a", "b", images=11, suffix=".bmp")
    before = folder.load(root).fingerprint
    change(root)
    fresh = folder.load(shutil.copytree(root, tmp_path / "copy")).fingerprint
    assert folder.load(root).fingerprint == fresh != before


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, decoded):
    root = write(tmp_path / "data", "a", "b")
    pixels = folder.load(root).train.pixels
    (file,) = (tmp_path / "cache").iterdir()
    whole = file.read_bytes()
    for damaged in (b"", whole[:-100], whole.replace(pixels[3].tobytes(), b"x" * 240)):
        file.write_bytes(damaged)
        assert np.array_equal(folder.load(root).train.pixels, pixels)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("a file in the way")
    assert np.array_equal(folder.load(root).train.pixels, pixels)


def test_the_cache_drops_the_folder_that_was_used_longest_ago(tmp_path, decoded, monkeypatch):
    first, second, third = (write(tmp_path / name, "a", "b") for name in "123")
    folder.load(first)
    folder.load(second)
    files = list((tmp_path / "cache").iterdir())
    monkeypatch.setattr(folder, "MAX_CACHE_BYTES", sum(file.stat().st_size for file in files))
    for file in files:
        os.utime(file, (0, 0))
    folder.load(first)
    folder.load(third)
    decoded.clear()
    folder.load(first)
    assert not decoded and len(list((tmp_path / "cache").iterdir())) == 2

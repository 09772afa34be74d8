"""An image folder's splits, classes and files, with an account of what is passed over.

It is `train/<class>/*` with `test/` or `val/` beside it, or just `<class>/*`.
"""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.contracts import InputError
from harness.data.dataset import TEST_SHARE
from harness.data.image_files import SUFFIXES, UNREADABLE_SUFFIXES, has_image_header
from harness.support.console import log
from harness.support.text import count, listed, shorten

HIDDEN = (".", "__MACOSX")
TRAIN_WORDS = ("train", "training")
USUAL_TEST_NAMES = ("test", "val", "valid", "validation")
TEST_WORDS = (*USUAL_TEST_NAMES, "testing", "eval", "evaluation", "dev", "holdout")
"""In the order of their precedence."""
_FILLER = "set|data|dataset|images|imgs|split"
MIN_IMAGES = 20
NAMES_SHOWN = 10

Labelled = list[tuple[Path, int]]


class Tree:
    """A folder, of which nothing is read until it is asked for. Hidden names are left out."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name

    @cached_property
    def subfolders(self) -> list["Tree"]:
        """The folders directly inside, linked ones too."""
        return [Tree(self.path / entry.name) for entry in self._entries if _is_folder(entry)]

    @cached_property
    def classes(self) -> list["Tree"]:
        """The subfolders that hold images."""
        return [child for child in self.subfolders if child.images]

    @property
    def images(self) -> list[Path]:
        """The images at any depth."""
        return self._contents[0]

    @property
    def others(self) -> Counter[str]:
        """How many other files there are at any depth, by their suffixes."""
        return self._contents[1]

    @property
    def loose_files(self) -> int:
        """How many files lie directly inside."""
        return len(self._entries) - len(self.subfolders)

    @cached_property
    def _entries(self) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.path) as entries:
                shown = [entry for entry in entries if not entry.name.startswith(HIDDEN)]
        except PermissionError:  # such as lost+found
            return []
        return sorted(shown, key=lambda entry: os.path.normcase(entry.name))

    @cached_property
    def _contents(self) -> tuple[list[Path], Counter[str]]:
        images, others = [], Counter[str]()
        for path in self._files(self.path.resolve(), seen=set()):
            suffix = path.suffix.lower()
            if suffix in SUFFIXES or (not suffix and path.is_file() and has_image_header(path)):
                images.append(path)
            else:
                others[suffix] += 1
        return images, others

    def _files(self, top: Path, seen: set[Path]) -> Iterator[Path]:
        """Links are followed, unless they would repeat files or lead to a folder above `top`."""
        for entry in self._entries:
            path = self.path / entry.name
            if not (_is_folder(entry) and os.access(path, os.R_OK)):
                yield path
                continue
            target = path.resolve()
            leads_back = entry.is_symlink() and (
                top in target.parents or top.is_relative_to(target)
            )
            if not leads_back and target not in seen:
                seen.add(target)
                yield from Tree(path)._files(top, seen)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


@dataclass(frozen=True)
class ImageList:
    """The files of an image folder with their labels, in a fixed shuffled order."""

    train: Labelled
    test: Labelled
    class_names: tuple[str, ...]
    name: str
    test_folder: str | None
    passed_over: list[str]

    @property
    def untested(self) -> list[str]:
        """The classes that have no test image."""
        tested = {label for _, label in self.test}
        return [name for label, name in enumerate(self.class_names) if label not in tested]

    def announce(self, size: str) -> None:
        """Print one line on how the folder was read, and any warnings."""
        sizes = Counter(label for _, label in self.train + self.test)
        classes = (f"{shorten(name, 30)} {sizes[n]:,}" for n, name in enumerate(self.class_names))
        source = f"from {self.test_folder}/" if self.test_folder else "held out"
        log(
            f"Image folder {self.name}: {len(sizes):,} classes ({listed(classes, NAMES_SHOWN)}); "
            f"{len(self.train):,} training images and {len(self.test):,} test images {source}; "
            f"{size}; passed over {', '.join(self.passed_over) or 'no files'}."
        )
        if untested := self.untested:
            tested = len(sizes) - len(untested)
            scope = "only one class" if tested == 1 else f"only {tested:,} classes"
            log(
                f"Warning: test accuracy covers {scope} of {len(sizes):,}, "
                f"since no test image is of {listed(untested)}."
            )


def list_images(folder: Path) -> ImageList:
    """Find the images, or refuse a folder whose classes are unclear."""
    if not os.access(folder, os.R_OK):
        raise InputError(f"there is no permission to read {folder}")
    root = Tree(folder)
    train_folder, test_folder = _find_splits(root)
    splits = [part for part in (train_folder, test_folder) if part]
    for part in splits:
        _check_formats(part)
    files = _files_by_class(train_folder)
    if len(files) < 2 or sum(map(len, files.values())) < MIN_IMAGES:
        raise InputError(
            f"{train_folder.path} needs at least 2 folders of images, one for each class, "
            f"and {MIN_IMAGES} images in all"
        )
    train = _labelled(files, list(files))
    if test_folder is None:
        cut = round(TEST_SHARE * len(train))
        train, test = train[cut:], train[:cut]
    else:
        test = _labelled(_test_files(test_folder, train_folder), list(files))
    spelling = {_composed(child.name): child.name for child in train_folder.classes}
    return ImageList(
        train,
        test,
        class_names=tuple(_printable(spelling[name]) for name in files),
        name=_printable(folder.resolve().name),
        test_folder=test_folder.name if test_folder else None,
        passed_over=_passed_over(root, splits),
    )


def _check_formats(split: Tree) -> None:
    """A class must not go missing because of its format."""
    for child in split.subfolders:
        if not child.images and (suffixes := sorted(UNREADABLE_SUFFIXES & child.others.keys())):
            raise InputError(
                f"{child.path} has only {listed(suffixes)} images, which can't be read. "
                "Convert them to PNG or JPEG, or move that folder away"
            )


def _files_by_class(split: Tree) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for child in split.classes:
        files.setdefault(_composed(child.name), []).extend(child.images)
    return files


def _test_files(test: Tree, train: Tree) -> dict[str, list[Path]]:
    """By the name of the training class, from which a test class's may differ in case."""
    names = dict.fromkeys(_composed(child.name) for child in train.classes)
    files: dict[str, list[Path]] = {}
    for name, paths in _files_by_class(test).items():
        alike = [name] if name in names else [n for n in names if n.casefold() == name.casefold()]
        if len(alike) != 1:
            raise InputError(f"{test.path} has the class {name}, which {train.path} lacks")
        files.setdefault(alike[0], []).extend(paths)
    return files


def _labelled(files: dict[str, list[Path]], names: list[str]) -> Labelled:
    pairs = [(path, label) for label, name in enumerate(names) for path in files.get(name, ())]
    return [pairs[index] for index in np.random.RandomState(0).permutation(len(pairs)).tolist()]


def _passed_over(root: Tree, splits: list[Tree]) -> list[str]:
    classes = [child for split in splits for child in split.classes]
    parents = dict.fromkeys([root, *splits])
    used = {*splits, *classes}
    phrases = []
    if others := sum((child.others for child in classes), Counter[str]()):
        kinds = listed(shorten(suffix, 12) or "no suffix" for suffix, _ in others.most_common())
        phrases.append(f"{count(others.total(), 'file')} of other kinds ({kinds})")
    if loose := sum(parent.loose_files for parent in parents):
        phrases.append(f"{count(loose, 'file')} outside the classes")
    if folders := [
        f"{child.path.relative_to(root.path)}/"
        for parent in parents
        for child in parent.subfolders
        if child not in used
    ]:
        phrases.append(f"{count(len(folders), 'folder')} ({listed(folders, NAMES_SHOWN)})")
    return phrases


def _printable(name: str) -> str:
    """Bytes that aren't UTF-8 become escapes, so that files and reports can hold the name."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _find_splits(root: Tree) -> tuple[Tree, Tree | None]:
    """The folders of the training and the test classes. The first may be the root itself.

    A name alone doesn't make a split, since a train is also a vehicle: it has to hold classes.
    """
    held_out = _named(root, TEST_WORDS)
    if (train := _training_folder(root, held_out)) is None:
        _check_no_class_is_a_split(root)
        return root, None
    # ImageNet has a test folder without labels, beside a labelled val.
    labelled = [part for part in held_out if part is not train and part.classes]
    matching = [part for part in labelled if _share_a_class(part, train)]
    usual = [part for part in labelled if part.name.lower() in USUAL_TEST_NAMES]
    return train, next(iter(matching + usual), None)


def _composed(name: str) -> str:
    """One spelling of a name, whether its accents are letters of their own, as on macOS, or not."""
    return unicodedata.normalize("NFC", name)


def _training_folder(root: Tree, held_out: Sequence[Tree]) -> Tree | None:
    named = [part for part in _named(root, TRAIN_WORDS) if len(part.classes) > 1]
    if named and named[0].name.lower() == "train":
        return named[0]

    def is_split(part: Tree) -> bool:
        others = [other for other in held_out if other is not part]
        if any(_share_a_class(part, other) for other in others):
            return True
        rest = [other for other in root.subfolders if other is not part and other not in others]
        return _is_only(part.name, TRAIN_WORDS) and not any(other.images for other in rest)

    found = list(filter(is_split, named))
    if len(found) > 1:
        raise InputError(
            f"{listed(part.name for part in found)} in {root.path} could each hold the training "
            "images. Rename the one that does to train"
        )
    return found[0] if found else None


def _check_no_class_is_a_split(root: Tree) -> None:
    train = [part for part in root.classes if _is_only(part.name, TRAIN_WORDS)]
    tests = [part for part in root.classes if _is_only(part.name, TEST_WORDS)]
    if train and tests:
        raise InputError(
            f"{train[0].path} is beside {tests[0].name}, so it needs at least 2 folders of images, "
            "one for each class. If the names are those of classes, move all the classes into a "
            "folder called train"
        )
    for part in _test_folders(root):
        # Beside one other class, a folder of loose images can only be the second.
        if len(root.classes) > 2 or len(part.classes) > 1 or _share_a_class(part, root):
            raise InputError(
                f"{root.path} has a folder {part.name}, but none called train. Move the classes "
                f"into a folder called train, and {part.name} too only if it is a class"
            )
    for part in root.classes:
        if inner := _test_folders(part):
            raise InputError(
                f"{inner[0].path} seems to hold test images, which would be trained on. Put the "
                f"splits above the classes, as in train/{part.name} and test/{part.name}"
            )
    subfolders = [{_composed(child.name) for child in part.classes} for part in root.classes]
    if len(subfolders) > 1 and len(shared := set.intersection(*subfolders)) > 1:
        raise InputError(
            f"every folder in {root.path} has the subfolders {listed(sorted(shared))}. If those "
            "are the classes, name the folders above them train and test. If not, move all the "
            "classes into a folder called train"
        )


def _test_folders(parent: Tree) -> list[Tree]:
    """The folders of images whose names say only that they are held out."""
    has_invalid = any(part.name.lower() == "invalid" for part in parent.subfolders)
    words = [word for word in TEST_WORDS if not (has_invalid and word == "valid")]
    return [part for part in parent.classes if _is_only(part.name, words)]


def _named(root: Tree, words: Sequence[str]) -> list[Tree]:
    """The subfolders with one of these words in their names, as in seg_train. Exact ones lead."""
    ranked = [
        (part.name.lower() != word, not _is_only(part.name, words), position, number)
        for number, part in enumerate(root.subfolders)
        for position, word in enumerate(words)
        if re.search(rf"(?<![a-z]){word}({_FILLER})?(?![a-z])", part.name.lower())
    ]
    return list(dict.fromkeys(root.subfolders[number] for *_, number in sorted(ranked)))


def _is_only(name: str, words: Sequence[str]) -> bool:
    """Whether a name says nothing else, as test_set does, and test_tube doesn't."""
    letters = re.sub(r"[\W\d_]", "", name.lower())
    return re.sub(f"({_FILLER})$", "", letters) in words


def _share_a_class(first: Tree, second: Tree) -> bool:
    names = {_composed(child.name).casefold() for child in first.classes}
    return any(_composed(child.name).casefold() in names for child in second.classes)

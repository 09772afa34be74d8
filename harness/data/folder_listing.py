"""An image folder's files with their labels, and an account of what was passed over."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.contracts import InputError
from harness.data.dataset import TEST_SHARE
from harness.data.folder_layout import composed, doubts, find_splits
from harness.data.folder_tree import Tree
from harness.data.image_files import UNREADABLE_SUFFIXES
from harness.support.console import log
from harness.support.text import count, listed, shorten

MIN_IMAGES = 20
NAMES_SHOWN = 10

Labelled = list[tuple[Path, int]]


@dataclass(frozen=True)
class Listing:
    """The files of an image folder with their labels, in a fixed shuffled order."""

    train: Labelled
    test: Labelled
    class_names: tuple[str, ...]
    name: str
    test_folder: str | None
    passed_over: list[str]
    doubts: list[str]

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
        for doubt in self.doubts:
            log(f"Warning: {doubt}.")
        if untested := self.untested:
            tested = len(sizes) - len(untested)
            scope = "only one class" if tested == 1 else f"only {tested:,} classes"
            log(
                f"Warning: test accuracy covers {scope} of {len(sizes):,}, "
                f"since no test image is of {listed(untested)}."
            )


def list_images(folder: Path) -> Listing:
    """Find the images, or refuse a folder whose classes are unclear."""
    if not os.access(folder, os.R_OK):
        raise InputError(f"there is no permission to read {folder}")
    root = Tree(folder)
    train_folder, test_folder = find_splits(root)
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
    spelling = {composed(child.name): child.name for child in train_folder.classes}
    return Listing(
        train,
        test,
        class_names=tuple(_printable(spelling[name]) for name in files),
        name=_printable(folder.resolve().name),
        test_folder=test_folder.name if test_folder else None,
        passed_over=_passed_over(root, splits),
        doubts=doubts(root) if train_folder is root else [],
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
        files.setdefault(composed(child.name), []).extend(child.images)
    return files


def _test_files(test: Tree, train: Tree) -> dict[str, list[Path]]:
    """By the name of the training class, from which a test class's may differ in case."""
    names = dict.fromkeys(composed(child.name) for child in train.classes)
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

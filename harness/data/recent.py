"""The data that was last asked for, kept on its device until its files change."""

import math
import os
from pathlib import Path

import torch

from harness.data.catalogue import DESCRIPTIONS, load_dataset
from harness.data.dataset import ScratchCopy

WATCHED_FILES = 2000
"""Looking at every image of a large folder would take longer than many proxies do."""


class Loaded:
    """One data set on one device."""

    def __init__(self, name: str, image_size: int | None, device: torch.device) -> None:
        self.request = name, image_size, device
        self.watched = [] if name.lower() in DESCRIPTIONS else _to_watch(Path(name).expanduser())
        self.stamps = list(map(_stamp, self.watched))  # first, so that no later change is missed
        self.data = load_dataset(name, image_size).on(device)
        self.scratch = ScratchCopy()

    def is_current(self) -> bool:
        """Whether no file was added, removed or renamed, and no watched one was written to."""
        return self.stamps == list(map(_stamp, self.watched))


_last: Loaded | None = None


def recent(name: str, image_size: int | None, device: torch.device) -> Loaded:
    """The data, loaded again only if it is other than the last call's or has changed."""
    global _last
    if _last is None or _last.request != (name, image_size, device) or not _last.is_current():
        _last = None  # so that two are never in memory
        _last = Loaded(name, image_size, device)
    return _last


def _to_watch(path: Path) -> list[str]:
    """The path, every folder below it, and files that are spread evenly over those."""
    folders, files, visited = [str(path)], [], set()
    for folder, children, names in os.walk(path, followlinks=True):
        if (place := os.path.realpath(folder)) in visited:  # links can form a loop
            children.clear()
            continue
        visited.add(place)
        folders.append(folder)
        files += [f"{folder}{os.sep}{name}" for name in names]
    step = max(1, math.ceil(len(files) / WATCHED_FILES))
    return folders + files[::step]


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)  # noqa: PTH116, as pathlib takes several times as long
    except OSError:
        return ()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

"""The data that was last asked for, kept on its device until its files change."""

import os
from pathlib import Path

import torch

from harness.data.catalogue import DESCRIPTIONS, load_dataset
from harness.data.dataset import ScratchCopy
from harness.data.functions import OwnFunctions
from harness.support.files import stamps

Request = tuple[str, int | None, torch.device, bool, OwnFunctions | None]


class Loaded:
    """One data set on one device."""

    def __init__(self, request: Request) -> None:
        name, image_size, device, mirror, functions = self.request = request
        paths = [] if name.lower() in DESCRIPTIONS else _below(Path(name).expanduser())
        self.stamps = stamps(paths)  # first, so that no later change is missed
        self.data = load_dataset(name, image_size, mirror, functions).on(device)
        self.scratch = ScratchCopy()


_last: Loaded | None = None


def recent(
    name: str,
    image_size: int | None,
    device: torch.device,
    mirror: bool = False,
    functions: OwnFunctions | None = None,
) -> Loaded:
    """The data, loaded again only if it is other than the last call's or has changed."""
    global _last
    request = name, image_size, device, mirror, functions
    if _last is None or _last.request != request or _last.stamps != stamps(_last.stamps):
        _last = None  # so that two are never in memory
        _last = Loaded(request)
    return _last


def _below(path: Path) -> list[str]:
    """The path, and every folder and file below it."""
    paths, visited = [str(path)], set()
    for folder, children, names in os.walk(path, followlinks=True):
        if (place := os.path.realpath(folder)) in visited:  # links can form a loop
            children.clear()
            continue
        visited.add(place)
        paths += [folder, *(f"{folder}{os.sep}{name}" for name in names)]
    return paths

"""The file from which a run resumes."""

import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import torch

from harness.contracts import InputError
from harness.settings.values import spell

FORMAT = 1
NAME = "checkpoint.pt"
PARTS = {"format", "identity", "network", "optimizer", "curve"}


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save(out: Path, identity: Mapping[str, Any], **state: Any) -> None:
    """Replace the folder's checkpoint."""
    with atomic(out / NAME) as file:
        torch.save({"format": FORMAT, "identity": dict(identity), **state}, file)


def load(out: Path, identity: Mapping[str, Any]) -> dict[str, Any] | None:
    """The folder's checkpoint, if it has one. One from another run is refused."""
    path = out / NAME
    if not path.exists():
        return None

    def refusal(reason: str) -> InputError:
        return InputError(f"{path} {reason}. It is left as it is: choose another out=.")

    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, LookupError, ValueError, pickle.UnpicklingError):
        raise refusal("is damaged, or is not a checkpoint") from None
    if isinstance(state, dict) and state.get("format", FORMAT) != FORMAT:
        raise refusal(f"has format {state['format']}, and this release reads {FORMAT}")
    if not isinstance(state, dict) or state.keys() != PARTS:
        raise refusal("is not a checkpoint of this program")
    for key in (*identity, *state["identity"]):
        if (before := state["identity"].get(key)) != (now := identity.get(key)):
            change = f"has {key}={spell(before)}, and this run has {spell(now)}"
            raise refusal("was trained on other images" if key == "data" else change)
    return state

"""The file from which a run resumes."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from harness.commands.train.job import SOURCE
from harness.commands.train.saving import save_with
from harness.contracts import InputError
from harness.plan.code.snapshot import NO_FILE
from harness.settings.values import format_value

FORMAT = 1
NAME = "checkpoint.pt"
REASONS = {
    "data": "was trained on other images or rows",
    SOURCE: "was trained before the space's code was edited, and resumes only with that code",
}
PARTS = {"format", "identity", "network", "optimizer", "curve"}


def save(out: Path, identity: Mapping[str, Any], **state: Any) -> None:
    """Replace the folder's checkpoint."""
    save_with(torch.save, {"format": FORMAT, "identity": dict(identity), **state}, out / NAME)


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
    saved = dict(state["identity"])
    if _predates(saved.get(SOURCE), identity.get(SOURCE, "")):
        saved[SOURCE] = identity.get(SOURCE)
    for key in (*identity, *saved):
        if (before := saved.get(key)) != (now := identity.get(key)):
            change = f"has {key}={format_value(before)}, and this run has {format_value(now)}"
            raise refusal(REASONS.get(key, change))
    return state


def _predates(recorded: str | None, digest: str) -> bool:
    """Older checkpoints record only the space's own file, or nothing. The rest is trusted."""
    own_file = digest.partition("+")[0]
    return recorded is None or ("+" not in recorded and own_file in (recorded, NO_FILE))

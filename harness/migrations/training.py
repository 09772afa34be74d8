"""The earlier formats of `train`'s checkpoint. No command reads `train.json`.

Format 1 may have epochs with torch's wrong gradient of a padded average pool. It describes a
user's network by a digest of source files, or not at all, which can't be compared with today's.
"""

import math
from typing import Any, Protocol

from harness.migrations.store import may_be_wrong

LOSS_TOLERANCE = 0.02
"""Another device, or mixed precision, moves a test loss by less than this share."""


class Run(Protocol):
    """What an upgrade has to know of the run that opens the checkpoint."""

    identity: dict[str, Any]

    def has_padded_pool(self) -> bool:
        """Whether training takes the gradient of a padded average pool."""

    def test_loss_of(self, weights: dict[str, Any]) -> float:
        """The test loss of the network with these weights, or NaN if they don't fit it."""


def upgrade_checkpoint(state: dict[str, Any], run: Run) -> dict[str, Any]:
    """The state in today's format. `ValueError` gives the reason if it must not be resumed."""
    identity = {key: value for key, value in state["identity"].items() if key != "space source"}
    if "network" in run.identity:
        identity["network"] = run.identity["network"]
    if identity == run.identity:  # another run's checkpoint is refused as that
        _check_gradients(state["curve"], run)
        if "network" in identity:
            _check_network(state, run)
    return state | {"format": 2, "identity": identity}


def _check_gradients(curve: list[dict[str, Any]], run: Run) -> None:
    in_doubt = any(may_be_wrong(row["hardware"], row.get("software", "")) for row in curve)
    if in_doubt and run.has_padded_pool():
        raise ValueError(
            "has epochs from a GPU, whose gradient of this network's padded average pools was "
            "wrong up to torch 2.13"
        )


def _check_network(state: dict[str, Any], run: Run) -> None:
    recorded, found = state["curve"][-1]["test_loss"], run.test_loss_of(state["network"])
    if not math.isclose(found, recorded, rel_tol=LOSS_TOLERANCE):
        raise ValueError("was trained on another network: its weights don't give their test loss")

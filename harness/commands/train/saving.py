"""The checkpoint, and the trained network in forms that need nothing of this package."""

import math
import pickle
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness.commands.train.data import TrainingData
from harness.commands.train.loop import NETWORK, Loop
from harness.contracts import InputError
from harness.data.tasks import unpacked
from harness.migrations.training import upgrade_checkpoint
from harness.settings.values import format_value
from harness.support.console import log
from harness.support.files import write_whole

CHECKPOINT, WEIGHTS, PROGRAM = "checkpoint.pt", "weights.pt", "model.pt2"
FORMAT = 2
PARTS = {"format", "identity", "network", "optimizer", "curve"}
REASONS = {
    "data": "was trained on other images or rows",
    "mirror": "was trained with the other value of mirror=, and resumes only with that",
    "trained_weights": "started from other weights, and resumes only with its trained_weights=",
    NETWORK: "was trained on another network: its code, or something that it reads, was edited",
}


def save_checkpoint(loop: Loop, out: Path) -> None:
    """Replace the folder's checkpoint."""
    state = {"format": FORMAT, "identity": loop.identity, **loop.state()}
    _save_with(torch.save, state, out / CHECKPOINT)


def resume(loop: Loop, out: Path) -> None:
    """Continue from the folder's checkpoint, if it has one. One from another run is refused."""
    if (path := out / CHECKPOINT).exists():
        try:
            state = _checked_state(path, loop)
        except ValueError as reason:
            raise InputError(
                f"{path} {reason}. It is left as it is: choose another out=."
            ) from None
        loop.restore(state)
    elif (out / WEIGHTS).exists() or (out / PROGRAM).exists():
        raise InputError(f"{out} holds a trained network but no checkpoint. Choose another out=.")


def export(loop: Loop, out: Path) -> str:
    """Save the network without the parts that only training uses.

    Returns why `torch.export` failed, if it did.
    """
    bare, trained = loop.build(), loop.network.state_dict()
    bare.load_state_dict({key: trained[key] for key in bare.state_dict()})
    _save_with(torch.save, bare.state_dict(), out / WEIGHTS)
    if not loop.job.settings.export:
        return ""
    log("Exporting the network.")
    example: Any = loop.examples.example(2)  # a batch of 1 would be fixed at 1
    shapes: Any = {0: torch.export.Dim("batch")}
    if len(keywords := loop.examples.keywords) > 1:
        example = unpacked(keywords, example)
        shapes = dict.fromkeys(example, shapes)
    try:
        network = ScaledNetwork(bare, loop.examples).eval()
        program = torch.export.export(network, (example,), dynamic_shapes=(shapes,))
        _save_with(torch.export.save, program, out / PROGRAM)
    except InputError:  # the file can't be written
        raise
    except Exception as error:  # a plug-in's network may branch on its data
        first_line = str(error).strip().partition("\n")[0]
        return f"{type(error).__name__}: {first_line}"
    return ""


class ScaledNetwork(nn.Module):
    """Maps inputs to logits, or to targets in their own units. Bytes come in as 0 to 1."""

    def __init__(self, network: nn.Module, examples: TrainingData) -> None:
        super().__init__()
        self.network, self.keywords = network, examples.keywords
        self.packed_type = examples.dtype
        unit = 255 if examples.dtype == torch.uint8 else 1
        self.mean = nn.Buffer(examples.mean.cpu() / unit)
        self.std = nn.Buffer(examples.std.cpu() / unit)
        self.regression = examples.target_scale is not None
        if scale := examples.target_scale:
            self.target_mean = nn.Buffer(torch.tensor(scale.mean, dtype=torch.float32))
            self.target_std = nn.Buffer(torch.tensor(scale.std, dtype=torch.float32))

    def forward(self, images: Tensor | dict[str, Tensor]) -> Tensor:
        if isinstance(images, dict):
            parts = (images[each.name].reshape(-1, math.prod(each.shape)) for each in self.keywords)
            images = torch.cat([part.to(self.packed_type) for part in parts], dim=1)
        inputs = (images - self.mean) / self.std if images.is_floating_point() else images
        outputs: Tensor = self.network(inputs)
        if self.regression:
            return outputs.reshape(-1, len(self.target_mean)) * self.target_std + self.target_mean
        return outputs


def _checked_state(path: Path, loop: Loop) -> dict[str, Any]:
    """`ValueError` gives the reason if the loop can't go on from it."""
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, LookupError, ValueError, pickle.UnpicklingError):
        raise ValueError("is damaged, or is not a checkpoint") from None
    if isinstance(state, dict) and state.get("format", FORMAT) not in range(1, FORMAT + 1):
        raise ValueError(f"has format {state['format']}, and this release reads {FORMAT}")
    if not isinstance(state, dict) or state.keys() != PARTS:
        raise ValueError("is not a checkpoint of this program")
    if state["format"] < FORMAT:
        state = upgrade_checkpoint(state, loop)
    # Other settings give another network too, so they are named first.
    for key in sorted(loop.identity | state["identity"], key=lambda key: key == NETWORK):
        if (before := state["identity"].get(key)) != (now := loop.identity.get(key)):
            change = f"has {key}={format_value(before)}, and this run has {format_value(now)}"
            raise ValueError(REASONS.get(key, change))
    return state


def _save_with(save: Callable[[Any, BytesIO], None], contents: object, path: Path) -> None:
    """Serialise in memory first, since torch turns a full disk into an obscure error."""
    buffer = BytesIO()
    save(contents, buffer)
    write_whole(path, buffer.getvalue())

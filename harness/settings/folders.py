"""Keeping one command's reports from overwriting another's."""

from pathlib import Path

from harness.contracts import InputError

# A file, what it shows the folder to hold, and the commands that may write there.
MARKERS = (
    ("study.json", "a study", ("run",)),
    ("search.json", "a search", ("search",)),
    ("checkpoint.pt", "a training run", ("train",)),
    ("simulation.csv", "a simulation", ("simulate",)),
    ("optuna.journal", "a tuning", ("tune",)),
    ("combined.json", "a calibration", ("calibrate",)),
    ("fidelity.csv", "a study", ("run", "correlate", "search", "tune", "calibrate")),
)


def unclaimed(out: Path, command: str) -> Path:
    """The output folder, unless it holds the results of another command."""
    for name, what, commands in MARKERS:
        if command not in commands and (out / name).exists():
            raise InputError(
                f"{out} holds {what}, whose report would be lost. Choose another out=."
            )
    return out

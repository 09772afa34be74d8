"""Checks that report a mistake before any work, and most before the data is loaded."""

from pathlib import Path
from typing import Any

from harness.contracts import InputError, Space
from harness.data.dataset import Dataset
from harness.plan.sample import is_file
from harness.plan.truth import check_truth
from harness.registry import is_built_in
from harness.settings.config import Config
from harness.settings.models import (
    MAX_ARCHITECTURES,
    RunSettings,
    SampleSettings,
    StudySettings,
)
from harness.tables.architectures import read_architectures
from harness.tables.formats import read_lines

MAX_EVALUATIONS = 2_000_000


def check_early(config: Config[SampleSettings]) -> None:
    """Refuse a missing file, a file for several spaces, and a study that is too large."""
    settings, truth, spaces = config.settings, config.truth, config.spaces
    if len(truth.names) > 1 and not isinstance(settings, RunSettings):
        raise InputError(f"truth={truth.text} lists several tables, which only `run` takes")
    wanted = settings.architectures if isinstance(settings, StudySettings) else None
    if len(spaces) > 1 and (truth.kind == "file" or is_file(wanted)):
        file = truth.text if truth.kind == "file" else wanted
        raise InputError(f"{file} describes one space, but this study has {len(spaces)}")
    if not (truth.can_grow and settings.awaits_results):
        check_truth(truth, spaces.values())
    if isinstance(wanted, int) and not has_budget(settings):
        check_evaluations(config, wanted * len(spaces))
    elif is_file(wanted):
        path, (space,) = Path(str(wanted)).expanduser(), spaces.values()
        check_evaluations(config, _count_listed(path, space))


def has_budget(settings: SampleSettings) -> bool:
    """Whether a time decides the study's size."""
    return isinstance(settings, RunSettings) and settings.budget is not None


def check_evaluations(config: Config[Any], architectures: int) -> None:
    """Refuse a study that would make too many evaluations of this many architectures."""
    settings = config.settings
    trainings = settings.truth_repeats if config.truth.trains else 0
    count = architectures * (len(config.proxies) * settings.repeats + trainings)
    if count > MAX_EVALUATIONS:
        raise InputError(
            f"this study has {count:,} evaluations, and the limit is {MAX_EVALUATIONS:,}. "
            "Split it, with fewer proxies or architectures in each part."
        )


def check_inputs(name: str, space: Space[Any], dataset: Dataset) -> None:
    """Refuse a space of image networks on other data, and a built-in space on masks."""
    if dataset.kind == "positions" and dataset.has_images and is_built_in(type(space)):
        raise InputError(
            f"the networks of {name} give one class for a whole image, and {dataset.name} has "
            f"{dataset.describe_labels()}. Give your own networks with spaces=."
        )
    if space.needs_images and not dataset.has_images:
        raise InputError(
            f"the networks of {name} take images, and {dataset.name} has "
            f"{dataset.describe_inputs()}. Give your own networks with spaces=. If these are "
            "images, give them as uint8, or as floats in the shape N x channels x height x width."
        )


def _count_listed(path: Path, space: Space[Any]) -> int:
    """The distinct lines. Parsing them could take a minute, and is left for later."""
    if not path.is_file():
        raise InputError(f"architectures={path} is not a count, `all`, or a file that exists")
    lines = {line.strip() for line in read_lines(path) if not line.startswith("#")} - {""}
    # The reader refuses a list that is too long at once, and knows which lines are titles.
    return len(lines if len(lines) <= MAX_ARCHITECTURES else read_architectures(path, space))

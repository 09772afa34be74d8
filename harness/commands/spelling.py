"""A first look for typos, before a command takes seconds to import its libraries.

It only repeats checks that the command makes too, since calls from Python don't come this way.
"""

from collections.abc import Container, Mapping

from harness.settings.config import Config
from harness.settings.models import RunnerSettings, SampleSettings, Settings
from harness.settings.resolving import resolve
from harness.settings.sources import flatten
from harness.settings.values import check_keys


def check_spelling(
    model: type[Settings], file: str | None, keys: Mapping[str, str], needs_file: bool
) -> None:
    """Refuse what is surely wrong. `check` and `train` rewrite their keys, so they are let be."""
    if not issubclass(model, RunnerSettings):
        check_keys(model, flatten(keys))
    elif issubclass(model, SampleSettings) and not needs_file:
        _check_study(resolve(model, file, keys), flatten(keys))


def _check_study(study: Config[SampleSettings], given: Container[str]) -> None:
    # These two need NumPy. A saved study's own values are left to the command.
    if "data" in given:
        from harness.data.catalogue import check_name

        check_name(study.settings.data)
    if "truth" in given and study.truth.names:
        from harness.plan.truth import check_truth

        check_truth(study.truth, study.spaces.values())

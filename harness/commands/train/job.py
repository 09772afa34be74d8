"""One training run, checked and resolved before any work."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.commands.train.settings import CROP_SIDES, JobSettings, TrainSettings, recipe_of
from harness.contracts import InputError, Proxy, Space
from harness.data.catalogue import with_named_data
from harness.plan.folder import Folder
from harness.plan.keys import Identity
from harness.settings.config import SIZE, default_folder
from harness.settings.resolving import resolve
from harness.settings.sources import gather
from harness.support.text import shorten
from harness.tables.architectures import read_architectures

ALIASES = {"architecture": "architectures", "space": "spaces"}
SOURCE = "space source"
STREAMING_KEYS = {"crop_area", "jitter"}


@dataclass(frozen=True)
class Job:
    """What to train, and how."""

    settings: JobSettings
    space_name: str
    space: Space[Any]
    architecture: str
    recipe: Proxy

    @property
    def streams(self) -> bool:
        """Whether this is the ImageNet recipe, which decodes its images as it goes."""
        return self.settings.recipe == "imagenet"

    @property
    def image_size(self) -> int | None:
        """The side that a folder's images are brought to."""
        default = CROP_SIDES[self.settings.preset] if self.streams else None
        return self.settings.image_size or default

    def keys(self) -> dict[str, Any]:
        """With the data, the keys that repeat this run under either preset."""
        own = {"recipe", "seed"} | (STREAMING_KEYS if self.streams else set())
        unused = () if self.space.resizable else SIZE
        return {
            "spaces": self.space_name,
            "architectures": self.architecture,
            **self.settings.model_dump(mode="json", include=own),
            "image_size": self.image_size,
            **{key: value for key, value in self.recipe.identity().items() if key not in unused},
            **{
                f"{self.space_name}.{key}": value
                for key, value in self.space.identity().items()
                if key not in SIZE
            },
        }

    def identity(self, fingerprint: str) -> dict[str, Any]:
        """Everything that a checkpoint has to share with this run."""
        versions = {"space version": self.space.version, "recipe version": self.recipe.version}
        source = Identity.of(self.space_name, self.space).source
        return self.keys() | versions | {"data": fingerprint} | ({SOURCE: source} if source else {})

    def out(self, fingerprint: str) -> Path:
        """The output folder. By default each run has its own."""
        # An edited space finds its old checkpoint and says so, rather than quietly starting afresh.
        keys = {key: value for key, value in self.identity(fingerprint).items() if key != SOURCE}
        definition = json.dumps(keys, sort_keys=True)
        return self.settings.out or default_folder("train", definition, self.space_name)


def make_job(file: str | Path | None, overrides: Mapping[str, Any]) -> Job:
    """Check every setting."""
    raw = {ALIASES.get(key, key): value for key, value in gather(file, overrides).items()}
    study = resolve(TrainSettings, None, with_named_data(raw))
    settings = study.settings
    name = study.only_space()
    if settings.timeout is not None:
        raise InputError("train has no timeout. Stop it at any time: the same command resumes.")
    if settings.recipe != "imagenet" and (stray := STREAMING_KEYS & settings.model_fields_set):
        raise InputError(f"{min(stray)} applies to recipe=imagenet only")
    if settings.out:
        Folder(settings.out, "train")  # refuses a taken folder before the images are loaded
    space = study.spaces[name]
    return Job(settings, name, space, _architecture(settings, space), recipe_of(study))


def derived_seed(*parts: int | str) -> int:
    """A seed that depends on these alone, and not on what was drawn before."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def _architecture(settings: JobSettings, space: Space[Any]) -> str:
    listed = _listed(settings.architectures, space, settings.seed)
    pick = 1 if settings.pick is None and len(listed) == 1 else settings.pick
    if not pick or abs(pick) > len(listed):
        raise InputError(
            f"train takes one architecture, and architectures= names {len(listed):,}. "
            f"Choose with pick=, from 1 to {len(listed)}. The last is also -1, and in a search's "
            "front it has the highest score."
        )
    return listed[pick - 1 if pick > 0 else pick]


def _listed(given: str | None, space: Space[Any], seed: int) -> list[str]:
    if given in (None, "1"):  # a count, as for `run`
        return [space.format(space.sample(np.random.default_rng(seed)))]
    assert given is not None
    # Unlike pathlib's, this test accepts text that is too long to be a file's name.
    if os.path.isfile(os.path.expanduser(given)):  # noqa: PTH111, PTH113
        return read_architectures(Path(given).expanduser(), space)
    try:
        return [space.format(space.parse(given))]
    except InputError as error:
        raise InputError(
            f"architectures={shorten(given, 60)} is neither a file nor an architecture: {error}"
        ) from None

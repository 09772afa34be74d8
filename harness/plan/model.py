"""A study with every choice made. It is saved as `study.json`, and with the store it is enough
to rebuild the report."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from harness.adapters.training import is_negated, lacks_direction
from harness.contracts import InputError, PopulationProxy, Proxy, Table
from harness.data.dataset import Dataset
from harness.migrations.studies import upgrade_study
from harness.plan.keys import Identity, result_key
from harness.settings.sources import EACH, VARY, flatten
from harness.settings.truth import TruthSource
from harness.support.files import load_json, relative, save_json
from harness.support.names import NAMES, Names, data_title

FILE_NAME = "study.json"
MAX_LEARNT = 250
R_SQUARED = "test R² (%)"


def study_file(given: str | Path) -> Path:
    """The `study.json` that was named, or the one in the folder that was."""
    path = Path(given).expanduser()
    file = path / FILE_NAME if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"{file} doesn't exist. Give a folder that `run` wrote.")
    return file


class DataFacts(BaseModel):
    """What a report says of the data, without the images."""

    name: str
    description: str
    fingerprint: str
    class_names: tuple[str, ...]
    """Empty unless each row has one class."""
    train: int
    valid: int
    test: int
    is_users: bool
    """Whether it is the user's own folder or file."""
    majority: float | None = None
    """For the user's own data, the test metric of the best guess that ignores the inputs."""
    metric_name: str = ""
    """Empty in the files of releases that had only accuracy and R²."""
    augmentable: bool = True
    notes: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """Its name in a caption."""
        return data_title(self.name)

    @property
    def metric(self) -> str:
        """What a reference that is trained on it measures."""
        return self.metric_name or ("test accuracy (%)" if self.class_names else R_SQUARED)

    @classmethod
    def of(cls, dataset: Dataset) -> "DataFacts":
        """The facts of a loaded data set."""
        return cls(
            name=dataset.name,
            description=dataset.description,
            fingerprint=dataset.fingerprint,
            class_names=dataset.class_names,
            train=dataset.search_images,
            valid=len(dataset.train) - dataset.search_images,
            test=len(dataset.test),
            is_users=dataset.is_users,
            majority=dataset.chance() if dataset.is_users else None,
            metric_name=dataset.metric_name,
            augmentable=dataset.augmentable,
            notes=dataset.notes,
        )


def row_labels(name: str, checkpoints: Sequence[str]) -> list[str]:
    """The names of a proxy's rows in a report: its own, or one for each checkpoint."""
    return [f"{name}@{checkpoint}" for checkpoint in checkpoints] or [name]


class ProxyPlan(BaseModel):
    """A proxy, and the rows that it gives."""

    identity: Identity
    checkpoints: list[str] = []
    population: bool = False
    features: list[str] = []
    """The extras of a proxy that has no score of its own."""
    label: str = ""
    """The name of its rows, if that is not the proxy's own."""
    negated: bool = False
    """Whether its stored scores change sign when they are read."""
    undirected: bool = False
    """Whether it is a training function that is only assumed to give higher as better."""

    @classmethod
    def of(cls, identity: Identity, proxy: Proxy, label: str = "") -> "ProxyPlan":
        """The plan of a proxy that has this identity."""
        return cls(
            identity=identity,
            checkpoints=list(map(str, proxy.checkpoints())),
            population=isinstance(proxy, PopulationProxy),
            features=list(proxy.features),
            label="" if label == identity.name else label,
            negated=is_negated(proxy),
            undirected=lacks_direction(proxy),
        )

    def labels(self) -> list[str]:
        """The names of its rows in a report."""
        return row_labels(self.label or self.identity.name, self.checkpoints)


class SpacePlan(BaseModel):
    """A space, its sample, and the sample's ground truth unless that is to be trained."""

    identity: Identity
    architectures: list[str]
    lineage: dict[str, tuple[int, int]] = {}
    table: Table | None = None
    other_tables: list[Table] = []
    """Where `truth=` lists several published tables, those after the first."""
    sample: str
    """How the architectures were chosen."""
    notes: list[str] = []
    mismatches: list[str] = []
    """Where the table describes other data, or another version or size of the space."""
    counts: dict[str, int] = {}
    """The proxies that score only the sample's first architectures, and how many."""
    fitted: dict[str, list[str]] = {}
    """The architectures that a proxy has learnt from. They would flatter it, and get no score."""
    available: int | None = None
    """The architectures that its table could give."""
    fixed_count: int | None = None
    """All the space's architectures, if they are few."""
    structure: ProxyPlan | None = None
    """What gives the features for the report's learnt row, if it has one."""
    learnt_order: list[str] = []
    """The row's architectures, where the sample is a list that may be sorted."""

    def tables(self) -> list[Table]:
        """Every table that the sample is reported against."""
        return [self.table, *self.other_tables] if self.table else []

    def tables_by_heading(self) -> dict[str, Table]:
        """With several tables, each is reported as a space of its own, such as `nb201/cifar100`."""
        name, is_several = self.identity.name, bool(self.other_tables)
        return {f"{name}/{each.data}" if is_several else name: each for each in self.tables()}

    def learnt_sample(self) -> list[str]:
        """The architectures that the learnt row is fitted and tested on."""
        order = self.learnt_order or self.architectures
        known = (text for text in order if not self.table or text in self.table.accuracy)
        return list(islice(known, MAX_LEARNT))

    def scored_by(self, label: str) -> list[str]:
        """The architectures of one proxy. The references have all."""
        fitted = set(self.fitted.get(label, ()))
        return [text for text in self.architectures[: self.counts.get(label)] if text not in fitted]


class Plan(BaseModel):
    """The contents of `study.json`."""

    format: Literal[2] = 2
    settings: dict[str, Any]
    given: dict[str, list[str]] = {}
    """Each proxy's settings that the user chose. The others were defaults."""
    data: DataFacts
    spaces: dict[str, SpacePlan]
    proxies: dict[str, ProxyPlan]
    seeds: list[int]
    reference: ProxyPlan | None = None
    reference_seeds: list[int] = []
    reference_metric: str = ""
    """What the reference measures, if it is the user's function."""
    notes: list[str] = []
    keys: dict[str, str] = {}
    """What to type for the same study at another size. Empty if no command can name it."""
    versus: str = ""
    store_from_out: str = ""
    """Relative, so that `report` finds the store from any folder, and after both have moved."""

    @property
    def truth(self) -> TruthSource:
        """Where its ground truth comes from."""
        return TruthSource.parse(self.settings["truth"])

    @property
    def names(self) -> Names:
        """Those that the user chose for figures and the LaTeX table."""
        return Names(self.settings.get(NAMES, {}))

    def rename(self, names: dict[str, str]) -> None:
        """Add to those names, here and in the command that enlarges the study."""
        self.settings[NAMES] = self.names.given | names
        if self.keys:
            self.keys |= flatten({NAMES: names})

    def settings_of(self, label: str) -> dict[str, Any]:
        """Every setting of the proxy under this label."""
        name = self.proxies[label].identity.name
        siblings = [other for other, proxy in self.proxies.items() if proxy.identity.name == name]
        changes = self.settings.get(VARY, {}).get(name, {EACH: [{}]})[EACH]
        return {**self.settings[name], **changes[siblings.index(label)]}

    def result_keys(self) -> Iterator[str]:
        """The key of each of its results."""
        data = self.data.fingerprint
        for space in self.spaces.values():
            jobs = [(p, space.scored_by(label), self.seeds) for label, p in self.proxies.items()]
            if self.reference:
                jobs.append((self.reference, space.architectures, self.reference_seeds))
            if space.structure:
                jobs.append((space.structure, space.learnt_sample(), self.seeds))
            for proxy, architectures, seeds in jobs:
                for text, seed in product(architectures, seeds):
                    yield result_key(space.identity, text, proxy.identity, data, seed)

    def store(self, out: Path) -> Path:
        """The store of the study that was saved in `out`."""
        return Path(os.path.normpath(out.resolve() / self.store_from_out))

    def save(self, out: Path, store: Path, stage: Path | None = None) -> None:
        """Write the output folder's `study.json`, there or in the folder that stages its files."""
        self.store_from_out = relative(store, out)
        save_json(self, (stage or out) / FILE_NAME)

    @classmethod
    def load(cls, file: Path) -> "Plan":
        """Read a `study.json`."""
        return load_json(cls, file.expanduser(), "a study that `run` wrote", upgrade_study)

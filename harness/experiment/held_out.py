"""One space's sample with its ground truth, on which any proxies can be tried."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harness.analyse.evidence import Evidence
from harness.calibration.learning import split
from harness.contracts import InputError, Neutral
from harness.experiment.lifecycle import Experiment
from harness.experiment.stored import StoredSpace
from harness.experiment.study import gather_evidence, requests_of
from harness.experiment.truth import TableTruth
from harness.plan.planner import proxy_plans
from harness.plan.sample import families, is_file, shuffled
from harness.settings.config import Config
from harness.settings.models import DATA_KEYS, StudySettings

HELD_OUT = "held-out.txt"
MIN_SIDE = 4
"""Architectures on each side of a split. Fewer give no useful correlation."""


class HeldOutStudy:
    """Tuning and calibration both learn on a part of the sample, and test on the rest."""

    def __init__(self, experiment: Experiment[StudySettings]) -> None:
        self.space_name, settings = experiment.config.only_space(), experiment.settings
        if experiment.config.truth.kind == "none":
            raise InputError("this command learns from ground truth, so truth=none won't do")
        self.plan = experiment.plan()
        self.config, self.runner = experiment.config, experiment.runner
        self.sample = self.plan.spaces[self.space_name]
        self.truth = TableTruth(self.sample.table) if self.sample.table else experiment.truth
        fitted = set().union(*self.sample.fitted.values())
        self.architectures = [
            text
            for text in self.sample.architectures
            if text not in fitted and self.truth.covers([text])
        ]
        if is_file(settings.architectures):  # which may be sorted by size or accuracy
            self.architectures = shuffled(self.architectures, self.sample.lineage, settings.seed)

    def split(self, count: int, start: float = 0) -> tuple[list[str], list[str]]:
        """At least `count` architectures in whole lineages, and the others.

        The sample is in random order. The first part begins at the share `start` of it.
        """
        return split(families(self.architectures, self.sample.lineage), count, start)

    def checked_split(self, key: str, count: int) -> tuple[list[str], list[str]]:
        """The split that the setting `key` asks for, if both sides are large enough."""
        first, rest = self.split(count)
        if min(len(first), len(rest)) < MIN_SIDE:
            raise InputError(
                f"{key}={count} splits the {len(self.architectures)} architectures into "
                f"{len(first)} and {len(rest)}, and each side needs {MIN_SIDE}. "
                f"Change {key}= or architectures=."
            )
        return first, rest

    def whole(self) -> Evidence:
        """The study on both sides of the split."""
        return self._evidence(self.config, self.architectures)

    def training_seconds(self, architectures: Sequence[str]) -> float | None:
        """What these architectures took to train, if they were trained here."""
        sample = self.sample.model_copy(update={"architectures": architectures})
        rows = StoredSpace(self.plan, self.runner.store, sample).references
        return sum(row["seconds"] or 0.0 for row in rows) if rows else None

    def held_out(
        self, config: Config[StudySettings], unseen: Sequence[str], file: Path
    ) -> Evidence:
        """The study's proxies on the held-out side, which `run` takes from this study file."""
        evidence = self._evidence(config, unseen)
        heading = f"Space {self.space_name}"
        sample = f"{self.sample.sample}; these are the {len(unseen)} held out"
        facts = {**evidence.method[heading], "Architectures": sample}
        seen = len(self.architectures) - len(unseen)
        return replace(
            evidence,
            method={**evidence.method, heading: facts},
            growth={name: each.held_out(file, seen) for name, each in evidence.growth.items()},
        )

    def unseen_settings(
        self, seen: list[str], unseen: list[str], out: Path, stage: Path
    ) -> dict[str, object]:
        """The keys that make `run` take the held-out side, by `skip=` or else from a list."""
        settings, whole = self.config.settings, self.sample.architectures
        shared = {"data", *DATA_KEYS, "preset", "seed", "repeats", "truth"}
        shared |= {"kernels", "trained_weights", "lower_is_better", "names"}
        shared -= Neutral.settings_of(settings)
        keys = settings.model_dump(include=shared) | {"spaces": [self.space_name]}
        space = self.space_name, self.config.spaces[self.space_name]
        networks = [self.runner.network(space, text) for text in self.sample.identity.members]
        has_gaps = len(set(networks)) < len(networks) or any(self.sample.fitted.values())
        if has_gaps or is_file(settings.architectures):
            (stage / HELD_OUT).write_text("".join(f"{text}\n" for text in unseen), encoding="utf-8")
            keys["architectures"] = str(out / HELD_OUT)
        else:
            used = max(map(whole.index, seen)) + 1
            keys |= {"architectures": len(whole) - used, "skip": settings.skip + used}
        own = self.config.asked.get(self.space_name, {})
        chosen = space[1].model_dump(mode="json", include=set(own))
        if self.config.truth.trains:
            keys["truth_repeats"] = settings.truth_repeats
            keys["reference"] = self.config.reference.model_dump(mode="json")
        return keys | ({self.space_name: chosen} if chosen else {})

    def _evidence(self, config: Config[StudySettings], architectures: Sequence[str]) -> Evidence:
        sample = self.sample.model_copy(update={"architectures": list(architectures)})
        proxies = proxy_plans(config, self.runner.identify)
        plan = self.plan.model_copy(
            update={"spaces": {self.space_name: sample}, "proxies": proxies}
        )
        self.runner.evaluate(requests_of(plan, config))
        return gather_evidence(plan, self.runner.store, config.proxies)

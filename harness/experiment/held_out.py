"""One space's sample with its ground truth, on which any proxies can be tried."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from harness.analyse.evidence import Evidence
from harness.contracts import InputError, Proxy
from harness.evaluate.runner import Runner
from harness.evaluate.scores import count_crashes, reference_rows
from harness.evaluate.tasks import Request
from harness.experiment.study import gather_evidence, requests_of
from harness.plan.model import DataFacts, Plan
from harness.plan.planner import make_plan, proxy_plans
from harness.plan.sample import families, is_file, shuffled
from harness.settings.config import RUN, Config
from harness.settings.models import StudySettings

HELD_OUT = "held-out.txt"
MIN_SIDE = 4
"""Architectures on each side of a split. Fewer give no useful correlation."""


class HeldOutStudy:
    """Tuning and calibration both learn on a part of the sample, and test on the rest."""

    def __init__(self, study: Config[StudySettings], runner: Runner) -> None:
        self.space_name = study.only_space()
        if study.settings.truth == "none":
            raise InputError("this command learns from ground truth, so truth=none won't do")
        self.plan, self.study = make_plan(study, DataFacts.of(runner.dataset), {}, runner.identify)
        self.sample = self.plan.spaces[self.space_name]
        self.runner = runner
        table = self.sample.table
        self.architectures = [
            text for text in self.sample.architectures if not table or text in table.accuracy
        ]
        if is_file(study.settings.architectures):  # which may be sorted by size or accuracy
            seed = study.settings.seed
            self.architectures = shuffled(self.architectures, self.sample.lineage, seed)

    def split(self, count: int, start: float = 0) -> tuple[list[str], list[str]]:
        """At least `count` architectures in whole lineages, and the others.

        The sample is in random order. The first part begins at the share `start` of it.
        """
        order = families(self.architectures, self.sample.lineage)
        offset = int(start * len(order))
        first: list[str] = []
        rest: list[str] = []
        for members in order[offset:] + order[:offset]:
            (first if len(first) < count else rest).extend(members)
        return first, rest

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

    def measure(
        self, name: str, proxy: Proxy, architectures: Sequence[str]
    ) -> tuple[pd.DataFrame, int]:
        """One proxy's scores at its last checkpoint, with the truth, and how many crashed."""
        plan, evidence = self._measured(replace(self.study, proxies={name: proxy}), architectures)
        references = reference_rows(plan, self.runner.store, plan.spaces[self.space_name])
        last = evidence.scores.proxy == plan.proxies[name].labels()[-1]
        return evidence.scores[last], evidence.crashed - count_crashes(references)

    def keys_of(self, name: str, proxy: Proxy, architectures: Sequence[str]) -> list[str]:
        """The keys under which these scores are stored."""
        space = self.space_name, self.study.spaces[self.space_name]
        request = Request(space, (name, proxy), architectures, self.plan.seeds)
        return [task.key for task in self.runner.tasks(request)]

    def whole(self) -> Evidence:
        """The study on both sides of the split."""
        return self._measured(self.study, self.architectures)[1]

    def training_seconds(self, architectures: Sequence[str]) -> float | None:
        """What these architectures took to train, if they were trained here."""
        sample = self.sample.model_copy(update={"architectures": architectures})
        rows = reference_rows(self.plan, self.runner.store, sample)
        return sum(row["seconds"] or 0.0 for row in rows) if rows else None

    def held_out(self, study: Config[StudySettings], unseen: Sequence[str], file: Path) -> Evidence:
        """The study's proxies on the held-out side, which `run` takes from this study file."""
        _, evidence = self._measured(study, unseen)
        heading = f"Space {self.space_name}"
        sample = f"{self.sample.sample}; these are the {len(unseen)} held out"
        facts = {**evidence.method[heading], "Architectures": sample}
        seen = len(self.architectures) - len(unseen)
        return replace(
            evidence,
            method={**evidence.method, heading: facts},
            command=f"{RUN} {shlex.quote(str(file))}" if evidence.command else "",
            available={name: rows - seen for name, rows in evidence.available.items()},
        )

    def unseen_settings(
        self, seen: list[str], unseen: list[str], out: Path, stage: Path
    ) -> dict[str, object]:
        """The keys that make `run` take the held-out side. A file's is listed in a new one."""
        settings, whole = self.study.settings, self.sample.architectures
        shared = {"data", "image_size", "preset", "seed", "repeats", "truth"}
        keys = settings.model_dump(include=shared) | {"spaces": [self.space_name]}
        if not settings.kernels:
            keys["kernels"] = False
        if is_file(settings.architectures):
            (stage / HELD_OUT).write_text("".join(f"{text}\n" for text in unseen), encoding="utf-8")
            keys["architectures"] = str(out / HELD_OUT)
        else:
            used = max(map(whole.index, seen)) + 1
            keys |= {"architectures": len(whole) - used, "skip": settings.skip + used}
        own = self.study.asked.get(self.space_name, {})
        space = self.study.spaces[self.space_name].model_dump(mode="json", include=set(own))
        if settings.truth == "train":
            keys["truth_repeats"] = settings.truth_repeats
            keys["reference"] = self.study.reference.model_dump(mode="json")
        return keys | ({self.space_name: space} if space else {})

    def _measured(
        self, study: Config[StudySettings], architectures: Sequence[str]
    ) -> tuple[Plan, Evidence]:
        sample = self.sample.model_copy(update={"architectures": list(architectures)})
        proxies = proxy_plans(study, self.runner.identify)
        plan = self.plan.model_copy(
            update={"spaces": {self.space_name: sample}, "proxies": proxies}
        )
        self.runner.evaluate(requests_of(plan, study))
        return plan, gather_evidence(plan, self.runner.store, study.proxies)

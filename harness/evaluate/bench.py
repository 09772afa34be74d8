"""One space's sample with its ground truth, on which any proxies can be tried."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from harness.analyse.evidence import Evidence
from harness.contracts import InputError, Proxy
from harness.evaluate.evidence import gather_evidence
from harness.evaluate.execution import carry_out, plan_tasks
from harness.evaluate.runner import Runner
from harness.plan.model import DataFacts, ProxyPlan
from harness.plan.planner import make_plan
from harness.settings.models import RunSettings
from harness.settings.study import Study

MIN_SIDE = 4
"""Architectures on each side of a split. Fewer give no useful correlation."""


class Bench:
    """Tuning and calibration both learn on a part of the sample, and test on the rest."""

    def __init__(self, study: Study[RunSettings], runner: Runner, console: Console) -> None:
        if len(study.spaces) != 1:
            raise InputError(f"this command takes one name in spaces=, but has {len(study.spaces)}")
        if study.settings.truth == "none":
            raise InputError("this command learns from ground truth, so truth=none won't do")
        self.plan, self.study = make_plan(study, DataFacts.of(runner.dataset), {})
        ((self.space_name, self.sample),) = self.plan.spaces.items()
        self.runner, self.console = runner, console
        table = self.sample.table
        self.architectures = [
            text for text in self.sample.architectures if not table or text in table.accuracy
        ]
        self.crashed = 0

    def split(self, count: int, start: float = 0) -> tuple[list[str], list[str]]:
        """At least `count` architectures in whole lineages, and the others.

        The sample is in random order. The first part begins at the share `start` of it.
        """
        lineage = self.sample.lineage
        families: dict[object, list[str]] = {}
        for text in self.architectures:
            families.setdefault(lineage.get(text, (text,))[0], []).append(text)
        order, offset = list(families.values()), int(start * len(families))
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

    def measure(self, proxies: dict[str, Proxy], architectures: Sequence[str]) -> Evidence:
        """The proxies' scores on these architectures, computing what isn't stored."""
        sample = self.sample.model_copy(update={"architectures": list(architectures)})
        plan = self.plan.model_copy(
            update={
                "spaces": {self.space_name: sample},
                "proxies": {name: ProxyPlan.of(name, proxy) for name, proxy in proxies.items()},
            }
        )
        tasks = plan_tasks(plan, replace(self.study, proxies=proxies), self.runner)
        self.crashed += carry_out(self.runner, self.runner.pending(tasks), self.console)
        return gather_evidence(plan, self.runner.store, proxies)

    def unseen_settings(self, seen: Sequence[str]) -> dict[str, object]:
        """The keys that make `run` take this sample without its first architectures, `seen`."""
        settings, whole = self.study.settings, self.sample.architectures
        used = max(map(whole.index, seen)) + 1
        shared = {"data", "image_size", "preset", "seed", "repeats", "truth"}
        keys = settings.model_dump(include=shared)
        given = settings.architectures
        count = given if isinstance(given, str) else len(whole) - used
        keys |= {"spaces": [self.space_name], "architectures": count, "skip": settings.skip + used}
        own = self.study.asked.get(self.space_name, {})
        space = self.study.spaces[self.space_name].model_dump(mode="json", include=set(own))
        if settings.truth == "train":
            keys["truth_repeats"] = settings.truth_repeats
            keys["reference"] = self.study.reference.model_dump(mode="json")
        return keys | ({self.space_name: space} if space else {})

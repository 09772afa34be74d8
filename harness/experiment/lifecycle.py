"""One command's life: its settings, data, runner, ground truth, output folder and interruption."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from harness.adapters.training import metric_of
from harness.contracts import Space
from harness.data.catalogue import load_dataset, with_named_data
from harness.evaluate.runner import Runner
from harness.experiment.scoring import Scorer
from harness.experiment.study import reference_request
from harness.experiment.truth import TableTruth, TrainedTruth, Truth
from harness.plan.checks import check_early
from harness.plan.definition import Definition
from harness.plan.folder import Folder, WouldLoseResults
from harness.plan.functions import own_functions
from harness.plan.model import DataFacts, Plan, SpacePlan
from harness.plan.networks import GivesNetworks, blueprint_of, build_network
from harness.plan.notes import on_training
from harness.plan.planner import make_plan
from harness.plan.sizes import Counts
from harness.plan.truth import check_direction, find_tables, trained_table_name
from harness.settings.config import Config, NamedProxy, NamedSpace
from harness.settings.models import RunSettings, SampleSettings, StudySettings
from harness.settings.resolving import resolve
from harness.support.console import log

if TYPE_CHECKING:
    from torch import nn

S = TypeVar("S", bound=SampleSettings, covariant=True)
T = TypeVar("T", bound=StudySettings)
R = TypeVar("R", bound=GivesNetworks)


class Experiment(Generic[S]):
    """Use it in a `with` block.

    Making one checks the settings and the folder. The data is loaded at first use, and nothing is
    written in the folder before `claim`.
    """

    def __init__(
        self,
        model: type[S],
        file: str | Path | None,
        keys: Mapping[str, Any],
        pinned: Mapping[str, SpacePlan] | None = None,
    ) -> None:
        """`pinned` holds samples and tables to take as they are, from an earlier `study.json`."""
        self.config: Config[S] = resolve(model, file, with_named_data(keys))
        self.pinned = dict(pinned or {})
        self.config.check_sizes()
        check_direction(self.config.reference)
        if not pinned:
            check_early(self.config)
        if model.command:
            self.folder = Folder(self.config.out(), model.command, self.settings.out is None)
        self.partial_report: Callable[[], object] | None = None
        """Publishes what is finished, after Ctrl-C."""
        self._exits, self._is_claimed = ExitStack(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._exits:
            if kind is KeyboardInterrupt and self._is_claimed:
                log(f"{self._keep_what_is_finished()}. The same command resumes.")

    @property
    def settings(self) -> S:
        """The command's own keys."""
        return self.config.settings

    @property
    def space(self) -> NamedSpace:
        """The space of a command that takes only one."""
        name = self.config.only_space()
        return name, self.config.spaces[name]

    @cached_property
    def runner(self) -> Runner:
        """The store and the workers, with the data."""
        keys = self.settings
        functions = own_functions(keys.loss, keys.metric)
        dataset = load_dataset(keys.data, keys.image_size, keys.mirror, functions)
        return self._exits.enter_context(Runner(dataset, self.settings))

    @cached_property
    def data(self) -> DataFacts:
        """What a report says of the data."""
        return DataFacts.of(self.runner.dataset)

    @cached_property
    def truth(self) -> Truth:
        """The ground truth of the one space."""
        name, space = self.space
        if self.config.truth.trains:
            training = reference_request(self.config, name, [])
            reference = self.config.reference
            truth = TrainedTruth(self.runner, training, metric_of(reference) or self.data.metric)
            truth.notes += on_training(reference, self.data)
            return truth
        tables, notes = find_tables(self.config.truth, name, space, self.data)
        return TableTruth(tables[0], notes) if tables else Truth(self.data.metric)

    def scorer(
        self, proxies: Mapping[str, NamedProxy], seeds: Sequence[int], retry: bool = False
    ) -> Scorer:
        """Scores any architectures of the one space with these proxies."""
        return Scorer(self.runner, self.space, proxies, seeds, retry)

    def plan(self: "Experiment[T]", counts: Mapping[str, Counts] | None = None) -> Plan:
        """Fix a study's sample and its ground truth. Each space takes its references' size."""
        plan, self.config = make_plan(
            self.config, self.data, self.pinned, self.runner.identify, counts, self.runner.network
        )
        return plan

    def check_folder(self, plan: Plan | None = None) -> None:
        """Refuse a folder that holds another study, before work that comes ahead of `claim`."""
        trained = list(plan.spaces) if plan and plan.reference else []
        self.folder.check(self._definition(plan), map(trained_table_name, trained))

    def claim(self, plan: Plan | None = None, ignoring: Collection[str] = ()) -> None:
        """Take the folder until the end. Its earlier study may differ in the ignored keys."""
        self._exits.enter_context(self.folder.claimed(self._definition(plan, ignoring)))
        self._is_claimed = True

    @contextmanager
    def publishing(self, missing: int = 0) -> Iterator[Path]:
        """An empty folder, whose files replace the earlier ones. A partial report has `missing`."""
        self.runner.stop()
        self.partial_report = None  # a Ctrl-C from here on leaves the earlier files
        self.folder.uses(self.settings.store, self.runner.keys)
        with self.folder.replacing(missing) as stage:
            yield stage

    def with_networks(self, result: R, space: Space[Any] | None = None) -> R:
        """The result, able to build its architectures. `space` replaces the only one."""
        spaces = {self.space[0]: space} if space else self.config.spaces
        builder = partial(build_network, spaces, blueprint_of(self.runner.dataset))
        return replace(result, builder=builder)

    def _definition(self, plan: Plan | None, ignoring: Collection[str] = ()) -> Definition:
        config, ignoring = self.config, {*ignoring, *self.settings.flexible_keys()}
        if plan:
            definition = Definition.of_plan(plan, ignoring)
        else:
            fingerprint = self.data.fingerprint
            definition = Definition.of(config.as_settings(), config.given(), fingerprint, ignoring)
        if models := config.listed_models():
            definition.settings["listed_models"] = models
        return definition

    def _keep_what_is_finished(self) -> str:
        self.runner.stop()
        if self.partial_report is None:
            return "The finished work is stored"
        try:
            self.partial_report()
        except WouldLoseResults as refusal:
            return f"The finished work is stored, and {refusal}"
        return f"Partial report: {self.folder.path / 'report.html'}"


def saved_network(file: Path, architecture: str, space: str | None) -> "nn.Module":
    """A network of the study in a `study.json`. Only now are its spaces and data loaded."""
    config = resolve(RunSettings, file, {"proxies": "params", "truth": "none", "versus": None})
    keys = config.settings
    dataset = load_dataset(keys.data, keys.image_size, keys.mirror)
    return build_network(config.spaces, blueprint_of(dataset), architecture, space)

"""What the store holds for one space of a planned study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import pandas as pd

from harness import registry
from harness.analyse.evidence import SCORE_COLUMNS, cost_hardware, on_one_hardware
from harness.contracts import PopulationProxy, Proxy, Table
from harness.evaluate.scores import Row, accuracies, finals, rank_together, score_rows
from harness.evaluate.store import Store
from harness.plan.model import Plan, ProxyPlan, SpacePlan
from harness.registry import BASELINES, REFERENCE
from harness.settings.config import RUN, SIZE
from harness.settings.models import DATA_KEYS
from harness.settings.values import format_command, format_keys, validate

NUMBERS = ["score", "seconds", "truth", "params", "macs", "lineage", "generation"]
NUMBERS += ["cpu_seconds", "peak_memory_mb", "images"]


@dataclass(frozen=True)
class StoredSpace:
    """It computes nothing, and loads no plug-in but a population proxy that `proxies` lacks."""

    plan: Plan
    store: Store
    space: SpacePlan
    proxies: Mapping[str, Proxy] = field(default_factory=dict)

    def rows(self, proxy: ProxyPlan, architectures: Sequence[str], seeds: list[int]) -> list[Row]:
        """A row for each architecture, seed and checkpoint."""
        data, space = self.plan.data.fingerprint, self.space.identity
        return score_rows(self.store, data, space, proxy, architectures, seeds)

    def scores(self, label: str) -> list[Row]:
        """The rows of one of the plan's proxies."""
        plan, own = self.plan, self.plan.proxies[label]
        rows = self.rows(own, self.space.scored_by(label), plan.seeds)
        if own.population:
            proxy = self.proxies.get(label) or validate(
                registry.proxies().load(own.identity.name), plan.settings_of(label)
            )
            if isinstance(proxy, PopulationProxy):
                rank_together(proxy, rows)
        return rows

    @cached_property
    def _trainings(self) -> list[Row]:
        reference, seeds = self.plan.reference, self.plan.reference_seeds
        return self.rows(reference, self.space.architectures, seeds) if reference else []

    @property
    def references(self) -> list[Row]:
        """The last row of each of its reference trainings, if the plan has any."""
        return finals(self._trainings)

    @property
    def epochs(self) -> list[Row]:
        """A row for each epoch of those trainings, if they are a function that yields."""
        return self._trainings if self.plan.reference and self.plan.reference.checkpoints else []

    @cached_property
    def tables(self) -> dict[str, Table]:
        """Its ground truth by the report's headings: the planned tables, or the trained one."""
        if self.plan.reference:
            return {self.space.identity.name: self._trained_table(self.plan.reference)}
        return self.space.tables_by_heading()

    def frame(self, rows: list[Row], heading: str) -> pd.DataFrame:
        """These rows as a part of `scores.csv`, beside the table under this heading."""
        runs = self.tables[heading].accuracy if self.tables else {}
        truth = {text: fmean(seeds) for text, seeds in runs.items()}
        params, macs = (
            {r["architecture"]: r["score"] for r in rows if r["proxy"] == name}
            for name in BASELINES
        )
        lines = []
        for row in rows:
            text, line = row["architecture"], row | {"space": heading}
            del line["crashed"], line["warning"], line["extras"]
            line["lineage"], line["generation"] = self.space.lineage.get(text, (None, None))
            line |= {"truth": truth.get(text), "params": params.get(text), "macs": macs.get(text)}
            extras = row["extras"].items()
            lines.append(line | {(f"extra_{k}" if k in line else k): v for k, v in extras})
        frame = pd.DataFrame(lines).astype(dict.fromkeys(NUMBERS, float))
        return frame[[*SCORE_COLUMNS, *(name for name in frame if name not in SCORE_COLUMNS)]]

    def _trained_table(self, reference: ProxyPlan) -> Table:
        data, space, accuracy = self.plan.data, self.space, accuracies(self.references)
        own = {key: value for key, value in reference.identity.settings.items() if key not in SIZE}
        recipe, seconds = f"Trained with {format_keys(reference.identity.settings)}", None
        if self.plan.reference_metric:
            recipe = f"Trained by {self.plan.truth.text} {format_keys(own)}".strip()
        if accuracy:
            finished = pd.DataFrame(self.references).query("status == 'ok'")
            seconds, hardware = on_one_hardware(finished).seconds.mean(), cost_hardware(finished)
            software = "; ".join(sorted(set(finished.software)))
            recipe += f". Each run took {seconds:.3g} s on average, on {hardware} ({software})"
        return Table(
            accuracy=accuracy,
            lineage={text: space.lineage[text] for text in accuracy if text in space.lineage},
            metric=self.plan.reference_metric or data.metric,
            data=data.name,
            data_fingerprint=data.fingerprint,
            class_names=data.class_names,
            space=space.identity.name,
            space_version=space.identity.version,
            space_settings=space.identity.settings,
            recipe=recipe,
            seconds=seconds,
            reference={} if self.plan.reference_metric else self.plan.settings[REFERENCE],
            command=self._rebuilding_command(),
        )

    def _rebuilding_command(self) -> str:
        name, settings, data = self.space.identity.name, self.plan.settings, self.plan.data
        listed = None if settings.get("budget") else settings["architectures"]
        keys = {
            "proxies": "params",
            "spaces": name,
            "truth": settings["truth"],
            "data": f"PATH/TO/{data.name}" if data.is_users else data.name,
            "architectures": listed or len(self.space.architectures),
        }
        keys |= {key: settings[key] for key in ("seed", "truth_repeats")}
        optional = "skip", *DATA_KEYS, "trained_weights", "lower_is_better"
        keys |= {key: settings[key] for key in optional if settings.get(key)}
        for owner in (name, REFERENCE):
            keys |= {f"{owner}.{key}": value for key, value in settings[owner].items()}
        return format_command(RUN, keys)

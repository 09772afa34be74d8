"""Any proxies on any architectures of one space, as one long table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from harness import registry
from harness.contracts import PopulationProxy
from harness.evaluate.runner import Runner
from harness.evaluate.scores import Row, rank_together
from harness.evaluate.tasks import Measurement, Request
from harness.settings.config import NamedProxy, NamedSpace
from harness.settings.values import validate

COLUMNS = ["architecture", "proxy", "seed", *Measurement.model_fields]
COLUMNS += ["hardware", "software", "crashed"]


def latency_proxy(batch: int = 1) -> NamedProxy:
    """The proxy that times a forward pass. Its score is minus the milliseconds."""
    return "latency", validate(registry.proxies().load(registry.LATENCY_TARGET), {"batch": batch})


class Scorer:
    """Evaluates each architecture once, and only when it is asked for."""

    def __init__(
        self,
        runner: Runner,
        space: NamedSpace,
        proxies: Mapping[str, NamedProxy],
        seeds: Sequence[int],
        retry: bool = False,
    ) -> None:
        """`proxies` go by label. With `retry`, a crash gets one more try: it may be transient."""
        self.runner, self.space, self.proxies = runner, space, proxies
        self.seeds, self.retry = seeds, retry
        self._rows: dict[str, dict[tuple[str, int], Row]] = {label: {} for label in proxies}

    def score(self, architectures: Sequence[str], *labels: str) -> pd.DataFrame:
        """A row for each proxy, architecture and seed, in that order, at the last checkpoint.

        Without `labels`, every proxy scores. A population proxy ranks exactly these architectures.
        """
        labels = labels or tuple(self.proxies)
        self._evaluate(architectures, labels)
        rows = []
        for label in labels:
            known = self._rows[label]
            own = [dict(known[text, seed]) for text in architectures for seed in self.seeds]
            if isinstance(proxy := self.proxies[label][1], PopulationProxy):
                rank_together(proxy, own)
            rows += own
        return _table(rows)

    def so_far(self) -> pd.DataFrame:
        """Every evaluation that has been asked for."""
        return _table(row for own in self._rows.values() for row in own.values())

    def _evaluate(self, architectures: Sequence[str], labels: Iterable[str]) -> None:
        together, alone = [], []
        for label in labels:
            known, proxy = self._rows[label], self.proxies[label]
            new = [t for t in dict.fromkeys(architectures) if (t, self.seeds[-1]) not in known]
            request = Request(self.space, proxy, new, self.seeds, label)
            if proxy[1].measures_hardware:  # another worker would slow it
                alone += [[replace(request, architectures=[text])] for text in new]
            elif new:
                together.append(request)
        for requests in filter(None, [together, *alone]):
            # The slowest first, so that the quick ones fill the workers at the end.
            self.runner.evaluate(requests, slowest_first=True)
            for request in requests:
                if self.retry:
                    self.runner.evaluate([request], retry=True)
                self._rows[request.label] |= {
                    (row["architecture"], row["seed"]): row | {"proxy": request.label}
                    for row in self.runner.rows(request)
                }


def _table(rows: Iterable[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=COLUMNS).astype({"score": float, "seconds": float})

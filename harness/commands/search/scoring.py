"""A search's objectives, measured through the runner."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from harness.commands.search.nsga2 import Point
from harness.contracts import InputError, PopulationProxy, Proxy, Space
from harness.evaluate.devices import distinct, mixed_hardware_notes
from harness.evaluate.runner import Runner
from harness.evaluate.scores import Row, rank_together
from harness.evaluate.tasks import Request
from harness.experiment.study import one_at_a_time
from harness.settings.values import revise

LATENCY = "latency_ms"
SCORED_MACS = "scored_macs"
COLUMNS = ["architecture", "score", "macs", "params", "cost", "seconds", "status", "cause"]


def at_scored_size(counter: Proxy, proxy: Proxy, space: Space[Any]) -> Proxy:
    """A size proxy that counts the network which `proxy` scores."""
    layers, channels = proxy.scored_size(space.layers, space.channels)
    if not space.resizable or (layers, channels) == (space.layers, space.channels):
        return counter  # the same network under the same key, so it is counted once
    return revise(counter, layers=layers, channels=channels)


class Scorer:
    """Measures each architecture once, with one seed."""

    def __init__(
        self,
        runner: Runner,
        space: tuple[str, Space[Any]],
        proxies: dict[str, tuple[str, Proxy]],
        cost: str,
    ) -> None:
        """`proxies` gives the named proxy for each column: "score", `cost`, and any others."""
        self.runner, self.space, self.proxies, self.cost = runner, space, proxies, cost
        self.rows: dict[str, dict[str, Row]] = {}
        """For each architecture and column, the row of the proxy's last checkpoint."""

    def measure(self, architectures: Iterable[str]) -> None:
        """Evaluate those that are new. A crash is tried once more, as it may be transient."""
        new = [text for text in dict.fromkeys(architectures) if text not in self.rows]
        together = {
            column: self._request(column, new) for column in self.proxies if column != LATENCY
        }
        timings = one_at_a_time(self._request(LATENCY, new)) if LATENCY in self.proxies else []
        alone = [{LATENCY: request} for request in timings]
        found: dict[str, dict[str, Row]] = {text: {} for text in new}
        for requests in (together, *alone):
            # The slowest first, so that the quick ones fill the workers at a generation's end.
            self.runner.evaluate(list(requests.values()), slowest_first=True)
            for column, request in requests.items():
                for row in self.runner.evaluate([request], retry=True):
                    found[row["architecture"]][column] = row
        self.rows |= found
        if notes := mixed_hardware_notes(self.hardware(LATENCY), "The stored latencies"):
            raise InputError(notes[0])

    def frame(self, architectures: Sequence[str]) -> pd.DataFrame:
        """A row for each. A population proxy ranks exactly these against each other."""
        rows = [self._row(text) for text in architectures]
        if isinstance(proxy := self.proxies["score"][1], PopulationProxy):
            rank_together(proxy, rows)
        columns = list(dict.fromkeys([*COLUMNS, *self.proxies]))
        numbers = dict.fromkeys(["macs", "params", "cost", "seconds", *self.proxies], float)
        return pd.DataFrame(rows, columns=columns).astype(numbers)

    def points(self, architectures: Sequence[str]) -> dict[str, Point]:
        """The objectives of those that did not fail."""
        rows = self.frame(architectures).query("status == 'ok'")
        return dict(zip(rows.architecture, map(Point, rows.score, rows.cost), strict=True))

    def hardware(self, column: str) -> list[str]:
        """Where a column was measured."""
        return distinct(each[column]["hardware"] for each in self.rows.values() if column in each)

    def crashes(self) -> int:
        """How many architectures a later run will try again."""
        return sum(any(row["crashed"] for row in each.values()) for each in self.rows.values())

    def _request(self, column: str, architectures: Sequence[str]) -> Request:
        return Request(self.space, self.proxies[column], architectures, [self.runner.settings.seed])

    def _row(self, text: str) -> Row:
        last = self.rows[text]
        row: Row = {column: each["score"] for column, each in last.items()}
        if row.get(LATENCY):
            row[LATENCY] *= -1  # as a proxy, it scores the faster network higher
        row |= {"architecture": text, "cost": row[self.cost], "status": "ok", "cause": ""}
        for column in (self.cost, "score"):
            if (each := last[column])["status"] != "ok":
                cause = f"{self.proxies[column][0]}: {each['cause']}"
                row |= {"score": None, "status": each["status"], "cause": cause}
        return row | {"seconds": last["score"]["seconds"], "extras": last["score"]["extras"]}

"""The user's networks that a command has met, each identified by what it is."""

from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from harness.adapters.functions import FromFunction
from harness.adapters.models import Models
from harness.contracts import Space
from harness.data.dataset import Dataset
from harness.evaluate.tasks import Fingerprint
from harness.evaluate.workers.size_limit import check_size
from harness.plan.code.describer import digest_of
from harness.plan.code.snapshot import Snapshot
from harness.plan.keys import Identity
from harness.support.console import log
from harness.support.heartbeat import Heartbeat

if TYPE_CHECKING:
    from harness.evaluate.workers.fingerprint import Fingerprinter


class Networks:
    """Those of one space. Each is built and traced once, in this process."""

    def __init__(
        self,
        name: str,
        space: Space[Any],
        dataset: Dataset,
        snapshot: Snapshot,
        keeps_weights: bool,
    ) -> None:
        self.space, self.dataset, self.keeps_weights = space, dataset, keeps_weights
        self._code, self._heartbeat = cache(snapshot.digest), Heartbeat()
        self._known: dict[str, Fingerprint] = {}
        with self._heartbeat.during(lambda: f"Reading the code of {name}."):
            self.identity = Identity.of(name, space, snapshot)

    def fingerprint(self, text: str) -> Fingerprint | None:
        """It also enters the identity's `members`. A built-in space's text says all."""
        if self.identity.source and text not in self._known:
            with self._heartbeat.during(self._progress):
                self._known[text] = found = self._take(text)
            self.identity.members[text] = found.digest
            if found.redraws and not self.identity.redrawn:
                self.identity.redrawn = True
                log(
                    f"Networks that come with their weights, as {text} does, are given fresh "
                    "ones. To keep the weights, add trained_weights=true."
                )
        return self._known.get(text)

    @cached_property
    def _fingerprinter(self) -> "Fingerprinter":
        from harness.evaluate.workers.fingerprint import Fingerprinter

        return Fingerprinter.on(self.dataset)

    def _take(self, text: str) -> Fingerprint:
        space, fingerprinter = self.space, self._fingerprinter
        try:
            found = fingerprinter.fingerprint(space, text, self.keeps_weights, self._code)
        except (Exception, SystemExit):  # which its evaluations will report, or may not meet
            if not self._known:
                size = space.layers, space.channels
                check_size(self.identity.name, space, text, self.dataset, size)
            return Fingerprint(digest_of(self.identity.source, self.keeps_weights), text)
        if isinstance(space, Models | FromFunction):
            return found
        # A class is also asked for other sizes and heads, which one trace doesn't show.
        return replace(found, digest=digest_of(found.digest, self.identity.source))

    def _progress(self) -> str:
        return f"Identifying the networks of {self.identity.name}: {len(self._known):,} so far."

"""The key that identifies a result."""

import hashlib
import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from harness.contracts import Plugin, Proxy
from harness.plan.code.snapshot import Snapshot, with_parts
from harness.settings.values import format_keys

UNREVISED_SPACES = ("nasnet", "macro", "deepneat", "darts", "nb201", "nbmacro")
"""The built-in spaces that had stored results before any proxy had a `revision`."""
LAST_REVISIONS = dict.fromkeys(UNREVISED_SPACES, 0) | {"nb101": 1, "mnasnet": 1}
"""A later revision changes no score on these built-in spaces, and so stays out of their keys."""


class Identity(BaseModel):
    """Everything about a plug-in that a score depends on."""

    name: str
    version: int
    settings: dict[str, Any]
    source: str = ""
    """The digest of the user's code, so that editing it never brings back old scores."""
    members: dict[str, str] = {}
    """For a space of the user's, the digest of each architecture's network, which stands for
    `source` in its keys. The runner adds each as it meets it."""
    redrawn: bool = False
    """Whether some of those networks came with weights, and were given fresh ones."""
    revision: int = 0
    """A proxy's corrections, with those of the proxies that it holds."""
    kernels: bool = True
    """Results without the kernels are stored apart, or the switch would rule nothing out."""
    unmirrored: bool = False
    """Whether the proxy asks for flips that the data doesn't allow."""
    editions: dict[str, int] = {}
    """For a key whose first result had other inputs or hardware, the number of the one that fits.
    The runner adds each as it finds it."""

    @classmethod
    def of(
        cls,
        name: str,
        plugin: Plugin,
        snapshot: Snapshot | None = None,
        kernels: bool = True,
        withholds_mirror: bool = False,
    ) -> "Identity":
        """The identity of a plug-in under its name."""
        proxies = [each for each in with_parts(plugin) if isinstance(each, Proxy)]
        return cls(
            name=name,
            version=plugin.version,
            settings=plugin.identity(),
            source=(snapshot or Snapshot()).code_of(plugin).digest,
            revision=sum(each.revision for each in proxies),
            kernels=kernels or not proxies,
            unmirrored=withholds_mirror and any(getattr(each, "flip", False) for each in proxies),
        )

    @cached_property
    def text(self) -> str:
        """The name, version and settings, always spelt the same way."""
        return json.dumps([self.name, self.version, self.settings], sort_keys=True)

    @property
    def switches(self) -> str:
        """The keys of a command that change a proxy's scores, and not its seeds."""
        return " kernels=false" * (not self.kernels) + " mirror=false" * self.unmirrored

    def summary(self) -> str:
        """The version, settings and any code of the user's, for people."""
        code = f" code={self.source}" if self.source else ""
        weights = " (fresh weights replace the given ones)" * self.redrawn
        details = f"{format_keys(self.settings)}{code}{self.switches}{weights}".strip()
        return f"version {self.version}: {details}" if details else f"version {self.version}"


Identify = Callable[[str, Plugin], Identity]


def result_key(space: Identity, architecture: str, proxy: Identity, data: str, seed: int) -> str:
    """The store's key. Its first 16 digits, which seed the evaluation, ignore code and revision."""
    what = json.dumps([space.text, architecture, proxy.text, data, seed])
    exact = what + space.members.get(architecture, space.source) + proxy.source + proxy.switches
    last = proxy.revision if space.source else LAST_REVISIONS.get(space.name, proxy.revision)
    if revision := min(proxy.revision, last):
        exact += f" revision={revision}"
    key = "".join(hashlib.sha256(text.encode()).hexdigest()[:16] for text in (what, exact))
    return f"{key}-{proxy.editions[key]}" if key in proxy.editions else key

"""The key that identifies a result."""

import hashlib
import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from pydantic import BaseModel, model_serializer

from harness.contracts import Plugin, Proxy
from harness.plan.code.snapshot import Snapshot, held_by
from harness.settings.values import format_keys

WITHOUT_KERNELS = " kernels=false"
UNREVISED_SPACES = ("nasnet", "macro", "deepneat", "darts", "nb201", "nbmacro")
"""The built-in spaces that had stored results before any proxy had a `revision`."""


class Identity(BaseModel):
    """Everything about a plug-in that a score depends on."""

    name: str
    version: int
    settings: dict[str, Any]
    source: str = ""
    """The digest of the user's code, so that editing it never brings back old scores."""
    members: dict[str, str] = {}
    """In a dictionary of models, the digest that stands for `source` in each one's key."""
    revision: int = 0
    """A proxy's corrections, with those of the proxies that it holds."""

    @model_serializer(mode="wrap")
    def _without_a_neutral_revision(self, dump: Callable[[Any], dict[str, Any]]) -> Any:
        return {name: value for name, value in dump(self).items() if name != "revision" or value}

    @classmethod
    def of(
        cls, name: str, plugin: Plugin, snapshot: Snapshot | None = None, kernels: bool = True
    ) -> "Identity":
        """The identity of a plug-in under its name."""
        code = (snapshot or Snapshot()).code_of(plugin)
        source, members = code.digest, {text: own.digest for text, own in code.members.items()}
        if not kernels and isinstance(plugin, Proxy):
            # Stored apart, or the switch would rule nothing out. The seed stays the same.
            source += WITHOUT_KERNELS
        return cls(
            name=name,
            version=plugin.version,
            settings=plugin.identity(),
            source=source,
            members=members,
            revision=sum(_revisions(plugin)),
        )

    def on(self, space: "Identity") -> "Identity":
        """This proxy on a space. Its corrections don't count where they changed no score."""
        return self if space.is_revised else self.model_copy(update={"revision": 0})

    @property
    def is_revised(self) -> bool:
        """Whether the proxies' corrections may have changed scores on this space."""
        return self.name not in UNREVISED_SPACES or bool(self.source)

    @cached_property
    def text(self) -> str:
        """The name, version and settings, always spelt the same way."""
        return json.dumps([self.name, self.version, self.settings], sort_keys=True)

    def summary(self) -> str:
        """The version, settings and any code of the user's, for people."""
        code = self.source.removesuffix(WITHOUT_KERNELS)
        marks = (f" code={code}" if code else "") + self.source.removeprefix(code)
        details = f"{format_keys(self.settings)}{marks}".strip()
        return f"version {self.version}: {details}" if details else f"version {self.version}"


def _revisions(plugin: Plugin) -> Iterator[int]:
    if isinstance(plugin, Proxy):
        yield plugin.revision
        for part in held_by(plugin):
            yield from _revisions(part)


Identify = Callable[[str, Plugin], Identity]


def result_key(space: Identity, architecture: str, proxy: Identity, data: str, seed: int) -> str:
    """The store's key. Its first 16 digits, which seed the evaluation, ignore code and revision."""
    what = json.dumps([space.text, architecture, proxy.text, data, seed])
    exact = what + space.members.get(architecture, space.source) + proxy.source
    if proxy.revision and space.is_revised:
        exact += f" revision={proxy.revision}"
    return "".join(hashlib.sha256(text.encode()).hexdigest()[:16] for text in (what, exact))

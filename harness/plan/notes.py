"""What a report has to say of its plug-ins."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from harness.adapters.training import is_lower, is_training, lacks_direction, short_name
from harness.contracts import Proxy, Space
from harness.plan.model import DataFacts
from harness.support.text import listed


class Calibrated(Proxy):
    """A proxy that suits only the space and the data that it was made for."""

    @abstractmethod
    def caveats(self, space: str, data: DataFacts) -> Iterator[str]:
        """Sentences, without their subject, on why it may not suit these."""


def on_calibration(label: str, proxy: Proxy, space: str, data: DataFacts) -> Iterator[str]:
    """Why a proxy that was learnt elsewhere may not suit this space and data."""
    if isinstance(proxy, Calibrated):
        yield from (f"{label} {caveat}" for caveat in proxy.caveats(space, data))


def on_proxies(proxies: Mapping[str, Proxy]) -> Iterator[str]:
    """Which scores have had their sign changed."""
    if lower := [label for label, own in proxies.items() if is_lower(own)]:
        yield f"Lower is better for {listed(lower)}, so those scores are shown with a changed sign."


def on_training(reference: Proxy, data: DataFacts) -> Iterator[str]:
    """What is assumed of the user's training function, if that is the ground truth."""
    if not is_training(reference):
        return
    name = short_name(reference)
    if lacks_direction(reference):
        yield (
            f"The ground truth is what {name} gives, with higher as better. If it is a loss, add "
            "lower_is_better=true, which trains nothing again."
        )
    if not data.is_users:
        yield f"The proxies saw {data.name}. If {name} loads other data, give that as data= too."


def on_space(name: str, space: Space[Any], proxies: Mapping[str, Proxy]) -> Iterator[str]:
    """The space's own notes, and whether it can be shrunk."""
    yield from space.report_notes
    shrinking = [
        label
        for label, proxy in proxies.items()
        if (proxy.layers or proxy.channels) and not proxy.features
    ]
    if shrinking and not space.resizable:
        yield (
            f"{name} has no depth or width to shrink, so the layers and channels of "
            f"{listed(shrinking)} have no effect: every network is scored at its full size."
        )

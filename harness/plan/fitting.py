"""Caveats on a proxy that has learnt from some architectures."""

from collections.abc import Iterator, Sequence

from harness.contracts import Proxy
from harness.plan.model import DataFacts
from harness.registry import COMBINED


def caveats(
    name: str, proxy: Proxy, space: str, data: DataFacts, architectures: Sequence[str] = ()
) -> Iterator[str]:
    """Why its scores on this space, data and sample may mislead."""
    if seen := len(set(proxy.fitted_on()) & set(architectures)):
        yield (
            f"{name} was fitted on {seen} of these {len(architectures):,} {space} "
            "architectures, which flatters it. Leave them out with skip=."
        )
    if name != COMBINED:
        return
    facts = proxy.identity()
    if facts["calibrated_on"] != (here := f"{space}/{data.name}"):
        yield (
            f"{name} was calibrated on {facts['calibrated_on']}, and this is {here}. "
            "Scores outside the range that it saw all count alike, so calibrate it again."
        )
    elif facts["fingerprint"] != data.fingerprint:
        yield f"{name} was calibrated on other images, or another image_size=. Calibrate it again."
    if changed := facts["changed_parts"]:
        yield f"{', '.join(changed)} changed after {name} was calibrated. Calibrate it again."

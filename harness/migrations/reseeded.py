"""Version 1 of the zero-cost scores, in which each drew its own random weights."""

from harness.contracts import Proxy


def has_first_version(proxy: Proxy) -> bool:
    """Whether it is one of them, and so computes what its version 1 did from the same seed."""
    is_built_in = type(proxy).__module__ == "proxies.zero_cost"
    return is_built_in and proxy.version == 2 and proxy.shares_weights

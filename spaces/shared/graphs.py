"""Acyclic graphs from node 0 to an output, in which each link leads to a higher number."""

from collections.abc import Collection

Link = tuple[int, int]
"""A source and a target."""


def complete_graph(nodes: int) -> list[Link]:
    """Every link that so many nodes can have, in the order of their targets."""
    return [(source, target) for target in range(nodes) for source in range(target)]


def live_links(links: Collection[Link], output: int) -> list[Link]:
    """Those that lie on a path from the input to the output, in their given order."""
    fed, read = {0}, {output}
    for source, target in sorted(links):
        if source in fed:
            fed.add(target)
    for source, target in sorted(links, reverse=True):
        if target in read:
            read.add(source)
    return [(source, target) for source, target in links if source in fed and target in read]

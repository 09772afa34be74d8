"""The graph of a network's layers, and statistics of its paths. They know nothing of any space."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from proxies.shared.anatomy import Description, Kind, Operation
from proxies.structure import AT_STAGES, FEATURES, QUANTITIES, STAGES

Graph = dict[Operation, list[Operation]]
"""Each layer's sources, in running order. An entry has none, and the last layer is the output."""

_ASSOCIATIVE = ("add", "cat")


def live_graph(description: Description) -> Graph:
    """Without the branches that are multiplied by zero. It is empty if no path is left."""
    graph: Graph = {}
    cut: set[Operation] = set()
    for operation in description.operations:
        # A formula such as `x * x.sigmoid()` is one layer, and not two paths.
        reads = [operation.start] if operation.parts and operation.start else operation.sources
        sources, reads_zero = [each for each in reads if each in graph], not cut.isdisjoint(reads)
        # A path starts where token ids become numbers, and goes on through values of any type.
        if not (operation.is_signal or sources or reads_zero):
            continue
        if operation.is_zero or (reads_zero and (operation.name == "mul" or not sources)):
            cut.add(operation)
        else:
            graph[operation] = sources
    return _with_whole_merges(_leading_to(description.output, graph))


def _leading_to(output: Operation | None, graph: Graph) -> Graph:
    needed = {output}
    for operation in reversed(graph):
        if operation in needed:
            needed.update(graph[operation])
    return {operation: sources for operation, sources in graph.items() if operation in needed}


def _with_whole_merges(graph: Graph) -> Graph:
    """`a + b + c` runs as two sums, but merges three equal branches."""
    readers = Counter(source for sources in graph.values() for source in sources)
    merged: Graph = {}
    for operation, sources in graph.items():
        merged[operation] = []
        for source in sources:
            is_same_merge = source.name == operation.name and source.name in _ASSOCIATIVE
            is_inner = is_same_merge and readers[source] == 1 and not source.parts
            merged[operation] += merged.pop(source) if is_inner else [source]
    return merged


Floats = NDArray[np.float64]


def features_of(graph: Graph) -> dict[str, float]:
    """Every feature. All are 0 for a network that no signal gets through."""
    features = dict.fromkeys(FEATURES, 0.0)
    if graph:
        features |= _along_paths(graph)
    if layers := [each for each in graph if each.kind is Kind.WEIGHTED]:
        features |= _sizes(graph, layers) | _by_resolution(layers)
    # Equal networks must tie, in whichever order their branches were summed.
    return {name: float(f"{value:.9g}") for name, value in features.items()}


def _quantities(layer: Operation) -> dict[str, float]:
    is_weighted, reach = layer.kind is Kind.WEIGHTED, _reach(layer)
    is_spatial = is_weighted and reach > 0
    # Written out, attention is two products without weights.
    is_half = layer.kind is Kind.PRODUCT and len(layer.sources) > 1
    return {
        "weighted": is_weighted,
        "spatial": is_spatial,
        "dense": is_spatial and layer.settings["groups"] == 1,
        "pooling": layer.kind is Kind.POOL and reach > 0 and layer.positions > 1,
        "activation": layer.kind is Kind.ACTIVATION,
        "attention": 0.5 if is_half else layer.kind is Kind.ATTENTION,
        "reach": reach,
        "weights": sum(weight.matrix.numel() for weight in layer.weights),
    }


def _reach(layer: Operation) -> float:
    """How far its window spreads a signal: (kernel - 1) x dilation, as the mean over the axes."""
    if "kernel_size" not in layer.settings or (layer.kind is Kind.POOL and layer.positions == 1):
        return 0
    kernel, dilation = (np.array(layer.settings[key]) for key in ("kernel_size", "dilation"))
    return float(np.mean((kernel - 1) * dilation))


def _along_paths(graph: Graph) -> dict[str, float]:
    """One pass in running order, which keeps each statistic of the paths that end at a layer."""
    sums: dict[Operation, Floats] = {}
    paths: dict[Operation, int] = {}
    total = np.zeros(len(QUANTITIES))
    for layer, sources in graph.items():
        paths[layer] = sum(paths[source] for source in sources) or 1
        before = np.zeros((4, len(QUANTITIES)))
        if len(sources) == 1:
            before = sums[sources[0]]
        elif sources:
            least, most, walk, mean = np.stack([sums[source] for source in sources], axis=1)
            shares = np.array([paths[source] / paths[layer] for source in sources])
            before = np.array([least.min(0), most.max(0), walk.mean(0), shares @ mean])
        quantities = _quantities(layer)
        own = np.array([quantities[name] for name in QUANTITIES], float)
        sums[layer], total = before + own, total + own
    rows = zip(("least", "most", "walk", "mean", "total"), [*sums[layer], total], strict=True)
    return {"paths": math.log2(paths[layer])} | {
        f"{name}_{kind}": value
        for kind, row in rows
        for name, value in zip(QUANTITIES, row, strict=True)
    }


def _width(layer: Operation) -> int:
    return layer.shape[layer.channel_axis]


def _sizes(graph: Graph, layers: Sequence[Operation]) -> dict[str, float]:
    """Widths leave out the head, which the data decides."""
    body = layers[:-1] or layers
    widths = {layer: _width(layer) for layer in body}
    narrowest: dict[Operation, float] = {}
    for layer, sources in graph.items():
        before = max((narrowest[source] for source in sources), default=max(widths.values()))
        narrowest[layer] = min(before, widths.get(layer, before))
    shared = {weight.identity: weight.matrix.numel() for each in layers for weight in each.weights}
    return {
        "weights": sum(shared.values()),
        "multiply_adds": sum(part.macs for each in graph for part in (each, *each.parts)),
        "width_mean": float(np.mean(np.log2(list(widths.values())))),
        "width_most": max(widths.values()),
        "width_bottleneck": narrowest[layer],
    }


def _by_resolution(layers: Sequence[Operation]) -> dict[str, float]:
    """What the layers on the smallest maps hold, those on the next smallest, and the others."""
    maps = [layer for layer in layers if layer.positions > 1] or layers
    # Rounded, so that a class token or a lack of padding doesn't start another stage.
    sizes = [round(math.log2(max(layer.positions, 1))) for layer in maps]
    stages = dict(zip(sorted(set(sizes)), ("late", "middle"), strict=False))
    features = dict.fromkeys((f"{name}_{stage}" for name in AT_STAGES for stage in STAGES), 0.0)
    for layer, size in zip(maps, sizes, strict=True):
        stage, own = stages.get(size, "early"), _quantities(layer)
        for name in AT_STAGES:
            features[f"{name}_{stage}"] += own[name]
    return features | {"resolution": float(np.mean(sizes))}

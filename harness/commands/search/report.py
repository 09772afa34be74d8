"""A search's report and tables."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from harness.commands.search import figures
from harness.commands.search.nsga2 import Box
from harness.commands.search.objectives import LATENCY, SCORED_MACS, SearchResult, front_of
from harness.commands.search.session import FILE_NAME, Search
from harness.render.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Figure,
    Heading,
    Notes,
    Paragraph,
    TableBlock,
    Verdict,
    write_csv,
    write_report,
)
from harness.settings.values import format_command, format_keys
from harness.support.text import count, duration

MAX_DRAWN_EDGES = 400
UNITS = {
    "macs": "multiply-adds",
    "scored_macs": "multiply-adds in the scored network",
    "params": "parameters",
    "latency_ms": "ms",
}


def publish(result: SearchResult, search: Search, stage: Path) -> None:
    """Write the tables and both reports."""
    for name in ("history", "front", "random", "hypervolume", "fidelity"):
        if len(rows := getattr(result, name)) or name in ("history", "front"):
            write_csv(rows.drop(columns="cost", errors="ignore"), stage / f"{name}.csv")
    listing = "".join(f"{text}\n" for text in result.front.architecture)
    (stage / "front.txt").write_text(listing, encoding="utf-8")
    title = f"Search of {search.space_name} with {search.label}"
    setting = (
        f"Data: {search.experiment.data.title}. Preset: {search.settings.preset}. "
        f"Costs measured on: {_hardware(search)}."
    )
    write_report(Document(title, list(_blocks(result, search)), setting), stage)


def verdict(result: SearchResult, search: Search) -> list[str]:
    """The conclusions, most important first."""
    history, front = result.history, result.front
    if front.empty:
        return [f"There is no front: {count(len(history), 'architecture')} gave no score."]
    ends = [
        f"{row.score:.4g} at {_cost(row.cost, search)}" for _, row in front.iloc[[0, -1]].iterrows()
    ]
    lines = [
        f"After {count(len(history), 'evaluation')} ({duration(history.seconds.sum())} in the "
        f"proxy), the front has {count(len(front), 'architecture')}, scoring "
        f"{' to '.join(dict.fromkeys(ends))}."
    ]
    methods = _comparison(result)
    if len(methods) > 1:
        ours, theirs = methods.hypervolume
        lines.append(
            f"By the proxy's own score, the hypervolume is {ours:.3f}, and random search's is "
            f"{theirs:.3f} at {count(len(result.random), 'evaluation')}. This is one seed."
        )
    lines += [
        f"True {search.truth.metric} of the {row.method} front: {row.pick:.2f} for its top-scoring "
        f"architecture, and {row.best:.2f} at best."
        for _, row in methods.dropna(subset="best").iterrows()
    ]
    for _, row in result.fidelity.iterrows():
        rho = Cell.estimate(row, "spearman")
        shown = "undefined (too few, or constant)" if math.isnan(row.spearman) else rho
        lines.append(f"Spearman with the truth on the {row['sample']}: {shown}, n={row.n}.")
    if unknown := int(front.truth.isna().sum()):
        lines.append(
            f"{unknown} of the front's {len(front)} have no ground truth, so this report can't say "
            "whether the search helped. Add truth=train to train them; the search is not repeated."
        )
    return lines


def picks(front: pd.DataFrame) -> dict[str, "pd.Series[Any]"]:
    """The front's two ends, and the member whose cost is nearest to halfway between them."""
    if len(front) < 3:
        names = ["Small", "Large"] if len(front) == 2 else ["Only"]
        return {name: row for name, (_, row) in zip(names, front.iterrows(), strict=True)}
    distance = (front.cost.iloc[1:-1] - front.cost.iloc[[0, -1]].mean()).abs()
    places = {"Small": 0, "Medium": 1 + int(distance.argmin()), "Large": -1}
    return {name: front.iloc[place] for name, place in places.items()}


def _blocks(result: SearchResult, search: Search) -> Iterator[Block]:
    yield Verdict(result.verdict)
    yield Notes(result.notes)
    if len(result.front):
        yield from _front(result, search)
        yield from _picks(result, search)
        yield from _hypervolume(result)
        yield from _truth(result, search)
    yield Heading("Method")
    yield _method(search)
    yield Paragraph("To resume or repeat this search:")
    again = {"out": search.out, "store": search.settings.store}
    yield Code(format_command("python -m harness search", again, search.out / FILE_NAME))


def _method(search: Search) -> Facts:
    settings, objectives, data = search.settings, search.objectives, search.experiment.data
    proxy, space = search.proxy, search.space
    network = "scored" if objectives.cost == SCORED_MACS else "full-size"
    method = {
        "Search": (
            f"NSGA-II, population {settings.population}, {settings.generations} generations, "
            f"seed {settings.seed}; each architecture is evaluated once"
        ),
        "Proxy": f"{search.label}, version {search.record.proxy_version}: "
        f"{format_keys(proxy.identity())}",
        "Space": f"{search.space_name}, version {space.version}: {format_keys(space.identity())}",
        "Cost": f"{objectives.cost} of the {network} network",
        "Data": f"{data.description} (fingerprint {data.fingerprint})",
        "Ground truth": search.truth.source,
        "Hardware": _hardware(search),
        "Software": "; ".join(sorted(set(objectives.scorer.so_far().software) - {""})),
    }
    if places := objectives.hardware(LATENCY):
        method["Latency"] = f"median forward pass at batch {settings.latency_batch}, on {places[0]}"
    return Facts(method)


def _hardware(search: Search) -> str:
    return "; ".join(search.objectives.hardware("score")) or "nothing yet"


def _front(result: SearchResult, search: Search) -> Iterator[Block]:
    yield Heading("The front")
    yield Figure(
        "front",
        figures.fronts(result.history, search.label, search.objectives.cost),
        "Grey points are all that was evaluated. Each line is the best found by that generation.",
    )
    formats = {"generation": "d", "score": ".4g", "macs": ",.0f", "params": ",.0f"}
    formats |= {"scored_macs": ",.0f", "latency_ms": ".3g", "truth": ".2f"}
    known = result.front.dropna(axis="columns", how="all")
    shown = [column for column in formats if column in known]
    rows = [
        [*(Cell.number(row[c], formats[c]) for c in shown), row.architecture]
        for _, row in result.front.iterrows()
    ]
    caption = "The search kept these for their scores, so a noisy proxy's scores here are too high."
    yield TableBlock([*shown, "architecture"], rows, caption)


def _picks(result: SearchResult, search: Search) -> Iterator[Block]:
    yield Heading("Picks")
    yield Paragraph(
        "Picked by cost, without the truth. The other commands accept this text, and "
        "architectures=front.txt gives run the whole front."
    )
    for name, row in picks(result.front).items():
        yield Heading(f"{name}: score {row.score:.4g} at {_cost(row.cost, search)}", 3)
        yield Code(row.architecture)
        graphs = search.space.diagram(search.space.parse(row.architecture))
        graphs = {title: edges for title, edges in graphs.items() if edges}
        if (size := sum(map(len, graphs.values()))) > MAX_DRAWN_EDGES:
            yield Paragraph(f"With {size:,} edges, it is too large to draw.")
        elif size:
            yield Figure(f"pick-{name}", figures.draw(graphs), "Data flows from left to right.")


def _hypervolume(result: SearchResult) -> Iterator[Block]:
    yield Heading("Hypervolume against cost")
    yield Figure(
        "hypervolume",
        figures.hypervolumes(result.hypervolume),
        "The share that the front dominates of the box around every evaluated score and cost, "
        "with a margin of a tenth. Seconds are summed over workers, and include stored results.",
    )
    if result.random.empty:
        yield Paragraph("Add baseline=true to compare with random search.")
        return
    methods = _comparison(result).dropna(axis="columns", how="all")
    names = {"pick": "truth of top score", "best": "best truth", "true": "true hypervolume"}
    yield TableBlock.of(
        methods.rename(columns=names),
        "Both methods start from the same first generation, and choose their fronts by the proxy. "
        "One seed can't show which is better in general.",
    )


def _truth(result: SearchResult, search: Search) -> Iterator[Block]:
    found = _judged_fronts(result)
    if not found and result.fidelity.empty:
        return
    yield Heading("Against the truth")
    if found:
        plot = figures.true_fronts(found, search.objectives.cost, search.truth.metric)
        yield Figure("true-front", plot, "The fronts that the proxy chose, by their ground truth.")
    if result.fidelity.empty:
        return
    samples = {"final generation": result.final, "random sample": result.sample}
    panels, rows = {}, []
    for _, row in result.fidelity.iterrows():
        name, rho = row["sample"], Cell.estimate(row, "spearman")
        panels[f"{name.capitalize()}: Spearman {rho.text}, n={row.n}"] = samples[name]
        truth = samples[name].truth
        span = f"{truth.min():.4g} to {truth.max():.4g}"
        rows.append([name, Cell(str(row.n), row.n), rho, Cell.number(row.kendall), span])
    yield Figure("fidelity", figures.fidelity(panels, search.label, search.truth.metric))
    yield TableBlock(
        ["sample", "n", "Spearman [95%]", "Kendall", "range of the truth"],
        rows,
        "A final generation is spread along the front, where score rises with size, so its "
        "correlation says little about a random sample. Its members are relatives that were "
        "chosen by their scores, so it has no interval.",
    )


def _judged_fronts(result: SearchResult) -> dict[str, pd.DataFrame]:
    """By method. A front is judged by the truth only if all of it has some."""
    both = {"NSGA-II": result.front, "random": front_of(result.random)}
    return {name: rows for name, rows in both.items() if len(rows) and rows.truth.notna().all()}


def _comparison(result: SearchResult) -> pd.DataFrame:
    """A row for each method."""
    methods = result.hypervolume.groupby("method", sort=False).tail(1).drop(columns="generation")
    judged = _judged_fronts(result)
    points = {name: rows[["truth", "cost"]] for name, rows in judged.items()}
    volumes = {}
    if len(points) > 1:
        box = Box.around(pd.concat(points.values()))
        volumes = {name: box.hypervolume(rows) for name, rows in points.items()}
    return methods.assign(
        pick=methods.method.map({name: rows.truth.iloc[-1] for name, rows in judged.items()}),
        best=methods.method.map({name: rows.truth.max() for name, rows in judged.items()}),
        true=methods.method.map(volumes),
    )


def _cost(value: float, search: Search) -> str:
    spec = ".3g" if search.objectives.cost == LATENCY else ",.0f"
    return f"{value:{spec}} {UNITS[search.objectives.cost]}"

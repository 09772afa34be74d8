"""Choosing a space's ground truth, and saying where it doesn't describe the study."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from harness import registry
from harness.adapters.figure_names import names_of_figure
from harness.adapters.functions import own_function
from harness.adapters.training import is_training, lacks_direction
from harness.contracts import InputError, Neutral, Proxy, Space, Table
from harness.data.downloads import fetch
from harness.migrations.studies import upgrade_table
from harness.plan.model import DataFacts
from harness.settings.config import SIZE
from harness.settings.truth import TruthSource
from harness.settings.values import format_value, revise
from harness.support.files import load_json
from harness.support.text import listed, unknown
from harness.tables.names import measure_of
from harness.tables.truth import read_truth, table_of

KEYWORDS = ("table", "train", "none")
MIN_CURVES, FALLING = 4, 0.8
"""Among so many trainings, this share must end below its start to look like a loss."""


class NoTable(InputError):
    """The space has no table of its own that fits."""


def check_truth(truth: TruthSource, spaces: Iterable[Space[Any]] = ()) -> None:
    """Refuse a missing file, and a table that none of `spaces` has, or by default no space."""
    if not (truth.names or (truth.kind == "file" and not truth.path.is_file())):
        return
    named = registry.spaces()
    kinds = [type(space) for space in spaces] or map(named.load, named.targets)
    published = list(dict.fromkeys(data for kind in kinds for data in kind.published_data))
    for name in truth.names or [truth.text]:
        if name not in published and len(truth.names) > 1:
            raise unknown("published table in truth=", name, published or KEYWORDS)
        if name not in published:
            raise unknown("truth file or keyword", name, [*KEYWORDS, *published])


def check_direction(reference: Proxy, rows: Iterable[Mapping[str, Any]] = ()) -> None:
    """Refuse to take higher as better where a training function seems to give a loss.

    Its source may say so, and otherwise the `rows` of its epochs.
    """
    if not (is_training(reference) and lacks_direction(reference)):
        return
    check_rises(rows)
    for names in names_of_figure(own_function(type(reference).function)):
        measures = {measure_of(name): name for name in names}
        if measures.keys() & {"accuracy", "higher"}:
            return
        if lower := measures.keys() & {"loss", "error", "lower"}:
            raise _like_a_loss(f"its figure comes from {min(measures[each] for each in lower)}")


def check_rises(epochs: Iterable[Mapping[str, Any]]) -> None:
    """Refuse the rows of trainings whose figure nearly always fell."""
    runs: dict[tuple[str, int], list[float]] = {}
    for row in epochs:
        if row["status"] == "ok":
            runs.setdefault((row["architecture"], row["seed"]), []).append(row["score"])
    fell = sum(run[-1] < run[0] for run in runs.values())
    if len(runs) >= MIN_CURVES and fell >= FALLING * len(runs):
        raise _like_a_loss(f"it fell in {fell:,} of {len(runs):,} trainings, which are stored")


def _like_a_loss(reason: str) -> InputError:
    return InputError(
        f"your training function seems to give a loss, since {reason}. Add lower_is_better=true, "
        "or lower_is_better=false if higher is better."
    )


def find_tables(
    truth: TruthSource, name: str, space: Space[Any], data: DataFacts
) -> tuple[list[Table], list[str]]:
    """The tables that `truth=` means, if it means any, with notes on how they were read."""
    if truth.kind == "table":
        named = [named_table(name, space, each) for each in truth.names]
        return named or [own_table(name, space, data)], []
    if truth.kind == "file":
        table, notes = _read_file(truth, name, space, data)
    elif truth.kind == "given" and truth.given is not None:
        table, notes = table_of(
            truth.given, space, data.name, len(data.class_names), truth.lower_is_better
        )
    elif truth.kind == "given":
        raise InputError(
            "this study's ground truth was given in Python. Give it again there, as in "
            'truth={"small": 71.2}, or name a file with truth=.'
        )
    else:
        return [], []
    return [table], notes


def _read_file(
    truth: TruthSource, name: str, space: Space[Any], data: DataFacts
) -> tuple[Table, list[str]]:
    if not truth.can_grow:
        table = load_table(truth.path)
        if table.space not in ("", name):
            raise InputError(f"{truth.path} describes the space {table.space}, not {name}")
        return table, []
    table, notes = read_truth(truth.path, space, len(data.class_names), truth.lower_is_better)
    size, keys = "", "data="
    if space.resizable:
        size = f" at layers={space.layers} channels={space.channels}"
        keys = f"data=, {name}.layers= and {name}.channels="
    return table, [
        *notes,
        f"{truth.path.name} is taken to describe {name}{size} on {data.name}, which the proxies "
        f"saw. If it doesn't, set {keys}.",
    ]


def trained_table_name(space: str) -> str:
    """The file in which `truth=train` saves a space's table."""
    return f"reference-{space.rpartition(':')[2]}.json"


def load_table(path: Path) -> Table:
    """Read a table as `truth=train` writes it."""
    return load_json(Table, path, "a reference table", upgrade_table)


def source_of(table: Table) -> str:
    """What a table measures, how it was trained and by whom, for a report's method."""
    what = table.metric + (f" on {table.data}" if table.data else "")
    return "; ".join(filter(None, [what, table.recipe, table.credit]))


def at_table_size(space: Space[Any], table: Table | None, asked: dict[str, Any]) -> Space[Any]:
    """The space at the size that its references were trained at, unless the user set another."""
    settings = table.space_settings if table and space.resizable else {}
    return revise(space, **{k: settings[k] for k in SIZE if k in settings and k not in asked})


def mismatches(
    name: str, space: Space[Any], table: Table, data: DataFacts, proxies: Collection[Proxy] = ()
) -> list[str]:
    """A sentence for each way in which the table describes something else than the proxies saw."""
    notes = []
    # What is learnt from sizes and wiring alone is the same whatever the study's images.
    only_count = all(proxy.counts_size for proxy in proxies)
    sees_data = not (only_count and any(proxy.features for proxy in proxies))
    is_other_data = table.data_fingerprint != data.fingerprint and not _same_name(table, data)
    if table.data and is_other_data and sees_data:
        other = "another copy of the data" if table.data == data.name else table.data
        notes.append(
            f"The ground truth for {name} was measured on {other}, but the proxies saw {data.name}."
            + ("" if table.class_names == data.class_names else " These are different tasks.")
        )
    if table.space_version not in (None, space.version):
        notes.append(
            f"The ground truth for {name} describes version {table.space_version} of the space, "
            f"and this is version {space.version}."
        )
    # Both leave out a setting at its neutral value. A table that states no settings says nothing.
    neutral = Neutral.values_of(space) if table.space_settings else {}
    trained = neutral | table.space_settings
    notes += [
        f"The ground truth for {name} has {key}={format_value(trained[key])}, "
        f"and this study has {key}={format_value(value)}."
        for key, value in (neutral | space.identity()).items()
        if trained.get(key, value) != value
    ]
    return notes


def _same_name(table: Table, data: DataFacts) -> bool:
    """Published tables have no fingerprint. A folder is not the original, whatever its name."""
    return not table.data_fingerprint and table.data == data.name and not data.is_users


def own_table(name: str, space: Space[Any], data: DataFacts) -> Table:
    """The shipped or published table that suits the data best."""
    tables = [load_table(path) for path in space.shipped_tables]
    if same := [each for each in space.published_data if _is_data(each, space, data)]:
        tables.append(named_table(name, space, same[0]))
    elif published := space.published_table(fetch):
        tables.append(published)
    if not tables:
        raise NoTable(
            f"{name} has no table of ground truth. Use truth=train to train one, "
            "truth=<file.csv> or in Python a dictionary for your own, or truth=none for scores "
            "alone."
        )
    return max(
        tables,
        key=lambda t: (t.data_fingerprint == data.fingerprint, t.class_names == data.class_names),
    )


def named_table(name: str, space: Space[Any], data: str) -> Table:
    """The space's published table on the data set of this name."""
    if data in space.published_data:
        is_first = data == next(iter(space.published_data))
        if table := space.published_table(fetch, **({} if is_first else {"data": data})):
            return table
    others = [each for each in space.published_data if each != data]
    raise NoTable(
        f"{name} has no published table on {data}."
        + (f" Its accuracies are on {listed(others)}." if others else "")
    )


def _is_data(published: str, space: Space[Any], data: DataFacts) -> bool:
    """Whether the study's data is this data set, or a copy that has the same classes."""
    classes = space.published_data[published]
    is_named = data.name == published and not data.is_users
    return is_named or (bool(classes) and classes == data.class_names)

"""`list`: every proxy, space, data set and setting, with defaults."""

from typing import Any

import pandas as pd
from pydantic import BaseModel
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from harness import registry
from harness.contracts import InputError
from harness.data.catalogue import DESCRIPTIONS
from harness.settings.config import SIZE
from harness.settings.models import RunSettings
from harness.settings.values import format_value
from harness.support.console import Console
from harness.support.text import plain, unknown

COLUMNS = ["kind", "name", "summary", "setting", "quick", "paper", "description"]


def catalogue() -> pd.DataFrame:
    """A row for each setting of each proxy, space and data set, and of `run` itself."""
    rows = _rows("command", "run", RunSettings)
    rows += [["data", name, summary, "", "", "", ""] for name, summary in DESCRIPTIONS.items()]
    kinds: list[registry.Registry[Any]] = [registry.spaces(), registry.proxies()]
    for kind in [*kinds, registry.references()]:
        for name in dict.fromkeys([*kind.targets, *kind.unlisted]):
            if name == registry.COMBINED:  # which only `calibrate` makes
                continue
            try:
                rows += _rows(kind.kind, name, kind.load(name))
            except InputError as error:  # one broken plug-in shouldn't hide the others
                rows.append([kind.kind, name, str(error), "", "", "", ""])
    return pd.DataFrame(rows, columns=COLUMNS)


def listing(only: str | None = None, /, **keys: Any) -> pd.DataFrame:
    """The catalogue, or the rows of one name."""
    if keys:
        raise InputError("list takes no settings, only an optional name: list rwe")
    rows = catalogue()
    if only is not None and only.lower() not in set(rows.name):
        raise unknown("name", only, dict.fromkeys(rows.name))
    return rows if only is None else rows[rows.name == only.lower()]


def present(rows: pd.DataFrame) -> int:
    """Print the result, and return the exit status."""
    console = Console()
    for (kind, name, summary), own in rows.groupby(["kind", "name", "summary"], sort=False):
        console.print(Text.assemble((f"{kind} {name}", "bold"), ": ", plain(str(summary))))
        if own.setting.iloc[0]:
            table = Table("setting", "quick", "paper", "meaning", box=None, header_style="dim")
            for cells in own[COLUMNS[3:]].itertuples(index=False):
                table.add_row(*(Text(plain(cell), overflow="fold") for cell in cells))
            console.print(Padding(table, (0, 0, 1, 1), expand=False))
    return 0


def _rows(kind: str, name: str, model: type[BaseModel]) -> list[list[str]]:
    summary, paper = (model.__doc__ or "").strip().partition("\n")[0], getattr(model, "paper", {})
    rows = []
    for key, field in model.model_fields.items():
        if key in SIZE and not getattr(model, "resizable", True):
            continue
        quick = "required" if field.is_required() else field.get_default(call_default_factory=True)
        values = [format_value(quick), format_value(paper.get(key, quick)), field.description or ""]
        rows.append([kind, name, summary, key, *values])
    return rows or [[kind, name, summary, "", "", "", ""]]

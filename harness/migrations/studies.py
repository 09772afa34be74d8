"""Reference tables, and `study.json`, which holds some."""

from typing import Any


def upgrade_table(table: dict[str, Any]) -> dict[str, Any]:
    """Version 2 added `editions` and `seconds`, and version 3 `validation`. All may be empty."""
    return table | {"format": 3}


def upgrade_study(study: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had older tables, and called the user's own data a folder."""
    study["data"]["is_users"] = study["data"].pop("is_folder")
    for space in study["spaces"].values():
        space["table"] = upgrade_table(space["table"]) if space.get("table") else None
        space["other_tables"] = list(map(upgrade_table, space.get("other_tables", ())))
    return study | {"format": 2}

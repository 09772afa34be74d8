"""Reference tables, and `study.json`, which holds some."""

import shlex
from typing import Any


def upgrade_table(table: dict[str, Any]) -> dict[str, Any]:
    """Version 2 added `editions` and `seconds`, and version 3 `validation`. All may be empty."""
    return table | {"format": 3}


def upgrade_study(study: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had older tables, a command in place of its keys, and another name for a field."""
    words = [] if study.pop("from_python", False) else shlex.split(study.pop("command", ""))
    study["keys"] = dict(word.split("=", 1) for word in words if "=" in word)
    study["data"]["is_users"] = study["data"].pop("is_folder")
    for space in study["spaces"].values():
        space["table"] = upgrade_table(space["table"]) if space.get("table") else None
        space["other_tables"] = list(map(upgrade_table, space.get("other_tables", ())))
    return study | {"format": 2}

"""Reference tables, and `study.json`, which holds some."""

import shlex
from typing import Any

WITHOUT_KERNELS = " kernels=false"
"""How version 1 ended the `source` of a proxy that ran on plain torch."""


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
    learnt = [space.get("structure") for space in study["spaces"].values()]
    for proxy in filter(None, [*study["proxies"].values(), study.get("reference"), *learnt]):
        identity = proxy["identity"]
        if (source := identity.get("source", "")).endswith(WITHOUT_KERNELS):
            identity |= {"source": source.removesuffix(WITHOUT_KERNELS), "kernels": False}
    return study | {"format": 2}

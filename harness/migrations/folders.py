"""An output folder's record of its contents, and the record of `search`."""

import csv
import json
import tomllib
from pathlib import Path
from typing import Any

from harness.support.files import read_versioned

Record = dict[str, Any]

MARKERS = {
    "run": ("study.json",),
    "search": ("search.json",),
    "train": ("checkpoint.pt",),
    "tune": ("optuna.journal",),
    "calibrate": ("combined.json",),
    "select": ("selection.json",),
    "simulate": ("simulation.csv", "report.html"),
    "correlate": ("fidelity.tex", "fidelity.csv", "report.html"),
}
"""The first release kept no record. A folder belongs to the first command whose files it has."""
SETTINGS_FILES = {
    "run": "study.json",
    "search": "search.json",
    "tune": "best.toml",
    "calibrate": "combined.toml",
}
SHARED_KEYS = {"spaces", "data", "preset", "seed", "truth"}
LATER_SETTINGS = {"increment": None, "squeeze_excite": False, "padding": 1}
"""Settings that the built-in spaces gained after the first release, at the values of its time."""


def upgrade_contents(out: Path, contents: Record) -> Record:
    """Version 1 had a hash for each file, and didn't say whether the report was partial."""
    missing = sum(row.get("status") == "missing" for row in csv_rows(out / "scores.csv"))
    return contents | {"format": 2, "files": list(contents["files"]), "missing": missing}


def unrecorded_contents(out: Path) -> Record | None:
    """The record of a folder that has none. Its `files` are those without a fixed name."""
    found = (name for name, files in MARKERS.items() if all((out / f).exists() for f in files))
    if (command := next(found, None)) is None:
        return None
    files: list[str] = []
    definition: Record = {}
    if (listing := out / "figures" / ".written").exists():
        names = [*listing.read_text(encoding="utf-8").split(), listing.name]
        files = [f"figures/{Path(name).name}" for name in names]
    if command in SETTINGS_FILES and (path := out / SETTINGS_FILES[command]).exists():
        is_json = path.suffix == ".json"
        saved = read_versioned(path, "a study file", json.loads if is_json else tomllib.loads, 2)
        if is_json:
            definition = _definition(saved)
        else:  # these describe the held-out side, so only some of their keys are the command's
            shared = SHARED_KEYS | ({"proxies"} if command == "tune" else set())
            definition = {"settings": {key: saved[key] for key in shared & saved.keys()}}
        if command == "run" and saved.get("reference"):
            files += [f"reference-{name.rpartition(':')[2]}.json" for name in saved["spaces"]]
    return upgrade_contents(out, {"command": command, "definition": definition, "files": files})


def upgrade_search(record: Record) -> Record:
    """Version 1 also held its plug-ins' identities, of which only the proxy's version is read."""
    return record | {"format": 2, "proxy_version": record["identity"]["score"]["version"]}


def _definition(saved: Record) -> Record:
    """From a `study.json` or a `search.json`."""
    nested = saved.get("settings", {})
    settings: Record = {"kernels": True}
    for key, value in nested.items():
        if not isinstance(value, dict):
            settings[key] = value
        elif key != "vary":
            later = LATER_SETTINGS if key in saved.get("spaces", nested.get("spaces", ())) else {}
            settings |= {f"{key}.{name}": each for name, each in (later | value).items()}
    if "spaces" not in saved:
        return {"settings": settings}
    listed = settings["architectures"]
    settings |= {"proxies": list(saved["proxies"]), "spaces": list(saved["spaces"])}
    if not isinstance(listed, str) or listed.lower() == "all":
        settings["architectures"] = "a sample"
    given, spaces = saved.get("given", {}), saved["spaces"].values()
    return {
        "settings": settings,
        "defaults": [f"{p}.{key}" for p in given for key in nested[p] if key not in given[p]],
        "fingerprint": saved["data"]["fingerprint"],
        "counts": {
            label: max(s.get("counts", {}).get(label, len(s["architectures"])) for s in spaces)
            for label in saved["proxies"]
        },
    }


def csv_rows(path: Path) -> list[dict[str, str]]:
    """Those of a table that the folder may lack."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return list(csv.DictReader(file))

"""The record of `select`."""

from pathlib import Path

from harness.migrations.folders import Record, csv_rows


def upgrade_record(out: Path, record: Record) -> Record:
    """Up to version 2, every run was full, and the user's results were apart from the picks."""
    if record["format"] == 1:
        record = _from_version_1(out, record)
    results, in_file = record.get("results", {}), record.get("in_file", [])
    for pick in record.get("picks", []):
        if (text := pick["architecture"]) in results:
            pick["result"] = {"value": results[text], "in_file": text in in_file}
    return record | {"format": 3}


def _from_version_1(out: Path, record: Record) -> Record:
    """Version 1 chose on the reported figure, and only `picks.csv` kept the user's results."""
    waiting = out / "next.txt"
    awaited = waiting.read_text(encoding="utf-8").splitlines() if waiting.exists() else []
    results = {}
    for row in [] if record.get("table") else csv_rows(out / "picks.csv"):
        # A name that looks like a formula was written with an apostrophe.
        text = row["architecture"].removeprefix("'")
        if text not in awaited:
            results[text] = row["truth"] or None
    on_validation = False if record.get("picks") else None
    return record | {"on_validation": on_validation, "results": results, "in_file": list(results)}

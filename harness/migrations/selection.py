"""The record of `select`."""

from pathlib import Path

from harness.migrations.folders import Record, upgrade_selection


def upgrade_record(out: Path, record: Record) -> Record:
    """Up to version 2, every run was full, and the user's results were apart from the picks."""
    if record["format"] == 1:
        record = upgrade_selection(out, record)
    results, in_file = record.get("results", {}), record.get("in_file", [])
    for pick in record.get("picks", []):
        if (text := pick["architecture"]) in results:
            pick["result"] = {"value": results[text], "in_file": text in in_file}
    return record | {"format": 3}

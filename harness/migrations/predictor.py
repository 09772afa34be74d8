"""`combined.json`."""

from typing import Any


def upgrade_predictor(saved: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had no `relevance`, and weighed all features alike."""
    model = saved["model"]
    relevance = [1 / len(row) for row in model["examples"][:1] for _ in row]
    return saved | {"format": 2, "model": model | {"relevance": relevance}}

"""verdict.json: each space's verdict, for programs."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.analyse.evidence import Evidence
from harness.analyse.verdict import Judgement
from harness.reporting.larger_study import LargerStudy

FORMAT = 1
_BEST_BET = ("spearman", "spearman_low", "spearman_high", "chance_p", "seconds")
_TRUTH = ("truth_min", "truth_max", "ceiling")


def write_verdict(spaces: Mapping[str, Judgement], evidence: Evidence, path: Path) -> None:
    """Every top-level key is a space's name, so each entry carries the format's version."""
    entries = {space: _entry(found, evidence) for space, found in spaces.items()}
    path.write_text(json.dumps(entries, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def _entry(found: Judgement, evidence: Evidence) -> dict[str, Any]:
    best = found.best.to_dict() if found.best_bet else {}
    truth = found.rows.iloc[0]
    needed, to_separate = found.architectures_needed, found.architectures_to_separate
    larger = needed or to_separate
    step = LargerStudy(found, evidence).step(larger) if larger else None
    return {
        "format": FORMAT,
        "recommended": found.recommended,
        "architectures_needed": needed,
        "outcome": found.outcome,
        "best_bet": best.get("proxy"),
        "n": best.get("n"),
        **{name: _number(best.get(name, math.nan)) for name in _BEST_BET},
        "rivals": list(found.rivals["proxy"]),
        "architectures_to_separate": to_separate,
        "command": step.command if step else None,
        "trainings": step.trainings if step else None,
        **{name: _number(truth[name]) for name in _TRUTH},
        "near_chance": bool(truth.near_chance),
    }


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None

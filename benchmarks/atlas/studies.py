"""Running the atlas's studies, and joining their scores."""

import tomllib
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import harness
from harness.analyse.evidence import Evidence
from harness.registry import COMBINED
from harness.settings.values import spell_all
from proxies.rwe import RWE

HERE = Path(__file__).parent
REPORTS = HERE.parent.parent / "reports"
SPACES = ("nb201", "nbmacro", "darts")
TUNED = "rwe (tuned)"


def measure(keys: Mapping[str, Any]) -> Evidence:
    """Every proxy's scores on every space. What the store holds is not computed again."""
    tuned = tomllib.loads((REPORTS / "tune-nb201" / "best.toml").read_text())["rwe"]
    frames, notes = zip(*(_study(space, tuned, keys) for space in SPACES), strict=True)
    scores = pd.concat(frames, ignore_index=True)
    hardware = "; ".join(sorted(set(scores.hardware.dropna()) - {""}))
    return Evidence(
        title="The fidelity atlas",
        scores=scores,
        references=pd.DataFrame(columns=["space", "architecture", "seed", "truth"]),
        setting=f"Data: {Path(keys['data']).name}. Costs measured on: {hardware}.",
        notes=list(dict.fromkeys(chain(*notes))),
        method={
            "Proxy settings": {
                "rwe": spell_all(RWE().identity()),
                TUNED: spell_all(tuned),
                "Zero-cost proxies": "The quick preset, with one seed",
                COMBINED: "Calibrated for each space, on 50 architectures that are left out here",
            }
        },
    )


def _study(
    space: str, tuned: dict[str, Any], keys: Mapping[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """One space's scores, and the caveats of its study."""
    study, calibration = HERE / f"{space}.toml", HERE.parent / f"calibrate-{space}.toml"
    with TemporaryDirectory() as folder:
        out = Path(folder)
        cheap = harness.run(study, out=out / "cheap", **keys)
        rwe = harness.run(study, proxies="rwe", rwe=tuned, out=out / "tuned", **keys).scores
        combined = harness.calibrate(calibration, out=out / "combined", **keys).scores
    rwe = rwe[rwe.proxy == "rwe"].assign(proxy=TUNED)
    notes = [note for note in cheap.notes if "quick preset" not in note]
    return pd.concat([cheap.scores, rwe, combined[combined.proxy == COMBINED]]), notes

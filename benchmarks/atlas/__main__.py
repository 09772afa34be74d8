"""Build the fidelity atlas: python -m benchmarks.atlas data=PATH/TO/IMAGES [key=value ...]"""

from pathlib import Path

import pandas as pd

from benchmarks.arguments import read_keys, run_main
from benchmarks.atlas import learning, selection, studies
from benchmarks.atlas.report import write
from benchmarks.atlas.results import SEARCH_SPACES, SPACES, Atlas


def main(words: list[str]) -> None:
    """The keys say where to find the images and where to run. The study files say the rest."""
    keys = read_keys(words)
    out = Path(keys.pop("out", "runs/atlas"))
    out.mkdir(parents=True, exist_ok=True)
    placement = {key: value for key, value in keys.items() if key != "data"}
    selected = (selection.measure(case, placement) for case in selection.CASES)
    atlas = Atlas(
        studies=[studies.measure(space, keys) for space in SPACES],
        curve=pd.concat(learning.measure(space, keys) for space in SEARCH_SPACES),
        selections=pd.concat(selected, ignore_index=True),
    )
    print(f"Report: {write(atlas, out)}")


if __name__ == "__main__":
    run_main(main)

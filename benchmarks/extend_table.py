"""Add a study's finished references to a shipped table: python -m benchmarks.extend_table DIR

The study is the table's own command with skip= set to its rows, and may be unfinished.
"""

import re
import sys
from itertools import takewhile
from pathlib import Path
from typing import Any

from harness import InputError, registry
from harness.contracts import Space, Table
from harness.evaluate.store import open_existing
from harness.experiment.stored import StoredSpace
from harness.plan.model import Plan, study_file
from harness.plan.sample import from_space
from harness.plan.truth import load_table
from harness.settings.values import validate
from harness.support.files import save_json


def extended(table: Table, new: Table, space: Space[Any], hardware: str) -> Table:
    """The table with the next rows of its sample, up to the first that lacks a seed."""
    same = ("data_fingerprint", "space", "space_version", "space_settings")
    is_alike = all(getattr(table, key) == getattr(new, key) for key in same)
    if not is_alike or _recipe(table) != _recipe(new):
        raise InputError("the study has other data, another size or another recipe than the table")
    runs, seeds = new.accuracy | table.accuracy, len(next(iter(table.accuracy.values())))
    sample = from_space(space, len(runs), seed=0)
    # Stopping at a gap keeps the quick networks from being over-represented.
    rows = list(takewhile(lambda text: len(runs.get(text, ())) == seeds, sample.architectures))
    if len(rows) <= len(table.accuracy):
        raise InputError(f"the study has not finished row {len(table.accuracy) + 1} of the sample")
    where = f". Later rows were trained on {hardware}"
    return table.model_copy(
        update={
            "accuracy": {text: runs[text] for text in rows},
            "lineage": {text: sample.lineage[text] for text in rows if sample.lineage},
            "editions": table.editions or (len(table.accuracy),),
            "recipe": table.recipe if where in table.recipe else table.recipe + where,
            "command": re.sub(r"architectures=\d+", f"architectures={len(rows)}", table.command),
        }
    )


def _recipe(table: Table) -> str:
    return table.recipe.partition(". ")[0]


def main(folder: str) -> None:
    """Extend the table of the study's one space."""
    file = study_file(folder)
    plan = Plan.load(file)
    ((name, space),) = plan.spaces.items()
    with open_existing(plan.store(file.parent)) as store:
        stored = StoredSpace(plan, store, space)
        rows, (new,) = stored.references, stored.tables.values()
    hardware = " and ".join(sorted({row["hardware"] for row in rows} - {""}))
    # The study's own settings include those that only steer the sampling, which a table omits.
    sampler = validate(registry.spaces().load(name), plan.settings[name])
    (path,) = sampler.shipped_tables
    table = extended(load_table(Path(path)), new, sampler, hardware)
    save_json(table, Path(path))
    print(f"{name} now has {len(table.accuracy)} architectures.")


if __name__ == "__main__":
    main(*sys.argv[1:])

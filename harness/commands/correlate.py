"""`correlate`: the full report for anyone's table of scores, with no training."""

import hashlib
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from harness.commands.settings import CorrelateSettings
from harness.contracts import InputError
from harness.plan.definition import Definition
from harness.plan.folder import OUTPUTS, Folder
from harness.registry import KINDS
from harness.reporting.result import Result, publish, show
from harness.settings.config import default_folder
from harness.settings.sources import gather
from harness.settings.values import validate
from harness.support.console import Console
from harness.support.files import relative
from harness.support.names import DATA, Names
from harness.support.text import unknown
from harness.tables.scores import Choices, read_evidence

STUDY_KEYS = {"truth", "sheet"}
"""With the table, these make it another study. The others correct how it is read."""


def correlate(
    table: str | Path | pd.DataFrame, /, truth: str = "accuracy", **settings: Any
) -> Result:
    """Report how well each numeric column of a table ranks its `truth` column.

    The keywords are the command's keys.
    """
    chosen = validate(CorrelateSettings, {"truth": truth, **gather(None, settings)})
    choices = Choices(**{field.name: getattr(chosen, field.name) for field in fields(Choices)})
    if hasattr(table, "trials_dataframe"):
        raise InputError(
            "give correlate the study's trials_dataframe(), or give the study to harness.curves, "
            "which judges its intermediate values"
        )
    if isinstance(table, pd.DataFrame):
        evidence, name = read_evidence(table, choices), "table"
        digest = hashlib.sha256(table.to_csv().encode(errors="replace")).hexdigest()
        source = f"a DataFrame with the hash {digest[:8]}"
    else:
        path = Path(table).expanduser()
        evidence, name = read_evidence(path, choices), path.stem
        source = relative(path, chosen.out or Path(f"runs/correlate-{name}"))
        in_out = chosen.out and path.parent.resolve() == chosen.out.resolve()
        if in_out and path.name in OUTPUTS["correlate"].finished:
            raise InputError(f"the report would overwrite {path}: choose another folder with out=")
    if chosen.versus and chosen.versus not in (labels := list(evidence.scores.proxy.unique())):
        raise unknown("proxy for versus=", chosen.versus, labels)
    definition = Definition(
        settings={"table": source} | chosen.model_dump(mode="json", include=STUDY_KEYS)
    )
    folder = Folder(chosen.out, "correlate") if chosen.out else _free_folder(name, definition)
    evidence = replace(
        evidence, seed=chosen.seed, versus=chosen.versus, families=KINDS, names=Names(chosen.names)
    )
    if DATA in chosen.names:
        evidence = replace(evidence, setting=f"Data: {chosen.names[DATA]}. {evidence.setting}")
    with folder.claimed(definition), folder.replacing() as stage:
        result = publish(evidence, stage)
    return replace(result, out=folder.path)


def present(result: Result) -> int:
    """Print the result, and return the exit status."""
    show(result, Console())
    return 0


def _free_folder(name: str, definition: Definition) -> Folder:
    """The folder named after the table, unless another study has it."""
    with suppress(InputError):
        folder = Folder(Path(f"runs/correlate-{name}"), "correlate")
        folder.check(definition)
        return folder
    return Folder(default_folder("correlate", definition.model_dump_json(), name), "correlate")

"""`store export`: one study with its own results and no others, to hand to someone else."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from harness.commands.settings import ExportSettings
from harness.commands.store.studies import read_saved
from harness.contracts import InputError
from harness.evaluate.store import Store, open_existing
from harness.plan import folder as record
from harness.plan.folder import check_writable
from harness.settings.sources import gather
from harness.settings.values import validate
from harness.support.console import say
from harness.support.files import save_json
from harness.support.text import count, listed

STORE = "store.sqlite"


class Export(NamedTuple):
    """The folder that was written, and how many results its store has."""

    out: Path
    results: int
    left_out: Sequence[str] = ()
    """The user's own files that the study names."""


def export(folder: str | Path, /, **keys: Any) -> Export:
    """Copy a study's files into a new folder, with a store of just its results."""
    chosen, source = validate(ExportSettings, gather(None, keys)), Path(folder).expanduser()
    if (study := read_saved(source)) is None:
        raise InputError(
            f"{source} names no stored results. Give a folder that run, search, select, tune or "
            "calibrate wrote. If an earlier release wrote it, repeat its command first."
        )
    contents, plan = study.contents, study.plan
    out = chosen.out or Path(f"{source.resolve()}-export")
    check_writable(out)
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose another out=.")
    store = chosen.store or (plan.store(source) if plan else source / contents.store)
    out.parent.mkdir(parents=True, exist_ok=True)
    with open_existing(store) as ours, TemporaryDirectory(dir=out.parent) as scratch:
        stage = Path(scratch, "export")
        with closing(Store(stage / STORE)) as theirs:
            if not (results := theirs.add(ours, study.result_keys())):
                raise InputError(f"{store} holds none of this study. Name its store with store=.")
        for name in contents.present(source):
            (stage / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source / name, stage / name)
        if plan:
            plan.save(stage, stage / STORE)
        save_json(contents.model_copy(update={"store": STORE}), stage / record.FILE_NAME)
        if out.exists():
            out.rmdir()
        stage.rename(out)
    named = (contents.definition.settings.get(key) for key in ("data", "truth", "architectures"))
    own = [name for name in named if isinstance(name, str) and Path(name).expanduser().exists()]
    return Export(out, results, own)


def present(done: Export) -> int:
    """Print the result, and return the exit status."""
    say(f"Wrote the study and its {count(done.results, 'result')} to {done.out}.")
    if done.left_out:
        say(f"Your own files are not copied. Continuing the study needs {listed(done.left_out)}.")
    say(f"To add them to another store: python -m harness merge {done.out / STORE}")
    return 0

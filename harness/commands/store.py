"""`store` and `merge`: see, remove, hand on and take in stored results."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from harness import registry
from harness.commands.settings import ExportSettings, MergeSettings, RemoveSettings, ResultFilter
from harness.contracts import InputError
from harness.evaluate.store import NOT_RECORDED, Group, Store, open_existing
from harness.plan import folder as record
from harness.plan.folder import Contents, check_writable, read_contents
from harness.plan.model import FILE_NAME, Plan
from harness.registry import Registry
from harness.settings.models import DEFAULT_STORE
from harness.settings.sources import gather
from harness.settings.values import validate
from harness.support.console import say
from harness.support.files import save_json
from harness.support.text import count, listed

STORE = "store.sqlite"


class SavedStudy(NamedTuple):
    """An output folder's record, with its plan if `run` wrote it."""

    folder: Path
    contents: Contents
    plan: Plan | None

    def result_keys(self) -> set[str]:
        """The key of each of its results."""
        return set(self.plan.result_keys() if self.plan else self.contents.results)


class Inventory(NamedTuple):
    """The chosen groups of results, and the studies that may use them."""

    groups: list[Group]
    studies: list[SavedStudy]


class Export(NamedTuple):
    """The folder that was written, and what it has and lacks."""

    out: Path
    results: int
    missing: int
    """The study's results that the store doesn't have."""
    crashed: int
    """Those among `results` that have no score, and that the study would try again."""
    own_files: Sequence[str]
    """The user's files that the study names, which are not copied."""


def list_results(**keys: Any) -> Inventory:
    """The results that the keys choose."""
    chosen = validate(ResultFilter, gather(None, keys))
    with open_existing(chosen.store) as store:
        return Inventory(_matching(store, chosen), list(_studies_near(chosen.store)))


def present_list(inventory: Inventory) -> int:
    """Print the result, and return the exit status."""
    _show(inventory.groups)
    if uses := [line for study in inventory.studies if (line := _use(study, inventory.groups))]:
        say("Studies that use these results. `store export DIR` copies one for someone else.")
    for line in uses:
        say(line)
    say(f"{_total(inventory.groups)} in all.")
    return 0


def remove(**keys: Any) -> list[Group]:
    """Say what the keys choose and, once that is confirmed, remove it."""
    chosen = validate(RemoveSettings, gather(None, keys))
    if not (chosen.proxies or chosen.spaces or chosen.data or chosen.ids):
        raise InputError("say what to remove, with proxies=, spaces=, data= or ids=")
    with open_existing(chosen.store, writable=True) as store:
        if not (groups := _matching(store, chosen)):
            raise InputError(f"nothing in {chosen.store} matches. `store list` shows what it has.")
        say(f"This removes {_total(groups)} from {chosen.store}:")
        _show(groups)
        if not (chosen.confirm or _user_agrees()):
            raise InputError("nothing was removed. Add confirm=true to remove these results.")
        store.remove(key for group in groups for key in group.keys)
    return groups


def present_removal(groups: list[Group]) -> int:
    """Print the result, and return the exit status."""
    say(f"Removed {_total(groups)}.")
    return 0


def export(folder: str | Path, /, **keys: Any) -> Export:
    """Copy a study's files into a new folder, with a store of just its results."""
    chosen, source = validate(ExportSettings, gather(None, keys)), Path(folder).expanduser()
    if (study := _read_saved(source)) is None:
        raise InputError(
            f"{source} names no stored results. Give a folder that run, search, select, tune or "
            "calibrate wrote. If it is one, repeat its command first."
        )
    contents, plan, wanted = study.contents, study.plan, study.result_keys()
    out = chosen.out or Path(f"{source.resolve()}-export")
    check_writable(out)
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose another out=.")
    store = chosen.store or (plan.store(source) if plan else source / contents.store)
    out.parent.mkdir(parents=True, exist_ok=True)
    with open_existing(store) as ours, TemporaryDirectory(dir=out.parent) as scratch:
        stage = Path(scratch, "export")
        with closing(Store(stage / STORE)) as theirs:
            if not (results := theirs.add(ours, wanted)):
                raise InputError(f"{store} holds none of this study. Name its store with store=.")
            crashed = sum(group.crashed for group in theirs.groups())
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
    return Export(out, results, len(wanted) - results, crashed, own)


def present_export(done: Export) -> int:
    """Print the result, and return the exit status."""
    if done.missing:
        whole = count(done.results + done.missing, "result")
        say(f"Wrote the study to {done.out}, but it lacks {done.missing:,} of its {whole}.")
        say("They are missing from the store. Merge one that has them, or run the study again.")
    else:
        say(f"Wrote the study and its {count(done.results, 'result')} to {done.out}.")
    if done.crashed:
        say(f"{done.crashed:,} of the exported results crashed, and so have no score.")
    if done.own_files:
        say(f"Your own files are not copied. Continuing the study needs {listed(done.own_files)}.")
    say(f"To add them to another store: python -m harness merge {done.out / STORE}")
    return 0


def merge(other: str | Path, /, **settings: Any) -> int:
    """Copy what `store=` lacks from the store `other`, and return the number of results added."""
    target, source = validate(MergeSettings, gather(None, settings)).store, Path(other).expanduser()
    with open_existing(source) as theirs:
        if target.exists() and source.samefile(target):
            raise InputError(f"{source} can't be merged into itself. Name the other with store=.")
        with closing(Store(target)) as ours:
            return ours.add(theirs)


def present_merge(added: int) -> int:
    """Print the result, and return the exit status."""
    say(f"Added {count(added, 'result')}.")
    return 0


def _matching(store: Store, chosen: ResultFilter) -> list[Group]:
    """The groups of results that match every key."""
    data, ids = {Path(word).name.lower() for word in chosen.data}, set(map(str.lower, chosen.ids))
    return [
        group
        for group in store.groups()
        if _is_among(group.proxy, chosen.proxies, registry.proxies())
        and _is_among(group.space, chosen.spaces, registry.spaces())
        and (not data or group.setup.data.rpartition(" (")[0].lower() in data)
        and (not ids or group.id in ids)
    ]


def _is_among(name: str, words: Sequence[str], kind: Registry[Any]) -> bool:
    """A plug-in may be gone by now, so its name is matched as text, and never loaded."""
    known = {each for word in words if kind.known(word) for each in kind.expand(word)}
    is_any = not words or "all" in map(str.lower, words)
    return is_any or name in known or not {name, name.rpartition(":")[2]}.isdisjoint(words)


def _read_saved(folder: Path) -> SavedStudy | None:
    """The folder's study, unless it names no stored results."""
    contents = read_contents(folder) if folder.is_dir() else None
    if contents is None:
        return None
    plan = Plan.load(folder / FILE_NAME) if contents.command == "run" else None
    return SavedStudy(folder, contents, plan) if plan or contents.results else None


def _studies_near(store: Path) -> Iterator[SavedStudy]:
    """Those in the current folder, the default one and the store's, which itself names none."""
    folders: dict[Path, Path] = {}
    for parent in (Path(), DEFAULT_STORE.parent, store.parent):
        for folder in (parent, *sorted(parent.glob("*/"))):
            folders.setdefault(folder.resolve(), folder)
    for folder in folders.values():
        with suppress(InputError, OSError):  # an unreadable folder shouldn't hide the others
            if study := _read_saved(folder):
                yield study


def _use(study: SavedStudy, groups: Sequence[Group]) -> str:
    """A line on the study's share of these results, if it has one."""
    keys = study.result_keys()
    shared = {group.id: amount for group in groups if (amount := len(keys & set(group.keys)))}
    if not shared:
        return ""
    results = count(sum(shared.values()), "result")
    return f"  {study.folder}  ({study.contents.command}, {results})  ids={','.join(shared)}"


def _total(groups: Sequence[Group]) -> str:
    """How many results these groups hold, in words."""
    return count(sum(len(group.keys) for group in groups), "result")


def _show(groups: Sequence[Group]) -> None:
    """Print a heading for each space and data set, and under it a line for each proxy."""
    headings: dict[str, list[Group]] = {}
    for group in groups:
        size = f" ({group.setup.space_settings})" if group.setup.space_settings else ""
        headings.setdefault(f"Space {group.space}{size}, data {group.setup.data}", []).append(group)
    for heading, own in headings.items():
        say(heading)
        width = max(len(group.proxy) for group in own)
        for group in own:
            crashed = f", of which {group.crashed:,} crashed" if group.crashed else ""
            results = _total([group]) + crashed
            say(
                f"  {group.id}  {group.proxy:<{width}}  {results:>14}  {group.setup.proxy_settings}"
            )
    if any(group.setup.data == NOT_RECORDED for group in groups):
        say("To fill in what is not recorded, run the study again. That computes nothing.")


def _user_agrees() -> bool:
    try:
        return sys.stdin.isatty() and input("Remove them? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False

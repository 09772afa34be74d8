"""Results in one SQLite file, written as they arrive."""

import hashlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from harness.contracts import InputError
from harness.evaluate.tasks import Outcome, Task
from harness.migrations.store import upgrade_store

FORMAT = 2
APPLICATION_ID = int.from_bytes(b"NASP")
BUSY_SECONDS = 60

SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS results (
    key TEXT PRIMARY KEY,
    space TEXT NOT NULL,
    architecture TEXT NOT NULL,
    proxy TEXT NOT NULL,
    seed INTEGER NOT NULL,
    crashed INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    created TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
CREATE TABLE IF NOT EXISTS setups (
    id TEXT PRIMARY KEY, data TEXT, space_settings TEXT, proxy_settings TEXT
);
CREATE TABLE IF NOT EXISTS result_setups (key TEXT PRIMARY KEY, setup TEXT NOT NULL) WITHOUT ROWID;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
COLUMNS = "key, space, architecture, proxy, seed, crashed, outcome, created"
INSERT = f"""
INSERT INTO results ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, coalesce(?, CURRENT_TIMESTAMP))
ON CONFLICT (key) DO UPDATE
SET crashed = excluded.crashed, outcome = excluded.outcome, created = excluded.created
WHERE crashed
"""

NOT_RECORDED = "not recorded"


class Setup(NamedTuple):
    """What a key hashes beside its names, architecture and seed, as text for people."""

    data: str
    space_settings: str
    proxy_settings: str


class Group(NamedTuple):
    """The results of one proxy on one space, with the same data and settings."""

    space: str
    proxy: str
    setup: Setup
    keys: list[str]
    crashed: int

    @property
    def id(self) -> str:
        """A short name by which a user can pick it."""
        return _digest([self.space, self.proxy, *self.setup])[:6]


class Store:
    """A finished result is never replaced, so it keeps its first cost."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.database = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
            version, is_writable = self._format(), self._is_writable()
            if version != FORMAT and not is_writable:
                self.database = _temporary_copy(self.database)
            if version is None:
                self.database.executescript(SCHEMA)
            elif version < FORMAT:
                upgrade_store(self.database)
            self.database.execute(f"PRAGMA query_only = {not is_writable}")

    def get(self, key: str) -> Outcome | None:
        """The stored outcome, if there is one."""
        with self._explained():
            query = "SELECT outcome FROM results WHERE key = ?"
            row = self.database.execute(query, (key,)).fetchone()
            return Outcome.model_validate_json(row[0]) if row else None

    def put(self, task: Task, outcome: Outcome) -> None:
        """Store an outcome, unless the key has a finished one already."""
        names = (task.key, task.space_name, task.architecture, task.proxy_name, task.seed)
        with self._explained():
            row = (*names, outcome.crashed, outcome.model_dump_json(), None)
            self.database.execute(INSERT, row)

    def put_all(self, results: Iterable[tuple[Task, Outcome]]) -> None:
        """Store several outcomes, with one wait for the disk."""
        with self._transaction():
            for task, outcome in results:
                self.put(task, outcome)

    def describe(self, keys: Iterable[tuple[Setup, list[str]]]) -> None:
        """Record the setups of these keys, unless the file is read-only."""
        if self._is_writable():
            with self._transaction():
                self._describe(keys)

    def groups(self) -> list[Group]:
        """Everything that is stored."""
        with self._explained():
            setups = self._setups()
            found: dict[tuple[str, str, Setup], list[str]] = {}
            crashed = Counter[object]()
            query = "SELECT key, space, proxy, crashed FROM results"
            for key, space, proxy, has_crashed in self.database.execute(query):
                name = space, proxy, setups.get(key) or Setup(NOT_RECORDED, "", "")
                found.setdefault(name, []).append(key)
                crashed[name] += has_crashed
        return [Group(*name, found[name], crashed[name]) for name in sorted(found)]

    def remove(self, keys: Iterable[str]) -> None:
        """Delete these results, all or none."""
        with self._transaction():
            self.database.executemany("DELETE FROM results WHERE key = ?", zip(keys))

    def add(self, other: "Store", only: Collection[str] | None = None) -> int:
        """Copy another store's results, all or none, and return how many were new."""
        keys: dict[Setup, list[str]] = {}
        with other._explained():
            for key, setup in other._setups().items():
                if only is None or key in only:
                    keys.setdefault(setup, []).append(key)
        rows = other._rows(only)
        with self._transaction():
            self._describe(keys.items())
            return self.database.executemany(f"{INSERT} AND NOT excluded.crashed", rows).rowcount

    def close(self) -> None:
        """Release the file."""
        self.database.close()

    def _is_writable(self) -> bool:
        if not self.path.exists():  # as with store=:memory:
            return True
        return os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)

    def _format(self) -> int | None:
        """None for a new file. One that this release can't read is refused."""
        application, version, tables = self.database.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not tables:
            return None
        if application != APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        if not 1 <= version <= FORMAT:
            raise sqlite3.DatabaseError(
                f"it has format {version}, from a newer release; this one reads {FORMAT}"
            )
        return int(version)

    def _rows(self, only: Collection[str] | None) -> Iterator[tuple[object, ...]]:
        with self._explained():
            for row in self.database.execute(f"SELECT {COLUMNS} FROM results"):
                key, *_, outcome, _ = row
                if only is None or key in only:
                    Outcome.model_validate_json(outcome)  # so that damage doesn't spread
                    yield row

    def _setups(self) -> dict[str, Setup]:
        known = {row[0]: Setup(*row[1:]) for row in self.database.execute("SELECT * FROM setups")}
        return {key: known[id] for key, id in self.database.execute("SELECT * FROM result_setups")}

    def _describe(self, keys: Iterable[tuple[Setup, list[str]]]) -> None:
        for setup, own in keys:
            name = _digest(setup)
            self.database.execute(
                "INSERT OR IGNORE INTO setups VALUES (?, ?, ?, ?)", (name, *setup)
            )
            pairs = ((key, name) for key in own)
            self.database.executemany("INSERT OR IGNORE INTO result_setups VALUES (?, ?)", pairs)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._explained(), self.database:
            self.database.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValidationError) as error:
            cause = "a result in it is damaged" if isinstance(error, ValidationError) else error
            raise InputError(
                f"can't use the store {self.path}: {cause}. Its contents are untouched, "
                "and store=<file> picks another."
            ) from None


class ReadOnlyStore(Store):
    """Leaves its file as it is, even one of an earlier format."""

    def _is_writable(self) -> bool:
        return False


def open_existing(path: Path, writable: bool = False) -> closing[Store]:
    """A store that has to be there already, for a `with` block."""
    if not path.is_file() or not path.stat().st_size:
        raise InputError(f"{path} is not a store: it is missing, empty or a folder")
    return closing(Store(path) if writable else ReadOnlyStore(path))


def _temporary_copy(database: sqlite3.Connection) -> sqlite3.Connection:
    """It takes the original's place. SQLite deletes a database without a name when it is closed."""
    copy = sqlite3.connect("", isolation_level=None)
    with closing(database):
        database.backup(copy)
    return copy


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(texts)).encode()).hexdigest()[:16]

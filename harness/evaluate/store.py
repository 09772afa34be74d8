"""Results in one SQLite file, written as they arrive."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harness.contracts import InputError
from harness.evaluate.tasks import Outcome, Task

FORMAT = 1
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
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
COLUMNS = "key, space, architecture, proxy, seed, crashed, outcome, created"
INSERT = f"""
INSERT INTO results ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, coalesce(?, CURRENT_TIMESTAMP))
ON CONFLICT (key) DO UPDATE
SET crashed = excluded.crashed, outcome = excluded.outcome, created = excluded.created
"""

Row = tuple[Any, ...]


class Store:
    """A finished result is never replaced, so it keeps its original cost."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.database = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
            application, version, tables = self.database.execute(
                "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
                "FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not tables:
                self.database.executescript(SCHEMA)
            elif application != APPLICATION_ID:
                raise sqlite3.DatabaseError("it is another program's database")
            elif version != FORMAT:
                raise sqlite3.DatabaseError(
                    f"it has format {version}, from a newer release; this one reads {FORMAT}"
                )

    def get(self, key: str) -> Outcome | None:
        """The stored outcome, if there is one."""
        with self._explained():
            query = "SELECT outcome FROM results WHERE key = ?"
            row = self.database.execute(query, (key,)).fetchone()
            return Outcome.model_validate_json(row[0]) if row else None

    def put(self, task: Task, outcome: Outcome) -> None:
        """Store an outcome, unless the key has one already that did not crash."""
        names = (task.key, task.space_name, task.architecture, task.proxy_name, task.seed)
        with self._explained():
            row = (*names, outcome.crashed, outcome.model_dump_json(), None)
            self.database.execute(f"{INSERT} WHERE crashed", row)

    def rows(self) -> Iterator[Row]:
        """Every result, checked for damage."""
        with self._explained():
            for row in self.database.execute(f"SELECT {COLUMNS} FROM results"):
                Outcome.model_validate_json(row[-2])
                yield row

    def add(self, rows: Iterable[Row]) -> int:
        """Store all of another store's rows or none, and return how many were new."""
        with self._explained(), self.database:
            self.database.execute("BEGIN IMMEDIATE")
            query = f"{INSERT} WHERE crashed AND NOT excluded.crashed"
            return self.database.executemany(query, rows).rowcount

    def close(self) -> None:
        """Release the file."""
        self.database.close()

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

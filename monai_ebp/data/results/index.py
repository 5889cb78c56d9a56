"""The hidden database of an output folder. It is the folder's lock, and spares a run from reading every file again.

The reports are the truth: all but the list of failures is rebuilt from them if the database is deleted.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai_ebp.errors import InputError

__all__ = ["Index"]

_WAIT_SECONDS = 3600
_TABLES = """
    CREATE TABLE IF NOT EXISTS results (
        report, name, folded, stamp, place, stem, content, rank, rows, card, PRIMARY KEY (report, name));
    CREATE INDEX IF NOT EXISTS by_folded ON results (folded);
    CREATE INDEX IF NOT EXISTS by_place ON results (place);
    CREATE INDEX IF NOT EXISTS by_content ON results (content, stem);
    CREATE TABLE IF NOT EXISTS failures (place PRIMARY KEY, name, folded, stem, bytes, settings, within, error);
    CREATE TABLE IF NOT EXISTS memos (key PRIMARY KEY, value);
"""


class Index:
    """The database of `folder`. Both are made when they are first needed."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / ".results-1.sqlite"
        self._connection: sqlite3.Connection | None = None

    def execute(self, statement: str, *values: Any) -> list[Any]:
        """Run one statement, and return its rows."""
        try:
            return self._connect().execute(statement, values).fetchall()
        except OSError as error:
            raise InputError(f"{self.path.parent}: cannot be written to: {error.strerror}") from error
        except sqlite3.OperationalError as error:
            raise InputError(f"{self.path.parent}: cannot be written to: {error}") from error
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.path}: is damaged; delete it, and it is rebuilt from the reports") from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs from changing the folder. The system frees the lock of a process that is killed."""
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
        except BaseException:
            self._connect().rollback()
            raise
        self.execute("COMMIT")

    def recall(self, key: str) -> Any:
        """What `remember` stored under `key`, or None."""
        rows = self.execute("SELECT value FROM memos WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def remember(self, key: str, value: Any) -> None:
        """Store plain data that was costly to work out."""
        self.execute("REPLACE INTO memos VALUES (?, ?)", key, json.dumps(value))

    def close(self) -> None:
        """Let go of the file until the next statement."""
        if self._connection is not None:
            self._connection.close()
        self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch()  # SQLite would make it without the group's right to write
            connection = sqlite3.connect(self.path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
            connection.executescript(f"PRAGMA synchronous = OFF; {_TABLES}")
            self._connection = connection
        return self._connection

"""Opening the database, and transactions on it."""

import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from flowwarden.errors import FlowwardenError
from flowwarden.findings.finding import iso_wall_time

FORMAT_VERSION = 1
FILE_NAME = "state.db"
_BUSY_WAIT_S = 30
_KEPT_LOG_BYTES, _MAPPED_BYTES = 2**26, 2**30


class StateError(FlowwardenError):
    """The database cannot be read or written, as on a full disk."""


class State:
    """One connection, for one thread at a time."""

    def __init__(self, folder: str | os.PathLike[str], create: bool = False, mapped: bool = False) -> None:
        """`mapped` makes reading many findings quicker."""
        self.folder = Path(folder)
        path = self.folder / FILE_NAME
        if create:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(0o600)
        elif not path.is_file():
            raise FlowwardenError(f"{folder}: holds no state; detect --state and watch write one")
        with self._errors():
            self._connection = sqlite3.connect(path, _BUSY_WAIT_S, isolation_level=None, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            self._connection.execute(f"PRAGMA journal_size_limit = {_KEPT_LOG_BYTES}")
            self._connection.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES if mapped else 0}")
        if self.value("PRAGMA user_version") == 0:
            self._create()
        if (version := self.value("PRAGMA user_version")) != FORMAT_VERSION:
            raise FlowwardenError(f"{path}: a state of format {version}; upgrade flowwarden to read it")

    def _create(self) -> None:
        with self.lock("create"), self._errors():
            if self.value("PRAGMA user_version") == 0:
                schema = (files(__package__) / "schema.sql").read_text()
                self._connection.executescript(
                    f"PRAGMA journal_mode = WAL; BEGIN; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._connection.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise StateError(f"{self.folder / FILE_NAME}: {error}") from error

    def rows(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        with self._errors():
            return self._connection.execute(statement, values).fetchall()

    def value(self, statement: str, *values: Any) -> Any:
        return next((row[0] for row in self.rows(statement, *values)), None)

    def pairs(self, statement: str, *values: Any) -> dict[Any, Any]:
        return {row[0]: row[1] for row in self.rows(statement, *values)}

    def insert(self, table: str, **values: Any) -> int:
        """A row with the same primary key is replaced."""
        marks = ", ".join("?" * len(values))
        statement = f"INSERT OR REPLACE INTO {table} ({', '.join(values)}) VALUES ({marks})"
        with self._errors():
            return self._connection.execute(statement, tuple(values.values())).lastrowid or 0

    def update(self, table: str, row_id: int | str, **values: Any) -> None:
        changes = ", ".join(f"{name} = ?" for name in values)
        self.rows(f"UPDATE {table} SET {changes} WHERE id = ?", *values.values(), row_id)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._connection.in_transaction:
            yield
            return
        self.rows("BEGIN IMMEDIATE")
        try:
            yield
            self.rows("COMMIT")
        finally:
            self._connection.rollback()

    @contextmanager
    def lock(self, name: str, busy: str | None = None) -> Iterator[None]:
        """Keeps out other processes and threads. With `busy`, it fails with that message instead of waiting."""
        with (self.folder / f".{name}.lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
            except BlockingIOError:
                raise FlowwardenError(f"{self.folder}: {busy}") from None
            yield

    def note(self, name: str, default: Any = None) -> Any:
        text = self.value("SELECT value FROM notes WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def set_note(self, name: str, value: Any) -> None:
        self.insert("notes", name=name, value=json.dumps(value))

    def audit(self, time_s: float, actor: str, action: str, subject: str, detail: str = "") -> None:
        self.insert("audit", time_s=time_s, actor=actor, action=action, subject=subject, detail=detail)

    def audit_log(self, most: int = -1) -> list[dict[str, str]]:
        """The latest first."""
        rows = self.rows(
            "SELECT time_s AS time, actor, action, subject, detail FROM audit ORDER BY id DESC LIMIT ?", most
        )
        return [{**row, "time": iso_wall_time(row["time"])} for row in rows]

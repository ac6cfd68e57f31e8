"""Opening the database, and transactions on it."""

import fcntl
import json
import os
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from flowwarden.errors import FlowwardenError
from flowwarden.files import written_whole
from flowwarden.model.finding import iso_wall_time

FORMAT_VERSION = 2
FILE_NAME = "state.db"
_BUSY_WAIT_S = 30
_KEPT_LOG_BYTES, _MAPPED_BYTES = 2**26, 2**30
# Many findings at once touch most pages of their indexes.
_CACHE_KIB = 2**15


class StateError(FlowwardenError):
    """The database cannot be read or written, as on a full disk."""


def _script(name: str, version: int) -> str:
    return f"BEGIN IMMEDIATE; {(files(__package__) / name).read_text()} PRAGMA user_version = {version}; COMMIT;"


def _insertion(table: str, columns: Collection[str]) -> str:
    return f"INSERT OR REPLACE INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


class State:
    """One connection, for one thread at a time."""

    def __init__(self, folder: str | os.PathLike[str], create: bool = False, mapped: bool = False) -> None:
        """`mapped` makes reading many findings quicker."""
        self.folder = Path(folder)
        path = self.folder / FILE_NAME
        if create and not path.exists():
            self._create(path)
        elif not path.is_file():
            raise StateError(f"{folder}: holds no state; detect --state and watch write one")
        # SQLite would take an empty file for a new database, and would then discard its log.
        if not path.stat().st_size:
            raise StateError(f"{path}: is empty, so what it held is lost; restore it, or delete it to start afresh")
        with self._errors():
            self._connection = sqlite3.connect(path, _BUSY_WAIT_S, isolation_level=None, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            self._connection.execute(f"PRAGMA journal_size_limit = {_KEPT_LOG_BYTES}")
            self._connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            self._connection.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES if mapped else 0}")
        if (version := self.value("PRAGMA user_version")) > FORMAT_VERSION:
            raise FlowwardenError(f"{path}: a state of format {version}; upgrade flowwarden to read it")
        if version < 1:
            raise StateError(f"{path}: is not flowwarden's; restore it, or delete it to start afresh")
        if version < FORMAT_VERSION:
            self._migrate()

    def _create(self, path: Path) -> None:
        """The file appears whole, so that an empty one is always a damaged one."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.lock("create"), self._errors():
            if path.exists():
                return
            for suffix in ("-wal", "-shm"):
                path.with_name(FILE_NAME + suffix).unlink(missing_ok=True)
            with written_whole(path) as draft:
                draft.touch(0o600)
                with closing(sqlite3.connect(draft)) as connection:
                    connection.executescript(f"{_script('schema.sql', FORMAT_VERSION)} PRAGMA journal_mode = WAL;")

    def _migrate(self) -> None:
        """Each step is one transaction, so that a crash leaves the format before it or the one after."""
        with self.lock("create"), self._errors():
            for version in range(self.value("PRAGMA user_version") + 1, FORMAT_VERSION + 1):
                with self.lock("watch", "an earlier release's watch is running on this state; stop it first"):
                    self._connection.executescript(_script(f"migrations/{version}.sql", version))

    def remove(self, with_folder: bool) -> None:
        self._connection.close()
        for path in [
            *(self.folder / f".{name}.lock" for name in ("create", "watch")),
            *(self.folder / (FILE_NAME + end) for end in ("", "-wal", "-shm")),
        ]:
            path.unlink(missing_ok=True)
        if with_folder:
            self.folder.rmdir()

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

    def has_table(self, name: str) -> bool:
        return bool(self.value("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", name))

    def insert(self, table: str, **values: Any) -> int:
        """A row with the same primary key is replaced."""
        with self._errors():
            return self._connection.execute(_insertion(table, values), tuple(values.values())).lastrowid or 0

    def insert_many(self, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """They all have the same columns, in the same order."""
        if rows:
            with self._errors():
                self._connection.executemany(_insertion(table, rows[0]), (tuple(row.values()) for row in rows))

    def change(self, statement: str, *values: Any) -> int:
        """How many rows it changed."""
        with self._errors():
            return self._connection.execute(statement, values).rowcount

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
            "SELECT time_s AS time, actor, action, subject, detail FROM audit ORDER BY time_s DESC, id DESC LIMIT ?",
            most,
        )
        return [{**row, "time": iso_wall_time(row["time"])} for row in rows]

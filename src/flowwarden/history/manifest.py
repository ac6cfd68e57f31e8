"""Which files make up the history: a table in the state, and its copy in memory with the changes since."""

import json
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields, replace
from threading import RLock

from flowwarden.history.files import Entry
from flowwarden.history.tables import Table
from flowwarden.state.database import State


@dataclass(frozen=True)
class Days:
    # Their contacts have changed since their roll-ups were made.
    stale: frozenset[int]
    # Their minutes are gone, and their roll-ups are kept.
    expired: frozenset[int]
    # Some of their files were lost.
    damaged: frozenset[int]
    # Everything of them has gone, at some time.
    forgotten: frozenset[int]


def stored_entries(state: State) -> list[Entry]:
    return [_as_entry(row) for row in state.rows("SELECT * FROM history_files ORDER BY rowid")]


def _as_entry(row: sqlite3.Row) -> Entry:
    plain = {name: row[name] for name in ("name", "day", "part", "piece", "size_bytes", "checksum")}
    return Entry(**plain, table=Table(row["table_name"]), row_counts=dict(json.loads(row["row_counts"])))


def _store(state: State, entry: Entry) -> None:
    plain = {name: getattr(entry, name) for name in ("name", "day", "part", "piece", "size_bytes", "checksum")}
    state.insert(
        "history_files", **plain, table_name=entry.table, row_counts=json.dumps(list(entry.row_counts.items()))
    )


class Manifest:
    """Any thread may use it. Changes wait in a journal until a transaction that stored them is known to be committed."""

    def __init__(self, state: State) -> None:
        # Hold it to make several calls one change.
        self.lock = RLock()
        self._entries: dict[tuple[Table, int], dict[str, Entry]] = {}
        self._added: list[Entry] = []
        self._removed: list[Entry] = []
        self._stored_counts = 0, 0
        noted = state.note("history_days", {})
        self.days = Days(*(frozenset(noted.get(field.name, [])) for field in fields(Days)))
        self.reload(state)

    def reload(self, state: State, without: Collection[Entry] = ()) -> None:
        """For a reader, to see what a writer has committed since."""
        entries: dict[tuple[Table, int], dict[str, Entry]] = {}
        for entry in stored_entries(state):
            if entry not in without:
                entries.setdefault((entry.table, entry.day), {})[entry.name] = entry
        with self.lock:
            self._entries = entries

    def entries(self, table: Table, day: int, part: str | None = None) -> list[Entry]:
        with self.lock:
            return [entry for entry in self._entries.get((table, day), {}).values() if part in (None, entry.part)]

    def every_entry(self) -> list[Entry]:
        with self.lock:
            return [entry for entries in self._entries.values() for entry in entries.values()]

    def days_of(self, table: Table) -> list[int]:
        with self.lock:
            return sorted(day for (known, day), entries in self._entries.items() if known == table and entries)

    def holds(self, entry: Entry) -> bool:
        with self.lock:
            return entry.name in self._entries.get((entry.table, entry.day), {})

    def change(self, added: Iterable[Entry] = (), removed: Iterable[Entry] = ()) -> None:
        with self.lock:
            for entry in removed:
                del self._entries[entry.table, entry.day][entry.name]
                self._removed.append(entry)
            for entry in added:
                self._entries.setdefault((entry.table, entry.day), {})[entry.name] = entry
                self._added.append(entry)

    def mark(self, **days: frozenset[int]) -> None:
        self.days = replace(self.days, **days)

    def store(self, state: State) -> None:
        """Inside a transaction."""
        with self.lock:
            added, removed, days = self._added[:], self._removed[:], self.days
        for entry in added:
            _store(state, entry)
        for entry in removed:
            state.rows("DELETE FROM history_files WHERE name = ?", entry.name)
        state.set_note("history_days", {name: sorted(marked) for name, marked in vars(days).items()})
        self._stored_counts = len(added), len(removed)

    def mark_committed(self) -> list[Entry]:
        """Returns the files that are no longer needed."""
        with self.lock:
            (added, removed), self._stored_counts = self._stored_counts, (0, 0)
            unneeded = self._removed[:removed]
            del self._added[:added], self._removed[:removed]
            return unneeded

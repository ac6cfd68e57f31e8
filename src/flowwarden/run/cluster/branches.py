"""Working on the history from another process. A task changes a copy of the manifest, and the driver takes that over."""

import secrets
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from isal.isal_zlib import crc32

from flowwarden.errors import FlowwardenError
from flowwarden.history.files import Entry, Files
from flowwarden.history.history import History
from flowwarden.history.manifest import Days
from flowwarden.state.database import State


@dataclass(frozen=True)
class SharedFiles:
    """The history's files, and a token among them by which a task can tell that it sees what the driver does."""

    files: Files
    token_name: str
    token_checksum: int

    def checked(self) -> Files:
        """Otherwise a task would write to a disk of its own, and take every stored file for lost."""
        if self.files.folder.verified(self.token_name, self.token_checksum) is None:
            raise FlowwardenError(
                "Spark's executors cannot see the history's folder; "
                "put --state on a shared folder, or set [history] path to one or to s3://bucket/prefix"
            )
        return self.files


@contextmanager
def shared_files(files: Files) -> Iterator[SharedFiles]:
    name, token = f"{files.owner}-token", secrets.token_bytes()
    files.folder.write(name, token)
    try:
        yield SharedFiles(files, name, crc32(token))
    finally:
        files.discard([name])


@dataclass(frozen=True)
class Snapshot:
    shared: SharedFiles
    entries: list[Entry]
    days: Days
    # Only a task that has its days to itself may join their files.
    may_compact: bool = False

    def of_days(self, days: Collection[int]) -> "Snapshot":
        entries = [entry for entry in self.entries if entry.day in days]
        return Snapshot(self.shared, entries, replace(self.days, stale=self.days.stale.intersection(days)), True)


class Changes(NamedTuple):
    added: list[Entry]
    removed: list[Entry]
    lost: list[Entry]
    stale_days: frozenset[int]
    rolled_up_days: frozenset[int]

    def apply(self, history: History) -> None:
        for entry in self.lost:
            history.lose(entry)
        manifest = history.manifest
        manifest.change(self.added, list(filter(manifest.holds, self.removed)))
        manifest.mark(stale=(manifest.days.stale - self.rolled_up_days) | self.stale_days)


class Branch(History):
    """It deletes no file of the snapshot, so a task can be run again. What a failed task wrote is an orphan."""

    def __init__(self, scratch: State, snapshot: Snapshot) -> None:
        super().__init__(scratch, is_writer=False)
        self._snapshot = snapshot
        self.files, self.may_compact = snapshot.shared.checked(), snapshot.may_compact
        self.manifest.change(snapshot.entries)
        self.manifest.days = snapshot.days

    def lose(self, entry: Entry) -> None:
        self._drop(entry)

    def report_loss(self, damaged: str, loss: str) -> None:
        """The driver will."""

    def finish(self) -> Changes:
        with self._state.transaction():
            self.commit()
        known = {entry.name for entry in self._snapshot.entries}
        unneeded = self.manifest.mark_committed()
        self.files.discard(entry.name for entry in unneeded if entry.name not in known)
        stale, stale_before = self.manifest.days.stale, self._snapshot.days.stale
        return Changes(
            [entry for entry in self.manifest.every_entry() if entry.name not in known],
            [entry for entry in unneeded if entry.name in known],
            self.lost,
            stale - stale_before,
            stale_before - stale,
        )


@contextmanager
def branch_of(snapshot: Snapshot) -> Iterator[Branch]:
    with tempfile.TemporaryDirectory(prefix="flowwarden-") as folder, State(folder, create=True) as scratch:
        yield Branch(scratch, snapshot)

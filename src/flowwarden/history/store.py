"""Immutable Parquet files by table and day, and the manifest that says which of them count.

    history.append(Table.CONTACTS, day, contacts)   # the file is durable, and this process reads it
    with state.transaction():
        history.commit()                            # it counts, together with input positions and findings
    history.after_commit()                          # the files that it replaced are deleted

Days count from 1970. A *part* names what is replaced together. Any thread may read and write, but only the state's
own may commit. A failure is a `StateError` and changes nothing, so the call can be made again.
"""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from flowwarden.history.files import Entry, Files, LostFileError, Selection
from flowwarden.history.folders import folder_at
from flowwarden.history.manifest import Manifest
from flowwarden.history.tables import DETAIL, HistorySettings, Retention, Table, date_of
from flowwarden.state import checkpoints
from flowwarden.state.database import FILE_NAME, State, StateError

_OWNER_BYTES, _FOLDER = 4, "history"
_log = logging.getLogger("flowwarden")


class Store:
    def __init__(self, state: State, settings: HistorySettings | None = None, is_writer: bool = True) -> None:
        """A writer must hold the state's "watch" lock. Readers need none."""
        self._state, self._is_writer = state, is_writer
        settings = settings or HistorySettings()
        # Not while other processes add to the same parts.
        self.may_compact = True
        # The files that were found missing or damaged, and dropped.
        self.lost: list[Entry] = []
        self._audits: list[tuple[float, str, str, str]] = []
        self._stored_audits = 0
        if is_writer and checkpoints.renew_if_damaged(state, "history_files"):
            self.report_loss("the history's list of files", "all stored traffic is lost")
        self.manifest = Manifest(state)
        known = state.note("history", {"path": "", "owner": secrets.token_hex(_OWNER_BYTES)})
        path = known["path"] if settings.path is None or not is_writer else _absolute(settings.path)
        self.retention = settings.retention(Retention(**known.get("retention", {})))
        self.files = Files(folder_at(path or str(state.folder / _FOLDER)), known["owner"])
        if is_writer:
            self._refuse_a_copy(path, known)
            self._tidy(path)

    def _refuse_a_copy(self, path: str, known: dict[str, Any]) -> None:
        """A state and its copy would delete each other's files."""
        original = Path(known.get("state", self._state.folder))
        if (
            not path
            or path != known["path"]
            or not (original / FILE_NAME).exists()
            or original.samefile(self._state.folder)
        ):
            return
        with State(original) as other:
            noted = other.note("history", {})
        if (noted.get("owner"), noted.get("path")) == (known["owner"], path):
            raise StateError(
                f"{self._state.folder}: is a copy of {original}, whose history is in {path}; "
                "copy that too, and name the copy as [history] path"
            )

    def _tidy(self, path: str) -> None:
        present, entries = self.files.folder.names(), self.manifest.every_entry()
        if path and entries and not any(entry.name in present for entry in entries):
            raise StateError(
                f"{path}: holds none of this state's history; move its files there, "
                'or set [history] path = "" to use the state folder'
            )
        note = {
            "path": path,
            "owner": self.files.owner,
            "state": str(self._state.folder.resolve()),
            "retention": self.retention._asdict(),
        }
        if note != self._state.note("history"):
            self._state.set_note("history", note)
        self.files.discard(filter(self.files.owns, present - {entry.name for entry in entries}))
        if not path:
            # In a shared place, another state may be about to write.
            self.files.folder.prune()
        for entry in entries:
            if entry.name not in present:
                self._drop(entry)

    def remove(self) -> None:
        """For a state that is about to go, and never had a commit. Opening the store has deleted its files."""
        with suppress(OSError):
            for folder in [*(self._state.folder / _FOLDER).glob("*"), self._state.folder / _FOLDER]:
                folder.rmdir()

    def append(self, table: Table, day: int, frame: pl.DataFrame, part: str = "") -> None:
        self.enter(table, day, self.files.write(table, day, [frame], part), part)

    def replace(self, table: Table, day: int, frames: Iterable[pl.DataFrame], part: str = "") -> None:
        """Give the frames in the order of their buckets. With none, the part is removed."""
        self.enter(table, day, self.files.write(table, day, frames, part), part, replaces=True)

    def replace_days(self, table: Table, frames: Mapping[int, pl.DataFrame]) -> None:
        """All of them, or none."""
        written = self.files.write_all(partial(self.files.write, table, day, [frame]) for day, frame in frames.items())
        for day in frames:
            self.enter(table, day, [entry for entry in written if entry.day == day], replaces=True)

    def enter(self, table: Table, day: int, written: Sequence[Entry], part: str = "", replaces: bool = False) -> None:
        """Makes files count that `files` wrote, in this process or another."""
        with self.manifest.lock:
            replaced = self.manifest.entries(table, day, part) if replaces else []
            self.manifest.change(written, replaced)
            if table == Table.CONTACTS and (written or replaced):
                self.manifest.mark(stale=self.manifest.days.stale | {day})

    def read(
        self,
        table: Table,
        day: int,
        buckets: Sequence[int] | None = None,
        part: str | None = None,
        sources: pl.Series | None = None,
        columns: Sequence[str] | None = None,
    ) -> list[pl.DataFrame]:
        """A frame for each file that has such rows. `sources` are values of `src_ip`, in a table with their buckets."""
        selection = Selection(buckets, columns=columns)
        if sources is not None:
            selection = selection.of_sources(sources)
        while True:
            try:
                return self.files.read(self.entries(table, day, part), selection)
            except LostFileError as error:
                self.lose(error.entry)

    def read_days(self, table: Table, days: Sequence[int], selection: Selection | None = None) -> list[pl.DataFrame]:
        """One frame, or none if there are no such rows."""
        while True:
            try:
                return self.files.read_together([one for day in days for one in self.entries(table, day)], selection)
            except LostFileError as error:
                self.lose(error.entry)

    def read_file(self, entry: Entry, selection: Selection | None = None) -> list[pl.DataFrame]:
        """One frame, or none if the file is lost or has no such rows."""
        try:
            return self.files.read([entry], selection)
        except LostFileError as error:
            self.lose(error.entry)
            return []

    def lose(self, entry: Entry) -> None:
        """Drops a file that could not be read, unless it had been replaced meanwhile."""
        if not self._is_writer:
            with State(self._state.folder) as state:
                self.manifest.reload(state, without=self.lost)
        self._drop(entry)

    def _drop(self, entry: Entry) -> None:
        with self.manifest.lock:
            if not self.manifest.holds(entry):
                return
            self.manifest.change(removed=[entry])
            self.lost.append(entry)
            if entry.table in DETAIL:
                self.manifest.mark(damaged=self.manifest.days.damaged | {entry.day})
        loss = f"{entry.rows:,} rows of its {entry.table} of {date_of(entry.day)} are lost"
        if entry.table == Table.FINGERPRINTS:
            loss += ", so those flows would count twice if their logs were given again"
        self.report_loss("a file of the history", f"{loss} ({entry.name})")

    def report_loss(self, damaged: str, loss: str) -> None:
        _log.info(f"{damaged.capitalize()} was damaged or missing: {loss}. Findings and verdicts are kept.")
        self.audit("dropped", f"{damaged}, which was damaged", loss)

    def entries(self, table: Table, day: int, part: str | None = None) -> list[Entry]:
        return self.manifest.entries(table, day, part)

    def days(self, table: Table) -> list[int]:
        """Those with rows, the earliest first."""
        return self.manifest.days_of(table)

    def parts(self, table: Table, day: int) -> list[str]:
        return sorted({entry.part for entry in self.entries(table, day)})

    def row_counts(self, table: Table, day: int, part: str | None = None) -> Counter[int]:
        """By bucket. No file is opened."""
        return row_counts(self.entries(table, day, part))

    @property
    def size_bytes(self) -> int:
        return sum(entry.size_bytes for entry in self.manifest.every_entry())

    def audit(self, action: str, subject: str, detail: str) -> None:
        """It reaches the audit log with the next commit."""
        self._audits.append((time.time(), action, subject, detail))

    def commit(self) -> None:
        """Inside the state's transaction."""
        self.manifest.store(self._state)
        audits = self._audits[:]
        for time_s, action, subject, detail in audits:
            self._state.audit(time_s, "history", action, subject, detail)
        self._stored_audits = len(audits)

    def after_commit(self) -> None:
        """Only if that transaction succeeded."""
        del self._audits[: self._stored_audits]
        self._stored_audits = 0
        self.files.discard(entry.name for entry in self.manifest.mark_committed())


def _absolute(path: str) -> str:
    return path if not path or path.startswith("s3://") else str(Path(path).expanduser().absolute())


def row_counts(entries: Iterable[Entry]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for entry in entries:
        counts.update(entry.row_counts)
    return counts


def bucket_ranges(counts: Counter[int], max_rows: int) -> list[range]:
    """Ranges that cover the buckets with rows, in order. One has more than `max_rows` only if a single bucket has."""
    ranges: list[range] = []
    rows = 0
    for bucket, count in sorted(counts.items()):
        if ranges and rows + count <= max_rows:
            ranges[-1], rows = range(ranges[-1].start, bucket + 1), rows + count
        else:
            ranges.append(range(bucket, bucket + 1))
            rows = count
    return ranges

"""Writing and reading the history's files, apart from the manifest, so that other processes can do it."""

import io
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl
from isal.isal_zlib import crc32

from flowwarden.history import addresses
from flowwarden.history.folders import Folder
from flowwarden.history.layouts import layout_of
from flowwarden.history.tables import Table, date_of
from flowwarden.model.addresses import format_addresses
from flowwarden.model.hosts import Hosts
from flowwarden.state.database import StateError
from flowwarden.threads import in_threads

# A read skips whole files by the manifest, and then row groups by their statistics.
FILE_ROWS, _GROUP_ROWS = 2**17, 2**15
_NAME_BYTES = 8


@dataclass(frozen=True)
class Entry:
    """One file."""

    name: str
    table: Table
    day: int
    part: str
    # The same for the files of one write.
    piece: str
    size_bytes: int
    checksum: int
    # By bucket. The rows of a table without buckets count under 0.
    row_counts: Mapping[int, int]

    @property
    def rows(self) -> int:
        return sum(self.row_counts.values())


@dataclass(frozen=True)
class Selection:
    """What to read of a day. None stands for everything."""

    buckets: Sequence[int] | None = None
    # On the columns as the files hold them, so with addresses as text.
    condition: pl.Expr | None = None
    columns: Sequence[str] | None = None

    def of_sources(self, sources: pl.Series) -> "Selection":
        hosts, distinct = Hosts(), sources.drop_nulls().unique()
        hosts.numbers(distinct)
        buckets = [
            one for one in np.unique(hosts.table["bucket"]).tolist() if self.buckets is None or one in self.buckets
        ]
        return Selection(buckets, is_among("src_ip", distinct), self.columns)

    def touches(self, entry: Entry) -> bool:
        return self.buckets is None or any(bucket in entry.row_counts for bucket in self.buckets)


def is_among(column: str, values: pl.Series) -> pl.Expr:
    """A `Selection`'s condition on a column of addresses."""
    return pl.col(column).is_in(format_addresses(values).to_list())


class LostFileError(StateError):
    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        self.entry = entry

    def __str__(self) -> str:
        return f"{self.entry.name}: this file of the history is missing or damaged"


@dataclass(frozen=True)
class Files:
    """It can be pickled. A file counts only once its entry is given to `History.enter`."""

    folder: Folder
    # Begins the name of each file, so that a state never deletes another's files from a shared folder.
    owner: str

    def owns(self, name: str) -> bool:
        return name.rpartition("/")[2].startswith(f"{self.owner}-")

    def write(self, table: Table, day: int, frames: Iterable[pl.DataFrame], part: str = "") -> list[Entry]:
        """Frames in the order of their buckets give files that are quick to read in part. A failure leaves no file."""
        piece, names, entries = secrets.token_hex(_NAME_BYTES), [], []
        try:
            for number, frame in enumerate(_file_sized(table, frames)):
                content = _as_parquet(frame)
                names.append(name := f"{table}/day={date_of(day)}/{self.owner}-{piece}-{number:04}.parquet")
                self.folder.write(name, content)
                entries.append(Entry(name, table, day, part, piece, len(content), crc32(content), _row_counts(frame)))
        except BaseException:
            self.discard(names)
            raise
        return entries

    def write_all(self, writes: Iterable[Callable[[], list[Entry]]]) -> list[Entry]:
        """Several calls of `write`, in threads. If one fails, the files of those before it are deleted."""
        written: list[Entry] = []
        try:
            for entries in in_threads(writes):
                written += entries
        except BaseException:
            self.discard(entry.name for entry in written)
            raise
        return written

    def read(self, entries: Iterable[Entry], selection: Selection | None = None) -> list[pl.DataFrame]:
        """A frame for each file that has some of the rows. It may raise `LostFileError`."""
        return addresses.as_numbers(self._read_all(entries, selection or Selection()))

    def read_together(self, entries: Iterable[Entry], selection: Selection | None = None) -> list[pl.DataFrame]:
        """Like `read`, but one frame at most, which is quicker for many small files."""
        frames = self._read_all(entries, selection or Selection())
        return addresses.as_numbers([pl.concat(frames, how="diagonal_relaxed", rechunk=True)]) if frames else []

    def _read_all(self, entries: Iterable[Entry], selection: Selection) -> list[pl.DataFrame]:
        return list(filter(len, (self._read(entry, selection) for entry in entries if selection.touches(entry))))

    def _read(self, entry: Entry, selection: Selection) -> pl.DataFrame:
        if (source := self.folder.verified(entry.name, entry.checksum)) is None:
            raise LostFileError(entry)
        try:
            rows = pl.scan_parquet(source, glob=False, hive_partitioning=False)
            columns = layout_of(entry.table).decoded(rows.collect_schema().names())
            if selection.buckets is not None and not entry.row_counts.keys() <= set(selection.buckets):
                rows = rows.filter(pl.col("bucket").is_in(list(selection.buckets)))
            if selection.condition is not None:
                rows = rows.filter(selection.condition)
            return rows.select(columns[name] for name in selection.columns or columns).collect()
        except FileNotFoundError as error:
            raise LostFileError(entry) from error

    def discard(self, names: Iterable[str]) -> None:
        """What cannot be deleted now is an orphan, which the next writer deletes."""
        for name in names:
            with suppress(StateError):
                self.folder.delete(name)


def _file_sized(table: Table, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The rows as the files hold them, in files of about equal size."""
    layout = layout_of(table)
    for gathered in _gathered(frames):
        rows = pl.concat(gathered, how="diagonal_relaxed")
        if order := [name for name in layout.order if name in rows.columns]:
            rows = rows.sort(order, maintain_order=True)
        files = -(-len(rows) // FILE_ROWS)
        for of_file in rows.iter_slices(-(-len(rows) // files)):
            yield addresses.as_text(layout.encoded(of_file))


def _gathered(frames: Iterable[pl.DataFrame]) -> Iterator[list[pl.DataFrame]]:
    gathered, rows = [], 0
    for frame in filter(len, frames):
        gathered.append(frame)
        if (rows := rows + len(frame)) >= FILE_ROWS // 2:
            yield gathered
            gathered, rows = [], 0
    if gathered:
        yield gathered


def _as_parquet(frame: pl.DataFrame) -> bytes:
    has_groups = len(frame) > _GROUP_ROWS
    frame.write_parquet(buffer := io.BytesIO(), compression="zstd", statistics=has_groups, row_group_size=_GROUP_ROWS)
    return buffer.getvalue()


def _row_counts(frame: pl.DataFrame) -> dict[int, int]:
    if "bucket" not in frame.columns:
        return {0: len(frame)}
    return {bucket: rows for bucket, rows in enumerate(np.bincount(frame["bucket"].to_numpy()).tolist()) if rows}

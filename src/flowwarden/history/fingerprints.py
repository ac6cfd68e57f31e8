"""Which two-way flows an earlier run has stored.

A flow's fingerprint is its second of the day, followed by 32 bits of a hash. So a new flow is taken for an old one
with a chance of n in 4.3 billion, where n is the number of flows that earlier runs stored for that second.
"""

import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import IO

import numpy as np
import polars as pl

from flowwarden.errors import cause_of
from flowwarden.history.compaction import compact
from flowwarden.history.hashing import row_hashes
from flowwarden.history.layouts import FINGERPRINT_HASH_BITS
from flowwarden.history.store import Store, bucket_ranges
from flowwarden.history.tables import Table
from flowwarden.kernels import Array, kernel
from flowwarden.model.contact import DAY_US
from flowwarden.model.flow import RESOURCE_COLUMNS
from flowwarden.state.database import StateError

_IDENTITY = ("start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "src_scope", "dst_scope")
_BATCH_PART, _WATCH_PART = "detect", "watch"
_MAX_HELD_ROWS = 2**20
_FINGERPRINT_BYTES = 8


class Fingerprints:
    """One run's view. Any thread may use it."""

    def __init__(self, store: Store, scratch_folder: Path) -> None:
        self._store, self._lock = store, Lock()
        self._earlier = _Earlier(store, scratch_folder)
        # By day and part.
        self._unwritten: defaultdict[tuple[int, str], list[Array]] = defaultdict(list)
        self._unwritten_rows = 0

    def unseen(self, flows: pl.DataFrame, only_against_batch_runs: bool, salt: str) -> pl.Series:
        is_unseen = np.ones(len(flows), np.bool_)
        by_day = list(_by_day(flows, salt))
        own_part, compared_part = (_WATCH_PART, _BATCH_PART) if only_against_batch_runs else (_BATCH_PART, None)
        # `watch` commits often, and must be able to take flows in while the disk is full.
        if self._unwritten_rows >= _MAX_HELD_ROWS and not only_against_batch_runs:
            self.write()
        with self._lock:
            # Whatever can fail comes before the first change.
            for day, _, _ in by_day:
                self._earlier.load(day, compared_part)
            for day, rows, fingerprints in by_day:
                is_unseen[rows] = is_new = ~self._earlier.claim(day, compared_part, fingerprints)
                if is_new.any():
                    self._unwritten[day, own_part].append(fingerprints[is_new])
            self._unwritten_rows += int(is_unseen.sum())
        return pl.Series("is_unseen", is_unseen)

    def holds(self, flows: pl.DataFrame) -> pl.Series:
        """A mask of the flows that any run has stored, this one too."""
        self.write()
        is_held = np.zeros(len(flows), np.bool_)
        for day, rows, fingerprints in _by_day(flows, salt=""):
            for hour in np.unique(_hours_of(fingerprints)).tolist():
                for stored in self._store.read(Table.FINGERPRINTS, day, [hour]):
                    is_held[rows] |= np.isin(fingerprints, stored["fingerprint"].to_numpy())
        return pl.Series("is_held", is_held)

    def write(self) -> None:
        with self._lock:
            for (day, part), arrays in list(self._unwritten.items()):
                fingerprints = np.sort(np.concatenate(arrays))
                filed = pl.DataFrame({"bucket": _hours_of(fingerprints), "fingerprint": fingerprints})
                self._store.append(Table.FINGERPRINTS, day, filed, part)
                del self._unwritten[day, part]
                compact(self._store, Table.FINGERPRINTS, day, part)
            self._unwritten_rows = 0


def _hours_of(fingerprints: Array) -> Array:
    return ((fingerprints >> FINGERPRINT_HASH_BITS) // 3600).astype(np.uint8)


def _by_day(flows: pl.DataFrame, salt: str) -> Iterator[tuple[int, Array, Array]]:
    """Each day, with the numbers of its rows and their fingerprints. A row without a start is of no day."""
    rows = np.flatnonzero(flows["start"].is_not_null().to_numpy())
    days, in_day_us = np.divmod(flows["start"].dt.epoch("us").drop_nulls().to_numpy(), DAY_US)
    hashes = row_hashes(flows, (*_IDENTITY, *RESOURCE_COLUMNS), salt)[rows] >> (64 - FINGERPRINT_HASH_BITS)
    fingerprints = (in_day_us // 10**6) << FINGERPRINT_HASH_BITS | hashes.view(np.int64)
    order = np.argsort(days, kind="stable")
    for of_day in filter(len, np.split(order, np.flatnonzero(np.diff(days[order])) + 1)):
        yield int(days[of_day[0]]), rows[of_day], fingerprints[of_day]


class _Earlier:
    """Each day's fingerprints from before this run, in order, and how many of each the run has met again.

    They are copied to a scratch file before the run adds any to that day. Only the pages in use take memory.
    """

    def __init__(self, store: Store, scratch_folder: Path) -> None:
        self._store, self._scratch_folder = store, scratch_folder
        # The offset in the file and the number of fingerprints, by day and part. As many counts follow them.
        self._places: dict[tuple[int, str | None], tuple[int, int]] = {}
        self._end = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self._scratch_folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"{self._scratch_folder}: {cause_of(error)}") from error

    def load(self, day: int, part: str | None) -> None:
        if (day, part) in self._places:
            return
        sizes: list[int] = []
        with self._errors():
            for hours in bucket_ranges(self._store.row_counts(Table.FINGERPRINTS, day, part), _MAX_HELD_ROWS):
                if frames := self._store.read(Table.FINGERPRINTS, day, hours, part):
                    fingerprints = np.sort(pl.concat(frames)["fingerprint"].to_numpy())
                    self._write(fingerprints, sum(sizes))
                    sizes.append(len(fingerprints))
            # The zeros are really written: a mapped hole on a full disk would kill the process.
            for done, size in enumerate(sizes):
                self._write(np.zeros(size, np.int64), sum(sizes) + sum(sizes[:done]))
        self._places[day, part] = self._end, sum(sizes)
        self._end += 2 * sum(sizes) * _FINGERPRINT_BYTES

    def _write(self, values: Array, place: int) -> None:
        self._file.seek(self._end + place * _FINGERPRINT_BYTES)
        self._file.write(values.data)
        self._file.flush()

    def claim(self, day: int, part: str | None, fingerprints: Array) -> Array:
        """Which of them were stored. Each stored one answers for one flow."""
        offset, count = self._places[day, part]
        was_stored = np.zeros(len(fingerprints), np.bool_)
        if count:
            with self._errors():
                stored, met = np.asarray(np.memmap(self._file, np.int64, "r+", offset, (2, count)))
            _claim(stored, met, fingerprints, np.searchsorted(stored, fingerprints), was_stored)
        return was_stored


@kernel
def _claim(stored: Array, met: Array, fingerprints: Array, places: Array, was_stored: Array) -> None:
    """`places` are where each would go in `stored`. Equal ones are counted in `met` at the first of their run."""
    for row in range(len(fingerprints)):
        first = places[row]
        if first < len(stored):
            unclaimed = first + met[first]
            if unclaimed < len(stored) and stored[unclaimed] == fingerprints[row]:
                met[first] += 1
                was_stored[row] = True

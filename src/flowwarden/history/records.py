"""Which one-way records are stored already. They are compared with the stored records themselves."""

from collections import OrderedDict
from threading import Lock

import numpy as np
import polars as pl

from flowwarden.history.compaction import compact
from flowwarden.history.files import Entry
from flowwarden.history.hashing import row_hashes
from flowwarden.history.store import Store
from flowwarden.history.tables import Table
from flowwarden.kernels import Array

_MAX_CACHED_ROWS = 2**24


class StoredRecords:
    """Any thread may use it."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, Lock()
        # Each file's hashes in order, by its name. The least recently used is first.
        self._cached: OrderedDict[str, Array] = OrderedDict()
        self._cached_rows = 0

    def unseen(self, day: int, part: str, records: pl.DataFrame) -> pl.Series:
        is_unseen = np.ones(len(records), np.bool_)
        if self._store.entries(Table.RECORDS, day, part):
            hashes = row_hashes(records, records.columns)
            order = np.argsort(hashes)
            ordered = hashes[order]
            with self._lock:
                compact(self._store, Table.RECORDS, day, part)
                for entry in self._store.entries(Table.RECORDS, day, part):
                    if len(stored := self._hashes_of(entry)):
                        is_unseen[order[stored.take(np.searchsorted(stored, ordered), mode="clip") == ordered]] = False
        return pl.Series("is_unseen", is_unseen)

    def _hashes_of(self, entry: Entry) -> Array:
        if entry.name not in self._cached:
            if not (frames := self._store.read_file(entry)):
                return np.empty(0, np.uint64)
            (records,) = frames
            while self._cached and self._cached_rows + len(records) > _MAX_CACHED_ROWS:
                self._cached_rows -= len(self._cached.popitem(last=False)[1])
            self._cached[entry.name] = np.sort(row_hashes(records, records.columns))
            self._cached_rows += len(records)
        self._cached.move_to_end(entry.name)
        return self._cached[entry.name]

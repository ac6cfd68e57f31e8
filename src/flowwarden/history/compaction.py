"""Joining the small pieces of a part. Only pieces of like size are joined, so a row is rewritten about log n times."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import polars as pl

from flowwarden.history.files import FILE_ROWS, Entry, LostFileError, Selection
from flowwarden.history.store import Store, bucket_ranges, row_counts
from flowwarden.history.tables import Table

# Takes and gives rows of one day and part, with whole buckets.
Merge = Callable[[pl.DataFrame], pl.DataFrame]

_PIECES_PER_TIER = 4
# Smaller pieces cost no less to rewrite, so they are all of one tier.
_SMALL_PIECE_ROWS = 2**10


def compact(store: Store, table: Table, day: int, part: str, merge: Merge | None = None) -> None:
    while store.may_compact and (entries := _crowded_tier(store.entries(table, day, part))):
        try:
            written = store.files.write(table, day, _joined(store, entries, merge), part)
        except LostFileError as error:
            store.lose(error.entry)
            continue
        with store.manifest.lock:
            # Another thread may have replaced the part meanwhile.
            if all(map(store.manifest.holds, entries)):
                store.manifest.change(written, entries)
                continue
        store.files.discard(entry.name for entry in written)


def is_crowded(entries: list[Entry]) -> bool:
    return bool(_crowded_tier(entries))


def _crowded_tier(entries: list[Entry]) -> list[Entry]:
    """The files of the lowest tier that has too many pieces."""
    if len(entries) < _PIECES_PER_TIER:
        return []
    pieces: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        pieces[entry.piece].append(entry)
    tiers: defaultdict[int, list[list[Entry]]] = defaultdict(list)
    for piece in pieces.values():
        counts = row_counts(piece)
        # A bucket is joined in memory, and one that fills a file gains nothing by it.
        if max(counts.values()) < FILE_ROWS // 2:
            tiers[int(math.log(max(counts.total() / _SMALL_PIECE_ROWS, 1), _PIECES_PER_TIER))].append(piece)
    for _, tier in sorted(tiers.items()):
        if len(tier) >= _PIECES_PER_TIER:
            return _fitting(tier)
    return []


def _fitting(pieces: list[list[Entry]]) -> list[Entry]:
    """The files of as many pieces as can be joined with no bucket growing far beyond a file."""
    entries: list[Entry] = []
    counts = row_counts([])
    for piece in pieces:
        entries += piece
        counts.update(row_counts(piece))
        if max(counts.values()) >= FILE_ROWS:
            break
    return entries


def _joined(store: Store, entries: list[Entry], merge: Merge | None) -> Iterator[pl.DataFrame]:
    for buckets in bucket_ranges(row_counts(entries), FILE_ROWS):
        rows = pl.concat(store.files.read(entries, Selection(buckets)), how="diagonal_relaxed")
        yield merge(rows) if merge else rows

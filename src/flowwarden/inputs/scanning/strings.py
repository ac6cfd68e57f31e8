"""Columns that came as strings, as from Parquet or JSON, to addresses."""

import numpy as np
import polars as pl
from numpy import int64, uint64

from flowwarden.inputs.scanning.addresses import read_addresses
from flowwarden.inputs.scanning.arrow import MAX_INLINE_BYTES, SIZE_BYTES, VIEW, Strings, chunks
from flowwarden.inputs.scanning.scratch import Scratch
from flowwarden.inputs.scanning.words import MARGIN_BYTES, Cells, room_for_cells
from flowwarden.kernels import Array, kernel
from flowwarden.model.addresses import AddressBook, from_halves

# Under this, Polars is done before a kernel is loaded.
MIN_SCANNED_ROWS = 2**15
_CELLS_AT_ONCE = 512
_VIEW_BYTES = VIEW.itemsize
_halves = Scratch(np.uint64)


def as_addresses(texts: pl.Series, book: AddressBook) -> pl.Series:
    """Anything that is no address becomes null. The book reads what the kernel is not sure about."""
    if len(texts) < MIN_SCANNED_ROWS or texts.dtype != pl.String:
        return book.parse(texts)
    uppers, lowers = _halves.take(2, len(texts))
    is_read, row = np.zeros(len(texts), np.uint8), 0
    for strings in chunks(texts):
        _read_views(strings, room_for_cells(strings.text, _CELLS_AT_ONCE), uppers[row:], lowers[row:], is_read[row:])
        row += len(strings.views)
    addresses = from_halves(uppers, lowers).rename(texts.name)
    if len(unread := np.flatnonzero(is_read == 0)):
        addresses = addresses.scatter(unread, book.parse(texts.gather(unread)))
    return addresses.set(texts.is_null(), None) if texts.has_nulls() else addresses


@kernel
def _read_views(strings: Strings, cells: Cells, uppers: Array, lowers: Array, is_read: Array) -> None:
    for first in range(0, len(strings.views), _CELLS_AT_ONCE):
        count = min(_CELLS_AT_ONCE, len(strings.views) - first)
        for cell in range(count):
            view = strings.views[uint64(first + cell)]
            buffer = min(uint64(view.buffer), uint64(len(strings.buffer_starts) - 1))
            inline, outside = (
                MARGIN_BYTES + _VIEW_BYTES * (first + cell) + SIZE_BYTES,
                strings.buffer_starts[buffer] + view.offset,
            )
            start = inline if view.size <= MAX_INLINE_BYTES else outside
            end = start + int64(view.size)
            # The view of a null may point anywhere.
            is_inside = (start >= 0) & (start <= end) & (end <= len(strings.text) - MARGIN_BYTES)
            cells.starts[uint64(cell)], cells.ends[uint64(cell)] = (start, end) if is_inside else (0, 0)
        read_addresses(cells, count, uppers[first:], lowers[first:], is_read[first:])

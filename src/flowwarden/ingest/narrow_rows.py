"""Records in two thirds of the memory, while they wait. Those of the clouds' logs nearly always fit."""

import numpy as np

from flowwarden.ingest.periods import SECOND_US
from flowwarden.kernels import Array, Record, kernel, step

NARROW_ROW = np.dtype(
    [
        *((name, "u4") for name in ("start_s", "bytes", "packets", "a", "b")),
        *((name, "u2") for name in ("lasts_s", "origin", "a_port", "b_port", "marks")),
        *((name, "u1") for name in ("protocol", "flags")),
    ],
    align=True,
)


@kernel
def narrow(rows: Array, narrow_rows: Array) -> int:
    """Returns how many fitted before one did not."""
    for at in range(len(rows)):
        row, kept = rows[at], narrow_rows[at]
        _copy_the_rest(row, kept)
        kept.start_s = np.uint64(row.start_us) // np.uint64(SECOND_US)
        kept.lasts_s = np.uint64(row.end_us - row.start_us) // np.uint64(SECOND_US)
        if (_times_us(kept) != (row.start_us, row.end_us)) | (kept.bytes != row.bytes) | (kept.origin != row.origin):
            return at
    return len(rows)


@kernel
def widen(narrow_rows: Array, rows: Array) -> None:
    for at in range(len(narrow_rows)):
        row, kept = rows[at], narrow_rows[at]
        _copy_the_rest(kept, row)
        row.start_us, row.end_us = _times_us(kept)


@step
def _times_us(kept: Record) -> tuple[int, int]:
    return np.int64(kept.start_s) * SECOND_US, (np.int64(kept.start_s) + kept.lasts_s) * SECOND_US


@step
def _copy_the_rest(row: Record, into: Record) -> None:
    into.bytes, into.packets, into.origin, into.a, into.b = row.bytes, row.packets, row.origin, row.a, row.b
    into.a_port, into.b_port, into.marks = row.a_port, row.b_port, row.marks
    into.protocol, into.flags = row.protocol, row.flags

"""The compact form in which a flow's share of a contact waits to be merged."""

from typing import NamedTuple

import numpy as np

from flowwarden.kernels import Array, step
from flowwarden.model.contact import COUNTS


def count_bit(name: str) -> int:
    return 1 << COUNTS.index(name)


class Amounts(NamedTuple):
    duration_us: int
    sent_bytes: int
    received_bytes: int
    largest_reply_bytes: int
    one_way_packets: int
    # With one-way packets, how many came a second. Without, how many stray ones came a minute.
    packet_rate: int


ROW = np.dtype(
    [
        ("first_us", "i8"),
        ("src_host", "u4"),
        ("dst_host", "u4"),
        ("held_s", "i4"),
        ("duration_us", "u4"),
        ("sent_bytes", "u4"),
        ("received_bytes", "u4"),
        ("one_way_packets", "u2"),
        ("packet_rate", "u2"),
        ("src_port", "u2"),
        ("dst_port", "u2"),
        ("resolution_s", "u2"),
        ("counts", "u2"),  # a `count_bit` for each column that counts it
        ("protocol", "u1"),
        ("is_ssh", "?"),
        # Its amounts do not fit here, and take the whole of the next row, as `WIDE_AMOUNTS`.
        ("is_wide", "?"),
    ],
    align=True,
)
WIDE_AMOUNTS = np.dtype([(name, "i8") for name in Amounts._fields])
_MAX_U2, _MAX_U4 = 2**16 - 1, 2**32 - 1


class Rows(NamedTuple):
    """Two views of the same memory."""

    narrow: Array
    wide: Array

    @classmethod
    def of(cls, rows: Array) -> "Rows":
        return cls(rows, rows.view(WIDE_AMOUNTS))


@step
def put_amounts(rows: Rows, at: int, amounts: Amounts) -> int:
    """Returns the place of the next row."""
    row = rows.narrow[at]
    row.is_wide = (
        max(amounts.duration_us, amounts.sent_bytes, amounts.received_bytes) > _MAX_U4
        or max(amounts.one_way_packets, amounts.packet_rate) > _MAX_U2
        or amounts.largest_reply_bytes != (amounts.received_bytes if row.counts else 0)
    )
    if row.is_wide:
        wide = rows.wide[at + 1]
        wide.duration_us, wide.sent_bytes, wide.received_bytes = amounts[:3]
        wide.largest_reply_bytes, wide.one_way_packets, wide.packet_rate = amounts[3:]
        return at + 2
    row.duration_us, row.sent_bytes, row.received_bytes = amounts[:3]
    row.one_way_packets, row.packet_rate = amounts.one_way_packets, amounts.packet_rate
    return at + 1


@step
def amounts_at(rows: Rows, at: int) -> Amounts:
    row = rows.narrow[at]
    if row.is_wide:
        wide = rows.wide[at + 1]
        return Amounts(
            wide.duration_us,
            wide.sent_bytes,
            wide.received_bytes,
            wide.largest_reply_bytes,
            wide.one_way_packets,
            wide.packet_rate,
        )
    narrow = (
        np.int64(row.duration_us),
        np.int64(row.sent_bytes),
        np.int64(row.received_bytes),
        np.int64(row.received_bytes if row.counts else 0),
        np.int64(row.one_way_packets),
        np.int64(row.packet_rate),
    )
    return Amounts(*narrow)

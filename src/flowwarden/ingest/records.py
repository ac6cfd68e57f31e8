"""One-way records as fixed-width rows. The lower endpoint is called `a`, so that both directions have one key."""

from collections import Counter
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.ingest.address_halves import Halves, is_ipv4
from flowwarden.ingest.narrow_rows import NARROW_ROW, narrow, widen
from flowwarden.ingest.origins import Origins
from flowwarden.ingest.periods import PAIR_BUCKETS, Part, filing_key
from flowwarden.ingest.words import GOLDEN_RATIO
from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.addresses import IPV4_BASE, halves
from flowwarden.model.hosts import NO_SCOPE, Hosts, mixed
from flowwarden.tables.row_buffer import RowBuffer

# `a` and `b` are IPv4 addresses as they are, which saves looking them up, or else numbers from `Hosts`.
ROW = np.dtype(
    [
        *((name, "i8") for name in ("start_us", "end_us", "bytes")),
        *((name, "u4") for name in ("packets", "origin", "a", "b")),
        *((name, "u2") for name in ("a_port", "b_port", "marks")),
        ("protocol", "u1"),
        ("flags", "u1"),
    ],
    align=True,
)
# The bits of `marks`.
(
    IS_NUMBERED, LACKS_A_PORT, LACKS_B_PORT, LACKS_PROTOCOL, IS_FROM_B, SENDER_IS_OWN, RECEIVER_IS_OWN, HAS_FLAGS,
    IS_BLOCKED, OPENS, TELLS_CONTINUATION, CONTINUES, IS_CACHED, IS_SAMPLED, IS_EARLIER,
) = (1 << bit for bit in range(15))  # fmt: skip
KEY_MARKS = IS_NUMBERED | LACKS_A_PORT | LACKS_B_PORT | LACKS_PROTOCOL
# The two ends, as indices.
A, B = 0, 1
# In place of a size, a port or a protocol.
UNKNOWN = -1
_UNKNOWN_PACKETS = 2**32 - 1
MAX_PACKETS = _UNKNOWN_PACKETS - 1
_ROW_WITH_PAYLOAD = np.dtype([("row", ROW), ("payload_bytes", "i8")])
_SIZES = ("packets", "bytes", "payload_bytes")
_PLAIN_MARKS = {
    "blocked": IS_BLOCKED, "opens": OPENS, "continues": CONTINUES, "cached": IS_CACHED, "sampled": IS_SAMPLED,
}  # fmt: skip
_IPV4_BASE = np.uint64(IPV4_BASE)


class Records(NamedTuple):
    """What kernels need to read rows."""

    rows: Array
    # For each row, or empty if no row has any.
    payload_bytes: Array
    origins: Array
    hosts: Array


class _Addresses(NamedTuple):
    src_high: Array
    src_low: Array
    dst_high: Array
    dst_low: Array


class _Columns(NamedTuple):
    start_us: Array
    end_us: Array
    src_port: Array
    dst_port: Array
    protocol: Array
    packets: Array
    bytes: Array
    flags: Array
    marks: Array
    origin: Array


class RecordStore:
    """Rows filed by time and pair of hosts. Any thread may add."""

    def __init__(self, hosts: Hosts, by_period: bool) -> None:
        self._hosts, self._by_period = hosts, by_period
        self.origins = Origins()
        self._buffers = [RowBuffer(dtype, PAIR_BUCKETS) for dtype in (NARROW_ROW, ROW, _ROW_WITH_PAYLOAD)]
        self._narrow, self._plain, self._with_payload = self._buffers
        self.has_payload = False

    def add(self, records: pl.DataFrame, is_earlier: bool) -> None:
        records = _with_reverse_records(records)
        addresses = _addresses(records)
        rows, keys = np.empty(len(records), ROW), np.empty(len(records), np.int64)
        unnumbered = np.empty(len(records), np.int64)
        if count := _pack(addresses, self._columns(records, is_earlier), self._by_period, rows, keys, unnumbered):
            self._number_hosts(rows, addresses, unnumbered[:count])
        if "payload_bytes" in records.columns:
            wide = np.empty(len(rows), _ROW_WITH_PAYLOAD)
            wide["row"], wide["payload_bytes"] = rows, _filled(records["payload_bytes"], pl.Int64, UNKNOWN)
            self._with_payload.add(wide, keys)
            self.has_payload = True
        elif narrow(rows, narrow_rows := np.empty(len(rows), NARROW_ROW)) == len(rows):
            self._narrow.add(narrow_rows, keys)
        else:
            self._plain.add(rows, keys)

    def _columns(self, records: pl.DataFrame, is_earlier: bool) -> _Columns:
        has_flags = "flags" in records.columns
        return _Columns(
            _filled(records["start"].dt.epoch("us"), pl.Int64),
            _filled(records["end"].dt.epoch("us"), pl.Int64, np.iinfo(np.int64).min),
            _filled(records["src_port"], pl.UInt16),
            _filled(records["dst_port"], pl.UInt16),
            _filled(records["protocol"], pl.UInt8),
            _filled(records["packets"], pl.Int64, UNKNOWN),
            _filled(records["bytes"], pl.Int64, UNKNOWN),
            _filled(records["flags"], pl.UInt8) if has_flags else np.zeros(len(records), np.uint8),
            _marks(records, is_earlier),
            self.origins.numbers(records),
        )

    def _number_hosts(self, rows: Array, addresses: _Addresses, places: Array) -> None:
        # Which scope an end has is known only once its records have met.
        scopes = np.full(len(places), NO_SCOPE, np.uint32)
        src = self._hosts.numbers_of(addresses.src_high[places], addresses.src_low[places], scopes)
        dst = self._hosts.numbers_of(addresses.dst_high[places], addresses.dst_low[places], scopes)
        is_from_b = rows["marks"][places] & IS_FROM_B != 0
        rows["a"][places], rows["b"][places] = np.where(is_from_b, dst, src), np.where(is_from_b, src, dst)

    def counts(self) -> Counter[int]:
        counts = self._narrow.counts()
        for buffer in (self._plain, self._with_payload):
            counts.update(buffer.counts())
        return counts

    def drop_before(self, period: int) -> None:
        """The records that only earlier periods see."""
        for buffer in self._buffers:
            buffer.drop_below(2 * period * PAIR_BUCKETS)

    def take(self, part: Part, origins: Array) -> Records:
        narrow_rows, plain, wide = (buffer.take(*part.keys()) for buffer in self._buffers)
        rows = np.empty(len(narrow_rows) + len(plain) + len(wide), ROW)
        widen(narrow_rows, rows)
        first_wide = len(rows) - len(wide)
        rows[len(narrow_rows) : first_wide], rows[first_wide:] = plain, wide["row"]
        payload_bytes = np.full(len(rows) if self.has_payload else 0, UNKNOWN)
        payload_bytes[first_wide:] = wide["payload_bytes"]
        return Records(rows, payload_bytes, origins, self._hosts.table)


def pair_hash(records: pl.DataFrame) -> Array:
    """The same for both directions, and in every process."""
    hashes = np.empty(len(records), np.uint64)
    _hash_pairs(_addresses(records), hashes)
    return hashes


def _with_reverse_records(records: pl.DataFrame) -> pl.DataFrame:
    if "reverse_packets" not in records.columns:
        return records
    sizes = {name: f"reverse_{name}" for name in _SIZES if f"reverse_{name}" in records.columns}
    swapped = {"src_ip": "dst_ip", "src_port": "dst_port", **sizes}
    reverse = records.filter(pl.coalesce("reverse_packets", "reverse_bytes") > 0)
    reverse = reverse.rename(swapped | {b: a for a, b in swapped.items()}).drop("opens", "flags", strict=False)
    return pl.concat([records, reverse], how="diagonal").drop(sizes.values())


def _addresses(records: pl.DataFrame) -> _Addresses:
    return _Addresses(*halves(records["src_ip"]), *halves(records["dst_ip"]))


def _filled(column: pl.Series, dtype: type[pl.DataType], filler: int = 0) -> Array:
    column = column if column.dtype == dtype else column.cast(dtype)
    return (column.fill_null(filler) if column.has_nulls() else column).to_numpy()


def _marks(records: pl.DataFrame, is_earlier: bool) -> Array:
    """As if each record were from `a`."""
    present = records.columns
    tests = {mark: pl.col(name) for name, mark in _PLAIN_MARKS.items() if name in present}
    for name, mark in [("src_port", LACKS_A_PORT), ("dst_port", LACKS_B_PORT), ("protocol", LACKS_PROTOCOL)]:
        if records[name].has_nulls():
            tests[mark] = pl.col(name).is_null()
    for name, mark in [("flags", HAS_FLAGS), ("continues", TELLS_CONTINUATION)]:
        if name in present:
            tests[mark] = pl.col(name).is_not_null()
    for name, mark in [("src_ip", SENDER_IS_OWN), ("dst_ip", RECEIVER_IS_OWN)]:
        if "own_ip" in present:
            tests[mark] = pl.col(name) == pl.col("own_ip")
    marks = [pl.when(test).then(pl.lit(mark, pl.UInt16)).otherwise(0) for mark, test in tests.items()]
    every_row = pl.repeat(IS_EARLIER if is_earlier else 0, len(records), dtype=pl.UInt16)
    return records.select(reduce(or_, marks, every_row)).to_series().to_numpy()


@step
def has(row: Record, mark: int) -> bool:
    return row.marks & mark != 0


@step
def sender(row: Record) -> int:
    return B if has(row, IS_FROM_B) else A


@step
def packets_of(row: Record) -> int:
    return UNKNOWN if row.packets == _UNKNOWN_PACKETS else np.int64(row.packets)


@step
def payload_of(records: Records, row: int) -> int:
    return records.payload_bytes[row] if len(records.payload_bytes) else UNKNOWN


@step
def address_of(row: Record, end: int, hosts: Array) -> Halves:
    held = row.a if end == A else row.b
    if has(row, IS_NUMBERED):
        return hosts[held].high, hosts[held].low
    return np.uint64(0), _IPV4_BASE + np.uint64(held)


@step
def folded(address: Halves) -> np.uint64:
    high, low = address
    return low ^ mixed(high) if high else low


@step
def hash_of_pair(one: Halves, other: Halves) -> np.uint64:
    first, second = folded(one), folded(other)
    return mixed(min(first, second) * GOLDEN_RATIO + max(first, second))


@kernel
def _hash_pairs(ends: _Addresses, hashes: Array) -> None:
    for at in range(len(hashes)):
        hashes[at] = hash_of_pair((ends.src_high[at], ends.src_low[at]), (ends.dst_high[at], ends.dst_low[at]))


@kernel
def _pack(ends: _Addresses, columns: _Columns, by_period: bool, rows: Array, keys: Array, unnumbered: Array) -> int:
    """Lists the rows that still need their hosts' numbers, and returns how many those are."""
    count = 0
    for at in range(len(rows)):
        src, dst = (ends.src_high[at], ends.src_low[at]), (ends.dst_high[at], ends.dst_low[at])
        src_port, dst_port, marks = columns.src_port[at], columns.dst_port[at], np.int64(columns.marks[at])
        lacking_ports = marks & (LACKS_A_PORT | LACKS_B_PORT)
        if is_ipv4(src) & is_ipv4(dst):
            is_from_b = src[1] > dst[1]
        else:
            is_from_b = src > dst
            marks |= IS_NUMBERED
            unnumbered[count] = at
            count += 1
        if src == dst:
            is_from_b = not lacking_ports and src_port > dst_port
        if lacking_ports in (LACKS_A_PORT, LACKS_B_PORT) and is_from_b:
            marks ^= LACKS_A_PORT | LACKS_B_PORT
        row = rows[at]
        row.a, row.b = (dst[1], src[1]) if is_from_b else (src[1], dst[1])
        row.a_port, row.b_port = (dst_port, src_port) if is_from_b else (src_port, dst_port)
        row.marks = marks | IS_FROM_B if is_from_b else marks
        row.start_us, row.end_us = columns.start_us[at], max(columns.start_us[at], columns.end_us[at])
        packets = columns.packets[at]
        row.packets, row.bytes = _UNKNOWN_PACKETS if packets < 0 else min(packets, MAX_PACKETS), columns.bytes[at]
        row.protocol, row.flags, row.origin = columns.protocol[at], columns.flags[at], columns.origin[at]
        keys[at] = filing_key(row.start_us, hash_of_pair(src, dst), by_period)
    return count

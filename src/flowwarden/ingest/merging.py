"""Rows, or contacts from anywhere, to one contact for each key."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.ingest.contact_order import KEY, Order, ordered
from flowwarden.ingest.contact_rows import Rows, amounts_at
from flowwarden.ingest.flow_counts import OPENINGS
from flowwarden.kernels import Array, kernel, step
from flowwarden.model.contact import AMOUNTS, COUNTS, MAXIMA, MINUTE_US, SCHEMA
from flowwarden.model.hosts import Hosts

_BLOCK_ROWS, _COUNT_COLUMNS = 2**9, len(COUNTS)
_NUMPY_TYPES = {name: pl.Series(dtype=dtype).to_numpy().dtype for name, dtype in SCHEMA.items()}
_COMBINED: dict[str, np.ufunc] = {
    **dict.fromkeys([*COUNTS, *AMOUNTS], np.add),
    **dict.fromkeys([*MAXIMA, "last_us"], np.maximum),
    "seconds": np.bitwise_or,
}


class _Contacts(NamedTuple):
    """The columns, apart from the counts."""

    src_host: Array
    dst_host: Array
    dst_port: Array
    protocol: Array
    minute: Array
    first_us: Array
    first_src_port: Array
    last_us: Array
    last_src_port: Array
    seconds: Array
    sent_bytes: Array
    received_bytes: Array
    one_way_packets: Array
    one_way_packets_per_s: Array
    stray_packets: Array
    end_us: Array
    held_s: Array
    largest_reply_bytes: Array
    resolution_s: Array
    is_ssh: Array


def merged(hosts: Hosts, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Numbered contacts, in any pieces and any order, as `Summariser.contacts` would give them."""
    filled = [frame.select(list(SCHEMA)) for frame in frames if len(frame)]
    if not filled:
        return pl.DataFrame(schema=SCHEMA)
    pieces = pl.concat(filled, rechunk=False)
    keys = np.empty(len(pieces), KEY)
    for name in ("first_us", "src_host", "dst_host", "dst_port", "protocol"):
        keys[name] = pieces[name].to_numpy()
    keys["row"] = np.arange(len(keys), dtype=np.uint32)
    order = ordered(hosts, keys)
    if order.contact_count == len(keys) and np.array_equal(order.rows, keys["row"]):
        return pieces.rechunk()

    # Each contact begins as a copy of its earliest row. Most have no other.
    is_earliest = np.append(True, order.contacts[1:] > np.maximum.accumulate(order.contacts)[:-1])
    earliest = order.rows[is_earliest].astype(np.intp)
    others, places = order.rows[~is_earliest].astype(np.intp), order.contacts[~is_earliest].astype(np.intp)
    columns = {}
    for name in SCHEMA:
        values = pieces[name].to_numpy()
        columns[name] = values.take(earliest)
        if name in _COMBINED:
            _COMBINED[name].at(columns[name], places, values.take(others))

    # A port goes with its time, so only the rows that have the contact's time compete.
    for edge, choose in [("first", np.minimum), ("last", np.maximum)]:
        times, ports = pieces[f"{edge}_us"].to_numpy(), pieces[f"{edge}_src_port"].to_numpy()
        is_rival = times[others] == columns[f"{edge}_us"][places]
        rival_places, rival_ports = places[is_rival], ports[others[is_rival]]
        is_overtaken = times[earliest[rival_places]] != columns[f"{edge}_us"][rival_places]
        columns[f"{edge}_src_port"][rival_places[is_overtaken]] = rival_ports[is_overtaken]
        choose.at(columns[f"{edge}_src_port"], rival_places, rival_ports)
    return pl.DataFrame(columns)


def contacts_of(hosts: Hosts, rows: Array) -> pl.DataFrame:
    """Of an array of `ROW`."""
    keys = np.empty(len(rows), KEY)
    order = ordered(hosts, keys[: _take_keys(rows, keys)])
    contacts = _Contacts(*(np.zeros(order.contact_count, _NUMPY_TYPES[name]) for name in _Contacts._fields))
    counts = np.zeros((len(COUNTS), order.contact_count), np.uint32)
    _add_up(Rows.of(rows), order, np.empty(_BLOCK_ROWS, rows.dtype), contacts, counts)
    columns = contacts._asdict() | dict(zip(COUNTS, counts, strict=True))
    return pl.DataFrame({name: columns[name] for name in SCHEMA})


@kernel
def _take_keys(rows: Array, keys: Array) -> int:
    at = count = 0
    while at < len(rows):
        row, key = rows[at], keys[count]
        key.first_us, key.src_host, key.dst_host = row.first_us, row.src_host, row.dst_host
        key.dst_port, key.protocol, key.row = row.dst_port, row.protocol, at
        at += 2 if row.is_wide else 1
        count += 1
    return count


@kernel
def _add_up(rows: Rows, order: Order, block: Array, contacts: _Contacts, counts: Array) -> None:
    """The columns begin as zeros. Caches cannot follow all of them at once, so each block fills a few at a time."""
    begun = 0
    for begin in range(0, len(order.rows), _BLOCK_ROWS):
        picks, places = order.rows[begin : begin + _BLOCK_ROWS], order.contacts[begin : begin + _BLOCK_ROWS]
        # A loop that does nothing else waits least for memory.
        for n in range(len(picks)):
            block[n] = rows.narrow[picks[n]]
        _add_keys(block, places, contacts)
        begun = _add_times(block, places, contacts, begun)
        _add_counts(block, places, counts)
        _add_amounts(rows, picks, places, contacts)
        _add_maxima(rows, picks, places, contacts)


@step
def _add_keys(rows: Array, places: Array, contacts: _Contacts) -> None:
    for n in range(len(places)):
        row, at = rows[n], places[n]
        contacts.src_host[at], contacts.dst_host[at] = row.src_host, row.dst_host
        contacts.dst_port[at], contacts.protocol[at] = row.dst_port, row.protocol
        contacts.minute[at] = row.first_us // MINUTE_US


@step
def _add_times(rows: Array, places: Array, contacts: _Contacts, begun: int) -> int:
    """Rows come in order of time. `begun` counts the contacts that have one so far, and is returned."""
    for n in range(len(places)):
        row, at = rows[n], places[n]
        time_us, port = row.first_us, row.src_port
        if at == begun:
            begun += 1
            contacts.first_us[at], contacts.first_src_port[at] = time_us, port
        elif time_us == contacts.first_us[at]:
            contacts.first_src_port[at] = min(contacts.first_src_port[at], port)
        if time_us != contacts.last_us[at] or port > contacts.last_src_port[at]:
            contacts.last_us[at], contacts.last_src_port[at] = time_us, port
        if row.counts & OPENINGS:
            contacts.seconds[at] |= np.uint64(1) << np.uint64(time_us % MINUTE_US // 10**6)
    return begun


@step
def _add_counts(rows: Array, places: Array, counts: Array) -> None:
    for n in range(len(places)):
        bits, at = rows[n].counts, places[n]
        for column in range(_COUNT_COLUMNS):
            if bits & (1 << column):
                counts[column, at] += 1


@step
def _add_amounts(rows: Rows, picks: Array, places: Array, contacts: _Contacts) -> None:
    for n in range(len(picks)):
        amounts, at = amounts_at(rows, picks[n]), places[n]
        contacts.sent_bytes[at] += amounts.sent_bytes
        contacts.received_bytes[at] += amounts.received_bytes
        contacts.one_way_packets[at] += amounts.one_way_packets
        contacts.one_way_packets_per_s[at] += amounts.packet_rate if amounts.one_way_packets else 0
        contacts.stray_packets[at] += 0 if amounts.one_way_packets else amounts.packet_rate


@step
def _add_maxima(rows: Rows, picks: Array, places: Array, contacts: _Contacts) -> None:
    for n in range(len(picks)):
        row, amounts, at = rows.narrow[picks[n]], amounts_at(rows, picks[n]), places[n]
        contacts.end_us[at] = max(contacts.end_us[at], row.first_us + amounts.duration_us)
        contacts.held_s[at] = max(contacts.held_s[at], row.held_s)
        contacts.largest_reply_bytes[at] = max(contacts.largest_reply_bytes[at], amounts.largest_reply_bytes)
        contacts.resolution_s[at] = max(contacts.resolution_s[at], row.resolution_s)
        contacts.is_ssh[at] |= row.is_ssh

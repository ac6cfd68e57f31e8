"""The order of contacts, and which rows make up each.

Sources are in order of address and scope. A source's contacts are in order of first time, target, port and protocol.
"""

import os
from typing import NamedTuple

import numpy as np

from flowwarden.kernels import Array, Record, kernel, step
from flowwarden.model.contact import MINUTE_US
from flowwarden.model.hosts import Hosts, mixed

# `row` is the caller's: where the rest of this row is.
KEY = np.dtype(
    [("first_us", "i8"), ("src_host", "u4"), ("dst_host", "u4"), ("row", "u4"), ("dst_port", "u2"), ("protocol", "u1")],
    align=True,
)
# The same with ranks for hosts. `service` is the target's rank, the port and the protocol, from its upper bits down.
_ENTRY = np.dtype([("first_us", "i8"), ("service", "u8"), ("source", "u4"), ("row", "u4")], align=True)
_PORT_BITS, _PROTOCOL_BITS = 16, 8
_MIN_SLOTS = 2**12
# Whoever chooses the targets must not be able to choose their slots.
_SEED = np.uint64(int.from_bytes(os.urandom(8)))


class Order(NamedTuple):
    """The rows in order, and for each the number of its contact. A contact's earliest row is the first to name it."""

    rows: Array
    contacts: Array
    contact_count: int


class _Packing(NamedTuple):
    """A 64-bit sort key holds the source's rank, as much of the time as fits, and the key's index."""

    earliest_us: int
    dropped_time_bits: int
    time_bits: int
    index_bits: int


def ordered(hosts: Hosts, keys: Array) -> Order:
    count = len(keys)
    rows, contacts = np.empty(count, np.uint32), np.empty(count, np.uint32)
    if not count:
        return Order(rows, contacts, 0)
    is_present = np.zeros(len(hosts), np.bool_)
    earliest_us, latest_us = _survey(keys, is_present)
    present = np.flatnonzero(is_present)
    ranks = np.empty(len(is_present), np.uint32)
    ranks[_in_address_order(hosts, present)] = np.arange(len(present), dtype=np.uint32)

    # NumPy sorts plain numbers several times faster than a kernel can. That leaves only the ties to sort in full.
    index_bits, span_bits = count.bit_length(), (latest_us - earliest_us).bit_length()
    time_bits = min(64 - index_bits - len(present).bit_length(), span_bits)
    packing = _Packing(earliest_us, span_bits - time_bits, time_bits, index_bits)
    packed, entries = np.empty(count, np.uint64), np.empty(count, _ENTRY)
    _pack(keys, ranks, packing, packed)
    packed.sort()
    _sort_in_full(keys, ranks, packed, index_bits, entries, np.empty(count, _ENTRY))

    slots = np.zeros(2 << index_bits, np.uint32)
    return Order(rows, contacts, _number_contacts(entries, slots, _SEED, rows, contacts))


def _in_address_order(hosts: Hosts, numbers: Array) -> Array:
    table = hosts.table.take(numbers)
    # Most are IPv4 and in one scope, and need no more than a quick sort.
    by_low = table["low"].argsort()
    lows, is_wide = table["low"].take(by_low), table["high"].take(by_low) > 0
    narrow, rest = by_low[~is_wide], by_low[is_wide]
    if (np.diff(lows[~is_wide]) == 0).any():
        narrow, rest = narrow[:0], by_low
    others = table.take(rest)
    in_full = np.lexsort([hosts.scope_ranks().take(others["scope"]), others["low"], others["high"]])
    return numbers.take(np.append(narrow, rest.take(in_full)))


@kernel
def _survey(keys: Array, is_present: Array) -> tuple[int, int]:
    """Marks the hosts. Returns the earliest and the latest time."""
    earliest_us = latest_us = keys[0].first_us
    for key in keys:
        is_present[key.src_host] = is_present[key.dst_host] = True
        earliest_us, latest_us = min(earliest_us, key.first_us), max(latest_us, key.first_us)
    return earliest_us, latest_us


@kernel
def _pack(keys: Array, ranks: Array, packing: _Packing, packed: Array) -> None:
    for index in range(np.uint64(len(keys))):
        time = np.uint64(keys[index].first_us - packing.earliest_us) >> np.uint64(packing.dropped_time_bits)
        source_and_time = np.uint64(ranks[keys[index].src_host]) << np.uint64(packing.time_bits) | time
        packed[index] = source_and_time << np.uint64(packing.index_bits) | index


@kernel
def _sort_in_full(keys: Array, ranks: Array, packed: Array, index_bits: int, entries: Array, spare: Array) -> None:
    shift = np.uint64(index_bits)
    for at in range(len(packed)):
        key, entry = keys[packed[at] & ((np.uint64(1) << shift) - np.uint64(1))], entries[at]
        entry.first_us, entry.source, entry.row = key.first_us, ranks[key.src_host], key.row
        entry.service = (np.int64(ranks[key.dst_host]) << _PORT_BITS | key.dst_port) << _PROTOCOL_BITS | key.protocol
    begin = 0
    for end in range(1, len(packed) + 1):
        if end == len(packed) or packed[end] >> shift != packed[begin] >> shift:
            width = 1
            while width < end - begin:
                for left in range(begin, end - width, 2 * width):
                    _merge_runs(entries, left, left + width, min(left + 2 * width, end), spare)
                width *= 2
            begin = end


@step
def _precedes(one: Record, other: Record) -> bool:
    return (one.first_us < other.first_us) | ((one.first_us == other.first_us) & (one.service < other.service))


@step
def _merge_runs(entries: Array, begin: int, middle: int, end: int, spare: Array) -> None:
    if not _precedes(entries[middle], entries[middle - 1]):
        return
    for at in range(middle - begin):
        spare[at] = entries[begin + at]
    left, right, at = 0, middle, begin
    while at < right:
        if right < end and _precedes(entries[right], spare[left]):
            entries[at] = entries[right]
            right += 1
        else:
            entries[at] = spare[left]
            left += 1
        at += 1


@kernel
def _number_contacts(entries: Array, slots: Array, seed: np.uint64, rows: Array, contacts: Array) -> int:
    """Goes a source's minute at a time. A slot holds the place after an entry, and is vacant if that came earlier."""
    count = begin = 0
    while begin < len(entries):
        end, next_minute_us = begin + 1, (entries[begin].first_us // MINUTE_US + 1) * MINUTE_US
        source = entries[begin].source
        while end < len(entries) and entries[end].source == source and entries[end].first_us < next_minute_us:
            end += 1
        # Few slots for few rows, so that they stay in the cache.
        slot_count = min(_MIN_SLOTS, len(slots))
        while slot_count < 2 * (end - begin):
            slot_count *= 2
        mask = np.uint64(slot_count - 1)
        for at in range(begin, end):
            service = entries[at].service
            slot = mixed(service ^ seed) & mask
            while slots[slot] > begin and entries[slots[slot] - 1].service != service:
                slot = (slot + np.uint64(1)) & mask
            if slots[slot] > begin:
                contacts[at] = contacts[slots[slot] - 1]
            else:
                slots[slot], contacts[at] = at + 1, count
                count += 1
            rows[at] = entries[at].row
        begin = end
    return count

"""A part's records in order of key and time, each once. A key is a period, a scope, two endpoints and a protocol."""

from typing import NamedTuple

import numpy as np

from flowwarden.ingest.periods import SECOND_US, periods_of
from flowwarden.ingest.records import (
    CONTINUES,
    IS_CACHED,
    IS_EARLIER,
    KEY_MARKS,
    A,
    B,
    Records,
    address_of,
    has,
    hash_of_pair,
    payload_of,
    sender,
)
from flowwarden.ingest.words import joined
from flowwarden.kernels import Array, Record, kernel, step

# A record as one period sees it. The period `owns` it if its bytes go to that period's flows.
ENTRY = np.dtype(
    [("row", "u4"), ("period", "i4"), ("scope", "u4"), ("is_owned", "?"), ("is_earlier", "?"), ("begins", "?")],
    align=True,
)
# Its entries are those from `begin` up to `end`. Each end has a scope, though only a private address shows it.
KEY = np.dtype([("begin", "u4"), ("end", "u4"), ("scopes", "u4", (2,))], align=True)
# A key's hash begins with that of its hosts. Their flows are much alike, and a processor is quicker when it can foresee.
_PAIR_BITS, _SERVICE_BITS = np.uint64(22), np.uint64(42)


class Ordered(NamedTuple):
    records: Records
    entries: Array
    keys: Array


def in_order(records: Records, periods: range, by_period: bool) -> tuple[Ordered, int]:
    """Also returns how many of the periods' new records were delivered twice."""
    # One sort of words brings each key together. A word is a hash, then a bit for the sender, which puts most keys in
    # order at once, and then a sighting: twice the row, plus one if the row is in the period's margin.
    words = np.empty(2 * len(records.rows), np.uint64)
    sighting_bits = len(words).bit_length()
    words = words[: _list_sightings(records, periods.start, periods.stop, by_period, sighting_bits, words)]
    words.sort()
    sightings, runs = np.empty(len(words), np.uint32), np.empty(len(words), KEY)
    count, run_count = _list_runs(words, sighting_bits, sightings, runs)
    payload_bytes = np.empty(count if len(records.payload_bytes) else 0, np.int64)
    near = records._replace(rows=np.empty(count, records.rows.dtype), payload_bytes=payload_bytes)
    entries, runs = np.empty(count, ENTRY), runs[:run_count]
    _gather(records, sightings, by_period, near, entries)
    sort_each(Ordered(near, entries, runs))
    keys = np.empty(count, KEY)
    key_count, repeats = _list_keys(Ordered(near, entries, runs), keys)
    return Ordered(near, entries, keys[:key_count]), repeats


def sort_each(ordered: Ordered) -> None:
    """Put the entries of each key in order."""
    _merge_sort(ordered, np.empty(len(ordered.entries), ENTRY))


@step
def _service(row: Record) -> int:
    """The ports and the protocol as one number, for comparing and hashing."""
    return (row.marks & KEY_MARKS) << 40 | np.int64(row.protocol) << 32 | np.int64(row.a_port) << 16 | row.b_port


@kernel
def _list_sightings(records: Records, first: int, stop: int, by_period: bool, sighting_bits: int, words: Array) -> int:
    count, shift = 0, np.uint64(sighting_bits + 1)
    for at in range(len(records.rows)):
        row = records.rows[at]
        pair = hash_of_pair(address_of(row, A, records.hosts), address_of(row, B, records.hosts))
        key = pair >> _SERVICE_BITS << _SERVICE_BITS | joined(pair, _service(row)) >> _PAIR_BITS
        word = key >> shift << shift | np.uint64(sender(row) << sighting_bits | 2 * at)
        home, neighbour = periods_of(row.start_us, by_period)
        if first <= home < stop:
            words[count] = word
            count += 1
        if neighbour != home and first <= neighbour < stop:
            words[count] = word + np.uint64(1)
            count += 1
    return count


@kernel
def _list_runs(words: Array, sighting_bits: int, sightings: Array, runs: Array) -> tuple[int, int]:
    """The sightings of each hash, unless they are all in margins. Returns how many there are, and how many runs."""
    shift, mask = np.uint64(sighting_bits + 1), np.uint64((1 << sighting_bits) - 1)
    count = run_count = begin = 0
    is_wanted = False
    # Every step is taken for every word, since the processor could not foresee a branch.
    for at in range(len(words)):
        sightings[count] = words[at] & mask
        is_wanted |= words[at] & np.uint64(1) == 0
        runs[run_count].begin, runs[run_count].end = begin, count + 1
        is_last = at + 1 == len(words) or words[at + 1] >> shift != words[at] >> shift
        run_count += 1 if is_last & is_wanted else 0
        begin = count + 1 if is_last & is_wanted else begin
        count = begin if is_last else count + 1
        is_wanted &= not is_last
    return count, run_count


@kernel
def _gather(records: Records, sightings: Array, by_period: bool, near: Records, entries: Array) -> None:
    """Copy the rows of each run next to each other. A loop that does nothing else waits least for memory."""
    for at in range(len(near.rows)):
        near.rows[at] = records.rows[np.uint32(sightings[at] >> 1)]
    for at in range(len(near.payload_bytes)):
        near.payload_bytes[at] = records.payload_bytes[sightings[at] >> 1]
    for at in range(len(entries)):
        row, entry, is_margin = near.rows[at], entries[at], sightings[at] & 1 != 0
        home, neighbour = periods_of(row.start_us, by_period)
        entry.row, entry.period, entry.scope = at, neighbour if is_margin else home, records.origins[row.origin].scope
        entry.is_owned, entry.is_earlier = not is_margin, has(row, IS_EARLIER)


@step
def _key(records: Records, entry: Record) -> tuple[int, ...]:
    row = records.rows[entry.row]
    return np.int64(entry.period), np.int64(row.a) << 32 | np.int64(row.b), _service(row), np.int64(entry.scope)


@step
def is_same_but_for_scope(records: Records, one: Record, other: Record) -> bool:
    return _key(records, one)[:3] == _key(records, other)[:3]


@step
def _moment(row: Record) -> tuple[int, ...]:
    """Of the records of one second, those that continue a connection come last, so that an opening decides."""
    return row.start_us // SECOND_US, row.marks & CONTINUES, row.marks & ~IS_EARLIER


@step
def _content(records: Records, entry: Record) -> tuple[int, ...]:
    row = records.rows[entry.row]
    rank = np.int64(records.origins[row.origin].rank)
    return rank, np.int64(row.packets), row.bytes, payload_of(records, entry.row), np.int64(row.flags)


@step
def _precedes(records: Records, one: Record, other: Record) -> bool:
    """The order is total, so that it does not depend on how the records came."""
    first, second = records.rows[one.row], records.rows[other.row]
    if _key(records, one) != _key(records, other):
        return _key(records, one) < _key(records, other)
    if abs(first.start_us - second.start_us) >= SECOND_US:
        return first.start_us < second.start_us
    if _moment(first) != _moment(second):
        return _moment(first) < _moment(second)
    if _content(records, one) != _content(records, other):
        return _content(records, one) < _content(records, other)
    return (first.start_us, first.end_us) < (second.start_us, second.end_us)


@kernel
def _merge_sort(ordered: Ordered, spare: Array) -> None:
    records, entries, keys = ordered
    for key in keys:
        begin, end, width = np.int64(key.begin), np.int64(key.end), 1
        while width < end - begin:
            middle = begin + width
            while middle < end:
                if _precedes(records, entries[middle], entries[middle - 1]):
                    _merge(ordered, middle, width, min(middle + width, end), spare)
                middle += 2 * width
            width *= 2


@step
def _merge(ordered: Ordered, middle: int, width: int, end: int, spare: Array) -> None:
    """The `width` entries before `middle` are set aside, and merged with those from there to `end`."""
    entries = ordered.entries
    for at in range(width):
        spare[at] = entries[middle - width + at]
    left, right = 0, middle
    while left < width:
        place = right - width + left
        if right < end and _precedes(ordered.records, entries[right], spare[left]):
            entries[place] = entries[right]
            right += 1
        else:
            entries[place] = spare[left]
            left += 1


@step
def _repeats(records: Records, one: Record, other: Record) -> bool:
    first, second = records.rows[one.row], records.rows[other.row]
    return (
        first.bytes == second.bytes
        and _moment(first) == _moment(second)
        and _content(records, one) == _content(records, other)
        and (has(first, IS_CACHED) or (first.start_us, first.end_us) == (second.start_us, second.end_us))
    )


@kernel
def _list_keys(runs: Ordered, keys: Array) -> tuple[int, int]:
    """Drops repeated entries, and endpoints that are only in margins. Returns the numbers of keys and new repeats."""
    records, entries = runs.records, runs.entries
    count = key_count = repeats = 0
    for run in runs.keys:
        at, end = np.int64(run.begin), np.int64(run.end)
        while at < end:
            endpoints, begin, first_key = _key(records, entries[at])[:3], count, key_count
            is_wanted = has_come_now = False
            while at < end and _key(records, entries[at])[:3] == endpoints:
                entry = entries[at]
                at += 1
                if count > begin and _repeats(records, entries[count - 1], entry):
                    repeats += 1 if entry.is_owned and has_come_now and not entry.is_earlier else 0
                    entries[count - 1].is_earlier |= entry.is_earlier
                    has_come_now |= not entry.is_earlier
                    continue
                if count == begin or entry.scope != entries[count - 1].scope:
                    new = keys[key_count]
                    new.begin, new.scopes[A], new.scopes[B] = count, entry.scope, entry.scope
                    key_count += 1
                is_wanted |= entry.is_owned
                has_come_now = not entry.is_earlier
                entries[count] = entry
                count += 1
                keys[key_count - 1].end = count
            if not is_wanted:
                count, key_count = begin, first_key
    return key_count, repeats

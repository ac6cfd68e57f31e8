"""Each conversation's records added up, by side. Who opened it is not yet known."""

from typing import NamedTuple

import numpy as np

from flowwarden.ingest.host_pairs import HostPairs
from flowwarden.ingest.ordering import Ordered
from flowwarden.ingest.origins import NO_LABEL, NO_OUTCOME, OriginTable
from flowwarden.ingest.periods import SECOND_US
from flowwarden.ingest.records import (
    CONTINUES,
    HAS_FLAGS,
    IS_BLOCKED,
    IS_SAMPLED,
    LACKS_A_PORT,
    LACKS_B_PORT,
    LACKS_PROTOCOL,
    OPENS,
    UNKNOWN,
    A,
    B,
    has,
    packets_of,
    payload_of,
    sender,
)
from flowwarden.ingest.stitching import STITCH_GAP_S
from flowwarden.kernels import Array, Record, kernel, step

NEVER_US, WHOLE = 2**63 - 1, -1
# A record that lasts twice as long as any aggregation window tells how long its bytes took.
LONG_RECORD_US = 1200 * SECOND_US
PROMPT_US = STITCH_GAP_S * SECOND_US
_SIZES = [("packets", "i8"), ("bytes", "i8"), ("payload_bytes", "i8")]
CONVERSATION = np.dtype(
    [
        # Of the records that the period owns.
        *((name, "i8") for name in ("start_us", "end_us")),
        # `origin` and `marks` are those of the first record of the observer that is first by name.
        *((name, "u4") for name in ("pair", "origin")),
        # Its place in `shares`, or `WHOLE`.
        ("share", "i4"),
        # How long its first record lasts, if its times are whole seconds.
        ("first_record_s", "i2"),
        ("marks", "u2"),
        ("protocol", "i2"),
        ("outcome", "u1"),
        *((name, "?") for name in ("began_before", "is_earlier", "continues", "is_sampled", "begins_with_one_packet")),
    ],
    align=True,
)
# Of all the records that the period sees, so that a conversation is judged whole even where an edge cuts it.
SIDE = np.dtype(
    [
        ("start_us", "i8"),
        *_SIZES,
        ("label", "u4"),
        ("port", "i4"),
        ("flags", "i2"),
        ("has_passed", "?"),
        ("opens", "?"),
    ],
    align=True,
)
SHARE = np.dtype(_SIZES)
# A record whose bytes were not all sent as its conversation began.
LATE_RECORD = np.dtype([("start_us", "i8"), ("end_us", "i8"), ("bytes", "i8"), ("conversation", "u4"), ("side", "u4")])
_MAX_RECORD_S = 2**15 - 1


class Conversations(NamedTuple):
    rows: Array
    # For each conversation and end.
    sides: Array
    # The period's own sizes, for each conversation that is cut and each end.
    shares: Array
    late_records: Array
    ends: Array
    origins: Array


class _Tallies(NamedTuple):
    """The sizes that each observer of one conversation logged, for each end. Observers are listed as they appear."""

    places: Array
    observers: Array
    seen: Array
    owned: Array


def summed(ordered: Ordered, pairs: HostPairs, origins: OriginTable, max_count: int) -> Conversations:
    """Those of which their period owns a record."""
    rows, sides = np.empty(max_count, CONVERSATION), np.empty((max_count, 2), SIDE)
    shares, late_records = np.empty((max_count, 2), SHARE), np.empty(len(ordered.entries), LATE_RECORD)
    places, observers = np.zeros((2, origins.observer_count), np.uint32)
    tallies = _Tallies(places, observers, *np.empty((2, origins.observer_count, 2), SHARE))
    room = Conversations(rows, sides, shares, late_records, pairs.ends, origins.rows)
    count, share_count, late_count = _sum(ordered, pairs.numbers, tallies, room)
    shares, late_records = shares[:share_count].copy(), late_records[:late_count].copy()
    return Conversations(rows[:count], sides[:count], shares, late_records, pairs.ends, origins.rows)


@kernel
def _sum(ordered: Ordered, key_pairs: Array, tallies: _Tallies, into: Conversations) -> tuple[int, int, int]:
    count = share_count = late_count = 0
    for number in range(len(ordered.keys)):
        key = ordered.keys[number]
        end = np.int64(key.begin)
        while end < key.end:
            begin, conversation = end, into.rows[count]
            _open(ordered, begin, conversation, into.sides, count)
            end, observer_count, is_cut = _add_records(ordered, begin, key.end, tallies, into, count)
            if conversation.start_us == NEVER_US:
                continue
            conversation.pair, conversation.share = key_pairs[number], share_count if is_cut else WHOLE
            believed = _believe(tallies, observer_count, into, count)
            if conversation.began_before and _is_empty(into.shares, share_count):
                continue
            if conversation.end_us - conversation.start_us > PROMPT_US:
                late_count = _list_late_records(ordered, begin, end, believed, into, count, late_count)
            count += 1
            share_count += 1 if is_cut else 0
    return count, share_count, late_count


@step
def _open(ordered: Ordered, begin: int, conversation: Record, sides: Array, number: int) -> None:
    entry = ordered.entries[begin]
    row = ordered.records.rows[entry.row]
    conversation.start_us, conversation.end_us = NEVER_US, -NEVER_US
    conversation.origin, conversation.marks = row.origin, row.marks
    conversation.protocol = UNKNOWN if has(row, LACKS_PROTOCOL) else np.int64(row.protocol)
    conversation.outcome, conversation.continues, conversation.is_sampled = NO_OUTCOME, True, False
    conversation.began_before, conversation.is_earlier = not entry.is_owned, False
    is_in_seconds = (row.start_us % SECOND_US == 0) & (row.end_us % SECOND_US == 0)
    lasts_s = min((row.end_us - row.start_us) // SECOND_US, _MAX_RECORD_S)
    conversation.first_record_s = lasts_s if is_in_seconds else UNKNOWN
    conversation.begins_with_one_packet = row.packets == 1
    for end in (A, B):
        side = sides[number, end]
        side.start_us, side.label, side.flags, side.has_passed, side.opens = NEVER_US, NO_LABEL, UNKNOWN, False, False
    sides[number, A].port = UNKNOWN if has(row, LACKS_A_PORT) else np.int64(row.a_port)
    sides[number, B].port = UNKNOWN if has(row, LACKS_B_PORT) else np.int64(row.b_port)


@step
def _add_records(
    ordered: Ordered, begin: int, key_end: int, tallies: _Tallies, into: Conversations, number: int
) -> tuple[int, int, bool]:
    """Returns where the conversation's entries end, how many observers it has, and whether an edge cuts it."""
    conversation, records = into.rows[number], ordered.records
    first_second = records.rows[ordered.entries[begin].row].start_us // SECOND_US
    at, observer_count, is_cut = begin, 0, False
    while at == begin or (at < key_end and not ordered.entries[at].begins):
        entry = ordered.entries[at]
        row = records.rows[entry.row]
        origin, end = records.origins[row.origin], sender(row)
        place = tallies.places[origin.observer]
        if place >= observer_count or tallies.observers[place] != origin.observer:
            place = tallies.places[origin.observer] = observer_count
            tallies.observers[place] = origin.observer
            observer_count += 1
            for each in (A, B):
                _set(tallies.seen[place, each], UNKNOWN)
                _set(tallies.owned[place, each], UNKNOWN)
            if origin.observer < records.origins[conversation.origin].observer:
                conversation.origin, conversation.marks = row.origin, row.marks
        _add_sizes(tallies.seen[place, end], row, payload_of(records, entry.row))
        if entry.is_owned:
            _add_sizes(tallies.owned[place, end], row, payload_of(records, entry.row))
            conversation.start_us = min(conversation.start_us, row.start_us)
            conversation.end_us = max(conversation.end_us, row.end_us)
        is_cut |= not entry.is_owned
        conversation.is_earlier |= entry.is_earlier and row.start_us // SECOND_US == first_second
        _add_signs(conversation, into.sides[number, end], row, origin)
        at += 1
    return at, observer_count, is_cut


@step
def _set(sizes: Record, value: int) -> None:
    sizes.packets = sizes.bytes = sizes.payload_bytes = value


@step
def _plus(total: int, size: int) -> int:
    return total if size < 0 else max(total, 0) + size


@step
def _add_sizes(sizes: Record, row: Record, payload_bytes: int) -> None:
    sizes.packets, sizes.bytes = _plus(sizes.packets, packets_of(row)), _plus(sizes.bytes, row.bytes)
    sizes.payload_bytes = _plus(sizes.payload_bytes, payload_bytes)


@step
def _add_signs(conversation: Record, side: Record, row: Record, origin: Record) -> None:
    conversation.outcome = min(conversation.outcome, origin.outcome)
    conversation.continues &= has(row, CONTINUES)
    conversation.is_sampled |= has(row, IS_SAMPLED)
    side.start_us, side.label = min(side.start_us, row.start_us), max(side.label, origin.label)
    side.has_passed |= not has(row, IS_BLOCKED)
    side.opens |= has(row, OPENS)
    if has(row, HAS_FLAGS):
        side.flags = max(side.flags, 0) | row.flags


@step
def _believe(tallies: _Tallies, observer_count: int, into: Conversations, number: int) -> tuple[int, int]:
    """Every interface on the path logs the same packets. Returns, for each end, the one that saw most bytes."""
    share, a_believed, b_believed = into.rows[number].share, 0, 0
    for end in (A, B):
        by_packets = by_bytes = by_payload = 0
        for place in range(1, observer_count):
            seen = tallies.seen[place, end]
            by_packets = place if seen.packets > tallies.seen[by_packets, end].packets else by_packets
            by_bytes = place if seen.bytes > tallies.seen[by_bytes, end].bytes else by_bytes
            by_payload = place if seen.payload_bytes > tallies.seen[by_payload, end].payload_bytes else by_payload
        side = into.sides[number, end]
        side.packets, side.bytes = tallies.seen[by_packets, end].packets, tallies.seen[by_bytes, end].bytes
        side.payload_bytes = tallies.seen[by_payload, end].payload_bytes
        if share != WHOLE:
            into.shares[share, end] = tallies.owned[by_bytes, end]
        a_believed, b_believed = (by_bytes, b_believed) if end == A else (a_believed, by_bytes)
    for end in (A, B):
        _zero_where_known(into.sides[number, end], into.sides[number, B if end == A else A])
        if share != WHOLE:
            _zero_where_known(into.shares[share, end], into.sides[number, end])
    return tallies.observers[a_believed], tallies.observers[b_believed]


@step
def _zero_where_known(sizes: Record, other: Record) -> None:
    """A size is unknown only if no record of the conversation gives it."""
    sizes.packets = max(sizes.packets, min(other.packets, 0))
    sizes.bytes = max(sizes.bytes, min(other.bytes, 0))
    sizes.payload_bytes = max(sizes.payload_bytes, min(other.payload_bytes, 0))


@step
def _is_empty(shares: Array, share: int) -> bool:
    """As it is if the period has only copies of what the believed observers logged in the one before."""
    a, b = shares[share, A], shares[share, B]
    return a.packets == b.packets == a.bytes == b.bytes == 0


@step
def _list_late_records(
    ordered: Ordered, begin: int, end: int, believed: tuple[int, int], into: Conversations, number: int, count: int
) -> int:
    for at in range(begin, end):
        row = ordered.records.rows[ordered.entries[at].row]
        is_late = row.start_us - into.rows[number].start_us > PROMPT_US or row.end_us - row.start_us > LONG_RECORD_US
        is_believed = into.origins[row.origin].observer == believed[sender(row)]
        if is_late and is_believed and ordered.entries[at].is_owned and row.bytes > 0:
            late = into.late_records[count]
            late.start_us, late.end_us, late.bytes = row.start_us, row.end_us, row.bytes
            late.conversation, late.side = number, sender(row)
            count += 1
    return count

"""Each conversation's records added up, by side. Who opened it is not yet known."""

from typing import NamedTuple

import numpy as np

from flowwarden.ingest.host_pairs import HostPairs
from flowwarden.ingest.ordering import Ordered
from flowwarden.ingest.origins import NO_LABEL, NO_OUTCOME, OriginTable
from flowwarden.ingest.periods import SECOND_US
from flowwarden.ingest.records import (
    IS_BLOCKED,
    LACKS_A_PORT,
    LACKS_B_PORT,
    LACKS_PROTOCOL,
    UNKNOWN,
    A,
    B,
    Records,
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
        *((name, "?") for name in ("began_before", "is_earlier", "begins_with_one_packet")),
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
        # The marks that any of its records has, and those that all have.
        *((name, "u2") for name in ("marks", "common_marks")),
        ("flags", "u1"),
    ],
    align=True,
)
SHARE = np.dtype(_SIZES)
# A record whose bytes were not all sent as its conversation began.
LATE_RECORD = np.dtype([("start_us", "i8"), ("end_us", "i8"), ("bytes", "i8"), ("conversation", "u4"), ("side", "u4")])
_MAX_RECORD_S, _ALL_MARKS = 2**15 - 1, 2**16 - 1
_Both = tuple[Record, Record]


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


@step
def has_passed(side: Record) -> bool:
    """Whether it sent anything that no firewall stopped."""
    return side.common_marks & IS_BLOCKED == 0


@kernel
def _sum(ordered: Ordered, key_pairs: Array, tallies: _Tallies, into: Conversations) -> tuple[int, int, int]:
    count = share_count = late_count = np.uint32(0)
    for number in range(len(ordered.keys)):
        key = ordered.keys[number]
        end = np.uint64(key.begin)
        while end < key.end:
            begin, conversation, sides = end, into.rows[count], (into.sides[count, A], into.sides[count, B])
            _open(ordered, begin, conversation, sides)
            end, is_copied, is_cut = _add_records(ordered, begin, key.end, conversation, sides)
            if conversation.start_us == NEVER_US:
                continue
            conversation.pair, conversation.share = key_pairs[number], np.int64(share_count) if is_cut else WHOLE
            shares = into.shares[share_count, A], into.shares[share_count, B]
            observer = into.origins[conversation.origin].observer
            believed = observer, observer
            if is_copied | is_cut:
                believed = _believe(tallies, _tally(ordered, begin, end, tallies), sides, shares)
            _zero_where_known(sides[A], sides[B])
            _zero_where_known(sides[B], sides[A])
            if is_cut:
                _zero_where_known(shares[A], sides[A])
                _zero_where_known(shares[B], sides[B])
                if conversation.began_before and _are_empty(shares):
                    continue
                share_count = np.uint32(share_count + 1)
            if conversation.end_us - conversation.start_us > PROMPT_US:
                late_count = _list_late_records(ordered, begin, end, believed, into, count, late_count)
            count = np.uint32(count + 1)
    return count, share_count, late_count


@step
def _open(ordered: Ordered, begin: int, conversation: Record, sides: _Both) -> None:
    entry = ordered.entries[begin]
    row = ordered.records.rows[entry.row]
    conversation.origin, conversation.marks, conversation.outcome = row.origin, row.marks, NO_OUTCOME
    conversation.protocol = UNKNOWN if has(row, LACKS_PROTOCOL) else np.int64(row.protocol)
    conversation.began_before, conversation.is_earlier = not entry.is_owned, False
    lasts_s, rest_us = divmod(np.uint64(row.end_us - row.start_us), np.uint64(SECOND_US))
    is_in_seconds = (row.start_us % SECOND_US == 0) & (rest_us == 0)
    conversation.first_record_s = min(np.int64(lasts_s), _MAX_RECORD_S) if is_in_seconds else UNKNOWN
    conversation.begins_with_one_packet = row.packets == 1
    _open_side(sides[A], UNKNOWN if has(row, LACKS_A_PORT) else np.int64(row.a_port))
    _open_side(sides[B], UNKNOWN if has(row, LACKS_B_PORT) else np.int64(row.b_port))


@step
def _open_side(side: Record, port: int) -> None:
    side.start_us, side.label, side.port = NEVER_US, NO_LABEL, port
    side.marks, side.common_marks, side.flags = 0, _ALL_MARKS, 0
    _clear(side)


@step
def _add_records(
    ordered: Ordered, begin: int, key_end: int, conversation: Record, sides: _Both
) -> tuple[int, bool, bool]:
    """Returns where its entries end, whether it has several observers, and whether an edge cuts it."""
    records, entries = ordered.records, ordered.entries
    first = records.rows[entries[begin].row]
    at, observer, is_copied, is_cut = begin, records.origins[first.origin].observer, False, False
    start_us, end_us = NEVER_US, -NEVER_US
    while at == begin or (at < key_end and not entries[at].begins):
        entry = entries[at]
        row = records.rows[entry.row]
        origin, side = records.origins[row.origin], sides[B] if sender(row) == B else sides[A]
        is_copied |= origin.observer != observer
        if origin.observer < observer:
            observer, conversation.origin, conversation.marks = origin.observer, row.origin, row.marks
        if entry.is_owned:
            start_us, end_us = min(start_us, row.start_us), max(end_us, row.end_us)
        is_cut |= not entry.is_owned
        if entry.is_earlier and row.start_us // SECOND_US == first.start_us // SECOND_US:
            conversation.is_earlier = True
        conversation.outcome = min(conversation.outcome, origin.outcome)
        side.start_us, side.label = min(side.start_us, row.start_us), max(side.label, origin.label)
        side.marks |= row.marks
        side.common_marks &= row.marks
        side.flags |= row.flags
        _add_sizes(side, records, entry.row)
        at += np.uint64(1)
    conversation.start_us, conversation.end_us = start_us, end_us
    return at, is_copied, is_cut


@step
def _clear(sizes: Record) -> None:
    sizes.packets = sizes.bytes = sizes.payload_bytes = UNKNOWN


@step
def _plus(total: int, size: int) -> int:
    return total if size < 0 else max(total, 0) + size


@step
def _add_sizes(sizes: Record, records: Records, row: int) -> None:
    sizes.packets = _plus(sizes.packets, packets_of(records.rows[row]))
    sizes.bytes = _plus(sizes.bytes, records.rows[row].bytes)
    sizes.payload_bytes = _plus(sizes.payload_bytes, payload_of(records, row))


@step
def _tally(ordered: Ordered, begin: int, end: int, tallies: _Tallies) -> int:
    """Returns how many observers there are."""
    records, count = ordered.records, 0
    for at in range(begin, end):
        entry = ordered.entries[at]
        row = records.rows[entry.row]
        observer = records.origins[row.origin].observer
        place = tallies.places[observer]
        if place >= count or tallies.observers[place] != observer:
            place = tallies.places[observer] = np.uint32(count)
            tallies.observers[place] = observer
            count += 1
            for side in (A, B):
                _clear(tallies.seen[place, side])
                _clear(tallies.owned[place, side])
        _add_sizes(tallies.seen[place, sender(row)], records, entry.row)
        if entry.is_owned:
            _add_sizes(tallies.owned[place, sender(row)], records, entry.row)
    return count


@step
def _believe(tallies: _Tallies, observer_count: int, sides: _Both, shares: _Both) -> tuple[int, int]:
    a_believed = _believe_side(tallies, observer_count, A, sides[A], shares[A])
    return a_believed, _believe_side(tallies, observer_count, B, sides[B], shares[B])


@step
def _believe_side(tallies: _Tallies, observer_count: int, end: int, side: Record, share: Record) -> int:
    """Every interface on the path logs the same packets. Returns the one that saw most bytes."""
    _clear(side)
    believed = 0
    for place in range(observer_count):
        seen = tallies.seen[place, end]
        believed = place if seen.bytes > side.bytes else believed
        side.packets, side.bytes = max(side.packets, seen.packets), max(side.bytes, seen.bytes)
        side.payload_bytes = max(side.payload_bytes, seen.payload_bytes)
    owned = tallies.owned[believed, end]
    share.packets, share.bytes, share.payload_bytes = owned.packets, owned.bytes, owned.payload_bytes
    return tallies.observers[believed]


@step
def _zero_where_known(sizes: Record, other: Record) -> None:
    """A size is unknown only if no record of the conversation gives it."""
    sizes.packets = max(sizes.packets, min(other.packets, 0))
    sizes.bytes = max(sizes.bytes, min(other.bytes, 0))
    sizes.payload_bytes = max(sizes.payload_bytes, min(other.payload_bytes, 0))


@step
def _are_empty(shares: _Both) -> bool:
    """As they are if the period has only copies of what the believed observers logged in the one before."""
    a, b = shares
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
            count = np.uint32(count + 1)
    return count

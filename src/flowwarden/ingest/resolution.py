"""Whether a log's starts are only the bounds of its aggregation windows, judged for each period and scope.

The evidence is the first record of each conversation. Later ones fill whole windows in exact logs too.
"""

import numpy as np

from flowwarden.ingest.conversations import NEVER_US, Conversations
from flowwarden.ingest.periods import SECOND_US
from flowwarden.ingest.records import UNKNOWN, A
from flowwarden.ingest.words import VACANT, joined, numbered, slot_of, vacant_slots
from flowwarden.kernels import Array, Record, kernel, step

_WINDOWS_S = (60, 600)
_SHORT, _LONG = 0, 1
# How each field of two rows adds up.
_MERGES: dict[str, np.ufunc] = {
    **dict.fromkeys(["conversations", "pairs", "single_packets"], np.add),
    # A bit for each second of the minute at which a record starts, or ends.
    **dict.fromkeys(["start_seconds", "end_seconds"], np.bitwise_or),
    "first_us": np.minimum,
    "last_us": np.maximum,
}
# Counted for each length of window. A single packet is stretched if it lasts longer than rounding explains.
_BY_WINDOW = ("stretched", "filling", "aligned", "lasting")
# A row for each interface of a source, which is a scope in a period. Each interface's windows have their own phase.
STAMPS = np.dtype(
    [
        *((name, "u8") for name in ("source", "interface")),
        *((name, "i8") for name in _MERGES),
        *((name, "i8", (len(_WINDOWS_S),)) for name in _BY_WINDOW),
    ]
)
_MAX_ROUNDING_S = 2
# AWS's windows run over, but not to twice their length.
_MAX_SHORT_WINDOW_S = 120
_MIN_STRETCHED, _MIN_FILLING, _MIN_ALIGNED, _MIN_UNRELATED_PAIRS = 3, 5, 20, 10
_NEARLY_ALL = 0.99
# Where windows of both lengths are in use, the longer counts from this share on.
_MIN_LONG_SHARE = 0.1
# A record is lasting if it takes this share of a window.
_LASTING_SHARE = 0.1


def stamp_counts(conversations: Conversations) -> Array:
    """Those of different pairs of hosts add up."""
    sources = len(numbered(_sources(conversations)).firsts)
    max_count = min(len(conversations.rows), sources * len(conversations.origins))
    slots, counts = vacant_slots(max_count), np.zeros(max_count, STAMPS)
    is_counted = np.zeros(len(conversations.ends), np.bool_)
    return counts[: _count(conversations, slots, np.empty(len(slots), np.uint32), is_counted, counts)].copy()


def windows(counts: Array) -> tuple[Array, Array]:
    """The sources in order, and for each the length of its windows, or 0."""
    interfaces = _merged(counts, "interface")
    total = _merged(interfaces, "source")
    # Some logs have true starts, and only their ends are bounds.
    places = total["source"].searchsorted(interfaces["source"])
    starts, ends = (np.bincount(places, np.bitwise_count(interfaces[f"{name}_seconds"])) for name in ("start", "end"))
    stretched = np.where(starts > 2 * ends, 0, _shown(total["stretched"], _MIN_STRETCHED, total["single_packets"]))
    filling = _shown(total["filling"], _MIN_FILLING, total["conversations"])
    return total["source"], np.max([stretched, filling, _floored(total)], axis=0).astype(np.uint16)


def resolutions_s(conversations: Conversations, sources: Array, windows_s: Array) -> Array:
    """For each pair of hosts."""
    if not windows_s.any():
        return np.zeros(len(conversations.ends), np.uint16)
    wanted = _sources(conversations)
    places = sources.searchsorted(wanted).clip(max=len(sources) - 1)
    return np.where(sources[places] == wanted, windows_s[places], 0)


def _sources(conversations: Conversations) -> Array:
    return np.ascontiguousarray(conversations.ends["scope_hash"][:, A])


def _merged(counts: Array, key: str) -> Array:
    ordered = counts[counts[key].argsort()]
    begins = np.unique(ordered[key], return_index=True)[1]
    merged = ordered[begins]
    for name, merge in (_MERGES | dict.fromkeys(_BY_WINDOW, np.add)).items():
        merged[name] = merge.reduceat(ordered[name], begins)
    return merged


def _shown(by_window: Array, min_count: int, among: Array) -> Array:
    """The length of window, where most records show one."""
    count = by_window.sum(axis=1)
    length_s = np.where(by_window[:, _LONG] >= _MIN_LONG_SHARE * count, _WINDOWS_S[_LONG], _WINDOWS_S[_SHORT])
    return np.where((count >= min_count) & (count > among / 2), length_s, 0)


def _floored(total: Array) -> Array:
    """The length of window, where several conversations begin at each of its multiples and none between."""
    conversations, windows_s = total["conversations"], np.zeros(len(total), np.int64)
    for window, length_s in enumerate(_WINDOWS_S):
        multiples = (total["last_us"] - total["first_us"]) // (length_s * SECOND_US) + 1
        is_aligned = total["aligned"][:, window] >= np.maximum(_MIN_ALIGNED, _NEARLY_ALL * conversations)
        # A timer also fires on the minute, but not for everyone, and what it starts is soon over.
        is_no_timer = (total["pairs"] >= _MIN_UNRELATED_PAIRS) | (total["lasting"][:, window] > conversations / 2)
        windows_s[is_aligned & is_no_timer & (conversations >= 2 * multiples)] = length_s
    return windows_s


@kernel
def _count(conversations: Conversations, slots: Array, places: Array, is_counted: Array, counts: Array) -> int:
    found, place, last = 0, np.uint32(0), (-1, -1)
    for row in conversations.rows:
        if row.began_before or row.first_record_s == UNKNOWN:
            continue
        # The conversations of one pair of hosts come together.
        if (np.int64(row.pair), np.int64(row.origin)) != last:
            source = conversations.ends[row.pair, A].scope_hash
            interface = joined(source, conversations.origins[row.origin].interface_hash)
            slot = slot_of(slots, interface)
            if slots[slot] == VACANT:
                slots[slot], places[slot] = interface, found
                new = counts[found]
                new.source, new.interface, new.first_us, new.last_us = source, interface, NEVER_US, -NEVER_US
                found += 1
            place, last = places[slot], (np.int64(row.pair), np.int64(row.origin))
        count = counts[place]
        count.pairs += 0 if is_counted[row.pair] else 1
        is_counted[row.pair] = True
        _add(count, row.start_us, row.first_record_s, row.begins_with_one_packet)
    return found


@step
def _add(count: Record, start_us: int, lasts_s: int, is_one_packet: bool) -> None:
    # Numbers without a sign are quicker to divide, and no record is from before 1970.
    start_s, minute_s = np.uint64(start_us) // np.uint64(SECOND_US), np.uint64(60)
    count.conversations += 1
    count.single_packets += 1 if is_one_packet else 0
    count.start_seconds |= 1 << np.int64(start_s % minute_s)
    count.end_seconds |= 1 << np.int64((start_s + np.uint64(lasts_s)) % minute_s)
    count.first_us, count.last_us = min(count.first_us, start_us), max(count.last_us, start_us)
    is_stretched = is_one_packet & (lasts_s > _MAX_ROUNDING_S)
    count.stretched[_LONG if lasts_s > _MAX_SHORT_WINDOW_S else _SHORT] += 1 if is_stretched else 0
    _add_for_window(count, _SHORT, _WINDOWS_S[_SHORT], start_s, lasts_s)
    _add_for_window(count, _LONG, _WINDOWS_S[_LONG], start_s, lasts_s)


@step
def _add_for_window(count: Record, window: int, length_s: int, start_s: np.uint64, lasts_s: int) -> None:
    count.filling[window] += 1 if abs(lasts_s - length_s) <= 1 else 0
    count.aligned[window] += 1 if start_s % np.uint64(length_s) == 0 else 0
    count.lasting[window] += 1 if lasts_s > _LASTING_SHARE * length_s else 0

"""Whether a log's times are only the bounds of its aggregation windows, judged for each period and scope.

The evidence is the first record of each conversation. Later ones fill whole windows in exact logs too.
"""

import numpy as np

from flowwarden.ingest.conversations import Conversations
from flowwarden.ingest.periods import SECOND_US
from flowwarden.ingest.records import UNKNOWN, A
from flowwarden.ingest.words import numbered
from flowwarden.kernels import Array, kernel

_WINDOWS_S = (60, 600)
_SHORT, _LONG = 0, 1
_COUNTS = ("conversations", "pairs", "single_packets")
# Counted for each length of window. A single packet is stretched if it lasts longer than rounding explains.
_BY_WINDOW = ("stretched", "filling", "aligned", "lasting")
STAMPS = np.dtype([("source", "u8"), *((name, "i8") for name in _COUNTS), *((name, "i8", (2,)) for name in _BY_WINDOW)])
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
    sources = _sources(conversations)
    numbers, firsts, _ = numbered(sources)
    counts = np.zeros(len(firsts), STAMPS)
    counts["source"], counts["pairs"] = sources[firsts], np.bincount(numbers)
    _count(conversations, numbers, counts)
    return counts


def windows(counts: Array) -> tuple[Array, Array]:
    """The sources in order, and for each the length of its windows, or 0."""
    sources, places = np.unique(counts["source"], return_inverse=True)
    total = np.zeros(len(sources), STAMPS)
    for name in (*_COUNTS, *_BY_WINDOW):
        np.add.at(total[name], places, counts[name])
    conversations = total["conversations"]
    windows_s = np.zeros(len(sources), np.uint16)
    # Starts are floored. A timer also fires on the minute, but not for everyone, and what it starts is soon over.
    for window, length_s in enumerate(_WINDOWS_S):
        is_aligned = total["aligned"][:, window] >= np.maximum(_MIN_ALIGNED, _NEARLY_ALL * conversations)
        is_no_timer = (total["pairs"] >= _MIN_UNRELATED_PAIRS) | (total["lasting"][:, window] > conversations / 2)
        windows_s[is_aligned & is_no_timer] = length_s
    for name, minimum, among in [("stretched", _MIN_STRETCHED, "single_packets"), ("filling", _MIN_FILLING, "conversations")]:
        shown = total[name].sum(axis=1)
        length_s = np.where(total[name][:, _LONG] >= _MIN_LONG_SHARE * shown, _WINDOWS_S[_LONG], _WINDOWS_S[_SHORT])
        windows_s = np.maximum(windows_s, np.where((shown >= minimum) & (shown > total[among] / 2), length_s, 0))
    return sources, windows_s.astype(np.uint16)


def resolutions_s(conversations: Conversations, sources: Array, windows_s: Array) -> Array:
    """For each pair of hosts."""
    wanted = _sources(conversations)
    if not windows_s.any():
        return np.zeros(len(wanted), np.uint16)
    places = sources.searchsorted(wanted).clip(max=len(sources) - 1)
    return np.where(sources[places] == wanted, windows_s[places], 0)


def _sources(conversations: Conversations) -> Array:
    return np.ascontiguousarray(conversations.ends["scope_hash"][:, A])


@kernel
def _count(conversations: Conversations, pair_sources: Array, counts: Array) -> None:
    for row in conversations.rows:
        if row.began_before or row.first_record_s == UNKNOWN:
            continue
        count, lasts_s = counts[pair_sources[row.pair]], row.first_record_s
        count.conversations += 1
        count.single_packets += 1 if row.begins_with_one_packet else 0
        if row.begins_with_one_packet & (lasts_s > _MAX_ROUNDING_S):
            count.stretched[_LONG if lasts_s > _MAX_SHORT_WINDOW_S else _SHORT] += 1
        for window in range(len(_WINDOWS_S)):
            length_s = _WINDOWS_S[window]
            count.filling[window] += 1 if abs(lasts_s - length_s) <= 1 else 0
            count.aligned[window] += 1 if row.start_us % (length_s * SECOND_US) == 0 else 0
            count.lasting[window] += 1 if lasts_s > _LASTING_SHARE * length_s else 0

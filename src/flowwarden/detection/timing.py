"""How regular the starts of connections are."""

from typing import NamedTuple

import numpy as np

from flowwarden.detection.episodes import Episodes
from flowwarden.kernels import Array, kernel, step

# A gap is on time between these multiples of the period, which allows jitter of about half of it.
EARLIEST, LATEST = 1 / 1.6, 1.4
# Starts closer together than this share of the period are one call.
_BURST_SHARE = 0.1
# The longest gaps are nights and outages, which must not lengthen the period.
_USUAL_GAP_QUANTILE = 0.9
# The share of gaps that are on time by chance, when starts are random, is 0.30. This leaves a margin.
_CHANCE_SHARE = 0.35
GAPS_SHOWN = 40
# AWS's aggregation windows. Any steady talker seems to start its connections at their edges.
_LOG_WINDOWS_S, _LOG_WINDOW_SLACK = (60, 600), 0.15


class Gaps(NamedTuple):
    """Between the seconds in which each episode began connections. Those of episode n begin at `bounds[n]`."""

    bounds: Array
    lengths_s: Array
    # The row in which each gap ended.
    rows: Array
    # The same lengths, with each episode's in rising order.
    sorted_s: Array


def gaps_of(episodes: Episodes, min_length_s: int = 1) -> Gaps:
    view = episodes.view
    seconds = view.contacts.seconds
    lengths_s, rows = np.empty((2, int(np.bitwise_count(seconds[episodes.rows]).sum())), np.int64)
    bounds = np.zeros(len(episodes) + 1, np.int64)
    _find_gaps(view.contacts.minute, seconds, episodes.rows, episodes.bounds, min_length_s, bounds, lengths_s, rows)
    return Gaps(bounds, lengths_s, rows, sorted_within(lengths_s[: bounds[-1]], bounds))


def sorted_within(values: Array, bounds: Array) -> Array:
    """Each stretch in rising order. The values are whole, from 0 to 2**32."""
    # With the stretch's number in the upper half, one sort orders them all.
    numbered = np.repeat(np.arange(len(bounds) - 1) << 32, np.diff(bounds)) | values
    numbered.sort()
    return numbered & (2**32 - 1)


def at_log_window(episodes: Episodes, periods_s: Array) -> Array:
    """Whether each episode's period could be only its log's."""
    is_near = np.logical_or.reduce([abs(periods_s / window_s - 1) < _LOG_WINDOW_SLACK for window_s in _LOG_WINDOWS_S])
    near = episodes.keep(is_near).narrowed()
    is_near[is_near] = near.highest(near.view.contacts.first_us % 10**6) == 0
    return is_near


def surprise(gaps: Array, on_time_gaps: Array) -> Array:
    """Chernoff's bound: chance gives this many on-time gaps with a probability of at most e to the minus this."""
    share = (on_time_gaps / gaps.clip(1)).clip(_CHANCE_SHARE, 1 - 1e-12)
    return gaps * (share * np.log(share / _CHANCE_SHARE) + (1 - share) * np.log((1 - share) / (1 - _CHANCE_SHARE)))


class Regularity(NamedTuple):
    # For each episode. The first gaps between calls are followed by zeros.
    period_s: Array
    on_time_s: Array
    first_gaps_s: Array
    # For each row of the view: the gaps between calls that ended in it, and those of them that kept to the period.
    gaps: Array
    on_time_gaps: Array


def regularity(episodes: Episodes) -> Regularity:
    count = len(episodes)
    by_row = np.zeros((2, len(episodes.view)), np.uint32)
    found = Regularity(np.zeros(count), np.zeros(count, np.int64), np.zeros((count, GAPS_SHOWN), np.int32), *by_row)
    _measure(gaps_of(episodes), found)
    return found


@step
def median(ordered: Array) -> float:
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


@step
def lowest_second(seconds: np.uint64) -> int:
    """The place of the lowest bit that is set. The compiler makes one instruction of this."""
    below, place = (seconds & (~seconds + np.uint64(1))) - np.uint64(1), 0
    while below:
        below &= below - np.uint64(1)
        place += 1
    return place


@kernel
def _find_gaps(
    minutes: Array,
    seconds: Array,
    rows: Array,
    bounds: Array,
    min_length_s: int,
    gap_bounds: Array,
    lengths_s: Array,
    gap_rows: Array,
) -> None:
    count = 0
    for episode in range(len(bounds) - 1):
        before_s = -1
        for row in rows[bounds[episode] : bounds[episode + 1]]:
            bits = seconds[np.uint64(row)]
            while bits:
                second = 60 * np.int64(minutes[np.uint64(row)]) + lowest_second(bits)
                if before_s >= 0 and second - before_s >= min_length_s:
                    lengths_s[count], gap_rows[count] = second - before_s, row
                    count += 1
                before_s, bits = second, bits & (bits - np.uint64(1))
        gap_bounds[episode + 1] = count


@step
def _covering_gap_s(ordered: Array) -> int:
    """The gap that covers the middle of the time, so that bursts do not shorten the period."""
    longest_s, total_s, covered_s = ordered[int(np.ceil(_USUAL_GAP_QUANTILE * (len(ordered) - 1)))], 0, 0
    for gap_s in ordered:
        total_s += gap_s if gap_s <= longest_s else 0
    for gap_s in ordered:
        covered_s += gap_s
        if 2 * covered_s >= total_s:
            return gap_s
    return longest_s


@kernel
def _measure(gaps: Gaps, found: Regularity) -> None:
    for episode in range(len(gaps.bounds) - 1):
        begin, end = gaps.bounds[episode], gaps.bounds[episode + 1]
        if begin == end:
            continue
        period_s = _covering_gap_s(gaps.sorted_s[begin:end])
        shown = early = on_time = 0
        for place in range(begin, end):
            gap_s, row = gaps.lengths_s[place], gaps.rows[place]
            if gap_s < period_s * EARLIEST:
                early += 1
            elif gap_s <= period_s * LATEST:
                on_time += 1
                found.on_time_gaps[row] += 1
                found.on_time_s[episode] += gap_s
            if gap_s > period_s * _BURST_SHARE:
                found.gaps[row] += 1
                if shown < GAPS_SHOWN:
                    found.first_gaps_s[episode, shown] = gap_s
                    shown += 1
        found.period_s[episode] = median(gaps.sorted_s[begin + early : begin + early + on_time])

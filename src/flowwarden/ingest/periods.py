"""Periods, the keys under which their records are filed, and the parts in which they are worked on.

Time is filed in stretches. Stretch 2p is the edge at which period p begins, a margin on either side of that moment,
and stretch 2p + 1 is the middle of the period. So a period sees three stretches, and shares two of them.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from flowwarden.kernels import step

PERIOD_S, MARGIN_S = 6 * 3600, 3600
SECOND_US = 10**6
PERIOD_US, MARGIN_US = PERIOD_S * SECOND_US, MARGIN_S * SECOND_US
# A pair of hosts is in the bucket that the first bits of its hash name.
_BUCKET_BITS = 8
PAIR_BUCKETS = 2**_BUCKET_BITS
# Small enough for the processor's cache, and large enough that a part's fixed costs do not count.
PART_ROWS = 2**17


class Part(NamedTuple):
    """Some buckets of one period, or all buckets of some periods."""

    periods: range
    buckets: range

    def keys(self) -> list[range]:
        first, last = 2 * self.periods.start, 2 * self.periods.stop
        if len(self.buckets) == PAIR_BUCKETS:
            return [range(first * PAIR_BUCKETS, (last + 1) * PAIR_BUCKETS)]
        bases = (stretch * PAIR_BUCKETS for stretch in range(first, last + 1))
        return [range(base + self.buckets.start, base + self.buckets.stop) for base in bases]


@step
def periods_of(time_us: int, by_period: bool) -> tuple[int, int]:
    """The time's own period, and the one that has it in a margin or else its own again."""
    if not by_period:
        return 0, 0
    period = time_us // PERIOD_US
    since_us = time_us - period * PERIOD_US
    before = period - 1 if since_us < MARGIN_US else period
    return period, period + 1 if since_us >= PERIOD_US - MARGIN_US else before


@step
def filing_key(start_us: int, pair_hash: np.uint64, by_period: bool) -> int:
    period, neighbour = periods_of(start_us, by_period)
    stretch = period + neighbour + 1
    return stretch * PAIR_BUCKETS + np.int64(pair_hash >> np.uint64(64 - _BUCKET_BITS))


def rounds(counts: Mapping[int, int], wanted: Collection[int] | None) -> Iterator[list[Part]]:
    """Lists of parts, each of which makes up whole periods. `counts` are the rows of each key."""
    stretches, buckets = np.divmod(np.fromiter(counts, np.int64), PAIR_BUCKETS)
    sizes, before, after = np.fromiter(counts.values(), np.int64), (stretches - 1) // 2, stretches // 2
    periods, places = np.unique(np.append(before, after), return_inverse=True)
    totals = np.bincount(places, np.append(sizes, np.where(before == after, 0, sizes))).astype(np.int64)
    small: list[int] = []
    small_rows = 0
    for period, rows in zip(periods.tolist(), totals.tolist(), strict=True):
        is_wanted = wanted is None or period in wanted
        if small and (not is_wanted or small_rows + rows > PART_ROWS):
            yield [Part(range(small[0], small[-1] + 1), range(PAIR_BUCKETS))]
            small, small_rows = [], 0
        if is_wanted and rows > PART_ROWS:
            is_seen = (before == period) | (after == period)
            by_bucket = np.bincount(buckets[is_seen], sizes[is_seen]).tolist()
            yield [Part(range(period, period + 1), some) for some in _divided(by_bucket)]
        elif is_wanted:
            small.append(period)
            small_rows += rows
    if small:
        yield [Part(range(small[0], small[-1] + 1), range(PAIR_BUCKETS))]


def _divided(sizes: list[int]) -> Iterator[range]:
    first = rows = 0
    for bucket, size in enumerate(sizes):
        if rows and size and rows + size > PART_ROWS:
            yield range(first, bucket)
            first, rows = bucket, 0
        rows += size
    yield range(first, PAIR_BUCKETS)

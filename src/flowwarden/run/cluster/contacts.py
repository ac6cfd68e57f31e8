"""The executors as a store of contacts. They need no folder in common."""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from flowwarden.context.site import SITE_HOSTS
from flowwarden.detection.share import Share, share_ranges
from flowwarden.history.tables import Table
from flowwarden.kernels import Array
from flowwarden.model.hosts import BUCKETS
from flowwarden.run.analysis import Analysis
from flowwarden.run.cluster.cluster import RDD, REPORT, Cluster, Items, SparkParts, Stage, shuffled
from flowwarden.run.cluster.flows import BATCHES, in_context, keep_batches
from flowwarden.run.cluster.reading import Batches, ClusterReader
from flowwarden.run.intake import SCORES, Intake
from flowwarden.run.stored_contacts import NamedShare
from flowwarden.tables.spill import Load, SpillBuffer, split

_OF_SOURCES, _SITES = "of sources", "sites"


class _Piece(NamedTuple):
    table: Table
    day: int
    rows: pl.DataFrame


class _Sealed(NamedTuple):
    """A piece that a task can pass over without opening it."""

    table: Table
    day: int
    pickled_rows: bytes


class _Totals(NamedTuple):
    """Of one task's `Intake`."""

    row_counts: dict[int, Array]
    unaddressed_scores: pl.DataFrame
    unaddressed: Counter[str]


class ClusterContacts:
    """Making it reads the input. `scores` and `unaddressed` are an `Intake`'s, for the rows that are in no contact."""

    def __init__(self, cluster: Cluster, analysis: Analysis, inputs: Any) -> None:
        reader = ClusterReader(cluster, inputs, analysis.config.input, statistics=analysis.models.need_statistics)
        stage = _summarised(reader, analysis)
        self.cluster, self.stats = cluster, reader.stats
        totals = stage.reported(_Totals)
        self.scores = pl.concat([SCORES.to_frame(), *(one.unaddressed_scores for one in totals)])
        self.unaddressed = sum((one.unaddressed for one in totals), Counter[str]())
        self._row_counts: defaultdict[int, Array] = defaultdict(lambda: np.zeros(BUCKETS, np.int64))
        for one in totals:
            for day, counts in one.row_counts.items():
                self._row_counts[day] += counts
        self._site_hosts = stage.kept(_SITES).reduceByKey(_union, cluster.cores).collectAsMap()
        ranges = cluster_share_ranges(cluster, list(self._row_counts.values()))
        self._pieces: RDD = shuffled(stage.kept(_OF_SOURCES), partial(_by_share, ranges), len(ranges))

    def days(self) -> list[int]:
        return sorted(self._row_counts)

    def row_count(self, day: int) -> int:
        """There are at most as many contacts."""
        return int(self._row_counts[day].sum())

    def site_hosts(self, day: int) -> pl.DataFrame:
        return self._site_hosts.get(day, SITE_HOSTS.to_frame())

    def shares(self, days: Iterable[int]) -> SparkParts[Share]:
        """Whatever the days, the same sources are in the same partition."""
        return SparkParts(self.cluster, self._pieces.mapPartitions(partial(_as_share, set(days))))


def cluster_share_ranges(cluster: Cluster, row_counts: Sequence[Array]) -> list[range]:
    """As on one machine, but enough to keep all the executors busy."""
    ranges, min_count = share_ranges(row_counts), min(cluster.cores, BUCKETS)
    if len(ranges) >= min_count:
        return ranges
    return [range(*ends) for ends in pairwise(BUCKETS * number // min_count for number in range(min_count + 1))]


def _summarised(reader: ClusterReader, analysis: Analysis) -> Stage:
    cluster, summarise = reader.cluster, partial(_summarise, analysis)
    if analysis.models.need_context:
        stage = Stage([], [])
        # As in `Pipeline`, two-way flows and paired ones are no context to each other.
        for flows in (reader.two_way(keep_batches), reader.paired(keep_batches, by_period=True)):
            if flows.items:
                stage += cluster.run(in_context(cluster, flows.kept(BATCHES)), lambda _, batches: summarise(batches))
    else:
        stage = reader.two_way(summarise) + reader.paired(summarise, by_period=True)
    if reader.logins is not None:
        stage += cluster.run(reader.logins, lambda _, frames: _summarise_logins(analysis, frames))
    return stage


def _summarise(analysis: Analysis, batches: Batches) -> Items:
    intake = analysis.new_intake()
    for _, batch in batches:
        intake.add(batch)
    return _items_of(intake)


def _summarise_logins(analysis: Analysis, frames: Iterable[pl.DataFrame]) -> Items:
    intake = analysis.new_intake()
    for logins in frames:
        intake.all.add_logins(logins)
    return _items_of(intake)


def _items_of(intake: Intake) -> Items:
    for table, day, frames in intake.tables():
        for rows in filter(len, frames):
            yield (_SITES, (day, rows)) if table is Table.SITE else (_OF_SOURCES, _Piece(table, day, rows))
    yield REPORT, _Totals(intake.all.row_counts(), intake.scores.filter(pl.col("day").is_null()), intake.unaddressed)


def _union(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([first, second]).unique()


def _by_share(ranges: list[range], piece: _Piece) -> Iterator[tuple[int, _Sealed]]:
    share_of_bucket = pl.Series([share for share, buckets in enumerate(ranges) for _ in buckets], dtype=pl.UInt8)
    for share, rows in split(piece.rows, share_of_bucket.gather(piece.rows["bucket"])):
        yield share, _Sealed(piece.table, piece.day, pickle.dumps(rows))


def _as_share(days: set[int], pieces: Iterable[_Sealed]) -> Iterator[Share]:
    """A share's days together may be larger than a task's memory."""
    buffer, loads = SpillBuffer(), defaultdict[tuple[Table, int], list[Load]](list)
    for table, day, pickled_rows in pieces:
        if day in days:
            loads[table, day].append(buffer.put(pickle.loads(pickled_rows)))
    yield NamedShare(lambda table, day: [load() for load in loads[table, day]])

"""A run with a state, on a cluster: the executors add to the history, and judge its contacts from its files."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pyspark import AccumulatorParam

from flowwarden.detection.share import ContactStore, Share
from flowwarden.history.files import Entry, LostFileError, Selection
from flowwarden.history.history import History
from flowwarden.history.tables import Table
from flowwarden.model.hosts import BUCKETS
from flowwarden.run.cluster.branches import SharedFiles, shared_files
from flowwarden.run.cluster.cluster import Cluster, SparkParts
from flowwarden.run.cluster.contacts import cluster_share_ranges
from flowwarden.run.cluster.continued import ClusterPipeline
from flowwarden.run.continued import ContinuedPipeline
from flowwarden.run.stored_contacts import NamedShare, StoredContacts
from flowwarden.state.blocks import enforced_during
from flowwarden.state.database import State

_OF_SOURCES = (Table.CONTACTS, Table.FLAGGED, Table.SCORES)


@contextmanager
def added_to_history(
    cluster: Cluster, state: State, pipeline: ContinuedPipeline, inputs: Any
) -> Iterator[ContactStore]:
    """Reads the input, and gives the contacts to judge."""
    with shared_files(pipeline.history.files) as shared:
        ClusterPipeline(cluster, pipeline, shared, enforced_during(state, -math.inf, math.inf)).read(inputs)
        store = _SharedContacts(cluster, pipeline.history, shared)
        yield store
        for entry in store.lost.value:
            pipeline.history.lose(entry)


class _Joined(AccumulatorParam[list[Entry]]):
    def zero(self, value: list[Entry]) -> list[Entry]:
        return []

    def addInPlace(self, value1: list[Entry], value2: list[Entry]) -> list[Entry]:
        return value1 + value2


class _SharedContacts:
    def __init__(self, cluster: Cluster, history: History, shared: SharedFiles) -> None:
        self._cluster, self._history, self._shared = cluster, history, shared
        self._local = StoredContacts(history)
        # The files that tasks found missing or damaged.
        self.lost = cluster.context.accumulator([], _Joined())

    def days(self) -> list[int]:
        return self._local.days()

    def site_hosts(self, day: int) -> pl.DataFrame:
        return self._local.site_hosts(day)

    def shares(self, days: Iterable[int]) -> SparkParts[Share]:
        history, days = self._history, list(days)
        counts = [history.row_counts(Table.CONTACTS, day) for day in days]
        sizes = [np.array([of_day[bucket] for bucket in range(BUCKETS)]) for of_day in counts]
        entries = {(table, day): history.entries(table, day) for table in _OF_SOURCES for day in days}
        ranges = self._cluster.spread(cluster_share_ranges(self._cluster, sizes))
        return SparkParts(self._cluster, ranges.map(partial(_share, self._shared, entries, self.lost)))


def _share(shared: SharedFiles, entries: dict[tuple[Table, int], list[Entry]], lost: Any, buckets: range) -> Share:
    files = shared.checked()

    def read(table: Table, day: int) -> Iterator[pl.DataFrame]:
        for entry in entries.get((table, day), []):
            try:
                yield from files.read([entry], Selection(buckets))
            except LostFileError:
                lost.add([entry])

    return NamedShare(read)

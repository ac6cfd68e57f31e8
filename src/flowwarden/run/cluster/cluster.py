"""Running work on Spark, and keeping its bulk there."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from flowwarden.tables.parts import Kept, Part, Parts, Result

RDD = Any
# What a task gives: values with labels. Those labelled `REPORT` must be small, and go to the driver.
Items = Iterator[tuple[str, Any]]
REPORT = "report"
Report = TypeVar("Report")
# Enough work to outweigh a task's fixed costs, and few enough to stay in its memory.
_TASK_ROWS = 2**22


@dataclass(frozen=True)
class Stage:
    """What some tasks gave."""

    reports: list[Any]
    # RDDs of labels and pickles, so that picking out one label does not open the others.
    items: list[RDD]

    def __add__(self, other: "Stage") -> "Stage":
        return Stage(self.reports + other.reports, self.items + other.items)

    def reported(self, kind: type[Report]) -> list[Report]:
        return [report for report in self.reports if isinstance(report, kind)]

    def kept(self, label: str) -> RDD:
        every = self.items[0].context.union(self.items)
        return every.filter(lambda item: item[0] == label).values().map(pickle.loads)


class Cluster:
    def __init__(self, context: Any) -> None:
        self.context = context
        self.cores: int = context.defaultParallelism
        self._persisted: list[RDD] = []

    def task_count(self, rows: int) -> int:
        return self.cores * max(math.ceil(rows / _TASK_ROWS / self.cores), 1)

    def spread(self, items: Sequence[Any]) -> RDD:
        """One for each task."""
        return self.context.parallelize(items, max(len(items), 1))

    def map(self, work: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        return self.spread(items).map(work).collect()

    def persist(self, rdd: RDD) -> RDD:
        from pyspark import StorageLevel

        self._persisted.append(rdd.persist(StorageLevel.DISK_ONLY))
        return rdd

    def release(self) -> None:
        while self._persisted:
            self._persisted.pop().unpersist()

    def run(self, rdd: RDD, task: Callable[[int, Iterator[Any]], Items]) -> Stage:
        """`task` gets each partition's number and values."""
        items = self.persist(rdd.mapPartitionsWithIndex(task).mapValues(pickle.dumps))
        return Stage(Stage([], [items]).kept(REPORT).collect(), [items])


def shuffled(rdd: RDD, route: Callable[[Any], Iterable[tuple[int, Any]]], task_count: int) -> RDD:
    """`route` cuts a value into pieces, each with the number of the task that is to get it."""
    return rdd.flatMap(route).mapValues(pickle.dumps).partitionBy(task_count, int).values().map(pickle.loads)


class SparkParts(Parts[Part]):
    def __init__(self, cluster: Cluster, rdd: RDD) -> None:
        self._cluster, self.rdd = cluster, rdd

    def map(self, work: Callable[[Part], Result]) -> list[Result]:
        return self.rdd.map(work).collect()

    def transform(self, change: Callable[[Part], Result]) -> "SparkParts[Result]":
        return SparkParts(self._cluster, self.rdd.map(change))

    def map_and_persist(self, work: Callable[[Part], tuple[Result, Kept]]) -> tuple[list[Result], "SparkParts[Kept]"]:
        both = self._cluster.persist(self.rdd.map(work).mapValues(pickle.dumps))
        return both.keys().collect(), SparkParts(self._cluster, both.values().map(pickle.loads))

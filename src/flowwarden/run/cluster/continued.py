"""Adding to the history from the executors. Each task runs a `ContinuedPipeline` on what no other task touches.

Two-way flows are divided by the hour of their start, which keeps equal flows and host windows together.
One-way records are divided by period, and paired once all are stored. Files are then joined and rolled up by day.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from flowwarden.history.tables import Table
from flowwarden.ingest.pairing import PERIOD_S
from flowwarden.model.flow import FlowBatch
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.run.analysis import Analysis
from flowwarden.run.cluster.branches import Changes, SharedFiles, Snapshot, branch_of
from flowwarden.run.cluster.cluster import REPORT, Cluster, Items, shuffled
from flowwarden.run.cluster.flows import BATCHES, routed
from flowwarden.run.cluster.reading import STILL_OPEN, Batches, ClusterReader
from flowwarden.run.continued import ContinuedPipeline
from flowwarden.run.models import for_models
from flowwarden.state.blocks import Block
from flowwarden.tables.spill import split

Work = Callable[[ContinuedPipeline], None]
_HOUR_S = 3600
# Periods and days differ in size, so each core gets several tasks.
_TASKS_A_CORE = 4


class _Records(NamedTuple):
    rows: pl.DataFrame


class _Logins(NamedTuple):
    rows: pl.DataFrame


class _Done(NamedTuple):
    """What a task's pipeline has at its end."""

    changes: Changes
    stats: IngestStats
    changed_days: set[int]
    unpaired_periods: set[int]
    paired_counts: dict[str, dict[str, Any]]
    span_us: tuple[int, int] | None
    unaddressed_scores: pl.DataFrame
    unaddressed: Counter[str]


@dataclass(frozen=True)
class _Task:
    analysis: Analysis
    blocks: Sequence[Block]
    paired_counts: dict[str, dict[str, Any]]

    def run(self, snapshot: Snapshot, work: Work) -> _Done:
        with branch_of(snapshot) as history:
            pipeline = ContinuedPipeline(self.analysis, IngestStats(), history, False, lambda *span_s: self.blocks)
            pipeline.paired_counts.update(self.paired_counts)
            work(pipeline)
            changes = history.finish()
        counts = {part: now for part, now in pipeline.paired_counts.items() if now != self.paired_counts.get(part)}
        scores, unaddressed = pipeline.unaddressed
        return _Done(
            changes,
            pipeline.stats,
            pipeline.changed_days,
            pipeline.periods.unpaired,
            counts,
            pipeline.span_us,
            scores.filter(pl.col("day").is_null()),
            unaddressed,
        )


class ClusterPipeline:
    """It leaves `pipeline` as if that had read the input itself."""

    def __init__(
        self, cluster: Cluster, pipeline: ContinuedPipeline, shared: SharedFiles, blocks: Sequence[Block]
    ) -> None:
        self._cluster, self._pipeline, self._shared = cluster, pipeline, shared
        self._task = _Task(pipeline.analysis, blocks, dict(pipeline.paired_counts))

    def read(self, inputs: Any) -> None:
        pipeline, history = self._pipeline, self._pipeline.history
        # Before the long reading.
        self._cluster.map(SharedFiles.checked, [self._shared] * self._cluster.cores)
        # What `watch` left waiting.
        pipeline.periods.write()
        stored = self._store(inputs)
        self._pair()
        self._by_day(pipeline.changed_days, _compact)
        # Only the interim reports are left, which are few.
        pipeline.settle()
        self._by_day(history.manifest.days.stale, _roll_up)
        scores = pl.concat([pipeline.unaddressed[0], *(one.unaddressed_scores for one in stored)])
        pipeline.unaddressed = scores, sum((one.unaddressed for one in stored), Counter[str]())

    def _store(self, inputs: Any) -> list[_Done]:
        cluster, analysis = self._cluster, self._pipeline.analysis
        reader = ClusterReader(cluster, inputs, analysis.config.input, statistics=analysis.models.need_statistics)
        stage = reader.two_way(_without_open_connections)
        self._pipeline.stats.merge(reader.stats)
        for reports in stage.reported(pl.DataFrame):
            self._pipeline.add_reports(reports)
        given = [stage.kept(BATCHES)]
        if reader.records is not None:
            given.append(reader.records.map(_Records))
        if reader.logins is not None:
            given.append(reader.logins.map(_Logins))
        task_count = cluster.task_count(reader.stats.records)
        by_time = shuffled(cluster.context.union(given), partial(_by_time, task_count), task_count)
        task, snapshot = self._task, self._snapshot()
        return self._take(by_time.mapPartitions(lambda parts: [task.run(snapshot, partial(_store, parts))]).collect())

    def _pair(self) -> None:
        snapshot, unpaired = self._snapshot(), self._pipeline.periods.unpaired
        # Settling would renew the reports too, and several tasks have periods of one day.
        snapshot = replace(snapshot, entries=[entry for entry in snapshot.entries if entry.table is not Table.REPORTS])
        self._run([(snapshot, partial(_pair, periods)) for periods in self._divided(unpaired)])
        unpaired.clear()

    def _by_day(self, days: Collection[int], work: Work) -> None:
        snapshot = self._snapshot()
        self._run([(snapshot.of_days(some), work) for some in self._divided(days)])

    def _divided(self, numbers: Collection[int]) -> list[set[int]]:
        ordered, count = sorted(numbers), min(len(numbers), _TASKS_A_CORE * self._cluster.cores)
        return [set(ordered[first::count]) for first in range(count)]

    def _snapshot(self) -> Snapshot:
        manifest = self._pipeline.history.manifest
        return Snapshot(self._shared, manifest.every_entry(), manifest.days)

    def _run(self, tasks: list[tuple[Snapshot, Work]]) -> None:
        if tasks:
            task = self._task
            self._take(self._cluster.map(lambda arguments: task.run(*arguments), tasks))

    def _take(self, done: list[_Done]) -> list[_Done]:
        pipeline = self._pipeline
        for one in done:
            one.changes.apply(pipeline.history)
            pipeline.stats.merge(one.stats)
            pipeline.changed_days |= one.changed_days
            pipeline.periods.unpaired |= one.unpaired_periods
            pipeline.paired_counts |= one.paired_counts
            if one.span_us:
                times_us = (*one.span_us, *(pipeline.span_us or ()))
                pipeline.span_us = min(times_us), max(times_us)
        return done


def _without_open_connections(batches: Batches) -> Items:
    for place, batch in batches:
        yield (REPORT, batch.frame) if place.step == STILL_OPEN else (BATCHES, batch)


def _by_time(task_count: int, part: FlowBatch | _Records | _Logins) -> Iterator[tuple[int, Any]]:
    length_s = PERIOD_S if isinstance(part, _Records) else _HOUR_S
    task = (pl.col("start").dt.epoch("s") // length_s % task_count).fill_null(0)
    if isinstance(part, FlowBatch):
        return routed(part, task)
    pieces = split(part.rows, part.rows.select(task).to_series())
    return ((number, part._replace(rows=rows)) for number, rows in pieces)


def _store(parts: Iterable[FlowBatch | _Records | _Logins], pipeline: ContinuedPipeline) -> None:
    def two_way() -> Iterator[FlowBatch]:
        for part in parts:
            if isinstance(part, FlowBatch):
                yield part
            elif isinstance(part, _Records):
                pipeline.add_records(part.rows)
            else:
                pipeline.add_logins(part.rows)

    for batch in for_models(two_way(), pipeline.analysis.models.classifiers):
        pipeline.add_flows(batch)
    pipeline.store()


def _pair(periods: set[int], pipeline: ContinuedPipeline) -> None:
    pipeline.periods.unpaired |= periods
    pipeline.settle()


def _compact(pipeline: ContinuedPipeline) -> None:
    pipeline.store()
    pipeline.history.compact(table=Table.FINGERPRINTS)


def _roll_up(pipeline: ContinuedPipeline) -> None:
    pipeline.history.roll_up()

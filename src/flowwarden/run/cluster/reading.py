"""Reading the input on the executors, and making the flows that no one task could."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from flowwarden.ingest.pairing import Pairer, Survey, pair_hash
from flowwarden.ingest.survey import Conclusions
from flowwarden.inputs.conversion import as_batches
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.interim import InterimReports
from flowwarden.inputs.reader import FlowReader, distinct, list_sources, nothing_read
from flowwarden.inputs.sources import Source
from flowwarden.model.flow import FlowBatch
from flowwarden.model.hosts import Hosts
from flowwarden.model.ingest_stats import REPEATED_TOTALS, IngestStats
from flowwarden.run.cluster.cluster import RDD, REPORT, Cluster, Items, Stage, shuffled
from flowwarden.run.cluster.tasks import shared_out
from flowwarden.tables.spill import Load, SpillBuffer, split

_RECORDS, _LOGINS, _INTERIM = "records", "logins", "interim"
# The steps that give flows, in the order of `FlowReader`.
READING, STILL_OPEN, PAIRING = range(3)


class Place(NamedTuple):
    """Of a batch, in the whole input."""

    step: int
    task: int
    number: int


Batches = Iterator[tuple[Place, FlowBatch]]
# What a task does with its flows.
Digest = Callable[[Batches], Items]


class _Progress(NamedTuple):
    has_read_any: bool
    record_count: int
    has_logins: bool
    has_interim_reports: bool


class ClusterReader:
    """The options are those of `FlowReader`. `inputs` may also be an RDD of tables. Call `two_way` first."""

    def __init__(
        self,
        cluster: Cluster,
        inputs: Any,
        options: ReadOptions,
        *,
        statistics: bool = True,
        keep_bad_rows: bool = False,
    ) -> None:
        import pyspark

        self.cluster, self.stats = cluster, IngestStats()
        self._new_reader = partial(
            FlowReader, options=options, statistics=statistics, keep_bad_rows=keep_bad_rows, reads_copies=True
        )
        if not isinstance(inputs, pyspark.RDD):
            sources = list_sources(inputs if isinstance(inputs, list | tuple) else [inputs], options)
            if not keep_bad_rows:
                sources = distinct(sources, self.stats)
            files = shared_out([source for source in sources if isinstance(source, Source)], cluster.cores)
            inputs = cluster.spread([*files, *(source for source in sources if not isinstance(source, Source))])
        self._inputs = inputs
        # RDDs of frames, if the input has any.
        self.records: RDD | None = None
        self.logins: RDD | None = None
        self._record_count = 0

    def two_way(self, digest: Digest) -> Stage:
        stage = self._run(self._inputs, partial(_read, self._new_reader, digest))
        progress = stage.reported(_Progress)
        if progress and not any(one.has_read_any for one in progress):
            raise nothing_read(self.stats)
        self._record_count = sum(one.record_count for one in progress)
        if self._record_count:
            self.records = stage.kept(_RECORDS)
        if any(one.has_logins for one in progress):
            self.logins = stage.kept(_LOGINS)
        if any(one.has_interim_reports for one in progress):
            stage += self._run(_in_one_task(stage.kept(_INTERIM)), partial(_still_open, digest))
        return stage

    def paired(self, digest: Digest, by_period: bool) -> Stage:
        if self.records is None:
            return Stage([], [])
        task_count = self.cluster.task_count(self._record_count)
        records = shuffled(self.records, partial(_by_pair, task_count), task_count)
        surveys = records.mapPartitions(lambda frames: [_pairer(frames, IngestStats(), by_period).survey()])
        # Surveys grow with the addresses in the input, so they stay away from the driver.
        (conclusions,) = _in_one_task(surveys).glom().map(lambda every: Survey.merged(every).conclusions()).collect()
        return self._run(records, partial(_pair, conclusions, by_period, digest))

    def _run(self, rdd: RDD, task: Callable[[int, Iterator[Any]], Items]) -> Stage:
        stage = self.cluster.run(rdd, task)
        for stats in stage.reported(IngestStats):
            self.stats.merge(stats)
        return stage


def _in_one_task(rdd: RDD) -> RDD:
    return shuffled(rdd, lambda value: [(0, value)], 1)


def _placed(step: int, task: int, batches: Iterable[FlowBatch]) -> Batches:
    return ((Place(step, task, number), batch) for number, batch in enumerate(batches))


def _read(new_reader: Callable[[Any], FlowReader], digest: Digest, task: int, inputs: Iterator[Any]) -> Items:
    buffer, records, finals = SpillBuffer(), list[Load](), InterimReports()
    interim_reports: list[pl.DataFrame] = []
    others: list[tuple[str, Any]] = []

    def batches() -> Iterator[FlowBatch]:
        for sources in inputs:
            reader, record_count = new_reader(sources), 0
            for part in reader.unpaired():
                if isinstance(part, FlowBatch):
                    finals.add_final(part.frame)
                    yield part
                else:
                    records.append(buffer.put(part))
                    record_count += len(part)
            if len(still_open := reader.still_open()):
                interim_reports.append(still_open)
            if _is_later_piece(sources):
                reader.stats.files.subtract(list(reader.stats.files)[:1])  # the first piece counts the file
            progress = _Progress(reader.has_read_any, record_count, bool(reader.logins), len(still_open) > 0)
            others.extend([(REPORT, progress), (REPORT, reader.stats), *((_LOGINS, rows) for rows in reader.logins)])

    yield from digest(_placed(READING, task, batches()))
    yield from ((_RECORDS, load()) for load in records)
    yield from others
    yield _INTERIM, (finals, interim_reports)


def _is_later_piece(sources: list[Source] | pl.DataFrame) -> bool:
    return isinstance(sources, list) and sources[0].rows is not None and sources[0].rows.start > 0


def _still_open(digest: Digest, task: int, known: Iterator[tuple[InterimReports, list[pl.DataFrame]]]) -> Items:
    """A connection that is open as far as one task knows may have a later report, or its final record, in another."""
    tasks = list(known)
    flows = reports = pl.concat([frame for _, frames in tasks for frame in frames], how="diagonal_relaxed")
    for finals, _ in tasks:
        finals.add_reports(flows)
        if (flows := finals.still_open()).is_empty():
            break
    stats = IngestStats(flows=len(flows))
    stats.skip(REPEATED_TOTALS, len(reports) - len(flows))
    yield REPORT, stats
    if len(flows):
        yield from digest(_placed(STILL_OPEN, task, as_batches(flows, "flow")))


def _by_pair(task_count: int, records: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
    return split(records, pl.Series(pair_hash(records) % task_count))


def _pairer(frames: Iterable[pl.DataFrame], stats: IngestStats, by_period: bool) -> Pairer:
    pairer = Pairer(Hosts(), stats, by_period)
    for records in frames:
        pairer.push(records)
    return pairer


def _pair(known: Conclusions, by_period: bool, digest: Digest, task: int, frames: Iterator[pl.DataFrame]) -> Items:
    flows = _pairer(frames, stats := IngestStats(), by_period).flows(stated=known)
    yield from digest(_placed(PAIRING, task, flows))
    yield REPORT, stats

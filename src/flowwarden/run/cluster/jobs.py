"""The jobs that run on a cluster. Only summaries, findings and a bounded sample come to the driver."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import polars as pl

from flowwarden.config import Config
from flowwarden.context.site import SiteSurvey
from flowwarden.detection import contacts
from flowwarden.detection.windows import SOURCE
from flowwarden.features.context import CONTEXT_UNITS, add_context
from flowwarden.ingest import pairing
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.formats.zeek_ssh import ZEEK_SSH
from flowwarden.inputs.interim import InterimReports
from flowwarden.inputs.reader import FlowReader, distinct, list_sources, nothing_read
from flowwarden.inputs.sources import Source
from flowwarden.model.addresses import AddressSet
from flowwarden.model.flow import FlowBatch, conform
from flowwarden.model.ingest_stats import REPEATED_TOTALS, IngestStats
from flowwarden.run.cluster.parts import SparkParts, SparkWindows, packed, unpacked
from flowwarden.run.cluster.tasks import shared_out
from flowwarden.tables.parts import Result
from flowwarden.tables.spill import Load, Shelf

if TYPE_CHECKING:
    from flowwarden.features.label_rules import LabelRules
    from flowwarden.features.sampler import Sampler
    from flowwarden.methods.model import Classifier
    from flowwarden.run.analysis import Analysis
    from flowwarden.run.models import Models

# A stage's items are (label, value). Those labelled _SMALL go to the driver; the others hold bytes, and stay.
_SMALL, _PROGRESS, _RECORDS, _BATCH, _CONTACTS = "small", "progress", "records", "batch", "contacts"
_INTERIM, _LOGINS = "interim", "logins"
_ORDER, _ROW, _SHAPE = "_order", "_row", "_shape"
_PAIRED_TASK, _MERGED_AT_ONCE = 2**30, 8
Items = Iterator[tuple[Any, Any]]
# Takes a task's batches, each with its place in the whole input.
Digest = Callable[[Iterator[tuple[int, FlowBatch]]], Items]


class Cluster:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._kept: list[Any] = []
        self._width = context.defaultParallelism

    def release(self) -> None:
        while self._kept:
            self._kept.pop().unpersist()

    def map(self, work: Callable[[Any], Result], items: list[Any]) -> list[Result]:
        return self._context.parallelize(items, len(items)).map(work).collect()

    def _keep(self, rdd: Any) -> Any:
        from pyspark import StorageLevel

        self._kept.append(rdd.persist(StorageLevel.DISK_ONLY))
        return rdd

    def _parts(self, items: Any, label: Any) -> SparkParts:
        return SparkParts(labelled(items, label).map(unpacked), self._width, self._keep)

    def run(
        self, inputs: Any, options: ReadOptions, reading: dict[str, bool], needs_context: bool, digest: Digest
    ) -> tuple[list[Any], Any, IngestStats]:
        """Read the inputs, or an RDD of tables. Returns the digest's small values, an RDD of its items, and the ingest stats."""
        from pyspark import RDD

        stats = IngestStats()
        if not isinstance(inputs, RDD):
            sources = list_sources(inputs if isinstance(inputs, list | tuple) else [inputs], options)
            if not reading.get("keep_bad_rows"):
                sources = distinct(sources, stats)
            tasks = shared_out([source for source in sources if isinstance(source, Source)], self._width)
            tasks += [[source] for source in sources if not isinstance(source, Source)]  # type: ignore[list-item]
            inputs = self._context.parallelize(tasks, len(tasks))
        self._width = max(self._width, inputs.getNumPartitions())
        first = _pack_batches if needs_context else digest
        read = self._keep(inputs.mapPartitionsWithIndex(partial(_read, options, reading, first)))
        reported, stages = read.filter(lambda item: item[0] in (_SMALL, _PROGRESS, _INTERIM)).collect(), [read]
        progress = [value for label, value in reported if label == _PROGRESS]
        for theirs, _, _ in progress:
            stats.merge(theirs)
        if progress and not any(has_read_any for _, has_read_any, _ in progress):
            raise nothing_read(stats)
        # The flows that no one task could make.
        late = []
        if len(still_open := _still_open([value for label, value in reported if label == _INTERIM], stats)):
            late.append(self._context.parallelize([packed(conform(still_open))], 1).map(unpacked))
        if any(has_records for _, _, has_records in progress):
            flows = pairing.paired(self._parts(read, _RECORDS).regrouped(pairing.PAIR), stats)
            assert isinstance(flows, SparkParts)
            late.append(flows.frames)
        if late:
            stages = [read] if any(theirs.flows for theirs, _, _ in progress) else []
            stages.append(self._keep(self._context.union(late).mapPartitionsWithIndex(partial(_digest_paired, first))))
        items = self._context.union(stages)
        if needs_context:
            in_context = self._parts(items, _BATCH).regrouped(SOURCE).then(add_context).regrouped(pl.col(_ORDER))
            stages = [
                items := self._keep(in_context.frames.mapPartitions(lambda parts: digest(_unpack_batches(parts))))
            ]
        small = [value for label, value in reported if label == _SMALL]
        if stats.files[ZEEK_SSH.name]:
            items = items.union(labelled(read, _LOGINS).map(lambda rows: (_CONTACTS, rows)))
        return small + (labelled(stages[-1], _SMALL).collect() if stages[-1] is not read else []), items, stats

    def digest(
        self,
        inputs: Any,
        options: ReadOptions,
        reading: dict[str, bool],
        needs_context: bool,
        work: Callable[[FlowBatch], Result],
    ) -> tuple[list[Result], IngestStats]:
        """A small result for each batch, in the order of the input."""

        def each(batches: Iterator[tuple[int, FlowBatch]]) -> Items:
            return ((_SMALL, (order, work(batch))) for order, batch in batches)

        results, _, stats = self.run(inputs, options, reading, needs_context, each)
        return [result for _, result in sorted(results, key=itemgetter(0))], stats

    def analyse(self, inputs: Any, config: Config, models: "Models", analysis: "Analysis") -> IngestStats:
        """Give `analysis` the summaries of the inputs, which stay on the executors."""
        reading = {"statistics": models.need_statistics}
        digest = partial(_summarise, AddressSet.of(config.tunnel_sources), models.classifiers)
        reports, items, stats = self.run(inputs, config.input, reading, models.need_context, digest)
        analysis.windows = SparkWindows(self._parts(items, _CONTACTS).regrouped(SOURCE))
        for hosts, classified in reports:
            analysis.site.merge(hosts)
            for number, (worst, unaddressed_flows) in enumerate(classified):
                ours = analysis.classifications[number]
                ours.unaddressed_flows += unaddressed_flows
                if len(worst):
                    ours.merge_worst(worst)
                    for family in set(worst["predicted"]) - set(ours.flagged):
                        ours.flagged[family] = SparkWindows(self._parts(items, (number, family)).regrouped(SOURCE))
        return stats

    def sample(self, inputs: Any, options: ReadOptions, rules: "LabelRules | None") -> tuple["Sampler", IngestStats]:
        from flowwarden.features.sampler import Sampler

        def pieces_of(batches: Iterator[tuple[int, FlowBatch]]) -> Items:
            sampler = Sampler(rules)
            for _, batch in batches:
                sampler.add(batch)
            return (("sample", pickle.dumps(piece)) for piece in sampler.pieces())

        def merged(pieces: Iterable[bytes]) -> Sampler:
            sampler = Sampler(rules)
            for piece in pieces:
                sampler.merge(pickle.loads(piece))
            return sampler

        _, items, stats = self.run(inputs, options, {}, rules is not None, pieces_of)
        samples = labelled(items, "sample")
        while (count := samples.getNumPartitions()) > 1:
            samples = samples.repartition(-(-count // _MERGED_AT_ONCE))
            samples = samples.mapPartitions(lambda pieces: map(pickle.dumps, merged(pieces).pieces()))
        # The driver fetches one partition at a time.
        spread = samples.mapPartitions(enumerate).partitionBy(_MERGED_AT_ONCE).values()
        return merged(spread.toLocalIterator()), stats


def labelled(items: Any, label: Any) -> Any:
    return items.filter(lambda item: item[0] == label).values()


def _read(options: ReadOptions, reading: dict[str, bool], digest: Digest, task: int, inputs: Iterable[Any]) -> Items:
    shelf, records, progress = Shelf(), list[Load](), list[tuple[IngestStats, bool, bool]]()
    finals, still_open = InterimReports(), list[pl.DataFrame]()
    logins: list[pl.DataFrame] = []

    def batches() -> Iterator[FlowBatch]:
        for sources in inputs:
            reader = FlowReader(sources, options, reads_copies=True, **reading)
            for part in reader.unpaired():
                if isinstance(part, FlowBatch):
                    finals.add_final(part.frame)
                    yield part
                else:
                    records.append(shelf.put(pairing.prepared(part)))
            still_open.append(reader.still_open())
            logins.extend(reader.logins)
            if isinstance(sources, list) and (rows := getattr(sources[0], "rows", None)) and rows.start:
                reader.stats.files.subtract(list(reader.stats.files)[:1])  # its first piece counts the file
            progress.append((reader.stats, reader.has_read_any, bool(records)))

    yield from digest(enumerate(batches(), task << 32))
    yield from ((_RECORDS, packed(load())) for load in records)
    yield from ((_PROGRESS, entry) for entry in progress)
    yield from ((_LOGINS, packed(contacts.summarise_logins(rows))) for rows in logins)
    yield _INTERIM, (finals, still_open)


def _still_open(tasks: list[tuple[InterimReports, list[pl.DataFrame]]], stats: IngestStats) -> pl.DataFrame:
    """A connection that is open as far as one task knows may have a later report, or its final record, in another."""
    if not (reports := [frame for _, frames in tasks for frame in frames if len(frame)]):
        return pl.DataFrame()
    flows = pl.concat(reports, how="diagonal_relaxed")
    for finals, _ in tasks:
        finals.add_reports(flows)
        if (flows := finals.still_open()).is_empty():
            break
    stats.skip(REPEATED_TOTALS, sum(map(len, reports)) - len(flows))
    stats.flows += len(flows)
    return flows


def _digest_paired(digest: Digest, task: int, frames: Iterable[pl.DataFrame]) -> Items:
    return digest(enumerate(map(FlowBatch, frames), (_PAIRED_TASK + task) << 32))


def _pack_batches(batches: Iterator[tuple[int, FlowBatch]]) -> Items:
    """A flow's context needs its source's other flows, so the batches are taken apart and later put together again."""
    for order, batch in batches:
        shape = pl.lit("\n".join([batch.meter, *batch.frame.columns]), pl.Categorical).alias(_SHAPE)
        yield (
            _BATCH,
            packed(batch.frame.with_columns(shape, pl.lit(order, pl.Int64).alias(_ORDER)).with_row_index(_ROW)),
        )


def _unpack_batches(parts: Iterable[pl.DataFrame]) -> Iterator[tuple[int, FlowBatch]]:
    for part in parts:
        for (order,), rows in part.partition_by(_ORDER, as_dict=True).items():
            meter, *columns = rows[_SHAPE][0].split("\n")
            yield order, FlowBatch(rows.sort(_ROW).select(*columns, *CONTEXT_UNITS), meter)


def _summarise(
    trusted_tunnels: AddressSet, classifiers: Sequence["Classifier"], batches: Iterator[tuple[int, FlowBatch]]
) -> Items:
    site, classifications = SiteSurvey(), []
    for model in classifiers:
        from flowwarden.detection.classified import Classification

        classifications.append(Classification(model, trusted_tunnels))
    for _, batch in batches:
        site.merge(site.hosts_in(batch.frame))
        for classification in classifications:
            classification.add(batch)
        yield _CONTACTS, packed(contacts.merge(contacts.summarise(batch.frame, trusted_tunnels)))
    for number, classification in enumerate(classifications):
        for family, windows in classification.flagged.items():
            yield from (((number, family), piece) for piece in windows.by_source().map(packed))
    yield _SMALL, (site.hosts, [(one.worst, one.unaddressed_flows) for one in classifications])

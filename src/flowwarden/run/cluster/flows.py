"""Jobs that work flow by flow: on what `FlowReader` would give, with host-window features if a model needs them."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from flowwarden.features.context import with_context
from flowwarden.model.flow import FlowBatch
from flowwarden.run.cluster.cluster import RDD, REPORT, Cluster, Items, Stage, shuffled
from flowwarden.run.cluster.reading import Batches, ClusterReader, Digest, Place
from flowwarden.tables.parts import Result

if TYPE_CHECKING:
    from flowwarden.features.label_rules import LabelRules
    from flowwarden.features.sampler import Sampler

BATCHES, _SAMPLES = "batches", "samples"
_ROW = "_row"
_MERGED_AT_ONCE = 8


class _Placed(NamedTuple):
    place: Place
    result: Any


def keep_batches(batches: Batches) -> Items:
    return ((BATCHES, placed) for placed in batches)


def in_context(cluster: Cluster, batches: RDD) -> RDD:
    """A flow's features need its source's other flows, so each batch comes back in pieces, which keep its place."""
    return shuffled(batches, partial(_by_source, cluster.cores), cluster.cores).mapPartitions(_with_context)


def routed(batch: FlowBatch, task: pl.Expr) -> Iterator[tuple[int, FlowBatch]]:
    tasks = batch.frame.select(task).to_series()
    return ((number, batch.where(tasks == number)) for number in tasks.unique())


def _by_source(task_count: int, placed: tuple[Place, FlowBatch]) -> Iterator[tuple[int, tuple[Place, FlowBatch]]]:
    place, batch = placed
    return ((task, (place, piece)) for task, piece in routed(batch, pl.col("src_ip").hash() % task_count))


def _with_context(pieces: Batches) -> Batches:
    places: list[Place] = []

    def batches() -> Iterator[FlowBatch]:
        for place, piece in pieces:
            places.append(place)
            yield piece

    return ((places[number], batch) for number, batch in enumerate(with_context(batches())))


def digested(reader: ClusterReader, needs_context: bool, digest: Digest) -> Stage:
    """The batches are whole, and their rows in order."""
    if not needs_context:
        return reader.two_way(digest) + reader.paired(digest, by_period=False)
    batches = digested(reader, False, keep_batches).kept(BATCHES)
    pieces = in_context(reader.cluster, batches.mapValues(_numbered))
    whole = pieces.groupByKey(batches.getNumPartitions()).mapValues(_joined)
    return reader.cluster.run(whole, lambda _, placed: digest(placed))


def _numbered(batch: FlowBatch) -> FlowBatch:
    return FlowBatch(batch.frame.with_row_index(_ROW), batch.meter)


def _joined(pieces: Iterable[FlowBatch]) -> FlowBatch:
    every = list(pieces)
    return replace(every[0], frame=pl.concat(piece.frame for piece in every).sort(_ROW).drop(_ROW))


def map_batches(reader: ClusterReader, needs_context: bool, work: Callable[[FlowBatch], Result]) -> list[Result]:
    """A small result for each batch, in the order of the input."""

    def digest(batches: Batches) -> Items:
        return ((REPORT, _Placed(place, work(batch))) for place, batch in batches)

    results = digested(reader, needs_context, digest).reported(_Placed)
    return [one.result for one in sorted(results, key=lambda one: one.place)]


def sample(reader: ClusterReader, rules: "LabelRules | None") -> "Sampler":
    from flowwarden.features.sampler import Sampler

    def digest(batches: Batches) -> Items:
        sampler = Sampler(rules)
        for _, batch in batches:
            sampler.add(batch)
        return ((_SAMPLES, piece) for piece in sampler.pieces())

    def merged(pieces: Iterable[Sampler]) -> Sampler:
        sampler = Sampler(rules)
        for piece in pieces:
            sampler.merge(piece)
        return sampler

    samples = digested(reader, rules is not None, digest).kept(_SAMPLES)
    while (count := samples.getNumPartitions()) > 1:
        fewer = samples.repartition(math.ceil(count / _MERGED_AT_ONCE))
        samples = fewer.mapPartitions(lambda pieces: merged(pieces).pieces())
    # The driver fetches one partition at a time.
    return merged(samples.mapPartitions(enumerate).partitionBy(_MERGED_AT_ONCE).values().toLocalIterator())

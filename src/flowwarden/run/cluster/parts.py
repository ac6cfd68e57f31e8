"""Parts on executors. They cross the network as Arrow batches in narrow columns."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import polars as pl

from flowwarden.detection.windows import Windows
from flowwarden.tables import spill
from flowwarden.tables.narrowing import narrowed
from flowwarden.tables.parts import Change, Result

# Other than the seeds by which an executor splits its share further.
_SHUFFLE_SEED = 1000


def packed(frame: pl.DataFrame, schema: pl.Schema | None = None) -> bytes:
    """`schema` is given if the frame is narrow already."""
    return pickle.dumps((frame, schema) if schema else (narrowed(frame), frame.schema))


def unpacked(*pieces: bytes) -> pl.DataFrame:
    return spill.put_together([pickle.loads(piece) for piece in pieces])


class SparkParts:
    def __init__(self, frames: Any, width: int, keep: Callable[[Any], Any]) -> None:
        """`frames` is an RDD, `width` the number of tasks after a shuffle, and `keep` persists an RDD."""
        self.frames, self._width, self._keep = frames.filter(len), width, keep

    def _like(self, frames: Any) -> "SparkParts":
        return SparkParts(frames, self._width, self._keep)

    def map(self, work: Callable[[pl.DataFrame], Result]) -> list[Result]:
        return self.frames.map(work).collect()

    def then(self, change: Change) -> "SparkParts":
        return self._like(self.frames.map(change))

    def sifted(self, work: Callable[[pl.DataFrame], tuple[Result, pl.DataFrame]]) -> tuple[list[Result], "SparkParts"]:
        both = self._keep(self.frames.map(work).mapValues(packed))
        return both.keys().collect(), self._like(both.values().map(unpacked))

    def regrouped(self, key: pl.Expr) -> "SparkParts":
        pieces = self.frames.flatMap(partial(_scattered, key, self._width))
        return self._like(pieces.partitionBy(self._width, int).values().mapPartitions(partial(_collected, key)))


def _scattered(key: pl.Expr, width: int, frame: pl.DataFrame) -> Iterator[tuple[int, bytes]]:
    schema = frame.schema
    return ((number, packed(rows, schema)) for number, rows in spill.split(frame, key, width, _SHUFFLE_SEED))


def _collected(key: pl.Expr, pieces: Iterable[bytes]) -> Iterator[pl.DataFrame]:
    """A task's share may be larger than its memory."""
    partitions = spill.Partitions(key)
    for piece in pieces:
        partitions.add(unpacked(piece))
    return (load() for load in partitions.loads())


class SparkWindows(Windows):
    def __init__(self, by_source: SparkParts) -> None:
        self._by_source = by_source

    def unmerged(self) -> SparkParts:
        return self._by_source

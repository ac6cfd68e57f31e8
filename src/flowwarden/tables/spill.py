"""Rows held in memory while they fit, and on disk after that. Any thread may add and load."""

import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock

import polars as pl

from flowwarden.tables.narrowing import narrowed, widened

Load = Callable[[], pl.DataFrame]
# What all the shelves of a process keep in memory together, and the size of a part that is worked on at once.
MEMORY_BUDGET_BYTES, PART_BYTES = 560 * 2**20, 48 * 2**20
_FAN_OUT, _MAX_DEPTH = 64, 3
_shelves: "weakref.WeakSet[Shelf]" = weakref.WeakSet()
_shelves_lock = Lock()


@dataclass(frozen=True)
class Piece:
    """Rows in narrow columns, and the types that they had."""

    narrow: Load
    schema: pl.Schema
    # Of the columns in those types.
    size_bytes: int


def split(frame: pl.DataFrame, key: pl.Expr, count: int, seed: int = 0) -> Iterator[tuple[int, pl.DataFrame]]:
    """The rows of each hash partition that has any, in narrow columns."""
    numbers = frame.select((key.hash(seed) // 2**32 % count).cast(pl.UInt16)).to_series()
    order, begin = numbers.arg_sort(), 0
    ordered = narrowed(frame).rechunk()[order]
    for size, number in numbers.gather(order).rle().struct.unnest().iter_rows():
        yield number, ordered.slice(begin, size)
        begin += size


def put_together(pieces: Sequence[tuple[pl.DataFrame, pl.Schema]]) -> pl.DataFrame:
    """One frame from narrow ones, each with the schema that it had."""
    groups: list[tuple[list[pl.DataFrame], list[pl.DataType], pl.Schema]] = []
    for narrow, schema in pieces:
        dtypes = narrow.dtypes
        alike = next((frames for frames, *types in groups if types == [dtypes, schema]), None)
        if alike is None:
            groups.append((alike := [], dtypes, schema))
        alike.append(narrow)
    return _joined([widened(pl.concat(frames, rechunk=True), schema) for frames, _, schema in groups])


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal_relaxed", rechunk=True) if len(frames) > 1 else frames[0]


class Shelf:
    """Frames put aside. Each comes back from the function that `put` returns."""

    def __init__(self) -> None:
        self._held_bytes = self._end = 0
        self._descriptor: int | None = None
        with _shelves_lock:
            _shelves.add(self)

    def put(self, frame: pl.DataFrame) -> Load:
        if frame.estimated_size() < PART_BYTES // 8:
            return self.put_all([frame])[0]
        return partial(_widened, self.put_all([narrowed(frame)])[0], frame.schema)

    def put_all(self, frames: Sequence[pl.DataFrame]) -> list[Load]:
        """All in memory or all on disk, since slices of one frame are freed only together."""
        size_bytes = sum(int(frame.estimated_size()) for frame in frames)
        with _shelves_lock:
            if size_bytes + sum(shelf._held_bytes for shelf in _shelves) <= MEMORY_BUDGET_BYTES:
                self._held_bytes += size_bytes
                return [partial(self._held, frame) for frame in frames]
            if self._descriptor is None:
                # The file has no name, so it goes with the process however that ends.
                file = tempfile.TemporaryFile(prefix="flowwarden-")  # noqa: SIM115
                self._descriptor = file.fileno()
                weakref.finalize(self, file.close)
        return [self._write(self._descriptor, frame) for frame in frames]

    def _held(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A method, so that the shelf counts against the budget for as long as its frames are wanted."""
        return frame

    def _write(self, descriptor: int, frame: pl.DataFrame) -> Load:
        data, done = frame.write_ipc_stream(None).getbuffer(), 0
        with _shelves_lock:
            begin, self._end = self._end, self._end + len(data)
        while done < len(data):
            done += os.pwrite(descriptor, data[done:], begin + done)
        return partial(self._read, descriptor, begin, len(data))

    def _read(self, descriptor: int, begin: int, size: int) -> pl.DataFrame:
        return pl.read_ipc_stream(os.pread(descriptor, size, begin))


def _widened(load: Load, schema: pl.Schema) -> pl.DataFrame:
    return widened(load(), schema)


class Partitions:
    """Collects frames, then gives them back in parts that each hold every row of their keys."""

    def __init__(self, key: pl.Expr, depth: int = 0) -> None:
        self._key, self._depth = key, depth
        self._lock, self._shelf = Lock(), Shelf()
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0
        self._pieces: defaultdict[int, list[Piece]] = defaultdict(list)

    def add(self, frame: pl.DataFrame) -> None:
        with self._lock:
            self._held += [frame] if len(frame) else []
            self._held_bytes += int(frame.estimated_size())
            if self._held_bytes <= PART_BYTES // (3 if self._pieces else 1):
                return
            held, self._held, self._held_bytes = self._held, [], 0
        self._split(_joined(held))

    def _split(self, frame: pl.DataFrame) -> None:
        slices, row_bytes = dict(split(frame, self._key, _FAN_OUT, self._depth)), frame.estimated_size() / len(frame)
        loads, schema = self._shelf.put_all(list(slices.values())), frame.schema
        with self._lock:
            for (number, rows), load in zip(slices.items(), loads, strict=True):
                self._pieces[number].append(Piece(load, schema, round(row_bytes * len(rows))))

    def loads(self) -> Iterator[Load]:
        """Adding ends here. It may be called again."""
        self._held = [_joined(self._held)] if self._held else []
        if not self._pieces:
            yield from (frame.clone for frame in self._held)
            return
        while self._held:
            self._split(self._held.pop())
        together: list[Piece] = []
        for _, pieces in sorted(self._pieces.items()):
            # One key that is larger than a part cannot be split, however deep we go.
            if _size_bytes(pieces) > 2 * PART_BYTES and len(self._pieces) > 1 and self._depth < _MAX_DEPTH:
                yield from self._finer(pieces).loads()
                continue
            if together and _size_bytes(together + pieces) > PART_BYTES:
                yield partial(_load, together)
                together = []
            together = together + pieces
        yield from [partial(_load, together)] if together else []

    def _finer(self, pieces: list[Piece]) -> "Partitions":
        finer, step = Partitions(self._key, self._depth + 1), len(pieces) * PART_BYTES // 2 // _size_bytes(pieces) + 1
        for begin in range(0, len(pieces), step):
            finer.add(_load(pieces[begin : begin + step]))
        return finer


def _size_bytes(pieces: list[Piece]) -> int:
    return sum(piece.size_bytes for piece in pieces)


def _load(pieces: list[Piece]) -> pl.DataFrame:
    return put_together([(piece.narrow(), piece.schema) for piece in pieces])

"""Frames held in memory while they fit, and on disk after that. Any thread may add and load."""

import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from threading import Lock
from typing import NamedTuple

import polars as pl

Load = Callable[[], pl.DataFrame]
# What all the buffers of a process keep in memory together, and the size of a part that is worked on at once.
MEMORY_BUDGET_BYTES, PART_BYTES = 560 * 2**20, 48 * 2**20
_FAN_OUT, _MAX_DEPTH = 64, 3
_buffers: "weakref.WeakSet[SpillBuffer]" = weakref.WeakSet()
_budget_lock = Lock()


def split(frame: pl.DataFrame, numbers: pl.Series) -> Iterator[tuple[int, pl.DataFrame]]:
    """Each number that occurs, with its rows."""
    order, begin = numbers.arg_sort(), 0
    ordered = frame.rechunk()[order]
    for size, number in numbers.gather(order).rle().struct.unnest().iter_rows():
        yield number, ordered.slice(begin, size)
        begin += size


class SpillBuffer:
    """Each frame comes back from the function that `put` returns."""

    def __init__(self) -> None:
        self._held_bytes = self._end = 0
        self._descriptor: int | None = None
        with _budget_lock:
            _buffers.add(self)

    def put(self, frame: pl.DataFrame) -> Load:
        return self.put_all([frame])[0]

    def put_all(self, frames: Sequence[pl.DataFrame]) -> list[Load]:
        """All in memory or all on disk, since slices of one frame are freed only together."""
        size_bytes = sum(int(frame.estimated_size()) for frame in frames)
        with _budget_lock:
            if size_bytes + sum(buffer._held_bytes for buffer in _buffers) <= MEMORY_BUDGET_BYTES:
                self._held_bytes += size_bytes
                return [partial(self._held, frame) for frame in frames]
            if self._descriptor is None:
                # The file has no name, so it goes with the process however that ends.
                file = tempfile.TemporaryFile(prefix="flowwarden-")  # noqa: SIM115
                self._descriptor = file.fileno()
                weakref.finalize(self, file.close)
        return [self._write(self._descriptor, frame) for frame in frames]

    def _held(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A method, so that the buffer counts against the budget for as long as its frames are wanted."""
        return frame

    def _write(self, descriptor: int, frame: pl.DataFrame) -> Load:
        data, done = frame.write_ipc_stream(None).getbuffer(), 0
        with _budget_lock:
            begin, self._end = self._end, self._end + len(data)
        while done < len(data):
            done += os.pwrite(descriptor, data[done:], begin + done)
        return partial(self._read, descriptor, begin, len(data))

    def _read(self, descriptor: int, begin: int, size: int) -> pl.DataFrame:
        return pl.read_ipc_stream(os.pread(descriptor, size, begin))


class _Piece(NamedTuple):
    load: Load
    size_bytes: int


class Partitions:
    """Collects frames, then gives them back in parts that each hold every row of their keys."""

    def __init__(self, key: pl.Expr, depth: int = 0) -> None:
        self._key, self._depth = key, depth
        self._lock, self._buffer = Lock(), SpillBuffer()
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0
        self._pieces: defaultdict[int, list[_Piece]] = defaultdict(list)

    def add(self, frame: pl.DataFrame) -> None:
        with self._lock:
            if len(frame):
                self._held.append(frame)
            self._held_bytes += int(frame.estimated_size())
            if self._held_bytes <= PART_BYTES // (3 if self._pieces else 1):
                return
            held, self._held, self._held_bytes = self._held, [], 0
        self._split(_joined(held))

    def _split(self, frame: pl.DataFrame) -> None:
        numbers = frame.select((self._key.hash(self._depth) // 2**32 % _FAN_OUT).cast(pl.UInt16)).to_series()
        slices, row_bytes = dict(split(frame, numbers)), frame.estimated_size() / len(frame)
        loads = self._buffer.put_all(list(slices.values()))
        with self._lock:
            for (number, rows), load in zip(slices.items(), loads, strict=True):
                self._pieces[number].append(_Piece(load, round(row_bytes * len(rows))))

    def loads(self) -> Iterator[Load]:
        """Adding ends here. It may be called again."""
        self._held = [_joined(self._held)] if self._held else []
        if not self._pieces:
            yield from (frame.clone for frame in self._held)
            return
        while self._held:
            self._split(self._held.pop())
        together: list[_Piece] = []
        for _, pieces in sorted(self._pieces.items()):
            # One key that is larger than a part cannot be split, however deep we go.
            if _size_bytes(pieces) > 2 * PART_BYTES and len(self._pieces) > 1 and self._depth < _MAX_DEPTH:
                yield from self._finer(pieces).loads()
                continue
            if together and _size_bytes(together + pieces) > PART_BYTES:
                yield partial(_load, together)
                together = []
            together = together + pieces
        if together:
            yield partial(_load, together)

    def _finer(self, pieces: list[_Piece]) -> "Partitions":
        finer = Partitions(self._key, self._depth + 1)
        for piece in pieces:
            finer.add(piece.load())
        return finer


def _size_bytes(pieces: list[_Piece]) -> int:
    return sum(piece.size_bytes for piece in pieces)


def _load(pieces: list[_Piece]) -> pl.DataFrame:
    return _joined([piece.load() for piece in pieces])


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal_relaxed", rechunk=True) if len(frames) > 1 else frames[0]

"""Fixed-width rows, filed by key: in memory while they fit, and on disk after that. Any thread may add and take."""

import os
import tempfile
import weakref
from collections import Counter
from dataclasses import dataclass
from threading import Lock
from typing import IO

import numpy as np

from flowwarden.kernels import Array, kernel

# What all the buffers of a process keep in memory together.
MEMORY_BUDGET_BYTES = 800 * 2**20
_MAX_COUNTED_RANGE, _MAX_BLOCK_BYTES = 2**16, 2**27
_buffers: "weakref.WeakSet[RowBuffer]" = weakref.WeakSet()
_budget_lock = Lock()


@dataclass(frozen=True)
class _Chunk:
    """Rows in order of key. Those of `keys[n]` begin at `bounds[n]`."""

    keys: Array
    bounds: Array
    # Their bytes, or where in the file those begin.
    place: Array | int


class RowBuffer:
    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype
        self._chunks: list[_Chunk] = []
        self._held_bytes = self._file_bytes = 0
        self._spare = np.empty(0, np.uint8)
        self._file: IO[bytes] | None = None
        with _budget_lock:
            _buffers.add(self)

    def add(self, rows: Array, keys: Array) -> None:
        """`keys` are 64-bit integers, one a row. Rows of one key keep their order."""
        if not len(rows):
            return
        lowest, highest = int(keys.min()), int(keys.max())
        if highest - lowest < _MAX_COUNTED_RANGE:
            present = np.arange(lowest, highest + 1)
        else:
            (present, keys), lowest = np.unique(keys, return_inverse=True), 0
        ends, room = np.zeros(len(present), np.int64), self._room_in_memory(rows.nbytes)
        data = np.empty(rows.nbytes, np.uint8) if room is None else room
        _sort_by_counting(rows, keys, lowest, ends, data.view(self._dtype))
        is_filled = np.diff(ends, prepend=0) > 0
        place = self._write(data) if room is None else room
        self._chunks.append(_Chunk(present[is_filled], np.append(0, ends[is_filled]), place))

    def _room_in_memory(self, size_bytes: int) -> Array | None:
        """It is cut from large blocks, which the system can back with huge pages."""
        with _budget_lock:
            if size_bytes + sum(buffer._held_bytes for buffer in _buffers) > MEMORY_BUDGET_BYTES:
                return None
            if size_bytes > len(self._spare):
                self._spare = np.empty(max(size_bytes, min(self._held_bytes, _MAX_BLOCK_BYTES)), np.uint8)
            room, self._spare = self._spare[:size_bytes], self._spare[size_bytes:]
            self._held_bytes += size_bytes
            return room

    def _write(self, data: Array) -> int:
        with _budget_lock:
            if self._file is None:
                # The file has no name, so it goes with the process however that ends.
                self._file = tempfile.TemporaryFile(prefix="flowwarden-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            begin, self._file_bytes = self._file_bytes, self._file_bytes + len(data)
        done = 0
        while done < len(data):
            done += os.pwrite(self._file.fileno(), data[done:].data, begin + done)
        return begin

    def counts(self) -> Counter[int]:
        """How many rows each key has."""
        if not (chunks := self._chunks[:]):
            return Counter()
        keys, places = np.unique(np.concatenate([chunk.keys for chunk in chunks]), return_inverse=True)
        sizes = np.bincount(places, np.concatenate([np.diff(chunk.bounds) for chunk in chunks]))
        return Counter(dict(zip(keys.tolist(), sizes.astype(np.int64).tolist(), strict=True)))

    def take(self, *ranges: range) -> Array:
        """A copy of the rows of these keys. The buffer keeps them."""
        width, chunks = self._dtype.itemsize, self._chunks[:]
        edges = np.array([(keys.start, keys.stop) for keys in ranges])
        spans = [
            (chunk, begin, end)
            for chunk in chunks
            for begin, end in (width * chunk.bounds[chunk.keys.searchsorted(edges)]).tolist()
            if begin < end
        ]
        data, at = np.empty(sum(end - begin for _, begin, end in spans), np.uint8), 0
        for chunk, begin, end in spans:
            room, at = data[at : at + end - begin], at + end - begin
            if isinstance(chunk.place, int):
                self._read_into(room, chunk.place + begin)
            else:
                room[:] = chunk.place[begin:end]
        return data.view(self._dtype)

    def _read_into(self, room: Array, offset: int) -> None:
        assert self._file
        done = 0
        while done < len(room):
            done += os.preadv(self._file.fileno(), [room[done:].data], offset + done)


@kernel
def _sort_by_counting(rows: Array, keys: Array, lowest: int, ends: Array, ordered: Array) -> None:
    """Leaves in `ends` where each key's rows end."""
    for key in keys:
        ends[np.uint64(key - lowest)] += 1
    total = 0
    for place in range(len(ends)):
        ends[place], total = total, total + ends[place]
    for row in range(len(rows)):
        slot = np.uint64(keys[row] - lowest)
        ordered[np.uint64(ends[slot])] = rows[row]
        ends[slot] += 1

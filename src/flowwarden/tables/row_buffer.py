"""Fixed-width rows, filed by key: in memory while they fit, and on disk after that. Any thread may add and take."""

import os
import tempfile
import weakref
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from threading import Lock
from typing import IO, NamedTuple

import numpy as np

from flowwarden.kernels import Array, kernel

# What all the buffers of a process keep in memory together.
MEMORY_BUDGET_BYTES = 512 * 2**20
_MAX_COUNTED_RANGE, _MAX_BLOCK_BYTES = 2**16, 2**24
# Rows that come together and are of more groups than this stay together, in a group that is never dropped.
_MAX_GROUPS_AT_ONCE, _MIXED = 64, None
_buffers: "weakref.WeakSet[RowBuffer]" = weakref.WeakSet()
_budget_lock = Lock()


class _Chunk(NamedTuple):
    """Rows in order of key. The bytes of `keys[n]` begin at `bounds[n]`."""

    keys: memoryview
    bounds: memoryview
    # Their bytes, or where in the file those begin.
    place: memoryview | int


@dataclass
class _Group:
    chunks: list[_Chunk] = field(default_factory=list)
    held_bytes: int = 0
    # What is left of its latest block of memory.
    spare: Array = field(default_factory=lambda: np.empty(0, np.uint8))


class RowBuffer:
    def __init__(self, dtype: np.dtype, keys_a_group: int) -> None:
        """Each group of successive keys has memory of its own, so that it can be dropped alone."""
        self._dtype, self._keys_a_group = dtype, keys_a_group
        self._groups: defaultdict[int | None, _Group] = defaultdict(_Group)
        self._held_bytes = self._file_bytes = 0
        self._file: IO[bytes] | None = None
        with _budget_lock:
            _buffers.add(self)

    def add(self, rows: Array, keys: Array) -> None:
        """`keys` are 64-bit integers, one a row. Rows of one key keep their order."""
        if not len(rows):
            return
        present, bounds, data = _sorted_by_key(rows, keys)
        groups = present // self._keys_a_group
        cuts = [0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist(), len(present)]
        if len(cuts) > _MAX_GROUPS_AT_ONCE:
            self._put(_MIXED, present, bounds, data)
            return
        for begin, end in pairwise(cuts):
            own = data[bounds[begin] : bounds[end]]
            self._put(int(groups[begin]), present[begin:end], bounds[begin : end + 1] - bounds[begin], own)

    def _put(self, number: int | None, keys: Array, bounds: Array, data: Array) -> None:
        with _budget_lock:
            group = self._groups[number]
            room = self._room_in(group, len(data))
        if room is not None:
            room[:] = data
        group.chunks.append(_Chunk(keys.data, bounds.data, self._write(data) if room is None else room.data))

    def _room_in(self, group: _Group, size_bytes: int) -> Array | None:
        if size_bytes > len(group.spare):
            block_bytes = max(size_bytes, min(group.held_bytes // 4, _MAX_BLOCK_BYTES))
            if block_bytes + sum(buffer._held_bytes for buffer in _buffers) > MEMORY_BUDGET_BYTES:
                return None
            group.spare = np.empty(block_bytes, np.uint8)
            group.held_bytes += block_bytes
            self._held_bytes += block_bytes
        room, group.spare = group.spare[:size_bytes], group.spare[size_bytes:]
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
        if not (chunks := [chunk for group in list(self._groups.values()) for chunk in group.chunks]):
            return Counter()
        keys, places = np.unique(np.concatenate([chunk.keys for chunk in chunks]), return_inverse=True)
        sizes = np.bincount(places, np.concatenate([np.diff(chunk.bounds) for chunk in chunks]))
        return Counter(dict(zip(keys.tolist(), (sizes.astype(np.int64) // self._dtype.itemsize).tolist(), strict=True)))

    def drop_below(self, key: int) -> None:
        """These rows will not be taken again. Fresh memory can cost more than the work done in it."""
        with _budget_lock:
            for number in [one for one in self._groups if one is not _MIXED and one < key // self._keys_a_group]:
                self._held_bytes -= self._groups.pop(number).held_bytes

    def take(self, *ranges: range) -> Array:
        """A copy of the rows of these keys. The buffer keeps them."""
        # One copy for each piece would hand the interpreter lock over each time, which takes longer than the copy.
        return np.frombuffer(bytearray().join([piece for keys in ranges for piece in self._pieces(keys)]), self._dtype)

    def _pieces(self, keys: range) -> Iterator[memoryview | bytes]:
        numbers = range(keys.start // self._keys_a_group, (keys.stop - 1) // self._keys_a_group + 1)
        groups = [group for number, group in list(self._groups.items()) if number is _MIXED or number in numbers]
        for present, bounds, place in (chunk for group in groups for chunk in group.chunks[:]):
            begin, end = bounds[bisect_left(present, keys.start)], bounds[bisect_left(present, keys.stop)]
            if isinstance(place, memoryview):
                yield place[begin:end]
                continue
            while begin < end:
                assert self._file
                yield (piece := os.pread(self._file.fileno(), end - begin, place + begin))
                begin += len(piece)


def _sorted_by_key(rows: Array, keys: Array) -> tuple[Array, Array, Array]:
    """The fields of a `_Chunk`."""
    lowest, highest = int(keys.min()), int(keys.max())
    if highest - lowest < _MAX_COUNTED_RANGE:
        present = np.arange(lowest, highest + 1)
    else:
        (present, keys), lowest = np.unique(keys, return_inverse=True), 0
    bounds, ordered = np.zeros(len(present) + 1, np.int64), np.empty_like(rows)
    _sort_by_counting(rows, keys, lowest, bounds[1:], ordered)
    filled = np.flatnonzero(bounds[1:] > bounds[:-1])
    return present[filled], np.append(0, bounds[filled + 1]) * rows.itemsize, ordered.view(np.uint8)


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

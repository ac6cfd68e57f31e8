"""Rows held in memory while they fit, and in hash partitions on disk after that."""

import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path

import polars as pl

MEMORY_BUDGET_BYTES = 192 * 2**20
_FAN_OUT = 16
_MAX_DEPTH = 4


class Partitions:
    """Collects frames, then gives them back in parts that each hold every row of their keys."""

    def __init__(self, key: pl.Expr, budget_bytes: int | None = None, depth: int = 0) -> None:
        self._key = key
        self._budget_bytes = budget_bytes or MEMORY_BUDGET_BYTES
        self._depth = depth
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._files: defaultdict[int, list[Path]] = defaultdict(list)

    @property
    def spilled(self) -> bool:
        return self._folder is not None

    def add(self, frame: pl.DataFrame) -> None:
        if frame.is_empty():
            return
        self._held.append(frame)
        self._held_bytes += int(frame.estimated_size())
        if self._held_bytes > self._budget_bytes // (4 if self.spilled else 1):
            self._spill()

    def drain(self) -> Iterator[pl.DataFrame]:
        """Yield each part once and forget it."""
        if self._folder is None:
            if self._held:
                yield self._take_held()
            return
        self._spill()
        with self._folder:
            for _, files in sorted(self._files.items()):
                yield from self._read_part(files)

    def _take_held(self) -> pl.DataFrame:
        held, self._held, self._held_bytes = self._held, [], 0
        return pl.concat(held, how="diagonal_relaxed")

    def _spill(self) -> None:
        if not self._held:
            return
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="flowwarden-")
        part = (self._key.hash(self._depth) // 2**32 % _FAN_OUT).cast(pl.UInt8)
        frame = self._take_held().with_columns(_part=part)
        for (number,), rows in frame.partition_by("_part", as_dict=True, include_key=False).items():
            path = Path(self._folder.name) / f"{number}-{len(self._files[number])}.arrow"
            rows.write_ipc(path)
            self._files[number].append(path)

    def _read_part(self, files: list[Path]) -> Iterator[pl.DataFrame]:
        too_big = sum(path.stat().st_size for path in files) > self._budget_bytes
        # One key that is larger than the budget cannot be split, however deep we go.
        can_split = too_big and len(self._files) > 1 and self._depth < _MAX_DEPTH
        part = Partitions(self._key, self._budget_bytes if can_split else 2**62, self._depth + 1)
        for path in files:
            part.add(pl.read_ipc(path.read_bytes()))
            path.unlink()
        yield from part.drain()


class Shelf:
    """Frames put aside under keys: in memory while they fit, and on disk after that."""

    def __init__(self) -> None:
        self._items: defaultdict[Hashable, list[pl.DataFrame | Path]] = defaultdict(list)
        self._put_bytes = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def put(self, key: Hashable, frame: pl.DataFrame) -> None:
        self._put_bytes += int(frame.estimated_size())
        if self._put_bytes <= MEMORY_BUDGET_BYTES:
            self._items[key].append(frame)
            return
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="flowwarden-")
        with tempfile.NamedTemporaryFile(dir=self._folder.name, delete=False) as file:
            frame.write_ipc(file.file)
        self._items[key].append(Path(file.name))

    def frames(self, key: Hashable) -> Iterator[pl.DataFrame]:
        for item in self._items.get(key, []):
            yield pl.read_ipc(item.read_bytes()) if isinstance(item, Path) else item

    def scans(self, key: Hashable) -> list[pl.LazyFrame]:
        return [pl.scan_ipc(item) if isinstance(item, Path) else item.lazy() for item in self._items.get(key, [])]

    def take(self, key: Hashable) -> pl.DataFrame:
        frame = pl.concat(self.frames(key))
        del self._items[key]
        return frame

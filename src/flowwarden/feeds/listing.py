"""Which files or objects a watched name stands for at present."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from flowwarden.errors import FlowwardenError
from flowwarden.readers import s3
from flowwarden.readers.conversion import parse_moment
from flowwarden.readers.format import ReadOptions
from flowwarden.readers.sources import Source, local_sources, walk

# A writer may go on with a file for a while after it was moved away.
_MOVED_FILE_KEPT_S = 60


@dataclass(frozen=True)
class Listed:
    source: Source
    # When it was last written to. An object in S3 is whole from the start, and has none.
    modified_s: float | None


Listing = Callable[[], list[Listed]]


def listing_of(name: str, options: ReadOptions, watched_since_s: float) -> Listing:
    """Raises `FlowwardenError` if there is no such place."""
    if name.startswith("s3://"):
        client = s3.Connection(options.s3_endpoint)
        span = parse_moment(options.since, "--since"), parse_moment(options.until, "--until")
        next(s3.list_objects(client, name, *span), None)
        return lambda: [Listed(source, None) for source in s3.list_objects(client, name, *span)]
    path = Path(name).absolute()
    if path.is_dir():
        return lambda: _oldest_first([Source(str(file), _opener(file), discovered=True) for file in walk(path, set())])
    if not path.exists() and re.search(r"[*?[]", name):
        return lambda: _matches(str(path))
    if not path.is_file():
        raise FlowwardenError(
            f"{name}: no such file or folder" if not path.exists() else f"{name}: give a pipe as - instead"
        )
    return _RotatingFile(path, watched_since_s).listed


def _opener(path: Path) -> Callable[[], IO[bytes]]:
    return lambda: path.open("rb")


def _matches(pattern: str) -> list[Listed]:
    with suppress(FlowwardenError):
        return _oldest_first(local_sources(pattern))
    return []


def _described(source: Source, status: os.stat_result) -> Listed:
    return Listed(replace(source, version=f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"), status.st_mtime)


def _oldest_first(sources: list[Source]) -> list[Listed]:
    found = []
    for source in sources:
        with suppress(OSError):  # it was rotated away meanwhile
            found.append(_described(source, Path(source.name).stat()))
    return sorted(found, key=lambda entry: entry.modified_s or 0)


class _RotatingFile:
    """The file, what it was rotated to since we began to watch it, and what it was before it was moved elsewhere."""

    def __init__(self, path: Path, watched_since_s: float) -> None:
        self._path, self._since_s = path, watched_since_s
        self._is_rotated = re.compile(
            rf"({re.escape(path.name)}[._-](\d|old|gz|zst)|{re.escape(path.stem)}[._-]\d)"
        ).match
        self._held: dict[int, tuple[int, float]] = {}  # by inode: a descriptor, and when it last had our name

    def listed(self) -> list[Listed]:
        with suppress(OSError):
            inode = self._path.stat().st_ino
            descriptor = self._held[inode][0] if inode in self._held else os.open(self._path, os.O_RDONLY)
            self._held[inode] = descriptor, time.monotonic()
        beside = [self._path.with_name(name) for name in os.listdir(self._path.parent) if self._is_rotated(name)]  # noqa: PTH208
        rotated = _oldest_first([Source(str(path), _opener(path), discovered=True) for path in beside])
        found = [entry for entry in rotated if (entry.modified_s or 0) >= self._since_s]
        for inode, (descriptor, seen_s) in list(self._held.items()):
            if time.monotonic() - seen_s > _MOVED_FILE_KEPT_S and inode != max(
                self._held, key=lambda n: self._held[n][1]
            ):
                os.close(self._held.pop(inode)[0])
                continue
            source = Source(str(self._path), lambda held=descriptor: _from_start(held))  # type: ignore[misc]
            found.append(_described(source, os.fstat(descriptor)))
        return found


def _from_start(descriptor: int) -> IO[bytes]:
    os.lseek(descriptor, 0, os.SEEK_SET)
    return os.fdopen(os.dup(descriptor), "rb")

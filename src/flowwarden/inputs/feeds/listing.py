"""Which files or objects a watched name stands for at present."""

import glob
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from flowwarden.errors import FlowwardenError
from flowwarden.inputs import s3
from flowwarden.inputs.conversion import parse_moment
from flowwarden.inputs.format import ReadOptions
from flowwarden.inputs.sources import Source, files_under, glob_matches, opener, shown_name

# A writer may go on with a file for a while after it was moved away.
_MOVED_FILE_KEPT_S = 60
# Rotation leaves a name without a file for a moment.
MISSING_FOR_S = 30


@dataclass(frozen=True)
class Listed:
    source: Source
    # The same under any name, and in any source.
    identity: str
    # When it was last written to. An object in S3 is whole from the start, and has none.
    modified_s: float | None = None


# Raises `FlowwardenError` if the place as a whole is out of reach. A file that is, is listed, and fails to open.
Listing = Callable[[], Iterable[Listed]]


def listing_of(name: str, options: ReadOptions, watched_since_s: float) -> Listing:
    """Raises `FlowwardenError` if there is no such place."""
    if name.startswith("s3://"):
        client = s3.Connection(options.s3_endpoint)
        span = parse_moment(options.since, "--since"), parse_moment(options.until, "--until")
        next(s3.list_objects(client, name, *span), None)
        return lambda: (Listed(source, source.name) for source in s3.list_objects(client, name, *span))
    path = Path(name).absolute()
    if path.is_dir():
        return partial(_in_folder, path)
    if not path.exists() and glob.has_magic(name):
        return partial(_matches, path)
    if not path.is_file():
        cause = "give a pipe as - instead" if path.exists() else "no such file or folder"
        raise FlowwardenError(f"{shown_name(name)}: {cause}")
    return _RotatingFile(path, watched_since_s).listed


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError as error:
        raise FlowwardenError(f"{shown_name(folder)}: cannot be listed: {error.strerror}") from error


def _in_folder(folder: Path) -> list[Listed]:
    _names_in(folder)
    return _oldest_first(files_under([folder]))


def _matches(pattern: Path) -> list[Listed]:
    _names_in(next(folder for folder in pattern.parents if not glob.has_magic(str(folder))))
    return _oldest_first(files_under(glob_matches(str(pattern))))


def _described(source: Source, status: os.stat_result) -> Listed:
    version = f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
    return Listed(replace(source, version=version), f"{status.st_dev} {status.st_ino}", status.st_mtime)


def _oldest_first(paths: Iterable[Path]) -> list[Listed]:
    found = []
    for path in paths:
        source = Source(shown_name(path), opener(path), discovered=True, path=path)
        try:
            found.append(_described(source, path.stat()))
        except OSError:
            found.append(Listed(source, source.name))
    return sorted(found, key=lambda entry: entry.modified_s or 0)


class _RotatingFile:
    """The file, what it was rotated to since we began to watch it, and what it was before it was moved elsewhere."""

    def __init__(self, path: Path, watched_since_s: float) -> None:
        self._path, self._since_s = path, watched_since_s
        self._is_rotated = re.compile(
            rf"({re.escape(path.name)}[._-](\d|old|gz|zst)|{re.escape(path.stem)}[._-]\d)"
        ).match
        self._held: dict[int, tuple[int, float]] = {}  # by inode: a descriptor, and when it last had our name
        self._present_s = time.monotonic()

    def listed(self) -> list[Listed]:
        refused = self._hold_current()
        names: list[str] = []
        # The file may be readable in a folder that cannot be listed. If the folder is gone, so is the file.
        with suppress(FlowwardenError):
            names = _names_in(self._path.parent)
        rotated = _oldest_first(self._path.with_name(name) for name in names if self._is_rotated(name))
        found = [entry for entry in rotated if (entry.modified_s or 0) >= self._since_s]
        latest = max(self._held, key=lambda inode: self._held[inode][1], default=None)
        for inode, (descriptor, seen_s) in list(self._held.items()):
            if time.monotonic() - seen_s > _MOVED_FILE_KEPT_S and inode != latest:
                os.close(self._held.pop(inode)[0])
                continue
            source = Source(shown_name(self._path), partial(_from_start, descriptor))
            found.append(_described(source, os.fstat(descriptor)))
        return found + refused

    def _hold_current(self) -> list[Listed]:
        """If the file cannot be opened, an entry that will say so."""
        try:
            inode = self._path.stat().st_ino
            descriptor = self._held[inode][0] if inode in self._held else os.open(self._path, os.O_RDONLY)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and time.monotonic() < self._present_s + MISSING_FOR_S:
                return []
            name = shown_name(self._path)
            return [Listed(Source(name, opener(self._path)), name)]
        self._present_s = time.monotonic()
        self._held[inode] = descriptor, self._present_s
        return []


def _from_start(descriptor: int) -> IO[bytes]:
    os.lseek(descriptor, 0, os.SEEK_SET)
    return os.fdopen(os.dup(descriptor), "rb")

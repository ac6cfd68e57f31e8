"""From what the user named to streams of plain bytes: folders, globs, archives and compression."""

import glob
import io
import os
import stat
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from flowwarden.errors import FlowwardenError, InaccessibleError, UnreadableError

HEAD_BYTES = 2**16
MAX_NESTING = 4
# Flow logs shrink 5 to 50 times. Past the allowance, more than this ratio is a decompression bomb.
MAX_EXPANSION, EXPANSION_ALLOWANCE_BYTES = 500, 2**28
_BOMB = f"expands more than {MAX_EXPANSION} times, which is the limit; unpack it first"
_READ_BYTES = 2**20
_GZIP_WINDOW = 31
_MISSING = 0
_GZIP_MAGIC, _ZSTD_MAGIC, ZIP_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", (b"PK\x03\x04", b"PK\x05\x06")
# Enough for the longest header that we know, and a record.
_GLIMPSE_BYTES = 2**12


@dataclass(frozen=True)
class Source:
    name: str
    open: Callable[[], IO[bytes]]
    # Found in a folder or archive, where unrelated files are to be expected.
    discovered: bool = False
    reopens: bool = True
    # Changes with the content, where the store says so.
    version: str = ""
    # If it is a later piece of a file: what to add to a line's number.
    lines_left_out: int = 0
    size_bytes: int = 0
    # Of Parquet: the only rows to read.
    rows: range | None = None
    # Of a local file. `name` is for showing, and may not spell it.
    path: Path | None = None
    # Of an object: its storage class, and how far it is restored.
    storage: str = ""
    # Of an archive: the names of those that repeat other input.
    members_left_out: frozenset[str] = frozenset()


class Stream(io.RawIOBase):
    """Bytes whose start can be looked at first. A failure reads as the end, and is kept for `check`."""

    def __init__(self, read: Callable[[int], bytes], origin: "Stream | None" = None) -> None:
        self._read_more = read
        self._origin = origin
        self._failure: UnreadableError | None = None
        self._ahead = b""
        self.bytes_read, self.has_ended = 0, False
        self.readinto_directly: Callable[[Any], int] | None = None
        # Where the bytes come from as they are, if it can be read at any place.
        self.plain_file: IO[bytes] | None = None
        self.head = self._ahead = self.take(HEAD_BYTES)

    @property
    def failure(self) -> UnreadableError | None:
        return (self._origin and self._origin.failure) or self._failure

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.readinto_directly and not self._ahead:
            return self.readinto_directly(buffer)
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    readinto1 = readinto

    def take(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end."""
        return b"".join(self.take_parts(size))

    def take_parts(self, size: int) -> list[bytes]:
        parts = []
        while size and (data := self._next(size)):
            parts.append(data)
            size -= len(data)
        self.has_ended = size > 0
        return parts

    def to_line_end(self, size: int) -> int:
        """`size`, or as much more as it takes to end with a line, where looking ahead costs little."""
        if not self.plain_file or size <= len(self._ahead):
            return size
        place = self.plain_file.tell()
        self.plain_file.seek(size - len(self._ahead), os.SEEK_CUR)
        with suppress(OSError):  # taking the bytes will say what is wrong
            size += len(self.plain_file.readline(HEAD_BYTES))
        self.plain_file.seek(place)
        return size

    def skip(self, size: int, file: IO[bytes]) -> None:
        """Pass over the first `size` bytes. `file` is the one that this stream was opened on."""
        if self.plain_file:
            self._ahead = b""
            file.seek(size)
            return
        while size and (data := self._next(min(size, _READ_BYTES))):
            size -= len(data)

    def _next(self, size: int) -> bytes:
        if self._ahead:
            data, self._ahead = self._ahead[:size], self._ahead[size:]
            return data
        if self._failure:
            return b""
        try:
            data = self._read_more(min(size, _READ_BYTES) if self._origin else size)
        except Exception as error:  # each decompressor and client has its own kinds
            self._failure = _as_unreadable(error)
            return b""
        self.bytes_read += len(data)
        if self.bytes_read > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION * self._stored_bytes():
            self._failure = UnreadableError(_BOMB)
        return data

    def _stored_bytes(self) -> int:
        return self._origin._stored_bytes() if self._origin else self.bytes_read


def _as_unreadable(error: Exception) -> UnreadableError:
    if isinstance(error, UnreadableError):
        return error
    if isinstance(error, EOFError):
        return UnreadableError("cut off: the compressed data ends early")
    if isinstance(error, OSError) and error.strerror:
        return InaccessibleError(f"cannot be read further: {error.strerror}")
    return UnreadableError(str(error) if isinstance(error, FlowwardenError) else f"damaged: {error}")


def stream_of(pieces: Iterable[bytes], origin: Stream) -> Stream:
    """Bytes made from those of `origin`."""
    iterator, current = iter(pieces), io.BytesIO()

    def read(size: int) -> bytes:
        nonlocal current
        while not (data := current.read(size)):
            if (piece := next(iterator, None)) is None:
                break
            current = io.BytesIO(piece)
        return data

    return Stream(read, origin)


def decompressed(stream: Stream) -> Stream:
    for _ in range(MAX_NESTING + 1):
        # A step of either size cannot become more than 64 MiB.
        if stream.head.startswith(_GZIP_MAGIC):
            from isal import isal_zlib

            stream = stream_of(_unpack(stream, partial(isal_zlib.decompressobj, _GZIP_WINDOW), 2**16), stream)
        elif stream.head.startswith(_ZSTD_MAGIC):
            from zstandard import ZstdDecompressor

            stream = stream_of(_unpack(stream, ZstdDecompressor().decompressobj, 2**11), stream)
        else:
            return stream
    raise UnreadableError(f"compressed more than {MAX_NESTING} times over, which is the limit")


def _unpack(stream: Stream, begin_frame: Callable[[], Any], step_bytes: int) -> Iterator[bytes]:
    """The libraries' file readers either lose what came before a cut, or take a cut file for a whole one."""
    frame = None
    while data := stream.take(step_bytes):
        while data := data if frame else data.lstrip(b"\0"):
            frame = frame or begin_frame()
            yield frame.decompress(data)
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise EOFError


@contextmanager
def opened(source: Source) -> Iterator[tuple[IO[bytes], Stream]]:
    """The file as stored, and its plain bytes."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(source.open())
        except OSError as error:
            raise InaccessibleError(f"cannot be opened: {error.strerror or error}") from error
        except (RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise UnreadableError(f"cannot be opened: {error}") from error
        stored = Stream(file.read)
        if isinstance(file, io.BufferedReader):
            stored.readinto_directly = file.readinto1
            stored.plain_file = file if file.seekable() else None
        yield file, decompressed(stored)


def glimpse(source: Source) -> bytes:
    """The first plain bytes, or none if they cannot be had. It is done for every file, so it reads little."""
    with suppress(Exception):  # reading the file will say what is wrong with it
        with source.open() as file:
            data = file.read(_GLIMPSE_BYTES)
        if data.startswith(_GZIP_MAGIC):
            from isal import isal_zlib

            data = isal_zlib.decompressobj(_GZIP_WINDOW).decompress(data, _GLIMPSE_BYTES)
            if len(data) == _GLIMPSE_BYTES and not data.startswith(_GZIP_MAGIC):
                return data
        elif not data.startswith(_ZSTD_MAGIC):
            return data
        with opened(source) as (_, stream):
            return stream.head[:_GLIMPSE_BYTES]
    return b""


def archive_members(source: Source, file: IO[bytes]) -> Iterator[Source]:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
        raise UnreadableError(f"a damaged zip archive: {error}") from error
    members = sorted(archive.infolist(), key=lambda member: member.filename)
    unpacked, packed = sum(m.file_size for m in members), file.seek(0, os.SEEK_END)
    if unpacked > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION * packed:
        raise UnreadableError(_BOMB)
    if any(member.filename == "[Content_Types].xml" for member in members):
        raise UnreadableError("an Office document; save the sheet as CSV")
    for member in members:
        if not member.is_dir() and not any(map(is_hidden, member.filename.split("/"))):
            name = f"{source.name}/{member.filename}"
            yield Source(name, partial(archive.open, member), discovered=True, reopens=False)


def is_hidden(name: str) -> bool:
    """Dot files, and markers such as Spark's _SUCCESS."""
    return name.startswith((".", "_"))


def shown_name(name: str | Path) -> str:
    """A file's name as valid text. Bytes that are not UTF-8 are spelled as escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def local_sources(name: str) -> list[Source]:
    if name == "-":
        return [Source("standard input", lambda: os.fdopen(os.dup(sys.stdin.fileno()), "rb"), reopens=False)]
    path = Path(name)
    if _kind_of(path) not in (_MISSING, stat.S_IFDIR):
        return [file_source(path, discovered=False)]
    matches = [path] if _kind_of(path) == stat.S_IFDIR else glob_matches(name)
    if not matches:
        raise FlowwardenError(f"{shown_name(name)}: no such file or folder")
    if not (files := files_under(matches)):
        raise FlowwardenError(f"{shown_name(name)}: holds no files")
    return [file_source(file, discovered=True) for file in files]


def _kind_of(path: Path) -> int:
    """What may not be looked at counts as a file: opening it fails too, and that is reported."""
    try:
        return stat.S_IFMT(path.stat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return _MISSING
    except OSError:
        return stat.S_IFREG


def glob_matches(pattern: str) -> list[Path]:
    """With the folders on the way that may not be entered, which `glob` passes over in silence."""
    above = [str(folder) for folder in Path(pattern).parents if glob.has_magic(str(folder))]
    folders = [Path(name) for level in above for name in glob.glob(f"{level}/", recursive=True)]  # noqa: PTH207
    return sorted([*map(Path, glob.glob(pattern, recursive=True)), *filter(_cannot_be_listed, folders)])  # noqa: PTH207


def _cannot_be_listed(folder: Path) -> bool:
    try:
        os.scandir(folder).close()
    except OSError:
        return True
    return False


def files_under(paths: Iterable[Path]) -> list[Path]:
    found = (file for path in paths for file in (walk(path, set()) if _kind_of(path) == stat.S_IFDIR else [path]))
    return list(dict.fromkeys(found))


def opener(path: Path) -> Callable[[], IO[bytes]]:
    return lambda: path.open("rb")


def file_source(path: Path, discovered: bool) -> Source:
    whole, is_file, size_bytes = path.absolute(), False, 0
    with suppress(OSError):
        status = path.stat()
        is_file, size_bytes = stat.S_ISREG(status.st_mode), status.st_size
    return Source(shown_name(path), opener(whole), discovered, is_file, size_bytes=size_bytes, path=whole)


def walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    try:
        entries = sorted(
            (entry for entry in folder.iterdir() if not is_hidden(entry.name)), key=lambda entry: entry.name
        )
    except OSError:
        yield folder  # opening it fails too, and that is reported
        return
    for entry in entries:
        if (kind := _kind_of(entry)) == stat.S_IFDIR:
            yield from walk(entry, visited)
        elif kind in (stat.S_IFREG, _MISSING):
            yield entry

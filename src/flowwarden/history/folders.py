"""Where the history's files lie: in a folder, or under an S3 prefix. Names are relative, with "/" between their parts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from isal.isal_zlib import crc32

from flowwarden.aws import aws_errors, error_code
from flowwarden.errors import cause_of
from flowwarden.inputs.s3 import Connection, split_url
from flowwarden.state.database import StateError

_CHECKED_BLOCK_BYTES = 2**18


class Folder(Protocol):
    """It can be pickled. Every failure is a `StateError`."""

    def write(self, name: str, content: bytes) -> None:
        """The file is durable when this returns."""

    def verified(self, name: str, checksum: int) -> Path | bytes | None:
        """Something that Polars can scan, or None if the file is missing or has another CRC-32."""

    def delete(self, name: str) -> None:
        """A missing file is no failure."""

    def names(self) -> set[str]: ...

    def prune(self) -> None:
        """Removes the folders of days that have no files left. Nobody may be writing."""


def folder_at(place: str) -> Folder:
    return S3Folder(place) if place.startswith("s3://") else LocalFolder(Path(place))


class LocalFolder:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()

    @contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"{self._root / name}: {cause_of(error)}") from error

    def write(self, name: str, content: bytes) -> None:
        path = self._root / name
        with self._errors(name):
            _make_folder(path.parent)
            with path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            _sync_folder(path.parent)

    def verified(self, name: str, checksum: int) -> Path | bytes | None:
        path = self._root / name
        with self._errors(name), suppress(FileNotFoundError):
            status = path.stat()
            if _checksum_of(path, status.st_mtime_ns, status.st_size) == checksum:
                # Polars opens no path that is not UTF-8.
                return path if str(path).isprintable() else path.read_bytes()
        return None

    def delete(self, name: str) -> None:
        path = self._root / name
        with self._errors(name):
            path.unlink(missing_ok=True)

    def names(self) -> set[str]:
        with self._errors(""):
            return {"/".join(path.parts[-3:]) for path in self._root.glob("*/day=*/*.parquet")}

    def prune(self) -> None:
        for path in self._root.glob("*/day=*"):
            with suppress(OSError):
                path.rmdir()


@lru_cache(maxsize=4096)
def _checksum_of(path: Path, modified_ns: int, size_bytes: int) -> int:
    """The time and the size are part of the cache's key, so that a file is checked once unless it changes."""
    checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(_CHECKED_BLOCK_BYTES):
            checksum = crc32(block, checksum)
    return checksum


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class S3Folder:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/") + "/"
        self._bucket, self._prefix = split_url(self._url)
        self._connection = Connection(None)

    def write(self, name: str, content: bytes) -> None:
        with aws_errors(self._url + name, StateError):
            self._connection.client.put_object(Bucket=self._bucket, Key=self._prefix + name, Body=content)

    def verified(self, name: str, checksum: int) -> bytes | None:
        client = self._connection.client
        with aws_errors(self._url + name, StateError):
            try:
                content: bytes = client.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read()
            except client.exceptions.ClientError as error:
                if error_code(error) == "NoSuchKey":
                    return None
                raise
        return content if crc32(content) == checksum else None

    def delete(self, name: str) -> None:
        with aws_errors(self._url + name, StateError):
            self._connection.client.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def names(self) -> set[str]:
        with aws_errors(self._url, StateError):
            paginator = self._connection.client.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self._bucket, Prefix=self._prefix)
            return {entry["Key"].removeprefix(self._prefix) for page in pages for entry in page.get("Contents", [])}

    def prune(self) -> None:
        """S3 has no folders."""

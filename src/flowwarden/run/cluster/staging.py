"""Tables on their way from executors to one output file. They wait beside it, under a hidden name."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from flowwarden.aws import aws_errors
from flowwarden.errors import FlowwardenError
from flowwarden.inputs import s3
from flowwarden.tables.spill import Load


@dataclass(frozen=True)
class StagedTable:
    place: str
    schema: pl.Schema
    rows: int


@dataclass(frozen=True)
class StagingFolder:
    folder: str
    connection: s3.Connection | None

    def put(self, table: pl.DataFrame) -> StagedTable:
        """Each attempt of a task writes under new names, and only the one that succeeds reports them."""
        place, data = f"{self.folder}/{uuid.uuid4().hex}", table.write_ipc_stream(None, compression="lz4").getvalue()
        if self.connection:
            bucket, key = s3.split_url(place)
            with aws_errors(place):
                self.connection.client.put_object(Bucket=bucket, Key=key, Body=data)
        elif Path(self.folder).is_dir():
            Path(place).write_bytes(data)
        else:
            raise FlowwardenError(
                f"{Path(self.folder).parent}: executors cannot see this folder; write to a shared one or to S3"
            )
        return StagedTable(place, table.schema, len(table))

    def loader(self, staged: StagedTable) -> Load:
        def load() -> pl.DataFrame:
            if self.connection is None:
                return pl.read_ipc_stream(Path(staged.place).read_bytes())
            bucket, key = s3.split_url(staged.place)
            with aws_errors(staged.place):
                return pl.read_ipc_stream(self.connection.client.get_object(Bucket=bucket, Key=key)["Body"].read())

        return load


@contextmanager
def staging_beside(destination: str, s3_endpoint: str | None) -> Iterator[StagingFolder]:
    name = f".flowwarden-{uuid.uuid4().hex}"
    if not destination.startswith("s3://"):
        (folder := Path(destination).absolute().with_name(name)).mkdir()
        try:
            yield StagingFolder(str(folder), None)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return
    url, connection = f"{destination.rpartition('/')[0]}/{name}", s3.Connection(s3_endpoint)
    try:
        yield StagingFolder(url, connection)
    finally:
        for source in list(s3.list_objects(connection, f"{url}/", None, None)):
            bucket, key = s3.split_url(source.name)
            with aws_errors(source.name):
                connection.client.delete_object(Bucket=bucket, Key=key)

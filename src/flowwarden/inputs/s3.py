"""Objects under an S3 prefix."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from typing import IO, Any

from flowwarden.aws import ATTEMPTS, aws_client, aws_errors, error_code
from flowwarden.errors import ArchivedError, InaccessibleError
from flowwarden.inputs.sources import Source, is_hidden

# AWS files a record under the day of its delivery, which may be the next.
_DELIVERY_SLACK = timedelta(hours=2)
_DAY_IN_KEY = re.compile(r"(?:^|/)(?:year=)?(\d{4})/(?:month=)?(\d\d)/(?:day=)?(\d\d)/")


def split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def check_bucket(client: Any, bucket: str) -> None:
    """A writer may lack the right to look, so only a plain "no such bucket" counts."""
    try:
        client.head_bucket(Bucket=bucket)
    except client.exceptions.ClientError as error:
        if error.response["Error"]["Code"] in ("404", "NoSuchBucket"):
            raise


class Connection:
    """A client that can be sent to another process, where it connects anew."""

    def __init__(self, endpoint: str | None) -> None:
        self._endpoint = endpoint

    @cached_property
    def client(self) -> Any:
        return aws_client("s3", self._endpoint)

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self._endpoint,)


def list_objects(connection: Connection, url: str, since: datetime | None, until: datetime | None) -> Iterator[Source]:
    bucket, prefix = split_url(url)
    with aws_errors(url):
        paginator = connection.client.get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=bucket, Prefix=prefix, OptionalObjectAttributes=["RestoreStatus"]):
            for entry in page.get("Contents", []):
                key = entry["Key"]
                source = Source(
                    f"s3://{bucket}/{key}",
                    partial(_open, connection, bucket, key),
                    discovered=key != prefix,
                    reopens=False,
                    version=entry["ETag"],
                    size_bytes=entry["Size"],
                    storage=f"{entry.get('StorageClass')} {entry.get('RestoreStatus', {}).get('IsRestoreInProgress')}",
                )
                if key == prefix and not key.endswith("/"):
                    yield source
                    return  # an object was named, not everything that begins like it
                hidden = any(map(is_hidden, key[prefix.rfind("/") + 1 :].split("/")))
                if not key.endswith("/") and not hidden and _may_overlap(key, since, until):
                    yield source


def _may_overlap(key: str, since: datetime | None, until: datetime | None) -> bool:
    try:
        year, month, day = map(int, _DAY_IN_KEY.findall(key)[-1])
        midnight = datetime(year, month, day, tzinfo=UTC)
    except (IndexError, ValueError):
        return True
    too_early = since and midnight + timedelta(days=1) + _DELIVERY_SLACK < since
    return not (too_early or (until and midnight - _DELIVERY_SLACK > until))


def _open(connection: Connection, bucket: str, key: str) -> IO[bytes]:
    return _Download(connection.client, bucket, key)  # type: ignore[return-value]


class _Download:
    """An object's bytes. A dropped connection resumes where it broke, on the same version of the object."""

    def __init__(self, client: Any, bucket: str, key: str) -> None:
        self._get = partial(client.get_object, Bucket=bucket, Key=key)
        with aws_errors("cannot be opened", InaccessibleError):
            try:
                reply = self._get()
            except client.exceptions.ClientError as error:
                if error_code(error) == "InvalidObjectState":
                    raise ArchivedError("is archived in Glacier; restore it to have it read") from error
                raise
        self._body, self._version, self._position = reply["Body"], reply["ETag"], 0

    def read(self, size: int) -> bytes:
        with aws_errors("cannot be read further", InaccessibleError):
            return self._read_or_resume(size)

    def _read_or_resume(self, size: int) -> bytes:
        from botocore.exceptions import BotoCoreError

        for _ in range(ATTEMPTS - 1):
            try:
                return self._read(size)
            except BotoCoreError:
                self._body = self._get(Range=f"bytes={self._position}-", IfMatch=self._version)["Body"]
        return self._read(size)

    def _read(self, size: int) -> bytes:
        data = self._body.read(size)
        self._position += len(data)
        return data

    def __enter__(self) -> "_Download":
        return self

    def __exit__(self, *details: object) -> None:
        self._body.close()

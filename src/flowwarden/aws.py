"""Clients of AWS services, and their errors as one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flowwarden.errors import FlowwardenError, import_extra

# Throttling and dropped connections are retried, with growing pauses.
ATTEMPTS = 5


def aws_client(service: str, endpoint: str | None = None, region: str | None = None) -> Any:
    boto3 = import_extra("boto3", "aws", "AWS")
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": ATTEMPTS, "mode": "standard"}, connect_timeout=5, read_timeout=30)
    with aws_errors(service):
        return boto3.session.Session().client(service, endpoint_url=endpoint, region_name=region, config=config)


@contextmanager
def aws_errors(place: str, kind: type[Exception] = FlowwardenError) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError

    try:
        yield
    except (BotoCoreError, ClientError, ResponseParserError) as error:
        raise kind(f"{place}: {str(error).splitlines()[0]}") from error


def error_code(error: Exception) -> str:
    return getattr(error, "response", {}).get("Error", {}).get("Code", "")

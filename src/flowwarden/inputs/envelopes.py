"""Delivery services wrap records in JSON. This gives back the text inside, to be recognised afresh."""

import base64
import binascii
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from flowwarden.inputs.format import LINE, Cell, Format, has_all
from flowwarden.inputs.json_records import EACH, Path, at_path, has_path, read_paths
from flowwarden.inputs.sources import Stream, decompressed
from flowwarden.model.flow import PROBLEM
from flowwarden.model.ingest_stats import CONTROL_MESSAGES, IngestStats

_TEXT_PATHS: list[Path] = [
    ("logEvents", EACH, "message"),  # a CloudWatch Logs subscription
    ("flowRecords", "flows", EACH, "flowGroups", EACH, "flowTuples", EACH),  # Azure VNet
    ("properties", "flows", EACH, "flows", EACH, "flowTuples", EACH),  # Azure NSG
    ("flow.0",),  # Azure, flattened by a collector
    ("message",),  # Firehose, the AWS command line and most log shippers
    ("@message",),
    ("input", "message"),
]
_BASE64_PATHS: list[Path] = [("records", EACH, "data"), ("data",), ("awslogs", "data"), ("kinesis", "data")]

# A CloudWatch console export: a table with each record in one cell.
MESSAGE_TABLE = Format(
    name="messages",
    fields={"timestamp": Cell.TEXT, "message": Cell.TEXT},
    recognises=has_all("timestamp", "message"),
    convert=lambda frame, meter: frame,
)


def find_envelope(records: Sequence[Any]) -> Path | None:
    return next((path for path in _TEXT_PATHS + _BASE64_PATHS if has_path(records, path)), None)


def unwrap(blocks: Iterable[bytes], path: Path, name: str, stats: IngestStats) -> Iterator[bytes]:
    for frame in read_paths(blocks, {path: pl.String(), ("messageType",): pl.String()}, stats):
        count_broken(frame, name, stats)
        is_control = pl.col("messageType").eq_missing("CONTROL_MESSAGE")
        stats.skip(CONTROL_MESSAGES, frame.select(is_control.sum()).item())
        data = frame.filter(~is_control, pl.col(PROBLEM).is_null())
        stats.skip("messages that hold no flow record", data[path[0]].null_count())
        texts = data.select(at_path(path)).to_series().drop_nulls()
        if path in _BASE64_PATHS:
            yield from (piece for text in texts for piece in _decode(text, name, stats))
        elif len(texts):
            yield as_lines(texts)


def as_lines(texts: pl.Series) -> bytes:
    return (texts.str.strip_chars().str.join("\n").item() + "\n").encode()


def count_broken(frame: pl.DataFrame, name: str, stats: IngestStats) -> None:
    broken = frame.filter(pl.col(PROBLEM).is_not_null())
    if len(broken):
        stats.bad_rows["broken envelopes"] += len(broken)
        stats.locate(f"{name}, record {broken[LINE][0]:,}: {broken[PROBLEM][0]}")


def _decode(text: str, name: str, stats: IngestStats) -> Iterator[bytes]:
    try:
        stream = decompressed(Stream(io.BytesIO(base64.b64decode(text, validate=True)).read))
    except (binascii.Error, ValueError):
        stats.bad_rows["broken envelopes"] += 1
        stats.locate(f"{name}: a record's data is not base64")
        return
    last = b"\n"
    while piece := stream.take(2**20):
        yield (last := piece)
    stream.check()
    if not last.endswith(b"\n"):
        yield b"\n"

"""What a file holds, judged by its content, and its rows."""

import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO

from flowwarden.errors import UnreadableError
from flowwarden.inputs import envelopes, json_records, json_text
from flowwarden.inputs.delimited import find_layout, head_lines, split_cells
from flowwarden.inputs.delimited_rows import DelimitedReader, SmallFile
from flowwarden.inputs.format import Format, JsonStart, Rows
from flowwarden.inputs.formats.aws import refuse_custom_format
from flowwarden.inputs.parquet import read_parquet
from flowwarden.inputs.sources import HEAD_BYTES, MAX_NESTING, Source, Stream, stream_of
from flowwarden.model.ingest_stats import IngestStats

Tables = Iterator[Rows | SmallFile]
MAX_BUFFERED_BYTES = 2**30
_CAPTURE_MAGIC = [bytes.fromhex(magic) for magic in ("a1b2c3d4", "a1b23c4d", "a1b2cd34", "0a0d0d0a")]
_FLOW_SUFFIXES = re.compile(
    r"\.(log|csv|[tp]sv|(nd)?jsonl?|pcap(ng)?|cap|parquet|binetflow|arff)\b|^[^.]*\.(gz|zst)$", re.I
)
# A byte order mark, or ASCII with zeros between its letters. UTF-32's mark begins as UTF-16's does.
_WIDE_ENCODINGS = {
    "UTF-32": re.compile(rb"\xff\xfe\0\0|\0\0\xfe\xff|\0{0,3}([\t-~]\0\0\0){8}"),
    "UTF-16": re.compile(rb"\xff\xfe|\xfe\xff|\0?([\t-~]\0){8}"),
}
_ZEEK_SIDE_FILES = re.compile(r"(^|/)(stdout|stderr|conn-summary)\.[^/]*$")


class UnrelatedError(UnreadableError):
    """A sound file that holds no flows. In a folder, it is named and passed over."""


def is_capture(head: bytes) -> bool:
    return head[:4] in _CAPTURE_MAGIC or head[3::-1] in _CAPTURE_MAGIC


def seekable(file: IO[bytes], stream: Stream) -> IO[bytes]:
    """Parquet and zip are read from their end."""
    if stream.plain_file:
        file.seek(0)
        return file
    data = stream.take(MAX_BUFFERED_BYTES + 1)
    stream.check()
    if len(data) > MAX_BUFFERED_BYTES:
        raise UnreadableError("is larger than 1 GiB, the limit for Parquet or zip that is not a plain local file")
    return io.BytesIO(data)


class Recogniser:
    def __init__(self, formats: tuple[Format, ...], stats: IngestStats) -> None:
        self._formats = formats
        self._stats = stats

    def rows(self, source: Source, file: IO[bytes], stream: Stream) -> tuple[str, Tables]:
        """The format's name, and the rows."""
        if not stream.head.startswith(b"PAR1"):
            return self._text_rows(source.name, stream, 0, source.lines_left_out != 0)
        data = seekable(file, stream)
        known, rows = read_parquet(
            data.getvalue() if isinstance(data, io.BytesIO) else data, self._formats, source.rows
        )
        if known is None:
            raise UnrelatedError("Parquet with no columns that we know; map them under [input.columns] in --config")
        return known.name, rows

    def _text_rows(self, name: str, stream: Stream, depth: int, is_later_piece: bool = False) -> tuple[str, Tables]:
        if depth > MAX_NESTING:
            raise UnreadableError(f"wraps its records more than {MAX_NESTING} times over, which is the limit")
        if depth and not stream.head.strip():
            return "envelopes", iter(())
        if encoding := _wide_encoding(stream.head):
            raise UnreadableError(f"{encoding} text; save it as UTF-8")
        if b"\r" in stream.head and b"\n" not in stream.head:  # as spreadsheets on a Mac may save it
            pieces = iter(partial(stream.take, HEAD_BYTES), b"")
            stream = stream_of((piece.replace(b"\r", b"\n") for piece in pieces), stream)
        if json_text.is_json(stream.head):
            return self._json_rows(name, stream, depth, is_later_piece)
        lines = head_lines(stream.head)
        formats = (*self._formats, envelopes.MESSAGE_TABLE)
        if (layout := find_layout(lines, formats)) is None:
            stream.check()
            refuse_custom_format(lines)
            raise self._unknown(name, stream, lines, depth)
        reader = DelimitedReader(layout, self._formats, self._stats)
        if layout.format is envelopes.MESSAGE_TABLE:
            return self._text_rows(name, stream_of(self._messages(name, reader.read(stream)), stream), depth + 1)
        return layout.format.name, reader.read_or_put_off(stream)

    def _messages(self, name: str, tables: Iterator[Rows]) -> Iterator[bytes]:
        for rows in tables:
            envelopes.count_broken(rows.frame, name, self._stats)
            yield envelopes.as_lines(rows.frame["message"].drop_nulls())

    def _json_rows(self, name: str, stream: Stream, depth: int, is_later_piece: bool) -> tuple[str, Tables]:
        blocks = json_text.record_blocks(stream)
        if (first := next(blocks, None)) is None:
            return "json", iter(())
        blocks, records = chain([first], blocks), json_records.sample_records(first)
        sample = json_records.leaves(records)
        header, start = ["/".join(path) for path in sample], JsonStart(records, first, is_later_piece)
        for known in self._formats:
            if (is_in_stream := known.is_in_stream(start)) or (is_in_stream is None and known.is_header(header)):
                unseen = known.fields if is_in_stream else known.sparse_fields
                return known.name, json_records.read_records(blocks, known, sample, unseen, self._stats)
        if path := envelopes.find_envelope(records):
            inner = stream_of(envelopes.unwrap(blocks, path, name, self._stats), stream)
            format_name, rows = self._text_rows(name, inner, depth + 1)
            return format_name, _then_check(rows, inner)
        if not records:
            raise UnreadableError("damaged JSON: no record at its start can be read")
        raise UnrelatedError("JSON with no flow fields that we know; map them under [input.columns] in --config")

    def _unknown(self, name: str, stream: Stream, lines: list[str], depth: int) -> UnreadableError:
        if any(line.startswith("#fields") for line in lines) and not any("\tconn" in line for line in lines[:6]):
            return UnrelatedError("a Zeek log, but not a conn log")
        file_name = name.rsplit("/", 1)[-1]
        is_expected = depth or _ZEEK_SIDE_FILES.search(name) or not _FLOW_SUFFIXES.search(file_name) or _is_table(lines)
        kind = UnrelatedError if is_expected else UnreadableError
        if not stream.head.strip():
            return kind("the file is empty")
        if len({known.name for known in self._formats}) <= 1:
            return kind(
                f"not in the format that was asked for ({self._formats[0].name if self._formats else 'capture'})"
            )
        return kind("not a capture or a flow log that we know; for another table, set [input.columns] in --config")


def _wide_encoding(head: bytes) -> str | None:
    return next((name for name, start in _WIDE_ENCODINGS.items() if start.match(head)), None)


def _is_table(lines: list[str]) -> bool:
    """A header and a row of the same width: sound, though not ours."""
    rows = [[split_cells(line, separator) for line in lines[:2]] for separator in ",;\t|"]
    return len(lines) > 1 and any(
        len(header) == len(row) > 1 and all(name[:1].isalpha() and name.isprintable() for name in header[1:])
        for header, row in rows
    )


def _then_check(rows: Tables, stream: Stream) -> Tables:
    yield from rows
    stream.check()

"""Everything that the user named, as flow batches."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from flowwarden.aws import aws_client
from flowwarden.errors import FlowwardenError, UnreadableError
from flowwarden.flows.pairing import Pairing
from flowwarden.flows.schema import FlowBatch
from flowwarden.flows.tally import Tally
from flowwarden.readers.conversion import Conversion, as_batches, parse_moment
from flowwarden.readers.format import FILE, LINE, ReadOptions, Rows
from flowwarden.readers.formats.registry import CAPTURE, formats_for
from flowwarden.readers.parquet import frame_rows
from flowwarden.readers.recognise import Recogniser, UnrelatedError, is_capture, seekable
from flowwarden.readers.sources import MAX_NESTING, Source, archive_members, local_sources, opened
from flowwarden.threads import one_ahead

if TYPE_CHECKING:
    from flowwarden.readers.captures import Captures

Input = str | os.PathLike[str] | pl.DataFrame | Source
# Small files are converted together: each step has a fixed cost that would otherwise dominate.
_CELLS_AT_ONCE = 2**22


def list_sources(inputs: Iterable[Input], options: ReadOptions) -> list[Source | pl.DataFrame]:
    found: list[Source | pl.DataFrame] = []
    for item in inputs:
        if isinstance(item, Source | pl.DataFrame):
            found.append(item)
        elif not (name := os.fspath(item)).startswith("s3://"):
            found += local_sources(name)
        else:
            from flowwarden.readers import s3

            span = parse_moment(options.since, "--since"), parse_moment(options.until, "--until")
            objects = list(s3.list_objects(aws_client("s3", options.s3_endpoint), name, *span))
            if not objects:
                raise FlowwardenError(f"{name}: no objects there" + (" in that time range" if any(span) else ""))
            found += objects
    return found


class FlowReader:
    """Iterate once. Tables come in their own order, then captures, then paired one-way records.

    `statistics` has the meter compute the CICFlowMeter columns. With `keep_bad_rows`, a table's unreadable rows
    stay in place, marked in the `problem` column.
    """

    def __init__(
        self,
        inputs: Input | Sequence[Input],
        options: ReadOptions | None = None,
        *,
        statistics: bool = True,
        keep_bad_rows: bool = False,
    ) -> None:
        options = options or ReadOptions()
        self.tally = Tally()
        self._formats = formats_for(options)
        self._takes_captures = not self._formats or not options.format
        self._sources = list_sources(inputs if isinstance(inputs, list | tuple) else [inputs], options)  # type: ignore[list-item]
        self._statistics = statistics
        self._names: list[str] = []
        self._recogniser = Recogniser(self._formats, self.tally)
        self._conversion = Conversion(self._names, options, self.tally, keep_bad_rows)
        self._captures: Captures | None = None
        self._waiting_captures: list[tuple[int, Source]] = []
        self._sound_files = 0

    def __iter__(self) -> Iterator[FlowBatch]:
        pairing = Pairing(self.tally)
        for part in self.unpaired():
            if isinstance(part, FlowBatch):
                yield part
            else:
                pairing.add(part)
        self.refuse_if_nothing_read()
        for flows in pairing.flows():
            self.tally.flows += len(flows)
            yield FlowBatch(flows)

    def unpaired(self) -> Iterator[FlowBatch | pl.DataFrame]:
        """Flow batches, and frames of one-way records."""
        for part in one_ahead(_gathered(self._read_all())):
            if isinstance(part, FlowBatch):
                part = replace(part, frame=self._conversion.in_range(part.frame))
            for result in [part] if isinstance(part, FlowBatch) else self._convert(part):
                self.tally.flows += len(result.frame) if isinstance(result, FlowBatch) else 0
                if len(result.frame if isinstance(result, FlowBatch) else result):
                    yield result

    def refuse_if_nothing_read(self) -> None:
        tally = self.tally
        if tally.records or tally.packets or self._sound_files > len(self._conversion.refused):
            return
        causes = tally.unreadable or tally.unrelated
        others = len(tally.unreadable) + len(tally.unrelated) - 1
        raise FlowwardenError(causes[0] + (f" (and {others:,} more files hold no readable flows)" if others else ""))

    def _convert(self, rows: Rows) -> Iterator[FlowBatch | pl.DataFrame]:
        try:
            converted = self._conversion.convert(rows)
        except UnreadableError as error:
            files = rows.frame.partition_by(FILE)
            if len(files) > 1:
                for frame in files:
                    yield from self._convert(replace(rows, frame=frame))
            elif (file := rows.frame[FILE][0]) not in self._conversion.refused:
                self._conversion.refused.add(file)
                self.tally.unreadable.append(f"{self._names[file]}: {error}")
            return
        yield from [converted] if rows.format.one_way else as_batches(converted, rows.meter)

    def _read_all(self) -> Iterator[Rows | FlowBatch]:
        for source in self._sources:
            yield from (self._read_frame(source) if isinstance(source, pl.DataFrame) else self._guarded(source, 0))
        waiting, self._waiting_captures = self._waiting_captures, []
        for _, source in sorted(waiting, key=lambda entry: entry[0]):
            yield from self._guarded(replace(source, reopens=False), 0)
        if self._captures:
            yield from self._captures.finish()

    def _read_frame(self, frame: pl.DataFrame) -> Iterator[Rows]:
        if (rows := frame_rows(frame, self._formats)) is None:
            raise FlowwardenError("the table has no flow columns that we know")
        yield from self._numbered("the table", rows.format.name, [rows])
        self._sound_files += 1

    def _guarded(self, source: Source, depth: int) -> Iterator[Rows | FlowBatch]:
        try:
            yield from self._read(source, depth)
        except UnreadableError as error:
            passed_over = source.discovered and isinstance(error, UnrelatedError)
            (self.tally.unrelated if passed_over else self.tally.unreadable).append(f"{source.name}: {error}")

    def _read(self, source: Source, depth: int) -> Iterator[Rows | FlowBatch]:
        with opened(source) as (file, stream):
            if stream.head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
                if depth == MAX_NESTING:
                    raise UnreadableError(f"archives are nested deeper than {MAX_NESTING}, which is the limit")
                members = list(archive_members(source, seekable(file, stream)))
                if not members:
                    raise UnrelatedError("the archive holds no files")
                for member in members:
                    yield from self._guarded(member, depth + 1)
                return
            if is_capture(stream.head) and self._takes_captures:
                from flowwarden.readers.captures import Captures, first_time_us

                if source.reopens and len(self._sources) > 1:
                    self._waiting_captures.append((first_time_us(stream), source))
                    return
                self._captures = self._captures or Captures(self.tally, self._statistics)
                self.tally.files[CAPTURE] += 1
                yield from self._captures.read(stream)
            else:
                yield from self._numbered(
                    source.name, *self._recogniser.rows(source.name, file, stream), source.lines_left_out
                )
                stream.check()
        self._sound_files += 1

    def _numbered(self, name: str, format_name: str, tables: Iterable[Rows], lines_left_out: int = 0) -> Iterator[Rows]:
        file = len(self._names)
        self._names.append(name)
        self.tally.files[format_name] += 1
        for rows in tables:
            if file in self._conversion.refused:
                return
            if len(rows.frame):
                place = [
                    pl.lit(file, pl.UInt32).alias(FILE),
                    *([pl.col(LINE) + lines_left_out] if lines_left_out else []),
                ]
                yield replace(rows, frame=rows.frame.with_columns(place))


def _gathered(parts: Iterable[Rows | FlowBatch]) -> Iterator[Rows | FlowBatch]:
    held: list[Rows] = []
    cells, kind = 0, None
    for part in parts:
        is_rows = isinstance(part, Rows)
        next_kind = (part.format, part.meter, part.semicolons, part.frame.schema) if isinstance(part, Rows) else None
        if held and (next_kind != kind or cells >= _CELLS_AT_ONCE):
            yield replace(held[0], frame=pl.concat([rows.frame for rows in held], rechunk=True))
            held, cells = [], 0
        if is_rows:
            held.append(part)  # type: ignore[arg-type]
            cells, kind = cells + part.frame.height * part.frame.width, next_kind
        else:
            yield part
    if held:
        yield replace(held[0], frame=pl.concat([rows.frame for rows in held], rechunk=True))

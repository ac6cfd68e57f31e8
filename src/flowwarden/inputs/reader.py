"""Everything that the user named, as flow batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, cast

import polars as pl

from flowwarden.errors import FlowwardenError, UnreadableError, cause_of
from flowwarden.ingest.pairing import Pairer
from flowwarden.inputs.batching import alike_files, gathered
from flowwarden.inputs.conversion import Conversion, as_batches, parse_moment
from flowwarden.inputs.copies import without_copies
from flowwarden.inputs.delimited_rows import SmallFile, read_together
from flowwarden.inputs.format import FILE, ReadOptions, Rows
from flowwarden.inputs.formats.registry import CAPTURE, formats_for
from flowwarden.inputs.formats.zeek_ssh import LOGINS, ONLY_OUTCOMES
from flowwarden.inputs.parquet import frame_rows
from flowwarden.inputs.recognise import Recogniser, UnrelatedError, is_capture, seekable
from flowwarden.inputs.scanning.table import Scanned
from flowwarden.inputs.sources import MAX_NESTING, ZIP_MAGIC, Source, archive_members, local_sources, opened
from flowwarden.inputs.tidy import scan_tidy
from flowwarden.model.flow import PROBLEM, FlowBatch
from flowwarden.model.hosts import Hosts
from flowwarden.model.ingest_stats import COPIES, IngestStats
from flowwarden.threads import in_turn, one_ahead, worked_ahead

if TYPE_CHECKING:
    from flowwarden.inputs.captures import Captures

Input = str | os.PathLike[str] | pl.DataFrame | Source
_THREADED_BYTES = 2**18
Read = Rows | SmallFile | FlowBatch
# Whatever reading can raise, short of an interrupt. A panic in Polars is no `Exception`.
FAILURES = (Exception, pl.exceptions.PanicException)


def list_sources(inputs: Iterable[Input], options: ReadOptions) -> list[Source | pl.DataFrame]:
    found: list[Source | pl.DataFrame] = []
    for item in inputs:
        if isinstance(item, Source | pl.DataFrame):
            found.append(item)
        elif not (name := os.fspath(item)).startswith("s3://"):
            found += local_sources(name)
        else:
            from flowwarden.inputs import s3

            span = parse_moment(options.since, "--since"), parse_moment(options.until, "--until")
            objects = list(s3.list_objects(s3.Connection(options.s3_endpoint), name, *span))
            if not objects:
                raise FlowwardenError(f"{name}: no objects there" + (" in that time range" if any(span) else ""))
            found += objects
    return found


def distinct(sources: list[Source | pl.DataFrame], stats: IngestStats) -> list[Source | pl.DataFrame]:
    """Without the files that repeat others, which are counted. Tables come last."""
    files, copies = without_copies([source for source in sources if isinstance(source, Source)])
    stats.skip(COPIES, copies)
    return [*files, *(source for source in sources if not isinstance(source, Source))] if copies else sources


def nothing_read(stats: IngestStats) -> FlowwardenError:
    causes, others = stats.unreadable or stats.unrelated, len(stats.unreadable) + len(stats.unrelated) - 1
    return FlowwardenError(causes[0] + (f" (and {others:,} more files hold no readable flows)" if others else ""))


class FlowReader:
    """Iterate once. Tables come in their own order, then captures, then paired one-way records.

    `statistics` has the meter compute the CICFlowMeter columns. With `keep_bad_rows`, a table's unreadable rows
    stay in place, marked in the `problem` column. A file that repeats another is left out, except with that option,
    which promises a row for each row, or with `reads_copies`.
    """

    def __init__(
        self,
        inputs: Input | Sequence[Input],
        options: ReadOptions | None = None,
        *,
        statistics: bool = True,
        keep_bad_rows: bool = False,
        reads_copies: bool = False,
    ) -> None:
        options = options or ReadOptions()
        self.stats = IngestStats()
        self._formats = formats_for(options)
        self._takes_captures = not self._formats or not options.format
        self._sources = list_sources(inputs if isinstance(inputs, list | tuple) else [inputs], options)  # type: ignore[list-item]
        if not reads_copies and not keep_bad_rows:
            self._sources = distinct(self._sources, self.stats)
        self._is_small = 0 < sum(getattr(source, "size_bytes", 0) for source in self._sources) < _THREADED_BYTES
        self._spread = in_turn if self._is_small else worked_ahead
        self._statistics, self._keep_bad_rows = statistics, keep_bad_rows
        self._names: list[str] = []
        self._recogniser = Recogniser(self._formats, self.stats)
        self._conversion = Conversion(self._names, options, self.stats, keep_bad_rows)
        self._captures: Captures | None = None
        self._waiting_captures: list[tuple[int, Source]] = []
        self._sound_files = 0
        # Why a source was not read to its end, by its name. The ingest stats have the same as text.
        self.failures: dict[str, UnreadableError] = {}
        # Whether each flow so far is one row of a table, and not made of packets or one-way records.
        self.keeps_rows = True
        # The outcomes of logins that a sensor logged beside its flows.
        self.logins: list[pl.DataFrame] = []

    def __iter__(self) -> Iterator[FlowBatch]:
        pairer = Pairer(Hosts(), self.stats, by_period=False)
        for part in self.to_the_end():
            if isinstance(part, FlowBatch):
                yield part
            else:
                pairer.push(part)
                self.keeps_rows = False
        yield from pairer.flows()

    def to_the_end(self) -> Iterator[FlowBatch | pl.DataFrame]:
        """Like `unpaired`, for input that is whole: some of it must be readable, and what is still open stays so."""
        yield from self.unpaired()
        if not self.has_read_any:
            raise nothing_read(self.stats)
        if len(still_open := self.still_open()):
            self.stats.flows += len(still_open)
            yield from as_batches(still_open, "flow")

    def unpaired(self) -> Iterator[FlowBatch | pl.DataFrame]:
        """Flow batches, and frames of one-way records."""
        # One thread reads, workers parse and convert, and this one keeps the accounts in the order of the input.
        parts = gathered(self._parsed(self._read_all()))
        for part in self._converted(parts if self._is_small else one_ahead(parts)):
            self.stats.flows += len(part.frame) if isinstance(part, FlowBatch) else 0
            if len(part.frame if isinstance(part, FlowBatch) else part):
                yield part

    def still_open(self) -> pl.DataFrame:
        """After `unpaired`: the connections of which there were only interim reports, unless those kept their rows."""
        return pl.DataFrame() if self._keep_bad_rows else self._conversion.still_open()

    @property
    def has_read_any(self) -> bool:
        return bool(self.stats.records or self.stats.packets or self._sound_files > len(self._conversion.refused))

    def _converted(self, parts: Iterable[Rows | FlowBatch]) -> Iterator[FlowBatch | pl.DataFrame]:
        # The other batches are too large to hold several of.
        for is_typed, run in groupby(parts, lambda part: isinstance(part, Rows) and not part.has_numbers_as_text):
            if is_typed:
                for rows, result in self._spread(self._conversion.convert, cast(Iterable[Rows], run)):
                    yield from self._accounted(rows, result)
                continue
            for part in run:
                if isinstance(part, FlowBatch):
                    yield replace(part, frame=self._conversion.in_range(part.frame))
                else:
                    yield from self._accounted(part)

    def _accounted(
        self, rows: Rows, result: Callable[[], pl.DataFrame] | None = None
    ) -> Iterator[FlowBatch | pl.DataFrame]:
        """`result` waits for their conversion, if a worker has begun it."""
        try:
            converted = self._conversion.account(result() if result else self._conversion.convert(rows), rows)
            parts: list[FlowBatch | pl.DataFrame] = [converted]
            if rows.meter == LOGINS:
                parts = []
                self._keep_logins(converted)
            elif not rows.format.one_way:
                parts = list(as_batches(converted, rows.meter))
        except FAILURES as error:
            files = rows.frame.partition_by(FILE)
            if len(files) > 1:
                for frame in files:
                    yield from self._accounted(replace(rows, frame=frame))
            else:
                self._refuse(rows.frame[FILE][0], error)
            return
        yield from parts

    def _keep_logins(self, rows: pl.DataFrame) -> None:
        if PROBLEM in rows.columns:
            rows = rows.filter(pl.col(PROBLEM).is_null()).drop(PROBLEM)
        self.stats.skip(ONLY_OUTCOMES, len(rows))
        if len(known := rows.drop_nulls("accepted")):
            self.logins.append(known)

    def _refuse(self, file: int, error: BaseException) -> None:
        failure = _blamed_on_input(error)
        if file not in self._conversion.refused:
            self._conversion.refused.add(file)
            self.stats.unreadable.append(f"{self._names[file]}: {failure}")

    def _read_all(self) -> Iterator[Read]:
        for source in self._sources:
            yield from (self._read_frame(source) if isinstance(source, pl.DataFrame) else self._guarded(source, 0))
        waiting, self._waiting_captures = self._waiting_captures, []
        for _, source in sorted(waiting, key=lambda entry: entry[0]):
            yield from self._guarded(replace(source, reopens=False), 0)
        if self._captures:
            yield from self._captures.finish()

    def _read_frame(self, frame: pl.DataFrame) -> Iterator[Read]:
        if (rows := frame_rows(frame, self._formats)) is None:
            raise FlowwardenError("the table has no flow columns that we know")
        yield from self._numbered("the table", rows.format.name, [rows])
        self._sound_files += 1

    def _guarded(self, source: Source, depth: int) -> Iterator[Read]:
        try:
            yield from self._read(source, depth)
        except FAILURES as error:
            self.failures[source.name] = failure = _blamed_on_input(error)
            passed_over = source.discovered and isinstance(failure, UnrelatedError)
            (self.stats.unrelated if passed_over else self.stats.unreadable).append(f"{source.name}: {failure}")

    def _read(self, source: Source, depth: int) -> Iterator[Read]:
        with opened(source) as (file, stream):
            if stream.head.startswith(ZIP_MAGIC):
                if depth == MAX_NESTING:
                    raise UnreadableError(f"archives are nested deeper than {MAX_NESTING}, which is the limit")
                members = list(archive_members(source, seekable(file, stream)))
                if not members:
                    raise UnrelatedError("the archive holds no files")
                for member in members:
                    if member.name not in source.members_left_out:
                        yield from self._guarded(member, depth + 1)
                return
            if is_capture(stream.head) and self._takes_captures:
                from flowwarden.inputs.captures import Captures, first_time_us

                if source.reopens and len(self._sources) > 1:
                    self._waiting_captures.append((first_time_us(stream), source))
                    return
                self._captures = self._captures or Captures(self.stats, self._statistics)
                self.stats.files[CAPTURE] += 1
                self.keeps_rows = False
                yield from self._captures.read(stream)
            else:
                yield from self._numbered(
                    source.name, *self._recogniser.rows(source, file, stream), source.lines_left_out
                )
                stream.check()
        self._sound_files += 1

    def _numbered(
        self, name: str, format_name: str, tables: Iterable[Rows | SmallFile], lines_left_out: int = 0
    ) -> Iterator[Read]:
        file = len(self._names)
        self._names.append(name)
        self.stats.files[format_name] += 1
        if lines_left_out:
            # A later piece of a log is never refused as a file would be: its bad rows are counted.
            self._conversion.judged.add(file)
        for rows in tables:
            if file in self._conversion.refused:
                return
            if isinstance(rows, SmallFile):
                yield replace(rows, file=file, first_line=rows.first_line + lines_left_out)
            else:
                yield rows.in_file(file, lines_left_out)

    def _parsed(self, parts: Iterable[Read]) -> Iterator[Rows | FlowBatch]:
        for is_put_off, run in groupby(parts, lambda part: isinstance(part, SmallFile)):
            if not is_put_off:
                yield from cast(Iterable[Rows | FlowBatch], run)
                continue
            for files, scanned in self._spread(_scan_together, alike_files(cast(Iterable[SmallFile], run))):
                yield from self._parsed_together(files, scanned)

    def _parsed_together(self, files: list[SmallFile], scanned: Callable[[], Scanned | None]) -> list[Rows]:
        try:
            return list(read_together(files, scanned(), self._formats, self.stats))
        except FAILURES as error:
            if len(files) > 1:
                alone = in_turn(_scan_together, ([file] for file in files))
                return [rows for one, its_scan in alone for rows in self._parsed_together(one, its_scan)]
            self._refuse(files[0].file, error)
            return []


def _scan_together(files: list[SmallFile]) -> Scanned | None:
    return scan_tidy([file.body for file in files], files[0].layout)


def _blamed_on_input(error: BaseException) -> UnreadableError:
    """Even an error that nobody foresaw stops only the file that brought it on. Bad usage is raised."""
    if isinstance(error, UnreadableError):
        return error
    if isinstance(error, FlowwardenError):
        raise error
    return UnreadableError(cause_of(error))

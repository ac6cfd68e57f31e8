"""The rows of delimited text, each block by the quickest way that is sure of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.inputs.blocks import MAX_BLOCK_LINES, line_blocks, numbered_lines
from flowwarden.inputs.delimited import Layout, as_first_row, as_header
from flowwarden.inputs.format import FILE, LINE, Format, Rows, nulls
from flowwarden.inputs.scanning.table import Scanned
from flowwarden.inputs.sources import Stream
from flowwarden.inputs.tidy import read_csv, read_tidy, scan_tidy
from flowwarden.model.flow import PROBLEM
from flowwarden.model.ingest_stats import OTHER_ZEEK_LOGS, IngestStats
from flowwarden.threads import worked_ahead

_MAX_LAYOUTS_IN_A_BLOCK = 8
# Zeek names a log above its header, and in JSON gives each record that name as this field.
_LOG_NAME, _LOG_NAME_FIELD = "#path\t", "_path"


@dataclass(frozen=True)
class SmallFile:
    layout: Layout
    body: bytes
    first_line: int
    file: int = 0


class _Body(NamedTuple):
    text: bytes
    # The latest one known when the text was taken. A block before it may yet bring another.
    layout: Layout
    # Whether Zeek's last line was cut off its end.
    is_closed: bool


class DelimitedReader:
    def __init__(self, layout: Layout, formats: tuple[Format, ...], stats: IngestStats, first_line: int = 1) -> None:
        self._layout = layout
        self._formats = formats
        self._stats = stats
        self._next_line = first_line
        # In joined Zeek logs: whether the latest header was that of a log without flows.
        self._is_in_other_log = False
        self._has_changed_layout = False

    def read(self, stream: Stream) -> Iterator[Rows]:
        return self._read_bodies(self._bodies(line_blocks(stream)))

    def read_or_put_off(self, stream: Stream) -> Iterator["Rows | SmallFile"]:
        """A file of one block is left unparsed, for `read_together`."""
        blocks = line_blocks(stream)
        if (first := next(blocks, None)) is None:
            return
        is_small = stream.has_ended and stream.bytes_read == len(first)
        bodies = self._bodies(chain(iter([first]), blocks))
        del first  # or it would be kept to the end of the file
        if is_small:
            yield from (SmallFile(body.layout, body.text, self._next_line) for body in bodies if body.text)
        else:
            yield from self._read_bodies(bodies)

    def read_body(self, text: bytes, scanned: Scanned | None) -> Iterable[Rows]:
        if not self._is_in_other_log:
            if scanned and (rows := self._read_scanned(text, scanned)):
                return [rows]
            if (frame := read_tidy(text, self._layout)) is not None:
                return [self.numbered(frame)]
        lines = numbered_lines(text, self._next_line)
        self._next_line += len(lines)
        return self._read_untidy(lines)

    def numbered(self, fields: pl.DataFrame) -> Rows:
        """The next lines, which were all rows."""
        frame = fields.hstack([nulls(pl.String(), len(fields)).rename(PROBLEM)]).with_row_index(LINE, self._next_line)
        self._next_line += len(frame)
        return self._rows(frame, self._layout)

    def _read_bodies(self, bodies: Iterator[_Body]) -> Iterator[Rows]:
        for body, scanned in worked_ahead(lambda body: scan_tidy([body.text], body.layout), bodies):
            if body.text:
                yield from self.read_body(body.text, scanned() if body.layout == self._layout else None)
            if body.is_closed:
                self._next_line += 1

    def _bodies(self, blocks: Iterator[bytes]) -> Iterator[_Body]:
        """The blocks without the lines above the first row, and without Zeek's last line."""
        to_skip, is_above_rows = self._layout.lines_above, True
        for block in blocks:
            start = 0
            while is_above_rows and start < len(block) and (to_skip or block.startswith(b"#", start)):
                line_start, start = start, block.index(b"\n", start) + 1
                if block.startswith(_LOG_NAME.encode(), line_start):
                    self._layout = _named(self._layout, block[line_start:start].decode(errors="replace"))
                if not to_skip and b"#fields" in block[:start].rsplit(b"\n", 2)[-2][:8]:
                    start = block.rfind(b"\n", 0, start - 1) + 1
                    break
                to_skip, self._next_line = max(to_skip - 1, 0), self._next_line + 1
            if start < len(block):
                is_above_rows, last_line = False, block.rfind(b"\n", 0, -1) + 1
                is_closed = block.startswith(b"#close", last_line)
                yield _Body(block[start : last_line if is_closed else None], self._layout, is_closed)

    def _rows(self, frame: pl.DataFrame, layout: Layout) -> Rows:
        if layout.log_name and _LOG_NAME_FIELD in layout.format.fields and _LOG_NAME_FIELD not in frame.columns:
            name = pl.Series(_LOG_NAME_FIELD, [layout.log_name], pl.Categorical)
            frame = frame.hstack([name.new_from_index(0, len(frame))])
        return Rows(frame, layout.format, layout.format.meter(layout.header), layout.separator == ";")

    def _read_scanned(self, text: bytes, scanned: Scanned) -> Rows | None:
        """Unless an odd line is a row all the same, since how its cells are read may depend on the rest of their columns."""
        if not scanned.odd_lines:
            return replace(self.numbered(scanned.frame), is_scanned=True)
        odd_text, numbers = b"".join(scanned.odd_lines), pl.Series(LINE, scanned.odd_rows + self._next_line, pl.UInt32)
        if read_tidy(text[: text.index(b"\n") + 1] + odd_text, self._layout) is not None:
            return None
        trial = DelimitedReader(self._layout, self._formats, IngestStats())
        found = [rows.frame for rows in trial._read_untidy(numbered_lines(odd_text, 0).with_columns(numbers))]
        if trial._has_changed_layout or any(frame[PROBLEM].has_nulls() for frame in found):
            return None
        self._stats.skipped.update(trial._stats.skipped)
        problems, is_row = nulls(pl.String(), len(scanned.frame)), np.ones(len(scanned.frame), bool)
        is_row[scanned.odd_rows] = False
        for bad in found:
            places = bad[LINE].to_numpy() - self._next_line
            problems, is_row[places] = problems.scatter(places, bad[PROBLEM]), True
        rows = self.numbered(scanned.frame)
        return replace(rows, frame=rows.frame.with_columns(problems.alias(PROBLEM)).filter(is_row), is_scanned=True)

    def _read_untidy(self, lines: pl.DataFrame) -> Iterator[Rows]:
        """Line by line. Joined files bring new headers, which apply from there on."""
        lines = lines.with_columns(pl.col("text").str.strip_chars("\r\ufeff"))
        self._stats.skip("empty lines", int((lines["text"] == "").sum()))
        lines = lines.filter(pl.col("text") != "")
        # A header has no cell that is a number.
        wordy = lines.filter(~pl.col("text").str.contains(r"(^|[\t,;| \"])-?\d[\d.]*([\t,;| \"]|$)"))
        candidates = wordy.filter(pl.col("text").str.count_matches(r"[\t,;| ]+\W*\w") >= 2)["text"]
        headers = {text: as_header(text, self._formats) for text in candidates.unique(maintain_order=True)[:256]}
        is_header = pl.col("text").is_in([text for text, layout in headers.items() if layout])
        self._stats.skip("repeated header lines", len(wordy.filter(is_header)))
        found = wordy.filter(is_header | pl.col("text").str.contains(f"^(#fields\t|{_LOG_NAME})"))
        lines = lines.filter(~pl.col(LINE).is_in(found[LINE].implode()))
        for number, text in found.filter(pl.col("text").ne_missing(pl.col("text").shift())).iter_rows():
            layout, is_in_other_log = self._layout, self._is_in_other_log
            if text.startswith(_LOG_NAME):
                layout = _named(layout, text)
            elif (new := as_header(text, self._formats)) and new.header != layout.header:
                layout, is_in_other_log = replace(new, log_name=layout.log_name), False
            else:
                is_in_other_log = new is None
            if (layout, is_in_other_log) != (self._layout, self._is_in_other_log):
                yield from self._read_lines(lines.filter(pl.col(LINE) < number))
                lines = lines.filter(pl.col(LINE) > number)
                self._layout, self._is_in_other_log = layout, is_in_other_log
                self._has_changed_layout = True
        yield from self._read_lines(lines)

    def _read_lines(self, lines: pl.DataFrame) -> Iterator[Rows]:
        layout, text = self._layout, pl.col("text")
        separator = pl.escape_regex(layout.separator)
        empty = text.str.contains(rf"^[\s\"\x1a{separator}]*$")
        remark = text.str.contains(f'^"?{layout.comment_mark}|{layout.format.footer or "^$"}')
        rows = lines.filter(~empty & ~remark)
        self._stats.skip("empty lines", lines.select(empty.sum()).item())
        if self._is_in_other_log or rows.is_empty():
            self._stats.skip(OTHER_ZEEK_LOGS, len(rows))
            return
        if layout.separator == " ":
            rows = rows.with_columns(text.str.strip_chars().str.replace_all(r"\s+", " "))
        elif layout.comment_mark == "%":
            rows = rows.with_columns(text.str.replace_all("'", '"', literal=True))
        cell = rf' *"(?:[^"]|"")*" *|[^"{separator}]*'
        unquoted = text.str.replace_all('"[^"]*"', "q")
        rows = rows.with_columns(
            quoted_well=~text.str.contains('"', literal=True)
            | text.str.contains(rf"^(?:{cell})(?:{separator}(?:{cell}))*$"),
            cells=unquoted.str.count_matches(separator) + 1,
            filled=unquoted.str.strip_chars_end(layout.separator + " ").str.count_matches(separator) + 1,
        )
        parts = [self._split(rows, layout)]
        if layout.format.mixed_layouts:
            for other in self._other_layouts(rows, layout):
                taken = rows.filter(pl.col("cells") == len(other.header))
                parts[0] = parts[0].filter(~pl.col(LINE).is_in(taken[LINE].implode()))
                yield self._rows(self._split(taken, other), other)
        if len(parts[0]):
            yield self._rows(parts[0], layout)

    def _other_layouts(self, rows: pl.DataFrame, layout: Layout) -> Iterator[Layout]:
        others = rows.filter(pl.col("cells") != len(layout.header)).unique("cells", keep="first", maintain_order=True)
        for text in others["text"].head(_MAX_LAYOUTS_IN_A_BLOCK):
            if (other := as_first_row(text, [layout.format])) and other.separator == layout.separator:
                yield other

    def _split(self, rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
        """Every row comes out, as nulls and a problem if it has the wrong shape."""
        width, fields = len(layout.header), layout.format.fields_of(layout.header)
        named_width = max(at for at, name in enumerate(layout.header) if name) + 1
        problem = (
            pl.when(~pl.col("quoted_well"))
            .then(pl.lit("a stray quotation mark"))
            .when((pl.col("cells") < named_width) | (pl.col("filled") > width))
            .then(pl.format(f"wrong number of cells: {{}} instead of {width}", "cells"))
        )
        rows = rows.with_columns(problem.alias(PROBLEM))
        kept = pl.when(pl.col(PROBLEM).is_null()).then("text").otherwise(pl.lit(layout.separator))
        tight = kept.str.replace_all(rf'(^|{pl.escape_regex(layout.separator)}) +"', '$1"')
        block = (rows.select(tight.str.join("\n")).item() + "\n").encode()
        frame = read_csv(block, layout, {at: pl.String() for at in fields.values()}, {})
        named = frame.head(len(rows)).select(pl.col(str(at)).alias(name) for name, at in fields.items())
        return named.hstack(rows.select(LINE, PROBLEM))


def read_together(
    files: Sequence[SmallFile], scanned: Scanned | None, formats: tuple[Format, ...], stats: IngestStats
) -> Iterator[Rows]:
    """Files of one layout, as one frame if all are tidy. A frame costs as much as thousands of rows."""
    layout, fields = files[0].layout, None
    counts = scanned.line_counts if scanned else [file.body.count(b"\n") for file in files]
    if scanned and not scanned.odd_lines:
        fields = scanned.frame
    elif not scanned and len(files) > 1 and sum(counts) <= MAX_BLOCK_LINES:
        fields = read_tidy(b"".join(file.body for file in files), layout)
    if fields is not None and len(fields) == sum(counts):
        rows = DelimitedReader(layout, formats, stats).numbered(fields)
        numbers = np.repeat(np.array([file.file for file in files], np.uint32), counts)
        lines = [np.arange(count, dtype=np.uint32) + file.first_line for file, count in zip(files, counts, strict=True)]
        frame = rows.frame.with_columns(pl.Series(FILE, numbers), pl.Series(LINE, np.concatenate(lines)))
        yield replace(rows, frame=frame, is_scanned=scanned is not None)
        return
    for file, part in zip(files, scanned.by_text() if scanned else [None] * len(files), strict=True):
        for rows in DelimitedReader(layout, formats, stats, file.first_line).read_body(file.body, part):
            yield rows.in_file(file.file)


def _named(layout: Layout, line: str) -> Layout:
    return replace(layout, log_name=line.removeprefix(_LOG_NAME).strip())

"""Delimited text: finding the header and the separator, then reading the rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain

import polars as pl

from flowwarden.inputs.blocks import BYTE_ORDER_MARK, MAX_BLOCK_LINES, line_blocks, numbered_lines
from flowwarden.inputs.format import FILE, LINE, NUMERIC_CELLS, Cell, Format, Rows, nulls, recognise
from flowwarden.inputs.sources import Stream
from flowwarden.model.flow import PROBLEM
from flowwarden.model.ingest_stats import OTHER_ZEEK_LOGS, IngestStats

MAX_TITLE_LINES = 30
_MAX_HEAD_LINES, _JUDGED_CHARACTERS = 500, 200
# A header may lack a name for an index or a label.
_LEAST_SHARE_OF_NAMES = 0.9
_SEPARATORS = "\t,;| "
_ARFF_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'([^']*)'|"([^"]*)"|(\S+))""", re.IGNORECASE)
_MAX_LAYOUTS_IN_A_BLOCK = 8
_SMALL_FILE_BYTES = 2**22
# Zeek names a log above its header, and in JSON gives each record that name as this field.
_LOG_NAME, _LOG_NAME_FIELD = "#path\t", "_path"


@dataclass(frozen=True)
class Layout:
    format: Format
    header: tuple[str, ...]
    separator: str
    lines_above: int = 0
    comment_mark: str = "#"
    log_name: str | None = None


@dataclass(frozen=True)
class SmallFile:
    layout: Layout
    body: bytes
    first_line: int
    file: int = 0


def split_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.replace('"', "").split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
    except csv.Error:
        return []


def head_lines(head: bytes) -> list[str]:
    text = head.removeprefix(BYTE_ORDER_MARK).decode(errors="replace")
    return [line.rstrip("\r") for line in text.split("\n", _MAX_HEAD_LINES)[:_MAX_HEAD_LINES]]


def find_layout(lines: list[str], formats: tuple[Format, ...]) -> Layout | None:
    attributes: list[str] = []
    titles = 0
    for number, line in enumerate(lines):
        if attribute := _ARFF_ATTRIBUTE.match(line):
            attributes.append(attribute.group(attribute.lastindex or 0))
        elif line.strip().lower() == "@data":
            known = recognise(attributes, formats)
            return Layout(known, tuple(attributes), ",", number + 1, "%") if known else None
        elif layout := _as_header(line, formats):
            return replace(layout, lines_above=number + 1)
        elif layout := _as_first_row(line, formats):
            return _headerless(lines, number, layout)
        elif line.startswith("#fields") or (
            line.strip()[:1] not in "%@" and not _could_be_row(line) and (titles := titles + 1) > MAX_TITLE_LINES
        ):
            return None
    return None


def _headerless(lines: list[str], number: int, layout: Layout) -> Layout | None:
    """The layout that line `number` fits, unless the lines around it tell against it."""
    # Rows under names that we do not know are another format's, however well they fit.
    if any(_could_be_header(line, layout) for line in lines[:number]):
        return None
    if _is_mostly_unset(lines[number], layout):  # such a row fits many layouts
        alike = (line for line in lines if len(split_cells(line, layout.separator)) == len(layout.header))
        full = [line for line in alike if not _is_mostly_unset(line, layout)]
        if full and not any(_as_first_row(line, [layout.format]) for line in full):
            return None
    positions = [str(at) for at in range(len(layout.header))]  # how pandas heads columns that have no names
    for at, line in enumerate(lines[:number]):
        cells = [cell for cell in split_cells(line, layout.separator) if cell]
        if _could_be_row(line) and cells != positions[: len(cells)]:
            return replace(layout, lines_above=at)
    return replace(layout, lines_above=number)


def _is_mostly_unset(line: str, layout: Layout) -> bool:
    return split_cells(line, layout.separator).count("-") * 2 > len(layout.header)


def _could_be_row(line: str) -> bool:
    """Most cells of a record hold a digit, even of a torn one. Most words of a title do not."""
    cells = re.findall(r"[^\t,;| ]+", line[:_JUDGED_CHARACTERS])
    return not line.startswith("#") and sum(any(map(str.isdigit, cell)) for cell in cells) * 2 > len(cells)


def _could_be_header(line: str, layout: Layout) -> bool:
    words = [cell for cell in split_cells(line, layout.separator) if cell.lstrip("#_")[:1].isalpha()]
    return len(words) >= _LEAST_SHARE_OF_NAMES * len(layout.header) and not any(word[-1] in ".,:" for word in words)


@lru_cache(maxsize=256)
def _as_header(line: str, formats: tuple[Format, ...]) -> Layout | None:
    names = re.sub(r"^\"?#(fields\"?[\t,;| ]| *)", "", line, flags=re.IGNORECASE)
    for separator in _SEPARATORS:
        if separator in names and (known := recognise(header := split_cells(names, separator), formats)):
            return Layout(known, tuple(header), separator)
    return None


def _as_first_row(line: str, formats: Sequence[Format]) -> Layout | None:
    for separator in _SEPARATORS:
        cells = split_cells(line, separator) if separator in line else []
        for known in formats:
            if cells and known.headerless and (header := known.headerless(cells)):
                return Layout(known, tuple(header), separator)
    return None


class DelimitedReader:
    def __init__(self, layout: Layout, formats: tuple[Format, ...], stats: IngestStats, first_line: int = 1) -> None:
        self._layout = layout
        self._formats = formats
        self._stats = stats
        self._next_line = first_line
        # In joined Zeek logs: whether the latest header was that of a log without flows.
        self._is_in_other_log = False

    def read(self, stream: Stream) -> Iterator[Rows]:
        for body in self._bodies(line_blocks(stream)):
            yield from self.read_body(body)

    def read_or_put_off(self, stream: Stream) -> Iterator["Rows | SmallFile"]:
        """A small file is left unparsed, for `read_together`."""
        blocks = line_blocks(stream)
        if (first := next(blocks, None)) is None:
            return
        is_small = stream.has_ended and stream.bytes_read == len(first) < _SMALL_FILE_BYTES
        for body in self._bodies(chain([first], blocks)):
            yield from [SmallFile(self._layout, body, self._next_line)] if is_small else self.read_body(body)

    def read_body(self, body: bytes) -> Iterable[Rows]:
        return [tidy] if not self._is_in_other_log and (tidy := self.read_tidy(body)) else self._read_untidy(body)

    def _bodies(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """The blocks without the lines above and below their rows."""
        to_skip = self._layout.lines_above
        for block in blocks:
            start = 0
            while start < len(block) and (to_skip or block.startswith(b"#", start)):
                line_start, start = start, block.index(b"\n", start) + 1
                if block.startswith(_LOG_NAME.encode(), line_start):
                    self._layout = _named(self._layout, block[line_start:start].decode(errors="replace"))
                if not to_skip and b"#fields" in block[:start].rsplit(b"\n", 2)[-2][:8]:
                    start = block.rfind(b"\n", 0, start - 1) + 1
                    break
                to_skip, self._next_line = max(to_skip - 1, 0), self._next_line + 1
            last_line = block.rfind(b"\n", 0, -1) + 1
            is_closed = last_line >= start and block.startswith(b"#close", last_line)
            if body := block[start : last_line if is_closed else None]:
                yield body
            self._next_line += is_closed

    def _rows(self, frame: pl.DataFrame, layout: Layout) -> Rows:
        if layout.log_name and _LOG_NAME_FIELD in layout.format.fields and _LOG_NAME_FIELD not in frame.columns:
            name = pl.Series(_LOG_NAME_FIELD, [layout.log_name], pl.Categorical)
            frame = frame.hstack([name.new_from_index(0, len(frame))])
        return Rows(frame, layout.format, layout.format.meter(layout.header), layout.separator == ";")

    def read_tidy(self, block: bytes) -> Rows | None:
        """The quick way, for a block in which every line is a whole, well-typed row."""
        layout = self._layout
        width, fields = len(layout.header), layout.format.fields_of(layout.header)
        sample = split_cells(block[: block.index(b"\n")].decode(errors="replace").rstrip("\r"), layout.separator)
        if len(sample) != width or block.startswith(layout.comment_mark.encode()):
            return None
        dtypes = {at: self._guess_dtype(layout.format.fields[name], sample[at]) for name, at in fields.items()}
        if not any(dtype.is_numeric() for dtype in dtypes.values()):
            return None  # nothing would tell a repeated header from a row
        # As a number, a time would no longer show that it was rounded to 1.71E+09.
        if b"+" in block and (b"E+" in block or b"e+" in block):
            dtypes |= {at: pl.String() for name, at in fields.items() if layout.format.fields[name] == Cell.TIME}
        # The last column shows short rows by being null, so a dash must not make it so.
        markers = {str(at): "-" for at in dtypes if at < width - 1}
        try:
            frame = _read_csv(block, layout, {width - 1: pl.String(), **dtypes}, markers)
        except pl.exceptions.PolarsError:
            return None
        if frame[str(width - 1)].has_nulls() and block.count(layout.separator.encode()) != len(frame) * (width - 1):
            return None
        if frame[str(width)].null_count() < len(frame) or (frame[str(width - 1)].has_nulls() and _has_empty_row(frame)):
            return None
        named = [frame.get_column(str(at)).alias(name) for name, at in fields.items()]
        numbered = pl.DataFrame([*named, nulls(pl.String(), len(frame)).rename(PROBLEM)]).with_row_index(
            LINE, self._next_line
        )
        self._next_line += len(frame)
        return self._rows(numbered, layout)

    def _guess_dtype(self, kind: Cell, sample: str) -> pl.DataType:
        is_number = re.fullmatch(r"-?[\d.]*(e[-+]?\d+)?|nan|-?inf(inity)?", sample, re.IGNORECASE)
        if kind in (Cell.PORT, Cell.COUNT) and is_number:
            return pl.Float64() if "." in sample else pl.Int64()
        if kind == Cell.TIME and "e" in sample.lower():
            return pl.String()
        if kind in (Cell.TIME, Cell.PROTOCOL) and sample.isdigit():
            return pl.Int64()
        # Between semicolons, 1.234 may be a thousand and more.
        if kind in NUMERIC_CELLS and is_number and self._layout.separator != ";":
            return pl.Float64()
        return pl.String()

    def _read_untidy(self, block: bytes) -> Iterator[Rows]:
        """Line by line. Joined files bring new headers, which apply from there on."""
        lines = numbered_lines(block, self._next_line).with_columns(pl.col("text").str.strip_chars("\r\ufeff"))
        self._next_line += len(lines)
        self._stats.skip("empty lines", int((lines["text"] == "").sum()))
        lines = lines.filter(pl.col("text") != "")
        # A header has no cell that is a number.
        wordy = lines.filter(~pl.col("text").str.contains(r"(^|[\t,;| \"])-?\d[\d.]*([\t,;| \"]|$)"))
        candidates = wordy.filter(pl.col("text").str.count_matches(r"[\t,;| ]+\W*\w") >= 2)["text"]
        headers = {text: _as_header(text, self._formats) for text in candidates.unique(maintain_order=True)[:256]}
        is_header = pl.col("text").is_in([text for text, layout in headers.items() if layout])
        self._stats.skip("repeated header lines", len(wordy.filter(is_header)))
        found = wordy.filter(is_header | pl.col("text").str.contains(f"^(#fields\t|{_LOG_NAME})"))
        lines = lines.filter(~pl.col(LINE).is_in(found[LINE].implode()))
        for number, text in found.filter(pl.col("text").ne_missing(pl.col("text").shift())).iter_rows():
            layout, is_in_other_log = self._layout, self._is_in_other_log
            if text.startswith(_LOG_NAME):
                layout = _named(layout, text)
            elif (new := _as_header(text, self._formats)) and new.header != layout.header:
                layout, is_in_other_log = replace(new, log_name=layout.log_name), False
            else:
                is_in_other_log = new is None
            if (layout, is_in_other_log) != (self._layout, self._is_in_other_log):
                yield from self._read_lines(lines.filter(pl.col(LINE) < number))
                lines = lines.filter(pl.col(LINE) > number)
                self._layout, self._is_in_other_log = layout, is_in_other_log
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
            if (other := _as_first_row(text, [layout.format])) and other.separator == layout.separator:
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
        frame = _read_csv(block, layout, {at: pl.String() for at in fields.values()}, {})
        named = frame.head(len(rows)).select(pl.col(str(at)).alias(name) for name, at in fields.items())
        return named.hstack(rows.select(LINE, PROBLEM))


def read_together(files: Sequence[SmallFile], formats: tuple[Format, ...], stats: IngestStats) -> Iterator[Rows]:
    """Files of one layout, parsed in one call if all are tidy. A call costs as much as thousands of rows."""
    counts, rows = [file.body.count(b"\n") for file in files], None
    if sum(counts) <= MAX_BLOCK_LINES:
        rows = DelimitedReader(files[0].layout, formats, stats).read_tidy(b"".join(file.body for file in files))
    if rows and len(rows.frame) == sum(counts):
        spans = [
            (file.file, file.first_line, file.first_line + count) for file, count in zip(files, counts, strict=True)
        ]
        places = pl.DataFrame(spans, dict.fromkeys([FILE, "begin", "end"], pl.UInt32), orient="row")
        places = places.select(FILE, pl.int_ranges("begin", "end", dtype=pl.UInt32).alias(LINE)).explode(LINE)
        yield replace(rows, frame=rows.frame.with_columns(places))
        return
    for file in files:
        for rows in DelimitedReader(file.layout, formats, stats, file.first_line).read_body(file.body):
            yield rows.in_file(file.file)


def _named(layout: Layout, line: str) -> Layout:
    return replace(layout, log_name=line.removeprefix(_LOG_NAME).strip())


def _has_empty_row(frame: pl.DataFrame) -> bool:
    return frame.select(pl.all_horizontal(pl.all().is_null()).any()).item()


def _read_csv(block: bytes, layout: Layout, dtypes: dict[int, pl.DataType], markers: dict[str, str]) -> pl.DataFrame:
    """Columns are named by position. One more than the header has catches rows that are too long."""
    width = len(layout.header)
    schema = {str(at): dtypes.get(at, pl.String()) for at in range(width + 1)}
    return pl.read_csv(
        block,
        has_header=False,
        separator=layout.separator,
        schema=schema,
        columns=sorted([*dtypes, width]),
        null_values=markers or None,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        encoding="utf8-lossy",
    )

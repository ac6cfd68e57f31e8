"""The two quick ways through delimited text in which lines are whole, well-typed rows: a kernel, and Polars."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from flowwarden.inputs.delimited import Layout, split_cells
from flowwarden.inputs.format import NUMERIC_CELLS, SYMBOL_CELLS, Cell
from flowwarden.inputs.scanning.lines import Dialect, Spelling
from flowwarden.inputs.scanning.table import Field, Scanned, scan

# Under this, Polars is done before a kernel is loaded.
MIN_SCANNED_BYTES = 2**18
_NARROW_TYPES: Mapping[Cell, type[np.integer]] = {Cell.PORT: np.uint16, Cell.PROTOCOL: np.uint8}


def scan_tidy(texts: Sequence[bytes], layout: Layout) -> Scanned | None:
    """By the kernel, which sets aside the lines that are no such rows."""
    if sum(map(len, texts)) < MIN_SCANNED_BYTES or not (fields := _fields_to_scan(max(texts, key=len), layout)):
        return None
    return scan(texts, Dialect(ord(layout.separator), ord(layout.comment_mark), len(layout.header)), fields)


def _fields_to_scan(text: bytes, layout: Layout) -> list[Field]:
    """There are none but for logs as machines write them: addresses, numbers and symbols, with no quotes."""
    # Odd lines tend to be at the ends.
    line = _line_at(text, text.rfind(b"\n", 0, len(text) // 2) + 1)
    if '"' in line or (dtypes := _guess_dtypes(line, layout)) is None:
        return []
    fields, sample = [], split_cells(line, layout.separator)
    for name, at in layout.format.fields_of(layout.header).items():
        kind = layout.format.fields[name]
        if (spelling := _spelling(kind, dtypes[at], sample[at])) is None:
            return []
        fields.append(Field(name, at, spelling, _NARROW_TYPES.get(kind)))
    # A table of numbers alone, Polars reads as quickly.
    return fields if any(field.spelling == Spelling.ADDRESS for field in fields) else []


def _spelling(kind: Cell, dtype: pl.DataType, sample: str) -> Spelling | None:
    if dtype.is_numeric():
        return Spelling.INTEGER if dtype.is_integer() else Spelling.DECIMAL
    if kind == Cell.ADDRESS:
        return Spelling.ADDRESS
    if kind == Cell.BOOLEAN and len(sample) == 1:
        return Spelling.TRUTH
    return Spelling.SYMBOL if kind in SYMBOL_CELLS else None


def read_tidy(block: bytes, layout: Layout) -> pl.DataFrame | None:
    """By Polars, if every line is a row."""
    width, fields = len(layout.header), layout.format.fields_of(layout.header)
    if (dtypes := _guess_dtypes(_line_at(block, 0), layout)) is None:
        return None
    # As a number, a time would no longer show that it was rounded to 1.71E+09.
    if b"+" in block and (b"E+" in block or b"e+" in block):
        dtypes |= {at: pl.String() for name, at in fields.items() if layout.format.fields[name] == Cell.TIME}
    # The last column shows short rows by being null, so a dash must not make it so.
    markers = {str(at): "-" for at in dtypes if at < width - 1}
    try:
        frame = read_csv(block, layout, {width - 1: pl.String(), **dtypes}, markers)
    except pl.exceptions.PolarsError:
        return None
    if frame[str(width - 1)].has_nulls() and block.count(layout.separator.encode()) != len(frame) * (width - 1):
        return None
    if frame[str(width)].null_count() < len(frame) or (frame[str(width - 1)].has_nulls() and _has_empty_row(frame)):
        return None
    return pl.DataFrame([frame.get_column(str(at)).alias(name) for name, at in fields.items()])


def _line_at(text: bytes, start: int) -> str:
    return text[start : text.index(b"\n", start)].decode(errors="replace").rstrip("\r")


def _guess_dtypes(line: str, layout: Layout) -> dict[int, pl.DataType] | None:
    """By position, if the line looks like a row."""
    sample = split_cells(line, layout.separator)
    if len(sample) != len(layout.header) or line.startswith(layout.comment_mark):
        return None
    dtypes = {
        at: _guess_dtype(layout.format.fields[name], sample[at], layout.separator)
        for name, at in layout.format.fields_of(layout.header).items()
    }
    # Without a number, nothing would tell a repeated header from a row.
    return dtypes if any(dtype.is_numeric() for dtype in dtypes.values()) else None


def _guess_dtype(kind: Cell, sample: str, separator: str) -> pl.DataType:
    is_number = re.fullmatch(r"-?[\d.]*(e[-+]?\d+)?|nan|-?inf(inity)?", sample, re.IGNORECASE)
    if kind in (Cell.PORT, Cell.COUNT) and is_number:
        return pl.Float64() if "." in sample else pl.Int64()
    if kind == Cell.TIME and "e" in sample.lower():
        return pl.String()
    if kind in (Cell.TIME, Cell.PROTOCOL) and sample.isdigit():
        return pl.Int64()
    # Between semicolons, 1.234 may be a thousand and more.
    if kind in NUMERIC_CELLS and is_number and separator != ";":
        return pl.Float64()
    return pl.String()


def _has_empty_row(frame: pl.DataFrame) -> bool:
    return frame.select(pl.all_horizontal(pl.all().is_null()).any()).item()


def read_csv(block: bytes, layout: Layout, dtypes: dict[int, pl.DataType], markers: dict[str, str]) -> pl.DataFrame:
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

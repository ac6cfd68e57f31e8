"""What a reader declares: its fields, how to know it, and how its rows become flows.

The same format may come as delimited text, JSON or Parquet, so it says nothing about those.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal

import numpy as np
import polars as pl

from flowwarden.model.addresses import ADDRESS
from flowwarden.model.flow import TIME

# Where a row came from.
FILE, LINE = "_file", "_line"
# A converter's column that says why a valid row holds no flow.
SKIP = "_skip"
# And those that say how a row was mended, and what it cannot tell: a key of `flowwarden.model.coverage.LIMITS`.
REPAIR, LACKS = "_repair", "_lacks"
# Up to this many, finding the distinct values costs more than it saves.
FEW_ROWS = 32


class Cell(Enum):
    TEXT = auto()
    SYMBOL = auto()  # text with few distinct values
    ADDRESS = auto()
    PORT = auto()
    PROTOCOL = auto()
    COUNT = auto()
    NUMBER = auto()
    TIME = auto()
    BOOLEAN = auto()


DTYPES: Mapping[Cell, pl.DataType] = {
    Cell.TEXT: pl.String(),
    Cell.SYMBOL: pl.Categorical(),
    Cell.ADDRESS: ADDRESS(),
    Cell.PORT: pl.UInt16(),
    Cell.PROTOCOL: pl.UInt8(),
    Cell.COUNT: pl.Int64(),
    Cell.NUMBER: pl.Float64(),
    Cell.TIME: TIME,
    Cell.BOOLEAN: pl.Boolean(),
}
NUMERIC_CELLS = (Cell.PORT, Cell.COUNT, Cell.NUMBER, Cell.TIME)
SYMBOL_CELLS = (Cell.SYMBOL, Cell.BOOLEAN, Cell.PROTOCOL)


@dataclass(frozen=True)
class ReadOptions:
    """The `[input]` table of the configuration."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    # The format, instead of recognising it.
    format: str | None = None
    # The fields of a headerless AWS custom format.
    log_format: str | None = None
    # How to read 01/02/2024, where a file does not show it.
    date_order: Literal["day-first", "month-first"] | None = None
    # The zone of times that name none, such as Europe/Berlin. Unset, it is this machine's for nfdump and Argus, else UTC.
    time_zone: str | None = None
    # Our column names, and what another table calls them.
    columns: dict[str, str] = field(default_factory=dict)
    # Flows that ended before this time are left out (ISO 8601; UTC unless an offset is given).
    since: str | None = None
    # And those that began at or after this one.
    until: str | None = None
    # The URL of an S3-compatible store.
    s3_endpoint: str | None = None


def plain_name(name: str) -> str:
    """A column's name without its case and punctuation."""
    return re.sub("[^a-z0-9]", "", name.lower())


@dataclass(frozen=True)
class JsonStart:
    """How a JSON input begins."""

    sample: Sequence[Mapping[str, Any]]
    block: bytes
    # Whether it goes on from an earlier piece of a log that is being followed.
    is_later_piece: bool = False


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    # Under the producer's own names. A slash marks nesting in JSON.
    fields: Mapping[str, Cell]
    # Given the fields that a table has.
    recognises: Callable[[set[str]], bool]
    # Typed fields and the meter's name to flows, or to one-way records; row for row.
    convert: Callable[[pl.DataFrame, str], pl.DataFrame]
    aliases: Mapping[str, str] = field(default_factory=dict)
    # Names that are not read, but count among the fields when the format is recognised.
    signs: Sequence[str] = ()
    # The least share of a table's columns that must be known, where other formats use some of the same names.
    least_known_share: float = 0
    # For JSON that mixes several logs, where a sample may mislead: whether it is this format. None leaves it to the sample.
    is_in_stream: Callable[[JsonStart], bool | None] = lambda start: None
    # Finds the fields in a header, where spellings alone cannot.
    locate: Callable[[Sequence[str]], dict[str, int]] | None = None
    # Fields that JSON records leave out when they are unset.
    sparse_fields: Sequence[str] = ()
    name_key: Callable[[str], str] = plain_name
    # The column names for a line of cells, where the format may come with no header.
    headerless: Callable[[list[str]], Sequence[str] | None] | None = None
    # Whether lines of different layouts may share a file.
    mixed_layouts: bool = False
    # Lines of delimited text that hold no record, as a regular expression.
    footer: str | None = None
    # The meter's name, given the header as spelled.
    meter: Callable[[Sequence[str]], str] = lambda header: "flow"
    one_way: bool = False
    # Converted columns without which a row is bad.
    needs: Sequence[str] = ("start", "src_ip", "dst_ip")
    # Fields that publishers scramble. If no value in one can be read, it counts as absent.
    expendable: Sequence[str] = ()
    day_first: bool = False
    # A time field, if the producer prints its machine's local time with no zone.
    local_time: str | None = None
    # Text fields with a time, which are parsed only if some row's `local_time` is unset.
    spare_times: Sequence[str] = ()
    # Whether the conversion may mark rows as `flowwarden.inputs.interim.INTERIM`.
    has_interim_reports: bool = False
    # Columns that a file's path may give where its rows do not, each as the first group of a regular expression.
    in_path: Mapping[str, str] = field(default_factory=dict)
    # What the source cannot tell, given its fields: keys of `flowwarden.model.coverage.LIMITS`.
    lacks: Callable[[set[str]], set[str]] = lambda fields: set()

    @cached_property
    def _by_key(self) -> dict[str, str]:
        spellings = {**{name: name for name in self.fields}, **self.aliases}
        return {self.name_key(spelling): name for spelling, name in spellings.items()}

    def fields_of(self, header: Sequence[str]) -> Mapping[str, int]:
        """The position of each field that the header has. Of a doubled column, the first counts."""
        return self._fields_of(tuple(header))

    def is_header(self, header: Sequence[str]) -> bool:
        fields, names = self.fields_of(header), {plain_name(name) for name in header} if self.signs else set()
        shown = {*fields, *(sign for sign in self.signs if plain_name(sign) in names)}
        return self.recognises(shown) and len(fields) >= self.least_known_share * len(header)

    @lru_cache(maxsize=256)  # noqa: B019
    def _fields_of(self, header: tuple[str, ...]) -> dict[str, int]:
        if self.locate:
            return self.locate(header)
        found: dict[str, int] = {}
        for position, spelling in enumerate(header):
            if name := self._by_key.get(self.name_key(spelling)):
                found.setdefault(name, position)
        return found


@dataclass(frozen=True)
class Rows:
    """Fields as the container held them, with `LINE` and `PROBLEM`."""

    frame: pl.DataFrame
    format: Format
    meter: str
    # Semicolons usually come with decimal commas.
    semicolons: bool = False
    # Whether a kernel read the cells: then counts are not negative, and symbols are stripped and null if missing.
    is_scanned: bool = False

    @property
    def has_numbers_as_text(self) -> bool:
        kinds = self.format.fields
        return any(kinds.get(name) in NUMERIC_CELLS and dtype == pl.String for name, dtype in self.frame.schema.items())

    def in_file(self, file: int, lines_left_out: int = 0) -> "Rows":
        frame = self.frame.hstack([pl.Series(FILE, [file], pl.UInt32).new_from_index(0, len(self.frame))])
        return replace(self, frame=frame.with_columns(pl.col(LINE) + lines_left_out) if lines_left_out else frame)


def has_all(*names: str) -> Callable[[set[str]], bool]:
    return lambda fields: fields.issuperset(names)


def recognise(header: Sequence[str], formats: Sequence[Format]) -> Format | None:
    return next((known for known in formats if known.is_header(header)), None)


def nulls(dtype: pl.DataType, count: int) -> pl.Series:
    return pl.Series("", [None], dtype).new_from_index(0, count)


def column_or_nulls(frame: pl.DataFrame, fields: Mapping[str, Cell]) -> Callable[[str], pl.Series]:
    """Like `frame.get_column`, but a field that this table lacks is null."""
    present = set(frame.columns)
    return lambda name: frame[name] if name in present else nulls(DTYPES[fields[name]], len(frame))


def field_or_null(frame: pl.DataFrame, fields: Mapping[str, Cell]) -> Callable[[str], pl.Expr]:
    """Like `pl.col`, but a field that this table lacks is null."""
    present = set(frame.columns)
    return lambda name: pl.col(name) if name in present else pl.lit(nulls(DTYPES[fields[name]], len(frame)))


def after(start: pl.Expr, seconds: pl.Expr) -> pl.Expr:
    microseconds = (seconds * 1e6).round().cast(pl.Int64, strict=False).clip(-(2**55), 2**55)
    return (start.cast(pl.Int64) + microseconds.fill_null(0)).cast(TIME)


def first_known(*columns: pl.Series) -> pl.Series:
    """Like `pl.coalesce`, at no cost where one column has it all."""
    known = [column for column in columns if column.null_count() < len(column)] or [columns[0]]
    return known[0] if len(known) == 1 or not known[0].has_nulls() else pl.select(pl.coalesce(known)).to_series()


def distinct_values(column: pl.Series) -> pl.Series:
    """Without null. Where there are only one or two, as there often are, their bounds show that sooner than a search."""
    codes = column.to_physical()
    lowest, highest = (codes.min(), codes.max()) if codes.dtype.is_integer() and not codes.has_nulls() else (None, None)
    if isinstance(lowest, int) and isinstance(highest, int):
        if lowest == highest:
            return column[:1]
        if ((codes == lowest) | (codes == highest)).all():
            return column[[codes.arg_min() or 0, codes.arg_max() or 0]]
    if isinstance(column.dtype, pl.Categorical) and isinstance(last := codes.max(), int) and last < len(column):
        is_present = np.zeros(last + 1, bool)
        is_present[codes.drop_nulls().to_numpy()] = True
        return pl.Series(column.name, np.flatnonzero(is_present), pl.UInt32).cat.to(column.dtype)
    distinct = column.unique()
    return distinct.drop_nulls() if distinct.has_nulls() else distinct


def by_symbol(symbols: pl.Series, meaning: Callable[[Any], object], dtype: pl.DataType) -> pl.Series:
    """Work out the meaning of each distinct symbol once."""
    if len(symbols) <= FEW_ROWS:
        return pl.Series(
            symbols.name, [None if symbol is None else meaning(symbol) for symbol in symbols.to_list()], dtype
        )
    distinct = distinct_values(symbols)
    if distinct.is_empty():
        return nulls(dtype, len(symbols)).alias(symbols.name)
    meanings = pl.Series(symbols.name, [meaning(symbol) for symbol in distinct.to_list()], dtype)
    if len(meanings) == 1 and not symbols.has_nulls():
        return meanings.new_from_index(0, len(symbols))
    codes = distinct.to_physical()
    if codes.dtype != pl.UInt32 or (end := int(codes.to_numpy().max()) + 1) > len(symbols):
        return symbols.to_physical().replace_strict(codes, meanings, default=None)
    by_code = np.zeros(end, np.uint32)
    by_code[codes.to_numpy()] = np.arange(len(codes))
    return meanings[pl.Series(by_code)][symbols.to_physical()]

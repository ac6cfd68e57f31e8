"""Delimited text to a frame with a row for each line, and the lines that the kernel was not sure about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from flowwarden.inputs.cells import MISSING
from flowwarden.inputs.format import nulls
from flowwarden.inputs.scanning import lines
from flowwarden.inputs.scanning.lines import FIELD, ODD, READ, UNSET, Columns, Dialect, Spelling
from flowwarden.inputs.scanning.scratch import Scratch
from flowwarden.inputs.scanning.symbols import no_symbols, spellings
from flowwarden.model.addresses import from_halves

# With more odd lines than this, the text is not of the kind that the kernel is for.
_MAX_ODD_SHARE, _ODD_LINES_ALLOWANCE = 0.05, 100
_values, _states = Scratch(np.uint64), Scratch(np.uint8)


@dataclass(frozen=True)
class Field:
    name: str
    position: int
    spelling: Spelling
    # Integers come in this type if all of them fit.
    narrow_type: type[np.integer] | None = None


@dataclass(frozen=True)
class Scanned:
    frame: pl.DataFrame
    # For each text that went in, how many rows it gave.
    line_counts: list[int]
    # The rows that were left null, and their lines.
    odd_rows: np.ndarray
    odd_lines: list[bytes]

    def by_text(self) -> Iterator["Scanned"]:
        for first, end in pairwise(accumulate(self.line_counts, initial=0)):
            odd = slice(*np.searchsorted(self.odd_rows, [first, end]))
            yield Scanned(self.frame[first:end], [end - first], self.odd_rows[odd] - first, self.odd_lines[odd])


class _Spellings(NamedTuple):
    """By code. Gathering is ten times as quick from values without a null."""

    texts: pl.Series
    is_missing: np.ndarray

    @classmethod
    def of(cls, spelled: list[str]) -> "_Spellings":
        texts = [text.strip() for text in spelled]
        return cls(pl.Series(texts, dtype=pl.Categorical), np.array([text in MISSING for text in texts]))

    def column(self, codes: np.ndarray) -> pl.Series:
        lowest, highest = int(codes.min()), int(codes.max())
        if lowest == highest:
            one = nulls(pl.Categorical(), 1) if self.is_missing[lowest] else self.texts[lowest : lowest + 1]
            return one.new_from_index(0, len(codes))
        column = self.texts[pl.Series(codes.astype(np.uint32))]
        if not self.is_missing[lowest : highest + 1].any():
            return column
        return column.set(pl.Series(self.is_missing.take(codes.view(np.int64))), None)


def scan(texts: Sequence[bytes], dialect: Dialect, fields: Sequence[Field]) -> Scanned | None:
    """Each text ends with a line end. None if too much of them is odd."""
    arrays = [np.frombuffer(text, np.uint8) for text in texts]
    line_counts = [lines.count_lines(array) for array in arrays]
    first_rows = list(accumulate(line_counts, initial=0))
    row_count = first_rows.pop()
    # Short lines are no rows, and must not cost the memory of wide ones.
    if row_count * dialect.width > sum(map(len, texts)):
        return None
    plan, symbols, tile = _plan(fields), no_symbols(), lines.empty_tile()
    columns = Columns(
        _values.take(int(plan["upper_column"][-1]) + 1, row_count),
        _states.take(len(fields), row_count),
        np.empty(row_count, np.uint32),
    )
    for array, row in zip(arrays, first_rows, strict=True):
        if lines.scan_lines(array, dialect, plan, columns, row, symbols, tile) < len(array):
            return None
    odd_rows = np.flatnonzero(columns.states.min(axis=0) == ODD)
    if len(odd_rows) > _ODD_LINES_ALLOWANCE + _MAX_ODD_SHARE * row_count:
        return None
    columns.states[:, odd_rows], columns.values[:, odd_rows] = UNSET, 0
    by_code = _Spellings.of(spellings(symbols))
    frame = pl.DataFrame(
        _column(field, columns.values[place["column"]], columns.values[place["upper_column"]], states, by_code)
        for field, place, states in zip(fields, plan, columns.states, strict=True)
    )
    odd_texts = [texts[number - 1] for number in np.searchsorted(first_rows, odd_rows, side="right")]
    odd_starts = columns.offsets[odd_rows].tolist()
    odd_lines = [text[start : text.index(b"\n", start) + 1] for text, start in zip(odd_texts, odd_starts, strict=True)]
    return Scanned(frame, line_counts, odd_rows, odd_lines)


def _plan(fields: Sequence[Field]) -> np.ndarray:
    places, column = [], 0
    for field in fields:
        upper_column = column + 1 if field.spelling == Spelling.ADDRESS else column
        places.append((field.position, field.spelling, column, upper_column))
        column = upper_column + 1
    return np.array(places, FIELD)


def _column(field: Field, values: np.ndarray, uppers: np.ndarray, states: np.ndarray, by_code: _Spellings) -> pl.Series:
    """Always a copy, since the next block is read into the same memory."""
    match field.spelling:
        case Spelling.SYMBOL:
            return by_code.column(values).rename(field.name)
        case Spelling.ADDRESS:
            column = from_halves(uppers, values).rename(field.name)
        case Spelling.TRUTH:
            column = pl.Series(field.name, values != 0)
        case Spelling.DECIMAL:
            column = pl.Series(field.name, values.view(np.float64).copy())
        case Spelling.INTEGER:
            fits = field.narrow_type is not None and values.max() <= np.iinfo(field.narrow_type).max
            column = pl.Series(field.name, values.view(np.int64).astype(field.narrow_type if fits else np.int64))
    return column if states.max() == READ else column.set(pl.Series(states != READ), None)

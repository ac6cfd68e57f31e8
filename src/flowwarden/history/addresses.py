"""Addresses are text in the files, even inside lists and structs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from flowwarden.model.addresses import ADDRESS, format_addresses, parse_addresses

# Other programs see plain text. Polars keeps the name of the categories in the file, which marks the column for us.
_CATEGORIES = "addresses", "flowwarden"


def _text_type() -> pl.Categorical:
    """Made for each use, because Polars forgets the categories only when nothing refers to them."""
    return pl.Categorical(pl.Categories(*_CATEGORIES))


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    if (addresses := _distinct(frame, ADDRESS)) is None:
        return frame
    texts = format_addresses(addresses).cast(_text_type())

    def formatted(column: pl.Series) -> pl.Series:
        return column.replace_strict(addresses, texts, default=None, return_dtype=_text_type())

    return _Conversion(ADDRESS, _text_type(), formatted).of(frame)


def as_numbers(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Each distinct text is parsed once."""
    if (texts := _distinct((column for frame in frames for column in frame), _text_type())) is None:
        return list(frames)
    codes = texts.to_physical().to_numpy()
    places = np.zeros(codes.max(initial=0) + 1, np.uint32)
    places[codes] = np.arange(len(codes))
    addresses, by_code = parse_addresses(texts), pl.Series(places)

    def parsed(column: pl.Series) -> pl.Series:
        return addresses[by_code[column.to_physical()]].alias(column.name)

    return list(map(_Conversion(_text_type(), ADDRESS, parsed).of, frames))


def _distinct(columns: Iterable[pl.Series], dtype: Any) -> pl.Series | None:
    """The values of this type, or None if no column has it."""
    found = [values for column in columns for values in _values_within(column, dtype)]
    return pl.concat(found).unique().drop_nulls() if found else None


def _values_within(column: pl.Series, dtype: Any) -> Iterator[pl.Series]:
    if isinstance(own := column.dtype, pl.Struct):
        yield from (values for field in column.struct.unnest() for values in _values_within(field, dtype))
    elif isinstance(own, pl.List) and (own.inner.is_nested() or own.inner == dtype):
        yield from _values_within(column.explode(), dtype)
    elif own == dtype:
        yield column.unique()


class _Conversion(NamedTuple):
    old: Any
    new: Any
    convert: Callable[[pl.Series], pl.Series]

    def of(self, frame: pl.DataFrame) -> pl.DataFrame:
        schema = frame.schema
        plain = [self.convert(frame[name]) for name, dtype in schema.items() if dtype == self.old]
        nested = [(pl.col(name), dtype) for name, dtype in schema.items() if dtype.is_nested()]
        return frame.with_columns(*plain, *(changed for column in nested for changed in self._within(*column)))

    def _within(self, value: pl.Expr, dtype: Any) -> Iterator[pl.Expr]:
        """The converted value, or nothing if it holds no address."""
        if isinstance(dtype, pl.List):
            yield from (value.list.eval(element) for element in self._within(pl.element(), dtype.inner))
        elif isinstance(dtype, pl.Struct):
            if fields := [changed for one in dtype.fields for changed in self._within(pl.field(one.name), one.dtype)]:
                yield value.struct.with_fields(fields)
        elif dtype == self.old:
            yield value.map_batches(self.convert, return_dtype=self.new, is_elementwise=True)

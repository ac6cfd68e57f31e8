"""Addresses are text in the files, even inside lists and structs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from flowwarden.model.addresses import ADDRESS, format_addresses, parse_addresses

# Other programs see plain text. Polars keeps the name of the categories in the file, which marks the column for us.
_CATEGORIES = "addresses", "flowwarden"


def _text_type() -> pl.Categorical:
    """Made for each use, because Polars forgets the categories only when nothing refers to them."""
    return pl.Categorical(pl.Categories(*_CATEGORIES))


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    return _converted(frame, ADDRESS, _text_type(), _formatted)


def as_numbers(frame: pl.DataFrame) -> pl.DataFrame:
    return _converted(frame, _text_type(), ADDRESS, _parsed)


def _formatted(addresses: pl.Series) -> pl.Series:
    return format_addresses(addresses).cast(_text_type())


def _parsed(texts: pl.Series) -> pl.Series:
    """Each distinct text is parsed once."""
    distinct = texts.unique().drop_nulls()
    codes = distinct.to_physical().to_numpy()
    places = np.zeros(codes.max(initial=0) + 1, np.uint32)
    places[codes] = np.arange(len(codes))
    return parse_addresses(distinct).gather(pl.Series(places).gather(texts.to_physical()))


def _converted(frame: pl.DataFrame, old: Any, new: Any, convert: Callable[[pl.Series], pl.Series]) -> pl.DataFrame:
    def within(value: pl.Expr, dtype: Any) -> Iterator[pl.Expr]:
        """The converted value, or nothing if it holds no address."""
        if isinstance(dtype, pl.List):
            yield from (value.list.eval(element) for element in within(pl.element(), dtype.inner))
        elif isinstance(dtype, pl.Struct):
            if fields := [changed for one in dtype.fields for changed in within(pl.field(one.name), one.dtype)]:
                yield value.struct.with_fields(fields)
        elif dtype == old:
            yield value.map_batches(convert, return_dtype=new, is_elementwise=True)

    plain = [convert(column) for column in frame if column.dtype == old]
    nested = [changed for one in frame if one.dtype.is_nested() for changed in within(pl.col(one.name), one.dtype)]
    return frame.with_columns(*plain, *nested)

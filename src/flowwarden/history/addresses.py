"""Addresses are text in the files, even inside lists and structs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
    if (addresses := _distinct(frame, ADDRESS)) is None:
        return frame
    texts = format_addresses(addresses).cast(_text_type())
    return _converted(
        frame,
        ADDRESS,
        _text_type(),
        lambda column: column.replace_strict(addresses, texts, default=None, return_dtype=_text_type()),
    )


def as_numbers(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Each distinct text is parsed once."""
    if (texts := _distinct((column for frame in frames for column in frame), _text_type())) is None:
        return list(frames)
    codes = texts.to_physical().to_numpy()
    places = np.zeros(codes.max(initial=0) + 1, np.uint32)
    places[codes] = np.arange(len(codes))
    addresses, by_code = parse_addresses(texts), pl.Series(places)

    def parsed(column: pl.Series) -> pl.Series:
        return addresses.gather(by_code.gather(column.to_physical())).alias(column.name)

    return [_converted(frame, _text_type(), ADDRESS, parsed) for frame in frames]


def _distinct(columns: Iterable[pl.Series], dtype: Any) -> pl.Series | None:
    """The values of this type, or None if no column has it."""

    def within(column: pl.Series) -> Iterator[pl.Series]:
        if isinstance(own := column.dtype, pl.Struct):
            yield from (values for field in column.struct.unnest() for values in within(field))
        elif isinstance(own, pl.List) and (own.inner.is_nested() or own.inner == dtype):
            yield from within(column.explode())
        elif own == dtype:
            yield column.unique()

    found = [values for column in columns for values in within(column)]
    return pl.concat(found).unique().drop_nulls() if found else None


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

    schema = frame.schema
    plain = [convert(frame[name]) for name, dtype in schema.items() if dtype == old]
    nested = [changed for name, dtype in schema.items() if dtype.is_nested() for changed in within(pl.col(name), dtype)]
    return frame.with_columns(*plain, *nested)

"""Columns in the fewest bytes that hold their values, for while they wait. It about halves a table of flows."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from flowwarden.model.addresses import ADDRESS, IPV4_BASE, literal

_UNSIGNED = [(2**8, pl.UInt8), (2**16, pl.UInt16), (2**32, pl.UInt32)]
_WIDE = (pl.UInt32, pl.Int32, pl.Int64, ADDRESS)


def narrowed(frame: pl.DataFrame) -> pl.DataFrame:
    names = [name for name, dtype in frame.schema.items() if dtype in _WIDE]
    lows, highs = (edge(frame.select(names)).row(0) if names else () for edge in (pl.DataFrame.min, pl.DataFrame.max))
    columns = []
    for name, low, high in zip(names, lows, highs, strict=True):
        if frame.schema[name] != ADDRESS:
            fitting = [dtype for end, dtype in _UNSIGNED if (low or 0) >= 0 and (high or 0) < end]
            columns += [pl.col(name).cast(dtype, wrap_numerical=True) for dtype in fitting[:1]]
        elif low is not None and low >> 32 == high >> 32 == IPV4_BASE >> 32:
            columns.append(pl.col(name).cast(pl.UInt32, wrap_numerical=True))
    return frame.with_columns(columns)


def widened(frame: pl.DataFrame, schema: Mapping[str, Any]) -> pl.DataFrame:
    """`schema` is the one from before `narrowed`."""
    changed = {name: schema[name] for name, dtype in frame.schema.items() if dtype != schema[name]}
    return frame.with_columns(
        pl.col(name).cast(dtype) | literal(IPV4_BASE) if dtype == ADDRESS else pl.col(name).cast(dtype)
        for name, dtype in changed.items()
    )

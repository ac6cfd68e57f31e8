"""Several columns as one number, which groups and sorts several times faster than they do."""

from collections.abc import Iterable
from functools import reduce
from operator import xor

import polars as pl


def hash_of(columns: Iterable[str | pl.Expr]) -> pl.Expr:
    """64 bits: among a million keys, two share a hash once in 30 million runs."""
    values = (pl.col(column) if isinstance(column, str) else column for column in columns)
    return reduce(xor, (value.hash(seed) for seed, value in enumerate(values, 1)))

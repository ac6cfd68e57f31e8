"""Hashes of rows that are the same in every process and release, which Polars' are not. They are part of the format."""

import hashlib
from collections.abc import Iterable

import numpy as np
import polars as pl

from flowwarden.kernels import Array, kernel
from flowwarden.model.addresses import ADDRESS, halves
from flowwarden.model.hosts import mixed


def row_hashes(frame: pl.DataFrame, columns: Iterable[str], salt: str = "") -> Array:
    """64 bits. Neither the columns' order nor their widths matter, and a null is like an absent column."""
    hashes = np.full(len(frame), _text_hash(salt), np.uint64)
    for name in columns:
        if name in frame.columns and (column := frame[name]).null_count() < len(frame):
            is_known = column.is_not_null().to_numpy() if column.has_nulls() else np.ones(len(frame), np.bool_)
            for place, words in enumerate(_words(column)):
                _add(hashes, words, is_known, np.uint64(_text_hash(f"{name} {place}")))
    return hashes


def _text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _words(column: pl.Series) -> tuple[Array, ...]:
    """Each value as one or two unsigned 64-bit numbers."""
    if column.dtype == ADDRESS:
        return halves(column.fill_null(strategy="zero"))
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        texts = column.unique().drop_nulls()
        hashes = pl.Series([_text_hash(text) for text in texts], dtype=pl.UInt64)
        return (column.replace_strict(texts, hashes, default=0, return_dtype=pl.UInt64).to_numpy(),)
    if column.dtype.is_float():
        return (column.cast(pl.Float64).fill_null(0).to_numpy().view(np.uint64),)
    if column.dtype == pl.Datetime:
        column = column.dt.epoch("us")
    return (column.cast(pl.UInt64, wrap_numerical=True).fill_null(0).to_numpy(),)


@kernel
def _add(hashes: Array, words: Array, is_known: Array, seed: np.uint64) -> None:
    for row in range(len(hashes)):
        if is_known[row]:
            hashes[row] += mixed(mixed(words[row] ^ seed) + seed)

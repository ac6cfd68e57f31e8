"""Counts over all sources, which a part that holds only some of them cannot make for itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from flowwarden.tables.parts import Parts, gathered


@dataclass(frozen=True)
class Census:
    """Sets the column `mark` on the contacts whose `key` has a total of at least `least`."""

    mark: str
    key: pl.Expr
    # Which contacts count, and an aggregate of them that adds up over sources.
    counted: pl.Expr
    measure: pl.Expr
    least: int
    # The key of the contacts to mark, if it is not the one that was counted by.
    marked_key: pl.Expr | None = None


def take_censuses(by_source: Parts, censuses: Sequence[Census]) -> dict[str, pl.Series]:
    """For each mark, the hashes of the keys that have it."""
    totals = by_source.then(partial(_counts, censuses)).regrouped(pl.col("key"))
    reached = gathered(totals, partial(_reached, [census.least for census in censuses]))
    return {
        census.mark: reached.filter(census=number)["key"] if len(reached) else pl.Series(dtype=pl.UInt64)
        for number, census in enumerate(censuses)
    }


def _counts(censuses: Sequence[Census], contacts: pl.DataFrame) -> pl.DataFrame:
    tables = [
        contacts.lazy()
        .filter(census.counted)
        .group_by(key=census.key.hash())
        .agg(count=census.measure.cast(pl.Int64))
        .with_columns(census=pl.lit(number, pl.UInt8))
        for number, census in enumerate(censuses)
    ]
    return pl.concat(tables).collect(engine="in-memory")


def _reached(leasts: list[int], counts: pl.DataFrame) -> pl.DataFrame:
    totals = counts.group_by("census", "key").sum()
    return totals.filter(pl.col("count") >= pl.lit(pl.Series(leasts)).gather(pl.col("census")))


def marks(censuses: Sequence[Census], reached: dict[str, pl.Series]) -> dict[str, pl.Expr]:
    return {
        census.mark: (census.key if census.marked_key is None else census.marked_key).hash().is_in(keys.implode())
        if len(keys := reached[census.mark])
        else pl.lit(False)
        for census in censuses
    }

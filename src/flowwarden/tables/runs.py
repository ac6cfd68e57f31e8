"""Aggregating runs of neighbouring rows. Most runs are one or two rows long, and `group_by` is slow on those."""

from collections.abc import Mapping
from typing import Literal

import polars as pl

Aggregate = Literal["first", "min", "max", "sum", "bitwise_or"]


def reduce_runs(rows: pl.DataFrame, begins: pl.Series, aggregates: Mapping[str, Aggregate]) -> pl.DataFrame:
    """A row for each run, in order. `begins` marks each run's first row. Nulls are passed over."""
    firsts = begins.arg_true()
    lasts = firsts.shift(-1, fill_value=len(rows)) - 1
    ends = rows.select(_of_ends(name, how, pl.lit(firsts), pl.lit(lasts)) for name, how in aggregates.items())
    is_long = lasts - firsts > 1
    inner = {name: how for name, how in aggregates.items() if how != "first"}
    if not is_long.any() or not inner:
        return ends
    run = (begins.cum_sum() - 1).alias("run")
    long = rows.select(*inner, run).filter(is_long.gather(run)).set_sorted("run")
    whole = long.group_by("run", maintain_order=True).agg(getattr(pl.col(name), how)() for name, how in inner.items())
    place = pl.int_range(len(ends), dtype=pl.UInt32, eager=True)
    place.scatter(whole["run"], pl.int_range(len(ends), len(ends) + len(whole), dtype=pl.UInt32, eager=True))
    return ends.with_columns(
        pl.concat([ends[name], whole[name].cast(ends[name].dtype)], rechunk=True)[place] for name in inner
    )


def _of_ends(name: str, how: Aggregate, firsts: pl.Expr, lasts: pl.Expr) -> pl.Expr:
    first, last = pl.col(name).gather(firsts), pl.col(name).gather(lasts)
    return {
        "first": first,
        "min": pl.min_horizontal(first, last),
        "max": pl.max_horizontal(first, last),
        "sum": pl.sum_horizontal(first, last * (firsts != lasts)),
        "bitwise_or": pl.coalesce(first | last, first, last),
    }[how]

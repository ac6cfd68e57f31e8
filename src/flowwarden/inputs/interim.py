"""Reports on connections that are still open. Each repeats the totals so far, and the final record does so again."""

import polars as pl

from flowwarden.tables.keys import hash_of

# A converter's column that is set for such reports, and null for final records.
INTERIM = "_interim"
# Only connections this long are remembered. A shorter one gets its final record before anyone would miss it.
_SHORTEST_US = 60 * 10**6
_IDENTITY = ["start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol"]
_CONNECTION = hash_of(_IDENTITY).alias("connection")


class InterimReports:
    """Takes final records and reports in any order, from any files."""

    def __init__(self) -> None:
        self._ended: list[pl.Series] = []
        self._latest = pl.DataFrame()

    def add_reports(self, flows: pl.DataFrame) -> None:
        every = pl.concat([self._latest, _long(flows).with_columns(_CONNECTION)], how="diagonal_relaxed")
        self._latest = every.sort("end").unique("connection", keep="last", maintain_order=True)

    def add_final(self, flows: pl.DataFrame) -> None:
        if len(long := _long(flows[["end", *_IDENTITY]])):
            self._ended.append(long.select(_CONNECTION).to_series())

    def still_open(self) -> pl.DataFrame:
        """The latest report on each connection that has no final record."""
        if self._latest.is_empty():
            return pl.DataFrame()
        ended = pl.concat([pl.Series(dtype=pl.UInt64), *self._ended])
        return self._latest.filter(~pl.col("connection").is_in(ended.implode())).drop("connection")


def _long(flows: pl.DataFrame) -> pl.DataFrame:
    # There are few, so taking them is quicker than filtering.
    return flows[(flows["end"].to_physical() - flows["start"].to_physical() >= _SHORTEST_US).arg_true()]

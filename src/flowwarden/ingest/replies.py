"""One-way records in a stream, where the reply may still be on its way."""

import polars as pl

from flowwarden.tables.keys import hash_of

_MAX_RECORDS = 300_000
_ARRIVED = "arrived_s"
_FORWARD = hash_of(["src_ip", "src_port", "dst_ip", "dst_port", "protocol"])
_BACKWARD = hash_of(["dst_ip", "dst_port", "src_ip", "src_port", "protocol"])


class ReplyBuffer:
    """A request that was paired too soon would read as unanswered, and many of them as a scan."""

    def __init__(self, lateness_s: float) -> None:
        self._lateness_s = lateness_s
        # Each with the time that it came, by the wall clock.
        self.waiting = pl.DataFrame()

    def add(self, records: pl.DataFrame, now_s: float) -> None:
        stamped = (
            records if _ARRIVED in records.columns else records.with_columns(pl.lit(now_s, pl.Float64).alias(_ARRIVED))
        )
        self.waiting = pl.concat([self.waiting, stamped], how="diagonal_relaxed")

    def release(self, now_s: float, are_overdue: bool, ended_by_s: float | None = None) -> pl.DataFrame:
        """The records that have their reply, or can have none. Also, if asked, those that are overdue or had ended by then."""
        if self.waiting.is_empty():
            return self.waiting
        signs = [_BACKWARD.is_in(_FORWARD.implode()), pl.col("start").is_null()]
        if are_overdue:
            signs.append(pl.col(_ARRIVED) <= now_s - self._lateness_s)
        if ended_by_s is not None:
            signs.append(pl.col("end").dt.epoch("s") <= ended_by_s)
        if "blocked" in self.waiting.columns:
            signs.append(pl.col("blocked"))
        if "reverse_bytes" in self.waiting.columns:
            signs.append(pl.col("reverse_bytes").is_not_null())
        may_wait = ~pl.any_horizontal(signs).fill_null(False)
        is_waiting = self.waiting.select(may_wait & (may_wait.cum_sum(reverse=True) <= _MAX_RECORDS)).to_series()
        released, waiting = self.waiting.filter(~is_waiting), self.waiting.filter(is_waiting)
        if len(released):
            self.waiting = waiting if len(waiting) else pl.DataFrame()
        return without_arrivals(released)


def without_arrivals(waiting: pl.DataFrame) -> pl.DataFrame:
    return waiting.drop(_ARRIVED)

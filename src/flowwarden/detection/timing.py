"""How regular the starts of connections are."""

import polars as pl

from flowwarden.detection.contacts import SECONDS
from flowwarden.detection.incidents import INCIDENT

# A gap is on time between these multiples of the period, which allows jitter of about half of it.
_EARLIEST, _LATEST = 1 / 1.6, 1.4
# Starts closer together than this share of the period are one call.
_BURST_SHARE = 0.1
# The share of gaps that are on time by chance, when starts are random, is 0.30. This leaves a margin.
CHANCE_SHARE = 0.35
GAPS_SHOWN = 40
# AWS's aggregation windows. Any steady talker seems to start its connections at their edges.
_LOG_WINDOWS_S, _LOG_WINDOW_SLACK = (60, 600), 0.15

at_log_window = pl.col("whole_seconds") & pl.any_horizontal(
    (pl.col("period_s") / window_s - 1).abs() < _LOG_WINDOW_SLACK for window_s in _LOG_WINDOWS_S
)


def start_seconds(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each second in which an incident began a connection, with its `place` among those of its row."""
    bits, parts = pl.col(SECONDS), list[pl.DataFrame]()
    second = pl.col("minute").cast(pl.Int64) * 60 + bits.bitwise_trailing_zeros()
    while True:
        rows = rows.filter(bits > 0)
        parts.append(rows.select(pl.exclude("minute", SECONDS), second=second, place=len(parts)))
        if rows.is_empty():
            return pl.concat(parts).sort(INCIDENT, "second")
        rows = rows.with_columns(bits & (bits - 1))


def regularity(rows: pl.DataFrame) -> pl.DataFrame:
    """For each incident: its period, the share of gaps that keep to it, and how unlikely that is by chance."""
    gap, period, share = pl.col("gap"), pl.col("period_s"), pl.col("on_time_share")
    same = pl.col(INCIDENT) == pl.col(INCIDENT).shift()
    seconds = start_seconds(rows.select(INCIDENT, "minute", SECONDS))
    gaps = seconds.select(INCIDENT, gap=pl.when(same).then(pl.col("second").diff())).drop_nulls()
    # The period is the gap that covers the middle of the time, so bursts do not shorten it.
    # The longest tenth are left out, so nights and outages do not lengthen it.
    periods = (
        gaps.filter(gap <= gap.quantile(0.9, "higher").over(INCIDENT))
        .sort(INCIDENT, "gap")
        .filter(2 * gap.cum_sum().over(INCIDENT) >= gap.sum().over(INCIDENT))
        .group_by(INCIDENT)
        .agg(period_s=gap.min())
    )
    on_time = gap.is_between(period * _EARLIEST, period * _LATEST)
    # Chernoff's bound: chance gives this many on-time gaps with a probability of at most e to the minus this.
    divergence = share * (share / CHANCE_SHARE).log() + (1 - share) * ((1 - share + 1e-12) / (1 - CHANCE_SHARE)).log()
    return (
        gaps.join(periods, on=INCIDENT, maintain_order="left")
        .filter(gap > period * _BURST_SHARE)
        .with_columns(on_time=on_time)
        .group_by(INCIDENT)
        .agg(
            period_s=gap.filter("on_time").median(),
            on_time_share=pl.mean("on_time"),
            on_time_s=gap.filter("on_time").sum(),
            calls=pl.len() + 1,
            gaps_s=gap.head(GAPS_SHOWN),
        )
        .with_columns(surprise=pl.when(share > CHANCE_SHARE).then((pl.col("calls") - 1) * divergence).otherwise(0))
    )

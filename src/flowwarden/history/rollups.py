"""A day's contacts, summed up by edge and by hour. These outlast the contacts."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from flowwarden.model.addresses import ADDRESS
from flowwarden.model.contact import MINUTE_US, failed
from flowwarden.model.flow import TIME

EDGE = ["src_scope", "src_ip", "dst_scope", "dst_ip", "dst_port", "protocol"]
_EDGE_SUMS = ["flows", "connections", "failed", "sent_bytes", "received_bytes"]
EDGE_DAYS: dict[str, Any] = {
    "bucket": pl.UInt8,
    "src_scope": pl.Categorical,
    "src_ip": ADDRESS,
    "dst_scope": pl.Categorical,
    "dst_ip": ADDRESS,
    "dst_port": pl.UInt16,
    "protocol": pl.UInt8,
    **dict.fromkeys(_EDGE_SUMS, pl.Int64),  # bytes are as the source sent and received them
    # The first and the last minute with a contact.
    "first_seen": TIME,
    "last_seen": TIME,
}
_HOST_HOUR = ["scope", "ip", "hour"]
HOST_HOURS: dict[str, Any] = {
    "scope": pl.Categorical,
    "ip": ADDRESS,
    "hour": TIME,
    "flows": pl.Int64,
    "made": pl.Int64,  # those of the flows that the host began
    "sent_bytes": pl.Int64,
    "received_bytes": pl.Int64,
}
# What the roll-ups need of the contacts.
COLUMNS = ["bucket", *EDGE, "minute", "flows", "connections", "refused", "unanswered", "sent_bytes", "received_bytes"]


def _time_of(minute: pl.Expr) -> pl.Expr:
    return (minute.cast(pl.Int64) * MINUTE_US).cast(TIME)


def edge_days(contacts: pl.DataFrame) -> pl.DataFrame:
    """From named contacts of one day, with whole buckets. They need not be merged."""
    return (
        contacts.lazy()
        .with_columns(failed=failed)
        .group_by(EDGE)
        .agg(
            pl.first("bucket"),
            pl.col(_EDGE_SUMS).cast(pl.Int64).sum(),
            first_seen=pl.min("minute"),
            last_seen=pl.max("minute"),
        )
        .with_columns(_time_of(pl.col("first_seen", "last_seen")))
        .select(list(EDGE_DAYS))
        .collect()
    )


def host_hours(contacts: pl.DataFrame) -> pl.DataFrame:
    """From any named contacts. `joined_hours` adds several results up."""
    rows = contacts.lazy().with_columns(pl.col("flows").cast(pl.Int64), hour=pl.col("minute") // 60 * 60)
    sums = pl.col("flows", "sent_bytes", "received_bytes").sum()
    made = rows.group_by("hour", scope="src_scope", ip="src_ip").agg(sums).with_columns(made="flows")
    taken = (
        rows.group_by("hour", scope="dst_scope", ip="dst_ip")
        .agg(sums)
        .with_columns(made=pl.lit(0, pl.Int64), sent_bytes="received_bytes", received_bytes="sent_bytes")
    )
    return joined_hours(pl.collect_all(side.with_columns(_time_of(pl.col("hour"))) for side in (made, taken)))


def joined_hours(pieces: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(pieces).group_by(_HOST_HOUR).sum().select(list(HOST_HOURS))


def first_seen(edges: pl.LazyFrame) -> pl.LazyFrame:
    """For each edge: `first_seen`, `last_seen`, and on how many `days`."""
    return edges.group_by(EDGE).agg(pl.min("first_seen"), pl.max("last_seen"), days=pl.len())

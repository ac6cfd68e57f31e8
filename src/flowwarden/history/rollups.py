"""A day's contacts, summed up by edge and by hour. These outlast the contacts."""

from typing import Any

import polars as pl

from flowwarden.model.addresses import ADDRESS
from flowwarden.model.contact import MINUTE_US, failed
from flowwarden.model.flow import TIME
from flowwarden.model.hosts import Hosts
from flowwarden.model.locality import PRIVATE

EDGE = ["src_scope", "src_ip", "dst_scope", "dst_ip", "dst_port", "protocol"]
_BYTES = ["sent_bytes", "received_bytes"]
_EDGE_SUMS = ["flows", "connections", "failed", *_BYTES]
EDGE_DAYS: dict[str, Any] = {
    "bucket": pl.UInt8,
    "src_scope": pl.Categorical(),
    "src_ip": ADDRESS,
    "dst_scope": pl.Categorical(),
    "dst_ip": ADDRESS,
    "dst_port": pl.UInt16,
    "protocol": pl.UInt8,
    **dict.fromkeys(_EDGE_SUMS, pl.Int64),  # bytes are as the source sent and received them
    # The first and the last minute with a contact.
    "first_seen": TIME,
    "last_seen": TIME,
}
HOST_HOURS: dict[str, Any] = {
    "scope": pl.Categorical(),
    "ip": ADDRESS,
    "hour": TIME,
    "flows": pl.Int64,
    "made": pl.Int64,  # those of the flows that the host began
    **dict.fromkeys(_BYTES, pl.Int64),
}
# What the roll-ups need of stored contacts.
COLUMNS = [*EDGE, "minute", "flows", "connections", "refused", "unanswered", *_BYTES]
_MAX_PIECES = 8


def _time_of(minute: pl.Expr) -> pl.Expr:
    return (minute.cast(pl.Int64) * MINUTE_US).cast(TIME)


class DayRollups:
    """Takes one day's contacts in pieces, and needs no store."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        # By host and hour. A source is in one piece only, so only the hours of targets gain by being joined.
        self._made: list[pl.DataFrame] = []
        self._taken: list[pl.DataFrame] = []
        # The hosts that were contacted, or that contacted several.
        self._involved = pl.Series(dtype=pl.UInt32)

    def add(self, contacts: pl.DataFrame) -> pl.DataFrame:
        """Numbered contacts, of whole buckets. They need not be merged. Returns their `EDGE_DAYS`."""
        rows = contacts.lazy().with_columns(failed=failed).cast(dict.fromkeys(_EDGE_SUMS, pl.Int64))
        by_edge = rows.group_by("src_host", "dst_host", "dst_port", "protocol").agg(
            pl.sum(*_EDGE_SUMS), first_seen=pl.min("minute"), last_seen=pl.max("minute")
        )
        hour, sums = pl.col("minute") // 60, pl.sum("flows", *_BYTES)
        made = rows.group_by(host="src_host", hour=hour).agg(sums).with_columns(made="flows")
        taken = rows.group_by(host="dst_host", hour=hour).agg(sums)
        taken = taken.with_columns(made=pl.lit(0, pl.Int64), sent_bytes="received_bytes", received_bytes="sent_bytes")
        edges, made_hours, taken_hours = pl.collect_all([by_edge, made, taken])
        self._made.append(made_hours)
        self._taken.append(taken_hours)
        if len(self._taken) > _MAX_PIECES:
            self._taken = [_summed(self._taken)]
        peers = edges.group_by("src_host").agg(lowest=pl.min("dst_host"), highest=pl.max("dst_host"))
        roamers = peers.filter(pl.col("lowest") != pl.col("highest"))["src_host"]
        self._involved = pl.concat([self._involved, roamers, edges["dst_host"]]).unique()
        bucket = self._hosts.listed["bucket"].gather(edges["src_host"])
        return self._hosts.named(edges).with_columns(bucket, _time_of(pl.col("first_seen", "last_seen")))[
            list(EDGE_DAYS)
        ]

    def host_hours(self) -> pl.DataFrame:
        """Without the public addresses that only called on one host. They are many, and their edges tell enough."""
        if not self._made:
            return pl.DataFrame(schema=HOST_HOURS)
        is_kept = self._hosts.among(PRIVATE).copy()
        is_kept[self._involved.to_numpy()] = True
        hours = _summed([*self._taken, *(made.filter(is_kept[made["host"].to_numpy()]) for made in self._made)])
        hours = hours.hstack(self._hosts.listed.select("scope", "ip")[hours["host"]])
        return hours.with_columns(_time_of(pl.col("hour") * 60))[list(HOST_HOURS)]


def _summed(hours: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(hours).group_by("host", "hour").sum()


def first_seen(edges: pl.LazyFrame) -> pl.LazyFrame:
    """For each edge: `first_seen`, `last_seen`, and on how many `days`."""
    return edges.group_by(EDGE).agg(pl.min("first_seen"), pl.max("last_seen"), days=pl.len())

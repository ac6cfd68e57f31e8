"""What each of our hosts did, as mergeable tables. Learning and judging both start from these."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from flowwarden.model.addresses import network_of
from flowwarden.model.contact import failed
from flowwarden.model.flow import TCP, UDP

HOURLY = [
    "connections_made", "failed_connections", "peers", "ports", "sent_bytes", "received_bytes",
    "connections_taken", "clients", "served_bytes",
]  # fmt: skip
hour = (pl.col("minute") // 60).alias("hour")
_has_ports = pl.col("protocol").is_in([TCP, UDP]) & (pl.col("dst_port") > 0)
_answered = pl.col("connections") - failed
# Contacts in which one of our hosts used a port, and in which one of them answered on a port.
uses_port = pl.col("src_local") & _has_ports & (pl.col("connections") > 0)
serves_port = pl.col("dst_local") & _has_ports & (_answered > 0)


@dataclass(frozen=True)
class Usage:
    hours: pl.DataFrame
    # Each of these has the hour in which a host first did the thing.
    services: pl.DataFrame
    ports: pl.DataFrame
    networks: pl.DataFrame

    @classmethod
    def of(cls, tables: Sequence[list[pl.DataFrame]]) -> "Usage":
        """From what `usage_tables` gave for each day of each share."""
        hours, *firsts = map(pl.concat, zip(*tables, strict=True))
        merged = [table.group_by(pl.exclude("hour")).min().sort(pl.all()) for table in firsts]
        return cls(merge_hours(hours), *merged)


def usage_tables(part: pl.DataFrame) -> list[pl.DataFrame]:
    return [
        hourly(part),
        part.filter(serves_port).group_by("protocol", "dst_port", host="dst_ip").agg(hour.min()),
        part.filter(uses_port).group_by("protocol", "dst_port", host="src_ip").agg(hour.min()),
        first_networks(part),
    ]


def first_networks(part: pl.DataFrame) -> pl.DataFrame:
    outbound = part.filter("src_local", ~pl.col("dst_local"), pl.col("connections") > 0)
    return outbound.group_by(host="src_ip", network=network_of(pl.col("dst_ip"))).agg(hour.min())


def hourly(part: pl.DataFrame) -> pl.DataFrame:
    """A part holds whole sources, so the distinct counts of several parts add up."""
    made = (
        part.filter("src_local")
        .group_by(hour, host="src_ip")
        .agg(
            pl.col("sent_bytes", "received_bytes").sum(),
            connections_made=pl.sum("connections"),
            failed_connections=failed.sum(),
            peers=pl.n_unique("dst_ip"),
            ports=pl.col("dst_port").filter(pl.col("connections") > 0).n_unique(),
        )
    )
    taken = (
        part.filter("dst_local", _answered > 0)
        .group_by(hour, host="dst_ip")
        .agg(connections_taken=_answered.sum(), clients=pl.n_unique("src_ip"), served_bytes=pl.sum("received_bytes"))
    )
    return pl.concat([made, taken], how="diagonal").select("host", "hour", pl.col(HOURLY).fill_null(0).cast(pl.Int64))


def merge_hours(hours: pl.DataFrame) -> pl.DataFrame:
    return hours.group_by("host", "hour").sum().sort("host", "hour")

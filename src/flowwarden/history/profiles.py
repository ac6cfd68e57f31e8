"""What a person wants to know of one of our hosts: when it was busy, what it serves, and with whom it deals."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import polars as pl

from flowwarden.history.rollups import EDGE_DAYS
from flowwarden.model.contact import HOUR_US
from flowwarden.model.flow import with_text_addresses
from flowwarden.model.outcome import FIRST_EPHEMERAL_PORT

MAX_HOSTS = 5000
_MAX_ENTRIES, _MAX_HOURS = 12, 24 * 31
# A peer's flows in one direction count only if it is among this many in that direction.
_MAX_CANDIDATES = 100

# From addresses to whether each is one of ours.
IsLocal = Callable[[pl.Expr], pl.Expr]


def host_profiles(
    edge_days: Iterable[pl.LazyFrame], host_hours: pl.LazyFrame, is_local: IsLocal
) -> dict[str, dict[str, Any]]:
    """For the busiest local addresses, as plain JSON values. An address that is in several scopes has one profile.

    The edges come in pieces, each with all those of its sources.
    """
    hours = _hours(host_hours, is_local).collect()
    busiest = hours.group_by("host").agg(pl.sum("flows")).top_k(MAX_HOSTS, by=["flows", "host"])["host"].implode()
    services, peers = list[pl.LazyFrame](), list[pl.LazyFrame]()
    for edges in chain([pl.LazyFrame(schema=EDGE_DAYS)], edge_days):
        services.append(_services(edges, busiest, is_local).collect().lazy())
        peers = [_leading_peers(pl.concat([*peers, _peers(edges, busiest)])).collect().lazy()]
    all_services = pl.concat(services).group_by("host", "protocol", "port").sum()
    # A reply that was taken for a request shows as a high port with one client.
    real_services = all_services.filter((pl.col("port") < FIRST_EPHEMERAL_PORT) | (pl.col("clients") > 1))
    tables = {
        "hours": _top(hours.lazy().filter(pl.col("host").is_in(busiest)), ["hour"], _MAX_HOURS),
        "services": _top(real_services, ["flows", "protocol", "port"], _MAX_ENTRIES),
        "peers": _top(peers[0].group_by("host", "peer").sum(), ["flows", "peer"], _MAX_ENTRIES),
    }
    profiles: defaultdict[str, dict[str, Any]] = defaultdict(lambda: {name: [] for name in tables})
    for name, table in tables.items():
        for row in with_text_addresses(table.collect()).iter_rows(named=True):
            profiles[row.pop("host")][name].append(row)
    return dict(profiles)


def _hours(host_hours: pl.LazyFrame, is_local: IsLocal) -> pl.LazyFrame:
    hour = pl.col("hour").dt.epoch("us") // HOUR_US
    return host_hours.filter(is_local(pl.col("ip"))).group_by(host="ip", hour=hour).agg(pl.sum("flows", "made"))


def _services(edges: pl.LazyFrame, hosts: pl.Series, is_local: IsLocal) -> pl.LazyFrame:
    c, answered = pl.col, pl.col("connections") - pl.col("failed")
    return (
        edges.filter(c("dst_ip").is_in(hosts), answered > 0, c("dst_port") > 0)
        .group_by("protocol", "src_ip", host="dst_ip", port="dst_port")
        .agg(flows=answered.sum())
        .with_columns(is_outsider=~is_local(c("src_ip")))
        .group_by("host", "protocol", "port")
        .agg(pl.sum("flows"), clients=pl.len(), outside_clients=pl.sum("is_outsider"))
    )


def _peers(edges: pl.LazyFrame, hosts: pl.Series) -> pl.LazyFrame:
    made = edges.filter(pl.col("src_ip").is_in(hosts)).select(
        "flows", "sent_bytes", "received_bytes", host="src_ip", peer="dst_ip", made="flows"
    )
    taken = edges.filter(pl.col("dst_ip").is_in(hosts)).select(
        "flows",
        sent_bytes="received_bytes",
        received_bytes="sent_bytes",
        host="dst_ip",
        peer="src_ip",
        made=pl.lit(0, pl.Int64),
    )
    return pl.concat(way.group_by("host", "peer").sum() for way in (made, taken))


def _leading_peers(peers: pl.LazyFrame) -> pl.LazyFrame:
    """Of each host, among those that it called and among those that called it."""
    place = pl.int_range(pl.len()).over("host", pl.col("made") > 0)
    return peers.sort("flows", "peer", descending=True).filter(place < _MAX_CANDIDATES)


def _top(table: pl.LazyFrame, by: list[str], max_rows: int) -> pl.LazyFrame:
    """For each host."""
    return table.sort(by, descending=True).filter(pl.int_range(pl.len()).over("host") < max_rows)
